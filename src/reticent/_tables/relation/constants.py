"""The value of an expression of constants, worked out in Python as the engines would."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from reticent._sources import Value
from reticent._tables.relation.expressions import INTEGER_BITS, Expr, in_calendar
from reticent._tables.relation.functions import FUNCTIONS

_LONGEST_TEXT = 1000
# Of values that are neither NULL nor NaN.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge, "is_not_distinct": operator.eq, "not": operator.not_,
    "and": lambda *values: all(values), "or": lambda *values: any(values),
    "least": lambda *values: min(values), "greatest": lambda *values: max(values),
    "in": lambda value, *options: value in options, "is_null": lambda value: False,
}  # fmt: skip


def folded(expr: Expr) -> Expr:
    """A literal in place of an operator on literals, unless that would be NULL or not finite."""
    if expr.op in {"literal", "column"} or any(arg.op != "literal" for arg in expr.args):
        return expr
    values = [arg.value for arg in expr.args]
    value = None if any(map(_is_long, values)) else _value(expr, values)
    if value is None or _is_long(value) or (isinstance(value, float) and not math.isfinite(value)):
        return expr
    if isinstance(value, float) and expr.exact:  # an integer has no -0
        value += 0.0
    return replace(expr, op="literal", args=(), value=value)


def _is_long(value: object) -> bool:
    """Such text is left to the engine, so that the limit on growing it is tested first."""
    return isinstance(value, str) and len(value) > _LONGEST_TEXT


def _value(expr: Expr, values: Sequence[Any]) -> Any:
    if expr.op == "coalesce":  # it also stands for any of its operands, as a UNION's column does
        return None
    if expr.op == "case":
        branches = zip(values[::2], values[1::2], strict=False)
        return next((then for when, then in branches if when), values[-1])
    if None in values:
        return None
    if expr.op == "cast":
        return None if expr.args[0].type == "text" else cast_value(values[0], str(expr.value))
    return (FUNCTIONS[expr.op].value if expr.op in FUNCTIONS else _OPERATORS[expr.op])(*values)


def cast_value(value: Any, target: str) -> Value | None:
    """Assumes that the value is finite and not text, and that a number made text is whole."""
    if target in {"date", "timestamp"}:
        return in_calendar(value, "date" if target == "date" else "timestamp")
    if target == "text":
        return str(int(value) if isinstance(value, float) else value).lower()
    if target in INTEGER_BITS:
        most = 2 ** (INTEGER_BITS[target] - 1)
        return float(round(value)) if -most <= round(value) < most else None
    return bool(value) if target == "boolean" else float(value)
