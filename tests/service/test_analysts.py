"""Analysts and their allowances, in the ledger and on the command line."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from service_kit import SQL, Direct, add, write

import reticent as rt
from reticent._ledger import ledger, rows
from reticent._server.answers import Answers

TIERS = 'budget.column = "consent"\nbudget.tiers = '
TIERS += "{ strict = { epsilon = 1, people = 200 }, loose = { epsilon = 8, people = 400 } }"
BUDGETS = {
    "plain": "budget.epsilon = 8",
    "tiers": TIERS,
    "individual": f'{TIERS}\nbudget.accounting = "individual"',
    "zcdp": 'budget = { epsilon = 8, delta = 1e-6, composition = "zcdp" }',
}


def listed(cli, policy):
    return json.loads(cli("analysts", "list", policy, "--format", "json")[1])


def test_the_token_is_printed_alone_and_stored_nowhere(cli, tmp_path, state_folder):
    policy = write(tmp_path)
    status, output, message = cli("analysts", "add", policy, "Zoë", "--epsilon", "0.3")
    (token,) = output.split()
    assert (status, len(token) > 40, token in message) == (0, True, False)
    stored = [file for folder in (tmp_path, state_folder) for file in folder.rglob("*")]
    assert not any(token[3:].encode() in file.read_bytes() for file in stored if file.is_file())
    assert "Zoë" in cli("analysts", "list", policy)[1]
    assert listed(cli, policy)["Zoë"]["remaining"] == {"epsilon": 0.3, "delta": 0}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["add", "ann", "--epsilon", "1"], "an analyst already"),
        (["add", "bob", "--epsilon", "9"], "must fit inside"),
        (["add", "bob", "--epsilon", "1", "--delta", "1e-6"], "must fit inside"),
        (["add", "bob", "--epsilon", "0"], "epsilon"),
        (["add", "a/b", "--epsilon", "1"], "1 to 64 letters"),
        (["add", "a\x1b[2J", "--epsilon", "1"], "1 to 64 letters"),
        (["remove", "anne"], "Did you mean 'ann'"),
    ],
)
def test_bad_input(cli, tmp_path, arguments, words):
    add(policy := write(tmp_path, BUDGETS["plain"]), "ann", 1)
    status, output, message = cli("analysts", arguments[0], policy, *arguments[1:])
    assert (status, output, words in message) == (2, "", True)


@pytest.mark.parametrize("budget", BUDGETS.values(), ids=BUDGETS)
def test_an_allowance_covers_exactly_its_answers(cli, tmp_path, budget):
    policy = write(tmp_path, budget)
    token, service = add(policy, "ann", "0.3"), Direct(policy)
    for at in range(3):
        service.query(token, epsilon=0.1, id=str(at))
    before = rt.open(policy).budget()
    with pytest.raises(rt.BudgetExceeded, match="Not enough allowance"):
        service.query(token, epsilon=0.0001)
    assert rt.open(policy).budget() == before
    assert listed(cli, policy)["ann"]["remaining"]["epsilon"] == 0
    assert cli("budget", policy, "--verify")[0] == 0


def test_an_allowance_with_a_delta_adds_up_as_its_zcdp_ledger_does(cli, tmp_path):
    policy = write(tmp_path, BUDGETS["zcdp"])
    token, service = add(policy, "ann", 1, 1e-6), Direct(policy)
    room = listed(cli, policy)["ann"]["limit"]["rho"]
    assert room == pytest.approx(0.024, rel=0.05)  # Canonne, Kamath and Steinke's conversion
    for at in range(2):
        service.query(token, rho=0.01, id=str(at))
    with pytest.raises(rt.BudgetExceeded, match="allowance"):
        service.query(token, rho=0.01, id="third")
    with pytest.raises(rt.BudgetExceeded, match="needs a delta"):
        service.query(add(policy, "bob", 1), rho=0.01)
    assert cli("budget", policy, "--verify")[0] == 0


def test_the_allowance_pays_what_the_loosest_tier_does(cli, tmp_path):
    policy = write(tmp_path, TIERS)
    sql = "SELECT AVG(amount) FROM visits"
    paid = Direct(policy).query(add(policy, "ann", 8), sql, share=0.5, method="affine")
    strict, loose = (cost["epsilon"] for cost in paid["receipt"]["paid"].values())
    assert strict < loose == listed(cli, policy)["ann"]["spent"]["epsilon"]


def test_the_command_line_spends_from_the_same_budget_and_the_history_says_who(cli, tmp_path):
    policy = write(tmp_path, BUDGETS["plain"])
    token, service = add(policy, "ann", 8), Direct(policy)
    service.query(token, epsilon=1)
    cli("query", policy, SQL, "--epsilon", "7")
    with pytest.raises(rt.BudgetExceeded, match="Not enough budget"):
        service.query(token, epsilon=0.5)
    assert listed(cli, policy)["ann"]["spent"]["epsilon"] == 1
    assert [entry.get("analyst") for entry in rt.open(policy).history()] == ["ann", None]
    assert " ann " in cli("history", policy)[1]


def test_neither_pays_if_the_transaction_fails(cli, tmp_path, monkeypatch):
    policy = write(tmp_path, BUDGETS["plain"])
    token = add(policy, "ann", 8)
    with monkeypatch.context() as patch:
        patch.setattr(rows, "write_spent", None)
        with pytest.raises(TypeError):
            Direct(policy).query(token, epsilon=1)
    assert (listed(cli, policy)["ann"]["spent"]["epsilon"], rt.open(policy).history()) == (0, [])


def test_a_new_token_keeps_the_spending_and_the_answers(cli, tmp_path):
    policy = write(tmp_path)
    old, service = add(policy, "ann", 1), Direct(policy)
    first = service.query(old, epsilon=1)
    assert cli("analysts", "remove", policy, "ann")[0] == 0
    assert (service.answers.tokens(), listed(cli, policy)) == ({}, {})
    new = add(policy, "ann", 1.5)
    assert listed(cli, policy)["ann"]["remaining"]["epsilon"] == 0.5
    assert service.query(new, epsilon=1) == first


def test_a_recovered_ledger_suspends_everyone(cli, tmp_path):
    policy = write(tmp_path)
    token = add(policy, "ann", 1)
    shutil.copy(tmp_path / "visits.ledger", tmp_path / "backup")
    Direct(policy).query(token, epsilon=1)
    shutil.copy(tmp_path / "backup", tmp_path / "visits.ledger")
    rt.recover(policy)
    with pytest.raises(rt.BudgetExceeded, match="suspended"):
        Direct(policy).query(token, epsilon=0.5)
    assert cli("budget", policy, "--verify")[0] == 0


def test_verifying_finds_a_charge_that_the_allowance_did_not_pay(cli, tmp_path, monkeypatch):
    policy = write(tmp_path)
    monkeypatch.setattr(ledger.analysts, "debit", lambda *_: None)
    Direct(policy).query(add(policy, "ann"), epsilon=1)
    status, _, message = cli("budget", policy, "--verify")
    assert (status, "not taken from the allowance" in message) == (2, True)


def test_a_ledger_of_format_1_takes_analysts_and_stays_format_1(cli, tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "stored")
    policy, before = stored / "tiers.toml", rt.open(stored / "tiers.toml").history()
    Direct(policy).query(add(policy, "ann", 0.1), before[0]["request"]["sql"], epsilon=0.1)
    assert rt.open(policy).history()[:-1] == before
    with closing(sqlite3.connect(stored / "tiers.ledger")) as db:
        assert db.execute("PRAGMA user_version").fetchall() == [(1,)]
    assert cli("budget", policy, "--verify")[0] == 0


def test_stored_analysts_still_open(cli, tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "fixtures/analysts-1", tmp_path / "stored")
    policy, expected = stored / "visits.toml", json.loads((stored / "expected.json").read_text())
    assert listed(cli, policy) == expected["analysts"]
    answer = Direct(policy).get(expected["token"], Answers.release, "first", None, "json")
    assert answer == expected["answer"]
    assert cli("budget", policy, "--verify")[0] == 0
