"""Which measurements read the same rows, and in which measures every person is of the same size.

A person's size is the norm that a limit applies to. Only accuracy rests on these answers, as the
engine holds each person to each measure's own bound, wherever that came from.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.measures import Measure
from reticent._tables.relation.expressions import TRUE
from reticent._tables.relation.facts import conjuncts
from reticent._tables.relation.query import Query

Item = TypeVar("Item")

_BY_ROW = {"sum", "above", "below", "present", "missing", "square", "cross", "complement"}
"""The totals to which a row adds the same, whichever other rows are in its group."""


def same_people(plan: Plan) -> object:
    """Equal for plans of the same rows, in which each tier counts alike."""
    return frozenset(conjuncts(plan.query.where)), plan.level, plan.weights, plan.query.source


def size_of(query: Query, measure: Measure, power: int) -> Hashable:
    """Equal for measures of the same rows in which each person has the same norm, in rows."""
    of_every_row = "missing" in measure.totals or query.source.facts.is_never_null(measure.expr)
    if measure.candidates and not measure.candidates.keys:
        measure = replace(measure, candidates=None)
    every_row_counts = all(group.has_null for group in query.groups)
    by_row = _BY_ROW.issuperset(measure.totals) and not measure.signed
    if power == 2 or not (by_row and every_row_counts):
        return measure, frozenset(query.groups)
    if "sum" in measure.totals:
        return measure
    # Whatever its value and its group, a row adds one unit over these totals.
    counted = TRUE if of_every_row and not measure.candidates else measure.expr
    return replace(measure, expr=counted, totals=("present",), grid=None)


def alike(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """In lists of equal keys, which need have no hash."""
    keys, found = list[object](), list[list[Item]]()
    for item in items:
        if (own := key(item)) in keys:
            found[keys.index(own)].append(item)
        else:
            keys.append(own)
            found.append([item])
    return found
