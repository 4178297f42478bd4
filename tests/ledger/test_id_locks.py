"""Requests that race under one id get one answer, for one charge."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import Program
from tables_kit import spent, table

import reticent as rt
from reticent._ledger.id_locks import id_lock

COUNT = "SELECT COUNT(*) FROM t"
READY = "print(file=sys.stderr, flush=True); sys.stdin.read(1)"


@pytest.fixture
def policy(tmp_path):
    """Its budget is enough for one request."""
    (tmp_path / "t.csv").write_text("x\n1\n")
    file = tmp_path / "t.toml"
    file.write_text("source = 't.csv'\none_row_per_person = true\nbudget.epsilon = 0.001")
    rt.open(file)
    return file


def start(policy, preparation):
    """Returns once the program has written a line of messages."""
    program = f"""
import os, signal, sys, time
from reticent._cli import main
from reticent._ledger import Ledger
def pause(): {READY}
{preparation}
options = "--epsilon 0.001 --id one --format json".split()
sys.exit(main(["query", sys.argv[1], {COUNT!r}, *options]))
"""
    started = Program(program, policy)
    started.stderr.readline()
    return started


def test_eight_processes(policy):
    racers = [start(policy, "pause()") for _ in range(8)]
    for racer in racers:
        racer.stdin.close()
    answers = [json.loads(racer.communicate()[0]) for racer in racers]
    assert answers == answers[:1] * 8
    assert [entry["answered"] for entry in rt.open(policy).history()] == [True]


@pytest.mark.parametrize("in_memory", [False, True])
def test_eight_threads(tmp_path, in_memory):
    opened = table(ledger=":memory:" if in_memory else tmp_path / "t.ledger")
    with ThreadPoolExecutor(8) as pool:
        answers = [*pool.map(lambda _: opened.query(COUNT, epsilon=1e-3, id="one").rows, range(8))]
    assert answers == answers[:1] * 8
    assert spent(opened) == 1e-3


@pytest.mark.parametrize(("step", "status"), [("charge", 0), ("store_answer", 2)])
def test_the_first_dies_while_another_waits(policy, step, status):
    dying = f"Ledger.{step} = lambda *_: (pause(), os.kill(os.getpid(), signal.SIGKILL))"
    first = start(policy, dying)
    second = start(policy, "time.sleep = lambda _: pause()")
    first.communicate()
    _, messages = second.communicate()
    assert second.returncode == status
    assert ("'one' was charged but has no answer" in messages) == bool(status)
    assert [entry["answered"] for entry in rt.open(policy).history()] == [not status]


def test_other_ids_neither_wait_nor_undo_the_lock(policy):
    ledger = rt.open(policy)._ledger

    def other():
        with id_lock(ledger, "other"):
            pass

    with id_lock(ledger, "one"):
        (thread := threading.Thread(target=other)).start()
        thread.join()
        waiter = start(policy, "time.sleep = lambda _: sys.exit('waited')")
        assert waiter.communicate()[0] == ""
    assert rt.open(policy).history() == []


def test_where_no_lock_can_be_had_a_request_is_still_answered_once(policy):
    policy.with_name(".t.ledger.lock").mkdir()
    first, second = (rt.open(policy).query(COUNT, epsilon=1e-3, id="one") for _ in range(2))
    assert first.rows == second.rows
