"""A table on a PostgreSQL server, as a source."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

import duckdb
import numpy as np
import pyarrow as pa

from reticent._errors import DataError
from reticent._progress import report
from reticent._sources.headers import matches, positions
from reticent._sources.postgres.addresses import Location, check_address
from reticent._sources.postgres.catalogue import Table, changed, find_table, relatives
from reticent._sources.postgres.sessions import Session
from reticent._sources.postgres.snapshots import session_at
from reticent._sources.postgres.transfers import Transfer, transfer
from reticent._sources.primitives import Value
from reticent._sources.scans import Scan
from reticent._sources.settings import ReadOptions

_NO_COLUMN = Transfer("true", pa.bool_(), pa.bool_())
_serial = count()


class PostgresSource:
    """`reading.table` at an address. Outside `one_snapshot`, each use connects anew.

    For a public table, `apart_from` gives the private ones, with which it may share no row.
    """

    def __init__(
        self,
        address: str,
        reading: ReadOptions,
        person: str | None = None,
        apart_from: Sequence[Location] | None = None,
    ) -> None:
        check_address(address)
        self._address, self.reading = address, reading
        self._person, self._apart_from = person, apart_from

    def check(self, names: Sequence[str]) -> None:
        self._transfers(self._table(), names)

    def columns(self) -> dict[str, pa.DataType | None]:
        """The column names, with the types that the catalogue states."""
        return {column.name: transfer(column).stated for column in self._table().columns}

    def keys(self) -> Mapping[str, tuple[Value, ...]]:
        """The labels of each enum, which no row has a say in."""
        return {each.name: tuple(each.labels) for each in self._table().columns if each.labels}

    def names_are_cells(self) -> bool:
        return False

    def scans(
        self, db: duckdb.DuckDBPyConnection, names: Sequence[str], *, lines: bool = False
    ) -> list[Scan]:
        table, view = self._table(), f"received{next(_serial)}"
        transfers = self._transfers(table, names)
        mixed = any(each.is_written_number for each in transfers)
        columns = ["0 AS file", *["line"] * lines]
        for at, each in enumerate(transfers):
            columns.append(f"TRY_CAST(s{at} AS {each.cast}) AS s{at}" if each.cast else f"s{at}")
            columns += [f"{each.is_written_number} AS n{at}"] * mixed
        types, transfers = [each.stated for each in transfers], transfers or [_NO_COLUMN]
        db.register(view, _numbered([pa.array([], each.type) for each in transfers], 0))
        sql, steps = (
            f"SELECT {', '.join(columns)} FROM {view}",
            self._steps(db, view, table, transfers),
        )
        return [Scan(sql, steps, mixed=mixed, files=[table.name], types=types)]

    def _steps(
        self, db: duckdb.DuckDBPyConnection, view: str, table: Table, transfers: Sequence[Transfer]
    ) -> Iterator[None]:
        """Show DuckDB the rows as `view`, a batch at a time."""
        cells = ", ".join(f"{each.sent} AS s{at}" for at, each in enumerate(transfers))
        done = 0
        with self._opened() as (session, now):
            if now != table:
                raise changed(table.name)
            for batch in session.batches(f"SELECT {cells} FROM {table.sql}"):
                db.register(view, _numbered(batch.columns, done))
                done += len(batch)
                report(f"Reading {table.name}: row {done:,}")
                yield
        if not done:
            yield
        db.unregister(view)

    def _table(self) -> Table:
        with self._opened() as (_, table):
            return table

    @contextmanager
    def _opened(self) -> Iterator[tuple[Session, Table]]:
        with session_at(self._address, private=self._apart_from is None) as session:
            table = find_table(session, self.reading.table)
            for name in relatives(session, table) if self._apart_from else ():
                if any(map(Location.of(self._address, name).may_be, self._apart_from or ())):
                    raise DataError(
                        f"{table.name} is called public, but shares rows with the private table "
                        f"{name}. Give it `person`, or name another table."
                    )
            yield session, table

    def _transfers(self, table: Table, names: Sequence[str]) -> list[Transfer]:
        header, found = [column.name for column in table.columns], []
        ids = {
            at
            for name in (self._person, *self.reading.keys)
            if name
            for at in matches(header, name)
        }
        for place in positions(header, names, table.name):
            column = table.columns[place]
            if not column.granted:
                raise DataError(
                    f"The role may not read the column {column.name!r} of {table.name}. It needs "
                    f"GRANT SELECT ({column.sql}) ON {table.sql}."
                )
            if column.loosely_compared and place in ids:
                raise DataError(
                    f"The column {column.name!r} of {table.name} has a nondeterministic collation, "
                    "so one id could have several spellings. Choose another `person` or key."
                )
            found.append(transfer(column, is_id=place in ids))
        return found


def _numbered(columns: Sequence[pa.Array], done: int) -> pa.Table:
    lines = np.arange(done + 1, done + 1 + len(columns[0]), dtype=np.int64)
    return pa.table({f"s{at}": each for at, each in enumerate(columns)} | {"line": lines})
