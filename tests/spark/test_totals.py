"""Every step's exact integers, on Spark, on DuckDB and in the reference."""

import os

import numpy as np
import pyarrow as pa
import pytest
import reference
from generated import AWKWARD, SCHEMA
from hypothesis import given, settings
from spark_kit import as_lists, awkward_crowd, run_on_spark, spark_table
from tables.test_steps import Watched, assert_as_the_reference, cases
from tables_kit import TIERS, plan_of, run_of, table, totals_of

ROWS = awkward_crowd()
EXTRA = [{"who": at % 9 or None, "w": value} for at, value in enumerate([*AWKWARD, 1.0, 8.5] * 2)]
COLUMNS = {
    "x": {"bounds": [0, 100]},
    "y": {"bounds": [-3, 4]},
    "g": {"keys": ["a", "b", "c"]},
    "h": {"type": "text"},
    "k": {"keys": [1, 2, 3]},
}
TABLES = {
    "l": {"public": True, "columns": {"code": {"type": "text"}, "z": {"type": "number"}}},
    "u": {"person": "who", "columns": {"w": {"bounds": [-1, 9]}}},
}
GENERATED = int(os.environ.get("SPARK_CASES", "3"))


def assert_engines_agree(case):
    for engine in run_on_spark, run_of:
        assert_as_the_reference(Watched(case, ROWS, EXTRA, engine))


def test_generated_queries(spark):
    drawn = []
    settings(max_examples=20 + GENERATED)(given(cases())(lambda case: drawn.append(case)))()
    for case in drawn[-GENERATED:]:  # the first are the simplest
        assert_engines_agree(case)


@pytest.mark.parametrize(
    ("changes", "sql", "options"),
    [
        (
            {"limits": {}, "tables": TABLES},
            "SELECT SUM(w), MEDIAN(x) FROM t LEFT JOIN u ON p = who JOIN l ON z = k GROUP BY y, g",
            {"check_limits": True, "sample": 0.75},
        ),
        (
            {"one_row_per_person": True, "tables": {}},
            "SELECT VARIANCE(x), MODE(g) FROM t GROUP BY h",
            {},
        ),
        (
            {"weight": "s", "columns": COLUMNS | {"s": {"bounds": [0, 70]}}, "tables": {}},
            "SELECT COUNT(*), VARIANCE(x), SUM(y), MEDIAN(x), COUNT(DISTINCT x) AS d, "
            "COUNT(DISTINCT CASE WHEN k > 1 THEN p END) AS e FROM t GROUP BY g",
            {"check_limits": True, "max_rows": "auto"},
        ),
    ],
    ids=["every-step", "one-row-each", "weights-and-distinct"],
)
def test_private_keys_limits_joins_picks_and_samples(spark, changes, sql, options):
    policy = {"budget": TIERS, "columns": COLUMNS} | changes
    assert_engines_agree((policy, sql, {"share": "0.3"} | options, 2))


@pytest.mark.parametrize(("ansi_mode", "noise"), [("true", "laplace"), ("false", "gaussian")])
def test_awkward_values_in_a_users_frame(spark, ansi_mode, noise):
    spark.conf.set("spark.sql.ansi.enabled", ansi_mode)
    rows = pa.Table.from_pylist(ROWS, SCHEMA)
    policy = {"budget": TIERS, "columns": {name: COLUMNS[name] for name in "xyg"}}
    opened = spark_table(spark.createDataFrame(rows), **policy)
    sql = (
        "SELECT AVG(x), AVG(y), AVG(LEAST(GREATEST(1 / (x - 5), 0), 1)) AS z FROM t "
        "WHERE COALESCE(x % 0, 2) > 1 AND COALESCE(x * y, 0) <> 1 GROUP BY g"
    )
    plan = plan_of(opened, sql, share="0.3", noise=noise, method="affine")
    with run_on_spark(opened, plan) as run:
        found = as_lists(run.totals(plan))
    assert found == reference.totals(plan, ROWS) == totals_of(table(rows, **policy), plan)
    assert any(found[0]["above"])


def test_one_person_with_a_norm_beyond_64_bits_and_one_with_too_many_keys(spark):
    spread = np.arange(3000)
    data = {
        "p": np.repeat([1, 2], [200_000, 3000]),
        "x": np.full(203_000, -1e9),
        "y": np.concatenate([np.zeros(200_000), spread * 1e-7 * 10.0 ** (spread % 27)]),
    }
    opened = table(data, columns={"x": {"bounds": [-4, 3]}, "y": {"type": "number"}})
    plan = plan_of(opened, "SELECT SUM(x) FROM t GROUP BY y", epsilon=1, delta=1e-6)
    found = []
    for engine in run_of, run_on_spark:
        with engine(opened, plan) as run:
            keys, weights = run.key_totals(100)
            totals = run.totals(run.use_keys(keys))
            found.append((keys.to_pylist(), list(weights), as_lists(totals)))
    assert found[0] == found[1]
    assert 100 <= len(found[0][0]) <= 101
