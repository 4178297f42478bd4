"""What one person can move, the noise that hides it, and what is charged for it."""

import json
import math
import re
from itertools import chain

import numpy as np
import pandas as pd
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
from checks import assert_scale, laplace_cdf, normal_cdf
from scipy import optimize, stats

import reticent as rt
from reticent._census.measuring import measure

PLACES = areas()
ROWS = people(PLACES, 300)
TIERS = {
    "column": "consent",
    "delta": 1e-3,
    "tiers": {"strict": {"epsilon": 2}, "standard": {"epsilon": 10}},
}
INDIVIDUAL = {"epsilon": 1e9, "accounting": "individual"}


def gaussian_delta(mu, epsilon):
    """Balle and Wang (2018), theorem 8."""
    above, below = (stats.norm.cdf(side * mu / 2 - epsilon / mu) for side in (1, -1))
    return above - math.exp(epsilon) * below


def newcomers():
    """Rows of one person: partitioned in one cell, spread out, and in no listed area."""
    county = PLACES["block"][PLACES["county"] == "c0"]
    spread = [(block, g, True) for block in county for g in "abc"]
    shapes = [
        [(county.iloc[0], "a", True)] * 3,
        [(county.iloc[0], "a", True)] * 50,
        spread[:9],  # within an L2 bound of 3 at the blocks, and far beyond it in the county
        spread * 7 + [("nowhere", "a", True), (county.iloc[0], None, True)],
    ]
    for shape in shapes:
        rows = pd.DataFrame(shape, columns=["block", "g", "adult"])
        yield rows.assign(p=-1, consent="strict")


@pytest.mark.parametrize(
    ("budget", "options"),
    [
        (TIERS, BUDGET),
        (TIERS, {"share": 0.25, "noise": "laplace", "weights": {"all": 0, "tract": 3}}),
        ({"epsilon": 9, "delta": 1e-5, "composition": "zcdp"}, {"rho": 0.1}),
    ],
    ids=["gaussian", "laplace", "zcdp"],
)
def test_one_more_person_moves_all_levels_within_the_charge(budget, options):
    settings = {"person": "p", "limits": {"max_rows": 3, "max_rows_per_group": 1}, "budget": budget}
    opened = table(ROWS, PLACES, **settings)
    census, plan = planned(opened, ["g", "adult"], **options)
    power, paid = census.charged.noise.power, next(iter(plan.paid.values()))
    before, used = inside(opened, census), []
    for rows in newcomers():
        after = inside(table(pd.concat([rows, ROWS]), PLACES, **settings), census)
        each = zip(chain(*before), chain(*after), census.totals + census.cells, strict=True)
        loss = sum(
            (abs(new - old).astype(object) ** power).sum() / census.scale(share) ** power
            for old, new, share in each
            if share
        )
        if paid.rho:
            used.append(loss / 2 / paid.rho)
        elif power == 1:
            used.append(loss / paid.epsilon)
        else:
            used.append(gaussian_delta(math.sqrt(loss), float(paid.epsilon)) / paid.delta)
    assert 0.99 < max(used) <= 1 + 1e-9 * (power == 2 and not paid.rho)  # the oracle is in floats


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_each_level_has_the_noise_of_its_share(seeded, noise):
    """Each check has a false-alarm rate of 1e-9."""
    count = 36_000  # enough counties to tell a scale that is 30% off
    codes = np.arange(count)
    places = pd.DataFrame({"county": codes // 2, "tract": codes, "block": codes}).astype(
        {"county": str, "block": str}
    )
    opened = table(ROWS[:0], places, person="p", limits={"max_rows": 2})
    weights = {"all": 0, "county": 4}  # and none for tracts, which are the same as blocks
    census, _ = planned(opened, ["adult"], weights=weights, noise=noise, **BUDGET)
    measured = inside(opened, census, measure)
    mu = optimize.brentq(lambda mu: gaussian_delta(mu, 1) - 1e-6, 0.01, 1)
    for at, share in (1, 4 / 5), (3, 1 / 5):
        for draws, part in (measured.totals[at], share / 3), (measured.cells[at], share * 2 / 3):
            if noise == "gaussian":
                assert_scale(draws.ravel(), normal_cdf, 2 / mu / math.sqrt(part))
            else:
                assert_scale(draws.ravel(), laplace_cdf, 2 / part)
    assert measured.exact is None


def test_levels_without_a_share_pass_on_nothing():
    opened = table(ROWS, PLACES)
    census, _ = planned(opened, ["g"], exact="all", weights={"tract": 0}, **BUDGET)
    measured = inside(opened, census, measure)
    assert not any(each.any() for each in (*measured.totals[0:3:2], measured.cells[2]))
    assert measured.exact.tolist() == [[len(ROWS)]]


def test_the_plan_is_free_and_is_the_receipt():
    opened = table(ROWS, PLACES, budget=TIERS)
    plan = rt.census(opened, LEVELS, by="g", share=0.5, plan=True)
    assert opened.history() == []
    assert (
        plan == rt.census(table(ROWS[:0], PLACES, budget=TIERS), LEVELS, by="g", share=0.5).receipt
    )
    assert plan == rt.census(opened, LEVELS, by="g", share=0.5).receipt
    # Everyone counts alike, so both tiers pay about the lower offer.
    assert plan["method"] == "uniform"
    assert plan["exact"] == []
    assert [tier["spent"]["epsilon"] for tier in opened.budget().values()] == [1, 1]


def test_the_rows_listed_do_not_depend_on_the_people():
    stray = pd.concat([ROWS, ROWS[:50].assign(block="secret"), ROWS[:50].assign(g="secret")])
    empty, full = (
        rt.census(table(rows, PLACES), LEVELS, by="g", **BUDGET).to_arrow()
        for rows in (ROWS[:0], stray)
    )
    assert empty.schema == full.schema
    assert empty.select(["level", *LEVELS, "g"]) == full.select(["level", *LEVELS, "g"])


def test_a_tier_that_cannot_pay_is_left_out_only_by_name():
    opened = table(
        ROWS,
        PLACES,
        budget=TIERS | {"tiers": {"strict": {"epsilon": 2}, "standard": {"epsilon": 1e9}}},
    )
    with pytest.raises(rt.BudgetExceeded, match="--tiers standard"):
        rt.census(opened, LEVELS, epsilon=1e6, noise="laplace")
    release = rt.census(opened, LEVELS, epsilon=1e6, noise="laplace", tiers="standard")
    kept = ROWS[ROWS["consent"] == "standard"].merge(PLACES)
    assert np.array_equal(release.to_pandas()["count"], truth(kept, release, []))
    assert opened.budget()["strict"]["spent"]["epsilon"] == 0


def test_people_pay_from_their_own_balances(tmp_path):
    opened = table(ROWS, PLACES, person="p", budget=INDIVIDUAL, ledger=str(tmp_path / "ledger"))
    options = {"share": 1, "noise": "laplace", "max_rows": 1}
    adults = rt.census(opened, LEVELS, where="adult", **options)
    rest = rt.census(opened, LEVELS, **options)
    assert adults.rows[0]["count"] == ROWS["adult"].sum()
    assert rest.rows[0]["count"] == (~ROWS["adult"]).sum()
    assert any("may be missing" in note for note in rest.receipt["notes"])


@pytest.mark.parametrize("by", [[], ["g", "adult"]])
@pytest.mark.parametrize("exact", ["all", "tract"])
def test_exact_totals_are_exact_and_declared(seeded, exact, by):
    release = rt.census(table(ROWS, PLACES, budget=TIERS), LEVELS, by=by, exact=exact, **BUDGET)
    assert_consistent(release, by)
    found = release.to_pandas().assign(true=truth(ROWS.merge(PLACES), release, by))
    declared = release.receipt["exact"]
    assert declared == {"all": ["all"], "tract": ["all", "county", "tract"]}[exact]
    assert release.receipt["notes"][0].startswith("Warning: exact totals are outside")
    fixed = found["level"].isin(declared) & found[by].isna().all(axis=1)
    for name in "count", "count_low", "count_high":
        assert found[fixed][name].equals(found[fixed]["true"])
    assert (found[~fixed]["count"] != found[~fixed]["true"]).any()


def test_a_level_with_the_same_areas_is_declared_exact_too():
    opened = table(ROWS, PLACES.assign(county="only"))
    assert rt.census(opened, LEVELS, exact="all", plan=True, **BUDGET)["exact"] == ["all", "county"]


@pytest.mark.parametrize(
    ("settings", "options", "reason"),
    [
        ({"budget": TIERS}, {"tiers": "standard"}, "tier is left out"),
        ({"budget": INDIVIDUAL | {"delta": 0.1}, "person": "p"}, {"max_rows": 1}, "individual"),
        ({}, {"where": "g = 'c'"}, "--where"),
        ({"person": "p", "limits": {"max_rows": 3}}, {"max_rows": 2}, "with --max-rows"),
        ({}, {"by": "CASE WHEN g = 'c' THEN 1 END"}, "acts as a filter"),
        ({}, {"exact": "block"}, "no noise at all"),
    ],
)
def test_exact_totals_are_refused_where_they_tell_more(tmp_path, settings, options, reason):
    opened = table(ROWS, PLACES, ledger=str(tmp_path / "ledger"), **settings)
    with pytest.raises(rt.QueryError, match=reason):
        rt.census(opened, LEVELS, **BUDGET | {"exact": "county"} | options)
    assert opened.history() == []


@pytest.mark.parametrize("plan", [False, True])
@pytest.mark.parametrize(
    ("declared", "levels", "exact", "needed"),
    [
        ([], LEVELS, "all", '["all"]'),
        ([], LEVELS, "tract", '["county", "tract"]'),
        (["all"], LEVELS, "county", '["all", "county"]'),
        (["county"], LEVELS, "tract", '["county", "tract"]'),
        # Counties within tracts are as fine as tracts within counties.
        (["county"], ["tract", "county", "block"], "county", '["county", "tract"]'),
    ],
)
def test_exact_totals_are_only_for_levels_that_the_policy_declares(
    declared, levels, exact, needed, plan
):
    opened = table(ROWS, PLACES, census={"exact": declared})
    with pytest.raises(rt.QueryError, match=re.escape(f"census.exact = {needed}")):
        rt.census(opened, levels, exact=exact, plan=plan, **BUDGET)
    assert opened.history() == []
    allowed = table(ROWS, PLACES, census={"exact": json.loads(needed)})
    assert exact in rt.census(allowed, levels, exact=exact, **BUDGET).receipt["exact"]


@pytest.mark.parametrize("plan", [False, True])
@pytest.mark.parametrize(
    ("declared", "by", "needed"),
    [
        ([], "g", '["g"]'),
        ([], "G AS adult", '["g"]'),
        (["adult"], "g AS adult", '["adult", "g"]'),
        (["g"], ["g", "adult"], '["g", "adult"]'),
    ],
)
def test_exact_totals_take_only_attributes_that_are_declared_complete(declared, by, needed, plan):
    opened = table(ROWS, PLACES, census={"exact": ["county"], "complete": declared})
    with pytest.raises(rt.QueryError, match=re.escape(f"census.complete = {needed}")):
        rt.census(opened, LEVELS, by=by, exact="county", plan=plan, **BUDGET)
    assert opened.history() == []
    allowed = table(ROWS, PLACES, census={"exact": ["county"], "complete": json.loads(needed)})
    assert rt.census(allowed, LEVELS, by=by, exact="county", **BUDGET).rows[0]["count"] == len(ROWS)


def test_an_attribute_that_is_mostly_blank_has_no_exact_count():
    rows = ROWS.assign(hiv=["yes"] * 7 + [None] * (len(ROWS) - 7))
    columns = {"block": {"type": "text"}, "hiv": {"keys": ["yes"]}}
    opened = table(rows, PLACES, columns=columns, census={"exact": ["county"]})
    with pytest.raises(rt.QueryError, match="how many rows have a listed key in 'hiv'"):
        rt.census(opened, LEVELS, by="hiv", exact="county", **BUDGET)
    assert rt.census(opened, LEVELS, by="hiv", **BUDGET).receipt["exact"] == []
    assert rt.census(opened, LEVELS, exact="county", **BUDGET).rows[0]["count"] == len(rows)


def test_a_complete_column_must_be_declared():
    with pytest.raises(rt.PolicyError, match="Did you mean 'adult'"):
        table(ROWS, PLACES, census={"complete": ["adlt"]})


def test_a_declared_level_must_be_a_column_of_a_public_table():
    with pytest.raises(rt.PolicyError, match="Did you mean 'county'"):
        table(ROWS, PLACES, census={"exact": ["conty"]})
