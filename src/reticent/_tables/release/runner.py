"""The one way from rows to a release: plan, check the source, charge, answer, store."""

import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar, cast

import pyarrow as pa

from reticent._accounting import FREE, Account, Cost
from reticent._errors import BudgetExceeded, DataError, PolicyError, QueryError, suggest, summary
from reticent._ledger.balances import Balances
from reticent._ledger.id_locks import id_lock
from reticent._ledger.rows import RECOVERED
from reticent._noise import random_bytes
from reticent._policy import Policy, source_of
from reticent._policy.ledgers import open_ledger
from reticent._sources import FrameSource, Source
from reticent._sources.connection import one_database
from reticent._sources.postgres import one_snapshot
from reticent._tables.checking.before_charge import Check
from reticent._tables.engines.debits import check_payable
from reticent._tables.engines.duckdb import runs as duckdb_runs
from reticent._tables.engines.inputs import wanted_columns
from reticent._tables.engines.lookups import read_lookup
from reticent._tables.engines.runs import Engine, Run
from reticent._tables.engines.spark.frames import SparkFrame, is_spark_frame
from reticent._tables.measure.steps import Outcome, dry_run, take_steps
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.receipt import Findings, Receipt, with_findings
from reticent._tables.plan.request import read_id
from reticent._tables.relation.query import Lookup
from reticent._tables.release.bought_bounds import with_bought_bounds
from reticent._tables.release.by_tier import sizes_for_planning
from reticent._tables.release.ownership import hold_to_owners
from reticent._tables.release.published import Release, from_bytes, to_bytes
from reticent._tables.release.receipts import may_be_missing, receipt
from reticent._tables.render.answer import Asked

_log = logging.getLogger("reticent")
_RELEASES = {"query", "sizes", "bias", "bounds", "census"}
_KEPT_DRY_RUNS = 16

Found = TypeVar("Found")
Planner = Callable[[Policy, Mapping[str, Account]], Sequence[Plan]]
"""From public facts to the plans of one release, each with the whole release's charge."""
Opener = Callable[[str], Source]
"""From a table's name."""
Answerer = Callable[[Sequence[Run], Mapping[str, Account]], tuple[list[pa.Table], Receipt]]
"""From the paid-for runs, and the accounts after paying, to the tables and the receipt."""
Finisher = Callable[[Outcome, bool], tuple[pa.Table, Findings]]
"""From an outcome, and whether people may be missing, to the rows and more for the receipt."""


def answering(finish: Finisher) -> Answerer:
    """The answer to one measurement: its steps, and then `finish`."""

    def answer(
        runs: Sequence[Run], accounts: Mapping[str, Account]
    ) -> tuple[list[pa.Table], Receipt]:
        missing = runs[0].plan.policy.budget.individual and may_be_missing(accounts)
        (outcome,) = map(take_steps, runs)
        (table, found), usual = finish(outcome, missing), receipt(outcome.plan, accounts)
        return [table], with_findings(usual, found)

    return answer


class ReleaseRunner:
    def __init__(self, policy: Policy, data: Any) -> None:
        self.policy, self._frames = policy, _frames(policy, data)
        self._checked_frames = set[str]()
        self._dry_runs = deque[tuple[Sequence[Plan], float]](maxlen=_KEPT_DRY_RUNS)
        self.ledger = open_ledger(policy)
        self.balances = (
            Balances(self.ledger, policy.spark_folder) if policy.budget.individual else None
        )

    def publish(
        self,
        kind: str,
        asked: dict[str, Any],
        id: str | None,
        planner: Planner,
        answer: Answerer,
        engine: str | None = None,
    ) -> Release:
        turn, id = id_lock(self.ledger, id), id or secrets.token_hex(6)
        try:
            with turn, one_database() as start, one_snapshot():
                start(self.policy.memory_gb)  # while the SQL is parsed
                return self._publish(kind, asked, id, planner, answer, engine)
        except KeyboardInterrupt:
            _log.warning("Stopped. %s", self._fate(id))
            raise

    def _fate(self, id: str) -> str:
        """Only the ledger knows for sure, as Ctrl-C can come in the middle of a commit."""
        if (entry := self.ledger.entry(id)) is None:
            return "Nothing was charged."
        paid = summary([f"{name} paid {cost}" for name, cost in entry.paid.items() if cost != FREE])
        if entry.answered:
            return f"Release {id!r} was charged and is stored ({paid}). `reticent show` prints it."
        return f"Release {id!r} was charged and has no answer ({paid})."

    def _publish(
        self,
        kind: str,
        asked: dict[str, Any],
        id: str,
        planner: Planner,
        answer: Answerer,
        engine: str | None,
    ) -> Release:
        if entry := self.ledger.entry(id):
            if entry.kind != RECOVERED and (entry.kind, entry.request) != (kind, asked):
                raise QueryError(f"The id {id!r} belongs to another request. Choose another id.")
            return self.show(id)
        return self.store(kind, asked, id, *self.run(kind, asked, id, planner, answer, engine))

    def run(
        self,
        kind: str,
        asked: dict[str, Any],
        id: str,
        planner: Planner,
        answer: Callable[[Sequence[Run], Mapping[str, Account]], Found],
        engine: str | None,
    ) -> Found:
        """Plan, check the sources, charge, and only then give the rows to `answer`."""
        source = cache(self.source)  # so that a workbook is parsed once
        while True:
            plans = self.plan(planner, engine, source)
            sources = {table: source(table) for table in wanted_columns(plans)}
            with suppress(BudgetExceeded):  # another process spent first, so plan with what is left
                return self._answer(kind, asked, id, plans, sources, answer, engine)

    def store(
        self,
        kind: str,
        asked: dict[str, Any],
        id: str,
        tables: list[pa.Table],
        its_receipt: Receipt,
    ) -> Release:
        try:
            self.ledger.store_answer(id, its_receipt, to_bytes(tables))
        except PolicyError as error:  # it is paid for, so withholding it would protect nobody
            _log.warning("Keep this answer: it was not stored. %s", error)
        return Release(id, tables, its_receipt, Asked(kind, asked))

    def _answer(
        self,
        kind: str,
        asked: dict[str, Any],
        id: str,
        plans: Sequence[Plan],
        sources: Mapping[str, Source],
        answer: Callable[[Sequence[Run], Mapping[str, Account]], Found],
        engine: str | None,
    ) -> Found:
        after: dict[str, Account] = {}
        check, secret = Check(self.policy, self._checked_frames), random_bytes(32).hex()
        try:
            with _engine(self._on_spark(engine)).read(plans, sources, check) as start:
                check.confirm()
                after.update(self.charge(kind, asked, id, plans))
                found = answer(start(self.balances, secret), after)
            check.confirm()
        except (DataError, PolicyError) as error:
            if not after:
                raise
            raise type(error)(f"{error} Release {id!r} was charged and has no answer.") from None
        return found

    def charge(
        self, kind: str, asked: dict[str, Any], id: str, plans: Sequence[Plan]
    ) -> dict[str, Account]:
        """Returns the accounts after paying."""
        hold_to_owners(self.ledger, self.policy, wanted_columns(plans), record=True)
        return self.ledger.charge(kind, asked, plans[0].paid, id)[1]

    def plan(
        self, planner: Planner, engine: str | None = None, source: Opener | None = None
    ) -> Sequence[Plan]:
        """Everything that can be checked without a row, so that a fault costs no budget."""
        source = source or self.source
        accounts = self.ledger.accounts()
        if self.balances:  # no offer may depend on a balance, so each is held to a whole budget
            accounts = {name: replace(account, spent=FREE) for name, account in accounts.items()}
        plans = planner(self.known_policy(), accounts)
        read = _columns_read(plans)
        for table, names in read.items():
            source(table).check(names)
        self.dry_run(plans)
        hold_to_owners(self.ledger, self.policy, read, record=False)
        if self.balances:
            check_payable(plans[0], self.balances)
        if self._on_spark(engine):
            from reticent._tables.engines.spark.runs import check  # slow to load

            sources = {table: source(table) for table in read}
            check(plans, sources, self.balances, dry_run)
        else:
            self._check_balances()
        return plans

    def dry_run(self, plans: Sequence[Plan]) -> float:
        """Returns the seconds that it took. It reads no row, so plans that passed would again."""
        for passed, seconds in self._dry_runs:
            if passed == plans:
                return seconds
        start = time.monotonic()
        blanks = {table: blank(names) for table, names in _columns_read(plans).items()}
        with duckdb_runs.started_both_ways(plans, blanks) as runs:
            for run in runs:
                dry_run(run)
        self._dry_runs.append((plans, seconds := time.monotonic() - start))
        return seconds

    def _check_balances(self) -> None:
        if self.balances:
            self.balances.read()

    def _on_spark(self, engine: str | None) -> bool:
        given = any(isinstance(frame, SparkFrame) for frame in self._frames.values())
        if given and engine == "duckdb":
            raise QueryError("A Spark DataFrame is read by Spark alone. Leave `engine` out.")
        return given or engine == "spark"

    def look_up(self, person: str) -> tuple[Cost, str | None]:
        """What one person has spent, and their tier in the source now. Private."""
        assert self.balances is not None
        source = self.source()
        engine = _engine(isinstance(source, SparkFrame) or self.balances.are_remote())
        spent, tier = engine.look_up(self.policy, source, self.balances, person)
        if tier is None or (account := self.balances.accounts()[tier]).limit.infinite:
            return spent, tier
        return spent + account.room.less(account.remaining), tier  # with any debits that were lost

    def show(self, id: str) -> Release:
        entry = self.ledger.entry(read_id(id))
        if entry is not None and entry.kind == RECOVERED:
            raise QueryError(
                f"The answer {id!r} was lost with a ledger, and only its cost was recovered. A "
                "second try must be paid for, under another id."
            )
        if entry is None or entry.kind not in _RELEASES:
            raise QueryError(f"No release has the id {id!r}. `reticent history POLICY` lists them.")
        stored_receipt, body = self.ledger.answer(id)
        try:
            return Release(
                id,
                from_bytes(body),
                cast(Receipt, stored_receipt),
                Asked(entry.kind, entry.request),
            )
        except (pa.ArrowException, OSError):
            raise PolicyError(f"The stored answer {id!r} is damaged. Look in a backup.") from None

    def known_policy(self) -> Policy:
        """The policy with what was bought since: bounds, and the latest sizes of these tiers."""
        policy = with_bought_bounds(self.policy, map(self.show, self.ledger.answered("bounds")))
        budget, id = policy.budget, next(iter(self.ledger.answered("sizes")), None)
        if id is None or (bought := self.show(id)).receipt["paid"].keys() != budget.limits.keys():
            return policy
        people = {**(budget.people or {}), **sizes_for_planning(bought.to_arrow())}
        return replace(policy, budget=replace(budget, people=people, sizes_from=id))

    def published(self, table: str) -> Lookup:
        source = self.source(table)
        whole = source.collected() if isinstance(source, SparkFrame) else source
        return read_lookup(self.policy, table, whole)

    def source(self, table: str | None = None) -> Source:
        """The rows of the policy's own table, or of one that it may be joined to."""
        table = table or self.policy.name
        if table in self._frames:
            return self._frames[table]
        return source_of(self.policy, table=table)


def _engine(spark: bool) -> Engine:
    if not spark:
        return duckdb_runs
    from reticent._tables.engines.spark import runs  # slow to load

    return runs


def _columns_read(plans: Sequence[Plan]) -> dict[str, list[str]]:
    return {
        table: list(dict.fromkeys(name for name, _ in wanted.values()))
        for table, wanted in wanted_columns(plans).items()
    }


def blank(names: Iterable[str]) -> Source:
    """A table with these columns and no rows."""
    return FrameSource(pa.table({name: pa.array([], pa.int64()) for name in names}))


def _frames(policy: Policy, data: Any) -> dict[str, Source]:
    if data is None:
        return {}
    frames, known = data if isinstance(data, dict) else {policy.name: data}, [*policy.tables]
    for name in frames.keys() - {policy.name, *known}:
        raise DataError(
            f"data must be a frame, or a dict of frames by table name, and there is no table "
            f"{name!r}. {suggest(str(name), [policy.name, *known])}"
        )
    return {
        name: SparkFrame(frame, policy.tables.get(name, policy).reading)
        if is_spark_frame(frame)
        else source_of(policy, frame, name)
        for name, frame in frames.items()
    }
