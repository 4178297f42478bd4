"""One version of a source is checked and read, and what is kept of it holds no row."""

import os
import signal
import subprocess
import sys
import tempfile

import pandas as pd
import pytest
from files_kit import saved
from tables_kit import spent, table, values

import reticent as rt
from reticent._ledger import Ledger
from reticent._sources.csv_files import CsvFile
from reticent._tables.checking import before_charge

COUNT = "SELECT COUNT(*) FROM t"
ONE_PERSON = pd.DataFrame({"p": [7] * 1000, "x": range(1000)})
SETTINGS = {"limits": {"max_rows": 1}, "columns": {"x": {"bounds": [0, 1000]}}}


def before(monkeypatch, owner, name, action, times=1):
    real, left = getattr(owner, name), [times]

    def stand_in(*arguments):
        if left[0]:
            left[0] -= 1
            action()
        return real(*arguments)

    monkeypatch.setattr(owner, name, stand_in)


@pytest.mark.parametrize("moment", [(CsvFile, "batches"), (Ledger, "charge")], ids=lambda m: m[1])
@pytest.mark.parametrize("checked_before", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_csv_that_is_replaced_is_never_read_by_its_old_header(
    tmp_path, monkeypatch, moment, checked_before, in_place
):
    file = saved(tmp_path / "t.csv", ONE_PERSON.to_csv(index=False))
    opened = table(source=file, **SETTINGS)
    if checked_before:
        values(opened, COUNT)

    def replace():
        stamp = file.stat()
        new = saved(
            file if in_place else tmp_path / "new", ONE_PERSON[["x", "p"]].to_csv(index=False)
        )
        os.utime(new, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))  # as rsync does
        new.replace(file)

    before(monkeypatch, *moment, replace)
    assert values(opened, COUNT) == [(1,)]


def test_a_file_that_keeps_changing_is_refused_for_free(tmp_path, monkeypatch):
    file = saved(tmp_path / "t.csv", "p,x\n1,2\n")
    before(monkeypatch, CsvFile, "batches", lambda: saved(file, "p,x\n1,3\n"), times=9)
    opened = table(source=file, **SETTINGS)
    with pytest.raises(rt.DataError, match="changed while it was read"):
        opened.query(COUNT, epsilon=1)
    assert spent(opened) == 0


def test_parquet_that_is_overwritten_after_the_charge_gives_no_answer(tmp_path, monkeypatch):
    ONE_PERSON.to_parquet(file := tmp_path / "t.parquet")
    before(monkeypatch, Ledger, "charge", lambda: ONE_PERSON[["x", "p"]].to_parquet(file))
    opened = table(source=file, **SETTINGS)
    with pytest.raises(rt.DataError, match=r"changed while it was read.*has no answer"):
        opened.query(COUNT, epsilon=1)
    assert [entry["answered"] for entry in opened.history()] == [False]


def test_parquet_is_read_where_its_link_led_whatever_else_happens_around_it(tmp_path, monkeypatch):
    (folder := tmp_path / "source").mkdir()
    ONE_PERSON.to_parquet(first := tmp_path / "1.parquet")
    ONE_PERSON[["x", "p"]].to_parquet(second := tmp_path / "2.parquet")
    (link := folder / "t.parquet").symlink_to(first)

    def meanwhile():
        link.unlink()
        link.symlink_to(second)
        os.link(first, tmp_path / "backup")
        ONE_PERSON.assign(p=8).to_parquet(folder / "new.parquet")

    before(monkeypatch, Ledger, "charge", meanwhile)
    assert values(table(source=folder, **SETTINGS), COUNT) == [(1,)]


def test_a_verdict_lasts_until_the_source_or_the_policy_changes(
    tmp_path, monkeypatch, state_folder
):
    file, checks = saved(tmp_path / "t.csv", "p,x\nSECRET1,2\n"), []
    before(monkeypatch, before_charge, "find_shapes", lambda: checks.append(1), times=99)

    def checks_after(sql=COUNT, **changes):
        table(source=file, **SETTINGS | changes).query(sql, epsilon=1)
        return len(checks)

    assert [checks_after(), checks_after("SELECT SUM(x) FROM t")] == [1, 1]
    assert [checks_after(read={"decimal": ","}), checks_after(read={"decimal": ","})] == [2, 2]
    saved(file, "p,x\nSECRET1,3\n")
    assert checks_after(read={"decimal": ","}) == 3
    (kept,) = (each for each in state_folder.rglob("*") if each.is_file())
    assert len(bytes.fromhex(kept.read_text())) == 32


def test_a_second_query_warns_and_respells_as_the_first_did(tmp_path, caplog):
    sql = "SELECT g, SUM(x) FROM t GROUP BY g"
    for at, (rows, warnings) in enumerate(
        [("1,a,2\n2,b,3", 0), ("1,A,2\n2,b,3", 0), ("1,a,2\n2,b,3\n3,a,x", 2)]
    ):
        opened = table(source=saved(tmp_path / f"{at}.csv", f"p,g,x\n{rows}\n"))
        caplog.clear()
        assert values(opened, sql) == values(opened, sql) == [("a", 2), ("b", 3)]
        assert caplog.text.count("cannot be read") == warnings


SPILLING = """
import sys, time
from reticent._sources import connect
with connect(0.06) as db:
    db.execute("SET threads = 1")
    db.execute("CREATE TEMP TABLE t AS SELECT 'SECRET' || md5(i::TEXT) FROM range(1200000) r(i)")
    print(flush=True)
    time.sleep(60)
"""


def test_what_a_killed_process_has_spilt_cannot_be_read(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", SPILLING]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGKILL)
    left = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert len(left) > 10**6
    assert b"SECRET" not in left


@pytest.mark.own_databases
def test_no_usable_temporary_folder_is_said_plainly(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    opened = table()
    with pytest.raises(rt.PolicyError, match="TMPDIR"):
        opened.query(COUNT, epsilon=1)
    assert spent(opened) == 0
