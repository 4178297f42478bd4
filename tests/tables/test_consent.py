"""Budgets on a ladder, bought sizes, and the check for bias.

Each statistical check has the false-alarm rate in checks.py.
"""

import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from checks import assert_scale, laplace_cdf, rate_between
from tables_kit import plan_of, policy, spent, table, totals_of

import reticent as rt
from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.measure import steps
from reticent._tables.measure.steps import Outcome, add_noise
from reticent._tables.release.by_tier import bias_result, sizes_result

pytestmark = pytest.mark.usefixtures("seeded")

LADDER = {"column": "consent", "range": [0.05, 8]}
AVG = "SELECT AVG(x) FROM t"


def named(**epsilons):
    return {
        "column": "consent",
        "delta": 1e-6,
        "tiers": {n: {"epsilon": e} for n, e in epsilons.items()},
    }


def crowd(consent, x=None, **changes):
    data = {
        "p": np.arange(len(consent)),
        "consent": consent,
        "x": np.zeros(len(consent)) if x is None else x,
    }
    return table(data, **{"limits": {"max_rows": 1}} | changes)


@pytest.fixture
def last_run(monkeypatch):
    """The plan and the exact totals of the latest release."""
    seen = []
    monkeypatch.setattr(steps, "add_noise", lambda *run: seen.append(run) or add_noise(*run))
    return lambda: seen[-1]


def test_the_ladder_is_fine_and_keeps_round_numbers():
    rungs = [Fraction(name) for name in table(budget=LADDER).budget()]
    assert {
        Fraction(n) for n in ("0.05", "0.1", "0.25", "0.3", "0.75", "1", "1.5", "2", "5", "8")
    } <= set(rungs)
    assert all(0.875 <= low / high < 1 for low, high in pairwise(rungs))


def test_each_person_is_rounded_down_to_a_rung():
    budgets = [0.0499, 0.05, 0.3, math.nextafter(0.3, 0), 1.07, 7.99, 8, 50, math.inf, math.nan]
    opened = crowd(budgets, budget=LADDER)
    expected = {"0.05": 1, "0.27": 1, "0.3": 1, "1": 1, "7.5": 1, "8": 3, "0.055": 0}
    for rung, people in expected.items():
        plan = plan_of(opened, "SELECT COUNT(*) FROM t", epsilon=0.01, tiers=rung)
        assert totals_of(opened, plan) == [{"present": [people * 2**30] + [0] * 6}]


def test_a_total_over_a_ladder_names_its_cut_off_briefly():
    opened = table(budget=LADDER)
    with pytest.raises(rt.BudgetExceeded, match=r"and \d+ more.*--tiers 1\+\."):
        opened.query("SELECT COUNT(*) FROM t", epsilon=1)
    receipt = opened.query("SELECT COUNT(*) FROM t", epsilon=1, tiers="1+").receipt
    assert all(cost["epsilon"] == (float(name) >= 1) for name, cost in receipt["paid"].items())
    assert "0.05 to 0.9" in receipt["notes"][0]


def test_widening_a_range_keeps_each_rungs_own_spending(tmp_path):
    ledger = tmp_path / "t.ledger"
    table(budget=LADDER, ledger=ledger).sizes(share=0.5)
    wider = table(budget=LADDER | {"range": [0.02, 20]}, ledger=ledger)
    wider.amend()
    assert [spent(wider, rung) for rung in ("0.02", "0.05", "1", "8", "20")] == [
        0.025,
        0.025,
        0.5,
        4,
        4,
    ]


@pytest.mark.parametrize("bad", [[1, 1], [0, 1], [2, 1], [1, math.inf], [1e-7, 1], ["a", 1], [1]])
def test_a_bad_range(bad):
    with pytest.raises(rt.PolicyError, match="range"):
        rt.open(policy(budget=LADDER | {"range": bad}))


def test_sizes_are_bought_once_kept_and_planned_with(tmp_path):
    budgets = np.random.default_rng(0).lognormal(-0.5, 1, 20_000)
    settings = {"budget": LADDER, "ledger": tmp_path / "t.ledger"}
    assert crowd(budgets, **settings).plan(AVG, share=0.01)["method"] == "uniform"
    bought = crowd(budgets, **settings).sizes(share="2%", id="sizes")
    assert [cost["epsilon"] for cost in bought.receipt["paid"].values()] == pytest.approx(
        [float(row["tier"]) / 50 for row in bought.rows], rel=1e-5
    )
    later = crowd(budgets, **settings)
    assert later.sizes(share=0.02, id="sizes").rows == bought.rows
    plan = later.plan(AVG, share=0.01, method="threshold")
    assert "Planned with the tier sizes bought in release sizes." in plan["notes"]

    def error(cut_off):
        kept = (budgets >= cut_off).sum()
        return math.sqrt(0.25 / kept + 2 / (cut_off / 100 * kept) ** 2)

    chosen = min(float(name) for name, weight in plan["weights"].items() if weight)
    assert error(chosen) <= 1.15 * min(map(error, np.geomspace(0.05, 8, 200)))


def test_a_tier_that_cannot_pay_for_its_size_is_said_to_be_unknown():
    opened = crowd([1] * 50 + [100] * 50, budget=named(a=1, b=100))
    assert [row["tier"] for row in opened.sizes(epsilon=20).rows] == ["b"]
    assert spent(opened, "a") == 0
    assert any("size is unknown" in note for note in opened.plan(AVG, epsilon=5)["notes"])


def outcome_of(plan, noisy):
    return Outcome(plan, [noisy], [Restored(noisy, noisy, plan.error_model(0))], {}, [])


def test_each_tiers_size_has_the_noise_that_the_tier_paid_for(last_run):
    opened = crowd([0.02] * 30 + [0.1] * 70, budget=named(a=0.02, b=0.1))
    opened.sizes(share=0.5, noise="laplace")
    plan, totals = last_run()
    (noisy,) = add_noise(plan, [{"people": np.tile(totals[0]["people"], 10_000)}])
    results = (
        sizes_result(outcome_of(plan, {"people": pair}), False)[0]
        for pair in noisy["people"].reshape(-1, 2)
    )
    draws = np.array([result["people"].to_pylist() for result in results])
    assert_scale(draws[:, 0] - 30, laplace_cdf, 100)
    assert_scale(draws[:, 1] - 70 + 0.5, laplace_cdf, 20)


@pytest.mark.parametrize("release", [lambda t: t.sizes(share=1), lambda t: t.bias("x", share=1)])
@pytest.mark.parametrize("tier", ["a", "b"])
def test_an_extreme_person_moves_only_their_own_tier_within_its_charge(last_run, release, tier):
    data = {"p": [1] * 5000, "x": [math.inf] * 5000, "consent": ["b"] * 4999 + [tier]}
    release(table(data, budget=named(a=0.3, b=2)))
    plan, (totals,) = last_run()
    assert plan.noise.name == "laplace"
    moved = dict(zip("ab", sum(np.abs(layer) for (layer,) in totals.values()), strict=True))
    assert (
        0.999 * plan.paid[tier].epsilon
        < int(moved.pop(tier)) / plan.scales[0]
        <= plan.paid[tier].epsilon
    )
    assert not any(moved.values())


def test_the_bias_check_finds_a_real_difference_and_its_size():
    consent = np.repeat(["strict", "standard", "public"], [4000, 5000, 1000])
    x = np.where(consent == "strict", 30, 50)
    opened = crowd(consent, x, budget=named(strict=1, standard=4, public=math.inf))
    release = opened.bias("x", share=0.1)
    finding = release.receipt["bias"]
    assert finding["differ"]
    assert finding["misleads"]
    assert finding["shift_low"] < 50 - x.mean() < finding["shift_high"]
    assert "Leaving out strict would mislead" in release.receipt["notes"][0]
    assert [spent(opened, tier) for tier in opened.budget()] == [0.1, 0.4, 0.4]
    assert [row["tier"] for row in opened.show(release.id).rows] == ["strict", "standard", "public"]
    two = opened.bias("x", share=0.1, cut_off="public")
    assert [row["tier"] for row in two.rows] == ["strict, standard", "public"]
    assert [cost["epsilon"] for cost in two.receipt["paid"].values()] == [0.1, 0.1, 0.4]


@pytest.mark.parametrize(("people", "words"), [(20_000, "no sign"), (10, "cannot tell")])
def test_the_bias_check_tells_no_difference_from_no_evidence(people, words):
    opened = crowd([1, 4] * people, np.full(2 * people, 40), budget=named(strict=1, standard=4))
    assert words in opened.bias("x", share=0.1).receipt["notes"][0]


@pytest.mark.parametrize("share", [1e-3, 0.02, 1])
def test_tiers_that_differ_by_chance_alone_are_flagged_at_most_one_time_in_twenty(last_run, share):
    people, trials = 2000, 1500
    crowd([1, 2, 4] * people, budget=named(a=1, b=2, c=4)).bias("x", share=share, noise="laplace")
    plan, _ = last_run()
    each = np.array(list(plan.weights.values())) * plan.measures[0].unit >> 30
    at_top = np.random.default_rng(1).binomial(people, 0.5, (trials, 3))
    totals = {"above": (at_top * each).ravel(), "below": ((people - at_top) * each).ravel()}
    (noisy,) = add_noise(plan, [totals])
    tries = ({name: part[3 * k : 3 * k + 3] for name, part in noisy.items()} for k in range(trials))
    alarms = sum(bias_result(outcome_of(plan, one), False)[1]["bias"]["differ"] for one in tries)
    assert rate_between(alarms, trials, 0, 0.05)


def test_a_ladder_is_checked_in_two_halves():
    budgets = np.repeat([0.1, 0.5, 2, 5], 5000)
    opened = crowd(budgets, np.where(budgets < 1, 10, 90), budget=LADDER)
    release = opened.bias("x", share=0.2, cut_off=1)
    assert [row["tier"] for row in release.rows] == ["0.05 to 0.9", "1 to 8"]
    assert release.receipt["bias"]["misleads"]
    assert len(opened.bias("x", share=0.1).rows) == 2


@pytest.mark.parametrize(
    ("budget", "arguments", "cause"),
    [
        ({"epsilon": 1}, {"column": "x"}, "no tiers"),
        (named(a=1, b=2), {"column": "g"}, "needs a number"),
        (named(a=1, b=2), {"column": 'x") FROM t --'}, "not declared"),
        (named(a=1, b=2), {"column": "x", "cut_off": "a"}, "above the lowest"),
        (named(a=1, b=2), {"column": "x", "method": "affine"}, "Unknown option"),
    ],
)
def test_a_bad_bias_check_costs_nothing(budget, arguments, cause):
    opened = table(budget=budget)
    with pytest.raises(rt.QueryError, match=cause):
        opened.bias(share=0.1, **arguments)
    assert opened.history() == []


@pytest.mark.parametrize("exhausted", [900, 850])
def test_the_bias_check_does_not_reassure_about_people_who_could_not_pay(exhausted):
    x = np.repeat([0, 100], [exhausted, 1800 - exhausted])
    budget = named(low=100, high=400) | {"accounting": "individual"}
    opened = crowd(np.repeat(["low", "high"], 900), x, budget=budget)
    opened.query("SELECT COUNT(*) FROM t WHERE x = 0", epsilon=100)
    assert "cannot tell" in opened.bias("x", share=0.5).receipt["notes"][0]
