"""What an analyst can have done. It runs in the worker, one request at a time.

`measure` alone touches private rows. Every other method works from the policy, the ledger and
noisy values, so what it says and how long it takes are public.
"""

import gc
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from reticent._accounting import Account
from reticent._errors import QueryError
from reticent._ledger import Entry
from reticent._ledger.analysts import ASKER, Analyst
from reticent._noise import random_bytes
from reticent._policy import Policy
from reticent._server import replies
from reticent._server.deadlines import check_after_noise, seconds_allowed
from reticent._server.formats import check_format, plan_view, release_reply
from reticent._server.limits import Limits
from reticent._server.replies import Format, Reply, as_json, refusal
from reticent._server.schema import schema
from reticent._server.served import Served
from reticent._server.slots import slot_seconds
from reticent._server.snapshot import SnapshotRunner
from reticent._tables.engines.duckdb import runs as duckdb_runs
from reticent._tables.engines.inputs import wanted_columns
from reticent._tables.measure.steps import Outcome, take_all_steps
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.request import Options, read_request
from reticent._tables.relation.query import Statement
from reticent._tables.release.published import Release
from reticent._tables.release.queries import Queries
from reticent._tables.release.questions import read_questions
from reticent._tables.release.receipts import FORGETFUL
from reticent._tables.release.table import Table
from reticent._tables.render.answer import Asked
from reticent._tables.render.presentation import Presentation
from reticent._tables.render.wording import amount_text, cost_unit

_LONGEST_ID = 128  # with the analyst's name, it must fit the ledger's
_MOCK = (
    "Warning: these numbers are from simulated rows, and say nothing about the real ones. Nothing "
    "was charged: the cost shown is to a simulated budget."
)


@dataclass
class _Release:
    """One on its way from its plans to the ledger."""

    runner: SnapshotRunner
    queries: Queries
    asked: dict[str, Any]
    id: str
    plans: Sequence[Plan] = ()
    accounts: Mapping[str, Account] = field(default_factory=dict)
    outcomes: Sequence[Outcome] = ()

    def charge(self) -> None:
        self.accounts = self.runner.charge("query", self.asked, self.id, self.plans)

    def measure(self) -> None:
        runner = self.runner
        sources = {table: runner.source(table) for table in wanted_columns(self.plans)}
        with duckdb_runs.read(self.plans, sources, runner.snapshot) as start:
            self.outcomes = [*take_all_steps(start(runner.balances, random_bytes(32).hex()))]

    def shown(self, release: Release, format: Format) -> Reply:
        wanted = self.queries.questions.presentations
        return release_reply(release._presented(Presentation(), wanted), format)


class Answers:
    """Each request comes with the digest of its token, which is looked up afresh."""

    def __init__(self, policy: Policy, limits: Limits) -> None:
        self.served = Served(policy, limits)
        self._pending: _Release | None = None

    def load(self) -> None:
        self.served.load()

    def is_stale(self) -> bool:
        return self.served.is_stale()

    def tokens(self) -> dict[str, str]:
        """Each analyst's name, by the digest of their token."""
        analysts = self.served.runner.ledger.analysts().values()
        return {each.token: each.name for each in analysts if each.token}

    def suspend(self, name: str, reason: str) -> None:
        self.served.runner.ledger.suspend_analyst(name, reason)

    def analyst(self, digest: str) -> Analyst | None:
        analysts = self.served.runner.ledger.analysts().values()
        return next((each for each in analysts if each.token == digest), None)

    def schema(self, analyst: Analyst) -> Reply:
        runner = self.served.runner
        if self.served.fault:
            return replies.UNAVAILABLE
        return as_json(schema(runner.known_policy(), runner.snapshot.lookups, self.served.limits))

    def budget(self, analyst: Analyst) -> Reply:
        who = {"analyst": analyst.name, "state": analyst.state}
        tiers = Table(self.served.runner).budget()
        return as_json(who | {"allowance": analyst.allowance.to_json(), "tiers": tiers})

    def releases(self, analyst: Analyst) -> Reply:
        table, entries = Table(self.served.runner), self.served.runner.ledger.asked_by(analyst.name)
        return as_json(
            [table._entry_json(e) | {"id": _own_id(analyst.name, e.id)} for e in entries]
        )

    def release(self, analyst: Analyst, id: str, part: str | None, format: Format) -> Reply:
        if (entry := self._entry(analyst, id)) is None:
            return refusal(404, f"You have no release with the id {id[:_LONGEST_ID]!r}.")
        release = self._stored(analyst, entry)._part(part)
        check_format(format, several=bool(release.parts))
        return release_reply(release, format)

    def plan(self, analyst: Analyst, body: dict[str, Any], format: Format) -> Reply:
        if self.served.fault:
            return replies.UNAVAILABLE
        runner, sql, margin = self.served.runner, body.pop("sql"), body.pop("margin", None)
        if format == "view" and margin is None:
            stored = self._earlier(analyst, self._asked(analyst, runner, sql, body))
            if stored is not None:
                return as_json({"stored": _own_id(analyst.name, stored.id)})
        planned, plans = Table(runner)._planned(sql, margin, cast(Options, body), analyst.name)
        weighted = body.get("weighted") is not False
        statements = read_questions(sql).parsed(
            plans[0].policy, runner.published, weighted=weighted
        )
        seconds = slot_seconds(self._seconds(runner, statements, plans))
        after = analyst.after(plans[0].paid)
        if format != "view":
            return replace(as_json(planned), headers={"Reticent-Deadline": f"{seconds:g}"})
        cost = analyst.allowance.describe(analyst.cost_of(plans[0].paid))
        left = after.allowance.to_json()["remaining"]
        amounts = {"cost": f"{cost_unit(cost)} {amount_text(cost)}", "left": amount_text(left)}
        return as_json(amounts | {"seconds": seconds, "view": plan_view(planned)})

    def prepare(self, analyst: Analyst, body: dict[str, Any], format: Format) -> Reply | float:
        """The reply, if no private row is needed. Or else the seconds that `measure` may take."""
        if self.served.fault:
            return replies.UNAVAILABLE
        is_mock, sql = body.pop("mock", False), body.pop("sql")
        runner = self.served.mock() if is_mock else self.served.runner
        release = self._asked(analyst, runner, sql, body)
        check_format(format, several=bool(release.queries.questions.names))
        if not is_mock and (stored := self._earlier(analyst, release)):
            return release.shown(self._stored(analyst, stored), format)
        release.plans = runner.plan(release.queries.planner)
        seconds = self._seconds(runner, release.queries.statements, release.plans)
        if is_mock:
            return _mocked(release, format)
        analyst.after(release.plans[0].paid)  # a refusal by `charge` only means planning again
        self._pending = release
        return seconds

    def charge(self) -> None:
        """The rows have passed their check already, and what this does depends on none of them."""
        assert self._pending is not None
        self._pending.charge()

    def measure(self) -> None:
        """All the work that depends on the rows, down to freeing its memory."""
        assert self._pending is not None
        assert self._pending.accounts
        self._pending.measure()
        gc.collect()

    def publish(self, format: Format) -> Reply:
        """Only now, as what is stored can be had from the ledger."""
        (release, self._pending) = self._pending, None
        assert release is not None
        found = release.queries.results(release.outcomes, release.accounts)
        stored = release.runner.store("query", release.asked, release.id, *found)
        return release.shown(_renamed(stored, _own_id(release.asked[ASKER], release.id)), format)

    def _seconds(
        self, runner: SnapshotRunner, statements: Sequence[Statement], plans: Sequence[Plan]
    ) -> float:
        """Refuses what could take too long, before the noise or after it."""
        lookups, limits = runner.snapshot.lookups, self.served.limits
        check_after_noise(statements, limits)
        return seconds_allowed(plans, lookups, limits, runner.dry_run(plans))

    def _asked(
        self, analyst: Analyst, runner: SnapshotRunner, sql: object, options: dict[str, Any]
    ) -> _Release:
        questions, (request, id) = read_questions(sql), read_request(cast(Options, options))
        if id is not None and len(id) > _LONGEST_ID:
            raise QueryError(f"An id has at most {_LONGEST_ID} characters here. Shorten it.")
        asked = questions.to_json() | request.to_json() | {ASKER: analyst.name}
        id = secrets.token_hex(6) if id is None else _ledger_id(analyst.name, id)
        return _Release(runner, Queries(questions, request, runner.published), asked, id)

    def _earlier(self, analyst: Analyst, release: _Release) -> Entry | None:
        """The charge that this repeats: the one with its id or, if none was given, any like it."""
        if (id := _own_id(analyst.name, release.id)) == release.id:
            return self.served.runner.ledger.latest("query", release.asked)
        entry = self._entry(analyst, id)
        if entry is not None and entry.request != release.asked:
            raise QueryError(f"The id {id!r} belongs to another request. Choose another id.")
        return entry

    def _entry(self, analyst: Analyst, id: str) -> Entry | None:
        ids = [_ledger_id(analyst.name, id), *([] if "/" in id else [id])]  # theirs, or else ours
        found = map(self.served.runner.ledger.entry, ids)
        return next((e for e in found if e and e.request.get(ASKER) == analyst.name), None)

    def _stored(self, analyst: Analyst, entry: Entry) -> Release:
        return _renamed(self.served.runner.show(str(entry.id)), _own_id(analyst.name, entry.id))


def _mocked(release: _Release, format: Format) -> Reply:
    del release.asked[ASKER]
    release.charge()
    release.measure()
    tables, receipt = release.queries.results(release.outcomes, release.accounts)
    for each in receipt, *receipt.get("parts", {}).values():
        each["notes"] = [_MOCK, *(note for note in each["notes"] if note != FORGETFUL)]
        each["mock"] = True
    return release.shown(Release("mock", tables, receipt, Asked("query", release.asked)), format)


def _ledger_id(analyst: str, id: str) -> str:
    """An id that an analyst chooses has their name before it, so that each has their own."""
    return f"{analyst}/{id}"


def _own_id(analyst: str, id: str | None) -> str:
    return str(id).removeprefix(_ledger_id(analyst, ""))


def _renamed(release: Release, id: str) -> Release:
    return Release(id, release._tables, release.receipt, release._asked)
