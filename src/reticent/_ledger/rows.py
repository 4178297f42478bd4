"""The rows of a ledger's tables, read and written within a transaction."""

import hashlib
import json
import math
import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from typing import Any

from reticent._accounting import Account, Cost, ranked
from reticent._ledger.seals import seal
from reticent._ledger.terms import Terms

UNREADABLE = ValueError, TypeError, LookupError, AttributeError, ArithmeticError
"""What reading a record can raise, once it has been edited."""

RECOVERED = "recovered"
"""The kind of a charge that a ledger had lost, and that a record gave back."""

_FACTS = (
    "CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID"
)


@dataclass(frozen=True)
class Charge:
    """What is needed to count a charge again."""

    key: str
    """A digest of its entry, which tells it from every other charge in any copy of the ledger."""
    id: str
    paid: str
    """JSON, as in the ledger."""
    terms: str
    """JSON: those in force when it was made."""


def charges_after(db: sqlite3.Connection, number: int) -> Iterator[Charge]:
    """The charges that follow this entry, oldest first."""
    before = db.execute(
        "SELECT request FROM entries WHERE kind IN ('opening', 'amendment') AND number <= ? "
        "ORDER BY number DESC LIMIT 1",
        (number,),
    ).fetchone()
    terms = json.dumps(json.loads(before[0])["terms"]) if before else ""
    for id, time, kind, request, paid in db.execute(
        "SELECT id, time, kind, request, paid FROM entries WHERE number > ? ORDER BY number",
        (number,),
    ):
        if kind == RECOVERED:
            yield Charge(json.loads(request)["key"], id, paid, terms)
        elif id is not None:
            key = hashlib.sha256(json.dumps([id, time, kind, request, paid]).encode()).hexdigest()
            yield Charge(key[:32], id, paid, terms)
        elif kind in ("opening", "amendment"):
            terms = json.dumps(json.loads(request)["terms"])


def last_entry(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT max(number) FROM entries").fetchone()[0])


def append(
    db: sqlite3.Connection,
    id: str | None,
    kind: str,
    request: Mapping[str, Any],
    paid: Mapping[str, Cost],
) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    added = db.execute(
        "INSERT INTO entries (id, time, kind, request, paid) VALUES (?, ?, ?, ?, ?)",
        (id, now, kind, json.dumps(request), json.dumps(write_costs(paid))),
    )
    seal(db, entry=added.lastrowid)


def is_taken(db: sqlite3.Connection, id: str) -> bool:
    return db.execute("SELECT 1 FROM entries WHERE id = ?", (id,)).fetchone() is not None


def has_charges(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM entries WHERE id IS NOT NULL").fetchone() is not None


def latest_note(db: sqlite3.Connection, kind: str) -> dict[str, Any] | None:
    found = db.execute(
        "SELECT request FROM entries WHERE kind = ? ORDER BY number DESC LIMIT 1", (kind,)
    ).fetchone()
    return dict(json.loads(found[0])) if found else None


def read_state(db: sqlite3.Connection) -> tuple[Terms, dict[str, Account]]:
    ((stored, spent),) = db.execute("SELECT terms, spent FROM state")
    return read_accounts(json.loads(stored), json.loads(spent))


def write_spent(db: sqlite3.Connection, accounts: Mapping[str, Account]) -> None:
    db.execute("UPDATE state SET spent = ?", (json.dumps(_spends(accounts)),))


def write_opening(db: sqlite3.Connection, terms: Terms) -> None:
    write_terms(db, "opening", terms, {name: terms.account(name) for name in terms.limits})


def write_terms(
    db: sqlite3.Connection, kind: str, terms: Terms, accounts: Mapping[str, Account]
) -> None:
    fields, spent = vars(terms) | {"limits": write_costs(terms.limits)}, _spends(accounts)
    db.execute("DELETE FROM state")
    db.execute("INSERT INTO state VALUES (?, ?)", (json.dumps(fields), json.dumps(spent)))
    append(db, None, kind, {"terms": fields, "spent": spent}, {})


def read_fact(db: sqlite3.Connection, name: str) -> Any:
    """None if it was never written."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'facts'").fetchone():
        return None
    found = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return json.loads(found[0]) if found else None


def write_fact(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute(_FACTS)
    db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))


def _spends(accounts: Mapping[str, Account]) -> dict[str, dict[str, str]]:
    return write_costs({name: account.spent for name, account in accounts.items()})


def write_costs(costs: Mapping[str, Cost]) -> dict[str, dict[str, str]]:
    return {
        name: {"epsilon": str(cost.epsilon), "delta": str(cost.delta)}
        | ({"rho": str(cost.rho)} if cost.rho else {})
        for name, cost in costs.items()
    }


def read_terms(fields: dict[str, Any]) -> Terms:
    fields = fields | {"limits": read_costs(fields["limits"])}
    return Terms(**fields)


def read_accounts(
    fields: dict[str, Any], spent: Mapping[str, Mapping[str, str]]
) -> tuple[Terms, dict[str, Account]]:
    terms, spends = read_terms(fields), read_costs(spent)
    return terms, {name: terms.account(name, spends[name]) for name in ranked(terms.limits)}


def read_costs(stored: Mapping[str, Mapping[str, str]]) -> dict[str, Cost]:
    return {
        name: Cost(
            math.inf if cost["epsilon"] == "inf" else Fraction(cost["epsilon"]),
            Fraction(cost["delta"]),
            Fraction(cost.get("rho", 0)),
        )
        for name, cost in stored.items()
    }
