"""Typed expressions as SQL. Names are ours and text is encoded, so none is the user's."""

from collections.abc import Mapping

from reticent._tables.engines.dialect import DUCKDB, Dialect
from reticent._tables.relation.expressions import (
    ARITHMETIC,
    CALENDAR,
    COMPARISONS,
    DATE_PARTS,
    INTEGER_BITS,
    Expr,
    Type,
)

_STORED = {
    "number": "double",
    "text": "string",
    "date": "date",
    "boolean": "boolean",
    "id": "boolean",
    "null": "boolean",
}
_INFIX = {*COMPARISONS, "and", "or"}


def render(expr: Expr, names: Mapping[str, str], sql: Dialect = DUCKDB) -> str:
    """SQL that gives a value or NULL for every row. `names` maps each column to its alias."""
    op = expr.op
    if op == "column":
        return names[str(expr.value)]
    if op == "literal":
        stored = sql.timestamp if expr.type == "timestamp" else _STORED[expr.type]
        return f"CAST(NULL AS {stored})" if expr.value is None else sql.literal(expr.value)
    args = [render(arg, names, sql) for arg in expr.args]
    if op in ARITHMETIC:
        divisor = expr.args[1]
        by_zero = op in {"/", "%"} and not (divisor.op == "literal" and divisor.value)
        return sql.divided(op, *args) if by_zero else sql.arithmetic(op, *args)
    if op in _INFIX:
        return f"({f' {op} '.join(args)})"
    if op == "is_null":
        return f"({args[0]} IS NULL)"
    if op in {"not", "neg"}:
        return f"({'NOT' if op == 'not' else '-'} {args[0]})"
    if op == "case":
        branches = (
            f"WHEN {when} THEN {then}" for when, then in zip(args[::2], args[1::2], strict=False)
        )
        return f"CASE {' '.join(branches)} ELSE {args[-1]} END"
    if op == "cast":
        return _cast(args[0], expr.args[0].type, str(expr.value), sql)
    call = sql.call(expr, args)
    return f"CAST({call} AS DOUBLE)" if op in DATE_PARTS else call


def _cast(value: str, source: Type, target: str, sql: Dialect) -> str:
    if source == "text":
        value = sql.parsed(value, target)
    elif target in CALENDAR:
        value = f"CAST({value} AS {sql.timestamp if target == 'timestamp' else 'DATE'})"
    elif target == "boolean":
        value = f"({value} <> 0)"
    elif target == "text":  # the only numbers that get here are integers
        whole = sql.nearest_integer(value, "bigint") if source == "number" else value
        value = f"CAST({whole} AS STRING)"
    elif source == "number":
        value = sql.nearest_integer(value, target)
    return f"CAST({value} AS DOUBLE)" if target in {*INTEGER_BITS, "double"} else value
