"""Intervals for numbers that are worked out from several noisy ones, by simulation.

Each estimate is drawn many times about its value, from the noise that it shares with the others.
Whatever is worked out from the estimates is worked out from each draw too, and the middle 95% of
those is its interval. A second batch of draws adds what an estimate's own interval allows for
beyond noise, such as rows that a limit may have hidden. The interval holds both.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reticent.personal._planner import NORMAL_MARGIN, Floats

Draws = Any
"""A masked array: a row for each of a table's, and a column for each draw. NULL is masked."""
Ends = tuple[Floats, Floats]

MOST_ROWS = 100_000
_MOST_DRAWS, _FEWEST_DRAWS = 1000, 80  # in each batch
_CELLS = 1_000_000  # in each batch, until the draws are fewest
_TAIL = 0.025


@dataclass(frozen=True)
class Noisy:
    """A column's error. Each part is worked out only if it is asked for."""

    draws: Callable[[], Draws]
    ends: Callable[[], Ends]

    def take(self, rows: NDArray[np.intp]) -> "Noisy":
        """A row of -1 is NULL."""

        def draws() -> Draws:
            whole = self.draws()
            return _joined([whole, np.ma.masked_array(np.zeros((1, whole.shape[1])), True)])[rows]

        def ends() -> Ends:
            low, high = (np.append(each, np.nan)[rows] for each in self.ends())
            return low, high

        return Noisy(cache(draws), ends)


def stacked(parts: Sequence[Noisy]) -> Noisy:
    def ends() -> Ends:
        low, high = map(np.concatenate, zip(*(part.ends() for part in parts), strict=True))
        return low, high

    return Noisy(cache(lambda: _joined([part.draws() for part in parts])), ends)


class Simulation:
    """For one result. It is seeded, so that a release's numbers alone decide its intervals."""

    def __init__(self, rows: float) -> None:
        self.possible = rows <= MOST_ROWS
        self.batch = min(max(int(_CELLS / max(rows, 1)), _FEWEST_DRAWS), _MOST_DRAWS)
        self._random, self._noises = np.random.default_rng(0), dict[Hashable, Floats]()

    def noise(self, source: Hashable, rows: int) -> Floats:
        """Standard normal draws for one batch, the same each time that the source is named."""
        if source not in self._noises:
            places = (np.arange(self.batch) + 0.5) / self.batch
            even = np.vectorize(NormalDist().inv_cdf)(places)  # evenly spread, for steadier ends
            self._noises[source] = self._random.permuted(np.tile(even, (rows, 1)), axis=1)
        return self._noises[source]

    def draws(self, noise: Floats, narrow: Sequence[Floats], wide: Ends, share: float) -> Draws:
        """`narrow` is the estimate and its interval for noise alone, and `wide` its whole interval.

        In each draw of the second batch, a `share` of the rows lean to one side by the difference.
        """
        value, low, high = (np.asarray(each, float)[:, None] for each in narrow)
        with np.errstate(invalid="ignore"):
            plain = value + noise / NORMAL_MARGIN * np.where(noise < 0, value - low, high - value)
            down, up = (
                np.sqrt(np.maximum((far[:, None] - value) ** 2 - (near - value) ** 2, 0))
                for far, near in zip(wide, (low, high), strict=True)
            )
        upward = self._random.random(self.batch) < (0.5 if down.any() == up.any() else up.any())
        leaning = self._random.random(plain.shape) < share
        leant = plain + np.where(leaning, np.where(upward, up, -down), 0)
        return np.ma.masked_array(np.hstack([plain, leant]))

    def exact(self, values: Floats) -> Noisy:
        """A number with no error, among others that have one. NaN is NULL."""
        draws = np.ma.masked_invalid(values)[:, None]
        return Noisy(lambda: np.ma.repeat(draws, 2 * self.batch, axis=1), lambda: (values, values))

    def noisy(self, draws: Callable[[], Draws], values: Floats) -> Noisy:
        draws = cache(draws)

        def ends() -> Ends:
            if not self.possible:
                return np.full_like(values, -np.inf), np.full_like(values, np.inf)
            lows, highs = zip(*map(_middle, np.hsplit(draws(), 2)), strict=True)
            return np.fmin.reduce([*lows, values]), np.fmax.reduce([*highs, values])

        return Noisy(draws, cache(ends))


def hidden_share(groups: int) -> float:
    """In how many of the groups at once a limit may hide all that each one's interval allows for.

    A loss that many groups share is found and put back, so the more they are, the fewer.
    """
    return min(max(2 / math.sqrt(max(groups, 1)), 0.1), 0.7)


def mixed(parts: Sequence[tuple[Floats, Floats]]) -> Floats:
    """Standard normal draws that go with each noise as its weight in each row says."""
    length = np.sqrt(sum(weight**2 for _, weight in parts))
    return np.asarray(sum(noise * (weight / length)[:, None] for noise, weight in parts))


def opened(draws: Draws) -> Draws:
    """With both ends open."""
    return _with_some(draws, True, np.resize([-np.inf, np.inf], draws.shape[1]))


def reaching(draws: Draws, point: Draws) -> Draws:
    """With some draws right on the point, in the rows where it is plausible: none would be."""
    with np.errstate(invalid="ignore"):
        gaps = (draws - point).filled(np.nan)
    plausible = np.minimum((gaps <= 0).mean(axis=1), (gaps >= 0).mean(axis=1)) >= _TAIL / 2
    return _with_some(draws, plausible[:, None], point.data)


def _with_some(draws: Draws, rows: Any, values: Floats) -> Draws:
    """Enough of the draws to reach either end of the interval, and no more, are set to `values`."""
    some = rows & (np.arange(draws.shape[1]) < 1.5 * _TAIL * draws.shape[1])
    return np.ma.masked_array(np.where(some, values, draws.data), draws.mask)


def as_divisor(draws: Draws, values: Floats) -> Draws:
    """Where a divisor may be zero, the quotient could be anything: so it is zero of either sign."""
    with np.errstate(invalid="ignore"):
        crossed = (np.sign(draws.filled(np.nan)) * np.sign(values)[:, None] <= 0).mean(axis=1)
    zeros = np.resize([0.0, -0.0], draws.shape[1])
    return np.ma.masked_array(np.where(crossed[:, None] > _TAIL, zeros, draws.data), draws.mask)


def _joined(parts: Sequence[Draws]) -> Draws:
    masks = [np.ma.getmaskarray(each) for each in parts]
    return np.ma.masked_array(np.vstack([each.data for each in parts]), np.vstack(masks))


def _middle(draws: Draws) -> Ends:
    """NULL draws are left out. NaN could be anything, so it counts at both ends."""
    known = np.maximum(draws.count(axis=1), 1)
    place = np.maximum((_TAIL * (known + 1)).astype(int) - 1, 0)[:, None]
    low, high = (
        side * np.take_along_axis(_rising(side * draws), place, axis=1)[:, 0] for side in (1, -1)
    )
    return low, high


def _rising(draws: Draws) -> Floats:
    values = np.where(np.isnan(draws.data), -np.inf, draws.data)
    return np.sort(np.where(np.ma.getmaskarray(draws), np.nan, values), axis=1)
