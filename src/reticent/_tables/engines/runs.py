"""One query's rows in an engine, and the exact integers that each paid step asks of them.

Guarantees, for every answer here, that it is a sum over people of what their own rows give. The
one exception is a distinct count, which has its own argument in `distinct`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import pyarrow as pa

from reticent._accounting import Cost
from reticent._ledger.balances import Balances
from reticent._noise import Integers
from reticent._policy import Policy
from reticent._sources import Source
from reticent._tables.checking.before_charge import Check
from reticent._tables.engines import bounding
from reticent._tables.engines.bounding import PERSON, TIER, WEIGHT
from reticent._tables.engines.debits import keyed_hash
from reticent._tables.engines.histogram import Histogram
from reticent._tables.engines.inputs import Inputs
from reticent._tables.engines.joint import JointHistogram
from reticent._tables.engines.people import People, SqlPeople, Totals, summed
from reticent._tables.engines.rendering import render
from reticent._tables.engines.rows import rows_sql
from reticent._tables.engines.sql_tree import (
    ALL,
    Alias,
    Join,
    Query,
    RawQuery,
    Rows,
    Select,
    Term,
    UnionAll,
    all_of,
    call,
    column,
    literal,
    raw,
)
from reticent._tables.engines.workspace import Workspace, fetched
from reticent._tables.plan.frozen import Plan

Start = Callable[[Balances | None, str], list["Run"]]
"""From the balances, if people have them, and a secret for the sample, to `admitted_runs`."""
BackEnd = Callable[[Workspace, Plan, Query, str, bool], People]
"""Called as `SqlPeople` is."""


class Engine(Protocol):
    """The modules `duckdb.runs` and `spark.runs`."""

    def read(
        self, plans: Sequence[Plan], sources: Mapping[str, Source], check: Check | None = None
    ) -> AbstractContextManager[Start]:
        """Check and read the sources, which no query's expression has a part in.

        Within the block, charge for the release and only then start it.
        """

    def look_up(
        self, policy: Policy, source: Source, balances: Balances, person: str
    ) -> tuple[Cost, str | None]:
        """What one person has spent, and their tier in the source now, if any. Private."""


def admitted_runs(
    space: Workspace,
    plans: Sequence[Plan],
    inputs: Inputs,
    debit: Callable[[Query], Rows] | None,
    secret: str,
    back_end: BackEnd = SqlPeople,
    prefix: str = "",
) -> list["Run"]:
    """The queries of one release, over the people who pay for it and are in its sample.

    `debit` goes from who enters to who paid. Each person is debited once, and the sample is drawn
    afterwards, so that a balance does not tell who was in it. `prefix` sets the tables apart.
    """
    runs = [
        Run(space, plan, inputs, f"{prefix}{at}", bool(debit), back_end)
        for at, plan in enumerate(plans)
    ]
    tests = []
    if debit:
        counts = all_of(column("entered"), WEIGHT > 0)
        each = [Select([PERSON, TIER], run.members(), where=counts) for run in runs]
        entered = Select([ALL], UnionAll(each), distinct=len(each) > 1)
        tests.append(PERSON.among(Select([PERSON], debit(entered))))
    if rate := plans[0].sample:
        coin = call("substr", keyed_hash(space, secret, PERSON.cast("STRING")), 1, 16)
        tests.append(coin < literal(f"{math.floor(rate * 2**64):016x}"))
    if tests:
        for run in runs:
            run.admit(all_of(*tests))
    return runs


class Run:
    """Ask in the order of the methods here, and for `use_keys` and `totals` only once."""

    def __init__(
        self,
        space: Workspace,
        plan: Plan,
        inputs: Inputs,
        tag: str,
        debited: bool,
        back_end: BackEnd,
    ) -> None:
        self.plan, self._space, self._inputs, self._tag = plan, space, inputs, tag
        self._debited, self._back_end = debited, back_end
        self._rows = RawQuery(rows_sql(space, plan, inputs, tag))

    def members(self) -> Rows:
        return self._people.members()

    def admit(self, test: Term) -> None:
        self._people.admit(test)

    def key_totals(self, cap: int) -> tuple[pa.Table, Integers]:
        """The private keys that anyone holds, in order, and the weight that their holders give."""
        return self._people.key_totals(cap)

    def use_keys(self, keys: pa.Table) -> Plan:
        """Number the groups by these keys first, then by the public ones. Returns the new plan.

        Rows with any other key come last, under NULL.
        """
        settled = replace(self.plan, keys=keys)
        self._people.use_keys(settled)
        self.plan = settled
        return settled

    def people_above(self, at: int, bounds: Sequence[int]) -> Integers:
        """For each of the rising bounds, the weight of the people whose norm is above it."""
        return self._people.people_above(at, bounds)

    def totals(self, plan: Plan) -> Totals:
        """`plan` is this run's, with its keys and limits settled."""
        if self._inputs.identified:
            return self._people.totals(plan)
        rows = bounding.single_rows(plan, self._rows)
        return [*summed(self._space, plan, rows, range(len(plan.measures))).values()]

    def histogram(self, at: int) -> Histogram:
        """Of a measure's values, where each row has the `row_mass` of its person's factor."""
        return self._people.histogram(at)

    def joint_histogram(self) -> JointHistogram:
        """Of the plan's attributes, where each row has its `row_mass` in the first measure."""
        assert isinstance(self._people, SqlPeople)
        return self._people.joint_histogram()

    def clipping_loss(self, at: int, cause: str, most: int) -> int:
        """The units lost to "scaling" or "clamping", with each person's within +- most x weight."""
        return self._people.clipping_loss(at, cause, most)

    def unlisted(self, at: int) -> int:
        """The rows whose value for a public group is none of its keys. This is exact and unbounded:
        it is for a private warning, and may go nowhere else."""
        group, inputs, space = self.plan.query.groups[at], self._inputs, self._space
        keys = space.register(f"listed{self._tag}", pa.table({"key": pa.array(group.keys)}))
        name = self.plan.policy.name
        own, key = Alias(inputs.tables[name], "own"), column("key", keys)
        listed = raw(render(group.expr, inputs.aliases[name], space.sql)).equals(key)
        count = Select([call("count", ALL)], Join(own, keys, listed, "LEFT"), where=key.is_null())
        return int(fetched(space, count)[0][0].as_py())

    @cached_property
    def _people(self) -> People:
        return self._back_end(self._space, self.plan, self._rows, self._tag, self._debited)
