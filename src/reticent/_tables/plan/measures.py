"""Which integer totals the aggregates need, and how far one person can move them.

A measure is a set of totals that share one sensitivity, one noise scale and one scale factor a
person. Each row adds at most its mass to a measure, over all its totals, in absolute value. That
is `full`, or a part of it for a row with a survey weight. Limits and noisy totals are counted in a
`unit`, which is a full row too, unless most rows are far smaller than the largest.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reticent._sources import Value
from reticent._tables.relation.expressions import TRUE, Expr
from reticent._tables.relation.query import Aggregate

UNIT_BITS = 30

_FINEST_TICKS = 2**21
_WEIGHT_UNITS = 256  # to the largest weight: a limit can be chosen this far below it
_NEARLY_EQUAL = 4  # weights within this factor of each other gain nothing from a limit

Total = Literal[
    "people", "distinct", "sum", "above", "below", "present", "missing", "square", "cross",
    "complement",
]  # fmt: skip
"""What a person adds in one group, where m is a row's mass and v its weighted value on the grid:

people: the largest m of a row with a value. distinct: m for each different value. sum and above: v
for each row with a value. below: m - v for each such row. present: m for each such row. missing: m
for each row without one. square, cross and complement: v^2, 2 v (m - v) and (m - v)^2, over m,
which add up to it.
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
class SurveyWeight:
    """On its grid, a weight is the part of 2^UNIT_BITS by which a row's amounts are multiplied."""

    expr: Expr
    grid: Grid

    @property
    def whole(self) -> bool:
        return self.expr.exact is not None

    @property
    def units(self) -> int:
        """How many units of a limit the largest weight makes."""
        if self.grid.high <= _NEARLY_EQUAL * self.grid.low:
            return 1
        return min(math.ceil(self.grid.high), _WEIGHT_UNITS) if self.whole else _WEIGHT_UNITS


@dataclass(frozen=True)
class Measure:
    expr: Expr
    totals: tuple[Total, ...]
    grid: Grid | None = None
    candidates: Candidates | None = None
    """If set, the totals only bound each person, and what is released is picked from this."""
    weight: SurveyWeight | None = None
    stretch: float = 1
    """How many ordinary rows' worth the grid has room for: see `Aggregate`."""
    keys: tuple[Value, ...] = ()
    """If set, the only values that a distinct count counts."""

    @property
    def parts(self) -> int:
        """How many equal parts of the budget it takes."""
        return max(len(self.candidates.quantiles), 1) if self.candidates else 1

    @property
    def full(self) -> int:
        """The mass of a row that has no survey weight."""
        return self.grid.unit if self.grid else 2**UNIT_BITS

    @property
    def heaviest(self) -> int:
        """The largest mass of a row."""
        return -(-self.full * self.weight.grid.unit >> UNIT_BITS) if self.weight else self.full

    @property
    def row_units(self) -> int:
        """How many units a limit allows for each row that it allows."""
        return self.weight.units if self.weight else 1

    @property
    def unit(self) -> int:
        return math.ceil(self.heaviest / (self.row_units * self.stretch))

    @property
    def unit_rows(self) -> float:
        """How many full rows a unit stands for, with each counted as often as its weight says."""
        return (
            self.unit / self.full * (2**UNIT_BITS / self.weight.grid.fineness if self.weight else 1)
        )

    @property
    def unit_weight(self) -> float:
        """The survey weight of an ordinary row that makes one unit, or 1 if there are none."""
        return self.weight.grid.high / self.row_units if self.weight else 1

    @property
    def signed(self) -> bool:
        """Whether a row can add a negative amount."""
        return self.grid is not None and self.grid.low < self.grid.origin

    @property
    def distinct(self) -> bool:
        return self.totals == ("distinct",)

    @property
    def most_in_group(self) -> float:
        """The most units that one person can have in a group, however many rows they have."""
        return self.row_units if self.totals == ("people",) else len(self.keys) or math.inf

    def most_norm(self, rows: float, groups: int, power: int) -> float:
        """The largest L1 norm, or squared L2 norm, of a person with so many rows, in units."""
        units, in_group = rows * -(-self.heaviest // self.unit), self.most_in_group
        return _norm(min(units, in_group * groups), in_group, power)

    def causes(self, *, scaled: bool) -> list[str]:
        """What a check can find cut off. One person's loss says nothing of a value they share."""
        if self.candidates or self.distinct:
            return []
        return ["scaling"] * scaled + ["clamping"] * bool(self.grid)


def _norm(units: float, in_group: float, power: int) -> float:
    """Of so many units, in as few groups as can hold them."""
    if units <= in_group:
        return units**power
    groups, rest = divmod(units, in_group)
    return groups * in_group**power + rest**power


@dataclass(frozen=True)
class RowLimits:
    """A person with no more rows than this counts in full, whatever their survey weights."""

    max_rows: int
    max_rows_per_group: int
    most_rows: float = math.inf
    """That anyone can have. It is below the limit if a row can be worth several."""

    def norms(self, measure: Measure, groups: int) -> tuple[int, int]:
        """The largest L1 norm and squared L2 norm of such a person, in units."""
        units = min(self.max_rows * measure.row_units, measure.most_in_group * groups)
        # A person's sum is in one group, whichever groups the rows that made it would be in.
        rows = self.max_rows_per_group if measure.stretch == 1 else self.max_rows
        in_group = min(rows * measure.row_units, measure.most_in_group)
        l1, l2 = (
            min(_norm(units, in_group, power), measure.most_norm(self.most_rows, groups, power))
            for power in (1, 2)
        )
        return int(l1), int(l2)


def share_totals(aggregates: Sequence[Aggregate]) -> tuple[tuple[Measure, ...], tuple[int, ...]]:
    """The measures, and for each aggregate the position of the one that answers it.

    The sums of (x - low) and (high - x) give COUNT(x), SUM(x) and AVG(x) for the price of one
    (Kulesza, Suresh and Wang, 2024). A third total, of the rows where x is NULL, adds COUNT(*).
    """
    by_value: dict[Hashable, list[Aggregate]] = {}
    apart: dict[Hashable, list[Aggregate]] = {}
    of_rows = []
    for each in dict.fromkeys(aggregates):
        if each.kind in {"people", "distinct", "quantile", "mode"} or each.stretch > 1:
            apart.setdefault((each.kind, each.expr, each.weight), []).append(each)
        elif (each.kind, each.expr) == ("count", TRUE):
            of_rows.append(each)
        else:
            by_value.setdefault((each.expr, each.weight), []).append(each)
    sharing = list(by_value.values())
    for rows in of_rows:
        if alike := [members for members in sharing if members[0].weight == rows.weight]:
            alike[0].append(rows)
        else:
            sharing.append([rows])
    sharing += apart.values()
    place = {aggregate: at for at, members in enumerate(sharing) for aggregate in members}
    return tuple(map(_weighted, sharing)), tuple(place[aggregate] for aggregate in aggregates)


def count_behind(quantile: Aggregate) -> Aggregate:
    """The count of the rows that it ranks."""
    weight, bounds = quantile.weight, quantile.weight_bounds
    return Aggregate("count", quantile.expr, weight=weight, weight_bounds=bounds)


def _weighted(members: Sequence[Aggregate]) -> Measure:
    measure, first = _measure(members), members[0]
    if first.weight is None:
        return measure
    grid = Grid.spanning(*first.weight_bounds, origin=0.0)
    return replace(measure, weight=SurveyWeight(first.weight, grid))


def _measure(members: Sequence[Aggregate]) -> Measure:
    first, kinds = members[0], [member.kind for member in members]
    expr, bounds = first.expr, next((member.bounds for member in members if member.bounds), None)
    if first.kind == "distinct":
        return Measure(expr, ("distinct",), keys=first.keys or ())
    if first.keys:
        return Measure(expr, ("present",), candidates=Candidates(keys=first.keys))
    if bounds is None:
        measure = Measure(expr, ("people",) if kinds == ["people"] else ("present",))
    elif first.kind == "quantile":
        rising = sorted(members, key=lambda member: member.fraction or 0)
        picked = Candidates(Grid.decimal(*bounds, whole=first.whole), tuple(rising))
        measure = Measure(expr, ("present",), candidates=picked)
    elif kinds == ["sum"]:
        measure = Measure(expr, ("sum",), Grid.spanning(*bounds, origin=0.0), stretch=first.stretch)
    else:
        totals: tuple[Total, ...] = ("above", "below")
        if {"variance", "stddev"} & set(kinds):
            totals = ("square", "cross", "complement")
        measure = Measure(expr, totals, Grid.spanning(*bounds, origin=bounds[0]))
    if members[-1].expr != expr:
        return replace(measure, totals=(*measure.totals, "missing"))
    return measure
