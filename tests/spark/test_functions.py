"""Spark gives DuckDB's value for every function, and fails on no row.

RETICENT_SEEDS=20 compares that many batches of generated expressions in place of one.
"""

import math
import os
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import pyarrow as pa
import pytest
import random_sql
from pyspark.sql.pandas.types import from_arrow_schema
from scalars_kit import INEXACT, calls, identical, operands, same, typed
from tables_kit import HUGE, policy

import reticent as rt
from reticent._policy import read_policy
from reticent._sources import connect
from reticent._tables.engines.rendering import render
from reticent._tables.engines.spark.dialect import SPARK
from reticent._tables.engines.spark.workspace import opened
from reticent._tables.relation.functions import FUNCTIONS

KNOWN = read_policy(policy(columns=random_sql.COLUMNS))


@pytest.fixture
def both(spark):
    """From rows and expressions to each expression's values on DuckDB and on Spark."""
    with connect() as db, opened(spark, KNOWN, paid=True) as space:

        def values(rows, expressions):
            def statement(name, *dialect):
                names = {name: name for name in rows.column_names}
                items = (
                    f"{render(e, names, *dialect)} AS e{at}" for at, e in enumerate(expressions)
                )
                return f"SELECT place, {', '.join(items)} FROM {name}"

            db.register("cells", rows)
            schema = from_arrow_schema(rows.schema, prefer_timestamp_ntz=True)
            frame = space.session.createDataFrame(rows, schema)
            tables = (
                db.sql(statement("cells")).to_arrow_table(),
                space.fetch(statement(space.view(space.copied(frame)), SPARK)),
            )
            columns = (each.sort_by("place").to_pydict().values() for each in tables)
            return list(zip(*columns, strict=True))[1:]

        yield values


def test_every_function_on_awkward_values(both):
    """As one statement, over a table in which each list of operands has columns of its own."""
    expressions = [call for function in FUNCTIONS.values() for call in calls(function)]
    tables = {names: operands(names) for names in {tuple(call.columns()) for call in expressions}}
    count = max(map(len, tables.values()))
    cells = {"place": range(count)} | {
        "_".join([name, *names]): pa.chunked_array(
            [*rows[name].chunks, pa.nulls(count - len(rows), rows[name].type)]
        )
        for names, rows in tables.items()
        for name in names
    }
    found, faults = both(pa.table(cells), list(map(renamed, expressions))), []
    for call, columns in zip(expressions, found, strict=True):
        rows = tables[tuple(call.columns())].to_pylist()
        for row, truth, value in zip(rows, *columns, strict=False):
            if not identical(value, truth) and not (
                may_differ(call, row, truth) and math.isclose(value, truth, rel_tol=1e-15)
            ):
                faults.append((call.op, row, truth, value))
    assert faults == []


def renamed(call):
    def own(arg):
        return replace(arg, value="_".join([arg.value, *call.columns()]))

    return replace(call, args=tuple(own(arg) if arg.op == "column" else arg for arg in call.args))


def may_differ(call, row, truth):
    """A whole number from whole numbers can be a key, and so must be exact."""
    whole = all(number % 1 == 0 and abs(number) < 2**53 for number in (*row.values(), truth))
    return call.op in INEXACT and not whole


def is_exact(expr):
    return expr.op not in INEXACT and all(map(is_exact, expr.args))


@pytest.mark.parametrize("seed", range(int(os.environ.get("RETICENT_SEEDS", "1"))))
def test_generated_expressions(both, seed):
    expressions = {}
    for at in range(70):
        writer = random_sql.Writer(f"{seed} {at}")
        kind = writer.pick([*random_sql.FORMS, *random_sql.INNER_FORMS])
        text = writer.expression(kind, 1 + at % 3)
        if (expr := typed(KNOWN, text)) and is_exact(expr):
            with suppress(rt.QueryError):  # as some LIKEs are refused
                render(expr, {name: name for name in KNOWN.columns}, SPARK)
                expressions[text] = expr
    assert len(expressions) > 45
    rows = random_sql.tables(seed, random_sql.EXTREMES)["t"]
    rows = rows.slice(0, len(rows) // random_sql.COPIES)
    cells = {
        name: rows[name].cast(pa.float64(), safe=False) if name in "ab" else rows[name]
        for name in KNOWN.columns
    }
    values = both(pa.table({"place": range(len(rows)), **cells}), list(expressions.values()))
    faults = [
        (text, truth, value)
        for text, (expected, found) in zip(expressions, values, strict=True)
        for truth, value in zip(expected, found, strict=True)
        if not same(value, truth)
    ]
    assert faults == []


def test_a_release_by_the_hour(spark):
    times = [datetime(2024, 3, 31, at % 3, at) for at in range(40)]
    frame = pa.table({"p": range(40), "seen": times, "n": range(40)})
    columns = {"seen": {"bounds": [times[0], times[-2]]}, "n": {"type": "integer"}}
    sql = (
        "SELECT DATE_TRUNC('hour', seen) AS h, COUNT(*) AS n FROM t "
        f"WHERE n IN ({', '.join(map(str, range(3, 200)))}) GROUP BY 1"
    )
    table = rt.open(policy(columns=columns), data=frame)
    rows = table.query(sql, epsilon=HUGE, engine="spark").rows
    assert [(str(row["h"]), row["n"]) for row in rows] == [
        (f"2024-03-31 0{hour}:00:00", count) for hour, count in enumerate([13, 12, 12])
    ]
