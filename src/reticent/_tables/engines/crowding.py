"""Thinning a person's rows before a join that would multiply them past all use.

Guarantees that what is kept of a person depends on their own rows alone, and that the join then
makes of them at most about _MOST_PAIRS rows, beyond a few for each that they had.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reticent._tables.engines.sql_tree import (
    ALL,
    Alias,
    Join,
    Query,
    Select,
    Term,
    UnionAll,
    all_of,
    call,
    column,
    literal,
)

_MOST_PAIRS = 2**20
FEW = 8  # rows on one side, which cannot multiply the other by much in a single join


@dataclass(frozen=True)
class Side:
    rows: Query
    keys: Sequence[Term]
    """What it is matched on, beside the person."""
    columns: Sequence[Term]
    ties: Sequence[Term]
    """An order that tells apart any two rows that differ."""


def thinned(left: Side, right: Side, few: int, store: Callable[[Query], str]) -> list[Query]:
    """Each side, in which a person with too many pairs keeps the same part of each key's rows.

    A key with only a `few` rows on either side is left alone.
    """
    names = ["whose", *(f"matched{at}" for at in range(len(left.keys)))]
    first, second = (_counted(side, names, few, name) for side, name in ((left, "l"), (right, "r")))
    alike = all_of(*(column(name, "l").equals(column(name, "r")) for name in names))
    pairs = call("sum", column("n", "l") * column("n", "r")).over([column("whose", "l")])
    matched = Select(
        [
            *(column(name, "l").named(name) for name in names),
            pairs.cast("DOUBLE").named("pairs"),
        ],
        Join(first, second, alike),
    )
    crowded = store(Select([ALL], matched, column("pairs") > _MOST_PAIRS))
    return [_thinned(side, names, crowded) for side in (left, right)]


def _counted(side: Side, names: Sequence[str], few: int, alias: str) -> Alias:
    keys = [column("person"), *side.keys]
    named = [key.named(name) for key, name in zip(keys, names, strict=True)]
    counts = Select([*named, call("count", ALL).named("n")], side.rows, group_by=keys)
    return Alias(Select([ALL], counts, column("n") > few), alias)


def _thinned(side: Side, names: Sequence[str], crowded: str) -> Query:
    keys = [column("person"), *side.keys]
    on = all_of(*(key.equals(column(name)) for key, name in zip(keys, names, strict=True)))
    place = call("row_number").over([*map(column, names)], side.ties or [literal(0.0)])
    placed = Select([ALL, place.named("place")], Join(side.rows, crowded, on))
    # Every so many rows are kept, so that no part of their order is favoured.
    step = call("ceil", call("sqrt", column("pairs") * literal(1 / _MOST_PAIRS))).cast("BIGINT")
    kept = Term(lambda _, row, every: f"({row} % {every})", column("place") - 1, step).equals(0)
    return UnionAll(
        [
            Select(side.columns, Join(side.rows, crowded, on, "ANTI")),
            Select(side.columns, placed, kept),
        ]
    )
