"""The least and the most that a column of a result can be. It decides marks, and no number."""

import math
from dataclasses import replace

from reticent._policy import Column
from reticent._tables.relation.calls import Call
from reticent._tables.relation.domains import bounds
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.facts import ENDS
from reticent._tables.relation.nodes import Map, Measured, Reduce, Union, Window
from reticent._tables.relation.query import TOTALS, Aggregate, Statement

Range = tuple[float, float]

_AMONG_THEIR_VALUES = {
    "avg", "min", "max", "quantile_cont", "quantile_disc", "first", "lag", "lead", "first_value",
    "last_value", "nth_value",
}  # fmt: skip


def aggregate_range(aggregate: Aggregate) -> Range | None:
    if not aggregate.bounds or aggregate.kind in TOTALS:
        return None
    low, high = aggregate.bounds
    half = (high - low) / 2
    return {"variance": (0, half**2), "stddev": (0, half)}.get(aggregate.kind, (low, high))


def derived_range(statement: Statement, expr: Expr, rows: float) -> Range | None:
    """For a number that is worked out from the aggregates of at most so many rows."""
    known: dict[str, Column | Expr] = {}
    for node, _ in statement.result.walk(statement.wanted):
        if isinstance(node, Measured):
            aggregates = statement.measurements[node.measurement].aggregates
            known |= {
                name: _in(aggregate_range(aggregates[at])) for name, at in node.values.items()
            }
        elif isinstance(node, Map):
            known |= node.added
        elif isinstance(node, Union):
            known |= {name: _any_of(values) for name, values in node.outputs.items()}
        elif isinstance(node, Reduce | Window):
            known |= {name: _of_call(call, rows) for name, call in node.calls.items()}
    known = {name: _plain(each) if isinstance(each, Expr) else each for name, each in known.items()}
    found = bounds(_plain(expr), known)
    return (found.low, found.high) if 0 < found.high - found.low < math.inf else None


def _plain(expr: Expr) -> Expr:
    """An interval's end is taken to have the range of its number."""
    args = tuple(map(_plain, expr.args))
    return args[0] if expr.op in ENDS else replace(expr, args=args)


def _of_call(call: Call, rows: float) -> Column | Expr:
    if call.function in _AMONG_THEIR_VALUES:
        return _any_of(call.args[:1] if call.function == "first" else call.args)
    places = dict.fromkeys(("row_number", "rank", "dense_rank"), (1.0, rows))
    shares = dict.fromkeys(("percent_rank", "cume_dist"), (0.0, 1.0))
    return _in((places | shares | {"ntile": (1.0, call.constant or rows)}).get(call.function))


def _any_of(values: tuple[Expr, ...]) -> Expr:
    return Expr("coalesce", values[0].type, values)


def _in(possible: Range | None) -> Column:
    return Column("number", possible, None)
