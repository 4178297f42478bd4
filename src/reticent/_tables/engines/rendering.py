"""Typed expressions as SQL. Names are ours and text is encoded, so none is the user's."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime

from reticent._tables.engines.dialect import DUCKDB, Dialect
from reticent._tables.relation.expressions import CALENDAR, COMPARISONS, INTEGER_BITS, Expr, Type
from reticent._tables.relation.functions import FUNCTIONS, Function

_STORED = {
    "number": "double",
    "text": "string",
    "date": "date",
    "boolean": "boolean",
    "null": "boolean",
}
_LONG_LIST = 100
_INFIX = {*COMPARISONS, "and", "or"}


def render(expr: Expr, names: Mapping[str, str], sql: Dialect = DUCKDB) -> str:
    """SQL that gives a value or NULL for every row. `names` maps each column to its alias."""
    return _render(expr, names, sql, in_call=False)


def _render(expr: Expr, names: Mapping[str, str], sql: Dialect, *, in_call: bool) -> str:
    """`in_call` says that it may end up in a lambda or in TRY, where no subquery can stand."""
    op = expr.op
    if op == "column":
        return names[str(expr.value)]
    if op == "literal" and expr.type == "id":  # a type of its own would have the ids cast to it
        return "NULL"
    if op == "literal":
        stored = sql.timestamp if expr.type == "timestamp" else _STORED[expr.type]
        return f"CAST(NULL AS {stored})" if expr.value is None else sql.literal(expr.value)
    in_call = in_call or op == "cast" or (op in FUNCTIONS and op not in {"+", "-", "*"})
    if op == "in" and not in_call and len(expr.args) > _LONG_LIST:
        values = [each.value for each in expr.args[1:] if each.op == "literal"]
        known = [value for value in values if value is not None]
        if len(known) == len(expr.args) - 1:
            value = _render(expr.args[0], names, sql, in_call=False)
            return sql.among_many(value, known, expr.args[0].type)
    args = [_render(arg, names, sql, in_call=in_call) for arg in expr.args]
    if op in FUNCTIONS:
        return _call(FUNCTIONS[op], expr, args, sql)
    if op in _INFIX:
        return f"({f' {op} '.join(args)})"
    if op == "is_null":
        return f"({args[0]} IS NULL)"
    if op == "is_not_distinct":
        return f"({args[0]} IS NOT DISTINCT FROM {args[1]})"
    if op == "not":
        return f"(NOT {args[0]})"
    if op == "in":
        return sql.among(args[0], args[1:], expr.args[0].type)
    if op == "case":
        branches = (
            f"WHEN {when} THEN {then}" for when, then in zip(args[::2], args[1::2], strict=False)
        )
        return f"CASE {' '.join(branches)} ELSE {args[-1]} END"
    if op == "cast":
        return _cast(args[0], expr.args[0].type, str(expr.value), sql)
    return args[0] if len(args) == 1 else f"{op}({', '.join(args)})"  # COALESCE, LEAST, GREATEST


def _call(function: Function, expr: Expr, args: list[str], sql: Dialect) -> str:
    for at, kind in enumerate(function.kinds(len(args))):
        if kind == "integer":
            args[at] = _integer(expr.args[at], args[at], function.largest, sql)
    spelling = sql.spelling(function)
    form = spelling if isinstance(spelling, str) else spelling(expr.args, sql.literal)
    call = _filled(form, args, 0, sql)
    if function.overflows:
        moment = datetime if expr.type == "timestamp" else date
        ends = f"{sql.literal(moment.min)} AND {sql.literal(moment.max)}"
        return sql.using(call, lambda x: f"CASE WHEN {x} BETWEEN {ends} THEN {x} END")
    return f"CAST({call} AS DOUBLE)" if function.gives == "integer" else call


def _filled(form: str, args: Sequence[str], start: int, sql: Dialect) -> str:
    """The form with its operands. From `start` on, a long one that it repeats is given a name."""
    for at in range(start, len(args)):
        if form.count(f"{{{at}}}") > 1:
            return sql.using(
                args[at],
                lambda x, at=at: _filled(form, [*args[:at], x, *args[at + 1 :]], at + 1, sql),  # type: ignore[misc]
            )
    return form.format(*args)


def _integer(number: Expr, value: str, largest: int, sql: Dialect) -> str:
    kind = "INTEGER" if largest < 2**31 else "BIGINT"
    if number.op == "literal" and isinstance(number.value, float):
        return f"CAST({int(min(max(number.value, -largest), largest))} AS {kind})"
    cases = f"WHEN %s > {largest} THEN {largest} WHEN %s < -{largest} THEN -{largest} ELSE %s"
    return sql.using(value, lambda x: f"CAST(CASE {cases % (x, x, x)} END AS {kind})")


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
