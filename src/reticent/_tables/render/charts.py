"""A result's charts, as plain data that both the page and matplotlib draw."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from reticent._tables.render import wording
from reticent._tables.render.axes import Axis, round_axis
from reticent._tables.render.cells import estimate_texts
from reticent._tables.render.census import area_totals
from reticent._tables.render.columns import (
    Estimate,
    estimates,
    has_null_key,
    headings,
    key_names,
    subtotal_depths,
    taken,
)
from reticent._tables.render.layouts import Layout, Shape, along_a_scale, in_rows
from reticent._tables.render.wording import printable

MOST_DOTS = 48  # a longer line is clearer without them
_ROOM = 0.15  # of an axis, for an interval to be seen going on past its one end that is shown


@dataclass(frozen=True)
class Mark:
    at: float
    value: float
    low: float
    high: float
    label: str
    text: str
    interval: str
    uncertain: bool
    """If so, it is a hollow dot on a dashed line, and any part of it may lie off the chart."""


@dataclass(frozen=True)
class Chart:
    """One estimate over the groups. All of its text is printable."""

    title: str
    shape: Shape
    series: dict[str, list[Mark]]
    keys: Axis
    key_title: str
    series_title: str
    values: Axis
    bars: bool
    """Whether the values' axis starts at zero. Where it does not, a bar's length would mislead."""
    caption: str
    has_null: bool

    @property
    def marks(self) -> list[Mark]:
        return list(itertools.chain(*self.series.values()))

    @property
    def bar_width(self) -> float:
        return 0.76 / len(self.series)

    @property
    def legend(self) -> list[str]:
        """What a reader needs to be told about this chart's signs."""
        needed = {
            wording.HOLLOW_LEGEND: any(mark.uncertain for mark in self.marks),
            wording.ARROW_LEGEND: any(map(self.arrows, self.marks)),
            wording.NULL_LEGEND: self.has_null,
        }
        return [text for text in needed if needed[text]]

    def shift(self, series: int) -> float:
        """How far from its key a series' column stands."""
        if self.shape != "columns":
            return 0
        return (series - (len(self.series) - 1) / 2) * self.bar_width

    def arrows(self, mark: Mark) -> list[int]:
        """The edges that an interval runs past: -1 for the low one, and 1 for the high one."""
        return [-1] * (mark.low < self.values.low) + [1] * (mark.high > self.values.high)

    def runs(self, marks: Sequence[Mark]) -> list[list[Mark]]:
        """The stretches of a line. It breaks at each uncertain number, and before NULL."""
        apart = self.keys.apart[0] if self.keys.apart else None
        stretches = itertools.groupby(marks, lambda mark: (mark.uncertain, mark.at == apart))
        return [list(run) for (uncertain, _), run in stretches if not uncertain]


def charts(table: pa.Table, kind: str = "query") -> list[Chart]:
    """One for each column with an interval, if there are rows. `kind` is the release's."""
    if not estimates(table) or not len(table):
        return []
    census = kind == "census"
    table = area_totals(table) if census else table
    found, keys, depths = estimates(table), key_names(table), subtotal_depths(table)
    # A subtotal would dwarf the groups that it sums up.
    finest = np.flatnonzero(depths == depths.min())
    if finest.size < depths.size:
        table, found = taken(table, finest), [each.among(finest) for each in found]
    # Areas' codes may be numbers, but they are no scale.
    layout = (None if census else along_a_scale(table, keys)) or in_rows(table, keys, found)
    if finest.size < depths.size:
        layout = replace(layout, caption=f"{layout.caption} Subtotals are not drawn.".strip())
    heading = headings(table)
    has_null = has_null_key(taken(table, layout.rows))
    return [
        _chart(each, layout, named(table, [heading[each.name]]), has_null=has_null)
        for each in found
    ]


def named(table: pa.Table, what: Sequence[str]) -> str:
    """A title: what is shown, by the table's keys."""
    heading = headings(table)
    keys = [heading[name] for name in key_names(table)]
    return printable(_listed(what) + (f" by {_listed(keys)}" if keys else ""))


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _chart(estimate: Estimate, layout: Layout, title: str, *, has_null: bool) -> Chart:
    rows = layout.rows
    texts = dict(zip(rows, zip(*estimate_texts(estimate, rows), strict=True), strict=True))

    def mark(row: int, at: float, label: str) -> Mark:
        value, low, high = (float(column[row]) for column in estimate.floats)
        return Mark(at, value, low, high, label, *texts[row], bool(estimate.uncertain[row]))

    low, high = _extent(estimate, rows)
    # From zero, unless that would squeeze all the differences into a fifth of the chart.
    bars = high - low >= max(abs(low), abs(high)) / 5 or low == high
    if bars:
        low, high = min(low, 0), max(high, 0)
    return Chart(
        title,
        layout.shape,
        {name: [mark(*each) for each in places] for name, places in layout.series.items()},
        layout.keys,
        printable(layout.key_title),
        printable(layout.series_title),
        round_axis(low, high, whole=estimate.whole, percent=estimate.percent),
        bars,
        printable(layout.caption),
        has_null,
    )


def _extent(estimate: Estimate, rows: Sequence[int]) -> tuple[float, float]:
    """The least and the most that the axis must show."""
    numbers = np.array([each[rows] for each in estimate.floats])
    uncertain = estimate.uncertain[rows]
    _, low, high = numbers[:, uncertain]
    if uncertain.all():  # nothing better can set the scale
        finite = numbers[np.isfinite(numbers)]
        if not finite.size:
            return 0, 1
        room = _ROOM * (np.abs(finite).max() or 1)
        below, above = room * np.isinf(low).any(), room * np.isinf(high).any()
        return float(finite.min() - below), float(finite.max() + above)
    least, most = numbers[:, ~uncertain].min(), numbers[:, ~uncertain].max()
    if not estimate.bounded:
        # That a total is surely above or below all the others is a finding, so its near end shows.
        if (lowest := high.min(initial=least)) < least:
            least = lowest - _ROOM * abs(lowest)
        if (highest := low.max(initial=most)) > most:
            most = highest + _ROOM * abs(highest)
    return float(least), float(most)
