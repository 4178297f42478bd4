"""The ledger, as peers use it."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

from reticent._accounting import EVERYONE, Account, Cost, parse_delta, parse_epsilon, shortened
from reticent._errors import BudgetExceeded, PolicyError, QueryError
from reticent._ledger import Ledger, Terms
from reticent._ledger.coverage import covering
from reticent.peers._arguments import each

KIND = "peers"
# Ledgers store these two privacy units, so they can never be reworded.
COST_FUNCTION = "one agent's cost function, against replacement"
PERSON_AT_A_SITE = "one person's rows at one site"

Location = str | PathLike[str]
Budget = float | tuple[float, float]


def open_ledger(
    path: Location,
    budget: Any,
    cost: Cost,
    unit: str,
    person: str | None,
    data: Sequence[Path],
    amend: bool = False,
) -> Ledger:
    """The ledger at `path`, for a lifetime budget of epsilon or of (epsilon, delta)."""
    if not isinstance(path, str | PathLike):
        raise QueryError(f"ledger must be the path of a file, not {path!r}.")
    limit = _limit(budget)
    # Before the file is made, so that a slip of the hand is not recorded as the lifetime budget.
    if not Path(path).exists() and not Account(limit).can_pay(cost):
        raise BudgetExceeded(
            f"This run costs {cost}, and the lifetime budget is only {limit}"
            f"{'' if limit.delta or not cost.delta else ', with no delta'}. Nothing was charged. "
            "Ask for less, or give a larger budget."
        )
    terms = Terms(unit, {EVERYONE: limit}, person)
    ledger = Ledger(Path(path), terms, covering(*data))
    recorded = [entry for entry in ledger.history() if entry.kind in ("opening", "amendment")]
    old = recorded[-1].request["terms"]
    if any(old[key] != vars(terms)[key] for key in ("unit", "person", "column", "accounting")):
        raise PolicyError(
            f"The ledger {path} counts something else: {_counted(old)}, and not "
            f"{_counted(vars(terms))}. Such costs do not add up. Use the ledger that counts this."
        )
    kept = old["limits"][EVERYONE]
    held = Cost(
        math.inf if kept["epsilon"] == "inf" else Fraction(kept["epsilon"]), Fraction(kept["delta"])
    )
    if amend:
        ledger.amend()
    elif held != limit:
        raise PolicyError(
            f"The ledger {path} holds a lifetime budget of {held}, not {limit}. Give that one. "
            "`reticent peers run --amend` records a new budget, and keeps all spending."
        )
    return ledger


def _limit(budget: Any) -> Cost:
    paired = isinstance(budget, tuple | list) and len(budget) == 2
    epsilon, delta = budget if paired else (budget, 0)
    return Cost(parse_epsilon(epsilon), parse_delta(delta))


def offers(epsilon: object, delta: object, agents: int, budget: object) -> tuple[object, object]:
    """A simulation's epsilons and deltas, without the float error that could overrun `budget`."""
    if budget is None:
        return epsilon, delta
    epsilons = each(epsilon, "epsilon", agents, parse_epsilon)
    deltas = each(delta, "delta", agents, parse_delta)
    costs = [shortened(cost, _limit(budget)) for cost in map(Cost, epsilons, deltas)]
    return [cost.epsilon for cost in costs], [cost.delta for cost in costs]


def _counted(terms: Mapping[str, Any]) -> str:
    person = f" by {terms['person']!r}" if terms["person"] else ""
    tiers = " in tiers" if terms["column"] else ""
    balances = " with a balance each" if terms["accounting"] == "individual" else ""
    return f"{terms['unit']}{person}{tiers}{balances}"


def charge_simulation(
    path: Location | None,
    budget: object,
    unit: str,
    costs: Sequence[Cost],
    request: Mapping[str, Any],
    data: Sequence[Path] = (),
) -> None:
    """Charge the most that any one site loses."""
    if (path is None) != (budget is None):
        raise QueryError(
            "ledger and budget go together: the file, and the lifetime epsilon or "
            "(epsilon, delta) that it holds you to."
        )
    if path is not None:
        most = Cost(max(cost.epsilon for cost in costs), max(cost.delta for cost in costs))
        # Someone at two sites loses more than this, so it must not pass for a person's whole loss.
        counted = PERSON_AT_A_SITE if unit == "person" else unit
        open_ledger(path, budget, most, counted, None, data).charge(KIND, request, {EVERYONE: most})
