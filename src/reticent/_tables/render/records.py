"""A result's rows as Python values, for programs. No number is marked or rounded."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._tables.render.presentation import ENDS


def records(table: pa.Table, *, for_json: bool = False) -> list[dict[str, Any]]:
    """One dict a row. JSON has no infinity, so there it is the text "inf" or "-inf"."""
    integers = [field.name for field in table.schema if pa.types.is_integer(field.type)]
    counts = {name + end for name in integers for end in ENDS}
    names = table.column_names
    columns = [_values(table[name], whole=name in counts, for_json=for_json) for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _values(column: Any, *, whole: bool, for_json: bool) -> list[Any]:
    if column.type == pa.date32():
        column = column.cast(pa.string())
    if pa.types.is_timestamp(column.type):
        column = pc.replace_substring(column.cast(pa.string()), ".000000", "")
    floats = pa.types.is_floating(column.type)
    # Arrow imports pandas to make a NumPy array, so a column that needs no change avoids that.
    if not (floats and (whole or (for_json and pc.any(pc.is_inf(column)).as_py()))):
        return list(column.to_pylist())
    numbers = column.to_numpy()
    values, finite = numbers.astype(object), np.isfinite(numbers)
    if whole and (numbers[finite] % 1 == 0).all():
        values[finite] = numbers[finite].astype(np.int64)
    if for_json:
        values[~finite] = numbers[~finite].astype(str)
    values[pc.is_null(column).to_numpy()] = None
    return list(values)
