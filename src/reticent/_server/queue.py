"""Who is served next, and who asks too often."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from reticent._server import limits

_HOLD, _OWED = 0.2, 0.5  # seconds


class TooMany(Exception):
    """The message may be shown."""


class FairQueue:
    """One at a time. Of those who wait, whoever has had the least time goes first."""

    def __init__(self) -> None:
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._used: dict[str, float] = {}
        self._floor, self._busy = 0.0, False
        self._holding: asyncio.TimerHandle | None = None
        self._held_for = ""

    @asynccontextmanager
    async def turn(self, name: str) -> AsyncIterator[None]:
        """The task must not be cancelled."""
        own, everyone = len(self._waiting.get(name, ())), sum(map(len, self._waiting.values()))
        # Whoever has nothing waiting gets in, so that others cannot fill the queue against them.
        if own >= limits.MOST_WAITING_EACH or (own and everyone >= limits.MOST_WAITING):
            raise TooMany("Too many requests are waiting. Try again once some are answered.")
        self._used[name] = max(self._used.get(name, 0), self._floor)  # idle time is not saved up
        if self._holding and name == self._held_for:
            self._used[name] += _HOLD  # or a trickle of requests could hold the others up for long
        if self._busy:
            called = asyncio.get_running_loop().create_future()
            self._waiting.setdefault(name, deque()).append(called)
            if self._holding and self._is_owed(name):
                self._call_next()
            await called
        self._busy, self._floor, start = True, self._used[name], time.monotonic()
        try:
            yield
        finally:
            self._used[name] += time.monotonic() - start
            if self._waiting and name not in self._waiting and self._is_owed(name):
                # Their next request follows on this reply, and should not wait a long turn.
                self._held_for = name
                self._holding = asyncio.get_running_loop().call_later(_HOLD, self._call_next)
            else:
                self._call_next()

    def _is_owed(self, name: str) -> bool:
        others = (self._used[other] for other in self._waiting if other != name)
        return self._used[name] + _OWED < min(others, default=math.inf)

    def _call_next(self) -> None:
        if self._holding:
            self._holding.cancel()
        self._busy, self._holding = bool(self._waiting), None
        if self._waiting:
            name = min(self._waiting, key=self._used.__getitem__)
            called = self._waiting[name].popleft()
            if not self._waiting[name]:
                del self._waiting[name]
            if not called.cancelled():  # as all are when the service stops
                called.set_result(None)


class Rates:
    """A token bucket for each name."""

    def __init__(self) -> None:
        self._full_at: dict[str, float] = {}

    def count(self, name: str) -> None:
        now, rate = time.monotonic(), limits.REQUESTS_A_SECOND
        full_at = max(self._full_at.get(name, now), now) + 1 / rate
        if full_at - now > limits.BURST / rate:
            raise TooMany(f"That is over {rate} requests a second. Slow down.")
        self._full_at[name] = full_at
