"""From an outcome to the published table. All of it is post-processing."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._sources import Value, connect
from reticent._tables.display.columns import MODE, RANGE
from reticent._tables.engines.rendering import render
from reticent._tables.estimates import estimate
from reticent._tables.expressions import TRUE
from reticent._tables.query import ENDS, TOTALS, Aggregate, Query
from reticent._tables.steps import Outcome

_FALSE_ALARM = 1e-6  # the chance that a release shows a group of NULL that has no rows
_BLOCK = 1 << 14  # groups estimated at once, so that the working arrays stay in cache


def result_table(outcome: Outcome) -> pa.Table:
    query = outcome.plan.query
    columns, order = _group_columns(outcome)
    for at in range(len(query.aggregates)):
        interval = zip(("", *ENDS), _estimate(outcome, at), strict=False)
        columns |= {f"a{at}{end}": part for end, part in interval}
    table = pa.table(columns).take(order)
    table = _arranged(query, table.append_column("cell", pa.array(np.arange(order.size))))
    metadata = {f"a{at}": _metadata(each) for at, each in enumerate(query.aggregates)}
    fields = [
        pa.field(name, table[column].type, metadata=metadata.get(column))
        for name, column in query.outputs.items()
    ]
    return pa.table([table[column] for column in query.outputs.values()], schema=pa.schema(fields))


def _metadata(aggregate: Aggregate) -> dict[bytes, bytes] | None:
    if aggregate.kind == "mode":
        return MODE
    if aggregate.kind in TOTALS or aggregate.bounds is None:
        return None
    low, high = aggregate.bounds
    half = (high - low) / 2
    ends = {"variance": (0, half**2), "stddev": (0, half)}.get(aggregate.kind, (low, high))
    return {RANGE: json.dumps(ends).encode()}


def _group_columns(outcome: Outcome) -> tuple[dict[str, Any], Any]:
    """Each group's keys, and the groups that are shown, in GROUP BY's order."""
    plan = outcome.plan
    groups, cells = plan.query.groups, np.arange(plan.cell_count)
    chosen, public = np.divmod(cells, plan.query.public_count)
    codes = iter(np.unravel_index(public, [g.size for g in groups if g.keys] or [1]))
    private = iter([] if plan.keys is None else plan.keys.columns)
    columns, ranks, unlisted = {}, {}, np.zeros(cells.size, bool)
    for at, group in enumerate(groups):
        if group.keys:
            keys, code = key_array(group.keys), next(codes)
        else:
            keys, code = whole_if_all(next(private).combine_chunks()), chosen
        columns[f"g{at}"] = keys.take(pa.array(code, mask=code == len(keys)))
        ranks[f"g{at}"] = code if group.keys else columns[f"g{at}"]
        unlisted |= code == len(keys)
    shown = ~unlisted
    shown[unlisted] = _have_rows(outcome, cells[unlisted])
    if plan.keys is None:
        return columns, cells[shown]
    ranked = pa.table({**ranks, "cell": cells}).filter(shown)
    return columns, ranked.sort_by([(name, "ascending") for name in ranks])["cell"].to_numpy()


def _have_rows(outcome: Outcome, cells: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Whether a measure's noisy count of each group, or its sum, is clearly not zero."""
    plan, found = outcome.plan, np.zeros(cells.size, bool)
    for at, totals in enumerate(outcome.noisy if cells.size else ()):
        chance = _FALSE_ALARM / (2 * cells.size * len(outcome.noisy))
        amounts = np.sum([total[cells] for total in totals.values()], axis=0)
        amounts = np.abs(amounts) if plan.measures[at].signed else amounts
        found |= amounts > plan.spread(at).deviation * plan.noise.tail(chance, len(totals))
    return found


def _estimate(outcome: Outcome, at: int) -> tuple[Any, ...]:
    """An aggregate's column, and unless it is a mode, the two ends of its interval."""
    plan = outcome.plan
    aggregate, of = plan.query.aggregates[at], plan.answered_by[at]
    ballot = plan.measures[of].ballot
    if ballot is None:
        totals, spread = outcome.noisy[of], plan.spread(of)
        blocks = (
            {name: total[start : start + _BLOCK] for name, total in totals.items()}
            for start in range(0, plan.cell_count, _BLOCK)
        )
        parts = [estimate(aggregate, plan.measures[of], block, spread) for block in blocks]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    if ballot.grid is None:
        return (key_array(ballot.keys).take(outcome.picks[of]),)
    grid, ticks = ballot.grid, outcome.picks[of][ballot.fractions.index(aggregate.fraction)]
    if not (aggregate.whole and grid.fineness == 1):  # a value was rounded to its tick
        ticks = ticks + np.array([[0], [-0.5], [0.5]])
    values = (ticks + round(grid.origin * grid.fineness)) / grid.fineness
    return tuple(np.clip(values, grid.low, grid.high))


def key_array(keys: tuple[Value, ...]) -> pa.Array:
    return whole_if_all(pa.array(keys))


def whole_if_all(array: pa.Array) -> pa.Array:
    """As integers, if all are."""
    if array.type == pa.float64():
        numbers = array.drop_null().to_numpy()
        if np.all((numbers == np.floor(numbers)) & (np.abs(numbers) <= 2**53)):
            return array.cast(pa.int64())
    return array


def _arranged(query: Query, table: pa.Table) -> pa.Table:
    """HAVING, ORDER BY and LIMIT. Ties keep the order of the keys."""
    if query.having != TRUE or query.order:
        names = {
            field.name: f"CAST({field.name} AS DOUBLE)" if field.type == pa.int64() else field.name
            for field in table.schema
        }
        order = "".join(
            f"{render(by.expr, names)} {'DESC' if by.descending else 'ASC'} "
            f"NULLS {'FIRST' if by.nulls_first else 'LAST'}, "
            for by in query.order
            if any(by.expr.columns())
        )
        with connect() as db:
            db.register("noisy", table)
            kept = db.sql(
                f"SELECT cell FROM noisy WHERE {render(query.having, names)} ORDER BY {order}cell"
            )
            table = table.take(kept.to_arrow_table()["cell"])
    return table.slice(min(query.offset, len(table)), query.limit)
