"""Each measure's bound, chosen by the exponential mechanism to balance bias against noise.

Raising a bound by one row adds noise to every group, and gives back about one row of each person
who is above it. The two balance where a number of people, known beforehand, are above it. So a
bound loses 1 for each person more than that whom it would scale down. For a person below it, it
loses a part for each rung that it stands higher than they need, and at most 1. Nobody counts in
both ways, so one more person, of weight w, raises every loss by something from 0 to w.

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

from reticent._noise import Integers
from reticent._noise.choices import choose, step_for
from reticent._tables.measure.people_count import PeopleCount, count_people
from reticent._tables.plan.frozen import FULL_WEIGHT, LimitChoice, Plan

_RUNGS = 81  # four to an octave, from one row to a million

# Tuned by simulation: see docs/reference/intervals.md. A dict is by the noise's norm, and shares
# are of the query's budget.
_BALANCE = 0.55  # of the noise over all groups, counted in people: how many to leave above
_SHARPNESS = 50  # the log odds against scaling everyone, which sets the choice's share
_LEAST_CHOOSING, _LEAST_FOR_PICKS = 0.04, 0.07
_MOST_FOR_EACH, _MOST_CHOOSING, _CHOOSING_IF_TOO_FEW = {1: 0.07, 2: 0.1}, 0.21, 0.005
_FEWEST_PARTS, _STEEPEST = 18, 1.5  # the second is the most log odds against one rung too many
_LEAST_LEAN, _ODDS_A_HALVING = 1 / 8, 100  # see `_lean`
# Of the people: with more noise than this over all groups, the bound is lowered. Under Gaussian
# noise that would lose the people of a few groups among many empty ones, so more may be above it.
_NOISY, _MOST_ABOVE = {1: 0.125, 2: math.inf}, {1: 0.15, 2: 0.55}
_NEARLY_TOO_FEW, _CAUTION = 1.65, 3  # see `_caution`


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
    count = count_people(plan, max(each[0] for each in above), shared=bool(noisier))
    people, power = count.people, plan.noise.power
    share = _share_to_choose(plan, count)
    plan = replace(plan, shares=plan.shares_with_limits(count.share + share * len(ladders)))
    rate = plan.noise.rate(FULL_WEIGHT**power, plan.level, share)
    odds, bounds, choices = float(rate * FULL_WEIGHT) * people, [], []
    parts, lean = max(math.ceil(odds / _STEEPEST), _FEWEST_PARTS), _lean(count, odds, len(ladders))
    for ladder, each, times in zip(ladders, above, noisier or [1] * len(above), strict=True):
        noise = times * _noise_in_people(plan)
        losses = _losses(each, min(_BALANCE * noise, _MOST_ABOVE[power] * people), parts)
        handicaps = (lean * np.arange(len(ladder))).astype(np.int64)
        (rung,) = choose(losses[None], step_for(rate / parts), handicaps)
        bounds.append(_lowered(ladder, rung, min(_NOISY[power] * people / noise, 1) ** (power / 2)))
        lowered = (ladder[rung] / bounds[-1]) ** (1 / power)
        choices.append(LimitChoice(people, lowered, _caution(count, noise)))
    return replace(plan, bounds=tuple(bounds), choices=tuple(choices), too_few=count.too_few)


def _share_to_choose(plan: Plan, count: PeopleCount) -> Fraction:
    """For each measure."""
    whole, measures = plan.taken(), len(plan.measures)
    sharpest = float(plan.noise.rate(1, plan.level, whole)) * count.people
    wanted = measures * (_SHARPNESS / sharpest) ** plan.noise.power
    # Choosing keys and checking leave less to divide.
    free = float((whole - plan.shares.keys - plan.shares.check) / whole)
    # A pick cannot put back what a low limit took off, so it needs a sharper choice.
    least = _LEAST_FOR_PICKS if plan.has_picks else _LEAST_CHOOSING
    most = _CHOOSING_IF_TOO_FEW if count.too_few else _MOST_CHOOSING
    part = min(max(wanted, least), _MOST_FOR_EACH[plan.noise.power] * measures, most * free)
    return whole * Fraction(round(1000 * part), 1000) / measures


def _noise_in_people(plan: Plan) -> float:
    """The deviations of the groups that the bound is to suit, added up, at a bound of 1."""
    deviation = math.sqrt(plan.noise.variance(1, plan.shares.part)) / float(plan.level)
    return deviation * (1 if plan.bands else plan.listed_count) * plan.noise_to_balance


def _losses(above: Integers, allowed: float, parts: int) -> Integers:
    """Each rung's, times `parts`. `above` has everyone's weight, and then that above each rung."""
    everyone, above = int(above[0]), above[1:].astype(object)
    rungs = np.arange(len(above))
    # For each rung, those whom a lower one would hold, once for each of the `parts` next below.
    held = np.cumsum(np.r_[0, everyone - above])
    spare = held[rungs] - held[np.maximum(rungs - min(parts, len(rungs)), 0)]
    return np.asarray(parts * np.maximum(above - math.ceil(allowed * FULL_WEIGHT), 0) + spare)


def _lean(count: PeopleCount, odds: float, measures: int) -> float:
    """How many times a rung's chance is halved beforehand, against the one below.

    The losses keep a bound from passing everyone only if its measure has people. One of several may
    have next to none, so they lean as far as the log `odds` against scaling everyone can outweigh.
    """
    if count.too_few or count.people < 1:
        return 1
    return min(max(odds / _ODDS_A_HALVING, _LEAST_LEAN), 1) if measures > 1 else _LEAST_LEAN


def _lowered(ladder: Sequence[int], rung: int, factor: float) -> int:
    """The candidate that is nearest to `factor` times the chosen one.

    Where noise outweighs the people, the best bound is below most of them. Choosing such a rank
    directly could fall far below everyone, so the choice finds a high one and this scales it.
    """
    return min(ladder, key=lambda each: abs(math.log(each / ladder[rung] / factor)))


def _caution(count: PeopleCount, noise: float) -> float:
    """With barely enough people for their groups, a long tail stays hidden, so allow for more."""
    short = max(_NEARLY_TOO_FEW * count.enough / count.people, 1)
    return float(short ** (_CAUTION * min(noise / count.people, 1)))
