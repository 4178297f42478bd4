"""Operators, and calls of the functions in relation/functions that need no syntax of their own."""

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.relation.constants import folded
from reticent._tables.relation.domains import Columns, bounds, stretch
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.functions import FUNCTIONS, NAMED
from reticent._tables.sql.numerics import as_integer, operate
from reticent._tables.sql.reading import Node, Operand, name_of, unsupported, written

_MOST_STRETCH = 256
_OPERATORS: dict[type, str] = {
    exp.Mul: "*", exp.Div: "/", exp.IntDiv: "//", exp.Mod: "%", exp.Neg: "neg", exp.Not: "not",
    exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=",
    exp.NullSafeEQ: "is_not_distinct",
    exp.Coalesce: "coalesce", exp.Least: "least", exp.Greatest: "greatest",
}  # fmt: skip
_DIALECT_MARKS = {"typed", "safe", "ignore_nulls", "zero_based", "negate"}
_CLOCKS = (
    "current_date",
    "current_time",
    "now",
    "localtime",
    "get_current_time",
    "transaction_time",
)
_PATTERNS = ("regexp", "similar_to", "glob")


def of_call(node: Node, operand: Operand, columns: Columns) -> Expr:
    """An operator, or a function of the table."""
    name = name_of(node)
    op = _OPERATORS.get(type(node)) or (NAMED[name].op if name in NAMED else None)
    if op is None and not isinstance(node, exp.Log):
        raise _unknown(node)
    operands = node.expressions if isinstance(node, exp.Anonymous) else _operands(node)
    if not operands and op not in FUNCTIONS:
        raise QueryError(f"{written(node)} is empty. Put a column or a value in its brackets.")
    if op is None:
        return _logarithm(operands, operand)
    return applied(op, list(map(operand, operands)), columns)


def applied(op: str, args: list[Expr], columns: Columns) -> Expr:
    return finished(operate(op, *args), columns)


def finished(built: Expr, columns: Columns) -> Expr:
    """With what the columns show of the size of a function's result."""
    if (function := FUNCTIONS.get(built.op)) is None:
        return built
    # A search can take as long as the product of two lengths, and only on the rows that get there.
    texts = [built] if function.stretch else []
    texts += built.args if function.takes[:2] == ("text", "text") else ()
    if any(stretch(text, columns) > _MOST_STRETCH for text in texts):
        raise QueryError(
            f"{built.op.upper()} could make or search text over {_MOST_STRETCH} times as long as a "
            "row's. Use shorter constants and fewer of REPLACE and CONCAT, or choose with CASE."
        )
    if function.gives == "integer" and function.monotone:
        built = as_integer(built, min(function.size, bounds(built, columns).size))
    return folded(built)


def _operands(node: Node) -> list[Node]:
    """In the order of the call."""
    found: list[Node] = []
    for key in node.arg_types:
        value = node.args.get(key)
        if isinstance(value, list | exp.Expression):
            found += value if isinstance(value, list) else [value]
        elif value and key not in _DIALECT_MARKS:
            raise unsupported(node)
    return found


def _logarithm(operands: list[Node], operand: Operand) -> Expr:
    *base, value = operands
    # sqlglot makes LOG(2, x) of LOG2(x), but that 2 has no place in the text.
    if not base or (isinstance(base[0], exp.Literal) and not base[0].meta):
        return operate(f"log{base[0].name}" if base else "log10", operand(value))
    return operate("/", *(operate("log10", operand(each)) for each in (value, base[0])))


def _unknown(node: Node) -> QueryError:
    name = name_of(node) or node.key
    if name.startswith(_CLOCKS):
        return QueryError(
            f"{written(node)} is not supported: the same query would mean another thing each day. "
            "Write the day itself, as DATE '2024-01-31'."
        )
    if name.startswith(_PATTERNS):
        return QueryError(
            f"{written(node)} is not supported: engines differ on regular expressions, and one row "
            "could make a match run without end. Use LIKE, CONTAINS or SPLIT_PART."
        )
    if isinstance(node, exp.Interval):
        return QueryError(
            f"{written(node)} can only be added to a date or a timestamp, or taken from one. "
            "Compare DATE_DIFF('day', start, end) with a number."
        )
    return unsupported(node)
