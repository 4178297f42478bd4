"""A read gives the rows of one moment, all of them, or no answer."""

import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import pytest
from adbc_driver_postgresql import dbapi
from postgres_tables import TOTALS, joined, opened, refusal, scanned, source
from tables_kit import values

import reticent as rt
from reticent._ledger import Ledger
from reticent._sources import connect
from reticent._sources.postgres import one_snapshot, sessions
from reticent._sources.postgres.snapshots import session_at

BILLS = "CREATE TABLE bills AS SELECT 1 AS who, 'a' AS g;"
JOINED = "SELECT COUNT(*) FROM t JOIN o ON t.p = o.who"
MANY = "CREATE TABLE many AS SELECT repeat('x', 1000) AS g FROM generate_series(1, {})"
READERS = "FROM pg_stat_activity WHERE application_name = 'reticent'"
OPEN = f"SELECT count(*) {READERS} AND datname = current_database() AND xact_start IS NOT NULL"


def still_open(database):
    """A backend takes a moment to notice that its client has gone."""
    return all(database.run(OPEN) != "0" for _ in range(100))


@pytest.mark.parametrize("role", ["reader", "admin"], ids=["one address", "two addresses"])
def test_all_tables_are_read_as_they_were_before_the_charge(clinic, monkeypatch, role):
    clinic.run(BILLS)
    charge = Ledger.charge

    def after_a_write(*arguments):
        clinic.run("INSERT INTO bills VALUES (2, 'a'); DELETE FROM visits WHERE x = 10")
        return charge(*arguments)

    monkeypatch.setattr(Ledger, "charge", after_a_write)
    table = opened(clinic.address(), tables=joined(clinic.address(role), "bills", person="who"))
    assert values(table, JOINED) == [(2,)]
    assert values(table, TOTALS) == [(2, 50)]
    assert not still_open(clinic)


def test_a_later_connection_shares_the_first_snapshot(clinic):
    with one_snapshot():
        with session_at(clinic.address("admin"), private=True) as session:
            assert session.rows("SELECT current_setting('transaction_read_only')") == [("on",)]
        clinic.run("DELETE FROM visits")
        with one_snapshot():
            assert scanned(source(clinic), ["p"]) == [(3,)]
        assert scanned(source(clinic), []) == [(3,)]
    assert scanned(source(clinic), ["p"]) == [(0,)]


def test_private_tables_in_two_databases_are_refused(clinic, server):
    (other := server.another("billing")).run(BILLS)
    table = opened(clinic.address(), tables=joined(other.address(), "bills", person="who"))
    assert "two databases" in refusal(table, JOINED)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("part", "TRUNCATE part; INSERT INTO part VALUES (2)"),
        ("part", "ALTER TABLE part RENAME TO old; CREATE TABLE part AS TABLE old"),
        ("visits", "ALTER TABLE visits ALTER p TYPE bigint"),
        ("parts", "TRUNCATE part"),
        ("parts", "ALTER TABLE parts DETACH PARTITION part"),
        ("parts", "DROP TABLE part"),
        ("visits", "DROP TABLE visits"),
    ],
)
def test_a_change_that_would_empty_the_snapshot_is_refused(clinic, name, change):
    clinic.run(
        f"{BILLS} CREATE TABLE parts (p int) PARTITION BY LIST (p);"
        "CREATE TABLE part PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1)"
    )
    with one_snapshot():
        source(clinic, "bills").check(["who"])
        clinic.run(change)
        with pytest.raises(rt.DataError, match="Try again"):
            scanned(source(clinic, name), ["p"])


def test_a_table_that_changes_between_two_connections_is_refused(clinic):
    with connect() as db:
        (scan,) = source(clinic).scans(db, ["x"])
        clinic.run("ALTER TABLE visits ALTER x TYPE numeric(4, 1)")
        with pytest.raises(rt.DataError, match="altered"):
            next(scan.steps)


def test_a_checked_table_cannot_be_emptied_until_the_snapshot_ends(clinic):
    with one_snapshot():
        source(clinic).check(["p"])
        with pytest.raises(AssertionError, match="lock timeout"):
            clinic.run("SET lock_timeout = 1; TRUNCATE visits")
    assert clinic.run("TRUNCATE visits; SELECT count(*) FROM visits") == "0"


def test_a_locked_table_is_not_waited_for_forever(clinic, monkeypatch):
    monkeypatch.setattr(sessions, "_LOCK_SECONDS", 0.05)
    with dbapi.connect(clinic.address("admin")) as other, other.execute("LOCK visits"):
        assert "keeps a table locked" in refusal(opened(clinic.address()))


@pytest.mark.parametrize("how", ["terminate", "cancel"])
def test_a_read_that_the_server_ends_gives_no_count(clinic, monkeypatch, how):
    monkeypatch.setattr(sessions, "_BATCH_BYTES", 1 << 20)
    clinic.run(MANY.format(40_000))  # more than the sockets hold
    ending = iter([f"SELECT pg_{how}_backend(pid) {READERS}"])
    with pytest.raises(rt.DataError, match="the server ended the read"):
        scanned(source(clinic, "many"), ["g"], between=lambda: [*map(clinic.run, ending)])


@contextmanager
def cut_after(database, rows):
    """The database behind a relay, which hangs up in good order after passing on `rows` rows."""
    row = b"x" * 1000

    def relay(start, end):
        passed = b""
        with suppress(OSError):
            while more := start.recv(1 << 16):
                whole = row.join([*(passed + more).split(row)[:rows], b""])
                if (passed + more).count(row) >= rows:
                    end.sendall(whole[len(passed) :])
                    break
                end.sendall(more)
                passed += more
        with suppress(OSError):
            end.shutdown(socket.SHUT_WR)

    def serve():
        for _ in range(2):  # the driver looks up types over a connection of its own
            near = stack.enter_context(listener.accept()[0])
            far = stack.enter_context(socket.create_connection(("127.0.0.1", database.port)))
            for ends in (near, far), (far, near):
                threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        threading.Thread(target=serve, daemon=True).start()
        yield replace(database, port=listener.getsockname()[1])


@pytest.mark.parametrize("rows", [1, 150, 300, 301])
def test_a_connection_that_drops_between_rows_gives_no_count(clinic, rows):
    clinic.run(MANY.format(300))
    with cut_after(clinic, rows) as relayed, one_snapshot():
        if rows > 300:
            assert scanned(source(relayed, "many"), ["g"]) == [(300,)]
        else:
            with pytest.raises(rt.DataError, match="connection was lost"):
                scanned(source(relayed, "many"), ["g"])


def test_a_read_that_is_given_up_leaves_nothing_running(clinic, monkeypatch):
    monkeypatch.setattr(sessions, "_BATCH_BYTES", 1 << 20)
    clinic.run(MANY.format(40_000))
    threads = set(threading.enumerate())
    with connect() as db, one_snapshot():
        (scan,) = source(clinic, "many").scans(db, ["g"])
        next(scan.steps)
        with pytest.raises(rt.DataError, match="did not finish"):
            source(clinic).check(["p"])
    assert not still_open(clinic)
    assert set(threading.enumerate()) <= threads


def test_the_servers_words_about_a_row_are_not_passed_on(server):
    database = server.another("windows", "ENCODING WIN1252")
    database.run(r"CREATE TABLE visits AS SELECT E'\201' AS g")
    with pytest.raises(rt.DataError, match=r"^\(private\) .* Unicode lacks") as caught:
        scanned(source(database), ["g"])
    assert "0x81" not in str(caught.value)
