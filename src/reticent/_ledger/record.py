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
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from reticent._files import own_folder
from reticent._ledger.coverage import LIKENESS, SERVERS, Mark, has_left
from reticent._ledger.forks import no_fork
from reticent._ledger.identity import Apart, Identity, Progress
from reticent._ledger.rows import UNREADABLE, Charge

FORMAT_VERSION = 1
BESIDE = ".reticent-record"
_APPLICATION_ID = int.from_bytes(b"Retr")
_LOCK_WAIT_SECONDS = 30

# docs/reference/ledger.md describes these. A change needs a new version, a migration and a fixture.
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE ledgers (id TEXT PRIMARY KEY, path BLOB UNIQUE, state TEXT NOT NULL)",
    "CREATE TABLE sources (ledger TEXT NOT NULL, path BLOB NOT NULL, identity TEXT NOT NULL, "
    "part TEXT NOT NULL, source BLOB NOT NULL, PRIMARY KEY (ledger, path, identity, part)) "
    "WITHOUT ROWID",
    "CREATE INDEX sources_by_path ON sources (path)",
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


@dataclass(frozen=True)
class Shared:
    """Data of ours that another ledger covers too."""

    known: Known
    mark: Mark
    theirs: str
    """That ledger's name for its source."""
    certain: bool = True
    """False where two tables have the same names, and nothing tells their servers apart."""

    @property
    def apart(self) -> Apart:
        return Apart(self.known.id, self.mark.source, self.theirs)

    def is_allowed(self, identity: Identity) -> bool:
        """Whether either of the two ledgers has it that they are apart for these sources."""
        mirrored = identity.id, self.theirs, self.mark.source
        return self.apart in identity.apart or mirrored in self.known.identity.apart


class Record:
    def __init__(self, path: Path, folder: Path | None = None) -> None:
        """Paths within `folder` are kept relative to it."""
        self.path, self.folder = path, folder
        self._prefix = os.fsencode(folder.as_posix()).rstrip(b"/") + b"/" if folder else b""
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

    def covering(self, marks: Sequence[Mark], other_than: str | None) -> list[Shared]:
        """The ledgers of any of this data, once for each mark that they share."""
        found = [
            (mark, id, source, True)
            for mark in marks
            for id, source in self._rows(
                "SELECT DISTINCT ledger, source FROM sources WHERE (path = ? OR identity = ?) "
                "AND (part IN ('', ?) OR ? = '') AND ledger IS NOT ?",
                *(self._stored(mark.path), mark.identity, mark.part, mark.part, other_than),
            )
        ]
        found += [
            (mark, id, source, False)
            for mark in marks
            for id, source in self._namesakes(mark, other_than)
        ]
        ledgers = {id: self.with_id(id) for id in {id for _, id, *_ in found}}
        return [
            Shared(known, mark, os.fsdecode(source), certain)
            for mark, id, source, certain in found
            for known in ledgers[id]
        ]

    def _namesakes(self, mark: Mark, other_than: str | None) -> list[tuple[str, bytes]]:
        """Sources that could be this table, as their server or ours has given no identity."""
        if mark.told is None:
            return []
        below = self._stored(SERVERS)
        found = self._rows(
            "SELECT ledger, source, path FROM sources AS theirs WHERE path > ? AND path < ? "
            "AND identity = '' AND (part IN ('', ?) OR ? = '') AND ledger IS NOT ? "
            "AND (? IS NULL OR NOT EXISTS (SELECT 1 FROM sources WHERE ledger = theirs.ledger "
            "AND source = theirs.source AND identity != ''))",
            *(below + b"/", below + b"0", mark.part, mark.part, other_than, mark.told.system),
        )
        return [(id, source) for id, source, path in found if mark.may_be_at(self._path_of(path))]

    def contested(self, id: str | None, marks: Sequence[Mark]) -> list[Mark]:
        """The marks of this ledger's that another has too, under the names that they were given."""
        if not marks:
            return []
        found = self._rows(
            "SELECT path, identity, part, source FROM sources AS ours WHERE ledger = ? AND ("
            "path != x'' AND EXISTS (SELECT 1 FROM sources WHERE path = ours.path "
            "AND ledger != ours.ledger) OR identity != '' AND EXISTS (SELECT 1 FROM sources "
            "WHERE identity = ours.identity AND ledger != ours.ledger))",
            id,
        )
        names = {tuple(key): os.fsdecode(source) for *key, source in found}
        return [
            replace(mark, source=names[key], told=None)
            for mark in (marks if names else ())
            if (key := self._key(mark)) in names
        ]

    def lacking(self, id: str | None, marks: Sequence[Mark]) -> list[Mark]:
        """The marks that are not yet noted for this ledger."""
        if not marks:
            return []
        held = set(self._rows("SELECT path, identity, part FROM sources WHERE ledger = ?", id))
        return [mark for mark in marks if self._key(mark) not in held]

    def names(self, id: str | None) -> list[str]:
        found = self._rows("SELECT DISTINCT source FROM sources WHERE ledger = ?", id)
        return [os.fsdecode(source) for (source,) in found]

    def name_of(self, id: str | None, mark: Mark) -> str | None:
        """What this ledger has been calling the source of this data."""
        found = self._rows(
            "SELECT source FROM sources WHERE ledger = ? AND (path = ? OR identity = ?) "
            "AND part = ? LIMIT 1",
            *(id, self._stored(mark.path), mark.identity, mark.part),
        )
        return os.fsdecode(found[0][0]) if found else None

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
        for known in self.with_id(id):
            if known.path != path:
                self._free_paths(known, path)
        self._write("UPDATE ledgers SET path = NULL WHERE path = ? AND id != ?", place, id)
        self._write(
            "INSERT INTO ledgers VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET path = excluded.path, state = excluded.state",
            *(id, place, state),
        )
        for mark in self.lacking(id, marks):
            self._write(
                "INSERT OR IGNORE INTO sources VALUES (?, ?, ?, ?, ?)",
                *(id, *self._key(mark), os.fsencode(mark.source)),
            )
        for charge in charges:
            self._write("INSERT OR IGNORE INTO terms VALUES (NULL, ?)", charge.terms)
            self._write(
                "INSERT OR IGNORE INTO charges "
                "SELECT ?, ?, ?, ?, number FROM terms WHERE terms = ?",
                *(id, charge.key, charge.id, charge.paid, charge.terms),
            )

    def _free_paths(self, known: Known, new: Path) -> None:
        """Other data may take the paths that a moved ledger's has left. A file stays known."""
        held: dict[bytes, set[str]] = {}
        for stored, identity in self._rows(
            "SELECT path, identity FROM sources WHERE ledger = ? AND path != x''", known.id
        ):
            held.setdefault(stored, set()).add(identity)
        for stored, identities in held.items():
            if has_left(self._path_of(stored), identities, known.path, new):
                self._write(
                    "DELETE FROM sources WHERE ledger = ? AND path = ? "
                    "AND (identity = '' OR identity LIKE ?)",
                    *(known.id, stored, f"{LIKENESS}%"),
                )
                self._write(
                    "UPDATE OR REPLACE sources SET path = x'' WHERE ledger = ? AND path = ?",
                    *(known.id, stored),
                )

    def _ledgers(self, condition: str, value: object) -> list[Known]:
        found = self._rows(f"SELECT id, path, state FROM ledgers WHERE {condition}", value)
        with self._tolerant():
            return [self._known(id, path, json.loads(state)) for id, path, state in found]
        return []

    def _known(self, id: str, stored: bytes | None, state: dict[str, Any]) -> Known:
        path = None if stored is None else self._path_of(stored)
        number, digest = state["seal"]
        progress = Progress((int(number), str(digest)), int(state["recoveries"]), state["balances"])
        return Known(self, id, path, Identity.from_json(state), progress)

    def _key(self, mark: Mark) -> tuple[bytes, str, str]:
        return self._stored(mark.path), mark.identity or "", mark.part

    def _stored(self, path: Path) -> bytes:
        if path == self.folder:
            return b"."
        return os.fsencode(path.as_posix()).removeprefix(self._prefix)

    def _path_of(self, stored: bytes) -> Path:
        return (self.folder or Path()) / os.fsdecode(stored)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._tolerant():
            return [] if self._db is None else self._db.execute(query, values).fetchall()
        return []

    def _write(self, statement: str, *values: object) -> None:
        if self._locked:
            self._rows(statement, *values)

    @property
    def _remedy(self) -> str:
        if self.folder is None:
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
        records.append(Record(own_folder() / "record.sqlite"))
    return records


@contextmanager
def opened(
    records: list[Record], *, write: bool = False, synced: bool = True
) -> Iterator[list[Record]]:
    with no_fork(), ExitStack() as stack:
        for record in records:
            stack.enter_context(closing(record)).open(write=write, synced=synced)
        yield records
