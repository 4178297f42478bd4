"""A quantile and its 95% interval from one run of the exponential mechanism.

A candidate is a tick m and a rung of a ladder of half-widths. A rung's shortfall is how far its
ends fall short of passing the target rank by the slack or, if that is more, the next rung's
shortfall plus 2 steps. The loss is the largest of: how far m's rank is from the target; the rung's
shortfall; and the room to spare of the rung 4 below, which rules out needless width. One person
moves each of those by at most max(p, 1 - p) times their mass, either way.

Take an interval that misses. Move its tick to its nearer end, and go 4 rungs up. That candidate
is half as likely beforehand, but its loss is lower by the whole slack, which makes it 20 times as
likely in all. No two misses lead to the same one, so misses have at most one chance in twenty, on
any data, however many ticks there are. docs/reference/quantiles.md has the argument in full.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from reticent._noise import Integers, magnitude
from reticent._noise.choices import PER_STEP, step_for
from reticent._tables.engines.histogram import Histogram
from reticent._tables.measure.ranks import Interpolated, Ranks, Ticks
from reticent._tables.measure.tick_sampler import MOST_STEPS, Runs, pick_ticks

# The argument needs exp(0.7 x SLACK) >= 20 x 2, and SLACK <= (RUNGS - 1) x PER_RUNG, in steps.
SLACK, PER_RUNG, RUNGS = Fraction(527, 100), 2, 4


@dataclass(frozen=True)
class Target:
    """Which rank is wanted. All of it is public."""

    fraction: Fraction
    shift: Fraction = Fraction(0)
    """A mass to add to that fraction of the group's."""
    row: int = 0
    """To interpolate between rows, the mass of one."""
    parts: int = 1
    """Into how many parts to split each tick, when interpolating."""


def ladder(ticks: int) -> tuple[Ticks, Ticks]:
    """The half-widths, and for each how many times its chance is halved beforehand.

    Each exceeds the last by at least the one 4 rungs below. The top 4 reach both bounds.
    """
    halves = [0] * RUNGS
    while halves[-1] < ticks:
        halves.append(halves[-1] + max(halves[-RUNGS], 1))
    halves += halves[-1:] * (RUNGS - 1)
    return np.array(halves), np.arange(len(halves)) // RUNGS


def slack_for(ticks: int, step: int, spare: Integers) -> Integers:
    """The slack at which the interval holds the quantile of any one rank within `spare`.

    The nearer end of a miss may now be `spare` past the target, so that much counts twice. But
    it is enough that all the candidates together cannot outweigh one that has no loss.
    """
    _, handicaps = ladder(ticks)
    enough = math.ceil(math.log(ticks * RUNGS * 2 ** int(handicaps[-1])) / PER_STEP) * step
    return np.asarray(math.ceil(SLACK * step) + spare + np.minimum(spare, enough))


def pick_quantiles(
    rows: Histogram, ticks: int, target: Target, rate: Fraction, spare: Integers
) -> Ticks:
    """For each group a tick, and the two ends of its interval, in `target.parts` to a tick.

    Guarantees that a person changes the logarithm of the odds of any two outcomes in a group by at
    most `rate` x their mass in it. `spare` widens each group's slack, in mass; it must be public.
    Assumes at most 2^28 ticks, once they are split.
    """
    # Losses are counted in mass times the fraction's denominator, which keeps them whole.
    fraction, scale = target.fraction, target.fraction.denominator
    step = step_for(rate / (2 * max(fraction, 1 - fraction) * scale))
    shift = round(target.shift * scale)
    reach = 4 * ((magnitude(spare) + target.row) * scale + abs(shift) + MOST_STEPS * step)
    exact = Ranks(rows, spare.size, ticks, scale, reach)
    ranks = Interpolated(exact, target.row * scale, target.parts) if target.row else exact
    wanted = ranks.totals // scale * fraction.numerator + shift
    halves, handicaps = ladder(ranks.last + 1)
    slacks = slack_for(ranks.last + 1, step, spare.astype(wanted.dtype) * scale)

    def passing(groups: Ticks, least: Integers, count: int, halves: Ticks) -> tuple[Integers, ...]:
        """For each rung, the first and last tick whose shortfall is within each loss."""
        # Asking more of a wider rung is allowing it less loss, so the losses start below `least`.
        steps = np.arange(-PER_RUNG * (halves.size - 1), count).astype(wanted.dtype)
        beyond = (slacks[groups] - least)[:, None] - steps * step
        rank = wanted[groups, None]
        return (
            _by_rung(ranks.at(groups, rank + beyond), halves, count),
            -_by_rung(-ranks.at(groups, rank - beyond + 1), halves, count),
        )

    def runs(groups: Ticks, least: Integers, count: int) -> Runs:
        losses = least[:, None] + np.arange(count).astype(wanted.dtype) * step
        first, last = passing(groups, least, count, halves)
        near = (ranks.at(groups, wanted[groups, None] + each) for each in (-losses, losses + 1))
        lowest, highest = (np.ascontiguousarray(each.T, dtype=np.int32) for each in near)
        # The hole is where the rung 4 below, less a tick, has more room to spare than the loss.
        start, end = passing(groups, -losses[:, -1] - 1, count, np.maximum(halves - 1, 0))
        start, end = (np.roll(each[:, ::-1], RUNGS, axis=0) for each in (start, end))
        end[:RUNGS] = -1
        return Runs(np.maximum(first, lowest), np.minimum(last, highest), (start, end))

    rung, middle = pick_ticks(runs, handicaps, spare.size, ranks.last + 1, step)
    picked = np.stack([middle, middle - halves[rung], middle + halves[rung]])
    return picked.clip(0, ranks.last)


def _by_rung(needed: Ticks, halves: Ticks, count: int) -> Integers:
    """The first tick from which each rung, and every wider one, reaches the tick it needs to."""
    # Ticks fit 32 bits, and with the groups last each slice is one block. Both are for speed.
    wanted = np.ascontiguousarray(needed.T, dtype=np.int32)
    firsts, first = np.empty((halves.size, count, len(needed)), np.int32), wanted - int(halves[-1])
    firsts[-1] = first[-count:]
    for rung in reversed(range(halves.size - 1)):
        wanted = wanted[PER_RUNG:]
        first = np.maximum(wanted - int(halves[rung]), first[:-PER_RUNG])
        firsts[rung] = first[-count:]
    return firsts
