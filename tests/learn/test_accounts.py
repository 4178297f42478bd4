"""Runs on a ledger: the charge, a table's tiers, and checkpoints."""

import copy
import os
import pickle
import shutil
import zipfile
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from learn.support import FULL, clipped_sum, dot, marked, output, start
from ledger_kit import follow, forget
from torch import nn
from torch.utils.serialization import config

import reticent
from reticent import BudgetExceeded, DataError, PolicyError, QueryError, learn
from reticent._ledger import Ledger, Terms

FIXTURES = Path(__file__).parents[1] / "fixtures/learn"
KEPT = {"ledger": "runs.ledger", "budget": (1, 1e-5)}
TIERS = {"low": {"epsilon": 1, "people": 5}, "high": {"epsilon": 4, "people": 5}}
MEMBERS = {"person": [1, 2, 3], "tier": ["low", "high", "other"]}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def charges(path="runs.ledger"):
    return [entry for entry in Ledger(path, Terms("row", {})).history() if entry.id]


def policy(**budget):
    budget = {"column": "consent", "delta": 1e-4, "tiers": TIERS} | budget
    return {"name": "t", "ledger": "t.ledger", "person": "id", "budget": budget}


def shared(**options):
    return marked(3, **{"policy": policy(), "size": None, "batch_size": 5} | MEMBERS | options)


def resumable(model=None, **options):
    model = model or nn.Linear(3, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    settings = FULL | KEPT | {"steps": 6, "checkpoint": "run.pt"} | options
    return learn.start(model, optimizer, output, (torch.ones(2, 3),), **settings)


def steps(run, count=None):
    """Takes `count` steps, or all that are allowed. Returns how many it took."""
    for taken in range(count or 10_000):
        try:
            run.step()
        except BudgetExceeded:
            return taken
    return count


def test_a_run_is_charged_in_full_before_its_first_step_and_in_exact_numbers():
    options = {"epsilon": 0.1, "ledger": "runs.ledger", "budget": (0.3, 3e-5), "steps": 2}
    runs = [marked(2, **options) for _ in range(3)]
    assert [str(entry.paid["everyone"]) for entry in charges()] == ["epsilon 0.1, delta 1e-05"] * 3
    with pytest.raises(BudgetExceeded, match="Nothing was charged"):
        marked(2, **options | {"epsilon": 1e-9})
    steps(runs[1])
    assert [entry.answered for entry in charges()] == [False, True, False]


def test_without_a_policy_the_one_account_pays_the_highest_tier():
    marked(2, epsilon=[1, 1], tiers={1: 5, 3: 5}, ledger="runs.ledger", budget=(3, 1e-5))
    assert charges()[0].paid["everyone"].epsilon == 3


def test_a_failing_step_is_used_up():
    model, labels = nn.Linear(3, 2), torch.tensor([1])
    run, before = (
        start(model, nn.CrossEntropyLoss(), (torch.ones(1, 3), labels)),
        model.bias.clone(),
    )
    labels[0] = 5
    with pytest.raises(DataError, match=r"\(private\) Most examples.*out of bounds"):
        run.step()
    assert run.remaining == 0
    assert torch.equal(model.bias, before)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ledger": "runs.ledger"}, QueryError, "go together"),
        (KEPT | {"budget": 5}, QueryError, r"\(epsilon, delta\)"),
        (KEPT | {"ledger": 5}, QueryError, "path of a file"),
        (KEPT | {"budget": (0.5, 1e-5)}, BudgetExceeded, "only epsilon 0.5"),
        ({"checkpoint": "run.pt"}, QueryError, "needs a ledger"),
        (KEPT | {"checkpoint": KEPT["ledger"]}, QueryError, "overwrite the ledger"),
        ({"tier": [1, 2]}, QueryError, "for a policy"),
    ],
)
def test_bad_options_leave_no_file(options, error, message):
    with pytest.raises(error, match=message):
        marked(2, **options)
    assert list(Path().iterdir()) == []


def test_a_ledger_keeps_its_budget_and_its_unit():
    marked(2, **KEPT)
    with pytest.raises(PolicyError, match=r"holds a lifetime budget of \(1, 1e-05\)"):
        marked(2, **KEPT | {"budget": (9, 1e-4)})
    with pytest.raises(PolicyError, match="row, and not person"):
        marked(2, person=[1, 2], **KEPT)


def test_a_run_and_a_table_spend_from_the_same_tiers(caplog):
    table = reticent.open(policy(), data=pa.table({"id": [1], "consent": ["low"]}))
    table.query("SELECT COUNT(DISTINCT id) FROM t", epsilon=0.25)
    settings = FULL | {"epsilon": None, "share": 0.5, "size": None, "batch_size": 10}
    foreseen = learn.plan(policy=policy(), **settings)
    run = shared(**settings)
    assert repr(run.plan) == repr(foreseen)
    assert clipped_sum(run).tolist() == pytest.approx([*run.plan.clips.values(), 0], rel=1e-5)
    assert {name: account["spent"] for name, account in table.budget().items()} == {
        "low": {"epsilon": 0.75, "delta": 1e-5},
        "high": {"epsilon": 2.25, "delta": 1e-5},
    }
    again = shared(epsilon=1)
    assert "Left out of this run: 'low'" in caplog.text
    assert clipped_sum(again).tolist() == pytest.approx([0, 1, 0], rel=1e-5)
    assert [account["spent"]["epsilon"] for account in table.budget().values()] == [0.75, 3.25]
    with pytest.raises(BudgetExceeded):
        shared(epsilon=1)
    assert [entry["kind"] for entry in table.history()] == ["query", "learn", "learn"]


def test_a_run_allows_for_people_who_change_tier():
    table = reticent.open(policy(), data=pa.table({"id": [1], "consent": ["low"]}))
    shared(tiers={"low": 5}, epsilon=0.75)
    assert table.budget()["high"]["remaining"]["epsilon"] == 3.25
    table.query("SELECT COUNT(DISTINCT id) FROM t", epsilon=3.125, tiers="high")
    with pytest.raises(BudgetExceeded, match=r"'low'.* has epsilon 0\.125.*changes tier"):
        shared(tiers={"low": 5}, epsilon=0.25)


@pytest.mark.parametrize("own", [False, True])
def test_a_run_that_is_a_hair_over_what_is_left_pays_and_is_calibrated_for_what_is_left(own):
    kept = {"ledger": "t.ledger", "budget": (1, 1e-4)}
    run = partial(marked, 2, **kept) if own else partial(shared, tiers={"low": 5})
    run(epsilon=0.1 * 3)
    paid = [*run(epsilon=0.7, checkpoint="run.pt").plan.paid.values()]
    assert [cost.epsilon for cost in paid] == [Fraction("0.69999999999999996")]
    assert paid == [*charges("t.ledger")[1].paid.values()]
    assert paid == [*run(epsilon=0.7, checkpoint="run.pt").plan.paid.values()]


def test_a_zcdp_ledger_counts_half_of_epsilon_squared_and_shares_add_up_to_the_whole():
    zcdp = policy(composition="zcdp")
    runs = [shared(policy=zcdp, epsilon=None, delta=None, share=0.5) for _ in range(2)]
    for name, account in reticent.open(zcdp).budget().items():
        rho = sum(run.plan.spent[name]["epsilon"] ** 2 / 2 for run in runs)
        assert account["spent"]["rho"] == pytest.approx(rho, rel=1e-12)
        assert account["limit"]["rho"] == pytest.approx(rho, rel=1e-4)
        assert account["spent"]["rho_delta"] == 5e-5
    with pytest.raises(BudgetExceeded, match="is asked for rho"):
        shared(policy=zcdp, epsilon=0.1)


def test_an_unlimited_tier_offers_the_highest_finite_share_and_planning_starts_no_ledger():
    tiers = TIERS | {"open": {"epsilon": "inf", "people": 5}}
    plan = learn.plan(policy=policy(tiers=tiers), share=0.5, steps=1, batch_size=15)
    assert [cost["epsilon"] for cost in plan.spent.values()] == [0.5, 2, 2]
    assert plan.spent["open"]["delta"] == 5e-5
    assert list(Path().iterdir()) == []


def test_the_policys_words_for_missing_are_nobodys_id():
    reading = {"read": {"missing": ["unknown"]}}
    run = shared(policy=policy() | reading, person=["unknown", 2, 3], batch_size=10)
    assert clipped_sum(run).tolist() == pytest.approx([0, 1, 0], rel=1e-5)


def test_the_policys_code_for_missing_is_no_tier():
    reading = {"read": {"missing": [99]}}
    run = shared(policy=policy() | reading, tier=[99, "high", "1_0"], batch_size=10)
    assert clipped_sum(run).tolist() == pytest.approx([0, 1, 0], rel=1e-5)


def test_a_tier_that_is_given_no_size_is_left_out():
    run = shared(tiers={"high": 5})
    assert clipped_sum(run).tolist() == pytest.approx([0, 1, 0], rel=1e-5)
    assert list(charges("t.ledger")[0].paid) == ["high"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"person": None}, "Pass person="),
        ({"tier": None}, "'consent'"),
        ({"epsilon": [1, 1, 1]}, "tier="),
        ({"epsilon": None}, "epsilon, or share"),
        ({"tiers": {"hihg": 5}}, "Did you mean 'high'"),
        ({"ledger": "x"}, "its own ledger"),
        ({"policy": policy(delta=0)}, "Set `delta`"),
        ({"policy": policy(tiers={"a": {"epsilon": 1}, "b": {"epsilon": 2}})}, "no tier sizes"),
        ({"policy": policy() | {"person": None, "one_row_per_person": True}}, "counts rows"),
        ({"policy": policy() | {"ledger": ":memory:"}, "checkpoint": "x"}, "a ledger file"),
    ],
)
def test_a_run_must_match_its_policy(options, message):
    with pytest.raises((QueryError, PolicyError), match=message):
        shared(**options)
    assert charges("t.ledger") == []


@pytest.mark.parametrize(
    ("accounting", "message"), [("individual", "individual accounting"), ("tiers", "policy=")]
)
def test_a_tables_ledger_is_not_taken_by_its_path(accounting, message):
    reticent.open(policy(accounting=accounting))
    with pytest.raises(PolicyError, match=message):
        marked(2, person=[1, 2], **KEPT | {"ledger": "t.ledger"})


def test_a_policy_with_individual_accounting_is_refused():
    with pytest.raises(PolicyError, match="individual accounting"):
        shared(policy=policy(accounting="individual"))


def test_a_resumed_run_has_its_state_and_pays_nothing():
    first, second = nn.Linear(3, 2), nn.Linear(3, 2)
    with resumable(first, steps=500) as run:
        steps(run, 7)
    again = resumable(second, steps=500)
    assert (again.taken, again.remaining, len(charges())) == (7, 493, 1)
    assert repr(again.plan) == repr(run.plan)
    torch.testing.assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)
    states = (each._trainer.optimizer.state_dict()["state"] for each in (run, again))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_crash_loses_only_the_block_of_steps_that_it_had_claimed(caplog):
    steps(resumable(steps=500), 7)  # never closed
    again = resumable(steps=500)
    assert (again.taken, again.remaining) == (5, 490)
    assert "Another 5 were used" in caplog.text


def test_fit_saves_when_interrupted_and_the_same_call_finishes():
    model = dot(3)
    optimizer = torch.optim.SGD(model.parameters())
    calls = []

    def count(*_):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt

    optimizer.register_step_pre_hook(count)
    settings = FULL | KEPT | {"steps": 200, "checkpoint": "run.pt", "progress": False}
    with pytest.raises(KeyboardInterrupt):
        learn.fit(model, optimizer, output, [], **settings)
    for _ in range(2):
        learn.fit(model, optimizer, output, [], **settings)
        assert len(calls) == 200
    assert [entry.answered for entry in charges()] == [True]


def test_copies_and_edits_of_a_checkpoint_buy_no_extra_step():
    with resumable() as run:
        taken = steps(run, 2)
    shutil.copy("run.pt", "copy.pt")
    torch.save(torch.load("run.pt") | {"taken": 0}, "edited.pt")
    others = [resumable(checkpoint=name) for name in ("copy.pt", "edited.pt")]
    taken += sum(steps(each, 1) for each in [run, *others] * 3)
    assert taken == 6
    assert steps(resumable(checkpoint="copy.pt")) == 0
    assert len(charges()) == 1


def test_a_run_cannot_be_copied_or_carried_into_a_fork(monkeypatch):
    run = resumable()
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(QueryError, match="checkpoint="):
            duplicate(run)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(QueryError, match="forked"):
        run.step()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 7}, "other settings: steps"),
        ({"epsilon": 0.5}, "other settings: epsilon"),
        ({"batch_size": 5}, "other settings: batch_size"),
        ({"model": dot(3)}, "another model"),
        ({"ledger": "other.ledger"}, "not paid for in this ledger"),
        ({"ledger": "old.ledger"}, "an old copy"),
        ({"person": [1, 2]}, "counts something else"),
    ],
)
def test_a_checkpoint_resumes_only_what_was_paid_for(change, message, tmp_path, state_folder):
    run = resumable()
    shutil.copy("runs.ledger", "old.ledger")
    run.step()
    saved = Path("run.pt").read_bytes()
    forget(tmp_path, state_folder)  # the checkpoint alone must give an old ledger away
    with pytest.raises((QueryError, PolicyError), match=message):
        resumable(**change)
    assert Path("run.pt").read_bytes() == saved


def test_a_deleted_ledger_trains_nothing_until_it_is_recovered(cli):
    steps(resumable(), 2)
    Path("runs.ledger").unlink()
    with pytest.raises(PolicyError, match=r"is missing\. It held 1 charge") as refused:
        resumable(checkpoint="new.pt")
    assert not Path("runs.ledger").exists()
    follow(cli, refused.value, "--recover")
    with pytest.raises(QueryError, match="only its cost was recovered"):
        resumable()
    with pytest.raises(BudgetExceeded):
        resumable(checkpoint="new.pt")


def test_an_older_ledger_and_checkpoint_hand_no_steps_back(cli):
    run = resumable()
    steps(run, 2)
    backup = {file: file.read_bytes() for file in map(Path, ["runs.ledger", "run.pt"])}
    assert steps(run) == 4
    for file, content in backup.items():
        file.write_bytes(content)
    with pytest.raises(PolicyError, match="lacks the latest entries") as refused:
        resumable()
    follow(cli, refused.value, "--recover")
    assert steps(resumable()) == 0


def test_a_new_budget_for_training_is_declared_on_the_ledgers_path():
    steps(resumable(), 1)
    Path("runs.ledger").unlink()
    reticent.new_budget("runs.ledger")
    assert (steps(resumable(checkpoint="new.pt")), len(charges())) == (6, 1)


def test_a_copied_policy_trains_on_no_second_budget():
    tiers = "low = { epsilon = 1, people = 5 }, high = { epsilon = 4, people = 5 }"
    Path("t.toml").write_text(
        f"person = 'id'\nbudget = {{ column = 'consent', delta = 1e-4, tiers = {{ {tiers} }} }}"
    )
    shared(policy="t.toml")
    with pytest.raises(PolicyError, match="second budget"):
        shared(policy=shutil.copy("t.toml", "copy.toml"))
    assert not Path("copy.ledger").exists()


def test_a_resumed_run_keeps_its_tiers_and_stops_at_an_amendment():
    options = {"epsilon": 1, "steps": 3, "checkpoint": "run.pt"}
    first = shared(**options)  # leaves 'low' with nothing
    first.step()
    assert shared(**options).plan.clips == first.plan.clips == {"low": 1, "high": 1}
    moved = policy(tiers=TIERS | {"high": {"epsilon": 2, "people": 5}})
    reticent.open(moved).amend()
    with pytest.raises(QueryError, match="other settings: policy"):
        shared(policy=moved, **options)


def test_a_bad_checkpoint_is_refused_before_the_charge_and_left_alone():
    resumable(ledger="other.ledger")
    whole = Path("run.pt").read_bytes()
    Path("short.pt").write_bytes(whole[:-40])
    torch.save(dot(3).state_dict(), "weights.pt")
    torch.save(torch.load("run.pt") | {"version": 3}, "newer.pt")
    for name, message in {
        "short.pt": "not a whole",
        "weights.pt": "not a whole",
        "newer.pt": "Upgrade",
        "missing/run.pt": "cannot be written",
    }.items():
        with pytest.raises(QueryError, match=message):
            resumable(checkpoint=name)
    assert (charges(), Path("short.pt").read_bytes()) == ([], whole[:-40])


def test_state_that_could_not_be_loaded_is_converted_or_refused_before_the_charge():
    model = nn.Linear(3, 2)
    model.register_state_dict_post_hook(lambda _, state, *rest: state.update(odd=Path("x")))
    with pytest.raises(QueryError, match="cannot load safely"):
        resumable(model)
    assert charges() == []
    run = resumable()
    run._trainer.optimizer.param_groups[0]["lr"] = np.cos(1)
    run.step()
    assert resumable()._trainer.optimizer.param_groups[0]["lr"] == np.cos(1)


def test_a_checkpoint_that_was_never_paid_for_starts_a_paid_run():
    resumable(ledger="other.ledger")
    assert steps(resumable()) == 6
    assert len(charges()) == 1


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_zeroed_weights_are_refused(version):
    shutil.copytree(FIXTURES / version, ".", dirs_exist_ok=True)
    weights = torch.load("run.pt")["model"]["weight"].numpy().tobytes()
    damaged = Path("run.pt").read_bytes().replace(weights, bytes(8) + weights[8:])
    Path("run.pt").write_bytes(damaged)
    assert torch.load("run.pt")["model"]["weight"][0, 0] == 0
    with pytest.raises(QueryError, match="not a whole"):
        resumable()
    assert Path("run.pt").read_bytes() == damaged


def test_checksums_are_written_where_the_caller_has_turned_them_off():
    with config.patch({"save.compute_crc32": False}):
        resumable().step()
        with zipfile.ZipFile("run.pt") as archive:
            assert archive.testzip() is None
        shutil.copytree(FIXTURES / "v1", "old")
        torch.save(torch.load("old/run.pt"), "old/run.pt")  # as format 1 was then written
    assert resumable(ledger="old/runs.ledger", checkpoint="old/run.pt").taken == 2


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_each_format_resumes(version):
    shutil.copytree(FIXTURES / version, ".", dirs_exist_ok=True)
    model = nn.Linear(3, 2)
    run = resumable(model)
    assert torch.equal(model.weight, torch.load("run.pt")["model"]["weight"])
    assert (run.taken, steps(run), len(charges())) == (2, 4, 1)
