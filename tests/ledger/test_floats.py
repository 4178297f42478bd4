"""Amounts that were worked out in floats fit their budget, and never stretch it."""

import re
from fractions import Fraction

import numpy as np
import pytest
from tables_kit import TIERS, plan_of, table

import reticent as rt
from reticent import peers
from reticent._accounting import Cost
from reticent._ledger import Ledger, Terms

COUNT = "SELECT COUNT(*) FROM t"
GAUSSIAN = {"epsilon": 3, "delta": 1e-6}


def charge(opened, **options):
    opened._ledger.charge("test", {}, plan_of(opened, COUNT, **options).paid)


@pytest.mark.parametrize(
    ("budget", "asking"),
    [
        ({"epsilon": 1}, lambda n: {"share": 1 / n}),
        ({"epsilon": 1}, lambda n: {"epsilon": 1 / n}),
        ({"epsilon": 0.7 * 3}, lambda n: {"epsilon": 2.1 / n}),
        ({"epsilon": 1 / 3}, lambda n: {"epsilon": Fraction(1, 3 * n)}),
        (GAUSSIAN, lambda n: {"share": 1 / n, "noise": "gaussian"}),
        (GAUSSIAN, lambda n: {"epsilon": 3 / n, "delta": 1e-6 / n, "noise": "gaussian"}),
        (GAUSSIAN | {"composition": "zcdp"}, lambda n: {"share": 1 / n}),
        (TIERS, lambda n: {"share": 1 / n}),
        (TIERS, lambda n: {"epsilon": 1 / n}),
    ],
)
def test_n_parts_of_a_budget_fit_and_no_more(budget, asking):
    for parts in 3, 6, 7, 9, 11, 13, 23:
        opened = table(budget=budget)
        for _ in range(parts):
            charge(opened, **asking(parts))
        with pytest.raises(rt.BudgetExceeded):
            charge(opened, **asking(parts))
        assert all(each.holds(each.spent) for each in opened._ledger.accounts().values())


def test_eleven_elevenths_are_eleven_answers():
    opened = table(budget={"epsilon": 1})
    assert len([opened.query(COUNT, share=1 / 11).rows for _ in range(11)]) == 11
    assert opened.budget()["everyone"]["remaining"]["epsilon"] == 0


def test_the_noise_follows_the_amount_that_is_charged():
    opened = table(budget={"epsilon": 1})
    opened.query(COUNT, epsilon=0.1 * 3)
    plan = plan_of(opened, COUNT, epsilon=0.7)
    assert plan.level == plan.paid["everyone"].epsilon == Fraction("0.69999999999999996")
    assert plan.bounds[0] / plan.scales[0] <= plan.level
    with pytest.raises(rt.BudgetExceeded):
        opened.query(COUNT, epsilon=0.70000000001)
    opened.query(COUNT, epsilon=0.7)
    assert opened._ledger.accounts()["everyone"].spent.epsilon == 1


@pytest.mark.parametrize(
    ("lifetime", "amounts"),
    [
        (1e4, [1e4 / 11] * 11),
        (1e4, [Fraction(10**4, 3)] * 3),
        (1024, [0.1 * 3 * 1024, 0.7 * 1024]),
        (0.7 * 3 * 1024, [0.7 * 1024] * 3),
    ],
)
def test_a_balance_pays_for_the_last_part_too(lifetime, amounts):
    """At these epsilons, the noise reaches a half less than once in 1e16."""
    opened = table(budget={"epsilon": lifetime, "accounting": "individual"})
    counts = [opened.query(COUNT, epsilon=each).rows[0]["count"] for each in [*amounts, amounts[0]]]
    assert counts == [1] * len(amounts) + [0]


def test_eleven_simulations_among_peers(tmp_path):
    options = {"graph": "ring", "bounds": [(-1, 1)], "gradient_bound": 1, "rounds": 2}
    options |= {"epsilon": 1 / 11, "ledger": tmp_path / "a.ledger", "budget": 1}
    for _ in range(11):
        peers.minimize([np.sin] * 3, **options)
    with pytest.raises(rt.BudgetExceeded):
        peers.minimize([np.sin] * 3, **options)


@pytest.mark.parametrize(
    ("spent", "asked"),
    [("0.30000000000000004", "0.7"), ("0.6666666666666667", "1/3"), ("2/3", "0.33333333333333334")],
)
def test_a_refusal_shows_two_numbers_that_differ(spent, asked):
    ledger = Ledger(":memory:", Terms("row", {"all": Cost(Fraction(1))}))
    ledger.charge("test", {}, {"all": Cost(Fraction(spent))})
    with pytest.raises(rt.BudgetExceeded) as refusal:
        ledger.charge("test", {}, {"all": Cost(Fraction(asked))})
    shown = re.findall(r"epsilon (\S+)", str(refusal.value))
    assert list(map(Fraction, shown)) == [Fraction(asked), 1 - Fraction(spent)]


def test_a_refusal_names_a_delta_that_was_amended_below_its_spending(tmp_path):
    path = tmp_path / "t.ledger"
    table(budget=GAUSSIAN, ledger=path).query(COUNT, epsilon=1, delta=1e-6, noise="gaussian")
    lowered = table(budget=GAUSSIAN | {"delta": 1e-7}, ledger=path)
    lowered.amend()
    with pytest.raises(rt.BudgetExceeded, match="delta 1e-06, which is over its") as refusal:
        lowered.query(COUNT, epsilon=2)
    assert "ask for less" not in str(refusal.value)
