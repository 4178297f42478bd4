"""Random SQL means what it means in plain DuckDB, or is refused before any charge.

RETICENT_SEEDS=200 runs that many seeds in place of the usual few, and -s shows what became of them.
"""

import math
import os
from collections import Counter
from datetime import datetime
from decimal import Decimal

import duckdb
import pytest
from random_sql import COLUMNS, FORMS, TABLES, Writer, tables
from tables_kit import HUGE, policy, spent

import reticent as rt
from reticent._policy import read_policy
from reticent._tables.domains import bounds, domain
from reticent._tables.engines.rendering import render
from reticent._tables.parse import parse

SEEDS = range(int(os.environ.get("RETICENT_SEEDS", "2")))
QUERIES, EXPRESSIONS = 60, 500  # for each seed
POLICY = policy(columns=COLUMNS, tables=TABLES, limits={"max_rows": 30})
ROW_ERRORS = duckdb.ConversionException, duckdb.OutOfRangeException, duckdb.InvalidInputException


def plain_duckdb(data):
    db = duckdb.connect(config={"threads": 1})
    for name, rows in data.items():
        db.from_arrow(rows).create(name)
    return db


def usual(value):
    """A value as our engines hold it."""
    if isinstance(value, datetime):
        return value.date()
    return float(value) if isinstance(value, Decimal) else value


def same(ours, theirs):
    return ours == usual(theirs) or (ours != ours and theirs != theirs)


def compare_query(opened, db, sql):
    before = spent(opened)
    try:
        result = opened.query(sql, epsilon=HUGE**2, delta=1e-5)
    except rt.QueryError:
        assert spent(opened) == before
        return "refused"
    try:
        answer = db.sql(sql)
        expected, names = answer.fetchall(), answer.columns
        every_group = db.sql(sql.partition(" HAVING ")[0]).fetchall()
    except ROW_ERRORS:
        return "DuckDB fails on a row"
    table = result.to_arrow()
    keys = [at for at, name in enumerate(names) if f"{name}_low" not in table.column_names]
    if any(not is_finite(row[at]) for row in every_group for at in keys):
        return "a key is not finite"
    found = table.select(names).to_pylist()
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        for at, (value, truth) in enumerate(zip(ours.values(), theirs, strict=True)):
            if at in keys:
                assert same(value, truth)
            elif truth is not None:  # a group without values has a noisy number all the same
                assert value == pytest.approx(float(truth), rel=1e-4, abs=5e-3)
    return "agreed"


def is_finite(value):
    return not isinstance(value, float) or math.isfinite(value)


def report(outcomes, least):
    print(dict(outcomes))
    assert outcomes["agreed"] >= least * outcomes.total()


def test_queries():
    outcomes = Counter()
    for seed in SEEDS:
        data = tables(seed)
        opened = rt.open(POLICY, data=data)
        with plain_duckdb(data) as db:
            for at in range(QUERIES):
                sql = Writer(f"{seed} {at}").query()
                try:
                    outcomes[compare_query(opened, db, sql)] += 1
                except Exception as error:
                    error.add_note(f"Seed {seed}: {sql}")
                    raise
    report(outcomes, 0.7)


def compare_expression(known, db, text):
    """Row by row and to the last bit; and no value is outside the derived bounds or keys."""
    try:
        expr = parse(f"SELECT COUNT(*) FROM t WHERE ({text}) IS NULL", known).where.args[0]
    except rt.QueryError:
        return "refused"
    names = {name: name for name in COLUMNS} | {name: f"CAST({name} AS DOUBLE)" for name in "ab"}
    ours = render(expr, names)
    values = [value for (value,) in db.sql(f"SELECT {ours} FROM t").fetchall()]
    try:
        expected = db.sql(f"SELECT {text} FROM t").fetchall()
    except ROW_ERRORS:
        return "DuckDB fails on a row"
    for value, (truth,) in zip(values, expected, strict=True):
        assert same(value, truth)
    present = {value for value in values if value is not None}
    keys, span = domain(expr, known.columns).keys(100_000), bounds(expr, known.columns)
    assert keys is None or set(filter(is_finite, present)) <= set(keys)
    if expr.type == "number" and span.bounded:
        assert all(span.low <= value <= span.high for value in present)
        assert not span.whole or all(value.is_integer() for value in present)
    return "agreed"


def test_expressions():
    known, outcomes = read_policy(POLICY), Counter()
    for seed in SEEDS:
        rows = tables(seed)["t"]
        with plain_duckdb({"t": rows.slice(0, len(rows) // 5)}) as db:
            for at in range(EXPRESSIONS):
                writer = Writer(f"{seed} {at}")
                text = writer.expression(writer.pick([*FORMS, "number", "boolean"]), 1 + at % 4)
                try:
                    outcomes[compare_expression(known, db, text)] += 1
                except Exception as error:
                    error.add_note(f"Seed {seed}: {text}")
                    raise
    report(outcomes, 0.85)
