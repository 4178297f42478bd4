"""A table has one budget, however its address is spelled."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
from ledger_kit import COUNT, ask, follow, refusal, total
from postgres_kit import started
from service_kit import Direct, add

import reticent as rt
from reticent._policy import ledgers
from reticent._sources.postgres import sessions

SPELLINGS = [
    "postgresql://reader@localhost:{port}/{name}",
    "postgresql://reader@127.0.0.1/{name}",  # with PGPORT
    "postgresql://reader@127.0.0.1:{port}",  # with PGDATABASE
    "postgresql://reader@{folder}:{port}/{name}",
    "postgresql:///?host={folder}&port={port}&dbname={name}&user=reader",
    "postgresql://reader@/{name}?hostaddr=127.0.0.1&port={port}",
    "postgresql://?service=clinic",
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def policy_for(name, address, table="visits"):
    (file := Path(f"{name}.toml").resolve()).write_text(
        f"name = 't'\nsource = '{address}'\nread.table = '{table}'\nperson = 'p'\n"
        "limits.max_rows = 1\nbudget.epsilon = 1"
    )
    return file


def by_name(database):
    return database.address().replace("127.0.0.1", "localhost")


def spelled(database, monkeypatch):
    Path("services").write_text(
        f"[clinic]\nhost=127.0.0.1\nport={database.port}\ndbname={database.name}\nuser=reader\n"
    )
    monkeypatch.setenv("PGSERVICEFILE", str(Path("services").resolve()))
    monkeypatch.setenv("PGPORT", str(database.port))
    monkeypatch.setenv("PGDATABASE", database.name)
    folder = quote(database.run("SHOW unix_socket_directories"), safe="")
    return [each.format(folder=folder, **vars(database)) for each in SPELLINGS]


@contextmanager
def by_spelling_alone():
    """Records get what they did before servers were asked: the address as it is written."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledgers, "Identifier", lambda *_: lambda: None)
        yield


@pytest.fixture(scope="module")
def another_server():
    with started() as first:
        yield first


@pytest.fixture
def namesake(clinic, another_server):
    """Other people, in a database and a table of the same names."""
    database = another_server.another(clinic.name)
    database.run("CREATE TABLE visits AS SELECT 1 AS p")
    return database


def test_every_spelling_of_an_address_is_the_same_table(cli, clinic, monkeypatch):
    ask(policy_for("a", clinic.address()), 0.5)
    for address in spelled(clinic, monkeypatch):
        assert 'ledger = "a.ledger"' in refusal(cli, policy_for("b", address)), address
    ask(policy_for("a", by_name(clinic)), 0.5)


@pytest.mark.parametrize("first", [0, 6])
def test_a_record_of_the_spelling_alone_is_honoured(cli, clinic, monkeypatch, first):
    addresses = spelled(clinic, monkeypatch)
    with by_spelling_alone():
        ask(policy_for("a", addresses[first]), 0.5)
    with closing(sqlite3.connect(".reticent-record")) as record:
        server = f"localhost:{clinic.port}/{clinic.name}" if first == 0 else "clinic"
        stored = f"/postgresql:/{server}/visits".encode(), "", ""
        assert record.execute("SELECT path, identity, part FROM sources").fetchall() == [stored]
    for address in clinic.address(), addresses[2], addresses[4]:
        assert 'ledger = "a.ledger"' in refusal(cli, policy_for("b", address)), address


def test_namesakes_on_two_servers_have_a_budget_each(clinic, namesake):
    ask(policy_for("a", clinic.address()), 1)
    ask(policy_for("b", namesake.address()), 1)
    assert total("a.toml") == total("b.toml") == 1


def test_namesakes_that_were_recorded_by_spelling_both_go_on(clinic, namesake):
    policies = policy_for("a", clinic.address()), policy_for("b", namesake.address())
    with by_spelling_alone():
        for policy in policies:
            ask(policy, 0.25)
    for policy in policies * 2:
        ask(policy, 0.25)
    assert list(map(total, policies)) == [0.75, 0.75]


def test_a_doubt_ends_with_the_older_ledgers_next_charge(cli, clinic, namesake):
    with by_spelling_alone():
        ask(policy_for("a", clinic.address()), 0.25)
    assert "may be another table" in refusal(cli, policy_for("b", namesake.address()))
    ask("a.toml", 0.25)
    ask("b.toml", 1)


def test_of_two_ledgers_that_escaped_by_spelling_only_one_goes_on(cli, clinic):
    policies = policy_for("a", clinic.address()), policy_for("b", by_name(clinic))
    with by_spelling_alone():
        for policy in policies:
            ask(policy, 0.25)
    ask(policies[0], 0.25)
    follow(cli, refusal(cli, policies[1]), "--new-budget")
    for policy in policies:
        ask(policy, 0.25)


@pytest.mark.parametrize("roles", [("reader", "reader"), ("admin", "reader"), ("reader", "admin")])
def test_a_server_that_withholds_its_identity_is_known_by_names(cli, clinic, roles):
    clinic.run("REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC")
    ask(policy_for("a", clinic.address(roles[0])), 0.5)
    assert "second budget" in refusal(
        cli, policy_for("b", by_name(clinic).replace("reader", roles[1]))
    )


@pytest.mark.parametrize(
    ("change", "table"),
    [
        ("ALTER TABLE visits RENAME TO calls", "calls"),
        ("CREATE SCHEMA s; ALTER TABLE visits SET SCHEMA s", "s.visits"),
        ("DROP TABLE visits; CREATE TABLE visits AS SELECT 1 AS p", "visits"),
        ("CREATE TABLE every (p int); ALTER TABLE visits INHERIT every", "every"),
    ],
)
def test_a_table_is_known_after_a_change(cli, clinic, change, table):
    ask(policy_for("a", clinic.address()), 0.5)
    clinic.run(change)
    assert "second budget" in refusal(cli, policy_for("b", by_name(clinic), table))


def test_an_open_table_is_refused_a_spent_partition(clinic):
    clinic.run("CREATE TABLE every (p int); CREATE TABLE heir () INHERITS (every)")
    table = rt.open(policy_for("a", clinic.address(), "every"))
    table.query(COUNT, epsilon=0.25)
    ask(policy_for("b", clinic.address()), 1)
    clinic.run("ALTER TABLE visits INHERIT every")
    with pytest.raises(rt.PolicyError, match="second budget"):
        table.query(COUNT, epsilon=0.25)


def test_a_moved_ledger_still_covers_its_table(cli, clinic):
    ask(policy_for("a", clinic.address()), 0.5)
    rt.move_ledger("moved.ledger", "a.ledger")
    clinic.run("DROP TABLE visits; CREATE TABLE visits AS SELECT 1 AS p")
    assert 'ledger = "moved.ledger"' in refusal(cli, policy_for("b", clinic.address()))


@pytest.fixture
def connections(monkeypatch):
    made, usual = [], sessions.with_defaults
    monkeypatch.setattr(sessions, "with_defaults", lambda each: made.append(each) or usual(each))
    return made


def test_a_query_connects_once_and_reading_the_ledger_never(cli, clinic, connections):
    ask(policy := policy_for("a", clinic.address()), 0.25, id="first")
    connections.clear()
    ask(policy, 0.25)
    for command in ["budget", policy], ["history", policy], ["show", policy, "first"]:
        assert cli(*command)[0] == 0
    assert len(connections) == 1


def test_the_service_records_its_table_and_no_query_waits_on_the_server(cli, clinic, connections):
    with by_spelling_alone():
        ask(policy := policy_for("a", clinic.address()), 0.25)
        token = add(policy, "ann", 1)
    service = Direct(policy)
    service.query(token, COUNT, epsilon=0.25)
    connections.clear()
    service.query(token, COUNT, epsilon=0.125)
    assert connections == []
    clinic.run("ALTER TABLE visits RENAME TO calls")
    assert "second budget" in refusal(cli, policy_for("b", by_name(clinic), "calls"))
