"""`reticent.census`: from a request to a stored release, by way of the table's runner."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, cast, overload

import pyarrow as pa

from reticent._accounting import Account, after_paying
from reticent._census.geography import find_table, read_geography
from reticent._census.measuring import measure
from reticent._census.planning import Census, plan_census
from reticent._census.question import Question, counting_query, read_question
from reticent._census.results import census_receipt, census_table
from reticent._errors import QueryError, suggest
from reticent._policy import Policy
from reticent._tables.engines.runs import Run
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.receipt import Receipt
from reticent._tables.plan.request import Number, Request, TierOptions, read_request
from reticent._tables.release.published import Release
from reticent._tables.release.receipts import may_be_missing
from reticent._tables.release.runner import ReleaseRunner
from reticent._tables.release.table import Table

_log = logging.getLogger("reticent")


class Options(TierOptions, total=False):
    """The keywords of `census`. docs/guides/census.md describes each."""

    by: str | Sequence[str]
    where: str | None
    geography: str | None
    exact: str | None
    weights: Mapping[str, Number] | None


class Job:
    """Keeps the plan that was charged, for the answer to use."""

    census: Census

    def __init__(self, runner: ReleaseRunner, question: Question, request: Request) -> None:
        self._runner, self._question, self._request = runner, question, request

    def planner(self, policy: Policy, accounts: Mapping[str, Account]) -> list[Plan]:
        question = self._question
        table = find_table(policy, question.levels, question.geography)
        geography = read_geography(policy, table, question.levels, self._runner.source(table))
        query = counting_query(question, policy, table, geography)
        self.census = plan_census(policy, question, geography, query, self._request, accounts)
        return [self.census.counting]

    def answer(
        self, runs: Sequence[Run], accounts: Mapping[str, Account]
    ) -> tuple[list[pa.Table], Receipt]:
        (run,), census = runs, self.census
        policy = run.plan.policy
        if policy.reading.warnings:
            self._warn_of_unlisted(run)
        missing = policy.budget.individual and may_be_missing(accounts)
        table = census_table(census, measure(census, run), missing)
        return [table], census_receipt(census, accounts)

    def _warn_of_unlisted(self, run: Run) -> None:
        """NULL stands for all in a census, so these rows have no place in it."""
        areas = "areas", "Check that both tables write the codes alike, with any leading zeros."
        keys = "keys", "To keep them, give them a key with COALESCE or CASE."
        for at, group in enumerate(run.plan.query.groups):
            if rows := run.unlisted(at):
                _log.warning(
                    "(private) %s whose %r is blank or not among the listed %s: in no count. %s",
                    f"{rows:,} row{'s' * (rows != 1)}",
                    group.name,
                    *(keys if at else areas),
                )


@overload
def census(
    table: Table,
    levels: str | Sequence[str],
    *,
    plan: Literal[False] = False,
    **options: Unpack[Options],
) -> Release: ...
@overload
def census(
    table: Table, levels: str | Sequence[str], *, plan: Literal[True], **options: Unpack[Options]
) -> Receipt: ...
def census(
    table: Table, levels: str | Sequence[str], *, plan: bool = False, **options: Unpack[Options]
) -> Release | Receipt:
    """Charge the ledger, then count rows in nested areas, crossed with the attributes in `by`.

    `levels` are columns of a public table in the policy, from the largest areas down. The counts
    are non-negative integers that add up at every level. The promise is that of `Table.query`,
    except for the totals that `exact` asks for, which have no privacy at all.

    With `plan=True`, returns the receipt that the release would have: it reads no private row and
    is free.
    """
    if not isinstance(table, Table):
        raise QueryError("census needs an opened table. Pass reticent.open(POLICY).")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - Options.__annotations__.keys():
        raise QueryError(f"Unknown option {name!r}. {suggest(name, Options.__annotations__)}")
    rest = (given.pop(name, None) for name in ("where", "geography", "exact", "weights"))
    question = read_question(levels, given.pop("by", ()), *rest)
    request, id = read_request(cast(TierOptions, {"noise": "gaussian"} | given), TierOptions)
    runner = table._runner
    job = Job(runner, question, request)
    if not plan:
        asked = question.to_json() | request.to_json()
        return runner.publish("census", asked, id, job.planner, job.answer, request.engine)
    (planned,) = runner.plan(job.planner, request.engine)
    return census_receipt(job.census, after_paying(runner.ledger.accounts(), planned.paid))
