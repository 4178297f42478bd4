"""A result's columns by their roles."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._tables.render.uncertainty import Numbers, too_uncertain

MODE = {b"reticent.role": b"mode"}
"""The metadata of a mode's field. With no interval beside it, it would pass for a key."""

RANGE = b"reticent.range"
"""In the metadata of a mean, variance or quantile: JSON for the least and the most it can be."""

ENDS = ("_low", "_high")


@dataclass(frozen=True)
class Estimate:
    """A column of noisy numbers with its interval."""

    name: str
    columns: tuple[Any, ...]
    """NumPy arrays: the values, the low ends and the high ends. An open end is infinite."""
    possible: tuple[float, float] | None
    """The least and the most that a value can be, where the release says."""

    @cached_property
    def floats(self) -> tuple[Numbers, Numbers, Numbers]:
        value, low, high = (np.asarray(each, np.float64) for each in self.columns)
        return value, low, high

    @cached_property
    def whole(self) -> bool:
        """Whether it is a count. Its ends are floats all the same, if one of them is open."""
        ends = self.columns[1:]
        return self.columns[0].dtype.kind == "i" and all((e == np.floor(e)).all() for e in ends)

    @cached_property
    def uncertain(self) -> NDArray[np.bool_]:
        return too_uncertain(*self.floats, self.possible)


def is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def estimates(table: pa.Table) -> list[Estimate]:
    numbers = [field.name for field in table.schema if is_number(field)]
    return [
        Estimate(
            name,
            tuple(table[name + end].to_numpy() for end in ("", *ENDS)),
            _possible(table.field(name)),
        )
        for name in numbers
        if all(name + end in numbers for end in ENDS)
    ]


def _possible(field: pa.Field) -> tuple[float, float] | None:
    if RANGE not in (field.metadata or {}):
        return None
    least, most = json.loads(field.metadata[RANGE])
    return least, most


def plain_names(table: pa.Table) -> list[str]:
    """The keys and the modes."""
    taken = {each.name + end for each in estimates(table) for end in ("", *ENDS)}
    return [name for name in table.column_names if name not in taken]


def key_names(table: pa.Table) -> list[str]:
    """The columns that say which group a row is."""
    return [name for name in plain_names(table) if table.field(name).metadata != MODE]


def measured_names(table: pa.Table) -> list[str]:
    """The estimates and the modes."""
    modes = [field.name for field in table.schema if field.metadata == MODE]
    return [each.name for each in estimates(table)] + modes


def has_null_key(table: pa.Table) -> bool:
    return any(table[name].null_count for name in key_names(table))
