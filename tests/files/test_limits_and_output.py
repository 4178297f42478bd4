"""Limits refuse before any charge; output stays text; progress shows on a terminal only."""

import csv
import io
import signal
import sys
import time

import pyarrow as pa
import pytest
from files_kit import saved
from tables_kit import TIERS, policy, spent, table, values

import reticent as rt
from reticent._cli import results, terminal
from reticent._ledger import Ledger
from reticent._policy import reading
from reticent._progress import report, shown_on, working
from reticent._sources import connect

POLICY = 'source = "t.csv"\nperson = "p"\nbudget.epsilon = 1e12\nlimits.max_rows = 1\n'


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT COUNT(*) FROM t --" + "x" * 10**6, "1,000,000 characters"),
        (f"SELECT COUNT(*) FROM t WHERE x IN ({'1,' * 50_000}1)", "100,000 words"),
        (f"SELECT SUM({'(' * 30}x{')' * 30}) FROM t", "over 30 deep"),
        (f"SELECT SUM({'CASE WHEN x > 1 THEN 1 ELSE ' * 30}x{' END' * 30}) FROM t", "over 30 deep"),
        (f"SELECT SUM({'DATE(' * 28}x{')' * 28}) FROM t", "tangled"),
        ("SELECT COUNT(*) FROM t" + " JOIN t" * 40, "tangled"),
    ],
    ids=range(6),
)
def test_sql_past_a_limit_costs_nothing(sql, cause):
    opened = table()
    with pytest.raises(rt.QueryError, match=cause):
        opened.query(sql, epsilon=1)
    assert spent(opened) == 0


def test_sql_at_the_limit_of_nesting_is_answered():
    sql = f"SELECT SUM({'ABS(' * 29}x{')' * 29}) FROM t WHERE g <> '{'(' * 99}'"
    assert values(table(), sql) == [(1,)]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"columns": {"x": {"keys": range(10**30)}}}, "over 10,000,000 keys"),
        ({"budget": TIERS | {"tiers": {f"t{n}": {"epsilon": 1} for n in range(501)}}}, "500 tiers"),
        ({"budget": TIERS | {"tiers": {"a": {"epsilon": 1}, "A": {"epsilon": 2}}}}, "letter case"),
        ({"decimal": ","}, r"under \[read\]"),
        ({"read": {"decimal": "comma"}}, "1.234,5"),
        ({"read": {"delimiter": '"'}}, "one mark"),
        ({"read": {"encoding": "hex"}}, "cp1250"),
        ({"read": {"encoding": "ansi?"}}, "cp1250"),
        ({"read": {"header_line": 0}}, "header_line"),
        *(
            ({"read": {"dates": bad}}, "day-first")
            for bad in ("dmy", "%d/%m", "%d%m%Y%Z", "%d%m%Y%")
        ),
    ],
)
def test_a_bad_setting_or_a_policy_past_a_limit(changes, cause):
    with pytest.raises(rt.PolicyError, match=cause):
        rt.open(policy(**changes))


def test_a_policy_file_as_editors_save_it(tmp_path, monkeypatch):
    text, file = POLICY + 'columns.g.keys = ["é"]\n', tmp_path / "t.toml"
    for encoding, line in ("utf-16", 1), ("cp1252", 5):
        with pytest.raises(rt.PolicyError, match=f"Line {line} of the policy .* not UTF-8"):
            rt.open(saved(file, text.encode(encoding)))
    for content in (text, "\ufeff" + text.replace("\n", "\r")):
        assert reading.read_policy(saved(file, content)).columns["g"].keys == ("é",)
    with pytest.raises(rt.PolicyError, match=r"line 1.*no-break space"):
        rt.open(saved(file, text.replace(" ", "\xa0")))
    monkeypatch.setattr(reading, "LARGEST_POLICY", 1 << 20)
    with pytest.raises(rt.PolicyError, match="over 1 MB"):
        rt.open(saved(file, text + "#" * (1 << 20)))


def test_keys_stay_text_in_a_spreadsheet_and_on_a_terminal(cli, tmp_path):
    saved(tmp_path / "t.csv", "p,g\n1,\x1b[31m\n")
    keys = r'columns.g.keys = ["=1+1", "+1", "-1", " @a", "\t=1", "\u001b[2J\u009b\r\u202e"]'
    file = saved(tmp_path / "t.toml", POLICY + keys)
    asked = ["query", file, "SELECT g, COUNT(*) FROM t GROUP BY g", "--epsilon", 1, "--format"]
    printed = [cli(*asked, "csv"), cli(*asked, "table"), cli(*asked, "json"), cli("check", file)]
    cells = [row[0] for row in csv.reader(io.StringIO(printed[0][1]))]
    assert cells[1:6] == ["'=1+1", "'+1", "'-1", "' @a", "\\t=1"]
    for status, output, message in printed:
        assert status == 0
        assert (output + message).replace("\n", "").isprintable()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_drawn_on_a_terminal_only_and_then_cleared(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(terminal, "_PATIENCE", 0.01)
    with shown_on(terminal.progress), working("Working"), working("Reading"):
        report("Reading \x1b.csv: 40%")
        for _ in range(1000 if is_terminal else 10):
            if "40%" in screen.getvalue():
                break
            time.sleep(0.01)
        terminal.say("A warning")
    assert ("Reading \\x1b.csv: 40%" in screen.getvalue()) == is_terminal
    above, last = screen.getvalue().split("\n")
    assert (above.split("\r")[-1], last.split("\r")[-1]) == ("A warning", "")


@pytest.mark.parametrize(
    ("owner", "step", "after", "cost", "said"),
    [
        (Ledger, "charge", False, 0, "Nothing was charged"),
        (Ledger, "charge", True, 1, "charged and has no answer (everyone paid epsilon 1"),
        (Ledger, "store_answer", True, 1, "charged and is stored"),
        (results, "emit", False, 1, "is paid for"),
    ],
)
def test_ctrl_c_at_any_step_says_what_was_charged(
    cli, tmp_path, monkeypatch, owner, step, after, cost, said
):
    real = getattr(owner, step)

    def interrupted(*arguments):
        if after:
            real(*arguments)
        raise KeyboardInterrupt

    saved(tmp_path / "t.csv", "p\n1\n")
    file = saved(tmp_path / "t.toml", POLICY)
    monkeypatch.setattr(owner, step, interrupted)
    status, output, message = cli("query", file, "SELECT COUNT(*) FROM t", "--epsilon", 1)
    assert (status, output, spent(rt.open(file))) == (130, "", cost)
    assert said in message


def test_an_answer_is_never_written_into_a_source_folder(cli, tmp_path):
    saved(tmp_path / "rows/a.csv", "p\n1\n")
    file = saved(tmp_path / "t.toml", POLICY.replace("t.csv", "rows"))
    asked = ["query", file, "SELECT COUNT(*) FROM t", "--epsilon", 1, "--output"]
    assert cli(*asked, tmp_path / "rows/b.csv")[0] == 2
    assert cli(*asked, tmp_path / "b.csv")[0] == 0


def test_ctrl_c_inside_a_call_from_duckdb_is_not_taken_for_a_damaged_source():
    def batches():
        signal.raise_signal(signal.SIGINT)
        yield

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    stream = pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int8()}), batches())
    try:
        with pytest.raises(KeyboardInterrupt), connect() as db:  # noqa: PT012
            db.execute("SET threads = 1")
            db.from_arrow(stream.__arrow_c_stream__()).fetchall()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
