"""DuckDB as an `Engine`, and runs on no rows for a dry run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import pyarrow as pa

from reticent._accounting import Cost
from reticent._ledger.balances import Balances, Spending
from reticent._policy import Policy
from reticent._sources import Source, connect, select
from reticent._tables.checking.before_charge import Check
from reticent._tables.engines import debits
from reticent._tables.engines.duckdb.memory import MemoryBudget
from reticent._tables.engines.duckdb.partitioning import TooManyRows
from reticent._tables.engines.duckdb.people import PartitionedPeople
from reticent._tables.engines.duckdb.workspace import DuckSpace
from reticent._tables.engines.inputs import load
from reticent._tables.engines.people import People, SqlPeople
from reticent._tables.engines.runs import Run, Start, admitted_runs
from reticent._tables.engines.sql_tree import Query, RawQuery
from reticent._tables.engines.workspace import Workspace, fetched, staged
from reticent._tables.plan.frozen import Plan


@contextmanager
def read(
    plans: Sequence[Plan], sources: Mapping[str, Source], check: Check | None = None
) -> Iterator[Start]:
    with connect(plans[0].policy.memory_gb) as db, MemoryBudget(db, len(plans)) as memory:
        space, inputs = DuckSpace(db), load(db, plans, sources, check)

        def start(balances: Balances | None, secret: str) -> list[Run]:
            debit = partial(_debit, space, balances, plans[0]) if balances else None
            return admitted_runs(space, plans, inputs, debit, secret, partial(_quickest, memory))

        yield start


@contextmanager
def started_both_ways(plans: Sequence[Plan], blanks: Mapping[str, Source]) -> Iterator[list[Run]]:
    """For a dry run. Rows decide between partitions and SQL, so a fault in either must show now."""
    policy = plans[0].policy
    with connect(policy.memory_gb) as db, MemoryBudget(db, len(plans)) as memory:
        memory.check_groups(plans)
        space, inputs = DuckSpace(db), load(db, plans, blanks)
        debit = (lambda entered: entered) if policy.budget.individual else None
        runs = admitted_runs(space, plans, inputs, debit, "")
        if inputs.identified and any(map(_suits_partitions, plans)):
            runs += admitted_runs(space, plans, inputs, debit, "", partial(_quickest, memory), "p")
        yield runs


def look_up(
    policy: Policy, source: Source, balances: Balances, person: str
) -> tuple[Cost, str | None]:
    spending, wanted = balances.read(), debits.own_columns(policy, source)
    with connect() as db:
        space, rows = DuckSpace(db), RawQuery(select(db, source, wanted))
        old = space.register("old", spending.table)
        return debits.found_in(space, policy, rows, old, spending.key, person)


def _suits_partitions(plan: Plan) -> bool:
    """For a sample, partitions would have to list everyone in memory. And a value's holders, or
    the rows in a cell of a joint histogram, are in many partitions."""
    return not (plan.sample or plan.has_distinct or plan.attributes)


def _quickest(
    memory: MemoryBudget, space: Workspace, plan: Plan, rows: Query, tag: str, debited: bool
) -> People:
    """Both give the same integers, so it tells nothing that the choice depends on the rows."""
    if _suits_partitions(plan):
        with suppress(TooManyRows):  # nothing that was read is used, so reading again is safe
            return PartitionedPeople(space, memory, plan, rows, tag)
    return SqlPeople(space, plan, rows, tag, debited)


def _debit(space: Workspace, balances: Balances, plan: Plan, entered: Query) -> str:
    """Debit each (person, tier) in `entered` once. Returns the table of those who could pay."""

    def update(spending: Spending) -> pa.Table:
        old = space.register("old", spending.table)
        payers = debits.paying(space, plan, balances, entered, old, spending.key)
        debited = staged(space, "debited", payers, stored=True)
        return fetched(space, debits.new_spending(old, debited))

    balances.debit(update)
    return "debited"
