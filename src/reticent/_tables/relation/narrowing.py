"""What conditions on the rows leave of the bounds and keys in the policy.

Like the bounds themselves, this decides only how much noise is used and which groups are shown.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

from reticent._policy import Column
from reticent._sources import Value
from reticent._tables.relation.domains import Columns, Domain
from reticent._tables.relation.expressions import CALENDAR, Expr, apply, in_calendar
from reticent._tables.relation.facts import all_of, conjuncts

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "="}
_TICKS = {"date": timedelta(days=1), "timestamp": timedelta(microseconds=1)}


def narrowed(
    columns: Columns, conditions: Sequence[Expr], view: Callable[[Expr, Columns], Domain]
) -> Columns:
    """`view` is `bounds` or `domain`, whichever the result is meant for."""
    found: dict[str, Column | Expr] = {}
    comparisons = [each for condition in conditions for each in _comparisons(condition)]
    for column in dict.fromkeys(column for column, _, _ in comparisons):
        known = columns.get(name := str(column.value))
        if isinstance(known, Expr) and column.type == "number":
            values = view(column, columns)
            kind: Any = "integer" if values.whole else "number"
            known = Column(kind, (values.low, values.high), values.listed)
        if isinstance(known, Column):
            tests = [(op, value) for each, op, value in comparisons if each == column]
            found[name] = _within(known, tests) or columns[name]
    return ChainMap(found, columns)  # type: ignore[arg-type]


def listed(expr: Expr, conditions: Sequence[Expr]) -> tuple[Value, ...] | None:
    """The only values that the conditions leave an expression, if they list them."""
    return next(filter(None, (_listed(expr, each) for each in conditions)), None)


def possible(groups: Sequence[Expr], conditions: Sequence[Expr]) -> Expr:
    """Those conditions that the keys g0, g1, ... alone decide. NULL stands for any other key."""
    keys = {
        expr: replace(expr, op="column", args=(), value=f"g{at}")
        for at, expr in enumerate(groups)
        if any(expr.columns())
    }

    def by_keys(expr: Expr, used: dict[Expr, None]) -> Expr | None:
        if key := keys.get(expr):
            used[key] = None
            return key
        args = [by_keys(arg, used) for arg in expr.args]
        if expr.op == "column" or None in args:
            return None
        return replace(expr, args=tuple(filter(None, args)))

    tests = []
    for condition in conditions if keys else ():
        used: dict[Expr, None] = {}
        if (test := by_keys(condition, used)) and used:
            tests.append(apply("or", *(apply("is_null", key) for key in used), test))
    return all_of(tests)


def _listed(expr: Expr, condition: Expr) -> tuple[Value, ...] | None:
    if condition.op == "or":
        branches = [listed(expr, conjuncts(branch)) for branch in condition.args]
        values = [value for branch in branches for value in branch or ()]
        return tuple(dict.fromkeys(values)) if all(branches) else None
    if condition.op not in {"=", "in"}:
        return None
    subject, *others = condition.args
    if condition.op == "=" and others[0] == expr:
        subject, others = expr, [subject]
    if subject != expr or any(each.op != "literal" for each in others):
        return None
    return tuple(dict.fromkeys(each.value for each in others if each.value is not None))


def _comparisons(condition: Expr) -> Iterator[tuple[Expr, str, Any]]:
    """Each column that is compared with a constant."""
    if condition.op not in _MIRRORED:
        return
    op, (subject, limit) = condition.op, condition.args
    if subject.op == "literal":
        op, subject, limit = _MIRRORED[op], limit, subject
    if subject.op == "cast" and (subject.args[0].type, subject.type) == ("date", "timestamp"):
        subject = subject.args[0]
    ordered = subject.type in {"number", *CALENDAR}
    if subject.op == "column" and limit.op == "literal" and ordered and not limit.is_null:
        yield subject, op, limit.value


def _within(column: Column, tests: Sequence[tuple[str, Any]]) -> Column | None:
    """None if nothing is left, or too little to clamp to, or the range is still open."""
    if not column.bounds and column.keys:
        return None
    endless: Any = (None, None) if column.type in CALENDAR else (-math.inf, math.inf)
    ends: Any = column.bounds or endless
    lows, highs = ([] if end is None else [end] for end in ends)
    for op, value in tests:
        if op != "<" and op != "<=":
            lows.append(_nearest(column.type, value, 1, strict=op == ">"))
        if op != ">" and op != ">=":
            highs.append(_nearest(column.type, value, -1, strict=op == "<"))
    if not (lows and highs) or not (low := max(lows)) < (high := min(highs)):
        return None
    if not isinstance(low, date) and not math.isfinite(high - low):
        return None
    return replace(column, bounds=(low, high))


def _nearest(kind: str, value: Any, side: int, *, strict: bool) -> Any:
    """The first value of the type at or past this one, upward for a `side` of 1."""
    if kind not in CALENDAR:
        if kind != "integer" or not math.isfinite(value):
            return value
        return float(side * (math.floor(side * value) + 1 if strict else math.ceil(side * value)))
    if kind == "date" and isinstance(value, datetime):
        day = in_calendar(value, "date")
        strict = strict if value == in_calendar(value, "timestamp") else side > 0
        value = day
    return value + side * _TICKS[kind] if strict and 1 < value.year < 9999 else value
