"""Recovering gives a ledger all the spending that it lost, and hands nothing back."""

import shutil

import pytest
from ledger_kit import COUNT, ask, contents, edit, refusal, total, write_policy
from processes import use_state_folder

import reticent as rt
from reticent._ledger import recovery
from reticent._ledger.verifying import verify

TIERS = "column = 'consent', delta = 1e-4, tiers = { a.epsilon = 1, b.epsilon = 1.5 }"
INDIVIDUAL = "epsilon = 1, accounting = 'individual'"


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "t.ledger"


def saved(ledger):
    """The ledger with its balances."""
    return {file: file.read_bytes() for file in ledger.parent.glob(f"{ledger.name}*")}


def restore(backup):
    for file, content in backup.items():
        file.write_bytes(content)


def balance(policy, person=1):
    return rt.open(policy).balance(person)["spent"]["epsilon"]


@pytest.mark.parametrize("composition", ["basic", "zcdp"])
@pytest.mark.parametrize("lost", ["deleted", "restored"])
def test_accounts_come_back_exactly_through_an_amendment(tmp_path, ledger, composition, lost):
    policy = write_policy(tmp_path, f"{TIERS}, composition = '{composition}'")
    ask(policy, 0.1, tiers=["a"])
    backup = saved(ledger)
    ask(policy, 0.1, delta=1e-6, noise="gaussian", tiers=["b"])
    edit(policy, "b.epsilon = 1.5", "b.epsilon = 2, c.epsilon = 3")
    rt.open(policy).amend()
    ask(policy, 0.05, tiers=["c"])
    budget = rt.open(policy).budget()
    ledger.unlink()
    if lost == "restored":
        restore(backup)
    assert rt.recover(policy) == {"deleted": 3, "restored": 2}[lost]
    assert rt.open(policy).budget() == budget
    assert verify(ledger).behind is None


def test_people_who_change_tier_are_still_held_after_a_recovery(tmp_path, ledger):
    policy = write_policy(tmp_path, TIERS)
    ask(policy, 1, tiers=["a"])
    ledger.unlink()
    rt.recover(policy)
    assert rt.open(policy).budget()["b"]["remaining"]["epsilon"] == 0.5


def test_the_id_of_a_lost_answer_draws_no_fresh_noise(cli, tmp_path, ledger):
    policy = write_policy(tmp_path)
    ask(policy, 0.25, id="lost")
    ledger.unlink()
    rt.recover(policy)
    with pytest.raises(rt.QueryError, match="only its cost was recovered"):
        ask(policy, 0.25, id="lost")
    assert total(policy) == 0.25
    assert "recovered" in cli("history", policy)[1]


def test_a_ledger_that_lacks_nothing_is_left_alone(cli, tmp_path):
    policy = write_policy(tmp_path)
    ask(policy, 0.25)
    before = contents(tmp_path)
    assert rt.recover(policy) is None
    assert "Nothing was changed" in cli("budget", policy, "--recover")[2]
    assert contents(tmp_path) == before


def test_a_ledger_that_was_never_there_is_not_started(tmp_path, ledger):
    with pytest.raises(rt.PolicyError, match="no record of one"):
        rt.recover(write_policy(tmp_path))
    assert not ledger.exists()


def test_a_ledger_in_memory_has_nothing_to_recover_or_declare():
    policy = {"name": "t", "person": "p", "ledger": ":memory:", "budget": {"epsilon": 1}}
    for action in rt.recover, rt.new_budget:
        with pytest.raises(rt.PolicyError, match="Name a file"):
            action(policy)


def test_a_second_loss_counts_each_charge_once(tmp_path, ledger):
    policy = write_policy(tmp_path)
    ask(policy, 0.125)
    backup = saved(ledger)
    for lost in 1, 2:
        ask(policy, 0.25)
        restore(backup)
        assert (rt.recover(policy), total(policy)) == (lost, 0.125 + 0.25 * lost)


def test_copies_that_were_charged_unseen_add_up_even_past_the_budget(
    tmp_path, monkeypatch, state_folder
):
    policy = write_policy(tmp_path / "one")
    ask(policy, 0.25)
    copy = shutil.copytree(policy.parent, tmp_path / "two") / "t.toml"
    ask(policy, 0.75, id="same")
    use_state_folder(monkeypatch, tmp_path / "another machine")
    ask(copy, 0.5, id="same")
    use_state_folder(monkeypatch, state_folder)
    assert (rt.recover(copy), total(copy)) == (1, 1.5)
    assert verify(copy.with_suffix(".ledger")).charges == 3
    with pytest.raises(rt.BudgetExceeded):
        ask(copy, 0.001)


def test_a_recovery_that_is_cut_short_hands_nothing_back(cli, tmp_path, ledger, monkeypatch):
    policy = write_policy(tmp_path)
    ask(policy, 0.25)
    ledger.unlink()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(recovery, "commit_with", interrupt)
        rt.recover(policy)
    assert "lacks 1 charge" in refusal(cli, policy)
    assert (rt.recover(policy), total(policy)) == (1, 0.25)


def test_a_lost_amendment_is_made_again(cli, tmp_path, ledger):
    policy = write_policy(tmp_path)
    ask(policy, 0.25)
    backup = saved(ledger)
    edit(policy, "epsilon = 1", "epsilon = 0.5")
    rt.open(policy).amend()
    restore(backup)
    assert "lacks the latest entries" in refusal(cli, policy)
    assert cli("budget", policy, "--recover", "--amend")[0] == 0
    assert rt.open(policy).budget()["everyone"]["remaining"]["epsilon"] == 0.25


@pytest.mark.parametrize("lost", ["deleted", "restored"])
def test_balances_that_outlived_their_ledger_are_kept_as_they_are(tmp_path, ledger, lost):
    policy = write_policy(tmp_path, INDIVIDUAL)
    ask(policy, 0.25)
    backup = {ledger: ledger.read_bytes()}
    ask(policy, 0.5)
    ledger.unlink()
    if lost == "restored":
        restore(backup)
    rt.recover(policy)
    policy.with_suffix(".csv").write_text("p\n1\n2\n")
    assert (balance(policy, 1), balance(policy, 2)) == (0.75, 0)


@pytest.mark.usefixtures("seeded")
@pytest.mark.parametrize("lost", ["deleted", "restored"])
def test_debits_that_were_lost_count_for_everyone(tmp_path, ledger, lost):
    """Noise at epsilon 1000 is other than 0 with probability below 1e-400."""
    policy = write_policy(tmp_path, "epsilon = 5000, accounting = 'individual'")
    ask(policy, 1000)
    backup = saved(ledger)
    ask(policy, 2000)
    for file in backup:
        file.unlink()
    if lost == "restored":
        restore(backup)
    rt.recover(policy)
    assert balance(policy) == 3000
    assert [ask(policy, 1000).rows[0]["count"] for _ in range(3)] == [1, 1, 0]
    assert balance(policy) == 5000


def test_a_release_that_was_under_way_at_the_backup_counts(tmp_path, ledger, monkeypatch):
    """Its charge is in the backup, before another release's debit, and its own debit is not."""
    policy, backup = write_policy(tmp_path, INDIVIDUAL), {}
    table = rt.open(policy)
    charge = table._ledger.charge

    def overtaken(*given):
        charged = charge(*given)
        ask(policy, 0.125)
        backup.update(saved(ledger))
        return charged

    monkeypatch.setattr(table._ledger, "charge", overtaken)
    table.query(COUNT, epsilon=0.5)
    restore(backup)
    assert (rt.recover(policy), balance(policy)) == (0, 0.625)
