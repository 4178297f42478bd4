"""Keys chosen from the rows: what shows, what never does, and what it costs."""

import math
from datetime import date
from fractions import Fraction

import mpmath
import numpy as np
import pyarrow as pa
import pytest
from checks import rate_between
from scipy import stats
from tables_kit import TIERS, plan_of, run_of, spent, table, values

import reticent as rt
from reticent._tables.measure.private_keys import choose_keys, key_sigma, key_threshold

pytestmark = pytest.mark.usefixtures("seeded")

FULL = 2**30
COLUMNS = {"w": {"type": "text"}, "n": {"type": "number"}, "g": {"keys": ["b", "a"]}}
BY_WORD = "SELECT w, COUNT(*) FROM t GROUP BY w"


def test_common_keys_show_in_order_and_a_key_of_one_person_does_not():
    data = {
        "p": range(8),
        "w": ["y", "y", "x", "x", "x", "mine", None, None],
        "g": list("aaabbaaa"),
    }
    opened = table(data, columns=COLUMNS)
    assert values(opened, BY_WORD, delta=1e-9) == [("x", 3), ("y", 2), (None, 3)]
    crossed = values(opened, "SELECT g, w, COUNT(*) FROM t GROUP BY g, w", delta=1e-9)
    assert crossed == [("b", "x", 2), ("b", "y", 0), ("a", "x", 1), ("a", "y", 2), ("a", None, 3)]


def test_numbers_and_dates_are_keys_and_zero_has_one_spelling():
    cells = [-0.0, -0.0, 1.5, 1.5, math.inf, math.inf, math.nan, math.nan]
    data = {"p": range(8), "n": cells, "d": [date(2024, 2, 9), date(2024, 2, 20)] * 4}
    opened = table(data, columns=COLUMNS | {"d": {"type": "date"}})
    assert (
        str(values(opened, "SELECT n, COUNT(*) FROM t GROUP BY n", delta=1e-9))
        == "[(0.0, 2), (1.5, 2), (None, 4)]"
    )
    months = "SELECT DATE_TRUNC('month', d), COUNT(*) FROM t GROUP BY 1"
    assert values(opened, months, delta=1e-9) == [("2024-02-01", 8)]


def test_no_key_at_all_is_an_empty_answer_that_is_still_charged():
    opened = table(
        {"p": [1], "w": ["mine"], "x": [1]}, limits={}, columns=COLUMNS | {"x": {"bounds": [0, 1]}}
    )
    items = "w, MEDIAN(x), MODE(x > 0), STDDEV(x), COUNT(DISTINCT p) AS n"
    sql = f"SELECT {items} FROM t GROUP BY w ORDER BY n"
    release = opened.query(sql, epsilon=1, delta=1e-9, check_limits=True)
    assert (release.rows, release.to_arrow().schema.field("w").type) == ([], pa.string())
    assert release.receipt["paid"]["everyone"] == {"epsilon": 1, "delta": 1e-9}


def test_one_person_with_a_million_keys_gives_a_unit_of_weight_to_a_hundred():
    opened = table({"p": np.ones(10**6, dtype=int), "n": np.arange(10**6)}, columns=COLUMNS)
    plan = plan_of(opened, "SELECT COUNT(*) FROM t GROUP BY n", epsilon=1, delta=1e-6)
    with run_of(opened, plan) as run:
        keys, totals = run.key_totals(100)
    assert totals.tolist() == [FULL // 10] * 100
    assert np.ptp(keys[0].to_numpy()) > 1000  # by a hash, and not the first hundred


def test_which_keys_a_row_keeps_does_not_depend_on_the_rows_before_it():
    lookup = {"g": ["a"] * 300, "n": range(300)}
    tables = {"l": {"public": True, "columns": {"g": {"type": "text"}, "n": {"type": "number"}}}}
    found = []
    for others in 0, 3:
        data = {"t": {"g": ["b"] * others + ["a"], "x": [1] * (others + 1)}, "l": lookup}
        columns = {"g": {"type": "text"}, "x": {"type": "number"}}
        opened = table(data, frames=True, one_row_per_person=True, tables=tables, columns=columns)
        sql = "SELECT COUNT(*) FROM t JOIN l USING (g) GROUP BY n + x"
        with run_of(opened, plan_of(opened, sql, epsilon=1, delta=1e-6)) as run:
            found.append(run.key_totals(100)[0])
    assert found[0] == found[1]
    assert found[0].num_rows == 100


@pytest.mark.parametrize("epsilon", [0.01, 1, 30, 1000])
@pytest.mark.parametrize("delta", [1e-3, 1e-18])
def test_the_threshold_covers_every_number_of_keys_and_is_not_wasteful(epsilon, delta):
    plan = plan_of(
        table({"p": [1], "w": ["a"]}, columns=COLUMNS), BY_WORD, epsilon=epsilon, delta=delta
    )
    sigma, threshold = mpmath.mpmathify(key_sigma(plan)), key_threshold(plan)
    worst = max(k * mpmath.ncdf((FULL / mpmath.sqrt(k) - threshold) / sigma) for k in range(1, 101))
    assert 0.99 * delta / 2 < worst <= delta / 2 == plan.key_delta * 1.0


def test_keys_pass_at_the_rate_of_the_noise_that_was_paid_for():
    plan = plan_of(table({"p": [1], "w": ["a"]}, columns=COLUMNS), BY_WORD, epsilon=1, delta=2e-6)
    sigma, trials = 4.22468 * math.sqrt(3) * FULL, 20_000  # the published sigma, at a third
    totals = np.full(trials, key_threshold(plan) - int(sigma))
    passed = choose_keys(plan, pa.table({"k0": np.arange(trials)}), totals).num_rows
    assert rate_between(passed, trials, stats.norm.sf(1))
    assert not any(rate_between(passed, trials, stats.norm.sf(z)) for z in (1.3, 1 / 1.3))


def test_private_keys_need_delta_and_say_so():
    opened = table({"p": [1], "w": ["a"]}, columns=COLUMNS)
    with pytest.raises(rt.QueryError, match="needs delta"):
        opened.query(BY_WORD, epsilon=1)
    with pytest.raises(rt.QueryError, match="Gaussian"):
        opened.query(BY_WORD, epsilon=1, delta=1e-6, noise="laplace")
    assert spent(opened) == 0
    assert "Keys come from the rows" in " ".join(
        opened.plan(BY_WORD, epsilon=1, delta=1e-6)["notes"]
    )


def test_tiers_count_alike_or_not_at_all():
    data = {"p": [1], "w": ["a"], "x": [1], "consent": ["strict"]}
    opened = table(data, budget=TIERS, columns=COLUMNS | {"x": {"bounds": [0, 1]}})
    sql = "SELECT w, AVG(x) FROM t GROUP BY w"
    plan = plan_of(opened, sql, share=0.1)
    assert (plan.method, list(plan.weights.values())) == ("threshold", [0, FULL, FULL])
    assert [cost.delta for cost in plan.paid.values()] == [0, Fraction("1e-4"), Fraction("1e-4")]
    with pytest.raises(rt.QueryError, match="affine"):
        opened.plan(sql, share=0.1, method="affine")
