"""What the caller asks for, checked and in exact numbers. All of it is public."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike
from typing import Any, TypedDict

from reticent._accounting import (
    EVERYONE,
    Account,
    Cost,
    as_text,
    parse_delta,
    parse_epsilon,
    parse_positive,
    parse_share,
    round_down,
    sqrt_down,
)
from reticent._errors import PolicyError, QueryError, suggest
from reticent._policy import Policy, policy_terms, read_policy

Location = str | PathLike[str]


class Settings(TypedDict, total=False):
    """The keywords that decide a plan. docs/guides/learn.md describes each."""

    epsilon: Any
    delta: float
    size: float
    epochs: float
    steps: int
    batch_size: int
    clip: float
    tiers: Mapping[Any, float]
    cut_off: float | str
    policy: Location | Mapping[str, Any]
    share: float | str


class Options(Settings, total=False):
    """The keywords of a run."""

    person: Any
    tier: Any
    ledger: Location
    budget: float | tuple[float, float]
    checkpoint: Location
    piece_size: int


@dataclass(frozen=True)
class Tier:
    key: Any
    """What the caller calls it."""
    offer: Cost
    people: Fraction


@dataclass(frozen=True)
class Request:
    tiers: Mapping[str, Tier]
    """From the strictest up."""
    cut_off: str | None
    epochs: Fraction | None
    steps: int | None
    batch_size: int
    clip: float
    policy: Policy | None

    def to_json(self) -> dict[str, Any]:
        """Everything that must be the same for a run to be resumed."""
        budget = self.policy.budget if self.policy else None
        return {
            "tiers": {
                name: [str(tier.offer.epsilon), str(tier.offer.delta), str(tier.people)]
                for name, tier in self.tiers.items()
            },
            "cut_off": self.cut_off,
            "epochs": self.epochs and str(self.epochs),
            "steps": self.steps,
            "batch_size": self.batch_size,
            "clip": self.clip,
            # A change in these can move a person to a tier that paid for more than theirs did.
            "policy": [budget.column, *(str(limit.epsilon) for limit in budget.limits.values())]
            if budget and budget.column
            else None,
        }


def given(options: Mapping[str, Any], allowed: type) -> dict[str, Any]:
    """The keywords that have a value. An unknown one is refused."""
    for name in options.keys() - allowed.__annotations__.keys():
        raise QueryError(f"There is no option {name!r}. {suggest(name, allowed.__annotations__)}")
    return {name: value for name, value in options.items() if value is not None}


def is_personal(epsilon: object) -> bool:
    """Whether `epsilon` holds one budget an example."""
    listed = hasattr(epsilon, "__len__") and not isinstance(epsilon, str | Mapping)
    return listed and getattr(epsilon, "ndim", 1) != 0


def whole(value: object, name: str) -> int:
    number = parse_positive(value, name)
    if number.denominator != 1:
        raise QueryError(f"{name} must be a whole number, not {value}.")
    return int(number)


def read_request(options: Mapping[str, Any]) -> Request:
    policy = _policy(options["policy"]) if "policy" in options else None
    if not isinstance(options.get("tiers", {}), Mapping) or options.get("tiers") == {}:
        raise QueryError("tiers must map each tier to its rough size, as {1: 20000, 3: 40000}.")
    tiers = _own_tiers(options) if policy is None else _policy_tiers(policy, options)
    if ("epochs" in options) == ("steps" in options):
        raise QueryError("Give the length of the run as epochs or as steps: one of the two.")
    clip = float(parse_positive(options.get("clip"), "clip"))
    if not 1e-9 <= clip <= 1e9:
        raise QueryError(f"clip must be between 1e-9 and 1e9, such as 1.0, not {clip}.")
    return Request(
        tiers,
        _cut_off(options["cut_off"], tiers, policy) if "cut_off" in options else None,
        parse_positive(options["epochs"], "epochs") if "epochs" in options else None,
        whole(options["steps"], "steps") if "steps" in options else None,
        whole(options.get("batch_size"), "batch_size"),
        clip,
        policy,
    )


def _policy(source: Any) -> Policy:
    policy = read_policy(source)
    if policy.budget.individual:
        raise individual_refusal(policy.ledger)
    return policy


def individual_refusal(ledger: object) -> PolicyError:
    return PolicyError(
        f"The ledger {ledger} uses individual accounting, and training cannot debit each "
        'person\'s balance. Nothing was charged. Train on data under accounting = "tiers".'
    )


def _own_tiers(options: Mapping[str, Any]) -> dict[str, Tier]:
    if "share" in options:
        raise QueryError("share is a part of the lifetime budgets in a policy. Give policy too.")
    delta, epsilon = parse_delta(options.get("delta")), options.get("epsilon")
    if "tiers" not in options:
        if is_personal(epsilon):
            raise QueryError(
                "With one epsilon an example, give tiers: each budget and roughly how many hold "
                "it, as {1: 20000, 3: 40000}. They must be public, not counted from the data."
            )
        size = parse_positive(options.get("size"), "size")
        return {EVERYONE: Tier(EVERYONE, Cost(parse_epsilon(epsilon), delta), size)}
    if epsilon is not None and not is_personal(epsilon):
        raise QueryError("With tiers, epsilon holds one budget an example. Give that, or no tiers.")
    people = _sizes(options["tiers"], options.get("size"))
    budgets = {parse_positive(key, "each tier's budget"): key for key in people}
    if len({float(budget) for budget in budgets}) < len(people):
        raise QueryError("Two of the tiers have the same budget. Merge them.")
    return {
        as_text(budget): Tier(key, Cost(budget, delta), people[key])
        for budget, key in sorted(budgets.items())
    }


def _sizes(tiers: Mapping[Any, Any], size: object) -> dict[Any, Fraction]:
    """Each tier's size. Where a total is given too, the tiers only divide it."""
    people = {key: parse_positive(count, f"the size of tier {key}") for key, count in tiers.items()}
    scale = 1 if size is None else parse_positive(size, "size") / sum(people.values())
    return {key: count * scale for key, count in people.items()}


def _policy_tiers(policy: Policy, options: Mapping[str, Any]) -> dict[str, Tier]:
    limits = policy.budget.limits
    sizes = options.get("tiers") or policy.budget.people
    if sizes is None and len(limits) == 1:
        sizes = dict.fromkeys(limits, parse_positive(options.get("size"), "size"))
    if sizes is None:
        raise QueryError(
            "The policy gives no tier sizes. Add `people` to each tier, or pass "
            "tiers={name: rough size}. `reticent sizes` buys an estimate."
        )
    people = _sizes({str(key): count for key, count in sizes.items()}, options.get("size"))
    for name in people.keys() - limits.keys():
        raise QueryError(f"The policy has no tier {name!r}. {suggest(name, limits)}")
    terms = policy_terms(policy)
    offers = _offers({name: terms.account(name) for name in limits if name in people}, options)
    return {name: Tier(name, offer, people[name]) for name, offer in offers.items()}


def _offers(accounts: Mapping[str, Account], options: Mapping[str, Any]) -> dict[str, Cost]:
    """As for a query: the lesser of `epsilon` and `share` of each lifetime budget."""
    if is_personal(options.get("epsilon")):
        raise QueryError(
            "With a policy, epsilon is one number: the most that any tier spends. Pass each "
            "example's tier as tier=."
        )
    if "epsilon" not in options and "share" not in options:
        raise QueryError("Say how much to spend: give epsilon, or share of each lifetime budget.")
    epsilons = [parse_epsilon(options["epsilon"])] if "epsilon" in options else []
    shares = [parse_share(options["share"])] if "share" in options else []
    deltas = [parse_delta(options.get("delta"))] if "delta" in options or not shares else []
    if not all(account.limit.delta for account in accounts.values()):
        raise PolicyError("Training needs delta. Set `delta` under [budget] in the policy.")
    parts = {name: [_part(account, s) for s in shares] for name, account in accounts.items()}
    finite = {
        name: min(epsilons + [part.epsilon for part in parts[name]])
        for name, account in accounts.items()
        if not account.limit.infinite
    }
    if not epsilons and not finite:
        raise QueryError("A share of an infinite budget is no amount. Give epsilon instead.")
    unlimited = max(epsilons or finite.values())
    return {
        name: Cost(finite.get(name, unlimited), min(deltas + [part.delta for part in parts[name]]))
        for name in accounts
    }


def _part(account: Account, share: Fraction) -> Cost:
    """The (epsilon, delta) that takes this share of an account's lifetime budget."""
    if not account.concentrated:
        return Cost(share * account.limit.epsilon, share * account.limit.delta)
    # A zCDP account counts epsilon^2 / 2, and can spend half of its delta.
    epsilon = round_down(sqrt_down(2 * share * account.room.rho), 6)
    return Cost(epsilon, share * account.limit.delta / 2)


def _cut_off(asked: object, tiers: Mapping[str, Tier], policy: Policy | None) -> str:
    if list(tiers) == [EVERYONE]:
        raise QueryError("cut_off chooses among tiers, and there are none. Leave it out.")
    name = str(asked) if policy else as_text(parse_positive(asked, "cut_off"))
    if name not in tiers:
        raise QueryError(f"cut_off must name a tier, not {asked!r}. {suggest(name, tiers)}")
    return name
