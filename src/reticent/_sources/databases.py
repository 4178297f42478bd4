"""A table in a SQLite or DuckDB file, opened for reading only.

A view is refused: it can mix people's rows, or fail on one person's.
The file is never opened but by its own library, and then in a child if the caller has it open.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from reticent._errors import DataError, suggest
from reticent._progress import report
from reticent._sources.cells import INTEGERS
from reticent._sources.headers import matches
from reticent._sources.locks import in_child, is_open_here
from reticent._sources.objects import mixed_table
from reticent._sources.scans import Part, unnamed
from reticent._sources.settings import ReadOptions

_BATCH = 1 << 17
_VIRTUAL = 2  # how SQLite marks a generated column that it works out on reading
# Arrow carries these as they are. Others, such as 128-bit integers and UUIDs, go as their text.
_CARRIED = {"float", "double", "decimal", "boolean", "date", "blob"} | {
    kind for kind in INTEGERS if "huge" not in kind
}
# SQLite's own rules for a declared type, in their order, with booleans and dates added.
_DECLARED = {
    "BOOL": pa.bool_(), "DATE": pa.date32(), "TIMESTAMP": pa.date32(), "INT": pa.int64(),
    "CHAR": pa.string(), "CLOB": pa.string(), "TEXT": pa.string(), "REAL": pa.float64(),
    "FLOA": pa.float64(), "DOUB": pa.float64(), "NUM": pa.float64(), "DEC": pa.float64(),
}  # fmt: skip


def open_database(file: Path, reading: ReadOptions) -> Part:
    return _InChild(file, reading) if is_open_here(file) else _table_of(file, reading)


def _table_of(file: Path, reading: ReadOptions) -> Part:
    if not os.access(file, os.R_OK):
        raise DataError(f"{file} cannot be read: Permission denied. Check who may read it.")
    return (_SqliteTable if _is_sqlite(file) else _DuckTable)(file, reading)


def _is_sqlite(file: Path) -> bool:
    """SQLite itself is asked, since unlike `open` it keeps the locks that other threads take."""
    try:
        with closing(
            sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
        ) as db:
            db.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    return True


def _header(file: Path, reading: ReadOptions) -> Iterator[tuple[Any, ...]]:
    table = _table_of(file, reading)
    yield table.schema, table.declared, table.mixed


def _rows(
    file: Path, reading: ReadOptions, schema: pa.Schema, places: Sequence[int], lines: bool
) -> Iterator[pa.Table]:
    if (table := _table_of(file, reading)).schema != schema:
        raise DataError(f"The columns of {file} changed while it was read. Try again.")
    return table.batches(places, lines)


class _InChild(Part):
    def __init__(self, file: Path, reading: ReadOptions) -> None:
        self._file, self._reading = file, reading
        ((self.schema, self.declared, self.mixed),) = in_child(_header, file, reading)

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        done = 0
        for batch in in_child(_rows, self._file, self._reading, self.schema, places, lines):
            yield batch
            done += len(batch)
            report(f"Reading {self._file.name}: row {done:,}")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _choose(file: Path, tables: Sequence[str], wanted: str | None) -> int:
    if wanted is None and len(tables) == 1:
        return 0
    if wanted is None:
        raise DataError(
            f"{file} has {len(tables)} tables. Choose one with `table` in the policy's [read], or "
            f"with --table for `reticent init`. {suggest('', tables)}"
        )
    if len(found := matches(tables, wanted)) != 1:
        raise DataError(
            f"{file} has no table {wanted!r}, and a view cannot be used. {suggest(wanted, tables)}"
        )
    return found[0]


class _SqliteTable(Part):
    mixed = True

    def __init__(self, file: Path, reading: ReadOptions) -> None:
        self._file, self._encoding = file, reading.encoding
        with self._opened() as db:
            listed = db.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
            )
            tables = [name for (name,) in listed]
            self._table = tables[_choose(file, tables, reading.table)]
            columns = db.execute(
                "SELECT name, upper(type), hidden FROM pragma_table_xinfo(?) WHERE hidden <> 1",
                [self._table],
            ).fetchall()
        self.schema = pa.schema((name, pa.string()) for name, _, _ in columns)
        self.declared = [
            next((kind for word, kind in _DECLARED.items() if word in declared), None)
            for _, declared, _ in columns
        ]
        self._computed = {name for name, _, hidden in columns if hidden == _VIRTUAL}

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            address = f"{self._file.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True)) as db:
                db.text_factory = partial(str, encoding=self._encoding or "utf-8")
                yield db
        except UnicodeError:
            raise DataError(
                f"(private) {self._file} has text that is not valid {self._encoding or 'UTF-8'}. "
                'Repair it, or set `encoding` in the policy\'s [read], such as "cp1252".'
            ) from None
        except sqlite3.Error as error:
            raise DataError(
                f"{self._file} cannot be read ({getattr(error, 'sqlite_errorname', 'SQLite')}). "
                "Close any program that is writing it, or check it for damage."
            ) from None

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        names, done = [self.schema.names[place] for place in places], 0
        with self._opened() as db:
            try:
                rows = db.execute(self._select(", ".join(map(_quoted, names))))
                while batch := rows.fetchmany(_BATCH):
                    numbers = np.arange(len(batch)) + done + 1 if lines else None
                    yield mixed_table(list(zip(*batch, strict=True)), numbers)
                    done += len(batch)
                    report(f"Reading {self._file.name}: row {done:,}")
            except sqlite3.Error:
                for name in filter(self._computed.__contains__, names):
                    self._refuse_failing(db, name)
                raise

    def _select(self, columns: str) -> str:
        return f"SELECT {columns} FROM {_quoted(self._table)} NOT INDEXED"

    def _refuse_failing(self, db: sqlite3.Connection, name: str) -> None:
        """Work out a generated column alone, counting the rows. SQLite's words may quote a cell."""
        reached = count()
        db.create_function("reached", 0, reached.__next__)
        try:
            db.execute(self._select(f"count(reached()), count({_quoted(name)})")).fetchall()
        except sqlite3.Error as error:
            if error.sqlite_errorcode in {sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG}:
                row = next(reached)
                raise DataError(
                    f"(private) SQLite cannot work out the generated column {name!r} of "
                    f"{self._file}{f' in row {row}' if row else ''}. Correct what it is made "
                    "from, store its values, or leave it out of the policy."
                ) from None


class _DuckTable(Part):
    """Its rows come through Arrow, which leaves behind any collation that would merge ids."""

    def __init__(self, file: Path, reading: ReadOptions) -> None:
        self._file = file
        with self._opened() as db:
            listed = db.sql("SELECT schema_name, table_name FROM duckdb_tables() ORDER BY ALL")
            tables = listed.fetchall()
            names = [name if schema == "main" else f"{schema}.{name}" for schema, name in tables]
            schema, name = tables[_choose(file, names, reading.table)]
            self._table = f"stored.{_quoted(schema)}.{_quoted(name)}"
            stored = db.sql(f"FROM {self._table}")
            self._columns = [
                f"#{at}"
                if kind.id in _CARRIED or kind.id.startswith("timestamp")
                else f"TRY_CAST(#{at} AS VARCHAR)"
                for at, kind in enumerate(stored.types, 1)
            ]
            empty = db.sql(f"SELECT {', '.join(self._columns)} FROM {self._table} LIMIT 0")
            self.declared = empty.to_arrow_table().schema.types
            self.schema = pa.schema(zip(stored.columns, self.declared, strict=True))

    @contextmanager
    def _opened(self) -> Iterator[duckdb.DuckDBPyConnection]:
        path = str(self._file.resolve()).replace("'", "''")  # ATTACH takes no expression
        try:
            with closing(duckdb.connect(config={"autoinstall_known_extensions": False})) as db:
                db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                db.execute(f"ATTACH '{path}' AS stored (TYPE duckdb, READ_ONLY)")
                yield db
        except duckdb.Error as error:
            if "not a valid DuckDB database" in str(error):
                raise DataError(
                    f"{self._file} is not a SQLite or DuckDB database. Check it, or save it again."
                ) from None
            raise DataError(
                f"{self._file} cannot be read ({type(error).__name__}). Close any program that "
                "has it open for writing, or check it for damage."
            ) from None

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        columns = ", ".join(self._columns[place] for place in places)
        with self._opened() as db:
            done = 0
            for batch in db.sql(f"SELECT {columns} FROM {self._table}").to_arrow_reader(_BATCH):
                numbers = [pa.array(np.arange(len(batch)) + done + 1, pa.int64())] * lines
                yield unnamed([*batch.columns, *numbers])
                done += len(batch)
                report(f"Reading {self._file.name}: row {done:,}")
