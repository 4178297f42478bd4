"""One query's rows in an engine, and the exact integers that each paid step asks of them.

Guarantees, for every answer here, that it is a sum over people of what their own rows give.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from reticent._ledger.balances import Balances
from reticent._noise import Integers
from reticent._sources import Source, connect
from reticent._tables.checking.before_charge import Check
from reticent._tables.engines import bounding, debits
from reticent._tables.engines.duckdb.memory import MemoryBudget
from reticent._tables.engines.duckdb.partitioning import TooManyRows
from reticent._tables.engines.duckdb.people import PartitionedPeople
from reticent._tables.engines.histogram import Histogram
from reticent._tables.engines.inputs import Inputs, load
from reticent._tables.engines.people import SqlPeople, Totals, integers, summed
from reticent._tables.engines.rendering import render
from reticent._tables.engines.rows import rows_sql
from reticent._tables.engines.workspace import DuckSpace, Workspace
from reticent._tables.plan.frozen import FULL_WEIGHT, WEIGHT_BITS, Plan


@contextmanager
def started(
    plans: Sequence[Plan],
    sources: Mapping[str, Source],
    balances: Balances | None,
    secret: str,
    check: Check | None = None,
    charge: Callable[[], None] = lambda: None,
) -> Iterator[list["Run"]]:
    """The queries of one release, over the people who pay for it and are in its sample.

    The sources are checked and read, which no query's expression has a part in, and then comes the
    `charge`. With `balances`, each person is debited next, once, and only those debited go on. The
    sample is drawn afterwards, so that a balance does not tell who was in it.
    """
    with connect(plans[0].policy.memory_gb) as db, MemoryBudget(db, len(plans)) as memory:
        space, inputs = DuckSpace(db), load(db, plans, sources, check)
        charge()
        debit = partial(debits.debit, space, balances, plans[0]) if balances else None
        yield admitted_runs(space, plans, inputs, debit, secret, memory)


@contextmanager
def started_both_ways(plans: Sequence[Plan], blanks: Mapping[str, Source]) -> Iterator[list["Run"]]:
    """For a dry run. Rows decide between partitions and SQL, so a fault in either must show now."""
    policy = plans[0].policy
    with connect(policy.memory_gb) as db, MemoryBudget(db, len(plans)) as memory:
        space, inputs = DuckSpace(db), load(db, plans, blanks)
        debit = (lambda entered: f"({entered})") if policy.budget.individual else None
        either = [plan for plan in plans if inputs.identified and _suits_partitions(plan)]
        yield [
            *admitted_runs(space, plans, inputs, debit, ""),
            *(admitted_runs(space, either, inputs, debit, "", memory) if either else ()),
        ]


def _suits_partitions(plan: Plan) -> bool:
    return not (plan.sample or plan.has_picks)


def admitted_runs(
    space: Workspace,
    plans: Sequence[Plan],
    inputs: Inputs,
    debit: Callable[[str], str] | None,
    secret: str,
    memory: MemoryBudget | None = None,
) -> list["Run"]:
    """`started`, on any engine. `debit` goes from SQL for who enters to a table of who paid."""
    way = "p" if memory else ""  # a rehearsal has the tables of both ways in one workspace
    runs = [
        Run(space, plan, inputs, f"{at}{way}", bool(debit), memory) for at, plan in enumerate(plans)
    ]
    tests = []
    if debit:
        entered = " UNION ".join(
            f"SELECT person, tier FROM {run.members} WHERE entered AND weight > 0" for run in runs
        )
        tests.append(f"person IN (SELECT person FROM {debit(entered)})")
    if rate := plans[0].sample:
        coin = space.sql.sha256(f"{space.secret(secret)} || CAST(person AS STRING)")
        tests.append(f"substr({coin}, 1, 16) < '{math.floor(rate * 2**64):016x}'")
    for run in runs:
        run.admitted = " AND ".join(tests) or "TRUE"
    return runs


class Run:
    """Call `use_keys` first if keys are private, and `totals` before `votes` or `cut_off`."""

    def __init__(
        self,
        space: Workspace,
        plan: Plan,
        inputs: Inputs,
        tag: str,
        debited: bool,
        memory: MemoryBudget | None,
    ) -> None:
        self.plan, self.admitted = plan, "TRUE"
        self._space, self._sql, self._fetch = space, space.sql, space.fetch
        self._tag, self._inputs, self._debited, self._memory = tag, inputs, debited, memory
        self._reread = bool(plan.query.private_groups) or plan.has_picks
        rows = rows_sql(space, plan, inputs, tag)
        self._rows = self._store("rows", rows) if self._reread else f"({rows})"

    @cached_property
    def members(self) -> str:
        """A table as `bounding.members_sql` gives it."""
        if self.plan.query.private_groups:
            return self._store("members", bounding.members_sql(self._sql, self.plan, self._rows))
        return self._people.members()

    def key_totals(self, cap: int) -> tuple[pa.Table, Integers]:
        """The private keys that anyone holds, in order, and the weight that their holders give.

        A person gives weight / sqrt(k) to each of k keys, k at most `cap`: an L2 norm of `weight`.
        A key may be NULL in some of its parts, but not in all.
        """
        keys = ", ".join(self._key_columns())
        sql, groups = self._sql, self.plan.query.private_groups
        # A row's number depends on other people's rows, so it may not decide which keys are kept.
        hashed = ["CAST(person AS STRING)"] * (self.plan.policy.person is not None)
        hashed += [sql.written(f"k{at}", group.expr.type) for at, group in enumerate(groups)]
        rising = ", ".join(f"{key} NULLS LAST" for key in self._key_columns())
        order = f"PARTITION BY person ORDER BY md5(concat_ws(',', {', '.join(hashed)})), {rising}"
        keyed = " OR ".join(f"{key} IS NOT NULL" for key in self._key_columns())
        shares = [math.isqrt(FULL_WEIGHT**2 // held) for held in range(1, cap + 1)]
        share = sql.element(shares, "BIGINT", f"least(held, {cap})")
        given = sql.wide_sum(sql.shifted(f"({share} * weight)", WEIGHT_BITS))
        found = self._fetch(
            f"WITH holders AS (SELECT *, count(*) OVER (PARTITION BY person) AS held FROM "
            f"(SELECT DISTINCT person, {keys} FROM {self._rows} "
            f"WHERE group_id IS NOT NULL AND ({keyed}))), "
            f"capped AS (SELECT *, 1 AS place FROM holders WHERE held <= {cap} UNION ALL "
            f"SELECT *, row_number() OVER ({order}) AS place FROM holders WHERE held > {cap}) "
            f"SELECT * FROM (SELECT {keys}, {given} "
            f"AS total FROM capped JOIN (SELECT * FROM {self.members} WHERE {self.admitted}) "
            "USING (person) "
            f"WHERE place <= {cap} GROUP BY {keys}) WHERE total > 0 ORDER BY {rising}"
        )
        return found.drop_columns("total"), integers(found["total"])

    def use_keys(self, keys: pa.Table) -> Plan:
        """Number the groups by these keys first, then by the public ones. Returns the new plan.

        Rows with any other key come last, under NULL.
        """
        coded = keys.rename_columns([f"chosen_{key}" for key in self._key_columns()])
        coded = coded.append_column("code", pa.array(np.arange(keys.num_rows)))
        name = self._space.register(f"chosen{self._tag}", coded)
        on = " AND ".join(f"{k} IS NOT DISTINCT FROM chosen_{k}" for k in self._key_columns())
        group_id = f"COALESCE(code, {keys.num_rows}) * {self.plan.query.public_count} + group_id"
        self._rows = (
            f"(SELECT {self._sql.without('group_id')}, {group_id} AS group_id FROM {self._rows} "
            f"LEFT JOIN {name} ON {on})"
        )
        self.plan = replace(self.plan, keys=keys)
        return self.plan

    def people_above(self, at: int, bounds: Sequence[int]) -> Integers:
        """For each of the rising bounds, the weight of the people whose norm is above it."""
        return self._admitted_people.people_above(at, bounds)

    def totals(self, plan: Plan) -> Totals:
        """`plan` is this run's, with its keys and limits settled. Call this once."""
        if self._inputs.identified:
            return self._admitted_people.totals(plan)
        return summed(self._space, plan, bounding.single_rows_sql(self._sql, plan, self._rows))

    def histogram(self, at: int) -> Histogram:
        assert isinstance(self._admitted_people, SqlPeople)
        return self._admitted_people.histogram(at)

    def cut_off(self, at: int, cause: str, most: int) -> int:
        """The units lost to "scaling" or "clamping", with each person's within +- most x weight."""
        return self._admitted_people.cut_off(at, cause, most)

    def unlisted(self, at: int) -> int:
        """The rows whose value for a public group is none of its keys. This is exact and unbounded:
        it is for a private warning, and may go nowhere else."""
        group, inputs = self.plan.query.groups[at], self._inputs
        keys = self._space.register(f"listed{self._tag}", pa.table({"key": pa.array(group.keys)}))
        rows, value = (
            inputs.tables[self.plan.policy.name].render(self._sql),
            render(group.expr, inputs.aliases[self.plan.policy.name], self._sql),
        )
        found = self._fetch(
            f"SELECT count(*) FROM ({rows}) AS own LEFT JOIN {keys} ON {value} = {keys}.key "
            f"WHERE {keys}.key IS NULL"
        )
        return int(found[0][0].as_py())

    @cached_property
    def _people(self) -> PartitionedPeople | SqlPeople:
        """Both give the same integers, so it tells nothing that the choice depends on the rows."""
        plan, space = self.plan, self._space
        if self._memory and _suits_partitions(plan):
            with suppress(TooManyRows):  # nothing that was read is used, so reading again is safe
                return PartitionedPeople(space, self._memory, plan, self._rows, self._tag)
        # Stages that several statements use are tables. One statement alone is quicker without.
        stored = bool(self._reread or self._debited or plan.shares.limits or plan.shares.check)
        return SqlPeople(space, plan, self._rows, self._tag, stored=stored)

    @cached_property
    def _admitted_people(self) -> PartitionedPeople | SqlPeople:
        if self.admitted != "TRUE":
            self._people.admit(self.admitted)
        return self._people

    def _key_columns(self) -> list[str]:
        return [f"k{at}" for at in range(len(self.plan.query.private_groups))]

    def _store(self, name: str, sql: str) -> str:
        # A source has tables of its own, so the name says whose this is.
        return self._space.stage(f"run{self._tag}_{name}", sql, stored=True)
