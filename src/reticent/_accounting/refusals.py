"""Why an account cannot pay, in words."""

from collections.abc import Mapping

from reticent._accounting.accounts import Account
from reticent._accounting.amounts import exact_text
from reticent._accounting.costs import Cost
from reticent._errors import summary

_MOVERS = (
    "Nobody who changes tier may lose more than their largest budget, and someone whose largest"
)


def shortfall(accounts: Mapping[str, Account], short: Mapping[str, Cost]) -> str:
    """Sentences on what each tier in `short` is asked for, and has left."""
    causes: list[str] = []
    reasons: list[str] = []
    for name, cost in short.items():
        account, asked = accounts[name], accounts[name].counted(cost)
        if asked.within(account.remaining):
            causes.append(f"{name!r} has spent {account.spent}, which is over its {account.room}")
            continue
        left = _text(account, account.remaining, with_delta=bool(asked.delta))
        causes.append(f"{name!r} is asked for {asked} and has {left} left")
        if not reasons:
            reasons = [
                _movers_text(accounts, account, part)
                for part in _held_back(account)
                if vars(asked)[part] > vars(account.remaining)[part]
            ][:1]
    return " ".join([f"{summary(causes)}.", *reasons])


def movers_note(accounts: Mapping[str, Account]) -> str | None:
    """Why a tier has less left than its budget less its spending, if one has."""
    held = {name: each for name, each in accounts.items() if each.remaining != each.unspent}
    if not held:
        return None
    first, *others = held
    who = f"{first!r} and {len(others)} more have" if others else f"{first!r} has"
    reason = _movers_text(accounts, held[first], _held_back(held[first])[0])
    return f"{who} less left than is unspent. {reason}"


def _held_back(account: Account) -> list[str]:
    remaining, unspent = vars(account.remaining), vars(account.unspent)
    return [part for part in ("epsilon", "rho", "delta") if remaining[part] < unspent[part]]


def _movers_text(accounts: Mapping[str, Account], held: Account, part: str) -> str:
    movers = held.movers
    assert movers is not None
    budget = min(
        (epsilon for epsilon in movers.lost if epsilon >= held.limit.epsilon),
        key=lambda epsilon: vars(movers.left(epsilon))[part],
    )
    tiers = [name for name, account in accounts.items() if account.limit.epsilon == budget]
    whose = f"is that of {tiers[-1]!r}" if tiers else f"was epsilon {exact_text(budget)}"
    lost, room = (
        exact_text(vars(cost)[part]) for cost in (movers.lost[budget], movers.room(budget))
    )
    return f"{_MOVERS} {whose} may have lost {part} {lost} of {room}."


def _text(account: Account, cost: Cost, *, with_delta: bool) -> str:
    main = f"rho {exact_text(cost.rho)}" if account.concentrated else str(Cost(cost.epsilon))
    return f"{main}, delta {exact_text(cost.delta)}" if with_delta else main
