"""Each measure's bound, chosen by the exponential mechanism to balance bias against noise.

Raising a bound by one row adds noise to every group, and gives back about one row of each person
who is above it. The two balance where a number of people, known beforehand, are above it. So a
bound loses a part a for each person more than that whom it would scale down, and 1 - a for each
one fewer. It is also less likely beforehand than the one below it. One more person, of weight w,
raises a loss by at most a w or lowers it by at most (1 - a) w, so no two move more than w apart.

A noisy count of the people comes first. The fewer they are, the more the choice takes from the
aggregates' share, until they are so few that no share would make it sharp. It then takes next to
nothing and lands on a few rows, which leaves it to the layers to find the people. Given the count
the shares are constants with a fixed sum, so they compose.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from reticent._noise import Integers, add
from reticent._noise.choices import choose, step_for
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan

_RUNGS = 81  # four to an octave, from one row to a million

# A dict is by the noise's norm. Shares are of the query's budget.
_COUNTING = {1: Fraction(7, 100), 2: Fraction(4, 100)}
# In deviations of that count: about 200 / epsilon people. Up to an epsilon of 1, noise takes
# 300 / epsilon people below it less than once in 4,000 times.
_ENOUGH = {1: 9.4, 2: 10.4}

# Tuned by simulation on the tuning tables of benchmarks/intervals.py.
_BALANCE = 0.6
_MOST_SCALED = 0.65  # of the people
_PARTS = 8  # a is all but one of these
_SHARPNESS = 50  # the log odds between scaling everyone and nobody, which sets the choice's share
_LEAST_CHOOSING, _LEAST_FOR_PICKS = {1: 0.02, 2: 0.07}, 0.07
_MOST_CHOOSING, _CHOOSING_IF_TOO_FEW = 0.22, 0.01
_OUTWEIGHED, _MOST_LEAN, _LEAN_IF_TOO_FEW = 58, 1.25, 0.5  # see `_lean`


def candidates(plan: Plan, at: int) -> list[int]:
    """Rising bounds, in grid units."""
    power, most = plan.noise.power, plan.most_norm(at)
    norms = dict.fromkeys(min(round(2 ** (rung * power / 4)), most) for rung in range(_RUNGS))
    return [int(norm) * plan.measures[at].unit ** power for norm in norms]


def choose_limits(
    plan: Plan,
    people_above: Callable[[int, Sequence[int]], Integers],
    noisier: Sequence[float] = (),
) -> Plan:
    """The plan with its bounds, and with the shares that choosing them left.

    `noisier` has, for each measure, how many times this plan's noise its bound is to balance.
    """
    ladders = [candidates(plan, at) for at in range(len(plan.measures))]
    above = [people_above(at, [0, *ladder]) for at, ladder in enumerate(ladders)]
    power = plan.noise.power
    more = max(Fraction(len(ladders), 2), Fraction(1))  # choices, which need more people
    rougher = more if noisier else 1  # a count that several plans share need only show that many
    counting = _COUNTING[power] * plan.taken() / rougher
    people, deviation = _count(plan, max(each[0] for each in above), counting)
    enough = _ENOUGH[power] * deviation * float(more / rougher) ** (1 / power)
    too_few, people = max(people, 0.5) < enough, max(people, deviation)

    share = _share_to_choose(plan, people, _CHOOSING_IF_TOO_FEW if too_few else _MOST_CHOOSING)
    plan = replace(plan, shares=plan.shares_with_limits(counting + share * len(ladders)))
    rate = plan.noise.rate(FULL_WEIGHT**power, plan.level, share)
    bounds = []
    for ladder, each, times in zip(ladders, above, noisier or [1] * len(above), strict=True):
        allowed = min(times * plan.noise_to_balance * _balance(plan), _MOST_SCALED * people)
        odds = (1 - 1 / _PARTS) * float(rate * FULL_WEIGHT) * (people - allowed)
        lean = _LEAN_IF_TOO_FEW if too_few else _lean(odds)
        excess = each[1:].astype(object) - math.ceil(allowed * FULL_WEIGHT)
        losses = np.maximum((_PARTS - 1) * excess, -excess)
        handicaps = (lean * np.arange(len(ladder))).astype(np.int64)
        (rung,) = choose(losses[None], step_for(rate / _PARTS), handicaps)
        bounds.append(ladder[rung])
    return replace(plan, bounds=tuple(bounds), too_few=too_few)


def _count(plan: Plan, weight: int, share: Fraction) -> tuple[float, float]:
    """The noisy number of people, and its deviation. One person moves `weight` by their own."""
    scale = plan.noise.scale(FULL_WEIGHT**plan.noise.power, plan.level, share)
    (noisy,) = add(np.array([weight], dtype=object), plan.noise.draw(scale, 1))
    return int(noisy) / FULL_WEIGHT, plan.noise.deviation(scale) / FULL_WEIGHT


def _share_to_choose(plan: Plan, people: float, most: float) -> Fraction:
    """For each measure."""
    whole, measures = plan.taken(), len(plan.measures)
    sharpest = float(plan.noise.rate(1, plan.level, whole)) * people
    wanted = measures * (_SHARPNESS / sharpest) ** plan.noise.power
    # Choosing keys and checking leave less to divide.
    free = whole - plan.shares.keys - plan.shares.check
    # A pick cannot put back what a low limit took off, so it needs a sharper choice.
    least = _LEAST_FOR_PICKS if plan.has_picks else _LEAST_CHOOSING[plan.noise.power]
    part = min(max(wanted, least), most * float(free / whole))
    return whole * Fraction(round(1000 * part), 1000) / measures


def _balance(plan: Plan) -> float:
    """How many people are above the bound where bias and noise balance.

    A group's part of them is about as many as its noise hides. More would show in the layers.
    """
    deviation = math.sqrt(plan.noise.variance(1, plan.shares.part)) / float(plan.level)
    return _BALANCE * deviation * (1 if plan.bands else plan.listed_count)


def _lean(odds: float) -> float:
    """How many times a rung's chance is halved, against the one below.

    Leaning low keeps a bound from passing everyone. Over all the rungs that a person is likely to
    need, it must stay below the log `odds` against scaling everyone, or the bound would fall to one
    row.
    """
    return min(odds / math.log(2) / _OUTWEIGHED, _MOST_LEAN)
