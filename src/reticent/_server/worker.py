"""The process that holds the rows. Unlike a thread, it can be stopped and killed at any moment."""

import asyncio
import ctypes
import gc
import logging
import logging.handlers
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, TypeVar

import pyarrow as pa

from reticent._errors import ReticentError
from reticent._ledger import MEMORY
from reticent._policy import Policy
from reticent._server import slots
from reticent._server.answers import Answers
from reticent._server.limits import Limits
from reticent._sources.connection import one_database, temporary_folder
from reticent._tables.release.table import open as open_table

Found = TypeVar("Found")

_log = logging.getLogger("reticent")
_START = "import sys; from reticent._server.worker import main; main(int(sys.argv[1]))"
_SET_PARENT_DEATH_SIGNAL = 1


class WorkerFailed(Exception):
    """It died, or raised what it should not. The message is private."""


class Worker:
    """The server's end. After a time-out or a failure, kill it."""

    def __init__(self, policy: Policy, limits: Limits) -> None:
        (self._pipe, theirs), self._folder = Pipe(), temporary_folder()
        with theirs:
            # In its own group, Ctrl-C does not reach it.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                process_group=0,
                env=os.environ | {"TMPDIR": self._folder.name},
            )
        self._send((policy, limits))

    async def call(self, job: Callable[..., Found], *args: object) -> Found:
        """Have it run `job(answers, *args)`."""
        self._send((job, args))
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._pipe, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(self._pipe)
        return self._receive()  # type: ignore[no-any-return]

    async def measure(self, seconds: float) -> None:
        """Takes as long whatever happens, and looks at the outcome only then."""
        # Until it is waited for, its id stays its own, even if it dies.
        slots.pause(self._process.pid)
        self._send((Answers.measure, ()))
        await slots.take_turns(self._process.pid, seconds)
        if not self._pipe.poll():
            raise WorkerFailed(f"it was not done in {seconds:.2f} seconds")
        slots.resume(self._process.pid)
        self._receive()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()
        self._folder.cleanup()

    def _send(self, message: object) -> None:
        with suppress(OSError):  # receiving will find it dead
            self._pipe.send(message)

    def _receive(self) -> Any:
        try:
            found, messages = self._pipe.recv()
        except (EOFError, OSError):
            raise WorkerFailed("the process that holds the rows died") from None
        for message in messages:
            _log.warning("%s", message)
        if isinstance(found, Exception):
            raise found
        return found


def main(descriptor: int) -> None:
    if sys.platform == "linux":  # or, with the server killed, it could hold the ledger's lock
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    records = SimpleQueue[logging.LogRecord]()
    _log.addHandler(logging.handlers.QueueHandler(records))
    with suppress(EOFError, OSError), Connection(descriptor) as pipe, one_database():
        answers = Answers(*pipe.recv())
        _warm_up()
        gc.freeze()
        while True:
            job, args = pipe.recv()
            try:
                found = job(answers, *args)
            except ReticentError as error:
                found = error
            except Exception:
                found = WorkerFailed(traceback.format_exc())
            pipe.send((found, [records.get().getMessage() for _ in range(records.qsize())]))


def _warm_up() -> None:
    """Import what a release needs, which would otherwise count against the first deadline."""
    policy: dict[str, Any] = {
        "name": "t",
        "person": "id",
        "ledger": MEMORY,
        "budget": {"epsilon": 1},
    }
    policy |= {"columns": {"g": {"keys": [1]}}}
    table = open_table(policy, data=pa.table({"id": [1], "g": [1]}))
    table.query("SELECT g, COUNT(*) FROM t GROUP BY g", epsilon=1)
