"""The model that is nearest to the noisy marginals, and otherwise nearest to unrelated columns.

It minimises squared error, weighted by precision, plus a small multiple of the relative entropy
from the columns' own shares. The dual of that is smooth, convex and unconstrained, with one
variable for each measured cell (Dudik, Phillips and Schapire, 2007), so L-BFGS solves it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from reticent._synth.model import Bins, Model, Propagation, Tables
from reticent._synth.stored import Marginal
from reticent._synth.tree import Columns
from reticent.personal._planner import Floats

_SMOOTHING = 0.4  # the part of a typical deviation that a cell may be off, for a unit of log odds
_RULED_OUT = -200.0  # as a log-potential


@dataclass(frozen=True)
class Counts:
    """Noisy counts of the same cells, averaged by precision."""

    columns: Columns
    groups: tuple[tuple[int, ...], ...]
    values: Floats
    variances: Floats

    def places(self, bins: Sequence[Bins]) -> Bins:
        """The cell of each row, from the bins of all the columns."""
        return places(self.groups, [bins[at] for at in self.columns])


def places(groups: Sequence[Sequence[int]], bins: Sequence[Bins]) -> Bins:
    found = np.zeros((), np.intp)
    for group, own in zip(groups, bins, strict=True):
        found = found * (max(group) + 1) + np.array(group)[own]
    return found


def averaged(marginals: Sequence[Marginal]) -> list[Counts]:
    same: dict[tuple[Columns, tuple[tuple[int, ...], ...]], list[Marginal]] = {}
    for each in marginals:
        same.setdefault((each.columns, each.groups), []).append(each)
    found = []
    for key, repeats in same.items():
        values = np.array([each.values for each in repeats])
        precisions = (
            np.array([np.broadcast_to(e.variances, values.shape[1]) for e in repeats]) ** -1
        )
        precision = precisions.sum(axis=0)
        found.append(Counts(*key, (values * precisions).sum(axis=0) / precision, 1 / precision))
    return found


def total_of(counts: Sequence[Counts]) -> tuple[float, float]:
    """Every marginal counts all the rows. Returns their number, and its deviation."""
    precisions = np.array([1 / each.variances.sum() for each in counts])
    total = np.average([each.values.sum() for each in counts], weights=precisions)
    deviation = float(precisions.sum()) ** -0.5
    return max(float(total), deviation), deviation


class Fitter:
    """Each fit starts from the last one, as marginals are only added."""

    def __init__(
        self, shares: Sequence[Floats], possible: Mapping[Columns, NDArray[np.bool_]]
    ) -> None:
        """`shares` has each column's rough share in each bin. None is zero."""
        self.sizes = [len(each) for each in shares]
        self._base: Tables = {(at,): np.log(each) for at, each in enumerate(shares)}
        for columns, allowed in possible.items():
            self._base[columns] = self._base.get(columns, 0) + np.where(allowed, 0, _RULED_OUT)
        self._last: dict[object, Floats] = {}

    def sets(self, marginals: Sequence[Marginal | Counts]) -> list[Columns]:
        """Those that the model must hold together."""
        return list(dict.fromkeys([*self._base, *(each.columns for each in marginals)]))

    def fit(
        self, marginals: Sequence[Marginal], steps: int, going: Callable[[], bool] = lambda: True
    ) -> Model:
        """`going` is called after each step, and ends the fit early if it is false."""
        counts = averaged(marginals)
        sets, (total, _) = self.sets(counts), total_of(counts)
        propagate, cells = Propagation(self.sizes, sets), _Cells(self.sizes, sets, counts)
        base = np.concatenate([self._base.get(each, np.zeros(cells.size(each))) for each in sets])
        values = np.concatenate([each.values for each in counts])
        variances = np.concatenate([each.variances for each in counts])
        typical = math.sqrt(np.median([np.median(each.variances) for each in counts]))
        ridge = _SMOOTHING * variances / typical
        scale = (np.maximum(values, typical / 2) + ridge) ** -0.5  # which evens out the curvature

        def at(point: Floats) -> tuple[float, Tables, Model]:
            return propagate(cells.split(base + cells.spread(point * scale)))

        def dual(point: Floats) -> tuple[float, Floats]:
            (log_sum, tables, _), theta = at(point), point * scale
            loss = total * log_sum + theta @ (ridge * theta / 2 - values)
            slope = total * cells.gather(tables) - values + ridge * theta
            return loss, slope * scale

        def heed(_: Floats) -> None:
            if not going():
                raise StopIteration

        keys = [(each.columns, each.groups) for each in counts]
        known = (self._last.get(k, 0 * c.values) for k, c in zip(keys, counts, strict=True))
        start = np.concatenate([*known]) / scale
        options = {"maxiter": steps, "ftol": 0, "gtol": 0, "maxcor": 8}
        best = minimize(dual, start, jac=True, method="L-BFGS-B", callback=heed, options=options).x
        ends = np.cumsum([each.values.size for each in counts])
        self._last = dict(zip(keys, np.split(best * scale, ends[:-1]), strict=True))
        return at(best)[2]


class _Cells:
    """Between the measured cells, end to end, and the cells of the sets' tables, end to end."""

    def __init__(self, sizes: list[int], sets: list[Columns], counts: Sequence[Counts]) -> None:
        self._sizes, self._sets = sizes, sets
        self._ends = np.cumsum([*map(self.size, sets)])
        starts = dict(zip(sets, [0, *self._ends], strict=False))
        measured, modelled, done = [], [], 0
        for each in counts:
            grid = np.indices([sizes[at] for at in each.columns], sparse=True)
            measured.append(done + places(each.groups, grid).ravel())
            modelled.append(starts[each.columns] + np.arange(self.size(each.columns)))
            done += each.values.size
        self._measured, self._modelled = np.concatenate(measured), np.concatenate(modelled)

    def size(self, columns: Columns) -> int:
        return math.prod(self._sizes[at] for at in columns)

    def split(self, flat: Floats) -> Tables:
        return dict(zip(self._sets, np.split(flat, self._ends[:-1]), strict=True))

    def spread(self, by_cell: Floats) -> Floats:
        return np.asarray(np.bincount(self._modelled, by_cell[self._measured], self._ends[-1]))

    def gather(self, tables: Tables) -> Floats:
        flat = np.concatenate([tables[each] for each in self._sets])
        return np.asarray(np.bincount(self._measured, flat[self._modelled]))
