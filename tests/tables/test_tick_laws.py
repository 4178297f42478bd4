"""The picks of quantiles and extremes against their laws, written out one candidate at a time.

Privacy and coverage are then checked on those laws, where nothing is left to chance.
"""

import math
from collections import Counter
from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
from checks import rate_between

from reticent._tables.engines.histogram import Histogram
from reticent._tables.measure import extremes, quantiles, tick_sampler
from reticent._tables.measure.quantiles import Target, pick_quantiles
from reticent._tables.measure.ranks import Interpolated, Ranks

pytestmark = pytest.mark.usefixtures("seeded")

HALF = Fraction(1, 2)


def normalised(odds):
    total = sum(odds.values())
    return {outcome: odd / total for outcome, odd in odds.items()}


def quantile_law(masses, fraction, rate, spare=0):
    """The chance of each (tick, low end, high end)."""
    scale, last = fraction.denominator, len(masses) - 1
    step = math.ceil(Fraction(7, 10) * 2 * max(fraction, 1 - fraction) * scale / rate)
    slack = int(quantiles.slack_for(last + 1, step, np.array([spare * scale], dtype=object))[0])
    target, below = sum(masses) * fraction.numerator, [0, *(scale * m for m in accumulate(masses))]
    halves = [0, 0, 0, 0, 1, 2, 3, 4, 5, 7, 10, 14, 19, 26, 36, 50, 69, 95, 131, 181, 250]
    halves = halves[: 1 + sum(half <= last for half in halves)]
    halves += halves[-1:] * 3

    def shortfalls(middle, widths):
        found = [-math.inf]
        for half in reversed(widths):
            left = target - below[middle - half] if middle - half > 0 else math.inf
            right = below[middle + half + 1] - target if middle + half < last else math.inf
            found.append(max(slack - min(left, right), found[-1] + 2 * step))
        return found[:0:-1]

    odds = Counter()
    for middle in range(last + 1):
        distance = max(0, target - below[middle + 1], below[middle] - target)
        short = shortfalls(middle, halves)
        room = [0] * 4 + [-each for each in shortfalls(middle, [max(h - 1, 0) for h in halves])]
        for rung, half in enumerate(halves):
            if (loss := max(distance, short[rung], room[rung])) < math.inf:
                ends = max(middle - half, 0), min(middle + half, last)
                odds[middle, *ends] += math.exp(-0.7 * loss / step) / 2 ** (rung // 4)
    return normalised(odds)


def minimum_law(masses, rate):
    step, last = math.ceil(Fraction(7, 10) * 4 / rate), len(masses) - 1
    threshold = math.ceil(math.log(20 * len(masses)) / 0.7) * step
    target, below = (
        min(sum(masses), threshold + 10 * step),
        [0, *(2 * m for m in accumulate(masses))],
    )
    odds = Counter()
    for tick in range(last + 1):
        distance = max(0, target - below[tick + 1], below[tick] - target)
        short = threshold - below[tick + 1] if tick < last else 0
        odds[tick, 0, tick] += math.exp(-0.7 * max(distance, short) / step)
        if tick < last:
            odds[tick, 0, last] += math.exp(-0.7 * max(distance, -short) / step)
    return normalised(odds)


def copies(masses, groups):
    held = np.flatnonzero(masses)
    masses = np.array(masses, dtype=object if max(masses) > 2**60 else int)[held]
    cells = np.repeat(np.arange(groups), held.size)
    return Histogram(cells, np.tile(held, groups), np.tile(masses, groups))


def fits(picks, chances):
    found, groups = Counter(map(tuple, picks.T.tolist())), picks.shape[1]
    outcomes = list(found | Counter(chances))
    hits, chance = np.array([(found[each], chances.get(each, 0)) for each in outcomes]).T
    # Each outcome, each tick, and the likelier half of the outcomes together.
    events = [*np.eye(len(outcomes), dtype=bool), chance > np.quantile(chance, 0.9)]
    events += [np.array(outcomes)[:, 0] == tick for tick in range(picks.max() + 1)]
    return all(rate_between(hits[e].sum(), groups, min(chance[e].sum(), 1)) for e in events)


def assert_follows(picks, law, rate):
    assert fits(picks, law(rate))
    assert not fits(picks, law(rate * Fraction(13, 10)))
    assert not fits(picks, law(rate / Fraction(13, 10)))


@pytest.mark.parametrize(
    ("masses", "fraction", "unit", "spare", "groups"),
    [
        ([0, 9, 5, 4, 0, 1, 2, 0, 1, 3, 8, 7], HALF, 1000, 0, 20_000),
        ([3, 0, 0, 30, 1, 1, 1, 2, 1, 1, 0, 2], Fraction(9, 10), 1000, 500, 20_000),
        ([4, 2, 1, 1, 2, 3, 1], HALF, 2**62, 0, 5000),
    ],
)
def test_quantiles_follow_their_law(masses, fraction, unit, spare, groups):
    masses, rate = [mass * unit for mass in masses], Fraction(1, unit)
    spares = np.full(groups, spare)
    picks = pick_quantiles(copies(masses, groups), len(masses), Target(fraction), rate, spares)
    assert_follows(picks, lambda rate: quantile_law(masses, fraction, rate, spare), rate)


@pytest.mark.parametrize("masses", [[0, 0, 19, 3, 1, 2, 0, 1, 2, 40], [0, 0, 2, 3, 1, 0, 4, 3, 0]])
@pytest.mark.parametrize("largest", [False, True])
def test_extremes_follow_their_law(masses, largest):
    masses, rate, groups = [1000 * mass for mass in masses], Fraction(1, 1000), 20_000
    rows = copies(masses[::-1] if largest else masses, groups)
    picks = extremes.pick_extremes(rows, len(masses), largest, rate, groups)
    picks = len(masses) - 1 - picks[[0, 2, 1]] if largest else picks
    assert_follows(picks, lambda rate: minimum_law(masses, rate), rate)


def test_the_sampler_is_exact_beyond_its_last_level():
    """No candidate is free of loss, so all that are kept come from the level that holds all."""
    losses, step, groups = np.array([85, 64, 70]), 10, 2000

    def runs(some, least, count):
        within = (least + step * np.arange(count)[:, None])[None, :, :, None] >= losses
        first = within.argmax(axis=-1)
        return tick_sampler.Runs(first, first + within.sum(axis=-1) - 1)

    _, ticks = tick_sampler.pick_ticks(runs, np.zeros(1, int), groups, 3, step)
    chances = np.exp(-0.07 * losses) / np.exp(-0.07 * losses).sum()
    assert all(map(rate_between, np.bincount(ticks), [groups] * 3, chances))


def awkward(rng, ticks):
    """Clusters, ties and gaps of every size, with few rows or many."""
    places = rng.choice(ticks) + rng.choice([-1, 1], 8) * rng.integers(
        0, 2 ** rng.integers(1, 8, 8)
    )
    masses = rng.integers(0, 1000 * rng.choice([1, 3, 10]), 8) * (rng.random(8) < rng.random())
    return np.bincount(np.clip(places, 0, ticks - 1), masses, ticks).astype(int)


@pytest.mark.parametrize("fraction", [HALF, Fraction(1, 10), Fraction(3, 4), 0])
def test_more_mass_moves_any_two_outcomes_odds_by_at_most_the_rate_times_that_mass(fraction):
    rng, rate, most = np.random.default_rng(3), Fraction(1, 1000), 0
    for _ in range(60):
        masses = awkward(rng, 30) * rng.choice([1, 4])
        added = rng.multinomial(700, rng.dirichlet([0.02] * 30))
        before, after = (
            quantile_law(each, fraction, rate) if fraction else minimum_law(each, rate)
            for each in (masses.tolist(), (masses + added).tolist())
        )
        assert before.keys() == after.keys()
        most = max(most, np.ptp([math.log(after[key] / before[key]) for key in before]))
    assert 0.6 < most <= 0.7 + 1e-9


@pytest.mark.parametrize(("fraction", "spare"), [(HALF, 0), (Fraction(9, 10), 0), (HALF, 3000)])
def test_no_data_has_more_than_one_chance_in_twenty_of_a_miss(fraction, spare):
    rng, rate = np.random.default_rng(4), Fraction(1, 1000)
    for _ in range(40):
        masses = awkward(rng, 150)
        law = quantile_law(masses.tolist(), fraction, rate, spare)
        for rank in masses.sum() * fraction + spare * np.array([-1, 1]):
            truth = min(np.searchsorted(np.cumsum(masses), float(rank)), 149)
            assert sum(p for (_, low, high), p in law.items() if not low <= truth <= high) <= 0.05
        if masses.any():
            law, truth = minimum_law(masses.tolist(), rate), np.flatnonzero(masses)[0]
            assert sum(p for (_, _, high), p in law.items() if high < truth) <= 0.05


def test_the_constants_are_those_that_the_argument_needs():
    assert math.exp(0.7 * quantiles.SLACK) >= 40
    assert quantiles.SLACK <= (quantiles.RUNGS - 1) * quantiles.PER_RUNG
    halves, handicaps = quantiles.ladder(2**28)
    assert (np.diff(halves)[3:-3] >= halves[:-7]).all()
    assert (handicaps[4:] - handicaps[:-4] == 1).all()


def test_interpolation_is_the_mean_over_a_row_and_more_mass_only_delays_it():
    rng, row, parts, ranks = np.random.default_rng(5), 6, 4, np.arange(-10, 120)

    def interpolated(masses):
        exact = Ranks(copies(masses.tolist(), 2), 2, masses.size, 1, 1000)
        return Interpolated(exact, row, parts).at(np.array([1]), ranks[None])[0]

    for _ in range(100):
        masses, added = rng.integers(0, 9, 12) * (rng.random(12) < 0.5), rng.poisson(0.3, 12)
        units = [0] * 20 + np.repeat(range(12), masses).tolist() + [11] * 120
        means = [Fraction(sum(units[20 + u - row : 20 + u]), row) for u in ranks]
        before, after = interpolated(masses), interpolated(masses + added)
        assert before.tolist() == [math.floor(mean * parts + HALF) for mean in means]
        assert (after <= before).all()
        assert (after[added.sum() :] >= before[: ranks.size - added.sum()]).all()


def test_a_pick_that_interpolates_follows_the_law_of_its_smoothed_histogram():
    masses, row, parts, rate, groups = [30, 0, 10, 0, 20, 10], 10, 2, Fraction(1, 10), 4000
    exact = Ranks(copies(masses, 1), 1, 6, 2, 1000)
    smooth = Interpolated(exact, 2 * row, parts).at(np.array([0]), np.arange(1, 161)[None])[0]
    # The rank is the middle of the smoothed mass, which is one row more.
    target = Target(HALF, Fraction(row, 2), row, parts)
    picks = pick_quantiles(copies(masses, groups), 6, target, rate, np.zeros(groups, int))
    halved = [Fraction(int(each), 2) for each in np.bincount(smooth)]
    assert fits(picks, quantile_law(halved, HALF, rate))
