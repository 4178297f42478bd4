"""A result's rows as text."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._tables.render import wording
from reticent._tables.render.answer import Answer
from reticent._tables.render.columns import Estimate, estimates, has_null_key, plain_names
from reticent._tables.render.wording import Grid, key_text, to_precision

_NO_DECIMALS = 10  # the least margin that has none
_LIKE_NULL = r'^[ "]*(NULL)?[ "]*$'  # with quotes too, so that no two keys are spelled alike


def rows_grid(answer: Answer, most: int | None = None) -> Grid:
    """The first rows, with each interval beside its estimate."""
    table, nulls = answer.table, answer.asked.has_null_groups
    shown, plain = table.slice(0, most), plain_names(table)
    by_name = {each.name: each for each in estimates(table)}
    header, columns, align = [], [], ""
    for name in table.column_names:
        if name in plain:
            header.append(name)
            columns.append(key_texts(shown[name], nulls=nulls))
            align += "<"
        elif name in by_name:
            header += [name, "95% interval"]
            columns += estimate_texts(by_name[name], slice(most))
            align += "><"
    legend = []
    if any(each.uncertain[:most].any() for each in by_name.values()):
        legend.append(wording.MARK_LEGEND)
    if nulls and has_null_key(shown):
        legend.append(wording.NULL_LEGEND)
    return Grid(header, list(zip(*columns, strict=True)), align, legend)


def key_texts(column: Any, *, nulls: bool = True) -> list[str]:
    """With `nulls`, a null is NULL and text that could pass for it is quoted. Else it is blank."""
    if column.type == pa.date32():  # Arrow spells dates that Python's own type cannot hold
        column = column.cast(pa.string())
    elif nulls and column.type in {pa.string(), pa.large_string()}:
        column = pc.replace_substring_regex(column, _LIKE_NULL, r'"\0"')
    null = wording.NULL if nulls else ""
    return [null if key is None else key_text(key) for key in column.to_pylist()]


def estimate_texts(estimate: Estimate, rows: Sequence[int] | slice) -> tuple[list[str], list[str]]:
    """The values of some rows, with their marks; and their intervals."""
    margin = _margin(estimate)

    def spelled(column: Any) -> list[str | None]:
        return [None if math.isinf(x) else to_precision(x, margin) for x in column[rows].tolist()]

    values, lows, highs = map(spelled, estimate.columns)
    marks = np.where(estimate.uncertain[rows], wording.MARK, "").tolist()
    marked = [f"{value}{mark}" for value, mark in zip(values, marks, strict=True)]
    return marked, list(map(wording.interval_text, lows, highs))


def _margin(estimate: Estimate) -> float:
    """What sets the decimals of a whole column: the narrowest interval that is not marked."""
    if estimate.whole:
        return _NO_DECIMALS
    good = ~estimate.uncertain
    value, low, high = (each[good] if good.any() else each for each in estimate.floats)
    # With one end open, the other still shows how large the noise is.
    nearer = np.minimum(value - low, high - value)
    margins = np.where(np.isinf(high - low), nearer, (high - low) / 2)
    margins = margins[(margins > 0) & np.isfinite(margins)]
    if margins.size:
        return float(margins.min())
    if (value == np.floor(value)).all():
        return _NO_DECIMALS
    return 0 if good.any() else float(np.abs(value).max())
