"""A count of distinct values that people may share, which is no sum over people.

Each person is scaled as for a count of their own values, and each value of a group then counts for
the largest factor among its holders. Without a person, only their own values change, and each falls
by at most their factor. So each group moves by at most their scaled amount in it, and the bound
holds as for a sum.

A value is split among layers by that largest factor alone, into parts that are not negative. One
more person replaces one such split by another, and each adds up to at most their factor. In a
group, the layers then move by A - B, where A and B are not negative and each adds up to at most
the person's scaled amount s. That is at most 2 s in L1, and 2 s^2 in squared L2, as A and B make no
obtuse angle. `Plan.sensitivity` doubles the bound for it. Times their multiples, the layers still
add up to the true count.
"""

from reticent._tables.engines.bounding import GROUP_ID, layered, with_layers
from reticent._tables.engines.sql_tree import Rows, Select, all_of, call, column, raw
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan


def held_values(plan: Plan, at: int, rows: Rows) -> Select:
    """Each value of each group, as `bounding.sums` takes a person-group. `rows` have factors.

    The layers assume that all who count have a full weight, as in any count. The bound does not.
    """
    value, factor = column(f"v{at}"), call("max", column(f"factor{at}")).named(f"factor{at}")
    amount, weight = (raw(str(n)).cast("BIGINT") for n in (plan.measures[at].full, FULL_WEIGHT))
    values = Select(
        [GROUP_ID, factor, amount.named(f"distinct{at}"), weight.named("weight")],
        rows,
        where=all_of(GROUP_ID.not_null(), value.not_null()),
        group_by=[GROUP_ID, value],
    )
    return with_layers(plan, values, [at] if at in layered(plan) else [])
