"""What the layers put back, over enough releases to tell 85% from 95%. The tables are simulated.

Each statistical check has the false-alarm rate in checks.py.
"""

import functools
import math

import numpy as np
import pytest
from checks import rate_between
from tables_kit import plan_of, run_of, table

from reticent._tables.estimate.clipping_loss import restored
from reticent._tables.estimate.estimates import estimate
from reticent._tables.measure.auto_limits import candidates, choose_limits
from reticent._tables.measure.steps import add_noise

pytestmark = pytest.mark.usefixtures("seeded")

COUNT = "SELECT k, COUNT(*) FROM t GROUP BY k"
GAUSSIAN = {"noise": "gaussian", "delta": 1e-6}


def long_tail(people):
    return np.random.default_rng(0).lognormal(math.log(70), 1.15, people).astype(int) + 1


def counts(rows, homes, trials, empty=0, **options):
    """Estimates, low ends and high ends, by release and group. Each person is in one group."""
    groups = homes.max() + 1
    data = {"p": np.repeat(np.arange(rows.size), rows), "k": np.repeat(homes, rows)}
    source = table(data, columns={"k": {"keys": range(groups + empty)}}, limits={})
    plan, totals, found = plan_of(source, COUNT, **options), {}, []
    with run_of(source, plan) as run:
        above = run.people_above(0, [0, *candidates(plan, 0)])
    for _ in range(trials):
        chosen = choose_limits(plan, lambda *_: above)
        if chosen.bounds not in totals:
            with run_of(source, plan) as run:
                totals[chosen.bounds] = run.totals(chosen)
        (noisy,) = add_noise(chosen, totals[chosen.bounds])
        each = restored(chosen, 0, noisy, chosen.error_model(0))
        found.append(
            estimate(plan.query.aggregates[0], plan.measures[0], each.whole, each.error_model)
        )
    return np.array(found, float).transpose(1, 0, 2)[..., :groups]


def test_a_single_count_holds_the_truth_under_gaussian_noise():
    rows, trials = long_tail(900), 1200
    _, low, high = counts(rows, 0 * rows, trials, epsilon=0.35, **GAUSSIAN)
    assert np.isfinite(high).mean() > 0.95
    assert rate_between(((low <= rows.sum()) & (rows.sum() <= high)).sum(), trials, 0.93, 1)


def test_the_heaviest_people_are_covered_where_each_is_a_group():
    rows, trials = np.sort(long_tail(700)), 560
    _, low, high = counts(rows, np.arange(700), trials, epsilon=1)
    # Groups of one release are not independent, so each release tries one of the largest tenth.
    tried = np.arange(trials), 630 + np.arange(trials) % 70
    hits = (low[tried] <= rows[tried[1]]) & (rows[tried[1]] <= high[tried])
    assert rate_between(hits.sum(), trials, 0.95, 1)


def test_a_few_occupied_groups_among_many_empty_ones_are_covered():
    rows, trials = np.full(600, 100), 300
    _, low, high = counts(rows, np.arange(600) % 60, trials, empty=940, epsilon=1, **GAUSSIAN)
    assert rate_between(((low <= 1000) & (high >= 1000))[:, 0].sum(), trials, 0.93, 1)


@pytest.mark.parametrize("rows_each", [4, 200])
def test_too_few_people_are_found_whether_they_have_few_rows_or_many(rows_each):
    rows, trials = np.full(900, rows_each), 100
    value, _, high = counts(rows, np.arange(900) % 3, trials, epsilon=0.1)
    assert np.isinf(high).mean() > 0.9
    close = np.abs(value.sum(axis=1) / rows.sum() - 1) < 0.25
    assert rate_between(close.sum(), trials, 0.8, 1)


def test_a_declared_limit_that_cuts_off_a_third_among_few_people_widens_the_interval():
    """The second layer is too faint to be found in about half of these releases."""
    plan, trials, rng = declared(4), 1000, np.random.default_rng(0)
    spread, aggregate = plan.error_model(0), plan.query.aggregates[0]
    layers = rng.laplace(0, 0.5**0.5, (trials, len(plan.multiples(0)), 4))
    layers[:, :2, :3] += 1.6
    found = [restored_from(plan, each) for each in layers]
    highs = [estimate(aggregate, plan.measures[0], e.whole, e.error_model)[2][0] for e in found]
    assert rate_between(sum(each.clipped for each in found), trials, 0.2, 0.7)
    assert rate_between(sum(np.array(highs) >= 4.8 * spread.deviation), trials, 0.95, 1)


@pytest.mark.parametrize(("in_last", "opened"), [(1.2, False), (8, True)])
def test_an_interval_is_open_only_if_the_last_layer_clearly_has_people(in_last, opened):
    """A faint layer counts if the one below did, and noise can make a run of those."""
    plan = declared(4)
    layers = np.full((len(plan.multiples(0)), 4), 1.2)
    layers[:2], layers[-1] = 50, in_last
    found = restored_from(plan, layers)
    assert (found.whole["present"] > 500 * plan.error_model(0).deviation).all()
    assert (np.isinf(found.error_model.unseen) == opened).all()


def beside_large_totals(groups, over, trials):
    """The first group's ends less its truth, in deviations. The second layer has `over` in all."""
    plan, rng = declared(groups), np.random.default_rng(0)
    spread, aggregate = plan.error_model(0), plan.query.aggregates[0]
    layers = rng.laplace(0, 0.5**0.5, (trials, len(plan.multiples(0)), groups))
    layers[:, :2] += np.array([[300], [over / math.sqrt(groups)]])
    found = [restored_from(plan, each) for each in layers]
    ends = [estimate(aggregate, plan.measures[0], e.whole, e.error_model)[1:] for e in found]
    return np.array(ends)[:, :, 0].T / spread.deviation - 300 - 2 * over / math.sqrt(groups)


@pytest.mark.parametrize("over", [1, 1.5, 2, 3])
@pytest.mark.parametrize("groups", [1, 4])
def test_a_declared_limit_that_cuts_off_about_as_much_as_the_noise_is_allowed_for(groups, over):
    """Too little to be found. The interval of the noise alone would hold as few as a quarter."""
    low, high = beside_large_totals(groups, over, 600)
    assert rate_between(np.sum((low <= 0) & (high >= 0)), 600, 0.86, 1)


@pytest.mark.parametrize(("groups", "most"), [(1, 0.25), (4, 0.3), (30, 0.05)])
def test_that_allowance_leaves_most_intervals_of_a_limit_that_cuts_off_nothing(groups, most):
    low, high = beside_large_totals(groups, 0, 1000)
    widths = (high - low) / (2 * declared(groups).error_model(0).critical_value)
    assert rate_between(np.sum(widths > 1.06), 1000, 0, most)


def restored_from(plan, layers):
    """`layers` are a count's, in deviations of the noise."""
    spread = plan.error_model(0)
    return restored(plan, 0, {"present": layers * spread.deviation}, spread)


@functools.cache
def declared(groups):
    if groups == 1:
        return plan_of(table({"p": [1]}, columns={}), "SELECT COUNT(*) FROM t", epsilon=1)
    source = table({"p": [1], "k": [0]}, columns={"k": {"keys": range(groups - 1)}})
    return plan_of(source, COUNT, epsilon=1)


def found_over_a_declared_limit(groups, size, trials):
    """How often people show, if the second layer has `size` deviations over all groups."""
    plan, rng = declared(groups), np.random.default_rng(0)
    layers = rng.laplace(0, 0.5**0.5, (trials, len(plan.multiples(0)), groups))
    layers[:, 0] += 10
    layers[:, 1] += size / math.sqrt(groups)
    return sum(restored_from(plan, each).clipped for each in layers)


@pytest.mark.parametrize("groups", [3, 10, 300])
def test_noise_seldom_passes_for_people_over_a_declared_limit(groups):
    assert rate_between(found_over_a_declared_limit(groups, 0, 1000), 1000, 0, 0.015)


def test_a_little_in_each_of_many_groups_shows_more_often_than_in_their_sum():
    """The sum alone would pass its threshold of 2.7 deviations in under half of the trials."""
    assert rate_between(found_over_a_declared_limit(300, 2.6, 600), 600, 0.7, 1)
