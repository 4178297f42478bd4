"""Letting the worker read rows for a fixed time, in a way that no request can observe.

A busy worker would slow down whatever ran beside it. So the two take turns on a fixed schedule:
while the worker runs, the server does nothing, and while the server runs, the worker is stopped.
The schedule is kept to its end, however early the work is done (Haeberlen et al., 2011).
"""

import asyncio
import math
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PERIOD, _WORKING, _SETTLING = 0.25, 0.21, 0.015


def slot_seconds(work: float) -> float:
    """How long it takes to give the worker that many seconds, with one more period to publish."""
    return (_turns(work) + 1) * _PERIOD


def _turns(work: float) -> int:
    return math.ceil(work / _WORKING)


async def take_turns(pid: int, work: float) -> None:
    """Leaves the process stopped. A flood of requests puts a turn off, and never shortens it."""
    start = time.monotonic()
    for turn in range(1, _turns(work) + 1):
        began = time.monotonic()
        resume(pid)
        _block_until(began + _WORKING)
        pause(pid)
        _block_until(began + _WORKING + _SETTLING)
        await asyncio.sleep(max(start + turn * _PERIOD - time.monotonic(), 0.005))


@contextmanager
def rounded_up(least: float) -> Iterator[None]:
    """For work whose length no plan bounds: it ends after a power of two of seconds."""
    start = time.monotonic()
    yield
    _block_until(start + 2 ** math.ceil(math.log2(max(time.monotonic() - start, least))))


def pause(pid: int) -> None:
    with suppress(ProcessLookupError):  # that it died must not show before the deadline
        os.kill(pid, signal.SIGSTOP)


def resume(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGCONT)


def _block_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))
