"""The bounds and keys of an expression, worked out from its columns' in the policy.

Privacy does not rest on this: whatever comes out here, values are clamped to the bounds and no
value outside the keys is shown.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from typing import Any

from reticent._policy import Column
from reticent._sources import Value
from reticent._tables.relation.expressions import (
    CALENDAR,
    DATE_PARTS,
    INTEGER_BITS,
    Expr,
    in_calendar,
)

Columns = Mapping[str, Column | Expr]
"""What is public about each column: its declaration, or an expression that has all its values."""

MOST_GROUPS = 10_000_000
_MOST_COMBINATIONS = 1_000_000
_MOST_DAYS = 100_000
_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DATE_RANGES = {
    "quarter": (1, 4),
    "month": (1, 12),
    "day": (1, 31),
    "dayofweek": (0, 6),
    "isodow": (1, 7),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda x, y: x / y if y else math.nan,
    **dict.fromkeys(("%", "remainder"), lambda x, y: math.fmod(x, y) if y else math.nan),
    "neg": operator.neg,
    "abs": abs,
    "floor": lambda x: x // 1 if math.isfinite(x) else x,
    "ceil": lambda x: -(-x // 1) if math.isfinite(x) else x,
    "round": lambda x: math.trunc(x) + math.trunc(2 * math.fmod(x, 1)) if math.isfinite(x) else x,
}


@dataclass(frozen=True)
class Domain:
    """What an expression can be. The bounds of a date or a timestamp are the ordinals of days."""

    low: float = -math.inf
    high: float = math.inf
    listed: tuple[Value, ...] | None = None
    whole: bool = False
    nullable: bool = True
    by_zero: bool = False
    """Whether a division by zero can make it infinite or NaN. Neither is ever listed."""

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


def bounds(expr: Expr, columns: Columns) -> Domain:
    """For values, which are clamped to the declared bounds."""
    return _over(expr, columns, _clamped, most=0)  # listing keys is slow, and no bound needs them


def domain(expr: Expr, columns: Columns) -> Domain:
    """For keys, of which a column may declare some outside its bounds."""
    return _over(expr, columns, _of_column, _MOST_COMBINATIONS)


def _over(expr: Expr, columns: Columns, declared: Callable[[Column], Domain], most: int) -> Domain:
    @cache
    def of_column(name: str) -> Domain:
        known = columns.get(name)
        if isinstance(known, Expr):  # an outer join can make any column NULL
            return replace(_domain(known, of_column, most), nullable=True)
        return declared(known) if known else Domain()

    return _domain(expr, of_column, most)


def _domain(expr: Expr, of_column: Callable[[str], Domain], most: int) -> Domain:
    """`most` is how many keys an operator may work out."""
    if expr.op == "column":
        return of_column(str(expr.value))
    if expr.op == "literal":
        return _of_values([] if expr.value is None else [expr.value], nullable=expr.value is None)
    if expr.type == "boolean":
        return _of_values([False, True])
    parts = [_domain(arg, of_column, most) for arg in expr.args]
    if expr.op == "case":
        return _union([*parts[1::2], parts[-1]], most)
    if expr.op == "coalesce":
        return replace(_union(parts, most), nullable=all(part.nullable for part in parts))
    if expr.op in {"least", "greatest"}:
        return _extreme(expr.op, parts, most)
    if expr.op in DATE_PARTS:
        return _of_date_part(expr.op, parts[0])
    if expr.op == "date_trunc":
        return _of_periods(str(expr.value), parts[0])
    if expr.op == "cast":
        return _of_cast(expr, parts[0])
    return _of_arithmetic(expr.op, parts, most)


def _position(value: Value) -> float:
    return float(value.toordinal() if isinstance(value, date) else value)


def _of_values(values: Iterable[Value], *, nullable: bool = True) -> Domain:
    listed = tuple(dict.fromkeys(values))
    if listed and isinstance(listed[0], str):
        return Domain(listed=listed, nullable=nullable)
    low, high = (
        (_position(min(listed)), _position(max(listed))) if listed else (math.inf, -math.inf)
    )
    whole = all(isinstance(value, float) and value.is_integer() for value in listed)
    return Domain(low, high, listed, whole, nullable)


def _clamped(column: Column) -> Domain:
    if column.bounds is None:
        return _of_column(column)
    low, high = map(_position, column.bounds)
    return Domain(low, high, whole=column.type == "integer")


def _of_column(column: Column) -> Domain:
    if column.keys is not None:
        found = _of_values(column.keys)
    elif column.type == "boolean":
        found = _of_values([False, True])
    else:
        found = Domain(whole=column.type == "integer")
    if column.bounds is None:
        return found
    declared = _clamped(column)
    if column.keys is not None:
        low, high = min(found.low, declared.low), max(found.high, declared.high)
        return replace(declared, low=low, high=high, listed=found.listed)
    if column.type == "date" and declared.high - declared.low < _MOST_DAYS:
        return _of_periods("day", declared)
    return declared


def _of_periods(period: str, days: Domain) -> Domain:
    """The first day of each period that the bounds touch."""
    if not days.bounded:
        return Domain()
    if period in _DAYS:
        first = int(days.low) - (int(days.low) - 1) % _DAYS[period]  # day 1 was a Monday
        return _of_values(map(date.fromordinal, range(first, int(days.high) + 1, _DAYS[period])))
    ends = date.fromordinal(int(days.low)), date.fromordinal(int(days.high))
    first, last = (12 * end.year + end.month - 1 for end in ends)
    months = range(first - first % _MONTHS[period], last + 1, _MONTHS[period])
    return _of_values(date(month // 12, month % 12 + 1, 1) for month in months)


def _union(parts: Sequence[Domain], most: int) -> Domain:
    lists = [part.keys(most) for part in parts]
    listed = None if None in lists else tuple(dict.fromkeys(itertools.chain(*filter(None, lists))))
    if listed and not isinstance(listed[0], str):
        listed = tuple(sorted(listed))
    return Domain(
        min(part.low for part in parts),
        max(part.high for part in parts),
        listed,
        all(part.whole for part in parts),
        any(part.nullable for part in parts),
        any(part.by_zero for part in parts),
    )


def _extreme(op: str, parts: Sequence[Domain], most: int) -> Domain:
    """LEAST and GREATEST skip NULL, so only an operand that is never NULL tightens a bound."""
    found, certain = _union(parts, most), [part for part in parts if not part.nullable]
    low, high = found.low, found.high
    if certain and op == "least":
        high = min(part.high for part in certain)
    elif certain:
        low = max(part.low for part in certain)
    listed = found.listed and tuple(
        key for key in found.listed if isinstance(key, str) or low <= _position(key) <= high
    )
    return Domain(low, high, listed, found.whole, not certain, found.by_zero and high == math.inf)


def _of_date_part(part: str, days: Domain) -> Domain:
    if part != "year":
        return Domain(*_DATE_RANGES[part], whole=True)
    if not days.bounded:
        return Domain(whole=True)
    first, last = (date.fromordinal(int(end)).year for end in (days.low, days.high))
    return Domain(first, last, whole=True)


def _of_cast(expr: Expr, operand: Domain) -> Domain:
    source, whole = expr.args[0].type, expr.value in INTEGER_BITS
    if {source, expr.type} == CALENDAR:
        if operand.listed is not None:
            keys = tuple(dict.fromkeys(in_calendar(key, expr.type) for key in operand.listed))
            return replace(operand, listed=keys)
        if expr.type == "date" and 0 <= operand.high - operand.low < _MOST_DAYS:
            return _of_periods("day", operand)
        return operand
    if expr.type == "number" and source == "boolean":
        return _of_values([0.0, 1.0])
    if whole and source == "number" and operand.bounded:
        listed = operand.listed and tuple(
            sorted({float(round(_position(k))) for k in operand.listed})
        )
        return Domain(round(operand.low), round(operand.high), listed, whole=True)
    return Domain(whole=whole)


def _of_arithmetic(op: str, parts: Sequence[Domain], most: int) -> Domain:
    low, high = _bounds(op, *parts)
    divides, last = op in {"/", "%"}, parts[-1]
    by_zero = any(part.by_zero for part in parts) or (divides and last.low <= 0 <= last.high)
    rounds = op in {"floor", "ceil"}
    whole = rounds or op == "round" or (op != "/" and all(part.whole for part in parts))
    # Rounding gives every bin of the range, since the bounds may be wider than the keys. And a
    # division by infinity gives a number that no keys account for.
    unlisted = rounds or (divides and last.by_zero)
    listed = None if unlisted else _results(op, parts, most)
    return Domain(low, math.inf if by_zero else high, listed, whole, by_zero=by_zero)


def _results(op: str, parts: Sequence[Domain], most: int) -> tuple[Value, ...] | None:
    """The finite results for every combination of keys."""
    counts = [part.count for part in parts]
    if None in counts or math.prod(filter(None, counts)) > most:
        return None
    combinations = itertools.product(*(part.keys() or () for part in parts))
    results = itertools.starmap(_FUNCTIONS[op], combinations)
    return tuple(sorted({result + 0.0 for result in results if math.isfinite(result)}))


def _bounds(op: str, *parts: Domain) -> tuple[float, float]:
    first, last = parts[0], parts[-1]
    if op in {"%", "remainder"}:  # it has the sign of the dividend, and is smaller than the divisor
        most = max(last.size - 1, 0) if first.whole and last.whole else last.size
        return max(min(first.low, 0), -most), min(max(first.high, 0), most)
    if op == "/" and last.low <= 0 <= last.high:
        return -math.inf, math.inf
    corners = itertools.product(*((part.low, part.high) for part in parts))
    ends = list(itertools.starmap(_FUNCTIONS[op], corners))
    if any(math.isnan(end) for end in ends):
        return -math.inf, math.inf
    return 0 if op == "abs" and first.low < 0 < first.high else min(ends), max(ends)
