"""Every relation, call and frame gives the same exact totals on Spark as on DuckDB.

Set SPARK_CASES=20 to add every query of `BEFORE_THE_NOISE`, and so many generated ones.
"""

import os

import numpy as np
import pytest
import random_relations
from clinic import opened
from relational_queries import BEFORE_THE_NOISE
from spark_kit import as_lists, run_on_spark
from tables.test_generated_relations import awkward, plans_of, sources
from tables_kit import plan_of, table, totals_of

import reticent as rt

MORE = int(os.environ.get("SPARK_CASES", "0"))
ROWS = sources(awkward([*map(str, range(1, 13)), "text"], 6, 1))


def summed(values, rest):
    """Each value has a weight of its own in one total, as a measure takes Spark a while."""
    items = ", ".join(f"{each} AS v{at}" for at, each in enumerate(values))
    parts = (f"{at + 1} * LEAST(GREATEST(v{at}, -9), 101)" for at in range(len(values)))
    return f"SELECT SUM({' + '.join(parts)}) FROM (SELECT {items} {rest})"


QUERIES = {
    "joins": (
        "SELECT ok, SUM(COALESCE(mg, 1) + COALESCE(beds, 2)) FROM t "
        "LEFT JOIN doses d ON of = visit AND mg < x JOIN checks c ON c.dose = d.dose "
        "LEFT JOIN (SELECT * FROM wards ORDER BY beds DESC LIMIT 2) USING (ward) GROUP BY ok"
    ),
    "subqueries": (
        "SELECT ward NOT IN (SELECT wing FROM floors WHERE floor = n) AS other, COUNT(*) FROM t "
        "WHERE p IN (SELECT who FROM bills WHERE fee > 0) "
        "AND NOT EXISTS (SELECT 1 FROM doses WHERE of = visit AND mg < n) "
        "AND (visit IN (SELECT of FROM doses) OR x > (SELECT AVG(beds) FROM wards)) GROUP BY 1"
    ),
    "unions": (
        "SELECT COUNT(id), SUM(v) FROM (SELECT p, CASE WHEN n > 0 THEN visit END AS id, x AS v "
        "FROM t UNION SELECT who, NULL, fee FROM bills)"
    ),
    "aggregates": summed(
        [
            "COUNT(x)", "COUNT(DISTINCT x)", "SUM(x)", "SUM(n)", "AVG(x)", "MIN(x)",
            "MEDIAN(x)", "QUANTILE_CONT(x, 0.3)", "QUANTILE_DISC(x, 0.7)", "STDDEV(x)",
            "1 / MAX(x * 0)", "ARG_MAX(x, day)", "LAST(n ORDER BY x)",
            "CAST(BOOL_AND(n > 0) AS INTEGER)",
        ],
        "FROM t GROUP BY p, ROLLUP (ward)",
    ),
    "windows": summed(
        [
            *(f"{each} OVER w" for each in [
                "ROW_NUMBER()", "RANK()", "DENSE_RANK()", "PERCENT_RANK()", "CUME_DIST()",
                "NTILE(3)", "LAG(x)", "LEAD(x, 2, n)", "FIRST_VALUE(x)", "SUM(x)",
            ]),
            "LAST_VALUE(x) OVER (w ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
            "NTH_VALUE(x, 2) OVER (w ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)",
            "AVG(x) OVER (w ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING)",
            "MIN(x) OVER (w RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
            "COUNT(x) OVER (PARTITION BY p, x)",
            "MAX(x) OVER (PARTITION BY p ROWS UNBOUNDED PRECEDING)",
        ],
        "FROM t WINDOW w AS (PARTITION BY p ORDER BY n DESC NULLS FIRST)",
    ),
}  # fmt: skip


def assert_engines_agree(asked, plan):
    with run_on_spark(asked, plan) as run:
        found = as_lists(run.totals(plan))
    assert found == totals_of(asked, plan)
    return found


@pytest.mark.parametrize("name", QUERIES)
def test_awkward_rows(spark, name):
    spark.conf.set("spark.sql.ansi.enabled", "true")  # in which more can fail
    asked = opened(ROWS, limits={"max_rows": 5})
    found = assert_engines_agree(asked, plan_of(asked, QUERIES[name], epsilon=1))
    assert all(any(map(any, measure.values())) for measure in found)


def test_a_crowded_join_is_thinned_to_the_same_rows(spark):
    p = np.repeat([1, 2, 3], [1100, 2, 20])
    data = {"t": {"p": p, "x": np.random.default_rng(0).uniform(0, 100, len(p))}, "u": {"p": p}}
    asked = table(
        data, frames=True, columns={"x": {"bounds": [0, 100]}}, tables={"u": {"person": "p"}}
    )
    plan = plan_of(asked, "SELECT AVG(x) FROM t JOIN u USING (p)", epsilon=1, max_rows=10**7)
    (found,) = assert_engines_agree(asked, plan)
    assert sum(map(sum, found.values())) == (550**2 + 2**2 + 20**2) * plan.measures[0].unit


if MORE:

    @pytest.mark.parametrize(
        "sql",
        BEFORE_THE_NOISE + [random_relations.query(seed, ties=True) for seed in range(MORE)],
    )
    def test_more_queries(spark, sql):
        spark.conf.set("spark.sql.ansi.enabled", "true")
        asked = opened(ROWS, limits={"max_rows": 5})
        try:
            plans = plans_of(asked, sql, epsilon=1)
        except rt.QueryError:
            pytest.skip("refused")
        for plan in plans:
            assert_engines_agree(asked, plan)
