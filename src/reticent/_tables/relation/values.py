"""An expression, and the bounds and keys of its values."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Literal

from reticent._sources import Value

Type = Literal["number", "text", "date", "timestamp", "boolean", "id", "null"]
"""An id is a person's, or a key that leads to one. It can be matched, and has no other value."""
CALENDAR = frozenset({"date", "timestamp"})

MOST_GROUPS = 10_000_000
SECOND = 10**6
DAY = 86_400 * SECOND
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Exact:
    """What is known of a number that DuckDB would hold as an integer or a decimal."""

    size: float
    """How far from zero it goes, by the policy's bounds."""
    decimals: int = 0
    decimal: bool = False
    """Whether its type is DECIMAL, as that of 2.0 is."""
    rounded: bool = False
    """Whether it may have more digits than a float keeps."""


@dataclass(frozen=True)
class Expr:
    op: str
    type: Type
    args: tuple["Expr", ...] = ()
    value: Value | None = None
    """A literal's value, a column's name, or the type that a cast gives."""
    # DuckDB's finer types decide what is built on an expression. No engine may look at them.
    exact: Exact | None = field(default=None, compare=False)
    timestamp: bool = field(default=False, compare=False)
    """Whether a date is a midnight to DuckDB, as the result of DATE_TRUNC is."""
    single: bool = field(default=False, compare=False)
    """Whether a number is a 32-bit FLOAT to DuckDB."""

    @property
    def is_null(self) -> bool:
        return self.op == "literal" and self.value is None

    @cached_property
    def size(self) -> int:
        return 1 + sum(arg.size if arg.args else 1 for arg in self.args)

    def columns(self) -> Iterator[str]:
        if self.op == "column":
            yield str(self.value)
        for arg in self.args:
            if arg.op != "literal":
                yield from arg.columns()


@dataclass(frozen=True)
class Domain:
    """What an expression can be. The bounds of a date or a timestamp are given by `position`."""

    low: float = -math.inf
    high: float = math.inf
    listed: tuple[Value, ...] | None = None
    whole: bool = False
    nullable: bool = True
    by_zero: bool = False
    """Whether it can be infinite or NaN, as x / 0 and LN(0) are. Neither is ever listed."""

    @property
    def size(self) -> float:
        return max(abs(self.low), abs(self.high))

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def count(self) -> int | None:
        """How many keys there are, or None if they cannot be listed."""
        if self.listed is None and self.whole and self.bounded:
            span = max(math.floor(self.high) - math.ceil(self.low) + 1, 0)
            return span if span <= MOST_GROUPS else None
        return None if self.listed is None else len(self.listed)

    def keys(self, most: int = MOST_GROUPS) -> tuple[Value, ...] | None:
        if self.listed is None and self.count is not None and self.count <= most:
            whole = range(math.ceil(self.low), math.floor(self.high) + 1)
            return tuple(dict.fromkeys(map(float, whole)))
        return self.listed


def position(value: Value) -> float:
    """A value as a bound. Day 1 is 0001-01-01, and a timestamp counts microseconds from day 0."""
    if isinstance(value, datetime):
        return DAY + (value - datetime.min) // _MICROSECOND  # an int, as a float would round it
    return float(value.toordinal() if isinstance(value, date) else value)


def day_at(place: float) -> date:
    return date.fromordinal(int(place))


def time_at(place: float) -> datetime:
    return datetime.min + (int(place) - DAY) * _MICROSECOND


def in_calendar(value: Value, wanted: Type) -> date:
    """A timestamp's day, or a date's midnight."""
    assert isinstance(value, date)
    day = date.fromordinal(value.toordinal())
    return day if wanted == "date" else datetime.combine(day, time())


def of_values(values: Iterable[Value], *, nullable: bool = True) -> Domain:
    listed = tuple(dict.fromkeys(values))
    if listed and isinstance(listed[0], str):
        return Domain(listed=listed, nullable=nullable)
    low, high = (position(min(listed)), position(max(listed))) if listed else (math.inf, -math.inf)
    whole = all(isinstance(value, float) and value.is_integer() for value in listed)
    return Domain(low, high, listed, whole, nullable)
