"""The weight that people give to private keys, and the groups that the chosen keys become.

A person gives weight / sqrt(k) to each of k keys, k at most a cap. That guarantees an L2 norm of at
most their weight (Gopi et al., 2020). A key may be NULL in some of its parts, but not in all.
"""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from reticent._noise import Integers
from reticent._tables.engines.amounts import Number
from reticent._tables.engines.bounding import GROUP_ID, PERSON
from reticent._tables.engines.sql_tree import (
    ALL,
    Join,
    Rows,
    Select,
    Term,
    all_of,
    any_of,
    call,
    column,
    literal,
)
from reticent._tables.engines.workspace import Workspace, fetched, integers
from reticent._tables.plan.frozen import FULL_WEIGHT, WEIGHT_BITS, Plan


def key_names(plan: Plan) -> list[str]:
    return [f"k{at}" for at in range(len(plan.query.private_groups))]


def key_columns(plan: Plan) -> list[Term]:
    return [*map(column, key_names(plan))]


def key_shares(cap: int) -> list[int]:
    """Of a full weight, for a person with 1, 2, ... keys."""
    return [math.isqrt(FULL_WEIGHT**2 // held) for held in range(1, cap + 1)]


def given(share: Number, weight: Number) -> Number:
    return share * weight >> WEIGHT_BITS


def held_keys(plan: Plan, rows: Rows) -> Select:
    """Each person with each of their keys, and how many keys are `held` by them."""
    keys = key_columns(plan)
    keyed = all_of(GROUP_ID.not_null(), any_of(*map(Term.not_null, keys)))
    pairs = Select([PERSON, *keys], rows, where=keyed, distinct=True)
    return Select([ALL, call("count", ALL).over([PERSON]).named("held")], pairs)


def capped(plan: Plan, cap: int, holders: Rows, kept: Sequence[Term]) -> Select:
    """`cap` of each person's keys, by a hash. `holders` has a row for each person and key."""
    keys = key_columns(plan)
    hashed = [
        _written(key, group.expr.type)
        for key, group in zip(keys, plan.query.private_groups, strict=True)
    ]
    # A row's number depends on other people's rows, so it may not decide which keys are kept.
    if plan.policy.person is not None:
        hashed.insert(0, PERSON.cast("STRING"))
    order = [call("md5", call("concat_ws", literal(","), *hashed)), *map(Term.ordered, keys)]
    place = call("row_number").over([PERSON], order).named("place")
    return Select(kept, Select([ALL, place], holders), where=column("place") <= cap)


def _written(key: Term, type: str) -> Term:
    return Term(lambda sql, text: sql.written(text, type), key)


def in_order(space: Workspace, plan: Plan, totals: Rows) -> tuple[pa.Table, Integers]:
    """From a `total` for each key, the keys that have any and their totals."""
    order = [*map(Term.ordered, key_columns(plan))]
    found = fetched(space, Select([ALL], totals, where=column("total") > 0, order_by=order))
    return found.drop_columns("total"), integers(found["total"])


def with_chosen(space: Workspace, plan: Plan, rows: Rows, name: str) -> tuple[Join, Term]:
    """The rows beside `plan.keys`, and the place of each row's key there. Others come last."""
    assert plan.keys is not None
    count, names = plan.keys.num_rows, key_names(plan)
    chosen = plan.keys.rename_columns([f"chosen_{key}" for key in names])
    name = space.register(name, chosen.append_column("chosen", pa.array(np.arange(count))))
    same = all_of(*(column(key).same_as(column(f"chosen_{key}")) for key in names))
    return Join(rows, name, same, "LEFT"), column("chosen").or_else(count)
