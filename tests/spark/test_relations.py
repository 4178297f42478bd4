"""Every relation, call and frame gives the same exact totals on Spark as on DuckDB.

Set SPARK_CASES=20 to add every query of `BEFORE_THE_NOISE`, and so many generated ones.
"""

import os

import numpy as np
import pytest
import random_relations
from clinic import opened
from relational_queries import BEFORE_THE_NOISE, EVERY_NODE
from spark_kit import as_lists, run_on_spark
from tables.test_generated_relations import awkward, plans_of, sources
from tables_kit import plan_of, table, totals_of

import reticent as rt

MORE = int(os.environ.get("SPARK_CASES", "0"))
ROWS = sources(awkward([*map(str, range(1, 13)), "text"], 6, 1))


def assert_engines_agree(asked, plan):
    with run_on_spark(asked, plan) as run:
        found = as_lists(run.totals(plan))
    assert found == totals_of(asked, plan)
    return found


@pytest.mark.parametrize("name", EVERY_NODE)
def test_awkward_rows(spark, name):
    spark.conf.set("spark.sql.ansi.enabled", "true")  # in which more can fail
    asked = opened(ROWS, limits={"max_rows": 5})
    found = assert_engines_agree(asked, plan_of(asked, EVERY_NODE[name], epsilon=1))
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
