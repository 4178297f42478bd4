"""The bounds and keys of an expression, worked out from its columns' in the policy.

Privacy does not rest on this: whatever comes out here, values are clamped to the bounds and no
value outside the keys is shown.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from reticent._policy import Column
from reticent._sources import Value
from reticent._tables.relation.constants import cast_value
from reticent._tables.relation.expressions import CALENDAR, INTEGER_BITS, Expr
from reticent._tables.relation.functions import FUNCTIONS, Function
from reticent._tables.relation.functions.calendar import periods
from reticent._tables.relation.functions.entry import corners
from reticent._tables.relation.values import DAY, of_values, position
from reticent._tables.relation.values import MOST_GROUPS as MOST_GROUPS
from reticent._tables.relation.values import Domain as Domain

Columns = Mapping[str, Column | Expr]
"""What is public about each column: its declaration, or an expression that has all its values."""

_MOST_COMBINATIONS = 1_000_000
_MOST_LETTERS = 50_000_000
_MOST_DAYS = 100_000
_USUAL_LENGTH = 100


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
        return of_values([] if expr.value is None else [expr.value], nullable=expr.value is None)
    if expr.type == "boolean":
        return of_values([False, True])
    parts = [_domain(arg, of_column, most) for arg in expr.args]
    if expr.op == "case":
        return _union([*parts[1::2], parts[-1]], most)
    if expr.op == "coalesce":
        return replace(_union(parts, most), nullable=all(part.nullable for part in parts))
    if expr.op in {"least", "greatest"}:
        return _extreme(expr.op, parts, most)
    if expr.op == "cast":
        return _of_cast(expr, parts[0], most)
    return _of_call(FUNCTIONS[expr.op], parts, most)


def _clamped(column: Column) -> Domain:
    if column.bounds is None:
        return _of_column(column)
    low, high = map(position, column.bounds)
    return Domain(low, high, whole=column.type == "integer")


def _of_column(column: Column) -> Domain:
    if column.keys is not None:
        found = of_values(column.keys)
    elif column.type == "boolean":
        found = of_values([False, True])
    else:
        found = Domain(whole=column.type == "integer")
    if column.bounds is None:
        return found
    declared = _clamped(column)
    if column.keys is not None:
        low, high = min(found.low, declared.low), max(found.high, declared.high)
        return replace(declared, low=low, high=high, listed=found.listed)
    return periods("day", declared, _MOST_DAYS) if column.type == "date" else declared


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
        key for key in found.listed if isinstance(key, str) or low <= position(key) <= high
    )
    by_zero = found.by_zero and high - low == math.inf
    return Domain(low, high, listed, found.whole, not certain, by_zero)


def _of_cast(expr: Expr, operand: Domain, most: int) -> Domain:
    source, whole = expr.args[0].type, expr.value in INTEGER_BITS
    value = partial(cast_value, target=str(expr.value))
    if {source, expr.type} == CALENDAR:
        low, high = (
            end if math.isinf(end) else end // DAY if source == "timestamp" else int(end) * DAY
            for end in (operand.low, operand.high)
        )
        found = replace(operand, low=low, high=high)
        if operand.listed is not None:
            return replace(found, listed=_results(value, [operand], len(operand.listed)))
        days = periods("day", found, min(most, _MOST_DAYS)) if expr.type == "date" else found
        return replace(found, listed=days.listed)
    if expr.type == "text":
        return Domain(listed=_results(value, [operand], most))
    if source == "boolean":
        return of_values([0.0, 1.0])
    if whole and source == "number" and operand.bounded:
        listed = operand.listed and _results(value, [operand], len(operand.listed))
        return Domain(round(operand.low), round(operand.high), listed, whole=True)
    return Domain(whole=whole)


def _of_call(function: Function, parts: Sequence[Domain], most: int) -> Domain:
    if function.domain:
        found = function.domain(parts, most)
    else:
        found = corners(function.value, parts) if function.monotone else Domain()
    of_text = function.takes[:1] == ("text",) and not function.monotone
    evaluated = function.evaluated(parts) if callable(function.evaluated) else function.evaluated
    if found.listed is None and evaluated:
        # Text has no bounds, so those of LENGTH(text) must come from its keys.
        listed = _results(function.value, parts, _MOST_COMBINATIONS if of_text else most)
        found = of_values(listed) if listed and of_text else replace(found, listed=listed)
    whole = function.keeps_whole and all(part.whole for part in parts)
    by_zero = function.gives == "number" and any(part.by_zero for part in parts)
    return replace(
        found,
        high=math.inf if by_zero else found.high,  # NaN is above every number
        whole=found.whole or whole or function.gives == "integer",
        nullable=True,
        by_zero=found.by_zero or by_zero,
    )


def _results(
    value: Callable[..., Value | None], parts: Sequence[Domain], most: int
) -> tuple[Value, ...] | None:
    """The finite results for every combination of keys. Text keeps the order of the keys."""
    counts = [part.count for part in parts]
    if None in counts or math.prod(filter(None, counts)) > most:
        return None
    combinations = itertools.product(*(part.keys() or () for part in parts))
    values, results, letters = itertools.starmap(value, combinations), dict[Value | None, None](), 0
    while batch := list(itertools.islice(values, 1000)):
        results |= dict.fromkeys(batch)
        letters += sum(len(each) for each in batch if isinstance(each, str))
        if letters > _MOST_LETTERS:
            return None
    found = [each for each in results if each is not None]
    if found and isinstance(found[0], float):
        found = [each + 0.0 for each in found if isinstance(each, float) and math.isfinite(each)]
    return tuple(found if found and isinstance(found[0], str) else sorted(found))


def stretch(expr: Expr, columns: Columns) -> float:
    """How many times as long as the row's longest text, or as 100 characters, its text can be."""

    @cache
    def of_column(name: str) -> float:
        known = columns.get(name)
        return of(known) if isinstance(known, Expr) else 1

    def of(text: Expr) -> float:
        if text.type != "text":
            return 0
        if text.op == "column":
            return of_column(str(text.value))
        if text.op == "literal":
            return len(str(text.value)) / _USUAL_LENGTH
        lengths = [of(arg) for arg in text.args]
        rule = FUNCTIONS[text.op].stretch if text.op in FUNCTIONS else None
        return rule(text.args, lengths) if rule else max(lengths) or 1

    return of(expr)
