"""From a statement's outcomes to the published table."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache

import numpy as np
import pyarrow as pa

from reticent._sources import connect
from reticent._tables.estimate.draws import Noisy, Simulation
from reticent._tables.measure.steps import Outcome
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.facts import ENDS, Kind
from reticent._tables.relation.nodes import Reduce, Window
from reticent._tables.relation.query import Aggregate, Lookup, Statement
from reticent._tables.release.results.calculation import Calculator
from reticent._tables.release.results.frames import floats
from reticent._tables.release.results.groups import Groups, whole_if_all
from reticent._tables.release.results.relations import Results
from reticent._tables.release.results.sizes import most_rows
from reticent._tables.render.metadata import DERIVED, SUBTOTALS, column_metadata, derived_metadata


def result_table(
    statement: Statement,
    outcomes: Sequence[Outcome],
    published: Callable[[str], Lookup],
    *,
    missing: bool,
) -> pa.Table:
    """There is an outcome for each measurement. `missing` says whether people may have been left
    out, as they could not pay."""
    sizes = [outcome.plan.group_count for outcome in outcomes]
    rows = most_rows(statement.result, sizes)
    simulation = Simulation(rows)
    groups = [Groups(outcome, simulation, missing=missing) for outcome in outcomes]
    measured = [*zip(statement.measurements, groups, strict=True)]
    with ExitStack() as stack:
        calculator = Calculator(cache(lambda: stack.enter_context(connect())), simulation)
        results = Results(measured, published, calculator)
        frame = results.frame(statement.result, statement.wanted).only_shown()
        fields, columns = [], []
        for name, expr in statement.outputs.items():
            values, noisy = calculator.column(frame, expr)
            roles = _metadata(statement, name, expr, rows)
            if name in statement.subtotals:
                flags = floats(calculator.column(frame, statement.subtotals[name])[0])
                roles[SUBTOTALS] = json.dumps(np.flatnonzero(flags).tolist()).encode()
            values = whole_if_all(values) if _is_integer(expr) else values
            fields.append(pa.field(name, values.type, metadata=roles or None))
            columns.append(values)
            if statement.has_interval(expr):
                ends = _ends(values, noisy or simulation.exact(floats(values)))
                fields += map(pa.field, (name + end for end in ENDS), (each.type for each in ends))
                columns += ends
    return pa.table(columns, schema=pa.schema(fields))


def column_names(statement: Statement) -> list[str]:
    """Those of the result, with the ends of its intervals."""
    return [
        name + end
        for name, expr in statement.outputs.items()
        for end in ("", *(ENDS if statement.has_interval(expr) else ()))
    ]


def result_notes(statement: Statement) -> Iterator[str]:
    """For the receipt: what the rows of an inner query are, if an outer one aggregates them."""
    nodes = (node for node, _ in statement.result.walk(statement.wanted))
    outer = (each for each in nodes if isinstance(each, Reduce | Window) and each.calls)
    if not any(each.kind is Kind.RELEASED for each in outer):
        return
    if any(query.private_groups for query in statement.measurements):
        yield (
            "Keys too rare to be shown have no rows of their own, so what is worked out over the "
            "groups is open where they could change it. Declare the keys."
        )
    else:
        yield "What is worked out over the groups takes in every listed key, even one with no rows."


def _is_integer(expr: Expr) -> bool:
    return expr.exact is not None and not expr.exact.decimal


def _ends(values: pa.Array, noisy: Noisy) -> list[pa.Array]:
    """Those of whole numbers are whole too, unless one is open."""
    null = values.is_null().to_numpy(zero_copy_only=False)
    low, high = noisy.ends()
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    if values.type == pa.int64():
        low, high = np.rint(np.where(null, 0, [low, high]))
        if np.isfinite([low, high]).all():
            low, high = np.clip([low, high], -(2**62), 2**62).astype(np.int64)
    return [pa.array(end, mask=null) for end in (low, high)]


def _metadata(statement: Statement, name: str, expr: Expr, rows: float) -> dict[bytes, bytes]:
    at, part = statement.origin(expr) or (0, None)
    if part is not None:
        column = statement.measurements[at].declaration(part.expr)
        return column_metadata(column, part if isinstance(part, Aggregate) else None, name)
    if statement.has_interval(expr):
        return derived_metadata(statement, expr, rows)
    return dict(DERIVED) if statement.result.facts.is_noisy(expr) or expr.op in ENDS else {}
