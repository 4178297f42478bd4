"""A budget starts again only when the custodian says so, and each refusal's remedy works."""

import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from ledger_kit import COUNT, ask, contents, edit, follow, refusal, total, write_policy
from processes import use_state_folder

import reticent as rt
from reticent._ledger import coverage

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture
def policy(tmp_path):
    """It has spent 0.25 of 1."""
    written = write_policy(tmp_path / "a study")
    ask(written, 0.25, id="first")
    return written


@pytest.fixture
def ledger(policy):
    return policy.with_suffix(".ledger")


@pytest.fixture(params=["both", "beside", "user's"])
def records(request, tmp_path, monkeypatch):
    """Call it to leave only these records: as for another user, or a folder that was cleaned."""

    def leave(folder):
        if request.param == "beside":
            use_state_folder(monkeypatch, tmp_path / "another user")
        if request.param == "user's":
            (folder / ".reticent-record").unlink()

    return leave


def name_ledger(policy, message):
    (line,) = re.findall(r"`(ledger = [^`]*)`", message)
    policy.write_text(f"{line}\n{policy.read_text()}")


def test_a_copied_policy_is_refused_until_it_names_the_ledger(cli, policy, ledger, records):
    copy = shutil.copy(policy, policy.with_name("copy.toml"))
    records(policy.parent)
    message = refusal(cli, copy)
    assert f"{policy.with_suffix('.csv')} have spent budget in the ledger {ledger}" in message
    with pytest.raises(rt.PolicyError, match="second budget"):
        rt.open(copy)
    name_ledger(copy, message)
    ask(copy, 0.5)
    assert total(policy) == total(copy) == 0.75


def test_a_renamed_policy_is_refused_until_its_ledger_follows(cli, policy, ledger, records):
    renamed = policy.rename(policy.with_name("new.toml"))
    records(policy.parent)
    follow(cli, refusal(cli, renamed), "--move-from")
    assert (total(renamed), ledger.exists()) == (0.25, False)
    assert rt.open(renamed).show("first").id == "first"


def test_a_policy_copied_to_another_folder_is_known_by_its_source(cli, policy, tmp_path, records):
    copy = shutil.copy(policy, write_policy(tmp_path / "elsewhere"))
    edit(copy, "t.csv", "../a study/t.csv")
    records(policy.parent)
    name_ledger(copy, refusal(cli, copy))
    assert total(copy) == 0.25


@pytest.mark.parametrize("source", ["renamed.csv", "link.csv", "*.csv", "./sub/../t.csv"])
def test_the_same_file_under_another_name_is_the_same_data(cli, policy, source):
    data = policy.with_suffix(".csv")
    (policy.parent / "sub").mkdir()
    if source == "renamed.csv":
        data.rename(data.with_name(source))
    if source == "link.csv":
        data.with_name(source).symlink_to(data)
    copy = shutil.copy(policy, policy.with_name("copy.toml"))
    edit(copy, "t.csv", source)
    assert "second budget" in refusal(cli, copy)


def test_a_fresh_export_under_the_old_name_is_the_same_data(cli, policy):
    fresh = policy.with_name("fresh")
    fresh.write_text("p\n1\n2\n")
    fresh.replace(policy.with_suffix(".csv"))
    assert "second budget" in refusal(cli, shutil.copy(policy, policy.with_name("copy.toml")))
    assert total(policy) == 0.25


def test_a_rename_is_noticed_where_files_have_no_time_of_birth(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(coverage, "_statx", lambda: None)
    policy = write_policy(tmp_path)
    ask(policy, 0.25)
    policy.with_suffix(".csv").rename(tmp_path / "u.csv")
    edit(policy, "t.csv", "u.csv")
    assert "second budget" in refusal(cli, policy.rename(tmp_path / "u.toml"))


def test_a_copied_policy_with_no_source_is_known_by_its_text(tmp_path):
    policy, frame = write_policy(tmp_path), pa.table({"p": [1]})
    edit(policy, "source = 't.csv'\n", "")
    rt.open(policy, data=frame).query(COUNT, epsilon=0.25)
    with pytest.raises(rt.PolicyError, match=r'second budget.*`ledger = "t.ledger"`'):
        rt.open(shutil.copy(policy, tmp_path / "copy.toml"), data=frame)


def test_a_mapping_with_another_ledger_is_refused(cli, policy, tmp_path):
    other = {"name": "t", "person": "p", "budget": {"epsilon": 1}}
    other |= {"source": policy.with_suffix(".csv"), "ledger": tmp_path / "books"}
    with pytest.raises(rt.PolicyError, match="second budget") as refused:
        rt.open(other)
    follow(cli, refused.value, "--new-budget")
    assert total(other) == 0


def test_a_private_table_that_is_joined_has_one_budget_and_a_public_one_has_none(
    cli, policy, tmp_path
):
    other = write_policy(tmp_path / "other")
    join = "tables.u = { source = '../a study/t.csv', person = 'p' }"
    other.write_text(f"{join}\n{other.read_text()}")
    assert "second budget" in refusal(cli, other)
    edit(other, "person = 'p' }", "public = true }")
    assert total(other) == 0


def test_of_two_ledgers_started_before_any_charge_only_one_is_charged(cli, tmp_path):
    policy = write_policy(tmp_path)
    copy = shutil.copy(policy, tmp_path / "copy.toml")
    first, second = rt.open(policy), rt.open(copy)
    first.query(COUNT, epsilon=1)
    with pytest.raises(rt.PolicyError, match="second budget"):
        second.query(COUNT, epsilon=1)
    assert second.history() == []
    assert "--move-from" not in refusal(cli, copy)


def test_a_deleted_ledger_is_refused_until_it_is_recovered(cli, policy, ledger, records):
    ledger.unlink()
    records(policy.parent)
    message = refusal(cli, policy)
    assert f"{ledger} is missing. It held 1 charge," in message
    with pytest.raises(rt.PolicyError, match="is missing"):
        rt.open(policy)
    assert "Recovered the cost of 1 charge." in follow(cli, message, "--recover")
    ask(policy, 0.75)
    with pytest.raises(rt.BudgetExceeded):
        ask(policy, 0.001)


def test_a_folder_that_is_deleted_and_written_again_is_refused(cli, policy):
    shutil.rmtree(policy.parent)
    assert "is missing" in refusal(cli, write_policy(policy.parent))


def test_a_policy_renamed_and_its_ledger_deleted(cli, policy, ledger):
    renamed = policy.rename(policy.with_name("new.toml"))
    ledger.unlink()
    message = refusal(cli, renamed)
    name_ledger(renamed, message)
    follow(cli, message, "--recover")
    assert total(renamed) == 0.25


def test_an_older_copy_is_refused_until_it_is_recovered(cli, policy, ledger, records):
    backup = ledger.read_bytes()
    ask(policy, 0.25)
    ask(policy, 0.125)
    ledger.write_bytes(backup)
    records(policy.parent)
    message = refusal(cli, policy)
    assert f"{ledger} lacks 2 charges that it once held" in message
    assert [cli(*read)[0] for read in [("show", policy, "first"), ("history", policy)]] == [0, 0]
    follow(cli, message, "--recover")
    assert total(policy) == 0.625


def test_an_older_copy_put_under_an_open_table_is_refused(policy, ledger):
    backup, table = ledger.read_bytes(), rt.open(policy)
    table.query(COUNT, epsilon=0.75)
    ledger.write_bytes(backup)
    with pytest.raises(rt.PolicyError, match="lacks 1 charge"):
        table.query(COUNT, epsilon=0.75)
    assert ledger.read_bytes() == backup


def test_a_copy_from_before_the_first_charge_is_older_too(cli, tmp_path):
    policy, ledger = write_policy(tmp_path), tmp_path / "t.ledger"
    rt.open(policy)
    backup = ledger.read_bytes()
    ask(policy, 1)
    ledger.write_bytes(backup)
    assert "lacks 1 charge" in refusal(cli, policy)


def test_a_whole_folder_restored_with_its_record_is_refused(cli, policy, tmp_path):
    backup = shutil.copytree(policy.parent, tmp_path / "backup")
    ask(policy, 0.5)
    shutil.rmtree(policy.parent)
    backup.rename(policy.parent)
    follow(cli, refusal(cli, policy), "--recover")
    assert total(policy) == 0.75


def test_of_two_copies_of_a_folder_only_the_one_charged_last_goes_on(cli, policy, ledger, tmp_path):
    copy = shutil.copytree(policy.parent, tmp_path / "copy") / "t.toml"
    assert total(copy) == total(policy) == 0.25
    ask(policy, 0.25)
    message = refusal(cli, copy)
    assert f"lacks 1 charge made in another copy of it, {ledger}" in message
    follow(cli, message, "--recover")
    ask(copy, 0.125)
    assert total(copy) == 0.625
    assert "lacks 1 charge" in refusal(cli, policy)


def test_a_ledger_that_was_moved_away_is_brought_back(cli, policy, ledger, tmp_path):
    moved = ledger.rename(tmp_path / "moved.ledger")
    follow(cli, refusal(cli, policy).replace("FILE", str(moved)), "--move-from")
    assert (total(policy), moved.exists()) == (0.25, False)


def test_a_policy_left_behind_is_told_where_its_ledger_went(cli, policy, ledger, tmp_path):
    rt.move_ledger(tmp_path / "moved.ledger", ledger)
    message = refusal(cli, policy)
    assert f"It is now {tmp_path / 'moved.ledger'}." in message
    name_ledger(policy, message)
    ask(policy, 0.25)
    assert total(policy) == 0.5


def test_a_move_takes_the_balances_along(tmp_path):
    policy = write_policy(tmp_path, "epsilon = 1, accounting = 'individual'")
    ask(policy, 0.25)
    renamed = policy.rename(tmp_path / "new.toml")
    rt.move_ledger(renamed, tmp_path / "t.ledger")
    assert rt.open(renamed).balance(1)["spent"]["epsilon"] == 0.25
    assert list(tmp_path.glob("t.ledger*")) == []


def test_a_move_replaces_nothing_and_takes_only_a_ledger(policy, ledger, tmp_path):
    backup, fresh = shutil.copy(ledger, tmp_path / "backup.ledger"), tmp_path / "new.ledger"
    (tmp_path / "crashed.ledger-journal").touch()
    before = contents(tmp_path)
    for target, old, cause in [
        (policy, backup, "exists already"),
        (tmp_path / "crashed.ledger", ledger, "journal exists already"),
        (fresh, tmp_path / "none.ledger", "no ledger at"),
        (fresh, policy, "not a whole Reticent ledger"),
        (tmp_path / "no folder/t.ledger", ledger, "cannot be moved"),
    ]:
        with pytest.raises(rt.PolicyError, match=cause):
            rt.move_ledger(target, old)
    assert contents(tmp_path) == before


def test_an_older_copy_that_is_moved_in_is_still_refused(policy, ledger, tmp_path):
    backup = shutil.copy(ledger, tmp_path / "backup.ledger")
    ask(policy, 0.5)
    ledger.unlink()
    with pytest.raises(rt.PolicyError, match="lacks 1 charge"):
        rt.move_ledger(policy, backup)
    assert (rt.recover(policy), total(policy)) == (1, 0.75)


def test_a_new_budget_is_granted_once(cli, policy, ledger):
    ledger.unlink()
    follow(cli, refusal(cli, policy), "--new-budget")
    ask(policy, 1)
    ledger.unlink()
    assert "It held 1 charge," in refusal(cli, policy)
    rt.recover(policy)
    assert total(policy) == 1


def test_two_budgets_that_were_declared_apart_both_go_on(cli, policy, tmp_path, monkeypatch):
    copy = shutil.copy(policy, policy.with_name("copy.toml"))
    rt.new_budget(copy)
    ask(copy, 0.5)
    ask(policy, 0.5)
    use_state_folder(monkeypatch, tmp_path / "another user")
    assert (total(copy), total(policy)) == (0.5, 0.75)
    assert "second budget" in refusal(cli, shutil.copy(policy, policy.with_name("third.toml")))


def test_a_new_budget_erases_nothing_and_does_not_wait_for_an_amendment(cli, policy, ledger):
    edit(policy, "epsilon = 1", "epsilon = 2")
    rt.new_budget(policy)
    moved = ledger.rename(ledger.with_name("moved"))
    assert "is missing" in refusal(cli, policy)
    moved.rename(ledger)
    rt.open(policy).amend()
    assert total(policy) == 0.25


def test_a_new_budget_is_not_started_on_old_balances(tmp_path):
    policy = write_policy(tmp_path, "epsilon = 1, accounting = 'individual'")
    ask(policy, 0.25)
    (tmp_path / "t.ledger").unlink()
    before = contents(tmp_path)
    with pytest.raises(rt.PolicyError, match="Move them away first"):
        rt.new_budget(policy)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("other", [["--recover"], ["--amend"], ["--move-from", "x.ledger"]])
def test_a_new_budget_goes_with_no_other_change(cli, policy, ledger, other):
    ledger.unlink()
    assert cli("budget", policy, "--new-budget", *other)[0] == 2
    assert "is missing" in refusal(cli, policy)


@pytest.fixture
def stored(tmp_path):
    """A ledger from before there were records, which has been looked at once."""
    old = shutil.copytree(FIXTURE, tmp_path / "stored") / "tiers.toml"
    edit(old, 'ledger = "tiers.ledger"', "")  # so that a copy looks for its own
    assert total(old, "strict") == 0.21
    return old


def ask_stored(policy):
    return rt.open(policy).query("SELECT COUNT(*) FROM people", epsilon=0.01)


def test_an_old_ledger_is_recorded_by_a_look_that_leaves_it_unchanged(stored):
    ledger = stored.with_suffix(".ledger")
    assert ledger.read_bytes() == (FIXTURE / ledger.name).read_bytes()
    budget = rt.open(stored).budget()
    with pytest.raises(rt.PolicyError, match="second budget"):
        rt.open(shutil.copy(stored, stored.with_name("copy.toml")))
    ledger.unlink()
    with pytest.raises(rt.PolicyError, match="is missing"):
        rt.open(stored)
    rt.recover(stored)
    assert rt.open(stored).budget() == budget


def test_a_backup_from_before_there_were_records_is_older(stored):
    ask_stored(stored)
    shutil.copy(FIXTURE / "tiers.ledger", stored.parent)
    with pytest.raises(rt.PolicyError, match="lacks 1 charge"):
        ask_stored(stored)


@pytest.mark.parametrize("copied", ["folder", "policy and ledger"])
def test_a_copy_of_an_old_ledger_does_not_go_on_beside_it(stored, tmp_path, copied):
    if copied == "folder":
        copy = shutil.copytree(stored.parent, tmp_path / "copy") / stored.name
    else:
        copy = shutil.copy(stored, stored.with_name("copy.toml"))
        shutil.copy(stored.with_suffix(".ledger"), copy.with_suffix(".ledger"))
    ask_stored(stored)
    with pytest.raises(rt.PolicyError, match="lacks 1 charge made in another copy"):
        rt.open(copy).budget()
