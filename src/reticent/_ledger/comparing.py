"""A ledger against the records: what they know to have been spent that it does not hold."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path

from reticent._ledger import rows
from reticent._ledger.coverage import Mark
from reticent._ledger.identity import Identity, Replaced, read_progress
from reticent._ledger.record import Known, Record
from reticent._ledger.rows import Charge
from reticent._ledger.seals import sealed_entry


def claims_on(records: Sequence[Record], path: Path, identity: Identity) -> list[Known]:
    """The ledgers that this one must continue: those last seen at its path, or with its id."""
    here = [known for record in records for known in record.at(path)]
    # One record can be out of date about a ledger that the other knows to have been replaced.
    replaced = identity.replaced.union(*(known.identity.replaced for known in here))
    here = [known for known in here if not any(_ends(each, known, path) for each in replaced)]
    # One that was seen here may have been charged elsewhere since, which only one record saw.
    ids = dict.fromkeys(filter(None, [identity.id, *sorted(known.id for known in here)]))
    copies = [k for record in records for id in ids for k in record.with_id(id) if k.path != path]
    return here + copies


def _ends(replaced: Replaced, known: Known, path: Path) -> bool:
    """A replacement holds at its own path, which goes along with the record in its folder."""
    if replaced.id != known.id:
        return False
    then = Path(replaced.path)
    if known.record.folder is not None and not os.path.lexists(then.parent):
        return then.name == path.name
    return then == path


def keys_in(db: sqlite3.Connection) -> set[str]:
    return {charge.key for charge in rows.charges_after(db, 0)}


def missing(db: sqlite3.Connection | None, claims: Iterable[Known]) -> list[Charge]:
    """The charges that the ledger lacks, each once."""
    held = set() if db is None else keys_in(db)
    known = {charge.key: charge for each in claims for charge in each.record.charges(each.id)}
    return [charge for key, charge in known.items() if key not in held]


def is_copy(db: sqlite3.Connection, known: Known) -> bool:
    """Whether the two have a charge in common."""
    return not keys_in(db).isdisjoint(charge.key for charge in known.record.charges(known.id))


def is_behind(db: sqlite3.Connection, known: Known) -> bool:
    """Whether the record saw a write that this ledger neither holds nor has made up for."""
    if sealed_entry(db, known.progress.seal) is not None:
        return False
    if missing(db, [known]):
        return True
    # With every charge there, a run's steps or messages, or a debit, can still be missing.
    is_sealed = known.progress.seal[0] > 0
    return is_sealed and known.progress.recoveries >= read_progress(db).recoveries


def unrecorded(db: sqlite3.Connection, record: Record, id: str | None) -> list[Charge]:
    """The ledger's charges from where this record leaves off."""
    entries = [sealed_entry(db, known.progress.seal) for known in record.with_id(id)]
    return list(rows.charges_after(db, max(filter(None, entries), default=0)))


def commit_with(
    db: sqlite3.Connection,
    records: Sequence[Record],
    path: Path,
    identity: Identity,
    marks: Sequence[Mark],
) -> None:
    """Commit the ledger and then its locked records.

    A crash in between leaves them behind the ledger, which refuses nothing. It also comes before
    any answer, so a restore that then goes unnoticed hands back only what bought nothing.
    """
    if identity.id is not None:
        progress = read_progress(db)
        for record in records:
            record.save(path, identity, progress, unrecorded(db, record, identity.id), marks)
    db.commit()
    for record in records:
        record.commit()
