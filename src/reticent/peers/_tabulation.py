"""Counts and means by group across all the sites, in one round."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reticent._errors import QueryError, suggest
from reticent.peers import _totals
from reticent.peers._calibration import Calibration, Sites
from reticent.peers._columns import Category, Column, Number
from reticent.peers._losses import LINEAR
from reticent.peers._outcome import Outcome
from reticent.peers._records import Records
from reticent.peers._sums import Block, Measured, Solver, SumMethod
from reticent.peers._vectors import Whole

if TYPE_CHECKING:
    from reticent.peers._rows import Rows

_MOST_CELLS, _MOST_TOTALS = 1_000, 100_000


class Tabulation(SumMethod):
    """A row adds to its group's totals: a 1; z and z^2 - 1/2 for each number, mapped to z in
    [-1, 1]; and a 1 for its level of each category. A person's rows share one row's worth.
    """

    def __init__(self, sites: Sites, features: Mapping[str, Column], by: str | None) -> None:
        self.features, self.by, self.groups = dict(features), by, tuple[str, ...]()
        if by is not None:
            if not isinstance(by, str) or by not in features:
                raise QueryError(f"by must be one of the features. {suggest(str(by), features)}")
            if not isinstance(grouping := features[by], Category):
                raise QueryError(f"To group by {by!r}, give its levels in place of bounds.")
            self.groups = grouping.levels
        self.places, self.cells, squares = dict[str, slice](), 1, 1.0
        """Where each other feature's totals lie, among the `cells` of a group."""
        for name, column in features.items():
            if name != by:
                width = 2 if isinstance(column, Number) else len(column.levels)
                self.places[name] = slice(self.cells, self.cells + width)
                self.cells += width
                squares += 1.25 if isinstance(column, Number) else 1
        self.norm, totals = math.sqrt(squares), self.cells * max(len(self.groups), 1)
        if self.cells > _MOST_CELLS or totals > _MOST_TOTALS:
            raise QueryError("The table would have too many cells. Use fewer features or levels.")
        block = Block(totals, 1)
        super().__init__(Calibration(sites, np.ones(len(sites.costs))), [{"totals": block}])
        self.total_noise = self.noise(block) * self.norm
        """The standard deviation of the noise on each total, in people."""

    def records(self, sites: Sequence["Rows"], by_person: bool) -> Records:
        pairs = []
        for rows in sites:
            parts, groups = [np.ones((len(rows.values), 1))], np.zeros(len(rows.values))
            for (name, column), values in zip(self.features.items(), rows.values.T, strict=True):
                if name == self.by:
                    groups = values
                else:
                    cells = column.encoded(values)
                    parts += [cells, cells**2 - 0.5] if isinstance(column, Number) else [cells]
            pairs.append((np.hstack(parts) / self.norm, groups))
        return Records(pairs, LINEAR, [rows.people for rows in sites] if by_person else None)

    def solver(self) -> Solver:
        return _Solver(self)

    def settings(self) -> dict[str, Any]:
        return {"solver": "totals", **super().settings()}


class _Solver(Solver):
    def __init__(self, method: Tabulation) -> None:
        self._method = method

    def measure(self, records: Records, units: Mapping[str, Whole]) -> dict[str, Whole]:
        groups, width = records.targets.astype(np.intp), max(len(self._method.groups), 1)
        totals = _totals.group_totals(records, records.features, groups, width, units["totals"])
        return {"totals": totals}

    def update(self, measured: Mapping[str, Measured]) -> None:
        self._totals = measured["totals"].values * self._method.norm

    def result(self) -> Outcome:
        return Outcome(self._totals.reshape(-1, self._method.cells))
