"""Individual accounting: charge each person who enters a query and can pay for it.

Whether a person pays depends on their own rows, their own balance and the public plan, so nobody's
losses add up to more than their budget (Feldman and Zrnic, 2021), and nobody affects anyone else.
"""

import math
from collections.abc import Iterable
from fractions import Fraction

import pyarrow as pa

from reticent._accounting import Account, Amount, Cost
from reticent._errors import QueryError
from reticent._ledger.balances import DELTA_UNITS, EPSILON_UNITS, Balances, Spending
from reticent._policy import Policy
from reticent._policy.readers import LEFT_OUT, tier_reader
from reticent._sources import Reader, Source, connect, literal, select
from reticent._sources.cells import identity
from reticent._tables.engines.rows import by_rank
from reticent._tables.engines.workspace import DuckSpace, Workspace
from reticent._tables.plan.frozen import Plan

# In units. A finite limit is held below this, and spending stops rising at it.
_CEILING = 10**37


def check_payable(plan: Plan, balances: Balances) -> None:
    costs = (balances.terms.account(name).counted(cost) for name, cost in plan.paid.items())
    if any(_parts(cost)["epsilon"] * EPSILON_UNITS >= _CEILING for cost in costs):
        raise QueryError("Individual accounting counts epsilons below 1e19. Ask for less.")


def _parts(cost: Cost) -> dict[str, Amount]:
    """By the columns of the balances. In a zCDP ledger, the first holds rho."""
    return {"epsilon": cost.epsilon + cost.rho, "delta": cost.delta}


def paying_sql(
    space: Workspace, plan: Plan, balances: Balances, entered: str, old: str, key: str
) -> str:
    """Each (person, tier) in `entered` who can pay, with their `id` and their spending after it."""
    by_tier = balances.accounts()
    accounts = [by_tier[name] for name in plan.paid]
    costs = [*map(Account.counted, accounts, plan.paid.values())]

    def per_tier(units: Iterable[int]) -> str:
        return by_rank(space.sql, [0, *units], "DECIMAL(38, 0)")

    amounts, tests = [], []
    for part, units in ("epsilon", EPSILON_UNITS), ("delta", DELTA_UNITS):
        charge = per_tier(math.ceil(_parts(cost)[part] * units) for cost in costs)
        limit = per_tier(
            _CEILING if room.infinite else min(math.floor(_parts(room)[part] * units), _CEILING - 1)
            for room in (account.remaining for account in accounts)
        )
        amounts.append(f"least(COALESCE(old.{part}, 0) + {charge}, {_CEILING}) AS {part}")
        tests.append(f"{part} <= {limit}")
    id = _hidden(space, key, "CAST(person AS STRING)")
    entrants = f"(SELECT person, tier, {id} AS id FROM ({entered}))"
    return (
        f"SELECT * FROM (SELECT person, tier, id, {', '.join(amounts)} FROM {entrants} "
        f"LEFT JOIN {old} AS old USING (id)) WHERE {' AND '.join(tests)}"
    )


def debit(space: Workspace, balances: Balances, plan: Plan, entered: str) -> str:
    """Debit each (person, tier) in `entered` once. Returns the table of those who could pay."""

    def update(spending: Spending) -> pa.Table:
        old = space.register("old", spending.table)
        paying = paying_sql(space, plan, balances, entered, old, spending.key)
        space.stage("debited", paying, stored=True)
        return space.fetch(
            "SELECT id, epsilon, delta FROM debited UNION ALL FROM old ANTI JOIN debited USING (id)"
        )

    balances.debit(update)
    return "debited"


def _hidden(space: Workspace, key: str, person: str) -> str:
    return f"unhex(left({space.sql.sha256(f'{space.secret(key)} || {person}')}, 32))"


def look_up(
    policy: Policy, source: Source, spending: Spending, person: str
) -> tuple[Cost, str | None]:
    """What one person has spent, and their tier in the source now, if they have one. Private."""
    wanted = own_columns(policy, source)
    with connect() as db:
        space, rows = DuckSpace(db), f"({select(db, source, wanted)})"
        old = space.register("old", spending.table)
        return found_in(space, policy, rows, old, spending.key, person)


def own_columns(policy: Policy, source: Source) -> dict[str, tuple[str, Reader]]:
    assert policy.person is not None
    wanted: dict[str, tuple[str, Reader]] = {"person": (policy.person, identity)}
    if policy.budget.column is not None:
        wanted["tier"] = (policy.budget.column, tier_reader(policy.budget))
    source.check([name for name, _ in wanted.values()])
    return wanted


def found_in(
    space: Workspace, policy: Policy, rows: str, old: str, key: str, person: str
) -> tuple[Cost, str | None]:
    """`look_up`, given the tables of the source's `own_columns` and of everyone's spending."""
    with connect() as db:
        ((id,),) = db.sql(f"SELECT COALESCE({identity(literal(person), 'varchar')}, '')").fetchall()
    who, tier = space.secret(id), "tier" if policy.budget.column else "0"
    own = space.fetch(f"SELECT epsilon, delta FROM {old} WHERE id = {_hidden(space, key, who)}")
    epsilon, delta = (Fraction(column[0].as_py() if len(own) else 0) for column in own.columns)
    ranks = space.fetch(f"SELECT min({tier}) FROM {rows} WHERE CAST(person AS STRING) = {who}")
    rank = ranks[0][0].as_py()
    name = None if rank in {None, LEFT_OUT} else list(policy.budget.limits)[rank]
    main, delta = epsilon / EPSILON_UNITS, delta / DELTA_UNITS
    concentrated = policy.budget.composition == "zcdp"
    return Cost(Fraction(0), delta, main) if concentrated else Cost(main, delta), name
