"""A result's columns by their roles."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._tables.render.metadata import (
    DERIVED,
    LABEL,
    OUTER_RANGE,
    PERCENT,
    RANGE,
    ROLE,
    SUBTOTALS,
    TOTAL,
    fact,
    with_facts,
)
from reticent._tables.render.presentation import ENDS
from reticent._tables.render.uncertainty import Numbers, too_uncertain


@dataclass(frozen=True)
class Estimate:
    """A column of noisy numbers with its interval."""

    name: str
    columns: tuple[Any, ...]
    """NumPy arrays: the values, the low ends and the high ends. An open end is infinite.

    A value that is undefined, such as a ratio to zero, is NaN, and its interval is open.
    """
    bounded: bool
    """Whether the release says what the least and the most are that a value can be."""
    uncertain: NDArray[np.bool_]
    whole: bool
    """Whether it is a count. Its ends are floats all the same, if one of them is open."""
    percent: bool
    """If so, the columns are in hundredths."""

    @cached_property
    def floats(self) -> tuple[Numbers, Numbers, Numbers]:
        value, low, high = (np.asarray(each, np.float64) for each in self.columns)
        return value, low, high

    def among(self, rows: NDArray[np.intp]) -> "Estimate":
        """Some rows, marked as they are in the whole column."""
        columns = tuple(each[rows] for each in self.columns)
        return replace(self, columns=columns, uncertain=self.uncertain[rows])


def is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def estimates(table: pa.Table) -> list[Estimate]:
    return [_estimate(table, name) for name in _estimate_names(table)]


def _estimate_names(table: pa.Table) -> list[str]:
    numbers = [field.name for field in table.schema if is_number(field)]
    return [name for name in numbers if all(name + end in numbers for end in ENDS)]


def _estimate(table: pa.Table, name: str) -> Estimate:
    value, low, high = (table[name + end].to_numpy() for end in ("", *ENDS))
    if (undefined := ~np.isfinite(value)).any() or np.isnan(low).any() or np.isnan(high).any():
        value = np.where(undefined, np.nan, value)
        low = np.where(undefined | np.isnan(low), -np.inf, low)
        high = np.where(undefined | np.isnan(high), np.inf, high)
    whole = value.dtype.kind == "i" and all((end == np.floor(end)).all() for end in (low, high))
    possible, percent = fact(table.field(name), RANGE), bool(fact(table.field(name), PERCENT))
    floats = (np.asarray(each, np.float64) for each in (value, low, high))
    total = whole or bool(fact(table.field(name), TOTAL))
    outer = fact(table.field(name), OUTER_RANGE)
    uncertain = too_uncertain(*floats, possible=possible, total=total, outer=outer)
    columns = tuple(100.0 * each if percent else each for each in (value, low, high))
    return Estimate(name, columns, bool(possible or outer), uncertain, whole, percent)


def plain_names(table: pa.Table) -> list[str]:
    """The columns with no interval, which include the keys."""
    ranged = {name + end for name in _estimate_names(table) for end in ("", *ENDS)}
    return [name for name in table.column_names if name not in ranged]


def key_names(table: pa.Table) -> list[str]:
    """The columns that say which group a row is."""
    return [name for name in plain_names(table) if ROLE not in (table.field(name).metadata or {})]


def derived_names(table: pa.Table) -> list[str]:
    """The columns that turn on the noise, and have neither an interval nor a note of their own."""
    return [
        field.name for field in table.schema if DERIVED.items() <= (field.metadata or {}).items()
    ]


def measured_names(table: pa.Table) -> list[str]:
    """The estimates, and then the other columns that are no keys."""
    others = [name for name in plain_names(table) if name not in key_names(table)]
    return _estimate_names(table) + others


def headings(table: pa.Table) -> dict[str, str]:
    """What readers see for each column: its label, or else its name."""
    return told_apart({field.name: fact(field, LABEL) or field.name for field in table.schema})


def told_apart(labels: dict[str, str]) -> dict[str, str]:
    """A label that several names share is followed by the name."""
    uses = Counter(labels.values())
    return {
        name: f"{label} [{name}]" if uses[label] > 1 and label != name else label
        for name, label in labels.items()
    }


def subtotal_rows(table: pa.Table, name: str) -> NDArray[np.bool_]:
    """Where this key stands for all. `table` may be the first rows of a result."""
    rows, found = (
        np.array(fact(table.field(name), SUBTOTALS) or [], int),
        np.zeros(len(table), bool),
    )
    found[rows[rows < len(table)]] = True
    return found


def subtotal_depths(table: pa.Table) -> NDArray[np.intp]:
    """How many of each row's keys stand for all."""
    depths = np.zeros(len(table), np.intp)
    for name in key_names(table):
        depths += subtotal_rows(table, name)
    return depths


def taken(table: pa.Table, rows: Any) -> pa.Table:
    """Some rows, whose subtotals are still known."""
    rows = np.asarray(rows, np.intp)
    some = table.take(rows)
    for field in table.schema:
        if fact(field, SUBTOTALS):
            kept = np.flatnonzero(subtotal_rows(table, field.name)[rows])
            some = with_facts(some, field.name, {SUBTOTALS: kept.tolist()})
    return some


def has_null_key(table: pa.Table) -> bool:
    """Whether a group is NULL, and not for being a subtotal."""
    return any(
        table[name].null_count > subtotal_rows(table, name).sum() for name in key_names(table)
    )
