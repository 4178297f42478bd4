"""One read-only transaction on a server, and our own words for its failures."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import pyarrow as pa

from reticent._errors import DataError
from reticent._extras import require
from reticent._sources.postgres.addresses import shown, with_defaults
from reticent._threads import begun

_BATCH_BYTES = 1 << 23
_LOCK_SECONDS = 30
_SETTINGS = {
    "search_path": "pg_catalog, pg_temp",  # no user's function or operator stands in for ours
    "row_security": "off",  # an error in place of fewer rows
    # Rows come in one order, whatever the columns and whoever else is reading.
    "synchronize_seqscans": "off",
    "max_parallel_workers_per_gather": "0",
    "enable_indexonlyscan": "off",
    "jit": "off",
    # A value has one text, whatever the role's settings.
    "timezone": "'UTC'",
    "datestyle": "ISO, YMD",
    "intervalstyle": "postgres",
    "bytea_output": "hex",
    "extra_float_digits": "1",
}
_LOST = "The connection was lost, or the server ended the read. Try again, or see the server's log."
# By the server's words, as the driver gives no code for an error in the middle of a result.
_CAUSES = {
    "has no equivalent in encoding": "It holds a character that Unicode lacks. Correct that cell.",
    "permission denied": "The role has lost a right. See the server's log.",
    "does not exist": "A table was dropped or renamed meanwhile. Try again.",
    "lock timeout": "Another session keeps a table locked. Try again when it has finished.",
    "statement timeout": "The read took longer than the role's statement_timeout. Raise that.",
}


class Session(ExitStack):
    """Call `begin` before reading. Leaving the block stops any read, and disconnects."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self.name, self._reading = shown(address), False
        self._driver = require("adbc_driver_postgresql.dbapi")
        try:
            self._connection = self._driver.connect(with_defaults(address), autocommit=True)
        except self._driver.Error as error:  # libpq's words, which never hold a password
            cause = " ".join(str(error).rpartition("Failed to connect:")[2].split()).rstrip(".")
            raise DataError(
                f"{self.name} cannot be reached: {cause}. Check the address, and that any password "
                "is in ~/.pgpass or PGPASSWORD."
            ) from None
        self.enter_context(self._connection)

    @cached_property
    def database(self) -> tuple[Any, ...]:
        """The same for two sessions if they are in one database of one running server."""
        (found,) = self.rows(
            "SELECT pg_catalog.current_database(), pg_catalog.pg_postmaster_start_time()"
        )
        return found

    def begin(self, beside: "Session | None" = None) -> None:
        """Take a snapshot, or share that of another session in the same database."""
        settings = _SETTINGS | {"lock_timeout": f"'{_LOCK_SECONDS}s'"}
        statements = ["BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"]
        if beside is not None:
            ((snapshot,),) = beside.rows("SELECT quote_literal(pg_export_snapshot())")
            statements.append(f"SET TRANSACTION SNAPSHOT {snapshot}")
        statements += [f"SET LOCAL {name} = {value}" for name, value in settings.items()]
        with self._cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """A small result, from the catalogue."""
        with self._cursor() as cursor:
            return list(cursor.execute(sql).fetchall())

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        """All of a result, or an error. The next batch is fetched while the caller works on one."""
        self.callback((batches := self._batches(sql)).close)
        return batches

    def _batches(self, sql: str) -> Generator[pa.RecordBatch, None, None]:
        with self._cursor() as cursor, ExitStack() as fetching:
            cursor.adbc_statement.set_options(
                **{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)}
            )
            reader, self._reading = iter(cursor.execute(sql).fetch_record_batch()), True
            coming = begun(lambda: next(reader, None), fetching)
            try:
                while (batch := coming.result()) is not None:
                    fetching.close()  # or it would keep every batch
                    coming = begun(lambda: next(reader, None), fetching)
                    yield batch
            finally:
                if not coming.done():  # only then, as it would wait on a server that has gone
                    with suppress(self._driver.Error):
                        cursor.adbc_cancel()
        self._reading = False
        # However the driver took an early end, only a transaction that is still sound answers.
        self.rows("SELECT 1")

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        if self._reading:
            raise DataError(f"An earlier read of {self.name} did not finish. Try again.")
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except (self._driver.Error, OSError, pa.ArrowException) as error:
            if isinstance(error, MemoryError):
                raise
            # The server's own words can quote a row.
            cause = next((ours for words, ours in _CAUSES.items() if words in str(error)), _LOST)
            raise DataError(f"(private) {self.name} could not be read. {cause}") from None
