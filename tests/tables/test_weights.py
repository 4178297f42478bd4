"""Survey weights, and sums of a person's own sums: both have rows far lighter than their bounds."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import reference
from tables_kit import HUGE, TIERS, in_sql, plan_of, table, totals_of, values

import reticent as rt

COLUMNS = {"x": {"bounds": [-20, 100]}, "g": {"keys": ["a", "b"]}, "w": {"bounds": [0, 2000]}}
pytestmark = pytest.mark.usefixtures("seeded")
ONE_EACH = {"one_row_per_person": True}


def simulated(size, seed=0):
    rng = np.random.default_rng(seed)
    weights = np.rint(rng.lognormal(4.4, 0.6, size))
    return {
        "p": rng.integers(0, size // 3, size),
        "g": rng.choice(["a", "b"], size),
        "x": pa.array(np.rint(rng.normal(weights / 5, 20)), mask=rng.random(size) < 0.1),
        "w": pa.array(weights, mask=rng.random(size) < 0.05),
    }


def survey(data, **changes):
    return table(data, **{"weight": "w", "columns": COLUMNS, "limits": {}} | changes)


def repeated(data, sql):
    """Plain SQL, on each row as many times as its weight says."""
    db = duckdb.connect()
    db.register("given", pa.table(data))
    db.execute(
        "CREATE TABLE t AS SELECT g, CASE WHEN x IS NOT NULL THEN least(greatest(x, -20), 100) END "
        "AS x, unnest(range(least(coalesce(w, 0), 2000)::INT)) FROM given"
    )
    return db.sql(sql).fetchall()


@pytest.mark.parametrize(
    ("changes", "options"),
    [(ONE_EACH, {}), (ONE_EACH, {"max_rows": 1}), ({}, {"delta": 1e-6, "noise": "gaussian"})],
)
def test_a_row_counts_as_often_as_its_weight_says(changes, options):
    data = simulated(300)
    data["w"] = pa.array([1e6, -5, *data["w"].to_pylist()[2:]])
    sql = (
        "SELECT COUNT(*), COUNT(x), SUM(x), AVG(x), VARIANCE(x), SUM(-x) AS s, SUM(x) / COUNT(*), "
        "QUANTILE_DISC(x, 0.3), MODE((x > 20)::INT) FROM t GROUP BY g ORDER BY g"
    )
    found = values(survey(data, **changes), sql, epsilon=1e20, **options)
    assert found == [pytest.approx(row, rel=1e-5, abs=1e-4) for row in repeated(data, sql)]


@pytest.mark.parametrize(("weights", "median"), [([1, 1, 2], 2), ([1, 1, 2.5], 9), ([5, 0, 4], 1)])
def test_a_median_is_the_first_value_with_half_the_weight(weights, median):
    asked = survey({"x": [1, 2, 9], "w": weights}, **ONE_EACH)
    assert values(asked, "SELECT MEDIAN(x), MAX(x) FROM t") == [(median, 9)]


def test_counts_are_integers_if_the_weights_are_and_subtotals_add_up():
    data = {"g": ["a", "b", None, "a"], "w": [3, 40, 500, 1]}
    whole = COLUMNS | {"w": {"type": "integer", "bounds": [0, 2000]}}
    asked = survey(data, columns=whole, **ONE_EACH)
    found = asked.query("SELECT g, COUNT(*) AS n FROM t GROUP BY ROLLUP (g)", epsilon=HUGE)
    assert sorted(found.to_arrow()["n"].to_pylist()) == [4, 40, 500, 544]
    assert found.to_arrow()["n"].type == pa.int64()
    assert values(asked, "SELECT COUNT(*) FROM t", weighted=False) == [(4,)]


def test_a_person_has_their_own_weight_in_a_subquery_and_in_a_count_of_people():
    asked = survey({"p": [1, 1, 2], "x": [10, 20, 5], "w": [7.0, 7.0, 100.0]})
    assert values(asked, "SELECT COUNT(DISTINCT p), COUNT(DISTINCT x) FROM t") == [(107, 3)]
    sql = "SELECT SUM(LEAST(v, 20000)), COUNT(*) FROM (SELECT SUM(x) AS v FROM t GROUP BY p)"
    assert values(asked, sql) == [(7 * 30 + 100 * 5, 107)]


def test_the_receipt_says_what_is_weighted_and_what_intervals_leave_out():
    asked = survey(simulated(30), **ONE_EACH)
    notes = " ".join(asked.query("SELECT AVG(x), MIN(x) FROM t", epsilon=HUGE).receipt["notes"])
    assert "weighted by w, clamped to 0..2000, but for MIN(x)" in notes
    assert "survey's own sampling error" in notes


def test_one_measure_gives_a_count_a_sum_and_a_mean():
    sql = "SELECT COUNT(*), COUNT(x), SUM(x), AVG(x) FROM t"
    assert len(plan_of(survey(simulated(30), **ONE_EACH), sql, epsilon=1).measures) == 1


def test_a_plan_assumes_the_largest_weight_until_a_limit_is_chosen():
    asked, sql = survey(simulated(9000), **ONE_EACH), "SELECT COUNT(*) AS n FROM t"
    fixed, unknown = (asked.plan(sql, epsilon=1, max_rows=m)["errors"]["n"] for m in (1, None))
    assert fixed["margin"] == pytest.approx(2000 * np.log(20), rel=1e-3)
    assert unknown["margin"] == pytest.approx(fixed["margin"] / 0.9)
    chosen = asked.query(sql, epsilon=1).receipt["limits"]
    expected = chosen["chosen"]["COUNT(*)"] * chosen["widening"]["COUNT(*)"]
    margin = asked.plan(sql, epsilon=1)["errors"]["n"]["margin"]
    assert margin == pytest.approx(unknown["margin"] * min(expected / 2000, 1), rel=1e-3)


def test_too_few_people_to_choose_a_limit_fall_back_on_the_bound():
    found = survey(simulated(3), **ONE_EACH).query("SELECT COUNT(*) AS n FROM t", epsilon=1)
    assert found.receipt["limits"]["chosen"] == {"COUNT(*)": 2000}
    assert np.isfinite(found.rows[0]["n_high"])


def test_the_check_of_the_limits_counts_in_weight():
    asked = survey({"p": [1, 1, 1], "x": [150, 0, 0], "w": [1000.0] * 3})
    options = {"epsilon": HUGE, "max_rows": 1, "check_limits": True}
    figures = asked.query("SELECT AVG(x) FROM t", **options).receipt["cut_off"]
    assert [(each["cause"], each["unit"], round(each["amount"])) for each in figures] == [
        ("scaling", "weight", 1000),
        ("clamping", "value", 50 * 1000),
    ]


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
@pytest.mark.parametrize(
    "items", ["COUNT(*), VARIANCE(x)", "SUM(x), COUNT(DISTINCT CASE WHEN x > 9 THEN p END)"]
)
def test_scaled_people_give_the_references_totals_both_ways(noise, items):
    data = simulated(200) | {"consent": np.resize(["strict", "public", "public"], 200)}
    columns = COLUMNS | {"w": {"bounds": [10.5, 130.3]}}
    asked = survey(data, budget=TIERS, columns=columns, limits={"max_rows": 2})
    plan = plan_of(asked, f"SELECT {items} FROM t GROUP BY g", share=0.1, noise=noise)
    expected = reference.totals(plan, pa.table(data).to_pylist())
    assert totals_of(asked, plan) == expected
    with in_sql():
        assert totals_of(asked, plan) == expected


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [({"max_rows": 1}, 0.933, 0.967), ({}, 0.92, 1), ({"sample": 0.5}, 0.92, 1)],
)
def test_intervals_hold_the_weighted_answer(options, least, most):
    """In 5,000 groups, 0.017 is 5.5 deviations of a rate of 0.95: a false alarm in 1e7 runs.

    Noise that is 30% off gives 0.90 or 0.986 at the fixed limit.
    """
    rng, groups = np.random.default_rng(1), 5000
    g = np.arange(40 * groups) % groups
    w = np.minimum(rng.lognormal(4.4, 0.7, g.size), 2000)
    x = np.minimum(w / 10 * rng.lognormal(0, 0.5, g.size), 100)  # the heavy differ from the rest
    columns = COLUMNS | {"g": {"keys": range(groups)}}
    asked = survey({"g": g, "w": w, "x": x}, columns=columns, **ONE_EACH)
    sql = "SELECT g, COUNT(*) AS n, AVG(x) AS m FROM t GROUP BY g"
    found, n = asked.query(sql, epsilon=4, **options).to_arrow()[:groups], np.bincount(g, w)
    for name, truth in ("n", n), ("m", np.bincount(g, w * x) / n):
        low, high = (found[name + end].to_numpy() for end in ("_low", "_high"))
        held = np.mean((low <= truth) & (truth <= high))
        assert least <= held <= (most if name == "n" else 1), name


def test_a_sampled_median_allows_for_the_weights_that_it_left_out():
    data = simulated(3000)
    sql = "SELECT QUANTILE_DISC(x, 0.5) AS m FROM t"
    (row,) = survey(data, **ONE_EACH).query(sql, epsilon=1e4, sample=0.3).rows
    assert row["m_low"] < repeated(data, sql)[0][0] < row["m_high"] < row["m_low"] + 30


# A person's own count or sum

SPENT = "FROM (SELECT SUM(x) AS v, COUNT(*) AS k FROM t GROUP BY p)"
ORDERS = {"p": [1] * 9 + [2, 2, 3], "x": [100.0] * 9 + [0.25, 7, 31]}


@pytest.mark.parametrize("limits", [{}, {"max_rows": 9, "max_rows_per_group": 1}])
def test_sums_and_means_of_peoples_sums_are_exact(limits):
    sql = f"SELECT SUM(v), AVG(v), AVG(k), SUM(k * k), COUNT(*), STDDEV(LEAST(k, 3)) {SPENT}"
    asked = table(ORDERS, limits=limits)
    assert values(asked, sql, epsilon=1e20) == [(938.25, 312.75, 4, 86, 3, 1)]
    with in_sql():
        assert values(asked, sql, epsilon=1e20) == [(938.25, 312.75, 4, 86, 3, 1)]


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
def test_a_declared_limit_bounds_a_persons_sum_and_leaves_their_count_at_one(noise):
    asked = table(ORDERS, limits={"max_rows": 3, "max_rows_per_group": 1})
    sql, options = f"SELECT COUNT(*) AS n, SUM(v) AS v {SPENT}", {"noise": noise, "delta": 1e-6}
    plan = plan_of(asked, sql, epsilon=1, **options)
    assert [plan.rows_each(at) for at in plan.answered_by] == pytest.approx([1, 3])
    (row,) = asked.query(sql, epsilon=1e20, **options).rows
    assert (row["n"], row["v"]) == (3, pytest.approx(338.25, abs=0.1))
    assert row["v_high"] == pytest.approx(938.25, abs=0.1)


@pytest.mark.parametrize(
    ("sql", "high", "message"),
    [
        (f"SELECT STDDEV(v) {SPENT}", 2000, r"LEAST\(x, high\)"),
        (f"SELECT AVG(v) {SPENT}", 2000, r"LEAST\(x, high\)"),
        ("SELECT COUNT(*) FROM t", 1e-300, "Rescale"),
    ],
)
def test_what_the_grid_cannot_hold_is_refused(sql, high, message):
    asked = survey(simulated(9), columns=COLUMNS | {"w": {"bounds": [0, high]}})
    with pytest.raises(rt.QueryError, match=message):
        asked.query(sql, epsilon=1)
