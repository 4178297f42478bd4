"""One version of the tables, checked once and then held in the database.

So no query waits on a file, a server or the check, and none can fail on what they hold.
"""

import time
from contextlib import suppress
from functools import cache
from itertools import count

import duckdb

from reticent._errors import DataError, ReticentError
from reticent._policy import Policy, source_of
from reticent._server.limits import Limits
from reticent._sources import FileSource, Source, connect
from reticent._sources.postgres import one_snapshot
from reticent._sources.selection import Wanted
from reticent._sources.versions import version_of
from reticent._tables.checking.before_charge import Check
from reticent._tables.engines.inputs import every_column
from reticent._tables.engines.lookups import read_lookup
from reticent._tables.relation.query import Lookup
from reticent._tables.release.runner import ReleaseRunner, blank

_SECONDS_FRESH = 3600  # for a database server, whose changes cannot be seen without reading
_serial = count()


class OverLimit(DataError):
    """The table is larger than the custodian said."""


class Snapshot(Check):
    """Stands in for the check and the sources. It lives within one `one_database` block."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy, set())
        self.names = {table: f"snapshot{next(_serial)}" for table in (policy.name, *policy.tables)}
        """Each table's name in the database."""
        self.lookups: dict[str, Lookup] = {}

    def select(
        self, db: duckdb.DuckDBPyConnection, table: str, source: Source, wanted: Wanted
    ) -> str:
        return f"SELECT {', '.join(['one', *wanted])} FROM {self.names[table]}"

    def drop(self) -> None:
        with connect(self._policy.memory_gb) as db:
            for name in self.names.values():
                db.execute(f"DROP TABLE IF EXISTS {name}")


class SnapshotRunner(ReleaseRunner):
    """It plans without touching anything private."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy, None)
        self.snapshot = Snapshot(policy)
        self._blank = cache(lambda table: blank(source_columns(policy, table)))

    def source(self, table: str | None = None) -> Source:
        return self._blank(table or self.policy.name)

    def published(self, table: str) -> Lookup:
        return self.snapshot.lookups[table]

    def _check_balances(self) -> None:
        """Reading them takes a time that depends on them."""


def source_columns(policy: Policy, table: str) -> list[str]:
    return list(dict.fromkeys(name for name, _ in every_column(policy, table).values()))


def fill(snapshot: Snapshot, policy: Policy, limits: Limits) -> None:
    check = Check(policy, set())
    with one_snapshot(), connect(policy.memory_gb) as db:
        # The deadlines assume joins in the order written, whatever the rows would suggest.
        db.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        for table, name in snapshot.names.items():
            source = source_of(policy, table=table)
            source.check(source_columns(policy, table))
            rows = check.select(db, table, source, every_column(policy, table))
            db.execute(f"CREATE TABLE {name} AS {rows}")
            if table != policy.name and policy.tables[table].public:
                snapshot.lookups[table] = read_lookup(policy, table, source)
            _hold_to_limits(db, table, name, limits)
        check.confirm()
        if limits.most_rows_each is not None:
            _hold_people_to_limit(db, snapshot, policy, limits.most_rows_each)


def _hold_to_limits(db: duckdb.DuckDBPyConnection, table: str, name: str, limits: Limits) -> None:
    rows = db.table(name)
    texts = [a for a, kind in zip(rows.columns, rows.types, strict=True) if kind.id == "varchar"]
    lengths = ", ".join(["0", *(f"max(strlen({alias}))" for alias in texts)])
    ((size, longest),) = rows.aggregate(f"count(*), greatest({lengths})").fetchall()
    if size > limits.most_rows:
        raise _over(f"{table!r} has over {limits.most_rows:,} rows", "--most-rows")
    if longest > limits.longest_text:
        raise _over(f"{table!r} has a text of over {limits.longest_text:,} bytes", "--longest-text")


def _hold_people_to_limit(
    db: duckdb.DuckDBPyConnection, snapshot: Snapshot, policy: Policy, most: int
) -> None:
    def keys(table: str, names: tuple[str, ...], side: str) -> str:
        wanted = every_column(policy, table).items()
        aliases = {name: alias for alias, (name, _) in wanted if alias.startswith("key")}
        return ", ".join(f"CAST({side}.{aliases[name]} AS VARCHAR)" for name in names)

    def owned(table: str) -> str:
        if table == policy.name or (link := policy.tables[table].through) is None:
            numbered = "" if policy.table(table).person else ", rowid AS person"
            return f"(SELECT *{numbered} FROM {snapshot.names[table]})"
        on = f"[{keys(table, link.columns, 'child')}] = [{keys(link.table, link.key, 'parent')}]"
        return (
            f"(SELECT child.*, parent.person FROM {snapshot.names[table]} AS child "
            f"JOIN {owned(link.table)} AS parent ON {on})"
        )

    for table in snapshot.names.keys() - snapshot.lookups.keys():
        heavy = f"WHERE person NOT NULL GROUP BY person HAVING count(*) > {most}"
        if db.sql(f"SELECT 1 FROM {owned(table)} {heavy} LIMIT 1").fetchall():
            raise _over(f"Someone has over {most:,} rows in {table!r}", "--most-rows-each")


def _over(cause: str, flag: str) -> OverLimit:
    return OverLimit(
        f"(private) {cause}. Serve it with a larger {flag}. Deadlines give that number away, so "
        "take a round one, well above the truth."
    )


def version(policy: Policy) -> list[object]:
    """It differs once the policy or a source may have changed. It reads no row."""
    found: list[object] = []
    with suppress(OSError, ReticentError):  # which loading will explain
        found.append(policy.file and version_of(policy.file))
        for table in (policy.name, *policy.tables):
            source = source_of(policy, table=table)
            is_file = isinstance(source, FileSource)
            found.append(source.version() if is_file else time.time() // _SECONDS_FRESH)  # type: ignore[attr-defined]
    return found
