"""How a cell becomes a declared column's value, or a tier's rank."""

from typing import cast

from reticent._policy.model import Budget, Column
from reticent._policy.tiers import LEFT_OUT as LEFT_OUT
from reticent._policy.tiers import rank_reader
from reticent._sources import Declared, Reader


def column_reader(column: Column) -> Reader:
    """Given to `select`, it follows the source's settings and matches text to the column's keys."""
    keys = column.keys if column.type == "text" else None
    return Declared(column.type, cast(tuple[str, ...], keys or ()))


def tier_reader(budget: Budget) -> Reader:
    return rank_reader(budget.limits, budget.missing)
