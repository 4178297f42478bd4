"""Holds a ledger to the records, so that its budget starts again only when the custodian says so.

Locks are taken in one order: the ledger, the record beside it, and the user's record.
"""

import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from reticent._errors import PolicyError
from reticent._ledger import refusals, rows
from reticent._ledger.comparing import (
    claims_on,
    commit_with,
    is_behind,
    is_copy,
    missing,
    unrecorded,
)
from reticent._ledger.coverage import Coverage
from reticent._ledger.identity import Identity, read_identity, write_identity
from reticent._ledger.record import Known, Record, beside, of_ledger, opened


def declaration(ledger: Path) -> Path:
    """An empty file that says, until the ledger's next use, that its budget is a new one."""
    return ledger.with_name(f"{ledger.name}.new-budget")


@dataclass(frozen=True)
class Before:
    """The ledger as a transaction found it."""

    identity: Identity
    charged: bool
    changes: int

    @property
    def predates_records(self) -> bool:
        return self.charged and self.identity.id is None


class Guard:
    def __init__(self, path: Path, coverage: Coverage) -> None:
        self._path, self._coverage = path, coverage
        self._sources = frozenset(data.name(path) for data in coverage.data)
        self._tried_to_catch_up = False

    def check_start(self) -> None:
        """Refuse to start the ledger if that would forget spending."""
        if declaration(self._path).exists():
            return
        refusal: PolicyError | None = None
        with opened(of_ledger(self._path)) as records, self._with_others(records) as every:
            if claims := claims_on(records, self._path, Identity()):
                refusal = refusals.gone(
                    self._path, self._coverage, claims, len(missing(None, claims))
                )
            elif sharing := self._sharing(every, Identity()):
                refusal = refusals.second(self._path, self._coverage, *sharing[0])
        if refusal and not self._path.exists():  # else another process has just started it
            raise refusal

    def check(self, db: sqlite3.Connection) -> bool:
        """Refuse a ledger that must not be charged. Returns whether to `record` it now."""
        before = _found(db)
        with opened(of_ledger(self._path)) as records:
            id = self._review(db, before, records).id
            if declaration(self._path).exists():
                return True
            if self._tried_to_catch_up or not before.charged:
                return False
            self._tried_to_catch_up = not all(self._is_current(db, each, id) for each in records)
            return self._tried_to_catch_up

    def record(self, db: sqlite3.Connection, *, synced: bool = True) -> None:
        """Within a write: bring the records up to date. Only a declaration changes the ledger."""
        self._commit(db, _found(db), written=False, synced=synced)

    def before_writing(self, db: sqlite3.Connection) -> Before:
        """Refuse before any work is done. The write must end in `commit`."""
        before = _found(db)
        with opened(of_ledger(self._path)) as records:
            self._review(db, before, records)
        return before

    def commit(self, db: sqlite3.Connection, before: Before) -> None:
        if db.total_changes != before.changes:
            self._commit(db, before, written=True, synced=True)

    def _commit(
        self, db: sqlite3.Connection, before: Before, *, written: bool, synced: bool
    ) -> None:
        # Reviewed under the records' locks, as a copy has a ledger lock of its own.
        with opened(of_ledger(self._path), write=True, synced=synced) as records:
            declared = declaration(self._path).exists()
            identity = self._review(db, before, records)
            charged = rows.has_charges(db)
            if charged:
                identity = replace(identity, id=identity.id or secrets.token_hex(16))
            if charged or declared:
                identity = replace(identity, sources=identity.sources | self._sources)
            if (written or declared) and identity != before.identity:
                write_identity(db, identity)
            commit_with(db, records, self._path, identity, self._coverage.marks())
            if declared:
                declaration(self._path).unlink(missing_ok=True)

    def _review(self, db: sqlite3.Connection, before: Before, records: list[Record]) -> Identity:
        """The identity under which the ledger may go on, or a refusal."""
        identity, sharing = before.identity, []
        claims = claims_on(records, self._path, identity)
        is_new_source = not self._sources <= identity.sources
        with self._with_others(records, needed=is_new_source) as every:
            if is_new_source:
                sharing = self._sharing(every, identity)
            if declaration(self._path).exists():
                others = {identity.id, *(k.id for k in claims), *(k.id for k, _ in sharing)}
                return replace(
                    identity, id=None, settled=identity.settled.union(filter(None, others))
                )
            if before.predates_records:
                # Ledgers that already share a source stay usable, unless they are copies.
                claims += [known for known, _ in sharing if is_copy(db, known)]
                sharing = []
            if ahead := [known for known in claims if is_behind(db, known)]:
                raise refusals.behind(self._path, self._coverage, ahead, len(missing(db, ahead)))
            for known, data in sharing:
                if is_behind(db, known):
                    raise refusals.second(self._path, self._coverage, known, data)
        return replace(identity, id=claims[0].id) if claims and not identity.id else identity

    def _sharing(self, records: Sequence[Record], identity: Identity) -> list[tuple[Known, Path]]:
        """Other ledgers of the same data, those that are still in use first."""
        marks = self._coverage.marks()
        found = [
            (known, data)
            for record in records
            for known, data in record.covering(marks)
            if known.id not in {identity.id, *identity.settled}
            and identity.id not in known.identity.settled
        ]
        return sorted(found, key=lambda pair: pair[0].path is None)

    @contextmanager
    def _with_others(self, records: list[Record], *, needed: bool = True) -> Iterator[list[Record]]:
        """These records, and any in or above the data's folder, for a ledger kept far from it."""
        folders = {folder for data in self._coverage.data if needed for folder in data.path.parents}
        others = [beside(folder) for folder in sorted(folders - {self._path.parent})]
        with opened(others):
            yield records + others

    def _is_current(self, db: sqlite3.Connection, record: Record, id: str | None) -> bool:
        """Merely looking at a copy does not make it the ledger. Looking at one that moved does."""
        places = [known.path for known in record.with_id(id)]
        return any(path and path.exists() for path in places) and not unrecorded(db, record, id)


def _found(db: sqlite3.Connection) -> Before:
    return Before(read_identity(db), rows.has_charges(db), db.total_changes)
