"""Intervals cover 95% on every path, measured over many like groups of one release.

Each statistical check has the false-alarm rate in checks.py.
"""

import math

import numpy as np
import pytest
from checks import assert_scale, laplace_cdf, normal_cdf, rate_between
from tables_kit import table

pytestmark = pytest.mark.usefixtures("seeded")

GROUPS = 2000
GAUSSIAN = {"noise": "gaussian", "delta": 1e-6}
TRUTHS = {
    "COUNT(*)": len,
    "SUM(x)": np.sum,
    "AVG(x)": np.mean,
    "VARIANCE(x)": lambda x: np.var(x, ddof=1),
    "STDDEV_POP(x)": np.std,
    "MEDIAN(x)": np.median,
    "QUANTILE(x, 0.8)": lambda x: np.quantile(x, 0.8, method="inverted_cdf"),
}
SPREAD_OUT = np.round(np.random.default_rng(0).beta(2, 4, 101) * 100, 2)


def copies(pattern, rows=1, key=None, **changes):
    """Each group holds the same values. A person has `rows` rows, all alike."""
    columns = {
        "p": np.arange(len(pattern) * GROUPS),
        "k": np.repeat(np.arange(GROUPS), len(pattern)),
        "x": np.tile(np.array(pattern, dtype=float), GROUPS),
    }
    data = {"t": {name: np.repeat(cells, rows) for name, cells in columns.items()}}
    data["u"] = {"p": columns["p"]}
    settings = {
        "columns": {"k": key or {"keys": range(GROUPS)}, "x": {"bounds": [0, 100]}},
        "tables": {"u": {"person": "p"}},
        "limits": {"max_rows": rows},
    }
    return table(data, frames=True, **settings | changes), np.repeat(pattern, rows)


def coverage(made, items, join="", **options):
    """For each item, how many intervals hold the truth, and their median width."""
    opened, values = made
    selected = ", ".join(f"{item} AS a{at}" for at, item in enumerate(items))
    frame = opened.query(f"SELECT {selected} FROM t {join} GROUP BY k", **options).to_pandas()
    assert len(frame) == GROUPS
    ends = [(frame[f"a{at}_low"], frame[f"a{at}_high"]) for at in range(len(items))]
    return {
        item: (int(((low <= truth) & (truth <= high)).sum()), np.median(high - low))
        for item, (low, high) in zip(items, ends, strict=True)
        for truth in [TRUTHS[item](values)]
    }


def assert_covers(found, most=1.0):
    for item, (hits, _) in found.items():
        assert rate_between(hits, GROUPS, 0.95, most), item


@pytest.mark.parametrize("options", [{}, GAUSSIAN])
@pytest.mark.parametrize("pattern", [SPREAD_OUT, [0, 100, 100] * 20, [40] * 30, [1, 2, 3]])
def test_variances_and_what_shares_their_totals(options, pattern):
    found = coverage(copies(pattern), list(TRUTHS)[:5], epsilon=4, **options)
    assert_covers(found)
    assert_covers({"SUM(x)": found["SUM(x)"]}, 0.96)
    if pattern is SPREAD_OUT:  # and not by being uselessly wide
        assert_covers(found, 0.995)


@pytest.mark.parametrize("options", [{}, GAUSSIAN])
@pytest.mark.parametrize("epsilon", [0.1, 2, 30])
@pytest.mark.parametrize("pattern", [SPREAD_OUT, [10] * 49 + [50] + [90] * 49])
def test_quantiles(options, epsilon, pattern):
    found = coverage(copies(pattern), list(TRUTHS)[5:], epsilon=epsilon, **options)
    assert_covers(found)
    if epsilon == 30 and pattern is SPREAD_OUT:
        assert found["MEDIAN(x)"][1] < 25


@pytest.mark.parametrize(
    ("changes", "join", "options"),
    [
        ({"limits": {}}, "", {}),
        ({"limits": {}}, "", GAUSSIAN | {"check_limits": True}),
        ({"key": {"type": "integer"}}, "", {"delta": 1e-6}),
        ({}, "JOIN u USING (p)", {}),
        ({"budget": {"epsilon": 1e3, "delta": 1e-6, "composition": "zcdp"}}, "", {"delta": 1e-6}),
    ],
    ids=["chosen limits", "checked limits", "private keys", "join", "zcdp"],
)
def test_other_paths(changes, join, options):
    found = coverage(copies(SPREAD_OUT, 2, **changes), list(TRUTHS), join, epsilon=20, **options)
    assert_covers(found)
    assert_covers({"SUM(x)": found["SUM(x)"]}, 0.96)


@pytest.mark.parametrize("options", [{}, GAUSSIAN])
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("pattern", [SPREAD_OUT, [0, 100, 100] * 33])
def test_samples_cover_the_whole_table(options, rows, pattern):
    found = coverage(copies(pattern, rows), list(TRUTHS), epsilon=300, sample=0.3, **options)
    assert_covers(found)
    assert_covers({"COUNT(*)": found["COUNT(*)"]}, 0.995)


def test_a_sample_takes_whole_people_at_its_rate_under_a_fresh_key():
    opened, _ = copies([1], 3)
    sql = "SELECT COUNT(*) AS n FROM t GROUP BY k"
    first, second = (opened.query(sql, epsilon=1e9, sample="25%").to_pandas().n for _ in range(2))
    assert set(first) == {0, 12}
    assert rate_between((first > 0).sum(), GROUPS, 0.25)
    assert rate_between(((first > 0) & (second > 0)).sum(), GROUPS, 0.25**2)


@pytest.mark.parametrize(
    ("options", "cdf", "scales"),
    [
        ({}, laplace_cdf, (4, 4 / 3)),
        (GAUSSIAN, normal_cdf, (4.22468 * 2, 4.22468 * 2 / math.sqrt(3))),
    ],
)
def test_each_query_of_a_batch_has_the_noise_of_its_weight(options, cdf, scales):
    columns = {"k": {"keys": range(20_000)}, "x": {"bounds": [0, 1]}, "y": {"bounds": [0, 1]}}
    opened = table({"k": [0], "x": [0], "y": [0]}, one_row_per_person=True, columns=columns)
    a, b = (f"SELECT SUM({name}) AS s FROM t GROUP BY k" for name in "xy")  # which share no total
    release = opened.query({"a": a, "b": {"sql": b, "weight": 3}}, epsilon=1, **options)
    for part, scale in zip(release.parts.values(), scales, strict=True):
        assert_scale(part.to_pandas().s, cdf, scale)
