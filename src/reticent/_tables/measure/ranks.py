"""Each group's quantile function, which is all that the picks of quantiles see of the rows."""

import numpy as np
from numpy.typing import NDArray

from reticent._noise import Integers, widen
from reticent._tables.engines.histogram import Histogram

Ticks = NDArray[np.int64]


class Ranks:
    """Q(u): the first tick with a mass of u at or below it. Beyond the rows it is a bound.

    Guarantees that Q never falls, and that after more mass x in a group, the new Q(u) lies between
    the old Q(u - x) and Q(u). Masses are counted `scale` times over, to keep ranks whole. Assumes
    that no rank is asked for that is more than `reach` beyond the rows.
    """

    def __init__(self, rows: Histogram, groups: int, ticks: int, scale: int, reach: int) -> None:
        reach += 4 * int(rows.masses.sum(dtype=object)) * scale
        masses = widen(np.insert(rows.masses, 0, 0), reach)
        self.last = ticks - 1
        self._running = np.cumsum(masses) * scale
        self._starts = np.searchsorted(rows.group_ids, np.arange(groups + 1))
        self._ticks = np.append(rows.candidates, 0)
        self.totals: Integers = np.diff(self._running[self._starts])

    def at(self, groups: Ticks, ranks: Integers) -> Ticks:
        """`ranks` has a row for each of `groups`."""
        start, end = self._starts[groups, None], self._starts[groups + 1, None]
        at = np.searchsorted(self._running, self._running[start] + ranks) - 1
        return np.where(ranks <= 0, 0, np.where(at >= end, self.last, self._ticks[at]))


class Interpolated:
    """The mean of Q over the mass of one row, from u - row to u, on ticks split into `parts`.

    Where each row has that mass, this is SQL's interpolation between two rows. A rounded mean of
    values of Q keeps the guarantee of `Ranks`, whatever the masses are.
    """

    def __init__(self, ranks: Ranks, row: int, parts: int) -> None:
        self._ranks, self._row, self._parts = ranks, row, parts
        self.last, self.totals = ranks.last * parts, ranks.totals
        areas = np.diff(ranks._running).astype(object) * ranks._ticks[:-1]
        self._areas = np.cumsum(np.insert(areas, 0, 0))

    def at(self, groups: Ticks, ranks: Integers) -> Ticks:
        area = self._area(groups, ranks) - self._area(groups, ranks - self._row)
        return np.asarray((2 * self._parts * area + self._row) // (2 * self._row), dtype=np.int64)

    def _area(self, groups: Ticks, ranks: Integers) -> Integers:
        """Under Q up to each rank, plus a constant for each group."""
        steps = self._ranks
        start, end = steps._starts[groups, None], steps._starts[groups + 1, None]
        ranks = steps._running[start] + np.maximum(ranks, 0)
        at = np.clip(np.searchsorted(steps._running, ranks) - 1, start, end)
        ticks = np.where(at == end, steps.last, steps._ticks[at])
        return np.asarray(self._areas[at] + (ranks - steps._running[at]).astype(object) * ticks)
