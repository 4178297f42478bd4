"""Individual accounting: charge each person who enters a query and can pay for it.

Whether a person pays depends on their own rows, their own balance and the public plan, so nobody's
losses add up to more than their budget (Feldman and Zrnic, 2021), and nobody affects anyone else.
"""

import math
from collections.abc import Iterable
from fractions import Fraction

from reticent._accounting import Account, Amount, Cost
from reticent._errors import QueryError
from reticent._ledger.balances import DELTA_UNITS, EPSILON_UNITS, Balances
from reticent._policy import Policy
from reticent._policy.readers import LEFT_OUT, tier_reader
from reticent._sources import Reader, Source, connect, literal
from reticent._sources.cells import identity
from reticent._tables.engines.bounding import PERSON, TIER, by_tier
from reticent._tables.engines.sql_tree import (
    ALL,
    Alias,
    Join,
    Rows,
    Select,
    Term,
    UnionAll,
    all_of,
    call,
    column,
    raw,
)
from reticent._tables.engines.workspace import Workspace, fetched
from reticent._tables.plan.frozen import Plan

# In units. A finite limit is held below this, and spending stops rising at it.
_CEILING = 10**37
_ID, _SPENT = column("id"), (column("epsilon"), column("delta"))


def check_payable(plan: Plan, balances: Balances) -> None:
    costs = (balances.terms.account(name).counted(cost) for name, cost in plan.paid.items())
    if any(_parts(cost)["epsilon"] * EPSILON_UNITS >= _CEILING for cost in costs):
        raise QueryError("Individual accounting counts epsilons below 1e19. Ask for less.")


def _parts(cost: Cost) -> dict[str, Amount]:
    """By the columns of the balances. In a zCDP ledger, the first holds rho."""
    return {"epsilon": cost.epsilon + cost.rho, "delta": cost.delta}


def paying(
    space: Workspace, plan: Plan, balances: Balances, entered: Rows, old: str, key: str
) -> Select:
    """Each (person, tier) in `entered` who can pay, with their `id` and their spending after it."""
    by_name = balances.accounts()
    accounts = [by_name[name] for name in plan.paid]
    costs = [*map(Account.counted, accounts, plan.paid.values())]

    def per_tier(units: Iterable[int]) -> Term:
        return by_tier([0, *units], "DECIMAL(38, 0)")

    amounts, tests = [], []
    for part, units in ("epsilon", EPSILON_UNITS), ("delta", DELTA_UNITS):
        charge = per_tier(math.ceil(_parts(cost)[part] * units) for cost in costs)
        limit = per_tier(
            _CEILING if room.infinite else min(math.floor(_parts(room)[part] * units), _CEILING - 1)
            for room in (account.remaining for account in accounts)
        )
        amounts.append(call("least", column(part, "old").or_else(0) + charge, _CEILING).named(part))
        tests.append(column(part) <= limit)
    id = keyed_hash(space, key, PERSON.cast("STRING"))
    entrants = Select([PERSON, TIER, _id(id).named("id")], entered)
    after = Select([PERSON, TIER, _ID, *amounts], Join(entrants, Alias(old, "old"), "id", "LEFT"))
    return Select([ALL], after, where=all_of(*tests))


def new_spending(old: str, debited: str) -> UnionAll:
    """Everyone's, given the table of those who are `paying`."""
    columns = [_ID, *_SPENT]
    return UnionAll([Select(columns, debited), Select(columns, Join(old, debited, "id", "ANTI"))])


def keyed_hash(space: Workspace, key: str, text: Term) -> Term:
    """In hexadecimal. Nobody can foresee it without the key."""
    secret = space.secret(key)
    return Term(lambda sql, value: sql.sha256(f"{secret} || {value}"), text)


def _id(hashed: Term) -> Term:
    return call("unhex", call("left", hashed, 32))


def own_columns(policy: Policy, source: Source) -> dict[str, tuple[str, Reader]]:
    assert policy.person is not None
    wanted: dict[str, tuple[str, Reader]] = {"person": (policy.person, identity)}
    if policy.budget.column is not None:
        wanted["tier"] = (policy.budget.column, tier_reader(policy.budget))
    source.check([name for name, _ in wanted.values()])
    return wanted


def found_in(
    space: Workspace, policy: Policy, rows: Rows, old: str, key: str, person: str
) -> tuple[Cost, str | None]:
    """`Engine.look_up`, given the source's `own_columns` and the table of everyone's spending."""
    with connect() as db:
        ((id,),) = db.sql(f"SELECT COALESCE({identity(literal(person), 'varchar')}, '')").fetchall()
    who, tier = raw(space.secret(id)), TIER if policy.budget.column else 0
    own = fetched(space, Select(_SPENT, old, where=_ID.equals(_id(keyed_hash(space, key, who)))))
    epsilon, delta = (Fraction(part[0].as_py() if len(own) else 0) for part in own.columns)
    theirs = PERSON.cast("STRING").equals(who)
    ranks = fetched(space, Select([call("min", tier)], rows, where=theirs))
    rank = ranks[0][0].as_py()
    name = None if rank in {None, LEFT_OUT} else list(policy.budget.limits)[rank]
    main, delta = epsilon / EPSILON_UNITS, delta / DELTA_UNITS
    concentrated = policy.budget.composition == "zcdp"
    return Cost(Fraction(0), delta, main) if concentrated else Cost(main, delta), name
