"""Nobody who changes tier loses more than the largest budget that they ever had."""

import itertools
import json
import math
import random
import sqlite3
from contextlib import closing
from fractions import Fraction

import pytest
from census import kit
from tables_kit import table

import reticent as rt
from reticent._accounting import Cost
from reticent._accounting.concentrated import concentrated_rho
from reticent._ledger import Ledger, Terms, rows
from reticent._ledger.verifying import verify

COUNT, AVG = "SELECT COUNT(*) FROM t", "SELECT AVG(x) FROM t"


def budget(**epsilons):
    tiers = {name: {"epsilon": epsilon, "people": 500} for name, epsilon in epsilons.items()}
    return {"column": "consent", "delta": 1e-6, "tiers": tiers}


def left(opened, part="epsilon"):
    return [account["remaining"][part] for account in opened.budget().values()]


def overdrawn(releases, concentrated):
    """Follows every person: one tier, or none, in each release of (limits, paid)."""
    for path in itertools.product(*([None, *limits] for limits, _ in releases)):
        stays = [
            (limits[t], paid[t]) for t, (limits, paid) in zip(path, releases, strict=True) if t
        ]
        epsilon = max((limit.epsilon for limit, _ in stays), default=math.inf)
        if epsilon == math.inf:
            continue
        delta, most = max(limit.delta for limit, _ in stays), epsilon
        lost = sum(cost.epsilon for _, cost in stays)
        if concentrated:
            delta /= 2
            lost = sum(cost.rho + cost.epsilon**2 / 2 for _, cost in stays)
            most = concentrated_rho(epsilon, delta)
        if lost > most or sum(cost.delta for _, cost in stays) > delta:
            return True
    return False


@pytest.mark.parametrize("composition", ["basic", "zcdp"])
@pytest.mark.parametrize("amending", [False, True])
def test_the_ledger_refuses_just_the_charges_that_would_overdraw_some_person(
    tmp_path, composition, amending
):
    """An amendment also carries spending over, which can refuse a charge that overdraws nobody."""
    rng, concentrated, refused_for_movers = random.Random(5), composition == "zcdp", 0

    def some_limits():
        delta = Fraction(rng.choice([4, 6]), 10**6)
        epsilons = [Fraction(2), Fraction(3), Fraction(3), Fraction(5), math.inf]
        return {name: Cost(rng.choice(epsilons), delta) for name in rng.sample("abcd", 3)}

    def some_cost():
        delta = Fraction(rng.choice([0, 0, 1, 2]), 10**6)
        if concentrated and rng.random() < 0.5:
            return Cost(Fraction(0), delta, Fraction(rng.randint(0, 3), 25))
        return Cost(Fraction(rng.randint(0, 4), 10 if concentrated else 2), delta)

    for history in range(40):
        path, limits, releases = tmp_path / f"{history}.ledger", some_limits(), []
        for _ in range(12):
            limits = some_limits() if amending and rng.random() < 0.3 else limits
            ledger = Ledger(path, Terms("person", limits, "p", "consent", "tiers", composition))
            ledger.amend()
            paid = {name: some_cost() if rng.random() < 0.5 else Cost(0) for name in limits}
            accounts = ledger.accounts()
            foreseen = all(accounts[name].can_pay(cost) for name, cost in paid.items())
            harmful = overdrawn([*releases, (limits, paid)], concentrated)
            try:
                ledger.charge("test", {}, paid)
            except rt.BudgetExceeded:
                assert not foreseen
                assert harmful or amending
                refused_for_movers += all(
                    each.holds(each.after(paid[name]).spent) for name, each in accounts.items()
                )
            else:
                assert (foreseen, harmful) == (True, False)
                releases.append((limits, paid))
            if len(releases) == 4:
                break
        assert verify(path).accounts == ledger.accounts()
    assert refused_for_movers >= 10


@pytest.mark.parametrize(
    ("first", "then", "rest"), [({"a": 1}, "b", 0.5), ({"b": 1.25}, "a", 0.25)]
)
def test_a_move_up_or_down_stays_within_the_larger_budget(first, then, rest):
    opened, ((tier, epsilon),) = table(budget=budget(a=1, b=1.5)), first.items()
    planned = opened.plan(COUNT, epsilon=epsilon, tiers=tier)
    receipt = opened.query(COUNT, epsilon=epsilon, tiers=tier).receipt
    assert receipt["remaining"][then]["epsilon"] == rest
    assert receipt["paid"][then]["epsilon"] == opened.budget()[then]["spent"]["epsilon"] == 0
    assert planned["remaining"] == receipt["remaining"]
    assert receipt["remaining"] == {name: a["remaining"] for name, a in opened.budget().items()}
    assert f"{then!r} has less left than is unspent" in " ".join(receipt["notes"])
    words = f"has epsilon {rest} left.*changes tier.*'b' may have lost epsilon {epsilon} of 1.5"
    for ask in opened.plan, opened.query:
        with pytest.raises(rt.BudgetExceeded, match=words):
            ask(COUNT, epsilon=rest + 0.01, tiers=then)
    opened.query(COUNT, epsilon=rest, tiers=then)
    assert left(opened) == [0, 0]


@pytest.mark.parametrize(
    "release",
    [
        lambda t: t.query({"n": COUNT, "mean": AVG}, epsilon=0.6, tiers="a"),
        lambda t: t.query(AVG, epsilon=0.6),
        lambda t: t.sizes(epsilon=0.6),
        lambda t: t.bias("x", epsilon=0.6),
        lambda t: t.bounds("y", epsilon=0.6, tiers="a"),
    ],
)
def test_every_kind_of_release_is_held_to_it(release):
    columns = {"x": {"bounds": [0, 1]}, "y": {"type": "number"}}
    data = {"p": [1], "x": [1], "y": [1], "consent": ["a"]}
    opened = table(data, budget=budget(a=1, b=1.5), columns=columns)
    opened.query(COUNT, epsilon=1, tiers="b")
    with pytest.raises(rt.BudgetExceeded, match="changes tier"):
        release(opened)
    assert len(opened.history()) == 1


def test_a_census_and_its_plan_are_held_to_it():
    places = kit.areas()
    opened = kit.table(kit.people(places, 20), places, budget=budget(strict=1, standard=1.5))
    asked = {"epsilon": 1, "noise": "laplace"}
    planned = rt.census(opened, kit.LEVELS, tiers="strict", plan=True, **asked)
    assert planned == rt.census(opened, kit.LEVELS, tiers="strict", **asked).receipt
    assert planned["remaining"]["standard"]["epsilon"] == 0.5
    with pytest.raises(rt.BudgetExceeded, match="changes tier"):
        rt.census(opened, kit.LEVELS, tiers="standard", **asked)


def test_delta_and_rho_are_held_to_it_too():
    opened = table(budget=budget(a=1, b=4))
    opened.query(COUNT, epsilon=0.1, delta=1e-6, noise="gaussian", tiers="a")
    with pytest.raises(rt.BudgetExceeded, match=r"lost delta 1e-06 of 1e-06.*--noise laplace"):
        opened.query(COUNT, epsilon=0.1, delta=1e-9, noise="gaussian", tiers="b")
    opened.query(COUNT, epsilon=0.1, tiers="b")

    opened = table(budget=budget(a=1, b=1.5) | {"composition": "zcdp"})
    opened.query(COUNT, share=1, tiers="b")
    assert left(opened, "rho") == [0, 0]
    assert left(opened) == pytest.approx([0, 0], abs=1e-6)
    with pytest.raises(rt.BudgetExceeded, match="may have lost rho"):
        opened.query(COUNT, share=0.01, tiers="a")


@pytest.mark.parametrize("method", ["uniform", "affine"])
def test_ordinary_releases_can_still_spend_every_budget_whole(method):
    opened = table(budget=budget(a=0.01, b=0.04, c=math.inf))
    for _ in range(4):
        receipt = opened.query(AVG, share=0.25, method=method, noise="laplace").receipt
        assert "changes tier" not in " ".join(receipt["notes"])
    assert left(opened) == [0, {"uniform": 0.03, "affine": 0}[method], "inf"]


def test_an_unlimited_tier_holds_nobody_back():
    opened = table(budget=budget(a=1, open=math.inf))
    opened.query(COUNT, epsilon=50, tiers="open")
    assert left(opened) == [1, "inf"]


def test_a_budget_that_was_amended_away_still_counts_and_a_new_tier_holds_nobody_back(tmp_path):
    path = tmp_path / "t.ledger"
    table(budget=budget(a=1, b=10), ledger=path).query(COUNT, epsilon=9.5, tiers="b")
    amended = table(budget=budget(a=1, middle=2, b=4), ledger=path)
    amended.amend()
    assert left(amended) == [0.5, 0, 0]
    with pytest.raises(rt.BudgetExceeded, match=r"was epsilon 10 may have lost epsilon 9\.5 of 10"):
        amended.query(COUNT, epsilon=0.6, tiers="a")


@pytest.fixture
def earlier(tmp_path):
    """A policy whose ledger was written with no regard to movers: a spent 0.75 alone, and b 1."""
    (tmp_path / "t.csv").write_text("consent\na\n")
    (tmp_path / "t.toml").write_text(
        "source = 't.csv'\none_row_per_person = true\n"
        "budget = { column = 'consent', tiers = { a.epsilon = 1, b.epsilon = 1.5, c.epsilon = 4 } }"
    )
    rt.open(tmp_path / "t.toml")
    with closing(sqlite3.connect(tmp_path / "t.ledger")) as db, db:
        accounts = rows.read_state(db)[1]
        for name, cost in ("a", Cost(Fraction(3, 4))), ("b", Cost(Fraction(1))):
            rows.append(db, name, "query", {"sql": COUNT}, {name: cost})
            accounts[name] = accounts[name].after(cost)
        rows.write_spent(db, accounts)
    return tmp_path / "t.toml"


def test_the_history_of_an_earlier_ledger_counts_and_still_verifies(cli, earlier):
    for flags in [], ["--verify"]:
        status, output, message = cli("budget", earlier, "--format", "json", *flags)
        assert status == 0
        assert [each["remaining"]["epsilon"] for each in json.loads(output).values()] == [
            0,
            0,
            2.25,
        ]
        assert "'b' may have lost epsilon 1.75 of 1.5" in message
    assert cli("query", earlier, COUNT, "--epsilon", 0.1, "--tiers", "a")[0] == 3
    assert cli("query", earlier, COUNT, "--epsilon", 2.25, "--tiers", "c")[0] == 0
    assert left(rt.open(earlier)) == [0, 0, 0]
    assert cli("budget", earlier, "--verify")[0] == 0


def test_the_kept_sums_are_verified_and_follow_charges_that_did_not_update_them(cli, earlier):
    rt.open(earlier).query(COUNT, epsilon=1, tiers="c")
    with closing(sqlite3.connect(earlier.with_suffix(".ledger"))) as db, db:
        accounts, cost = rows.read_state(db)[1], Cost(Fraction(1, 4))
        rows.append(db, "late", "query", {"sql": COUNT}, {"a": cost})
        rows.write_spent(db, accounts | {"a": accounts["a"].after(cost)})
    assert left(rt.open(earlier)) == [0, 0, 1]
    assert cli("budget", earlier, "--verify")[0] == 0
    with closing(sqlite3.connect(earlier.with_suffix(".ledger"))) as db, db:
        db.execute("UPDATE facts SET value = replace(value, '11/4', '1')")
    assert "people who change tier are not" in cli("budget", earlier, "--verify")[2]
