"""Where the rows of a column of numbers lie, by all that was measured. It is post-processing.

A thin tail cannot be seen piece by piece, and can still be much of the mean. So each piece of a
tail is taken to be near a smooth curve, and the curve and the pieces are fitted to the noisy counts
and sums by generalised least squares. A piece that is clearly off the curve keeps its own count.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from reticent._synth.fitting import averaged
from reticent._synth.pieces import Pieces
from reticent._synth.stored import Column, Marginal
from reticent._synth.tails import tails_of
from reticent._tables.engines.joint import Int64s
from reticent.personal._planner import Floats

# These were tuned on the tuning tables of benchmarks/synth_amounts.py.
_MISFIT = 0.25  # how far a piece's rows usually are from the curve's, as a part of those
_SURE = 3.0  # deviations that a curve's rows must reach, if none of its pieces is heavy
_FAINT = 0.02  # deviations: a tail ends where fewer rows lie beyond
_FREE = 1e3  # deviations: as loose as a piece need be held, which keeps the algebra well scaled


@dataclass(frozen=True)
class Sums:
    """Noisy sums over a column's cells. Each has a line of `weights`."""

    weights: Floats
    values: Floats
    variances: Floats


class Amount:
    """The pieces of its tails are cut into cells, as their rows are not evenly spread."""

    def __init__(self, pieces: Pieces, rough: Floats, clear: float) -> None:
        """`rough` has the rows of each piece without those that may be noise, and NULL's last."""
        self.pieces, self._clear, self._deviations = pieces, clear, np.sqrt(pieces.variances)
        self._heavy = np.append(pieces.heavy(clear), False)
        self.tails = [*tails_of(pieces, rough[:-1], self._heavy[:-1])]
        cuts = (tail.cuts() for tail in self.tails)
        self.starts: Int64s = np.unique(np.concatenate([pieces.starts, *cuts]))
        self.piece = np.searchsorted(pieces.starts, self.starts, "right") - 1
        """Of each cell. NULL is the last."""
        self._own = np.eye(pieces.starts.size)[:, self.piece]
        self._even = self._within(np.append(np.diff(self.starts), 1))
        self._rough = rough[self.piece] * self._even
        self.sums = [Sums(self._own, pieces.values, pieces.variances)]

    def rows(self, more: Sequence[Sums] = ()) -> Floats:
        """In each cell, by its own `sums` and by `more`."""
        sums = [*self.sums, *more]
        deviations = np.sqrt(np.concatenate([each.variances for each in sums]))
        weights = np.vstack([each.weights for each in sums]) / deviations[:, None]
        values = np.concatenate([each.values for each in sums]) / deviations

        def whitened(rows: Floats) -> tuple[Floats, Floats, Floats]:
            """The misfits, and the sums rescaled so that noise and misfit together are standard."""
            seen = weights @ (misfits := self._misfits(rows))
            root = np.linalg.cholesky(np.eye(values.size) + seen @ seen.T)
            return misfits, np.linalg.solve(root, weights), np.linalg.solve(root, values)

        rows = self._rough.copy()
        _, lines, wanted = whitened(rows)
        for tail in self.tails:
            cells, (curves, prior) = tail.cells(self.starts), tail.curves(self.starts)
            left = wanted - lines @ rows + lines[:, cells] @ rows[cells]
            seen = curves @ lines[:, cells].T
            precisions = (seen**2).sum(axis=1) + 1e-300
            sizes = np.maximum(seen @ left, 0) / precisions  # the rows that suit each curve best
            gains = sizes**2 * precisions
            if gains.max() > _SURE**2 or self._heavy[self.piece[cells]].any():
                best = np.argmax(gains / 2 + prior)
                beyond = sizes[best] * np.cumsum(curves[best, ::-1])[::-1]
                rows[cells] = sizes[best] * curves[best] * (beyond > _FAINT * self._deviations[0])
        misfits, lines, wanted = whitened(rows)
        rows = np.maximum(rows + misfits @ ((lines @ misfits).T @ (wanted - lines @ rows)), 0)
        return rows if rows[:-1].any() else self._rough

    def by_piece(self) -> Floats:
        return self._own @ self.rows()

    def _misfits(self, rows: Floats) -> Floats:
        """A column for each piece: how its cells are off from `rows`, at one deviation."""
        own, deviations = self._own @ rows, self._deviations
        off = np.where(self._heavy, np.abs(self.pieces.values - own), own - self.pieces.values)
        sizes = np.maximum(_MISFIT * own, np.where(off > self._clear * deviations, off, 0))
        shape = self._within(rows + 1e-3 * deviations[self.piece] * self._even)
        return np.asarray(shape[:, None] * self._own.T * np.minimum(sizes, _FREE * deviations))

    def _within(self, sizes: Floats) -> Floats:
        """Each cell's share of its piece."""
        return np.asarray(sizes / (self._own @ sizes)[self.piece])


def with_tails(
    columns: Sequence[Column], amounts: Mapping[int, Amount], marginals: Sequence[Marginal]
) -> list[Column]:
    """The amounts' cells take the place of their pieces. The first marginals are the columns'."""
    found = list(columns)
    for at, amount in amounts.items():
        column, sums = columns[at], []
        bins = np.array(column.bins)[amount.piece]
        others = (*marginals[:at], *marginals[at + 1 :])  # its own repeats the pieces' counts
        for each in averaged([_alone(each, at, column.size) for each in others]):
            weights = np.eye(each.values.size)[:, np.array(each.groups[0])[bins]]
            sums.append(Sums(weights, each.values, each.variances))
        starts, rows = amount.starts.tolist(), amount.rows(sums).tolist()
        found[at] = structs.replace(column, starts=starts, rows=rows, bins=bins.tolist())
    return found


def _alone(marginal: Marginal, at: int, size: int) -> Marginal:
    """Added up over its other columns. If it lacks this one, that leaves the total."""
    groups, cells = (0,) * size, np.zeros(len(marginal.values), np.intp)
    if at in marginal.columns:
        place, shape = marginal.columns.index(at), [max(each) + 1 for each in marginal.groups]
        groups, cells = marginal.groups[place], np.indices(shape)[place].ravel()
    both = np.broadcast_arrays(marginal.values, marginal.variances)
    return Marginal((at,), (groups,), *(np.bincount(cells, each).tolist() for each in both))
