"""Random SQL means what it means in plain DuckDB, or is refused before any charge.

RETICENT_SEEDS=200 runs that many seeds in place of the usual few, and -s shows what became of them.
"""

import itertools
import math
import os
from collections import Counter
from contextlib import contextmanager

import duckdb
import pyarrow as pa
import pytest
from random_sql import (
    COLUMNS,
    EXTREMES,
    FORMS,
    INNER_FORMS,
    ODD_WORDS,
    STRAYS,
    TABLES,
    Writer,
    tables,
)
from scalars_kit import same, typed, usual
from tables_kit import HUGE, policy, spent

import reticent as rt
from reticent._policy import read_policy
from reticent._tables.engines.rendering import render
from reticent._tables.relation.domains import bounds, domain
from reticent._tables.relation.values import position
from reticent._tables.sql.parse import parse

SEEDS = range(int(os.environ.get("RETICENT_SEEDS", "2")))
QUERIES, GROUPINGS, EXPRESSIONS, EXTREME_EXPRESSIONS, CONSTANTS = 60, 25, 500, 200, 300  # a seed
KINDS = [*FORMS, *INNER_FORMS, "number", "boolean"]
POLICY = policy(columns=COLUMNS, tables=TABLES, limits={"max_rows": 30})
ROW_ERRORS = duckdb.ConversionException, duckdb.OutOfRangeException, duckdb.InvalidInputException


def plain_duckdb(data):
    db = duckdb.connect(config={"threads": 1})
    for name, rows in data.items():
        db.from_arrow(rows).create(name)
    return db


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
    except duckdb.BinderException:
        return "DuckDB refuses"
    table = result.to_arrow()
    keys = [at for at, name in enumerate(names) if f"{name}_low" not in table.column_names]
    if any(not is_finite(row[at]) for row in every_group for at in keys):
        return "a key is not finite"  # it counts under NULL, which compare_groups checks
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


@contextmanager
def noted(seed, case):
    try:
        yield
    except Exception as error:
        error.add_note(f"Seed {seed}: {case}")
        raise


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
                with noted(seed, sql):
                    outcomes[compare_query(opened, db, sql)] += 1
    report(outcomes, 0.7)


def compare_groups(opened, db, keys):
    """Each row counts once: under its key if that is listed, and otherwise under NULL."""
    items = ", ".join(f"{key} AS k{at}" for at, key in enumerate(keys))
    sql = f"SELECT {items}, COUNT(*) AS n FROM t GROUP BY ALL"
    try:
        found = opened.query(sql, epsilon=HUGE**2, delta=1e-5).to_arrow().to_pylist()
        groups = db.sql(sql).fetchall()
    except rt.QueryError:
        return "refused"
    except ROW_ERRORS:
        return "DuckDB fails on a row"
    except duckdb.BinderException:
        return "DuckDB refuses"
    listed = [group.keys for group in parse(sql, read_policy(POLICY)).query.groups]
    if len(listed) < len(keys):  # the two are one expression
        listed *= 2
    expected = Counter()
    for *values, count in groups:
        expected[tuple(map(key_of, map(usual, values), listed))] += count
    names = [f"k{at}" for at in range(len(keys))]
    counts = {tuple(row[name] for name in names): row["n"] for row in found}
    assert len(counts) == len(found)
    assert {key: count for key, count in counts.items() if count or None in key} == expected
    return "agreed"


def key_of(value, listed):
    return value if is_finite(value) and (listed is None or value in listed) else None


def test_rows_that_match_no_key():
    outcomes = Counter()
    for seed in SEEDS:
        data = tables(seed, STRAYS)
        opened = rt.open(POLICY, data=data)
        with plain_duckdb(data) as db:
            for at in range(GROUPINGS):
                writer = Writer(f"{seed} {at}")
                keys = [writer.key(writer.pick([*FORMS, "number"])) for _ in range(1 + at % 2)]
                with noted(seed, keys):
                    outcomes[compare_groups(opened, db, keys)] += 1
    report(outcomes, 0.7)


def evaluated(db, expr, table):
    names = {name: name for name in COLUMNS} | {name: f"CAST({name} AS DOUBLE)" for name in "ab"}
    return [value for (value,) in db.sql(f"SELECT {render(expr, names)} FROM {table}").fetchall()]


def compare_expression(known, db, text):
    """Row by row and to the last bit; and no value is outside the derived bounds or keys."""
    expr = typed(known, text)
    if expr is None:
        return "refused"
    values = evaluated(db, expr, "t")
    try:
        expected = db.sql(f"SELECT {text} FROM t").fetchall()
    except ROW_ERRORS:
        return "DuckDB fails on a row"
    except (duckdb.BinderException, duckdb.ParserException):
        return "DuckDB refuses"
    for value, (truth,) in zip(values, expected, strict=True):
        assert same(value, truth)
    present = {value for value in values if value is not None}
    keys, span = domain(expr, known.columns).keys(100_000), bounds(expr, known.columns)
    assert keys is None or set(filter(is_finite, present)) <= set(keys)
    if expr.type in {"number", "date", "timestamp"}:
        places = [math.inf if value != value else position(value) for value in present]
        assert all(span.low <= at <= span.high for at in places if span.bounded or is_finite(at))
        assert not span.whole or all(at.is_integer() for at in places if is_finite(at))
    return "agreed"


def compare_folded(known, db, text):
    """Python works out constants and keys, and must agree with the engine."""
    expr = typed(known, text)
    if expr is None or expr.op != "literal":
        return "not folded"
    try:
        ((truth,),) = db.sql(f"SELECT {text}").fetchall()
    except ROW_ERRORS:
        return "DuckDB fails on a row"
    except (duckdb.BinderException, duckdb.ParserException):
        return "DuckDB refuses"
    assert same(expr.value, truth)
    return "agreed"


def test_constants_become_duckdbs_value():
    known, outcomes = read_policy(POLICY), Counter()
    with plain_duckdb({}) as db:
        for seed, at in itertools.product(SEEDS, range(CONSTANTS)):
            writer = Writer(f"{seed} {at} constant")
            text = writer.expression(writer.pick(KINDS), 1 + at % 3, writer.cell)
            with noted(seed, text):
                outcomes[compare_folded(known, db, text)] += 1
    report(outcomes, 0.7)


def test_expressions():
    known, outcomes = read_policy(POLICY), Counter()
    for seed in SEEDS:
        rows = tables(seed, ODD_WORDS)["t"]
        with plain_duckdb({"t": rows.slice(0, len(rows) // 5)}) as db:
            for at in range(EXPRESSIONS):
                writer = Writer(f"{seed} {at}")
                text = writer.expression(writer.pick(KINDS), 1 + at % 4)
                with noted(seed, text):
                    outcomes[compare_expression(known, db, text)] += 1
    report(outcomes, 0.85)


def test_no_row_fails_an_expression_or_changes_another_rows_value():
    """DuckDB picks some of its code by the least and the greatest value of a stored column."""
    known, outcomes = read_policy(POLICY), Counter()
    for seed in SEEDS:
        usual_rows, extreme = (tables(seed, more)["t"].slice(0, 40) for more in ({}, EXTREMES))
        both = pa.concat_tables([usual_rows, extreme])
        with plain_duckdb({"t": usual_rows, "u": both}) as db:
            for at in range(EXTREME_EXPRESSIONS):
                writer = Writer(f"{seed} {at} extreme")
                text = writer.expression(writer.pick(KINDS), 1 + at % 4)
                expr = typed(known, text)
                if expr:
                    with noted(seed, text):
                        alone, beside = (evaluated(db, expr, name) for name in "tu")
                        assert all(map(same, alone, beside))
                outcomes["agreed" if expr else "refused"] += 1
    report(outcomes, 0.85)
