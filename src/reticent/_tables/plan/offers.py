"""What each tier puts up for one release. Only the policy and the public accounts go in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from reticent._accounting import (
    LEAST_DELTA,
    Account,
    Amount,
    Cost,
    amplified,
    gaussian_mu,
    round_down,
    shortfall,
    sqrt_down,
    trimmed,
)
from reticent._errors import BudgetExceeded, QueryError, suggest
from reticent._tables.plan.request import Request


def make_offers(
    accounts: Mapping[str, Account], request: Request, *, total: bool, keys: bool = False
) -> dict[str, Cost]:
    """The offers of the tiers that can pay in full. A total needs every tier that is asked.

    `keys` says whether keys are to be chosen privately, which spends delta in any ledger.
    """
    if request.rho and not all(account.concentrated for account in accounts.values()):
        raise QueryError(
            "This ledger counts in epsilon. Give epsilon, or start a ledger with composition = "
            '"zcdp" under [budget].'
        )
    asked = _asked(list(accounts), request.tiers)
    wanted = {
        name: _offer(account, request, keys)
        for name, account in accounts.items()
        if request.epsilon or request.rho or not account.limit.infinite
    }
    wanted = trimmed(accounts, wanted)

    def payable(name: str) -> bool:
        return accounts[name].can_pay(amplified(wanted[name], request.sample))

    paying = [cost for name, cost in wanted.items() if name in asked and payable(name)]
    for name in asked:
        if name not in wanted:
            wanted[name] = _unlimited_offer(paying or list(wanted.values()))
    _check_delta([wanted[name] for name in asked], request, keys)
    offers = {name: wanted[name] for name in asked if payable(name)}
    short = {name: amplified(wanted[name], request.sample) for name in asked if name not in offers}
    if short and (total or not offers):
        raise _refusal(short, offers, accounts, keys)
    return offers


def set_aside(offer: Cost) -> Fraction:
    """The part of an offer's delta that choosing keys takes. The noise has the rest."""
    return offer.delta if offer.rho else offer.delta / 2


def _check_delta(offers: Sequence[Cost], request: Request, keys: bool) -> None:
    remedy = "Give --delta, such as 1e-6, and set `delta` under [budget] in the policy; or"
    if keys and request.noise == "laplace":
        raise QueryError("Keys are chosen under Gaussian noise. Drop --noise, or declare `keys`.")
    if keys and any(set_aside(offer) < LEAST_DELTA for offer in offers):
        raise QueryError(
            "A GROUP BY has no public keys, and choosing keys from the rows privately needs delta. "
            f"{remedy} declare `keys`, or use BIN."
        )
    if request.noise == "gaussian" and not all(offer.delta or offer.rho for offer in offers):
        raise QueryError(f"Gaussian noise needs delta. {remedy} use Laplace noise.")


def _asked(tiers: list[str], named: Sequence[str] | None) -> list[str]:
    """The tiers that were named, where "a+" names a and all above it."""
    asked = set(tiers) if named is None else set()
    for name in named or ():
        if name in tiers:
            asked.add(name)
        elif name.endswith("+") and name[:-1] in tiers:
            asked.update(tiers[tiers.index(name[:-1]) :])
        else:
            raise QueryError(f"There is no tier {name!r}. {suggest(name, tiers)}")
    return [name for name in tiers if name in asked]


def tiers_flag(names: list[str], tiers: list[str]) -> str:
    """The option that asks for these tiers."""
    topmost = len(names) > 3 and names == tiers[-len(names) :]
    return f"--tiers {names[0]}+" if topmost else f"--tiers {','.join(names)}"


def tiers_text(names: Sequence[str], tiers: list[str]) -> str:
    """Tiers for a sentence, with a long run given by its ends."""
    run = len(names) > 3 and tiers.index(names[-1]) - tiers.index(names[0]) == len(names) - 1
    return f"{names[0]} to {names[-1]}" if run else ", ".join(names)


def _lesser(given: Fraction | None, share: Fraction | None, limit: Amount) -> Fraction:
    choices = [given, share and share * Fraction(limit)]
    return min((choice for choice in choices if choice is not None), default=Fraction(0))


def _offer(account: Account, request: Request, keys: bool) -> Cost:
    room, share = account.room, None if account.limit.infinite else request.share
    delta = Fraction(0)
    if request.noise != "laplace":
        whole = account.limit.delta / 2 if account.concentrated else account.limit.delta
        delta = _lesser(request.delta, request.share, whole)
    if not account.concentrated:
        return Cost(_lesser(request.epsilon, share, room.epsilon), delta)
    rho = _lesser(request.rho, share, room.rho)
    if (request.epsilon and not request.delta) or request.noise == "laplace":  # pure DP
        epsilons = request.epsilon, round_down(sqrt_down(2 * rho), 9)
        return Cost(min(filter(None, epsilons), default=Fraction(0)))
    if request.epsilon and request.delta:
        mu = gaussian_mu(request.epsilon, request.delta / (1 + keys))
        rho = min(each for each in (rho, round_down(mu**2 / 2, 6)) if each)
        delta = min(delta, request.delta / 2)
    if not rho:
        raise QueryError("A lifetime budget is too small to count in zCDP. Raise it, or its delta.")
    return Cost(Fraction(0), delta * keys, rho)


def _unlimited_offer(finite: list[Cost]) -> Cost:
    if not finite:
        raise QueryError("A share of an infinite budget is no amount. Give epsilon instead.")
    return max(finite, key=lambda cost: (cost.epsilon, cost.rho))


def _refusal(
    short: Mapping[str, Cost],
    offers: Mapping[str, Cost],
    accounts: Mapping[str, Account],
    keys: bool,
) -> BudgetExceeded:
    remedies = []
    if all(
        accounts[name].can_pay(replace(cost, delta=Fraction(0))) for name, cost in short.items()
    ):
        remedies.append("declare `keys`" if keys else "use --noise laplace")
        remedies[0] += ", which needs no delta"
    elif all(_has_some(accounts[name]) for name in short):
        remedies.append("ask for less")
    if offers:
        remedies.append(f"leave them out with {tiers_flag(list(offers), list(accounts))}")
    remedy = ", or ".join(remedies) or "see what is already published with `reticent history`"
    return BudgetExceeded(
        f"Not enough budget: {shortfall(accounts, short)} Nothing was charged. You can {remedy}."
    )


def _has_some(account: Account) -> bool:
    left = account.remaining
    return account.holds(account.spent) and bool(left.epsilon or left.rho)
