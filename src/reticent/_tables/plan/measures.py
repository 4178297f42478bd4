"""Which integer totals the aggregates need, and how far one person can move them.

A measure is a set of totals that share one sensitivity, one noise scale and one scale factor a
person. Each row adds at most `unit` to a measure, over all its totals, in absolute value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reticent._sources import Value
from reticent._tables.relation.expressions import TRUE, Expr
from reticent._tables.relation.query import Aggregate

UNIT_BITS = 30

_FINEST_TICKS = 2**21

Total = Literal[
    "people", "sum", "above", "below", "present", "missing", "square", "cross", "complement"
]
"""What a person adds in one group, where v is a row's value on the grid:

people: `unit`, once. sum and above: v for each row with a value. below: `unit` - v for each such
row. present: `unit` for each such row. missing: `unit` for each row without one. square,
cross and complement: v^2, 2 v (`unit` - v) and (`unit` - v)^2, over `unit`, which add up to it.
"""


@dataclass(frozen=True)
class Grid:
    """A value x becomes the integer floor((clamp(x) - origin) x fineness + 1/2).

    For totals the fineness is a power of two, so whole numbers in a range up to 2^30 stay exact.
    """

    low: float
    high: float
    origin: float
    fineness: float

    @classmethod
    def spanning(cls, low: float, high: float, origin: float) -> "Grid":
        reach = max(origin - low, high - origin)
        return cls(low, high, origin, 2.0 ** (UNIT_BITS - math.frexp(reach)[1]))

    @classmethod
    def decimal(cls, low: float, high: float, *, whole: bool) -> "Grid":
        """At most about two million round numbers, for a quantile to be picked from."""
        # A double has 15 sure digits, so finer ticks could not be told apart.
        least = max((high - low) / _FINEST_TICKS, max(-low, high) * 1e-15, whole, 1e-200)
        digits = -math.ceil(math.log10(least))
        return cls(low, high, math.floor(low * 10.0**digits) / 10.0**digits, 10.0**digits)

    @property
    def ticks(self) -> int:
        """How many integers there are from the origin to the high bound."""
        return math.floor((self.high - self.origin) * self.fineness + 0.5) + 1

    @property
    def unit(self) -> int:
        """The largest magnitude on the grid. Each step is monotone, so a bound reaches it."""
        ends = (
            math.floor((end - self.origin) * self.fineness + 0.5) for end in (self.low, self.high)
        )
        return max(map(abs, ends)) or 2**UNIT_BITS  # the values may all be the origin


@dataclass(frozen=True)
class Candidates:
    """Candidates for the exponential mechanism: a grid for quantiles, or a mode's keys."""

    grid: Grid | None = None
    quantiles: tuple[Aggregate, ...] = ()
    """By rising fraction."""
    keys: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Measure:
    expr: Expr
    totals: tuple[Total, ...]
    grid: Grid | None = None
    candidates: Candidates | None = None
    """If set, the totals only bound each person, and what is released is picked from this."""

    @property
    def parts(self) -> int:
        """How many equal parts of the budget it takes."""
        return max(len(self.candidates.quantiles), 1) if self.candidates else 1

    @property
    def unit(self) -> int:
        return self.grid.unit if self.grid else 2**UNIT_BITS

    @property
    def signed(self) -> bool:
        """Whether a row can add a negative amount."""
        return self.grid is not None and self.grid.low < self.grid.origin


@dataclass(frozen=True)
class RowLimits:
    """A person with no more rows than this counts in full."""

    max_rows: int
    max_rows_per_group: int

    def norms(self, measure: Measure, groups: int) -> tuple[int, int]:
        """The largest L1 norm and squared L2 norm of such a person, in rows."""
        if measure.totals == ("people",):
            most = min(self.max_rows, groups)
            return most, most
        full, rest = divmod(self.max_rows, self.max_rows_per_group)
        return self.max_rows, full * self.max_rows_per_group**2 + rest**2


def share_totals(aggregates: Sequence[Aggregate]) -> tuple[tuple[Measure, ...], tuple[int, ...]]:
    """The measures, and for each aggregate the position of the one that answers it.

    The sums of (x - low) and (high - x) give COUNT(x), SUM(x) and AVG(x) for the price of one
    (Kulesza, Suresh and Wang, 2024). A third total, of the rows where x is NULL, adds COUNT(*).
    """
    rows = Aggregate("count", TRUE)
    by_value: dict[Expr, list[Aggregate]] = {}
    apart: dict[tuple[str, Expr], list[Aggregate]] = {}
    for aggregate in aggregates:
        if aggregate.kind in {"people", "quantile", "mode"}:
            apart.setdefault((aggregate.kind, aggregate.expr), []).append(aggregate)
        elif aggregate != rows:
            by_value.setdefault(aggregate.expr, []).append(aggregate)
    sharing = list(by_value.values())
    if rows in aggregates:
        sharing = [[*sharing[0], rows], *sharing[1:]] if sharing else [[rows]]
    sharing += apart.values()
    place = {aggregate: at for at, members in enumerate(sharing) for aggregate in members}
    return tuple(map(_measure, sharing)), tuple(place[aggregate] for aggregate in aggregates)


def _measure(members: Sequence[Aggregate]) -> Measure:
    first, kinds = members[0], [member.kind for member in members]
    expr, bounds = first.expr, next((member.bounds for member in members if member.bounds), None)
    if first.keys:
        return Measure(expr, ("present",), candidates=Candidates(keys=first.keys))
    if bounds is None:
        measure = Measure(expr, ("people",) if kinds == ["people"] else ("present",))
    elif first.kind == "quantile":
        rising = sorted(members, key=lambda member: member.fraction or 0)
        picked = Candidates(Grid.decimal(*bounds, whole=first.whole), tuple(rising))
        measure = Measure(expr, ("present",), candidates=picked)
    elif kinds == ["sum"]:
        measure = Measure(expr, ("sum",), Grid.spanning(*bounds, origin=0.0))
    else:
        totals: tuple[Total, ...] = ("above", "below")
        if {"variance", "stddev"} & set(kinds):
            totals = ("square", "cross", "complement")
        measure = Measure(expr, totals, Grid.spanning(*bounds, origin=bounds[0]))
    if members[-1].expr != expr:
        return replace(measure, totals=(*measure.totals, "missing"))
    return measure
