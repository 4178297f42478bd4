"""MIN and MAX: the value at the outermost rank that the budget can tell from empty space.

A candidate for MIN is a tick, and whether to claim that a row lies at or below it. Its loss is
how far its rank is from the target or, if that is more, how far the mass at or below it is on the
wrong side of a threshold for the claim. One person moves each by at most their mass, either way.

Some candidate has no loss, and a false claim loses the whole threshold. That outweighs all the
ticks together 20 times, so a claim is false with at most one chance in twenty, on any data.
"""

import math
from fractions import Fraction

import numpy as np

from reticent._noise import Integers
from reticent._noise.choices import PER_STEP, step_for
from reticent._tables.engines.histogram import Histogram
from reticent._tables.measure.ranks import Ranks, Ticks
from reticent._tables.measure.tick_sampler import MOST_STEPS, Runs, pick_ticks

_PAST_THRESHOLD = 10  # steps, which leave the empty space one chance in 10,000


def threshold_in_steps(ticks: int) -> int:
    return math.ceil(math.log(20 * ticks) / PER_STEP)


def depth_in_steps(ticks: int) -> int:
    """How far from the extreme the target is, unless the group's median is nearer."""
    return threshold_in_steps(ticks) + _PAST_THRESHOLD


def pick_extremes(rows: Histogram, ticks: int, largest: bool, rate: Fraction, groups: int) -> Ticks:
    """For each group a tick, and the two ends of an interval for the true extreme.

    Guarantees that a person changes the logarithm of the odds of any two outcomes in a group by at
    most `rate` x their mass in it.
    """
    if not largest:
        return _pick_minimum(rows, ticks, rate, groups)
    mirrored = (
        groups - 1 - rows.group_ids[::-1],
        ticks - 1 - rows.candidates[::-1],
        rows.masses[::-1],
    )
    return ticks - 1 - _pick_minimum(Histogram(*mirrored), ticks, rate, groups)[[0, 2, 1], ::-1]


def _pick_minimum(rows: Histogram, ticks: int, rate: Fraction, groups: int) -> Ticks:
    step = step_for(rate / 4)  # masses are doubled, so that half of one is whole
    ranks = Ranks(rows, groups, ticks, 2, 4 * MOST_STEPS * step)
    wanted = np.minimum(ranks.totals // 2, depth_in_steps(ticks) * step)
    threshold = threshold_in_steps(ticks) * step

    def runs(some: Ticks, least: Integers, count: int) -> Runs:
        losses = least[:, None] + np.arange(count).astype(wanted.dtype) * step
        first = ranks.at(some, wanted[some, None] - losses)
        last = ranks.at(some, wanted[some, None] + losses + 1)
        return Runs(
            np.stack([first.T, np.maximum(first, ranks.at(some, threshold - losses)).T]),
            np.stack([np.minimum(last, ranks.at(some, threshold + losses + 1) - 1).T, last.T]),
        )

    claimed, tick = pick_ticks(runs, np.zeros(2, np.int64), groups, ticks, step)
    # A lone row further out is just what the noise hides, so the outer end is the bound.
    return np.array([tick, tick * 0, np.where(claimed, tick, ranks.last)])
