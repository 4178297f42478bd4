"""A leak planted in the service's schedule, which the audit must catch."""

import asyncio

from reticent._audit import suite
from reticent._audit.checks import service
from reticent._server import service as served
from reticent._server import slots
from reticent._server.answers import Answers
from reticent._server.worker import Worker


def test_answering_as_soon_as_the_work_is_done_is_caught(monkeypatch):
    monkeypatch.setattr(Worker, "measure", lambda self, seconds: self.call(Answers.measure))
    monkeypatch.setattr(served, "slot_seconds", lambda seconds: 0)
    monkeypatch.setattr(service, "HEAVY_ROWS", 8000)  # to stand out on a busy machine
    (row,) = suite.run(service.CHECKS[0], suite.QUICK_TRIALS)
    assert row["verdict"] == "violated", row
    assert "the answer took" in row["problem"]
    assert "a request that waited behind it took" in row["problem"]


def test_the_server_never_runs_while_the_worker_does(monkeypatch):
    events = []
    monkeypatch.setattr(slots, "resume", lambda pid: events.append("("))
    monkeypatch.setattr(slots, "pause", lambda pid: events.append(")"))

    async def with_requests():
        turns = asyncio.create_task(slots.take_turns(0, 0.5))
        while not turns.done():
            await asyncio.sleep(0.001)
            events.append("r")

    asyncio.run(with_requests())
    assert "".join(events).count("()r") == "".join(events).count("(") == 3
