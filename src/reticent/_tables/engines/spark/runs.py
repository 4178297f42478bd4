"""Spark as an `Engine`, and a free check that it can answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from reticent._accounting import Cost
from reticent._ledger.balances import Balances
from reticent._policy import Policy
from reticent._sources import Source
from reticent._tables.checking.before_charge import Check
from reticent._tables.engines import debits
from reticent._tables.engines.inputs import (
    Inputs,
    Loaded,
    are_numbered,
    wanted_columns,
    with_people,
)
from reticent._tables.engines.runs import Run, Start, admitted_runs
from reticent._tables.engines.spark import balances as parquet_balances
from reticent._tables.engines.spark.frames import SparkFrame
from reticent._tables.engines.spark.keys import select_with_checked_keys
from reticent._tables.engines.spark.scans import first_rows
from reticent._tables.engines.spark.selection import select
from reticent._tables.engines.spark.session import Session, find_session
from reticent._tables.engines.spark.workspace import SparkSpace, opened, shared
from reticent._tables.plan.frozen import Plan

_CHECKED_ROWS = 100_000  # of a Spark DataFrame, which come to the driver


@contextmanager
def read(
    plans: Sequence[Plan], sources: Mapping[str, Source], check: Check | None = None
) -> Iterator[Start]:
    policy = plans[0].policy
    with opened(_session(policy, *sources.values()), policy, paid=True) as space:
        inputs = _load(space, plans, sources, check)

        def start(balances: Balances | None, secret: str) -> list[Run]:
            debit = partial(parquet_balances.debit, space, balances, plans[0]) if balances else None
            return admitted_runs(space, plans, inputs, debit, secret)

        yield start


def check(
    plans: Sequence[Plan],
    sources: Mapping[str, Source],
    balances: Balances | None,
    dry_run: Callable[[Run], None],
) -> None:
    """All that could fail without a row: Java, the cluster, stored types, the SQL, the balances."""
    policy = plans[0].policy
    with opened(_session(policy, *sources.values()), policy, paid=False) as space:
        space.check_cluster()
        for run in admitted_runs(space, plans, _load(space, plans, sources), None, ""):
            dry_run(run)
        if balances:
            parquet_balances.check(space, balances)


def look_up(
    policy: Policy, source: Source, balances: Balances, person: str
) -> tuple[Cost, str | None]:
    wanted = debits.own_columns(policy, source)
    with opened(_session(policy, source), policy, paid=True) as space:
        rows = space.view(select(space, source, wanted))
        with balances.held() as (spending, _):
            old = parquet_balances.spent(space, balances, spending)
            return debits.found_in(space, policy, rows, old, spending.key, person)


def _session(policy: Policy, *sources: Source) -> Session:
    frames = [source.frame for source in sources if isinstance(source, SparkFrame)]
    return frames[0].sparkSession if frames else find_session(policy.spark.master)


def _load(
    space: SparkSpace,
    plans: Sequence[Plan],
    sources: Mapping[str, Source],
    check: Check | None = None,
) -> Inputs:
    policy, numbered, tables = plans[0].policy, are_numbered(plans), {}
    for table, wanted in wanted_columns(plans).items():
        own, before = table == policy.name, space.copied_bytes
        source = sources[table]
        with _checked(space, table, source, check) if check else nullcontext():
            rows = select_with_checked_keys(space, table, source, wanted, numbered=own and numbered)
        if not own and policy.tables[table].public:
            rows = shared(rows, space.copied_bytes - before)
        integers = {name for name, kind in rows.dtypes if kind != "string"}
        tables[table] = Loaded(f"SELECT * FROM {space.view(rows)}", integers)
    return with_people(plans, tables)


def _checked(
    space: SparkSpace, table: str, source: Source, check: Check
) -> AbstractContextManager[None]:
    if not isinstance(source, SparkFrame):
        return check.while_copied(table, source)
    if table not in check.passed:
        with check.while_copied(table, first_rows(space, source, _CHECKED_ROWS)):
            check.passed.add(table)
    return nullcontext()
