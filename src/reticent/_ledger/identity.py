"""Which budget a ledger holds, and how far its history has come."""

import sqlite3
from dataclasses import dataclass
from typing import Any, NamedTuple

from reticent._ledger import rows
from reticent._ledger.seals import has_seals, last_seal

RECOVERY = "recovery"
"""The kind of the note that follows the charges of one recovery."""


class Replaced(NamedTuple):
    """A ledger whose place this one took, by a declaration or a recovery."""

    id: str
    path: str


class Apart(NamedTuple):
    """A ledger with a separate budget for one source, and what each of the two calls that."""

    id: str
    ours: str
    theirs: str


@dataclass(frozen=True)
class Identity:
    """Kept in the ledger, so that it moves with the file and every user's record learns of it."""

    id: str | None = None
    """Random, and given with a charge: copies that were made before then owe each other nothing."""
    replaced: frozenset[Replaced] = frozenset()
    apart: frozenset[Apart] = frozenset()
    """By the custodian's word, or from before there were records."""

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, "replaced": sorted(self.replaced), "apart": sorted(self.apart)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Identity":
        replaced = frozenset(Replaced(*each) for each in stored.get("replaced", ()))
        apart = frozenset(Apart(*each) for each in stored.get("apart", ()))
        return cls(stored["id"], replaced, apart)


def read_identity(db: sqlite3.Connection) -> Identity:
    stored = rows.read_fact(db, "identity")
    return Identity() if stored is None else Identity.from_json(stored)


def write_identity(db: sqlite3.Connection, identity: Identity) -> None:
    rows.write_fact(db, "identity", identity.to_json())


@dataclass(frozen=True)
class Progress:
    seal: tuple[int, str]
    """The last one's number and digest, or 0 and "" where there are no seals."""
    recoveries: int
    """Above that of every record which a recovery has drawn on."""
    balances: dict[str, Any] | None
    """The latest note of them."""


def read_progress(db: sqlite3.Connection) -> Progress:
    return Progress(
        last_seal(db) if has_seals(db) else (0, ""),
        (rows.latest_note(db, RECOVERY) or {"number": 0})["number"],
        rows.latest_note(db, "balances"),
    )
