"""The page and the notebook's table say what the release says, and nothing else."""

import re

import pytest
from display_kit import SPELLED, ask, cells, page_of, parsed, printed, split, table, text
from tables_kit import HUGE, TIERS

from reticent._cli.release_text import cost_text

BY_KEY = 'SELECT g, COUNT(*) AS "<i>n", AVG(x), MODE(b) FROM t\nGROUP BY g -- </pre><script>'


def test_the_tables_read_as_in_the_terminal():
    release = table(budget=TIERS).query(BY_KEY, epsilon=0.5)
    page, expected = page_of(release), printed(release)[0]
    assert cells(page) == cells(parsed(release._repr_html_())) == expected
    assert cells(page.findall(".//section")[-1]) == split(
        cost_text(release.receipt).splitlines()[1:]
    )
    assert [text(note) for note in page.iter("li")] == release.receipt["notes"]
    assert text(page.find(".//pre")) == BY_KEY


def test_text_stays_text_and_nothing_loads():
    release = ask(BY_KEY, id='"><script>')
    page, notebook = page_of(release), parsed(release._repr_html_())
    for root in page, notebook:
        assert [row[0] for row in cells(root)[1:]] == SPELLED
        assert release.id in text(root)
        assert not {"script", "i", "link", "img", "a"} & {each.tag for each in root.iter()}
        assert not {"src", "href"} & {name for each in root.iter() for name in each.attrib}
    assert [key.get("title") for key in page.find(".//*[@class='keys']")] == SPELLED
    assert not re.search(r"url\(|@import", text(page.find(".//style")))
    assert "mathjax_ignore" in notebook.get("class")


def test_bars_and_whiskers_are_drawn_to_scale(seeded):
    release = ask("SELECT b, COUNT(*) AS n FROM t GROUP BY b")
    drawing = page_of(release).find(".//svg")
    last = drawing.find("g[@class='wide']")[-1]
    unit = float(last.text) / float(last.get("x")[:-1])
    for row, mark in zip(release.rows, drawing.findall("g[rect]"), strict=True):
        whisker = mark.find("g/line")
        ends = mark.find("rect").get("width"), whisker.get("x1"), whisker.get("x2")
        assert [float(end[:-1]) * unit for end in ends] == pytest.approx(
            [row["n"], row["n_low"], row["n_high"]], abs=0.1
        )


def test_a_band_encloses_its_line(seeded):
    release = ask(
        "SELECT DATE_TRUNC('month', day) AS m, COUNT(*) AS n FROM t GROUP BY 1", epsilon=4
    )
    line, band = (
        [tuple(map(float, point.split(","))) for point in shape.get("points").split()]
        for name in ("polyline", "polygon")
        for shape in page_of(release).iter(name)
    )
    assert len(line) == 12
    for (x, y), top, bottom in zip(line, band, band[::-1], strict=False):
        assert top[0] == x == bottom[0]
        assert top[1] < y < bottom[1]


def test_no_groups_gives_the_numbers_alone():
    page = page_of(ask("SELECT COUNT(*) AS n, MODE(b) FROM t", epsilon=HUGE))
    assert [text(each) for each in page.iter("dd")] == ["600", "95% interval: 600 to 600", "false"]
    assert page.find(".//figure") is None


def test_no_rows():
    release = ask("SELECT g, COUNT(*) AS n FROM t GROUP BY g HAVING n > 1e9")
    assert "No rows" in text(page_of(release))
    assert "No rows" in release._repr_html_()


def test_long_tables_are_cut_and_say_so():
    release = ask("SELECT k, COUNT(*) AS n FROM t GROUP BY k")
    page, notebook = page_of(release), parsed(release._repr_html_())
    assert (len(cells(page)), len(cells(notebook))) == (5001, 21)
    assert "first 5,000 of 6,000 rows" in text(page)
    assert "30 of 6,000 groups" in text(page)
    assert "first 20 of 6,000 rows" in text(notebook)


def test_a_batch_shows_each_query_with_its_warnings():
    asked = {
        "clamped": "SELECT SUM(x) FROM t WHERE x >= 0",
        "plain": "SELECT b, COUNT(*) FROM t GROUP BY b",
    }
    opened = table(limits={"max_rows": 1})
    release = opened.query(asked, epsilon=1, id="both")
    warning = "Warning: too much was cut off."
    release.parts["clamped"].receipt["notes"].insert(0, warning)
    sections = page_of(release).findall(".//section")[:2]
    assert {text(s.find("h2")): text(s.find(".//pre")) for s in sections} == asked
    assert [[text(p) for p in s.findall("*[@class='warning']")] for s in sections] == [
        [warning],
        [],
    ]
    assert [text(p) for p in parsed(release._repr_html_()).findall("p[@style]")] == [warning]
    alone = page_of(opened.show("both").parts["plain"])
    assert text(alone.find(".//pre")) == asked["plain"]
    assert "all the queries that were asked together" in text(alone)


def test_epsilon_is_explained_for_whoever_paid_most():
    release = table(budget=TIERS).sizes(share=0.1, noise="laplace")
    words = text(page_of(release))
    assert "Nobody paid over epsilon 1 " in words
    assert "2.72 times" in words  # e
    assert "73.1%" in words  # e / (1 + e)


def test_rho_comes_with_its_epsilon():
    opened = table(budget={"epsilon": 10, "delta": 1e-6, "composition": "zcdp"})
    release = opened.query("SELECT COUNT(*) FROM t", rho=0.01, noise="gaussian")
    page = page_of(release)
    assert cells(page)[1][2] == "0.01"
    assert f"At epsilon {release.receipt['paid']['everyone']['epsilon']:g}," in text(page)
    assert "a probability of 5e-07 (delta)" in text(page)


def test_a_ladder_is_summed_up_and_balances_stay_private():
    opened = table(budget={"column": "level", "range": [0.1, 8], "accounting": "individual"})
    release = opened.query("SELECT AVG(x) FROM t", share=0.5)
    rows = cells(page_of(release))[1:]
    assert len(rows) <= 3 < len(release.receipt["paid"])
    assert {row[-1] for row in rows} == {"private"}


def test_exact_totals_are_kept_out_of_the_promise():
    release = ask("SELECT COUNT(*) FROM t")
    assert "exact totals" not in text(page_of(release))
    release.receipt["exact"] = ["county"]
    assert "none of this holds for them" in text(page_of(release))


def test_bias_and_bounds_lead_with_their_finding():
    bias, bounds = table(budget=TIERS).bias("x", epsilon=0.5), table().bounds("u", epsilon=1e-3)
    for release in bias, bounds:
        finding = release.receipt["notes"][0]
        assert text(page_of(release).find(".//*[@class='finding']")) == finding
        assert text(page_of(release)).count(finding) == 1
    assert cells(page_of(bounds))[1] == ["u", "", ""]
