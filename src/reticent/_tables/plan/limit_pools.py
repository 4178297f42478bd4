"""Which plans of a release choose their limits together. All is public."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.sizes import alike, same_people, size_of

# The best limit leaves a number of people above it that goes with the noise over all groups. The
# error changes little if they are half as many. With more, intervals cover less often.
MOST_APART = 2

Place = tuple[int, int]
"""The position of a plan in its release, and of a measure in that plan."""


@dataclass(frozen=True)
class Pool:
    """Plans of the same people, who are counted once for them all."""

    members: tuple[int, ...]
    choices: tuple[tuple[Place, ...], ...]
    """For each limit to choose, the measures that get it. It is chosen for the first, which has
    the least noise."""


def limit_pools(plans: Sequence[Plan]) -> list[Pool]:
    """Each choice in a pool has at least the budget that any of its members' would have alone.

    A plan with private keys is in none, as its limits come after its keys.
    """
    choosing = (
        at for at, plan in enumerate(plans) if plan.limits is None and not plan.query.private_groups
    )
    pools = []
    for members in alike(choosing, lambda at: same_people(plans[at])):
        while pool := _pool(plans, members):
            pools.append(pool)
            members = [at for at in members if at not in pool.members]
    return pools


def _pool(plans: Sequence[Plan], members: Sequence[int]) -> Pool | None:
    """Those who would pay for the others' choices are left out."""
    shares = {at: plans[at].taken() for at in members}
    while len(shares) > 1:
        choices = _choices(plans, list(shares))
        each = sum(shares.values(), Fraction(0)) / len(choices)
        gaining = {at: s for at, s in shares.items() if s / len(plans[at].measures) <= each}
        if gaining == shares:
            return Pool(tuple(shares), choices)
        shares = gaining
    return None


def _choices(plans: Sequence[Plan], members: Sequence[int]) -> tuple[tuple[Place, ...], ...]:
    found: dict[Hashable, list[list[Place]]] = {}
    for at in sorted(members, key=lambda at: total_noise(plans[at])):
        plan = plans[at]
        for place, measure in enumerate(plan.measures):
            bands = found.setdefault(size_of(plan.query, measure, plan.noise.power), [])
            if not bands or total_noise(plan) > MOST_APART * total_noise(plans[bands[-1][0][0]]):
                bands.append([])
            bands[-1].append((at, place))
    return tuple(tuple(band) for bands in found.values() for band in bands)


def total_noise(plan: Plan) -> float:
    """What limits are chosen against: the deviations in all groups, at a limit and level of 1."""
    deviation = math.sqrt(plan.noise.variance(1, plan.shares.part))
    return deviation * plan.listed_count * plan.noise_to_balance
