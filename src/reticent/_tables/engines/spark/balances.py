"""Individual accounting on Spark. A debit writes new Parquet files, then commits their names.

Until then the old files stand, so a crash or a task that runs twice changes nobody's balance.
"""

import secrets
from contextlib import suppress

from reticent._errors import PolicyError
from reticent._ledger.balances import Balances, ParquetFiles, Spending
from reticent._tables.engines.debits import new_spending, paying
from reticent._tables.engines.spark.session import failures
from reticent._tables.engines.spark.workspace import SparkSpace
from reticent._tables.engines.sql_tree import ALL, Query, Select, call
from reticent._tables.engines.workspace import fetched, staged
from reticent._tables.plan.frozen import Plan

_SCHEMA = "id BINARY, epsilon DECIMAL(38, 0), delta DECIMAL(38, 0)"


def spent(space: SparkSpace, balances: Balances, spending: Spending) -> str:
    """The table of what each person has spent. What DuckDB debited is carried over."""
    if not isinstance(files := spending.table, ParquetFiles):
        return space.register("spent", spending.table)
    folder, found = space.home / files.folder, None
    with suppress(*failures()):
        found = folder.digests(files.digests)
    if found != files.digests:
        raise balances.lost(files)
    return space.view(folder.read(_SCHEMA, files.digests))


def check(space: SparkSpace, balances: Balances) -> None:
    space.home.make()
    with balances.held() as (spending, _):
        if isinstance(spending.table, ParquetFiles):
            spent(space, balances, spending)


def debit(space: SparkSpace, balances: Balances, plan: Plan, entered: Query) -> str:
    """Debit each (person, tier) in `entered` once. Returns the table of those who could pay."""
    entrants = staged(space, "entered", entered, stored=True)
    fetched(space, Select([call("count", ALL)], entrants))  # bound people before others must wait
    with balances.held() as (spending, commit):
        old = spent(space, balances, spending)
        payers = paying(space, plan, balances, entrants, old, spending.key)
        # A copy, since the old files will be gone when the totals need to know who paid.
        debited = space.view(space.copied(space.session.sql(payers.render(space.sql))))
        new = space.session.sql(new_spending(old, debited).render(space.sql))
        family = f"balances-{spending.fingerprint}-"
        name = f"{family}{spending.debits + 1}-{secrets.token_hex(4)}"
        (folder := space.private(space.home / name)).write(new)
        files = ParquetFiles(name, folder.digests(folder.parquet_sizes()))
        if folder.read(_SCHEMA, files.digests).count() != new.count():
            raise PolicyError(
                f"Some balances did not reach {folder.address}, so nobody was debited. Check that "
                "every executor shares that folder."
            )
        folder.sync()
        commit(files)
        balances.spark_folder = balances.spark_folder or space.home_address
        with suppress(*failures()):  # the next debit would remove them
            for other in space.home.sizes().keys() - {name}:
                if other.startswith(family):
                    (space.home / other).remove()
    return debited
