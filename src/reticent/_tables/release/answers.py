"""From an outcome to the published table. All of it is post-processing."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._sources import Value, connect
from reticent._tables.engines.rendering import render
from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.estimate.estimates import Interval, estimate
from reticent._tables.estimate.quantiles import quantile
from reticent._tables.measure.steps import Outcome
from reticent._tables.plan.measures import Measure, Total
from reticent._tables.relation.expressions import TRUE
from reticent._tables.relation.query import ENDS, TOTALS, Aggregate, Query
from reticent._tables.render.columns import MODE, RANGE
from reticent.personal._planner import Floats

_FALSE_ALARM = 1e-6  # the chance that a release shows a group of NULL that has no rows
_BLOCK = 1 << 14  # groups estimated at once, so that the working arrays stay in cache


def result_table(outcome: Outcome, missing: bool) -> pa.Table:
    """`missing` says whether people may have been left out, as they could not pay."""
    query = outcome.plan.query
    columns, order = _group_columns(outcome)
    for at in range(len(query.aggregates)):
        interval = zip(("", *ENDS), _estimate(outcome, at, missing), strict=False)
        columns |= {f"a{at}{end}": part for end, part in interval}
    table = pa.table(columns).take(order)
    table = _arranged(query, table.append_column("cell", pa.array(np.arange(order.size))))
    roles = {f"a{at}": metadata(each) for at, each in enumerate(query.aggregates)}
    fields = [
        pa.field(name, table[column].type, metadata=roles.get(column))
        for name, column in query.outputs.items()
    ]
    return pa.table([table[column] for column in query.outputs.values()], schema=pa.schema(fields))


def metadata(aggregate: Aggregate) -> dict[bytes, bytes] | None:
    """What the display needs to know of an aggregate's column."""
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
    groups, cells = plan.query.groups, np.arange(plan.group_count)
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
        amounts = np.sum([layers[:, cells] for layers in totals.values()], axis=0)
        chance = _FALSE_ALARM / (2 * amounts.size * len(outcome.noisy))
        amounts = np.abs(amounts) if plan.measures[at].signed else amounts
        least = plan.error_model(at).deviation * plan.noise.tail(chance, len(totals))
        found |= (amounts > least).any(axis=0)
    return found


def _estimate(outcome: Outcome, at: int, missing: bool) -> tuple[Any, ...]:
    """An aggregate's column, and unless it is a mode, the two ends of its interval."""
    plan = outcome.plan
    aggregate, of = plan.query.aggregates[at], plan.answered_by[at]
    ballot, totals = plan.measures[of].candidates, outcome.totals[of]
    if ballot is None:
        if missing and aggregate.kind in TOTALS:
            totals = replace(totals, spread=replace(totals.spread, unseen=math.inf))
        parts = _from_totals(aggregate, plan.measures[of], totals, held=plan.limits is not None)
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    if ballot.grid is None:
        return (key_array(ballot.keys).take(outcome.picks[of]),)
    return quantile(aggregate, plan.measures[of], outcome.picks[of], totals)


def _from_totals(
    aggregate: Aggregate, measure: Measure, totals: Restored, *, held: bool
) -> Iterator[Interval]:
    """A block of groups at a time. The estimate is `held` to the limit, if the user set that."""
    for start in range(0, len(totals.whole[measure.totals[0]]), _BLOCK):
        some = slice(start, start + _BLOCK)

        def among(each: Mapping[Total, Floats], some: slice = some) -> Interval:
            block = {name: total[some] for name, total in each.items()}
            return estimate(aggregate, measure, block, totals.spread.among(some))

        value, low, high = among(totals.whole)
        if held and totals.cut_off:
            value = among(totals.scaled)[0]
        yield value, np.minimum(low, value), np.maximum(high, value)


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
