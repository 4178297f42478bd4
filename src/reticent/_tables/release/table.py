"""What a custodian can ask of a table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from reticent._accounting import Account, after_paying
from reticent._errors import QueryError
from reticent._ledger import Entry
from reticent._ledger.analysts import ASKER
from reticent._policy import Policy, read_policy
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.options import SynthOptions, read_id
from reticent._tables.plan.planning import make_plans
from reticent._tables.plan.receipt import Receipt
from reticent._tables.plan.request import (
    Options,
    Payment,
    TierOptions,
    read_person,
    read_request,
)
from reticent._tables.release.bought_bounds import bounds_query, bounds_result
from reticent._tables.release.by_tier import bias_bands, bias_result, plan_by_tier, sizes_result
from reticent._tables.release.earlier_limits import earlier_limits
from reticent._tables.release.forecasts import Target, forecast, least_request, without_budget
from reticent._tables.release.published import Release
from reticent._tables.release.queries import Queries
from reticent._tables.release.questions import read_questions
from reticent._tables.release.runner import ReleaseRunner, answering
from reticent._tables.render.presentation import Presentation
from reticent._tables.sql.parse import parse, quoted

if TYPE_CHECKING:
    from reticent._synth.release import SyntheticRelease

Names = str | Sequence[str]


def open(policy: str | os.PathLike[str] | Mapping[str, Any], *, data: Any = None) -> "Table":
    """Open a table from its policy: a TOML file, or a mapping with the same keys.

    `data` is a pandas, Polars, Arrow or Spark frame to use in place of the policy's `source`, or a
    dict of such frames by table name. No private row is read until a query is paid for.
    """
    return Table(ReleaseRunner(read_policy(policy), data))


class Table:
    """What `reticent.open` returns."""

    def __init__(self, runner: ReleaseRunner) -> None:
        self._policy, self._runner = runner.policy, runner
        self._ledger, self._balances = self._runner.ledger, self._runner.balances

    def query(self, sql: str | Mapping[str, Any], **options: Unpack[Options]) -> Release:
        """Charge the ledger, then answer. Give `epsilon` or `share`.

        For each person, this and all earlier releases together are DP at that person's lifetime
        budget, against adding or removing all of their rows. A repeated `id` returns the stored
        release free. Once the charge is made there is no refund, even if reading the rows fails.

        A mapping from names to SQL, or to {"sql": ..., "weight": ...}, is charged as one release,
        whose `parts` hold the answers.
        """
        questions, (request, id) = read_questions(sql), read_request(options)
        queries = Queries(questions, request, self._runner.published)
        asked = questions.to_json() | request.to_json()
        return self._runner.publish(
            "query", asked, id, queries.planner, queries.answer, request.engine
        )._presented(Presentation(), questions.presentations)

    def plan(
        self,
        sql: str | Mapping[str, Any],
        *,
        margin: Target | None = None,
        **options: Unpack[Options],
    ) -> Receipt:
        """The receipt that `query` would give, plus expected `errors`. Reads no rows; is free.

        With `margin`, a 95% margin for every column or a mapping of some by name, the budget is
        worked out instead of given: it is under "needs".
        """
        return self._planned(sql, margin, options)[0]

    def _planned(
        self,
        sql: str | Mapping[str, Any],
        margin: Target | None,
        options: Options,
        analyst: str | None = None,
    ) -> tuple[Receipt, Sequence[Plan]]:
        questions, needs, policy = read_questions(sql), None, self._runner.known_policy()
        request, _ = read_request(options if margin is None else without_budget(options))
        queries = Queries(questions, request, self._runner.published)
        earlier = cache(lambda: earlier_limits(self._ledger, policy, queries.published, analyst))
        if margin is not None:
            accounts = self._ledger.accounts()
            queries.request, needs = least_request(policy, queries, margin, accounts, earlier)
        plans = self._runner.plan(queries.planner, request.engine)
        after = after_paying(self._ledger.accounts(), plans[0].paid)
        planned = forecast(queries, plans, after, earlier)
        return planned if needs is None else planned | {"needs": needs}, plans

    @overload
    def synthesize(
        self,
        columns: Names | None = None,
        *,
        rows: int | None = None,
        focus: Sequence[Names] | None = None,
        plan: Literal[False] = False,
        **options: Unpack[SynthOptions],
    ) -> "SyntheticRelease": ...
    @overload
    def synthesize(
        self,
        columns: Names | None = None,
        *,
        rows: int | None = None,
        focus: Sequence[Names] | None = None,
        plan: Literal[True],
        **options: Unpack[SynthOptions],
    ) -> Receipt: ...
    def synthesize(
        self,
        columns: Names | None = None,
        *,
        rows: int | None = None,
        focus: Sequence[Names] | None = None,
        plan: bool = False,
        **options: Unpack[SynthOptions],
    ) -> Release | Receipt:
        """Charge the ledger, then draw a synthetic copy of these columns, by default of all.

        The promise is that of `query`. `focus` lists the columns, or pairs, that matter most. With
        `plan=True`, returns the receipt that it would have, free. With an `id` and no budget,
        returns that stored release, free, with any number of `rows`.
        """
        from reticent._synth.publish import synthesize  # a client of this package

        return synthesize(self._runner, columns, focus, rows, options, plan=plan)

    def bounds(self, column: str, **options: Unpack[TierOptions]) -> Release:
        """Buy bounds for a column of numbers that declares none. Later queries use them."""
        request, id = read_request(options, TierOptions)
        column = str(column)

        def planner(policy: Policy, accounts: Mapping[str, Account]) -> list[Plan]:
            query, each = bounds_query(self._policy, column, request)
            return [replace(p, layered=False) for p in make_plans(policy, [query], each, accounts)]

        asked = {"column": column, **request.to_json()}
        return self._runner.publish(
            "bounds", asked, id, planner, answering(bounds_result), request.engine
        )

    def sizes(self, **options: Unpack[Payment]) -> Release:
        """Buy an estimate of each tier's size. Later releases are planned with it."""
        request, id = read_request(options, Payment)
        person = self._policy.person
        counted = "*" if person is None else f"DISTINCT {quoted(person)}"

        def planner(policy: Policy, accounts: Mapping[str, Account]) -> list[Plan]:
            query = parse(
                f"SELECT COUNT({counted}) FROM {quoted(policy.name)}", policy, weighted=False
            ).query
            bands = [[name] for name in accounts]
            return [plan_by_tier(policy, query, request, accounts, bands, everyone=False)]

        return self._runner.publish(
            "sizes", request.to_json(), id, planner, answering(sizes_result), request.engine
        )

    def bias(
        self, column: str, *, cut_off: str | None = None, **options: Unpack[Payment]
    ) -> Release:
        """Pay to learn whether the tiers differ in a column. The finding is `receipt["bias"]`.

        `cut_off` names a tier: those below it are then compared, together, with the rest.
        """
        request, id = read_request(options, Payment)
        column, cut_off = str(column), None if cut_off is None else str(cut_off)

        def planner(policy: Policy, accounts: Mapping[str, Account]) -> list[Plan]:
            query = parse(
                f"SELECT AVG({quoted(column)}) FROM {quoted(policy.name)}", policy, weighted=False
            ).query
            bands = bias_bands(policy, cut_off)
            return [plan_by_tier(policy, query, request, accounts, bands, everyone=True)]

        asked = {"column": column, "cut_off": cut_off, **request.to_json()}
        return self._runner.publish(
            "bias", asked, id, planner, answering(bias_result), request.engine
        )

    def budget(self) -> dict[str, dict[str, Any]]:
        """Each tier's `limit`, `spent` and `remaining`.

        Under individual accounting, `spent` is the sum of all releases and `remaining` is None.
        """
        hidden = {"remaining": None} if self._balances else {}
        return {
            name: account.to_json() | hidden for name, account in self._ledger.accounts().items()
        }

    def balance(self, person: str | int) -> dict[str, Any]:
        """One person's `tier`, `limit`, `spent` and `remaining`, under individual accounting.

        Private: it is for that person alone, and shows whether they are in the table.
        """
        if self._balances is None:
            raise QueryError(
                'People have balances of their own only under accounting = "individual". Here '
                "each has spent what their tier has: see `reticent budget POLICY`."
            )
        spent, tier = self._runner.look_up(read_person(person))
        found = {"private": True, "tier": tier}
        if tier is None:
            anyone = self._ledger.terms.account(next(iter(self._policy.budget.limits)))
            return found | {"limit": None, "spent": anyone.describe(spent), "remaining": None}
        return found | self._ledger.terms.account(tier, spent).to_json()

    def history(self) -> list[dict[str, Any]]:
        """Every charge, oldest first: `id`, `time`, `kind`, `request`, `paid` and `answered`.

        One that came through the service has its `analyst` too.
        """
        return [self._entry_json(entry) for entry in self._ledger.history() if entry.id is not None]

    def _entry_json(self, entry: Entry) -> dict[str, Any]:
        anyone = self._ledger.terms.account(next(iter(self._policy.budget.limits)))
        request = dict(entry.request)
        asker = {ASKER: request.pop(ASKER)} if ASKER in request else {}
        paid = {name: anyone.describe(cost) for name, cost in entry.paid.items()}
        return vars(entry) | {"request": request, "paid": paid} | asker

    def show(self, id: str) -> Release:
        """A stored release. It is free."""
        if (entry := self._ledger.entry(read_id(id))) and entry.kind == "synth":
            return self.synthesize(id=id)
        return self._runner.show(id)

    def amend(self) -> list[str]:
        """Record the policy's budget in the ledger, keeping all spending. Returns what changed."""
        return self._ledger.amend()
