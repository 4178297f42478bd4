"""The tables add up, the fit and the projection are the best ones, and the intervals cover."""

import numpy as np
import pytest
from census.kit import (
    BUDGET,
    LEVELS,
    areas,
    assert_consistent,
    inside,
    people,
    planned,
    table,
    truth,
)
from checks import rate_between
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import reticent as rt
from reticent._census.least_squares import Estimate, Fit, fit
from reticent._census.measuring import measure
from reticent._census.tree import Families, summed_up
from reticent._census.whole_numbers import settle

PLACES = areas(40)
ROWS = people(PLACES, 2000)
BY = ["g", "adult"]


@pytest.mark.parametrize("by", [[], ["g"], BY])
@pytest.mark.parametrize("epsilon", [0.001, 1])
def test_tables_add_up_exactly(epsilon, by):
    release = rt.census(table(ROWS, PLACES), LEVELS, by=by, epsilon=epsilon, delta=1e-6)
    assert_consistent(release, by)
    listed = 1 + sum(len(PLACES.drop_duplicates(LEVELS[:n])) for n in (1, 2, 3))
    assert len(release.rows) == listed * {0: 1, 1: 4, 2: 7}[len(by)]


def test_without_noise_the_counts_are_the_true_ones():
    options = {"by": ["g", "NOT adult AS child"], "where": "g <> 'b' -- a comment"}
    release = rt.census(table(ROWS, PLACES), LEVELS, epsilon=1e9, noise="laplace", **options)
    rows = ROWS[ROWS["g"] != "b"].merge(PLACES).assign(child=lambda rows: ~rows["adult"])
    assert np.array_equal(release.to_pandas()["count"], truth(rows, release, ["g", "child"]))


@pytest.mark.parametrize(("options", "counted"), [({}, 3), ({"max_rows": 1}, 1)])
def test_a_person_counts_for_up_to_max_rows(options, counted):
    limits = {"max_rows": 3, "max_rows_per_group": 1}
    opened = table(ROWS.iloc[[0, 0, 1]].assign(p=7), PLACES, person="p", limits=limits)
    release = rt.census(opened, LEVELS, by=BY, epsilon=1e6, delta=1e-6, **options)
    assert_consistent(release, BY)
    assert release.rows[0]["count"] == counted


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.integers(1, 11), st.sampled_from([0, 0.3, 5, 1e4, 1e9]))
def test_any_estimates_become_integers_that_add_up(seed, width, spread):
    rng, tree, sizes = np.random.default_rng(seed), [], [1]
    for _ in range(3):
        tree.append(Families(np.repeat(np.arange(sizes[-1]), rng.integers(1, 5, sizes[-1]))))
        sizes.append(tree[-1].parent.size)

    def estimates(columns):
        return [
            Estimate(rng.normal(3, spread, (n, columns)), rng.lognormal(0, 3, (n, 1)))
            for n in sizes
        ]

    cells = settle(tree, Fit(estimates(1), estimates(width)))
    assert all(level.dtype == np.int64 and level.min() >= 0 for level in cells)
    assert all(map(np.array_equal, cells, summed_up(tree, cells[-1])))


@pytest.mark.parametrize("options", [{}, {"weights": {"county": 0, "all": 3}}, {"exact": "county"}])
def test_the_fit_is_that_of_dense_least_squares(options):
    opened = table(ROWS, PLACES)
    census, _ = planned(opened, ["g"], **BUDGET, **options)
    measured = inside(opened, census, measure)
    members = summed_up(census.geography.tree, np.eye(len(PLACES)))
    totals, cells = ([np.kron(m, each) for m in members] for each in (np.ones((1, 3)), np.eye(3)))
    variances = [*map(census.variance, census.totals + census.cells)]
    equations = [*zip(totals + cells, measured.totals + measured.cells, variances, strict=True)]
    if measured.exact is not None:
        equations.append((totals[1], measured.exact, 1e-6))
    covariance = np.linalg.inv(sum(a.T @ a / variance for a, _, variance in equations))
    best = covariance @ sum(a.T @ y.ravel() / variance for a, y, variance in equations)
    _, found = fit(census, measured)
    for a, estimate in zip(totals + cells, found.totals + found.cells, strict=True):
        assert estimate.values.ravel() == pytest.approx(a @ best, abs=1e-2)
        each = np.broadcast_to(estimate.variances, estimate.values.shape).ravel()
        assert each == pytest.approx(np.diag(a @ covariance @ a.T), abs=1e-2)


@pytest.mark.parametrize("seed", range(5))
def test_cells_are_within_rounding_of_a_general_solvers(seed):
    rng = np.random.default_rng(seed)
    true = rng.integers(0, 60, (6, 4)) * (rng.random((6, 4)) < 0.6)
    variances = rng.uniform(50, 400, (6, 1))
    noisy = true + rng.normal(0, np.sqrt(variances), true.shape)
    above, totals = true.sum(axis=0, keepdims=True), true.sum(axis=1, keepdims=True)
    fixed = [Estimate(each * 1.0, each * 0.0) for each in (above.sum(keepdims=True), totals)]
    cells = [Estimate(above * 1.0, np.ones((1, 1))), Estimate(noisy, variances)]
    _, found = settle([Families(np.zeros(6, int))], Fit(fixed, cells))
    sums = np.vstack([np.kron(np.eye(6), np.ones(4)), np.kron(np.ones(6), np.eye(4))])[:-1]
    best = optimize.minimize(
        lambda x: ((x.reshape(6, 4) - noisy) ** 2 / variances).sum(),
        true.ravel(),
        bounds=optimize.Bounds(0),
        constraints=optimize.LinearConstraint(sums, sums @ true.ravel(), sums @ true.ravel()),
        method="SLSQP",
        tol=1e-10,
    )
    assert np.array_equal(sums @ found.ravel(), sums @ true.ravel())
    assert np.abs(found.ravel() - best.x).max() < 2


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_intervals_cover_at_every_level(seeded, noise):
    """Each check has a false-alarm rate of 1e-9.

    With nothing measured above them, counties are independent, so each gives one trial of a kind.
    """
    counties = 4000
    places = areas(4).iloc[np.tile(np.arange(4), counties)].reset_index(drop=True)
    places["county"], places["tract"] = (places.index // 4).astype(str), places.index % 4 // 3
    places["block"] = places.index.astype(str)
    rows = places.loc[places.index.repeat(30)][["block"]].assign(g="a", adult=True)
    # At this budget the margins are some rows wide, and the crowded cells are far from zero.
    options = {"epsilon": 4, "delta": 1e-6, "noise": noise, "weights": {"all": 0}}
    release = rt.census(table(rows, places), LEVELS, by="adult", **options)
    found = release.to_pandas().assign(true=truth(rows.merge(places), release, ["adult"]))
    found["covered"] = found["true"].between(found["count_low"], found["count_high"])
    found["adult"] = found["adult"].astype(str).fillna("total")
    trials = found.dropna(subset="county").drop_duplicates(["level", "county", "adult"])
    kinds = trials.groupby(["level", "adult"])["covered"]
    assert len(kinds) == 9
    for (_, adult), covered in kinds:
        # Stretching an interval to the count adds cover: most of all where both are zero.
        most = 1 if adult == "False" else 0.965
        assert len(covered) == counties
        assert rate_between(covered.sum(), counties, 0.95, most)
    # Margins that are 30% off would cover 87% or 99%.
    assert not rate_between(0.87 * counties, counties, 0.95, 0.965)
    assert not rate_between(0.989 * counties, counties, 0.95, 0.965)


def test_large_areas_have_less_error_than_blocks_summed_up(seeded):
    """Blocks summed have a sigma of 4.2 x sqrt(200) = 60 here, and ours is under 10.

    So each of ten counties is within 60 but for a chance of 2e-9.
    """
    places = areas(2000).assign(county=lambda places: (places.index // 200).astype(str))
    rows = people(places, 20_000)
    release = rt.census(table(rows, places), LEVELS, **BUDGET)
    found = release.to_pandas().assign(true=truth(rows.merge(places), release, []))
    counties = found[found["level"] == "county"]
    assert release.receipt["levels"]["county"]["total_margin"] < 1.96 * 10
    assert (counties["count"] - counties["true"]).abs().max() < 60


def test_auto_takes_the_noise_with_less_error():
    def noise(**options):
        opened = table(ROWS, PLACES)
        return rt.census(opened, LEVELS, by=BY, noise="auto", plan=True, **options)["noise"]

    assert noise(epsilon=1) == noise(epsilon=1, delta=1e-12) == "laplace"
    assert noise(epsilon=1, delta=1e-3) == "gaussian"


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
def test_intervals_reach_the_rows_that_the_limit_takes_off(seeded, noise):
    """Each release is one trial of the grand total, and of the first county's."""
    rows = ROWS.loc[ROWS.index.repeat(np.resize([1, 1, 2, 8], len(ROWS)))]
    opened, trials = table(rows, PLACES, person="p", limits={"max_rows": 2}), 25
    releases = [
        rt.census(opened, LEVELS, by="g", epsilon=5, delta=1e-6, noise=noise) for _ in range(trials)
    ]
    true = truth(rows.merge(PLACES), releases[0], ["g"])
    found = [each.to_pandas() for each in releases]
    held = np.array([each["count_low"].le(true) & each["count_high"].ge(true) for each in found])
    assert found[0]["count"][0] < 0.6 * true[0]
    assert rate_between(held[:, 0].sum(), trials, 0.95, 1)
    assert rate_between(held[:, 4].sum(), trials, 0.95, 1)
    assert held.mean() > 0.93
