"""From sqlglot's syntax tree to typed expressions. Whatever is not listed here is refused."""

import re
from collections.abc import Callable

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.relation.domains import Columns
from reticent._tables.relation.expressions import (
    NULL,
    Expr,
    alike,
    binned,
    constant,
    expect,
)
from reticent._tables.sql import lists
from reticent._tables.sql.calls import of_call
from reticent._tables.sql.casts import cast, to_decimal, to_single
from reticent._tables.sql.numerics import coerced, number, operate
from reticent._tables.sql.reading import Node as Node
from reticent._tables.sql.reading import Operand
from reticent._tables.sql.reading import only as only
from reticent._tables.sql.reading import unsupported as unsupported
from reticent._tables.sql.reading import written as written
from reticent._tables.sql.texts import of_text
from reticent._tables.sql.times import of_sum, of_time

Resolve = Callable[[Node], Expr | None]
"""Gives meaning to the nodes that depend on the clause: columns, aggregates and group keys."""

_DEEPEST = 100
_CASTS = {
    "TINYINT": "tinyint", "SMALLINT": "smallint", "INT": "integer", "BIGINT": "bigint",
    "DOUBLE": "double", "TEXT": "text", "VARCHAR": "text", "DATE": "date", "BOOLEAN": "boolean",
    "TIMESTAMP": "timestamp", "TIMESTAMPNTZ": "timestamp", "DATETIME": "timestamp",
    "FLOAT": "float", "DECIMAL": "decimal",
}  # fmt: skip


def translate(node: Node, resolve: Resolve, columns: Columns, depth: int = 0) -> Expr:
    """`columns` is what the policy says of the columns that `resolve` gives."""
    if depth > _DEEPEST:
        raise QueryError(f"An expression is nested over {_DEEPEST} deep. Simplify it.")
    if (resolved := resolve(node)) is not None:
        return resolved
    built = _build(node, lambda operand: translate(operand, resolve, columns, depth + 1), columns)
    return operate("not", built) if node.args.get("negate") else built


def _build(node: Node, operand: Operand, columns: Columns) -> Expr:
    match node:
        case exp.Paren():
            return operand(node.this)
        case exp.Null():
            return NULL
        case exp.Boolean():
            return constant(bool(node.this))
        case exp.Literal():
            return constant(str(node.this)) if node.is_string else number(node.this)
        case exp.Cast():
            only(node, {"this", "to", "safe"})
            trying = isinstance(node, exp.TryCast)
            return _cast(operand(node.this), node.to, columns, trying=trying)
        case exp.Add() | exp.Sub() | exp.DateAdd():
            return of_sum(node, operand, columns)
        case exp.Anonymous(expressions=[value, *edges]) if node.name.lower() == "bin":
            return binned(operand(value), _edges(node, [operand(edge) for edge in edges]))
    return (
        _condition(node, operand)
        or of_time(node, operand, columns)
        or of_text(node, operand, columns)
        or of_call(node, operand, columns)
    )


def _condition(node: Node, operand: Operand) -> Expr | None:
    match node:
        case exp.And() | exp.Or():
            return operate(node.key, *map(operand, node.flatten()))
        case exp.Is(expression=exp.Null()):
            return operate("is_null", operand(node.this))
        case exp.Is(expression=exp.Boolean()):
            value = expect(operand(node.this), "boolean", "IS")
            return operate(
                "coalesce", operate("=", value, operand(node.expression)), constant(False)
            )
        case exp.NullSafeNEQ():
            same = operate("is_not_distinct", operand(node.this), operand(node.expression))
            return operate("not", same)
        case exp.In() if node.expressions:
            only(node, {"this", "expressions", "negate"})
            options = lists.constants(node.expressions[0]) or [*map(operand, node.expressions)]
            # DuckDB misreads a lone option that is itself an IN of a long list.
            is_lone = [each.type for each in options] == ["boolean"]
            return operate("=" if is_lone else "in", operand(node.this), *options)
        case exp.Between():
            only(node, {"this", "low", "high"})
            operands = [operand(node.args[key]) for key in ("this", "low", "high")]
            value, low, high = alike(coerced("between", operands), "between")
            return operate("and", operate(">=", value, low), operate("<=", value, high))
        case exp.Case():
            return _case(node, operand)
        case exp.If() if node.args.get("false"):
            return operate("case", *(operand(node.args[key]) for key in ("this", "true", "false")))
        case exp.Nullif():
            value = operand(node.this)
            return operate("case", operate("=", value, operand(node.expression)), NULL, value)
    return None


def _case(node: Node, operand: Operand) -> Expr:
    subject = node.this and operand(node.this)
    args = []
    for branch in node.args["ifs"]:
        when = operand(branch.this)
        args += [operate("=", subject, when) if subject else when, operand(branch.args["true"])]
    default = node.args.get("default")
    return operate("case", *args, operand(default) if default else NULL)


def _cast(value: Expr, to: Node, columns: Columns, *, trying: bool) -> Expr:
    target, sizes = _CASTS.get(getattr(to.this, "name", "")), [each.name for each in to.expressions]
    if (
        target == "decimal"
        and len(sizes) <= 2
        and all(re.fullmatch("[0-9]{1,2}", n) for n in sizes)
    ):
        digits, decimals, *_ = (*map(int, sizes or (18, 3)), 0)
        return to_decimal(value, digits, decimals, columns, trying=trying)
    if target is None or sizes:
        raise QueryError(
            f"CAST to {written(to)} is not supported. Use INTEGER, BIGINT, DOUBLE, DECIMAL, TEXT, "
            "DATE, TIMESTAMP or BOOLEAN."
        )
    if target == "float":
        return to_single(value, columns, trying=trying)
    return cast(value, target, columns, trying=trying)


def _edges(node: Node, edges: list[Expr]) -> list[float]:
    numbers = [e.value for e in edges if e.op == "literal" and isinstance(e.value, float)]
    if len(edges) < 2 or len(set(numbers)) < len(edges) or numbers != sorted(numbers):
        raise QueryError(
            f"{written(node)} needs two or more rising numbers. Write BIN(x, 0, 5, 10)."
        )
    return numbers
