"""The ledger's SQLite file: its format, and transactions that survive a crash."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from reticent._errors import PolicyError, ReticentError
from reticent._files import drafted
from reticent._ledger.forks import no_fork
from reticent._ledger.rows import UNREADABLE

MEMORY = ":memory:"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"Retc")
_LOCK_WAIT_SECONDS = 120

# docs/reference/ledger.md describes these tables, and those of seals.py and rows.py. A change to
# them needs a new version, a migration and a fixture.
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE state (terms TEXT NOT NULL, spent TEXT NOT NULL);
CREATE TABLE entries (
    number INTEGER PRIMARY KEY,
    id TEXT UNIQUE,
    time TEXT NOT NULL,
    kind TEXT NOT NULL,
    request TEXT NOT NULL,
    paid TEXT NOT NULL
);
CREATE INDEX entries_by_kind ON entries (kind);
CREATE TABLE answers (id TEXT PRIMARY KEY, receipt TEXT NOT NULL, body BLOB NOT NULL);
"""


class Store:
    """One ledger file. Each transaction has its own connection, so threads and forks are safe."""

    def __init__(
        self, location: Path | str, begin: Callable[[sqlite3.Connection], None] | None
    ) -> None:
        """Open the file or, given `begin` to write its first rows, create it."""
        self.path = None if location == MEMORY else Path(location).resolve()
        self._lock, self.is_new = threading.Lock(), False
        if begin is None:
            return
        if self.path is None:
            self._memory = sqlite3.connect(MEMORY, isolation_level=None, check_same_thread=False)
            self._memory.executescript(_SCHEMA)
            begin(self._memory)
        else:
            with self._errors():
                if not self.path.exists():
                    self.is_new = _create(self.path, begin)

    def __del__(self) -> None:
        if hasattr(self, "_memory"):
            self._memory.close()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """All of the block or none of it; a write is on disk before the block returns."""
        with no_fork(), self._errors(), self._connection() as connection, connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            self._check(connection)
            yield connection

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self.path is None:
            with self._lock:
                yield self._memory
            return
        # mode=rw: a ledger that has gone missing must not come back empty.
        address = f"{self.path.as_uri()}?mode=rw"
        with closing(
            sqlite3.connect(address, uri=True, isolation_level=None, timeout=_LOCK_WAIT_SECONDS)
        ) as connection:
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA fullfsync = ON")
            yield connection

    def _check(self, connection: sqlite3.Connection) -> None:
        application, version, pages, page_size = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version", "page_count", "page_size")
        )
        if application != _APPLICATION_ID:
            raise self.damaged("it is empty or holds something else")
        if version > FORMAT_VERSION:
            raise PolicyError(
                f"The ledger {self.path} has format {version}, and this Reticent reads up to "
                f"{FORMAT_VERSION}. Upgrade Reticent."
            )
        # SQLite reads a cut-off last page as zeros, without complaint.
        if self.path is not None and self.path.stat().st_size < pages * page_size:
            raise self.damaged("it is cut short")

    @contextmanager
    def reading(self, failure: str) -> Iterator[None]:
        """Take rows that cannot be read for damage."""
        try:
            yield
        except ReticentError:
            raise
        except UNREADABLE:
            raise self.damaged(failure) from None

    def damaged(self, cause: str) -> PolicyError:
        return PolicyError(
            f"{self.path} is not a whole Reticent ledger: {cause}. Check the path, or restore the "
            "latest copy. With no copy, move the file away and run `reticent budget POLICY "
            "--recover`. It was left as it is, since a new ledger would forget what was spent."
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            if str(cause).startswith(("no such table", "no such column", "Could not decode")):
                raise self.damaged("its tables cannot be read") from None
            raise PolicyError(
                f"The ledger {self.path} cannot be used: {cause}. Check that its folder exists, "
                "is writable and has free space, and that no other program holds it locked."
            ) from None
        except sqlite3.DatabaseError as error:
            raise self.damaged(str(error)) from None
        except UnicodeDecodeError:  # SQLite's message quotes the damaged bytes
            raise self.damaged("its tables cannot be read") from None


def is_database(path: Path) -> bool:
    """Whether the file begins as SQLite's do."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


def _create(path: Path, begin: Callable[[sqlite3.Connection], None]) -> bool:
    """Build the ledger aside, so that an empty or half-made file at `path` always means damage."""
    with suppress(FileExistsError):  # another process was first
        with (
            drafted(path, replace=False, private=False) as draft,
            closing(sqlite3.connect(draft)) as connection,
        ):
            connection.execute("PRAGMA journal_mode = OFF")
            connection.executescript(_SCHEMA)
            with connection:
                begin(connection)
        return True
    return False
