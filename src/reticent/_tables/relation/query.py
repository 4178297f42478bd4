"""A query once it is understood: what to total, by which groups, and how to lay out the result."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from reticent._errors import QueryError
from reticent._policy import Column
from reticent._sources import Value
from reticent._tables.relation.domains import MOST_GROUPS
from reticent._tables.relation.expressions import Expr

ENDS = ("_low", "_high")
"""What the names of an interval's ends add to the name of its estimate."""


Kind = Literal["count", "people", "sum", "avg", "variance", "stddev", "quantile", "mode"]
TOTALS = {"count", "people", "sum"}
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

    @property
    def size(self) -> int:
        """How many values a group with public keys can have."""
        return len(self.keys or ()) + self.has_null


@dataclass(frozen=True)
class LookupColumn(Column):
    """A column of a public table, which has been read."""

    repeats: int = 1
    """The most rows that have any one value."""


@dataclass(frozen=True)
class Join:
    """A private table is matched on the person as well as `on`."""

    table: str
    on: Expr
    outer: bool


@dataclass(frozen=True)
class Aggregate:
    """A number to estimate in each group. COUNT(*) is the count of a constant."""

    kind: Kind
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


@dataclass(frozen=True)
class Ordering:
    expr: Expr
    descending: bool
    nulls_first: bool


@dataclass(frozen=True)
class Query:
    """HAVING, ORDER BY and the outputs refer to the noisy table.

    Its columns are g0, g1, ... for the groups, and a0, a0_low, a0_high, ... for the aggregates.
    """

    where: Expr
    groups: tuple[Group, ...]
    aggregates: tuple[Aggregate, ...]
    labels: tuple[str, ...]
    """Each aggregate as the user wrote it."""
    outputs: dict[str, str]
    """From each name in the result to a column of the noisy table."""
    having: Expr
    order: tuple[Ordering, ...]
    limit: int | None
    offset: int
    joins: tuple[Join, ...]
    declared: Mapping[str, Column]
    """What is public about each column that may be read."""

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
    def fan_out(self) -> float:
        """The most rows that the joins can make of one row. Only public tables can show that."""
        return math.prod(min(self._matches(join), default=math.inf) for join in self.joins)

    def _matches(self, join: Join) -> Iterator[int]:
        """For each column of the table that must equal a value, the most rows that could match."""
        for test in join.on.args if join.on.op == "and" else [join.on]:
            own = [name for name in test.columns() if name.startswith(f"{join.table}.")]
            bare = {side.value for side in test.args if side.op == "column"}
            if test.op == "=" and len(own) == 1 and own[0] in bare:
                column = self.declared[own[0]]
                yield from [column.repeats] if isinstance(column, LookupColumn) else []

    @property
    def has_total(self) -> bool:
        return any(aggregate.kind in TOTALS for aggregate in self.aggregates)

    def with_null_groups(self) -> "Query":
        """The same query, in which no row is left out for its keys."""
        query = replace(self, groups=tuple(replace(each, has_null=True) for each in self.groups))
        if query.public_count > MOST_GROUPS_WITH_NULL:
            raise QueryError(
                f"With NULL, the keys make over {MOST_GROUPS_WITH_NULL:,} groups. Group by fewer."
            )
        return query

    def columns(self) -> list[str]:
        """The declared columns that are read."""
        parts = [
            self.where,
            *(each.expr for each in self.groups),
            *(each.expr for each in self.aggregates),
            *(join.on for join in self.joins),
        ]
        return list(dict.fromkeys(name for part in parts for name in part.columns()))
