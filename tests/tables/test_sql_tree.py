"""The builder's SQL, run by DuckDB, against NumPy and against answers worked out by hand."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from reticent._tables.engines.dialect import DUCKDB
from reticent._tables.engines.sql_tree import (
    ALL,
    Alias,
    Join,
    RawQuery,
    Select,
    UnionAll,
    all_of,
    any_of,
    call,
    case,
    column,
    literal,
)

A, B = column("a"), column("b")
LEFT = RawQuery("FROM (VALUES (1, 10), (1, 20), (2, NULL)) AS given(a, b)")
RIGHT = RawQuery("FROM (VALUES (1, 7), (3, 8)) AS given(a, c)")


def rows(query):
    return duckdb.sql(query.render(DUCKDB)).fetchall()


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a - (b - a) * -3,
        lambda a, b: (a + b) * a // (b + 1),
        lambda a, b: (a & 7) + (abs(a - b) >> 2),
        lambda a, b: a - -1 >= b,
    ],
)
def test_one_formula_gives_the_same_on_terms_as_on_arrays(formula):
    a, b = np.random.default_rng(1).integers(0, 1000, (2, 50))
    with duckdb.connect() as db:
        db.register("t", pa.table({"a": a, "b": b}))
        found = db.sql(Select([formula(A, B)], "t").render(DUCKDB)).fetchall()
    assert [value for (value,) in found] == formula(a, b).tolist()


@pytest.mark.parametrize(
    ("kind", "count"), [("INNER", 2), ("LEFT", 3), ("FULL", 4), ("SEMI", 2), ("ANTI", 1)]
)
def test_each_kind_of_join(kind, count):
    for on in "a", column("a", "l").equals(column("a", "r")):
        joined = Join(Alias(LEFT, "l"), Alias(RIGHT, "r"), on, kind)
        assert rows(Select([call("count", ALL)], joined)) == [(count,)]


def test_unions_groups_and_windows():
    both = UnionAll([LEFT, RIGHT])
    wanted = all_of(any_of(A < 2, A > 2), B.not_null())
    total = call("sum", B).named("total")
    assert rows(Select([A, total], both, wanted, [A], [A.ordered(descending=True)])) == [
        (3, 8),
        (1, 37),
    ]
    running = call("sum", B).over([A], [B], "ROWS 1 PRECEDING")
    assert rows(Select([running], both, A.equals(1), order_by=[B])) == [(7,), (17,), (30,)]


def test_text_stays_text():
    text = "{0}'); --"
    chosen = case((B.is_null(), literal(text)), otherwise=literal("x"))
    assert rows(Select([chosen], LEFT, A.equals(2))) == [(text,)]


def test_python_cannot_take_a_term_for_true():
    with pytest.raises(TypeError):
        bool(A < B)
