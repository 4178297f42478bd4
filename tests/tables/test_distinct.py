"""COUNT(DISTINCT x) of values that people share, and of people who meet a condition."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import reference
from tables_kit import in_sql, plan_of, spent, table, totals_of, values

import reticent as rt

SQL = "SELECT COUNT(DISTINCT x) AS n FROM t"


@pytest.mark.parametrize("changes", [{}, {"limits": {}}, {"one_row_per_person": True}])
def test_a_value_counts_once_in_each_group_however_many_hold_it(changes):
    data = {"p": [1, 1, 2, 2, 3, 3], "g": list("aaabba"), "x": [0.0, -0.0, 0.0, 0.0, 500, None]}
    sql = "SELECT g, COUNT(DISTINCT x), COUNT(x) FROM t GROUP BY g"
    assert values(table(data, **changes), sql) == [("a", 1, 3), ("b", 2, 2)]


def test_people_count_only_where_a_row_of_theirs_has_a_value():
    asked = table({"p": [1, 1, 2, 3], "g": list("aaab"), "x": [9, 1, 1, 1]})
    sql = "SELECT g, COUNT(DISTINCT CASE WHEN x > 5 THEN p END) FROM t GROUP BY g"
    assert values(asked, sql) == [("a", 1), ("b", 0)]
    with in_sql():
        assert values(asked, sql) == [("a", 1), ("b", 0)]


def test_the_interval_takes_in_what_a_limit_took_off():
    asked = table({"p": [1] * 40 + [2], "x": [*range(40), 0]})
    (row,) = asked.query(SQL, epsilon=1e12).rows
    assert (row["n"], row["n_high"]) == (5, 40)  # one in full, and 39 for a tenth each


def test_keys_bound_the_noise_and_the_answer():
    asked = table({"p": [1, 1, 1], "g": ["a", "b", "z"]}, limits={"max_rows": 50})
    sql = "SELECT COUNT(DISTINCT g) AS n FROM t"
    assert asked.plan(sql, epsilon=1)["errors"]["n"]["margin"] == pytest.approx(2 * math.log(20))
    assert values(asked, sql) == [(2,)]
    assert set(asked.query(sql, epsilon=1e-3).rows[0].values()) <= {0, 1, 2}


def test_a_sample_is_refused_for_free():
    with pytest.raises(rt.QueryError, match="Drop --sample"):
        (asked := table()).query(SQL, epsilon=1, sample=0.5)
    assert spent(asked) == 0


def reference_totals(plan, holdings):
    rows = [{"p": p, "g": "a", "x": float(x)} for p, held in enumerate(holdings) for x in held]
    return rows, np.array(reference.totals(plan, rows)[0]["distinct"], dtype=object)


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
@pytest.mark.parametrize("layered", [True, False])
def test_one_more_holder_moves_the_layers_past_the_bound_but_within_the_sensitivity(noise, layered):
    plan = plan_of(table(), SQL, epsilon=1, delta=1e-6, noise=noise)
    plan, rng, moves = replace(plan, layered=layered), np.random.default_rng(0), []
    for _ in range(200):
        sizes = rng.choice([1, 4, 5, 12, 13, 40], rng.integers(2, 4))
        holdings = [rng.choice(max(sizes) + 1, size, replace=False) for size in sizes]
        (_, before), (rows, after) = (reference_totals(plan, h) for h in (holdings[:-1], holdings))
        moves.append(sum(abs(after - before) ** plan.noise.power))
    assert totals_of(table(pa.Table.from_pylist(rows)), plan) == [{"distinct": list(after)}]
    assert max(moves) <= plan.sensitivity(0)
    assert (max(moves) > plan.bounds[0]) == layered
