"""A record, outside the ledgers, of where each is, what it covers and what it has been charged.

There is one beside each ledger, which moves with its folder and outlasts a container, and one in
the user's own folder, which sees a whole folder copied or restored. A record that cannot be used is
passed over with a warning, as the other still serves.
"""

import json
import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from reticent._ledger.coverage import Mark
from reticent._ledger.identity import Identity, Progress
from reticent._ledger.rows import UNREADABLE, Charge

FORMAT_VERSION = 1
BESIDE = ".reticent-record"
_APPLICATION_ID = int.from_bytes(b"Retr")
_LOCK_WAIT_SECONDS = 30

# docs/ledger.md describes these tables. A change needs a new version, a migration and a fixture.
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE ledgers (id TEXT PRIMARY KEY, path BLOB UNIQUE, state TEXT NOT NULL)",
    "CREATE TABLE sources (path BLOB NOT NULL, identity TEXT NOT NULL, part TEXT NOT NULL, "
    "ledger TEXT NOT NULL, PRIMARY KEY (path, identity, part, ledger)) WITHOUT ROWID",
    "CREATE INDEX sources_by_identity ON sources (identity)",
    "CREATE TABLE terms (number INTEGER PRIMARY KEY, terms TEXT NOT NULL UNIQUE)",
    "CREATE TABLE charges (ledger TEXT NOT NULL, key TEXT NOT NULL, id TEXT NOT NULL, "
    "paid TEXT NOT NULL, terms INTEGER NOT NULL, UNIQUE (ledger, key))",
)


@dataclass(frozen=True)
class Known:
    """A ledger, as one record last saw it."""

    record: "Record"
    id: str
    path: Path | None
    """None once another ledger has taken its place."""
    identity: Identity
    progress: Progress


class Record:
    def __init__(self, path: Path, folder: Path | None = None) -> None:
        """Paths within `folder` are kept relative to it."""
        self.path, self._folder = path, folder
        self._db: sqlite3.Connection | None = None
        self._locked = False

    def open(self, *, write: bool, synced: bool) -> None:
        """To write, it is created if need be, and locked until `commit` or `close`."""
        with self._tolerant():
            if write and not self.path.exists():
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self.path.touch()
            if not self.path.exists():
                return
            db = self._db = sqlite3.connect(
                f"{self.path.as_uri()}?mode=rw",
                uri=True,
                isolation_level=None,
                timeout=_LOCK_WAIT_SECONDS,
            )
            if not synced:
                db.execute("PRAGMA synchronous = OFF")
            if write:
                self._lock(db)
            ((application, version),) = db.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version"
            )
            if (application, version) == (0, 0) and self._locked:
                for statement in _SCHEMA:
                    db.execute(statement)
            elif (application, version) == (0, 0):  # its first writer has not finished
                self.close()
            elif application != _APPLICATION_ID:
                raise ValueError
            elif version > FORMAT_VERSION:
                _warn(self.path, f"it has format {version}", "Upgrade Reticent")
                self.close()

    def _lock(self, db: sqlite3.Connection) -> None:
        try:
            # Spilling would lock out readers, who may hold the ledger that we are about to commit.
            db.execute("PRAGMA cache_spill = OFF")
            db.execute("BEGIN IMMEDIATE")
            self._locked = True
        except sqlite3.OperationalError as error:  # it may still be read
            _warn(self.path, str(error), self._remedy)

    def commit(self) -> None:
        with self._tolerant():
            if self._db is not None:
                self._db.commit()

    def close(self) -> None:
        db, self._db, self._locked = self._db, None, False
        if db is not None:
            db.close()

    def at(self, path: Path) -> list[Known]:
        return self._ledgers("path = ?", self._stored(path))

    def with_id(self, id: str | None) -> list[Known]:
        return self._ledgers("id = ?", id)

    def covering(self, marks: Iterable[Mark]) -> list[tuple[Known, Path]]:
        """The ledgers of any of this data, each with a path that it shares."""
        shared: dict[str, Path] = {}
        for mark in marks:
            for (id,) in self._rows(
                "SELECT ledger FROM sources WHERE (path = ? OR identity = ?) "
                "AND (part IN ('', ?) OR ? = '')",
                *(self._stored(mark.path), mark.identity, mark.part, mark.part),
            ):
                shared.setdefault(id, mark.path)
        return [(known, path) for id, path in shared.items() for known in self.with_id(id)]

    def charges(self, id: str) -> list[Charge]:
        found = self._rows(
            "SELECT key, id, paid, terms.terms FROM charges JOIN terms ON number = charges.terms "
            "WHERE ledger = ? ORDER BY charges.rowid",
            id,
        )
        return [Charge(*row) for row in found]

    def save(
        self,
        path: Path,
        identity: Identity,
        progress: Progress,
        charges: Iterable[Charge],
        marks: Sequence[Mark],
    ) -> None:
        """Note where a ledger is and how far it has come, and add these charges and marks."""
        id, place = identity.id, self._stored(path)
        state = json.dumps(identity.to_json() | vars(progress))
        if marks and any(known.path != path for known in self.with_id(id)):
            # It has moved, so the old names of its data are free again.
            self._write("DELETE FROM sources WHERE ledger = ?", id)
        self._write("UPDATE ledgers SET path = NULL WHERE path = ? AND id != ?", place, id)
        self._write(
            "INSERT INTO ledgers VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET path = excluded.path, state = excluded.state",
            *(id, place, state),
        )
        for mark in marks:
            self._write(
                "INSERT OR IGNORE INTO sources VALUES (?, ?, ?, ?)",
                *(self._stored(mark.path), mark.identity or "", mark.part, id),
            )
        for charge in charges:
            self._write("INSERT OR IGNORE INTO terms VALUES (NULL, ?)", charge.terms)
            self._write(
                "INSERT OR IGNORE INTO charges "
                "SELECT ?, ?, ?, ?, number FROM terms WHERE terms = ?",
                *(id, charge.key, charge.id, charge.paid, charge.terms),
            )

    def _ledgers(self, condition: str, value: object) -> list[Known]:
        found = self._rows(f"SELECT id, path, state FROM ledgers WHERE {condition}", value)
        with self._tolerant():
            return [self._known(id, path, json.loads(state)) for id, path, state in found]
        return []

    def _known(self, id: str, stored: bytes | None, state: dict[str, Any]) -> Known:
        path = None if stored is None else (self._folder or Path()) / os.fsdecode(stored)
        number, digest = state["seal"]
        progress = Progress((int(number), str(digest)), int(state["recoveries"]), state["balances"])
        return Known(self, id, path, Identity.from_json(state), progress)

    def _stored(self, path: Path) -> bytes:
        if self._folder is not None and path.is_relative_to(self._folder):
            path = path.relative_to(self._folder)
        return os.fsencode(path.as_posix())

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._tolerant():
            return [] if self._db is None else self._db.execute(query, values).fetchall()
        return []

    def _write(self, statement: str, *values: object) -> None:
        if self._locked:
            self._rows(statement, *values)

    @property
    def _remedy(self) -> str:
        if self._folder is None:
            return "Make it writable, or set XDG_STATE_HOME to a folder that is writable and kept"
        return "Make it writable"

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            _warn(self.path, getattr(error, "strerror", None) or str(error), self._remedy)
            self.close()
        except (sqlite3.Error, *UNREADABLE):
            _warn(self.path, "it is damaged", "Delete it, and the next charge writes it again")
            self.close()


@cache  # once a process
def _warn(path: Path, cause: str, remedy: str) -> None:
    logging.getLogger("reticent").warning(
        "The record %s cannot be kept: %s. A ledger that is lost, copied or restored may then go "
        "unnoticed. %s.",
        path,
        cause,
        remedy,
    )


def beside(folder: Path) -> Record:
    return Record(folder / BESIDE, folder)


def of_ledger(ledger: Path) -> list[Record]:
    """In the order in which everyone locks them."""
    records = [beside(ledger.parent)]
    with suppress(RuntimeError):  # there is no home folder
        folder = platformdirs.user_state_path("reticent", appauthor=False)
        if folder.is_absolute():
            records.append(Record(folder / "record.sqlite"))
    return records


@contextmanager
def opened(
    records: list[Record], *, write: bool = False, synced: bool = True
) -> Iterator[list[Record]]:
    with ExitStack() as stack:
        for record in records:
            stack.enter_context(closing(record)).open(write=write, synced=synced)
        yield records
