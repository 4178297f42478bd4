"""Analysts, each with a token and an allowance inside the table's budget.

An analyst is the latest note of the kind `analyst:NAME`. Each of their charges writes a new one in
its own transaction, so the table and the allowance pay together or not at all.
"""

import hashlib
import json
import re
import secrets
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from reticent._accounting import FREE, Account, Cost, highest, shortfall
from reticent._errors import BudgetExceeded, QueryError, suggest
from reticent._ledger import rows
from reticent._ledger.identity import RECOVERY
from reticent._ledger.terms import Terms

ASKER = "analyst"
"""The key of a request that names the analyst who pays for it."""
KIND = "analyst:"

_NAME = re.compile(r"\w([\w .@'-]{0,62}[\w.])?")
_LATEST = """SELECT number, kind, request FROM entries WHERE number IN (
    SELECT max(number) FROM entries WHERE kind > 'analyst:' AND kind < 'analyst;' GROUP BY kind
) ORDER BY kind"""

State = Literal["active", "suspended", "removed"]


@dataclass(frozen=True)
class Analyst:
    name: str
    token: str | None
    """Its SHA-256. A token is 256 random bits, so a slow hash would add nothing."""
    limit: Cost
    spent: Cost
    concentrated: bool
    state: State = "active"
    reason: str | None = None
    """Why they are suspended."""

    @property
    def allowance(self) -> Account:
        return Account(self.limit, self.spent, self.concentrated)

    def cost_of(self, paid: Mapping[str, Cost]) -> Cost:
        """The most that any tier pays, so that nobody loses more to them than the allowance."""
        return highest(map(self.allowance.counted, paid.values()))

    def after(self, paid: Mapping[str, Cost]) -> "Analyst":
        """Raises `BudgetExceeded` unless they may make a release that costs this."""
        cost, who = self.cost_of(paid), {self.name: self.allowance}
        if self.state != "active":
            raise BudgetExceeded(
                f"{self.name!r} is {self.state}. Nothing was charged. Ask the table's custodian."
            )
        if cost.rho and not self.concentrated:
            raise BudgetExceeded(
                "Gaussian noise needs a delta, and your allowance has none. Nothing was charged. "
                "Give epsilon alone."
            )
        if not self.allowance.can_pay(cost):
            raise BudgetExceeded(
                f"Not enough allowance: {shortfall(who, {self.name: cost})} Nothing was charged. "
                "Ask for less, or ask the table's custodian for more."
            )
        return replace(self, spent=self.spent + cost)


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def read(db: sqlite3.Connection) -> dict[str, Analyst]:
    """By name. A recovered ledger may lack a removal or a charge, so it suspends everyone."""
    ((recovery,),) = db.execute("SELECT max(number) FROM entries WHERE kind = ?", (RECOVERY,))
    found = {}
    for number, kind, note in db.execute(_LATEST).fetchall():
        analyst = from_note(kind, json.loads(note))
        if analyst.state == "active" and number < (recovery or 0):
            analyst = replace(analyst, state="suspended", reason="the ledger was recovered")
        found[analyst.name] = analyst
    return found


def add(db: sqlite3.Connection, terms: Terms, name: str, limit: Cost) -> str:
    """Returns their token. Someone who was here before keeps what they had spent."""
    if not _NAME.fullmatch(name):
        raise QueryError(
            "An analyst's name has 1 to 64 letters, digits, spaces or marks among . @ ' - _, and "
            "starts with a letter or a digit."
        )
    _check_limit(terms, limit)
    old = read(db).get(name)
    if old and old.state == "active":
        raise QueryError(
            f"{name!r} is an analyst already. For a new token or allowance, remove them and add "
            "them again. What they have spent is kept."
        )
    new = Analyst(name, None, limit, FREE, terms.concentrated and bool(limit.delta))
    if old and old.spent.rho and not new.concentrated:
        raise QueryError(f"What {name!r} has spent is counted in rho. Give a --delta too.")
    token = f"rt_{secrets.token_urlsafe(32)}"
    spent = new.allowance.counted(old.spent) if old else FREE
    _write(db, replace(new, token=token_digest(token), spent=spent))
    return token


def remove(db: sqlite3.Connection, name: str) -> None:
    present = {name: each for name, each in read(db).items() if each.state != "removed"}
    if name not in present:
        raise QueryError(f"There is no analyst {name!r}. {suggest(name, present)}")
    _write(db, replace(present[name], token=None, state="removed", reason=None))


def suspend(db: sqlite3.Connection, name: str, reason: str) -> None:
    if (analyst := read(db)[name]).state == "active":
        _write(db, replace(analyst, state="suspended", reason=reason))


def debit(db: sqlite3.Connection, name: str, paid: Mapping[str, Cost]) -> None:
    _write(db, read(db)[name].after(paid))


def from_note(kind: str, note: Mapping[str, Any]) -> Analyst:
    costs = rows.read_costs({part: note[part] for part in ("limit", "spent")})
    return Analyst(kind.removeprefix(KIND), **{**note, **costs})


def _write(db: sqlite3.Connection, analyst: Analyst) -> None:
    note = vars(analyst) | rows.write_costs({"limit": analyst.limit, "spent": analyst.spent})
    del note["name"]
    rows.append(db, None, KIND + analyst.name, note, {})


def _check_limit(terms: Terms, limit: Cost) -> None:
    """Under individual accounting, releases on different people may add up to more than that."""
    most = highest(terms.limits.values())
    if not (terms.individual or most.infinite or limit.within(most)):
        raise QueryError(
            f"An allowance must fit inside the table's budget, which is {most} at most. Give less."
        )
