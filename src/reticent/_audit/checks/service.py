"""Whether an analyst can time a person who is expensive to process, in the real service."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reticent._accounting import Cost
from reticent._audit.bounds import FALSE_ALARM, Floats
from reticent._audit.findings import Check, Finding
from reticent._policy import read_policy
from reticent._server.answers import Answers
from reticent._server.limits import Limits
from reticent._server.service import Service
from reticent._sources.connection import temporary_folder

HEAVY_ROWS = 4000
_PEOPLE, _TEXT = 50, "\N{GREEK CAPITAL LETTER OMEGA}" * 1000
_SQL = "SELECT COUNT(*) FROM t WHERE LOWER(note) <> UPPER(note)"

_TRIALS = 17  # of each neighbour: about the fewest that can be told apart at FALSE_ALARM
_TOLERANCE = 0.02  # seconds
_TIMED = "the answer", "a request that waited behind it", "the server's longest pause"


def timing(name: str, trials: int) -> Iterator[Finding]:
    """The neighbours take their trials in a random order, so a busy machine favours neither."""
    with temporary_folder() as folder:
        light, heavy = asyncio.run(_both(Path(folder)))
    problems = [
        f"{what} took {abs(np.median(a) - np.median(b)):.3f} s longer on one neighbour"
        for what, a, b in zip(_TIMED, light.T, heavy.T, strict=True)
        if _is_later(a, b) or _is_later(b, a)
    ]
    if min(light[:, 0].min(), heavy[:, 0].min()) < 0:
        problems.append("an answer left before its deadline")
    event = f"{_TRIALS} timings on each, to {_TOLERANCE * 1000:g} ms"
    yield Finding(name, 0, 0, 0, event, problem="; ".join(problems) or None)


def _is_later(first: Floats, second: Floats) -> bool:
    from scipy.stats import mannwhitneyu

    found = mannwhitneyu(first - _TOLERANCE, second, alternative="greater", method="exact")
    return bool(found.pvalue < FALSE_ALARM / (2 * len(_TIMED)))


async def _both(folder: Path) -> list[Floats]:
    with ExitStack() as stack:
        services = [
            stack.enter_context(closing(_service(folder, heavy))) for heavy in (0, HEAVY_ROWS)
        ]
        tokens = await asyncio.gather(*map(_signed_in, services))
        order = [0, 1] * _TRIALS
        secrets.SystemRandom().shuffle(order)
        times = np.array([await _trial(services[at], tokens[at]) for at in order])
    return [times[np.equal(order, at)] for at in (0, 1)]


def _service(folder: Path, heavy: int) -> Service:
    rows = {"id": [*range(1, _PEOPLE + 1)] + [0] * heavy, "note": ["a"] * _PEOPLE + [_TEXT] * heavy}
    pq.write_table(pa.table(rows), source := folder / f"{heavy}.parquet")
    policy = {"name": "t", "source": source, "person": "id", "ledger": ":memory:"}
    policy |= {"budget": {"epsilon": 100}, "limits": {"max_rows": 1}}
    limits = Limits(most_rows=_PEOPLE + HEAVY_ROWS, longest_text=len(_TEXT.encode()))
    return Service(read_policy(policy | {"columns": {"note": {"type": "text"}}}), limits)


async def _signed_in(service: Service) -> str:
    token = await (await service.ready()).call(_add_analyst)
    await service.admit(token)
    return token


def _add_analyst(answers: Answers) -> str:
    return answers.served.runner.ledger.add_analyst("auditor", Cost(Fraction(100), Fraction(0)))


async def _trial(service: Service, token: str) -> list[float]:
    """The three times of `_TIMED`, the first two from the deadline that was announced."""

    async def second() -> float:
        await service.ask(token, Answers.budget)
        return time.monotonic()

    start, body = time.monotonic(), {"sql": _SQL, "epsilon": 1, "id": secrets.token_hex(6)}
    asked = asyncio.create_task(service.query(token, body, "json"))
    behind, ticks = asyncio.create_task(second()), [start]
    while not asked.done():
        await asyncio.wait([asked], timeout=0.005)
        ticks.append(time.monotonic())
    if (reply := asked.result()).status != 200:
        raise RuntimeError(f"the service gave status {reply.status}")
    due = start + float(reply.headers["Reticent-Deadline"])
    return [ticks[-1] - due, await behind - due, np.diff(ticks).max()]


CHECKS = [Check("service/timing", timing)]
