"""Real processes that race, die, or run out of disk."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from ledger_kit import forget
from processes import Program
from tables_kit import spent, table

import reticent as rt

COUNT = "SELECT COUNT(*) FROM t"


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "t.csv").write_text("x\n1\n")
    (tmp_path / "t.toml").write_text(
        "source = 't.csv'\none_row_per_person = true\nbudget.epsilon = 1"
    )
    return tmp_path / "t.toml"


def start(policy, preparation):
    program = f"""
import os, signal, sys
import reticent._tables.release.table
from reticent._cli import main
{preparation}
sys.exit(main(["query", sys.argv[1], {COUNT!r}, "--epsilon", "0.1", "--format", "json"]))
"""
    return Program(program, policy)


def test_twenty_processes_get_exactly_ten_answers(policy):
    racers = [
        start(policy, "print(file=sys.stderr, flush=True); sys.stdin.read(1)") for _ in range(20)
    ]
    for racer in racers:
        racer.stderr.readline()
    for racer in racers:
        racer.stdin.write("!")
        racer.stdin.flush()
    outputs = [racer.communicate() for racer in racers]
    assert sorted(racer.returncode for racer in racers) == [0] * 10 + [3] * 10
    assert sum(bool(answer) for answer, _ in outputs) == 10
    assert sum("Started a new ledger" in messages for _, messages in outputs) == 1
    assert [entry["answered"] for entry in rt.open(policy).history()] == [True] * 10


@pytest.mark.parametrize("in_memory", [False, True])
def test_threads_share_one_table(tmp_path, in_memory):
    opened = table(
        ledger=":memory:" if in_memory else tmp_path / "t.ledger", budget={"epsilon": 0.5}
    )
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(opened.query, COUNT, epsilon=0.1) for _ in range(8)]
    assert (
        sorted(type(each.exception()).__name__ for each in tries)
        == ["BudgetExceeded"] * 3 + ["NoneType"] * 5
    )


KILL_AT_WRITE = """
import sqlite3
connect, writes = sqlite3.connect, iter(range(1, 1000))
def watch(statement):
    if statement.startswith(("INSERT", "UPDATE", "COMMIT")) and next(writes) == {step}:
        os.kill(os.getpid(), signal.SIGKILL)
def watched(*args, **options):
    connection = connect(*args, **options)
    connection.set_trace_callback(watch)
    return connection
sqlite3.connect = watched
"""


def test_killed_before_each_write_there_is_never_an_answer_without_its_charge(policy, state_folder):
    states = set()
    for step in range(1, 60):
        policy.with_suffix(".ledger").unlink(missing_ok=True)
        forget(policy.parent, state_folder)
        victim = start(policy, KILL_AT_WRITE.format(step=step))
        answer, _ = victim.communicate()
        opened = rt.open(policy)
        answered = [entry["answered"] for entry in opened.history()]
        assert spent(opened) == 0.1 * len(answered)
        states.add((bool(answer), *answered))
        if victim.returncode == 0:
            break
    assert states == {(False,), (False, False), (True, True)}


@pytest.mark.parametrize("room", [0, 5000])
def test_a_full_disk_gives_no_answer_and_leaves_the_ledger_whole(policy, room):
    rt.open(policy).query(COUNT, epsilon=0.1)
    full = f"""
import resource, tempfile
tempfile.gettempdir()
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
"""
    process = start(policy, full)
    answer, message = process.communicate()
    assert (process.returncode, answer) == (2, "")
    assert "free space" in message
    assert spent(rt.open(policy)) == 0.1


def test_an_answer_that_is_paid_for_is_given_even_if_it_cannot_be_stored(policy):
    rt.open(policy)
    process = start(
        policy,
        """
import resource
real = reticent._tables.release.runner.to_bytes
def fill_disk(table):
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    return real(table)
reticent._tables.release.runner.to_bytes = fill_disk
""",
    )
    answer, message = process.communicate()
    assert (process.returncode, bool(answer), spent(rt.open(policy))) == (0, True, 0.1)
    assert "not stored" in message


def test_ctrl_c_says_what_was_charged(policy):
    endless = """
from reticent._sources import connect
signal.signal(signal.SIGALRM, signal.default_int_handler)
def never_ends(*arguments):
    with connect() as db:
        signal.alarm(1)
        while True:  # DuckDB looks for a signal only between tasks, so each is kept short
            db.sql("SELECT sum(hash(range)) FROM range(20000000)").fetchall()
reticent._tables.measure.steps.take_steps = never_ends
"""
    process = start(policy, endless)
    answer, message = process.communicate()
    assert (process.returncode, answer, spent(rt.open(policy))) == (130, "", 0.1)
    assert "was charged and has no answer" in message
    assert "Traceback" not in message
