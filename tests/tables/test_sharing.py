"""A release as a list of steps, and queries that share totals and limits."""

import random
from fractions import Fraction
from unittest.mock import patch

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from checks import assert_scale, normal_cdf
from tables_kit import HUGE, TIERS, plan_of, run_of, spent, table

from reticent._tables.measure import auto_limits, people_count, steps
from reticent._tables.plan.steps import Action, steps_of

COLUMNS = {
    "x": {"bounds": [0, 100]},
    "y": {"bounds": [-5, 20]},
    "g": {"keys": ["a", "b"]},
    "k": {"keys": [1, 2]},
    "h": {"type": "text"},
}
ZCDP = {"epsilon": 1e3, "delta": 1e-3, "composition": "zcdp"}
COUNT, BY_G = "SELECT COUNT(*) AS n FROM t", "SELECT g, COUNT(*) AS n FROM t GROUP BY g"


def rows(people=300, each=3):
    draw, size = np.random.default_rng(1), people * each
    return pa.table(
        {
            "p": np.repeat(np.arange(people), each),
            "x": pa.array(draw.integers(0, 100, size), mask=draw.random(size) < 0.2),
            "y": draw.integers(-5, 20, size),
            "g": draw.choice(np.array(["a", "b", None]), size),
            "k": draw.integers(1, 3, size),
            "h": draw.choice(["u", "v"], size),
            "consent": ["standard"] * size,
        }
    )


def is_shared(receipt):
    return any("Measured together" in note for note in receipt["notes"])


def test_the_dry_run_asks_the_engine_for_what_the_run_does_in_the_order_of_the_steps():
    opened = table(rows(), columns=COLUMNS, limits={})
    sql = "SELECT h, COUNT(*), MEDIAN(x), MODE(k) FROM t GROUP BY h"
    plan = plan_of(opened, sql, epsilon=1, delta=1e-6, check_limits=True)
    assert [step.action for step in steps_of(plan)] == [
        Action.CHOOSE_KEYS, Action.CHOOSE_LIMITS, Action.MEASURE, Action.PICK, Action.PICK,
        Action.CHECK_LIMITS,
    ]  # fmt: skip
    assert sum(step.share for step in steps_of(plan)) == 1
    names = ["key_totals", "use_keys", "people_above", "totals", "histogram", "clipping_loss"]
    for walk in steps.dry_run, steps.take_steps:
        with run_of(opened, plan) as run, patch.object(run, "_people", wraps=run._people) as spy:
            walk(run)
        assert list(dict.fromkeys(name for name, _, _ in spy.method_calls)) == names


@pytest.mark.parametrize("limits", [{"max_rows": 3}, {}])
def test_merged_queries_give_what_plain_sql_does(limits):
    where = "FROM t WHERE y > 0 AND (g = 'a' OR k = 1)"
    turned = "FROM t WHERE (g = 'a' OR k = 1) AND y > 0"
    asked = {
        "finest": f"SELECT g, k, COUNT(*) AS n, AVG(x) AS v {where} GROUP BY g, k",
        "turned": f"SELECT k, g, SUM(x) AS v, COUNT(*) AS n {turned} GROUP BY k, g",
        "by k": f"SELECT k, COUNT(*) AS n, VARIANCE(x) AS v {where} GROUP BY k",
        "by g": f"SELECT g, COUNT(*) AS n, AVG(x) AS v {where} GROUP BY ROLLUP (g)",
        "total": f"SELECT COUNT(*) AS n, SUM(x) / COUNT(*) AS v {where}",
    }
    weights = {
        name: {"sql": sql, "weight": 9 if name == "finest" else 1} for name, sql in asked.items()
    }
    t = rows()
    release = table(t, columns=COLUMNS, limits=limits).query(weights, epsilon=HUGE)
    for name, part in release.parts.items():
        exact = duckdb.from_arrow(t).query("t", asked[name]).to_arrow_table().to_pylist()
        found, wanted = (
            sorted((str(r.get("g")), r.get("k"), r["n"], round(float(r["v"]), 3)) for r in each)
            for each in (part.rows, exact)
        )
        assert found == wanted
        assert is_shared(part.receipt)


def test_rows_under_a_hidden_null_key_still_count_in_a_coarser_query():
    """Twelve rows are too few to show. The noise is set to zero."""
    data = {"p": range(12), "g": pa.array([None] * 12, pa.string())}
    opened = table(data, one_row_per_person=True, budget=ZCDP)
    asked = {"all": COUNT, "by g": {"sql": BY_G, "weight": 3}}
    with patch.object(type(plan_of(opened, COUNT, rho=1).noise), "draw") as draw:
        draw.side_effect = lambda scale, count: np.zeros(count, int)
        parts = opened.query(asked, rho=0.02).parts
    assert [row["g"] for row in parts["by g"].rows] == ["a", "b"]
    assert is_shared(parts["all"].receipt)
    assert parts["all"].rows[0]["n"] == 12


def test_shared_totals_have_the_noise_of_their_added_shares_and_say_so():
    columns = COLUMNS | {"k": {"keys": range(10_000)}, "x": {"bounds": [0, 1]}}
    opened = table(rows(1, 1).slice(1), one_row_per_person=True, columns=columns, budget=ZCDP)
    asked = {
        "fine": {"sql": "SELECT SUM(x) AS s FROM t GROUP BY g, k", "weight": 3},
        "coarse": "SELECT SUM(x) AS s FROM t GROUP BY k",
    }
    planned, parts = opened.plan(asked, rho=0.02)["parts"], opened.query(asked, rho=0.02).parts
    for name, deviation in ("fine", 5), ("coarse", 5 * 3**0.5):
        found = parts[name].to_pandas()
        assert_scale(found.s, normal_cdf, deviation)
        assert planned[name]["errors"]["s"]["margin"] == pytest.approx(1.96 * deviation, rel=1e-3)
        assert np.allclose(found.s_high, np.maximum(found.s + 1.96 * deviation, 0), atol=0.01)


AGGREGATES = [
    "COUNT(*)", "COUNT(*)", "COUNT(x)", "SUM(x)", "AVG(x)", "AVG(x)", "AVG(y)", "SUM(y)",
    "VARIANCE(x)", "MEDIAN(x)",
]  # fmt: skip


@pytest.mark.parametrize("unit", ["epsilon", "rho"])
def test_no_margin_in_a_file_exceeds_that_of_its_query_alone_at_its_share(unit):
    draw, gains = random.Random(unit), 0
    people = [
        {"one_row_per_person": True},
        {},
        {"limits": {"max_rows": 4, "max_rows_per_group": 2}},
    ]
    for _ in range(12):
        opened = table(rows(1), columns=COLUMNS, budget=ZCDP, **draw.choice(people))
        options, asked = draw.choice([{}, {}, {"sample": 0.5}, {"check_limits": True}]), {}
        usual = draw.sample(AGGREGATES, 3)
        for name in "abcde":
            items = [f"{e} AS v{at}" for at, e in enumerate(draw.sample(usual, draw.randint(1, 2)))]
            by = draw.choice(["", "", " GROUP BY g", " GROUP BY g, k", " GROUP BY k, g"])
            sql = f"SELECT {', '.join(items)} FROM t{by}"
            asked[name] = {"sql": sql, "weight": draw.choice([1, 1, 2, 5])}
        whole = sum(each["weight"] for each in asked.values())
        with patch("reticent._tables.release.runner.dry_run"):
            planned = opened.plan(asked, **{unit: whole}, **options)["parts"]
            for name, each in asked.items():
                alone = opened.plan(each["sql"], **{unit: each["weight"]}, **options)["errors"]
                for column, error in planned[name]["errors"].items():
                    assert error["margin"] <= alone[column]["margin"] * (1 + 1e-6), asked
                    gains += error["margin"] < 0.9 * alone[column]["margin"]
    assert gains >= 10


def test_nobody_is_scaled_down_for_the_sake_of_another_query():
    """One person has 40 rows, whose sum fits the limit of 4 rows. Only 4 have a value for y."""
    data = {"p": [1] * 40, "x": [5] * 40, "y": [10] * 4 + [None] * 36}
    asked = {
        "mean": "SELECT COUNT(*), AVG(x) FROM t",
        "sum": "SELECT SUM(x) AS v FROM t",
        "all": "SELECT COUNT(*), COUNT(y) FROM t",
        "some": "SELECT COUNT(y) AS v FROM t",
    }
    parts = table(data, columns=COLUMNS).query(asked, epsilon=HUGE).parts
    assert [round(parts[name].rows[0]["v"]) for name in ("sum", "some")] == [200, 4]


def test_sharing_changes_no_tiers_charge_or_method():
    opened = table(budget=TIERS)
    mean = "SELECT AVG(x) FROM t"
    asked = {"count": "SELECT COUNT(x) FROM t", "mean": mean, "again": mean}
    planned = opened.plan(asked, share=0.01, noise="laplace")
    assert [is_shared(part) for part in planned["parts"].values()] == [False, True, True]
    with patch("reticent._tables.release.sharing._families", return_value=[]):
        apart = opened.plan(asked, share=0.01, noise="laplace")
    assert planned["paid"] == apart["paid"]
    for name in asked:
        assert all(
            planned["parts"][name][k] == apart["parts"][name][k] for k in ("method", "weights")
        )


def test_queries_by_the_same_private_keys_choose_them_once():
    asked = dict.fromkeys("ab", "SELECT h, COUNT(*) AS n FROM t GROUP BY h")
    opened = table(rows(), columns=COLUMNS)
    both, alone = (opened.plan(each, epsilon=1, delta=1e-6) for each in (asked, asked["a"]))
    assert both["paid"] == alone["paid"]
    assert set(alone["notes"]) < set(both["parts"]["b"]["notes"])  # with the keys' threshold
    parts = opened.query(asked, epsilon=100, delta=1e-6).parts
    assert parts["a"].rows == parts["b"].rows != []


@pytest.mark.usefixtures("seeded")  # noise that passes for heavy people widens later plans
def test_each_receipt_names_its_own_aggregates_and_later_plans_use_their_limits():
    opened = table(rows(), columns=COLUMNS, limits={}, budget=ZCDP | {"epsilon": 1e6})
    asked = {
        "by g": {"sql": "SELECT g, COUNT(*) AS n, AVG(x) FROM t GROUP BY g", "weight": 9},
        "total": "SELECT COUNT(*) AS n, SUM(x) AS s FROM t",
    }
    for options in {"rho": 100}, {"epsilon": 20}:
        parts = opened.query(asked, **options, check_limits=True).parts
        first, second = (part.receipt for part in parts.values())
        assert is_shared(first) and is_shared(second)  # noqa: PT018
        assert [*first["limits"]["chosen"]] == ["COUNT(*)", "AVG(x)"]
        assert [*second["limits"]["chosen"]] == ["COUNT(*)", "SUM(x)"]
        assert not any("SUM" in str(each) for each in [*first["notes"], *first["cut_off"]])
        for name, planned in opened.plan(asked, **options, check_limits=True)["parts"].items():
            row = parts[name].rows[0]
            half = (row["n_high"] - row["n_low"]) / 2
            assert half / 4 - 1 < planned["errors"]["n"]["margin"] < half * 4 + 1


@pytest.mark.usefixtures("seeded")  # a hint of people over the limit would widen each by itself
def test_measurements_of_one_statement_that_are_merged_share_their_noise():
    sql = f"SELECT a.n - b.n AS gap, a.n + b.n AS two, a.n FROM ({COUNT}) a, ({COUNT}) b"
    sql = sql.replace("FROM t", "FROM t WHERE x > 9")
    (row,) = table(rows(3000)).query(sql, epsilon=0.1).rows
    assert (row["gap"], row["gap_low"], row["gap_high"]) == (0, 0, 0)
    assert row["two_high"] - row["two"] == pytest.approx(2 * (row["n_high"] - row["n"]), rel=0.1)


@pytest.mark.parametrize(
    "asked",
    [
        {"a": BY_G, "b": "SELECT k, COUNT(*) AS n FROM t GROUP BY k", "c": "SELECT SUM(x) FROM t"},
        f"SELECT g, COUNT(*) / ({COUNT}) AS part FROM t GROUP BY g",
    ],
)
def test_the_people_are_counted_once_and_the_shares_still_add_up(asked):
    opened, plans, real = table(rows(), columns=COLUMNS, limits={}), [], steps.add_noise
    with (
        patch.object(people_count, "_count", wraps=people_count._count) as count,
        patch.object(auto_limits, "choose", wraps=auto_limits.choose) as choose,
        patch.object(steps, "add_noise", lambda *run: plans.append(run[0]) or real(*run)),
    ):
        opened.query(asked, epsilon=30)
    assert (count.call_count, choose.call_count) == (1, len(plans) - 1)
    assert plans[0].rows_each(0) == plans[1].rows_each(0)
    measuring = sum(plan.total_share(0) for plan in plans)
    assert count.call_args.args[2] < 1 - measuring < Fraction(1, 3)
    assert (sum(plan.taken() for plan in plans), spent(opened)) == (1, 30)


def test_people_who_are_too_few_for_each_query_are_enough_for_the_file():
    keys = {f"c{at}": {"keys": range(5)} for at in range(30)}
    data = {"p": range(900)} | {name: [0] * 900 for name in keys}
    opened = table(data, columns=keys, limits={})
    asked = {name: f"SELECT {name}, COUNT(*) FROM t GROUP BY {name}" for name in keys}

    def too_few(receipt):
        return any("too few" in note for note in receipt["notes"])

    with patch.object(people_count, "add", lambda exact, noise: exact):
        assert too_few(opened.query(asked["c0"], epsilon=Fraction(1, 30)).receipt)
        assert not any(too_few(e.receipt) for e in opened.query(asked, epsilon=1).parts.values())
