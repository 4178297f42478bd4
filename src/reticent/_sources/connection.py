"""A private DuckDB connection."""

import tempfile
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from functools import cache

import duckdb
import pyarrow as pa

from reticent._errors import DataError, PolicyError
from reticent._progress import working
from reticent._sources.stored_types import NOT_UTF8
from reticent._threads import begun, on_ctrl_c

NO_ROOM = "(private) Memory or temporary disk space ran out. Free some, or ask for less."

_Starter = Callable[[float | None], Future[duckdb.DuckDBPyConnection]]
_shared: ContextVar[_Starter | None] = ContextVar("shared", default=None)


@contextmanager
def one_database() -> Iterator[_Starter]:
    """Connections made in this block share a database, and each has temporary tables of its own.

    A database is slow to start, so call what this gives with `memory_gb` as early as possible.
    The database and its spill folder go when the outermost block ends.
    """
    if outer := _shared.get():
        yield outer
        return
    with ExitStack() as stack:

        @cache
        def start(memory_gb: float | None) -> Future[duckdb.DuckDBPyConnection]:
            own = stack.enter_context(ExitStack())
            return begun(lambda: own.enter_context(_database(memory_gb)), stack)

        stack.callback(_shared.reset, _shared.set(start))
        yield start


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="reticent-", ignore_cleanup_errors=True)
    except OSError as error:
        raise PolicyError(
            f"No temporary folder can be made: {error.strerror}. Set TMPDIR to a folder that you "
            "can write to."
        ) from None


@contextmanager
def _database(memory_gb: float | None) -> Iterator[duckdb.DuckDBPyConnection]:
    with temporary_folder() as spill:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "temp_directory": spill,
            # A killed process leaves its spill behind, and takes the key with it. Without an
            # extension to download, DuckDB encrypts only if told that its own generator will do.
            "temp_file_encryption": True,
            "force_mbedtls_unsafe": True,
            "autoinstall_known_extensions": False,
            "preserve_insertion_order": False,
            "python_enable_replacements": False,
        }
        with closing(duckdb.connect(config=settings)) as database:
            # DuckDB counts its own buffers alone, so leave room for the rest.
            whole = memory_gb * 1e9 if memory_gb else memory_limit(database)
            database.execute(f"SET memory_limit = '{whole * 0.7:.0f}B'")
            yield database


def memory_limit(db: duckdb.DuckDBPyConnection) -> int:
    """In bytes. DuckDB's default is 80% of the machine's, or of the container's."""
    asked = "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
    return int(db.execute(asked).fetchall()[0][0])


@contextmanager
def connect(memory_gb: float | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection that fetches nothing, spills only to a private folder, and quotes no rows."""
    with (
        one_database() as start,
        working("Working"),
        _heeding_ctrl_c(),
        closing(start(memory_gb).result().cursor()) as db,
    ):
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        try:
            yield db
        except duckdb.Error as error:
            raise DataError(_explain(error)) from None
        except MemoryError:
            raise DataError(NO_ROOM) from None
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
                raise KeyboardInterrupt from None
            raise


def stream(
    db: duckdb.DuckDBPyConnection, sql: str, rows: int
) -> Generator[pa.RecordBatch, None, None]:
    """A query's result in one or more batches. `db` may run nothing else until the last is read."""
    db.execute("SET arrow_large_buffer_size = true")  # or a batch could hold only 2 GB of text
    try:
        with db.sql(sql).to_arrow_reader(rows) as reader:
            yield pa.RecordBatch.from_pylist([], reader.schema)
            yield from reader
    except (OSError, pa.ArrowException) as error:  # Arrow passes on only DuckDB's text
        full = isinstance(error, MemoryError) or str(error).startswith("Out of Memory")
        raise (duckdb.OutOfMemoryException if full else duckdb.IOException) from None
    finally:
        db.execute("RESET arrow_large_buffer_size")


@contextmanager
def _heeding_ctrl_c() -> Iterator[None]:
    """Ctrl-C that comes while DuckDB is calling into Python is lost, or becomes another error."""
    pressed = False

    def note(*_: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    try:
        with on_ctrl_c(note):
            yield
    finally:
        if pressed:
            raise KeyboardInterrupt from None


def _explain(error: duckdb.Error) -> str:
    """Our own words for a failure. DuckDB's quote the rows."""
    if isinstance(error, duckdb.OutOfMemoryException):
        return NO_ROOM
    if "Invalid string encoding found in Parquet" in str(error):
        return NOT_UTF8
    return f"(private) The source could not be read ({type(error).__name__}). Check it for damage."
