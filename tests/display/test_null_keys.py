"""A null key is a group in a query's result, and stands for all in a census."""

from datetime import date

import pyarrow as pa
import pytest
from display_kit import by_hand, cells, chart_of, page_of, parsed, printed, text
from tables_kit import HUGE

import reticent as rt
from reticent._cli.release_text import rows_text
from reticent._tables.render.wording import NULL_LEGEND

COUNT = (500, 480, 520)
MONTHS = [date(2024, month, 1) for month in range(1, 13)]


def counts(**keys):
    return by_hand([COUNT] * len(next(iter(keys.values()))), **keys)


def test_null_is_told_from_text_everywhere():
    keys = ["NULL", "", '"NULL"', " ", "NULLS", None]
    spelled = ['"NULL"', '""', '""NULL""', '" "', "NULLS", "NULL"]
    release = counts(g=keys)
    rows, legend = printed(release)
    assert ([row[0] for row in rows[1:]], legend) == (spelled, [NULL_LEGEND])
    for root in page_of(release), parsed(release._repr_html_()):
        assert cells(root) == rows
        assert text(root).count(NULL_LEGEND) == 1
    figure = release.plot()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == spelled
    assert NULL_LEGEND in figure.get_supxlabel()
    assert [row["g"] for row in release._json()["rows"]] == keys


def test_text_alone_needs_no_legend():
    release = counts(g=["NULL", "a"])
    assert NULL_LEGEND not in rows_text(release) + text(page_of(release))


@pytest.mark.parametrize("key", [1, 0.5, True, MONTHS[0]])
def test_a_null_of_any_type(key):
    release = counts(k=[key, None])
    assert [row["k"] for row in release.rows] == [str(key) if key == MONTHS[0] else key, None]
    assert printed(release)[0][2][0] == chart_of(release).marks[1].label == "NULL"


@pytest.mark.parametrize("null_first", [False, True])
@pytest.mark.parametrize(
    ("keys", "shape"), [(MONTHS, "lines"), (range(100), "lines"), ([0.5, 10, 50], "columns")]
)
def test_null_stands_after_the_end_of_a_scale(keys, shape, null_first):
    release = counts(k=[None, *keys] if null_first else [*keys, None])
    chart = chart_of(release)
    *others, null = chart.marks
    assert (chart.shape, null.label) == (shape, "NULL")
    assert others[-1].at < null.at < chart.keys.high
    assert chart.runs(chart.marks) == [others, [null]]
    for screen in "wide", "narrow":
        assert page_of(release).find(f".//g[@class='{screen}']")[-1].text == "NULL"
    assert release.plot().axes[0].get_xticklabels()[-1].get_text() == "NULL"


def test_null_in_a_legend_and_among_several_keys():
    release = counts(m=[*MONTHS, *MONTHS, None], g=["NULL"] * 12 + [None] * 13)
    assert text(page_of(release).find(".//*[@class='legend']")) == 'g:"NULL"NULL'
    legend = release.plot().axes[0].get_legend()
    assert [each.get_text() for each in legend.get_texts()] == ['"NULL"', "NULL"]
    chart = chart_of(counts(g=["a", None], b=[None, True]))
    assert [mark.label for mark in chart.marks] == [
        "a \N{MIDDLE DOT} b NULL",
        "NULL \N{MIDDLE DOT} b true",
    ]


def census(counties, blocks, **options):
    areas = pa.table({"county": counties, "block": blocks})
    people = pa.table({"block": blocks * 30, "sex": ["f"] * 30 * len(blocks)})
    text_type = {"type": "text"}
    policy = {
        "name": "t",
        "one_row_per_person": True,
        "ledger": ":memory:",
        "budget": {"epsilon": 1e30},
        "columns": {"block": text_type, "sex": {"keys": ["f", "m"]}},
        "tables": {"areas": {"public": True, "columns": {"county": text_type, "block": text_type}}},
    }
    opened = rt.open(policy, data={"t": people, "areas": areas})
    return rt.census(opened, "county,block", epsilon=HUGE, noise="laplace", **options)


def test_a_census_keeps_its_blanks_and_its_true_zeros_unmarked():
    release = census(["x", "x", "y"], ["1", "2", "3"], by=["sex"])
    page = page_of(release)
    assert [row[:5] for row in cells(page)[1:4]] == [
        ["all", "", "", "", "90"],
        ["all", "", "", "f", "90"],
        ["all", "", "", "m", "0"],
    ]
    assert "NULL" not in text(page) + rows_text(release) + release._repr_html_()


@pytest.mark.parametrize("by", [["sex"], None])
@pytest.mark.parametrize(
    ("counties", "blocks", "title", "totals"),
    [
        (["x", "x", "y"], ["1", "2", "3"], "count by county", [60, 30]),
        (["x", "x"], ["1", "2"], "count by county and block", [30, 30]),
        (["x"], ["1"], "count by county and block", [30]),
    ],
)
def test_a_census_chart_holds_the_totals_of_one_level(counties, blocks, title, totals, by):
    release = census(counties, blocks, by=by)
    (axes,) = release.plot().axes
    assert (axes.get_title("left"), [bar.get_width() for bar in axes.patches]) == (title, totals)
    assert text(page_of(release).find(".//figcaption/strong")) == title
