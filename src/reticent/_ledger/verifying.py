"""Working the accounts out again from the history, and checking that nothing in it has changed."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reticent._accounting import FREE, Account, Cost, Movers
from reticent._errors import PolicyError, summary
from reticent._ledger.analysts import ASKER, KIND, Analyst, from_note
from reticent._ledger.balances import Balances, ParquetFiles
from reticent._ledger.comparing import claims_on, is_behind, missing
from reticent._ledger.identity import read_identity
from reticent._ledger.ledger import Ledger, Notes
from reticent._ledger.movers import read_movers
from reticent._ledger.record import of_ledger, opened
from reticent._ledger.refusals import behind_text
from reticent._ledger.rows import RECOVERED, UNREADABLE, read_accounts, read_costs
from reticent._ledger.seals import broken_seals, has_seals, last_seal
from reticent._ledger.store import Store
from reticent._ledger.terms import Terms, carry_over


@dataclass(frozen=True)
class Verified:
    terms: Terms
    accounts: dict[str, Account]
    charges: int
    seal: tuple[int, str] | None
    """The number and digest of the last seal. None if the ledger has no seals."""
    remarks: list[str]
    """What was not checked, or is odd and is no fault."""
    behind: str | None
    """What the records know to be missing from it, in words."""


def verify(path: Path, spark_folder: str | None = None) -> Verified:
    """Raises `PolicyError`, naming what is wrong, unless the ledger is whole. Writes nothing.

    An older copy is whole, as every backup is one. It cannot tell a ledger rewritten throughout.
    """
    if not path.is_file():
        raise PolicyError(
            f"There is no ledger at {path}. If this data has been used, restore its ledger."
        )
    store = Store(path, None)
    with store.transaction() as db:
        report = [line for (line,) in db.execute("PRAGMA integrity_check")]
        if report != ["ok"]:
            raise store.damaged(" ".join(report[0].split()))
        history = _History()
        try:
            seal = last_seal(db) if has_seals(db) else None
            problems = [*(broken_seals(db) if seal else ()), *history.problems(db)]
        except UNREADABLE:
            raise store.damaged("its tables cannot be read") from None
        problems = list(dict.fromkeys(problems))
        if problems:
            raise PolicyError(
                f"The ledger {path} does not verify: {summary(problems)}. Ask nothing more of "
                "it, and restore the latest copy that verifies."
            )
        assert history.terms is not None
        balances = Balances(Ledger(path, history.terms), spark_folder or f"{path}.spark")
        remarks = list(_check_balances(balances, Notes(db), len(history.paid)))
        with store.reading("its tables cannot be read"):
            behind = _behind(db, path.resolve())
    accounts = {name: replace(a, movers=history.movers) for name, a in history.accounts.items()}
    return Verified(history.terms, accounts, len(history.paid), seal, remarks, behind)


def _behind(db: sqlite3.Connection, path: Path) -> str | None:
    with opened(of_ledger(path)) as records:
        ahead = [k for k in claims_on(records, path, read_identity(db)) if is_behind(db, k)]
        return behind_text(path, ahead, len(missing(db, ahead))) if ahead else None


def _check_balances(balances: Balances, notes: Notes, charges: int) -> Iterator[str]:
    if notes.latest("balances") is None:
        balances.check_unused()
        return
    spending = balances.current(notes)
    if spending.debits > charges:
        yield (
            "The balances hold debits that have no charge here, so the ledger is an older copy. "
            "People's spending is whole, and the history is not."
        )
    if isinstance(spending.table, ParquetFiles):
        if "://" in (folder := balances.spark_folder or ""):
            yield f"The balances in {folder} were not read. `plan --engine spark` checks them."
        else:
            for _ in balances.contents(spending.table):
                pass


class _History:
    """The ledger as its entries alone would have it."""

    def __init__(self) -> None:
        self.terms: Terms | None = None
        self.accounts: dict[str, Account] = {}
        self.movers: Movers | None = None
        self.paid: dict[str, dict[str, Any]] = {}
        """By id, each charge as a receipt would give it."""
        self.analysts: dict[str, Analyst] = {}
        self._owed: dict[str, Cost] = {}
        """By analyst, what their charges add up to."""

    def problems(self, db: sqlite3.Connection) -> Iterator[str]:
        for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'"):
            yield f"the trigger {name!r} was added"
        expected = 1
        for number, id, kind, request, paid in db.execute(
            "SELECT number, id, kind, request, paid FROM entries ORDER BY number"
        ):
            if number != expected:
                yield f"entry {expected} is missing"
            expected = number + 1
            try:
                for fault in self._apply(id, kind, dict(json.loads(request)), json.loads(paid)):
                    yield f"entry {number} {fault}"
            except UNREADABLE:
                yield f"entry {number} cannot be read"
        try:
            yield from self._compare_state(db)
        except UNREADABLE:
            yield "its accounts cannot be read"
        for id, receipt in db.execute("SELECT id, receipt FROM answers"):
            try:
                yield from self._compare_answer(id, json.loads(receipt))
            except UNREADABLE:
                yield f"the answer {id!r} cannot be read"

    def _apply(self, id: str | None, kind: str, request: dict[str, Any], paid: Any) -> list[str]:
        if id is not None:
            faults = self._charge(id, paid, must_fit=kind != RECOVERED)
            return faults + (self._allowance(request[ASKER], paid) if ASKER in request else [])
        if paid:
            return ["has a cost and no id"]
        if kind.startswith(KIND):
            analyst = from_note(kind, request)
            self.analysts[analyst.name] = analyst
            owed = analyst.allowance.counted(self._owed.get(analyst.name, FREE))
            self._owed[analyst.name] = owed
            return ["gives an analyst back what they had spent"] * (not owed.within(analyst.spent))
        if kind == "balances":
            whole = isinstance(request["key"], str) and request["debits"] >= 0
            return ["is no note of the balances"] * (not whole)
        if kind not in ("opening", "amendment"):
            return []
        old, (self.terms, stated) = self.terms, read_accounts(request["terms"], request["spent"])
        if (old is None) != (kind == "opening"):
            self.accounts = stated
            return ["is out of place"]
        spent = any(account.spent != FREE for account in self.accounts.values())
        if old is None:
            self.accounts = {name: self.terms.account(name) for name in stated}
        else:
            self.accounts = carry_over(old, self.accounts, self.terms)
        if old and spent and old.fixed_differences(self.terms):
            return ["changes what is counted"]
        return ["does not carry over what was spent"] * (stated != self.accounts)

    def _charge(self, id: str, paid: Any, *, must_fit: bool) -> list[str]:
        if self.terms is None:
            return ["comes before the opening"]
        faults, self.paid[id] = [], {}
        for name, cost in read_costs(paid).items():
            account = self.accounts[name]
            if cost.infinite or min(cost.epsilon, cost.delta, cost.rho) < 0:
                return [f"has a cost of {name!r} that is negative or infinite"]
            if must_fit and not (self.terms.individual or account.can_pay(cost)):
                faults.append(f"takes {name!r} over its budget")
            self.accounts[name], self.paid[id][name] = account.after(cost), account.describe(cost)
        return faults

    def _allowance(self, name: str, paid: Any) -> list[str]:
        """A charge follows the note that debits its analyst."""
        analyst = self.analysts[name]
        before, cost = self._owed[name], analyst.cost_of(read_costs(paid))
        self._owed[name] = before + cost
        if before + cost != analyst.spent:
            return [f"was not taken from the allowance of {name!r}"]
        fits = replace(analyst.allowance, spent=before).can_pay(cost)
        return [f"takes {name!r} over their allowance"] * (not fits)

    def _compare_state(self, db: sqlite3.Connection) -> Iterator[str]:
        ((fields, spent),) = db.execute("SELECT terms, spent FROM state")
        terms, accounts = read_accounts(json.loads(fields), json.loads(spent))
        if terms != self.terms:
            yield "its budget is not the one that its history records"
            return
        for name, account in accounts.items():
            if account.spent != (total := self.accounts[name].spent):
                yield f"{name!r} shows {account.spent} spent and its history adds up to {total}"
        if not terms.individual:
            self.movers = read_movers(db, terms, afresh=True)
            if self.movers != read_movers(db, terms):
                yield "its sums for people who change tier are not those of its history"

    def _compare_answer(self, id: str, receipt: dict[str, Any]) -> Iterator[str]:
        if id in self.paid:
            if receipt.get("paid", self.paid[id]) != self.paid[id]:
                yield f"the receipt of {id!r} disagrees with its charge"
        # A peer keeps each message under its charge's id, a colon and the round.
        elif not (id.startswith("peers:") and id.rpartition(":")[0] in self.paid):
            yield f"the answer {id!r} has no charge"
