"""From sqlglot's syntax tree to typed expressions. Whatever is not listed here is refused."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from sqlglot import ErrorLevel, exp

from reticent._errors import QueryError
from reticent._tables.relation.domains import Columns
from reticent._tables.relation.expressions import (
    DATE_PARTS,
    NULL,
    PERIODS,
    Expr,
    alike,
    apply,
    binned,
    constant,
)
from reticent._tables.sql.casts import cast
from reticent._tables.sql.numerics import as_integer, number, operate

Node = Any  # a sqlglot expression; its operands are untyped
Resolve = Callable[[Node], Expr | None]
"""Gives meaning to the nodes that depend on the clause: columns, aggregates and group keys."""

_DEEPEST = 100
_OPERATORS: dict[type, str] = {
    exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%", exp.Neg: "neg",
    exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=",
    exp.Not: "not", exp.Like: "like", exp.ILike: "ilike", exp.In: "in",
    exp.Abs: "abs", exp.Floor: "floor", exp.Ceil: "ceil",
    exp.Coalesce: "coalesce", exp.Least: "least", exp.Greatest: "greatest",
    exp.Year: "year", exp.Quarter: "quarter", exp.Month: "month", exp.Day: "day",
    exp.DayOfMonth: "day", exp.DayOfWeek: "dayofweek", exp.DayOfWeekIso: "isodow",
}  # fmt: skip
_OPERANDS = {"this", "expression", "expressions"}
_DIALECT_MARKS = {"typed", "safe", "ignore_nulls", "zero_based", "negate"}
_CASTS = {
    "TINYINT": "tinyint", "SMALLINT": "smallint", "INT": "integer", "BIGINT": "bigint",
    "DOUBLE": "double", "TEXT": "text", "VARCHAR": "text", "DATE": "date", "BOOLEAN": "boolean",
    "TIMESTAMP": "timestamp", "TIMESTAMPNTZ": "timestamp", "DATETIME": "timestamp",
}  # fmt: skip


def written(node: Node) -> str:
    """The node as SQL, short enough for a message."""
    text = str(node.sql(dialect="duckdb", comments=False, unsupported_level=ErrorLevel.IGNORE))
    return text if len(text) <= 80 else f"{text[:77]}..."


def unsupported(node: Node) -> QueryError:
    return QueryError(
        f"{written(node)} is not supported. docs/reference/sql.md lists what a query can use."
    )


def only(node: Node, allowed: Collection[str]) -> None:
    """Refuse a node with any other part: ignoring a modifier would answer another question."""
    if any(value and key not in allowed for key, value in node.args.items()):
        raise unsupported(node)


def translate(node: Node, resolve: Resolve, columns: Columns, depth: int = 0) -> Expr:
    """`columns` is what the policy says of the columns that `resolve` gives."""
    if depth > _DEEPEST:
        raise QueryError(f"An expression is nested over {_DEEPEST} deep. Simplify it.")
    if (resolved := resolve(node)) is not None:
        return resolved
    built = _build(node, lambda operand: translate(operand, resolve, columns, depth + 1), columns)
    return apply("not", built) if node.args.get("negate") else built


def _build(node: Node, operand: Callable[[Node], Expr], columns: Columns) -> Expr:
    match node:
        case exp.Paren():
            return operand(node.this)
        case exp.Null():
            return NULL
        case exp.Boolean():
            return constant(bool(node.this))
        case exp.Literal():
            return constant(str(node.this)) if node.is_string else number(node.this)
        case exp.And() | exp.Or():
            return apply(node.key, *map(operand, node.flatten()))
        case exp.Is(expression=exp.Null()):
            return apply("is_null", operand(node.this))
        case exp.Is(expression=exp.Boolean()):
            same = apply("=", operand(node.this), operand(node.expression))
            return apply("coalesce", same, constant(False))
        case exp.Between():
            only(node, {"this", "low", "high"})
            operands = [operand(node.args[key]) for key in ("this", "low", "high")]
            value, low, high = alike(operands, "between")
            return apply("and", operate(">=", value, low), operate("<=", value, high))
        case exp.Case():
            return _case(node, operand)
        case exp.Nullif():
            value = operand(node.this)
            return operate("case", operate("=", value, operand(node.expression)), NULL, value)
        case exp.Cast():
            only(node, {"this", "to", "safe"})
            trying = isinstance(node, exp.TryCast)
            return cast(operand(node.this), _target(node.to), columns, trying=trying)
        case exp.Extract():
            return _date_part(node.this, operand(node.expression))
        case exp.Anonymous(expressions=[part, day]) if node.name.lower() == "date_part":
            return _date_part(part, operand(day))
        case exp.TimestampTrunc() | exp.DateTrunc():
            return _period(node.args["unit"], operand(node.this))
        case exp.Anonymous(expressions=[value, *edges]) if node.name.lower() == "bin":
            return binned(operand(value), _edges(node, [operand(edge) for edge in edges]))
    if type(node) not in _OPERATORS:
        raise unsupported(node)
    only(node, _OPERANDS | _DIALECT_MARKS)
    operands = [node.this, node.args.get("expression"), *node.expressions]
    if isinstance(node, exp.In) and not node.expressions:
        raise unsupported(node)
    if node.this is None:
        raise QueryError(f"{written(node)} is empty. Put a column or a value in its brackets.")
    op, args = _OPERATORS[type(node)], [operand(each) for each in operands if each is not None]
    return _part(op, *args) if op in DATE_PARTS else operate(op, *args)


def _case(node: Node, operand: Callable[[Node], Expr]) -> Expr:
    subject = node.this and operand(node.this)
    args = []
    for branch in node.args["ifs"]:
        when = operand(branch.this)
        args += [operate("=", subject, when) if subject else when, operand(branch.args["true"])]
    default = node.args.get("default")
    return operate("case", *args, operand(default) if default else NULL)


def _target(to: Node) -> str:
    target = _CASTS.get(getattr(to.this, "name", ""))
    if target is None or to.expressions:
        raise QueryError(
            f"CAST to {written(to)} is not supported. Use INTEGER, BIGINT, DOUBLE, TEXT, DATE, "
            "TIMESTAMP or BOOLEAN."
        )
    return target


def _date_part(part: Node, day: Expr) -> Expr:
    name = {"dow": "dayofweek"}.get(part.name.lower(), part.name.lower())
    if name not in DATE_PARTS or not isinstance(part, exp.Var | exp.Literal):
        raise QueryError(f"{written(part)} is not a part of a date. Use {', '.join(DATE_PARTS)}.")
    return _part(name, day)


def _part(name: str, day: Expr) -> Expr:
    return as_integer(apply(name, day), 9999 if name == "year" else 31)


def _period(unit: Node, day: Expr) -> Expr:
    if unit.name.lower() not in PERIODS or not isinstance(unit, exp.Var | exp.Literal):
        raise QueryError(f"DATE_TRUNC does not take {written(unit)}. Use {', '.join(PERIODS)}.")
    return replace(apply("date_trunc", day), value=unit.name.lower(), timestamp=True)


def _edges(node: Node, edges: list[Expr]) -> list[float]:
    numbers = [e.value for e in edges if e.op == "literal" and isinstance(e.value, float)]
    if len(edges) < 2 or len(set(numbers)) < len(edges) or numbers != sorted(numbers):
        raise QueryError(
            f"{written(node)} needs two or more rising numbers. Write BIN(x, 0, 5, 10)."
        )
    return numbers
