"""Database files that the caller has open, and cells that SQLite cannot give."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import pytest
from tables_kit import table, values

from reticent import DataError
from reticent._sources import ReadOptions, databases
from reticent._sources.formats import open_part

ROWS = "CREATE TABLE t (p INT, x INT); INSERT INTO t VALUES (1, 5), (2, 6);"
SUM = "SELECT SUM(x) FROM t"
# Both libraries lock with fcntl, so a lock on the whole file meets any of theirs.
TRY_LOCK = """
import fcntl, sys
try:
    fcntl.lockf(open(sys.argv[1], "r+b"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except (BlockingIOError, PermissionError):
    print("locked")
"""


def elsewhere(program, file):
    command = [sys.executable, "-S", "-c", program, file]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def is_locked(file):
    return elsewhere(TRY_LOCK, file) == "locked"


def sqlite(folder, script=ROWS):
    with closing(sqlite3.connect(folder / "t.db")) as db:
        db.executescript(script)
    return folder / "t.db"


def duck(folder):
    with duckdb.connect(folder / "own.db") as db:
        db.execute(ROWS)
    return folder / "own.db"


def read(file, place, **settings):
    batches = open_part(file, ReadOptions(**settings)).batches([place], False)
    return [cell for batch in batches for cell in batch[0].to_pylist()]


def test_a_sqlite_transaction_keeps_its_lock(tmp_path):
    file = sqlite(tmp_path)
    with closing(sqlite3.connect(file)) as db:
        db.execute("INSERT INTO t VALUES (3, 7)")
        assert values(table(source=file), SUM) == [(11,)]
        assert is_locked(file)
        db.commit()
        assert not is_locked(file)


@pytest.mark.parametrize("seen", [True, False], ids=["open before", "opened meanwhile"])
def test_no_committed_row_is_lost(tmp_path, monkeypatch, seen):
    """Without the caller's lock, another process would delete the log that it goes on writing."""
    visit = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); "
    visit += f"print(*db.execute({SUM!r}).fetchone()); db.close()"
    file = sqlite(tmp_path, f"PRAGMA journal_mode = WAL; {ROWS}")
    if not seen:
        monkeypatch.setattr(databases, "is_open_here", lambda file: False)
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.execute("INSERT INTO t VALUES (3, 7)")
        assert read(file, 1) == ["5", "6", "7"]
        assert elsewhere(visit, file) == "18"
        db.execute("INSERT INTO t VALUES (4, 8)")
        assert elsewhere(visit, file) == "26"


def test_a_duckdb_reader_keeps_its_lock(tmp_path):
    file = duck(tmp_path)
    with duckdb.connect(file, read_only=True):
        assert values(table(source=file), SUM) == [(11,)]
        assert is_locked(file)
    assert not is_locked(file)


def test_so_does_one_that_attached_the_file_under_another_name(tmp_path):
    file, link = duck(tmp_path), tmp_path / "link.duckdb"
    link.hardlink_to(file)
    with duckdb.connect() as db:
        db.execute(f"ATTACH '{link}' (READ_ONLY)")
        assert read(file, 1) == [5, 6]
        assert is_locked(file)


def test_a_duckdb_writer_keeps_its_lock_and_the_query_is_refused(tmp_path):
    file = duck(tmp_path)
    with duckdb.connect(file):
        with pytest.raises(DataError, match="open for writing"):
            values(table(source=file), SUM)
        assert is_locked(file)


@pytest.mark.parametrize("bad", [1, 3])
def test_a_generated_column_that_raises(tmp_path, bad):
    notes = ", ".join("('secret')" if row == bad else "('[1]')" for row in range(1, 5))
    file = sqlite(
        tmp_path,
        f"CREATE TABLE t (note); INSERT INTO t VALUES {notes};"
        "ALTER TABLE t ADD x AS (json_extract(note, '$[0]'));",
    )
    with pytest.raises(DataError, match=rf"\(private\).*generated column 'x'.* row {bad}\."):
        read(file, 1)
    assert len(read(file, 0)) == 4


def test_a_generated_column_that_needs_the_callers_function(tmp_path):
    with closing(sqlite3.connect(tmp_path / "t.db")) as db:
        db.create_function("own", 1, abs, deterministic=True)
        db.executescript("CREATE TABLE t (p, x AS (own(p))); INSERT INTO t VALUES (1)")
    with pytest.raises(DataError, match=r"generated column 'x' of \S+\. Correct"):
        read(tmp_path / "t.db", 1)


def test_sqlite_text_in_another_encoding(tmp_path):
    cell = f"CAST(x'{'Łódź'.encode('cp1250').hex()}' AS TEXT)"
    file = sqlite(tmp_path, f"CREATE TABLE t (g); INSERT INTO t VALUES ({cell})")
    with pytest.raises(DataError, match=r"\(private\).*not valid UTF-8.*`encoding`"):
        read(file, 0)
    assert read(file, 0, encoding="cp1250") == ["Łódź"]


def test_binary_ids_keep_the_spelling_that_their_balances_are_under(tmp_path):
    file = sqlite(tmp_path, "CREATE TABLE t (p); INSERT INTO t VALUES (x'8081ff'), (x'c3a9')")
    assert read(file, 0) == ["€\x81ÿ", "é"]
