"""Which budget a ledger holds, and how far its history has come."""

import sqlite3
from dataclasses import dataclass
from typing import Any

from reticent._ledger import rows
from reticent._ledger.seals import has_seals, last_seal

RECOVERY = "recovery"
"""The kind of the note that follows the charges of one recovery."""


@dataclass(frozen=True)
class Identity:
    """Kept in the ledger, so that it moves with the file and every user's record learns of it."""

    id: str | None = None
    """Random, and given with a charge: copies that were made before then owe each other nothing."""
    settled: frozenset[str] = frozenset()
    """The ids of ledgers that the custodian has declared apart, or has recovered into this one."""
    sources: frozenset[str] = frozenset()
    """The names of the data that it has been found to be the only ledger of."""

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, "settled": sorted(self.settled), "sources": sorted(self.sources)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Identity":
        return cls(stored["id"], frozenset(stored["settled"]), frozenset(stored["sources"]))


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
