"""Smooth curves for the ends of a column of numbers, where single pieces are lost in the noise.

A curve is the upper part of a shifted lognormal, clamped at the bound. By its bend it ends
abruptly, falls as a normal or an exponential does, or is nearly as heavy as a power law.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from reticent._synth.pieces import Pieces
from reticent._synth.rules import Flags
from reticent._tables.engines.joint import Int64s
from reticent.personal._planner import Floats

# These were tuned on the tuning tables of benchmarks/synth_amounts.py.
_ROWS, _LEAST_SHARE, _PIECES = 12, 0.05, 3  # a tail's least: in deviations, of the rows, in pieces
_CUT = 0.7  # the normal's deviate at which a curve starts
_BENDS = np.linspace(-1.5, 2.1, 18)  # without 0, by which a curve would divide
_USUAL_BEND, _BEND_SPREAD = 1.0, 0.7
_MEDIAN_STEP, _MOST_MEDIANS, _CELLS = 1.15, 100, 64


@dataclass(frozen=True)
class Tail:
    start: int
    end: int
    """Both are the first codes of pieces. It holds the codes between, whichever is the higher."""
    clamped: bool
    """Whether it ends at a bound, where the values beyond would heap up."""
    nearest: float
    """Its median is at least this far from its start."""

    def cuts(self) -> Int64s:
        """Into cells, over each of which a curve is nearly flat."""
        away = np.geomspace(self.nearest, abs(self.end - self.start), _CELLS).round()
        return self.start + away.astype(np.int64) * (1 if self.end > self.start else -1)

    def cells(self, starts: Int64s) -> Int64s:
        """The places of its own among these, from its start outwards."""
        low, high = np.searchsorted(starts, sorted([self.start, self.end]))
        return np.arange(low, high)[:: 1 if self.end > self.start else -1]

    def curves(self, starts: Int64s) -> tuple[Floats, Floats]:
        """Each curve's share of the tail in each of its `cells`, and the curve's log prior."""
        away = np.append(0, np.cumsum(np.diff(starts)[self.cells(starts)]))
        count = math.ceil(math.log(2 * away[-1] / self.nearest, _MEDIAN_STEP))
        medians = np.geomspace(self.nearest, 2 * away[-1], min(count, _MOST_MEDIANS))
        bend, median = (each.reshape(-1, 1) for each in np.meshgrid(_BENDS, medians))
        halfway = -ndtri(ndtr(-_CUT) / 2) - _CUT
        stretched = np.maximum(1 + np.expm1(bend * halfway) * away / median, 1e-300)
        beyond = ndtr(-_CUT - np.log(stretched) / bend) / ndtr(-_CUT)
        if self.clamped:
            beyond[:, -1] = 0
        return -np.diff(beyond), -(((bend.ravel() - _USUAL_BEND) / _BEND_SPREAD) ** 2) / 2


def tails_of(pieces: Pieces, rows: Floats, heavy: Flags) -> Iterator[Tail]:
    """A tail stays on one side of zero and of the median, and has room to reach a long way.

    `rows` and `heavy`, which marks those clear of the noise, are for the pieces without NULL.
    """
    starts, signs = pieces.starts, np.sign(pieces.starts[:-1])
    middles, nonzero = (starts[:-1] + starts[1:] - 1) / 2, rows * (signs != 0)
    spread = np.average(np.abs(middles - np.average(middles, weights=rows)), weights=rows)
    enough = max(_ROWS * pieces.variances.max() ** 0.5, _LEAST_SHARE * rows.sum())
    held = signs[heavy & (signs != 0)]
    median = np.searchsorted(np.cumsum(nonzero), nonzero.sum() / 2)
    for way, inwards in (1, np.arange(median, rows.size)[::-1]), (-1, np.arange(median)):
        side = way * (way * held).max() if held.size else way
        if (own := inwards[signs[inwards] == side]).size < 2:
            continue
        # A heap says little of the slope, so no piece counts for all that is wanted.
        counted = np.cumsum(np.minimum(rows[own[1:]] * _PIECES / enough, 1))
        inner = own[min(np.searchsorted(counted, _PIECES) + 1, own.size - 1)]
        start, end = (int(starts[at]) for at in (inner + (way < 0), own[0] + (way > 0)))
        if abs(end - start) > spread:
            nearest = max((starts[inner + 1] - starts[inner]) / 8, 0.5)
            yield Tail(start, end, end in (starts[0], starts[-1]), nearest)
