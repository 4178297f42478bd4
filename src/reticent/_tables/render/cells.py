"""A result's rows as text."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from reticent._tables.render import wording
from reticent._tables.render.answer import Answer
from reticent._tables.render.columns import (
    Estimate,
    derived_names,
    estimates,
    has_null_key,
    headings,
    key_names,
    plain_names,
    subtotal_depths,
    subtotal_rows,
    told_apart,
)
from reticent._tables.render.metadata import KEY_LABELS, SUBTOTALS, fact
from reticent._tables.render.wording import Grid, key_text, to_precision

_NO_DECIMALS = 10  # the least margin that has none


def rows_grid(answer: Answer, most: int | None = None) -> Grid:
    """The first rows, with each interval beside its estimate."""
    table, nulls = answer.table, answer.asked.has_null_groups
    shown, plain, heading = table.slice(0, most), plain_names(table), headings(table)
    by_name = {each.name: each for each in estimates(table)}
    header: list[str] = []
    columns, align, keys = [], "", []
    for name in table.column_names:
        if name in plain:
            keys += [len(header)] if name in key_names(table) else []
            header.append(heading[name])
            columns.append(key_texts(shown, name, nulls=nulls))
            align += "<"
        elif name in by_name:
            header += [heading[name], "95% interval"]
            columns += estimate_texts(by_name[name], slice(most))
            align += "><"
    legend = []
    if any(each.uncertain[:most].any() for each in by_name.values()):
        legend.append(wording.MARK_LEGEND)
    if derived := [heading[name] for name in derived_names(table)]:
        legend.append(wording.derived_legend(derived))
    if nulls and has_null_key(shown):
        legend.append(wording.NULL_LEGEND)
    subtotals = set(np.flatnonzero(subtotal_depths(shown)).tolist())
    return Grid(header, list(zip(*columns, strict=True)), align, legend, subtotals, keys)


def key_texts(table: pa.Table, name: str, *, nulls: bool = True) -> list[str]:
    """A column with no interval, as its labels where it has them. A subtotal's key is All.

    With `nulls`, a null is NULL, and text that could pass for either is quoted. Else it is blank.
    """
    column, field = table[name], table.field(name)
    if column.type == pa.date32():  # Arrow spells dates that Python's own type cannot hold
        column = column.cast(pa.string())
    texts = [None if key is None else key_text(key) for key in column.to_pylist()]
    if labels := told_apart(fact(field, KEY_LABELS) or {}):
        texts = [text if text is None else labels.get(text, text) for text in texts]
    if not nulls:
        return [text or "" for text in texts]
    reserved = {"", wording.NULL, *([wording.ALL] if fact(field, SUBTOTALS) else [])}

    def spelled(text: str | None, is_subtotal: bool) -> str:
        if text is None:
            return wording.ALL if is_subtotal else wording.NULL
        # With quotes too, so that no two keys are spelled alike.
        return f'"{text}"' if text.strip(' "') in reserved else text

    return list(map(spelled, texts, subtotal_rows(table, name).tolist()))


def estimate_texts(estimate: Estimate, rows: Sequence[int] | slice) -> tuple[list[str], list[str]]:
    """The values of some rows, with their marks; and their intervals."""
    margin, unit = (_percent_margin(estimate), "%") if estimate.percent else (_margin(estimate), "")

    def spelled(column: Any) -> list[str | None]:
        numbers = column[rows].tolist()
        return [to_precision(x, margin) + unit if math.isfinite(x) else None for x in numbers]

    values, lows, highs = map(spelled, estimate.columns)
    marks = np.where(estimate.uncertain[rows], wording.MARK, "").tolist()
    marked = [(value or wording.NO_VALUE) + mark for value, mark in zip(values, marks, strict=True)]
    return marked, list(map(wording.interval_text, lows, highs))


def _percent_margin(estimate: Estimate) -> float:
    """Percentages are read to a decimal or two. Only a small one gets more."""
    margin, sizes = _margin(estimate), np.abs(estimate.floats[0][~estimate.uncertain])
    if margin >= 1:
        return margin
    return min(max(10 * margin, sizes.min(initial=10) / 100), 1)


def _margin(estimate: Estimate) -> float:
    """What sets the decimals of a whole column: the narrowest interval that is not marked."""
    numbers = np.concatenate(estimate.floats)
    is_rounded = not estimate.percent and (np.isnan(numbers) | (numbers == np.floor(numbers))).all()
    if estimate.whole or is_rounded:  # after ROUND, 23.0 would claim a digit
        return _NO_DECIMALS
    good = ~estimate.uncertain
    value, low, high = (each[good] if good.any() else each for each in estimate.floats)
    # With one end open, the other still shows how large the noise is.
    nearer = np.minimum(value - low, high - value)
    margins = np.where(np.isinf(high - low), nearer, (high - low) / 2)
    margins = margins[(margins > 0) & np.isfinite(margins)]
    if margins.size:
        return float(margins.min())
    value = value[np.isfinite(value)]
    if (value == np.floor(value)).all():
        return _NO_DECIMALS
    return 0 if good.any() else float(np.abs(value).max())
