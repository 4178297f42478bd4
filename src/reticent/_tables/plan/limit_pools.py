"""Which plans of a release choose their limits together. All is public."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.sizes import alike, same_people, size_of

# The best limit leaves a number of people above it that goes with the noise over all groups. The
# error is flat within a factor of two of that number, either way.
_MOST_APART = 4

Place = tuple[int, int]
"""The position of a plan in its release, and of a measure in that plan."""


@dataclass(frozen=True)
class Pool:
    """Plans of the same people, who are counted once for them all."""

    members: tuple[int, ...]
    choices: tuple[tuple[Place, ...], ...]
    """For each limit to choose, the measures that get it."""


def limit_pools(plans: Sequence[Plan]) -> list[Pool]:
    """Each choice in a pool has at least the budget that any of its members' would have alone.

    A plan with private keys is in none, as its limits come after its keys.
    """
    choosing = (
        at for at, plan in enumerate(plans) if plan.limits is None and not plan.query.private_groups
    )
    pools = []
    for members in alike(choosing, lambda at: same_people(plans[at])):
        shares = {at: plans[at].taken() for at in members}
        while len(shares) > 1:
            choices = _choices(plans, list(shares))
            each = sum(shares.values(), Fraction(0)) / len(choices)
            gaining = {at: s for at, s in shares.items() if s / len(plans[at].measures) <= each}
            if gaining == shares:
                pools.append(Pool(tuple(shares), choices))
                break
            shares = gaining
    return pools


def _choices(plans: Sequence[Plan], members: Sequence[int]) -> tuple[tuple[Place, ...], ...]:
    found: dict[Hashable, list[list[Place]]] = {}
    for at in sorted(members, key=lambda at: total_noise(plans[at])):
        plan = plans[at]
        for place, measure in enumerate(plan.measures):
            bands = found.setdefault(size_of(plan.query, measure, plan.noise.power), [])
            if not bands or total_noise(plan) > _MOST_APART * total_noise(plans[bands[-1][0][0]]):
                bands.append([])
            bands[-1].append((at, place))
    return tuple(tuple(band) for bands in found.values() for band in bands)


def total_noise(plan: Plan) -> float:
    """The deviations of a total in all its groups added up, for a limit and a level of 1."""
    return math.sqrt(plan.noise.variance(1, plan.shares.part)) * plan.listed_count
