"""The exponential mechanism over millions of ticks, exactly, without visiting them.

A candidate is a tick and one of a few shapes. It is picked with probability proportional to
2^-handicap x exp(-0.7 x loss / step), where the handicap is its shape's. The ticks of one shape
whose loss is at most y must be a run: consecutive, but for one hole.

This draws y along with the candidate, in proportion to 2^-handicap x exp(-0.7 x y / step) among
all whole y at or above its loss. Summed over y, that is the law above.
"""

from collections.abc import Callable

import numpy as np

from reticent._noise import Integers, uniform
from reticent._noise.choices import by_weight, kept, uniform_below
from reticent._noise.coins import Flags
from reticent._tables.measure.ranks import Ticks


class Runs:
    """The ticks from `first` to `last`, less those of the hole. Either may be empty."""

    def __init__(self, first: Integers, last: Integers, hole: tuple[Integers, ...] = ()) -> None:
        start, end = hole or (last + 1, last)
        self._first, self._start = first, np.maximum(start, first)
        self._skipped = np.maximum(np.minimum(end, last) - self._start + 1, 0)
        self.sizes: Integers = np.maximum(last - first + 1, 0) - self._skipped

    def tick(self, at: tuple[Ticks, ...], position: Ticks) -> Ticks:
        tick = self._first[at] + position
        return np.asarray(tick + (tick >= self._start[at]) * self._skipped[at])

    def holds(self, at: tuple[Ticks, ...], tick: Ticks) -> Flags:
        position = tick - self._first[at] - (tick >= self._start[at]) * self._skipped[at]
        return np.asarray(
            (position >= 0) & (position < self.sizes[at]) & (self.tick(at, position) == tick)
        )


RunsFor = Callable[[Ticks, Integers, int], Runs]
"""Given groups, a loss y for each, and a count: the runs for the losses y, y + step, ..., by shape,
loss and group."""

MOST_STEPS = 2**10
"""How many steps of loss the caller's integers need room for. Past that, they are widened."""

_RUNS_AT_ONCE = 2**18


def pick_ticks(
    runs: RunsFor, handicaps: Ticks, groups: int, ticks: int, step: int
) -> tuple[Ticks, Ticks]:
    """A shape and a tick for each group. It is quick if each has a candidate with no loss."""
    # Beyond this many steps, all the candidates together weigh less than one with no loss.
    levels = int(handicaps.max()) + (ticks * handicaps.size).bit_length() + 2
    at_once = max(_RUNS_AT_ONCE // (levels * handicaps.size), 1)
    picked, waiting = np.zeros((2, groups), dtype=np.int64), np.arange(groups)
    while waiting.size:
        some = waiting[:at_once]
        shape, tick, level, heads = _propose(runs, handicaps, some, ticks, step, levels)
        losses = _whole(level, step) * step + uniform(step, some.size)
        within = runs(some, losses, 1).holds((shape, shape * 0, np.arange(some.size)), tick)
        keep = heads & within & kept(losses, level, step)
        picked[:, some] = shape, tick
        waiting = np.concatenate([some[~keep], waiting[at_once:]])
    return picked[0], picked[1]


def _propose(
    runs: RunsFor, handicaps: Ticks, groups: Ticks, ticks: int, step: int, levels: int
) -> tuple[Ticks, Ticks, Ticks, Flags]:
    """A shape, a tick, its y in whole steps, and whether to go on with them.

    Those that go on are drawn in proportion to 2^-(handicap + level), from runs that hold every
    tick with a loss of less than level + 1 steps.
    """
    each = np.arange(groups.size)
    found = runs(groups, _whole(np.ones_like(each), step) * step - 1, levels)
    # The last level holds every tick and stands for all later ones, so it weighs double.
    sizes = found.sizes
    sizes[:, -1] = ticks
    depths = handicaps[:, None] + np.minimum(np.arange(levels), levels - 2)
    # Weights must fit 64 bits, so hopeless runs are proposed as if they were less so, and then
    # face fair coins. The floats only set that scale, which does not change the law.
    rough = np.einsum("slg,sl->g", sizes, 0.5**depths)
    scale = 60 - np.ceil(np.log2(rough)).astype(np.int64)
    powers = 1 << np.clip(scale - np.arange(depths.max() + 1)[:, None], 0, 62)
    weights = powers[depths] * sizes
    shape = by_weight(weights.sum(axis=1).T)
    level = by_weight(weights[shape, :, each])
    at, deep = (shape, level, each), level == levels - 1
    position = uniform_below(sizes[at].astype(np.int64))
    heads = _heads_in_a_row(groups.size) >= depths[shape, level] - scale
    tick = np.where(deep, position, found.tick(at, position))
    return shape, tick, level + deep * _heads_in_a_row(groups.size), heads


def _heads_in_a_row(count: int) -> Ticks:
    heads, going = np.zeros(count, dtype=np.int64), np.arange(count)
    while (going := going[uniform(2, going.size) == 1]).size:
        heads[going] += 1
    return heads


def _whole(levels: Ticks, step: int) -> Integers:
    """In a type that cannot wrap when it is multiplied by the step and added to a rank."""
    fits = levels.max() < MOST_STEPS and MOST_STEPS * step < 2**62
    return levels if fits else levels.astype(object)
