"""Sampled charges, zCDP ledgers, batches, and planning from a target error."""

import itertools
import json
import math
from fractions import Fraction
from pathlib import Path

import pytest
from checks import assert_scale, normal_cdf
from tables_kit import HUGE, TIERS, plan_of, spent, table

import reticent as rt
from reticent._sources import selection

COUNT = "SELECT COUNT(*) AS n FROM t"
ZCDP = {"epsilon": 1, "delta": 2e-6, "composition": "zcdp"}


def answers_until_refused(opened, **options):
    count = 0
    while True:
        try:
            opened._ledger.charge("test", {}, plan_of(opened, COUNT, **options).paid)
        except rt.BudgetExceeded:
            return count
        count += 1


def test_a_sample_is_charged_the_amplified_cost_and_need_only_afford_that():
    opened = table(budget={"epsilon": 0.2, "delta": 1e-6})
    receipt = opened.query(COUNT, epsilon=1, delta=5e-6, noise="gaussian", sample=0.1).receipt
    exact = math.log(1 + 0.1 * (math.e - 1))
    assert exact <= receipt["paid"]["everyone"]["epsilon"] <= exact + 1e-6
    assert receipt["paid"]["everyone"]["delta"] == 5e-7
    with pytest.raises(rt.BudgetExceeded, match=r"0\.158566"):
        opened.query(COUNT, epsilon=1, sample=0.1)


def test_everyone_who_enters_a_sampled_query_is_debited_whether_or_not_they_were_taken():
    opened = table({"p": range(40)}, budget={"epsilon": 1, "accounting": "individual"})
    paid = opened.query(COUNT, epsilon=1, sample=0.1).receipt["paid"]["everyone"]
    assert [opened.balance(person)["spent"] for person in (0, 13, 39)] == [paid] * 3


def test_a_zcdp_ledger_answers_many_more_small_questions():
    basic = answers_until_refused(table(budget=ZCDP | {"composition": "basic"}), epsilon=0.01)
    assert (basic, answers_until_refused(table(budget=ZCDP), epsilon=0.01)) == (100, 487)


def test_a_rho_buys_gaussian_noise_of_variance_one_over_twice_rho():
    columns = {"k": {"keys": range(20_000)}, "x": {"bounds": [0, 1]}}
    opened = table({"k": [0], "x": [0]}, one_row_per_person=True, columns=columns, budget=ZCDP)
    release = opened.query("SELECT SUM(x) AS s FROM t GROUP BY k", rho=0.02)
    assert_scale(release.to_pandas().s, normal_cdf, 5)
    assert release.receipt["paid"]["everyone"]["rho"] == 0.02
    account = opened.budget()["everyone"]
    assert account["spent"]["rho"] + account["remaining"]["rho"] == account["limit"]["rho"]
    assert account["spent"]["delta"] == 1e-6  # Gaussian noise is never pure DP
    assert 0.85 < account["spent"]["epsilon"] < 1
    with pytest.raises(rt.BudgetExceeded, match=r"rho 0\.02"):
        opened.query(COUNT, rho=0.02)


def test_shares_of_a_zcdp_budget_use_it_up_exactly_and_spend_delta_on_keys_alone():
    data = {"p": [1], "w": ["a"], "consent": ["strict"]}
    opened = table(data, budget=TIERS | {"composition": "zcdp"}, columns={"w": {"type": "text"}})
    for sql in COUNT, COUNT, COUNT, COUNT + " GROUP BY w":
        opened.query(sql, share=0.25)
    strict = opened.budget()["strict"]
    assert (strict["remaining"]["rho"], strict["spent"]["rho_delta"]) == (0, 1e-3 / 2 / 4)
    assert strict["spent"]["epsilon"] == pytest.approx(1, abs=1e-7)


def test_individual_balances_count_rho():
    opened = table({"p": [1]}, budget=ZCDP | {"accounting": "individual"})
    for _ in range(3):
        notes = opened.query(COUNT, rho=0.01).receipt["notes"]
    assert opened.balance(1)["spent"]["rho"] == 0.02
    assert any("may be missing" in note for note in notes)


def test_the_composition_is_fixed_once_anything_is_spent_and_amending_keeps_rho(tmp_path):
    ledger = tmp_path / "ledger"
    table(budget=ZCDP, ledger=ledger).query(COUNT, rho=0.01)
    with pytest.raises(rt.PolicyError, match="composition"):
        table(budget=ZCDP | {"composition": "basic"}, ledger=ledger).amend()
    raised = table(budget=ZCDP | {"epsilon": 2}, ledger=ledger)
    raised.amend()
    assert raised.budget()["everyone"]["spent"]["rho"] == 0.01


def test_zcdp_needs_delta_and_rho_needs_zcdp():
    with pytest.raises(rt.PolicyError, match="needs a `delta`"):
        table(budget=ZCDP | {"delta": 0})
    with pytest.raises(rt.QueryError, match="counts in epsilon"):
        table().plan(COUNT, rho=0.1)


def test_a_batch_is_one_charge_and_is_stored_whole():
    opened = table({"p": [1, 2], "g": ["a", "b"], "x": [1, 5]})
    asked = {"rows": COUNT, "means": {"sql": "SELECT g, AVG(x) FROM t GROUP BY g", "weight": 2}}
    release = opened.query(asked, epsilon=HUGE, id="both")
    assert (spent(opened), len(opened.history())) == (HUGE, 1)
    assert release.parts["rows"].rows[0]["n"] == 2
    again = opened.query(asked, epsilon=HUGE, id="both")
    assert [part.rows for part in again.parts.values()] == [p.rows for p in release.parts.values()]
    with pytest.raises(rt.QueryError, match="rows, means"):
        release.to_arrow()


def test_in_a_batch_a_tier_pays_for_the_queries_that_it_counts_in():
    opened = table(budget=TIERS)
    asked = {"all": COUNT, "most": {"sql": "SELECT STDDEV(x) FROM t", "weight": 3}}
    planned = opened.plan(asked, share=0.01, noise="laplace")
    assert [part["method"] for part in planned["parts"].values()] == ["uniform", "threshold"]
    paid = [Fraction(str(cost["epsilon"])) for cost in planned["paid"].values()]
    assert paid == [Fraction("0.0025"), Fraction("0.0775"), Fraction("0.0775")]


def test_in_a_batch_a_person_is_debited_once_if_they_enter_any_query():
    opened = table(
        {"p": [1, 2, 3], "x": [1, 2, 3]}, budget={"epsilon": 1, "accounting": "individual"}
    )
    opened.query({"a": COUNT + " WHERE x = 1", "b": COUNT + " WHERE x < 3"}, epsilon=0.5)
    assert [opened.balance(p)["spent"]["epsilon"] for p in (1, 2, 3)] == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "1 to 1,000"),
        ({"a": COUNT, "b": "SELECT x FROM t"}, "In the query 'b': "),
        ({"a": {"sql": COUNT, "wieght": 1}}, "Did you mean 'weight'"),
        ({"a": {"sql": COUNT, "weight": 0}}, "above 0"),
        ({"a": {"weight": 1}}, "must be text"),
    ],
)
def test_a_faulty_batch_costs_nothing(asked, message):
    opened = table()
    with pytest.raises(rt.QueryError, match=message):
        opened.query(asked, epsilon=1)
    assert spent(opened) == 0


def test_a_target_error_gives_the_least_budget_that_meets_it():
    opened, sql = table(), "SELECT COUNT(*) AS n, MEDIAN(x) AS m FROM t"
    assert opened.plan(COUNT, margin=25)["needs"] == {"epsilon": 0.48}  # 4 ln(20) / 25 = 0.4793
    planned = opened.plan(sql, margin={"m": 500}, delta=1e-6)
    epsilon = planned["needs"]["epsilon"]
    less = opened.plan(sql, epsilon=epsilon * 0.985, delta=1e-6)
    assert planned["errors"]["m"]["margin"] <= 500 < less["errors"]["m"]["margin"]
    rho = table(budget=ZCDP).plan({"q": COUNT}, margin={"q.n": 100})["needs"]["rho"]
    assert rho == pytest.approx((4 * 1.96 / 100) ** 2 / 2, rel=0.01)


def test_a_target_that_cannot_be_met_says_why():
    with pytest.raises(rt.BudgetExceeded, match="needs epsilon 12"):
        table(budget={"epsilon": 1}).plan(COUNT, margin=1)
    with pytest.raises(rt.QueryError, match="No budget"):
        table().plan(COUNT, margin=1, sample=0.1)
    with pytest.raises(rt.QueryError, match="not both"):
        table().plan(COUNT, margin=1, epsilon=1)
    with pytest.raises(rt.QueryError, match="No column 'm'"):
        table().plan(COUNT, margin={"m": 1})


def test_a_file_of_queries_from_the_command_line(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("p,x\n1,5\n")
    Path("t.toml").write_text(
        'source = "t.csv"\nperson = "p"\ncolumns.x.type = "number"\n'
        '[budget]\nepsilon = 9\ndelta = 1e-6\ncomposition = "zcdp"'
    )
    second = f'sql = "{COUNT} HAVING MODE(x > 0) OR TRUE", weight = 2'
    Path("q.toml").write_text(f'queries.a.sql = "{COUNT}"\nqueries.b = {{ {second} }}')
    monkeypatch.setattr(selection, "_serial", itertools.count())  # as in a fresh process
    ask = "query", "t.toml", "--file", "q.toml", "--rho", "0.1"
    assert cli(*ask, "--format", "csv")[0] == cli(*ask, COUNT)[0] == 2
    margin = "plan", "t.toml", "--file", "q.toml", "--margin", "b.n=100"
    assert cli(*margin)[0] == 2  # it depends on a limit that is not known yet
    assert "a:" in cli(*margin, "--max-rows", "16")[1]
    printed = json.loads(cli(*ask, "--id", "x", "--format", "json")[1])
    assert list(printed["parts"]) == list(printed["receipt"]["parts"]) == ["a", "b"]
    one = cli("show", "t.toml", "x", "--part", "b", "--format", "csv")[1]
    assert one.splitlines()[1].startswith(f"{printed['parts']['b']['rows'][0]['n']},")
    assert "Privacy cost in rho" in cli("show", "t.toml", "x")[1]
    assert "queries a, b" in cli("history", "t.toml")[1]
    assert "epsilon so far" in cli("budget", "t.toml")[1]
    assert spent(rt.open("t.toml")) > 0
    assert cli("bounds", "t.toml", "x", "--rho", "0.1")[0] == 0


def test_a_budget_too_small_for_its_parts_is_refused_before_the_charge():
    opened = table()
    with pytest.raises(rt.QueryError, match="all noise"):
        opened.query("SELECT COUNT(*), MEDIAN(x) FROM t", epsilon=1e-30)
    assert spent(opened) == 0
