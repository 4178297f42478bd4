"""A result's columns by their roles, and its rows as text."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from reticent._tables.display.wording import Grid, key_text, to_precision

MODE = {b"reticent.role": b"mode"}
"""The metadata of a mode's field. With no interval beside it, it would pass for a key."""

RANGE = b"reticent.range"
"""In the metadata of a mean, variance or quantile: JSON for the least and the most it can be."""

_ENDS = ("_low", "_high")


@dataclass(frozen=True)
class Estimate:
    """A column of noisy numbers with its interval."""

    name: str
    columns: tuple[Any, ...]
    """NumPy arrays: the values, the low ends and the high ends."""
    margin: float
    """The narrowest interval's, which sets the decimals of the whole column."""

    def texts(self, row: int) -> tuple[str, str]:
        """The value, and its interval."""
        value, low, high = (to_precision(each[row].item(), self.margin) for each in self.columns)
        return value, f"{low} to {high}"


def is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def estimates(table: pa.Table) -> list[Estimate]:
    numbers = [field.name for field in table.schema if is_number(field)]
    found = []
    for name in numbers:
        if all(name + end in numbers for end in _ENDS):
            value, low, high = (table[name + end].to_numpy() for end in ("", *_ENDS))
            widths = (high - low)[high > low]
            margin = float(widths.min()) / 2 if widths.size else 0
            found.append(Estimate(name, (value, low, high), margin))
    return found


def _plain_names(table: pa.Table) -> list[str]:
    taken = {each.name + end for each in estimates(table) for end in ("", *_ENDS)}
    return [name for name in table.column_names if name not in taken]


def key_names(table: pa.Table) -> list[str]:
    """The columns that say which group a row is."""
    return [name for name in _plain_names(table) if table.field(name).metadata != MODE]


def measured_names(table: pa.Table) -> list[str]:
    """The estimates and the modes."""
    modes = [field.name for field in table.schema if field.metadata == MODE]
    return [each.name for each in estimates(table)] + modes


def key_texts(column: Any) -> list[str]:
    # Arrow spells dates that Python's own type cannot hold.
    spelled = column.cast(pa.string()) if column.type == pa.date32() else column
    return [key_text(key) for key in spelled.to_pylist()]


def rows_grid(table: pa.Table, most: int | None = None) -> Grid:
    """The first rows, with each interval beside its estimate."""
    shown, plain = table.slice(0, most), _plain_names(table)
    by_name = {each.name: each for each in estimates(table)}
    header, columns, align = [], [], ""
    for name in table.column_names:
        if name in plain:
            header.append(name)
            columns.append(key_texts(shown[name]))
            align += "<"
        elif name in by_name:
            texts = [by_name[name].texts(row) for row in range(len(shown))]
            header += [name, "95% interval"]
            columns += [[value for value, _ in texts], [interval for _, interval in texts]]
            align += "><"
    return Grid(header, list(zip(*columns, strict=True)), align)
