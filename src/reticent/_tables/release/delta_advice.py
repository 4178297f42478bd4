"""Whether offering a delta, for Gaussian noise, would cut a release's error by a third or more."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from reticent._accounting import LEAST_DELTA, gaussian_mu, round_down
from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.noises import Gaussian

_WORTH_SAYING = 1.5
_USUAL_DELTA = Fraction(1, 10**6)
_MOST_EPSILON = 100  # nobody who spends more is short of accuracy


def delta_notes(plan: Plan, totals: list[Restored] | None = None) -> Iterator[str]:
    """`totals` are those of the release, if it was made."""
    lifetime = min(limit.delta for limit in plan.policy.budget.limits.values())
    delta = min(_USUAL_DELTA, round_down(lifetime / 10, 1)) if lifetime else _USUAL_DELTA
    if plan.noise.power == 2 or plan.level > _MOST_EPSILON or delta < LEAST_DELTA:
        return
    gain = _gain(plan, delta)
    offer = f"--delta {float(delta):g}" + ", with a `delta` under [budget]," * (not lifetime)
    # A chosen limit was taken to be all in one group. Spread over n, its L2 norm is sqrt(n) less.
    needed = math.ceil((_WORTH_SAYING / gain) ** 2)
    if gain >= _WORTH_SAYING:
        yield f"Offering {offer} would cut the error by about {1 - 1 / gain:.0%}."
    elif plan.limits is None and needed <= min(_most_spread(plan, totals), plan.query.most_rows):
        yield (
            f"Offering {offer} would cut the error by a third or more, if the people with most "
            f"rows spread them over {needed:,} groups or more."
        )


def _gain(plan: Plan, delta: Fraction) -> float:
    """The error under Laplace noise, over that under Gaussian noise."""
    groups, share = plan.query.most_groups, plan.shares.part
    norms = [plan.limits.norms(each, groups) if plan.limits else (1, 1) for each in plan.measures]
    laplace = math.fsum(plan.noise.variance(l1, share) for l1, _ in norms)
    gaussian = math.fsum(Gaussian().variance(l2, share) for _, l2 in norms)
    return math.sqrt(laplace / gaussian) * float(gaussian_mu(plan.level, delta) / plan.level)


def _most_spread(plan: Plan, totals: list[Restored] | None) -> float:
    """In effect, over how many groups a person at the limit would be, if like the whole table."""
    if totals is None:
        return min(plan.query.assumed_groups, plan.most_norm(0))
    sizes = np.abs(np.sum(list(totals[0].scaled.values()), axis=0))
    if not sizes.any():
        return 1
    return float(1 / (1 / plan.rows_each(0) + np.sum((sizes / sizes.sum()) ** 2)))
