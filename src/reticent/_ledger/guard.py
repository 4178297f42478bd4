"""Holds a ledger to the records, so that its budget starts again only when the custodian says so.

Locks are taken in one order: the ledger, the record beside it, and the user's record.
"""

import os
import secrets
import sqlite3
from collections.abc import Sequence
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
from reticent._ledger.coverage import Coverage, Mark
from reticent._ledger.identity import Identity, Replaced, read_identity, write_identity
from reticent._ledger.record import Known, Record, Shared, beside, of_ledger, opened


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
        self._sources = [(data, data.name(path)) for data in coverage.data]
        self._tried_to_catch_up = False
        self._sources_passed = False

    def ask_servers(self) -> None:
        """Call it before taking a lock, so that nobody else waits for a connection."""
        for data in self._coverage.data:
            data.server()

    def check_start(self) -> None:
        """Refuse to start the ledger if that would forget spending."""
        if declaration(self._path).exists():
            return
        refusal: PolicyError | None = None
        with opened(of_ledger(self._path)) as records, opened(self._other_records()) as others:
            if claims := claims_on(records, self._path, Identity()):
                refusal = refusals.gone(
                    self._path, self._coverage, claims, len(missing(None, claims))
                )
            elif sharing := _sharing(records + others, None, self._marks(records, None)):
                refusal = refusals.second(self._path, self._coverage, sharing[0])
        if refusal and not self._path.exists():  # else another process has just started it
            raise refusal

    def check(self, db: sqlite3.Connection) -> bool:
        """Refuse a ledger that must not be charged. Returns whether to `record` it now."""
        before = _found(db)
        with opened(of_ledger(self._path)) as records:
            id = self._review(db, before, records)[0].id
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
            identity, marks = self._review(db, before, records, final=True)
            if rows.has_charges(db):
                identity = replace(identity, id=identity.id or secrets.token_hex(16))
            if (written or declared) and identity != before.identity:
                write_identity(db, identity)
            commit_with(db, records, self._path, identity, marks)
            if declared:
                declaration(self._path).unlink(missing_ok=True)

    def _review(
        self, db: sqlite3.Connection, before: Before, records: list[Record], *, final: bool = False
    ) -> tuple[Identity, list[Mark]]:
        """The identity under which the ledger may go on and the data checked, or a refusal."""
        identity = before.identity
        claims = claims_on(records, self._path, identity)
        if declaration(self._path).exists():
            return self._declared(identity, claims, records)
        if claims and not identity.id:
            identity = _continuing(identity, claims)
        # Listing files is slow, so a commit alone looks for new ones in a source that is known.
        is_due = final or not self._sources_passed
        marks = self._marks(records, identity.id, listed=final) if is_due else []
        new = marks
        for record in records:
            new = record.lacking(identity.id, new)
        # Another ledger may have taken over a source since, while this one was away.
        contested = [mark for record in records for mark in record.contested(identity.id, marks)]
        checked = marks if before.predates_records else new + contested
        with opened(self._other_records() if checked else []) as others:
            sharing = _sharing(records + others, identity.id, checked)
            if before.predates_records:
                # Ledgers that already share a source stay usable, unless they are copies.
                ledgers = {shared.known.id: shared.known for shared in sharing}
                claims += [known for known in ledgers.values() if is_copy(db, known)]
                gained = _gained(records, identity.id, new)
                apart = {shared.apart for shared in sharing if shared.mark not in gained}
                identity = _continuing(replace(identity, apart=identity.apart | apart), claims)
            if ahead := [known for known in claims if is_behind(db, known)]:
                raise refusals.behind(self._path, self._coverage, ahead, len(missing(db, ahead)))
            fresh = set(new)
            rivals = {
                (shared.known.record, shared.known.id, shared.certain, shared.mark in fresh): shared
                for shared in sharing
                if not shared.is_allowed(identity)
            }
            for (*_, is_new), shared in rivals.items():
                # To hold all that it has spent so far is not enough, if it can spend more.
                if (is_new and self._goes_on(shared.known)) or is_behind(db, shared.known):
                    raise refusals.second(self._path, self._coverage, shared)
        self._sources_passed = before.charged
        return identity, marks

    def _goes_on(self, other: Known) -> bool:
        return other.path is not None and other.path != self._path and os.path.lexists(other.path)

    def _declared(
        self, identity: Identity, claims: Sequence[Known], records: list[Record]
    ) -> tuple[Identity, list[Mark]]:
        """The custodian's word is for this path, and for the sources that are shared now."""
        marks = self._marks(records, identity.id)
        with opened(self._other_records()) as others:
            apart = {shared.apart for shared in _sharing(records + others, None, marks)}
        ids = {identity.id, *(known.id for known in claims)}
        replaced = {Replaced(id, str(self._path)) for id in ids if id}
        return Identity(None, identity.replaced | replaced, identity.apart | apart), marks

    def _marks(
        self, records: Sequence[Record], id: str | None, *, listed: bool = True
    ) -> list[Mark]:
        """A source keeps its first name, so that what was declared of it outlasts a move."""
        marks: list[Mark] = []
        for data, name in self._sources:
            own = next(data.marks(name))
            first = _first_name(records, id, [own])
            if not first and data.server():  # another address may have led to the same table
                first = _first_name(records, id, list(data.marks(name)))
            marks += (
                data.marks(first or name) if listed or not first else [replace(own, source=first)]
            )
        return marks

    def _other_records(self) -> list[Record]:
        """Any in or above the data's folder, for a ledger kept far from it."""
        folders = {folder for data in self._coverage.data for folder in data.path.parents}
        return [beside(folder) for folder in sorted(folders - {self._path.parent})]

    def _is_current(self, db: sqlite3.Connection, record: Record, id: str | None) -> bool:
        """Merely looking at a copy does not make it the ledger. Looking at one that moved does."""
        places = [known.path for known in record.with_id(id)]
        return any(path and path.exists() for path in places) and not unrecorded(db, record, id)


def _first_name(records: Sequence[Record], id: str | None, marks: Sequence[Mark]) -> str | None:
    names = (record.name_of(id, mark) for mark in marks for record in records)
    return next(filter(None, names), None)


def _sharing(records: Sequence[Record], id: str | None, marks: Sequence[Mark]) -> list[Shared]:
    """Other ledgers of the same data, those that are still in use first."""
    found = [shared for record in records for shared in record.covering(marks, id)]
    return sorted(found, key=lambda shared: (shared.known.path is None, not shared.certain))


def _gained(records: Sequence[Record], id: str | None, new: Sequence[Mark]) -> set[Mark]:
    """The new marks within sources that the records have seen this ledger cover."""
    seen = {source for record in records for source in record.names(id)}
    return {mark for mark in new if mark.source in seen}


def _continuing(identity: Identity, claims: Sequence[Known]) -> Identity:
    """An old ledger that was only looked at has its identity in the records alone."""
    if not claims:
        return identity
    return replace(identity, id=claims[0].id, apart=identity.apart | claims[0].identity.apart)


def _found(db: sqlite3.Connection) -> Before:
    return Before(read_identity(db), rows.has_charges(db), db.total_changes)
