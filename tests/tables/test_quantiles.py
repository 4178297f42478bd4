"""Quantiles, extremes and modes in SQL. Their samplers have test_tick_laws.py."""

import math

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from checks import rate_between
from tables_kit import HUGE, table, values

from reticent import QueryError

pytestmark = pytest.mark.usefixtures("seeded")


def people(x, **more):
    """Each further column is its values and its section of the policy."""
    data = {"x": x} | {name: cells for name, (cells, _) in more.items()}
    columns = {"x": {"bounds": [0, 100]}} | {name: told for name, (_, told) in more.items()}
    return table(data, one_row_per_person=True, columns=columns)


def test_with_little_noise_quantiles_are_numpys():
    x = np.round(np.random.default_rng(0).uniform(0, 100, 1001), 2)
    sql = "SELECT MEDIAN(x), QUANTILE(x, 0.1), QUANTILE(x, 0.999), QUANTILE_DISC(x, 0.25) FROM t"
    (row,) = people(x).query(sql, epsilon=HUGE).rows
    assert list(row)[::3] == ["median_x", "quantile_x_10", "quantile_x_99.9", "quantile_x_25"]
    expected = np.quantile(x, [0.5, 0.1, 0.999, 0.25], method="inverted_cdf")
    assert list(row.values())[::3] == expected.tolist()


def test_a_quantile_where_most_values_tie_is_the_tie():
    x = np.concatenate([np.full(8000, 37.5), np.linspace(0, 100, 2000)])
    (row,) = people(x).query("SELECT MEDIAN(x) AS m FROM t", epsilon=1).rows
    # All other ticks together are under 2^43 / exp(3000) times as likely.
    assert row["m_low"] <= row["m"] == 37.5 <= row["m_high"]


@pytest.mark.parametrize("bounds", [(-5, -1), (1e9, 1e9 + 1), (0, 1e-9), (-1e38, 1e38)])
def test_quantiles_within_awkward_bounds(bounds):
    x = np.linspace(*bounds, 101)
    opened = table({"x": x}, one_row_per_person=True, columns={"x": {"bounds": bounds}})
    (row,) = opened.query("SELECT MEDIAN(x) AS m FROM t", epsilon=HUGE).rows
    assert abs(row["m"] - x[50]) <= (bounds[1] - bounds[0]) * 1e-5
    assert bounds[0] <= row["m_low"] <= x[50] <= row["m_high"] <= bounds[1]


def test_several_quantiles_stay_in_order_even_when_all_is_noise():
    opened = people([50.0], k=([1], {"keys": range(300)}))
    sql = "SELECT QUANTILE(x, 0.9) c, QUANTILE(x, 0.1) a, MEDIAN(x) b FROM t GROUP BY k"
    for row in opened.query(sql, epsilon=1e-6).rows:
        assert 0 <= row["a_low"] <= row["a"] <= row["b"] <= row["c"] <= row["c_high"] <= 100


def grouped(samples, **column):
    """A group for each sample, as a frame and as a table."""
    k = np.repeat(np.arange(len(samples)), [len(each) for each in samples])
    frame = pa.table({"k": k, "x": np.concatenate(samples)})
    columns = {"x": {"bounds": [0, 100]} | column, "k": {"keys": range(len(samples))}}
    return frame, table(frame, one_row_per_person=True, columns=columns)


def found(opened, item, **options):
    result = opened.query(f"SELECT {item} AS v FROM t GROUP BY k", **options).to_arrow()
    return [result[name].to_numpy() for name in ("v", "v_low", "v_high")]


def plain(frame, item):
    result = duckdb.from_arrow(frame).query("t", f"SELECT {item} FROM t GROUP BY k ORDER BY k")
    return np.array(result.fetchall(), dtype=float).T


ITEMS = [
    "MIN(x)", "MAX(x)", "MEDIAN(x)", "QUANTILE_CONT(x, 0.95)", "QUANTILE_CONT(x, 0.31)",
    "QUANTILE(x, 0.5)", "QUANTILE(x, 0.1)", "QUANTILE(x, 0.75)",
]  # fmt: skip


@pytest.mark.parametrize("kind", ["number", "integer"])
@pytest.mark.parametrize(("epsilon", "within"), [(1e7, 2e-3), (HUGE, 2e-4)])
def test_with_little_noise_all_of_them_together_are_duckdbs(kind, epsilon, within):
    rng = np.random.default_rng(1)
    samples = [rng.uniform(-30, 100, size) for size in [*range(1, 13), 20, 40, 500, 501]]
    samples += [np.array([-30.0, 100]), np.full(4, 100.0), np.full(3, -30.0)]
    samples = [each.astype(int) if kind == "integer" else each for each in samples]
    frame, opened = grouped(samples, type=kind, bounds=[-30, 100])
    sql = ", ".join(f"{item} AS a{at}" for at, item in enumerate(ITEMS))
    result = opened.query(f"SELECT {sql} FROM t GROUP BY k", epsilon=epsilon).to_pandas()
    for at, truth in enumerate(plain(frame, sql)):
        assert result[f"a{at}"].to_numpy() == pytest.approx(truth, abs=within), ITEMS[at]
        held = (result[f"a{at}_low"] <= truth) & (truth <= result[f"a{at}_high"])
        assert rate_between(held.sum(), held.size, 0.95, 1), ITEMS[at]


def test_a_median_of_whole_numbers_is_whole_unless_single_rows_show():
    _, opened = grouped([np.array([1, 2, 3, 4])] * 50, type="integer")
    assert set(found(opened, "MEDIAN(x)", epsilon=1e6)[0]) == {2.5}
    assert not (found(opened, "MEDIAN(x)", epsilon=1)[0] % 1).any()


AWKWARD = {
    "one row": [40.0],
    "two rows far apart": [1.0, 99],
    "a gap at the middle": [20.0] * 30 + [80] * 30,
    "at the bounds": [0.0] * 20 + [100] * 21,
    "a thin cluster": 50 + np.arange(24) / 1000,
    "ever wider gaps": 50 + np.outer([-1, 1], 1.5 ** np.arange(-20, 9)).ravel(),
}


@pytest.mark.parametrize("item", ["MEDIAN(x)", "QUANTILE_CONT(x, 0.9)", "MIN(x)"])
@pytest.mark.parametrize("epsilon", [1, 20, 200])
def test_intervals_hold_duckdbs_answer_on_awkward_data(item, epsilon):
    trials = 100
    frame, opened = grouped([np.array(each) for each in AWKWARD.values() for _ in range(trials)])
    (_, low, high), (truth,) = found(opened, item, epsilon=epsilon), plain(frame, item)
    held = ((low <= truth) & (truth <= high)).reshape(-1, trials).sum(axis=1)
    assert all(rate_between(each, trials, 0.95, 1) for each in held)
    assert rate_between(held.sum(), truth.size, 0.95, 1)


def test_a_medians_interval_is_about_ten_times_its_error():
    # Over 1,000 trials, each side of both checks is more than 6 standard errors from the other.
    _, opened = grouped([np.linspace(40, 60, 401)] * 1000)
    value, low, high = found(opened, "MEDIAN(x)", epsilon=1, noise="laplace")
    least = 0.05 / 0.96  # the mean error of the exponential mechanism with no interval
    assert np.abs(value - 50).mean() < 1.3 * least
    assert np.mean(high - low) < 14 * math.sqrt(2) * least


def test_extremes_lie_among_the_rows_and_say_what_they_are():
    x = np.linspace(500, 600, 400)
    _, opened = grouped([x] * 300, bounds=[-1e6, 1e6])
    sql = "SELECT MIN(x) AS a, MAX(x) AS b FROM t GROUP BY k"
    release = opened.query(sql, epsilon=2, noise="laplace")
    result, depth = release.to_pandas(), opened.plan(sql, epsilon=2)["errors"]["a"]["margin"]
    assert rate_between(((result.a < 500) | (result.b > 600)).sum(), 300, 0, 2e-4)
    assert result.a.median() == pytest.approx(x[round(depth)], abs=1)
    assert result.b.median() == pytest.approx(x[-round(depth)], abs=1)
    assert (set(result.a_low), set(result.b_high)) == ({-1e6}, {1e6})
    assert rate_between((result.a_high > result.a + 1).sum(), 300, 0, 0.02)
    note = f"MAX(x) is an extreme private quantile: a value about {math.ceil(depth)} rows from"
    assert any(each.startswith(note) for each in release.receipt["notes"])


def test_extremes_enclose_the_other_quantiles_even_when_all_is_noise():
    _, opened = grouped([np.linspace(30, 70, 60)] * 300)
    sql = "SELECT MAX(x) d, QUANTILE(x, 0.01) b, MEDIAN(x) c, MIN(x) a FROM t GROUP BY k"
    for epsilon in 1e-3, 3:
        for row in opened.query(sql, epsilon=epsilon).rows:
            assert 0 == row["a_low"] <= row["a"] <= row["b"] <= row["c"] <= row["d"] <= 100
            assert all(row[f"{n}_low"] <= row[n] <= row[f"{n}_high"] for n in "abcd")


def test_a_mode_is_a_key_and_has_no_interval():
    opened = people([1] * 6, g=(list("abbzzz"), {"keys": ["a", "b"]}))
    assert opened.query("SELECT MODE(g) FROM t", epsilon=HUGE).rows == [{"mode_g": "b"}]
    assert values(opened, "SELECT MODE(g = 'a'), COUNT(*) FROM t HAVING MODE(g) = 'b'") == [
        (False, 6)
    ]


def test_modes_are_picked_at_the_rate_that_was_paid_for():
    groups = np.arange(20_000)
    opened = people(np.ones(40_000), k=(np.tile(groups, 2), {"keys": range(groups.size)}))
    modes = opened.query("SELECT MODE(x > 0) AS m FROM t GROUP BY k", epsilon=0.5).to_arrow()["m"]
    right = sum(modes.to_pylist())
    assert rate_between(right, groups.size, 1 / (1 + math.exp(-1)))
    assert not rate_between(
        right, groups.size, 1 / (1 + math.exp(-1 / 1.3)), 1 / (1 + math.exp(-0.8))
    )
    assert not rate_between(right, groups.size, 1 / (1 + math.exp(-1.3)))


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("QUANTILE(x, 1.5)", "fraction"),
        ("QUANTILE(x, [0.1, 0.9])", "once for each"),
        ("QUANTILE(x, x)", "fraction"),
        ("QUANTILE(x, 0.1234567)", "six decimals"),
        ("MEDIAN(1 / x)", "reticent bounds"),
        ("MEDIAN(DISTINCT x)", "DISTINCT"),
        ("MODE(x)", "public keys"),
    ],
)
def test_refusals(item, message):
    with pytest.raises(QueryError, match=message):
        people([1.0]).plan(f"SELECT {item} FROM t", epsilon=1)
