"""Missed deadlines, slow plans and kills, with real processes."""

import logging
import random
import shlex
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from manual import blocks
from service_kit import SQL, add, client, serve_command, serving, write

import reticent as rt
from reticent._server import limits, slots


@pytest.mark.parametrize("fault", ["late", "dead"])
def test_a_missed_deadline_withholds_suspends_and_tells(cli, tmp_path, monkeypatch, caplog, fault):
    policy = write(tmp_path)
    ann, bob = add(policy, "ann"), add(policy, "bob")
    with serving(policy) as (url, service), caplog.at_level(logging.WARNING):
        table = rt.connect(url, token=ann)
        with monkeypatch.context() as patch:
            ending = service._worker._process.pid
            patch.setattr(slots, "resume", lambda pid: fault == "dead" and slots.os.kill(ending, 9))
            with pytest.raises(rt.ServiceError, match="withheld"):
                table.query(SQL, epsilon=1, id="missed")
        with pytest.raises(rt.QueryError, match="no answer"):
            table.show("missed")
        with pytest.raises(rt.BudgetExceeded, match="suspended"):
            table.query(SQL, epsilon=1)
        assert rt.connect(url, token=bob).query(SQL, epsilon=1).rows
    assert "An answer to 'ann' is withheld" in caplog.text
    assert "suspended: a deadline was missed" in cli("analysts", "list", policy)[1]
    assert [entry["answered"] for entry in rt.open(policy).history()] == [False, True]
    assert not any(token in caplog.text for token in (ann, bob))


def test_a_plan_that_takes_too_long_is_stopped_and_the_service_goes_on(tmp_path, monkeypatch):
    policy = write(tmp_path)
    with serving(policy) as (url, _):
        table = rt.connect(url, token=add(policy, "ann"))
        with monkeypatch.context() as patch:
            patch.setattr(limits, "MOST_PLANNING_SECONDS", 0.0001)
            with pytest.raises(rt.QueryError, match="too long"):
                table.query(SQL, epsilon=1)
        assert table.history() == []


def test_after_kills_the_ledger_verifies_and_every_answer_has_its_charge(cli, tmp_path):
    """benchmarks/service.py does this 100 times."""
    policy = write(tmp_path, 'budget = { epsilon = 1e7, accounting = "individual" }')
    token, given, moments = add(policy, "ann"), {}, random.Random(17)

    def keep_asking(url, round):
        with suppress(httpx.TransportError), client(url, token) as http:
            for id in (f"{round}-{at}" for at in range(100)):
                response = http.post("/v1/query", json={"sql": SQL, "epsilon": 1, "id": id})
                given[id] = response.json()["rows"]

    for round in range(3):
        with serve_command(policy, "--most-rows", 2000, "--slower", 2) as (url, process):
            (asking := threading.Thread(target=keep_asking, args=(url, round))).start()
            while not given and asking.is_alive():
                time.sleep(0.05)
            time.sleep(moments.uniform(0, 2))
            process.kill()
            asking.join()
    table = rt.open(policy)
    assert given == {id: table.show(f"ann/{id}")._json()["rows"] for id in given} != {}
    assert table._ledger.analysts()["ann"].spent.epsilon == len(table.history())
    assert cli("budget", policy, "--verify")[0] == 0


def test_the_readme_serves_a_file_in_two_commands(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("visits.toml").write_text(blocks("README", "toml")[0])
    Path("visits.csv").write_text("person_id,region,amount\n1,north,5\n")
    (shown,) = (block for block in blocks("README", "sh") if "reticent serve" in block)
    *_, adding, serve = (shlex.split(line, comments=True) for line in shown.splitlines())
    token = cli(*adding[1:])[1]
    with serve_command(*serve[2:]) as (url, process):
        (program,) = blocks("service", "python")
        exec(program.replace("http://127.0.0.1:8730", url), names := {"token": token})
        assert [row["region"] for row in names["release"].rows][:2] == ["north", "south"]
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "Stopped.\n")
