"""Noise and intervals, measured over many identical groups of one release.

Each statistical check has the false-alarm rate in checks.py.
"""

import math

import numpy as np
import pytest
from checks import (
    assert_scale,
    laplace_cdf,
    mean_square_tolerance,
    normal_cdf,
    rate_between,
)
from scipy import stats
from tables_kit import table

from reticent.personal._planner import LAPLACE_MARGIN

pytestmark = pytest.mark.usefixtures("seeded")

SIGMA = 4.22468  # published, for (1, 1e-6)
GAUSSIAN = {"noise": "gaussian", "delta": 1e-6}


def repeated(pattern, groups, bounds=(0, 100), **changes):
    """Each group holds the same values, one row a person."""
    count = len(pattern) * groups
    data = {
        "p": np.arange(count),
        "k": np.repeat(np.arange(groups), len(pattern)),
        "x": np.tile(np.array(pattern, dtype=float), groups),
    }
    columns = {"k": {"keys": range(groups)}, "x": {"bounds": bounds}}
    return table(data, columns=columns, **changes)


def ask(opened, items, **options):
    sql = f"SELECT {items} FROM t GROUP BY k"
    return opened.query(sql, **{"epsilon": 1} | options).to_pandas()


def covered(frame, name, truth):
    return int(((frame[f"{name}_low"] <= truth) & (truth <= frame[f"{name}_high"])).sum())


@pytest.mark.parametrize(
    "bounds", [(0, 100), (-5, -1), (-3, 4), (1e9, 1e9 + 1), (0, 1e-9), (-1e38, 1e38)]
)
def test_the_noise_on_a_sum_follows_the_bounds_and_limits(bounds):
    reach = max(map(abs, bounds))
    opened = repeated([bounds[0]], 20_000, bounds, limits={"max_rows": 7, "max_rows_per_group": 3})
    assert_scale(
        ask(opened, "SUM(x) AS s", epsilon=0.5).s - bounds[0], laplace_cdf, reach * 7 / 0.5
    )
    noise = ask(opened, "SUM(x) AS s", **GAUSSIAN).s - bounds[0]
    assert_scale(noise, normal_cdf, reach * math.sqrt(19) * SIGMA)


def test_totals_that_cannot_be_shared_split_the_budget_equally():
    opened = repeated([1], 20_000)
    items = "COUNT(DISTINCT p) AS n, SUM(x) AS s, SUM(-x) AS m"
    frame = ask(opened, items, epsilon=0.01)
    assert_scale(frame.n - 1, laplace_cdf, 4 * 3 / 0.01)
    assert_scale(frame.s - 1, laplace_cdf, 400 * 3 / 0.01)
    assert abs(np.corrcoef(frame.s, frame.m)[0, 1]) < 7 / math.sqrt(20_000)
    assert_scale(ask(opened, items, **GAUSSIAN).s - 1, normal_cdf, 400 * math.sqrt(3) * SIGMA)


@pytest.mark.parametrize("value", [0.05, 0.5, 0.95])
@pytest.mark.parametrize("items", ["AVG(x) AS a", "COUNT(*), SUM(x), AVG(x) AS a"])
def test_an_average_is_as_accurate_as_if_the_count_were_public(value, items):
    people, groups = 100, 25_000
    frame = ask(repeated([value] * people, groups, (0, 1), one_row_per_person=True), items)
    ratio = ((frame.a - value) ** 2).mean() / (2 / people**2)
    assert ratio <= 1.1
    assert ratio == pytest.approx(value**2 + (1 - value) ** 2, rel=mean_square_tolerance(groups))


@pytest.mark.parametrize("options", [{}, GAUSSIAN])
@pytest.mark.parametrize("pattern", [[20, 35, math.nan, 80] * 20, [21] * 80, [60] * 12])
def test_intervals_cover_95_percent(options, pattern):
    groups = 20_000
    opened = repeated(pattern, groups, (20, 100), one_row_per_person=True)
    frame = ask(opened, "COUNT(*) AS n, COUNT(x) AS c, SUM(x) AS s, AVG(x) AS a", **options)
    present = np.array(pattern)[~np.isnan(pattern)]
    assert rate_between(covered(frame, "s", present.sum()), groups, 0.95, 0.958)
    # Rounding to whole numbers, and holding an average within its bounds, can only add coverage.
    assert rate_between(covered(frame, "n", len(pattern)), groups, 0.95, 0.975)
    assert rate_between(covered(frame, "c", present.size), groups, 0.95, 0.975)
    assert rate_between(covered(frame, "a", present.mean()), groups, 0.95, 0.99)


@pytest.mark.parametrize("options", [{}, {"noise": "gaussian"}])
@pytest.mark.parametrize("method", ["affine", "threshold"])
@pytest.mark.parametrize("rows", [1, 3])
def test_intervals_cover_the_whole_tables_mean_under_unequal_weights(options, method, rows):
    # The worst case: every value is at a bound, and a person's rows all agree.
    groups, each = 4000, 100
    rng = np.random.default_rng(3)
    people = {
        "p": np.arange(groups * each),
        "k": np.repeat(np.arange(groups), each),
        "x": rng.integers(0, 2, groups * each),
        "consent": np.tile(np.repeat([0.1, 20], [60, 40]), groups),
    }
    tiers = {
        "a": {"epsilon": 0.1, "people": 60 * groups},
        "b": {"epsilon": 20, "people": 40 * groups},
    }
    opened = table(
        {name: np.repeat(column, rows) for name, column in people.items()},
        budget={"column": "consent", "delta": 1e-6, "tiers": tiers},
        limits={"max_rows": rows},
        columns={"k": {"keys": range(groups)}, "x": {"bounds": [0, 1]}},
    )
    frame = ask(opened, "AVG(x) AS a", epsilon=None, share=1, method=method, **options)
    truth = people["x"].reshape(groups, each).mean(axis=1)
    assert rate_between(covered(frame, "a", truth), groups, 0.95, 0.975)


def test_an_average_of_nobody_gets_its_full_bounds_and_totals_are_not_clamped():
    frame = ask(repeated([math.nan], 10_000, (-5, -1)), "AVG(x) AS a, COUNT(x) AS n")
    assert frame.a.between(-5, -1).all()
    may_be_zero = frame[frame.n < 16]  # the margin is 17
    assert rate_between(len(may_be_zero), len(frame), 0.95, 1)
    assert (may_be_zero.a_low == -5).all()
    assert (may_be_zero.a_high == -1).all()
    assert rate_between((frame.n < 0).sum(), len(frame), 0.46, 0.5)


@pytest.mark.parametrize("part", np.linspace(0, 1, 21))
def test_the_laplace_margin_covers_every_mix_of_noises(part):
    """By the characteristic function: variance `part` in one Laplace draw, the rest in others."""
    t = np.linspace(1e-9, 2000, 1_000_001)
    first, rest = 1 / (1 + part * t**2 / 2), (1 - part) * t**2
    for others in 1 / (1 + rest / 2), 1 / (1 + rest / 4) ** 2, np.exp(-rest / 2):
        inside = 2 / math.pi * np.trapezoid(np.sin(LAPLACE_MARGIN * t) / t * first * others, t)
        assert 0.95 - 1e-6 <= inside <= 2 * stats.norm.cdf(LAPLACE_MARGIN) - 1 + 1e-6


def test_plan_predicts_the_margins_that_the_query_gives():
    opened = repeated([0.5] * 1000, 3, one_row_per_person=True)
    sql = "SELECT SUM(x) AS s, AVG(x) AS a FROM t GROUP BY k"
    plan, release = opened.plan(sql, epsilon=5), opened.query(sql, epsilon=5)
    errors, row = plan.pop("errors"), release.rows[0]
    assert plan == release.receipt
    assert errors["s"]["margin"] == pytest.approx(row["s_high"] - row["s"])
    assert errors["a"]["margin"] == pytest.approx(row["a_high"] - row["a"], rel=0.02)
