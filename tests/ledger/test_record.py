"""The records refuse nothing that is in order, outlast crashes, and keep their format."""

import os
import re
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import openpyxl
import pytest
from ledger_kit import COUNT, ask, contents, edit, forget, refusal, total, write_policy
from processes import Program, use_state_folder

import reticent as rt
from reticent._ledger import coverage

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def users_record(state_folder):
    return state_folder / "reticent/record.sqlite"


def test_the_users_record_is_theirs_alone_and_made_by_the_first_charge(tmp_path, users_record):
    policy = write_policy(tmp_path)
    rt.open(policy).plan(COUNT, epsilon=0.1)
    assert (users_record.exists(), (tmp_path / ".reticent-record").exists()) == (False, False)
    ask(policy, 0.1)
    assert (users_record.exists(), (tmp_path / ".reticent-record").exists()) == (True, True)
    assert stat.S_IMODE(users_record.parent.stat().st_mode) == 0o700


def test_a_ledger_in_memory_is_neither_refused_nor_recorded(tmp_path, state_folder):
    policy = write_policy(tmp_path)
    ask(policy, 1)
    edit(policy, "name = 't'", "name = 't'\nledger = ':memory:'")
    before = contents(tmp_path), contents(state_folder)
    assert [ask(policy, 1).receipt["paid"]["everyone"]["epsilon"] for _ in range(2)] == [1, 1]
    assert (contents(tmp_path), contents(state_folder)) == before


def test_a_ledger_that_was_never_charged_can_be_deleted(tmp_path):
    policy = write_policy(tmp_path)
    rt.open(policy).budget()
    (tmp_path / "t.ledger").unlink()
    assert total(policy) == 0


@pytest.mark.parametrize("birth_times", [True, False])
def test_equal_files_in_other_folders_have_budgets_of_their_own(tmp_path, monkeypatch, birth_times):
    """Each copy keeps the time of modification, and most disks give it the last one's inode."""
    if not birth_times:
        monkeypatch.setattr(coverage, "_statx", lambda: None)
    template = write_policy(tmp_path / "template").parent
    for number in range(4):
        policy = shutil.copytree(template, tmp_path / str(number)) / "t.toml"
        ask(policy, 1)
        assert total(policy) == 1
        shutil.rmtree(policy.parent)


def test_a_reused_inode_is_other_data(tmp_path, monkeypatch):
    real = Path.stat

    def with_one_inode(path, **options):
        status = real(path, **options)
        if path.suffix != ".csv":
            return status
        times = {"st_mtime_ns": status.st_mtime_ns, "st_ctime_ns": status.st_ctime_ns}
        return os.stat_result((status[0], 7, *status[2:]), times)

    monkeypatch.setattr(Path, "stat", with_one_inode)
    policy = write_policy(tmp_path)
    ask(policy, 1)
    (tmp_path / "t.csv").unlink()
    (tmp_path / "u.csv").write_text("p\n2\n")
    edit(policy, "t.csv", "u.csv")
    assert total(policy.rename(tmp_path / "u.toml")) == 0


def test_each_sheet_of_a_workbook_can_have_its_own_budget(cli, tmp_path):
    book, policy = openpyxl.Workbook(), write_policy(tmp_path)
    edit(policy, "t.csv'", "t.xlsx'\nread.sheet = 'SHEET'")
    for name in "staff", "patients":
        book.create_sheet(name).append(["p"])
        (tmp_path / f"{name}.toml").write_text(policy.read_text().replace("SHEET", name))
    book.save(tmp_path / "t.xlsx")
    ask(tmp_path / "staff.toml", 1)
    assert total(tmp_path / "patients.toml") == 0
    edit(policy, "SHEET", "staff")
    assert "second budget" in refusal(cli, policy)


def test_old_ledgers_go_on_in_many_folders_and_beside_others_of_their_source(tmp_path):
    for number in range(3):
        folder = shutil.copytree(FIXTURES / "format-1", tmp_path / str(number))
        for file, name in [("tiers.toml", "people"), ("individual.toml", "individual")] * 2:
            rt.open(folder / file).query(f"SELECT COUNT(*) FROM {name}", epsilon=0.01)
        assert total(folder / "tiers.toml", "strict") == 0.23
        if number:
            shutil.rmtree(folder)


@pytest.mark.parametrize("across_disks", [False, True])
def test_a_whole_folder_moves_and_frees_its_old_place(cli, tmp_path, across_disks):
    policy, moved = write_policy(tmp_path / "old"), tmp_path / "new/t.toml"
    ask(policy, 0.25)
    if across_disks:
        shutil.copytree(policy.parent, moved.parent)
        shutil.rmtree(policy.parent)
    else:
        policy.parent.rename(moved.parent)
    assert total(moved) == 0.25
    ask(write_policy(tmp_path / "old"), 1)
    ask(moved, 0.25)
    assert total(moved) == 0.5
    assert "second budget" in refusal(cli, shutil.copy(moved, moved.with_name("copy.toml")))


def test_a_policy_its_source_and_its_ledger_can_be_renamed_together(tmp_path):
    policy = write_policy(tmp_path)
    ask(policy, 0.25)
    edit(policy, "t.csv", "u.csv")
    for suffix in ".toml", ".csv", ".ledger":
        policy.with_suffix(suffix).rename(tmp_path / f"u{suffix}")
    ask(tmp_path / "u.toml", 0.25)
    assert total(tmp_path / "u.toml") == 0.5


def test_two_users_take_turns_through_a_recovery(tmp_path, monkeypatch):
    policy, ledger = write_policy(tmp_path), tmp_path / "t.ledger"
    for turn, user in enumerate("ababab"):
        use_state_folder(monkeypatch, tmp_path / user)
        if turn == 3:
            ledger.unlink()
            rt.recover(policy)
        ask(policy, 0.125)
    assert total(policy) == 0.75


def test_the_demo_runs_again_where_one_was_deleted(cli, tmp_path):
    folder = tmp_path / "study"
    for _ in range(2):
        assert cli("demo", folder)[0] == 0
        assert len(rt.open(folder / "rand_hie.toml").history()) == 2
        shutil.rmtree(folder)
    assert cli("demo")[0] == 0


def test_records_that_were_deleted_are_written_again_in_full(tmp_path, state_folder):
    policy = write_policy(tmp_path)
    ask(policy, 0.25)
    forget(tmp_path, state_folder)
    ask(policy, 0.5)
    (tmp_path / "t.ledger").unlink()
    assert (rt.recover(policy), total(policy)) == (2, 0.75)


KILL_AT_A_RECORDS_COMMIT = """
import os, signal, sys
import reticent
from reticent._ledger.record import Record
commit, left = Record.commit, iter(range(int(sys.argv[2]), -1, -1))
Record.commit = lambda self: commit(self) if next(left) else os.kill(os.getpid(), signal.SIGKILL)
print(reticent.open(sys.argv[1]).query(sys.argv[3], epsilon=0.25).rows)
"""


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("committed", [0, 1])
def test_a_crash_between_the_ledger_and_its_records_refuses_nothing(tmp_path, earlier, committed):
    policy = write_policy(tmp_path)
    if earlier:
        ask(policy, 0.25)
    victim = Program(KILL_AT_A_RECORDS_COMMIT, policy, committed, COUNT)
    assert (victim.communicate()[0], victim.returncode) == ("", -9)
    ask(policy, 0.25)
    (tmp_path / "t.ledger").unlink()
    (tmp_path / ".reticent-record").unlink()
    assert (rt.recover(policy), total(policy)) == (2 + earlier, 0.25 * (2 + earlier))


RACER = """
import sys
from reticent._cli import main
print(file=sys.stderr, flush=True)
sys.stdin.read(1)
sys.exit(main(["query", sys.argv[1], sys.argv[2], "--epsilon", "0.125"]))
"""


def race(policies):
    """Each one's exit status, and all that they said."""
    racers = [Program(RACER, policy, COUNT) for policy in policies]
    for racer in racers:
        racer.stderr.readline()
    for racer in racers:
        racer.stdin.write("!")
        racer.stdin.flush()
    said = " ".join(" ".join(racer.communicate()[1] for racer in racers).split())
    return [racer.returncode for racer in racers], said


def test_racing_processes_share_the_records_and_lose_no_charge(tmp_path):
    policies = [write_policy(tmp_path / name) for name in "ab"]
    statuses, said = race(policies * 4)
    assert (statuses, "cannot be kept" in said) == ([0] * 8, False)
    for policy in policies:
        policy.with_suffix(".ledger").unlink()
        policy.with_name(".reticent-record").unlink()
        assert rt.recover(policy) == 4


@pytest.mark.parametrize("copied", ["policy", "folder"])
def test_of_racing_copies_one_is_answered(tmp_path, copied):
    policy = write_policy(tmp_path / "original")
    if copied == "policy":
        copies = [shutil.copy(policy, policy.with_stem(name)) for name in "abcd"]
    else:
        ask(policy, 0.25)
        copies = [shutil.copytree(policy.parent, tmp_path / name) / "t.toml" for name in "abcd"]
    assert sorted(race(copies)[0]) == [0, 2, 2, 2]


def set_version(record):
    with closing(sqlite3.connect(record)) as db:
        db.execute("PRAGMA user_version = 2")


def block(record):
    shutil.rmtree(record.parent)
    record.parent.touch()


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda record: record.write_bytes(b"other" * 200), "it is damaged.*Delete it"),
        (set_version, "it has format 2.*Upgrade Reticent"),
        (block, "XDG_STATE_HOME"),
    ],
    ids=["damaged", "newer", "unwritable"],
)
def test_a_record_that_cannot_be_used_is_named_and_the_other_serves(
    cli, tmp_path, state_folder, users_record, caplog, spoil, remedy
):
    policy = write_policy(tmp_path)
    ask(policy, 0.25)
    caplog.clear()
    spoil(users_record)
    before = contents(state_folder)
    ask(policy, 0.25)
    (warning,) = caplog.messages
    assert re.search(f"{re.escape(str(users_record))} cannot be kept.*{remedy}", warning)
    assert contents(state_folder) == before
    (tmp_path / "t.ledger").unlink()
    assert "It held 2 charges" in refusal(cli, policy)


def test_the_record_holds_costs_and_no_cell_or_question(tmp_path, users_record):
    policy = write_policy(tmp_path)
    policy.with_suffix(".csv").write_text("p\nWilhelmina\n")
    ask(policy, 0.25)
    for record in users_record, tmp_path / ".reticent-record":
        stored = record.read_bytes()
        assert [text for text in (b"1/4", b"Wilhelmina", b"COUNT") if text in stored] == [b"1/4"]


@pytest.fixture
def stored(tmp_path):
    """Format 1. The ledger is an older copy, and lacks an amendment and the charge `second`."""
    folder = shutil.copytree(FIXTURES / "record-1", tmp_path / "stored")
    (folder / "record.sqlite").rename(folder / ".reticent-record")
    return folder / "t.toml"


@pytest.mark.parametrize("lost", ["deleted", "restored"])
def test_a_format_1_record_rebuilds_its_ledger(cli, stored, lost):
    if lost == "deleted":
        stored.with_suffix(".ledger").unlink()
    cause = {"deleted": "It held 2 charges", "restored": "lacks 1 charge"}[lost]
    assert cause in refusal(cli, stored)
    rt.recover(stored)
    assert [entry["id"] for entry in rt.open(stored).history()] == ["first", "second"]
    assert {name: tier["spent"] for name, tier in rt.open(stored).budget().items()} == {
        "a": {"epsilon": 0.25, "delta": 0},
        "b": {"epsilon": 0.75, "delta": 0},
    }


def test_a_format_1_record_knows_its_source(cli, stored):
    assert "second budget" in refusal(cli, shutil.copy(stored, stored.with_name("copy.toml")))
