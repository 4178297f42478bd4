"""Intervals of numbers that are worked out after the noise, over many like groups of one release.

Each statistical check has the false-alarm rate in checks.py.
"""

import clinic
import numpy as np
import pytest
from checks import rate_between
from tables_kit import HUGE, table

from reticent import QueryError

pytestmark = pytest.mark.usefixtures("seeded")

GROUPS, EACH = 2000, 120
GAUSSIAN = {"noise": "gaussian", "delta": 1e-6}
rng = np.random.default_rng(1)
X = np.round(rng.beta(3, 3, EACH) * 100, 1)
Y = np.clip(np.round(X / 2 + rng.normal(20, 10, EACH), 1), 0, 100)
PART = np.arange(EACH) % 4


@pytest.fixture(scope="module")
def copies():
    """Each group holds the same people, in four parts."""
    data = {"k": np.repeat(np.arange(GROUPS), EACH)}
    data |= {name: np.tile(each, GROUPS) for name, each in {"x": X, "y": Y, "h": PART}.items()}
    columns = {"k": {"keys": range(GROUPS)}, "h": {"keys": range(4)}}
    columns |= {name: {"bounds": [0, 100]} for name in "xy"}
    return table(data, columns=columns, one_row_per_person=True)


def assert_about_right(frame, truth, most=0.975):
    """The intervals cover, and would not if they were 30% narrower."""
    assert len(frame) == GROUPS
    value, low, high = (frame[f"v{end}"].to_numpy() for end in ("", "_low", "_high"))
    assert rate_between(((low <= truth) & (truth <= high)).sum(), GROUPS, 0.945, most)
    low, high = value + (low - value) / 1.3, value + (high - value) / 1.3
    assert most == 1 or not rate_between(((low <= truth) & (truth <= high)).sum(), GROUPS, 0.95, 1)


@pytest.mark.parametrize(
    ("item", "truth", "epsilon"),
    [
        ("SUM(x) / SUM(y)", X.sum() / Y.sum(), 2),
        ("SUM(x) / COUNT(*)", X.mean(), 1),  # these two share their noise
        ("100 * COUNT(x) - SUM(x)", (100 - X).sum(), 1),
        ("AVG(x) - AVG(y)", X.mean() - Y.mean(), 2),
        ("CORR(x, y)", np.corrcoef(X, Y)[0, 1], 60),
        ("REGR_SLOPE(y, x)", np.polyfit(X, Y, 1)[0], 30),
        ("COVAR_SAMP(x, y)", np.cov(X, Y)[0, 1], 10),
    ],
)
def test_a_number_from_several_aggregates(copies, item, truth, epsilon):
    sql = f"SELECT {item} AS v FROM t GROUP BY k"
    assert_about_right(copies.query(sql, epsilon=epsilon, **GAUSSIAN).to_pandas(), truth)


@pytest.mark.parametrize(
    ("rows", "truth"),
    [
        ("SELECT h, COUNT(*) / SUM(COUNT(*)) OVER (PARTITION BY k) v FROM t GROUP BY k, h", 0.25),
        ("SELECT h, SUM(SUM(x)) OVER (PARTITION BY k ORDER BY -h) v FROM t GROUP BY k, h", X.sum()),
        ("SELECT COALESCE(h - 4, 0) AS h, SUM(x) AS v FROM t GROUP BY k, ROLLUP (h)", X.sum()),
        ("SELECT COALESCE(h - 4, 0) AS h, AVG(x) AS v FROM t GROUP BY k, ROLLUP (h)", X.mean()),
    ],
)  # fmt: skip
def test_a_number_from_several_groups(copies, rows, truth):
    sql = f"SELECT v FROM ({rows}) WHERE h = 0"
    assert_about_right(copies.query(sql, epsilon=2, **GAUSSIAN).to_pandas(), truth, 0.985)


@pytest.mark.parametrize(
    ("item", "truth"),
    [
        ("SUM(x) / SUM(y)", X.sum() / Y.sum()),
        ("CORR(x, y)", np.corrcoef(X, Y)[0, 1]),
        ("MEDIAN(x) / MEDIAN(y)", np.median(X) / np.median(Y)),
    ],
)
@pytest.mark.parametrize(
    "options", [{"epsilon": 0.1}, {"epsilon": 2}, {"epsilon": 9, "sample": 0.5}]
)
def test_intervals_hold_where_noise_or_sampling_is_large(copies, item, truth, options):
    frame = copies.query(f"SELECT {item} AS v FROM t GROUP BY k", **options).to_pandas()
    assert_about_right(frame, truth, 1)


def test_a_count_of_the_groups_that_pass_allows_for_which_do(copies):
    sql = "SELECT k, h, COUNT(*) AS n FROM t GROUP BY k, h HAVING n > 29"
    frame = copies.query(f"SELECT COUNT(*) AS v FROM ({sql}) GROUP BY k", epsilon=0.5).to_pandas()
    assert (frame["v"] < 4).mean() > 0.5
    assert (frame["v_high"] == 4).mean() > 0.8


def test_a_divisor_that_may_be_zero_leaves_both_ends_open():
    (row,) = table().query("SELECT COUNT(*) / SUM(x) AS v FROM t", epsilon=0.01).rows
    assert (row["v_low"], row["v_high"]) == (-np.inf, np.inf)


def test_a_function_of_one_aggregate_has_the_image_of_its_interval(copies):
    sql = "SELECT AVG(x) AS a, 1 - AVG(x) / 100 AS b FROM t GROUP BY k"
    frame = copies.query(sql, epsilon=1).to_pandas()
    assert np.allclose(frame["b_low"], 1 - frame["a_high"] / 100)
    assert np.allclose(frame["b_high"], 1 - frame["a_low"] / 100)


def test_subtotals_add_up_exactly_and_are_marked(copies):
    sql = "SELECT k, h, COUNT(*) AS n, SUM(x) AS s FROM t WHERE k < 3 GROUP BY CUBE (k, h)"
    release = copies.query(sql, epsilon=0.3)
    frame = release.to_pandas()
    finest = frame.dropna()
    assert (len(finest), len(frame)) == (12, 20)
    for key, other in "kh", "hk":
        subtotals = frame[frame[key].notna() & frame[other].isna()]
        assert list(subtotals["n"]) == list(finest.groupby(key)["n"].sum())
        assert np.allclose(subtotals["s"], finest.groupby(key)["s"].sum())
    assert frame["n"].iloc[-1] == finest["n"].sum()
    assert release.to_html().count(">All<") >= 9


def test_a_query_of_with_that_is_used_twice_has_the_same_noise(copies):
    sql = "WITH c AS (SELECT h, SUM(x) AS s FROM t GROUP BY h) SELECT a.s - b.s AS v FROM c a "
    rows = copies.query(sql + "JOIN c b USING (h)", epsilon=1).rows
    assert [tuple(row.values()) for row in rows] == [(0, 0, 0)] * 4


def test_what_a_limit_takes_off_stays_in_the_interval_of_a_total_over_groups():
    rows = np.minimum(np.random.default_rng(2).pareto(1.5, 8000) * 3 + 1, 60).astype(int)
    p = np.repeat(np.arange(8000), rows)
    asked = table({"p": p, "k": p % 20}, columns={"k": {"keys": range(20)}}, limits={})
    sql = "SELECT COUNT(*) AS n, SUM(COUNT(*)) OVER () AS v FROM t GROUP BY k LIMIT 1"
    found = [asked.query(sql, epsilon=0.5).rows[0] for _ in range(30)]
    assert rate_between(sum(row["v_low"] <= len(p) <= row["v_high"] for row in found), 30, 0.95, 1)
    assert asked.query(sql, epsilon=HUGE).rows[0]["v"] == pytest.approx(len(p))


WARDS = "(SELECT ward, COUNT(*) AS n FROM t WHERE ward IS NOT NULL GROUP BY ward)"
BUSY = f"(SELECT ward, n FROM {WARDS} WHERE n > 50)"


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT COUNT_IF(n > 50) FROM {WARDS}",
        f"SELECT SUM(beds) FROM wards WHERE ward IN (SELECT ward FROM {BUSY})",
        f"SELECT SUM(beds) FROM wards w WHERE NOT EXISTS (FROM {BUSY} WHERE ward = w.ward)",
        f"SELECT COUNT_IF(ward IN (SELECT ward FROM {BUSY})) FROM wards",
        f"SELECT COUNT(n) FROM wards LEFT JOIN {BUSY} USING (ward)",
        "SELECT COUNT(*) FROM (SELECT x, COUNT(*) FROM t GROUP BY x)",
        "SELECT SUM(n) FROM (SELECT x, COUNT(*) AS n FROM t GROUP BY x) WHERE x IS NOT NULL",
        "SELECT MODE(n) + 1 FROM t WHERE n <> 2",
        "SELECT MAX(x) - MIN(x) FROM t",
        f"SELECT ABS(COUNT(*) - {len(clinic.DATA['t']['p'])}) FROM t",
        f"SELECT CAST(COUNT(*) = {len(clinic.DATA['t']['p'])} AS INTEGER) FROM t",
    ],
)
def test_an_answer_that_turns_on_noise_is_never_sure_of_itself(sql):
    asked, ((truth,),) = clinic.opened(limits={"max_rows": 5}), clinic.plain(sql)
    found = [list(asked.query(sql, epsilon=1, delta=1e-6).rows[0].values()) for _ in range(12)]
    misses = sum(value is not None and not low <= truth <= high for value, low, high in found)
    assert rate_between(misses, 12, 0, 0.05)


def test_draws_are_counted_after_a_join():
    many = {"ward": clinic.WARDS * 40_000, "floor": [1] * 120_000, "beds": [1.0] * 120_000}
    sql = f"SELECT SUM(n * beds) FROM {WARDS} JOIN wards USING (ward)"
    with pytest.raises(QueryError, match="at most 100,000"):
        clinic.opened(clinic.DATA | {"wards": many}).plan(sql, epsilon=1)
