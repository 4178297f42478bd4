"""A noisy count of the people, just close enough to tell whether limits can be learnt from them.

A rough count comes first, and up to two more follow while the answer is in doubt. Each is paid for
by its own share, which depends on the noisy counts before it alone. The steps that follow get what
is left, so the sum of all shares is the same whatever the counts say.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from reticent._noise import add
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan

# By the noise's norm: the shares of a rough count and of a close one, in thousandths.
_SHARES = {1: (20, 60), 2: (10, 35)}
# In deviations of those two together: about 180 / epsilon people, or 45 / mu. Up to an epsilon of
# 1, Laplace noise takes 300 / epsilon people below it less than once in 50,000 times.
_ENOUGH = {1: 8, 2: 9.6}
_IN_DOUBT = 2.2  # of the same, on either side
_CLEARLY = 3.4  # deviations by which the rough count must pass it to be the only one


@dataclass(frozen=True)
class PeopleCount:
    people: float
    enough: float
    """How many it takes to choose the limits."""
    share: Fraction
    too_few: bool


def count_people(plan: Plan, weight: int, *, shared: bool) -> PeopleCount:
    """One person moves `weight` by at most their own. `shared` is if it serves several plans."""
    power, shares, counts = plan.noise.power, list[Fraction](), list[float]()
    more = max(Fraction(len(plan.measures), 2), Fraction(1))  # choices, which need more people
    rougher = more if shared else 1  # a count that several plans share need only show that many
    rough, close = (Fraction(each, 1000) * plan.taken() / rougher for each in _SHARES[power])

    def precision(share: Fraction) -> float:
        return float(plan.level) ** 2 / plan.noise.variance(1, share)

    def counted_again(share: Fraction) -> float:
        """The best estimate from all counts so far."""
        shares.append(share)
        counts.append(_count(plan, weight, share))
        return float(np.average(counts, weights=[*map(precision, shares)]))

    deviation = (precision(rough) + precision(close)) ** -0.5
    enough = _ENOUGH[power] * deviation * float(more / rougher) ** (1 / power)
    doubt, people = _IN_DOUBT * deviation, counted_again(rough)
    if people < enough:
        if enough - doubt < (people := counted_again(close)) < enough:
            people = counted_again(close)
    elif people < enough + _CLEARLY * precision(rough) ** -0.5:
        people = counted_again(close / 2)
        if people < enough + doubt:
            people = counted_again(close)
    people = max(people, 0.5)  # at a huge budget, nobody at all is a count that can be trusted
    return PeopleCount(max(people, deviation), enough, sum(shares, Fraction(0)), people < enough)


def _count(plan: Plan, weight: int, share: Fraction) -> float:
    scale = plan.noise.scale(FULL_WEIGHT**plan.noise.power, plan.level, share)
    (noisy,) = add(np.array([weight], dtype=object), plan.noise.draw(scale, 1))
    return float(int(noisy) / FULL_WEIGHT)
