"""The answers that need each person's norm, worked out in SQL on any engine."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from reticent._noise import Integers, widen
from reticent._sources.cell_sql import bisection
from reticent._tables.engines import bounding
from reticent._tables.engines.histogram import Histogram
from reticent._tables.engines.workspace import Workspace
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.plan.measures import Total

Totals = list[dict[Total, Integers]]
"""For each measure and each of its totals, one integer for each layer and group."""

VOTE_BITS = 10
"""Votes are this much coarser than totals, so that their running sums fit 64 bits."""


class SqlPeople:
    """`Run` says what each answer means."""

    def __init__(self, space: Workspace, plan: Plan, rows: str, tag: str, *, stored: bool) -> None:
        self._space, self._sql, self._fetch = space, space.sql, space.fetch
        self._plan, self._rows, self._tag, self._stored = plan, rows, tag, stored
        cells = self._stage("cells", bounding.cells_sql(self._sql, plan, rows))
        self._cells = bounding.amounts_sql(self._sql, plan, cells)
        people = bounding.people_sql(self._sql, plan, self._cells)
        self._people = self._stage("people", people) if stored else f"({people})"

    def members(self) -> str:
        return self._people

    def admit(self, test: str) -> None:
        self._people = f"(SELECT * FROM {self._people} WHERE {test})"

    def people_above(self, at: int, bounds: Sequence[int]) -> Integers:
        rung = bisection(
            f"norm{at}", [str(bound + 1) for bound in bounds], [*map(str, range(len(bounds) + 1))]
        )
        found = self._fetch(
            f"SELECT {rung} AS group_id, {self._sql.wide_sum('weight')} AS total "
            f"FROM {self._people} GROUP BY 1"
        )
        passed = by_group(found["total"], found["group_id"].to_numpy(), len(bounds) + 1)
        return np.cumsum(passed[::-1].astype(object))[::-1][1:]

    def totals(self, plan: Plan) -> Totals:
        self._settled = plan
        self._factors = self._stage("factors", bounding.factors_sql(self._sql, plan, self._people))
        cells = f"{self._cells} JOIN {self._factor_columns()} USING (person)"
        return summed(self._space, plan, cells)

    def histogram(self, at: int) -> Histogram:
        """Each row votes for its value with its person's factor, since a unit is a full weight."""
        mass = self._sql.shifted(f"factor{at}", VOTE_BITS)
        found = self._fetch(
            f"SELECT group_id, v{at} AS candidate, sum({mass}) AS mass FROM "
            f"{self._rows} JOIN {self._factor_columns()} USING (person) "
            f"WHERE group_id IS NOT NULL AND v{at} IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2"
        )
        return Histogram(*map(integers, found.columns))

    def cut_off(self, at: int, cause: str, most: int) -> int:
        sql, wide = self._sql, self._sql.wide
        scaled = (
            f"least(CAST(size{at} AS {wide}) * (weight - factor{at}), "
            f"CAST({most} AS {wide}) * weight)"
        )
        clamped = f"least(greatest(COALESCE(over{at}, 0), {-most}), {most}) * weight"
        lost = scaled if cause == "scaling" else clamped
        total = sql.wide_sum(f"{lost} {sql.over} {FULL_WEIGHT}")
        found = self._fetch(f"SELECT COALESCE({total}, 0) FROM {self._factors}")
        return int(found[0][0].as_py())

    def _factor_columns(self) -> str:
        factors = "".join(f", factor{at}" for at in range(len(self._plan.measures)))
        factors += "".join(f", layer{at}, upper{at}" for at in bounding.layered(self._settled))
        return (
            f"(SELECT {self._sql.hashed(self._factors)} person, tier{factors} FROM {self._factors})"
        )

    def _stage(self, name: str, sql: str) -> str:
        return self._space.stage(f"run{self._tag}_{name}", sql, stored=self._stored)


def summed(space: Workspace, plan: Plan, cells: str) -> Totals:
    """The totals of cells that have their factors."""
    found = space.fetch(bounding.sums_sql(space.sql, plan, cells))
    groups = found["group_id"].to_numpy()

    def by_layer(at: int, total: Total) -> Integers:
        whole = integers(found[f"factor_{total}{at}"])
        lower, upper, layers = np.zeros_like(groups), np.zeros_like(whole), len(plan.multiples(at))
        if layers > 1:
            lower, upper = found[f"layer{at}"].to_numpy(), integers(found[f"upper_{total}{at}"])
        most = 4 * int(sum(np.abs(each).sum(dtype=np.float64) for each in (whole, upper)))
        whole, upper = widen(whole, most), widen(upper, most)
        totals = np.zeros((layers, plan.group_count), whole.dtype)
        np.add.at(totals, (lower, groups), whole - upper)
        np.add.at(totals, (np.minimum(lower + 1, layers - 1), groups), upper)
        return totals

    return [
        {total: by_layer(at, total) for total in measure.totals}
        for at, measure in enumerate(plan.measures)
    ]


def integers(sums: pa.ChunkedArray) -> Integers:
    try:
        return np.asarray(sums.cast(pa.int64()).to_numpy())
    except pa.ArrowInvalid:  # beyond 64 bits
        return np.asarray(np.frompyfunc(int, 1, 1)(sums.cast(pa.string()).to_numpy()))


def by_group(sums: pa.ChunkedArray, cells: Integers, count: int) -> Integers:
    values = integers(sums)
    totals = np.zeros(count, dtype=values.dtype)
    totals[cells] = values
    return totals
