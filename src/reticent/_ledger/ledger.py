"""Accounts that only add up, with the history of every charge and its answer."""

import json
import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reticent._accounting import FREE, Account, Cost, after_paying, shortfall
from reticent._errors import BudgetExceeded, PolicyError, QueryError, summary
from reticent._ledger import rows
from reticent._ledger.movers import read_movers, write_movers
from reticent._ledger.rows import UNREADABLE
from reticent._ledger.seals import seal
from reticent._ledger.store import Store
from reticent._ledger.terms import Terms, carry_over

_ENTRIES = (
    "SELECT id, time, kind, request, paid, id IN (SELECT id FROM answers) FROM entries {} "
    "ORDER BY number"
)

AUDITING = ContextVar("auditing", default=False)
"""While it is set, a ledger on disk takes no charge."""


@dataclass(frozen=True)
class Entry:
    """One line of the history: a charge, or (with no id) the opening, an amendment or a note."""

    id: str | None
    time: str
    kind: str
    request: dict[str, Any]
    paid: dict[str, Cost]
    answered: bool


class Notes:
    """Public entries that cost nothing, within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def latest(self, kind: str) -> dict[str, Any] | None:
        return rows.latest_note(self._db, kind)

    def add(self, kind: str, note: Mapping[str, Any]) -> None:
        rows.append(self._db, None, kind, note, {})


class Ledger:
    """One account a tier, shared safely by any number of processes.

    Guarantees that the charges committed to an account never add up to more than its limit, and
    that nobody who changes tier loses more than the largest budget that they ever had.
    Sums stay valid when each cost is chosen after seeing earlier answers (Rogers et al., 2016).
    """

    def __init__(self, location: Path | str, terms: Terms) -> None:
        """Open the ledger, or start one. `terms` are what the caller believes it counts."""
        self.terms = terms
        fresh = {name: terms.account(name) for name in terms.limits}
        self._store = Store(location, lambda db: rows.write_terms(db, "opening", terms, fresh))
        self.path = self._store.path

    def accounts(self) -> dict[str, Account]:
        """Each tier's account, from the strictest up."""
        with self._store.transaction() as db:
            return self._agreed_accounts(db)

    def charge(
        self, kind: str, request: Mapping[str, Any], paid: Mapping[str, Cost], id: str | None = None
    ) -> tuple[str, dict[str, Account]]:
        """Commit the cost and claim the id, or do neither. Returns the id and the new accounts."""
        if any(c.infinite or min(c.epsilon, c.delta, c.rho) < 0 for c in paid.values()):
            raise ValueError("a charge must be finite and not negative")
        if self.terms.composition != "zcdp" and any(cost.rho for cost in paid.values()):
            raise ValueError("only a zCDP ledger counts rho")
        if self.path is not None and AUDITING.get():
            raise QueryError(
                f"An audit repeats its function, which would use up the budget in {self.path}. "
                'Nothing was charged. Use made-up data, and a policy with ledger = ":memory:".'
            )
        id = id or secrets.token_hex(6)
        with self._store.transaction(write=True) as db:
            accounts = self._agreed_accounts(db)
            if rows.is_taken(db, id):
                raise QueryError(f"The id {id!r} is taken. Choose another.")
            short = {name: cost for name, cost in paid.items() if not accounts[name].can_pay(cost)}
            if short and not self.terms.individual:
                raise BudgetExceeded(
                    f"Not enough budget: {shortfall(accounts, short)} Nothing was charged. Ask for "
                    "less."
                )
            accounts = after_paying(accounts, paid)
            rows.write_spent(db, accounts)
            rows.append(db, id, kind, request, paid)
            if movers := next(iter(accounts.values())).movers:
                write_movers(db, movers)
        return id, accounts

    def store_answer(self, id: str, receipt: Mapping[str, Any], body: bytes) -> None:
        """Keep what a charge bought. Both parts must be safe to publish."""
        row = id, json.dumps(receipt), body
        with self._store.transaction(write=True) as db:
            db.execute("INSERT INTO answers VALUES (?, ?, ?)", row)
            seal(db, answer=row)

    def answer(self, id: str) -> tuple[dict[str, Any], bytes]:
        """The stored receipt and body of a charge."""
        with self._store.transaction() as db:
            row = db.execute("SELECT receipt, body FROM answers WHERE id = ?", (id,)).fetchone()
        if row is None:
            raise QueryError(
                f"{id!r} was charged but has no answer: it failed, or is still running. A second "
                "try must be paid for, under another id."
            )
        return json.loads(row[0]), row[1]

    def entry(self, id: str) -> Entry | None:
        return next(iter(self._entries("WHERE id = ?", id)), None)

    def answered(self, kind: str) -> list[str]:
        """The ids of the charges of this kind that have an answer, newest first."""
        with self._store.transaction() as db:
            found = db.execute(
                "SELECT id FROM entries WHERE kind = ? AND id IN (SELECT id FROM answers) "
                "ORDER BY number DESC",
                (kind,),
            ).fetchall()
        return [str(id) for (id,) in found]

    @contextmanager
    def locked(self) -> Iterator[Notes]:
        """Keep every other writer out, with the terms unchanged, until the block ends."""
        with self._store.transaction(write=True) as db:
            self._agreed_accounts(db)
            yield Notes(db)

    def history(self) -> list[Entry]:
        return self._entries("")

    def amend(self) -> list[str]:
        """Record the caller's terms as the ledger's, keeping all spending. Returns what changed."""
        with self._store.transaction(write=True) as db:
            old, accounts = self._state(db)
            if changes := old.differences(self.terms):
                rows.write_terms(db, "amendment", self.terms, self._carried(old, accounts))
        return changes

    def _entries(self, condition: str, *values: str) -> list[Entry]:
        with self._store.transaction() as db:
            found = db.execute(_ENTRIES.format(condition), values).fetchall()
        try:
            return [
                Entry(
                    id,
                    time,
                    kind,
                    json.loads(request),
                    rows.read_costs(json.loads(paid)),
                    bool(done),
                )
                for id, time, kind, request, paid, done in found
            ]
        except UNREADABLE:
            raise self._store.damaged("its history cannot be read") from None

    def _state(self, db: sqlite3.Connection) -> tuple[Terms, dict[str, Account]]:
        try:
            terms, accounts = rows.read_state(db)
            movers = None if terms.individual else read_movers(db, terms)
            return terms, {name: replace(each, movers=movers) for name, each in accounts.items()}
        except UNREADABLE:
            raise self._store.damaged("its accounts cannot be read") from None

    def _agreed_accounts(self, db: sqlite3.Connection) -> dict[str, Account]:
        old, accounts = self._state(db)
        if changes := old.differences(self.terms):
            # An amendment cannot be undone, so say what it would do.
            moved = [
                f"{name!r} would start with {account.spent} spent"
                for name, account in self._carried(old, accounts).items()
                if account.spent != (accounts[name].spent if name in accounts else FREE)
            ]
            raise PolicyError(
                f"The policy disagrees with its ledger: {summary(changes)}. Undo that, or record "
                f"it with `reticent budget POLICY --amend`, which keeps all spending."
                + f" Then {summary(moved)}."
                * bool(moved)
            )
        return accounts

    def _carried(self, old: Terms, accounts: Mapping[str, Account]) -> dict[str, Account]:
        fixed = old.fixed_differences(self.terms)
        if fixed and any(account.spent != FREE for account in accounts.values()):
            raise PolicyError(
                f"The ledger {self.path} counts something else: {'; '.join(fixed)}. That cannot "
                "change once budget is spent, as the costs would not add up. Undo the change."
            )
        return carry_over(old, accounts, self.terms)
