"""Bounds for a column of unknown range: the outermost rungs of a ladder that enough people reach.

The release is an ordinary histogram over public bins, in which each person counts once.
"""

from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from reticent._errors import QueryError, suggest
from reticent._policy import Policy
from reticent._tables.measure.steps import Outcome
from reticent._tables.plan.receipt import Findings
from reticent._tables.plan.request import Request
from reticent._tables.relation.expressions import Expr, apply, binned, constant
from reticent._tables.relation.query import Group, Query
from reticent._tables.release.published import Release
from reticent._tables.sql.parse import parse, quoted

_RUNGS = [float(f"{step}e{power}") for power in range(-9, 16) for step in (1, 2, 5)]
_KEYS = (*(-rung for rung in reversed(_RUNGS)), 0.0, *_RUNGS)
_FALSE_ALARM = 1e-4  # the chance that noise alone lifts any empty bin over the threshold


def bounds_query(
    policy: Policy, column: str, request: Request
) -> tuple[tuple[Query, Fraction], Request]:
    """Counts by each value rounded away from zero to a rung, and the request to plan them with."""
    columns = policy.all_columns
    if column not in policy.columns:
        hint = "Buy them under a policy of its own." if column in columns else ""
        raise QueryError(
            f'The table has no column {column!r} in the policy. Declare it with type = "number". '
            + (hint or suggest(column, policy.columns))
        )
    if columns[column].type not in {"number", "integer"} or columns[column].bounds:
        raise QueryError(
            f"Bounds can be bought for a column of numbers that declares none, and {column!r} is "
            "not one. Change its section in the policy."
        )
    value = Expr("column", "number", value=column)
    # Binning the negative keeps a value that is on a rung, such as 100, on that rung.
    edges = [*_KEYS[: len(_RUNGS)], 0.0]
    size = apply("least", apply("abs", value), constant(_RUNGS[-1]))
    outward = binned(apply("neg", size), edges)
    rung = apply(
        "case",
        *(apply("<", value, constant(0.0)), outward),
        *(apply(">", value, constant(0.0)), apply("neg", outward)),
        apply("abs", value),
    )
    rows = parse(f"SELECT COUNT(*) FROM {quoted(policy.name)}", policy, weighted=False).query
    query = replace(rows, groups=(Group(rung, _KEYS),))
    return (query, Fraction(1)), replace(request, max_rows=1, max_rows_per_group=None)


def bounds_result(outcome: Outcome, missing: bool) -> tuple[pa.Table, Findings]:
    plan, (column,) = outcome.plan, outcome.plan.query.columns()
    threshold = plan.error_model(0).deviation * plan.noise.tail(_FALSE_ALARM / len(_KEYS))
    reached = np.flatnonzero(outcome.scaled[0]["present"] > threshold)
    ends: tuple[float | None, float | None] = None, None
    note = (
        f"No range of {column} holds the {threshold:,.0f} or so people that it takes to show at "
        "this budget, so no bounds were found. Spend more, or declare them."
    )
    if reached.size:
        ends = _span(int(reached[0]), int(reached[-1]))
        note = (
            f"Later queries clamp {column} to these bounds, until the policy declares its own. "
            f"Each step of 1, 2, 5, 10, ... beyond them holds under about {threshold:,.0f} people."
        )
    low, high = (pa.array([end], pa.float64()) for end in ends)
    return pa.table({"column": [column], "low": low, "high": high}), {"notes": [note]}


def _span(first: int, last: int) -> tuple[float, float]:
    """From the first bin's low edge to the last one's high edge. A bin is named by its far edge."""
    low = _KEYS[first - 1] if _KEYS[first] > 0 else _KEYS[first]
    high = _KEYS[last + 1] if _KEYS[last] < 0 else _KEYS[last]
    # Taking in zero costs little, and a tail toward it is likely.
    low = 0.0 if 0 < low <= high / 5 else low
    high = 0.0 if low / 5 <= high < 0 else high
    return (low, high) if low < high else (0.0, 1.0)


def with_bought_bounds(policy: Policy, newest_first: Iterable[Release]) -> Policy:
    columns = dict(policy.columns)
    for release in newest_first:
        (found,) = release.rows
        column = columns.get(found["column"])
        wanted = column and column.type in {"number", "integer"} and not column.bounds
        if column and wanted and found["low"] is not None:
            bounds = found["low"], found["high"]
            columns[found["column"]] = replace(column, bounds=bounds, bounds_from=release.id)
    return replace(policy, columns=columns)
