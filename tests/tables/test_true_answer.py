"""Intervals hold the answer of plain SQL, whatever the row limits take off.

Releases are independent, so each gives one trial for a group. A check has the false-alarm rate in
checks.py. The tables are simulated.
"""

import math

import numpy as np
import pandas as pd
import pytest
from checks import assert_scale, laplace_cdf, rate_between
from tables_kit import HUGE, in_sql, table

pytestmark = pytest.mark.usefixtures("seeded")

COUNT = "SELECT k, COUNT(*) AS n FROM t GROUP BY k"
ALL = "SELECT k, COUNT(*) AS n, SUM(x) AS s, AVG(x) AS a, VAR_POP(x) AS v FROM t GROUP BY k"
GAUSSIAN = {"noise": "gaussian", "delta": 1e-6}


def visits(people, typical, groups, spread=1.1, most=2400):
    """Long-tailed rows a person. Heavier people have higher values, so scaling biases means too."""
    rng = np.random.default_rng(0)
    rows = np.clip(rng.lognormal(math.log(typical), spread, people), 1, most).astype(int)
    person, sizes = np.repeat(np.arange(people), rows), 1 / np.arange(1, groups + 1)
    x = np.clip(rng.normal(10 + 10 * np.log(rows[person]), 10), 0, 100)
    k = rng.choice(groups, person.size, p=sizes / sizes.sum())
    return pd.DataFrame({"p": person, "k": k, "x": x, "consent": person % 2 + 1})


def opened(frame, key=None, **changes):
    columns = {"k": key or {"keys": range(frame.k.nunique())}, "x": {"bounds": [0, 100]}}
    return table(frame, **{"columns": columns, "limits": {}} | changes)


def truths(frame):
    x = frame.groupby("k").x
    return {"n": x.size(), "s": x.sum(), "a": x.mean(), "v": x.var(ddof=0)}


def assert_holds_in_the_largest_group(frame, releases, rate, names="n"):
    largest = pd.DataFrame([each.rows[0] for each in releases])
    for name in names:
        truth = truths(frame)[name][0]
        hits = (largest[f"{name}_low"] <= truth) & (truth <= largest[f"{name}_high"])
        assert rate_between(hits.sum(), len(releases), rate, 1), name
    return largest


@pytest.mark.parametrize(
    ("people", "typical", "groups", "epsilon"), [(700, 85, 12, 0.3), (4000, 45, 100, 0.1)]
)
def test_long_tails_among_few_people(people, typical, groups, epsilon):
    frame = visits(people, typical, groups)
    source = opened(frame)
    releases = [source.query(COUNT, epsilon=epsilon) for _ in range(60)]
    largest = assert_holds_in_the_largest_group(frame, releases, 0.9)
    assert largest.n.median() == pytest.approx(truths(frame)["n"][0], rel=0.25)


def test_too_few_people_leave_the_end_open_and_the_receipt_says_why():
    """The count of 700 people passes for enough with chance 3e-4, and the noise is seeded."""
    source = opened(visits(700, 85, 12))
    release = source.query("SELECT COUNT(*) AS n, SUM(-x) AS s FROM t", epsilon=0.05)
    (row,) = release.rows
    assert (row["n_high"], row["s_low"]) == (math.inf, -math.inf)
    assert math.isfinite(row["n_low"])
    assert math.isfinite(row["s_high"])
    assert "too few to learn a row limit" in " ".join(release.receipt["notes"])
    assert source.show(release.id).rows == release.rows


ROOMY = {"column": "consent", "tiers": {"1": {"epsilon": 1e3}, "2": {"epsilon": 2e3}}}


@pytest.mark.parametrize("limit", ["auto", 12])
@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {}),
        ({}, GAUSSIAN),
        ({"budget": ROOMY}, {}),
        ({"key": {"type": "integer"}}, {"delta": 1e-6}),
        ({}, {"sample": 0.5}),
    ],
    ids=["laplace", "gaussian", "tiers", "private keys", "sample"],
)
def test_counts_sums_means_and_variances_on_every_path(changes, options, limit):
    frame = visits(3000, 5, 4)
    assert 0.6 < np.minimum(frame.p.value_counts(), 12).sum() / len(frame) < 0.72
    source = opened(frame, **changes)
    releases = [source.query(ALL, epsilon=3, max_rows=limit, **options) for _ in range(30)]
    largest = assert_holds_in_the_largest_group(frame, releases, 0.93, "nsav")
    # And not by being uselessly wide. A declared limit leaves the estimate a third short.
    assert (largest.n_high - largest.n_low).median() < 0.7 * truths(frame)["n"][0]
    assert (largest.a_high - largest.a_low).median() < 20


@pytest.mark.parametrize("options", [{}, GAUSSIAN])
@pytest.mark.parametrize("sql", [False, True])
def test_without_noise_an_interval_runs_from_the_limited_answer_to_the_true_one(options, sql):
    rows = [1, 2, 3, 5, 6, 7, 19, 20, 21, 333, 599]
    frame = pd.DataFrame({"p": np.repeat(rows, rows), "k": 0, "x": np.repeat(rows, rows) % 100})
    source = opened(frame, limits={"max_rows": 2})
    with in_sql() if sql else pytest.MonkeyPatch.context():
        release = source.query(
            "SELECT COUNT(*) AS n, SUM(x - 50) AS s FROM t WHERE x >= 0", epsilon=HUGE, **options
        )
    (row,) = release.rows
    assert row["n_high"] == sum(rows)
    assert row["n_low"] == row["n"] < 40
    assert row["s_low"] <= (frame.x - 50).sum() <= row["s_high"]
    assert row["s_high"] == pytest.approx((frame.x - 50).sum(), rel=1e-4)
    assert "The limit seems to have taken about 98% off" in " ".join(release.receipt["notes"])


def test_people_too_far_over_the_limit_open_their_own_group_alone():
    frame = pd.DataFrame({"p": [0] * 5000 + [1], "k": [0] * 5000 + [1], "x": 1})
    release = opened(frame, limits={"max_rows": 1}).query(COUNT, epsilon=HUGE)
    assert [row["n_high"] for row in release.rows] == [math.inf, 1]
    assert "Raise --max-rows" in " ".join(release.receipt["notes"])


def test_a_declared_limit_that_cuts_off_nothing_adds_no_error():
    """Noise passes for people over the limit in about 1% of releases."""
    groups = 300
    frame = pd.DataFrame({"p": np.arange(3000) // 3, "k": np.arange(3000) % groups, "x": 1})
    source = opened(frame, limits={"max_rows": 3})
    found = [source.query(COUNT, epsilon=0.03).to_pandas()[:groups] for _ in range(60)]
    assert_scale(np.concatenate([each.n - 10 for each in found]), laplace_cdf, 100)
    margin = source.plan(COUNT, epsilon=0.03)["errors"]["n"]["margin"]
    assert margin == pytest.approx(100 * math.log(20), rel=0.01)
    # These totals are too small to rule such people out, which may add 5% to an interval.
    widths = [np.mean((each.n_high - each.n)[each.n_high > 0]) + margin for each in found]
    assert rate_between(sum(each > 1.05 * 2 * margin for each in widths), len(found), 0, 0.02)


@pytest.mark.parametrize("options", [{}, GAUSSIAN])
def test_among_many_people_a_declared_limit_that_cuts_off_nothing_mostly_adds_no_width(options):
    frame = pd.DataFrame({"p": np.arange(3000) // 3, "k": np.arange(3000) % 4, "x": 1})
    source, trials = opened(frame, limits={"max_rows": 3}), 60
    margin = source.plan(COUNT, epsilon=1, **options)["errors"]["n"]["margin"]
    found = [source.query(COUNT, epsilon=1, **options).rows[0] for _ in range(trials)]
    widths = np.array([row["n_high"] - row["n_low"] for row in found])
    assert np.median(widths) <= 2 * margin + 2
    assert rate_between(sum(widths > 2 * margin + 2), trials, 0, 0.31)
    assert rate_between(sum(row["n"] - row["n_low"] > margin + 1 for row in found), trials, 0, 0.02)


def test_the_ends_of_a_total_keep_to_the_sign_of_its_rows():
    frame = pd.DataFrame({"p": [1], "k": [0], "x": [1]})
    source = opened(frame, {"keys": range(200)}, limits={"max_rows": 1})
    sql = "SELECT COUNT(*) AS n, SUM(x) AS up, SUM(-x) AS down, SUM(x - 50) AS s FROM t GROUP BY k"
    found = source.query(sql, epsilon=0.1).to_pandas()
    for name in "n", "up":
        assert (found[f"{name}_low"] >= np.minimum(found[name], 0)).all()
        assert found[f"{name}_high"].min() >= 0 > found[name].min()
    assert (found.down_high <= np.maximum(found.down, 0)).all()
    assert (found.s_low < np.minimum(found.s, 0)).mean() > 0.5


def test_a_sum_whose_upper_bound_is_lost_on_its_grid_may_still_be_positive():
    frame = pd.DataFrame({"p": range(1000), "x": 0.3})
    source, trials = table(frame, columns={"x": {"bounds": [-1e9, 0.3]}}), 60
    found = [source.query("SELECT SUM(x) AS s, AVG(x) FROM t", epsilon=1) for _ in range(trials)]
    assert rate_between(sum(each.rows[0]["s_high"] >= 300 for each in found), trials, 0.95, 1)


def test_the_largest_budget_gives_the_true_count():
    frame = pd.DataFrame({"p": np.arange(3000) // 10, "k": np.arange(3000) % 2, "x": 1})
    release = opened(frame, budget={"epsilon": 1e100}).query(COUNT, epsilon=1e99)
    assert [row["n"] for row in release.rows] == [1500, 1500]


def test_a_median_allows_for_the_rows_that_a_limit_takes_off():
    person = np.repeat(np.arange(1500), [1] * 1000 + [8] * 500)
    frame = pd.DataFrame({"p": person, "k": 0, "x": np.where(person < 1000, 10.0, 90.0)})
    (row,) = opened(frame).query("SELECT MEDIAN(x) AS m FROM t", epsilon=50, max_rows=1).rows
    assert row["m_low"] <= row["m"] <= 11
    assert row["m_high"] >= frame.x.median() == 90


def test_a_median_allows_for_a_twentieth_of_the_people_far_above_a_chosen_limit():
    person = np.repeat(np.arange(3150), [1] * 3000 + [100] * 150)
    frame = pd.DataFrame({"p": person, "k": 0, "x": np.where(person < 3000, person % 20, 90.0)})
    source, trials = opened(frame), 20
    found = [source.query("SELECT MEDIAN(x) AS m FROM t", epsilon=1).rows[0] for _ in range(trials)]
    assert rate_between(sum(row["m_low"] <= 90 <= row["m_high"] for row in found), trials, 0.95, 1)


def test_a_limit_does_not_fall_to_one_row_when_few_people_have_hundreds():
    frame = visits(2500, 400, 400, spread=0.8, most=4000)
    source, trials = opened(frame), 25
    chosen = [source.query(COUNT, epsilon=0.1).receipt["limits"]["chosen"] for _ in range(trials)]
    assert rate_between(sum(each["COUNT(*)"] < 50 for each in chosen), trials, 0, 0.03)


def test_a_total_that_may_be_missing_people_is_open_at_that_end():
    budget = {"epsilon": 1000, "accounting": "individual"}
    frame = pd.DataFrame({"p": range(100), "k": np.arange(100) % 2, "x": 5})
    source = opened(frame, budget=budget, limits={"max_rows": 1})
    sql = "SELECT COUNT(*) AS n, SUM(-x) AS s FROM t"
    (first,) = source.query(sql + " WHERE k = 0", epsilon=600).rows
    assert (first["n_low"], first["n_high"]) == (50, 50)
    (second,) = source.query(sql, epsilon=600).rows
    assert (second["n_low"], second["n"], second["n_high"]) == (50, 50, math.inf)
    assert second["s_low"] == -math.inf
    assert second["s_high"] < -240
