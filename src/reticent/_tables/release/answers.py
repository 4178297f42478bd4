"""From a statement's outcomes to the published table. All of it is post-processing."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache

import numpy as np
import pyarrow as pa

from reticent._errors import QueryError
from reticent._sources import connect
from reticent._tables.estimate.draws import MOST_ROWS, Noisy, Simulation
from reticent._tables.measure.steps import Outcome
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.facts import ENDS
from reticent._tables.relation.query import Aggregate, Lookup, Statement
from reticent._tables.release.calculation import Calculator
from reticent._tables.release.frames import floats
from reticent._tables.release.groups import Groups, whole_if_all
from reticent._tables.release.results import Results
from reticent._tables.render.metadata import DERIVED, SUBTOTALS, column_metadata


def result_table(
    statement: Statement,
    outcomes: Sequence[Outcome],
    published: Callable[[str], Lookup],
    *,
    missing: bool,
) -> pa.Table:
    """There is an outcome for each measurement. `missing` says whether people may have been left
    out, as they could not pay."""
    simulation = Simulation(max(outcome.plan.group_count for outcome in outcomes))
    groups = [Groups(outcome, simulation, missing=missing) for outcome in outcomes]
    with ExitStack() as stack:
        calculator = Calculator(cache(lambda: stack.enter_context(connect())), simulation)
        results = Results(
            [*zip(statement.measurements, groups, strict=True)], published, calculator
        )
        frame = results.frame(statement.result, statement.wanted).only_shown()
        fields, columns = [], []
        for name, expr in statement.outputs.items():
            values, noisy = calculator.column(frame, expr)
            roles = _metadata(statement, name, expr)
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


def check_workable(statement: Statement) -> None:
    """Refuse, before the charge, a result whose intervals would take too many draws."""
    groups = max(query.public_count for query in statement.measurements)
    for name, expr in statement.outputs.items() if groups > MOST_ROWS else ():
        noisy = {e for e in _columns(expr) if statement.result.facts.is_noisy(e)}
        plain = len(noisy) == 1 and statement.origin(*noisy) and not _divides(expr, *noisy)
        if statement.has_interval(expr) and not plain:
            raise QueryError(
                f"{name!r} is worked out from several noisy numbers, which allows at most "
                f"{MOST_ROWS:,} groups. Group by fewer keys, or select the aggregates themselves."
            )


def _columns(expr: Expr) -> list[Expr]:
    return [expr] if expr.op == "column" else [each for arg in expr.args for each in _columns(arg)]


def _divides(expr: Expr, by: Expr) -> bool:
    here = expr.op == "/" and by in _columns(expr.args[1])
    return here or any(_divides(arg, by) for arg in expr.args)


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


def _metadata(statement: Statement, name: str, expr: Expr) -> dict[bytes, bytes]:
    at, part = statement.origin(expr) or (0, None)
    if part is not None:
        column = statement.measurements[at].declaration(part.expr)
        return column_metadata(column, part if isinstance(part, Aggregate) else None, name)
    is_noisy = statement.result.facts.is_noisy(expr) or expr.op in ENDS
    return dict(DERIVED) if is_noisy and not statement.has_interval(expr) else {}
