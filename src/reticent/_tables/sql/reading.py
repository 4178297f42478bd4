"""Reading sqlglot's nodes, and refusing them by name."""

from collections.abc import Callable, Collection
from typing import Any

from sqlglot import ErrorLevel, exp

from reticent._errors import QueryError
from reticent._tables.relation.expressions import Expr

Node = Any  # a sqlglot expression; its operands are untyped
Operand = Callable[[Node], Expr]
"""Translates a part of the node at hand."""


def written(node: Node) -> str:
    """The node as SQL, short enough for a message."""
    text = str(node.sql(dialect="duckdb", comments=False, unsupported_level=ErrorLevel.IGNORE))
    return text if len(text) <= 80 else f"{text[:77]}..."


def unsupported(node: Node) -> QueryError:
    return QueryError(
        f"{written(node)} is not supported. docs/reference/functions.md lists what it can use."
    )


def only(node: Node, allowed: Collection[str]) -> None:
    """Refuse a node with any other part: ignoring a modifier would answer another question."""
    if any(value and key not in allowed for key, value in node.args.items()):
        raise unsupported(node)


def name_of(node: Node) -> str:
    """A function's, in lower case."""
    if isinstance(node, exp.Anonymous):
        return str(node.name.lower())
    return str(node.sql_name() if isinstance(node, exp.Func) else "").lower()


def word_of(node: Node) -> str:
    if not isinstance(node, exp.Var | exp.Literal):
        raise QueryError(f"{written(node)} must be a constant. Write it in quotes, as in 'day'.")
    return str(node.name)
