"""A chart as inline SVG.

Widths are percentages and heights are pixels, so a chart fits a phone without its text shrinking.
"""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from reticent._tables.render.axes import Axis
from reticent._tables.render.charts import MOST_DOTS, Chart, Mark
from reticent._tables.render.layouts import BETWEEN, COLOURS
from reticent._tables.render.markup import number, tag
from reticent._tables.render.wording import MARK_MEANING

_ROW = 26  # as in report.css
_HEIGHT = 240


def figure(chart: Chart) -> Element:
    caption = tag("figcaption", tag("strong", chart.title), " ", tag("span", chart.caption))
    drawing = _rows(chart) if chart.shape == "rows" else _upright(chart)
    return tag("figure", caption, *_legend(chart), drawing)


def _legend(chart: Chart) -> Iterator[Element]:
    if any(chart.series):
        entries = (
            tag("span", tag("i", style=f"background:{colour}"), name)
            for name, colour in zip(chart.series, COLOURS, strict=False)
        )
        title = [tag("span", f"{chart.series_title}:")] if chart.series_title else []
        yield tag("p", *title, *entries, class_="legend")


def _percent(part: float) -> str:
    return f"{100 * part:.2f}%"


def _tip(mark: Mark) -> Element:
    text = f"{mark.label}: {mark.text} ({mark.interval})".removeprefix(": ")
    return tag("title", f"{text}, {MARK_MEANING}" if mark.uncertain else text)


def _canvas(chart: Chart, height: int, *parts: Element) -> Element:
    label = f"{chart.title}, with 95% intervals. The table has the numbers."
    return tag("svg", *parts, width="100%", height=height, role="img", aria_label=label)


def _bottom_labels(axis: Axis, y: int, part: float = 1) -> Iterator[Element]:
    """Two sets, of which the style sheet shows the one that fits."""
    for screen in "wide", "narrow":
        ticks = axis.fitting(narrow=screen == "narrow", part=part)
        labels = (tag("text", text, x=_percent(axis.part(at)), y=y) for at, text in ticks)
        yield tag("g", *labels, class_=screen, text_anchor="middle")


def _rows(chart: Chart) -> Element:
    marks, axis = chart.marks, chart.values
    height, parts = _ROW * len(marks), []
    for at, _ in axis.ticks:
        x = _percent(axis.part(at))
        parts.append(tag("line", x1=x, x2=x, y1=0, y2=height, class_="grid" if at else "zero"))
    for mark in marks:
        y = _ROW * (mark.at + 0.5)
        if mark.uncertain:
            parts.append(tag("g", _uncertain(chart, mark, y), color=COLOURS[0]))
            continue
        x, low, high = (_percent(axis.part(end)) for end in (mark.value, mark.low, mark.high))
        if chart.bars:
            left, right = sorted(map(axis.part, (0, mark.value)))
            width = _percent(right - left)
            shape = tag("rect", x=_percent(left), width=width, y=y - 9, height=18)
        else:
            shape = tag("circle", cx=x, cy=y, r=4)
        caps = (tag("line", x1=end, x2=end, y1=y - 4, y2=y + 4) for end in (low, high))
        whisker = tag("g", tag("line", x1=low, x2=high, y1=y, y2=y), *caps, class_="whisker")
        parts.append(tag("g", _tip(mark), shape, whisker, fill=COLOURS[0]))
    return tag(
        "div",
        tag("div", *(_row_label(mark.label) for mark in marks), class_="keys"),
        _canvas(chart, height + 22, *parts, *_bottom_labels(axis, height + 16, 0.5)),
        tag("div", *(tag("div", *number(mark.text)) for mark in marks), class_="values"),
        class_="rows",
    )


def _row_label(label: str) -> Element:
    """The last key tells neighbours apart, so a label that is too long is cut before it."""
    first, between, last = label.rpartition(BETWEEN)
    if not between:
        return tag("div", tag("span", label), title=label)
    return tag("div", tag("span", first), tag("span", between + last), title=label, class_="pair")


def _upright(chart: Chart) -> Element:
    parts = []
    for at, text in chart.values.ticks:
        y = _y(chart, at)
        parts.append(tag("line", x1=0, x2="100%", y1=y, y2=y, class_="grid" if at else "zero"))
        parts.append(tag("text", text, x=-6, y=y + 4, text_anchor="end"))
    for at, (marks, colour) in enumerate(zip(chart.series.values(), COLOURS, strict=False)):
        shapes = _line(chart, marks) if chart.shape == "lines" else _columns(chart, marks, at)
        parts.append(tag("g", *shapes, fill=colour, color=colour))
    gutter = 10 + 7 * max(len(text) for _, text in chart.values.ticks)
    return tag(
        "div",
        _canvas(chart, _HEIGHT + 24, *parts, *_bottom_labels(chart.keys, _HEIGHT + 18)),
        tag("p", chart.key_title),
        class_="upright",
        style=f"padding-left:{gutter}px",
    )


def _y(chart: Chart, value: float) -> float:
    return round(_HEIGHT * (1 - chart.values.part(value)), 1)


def _columns(chart: Chart, marks: Sequence[Mark], series: int) -> Iterator[Element]:
    axis, half = chart.keys, chart.bar_width * 0.47
    for mark in marks:
        at = mark.at + chart.shift(series)
        if mark.uncertain:
            yield _uncertain(chart, mark, _percent(axis.part(at)))
            continue
        x, low, high = _percent(axis.part(at)), _y(chart, mark.low), _y(chart, mark.high)
        if chart.bars:
            top, bottom = sorted(_y(chart, end) for end in (0, mark.value))
            left, right = axis.part(at - half), axis.part(at + half)
            size = {"width": _percent(right - left), "height": round(bottom - top, 1)}
            shape = tag("rect", x=_percent(left), y=top, **size)
        else:
            shape = tag("circle", cx=x, cy=_y(chart, mark.value), r=4)
        reach = min(half / 2, (axis.high - axis.low) / 120)
        ends = {"x1": _percent(axis.part(at - reach)), "x2": _percent(axis.part(at + reach))}
        caps = (tag("line", y1=end, y2=end, **ends) for end in (low, high))
        whisker = tag("g", tag("line", x1=x, x2=x, y1=low, y2=high), *caps, class_="whisker")
        yield tag("g", _tip(mark), shape, whisker)


def _line(chart: Chart, marks: Sequence[Mark]) -> Iterator[Element]:
    def points(ends: Sequence[float], of: Sequence[Mark]) -> str:
        pairs = zip(of, ends, strict=True)
        return " ".join(f"{100 * chart.keys.part(m.at):.2f},{_y(chart, end)}" for m, end in pairs)

    few, runs, shapes = len(marks) <= MOST_DOTS, chart.runs(marks), []
    for mark in marks:
        if mark.uncertain:
            yield _uncertain(chart, mark, _percent(chart.keys.part(mark.at)), crowded=not few)
    for run in runs:
        band = points([*(m.high for m in run), *(m.low for m in run[::-1])], [*run, *run[::-1]])
        line = points([mark.value for mark in run], run)
        weight = 1.75 if few else 1  # or it would hide its own band
        shapes += [tag("polygon", points=band), tag("polyline", points=line, stroke_width=weight)]
    yield tag(  # points cannot be percentages, so these are stretched instead
        "svg",
        *shapes,
        viewBox=f"0 0 100 {_HEIGHT}",
        preserveAspectRatio="none",
        width="100%",
        height=_HEIGHT,
    )
    for run in runs:
        for mark in run if few or len(run) == 1 else ():
            x = _percent(chart.keys.part(mark.at))
            if len(run) == 1:  # a band of one point has no width
                ends = {"y1": _y(chart, mark.low), "y2": _y(chart, mark.high)}
                yield tag("line", x1=x, x2=x, **ends, class_="lone")
            yield tag("circle", _tip(mark), cx=x, cy=_y(chart, mark.value), r=2.5 if few else 2)


def _uncertain(chart: Chart, mark: Mark, place: float | str, *, crowded: bool = False) -> Element:
    """A hollow dot on a dashed line, at a `place` on the keys' axis and cut off at the edges."""
    axis, rows = chart.values, chart.shape == "rows"

    def point(value: float) -> tuple[float | str, float | str]:
        return (_percent(axis.part(value)), place) if rows else (place, _y(chart, value))

    def sign(value: float, shape: Element, side: int = 1) -> Element:
        """A shape in pixels, turned so that its x points toward that `side` of the values' axis."""
        x, y = point(value)
        shape.set("transform", f"rotate({(0 if rows else -90) + 180 * (side < 0)})")
        return tag("svg", shape, x=x, y=y)

    (x1, y1), (x2, y2) = point(axis.clip(mark.low)), point(axis.clip(mark.high))
    parts = [tag("line", x1=x1, y1=y1, x2=x2, y2=y2, class_="dashed")]
    for end in mark.low, mark.high:
        if axis.holds(end) and not crowded:
            parts.append(sign(end, tag("line", y1=-4, y2=4)))
    head = "M0,0l-4,-2v4z" if crowded else "M0,0l-8,-4v8z"
    for side in chart.arrows(mark):
        parts.append(sign(axis.high if side > 0 else axis.low, tag("path", d=head), side))
    if axis.holds(mark.value):
        x, y = point(mark.value)
        parts.append(tag("circle", cx=x, cy=y, r=1.6 if crowded else 3.5))
    return tag("g", _tip(mark), *parts, class_="uncertain crowded" if crowded else "uncertain")
