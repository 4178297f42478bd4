"""A quantile and its 95% interval from one run of the exponential mechanism.

A candidate is a tick m and a half-width w = 0, 1, 2, 4, ... With t the target rank, its loss is the
largest of: how far m's rank is from t, and how far short of `slack` each end of m +- w falls in
passing t. One person moves each of those by at most max(p, 1 - p) times their mass, either way.

An interval that misses the quantile has a loss of at least `slack`. The widest one around the
quantile has none, and is 2^-22 times as likely beforehand at worst. So a slack that outweighs
all the candidates together leaves a miss at most one chance in twenty.
"""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from reticent._noise import Integers, magnitude, widen
from reticent._noise.choices import PER_STEP, by_weight, kept, step_for, uniform_below
from reticent._tables.engines.histogram import Histogram

Ticks = NDArray[np.int64]
_LEVELS = 61  # weights are powers of two, and their sum must fit 64 bits
_GROUPS_AT_ONCE = 500


def slack_in_steps(ticks: int) -> int:
    widths = (ticks - 1).bit_length() + 1
    return math.ceil(math.log(20 * 2 * ticks * 2**widths) / PER_STEP)


def pick_quantiles(
    votes: Histogram, ticks: int, fraction: Fraction, rate: Fraction, spare: Integers
) -> Ticks:
    """For each group a tick, and the two ends of its interval.

    Guarantees that a person changes the logarithm of the odds of any two outcomes in a group by at
    most `rate` x their mass in it. `spare` widens each group's slack, in mass; it must be public.
    """
    # Losses are counted in mass times the fraction's denominator, which keeps them whole.
    scale, groups = fraction.denominator, spare.size
    step = step_for(rate / (2 * max(fraction, 1 - fraction) * scale))
    least_slack = step * slack_in_steps(ticks)
    reach = 4 * (int(votes.masses.sum(dtype=object)) + magnitude(spare)) * scale + 256 * step
    running = np.concatenate([[0], np.cumsum(widen(votes.masses, reach))]).astype(
        widen(spare, reach).dtype
    )
    starts = np.searchsorted(votes.group_ids, np.arange(groups + 1))
    ranks = _Ranks(votes, ticks, running * scale, starts)
    targets = np.diff(running[starts]) * fraction.numerator
    slacks = widen(spare, reach) * scale + least_slack
    picked = np.zeros((3, groups), dtype=np.int64)
    waiting = np.arange(groups)
    while waiting.size:
        some = waiting[:_GROUPS_AT_ONCE]
        middle, half, keep = _attempt(ranks, some, targets[some], slacks[some], step)
        picked[:, some] = middle, middle - half, middle + half
        waiting = np.concatenate([some[~keep], waiting[_GROUPS_AT_ONCE:]])
    return np.clip(picked, 0, ticks - 1)


class _Ranks:
    def __init__(self, votes: Histogram, ticks: int, running: Integers, starts: Ticks) -> None:
        self.last, self._running, self._starts = ticks - 1, running, starts
        self._places = votes.group_ids * ticks + votes.candidates
        self._candidates = np.append(votes.candidates, 0)

    def up_to(self, groups: Ticks, ticks: Ticks) -> Integers:
        """The mass at or below each tick."""
        places = groups * (self.last + 1) + np.clip(ticks, -1, self.last)
        ends = np.searchsorted(self._places, places, side="right")
        return np.asarray(self._running[ends] - self._running[self._starts[groups]])

    def reaching(self, groups: Ticks, masses: Integers) -> Ticks:
        """The first tick with this much mass at or below it, or else the last tick."""
        start, end = self._starts[groups, None], self._starts[groups + 1, None]
        at = np.searchsorted(self._running, self._running[start] + masses) - 1
        return np.where(masses <= 0, 0, np.where(at >= end, self.last, self._candidates[at]))


def _attempt(
    ranks: _Ranks, groups: Ticks, targets: Integers, slacks: Integers, step: int
) -> tuple[Ticks, Ticks, NDArray[np.bool_]]:
    """Propose with a weight that halves at each step of loss and each doubling of the width."""
    halves = np.array([0] + [2**j for j in range(ranks.last.bit_length() + 1)])
    # The ticks with a loss under any given number of steps are one run, found by bisection.
    most = (np.arange(_LEVELS).astype(targets.dtype) + 1) * step - 1
    target, slack = targets[:, None], slacks[:, None]
    depths = np.arange(_LEVELS)
    levels = depths - np.arange(halves.size)[:, None]

    def reaching(masses: Integers) -> Ticks:
        return ranks.reaching(groups, masses)[:, np.maximum(levels, 0)]

    first = np.maximum(reaching(target - most), reaching(target + slack - most) - halves[:, None])
    last = np.minimum(
        reaching(target + most + 1), reaching(target - slack + most + 1) + halves[:, None]
    )
    sizes = np.maximum(last - first + 1, 0) * (levels >= 0)

    # A run at depth d has weight 2^-(d + 1) a tick, so a tick that enters at d gets 2^-d in all.
    # The deepest run stands for all below it, and holds every tick.
    rough = (sizes * 0.5**depths).sum(axis=(1, 2)) + 2.0**-30
    deepest = np.minimum(59 - np.ceil(np.log2(rough)).astype(np.int64), _LEVELS - 1)[:, None, None]
    first = np.where(depths < deepest, first, 0)
    sizes = np.where(depths < deepest, sizes, (depths == deepest) * (ranks.last + 1))
    weights = sizes << np.maximum(deepest - depths - 1, 0)
    width, depth = np.divmod(by_weight(weights.reshape(groups.size, -1)), _LEVELS)
    at = np.arange(groups.size), width, depth
    middle, half = first[at] + uniform_below(sizes[at]), halves[width]

    losses = _losses(ranks, groups, targets, slacks, middle, half)
    level = np.minimum(losses // step, deepest.ravel() - width).astype(np.int64)
    return middle, half, kept(losses, level, step)


def _losses(
    ranks: _Ranks, groups: Ticks, targets: Integers, slacks: Integers, middle: Ticks, half: Ticks
) -> Integers:
    low, high = middle - half, middle + half
    terms = [
        targets * 0,
        targets - ranks.up_to(groups, middle),
        ranks.up_to(groups, middle - 1) - targets,
        # An end that reaches a bound cannot miss.
        (slacks - targets + ranks.up_to(groups, low - 1)) * (low > 0),
        (slacks + targets - ranks.up_to(groups, high)) * (high < ranks.last),
    ]
    return np.asarray(np.max(terms, axis=0))
