"""From a token and a request to a reply, at the time that was fixed for it. It knows no HTTP."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any

from reticent._errors import BudgetExceeded, QueryError, ReticentError
from reticent._ledger.analysts import token_digest
from reticent._policy import Policy
from reticent._server import limits, replies
from reticent._server.answers import Answers
from reticent._server.limits import Limits
from reticent._server.queue import FairQueue, Rates, TooMany
from reticent._server.replies import Format, Reply, refusal
from reticent._server.slots import rounded_up, slot_seconds
from reticent._server.worker import Worker, WorkerFailed

Job = Callable[..., Any]
"""A method of `Answers` whose first argument is the analyst."""

_log = logging.getLogger("reticent")
_NOBODY = ""  # whose turns and rate unknown tokens use
_TOO_SLOW = refusal(400, "That takes too long to plan or to try. Nothing was charged. Simplify it.")


class Service:
    def __init__(self, policy: Policy, table_limits: Limits) -> None:
        self._policy, self._limits = policy, table_limits
        self._queue, self._rates = FairQueue(), Rates()
        self._worker: Worker | None = None
        self._names: dict[str, str] = {}
        """By the token's digest, to queue by. The worker has the last word."""
        self._looking: asyncio.Task[Reply | None] | None = None
        self._to_suspend: dict[str, str] = {}
        self._tasks = set[asyncio.Task[Any]]()

    async def ready(self) -> Worker:
        """The worker, with the tables as they now are."""
        if self._worker is None:
            self._worker = Worker(self._policy, self._limits)
        for name, reason in [*self._to_suspend.items()]:  # nothing goes on until it is recorded
            await self._worker.call(Answers.suspend, name, reason)
            del self._to_suspend[name]
        if await self._worker.call(Answers.is_stale):
            await self._worker.call(Answers.load)
        return self._worker

    def close(self) -> None:
        if self._worker is not None:
            self._worker.kill()
            self._worker = None

    async def admit(self, token: str) -> Reply | None:
        """The refusal, if the token is unknown or is used too often."""
        digest = token_digest(token)
        try:
            self._rates.count(self._names.get(digest, _NOBODY))
        except TooMany as error:
            return refusal(429, str(error))
        if token.startswith("rt_") and digest not in self._names:  # its owner may be new
            self._looking = self._looking or self._begun(self._in_turn(_NOBODY, self._look_up))
            if failed := await asyncio.shield(self._looking):
                self._looking = None
                return failed
        return None if digest in self._names else replies.BAD_TOKEN

    async def ask(self, token: str, job: Job, *args: object) -> Reply:
        """For a job that touches no private row."""
        return await self._for(token, lambda worker: self._public(worker, token, job, *args))

    async def query(self, token: str, body: dict[str, Any], format: Format) -> Reply:
        return await self._for(token, lambda worker: self._query(worker, token, body, format))

    async def _for(self, token: str, work: Callable[[Worker], Awaitable[Reply]]) -> Reply:
        if (name := self._names.get(token_digest(token))) is None:
            return replies.BAD_TOKEN
        # It goes on if the connection is lost, so that asking again finds the answer.
        reply = await asyncio.shield(self._begun(self._in_turn(name, work)))
        assert reply is not None
        return reply

    def _begun(self, work: Coroutine[Any, Any, Reply | None]) -> asyncio.Task[Reply | None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _in_turn(
        self, name: str, work: Callable[[Worker], Awaitable[Reply | None]]
    ) -> Reply | None:
        """Only the errors of a request, which come from public facts, keep their words."""
        try:
            async with self._queue.turn(name):
                try:
                    worker = await self.ready()
                    try:
                        return await work(worker)
                    except (QueryError, BudgetExceeded) as error:
                        return refusal(400 if isinstance(error, QueryError) else 403, str(error))
                except ReticentError as error:
                    _log.warning("Unavailable: %s", error)
                    return replies.UNAVAILABLE
                except (TimeoutError, WorkerFailed) as error:
                    self.close()
                    _log.warning("A request of %r failed: %s", name, str(error) or "it timed out")
                    return _TOO_SLOW if isinstance(error, TimeoutError) else replies.FAILED
        except TooMany as error:
            return refusal(429, str(error))

    async def _look_up(self, worker: Worker) -> None:
        self._looking = None  # a token that comes from now on may be newer than what is read
        self._names = await worker.call(Answers.tokens)

    async def _public(self, worker: Worker, token: str, job: Job, *args: object) -> Any:
        async with asyncio.timeout(limits.MOST_PLANNING_SECONDS * self._limits.slower):
            return await worker.call(_as_analyst, token_digest(token), job, *args)

    async def _query(
        self, worker: Worker, token: str, body: dict[str, Any], format: Format
    ) -> Reply:
        while True:
            seconds = await self._public(worker, token, Answers.prepare, body, format)
            if isinstance(seconds, Reply):
                return seconds
            try:
                await worker.call(Answers.charge)
                break
            except BudgetExceeded:  # another program spent first, so plan with what is left
                continue
        leaves, name = time.monotonic() + slot_seconds(seconds), self._names[token_digest(token)]
        try:
            await worker.measure(seconds)
        except (ReticentError, WorkerFailed) as error:
            return await self._withhold(name, str(error))
        try:
            async with asyncio.timeout(2 * self._limits.longest_wait * self._limits.slower):
                reply = await worker.call(Answers.publish, format)
        except (TimeoutError, WorkerFailed) as error:
            return await self._withhold(name, str(error) or "its intervals took too long")
        await asyncio.sleep(leaves - time.monotonic())
        return replace(reply, headers={"Reticent-Deadline": f"{slot_seconds(seconds):g}"})

    async def _withhold(self, name: str, cause: str) -> Reply:
        """That it failed may be a fact about a person, so the analyst gets no second such fact."""
        with rounded_up(2):  # as it takes longer to end a process that holds more
            self.close()
        self._to_suspend[name] = "a deadline was missed"
        _log.warning(
            "(private) An answer to %r is withheld, and they are suspended: %s. If the machine "
            "was busy, serve with --slower 2. `reticent history` has their query, and `reticent "
            "analysts add` lets them back in.",
            name,
            cause,
        )
        await self.ready()
        return replies.WITHHELD


def _as_analyst(answers: Answers, digest: str, job: Job, *args: object) -> Any:
    analyst = answers.analyst(digest)
    return replies.BAD_TOKEN if analyst is None else job(answers, analyst, *args)
