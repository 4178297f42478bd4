"""Which shape of chart suits a result's groups, and where each row goes in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._tables.render.axes import Axis, round_axis
from reticent._tables.render.cells import key_texts
from reticent._tables.render.columns import Estimate, headings, is_number, taken
from reticent._tables.render.metadata import KEY_LABELS, SUBTOTALS, fact
from reticent._tables.render.wording import NULL, key_text, printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""One a series. Okabe and Ito chose them to stay distinct to colour-blind readers."""

_MOST_ROWS, _TOP_ROWS = 40, 30
_MOST_COLUMNS = 36
_MOST_NUMBERS = 200  # more numeric keys than this are likelier to be codes than a scale
_MOST_POINTS = 5000
_LARGEST = 1e100  # keys from the rows can be any float, and an axis must not overflow
BETWEEN = " \N{MIDDLE DOT} "

Shape = Literal["rows", "columns", "lines"]


@dataclass(frozen=True)
class Layout:
    """Where the table's rows go. It is the same for each of its estimates."""

    shape: Shape
    series: dict[str, list[tuple[int, float, str]]]
    """For each mark: its row, its place and its label."""
    keys: Axis
    key_title: str
    series_title: str = ""
    caption: str = ""

    @property
    def rows(self) -> list[int]:
        return [row for places in self.series.values() for row, _, _ in places]


def _labels(table: pa.Table, keys: Sequence[str]) -> list[str]:
    """Each row's keys. Among several, a bare number or truth value needs its column's name."""
    columns, heading = [], headings(table)
    for name in keys:
        coded = is_number(table[name]) or table[name].type == pa.bool_()
        bare = len(keys) > 1 and coded and not _is_labelled(table, name)
        columns.append([f"{heading[name]} {t}" if bare else t for t in key_texts(table, name)])
    return [printable(BETWEEN.join(each[row] for each in columns)) for row in range(len(table))]


def _is_labelled(table: pa.Table, name: str) -> bool:
    """Whether every key has a label. Numbers are then codes, and no scale."""
    if not (labels := fact(table.field(name), KEY_LABELS)):
        return False
    return all(key_text(key) in labels for key in table[name].drop_null().unique().to_pylist())


def in_rows(table: pa.Table, keys: Sequence[str], found: Sequence[Estimate]) -> Layout:
    rows, caption, heading = np.arange(len(table)), "", headings(table)
    if len(table) > _MOST_ROWS:
        share = f"{_TOP_ROWS} of {len(table):,} groups"
        caption = f"The first {share}."
        if not any(_is_sorted(each.columns[0]) for each in found):  # else ORDER BY has chosen
            first = found[0]
            value, low, _ = first.floats
            # By their values, the groups that are all noise would come out on top.
            rows = np.argsort(-np.where(first.uncertain, low, value), kind="stable")
            caption = (
                f"The {share} with the highest {heading[first.name]}. Noise affects which they are."
            )
            if first.uncertain.any():
                caption += " Uncertain numbers rank by their low ends."
        rows = rows[:_TOP_ROWS]
    labels = _labels(taken(table, rows), keys)
    if not keys and len(table) > 1:
        labels = [f"row {row + 1}" for row in rows]
    places = [(int(row), float(at), labels[at]) for at, row in enumerate(rows)]
    title = BETWEEN.join(heading[name] for name in keys)
    return Layout("rows", {"": places}, _slots(labels), title, caption=caption)


def _is_sorted(values: Any) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _slots(labels: Sequence[str]) -> Axis:
    return Axis(-0.5, len(labels) - 0.5, list(enumerate(labels)))


def along_a_scale(table: pa.Table, keys: Sequence[str]) -> Layout | None:
    """Dates or numbers from left to right, with a series for each value of the other keys."""
    if len(table) > _MOST_POINTS or any(fact(table.field(name), SUBTOTALS) for name in keys):
        return None
    scales = [
        name
        for name in keys
        if table[name].type == pa.date32()
        or (is_number(table[name]) and not _is_labelled(table, name))
    ]
    if not scales:
        return None
    scale = max(
        scales, key=lambda n: (not is_number(table[n]), pc.count_distinct(table[n]).as_py())
    )
    column, others = table[scale], [name for name in keys if name != scale]
    dated, null = not is_number(column), pc.is_null(column).to_numpy()
    numbers = (column.cast(pa.int32()) if dated else column).to_numpy().astype(float)
    texts = compress(key_texts(table, scale), ~null)
    names = dict(sorted(zip(numbers[~null].tolist(), map(printable, texts), strict=True)))
    if len(names) < 2:
        return None
    if not dated and (len(names) > _MOST_NUMBERS or not all(abs(n) < _LARGEST for n in names)):
        return None
    members: dict[str, list[int]] = {}
    for row, name in enumerate(_labels(table, others)):
        members.setdefault(name, []).append(row)
    in_order = all(_in_order(numbers[rows], null[rows]) for rows in members.values())
    if not in_order or len(members) > len(COLOURS):
        return None

    shape: Shape = "lines"
    if dated:
        axis = _padded(_date_ticks(names), list(names))
    elif len(names) * len(members) > _MOST_COLUMNS:
        axis = _number_line(list(names), whole=pa.types.is_integer(column.type))
    else:
        shape, axis = "columns", _slots(list(names.values()))
        numbers = np.searchsorted(list(names), numbers).astype(float)
    if null.any():
        room = 1 if shape == "columns" else (axis.high - axis.low) / 8
        numbers[null] = place = axis.high + room / 2
        axis = replace(axis, high=axis.high + room, apart=(place, NULL))
    labels, places = _labels(table, keys), numbers.tolist()
    series = {
        name: [(row, places[row], labels[row]) for row in sorted(rows, key=places.__getitem__)]
        for name, rows in members.items()
    }
    heading = headings(table)
    return Layout(
        shape, series, axis, heading[scale], heading[others[0]] if len(others) == 1 else ""
    )


def _in_order(numbers: Any, null: Any) -> bool:
    """Rows in another order were ranked by ORDER BY; a repeated key has a group not selected."""
    steps = np.diff(numbers[~null])
    return bool(null.sum() <= 1 and ((steps > 0).all() or (steps < 0).all()))


def _date_ticks(dates: Mapping[float, str]) -> list[tuple[float, str]]:
    """The starts of months, or of years, if there are enough of them."""
    ticks = list(dates.items())
    for _ in "months", "years":
        starts = [(at, text.removesuffix("-01")) for at, text in ticks if text.endswith("-01")]
        if len(starts) < min(len(ticks), 4):
            break
        ticks = starts
    return ticks


def _number_line(places: Sequence[float], *, whole: bool) -> Axis:
    ticks = round_axis(places[0], places[-1], whole=whole).ticks
    inside = [(at, text) for at, text in ticks if places[0] <= at <= places[-1]]
    if whole and places[0] >= 1000 and places[-1] < 10_000:  # likely years, so no comma
        inside = [(at, f"{at:.0f}") for at, _ in inside]
    return _padded(inside or [(places[0], f"{places[0]:.15g}")], places)


def _padded(ticks: Sequence[tuple[float, str]], places: Sequence[float]) -> Axis:
    slack = (places[-1] - places[0]) / 25
    return Axis(places[0] - slack, places[-1] + slack, ticks)
