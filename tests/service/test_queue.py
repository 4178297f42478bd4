"""Turns and rates."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from reticent._server import limits, queue
from reticent._server.queue import FairQueue, Rates, TooMany


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(queue, "time", found := Clock())
    return found


def served(clock, jobs):
    """The order in which (name, seconds) that arrive together are served; None if refused."""
    turns, order = FairQueue(), []

    async def job(name, seconds):
        try:
            async with turns.turn(name):
                await asyncio.sleep(0)
                clock.now += seconds
                order.append(name)
        except TooMany:
            order.append(None)

    async def all_at_once():
        await asyncio.gather(*(job(*each) for each in jobs))

    asyncio.run(all_at_once())
    return order


def test_heavy_queries_do_not_starve_light_ones(clock):
    order = served(clock, [("H", 10)] * 5 + [("l", 2.6)] * 8)
    assert "".join(order) == "HllllHllllHHH"


def test_requests_that_follow_on_each_other_wait_for_one_heavy_query(clock):
    turns, order = FairQueue(), []

    async def ask(name, seconds, times=1):
        for _ in range(times):
            async with turns.turn(name):
                await asyncio.sleep(0)
                clock.now += seconds
                order.append(name)
            await asyncio.sleep(0)

    async def all_at_once():
        await asyncio.gather(ask("H", 2), ask("H", 2), ask("l", 0.01, times=12))

    asyncio.run(all_at_once())
    assert "".join(order) == f"H{'l' * 9}Hlll"  # each hold counts as 0.2 s


def test_a_full_queue_refuses_at_once_but_lets_a_newcomer_in(clock):
    assert served(clock, [("a", 1)] * 70)[:6] == [None] * 5 + ["a"]
    order = served(clock, [(str(n % 9), 1) for n in range(600)] + [("new", 1)])
    assert (order.count(None), "new" in order) == (600 - 1 - limits.MOST_WAITING, True)


def test_each_name_has_a_rate_of_its_own(clock):
    def allowed(name):
        with suppress(TooMany):
            for made in count():  # noqa: B007
                rates.count(name)
        return made

    rates = Rates()
    assert allowed("a") == allowed("b") == pytest.approx(limits.BURST, abs=1)
    clock.now += 1
    assert allowed("a") == pytest.approx(limits.REQUESTS_A_SECOND, abs=1)
