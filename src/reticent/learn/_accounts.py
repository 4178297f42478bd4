"""The ledger, as training uses it: one charge for a run, and a count of the steps taken on it."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

from reticent._accounting import (
    EVERYONE,
    Account,
    Cost,
    as_text,
    highest,
    lowest,
    parse_delta,
    parse_epsilon,
    shortfall,
    trimmed,
)
from reticent._errors import BudgetExceeded, PolicyError, QueryError
from reticent._ledger import Entry, Ledger, Terms
from reticent._ledger.rows import RECOVERED
from reticent._policy import ledgers
from reticent.learn._plan import Plan, offers
from reticent.learn._request import Request, individual_refusal

KIND = "learn"


def open_ledger(request: Request, options: Mapping[str, Any]) -> Ledger | None:
    """The policy's ledger, or the one at `ledger=`, or None."""
    named = options.keys() & {"ledger", "budget"}
    if request.policy is not None:
        if named:
            raise QueryError("A policy names its own ledger and budget. Leave those two out.")
        return ledgers.open_ledger(request.policy)
    if not named:
        return None
    if len(named) == 1:
        raise QueryError(
            "ledger and budget go together: the file, and the lifetime (epsilon, delta) that it "
            "holds you to. For a table's ledger, give its policy instead."
        )
    path, budget = options["ledger"], options["budget"]
    if not isinstance(path, str | os.PathLike):
        raise QueryError(f"ledger must be the path of a file, not {path!r}.")
    if not isinstance(budget, tuple | list) or len(budget) != 2:
        raise QueryError("Training needs delta, so give budget as (epsilon, delta).")
    limit, cost = (
        Cost(parse_epsilon(budget[0]), parse_delta(budget[1])),
        highest(offers(request).values()),
    )
    # Before the file is made, so that a slip of the hand is not recorded as the lifetime budget.
    if not Path(path).exists() and not _fits(cost, Account(limit)):
        raise BudgetExceeded(
            f"This run costs {cost}, and the lifetime budget is only {limit}. Nothing was "
            "charged. Ask for less, or give a larger budget."
        )
    ledger = Ledger(
        Path(path), Terms("person" if "person" in options else "row", {EVERYONE: limit})
    )
    _check_terms(ledger, limit)
    return ledger


def _fits(cost: Cost, account: Account) -> bool:
    return account.can_pay(trimmed({EVERYONE: account}, {EVERYONE: cost})[EVERYONE])


def _check_terms(ledger: Ledger, limit: Cost) -> None:
    """The ledger would refuse these too, but in words that assume a policy."""
    recorded = [entry for entry in ledger.history() if entry.kind in ("opening", "amendment")]
    old = recorded[-1].request["terms"]
    if old["accounting"] == "individual":
        raise individual_refusal(ledger.path)
    if old["person"] or old["column"] or old.get("composition", "basic") != "basic":
        raise PolicyError(
            f"The ledger {ledger.path} has its terms from a policy. Pass that as "
            "policy=, in place of ledger and budget."
        )
    if old["unit"] != ledger.terms.unit:
        raise PolicyError(
            f"The ledger {ledger.path} counts something else: {old['unit']}, and not "
            f"{ledger.terms.unit}. Such costs do not add up. Use the ledger that counts this."
        )
    held = old["limits"][EVERYONE]
    if held != {"epsilon": str(limit.epsilon), "delta": str(limit.delta)}:
        amounts = (text if text == "inf" else as_text(Fraction(text)) for text in held.values())
        raise PolicyError(
            f"The ledger {ledger.path} holds a lifetime budget of ({', '.join(amounts)}), not "
            f"{limit}. Give that one."
        )


def payable(request: Request, ledger: Ledger | None) -> dict[str, Cost]:
    """The offers of the tiers that can pay in full. The other tiers are left out."""
    wanted = offers(request)
    if ledger is None:
        return wanted
    accounts = ledger.accounts()
    charges = trimmed(accounts, _by_account(request, wanted))
    short = {name: cost for name, cost in charges.items() if not accounts[name].can_pay(cost)}
    if short and len(short) == len(charges):
        raise BudgetExceeded(
            f"Not enough budget: {shortfall(accounts, short)} Nothing was charged. Ask for less."
        )
    if short:
        logging.getLogger("reticent").warning(
            "Left out of this run: %s", shortfall(accounts, short)
        )
    return _within(request, {n: cost for n, cost in wanted.items() if n not in short}, charges)


def _within(
    request: Request, wanted: Mapping[str, Cost], charges: Mapping[str, Cost]
) -> dict[str, Cost]:
    """Each tier's offer, held to what its account is charged."""
    return {
        name: lowest([cost, charges[name if request.policy else EVERYONE]])
        for name, cost in wanted.items()
    }


def _by_account(request: Request, paid: Mapping[str, Cost]) -> Mapping[str, Cost]:
    """Without a policy nothing says who is in which tier next time, so all share one account."""
    return paid if request.policy else {EVERYONE: highest(paid.values())}


def charge(ledger: Ledger, plan: Plan, id: str) -> None:
    record = {
        "asked": plan.request.to_json(),
        "rate": str(plan.rate),
        "steps": plan.steps,
        "multipliers": dict(plan.multipliers),
    }
    ledger.charge(KIND, record, _by_account(plan.request, plan.paid), id)


def paid_plan(entry: Entry, request: Request) -> Plan:
    """The plan that a charge bought. It comes from the ledger, so no checkpoint can alter it."""
    record, asked = entry.request, request.to_json()
    if entry.kind == RECOVERED:
        raise QueryError(
            "The checkpoint's run was lost with a ledger, and only its cost was recovered, so it "
            "cannot go on. Keep its weights, and give another checkpoint path to pay for a new run."
        )
    if entry.kind != KIND:
        raise QueryError("The checkpoint names a charge that is no training run. Remove it.")
    if changed := [name for name in asked if asked[name] != record["asked"][name]]:
        names = ", ".join(changed).replace("tiers", "epsilon, delta, share, size or tiers")
        raise QueryError(
            f"The checkpoint's run was paid for with other settings: {names}. Give the same ones "
            "to resume it, or another checkpoint path to pay for a new run."
        )
    paid = {name: cost for name, cost in offers(request).items() if name in record["multipliers"]}
    paid = _within(request, paid, entry.paid)
    return Plan(request, paid, record["multipliers"], Fraction(record["rate"]), record["steps"])


class Allowance:
    """The steps that a run may still take.

    With a ledger, steps are claimed there before they are taken, a block at a time. However often a
    checkpoint is copied or resumed, the steps on one charge never add up to more than its plan.
    """

    def __init__(self, steps: int, ledger: Ledger | None, id: str) -> None:
        self._steps, self._ledger, self._id = steps, ledger, id
        self._process = os.getpid()
        self.held = self._claimed = 0
        self._claim(0)

    @property
    def remaining(self) -> int:
        return self._steps - self._claimed + self.held

    def take(self) -> None:
        if os.getpid() != self._process:
            raise QueryError("A run cannot go on in a forked process. Start or resume it there.")
        if not self.held:
            self._claim(max(self._steps // 100, 1))
        if not self.held:
            raise BudgetExceeded(
                f"All {self._steps} steps of this run are used. More training is a new run, at a "
                "new cost."
            )
        self.held -= 1

    def release(self) -> None:
        """Hand back the steps that were claimed and not taken."""
        unused, self.held = self.held, 0
        if unused and os.getpid() == self._process:
            self._claim(-unused)

    def finish(self) -> None:
        """Show the run as answered in the history. The model itself is not stored."""
        if self._ledger is not None:
            with suppress(PolicyError):  # another holder of the checkpoint was first
                self._ledger.store_answer(self._id, {"steps": self._steps}, b"")

    def _claim(self, wanted: int) -> None:
        if self._ledger is None:
            granted = min(wanted, self._steps - self._claimed)
        else:
            kind = f"steps of {self._id}"
            with self._ledger.locked() as notes:
                self._claimed = (notes.latest(kind) or {"claimed": 0})["claimed"]
                if notes.recovered_since(self._id):  # steps may have been taken that it has lost
                    self._claimed, wanted = self._steps, 0
                if granted := min(wanted, self._steps - self._claimed):
                    notes.add(kind, {"claimed": self._claimed + granted})
        self._claimed += granted
        self.held = max(granted, 0)
