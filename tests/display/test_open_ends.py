"""An interval with an infinite end, and a margin that a plan cannot know."""

import json
from math import inf

import pyarrow.parquet as pq
import pytest
from display_kit import by_hand, cells, chart_of, page_of, printed, table

from reticent import Release
from reticent._cli.release_text import plan_text
from reticent._cli.results import Destination
from reticent._tables.render.wording import ARROW_LEGEND

COUNTS = [(11_950, 11_900, inf), (12, -inf, 74), (700, -inf, inf), (4000, 3900, 4100)]


def written(release, folder, name):
    (folder / "t.toml").write_text('source = "t.csv"\nperson = "p"\nbudget.epsilon = 1\n')
    (folder / "t.csv").write_text("p\n1\n")
    Destination(folder / "t.toml", None, folder / name).send(release)
    return folder / name


def test_people_read_words():
    release = by_hand(COUNTS)
    assert cells(page_of(release)) == printed(release)[0]
    assert [row[1:] for row in printed(release)[0][1:]] == [
        ["11,950?", "11,900 or more"],
        ["12?", "74 or less"],
        ["700?", "any value"],
        ["4,000", "3,900 to 4,100"],
    ]


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        ((20.1234, 19.5, inf), ["20.12?", "19.50 or more"]),
        ((5120.1234, -inf, inf), ["5,120?", "any value"]),
    ],
)
def test_an_open_sum_has_no_more_decimals_than_it_knows(row, shown):
    assert printed(by_hand([row]))[0][1][1:] == shown


def test_python_keeps_infinity_and_whole_counts():
    release = by_hand(COUNTS)
    assert repr([tuple(row.values())[1:] for row in release.rows]) == repr(COUNTS)
    assert release.to_pandas()["n_high"].tolist() == [inf, 74, inf, 4100]
    assert repr(by_hand([(5.0, 4.0, inf)]).rows[0]["n_low"]) == "4.0"


def test_json_is_strict(tmp_path):
    one = by_hand(COUNTS)
    batch = Release("it", [one.to_arrow()], one.receipt | {"parts": {"a": one.receipt}})
    alone, several = (
        json.loads(written(each, tmp_path, "out.json").read_text(), parse_constant=pytest.fail)
        for each in (one, batch)
    )
    assert alone["rows"] == several["parts"]["a"]["rows"]
    assert repr([(row["n_low"], row["n_high"]) for row in alone["rows"]]) == repr(
        [(11_900, "inf"), ("-inf", 74), ("-inf", "inf"), (3900, 4100)]
    )


def test_csv_and_parquet_hold_numbers(tmp_path):
    release = by_hand(COUNTS[:3], g=["-inf", "b", None])
    assert written(release, tmp_path, "out.csv").read_text().splitlines()[1:] == [
        "'-inf,11950,11900,inf",
        "b,12,-inf,74",
        ",700,-inf,inf",
    ]
    assert pq.read_table(written(release, tmp_path, "out.parquet")).equals(release.to_arrow())


def test_a_chart_of_open_counts_shows_their_closed_ends_and_arrows():
    release = by_hand([(11_950, 11_900, inf), (4000, 3950, inf), (700, -inf, inf)])
    chart = chart_of(release)
    assert chart.values.low < 700 < 13_000 < chart.values.high < 15_000
    assert [chart.arrows(mark) for mark in chart.marks] == [[1], [1], [-1, 1]]
    assert len(page_of(release).findall(".//path")) == 4
    figure = release.plot()
    signs = {line.get_marker(): list(line.get_xdata()) for line in figure.axes[0].lines}
    assert signs == {
        "|": [11_900, 3950],
        "<": [chart.values.low],
        ">": [chart.values.high] * 3,
        "o": [11_950, 4000, 700],
    }
    assert ARROW_LEGEND in figure.get_supxlabel()


def test_beside_good_numbers_only_the_closed_end_moves_the_scale():
    good = (4000, 3900, 4100)
    assert 11_900 < chart_of(by_hand([good, (10**6, 11_900, inf)])).values.high < 15_000
    assert chart_of(by_hand([good, (10**6, 50, inf)])).values == chart_of(by_hand([good])).values


def test_a_plan_says_what_it_cannot_know():
    plan = table().plan("SELECT COUNT(*) FROM t", epsilon=1)
    plan["errors"] = {
        "n": {"margin": None, "margin_per_row": 3.33},
        "mean": {"margin": None, "margin_per_row": 0.25, "assumed_rows": 1000},
        "median": {"margin": None, "margin_per_row": 14.2, "unit": "ranks"},
        "people": {"margin": 3.0},
    }
    assert [" ".join(line.split()) for line in plan_text(plan).splitlines()[2:6]] == [
        "n unknown +/- 3.3 for each row of the limit",
        "mean unknown +/- 0.25 for each row of the limit, in a group of 1,000 rows",
        "median unknown +/- 14 ranks for each row of the limit",
        "people +/- 3.0",
    ]
