"""A release's charts in matplotlib. Import this only once matplotlib is known to be there."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from reticent._errors import QueryError, suggest
from reticent._tables.render.answer import Shown
from reticent._tables.render.charts import MOST_DOTS, Chart, Mark, charts
from reticent._tables.render.columns import estimates, headings
from reticent._tables.render.layouts import COLOURS
from reticent._tables.render.wording import NO_ROWS, is_warning, printable

_MOST_CHARTS = 12
_WIDTH = 7.5
_LONGEST_LABEL = 40
_INK, _QUIET, _ALARM = "#1b2430", "#586372", "#b54708"


class _Shown(Figure):
    """A figure that a notebook displays although pyplot has never been loaded."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot(shown: Shown, column: str | None) -> Figure:
    panels = _panels(shown, column)
    notes = [note for answer in shown.answers for note in answer.receipt["notes"]]
    warnings = [_wrapped(note, 105) for note in dict.fromkeys(notes) if is_warning(note)]
    heights = [_height(chart) for _, chart in panels]
    legend = list(dict.fromkeys(text for _, chart in panels if chart for text in chart.legend))
    spare = 0.3 + 0.17 * sum(text.count("\n") + 1 for text in warnings + legend)
    # A text keeps the settings that it was made under, so a `$` stays a dollar sign.
    with mpl.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = _Shown(figsize=(_WIDTH, sum(heights) + spare), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for axes, (title, chart) in zip(grid[:, 0], panels, strict=True):
            lines = [_wrapped(text, 55) for text in (title, chart.caption if chart else "") if text]
            axes.set_title("\n".join(lines), loc="left", fontsize=10.5)
            _draw(axes, chart)
        if warnings:
            figure.suptitle("\n".join(warnings), x=0.01, ha="left", fontsize=9, color=_ALARM)
        source = f"With 95% intervals. Release {_short(printable(shown.id))}."
        figure.supxlabel("\n".join([*legend, source]), x=0.01, ha="left", fontsize=8, color=_QUIET)
    return figure


def _panels(shown: Shown, column: str | None) -> list[tuple[str, Chart | None]]:
    """Each chart under its title. An estimate with no rows has none."""
    found = [(a, [each.name for each in estimates(a.table)]) for a in shown.answers]
    known = [name for _, names in found for name in names]
    if not known:
        raise QueryError("This release has no number with an interval to plot. Read its .rows.")
    if column is not None and column not in known:
        raise QueryError(f"There is no estimate {column!r} to plot. {suggest(str(column), known)}")
    if (count := len(known) if column is None else known.count(column)) > _MOST_CHARTS:
        raise QueryError(
            f"That makes {count} charts, and a figure holds {_MOST_CHARTS}. Name one column, or "
            "plot one of the release's parts."
        )
    panels: list[tuple[str, Chart | None]] = []
    for answer, names in found:
        part = "" if answer.asked.part is None else f"{answer.title}: "
        drawn = dict(zip(names, charts(answer.table, answer.asked.kind), strict=False))
        for name in names if column is None else {column} & set(names):
            chart = drawn.get(name)
            panels.append((part + (chart.title if chart else headings(answer.table)[name]), chart))
    return panels


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=4, placeholder="...")


def _short(label: str) -> str:
    """Cut in the middle, as the keys that tell neighbours apart come last."""
    half = _LONGEST_LABEL // 2 - 1
    return label if len(label) <= _LONGEST_LABEL else f"{label[:half]}...{label[-half:]}"


def _height(chart: Chart | None) -> float:
    if chart is None:
        return 1.2
    return 0.9 + 0.22 * len(chart.marks) if chart.shape == "rows" else 3.2


def _draw(axes: Axes, chart: Chart | None) -> None:
    if chart is None:
        axes.set_axis_off()
        axes.text(0, 0.5, _wrapped(NO_ROWS, 90), color=_QUIET, fontsize=9)
        return
    rows = chart.shape == "rows"
    for at, marks in enumerate(chart.series.values()):
        if good := [mark for mark in marks if not mark.uncertain]:
            if chart.shape == "lines":
                _line(axes, chart, marks, at)
            else:
                _bars(axes, chart, good, at)
        if len(good) < len(marks):
            _uncertain(axes, chart, marks, at)
    keys, values = (axes.yaxis, axes.xaxis) if rows else (axes.xaxis, axes.yaxis)
    for axis, ticks in (
        (keys, chart.keys.ticks if rows else chart.keys.fitting(part=0.8)),
        (values, chart.values.fitting(part=0.6) if rows else chart.values.ticks),
    ):
        axis.set_ticks([at for at, _ in ticks], [_short(text) for _, text in ticks])
    if rows and not chart.key_title and len(chart.marks) == 1:  # no groups, so name the value
        axes.set_yticks([0], [chart.marks[0].text])
    along, across = (chart.keys.low, chart.keys.high), (chart.values.low, chart.values.high)
    axes.set(xlim=across if rows else along, ylim=along[::-1] if rows else across)
    if not rows:
        axes.set_xlabel(_short(chart.key_title))
    axes.tick_params(labelsize=9)
    values.grid(color="#dfe3e8")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    if any(chart.series):
        _legend(axes, chart)


def _legend(axes: Axes, chart: Chart) -> None:
    swatches = [Patch(color=colour) for colour in COLOURS[: len(chart.series)]]
    legend = axes.legend(
        swatches,
        ["series"] * len(swatches),
        title=_short(chart.series_title),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=9,
    )
    # Set afterwards, as matplotlib may drop a label that starts with an underscore.
    for text, name in zip(legend.get_texts(), chart.series, strict=True):
        text.set_text(_short(name))


def _numbers(marks: Sequence[Mark]) -> Any:
    return np.array([(mark.at, mark.value, mark.low, mark.high) for mark in marks]).T


def _bars(axes: Axes, chart: Chart, marks: Sequence[Mark], series: int) -> None:
    at, value, low, high = _numbers(marks)
    at, rows, colour = at + chart.shift(series), chart.shape == "rows", COLOURS[series]
    if chart.bars:
        (axes.barh if rows else axes.bar)(
            at, value, chart.bar_width * 0.94, color=colour, alpha=0.6
        )
    else:
        axes.plot(*((value, at) if rows else (at, value)), "o", color=colour)
    # Drawn about its own middle, as an interval need not be even about its estimate.
    middle, half = (low + high) / 2, (high - low) / 2
    whisker: dict[str, Any] = {"fmt": "none", "ecolor": _INK, "elinewidth": 1, "capsize": 2.5}
    if rows:
        axes.errorbar(middle, at, xerr=half, **whisker)
    else:
        axes.errorbar(at, middle, yerr=half, **whisker)


def _line(axes: Axes, chart: Chart, marks: Sequence[Mark], series: int) -> None:
    runs, gap = chart.runs(marks), np.full((4, 1), np.nan)
    pieces = [piece for run in runs for piece in (gap, _numbers(run))]
    at, value, low, high = np.hstack(pieces[1:])
    colour, dot = COLOURS[series], "o" if len(marks) <= MOST_DOTS else ""
    axes.fill_between(at, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(at, value, color=colour, marker=dot, markersize=3.5, linewidth=1.5 if dot else 1)
    if lone := [run[0] for run in runs if len(run) == 1]:  # a band of one point has no width
        at, value, low, high = _numbers(lone)
        axes.vlines(at, low, high, color=colour, alpha=0.3, linewidth=3)
        axes.plot(at, value, "o", color=colour, markersize=3.5 if dot else 2.5)


def _uncertain(axes: Axes, chart: Chart, marks: Sequence[Mark], series: int) -> None:
    """Hollow dots on dashed lines, cut off at the edges."""
    at, value, low, high = _numbers([mark for mark in marks if mark.uncertain])
    at, rows, colour = at + chart.shift(series), chart.shape == "rows", COLOURS[series]
    least, most = chart.values.low, chart.values.high
    crowded = len(marks) > MOST_DOTS

    def signs(values: Any, where: Any, marker: str, size: float, **style: Any) -> None:
        where = where & (least <= values) & (values <= most)
        if where.any():
            points = (values[where], at[where]) if rows else (at[where], values[where])
            style |= {"markersize": size / (1 + crowded), "markeredgewidth": 1 / (1 + crowded)}
            axes.plot(*points, marker=marker, linestyle="", color=colour, clip_on=False, **style)

    ends, every = np.clip([low, high], least, most), np.ones(at.size, bool)
    dashes: dict[str, Any] = {"linestyle": "--", "linewidth": 1, "alpha": 0.3 if crowded else 1}
    (axes.hlines if rows else axes.vlines)(at, *ends, color=colour, **dashes)
    for end in () if crowded else (low, high):
        signs(end, every, "|" if rows else "_", 6)
    signs(np.full(at.size, least), low < least, "<" if rows else "v", 5)
    signs(np.full(at.size, most), high > most, ">" if rows else "^", 5)
    signs(value, every, "o", 5.5, markerfacecolor="white", zorder=3)
