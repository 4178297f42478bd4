"""Accounts that only add up, with the history of every charge and its answer."""

import json
import logging
import os
import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reticent._accounting import FREE, Account, Cost, after_paying, shortfall
from reticent._errors import BudgetExceeded, PolicyError, QueryError, summary
from reticent._ledger import analysts, rows
from reticent._ledger.analysts import ASKER, Analyst
from reticent._ledger.coverage import Coverage
from reticent._ledger.guard import Guard
from reticent._ledger.identity import RECOVERY
from reticent._ledger.movers import read_movers, write_movers
from reticent._ledger.seals import seal
from reticent._ledger.store import MEMORY, Store
from reticent._ledger.terms import Terms, carried

_ENTRIES = (
    "SELECT id, time, kind, request, paid, id IN (SELECT id FROM answers) FROM entries {} "
    "ORDER BY number"
)
_ASKED_BY = f"json_extract(request, '$.{ASKER}') = ?"

_UNREADABLE_ACCOUNTS = "its accounts cannot be read"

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

    def recovered_since(self, id: str) -> bool:
        """Whether the ledger was recovered after this charge. If so, its steps may be missing."""
        later = self._db.execute(
            "SELECT 1 FROM entries WHERE kind = ? AND number > "
            "(SELECT number FROM entries WHERE id = ?)",
            (RECOVERY, id),
        )
        return later.fetchone() is not None

    def add(self, kind: str, note: Mapping[str, Any]) -> None:
        rows.append(self._db, None, kind, note, {})


class Ledger:
    """One account a tier, shared safely by any number of processes.

    Guarantees that the charges committed to an account never add up to more than its limit, and
    that nobody who changes tier loses more than the largest budget that they ever had.
    Sums stay valid when each cost is chosen after seeing earlier answers (Rogers et al., 2016).
    """

    def __init__(
        self, location: Path | str, terms: Terms, coverage: Coverage | None = None
    ) -> None:
        """Open the ledger, or start one. `terms` are what the caller believes it counts.

        One that has lost charges can be read, and takes no more. Nor does a second one for the
        data in `coverage`.
        """
        self.terms, self._guard = terms, None
        self.path = None if location == MEMORY else Path(location).resolve()
        if self.path is not None:
            self._guard = Guard(self.path, coverage or Coverage())
            if not os.path.exists(self.path):  # noqa: PTH110 (the store explains any error)
                self._guard.check_start()
        self._store = Store(location, lambda db: rows.write_opening(db, terms))
        if self._store.is_new:
            logging.getLogger("reticent").warning(
                "Started a new ledger at %s. If this data has been used before, stop and restore "
                "its old ledger.",
                self.path,
            )

    def accounts(self) -> dict[str, Account]:
        """Each tier's account, from the strictest up. Refused if the ledger may take no charge."""
        with self._store.transaction() as db, self._store.reading(_UNREADABLE_ACCOUNTS):
            unrecorded = self._guard is not None and self._guard.check(db)
            accounts = self._agreed_accounts(db)
        if self._guard is not None and unrecorded:
            # A ledger that cannot be written can still be looked at.
            with suppress(PolicyError), self._store.transaction(write=True) as db:
                self._guard.record(db)
        return accounts

    def charge(
        self, kind: str, request: Mapping[str, Any], paid: Mapping[str, Cost], id: str | None = None
    ) -> tuple[str, dict[str, Account]]:
        """Commit the cost and claim the id, or do neither. Returns the id and the new accounts.

        If the request names an analyst, their allowance pays too.
        """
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
        with self._writing() as db:
            accounts = self._agreed_accounts(db)
            if rows.is_taken(db, id):
                raise QueryError(f"The id {id!r} is taken. Choose another.")
            short = {name: cost for name, cost in paid.items() if not accounts[name].can_pay(cost)}
            if short and not self.terms.individual:
                raise BudgetExceeded(
                    f"Not enough budget: {shortfall(accounts, short)} Nothing was charged. Ask for "
                    "less."
                )
            if ASKER in request:
                analysts.debit(db, request[ASKER], paid)
            accounts = after_paying(accounts, paid)
            rows.write_spent(db, accounts)
            rows.append(db, id, kind, request, paid)
            if movers := next(iter(accounts.values())).movers:
                write_movers(db, movers)
        return id, accounts

    def store_answer(self, id: str, receipt: Mapping[str, Any], body: bytes) -> None:
        """Keep what a charge bought. Both parts must be safe to publish."""
        with self._store.transaction(write=True) as db:
            row = id, json.dumps(receipt), body
            db.execute("INSERT INTO answers VALUES (?, ?, ?)", row)
            seal(db, answer=row)

    def record_answers(self) -> None:
        """Have a copy that lacks the answers so far refused, or refuse if this is such a copy.

        Call it before giving out an answer that uses up part of a charge. Those come in hundreds,
        so the records do not wait for the disk, as they do for a charge.
        """
        if self._guard is not None:
            with (
                self._store.transaction(write=True) as db,
                self._store.reading(_UNREADABLE_ACCOUNTS),
            ):
                self._guard.record(db, synced=False)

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

    def latest(self, kind: str, request: Mapping[str, Any]) -> Entry | None:
        """The last charge for just this request that has an answer."""
        same = self._entries("WHERE kind = ? AND request = ?", kind, json.dumps(request))
        return next((entry for entry in reversed(same) if entry.answered), None)

    def asked_by(self, analyst: str) -> list[Entry]:
        return self._entries(f"WHERE id IS NOT NULL AND {_ASKED_BY}", analyst)

    def analysts(self) -> dict[str, Analyst]:
        with self._store.transaction() as db, self._store.reading("its analysts cannot be read"):
            return analysts.read(db)

    def add_analyst(self, name: str, limit: Cost) -> str:
        """Returns their token, which is kept nowhere."""
        with self._writing() as db:
            self._agreed_accounts(db)
            return analysts.add(db, self.terms, name, limit)

    def remove_analyst(self, name: str) -> None:
        with self._writing() as db:
            analysts.remove(db, name)

    def suspend_analyst(self, name: str, reason: str) -> None:
        with self._writing() as db:
            analysts.suspend(db, name, reason)

    @contextmanager
    def locked(self) -> Iterator[Notes]:
        """Keep every other writer out, with the terms unchanged, until the block ends."""
        with self._writing() as db:
            self._agreed_accounts(db)
            yield Notes(db)

    def history(self) -> list[Entry]:
        return self._entries("")

    def amend(self) -> list[str]:
        """Record the caller's terms as the ledger's, keeping all spending. Returns what changed."""
        with self._writing() as db:
            old, accounts = self._state(db)
            if changes := old.differences(self.terms):
                after = carried(self.path, old, accounts, self.terms)
                rows.write_terms(db, "amendment", self.terms, after)
        return changes

    def ask_servers(self) -> None:
        """Learn which tables its addresses lead to. Only a read of them makes it ask again."""
        if self._guard is not None:
            self._guard.ask_servers()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        self.ask_servers()
        with self._store.transaction(write=True) as db:
            if self._guard is None:
                yield db
                return
            with self._store.reading(_UNREADABLE_ACCOUNTS):
                before = self._guard.before_writing(db)
            yield db
            with self._store.reading(_UNREADABLE_ACCOUNTS):
                self._guard.commit(db, before)

    def _entries(self, condition: str, *values: str) -> list[Entry]:
        with self._store.transaction() as db:
            found = db.execute(_ENTRIES.format(condition), values).fetchall()
        with self._store.reading("its history cannot be read"):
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

    def _state(self, db: sqlite3.Connection) -> tuple[Terms, dict[str, Account]]:
        with self._store.reading(_UNREADABLE_ACCOUNTS):
            terms, accounts = rows.read_state(db)
            movers = None if terms.individual else read_movers(db, terms)
            return terms, {name: replace(each, movers=movers) for name, each in accounts.items()}

    def _agreed_accounts(self, db: sqlite3.Connection) -> dict[str, Account]:
        old, accounts = self._state(db)
        if changes := old.differences(self.terms):
            # An amendment cannot be undone, so say what it would do.
            moved = [
                f"{name!r} would start with {account.spent} spent"
                for name, account in carried(self.path, old, accounts, self.terms).items()
                if account.spent != (accounts[name].spent if name in accounts else FREE)
            ]
            raise PolicyError(
                f"The policy disagrees with its ledger: {summary(changes)}. Undo that, or record "
                f"it with `reticent budget POLICY --amend`, which keeps all spending."
                + f" Then {summary(moved)}."
                * bool(moved)
            )
        return accounts
