"""How many rows a result is worked out from, which decides how many draws it can have."""

from collections.abc import Sequence

from reticent._errors import QueryError
from reticent._tables.estimate.draws import MOST_ROWS
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.facts import Kind
from reticent._tables.relation.nodes import Join, Measured, Relation, Union
from reticent._tables.relation.query import MOST_GROUPS_WITH_NULL, Statement
from reticent._tables.release.results.calculation import is_smooth


def most_rows(relation: Relation, groups: Sequence[int]) -> float:
    """In it or in any relation below it, where each measurement has so many `groups`."""
    if isinstance(relation, Measured):
        return groups[relation.measurement]
    if relation.kind is Kind.PUBLIC:
        return 0
    below = [most_rows(each, groups) for each, _ in relation.needs(set())]
    return max(_rows(relation, groups), *below)


def _rows(relation: Relation, groups: Sequence[int]) -> float:
    if isinstance(relation, Measured):
        return groups[relation.measurement] if relation.keys else 1
    if relation.kind is Kind.PUBLIC:
        return relation.facts.most_rows
    first, *others = (_rows(each, groups) for each, _ in relation.needs(set()))
    if isinstance(relation, Union):
        return first + sum(others)
    if isinstance(relation, Join) and relation.how in {"inner", "left"}:
        (right,), (to_left, to_right) = others, relation.matches
        pairs = min(first * min(to_right, right), right * min(to_left, first))
        return pairs if relation.how == "inner" else pairs + first
    return first


def check_size(statement: Statement) -> None:
    """Refuse, before the charge, a result that would take too much to work out."""
    rows = most_rows(statement.result, [query.public_count for query in statement.measurements])
    if rows > 2 * MOST_GROUPS_WITH_NULL:
        raise QueryError(
            f"After the noise, the query could make over {2 * MOST_GROUPS_WITH_NULL:,} rows. Group "
            "by fewer keys, or join on more."
        )
    for name, expr in statement.outputs.items() if rows > MOST_ROWS else ():
        if statement.has_interval(expr) and _needs_draws(statement, expr):
            raise QueryError(
                f"{name!r} is worked out from several noisy numbers, which allows at most "
                f"{MOST_ROWS:,} groups. Group by fewer keys, or select the aggregates themselves."
            )


def _needs_draws(statement: Statement, expr: Expr) -> bool:
    is_noisy = statement.result.facts.is_noisy
    source, *others = set(filter(is_noisy, _columns(expr)))
    return bool(others) or not statement.origin(source) or not is_smooth(expr, is_noisy)


def _columns(expr: Expr) -> list[Expr]:
    return [expr] if expr.op == "column" else [each for arg in expr.args for each in _columns(arg)]
