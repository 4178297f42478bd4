"""Each measure's bound, chosen by the exponential mechanism to balance bias against noise.

Raising a bound by one row adds noise to every group, and gives back about one row of each person
who is above it. The two balance where a number of people, known beforehand, are above it. So a
bound loses a part a for each person more than that whom it would scale down, and 1 - a for each
one fewer. It is also less likely beforehand than the one below it. One more person, of weight w,
raises a loss by at most a w or lowers it by at most (1 - a) w, so no two move more than w apart.

A noisy count of the people comes first. The fewer they are, the more the choice takes from the
aggregates' share. Given that count the shares are constants with a fixed sum, so they compose.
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
_COUNTING = {1: Fraction(5, 100), 2: Fraction(3, 100)}  # of the query's budget, by the norm
_ENOUGH = 7.1  # deviations of that count: about 200 / epsilon people

# Tuned by simulation on the first half of benchmarks/intervals.py. The error is flat around each.
_BALANCE = 1.5
_MOST_SCALED = 0.5  # of the people
_SHARPNESS = 35  # the log odds between scaling everyone and nobody, which sets the choice's share
_LEAST_CHOOSING, _MOST_CHOOSING = 0.055, 0.22
_FEW, _MOST_FOR_FEWER = 1.55, 0.32  # see `_part_for_fewer`
_OUTWEIGHED, _MOST_LEAN = 58, 0.92  # see `_lean`
_CHOOSING_IF_TOO_FEW = 0.1  # no share would make the choice sharp then


def candidates(plan: Plan, at: int) -> list[int]:
    """Rising bounds, in grid units."""
    power, most = plan.noise.power, plan.most_norm(at)
    norms = dict.fromkeys(min(round(2 ** (rung * power / 4)), most) for rung in range(_RUNGS))
    return [int(norm) * plan.measures[at].unit ** power for norm in norms]


def choose_limits(plan: Plan, people_above: Callable[[int, Sequence[int]], Integers]) -> Plan:
    """The plan with its bounds, and with the shares that choosing them left."""
    ladders = [candidates(plan, at) for at in range(len(plan.measures))]
    above = [people_above(at, [0, *ladder]) for at, ladder in enumerate(ladders)]
    counting = _COUNTING[plan.noise.power] * plan.taken()
    people, deviation = _count(plan, max(each[0] for each in above), counting)
    enough = _ENOUGH * deviation * max(len(ladders) / 2, 1) ** (1 / plan.noise.power)
    too_few, people = max(people, 0.5) < enough, max(people, deviation)

    share = _share_to_choose(plan, people, _CHOOSING_IF_TOO_FEW if too_few else _MOST_CHOOSING)
    plan = replace(plan, shares=plan.shares_with_limits(counting + share * len(ladders)))
    rate = plan.noise.rate(FULL_WEIGHT**plan.noise.power, plan.level, share)
    allowed = min(_balance(plan), _MOST_SCALED * people)
    odds = float(rate * FULL_WEIGHT)  # the log odds for one person
    fewer = _part_for_fewer(odds * allowed)
    lean = _lean((1 - fewer / 16) * odds * (people - allowed))
    bounds = []
    for ladder, each in zip(ladders, above, strict=True):
        excess = each[1:].astype(object) - math.ceil(allowed * FULL_WEIGHT)
        losses = np.maximum((16 - fewer) * excess, -fewer * excess)
        handicaps = (lean * np.arange(len(ladder))).astype(np.int64)
        (rung,) = choose(losses[None], step_for(rate / 16), handicaps)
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
    part = min(max(wanted, _LEAST_CHOOSING), most * float(free / whole))
    return whole * Fraction(round(1000 * part), 1000) / measures


def _balance(plan: Plan) -> float:
    """How many people are above the bound where bias and noise balance."""
    noise, groups = plan.noise, 1 if plan.bands else plan.listed_count
    deviation = math.sqrt(noise.variance(1, plan.shares.part)) / float(plan.level)
    # Under an L1 bound, what a person gets back is spread over more groups, so it matters less.
    return float(_BALANCE * deviation * groups ** (0.5 if noise.power == 2 else 0.75))


def _part_for_fewer(odds: float) -> int:
    """In sixteenths. `odds` are the log odds that the allowed people make: few cannot be seen."""
    return round(16 * _MOST_FOR_FEWER * min(max(odds / _FEW - 1, 0) / 3, 1))


def _lean(odds: float) -> float:
    """How many times a rung's chance is halved, against the one below.

    Leaning low keeps a bound from passing everyone. Over all the rungs that a person is likely to
    need, it must stay below the log `odds` against scaling everyone, or the bound would fall to one
    row.
    """
    return min(max(odds / math.log(2) / _OUTWEIGHED, 0.28), _MOST_LEAN)
