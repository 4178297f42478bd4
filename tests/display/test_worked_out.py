"""Subtotals, ratios and other columns that are worked out from the noisy rows."""

import math

import pyarrow as pa
import pytest
from display_kit import cells, chart_of, page_of, parsed, printed, release_of, text
from display_kit import table as simulated

from reticent._cli.release_text import plan_text
from reticent._tables.render.metadata import DERIVED, OUTER_RANGE, SUBTOTALS, with_facts
from reticent._tables.render.ranges import derived_range
from reticent._tables.render.wording import MARK_LEGEND, NULL_LEGEND, derived_legend
from reticent._tables.sql.parse import parse


def counts(values, subtotals, **keys):
    ends = {"n_low": [n - 2 for n in values], "n_high": [n + 2 for n in values]}
    table = pa.table({**keys, "n": values, **ends})
    for name, rows in subtotals.items():
        table = with_facts(table, name, {SUBTOTALS: rows})
    return release_of(table)


def ratios(*rows):
    value, low, high = (pa.array(each, pa.float64()) for each in zip(*rows, strict=True))
    keys = [f"g{at}" for at in range(len(rows))]
    return release_of(pa.table({"g": keys, "r": value, "r_low": low, "r_high": high}))


def test_all_is_told_from_null_and_from_a_key_of_that_name():
    release = counts([1000, 100, 400, 500], {"g": [0]}, g=[None, "All", "b", None])
    rows, legend = printed(release)
    assert ([row[0] for row in rows[1:]], legend) == (["All", '"All"', "b", "NULL"], [NULL_LEGEND])
    page = page_of(release)
    assert [row.get("class") for row in page.find(".//tbody")] == ["subtotal", None, None, None]
    chart = chart_of(release)
    assert [(mark.label, mark.value) for mark in chart.marks[1:]] == [("b", 400), ("NULL", 500)]
    assert chart.values.high < 600


def test_a_scale_is_drawn_without_its_total():
    release = counts([10, 20, 30], {"year": [2]}, year=[2023, 2024, None])
    chart = chart_of(release)
    assert (chart.shape, chart.keys.apart, chart.legend) == ("columns", None, [])
    assert printed(release)[1] == []


def test_where_every_row_is_a_subtotal_the_finest_are_drawn():
    keys = {"a": [None, 1, 2, None], "b": [None, None, None, "x"]}
    release = counts([30, 10, 20, 30], {"a": [0, 3], "b": [0, 1, 2]}, **keys)
    labels = [mark.label.split(" \N{MIDDLE DOT} ") for mark in chart_of(release).marks]
    assert labels == [["a 1", "All"], ["a 2", "All"], ["a All", "x"]]


def test_a_subtotal_beyond_the_rows_that_are_shown():
    release = counts([50] * 30, {"g": [29]}, g=[*map(str, range(29)), None])
    assert len(cells(parsed(release._repr_html_()))) == 21


def test_a_ratio_is_marked_on_its_own_scale_whether_or_not_it_is_a_percentage():
    release = ratios((0.8, 0.7, 0.9), (0.9, -1, 3), (0.01, -0.01, 0.03))
    for percent in [], ["r"]:
        rows = cells(parsed(release.to_html(percent=percent)))[1:]
        assert [row[1].endswith("?") for row in rows] == [False, True, False]
    assert rows[0][1:] == ["80.0%", "70.0% to 90.0%"]


def test_a_small_percentage_keeps_its_digits():
    rows = cells(parsed(ratios((0.00004, 0.00003, 0.00005)).to_html(percent=["r"])))
    assert rows[1][1:] == ["0.004%", "0.003% to 0.005%"]


@pytest.mark.parametrize("others", [[], [(0.8, 0.7, 0.9)]])
@pytest.mark.parametrize("value", [None, math.nan, math.inf])
def test_a_ratio_with_no_value(value, others):
    release = ratios((value, value, value), *others)
    rows, legend = printed(release)
    assert (rows[1][1:], legend) == (["undefined?", "any value"], [MARK_LEGEND])
    drawn = [each for element in page_of(release).iter() for each in element.attrib.values()]
    assert not [each for each in drawn if "nan" in each or "inf" in each]
    assert release.plot()._repr_png_()


def test_text_that_is_no_key_names_no_group():
    table = counts([10, 20], {}, g=["a", "b"]).to_arrow()
    field = pa.field("size", pa.string(), metadata=DERIVED)
    release = release_of(table.append_column(field, pa.array(["small", None])))
    rows, legend = printed(release)
    assert ([row[-1] for row in rows], [" ".join(legend)]) == (
        ["size", "small", "NULL"],
        [derived_legend(["size"])],
    )
    assert legend[0] in text(page_of(release))
    assert [mark.label for mark in chart_of(release).marks] == ["a", "b"]
    assert text(page_of(release).find(".//h1")) == "n and size by g"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT ROUND(AVG(x) + 18, 1) FROM t", (18, 118)),
        ("SELECT MEDIAN(x) / 4 FROM t", (0, 25)),
        ("SELECT CORR(x, x + 1) FROM t", (-1, 1)),
        ("SELECT RANK() OVER (ORDER BY COUNT(*)) FROM t GROUP BY g", (1, 6)),
        ("SELECT AVG(x) - LAG(AVG(x)) OVER (ORDER BY g) FROM t GROUP BY g", (-100, 100)),
        ("SELECT MAX(m) FROM (SELECT g, STDDEV(x) AS m FROM t GROUP BY g)", (0, 50)),
        ("SELECT AVG(x) FROM t UNION ALL SELECT AVG(2 * x) FROM t", (0, 200)),
        ("SELECT m - h FROM (SELECT m, m_high AS h FROM (SELECT AVG(x) m FROM t))", (-100, 100)),
        ("SELECT m - m_low FROM (SELECT COUNT(*) AS m FROM t)", None),
        ("SELECT SUM(m) FROM (SELECT g, AVG(x) AS m FROM t GROUP BY g)", None),
        ("SELECT SUM(x) / COUNT(*) FROM t", None),
    ],
)
def test_the_range_of_what_is_worked_out(sql, expected):
    statement = parse(sql, simulated()._runner.policy)
    (expr,) = statement.outputs.values()
    assert derived_range(statement, expr, rows=6) == expected


def test_that_range_adds_marks_and_lets_nothing_off():
    made = ratios((90, 18, 90), (50, 48, 52), (2, -1, 5)).to_arrow()
    rows, _ = printed(release_of(with_facts(made, "r", {OUTER_RANGE: (-1, 90)})))
    assert [row[1].endswith("?") for row in rows[1:]] == [True, False, True]


def test_a_shifted_mean_of_nobody_is_marked_and_a_good_one_is_not(seeded):
    sql = "SELECT ROUND(AVG(x) + 500, 1) FROM t WHERE u "
    assert printed(simulated().query(sql + "< 0", epsilon=0.01))[1] == [MARK_LEGEND]
    assert printed(simulated().query(sql + ">= 0", epsilon=500))[1] == []


def test_rounded_numbers_are_given_no_decimals():
    assert printed(ratios((23, 20, 26), (None, None, None)))[0][1][1:] == ["23", "20 to 26"]


def test_a_plan_with_no_margins_says_why():
    shown = plan_text(simulated().plan("SELECT SUM(x) / COUNT(*) FROM t", epsilon=1))
    assert shown.startswith("No margin can be given")
