"""`reticent budget --verify` passes what Reticent wrote, and names what anyone else changed."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from ledger_kit import forget

import reticent as rt
from reticent._ledger.seals import seal

FIXTURES = Path(__file__).parents[1] / "fixtures"
COUNT = "SELECT COUNT(*) FROM t"
POLICY = """
source = "t.csv"
person = "p"
limits.max_rows = 1
tables.u = {{ source = "t.csv", person = "p", columns.x.bounds = [0, 1] }}
tables.areas = {{ source = "areas.csv", public = true, columns.area.type = "text" }}
columns.area.type = "text"
[budget]
column = "consent"
delta = 1e-4
tiers = {{ strict.epsilon = 2, {other}.epsilon = 8 }}
{more}
"""


def write(folder, more=""):
    """Entries: the opening, `first`, `second`, an amendment and `third`."""
    policy = folder / "t.toml"
    (folder / "t.csv").write_text("p,x,area,consent\n1,1,a,strict\n")
    (folder / "areas.csv").write_text("area\na\nb\n")
    policy.write_text(POLICY.format(other="standard", more=more))
    rt.open(policy).query(COUNT, epsilon=0.1, id="first")
    rt.open(policy).query(COUNT, epsilon=0.2, delta=1e-6, noise="gaussian", id="second")
    policy.write_text(POLICY.format(other="relaxed", more=more))
    rt.open(policy).amend()
    rt.open(policy).query(COUNT, epsilon=0.3, id="third")
    return policy


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write(tmp_path_factory.mktemp("ledger")).parent


@pytest.fixture
def policy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy") / "t.toml"


def edit(policy, script, *, reseal=False):
    with closing(sqlite3.connect(policy.with_suffix(".ledger"))) as db, db:
        db.executescript(script)
        if reseal:
            db.execute("DROP TABLE seals")
            seal(db)


@pytest.mark.parametrize("more", ["", 'composition = "zcdp"', 'accounting = "individual"'])
def test_every_kind_of_release_verifies_and_nothing_is_written(cli, tmp_path, more):
    policy = write(tmp_path, more)
    table = rt.open(policy)
    table.query({"a": COUNT, "b": "SELECT SUM(u.x) FROM t JOIN u ON t.p = u.p"}, epsilon=0.1)
    table.sizes(epsilon=0.1)
    rt.census(table, "area", epsilon=0.1, delta=1e-6)
    before = policy.with_suffix(".ledger").read_bytes()
    for file in policy, policy.with_suffix(".ledger"):
        status, output, message = cli("budget", file, "--verify", "--format", "json")
        assert (status, json.loads(output)) == (0, table.budget())
        assert "history of 6 charges" in message
    assert policy.with_suffix(".ledger").read_bytes() == before


@pytest.mark.parametrize("file", sorted(FIXTURES.rglob("*.ledger")), ids=lambda file: file.name)
def test_stored_ledgers_of_tables_peers_and_training_verify(cli, tmp_path, file):
    copy = shutil.copytree(file.parent, tmp_path / "copy") / file.name
    status, _, message = cli("budget", copy, "--verify")
    assert status == 0, message


def test_a_ledger_with_no_seals_gets_them_all_at_its_next_write(cli, tmp_path):
    policy = shutil.copytree(FIXTURES / "format-1", tmp_path / "copy") / "tiers.toml"
    assert "has no seals" in cli("budget", policy, "--verify")[2]
    rt.open(policy).query("SELECT COUNT(*) FROM people", epsilon=0.01)
    assert "Seal 11 is" in cli("budget", policy, "--verify")[2]
    edit(policy, "UPDATE entries SET time = '2001' WHERE id = 'first'")
    assert "entry 2 was edited" in cli("budget", policy, "--verify")[2]


CHEAPER = "UPDATE entries SET paid = replace(paid, '3/10', '1/10') WHERE id = 'third';"
UNSPENT = "UPDATE state SET spent = replace(spent, '3/5', '2/5');"
ARITHMETIC = {
    CHEAPER: "'strict' shows epsilon 0.6, delta 1e-06 spent and its history adds up to epsilon 0.4",
    UNSPENT: "'strict' shows epsilon 0.4",
    CHEAPER + UNSPENT: "the receipt of 'third' disagrees with its charge",
    "DELETE FROM entries WHERE id = 'second'": "entry 3 is missing",
    "DELETE FROM entries WHERE id = 'third'": "the answer 'third' has no charge",
    "DELETE FROM entries WHERE kind = 'opening'": "entry 1 is missing",
    "DELETE FROM entries": "not the one that its history records",
    "DELETE FROM state": "its accounts cannot be read",
    "UPDATE state SET terms = replace(terms, '\"8\"', '\"9\"')": "not the one that its history",
    "UPDATE entries SET request = replace(request, '3/10', '0') WHERE number = 4": "not carry over",
    "UPDATE entries SET request = replace(request, '\"p\"', '\"q\"') WHERE number = 4": "counted",
    "UPDATE entries SET kind = 'opening' WHERE number = 4": "entry 4 is out of place",
    "UPDATE entries SET paid = replace(paid, '3/10', '30')": "takes 'strict' over its budget",
    "UPDATE entries SET paid = replace(paid, '3/10', '-3/10')": "negative",
    "UPDATE entries SET paid = replace(paid, '3/10', '3/0')": "entry 5 cannot be read",
    "UPDATE entries SET id = NULL WHERE id = 'third'": "has a cost and no id",
    "INSERT INTO entries VALUES (6, NULL, '', 'balances', json_object('key', '', 'debits', -1), "
    "'{}')": "is no note of the balances",
    "CREATE TRIGGER idle BEFORE UPDATE ON state BEGIN SELECT RAISE(IGNORE); END": "was added",
    "UPDATE answers SET receipt = '['": "the answer 'first' cannot be read",
}
SEALED = {
    "UPDATE entries SET request = replace(request, 'COUNT', 'SUM')": "entry 2 was edited",
    "UPDATE entries SET time = '2001-01-01' WHERE id = 'third'": "entry 5 was edited",
    "UPDATE answers SET body = x'00' WHERE id = 'second'": "the answer 'second' was edited",
    "DELETE FROM answers WHERE id = 'third'": "the answer 'third' is missing",
    "DELETE FROM answers WHERE id = 'first'; DELETE FROM seals WHERE answer = 'first'": "missing",
    "INSERT INTO entries VALUES (6, NULL, '', 'joins', '{}', '{}')": "entry 6 has no seal",
    "DROP TABLE answers": "not a whole Reticent ledger",
    "DELETE FROM seals": "entry 1 has no seal",
}


@pytest.mark.parametrize(("script", "named"), (ARITHMETIC | SEALED).items())
def test_an_edit_is_named(cli, policy, script, named):
    """The arithmetic is tested under fresh seals, so that it alone must find the edit."""
    edit(policy, script, reseal=script in ARITHMETIC)
    status, output, message = cli("budget", policy, "--verify")
    assert (status, output) == (2, "")
    assert named in message


def test_spending_on_does_not_hide_an_edit(cli, policy):
    edit(policy, "DELETE FROM answers WHERE id = 'third'; DELETE FROM entries WHERE id = 'third'")
    rt.open(policy).query(COUNT, epsilon=0.1)
    assert "entry 5 was edited" in cli("budget", policy, "--verify")[2]


def test_a_restored_copy_verifies_and_is_said_to_be_behind(cli, policy, original):
    rt.open(policy).query(COUNT, epsilon=1)
    assert "Seal 10 is" in cli("budget", policy, "--verify")[2]
    shutil.copy(original / "t.ledger", policy.parent)
    status, _, message = cli("budget", policy, "--verify")
    assert (status, "Seal 8 is" in message) == (0, True)
    assert "lacks 1 charge" in message


def test_a_spoiled_byte_in_the_schema_is_damage(cli, policy):
    ledger = policy.with_suffix(".ledger")
    ledger.write_bytes(ledger.read_bytes().replace(b"CREATE TABLE state", b"CREATE TAB\xc2E state"))
    assert "not a whole Reticent ledger" in cli("budget", policy, "--verify")[2]


def test_a_missing_ledger_is_not_started(cli, policy):
    policy.with_suffix(".ledger").unlink()
    status, _, message = cli("budget", policy, "--verify")
    assert (status, "There is no ledger" in message) == (2, True)
    assert not policy.with_suffix(".ledger").exists()


def test_balances_are_verified_with_their_ledger(cli, tmp_path):
    policy = write(tmp_path, 'accounting = "individual"')
    old = (tmp_path / "t.ledger.balances").read_bytes()
    rt.open(policy).query(COUNT, epsilon=0.1)
    (tmp_path / "t.ledger.balances").write_bytes(old)
    assert "older than the ledger" in cli("budget", policy, "--verify")[2]


def test_a_backup_whose_balances_are_ahead_verifies_after_more_queries(cli, tmp_path, state_folder):
    policy = write(tmp_path, 'accounting = "individual"')
    old = (tmp_path / "t.ledger").read_bytes()
    rt.open(policy).query(COUNT, epsilon=0.1)
    (tmp_path / "t.ledger").write_bytes(old)
    forget(tmp_path, state_folder)
    rt.open(policy).query(COUNT, epsilon=0.1)
    status, _, message = cli("budget", policy, "--verify")
    assert (status, "an older copy" in " ".join(message.split())) == (0, True)


def test_balances_beside_a_new_ledger_are_foreign(cli, tmp_path, state_folder):
    policy = write(tmp_path, 'accounting = "individual"')
    (tmp_path / "t.ledger").unlink()
    forget(tmp_path, state_folder)
    rt.open(policy)
    assert "does not know of" in " ".join(cli("budget", policy, "--verify")[2].split())


def test_an_empty_backup_is_not_taken_for_a_policy(cli, tmp_path):
    (tmp_path / "backup.ledger").touch()
    assert "not a whole Reticent ledger" in cli("budget", tmp_path / "backup.ledger", "--verify")[2]


def test_a_ledger_that_is_given_alone_is_verified_and_shown(cli, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures/format-1/tiers.ledger", tmp_path)
    status, output, message = cli("budget", tmp_path / "tiers.ledger")
    assert (status, "strict" in output, "Verified" in message) == (0, True, True)
