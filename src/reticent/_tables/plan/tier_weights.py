"""From offers to a kind of noise and a level for each tier, by the least predicted error.

Only public sizes go in, and no level exceeds its offer, so a wrong size costs accuracy alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from reticent._accounting import Cost, refuse_absurd, round_up
from reticent._errors import QueryError
from reticent._tables.plan.noises import Noise
from reticent.personal._planner import Affine, Population


@dataclass(frozen=True)
class Weighting:
    method: str
    noise: Noise
    levels: Mapping[str, Fraction]
    """For each tier that counts, its level. Its weight is that over the highest level."""
    error: float
    """Predicted, of an average of range 1 in one group. Only comparable within one query."""


def weigh(
    offers: Mapping[str, Cost],
    method: str,
    noise: Noise,
    variance: float,
    people: Mapping[str, float] | None,
    *,
    affine: bool,
) -> Weighting:
    """`variance` is the noise's at a level of 1, and `people` has each tier's size in one group."""
    levels = {name: noise.level(offer) for name, offer in offers.items()}
    refuse_absurd(min(levels.values()))
    sized = sorted((float(levels[n]), people[n]) for n in offers if people and people.get(n))
    if not sized:
        if len(set(levels.values())) == 1:  # every method gives the same weights
            method = "threshold" if method == "auto" else method
        elif method == "auto":
            method = "uniform"
        elif method != "uniform":
            raise QueryError(
                f"The {method} method needs the size of each tier. Give each a rough public "
                "`people` in the policy, buy them with `reticent sizes`, or use --method uniform."
            )
        lowest = min(levels.values())
        return Weighting(
            method, noise, dict.fromkeys(levels, lowest), variance / float(lowest) ** 2
        )

    rising, sizes = np.array(sized).T
    crowd = Population(rising, sizes, variance)
    method, choice = crowd.choose("threshold" if method == "auto" and not affine else method)
    if isinstance(choice, Affine):
        cap = round_up(Fraction(choice.tau), 6)
        levels = {name: min(level, cap) for name, level in levels.items()}
    else:
        kept = {
            name: level
            for name, level in levels.items()
            if method == "uniform" or float(level) >= choice.epsilon
        }
        levels = dict.fromkeys(kept, min(kept.values()))
    return Weighting(method, noise, levels, choice.mse)
