"""The choice of chart, its axes, and the same chart in matplotlib."""

import io
import math
import sys

import pyarrow as pa
import pytest
from display_kit import SPELLED, ask, table
from hypothesis import given
from hypothesis import strategies as st
from tables_kit import HUGE

import reticent as rt
from reticent._tables.render.axes import round_axis
from reticent._tables.render.charts import charts


def counts_by(groups, rest="", **options):
    return ask(f"SELECT {groups}, COUNT(*) AS n FROM t GROUP BY {groups} {rest}", **options)


@pytest.mark.parametrize(
    ("groups", "rest", "shape", "series", "marks"),
    [
        ("g", "", "rows", 1, 5),
        ("g, b", "", "rows", 1, 10),
        ("g, b, QUARTER(day)", "", "rows", 1, 40),
        ("BIN(x, 0, 10, 50, 100), b", "", "columns", 2, 6),
        ("FLOOR(x)", "", "lines", 1, 101),
        ("DATE_TRUNC('month', day), g", "", "lines", 5, 60),
        ("day", "", "lines", 1, 366),
        ("k", "ORDER BY n DESC LIMIT 10", "rows", 1, 10),
        ("k", "", "rows", 1, 30),
    ],
)
def test_the_chart_suits_the_groups(seeded, groups, rest, shape, series, marks):
    (chart,) = charts(counts_by(groups, rest).to_arrow())
    assert (chart.shape, len(chart.series), len(chart.marks)) == (shape, series, marks)
    for mark in chart.marks:
        assert chart.keys.low < mark.at < chart.keys.high
        assert mark.uncertain or chart.values.low <= mark.low <= mark.high <= chart.values.high


def test_the_top_groups_are_the_highest_unless_the_query_ranks_them(seeded):
    release = counts_by("k", epsilon=50)
    highest = sorted((row["n"] for row in release.rows), reverse=True)[:30]
    assert [mark.value for mark in charts(release.to_arrow())[0].marks] == highest
    release = counts_by("k", "ORDER BY n")
    (chart,) = charts(release.to_arrow())
    assert [mark.label for mark in chart.marks] == [str(row["k"]) for row in release.rows[:30]]
    assert chart.caption == "The first 30 of 6,000 groups."


def test_a_stored_mode_is_no_key():
    opened = table()
    opened.query("SELECT MODE(g), b, COUNT(*) AS n FROM t GROUP BY b", epsilon=1, id="modes")
    (chart,) = charts(opened.show("modes").to_arrow())
    assert [mark.label for mark in chart.marks] == ["false", "true"]


def test_a_key_that_fits_no_axis_gets_a_row():
    counts = dict.fromkeys(("n", "n_low", "n_high"), range(40))
    (chart,) = charts(pa.table({"k": [*map(float, range(39)), math.inf], **counts}))
    assert (chart.shape, chart.marks[-1].label) == ("rows", "inf")


def test_bars_start_at_zero_and_close_values_are_dots():
    (far,) = charts(counts_by("b", epsilon=5).to_arrow())
    assert (far.bars, far.values.low) == (True, 0)
    (close,) = charts(ask("SELECT b, AVG(x + 1000) FROM t GROUP BY b", epsilon=50).to_arrow())
    assert not close.bars
    assert close.values.low > 1000


@given(st.floats(-1e80, 1e80), st.floats(-1e80, 1e80), st.booleans())
def test_any_range_gets_an_axis(one, other, whole):
    low, high = sorted((one, other))
    axis = round_axis(low, high, whole=whole)
    assert 0 <= axis.part(low) <= axis.part(high) <= 1
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 10
    assert all(math.isfinite(axis.part(at)) for at, _ in axis.ticks)
    assert axis.fitting(narrow=True, part=0.5)


def test_a_plot_holds_the_numbers_and_keeps_text_as_text(seeded):
    release = ask('SELECT g, COUNT(*) AS "$\\n{$", AVG(x) FROM t GROUP BY g', epsilon=1.5)
    figure = release.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")  # bad maths would fail here
    assert len(figure.axes) == 2
    axes = figure.axes[1]
    assert [label.get_text() for label in axes.get_yticklabels()] == SPELLED
    assert [bar.get_width() for bar in axes.patches] == [row["avg_x"] for row in release.rows]
    for whisker, row in zip(axes.collections[0].get_segments(), release.rows, strict=True):
        assert whisker[:, 0] == pytest.approx([row["avg_x_low"], row["avg_x_high"]])


def test_lines_have_a_legend_of_every_key(seeded):
    release = counts_by("DATE_TRUNC('month', day), g", epsilon=50)
    figure = release.plot("n")
    figure.savefig(io.BytesIO(), format="svg")
    (axes,) = figure.axes
    assert [each.get_text() for each in axes.get_legend().get_texts()] == SPELLED
    assert list(axes.lines[0].get_ydata()) == [row["n"] for row in release.rows[::5]]


def test_a_batch_plots_its_parts_even_an_empty_one():
    empty = "SELECT g, COUNT(*) AS n FROM t GROUP BY g LIMIT 0"
    release = ask({"all": "SELECT COUNT(*) AS n FROM t", "none": empty}, epsilon=HUGE)
    release.parts["all"].receipt["notes"].append("Warning: mind this.")
    figure = release.plot()
    assert [axes.get_title("left") for axes in figure.axes] == ["all: n", "none: n"]
    assert figure.axes[0].get_yticklabels()[0].get_text() == "600"
    assert figure.get_suptitle() == "Warning: mind this."


def test_what_cannot_be_plotted_says_why(monkeypatch):
    release = ask("SELECT COUNT(*) AS people FROM t")
    with pytest.raises(rt.QueryError, match="Did you mean 'people'"):
        release.plot("peple")
    with pytest.raises(rt.QueryError, match="no number with an interval"):
        ask("SELECT MODE(g) FROM t").plot()
    many = ", ".join(f"COUNT(*) AS n{at}" for at in range(13))
    with pytest.raises(rt.QueryError, match="13 charts"):
        ask(f"SELECT {many} FROM t").plot()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(rt.ReticentError, match=r'pip install "\.\[plot\]"'):
        release.plot()
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(rt.ReticentError, match="pip install polars"):
        release.to_polars()
