"""The quantile sampler against its law written out in full, and quantiles and modes in SQL."""

import math
from fractions import Fraction

import numpy as np
import pytest
from checks import rate_between
from tables_kit import HUGE, table, values

from reticent import QueryError
from reticent._tables.engines.histogram import Histogram
from reticent._tables.measure.quantiles import pick_quantiles, slack_in_steps

pytestmark = pytest.mark.usefixtures("seeded")

TICKS, GROUPS = 12, 13_000


def law(masses, fraction, rate):
    """The chance of each (tick, low end, high end), one candidate at a time."""
    step = math.ceil(
        Fraction(7, 10) * 2 * max(fraction, 1 - fraction) * fraction.denominator / rate
    )
    slack, target = step * slack_in_steps(TICKS), sum(masses) * fraction.numerator
    odds = {}

    def below(tick):
        return sum(masses[:tick]) * fraction.denominator

    for middle in range(TICKS):
        for rank, half in enumerate([0, 1, 2, 4, 8, 16]):
            low, high = max(middle - half, 0), min(middle + half, TICKS - 1)
            loss = max(0, target - below(middle + 1), below(middle) - target)
            if low > 0:
                loss = max(loss, slack - (target - below(low)))
            if high < TICKS - 1:
                loss = max(loss, slack - (below(high + 1) - target))
            odd = math.exp(-0.7 * loss / step) / 2**rank
            odds[middle, low, high] = odds.get((middle, low, high), 0) + odd
    return {outcome: odd / sum(odds.values()) for outcome, odd in odds.items()}


def fits(picks, chances):
    outcomes, hits = np.unique(picks.T, axis=0, return_counts=True)
    found = dict(zip(map(tuple, outcomes.tolist()), hits, strict=True))
    by_tick = np.bincount([tick for tick, _, _ in chances], list(chances.values()))
    return all(
        rate_between(found.get(outcome, 0), GROUPS, chances.get(outcome, 0))
        for outcome in found | chances
    ) and all(map(rate_between, np.bincount(picks[0], minlength=TICKS), [GROUPS] * TICKS, by_tick))


MASSES = [
    ([0, 9, 5, 4, 0, 1, 2, 0, 1, 3, 8, 7], Fraction(1, 2)),
    ([3, 0, 0, 30, 1, 1, 1, 2, 1, 1, 0, 2], Fraction(9, 10)),
]


@pytest.mark.parametrize(("masses", "fraction"), MASSES)
@pytest.mark.parametrize("unit", [1000, 2**62])
def test_picks_follow_the_law_and_a_rate_30_percent_off_would_show(masses, fraction, unit):
    held, rate = np.flatnonzero(masses), Fraction(1, unit)
    scaled = [mass * unit for mass in masses]
    votes = Histogram(
        np.repeat(np.arange(GROUPS), held.size),
        np.tile(held, GROUPS),
        np.tile(np.array(scaled, dtype=object if unit > 1000 else int)[held], GROUPS),
    )
    picks = pick_quantiles(votes, TICKS, fraction, rate, np.zeros(GROUPS, dtype=int))
    assert fits(picks, law(scaled, fraction, rate))
    assert not fits(picks, law(scaled, fraction, rate * Fraction(13, 10)))
    assert not fits(picks, law(scaled, fraction, rate / Fraction(13, 10)))


@pytest.mark.parametrize("fraction", [Fraction(1, 2), Fraction(1, 10), Fraction(3, 4)])
def test_more_mass_moves_any_two_outcomes_odds_by_at_most_the_rate_times_that_mass(fraction):
    rng, rate = np.random.default_rng(3), Fraction(1, 1000)
    for _ in range(30):
        masses, added = (
            rng.integers(0, 9000, TICKS),
            rng.multinomial(700, rng.dirichlet([0.2] * TICKS)),
        )
        before, after = (law(each.tolist(), fraction, rate) for each in (masses, masses + added))
        assert np.ptp([math.log(after[key] / before[key]) for key in before]) <= 0.7 + 1e-9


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
        ("QUANTILE(x, 1)", "fraction"),
        ("QUANTILE(x, [0.1, 0.9])", "once for each"),
        ("QUANTILE(x, x)", "fraction"),
        ("QUANTILE(x, 0.1234567)", "six decimals"),
        ("MEDIAN(1 / x)", "reticent bounds"),
        ("MEDIAN(DISTINCT x)", "DISTINCT"),
        ("MODE(x)", "public keys"),
        ("CORR(x, x)", "not supported"),
    ],
)
def test_refusals(item, message):
    with pytest.raises(QueryError, match=message):
        people([1.0]).plan(f"SELECT {item} FROM t", epsilon=1)
