"""The command as a real process."""

import subprocess
import sys
from pathlib import Path

import pytest

import reticent as rt

POLICY = """
name = "t"
source = "t.csv"
one_row_per_person = true
budget = { epsilon = 1 }
columns.g.keys = ["a", "b"]
"""
QUERY = ["query", "t.toml", "SELECT g, COUNT(*) AS n FROM t GROUP BY g", "--id", "first"]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "t.csv").write_text("g\na\nb\n")
    (tmp_path / "t.toml").write_text(POLICY)
    return lambda *words: subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)


def test_the_answer_is_written_and_stored_whole(run, tmp_path):
    command = Path(sys.executable).with_name("reticent")
    assert run(command, *QUERY, "--epsilon", "1", "--output", "out.csv").returncode == 0
    stored = rt.open(tmp_path / "t.toml").show("first").rows
    written = [line.split(",")[:2] for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert written == [["g", "n"], *([row["g"], str(row["n"])] for row in stored)]
    assert len(stored) == 2


def test_a_refusal_keeps_its_status(run):
    command = sys.executable, "-m", "reticent", *QUERY[:3], "--epsilon", "1"
    assert [run(*command).returncode for _ in range(2)] == [0, 3]


def test_threads_and_exit_handlers_finish_first(run):
    """Spark's private folder is removed by such a handler."""
    program = """
import atexit, sys, threading
from reticent.__main__ import _launch

status = _launch()
import pandas
atexit.register(print, "handler", end="")
threading.Timer(0.1, print, ["thread"]).start()
sys.exit(status)
"""
    done = run(sys.executable, "-c", program, *QUERY, "--epsilon", "1")
    assert done.returncode == 0
    assert done.stdout.endswith("thread\nhandler")
