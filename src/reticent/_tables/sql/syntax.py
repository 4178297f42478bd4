"""Questions about sqlglot's tree that several passes ask."""

from collections.abc import Iterator
from decimal import Decimal

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.sql.translate import Node, written


def is_aggregate(node: Node) -> bool:
    wrapped = isinstance(node, exp.Filter | exp.WithinGroup) or is_any_value(node)
    anonymous = isinstance(node, exp.Anonymous) and node.name.lower() == "mean"
    return wrapped or anonymous or (isinstance(node, exp.AggFunc) and not is_grouping(node))


def is_any_value(node: Node) -> bool:
    """sqlglot spells out that it skips NULL."""
    return isinstance(node, exp.IgnoreNulls) and isinstance(node.this, exp.AnyValue)


def is_grouping(node: Node) -> bool:
    return isinstance(node, exp.Grouping)


def is_name(node: Node) -> bool:
    """Whether it is a name without a table's, which could be a column or an alias."""
    return isinstance(node, exp.Column) and not node.table


def aggregates_in(node: Node) -> Iterator[Node]:
    """The outermost ones that belong to this query. The function of a window is not one."""
    pending = [(node, False)]
    while pending:
        each, over = pending.pop()
        if is_aggregate(each) and not over:
            yield each
        elif not isinstance(each, exp.Query):
            wraps = isinstance(each, exp.Window) or (over and isinstance(each, _WRAPPERS))
            children = reversed(list(each.iter_expressions()))
            pending += [(child, wraps and child is each.this) for child in children]


_WRAPPERS = exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls


def is_plain(node: Node) -> bool:
    """Whether it has no aggregate, window or subquery."""
    return not any(isinstance(n, exp.Window | exp.Query) or is_aggregate(n) for n in node.walk())


def unbracketed(node: Node) -> Node:
    """A subquery keeps its own brackets."""
    return node.unnest() if isinstance(node, exp.Paren) else node


def conjunct_nodes(node: Node) -> Iterator[Node]:
    node = unbracketed(node)
    for each in node.flatten(unnest=False) if isinstance(node, exp.And) else ():
        yield from conjunct_nodes(each)
    if not isinstance(node, exp.And):
        yield node


def position(node: Node, count: int, clause: str) -> int:
    if not isinstance(node, exp.Literal) or not node.is_int:
        raise QueryError(
            f"{clause} {written(node)} is not supported. Use a name without single quotes, or a "
            f"position in SELECT from 1 to {count}."
        )
    number = int(node.to_py())
    if not 1 <= number <= count:
        raise QueryError(f"There is no column {number} in SELECT. Use 1 to {count}, or a name.")
    return number - 1


def whole_number(node: Node, place: Node, most: int) -> int:
    """A literal from 0 up, held to `most`."""
    if not isinstance(node, exp.Literal) or not node.is_int:
        raise QueryError(f"{written(place).strip()} needs a whole number, such as 10.")
    return int(min(Decimal(node.this), Decimal(most)))
