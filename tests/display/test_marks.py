"""A number whose interval says next to nothing is marked, and sets no scale."""

import io
import math

import pytest
from display_kit import ask, by_hand, cells, chart_of, page_of, parsed, printed, text
from hypothesis import given, settings
from hypothesis import strategies as st

from reticent import Release
from reticent._cli.release_text import rows_text
from reticent._tables.release.published import from_bytes, to_bytes
from reticent._tables.render.wording import HOLLOW_LEGEND, MARK_LEGEND, MARK_MEANING

INCOMES = (0, 1.5e6)
GOOD = [(41_200.0, 39_000.0, 43_000.0), (21_000.0, 20_000.0, 22_500.0)]
OF_FIVE = (611_231.0, 0.0, 1.5e6)


def values(release):
    return [row[1] for row in printed(release)[0][1:]]


@pytest.mark.parametrize(
    ("row", "possible", "marked"),
    [
        (OF_FIVE, INCOMES, True),
        (OF_FIVE, None, True),
        ((95_000.0, 0.0, 190_000.0), INCOMES, True),
        ((1050.0, 1010.0, 1095.0), (1000, 1100), True),
        ((0.5, 0.0, 1.0), (0, 1), True),
        ((100.0, 0.0, 100.0), None, True),
        ((52.0, 18.0, 52.0), (18, 90), True),
        ((26.0, 18.0, 26.0), (18, 90), False),
        ((12, -50, 74), None, True),
        ((-80, -142, -18), None, True),
        ((0, 0, 22), None, True),
        ((11_950, 11_900, 60_000), None, True),
        ((11_950, 11_900, math.inf), None, True),
        ((11_950, 11_900, 14_000), None, False),
        ((200, 138, 262), None, False),
        ((0, 0, 0), None, False),
        ((0, 0, 6), None, False),
        ((0.0, -0.1, 0.1), None, False),
        ((0.1, -0.5, 0.7), (-100, 100), False),
        ((0.001, 0.0, 0.004), (0, 1), False),
        ((7.0, 7.0, 7.0), (7, 7), False),
        (GOOD[0], INCOMES, False),
    ],
)
def test_the_rule(row, possible, marked):
    (_, (_, value, _)), legend = printed(by_hand([row], possible))
    assert (value.endswith("?"), legend) == (marked, [MARK_LEGEND] * marked)


def test_a_sum_near_zero_is_precise_only_in_a_signed_column():
    near_zero, gain, loss = (3.0, -57.0, 63.0), (8e3, 7940.0, 8060.0), (-5e3, -5060.0, -4940.0)
    assert values(by_hand([near_zero, gain, loss])) == ["3", "8,000", "-5,000"]
    assert values(by_hand([near_zero, gain])) == ["3?", "8,000"]


def test_a_real_mean_of_nobody_is_marked_and_a_good_one_is_not(seeded):
    assert printed(ask("SELECT AVG(x) FROM t WHERE u < 0", epsilon=0.01))[1] == [MARK_LEGEND]
    assert printed(ask("SELECT AVG(x), MEDIAN(x), COUNT(*) FROM t", epsilon=500))[1] == []


def test_a_stored_release_keeps_its_marks():
    release = by_hand([(0.5, 0.0, 1.0)], (0, 1))
    stored = Release("it", from_bytes(to_bytes([release.to_arrow()])), release.receipt)
    assert values(stored) == ["0.50?"]


def test_a_marked_number_sets_no_decimals_and_digits_stay_in_line():
    release = by_hand([(5000.25, 4900.0, 5100.0), (1.25, -7.0, 9.5)])
    assert rows_text(release).splitlines()[2:4] == [
        "g0   5,000    4,900 to 5,100",
        "g1       1?   -7 to 10",
    ]
    assert values(by_hand([(3.0, 3.0, 3.0), (40.0, 0.0, 100.0)], (0, 100))) == ["3", "40?"]


def test_pages_and_notebooks_give_the_mark_words():
    release = by_hand([*GOOD, OF_FIVE], INCOMES)
    for root in page_of(release), parsed(release._repr_html_()):
        assert cells(root) == printed(release)[0]
        (mark,) = root.findall(".//td/span")
        assert (mark.text, mark.get("role"), mark.get("aria-label")) == ("?", "img", MARK_MEANING)
        assert text(root).count(MARK_LEGEND) == 1
    assert release.rows[2]["n"] == 611_231


def test_a_number_that_stands_alone_is_marked():
    table = by_hand([OF_FIVE], INCOMES)
    page = page_of(Release("it", [table.to_arrow().drop_columns("g")], table.receipt))
    assert text(page.find(".//dd")) == "611,231?"
    assert MARK_LEGEND in text(page)


def test_there_is_no_legend_where_nothing_is_marked():
    release = by_hand(GOOD, INCOMES, g=["why?", "not?"])
    page = page_of(release)
    assert MARK_MEANING not in text(page) + release._repr_html_() + release.plot().get_supxlabel()
    assert page.find(".//td/span") is None
    assert MARK_LEGEND not in by_hand([*GOOD * 10, OF_FIVE], INCOMES)._repr_html_()


@pytest.mark.parametrize("noise", [OF_FIVE, (900_000.0, 500_000.0, 1.5e6)])
def test_a_marked_number_has_no_bar_and_leaves_the_scale_alone(noise):
    release = by_hand([*GOOD, noise], INCOMES)
    scale = chart_of(by_hand(GOOD, INCOMES)).values
    assert chart_of(release).values == scale
    page, figure = page_of(release), release.plot()
    assert len(page.findall(".//rect")) == len(figure.axes[0].patches) == 2
    assert figure.axes[0].get_xlim() == (scale.low, scale.high)
    (drawn,) = page.findall(".//*[@class='uncertain']")
    assert (len(drawn.findall(".//path")), drawn.find("circle")) == (1, None)
    assert HOLLOW_LEGEND in text(page)
    assert HOLLOW_LEGEND in figure.get_supxlabel()


def test_a_count_that_is_surely_small_stays_in_view():
    chart = chart_of(by_hand([(12_000, 11_938, 12_062), (12, -50, 74)]))
    assert (chart.bars, chart.values.low) == (True, 0)


def test_a_chart_of_nothing_but_noise_shows_whole_intervals():
    release = by_hand([OF_FIVE, (20_000.0, 0.0, 900_000.0)], INCOMES)
    chart = chart_of(release)
    assert chart.values.low == 0 < 1.5e6 <= chart.values.high
    assert chart.legend == [HOLLOW_LEGEND]
    assert len(page_of(release).findall(".//*[@class='uncertain']/circle")) == 2


def test_a_line_breaks_at_a_marked_number():
    release = by_hand([*GOOD * 10, OF_FIVE, *GOOD * 15], INCOMES, k=range(51))
    lines = page_of(release).iter("polyline")
    assert [len(line.get("points").split()) for line in lines] == [20, 30]
    heights = release.plot().axes[0].lines[0].get_ydata()
    assert [at for at, height in enumerate(heights) if math.isnan(height)] == [20]


def test_noise_does_not_crowd_out_the_top_groups():
    chart = chart_of(by_hand([OF_FIVE, *GOOD] * 30, INCOMES))
    assert [mark.value for mark in chart.marks] == [41_200] * 30


_REACH = st.sampled_from([0, 0.5, 70, 1e9, math.inf])
_ROW = st.tuples(st.sampled_from([0.0, -3.5, 12.0, 1e6]), _REACH, _REACH)


@settings(max_examples=25, deadline=None)
@given(st.lists(_ROW, min_size=1, max_size=3), st.sampled_from([1, 20]), st.booleans())
def test_any_intervals_are_drawn_within_the_chart(rows, copies, numbered):
    rows = [(value, value - down, value + up) for value, down, up in rows] * copies
    release = by_hand(rows, **{"k": range(len(rows))} if numbered else {})
    for element in page_of(release).find(".//svg").iter():
        for name in {"x", "x1", "x2", "cx"} & element.attrib.keys():
            assert not element.get(name).endswith("%") or 0 <= float(element.get(name)[:-1]) <= 100
        for name in {"y", "y1", "y2", "cy"} & element.attrib.keys():
            assert -4 <= float(element.get(name)) <= 1100
    release.plot().savefig(io.BytesIO(), format="svg")
