"""A query once it is understood: what to total, by which groups, and how to lay out the result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Literal

import pyarrow as pa

from reticent._policy import Column
from reticent._sources import Value
from reticent._tables.relation.domains import MOST_GROUPS
from reticent._tables.relation.expressions import TRUE, Expr, shown
from reticent._tables.relation.facts import Kind
from reticent._tables.relation.nodes import Map, Measured, Relation, Scan, Union

Statistic = Literal[
    "count", "people", "distinct", "sum", "avg", "variance", "stddev", "quantile", "mode"
]
TOTALS = {"count", "people", "distinct", "sum"}
"""The kinds that are a different number when people are left out or count in part."""

MOST_GROUPS_WITH_NULL = 2 * MOST_GROUPS
"""The most groups, with those that have a NULL among their keys."""

_PRIVATE_GROUPS = 100  # what planning assumes, as the real number is known only afterwards


@dataclass(frozen=True)
class Group:
    """One GROUP BY expression and its public keys, or None if keys are to be chosen privately."""

    expr: Expr
    keys: tuple[Value, ...] | None
    has_null: bool = False
    """Whether rows that match no key count under NULL, which follows the keys, or not at all."""
    name: str = field(default="", compare=False)
    """In a census."""

    @property
    def size(self) -> int:
        """How many values a group with public keys can have."""
        return len(self.keys or ()) + self.has_null


@dataclass(frozen=True)
class Lookup:
    """A public table, which has been read."""

    columns: Mapping[str, Column]
    """With the keys and bounds that it shows, where none are declared."""
    rows: pa.Table
    repeats: Mapping[str, int]
    """For each column, the most rows that have any one value."""


@dataclass(frozen=True)
class Aggregate:
    """A number to estimate in each group. COUNT(*) is the count of a constant."""

    kind: Statistic
    expr: Expr
    bounds: tuple[float, float] | None = None
    whole: bool = False
    """Whether the values are whole numbers."""
    population: bool = False
    """Whether a variance divides by n, and not n - 1."""
    fraction: Fraction | None = None
    """A quantile's. 0 is MIN and 1 is MAX."""
    continuous: bool = False
    """Whether a quantile interpolates between rows, as PERCENTILE_CONT and MEDIAN do."""
    keys: tuple[Value, ...] | None = None
    """A mode's candidates."""
    weight: Expr | None = None
    """A row's survey weight."""
    weight_bounds: tuple[float, float] = (1, 1)
    stretch: float = 1
    """For a value that is itself a count or a sum of a person's rows, how many rows' worth its
    `bounds` leave room for. They are then far wider than most values, and a limit does the work."""


@dataclass(frozen=True)
class Query:
    """A measurement: rows that are per person, reduced over people."""

    source: Relation
    where: Expr
    groups: tuple[Group, ...]
    aggregates: tuple[Aggregate, ...]
    labels: tuple[str, ...] = field(compare=False)
    """Each aggregate as the user wrote it."""
    declared: Mapping[str, Column] = field(compare=False)
    """What is public about each column that may be read."""
    joined: bool = False
    """Whether the source is anything but the policy's own table."""
    possible: Expr = TRUE
    """Which groups WHERE can leave rows in, by their keys g0, g1, ..."""

    def __post_init__(self) -> None:
        if self.source.kind is not Kind.PER_PERSON:
            raise AssertionError("only rows that are per person can be measured")

    @property
    def private_groups(self) -> list[Group]:
        return [group for group in self.groups if group.keys is None]

    @property
    def public_count(self) -> int:
        """How many groups the public keys make, with those of NULL."""
        return math.prod(group.size for group in self.groups if group.keys)

    @property
    def listed_count(self) -> int:
        """The same, without those of NULL."""
        return math.prod(len(group.keys) for group in self.groups if group.keys)

    @property
    def assumed_groups(self) -> int:
        """For planning, which takes the groups of NULL to be empty."""
        return self.listed_count * (_PRIVATE_GROUPS if self.private_groups else 1)

    @property
    def most_groups(self) -> int:
        return MOST_GROUPS_WITH_NULL if self.private_groups else self.public_count

    @property
    def most_rows(self) -> float:
        """That one person can have."""
        return self.source.facts.most_rows

    @property
    def has_total(self) -> bool:
        return any(aggregate.kind in TOTALS for aggregate in self.aggregates)

    @cached_property
    def wanted(self) -> set[str]:
        """The source's columns that are used."""
        parts = [self.where, *(each.expr for each in self.groups)]
        parts += [e for each in self.aggregates for e in (each.expr, each.weight) if e]
        return {name for part in parts for name in part.columns()}

    def scans(self) -> list[tuple[Scan, list[str]]]:
        """Each reading of a table, with the columns that are used."""
        return scans(self.source, self.wanted)

    def declaration(self, expr: Expr) -> Column | None:
        """The policy's column, if the expression is just that, or a truth value as a number."""
        if expr.op == "cast" and expr.args[0].type == "boolean" and expr.type == "number":
            expr = expr.args[0]
        return self.declared.get(shown(str(expr.value))) if expr.op == "column" else None

    def columns(self) -> list[str]:
        """The declared columns that are read."""
        names = (shown(name) for _, used in self.scans() for name in used)
        return [name for name in dict.fromkeys(names) if name in self.declared]


@dataclass(frozen=True)
class Statement:
    """One SELECT: what it measures, and how its result follows from the noisy numbers."""

    measurements: tuple[Query, ...]
    result: Relation
    outputs: Mapping[str, Expr]
    """The result's columns by name, without the ends of their intervals."""
    subtotals: Mapping[str, Expr] = field(default_factory=dict)
    """For a key of ROLLUP, by its name in the result: 1 where its NULL means "all", or else 0."""

    @property
    def query(self) -> Query:
        """The measurement of a statement that has but one."""
        (only,) = self.measurements
        return only

    @cached_property
    def wanted(self) -> set[str]:
        parts = [*self.outputs.values(), *self.subtotals.values()]
        return {name for part in parts for name in part.columns()}

    def origin(self, expr: Expr) -> tuple[int, Group | Aggregate] | None:
        """The measurement, and its key or aggregate, that a column of the result plainly is."""
        for node, _ in self.result.walk(self.wanted) if expr.op == "column" else ():
            name = str(expr.value)
            if isinstance(node, Union) and name in node.outputs:
                values = (each for each in node.outputs[name] if not each.is_null)
                first, *others = [*map(self.origin, values)] or [None]
                return first if all(each == first for each in others) else None
            if isinstance(node, Map) and name in node.added:
                return self.origin(node.added[name])
            if isinstance(node, Measured) and name in node.facts.columns:
                query = self.measurements[node.measurement]
                if name in node.keys:
                    return node.measurement, query.groups[node.keys[name]]
                return node.measurement, query.aggregates[node.values[name]]
        return None

    def has_interval(self, expr: Expr) -> bool:
        _, part = self.origin(expr) or (0, None)
        is_mode = isinstance(part, Aggregate) and part.kind == "mode"
        return expr.type == "number" and self.result.facts.is_noisy(expr) and not is_mode


def scans(relation: Relation, wanted: set[str]) -> list[tuple[Scan, list[str]]]:
    return [
        (node, [name for name in node.reads if name in used])
        for node, used in relation.walk(wanted)
        if isinstance(node, Scan)
    ]
