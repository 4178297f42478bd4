"""Titles, labels and percentages change what people read, and nothing that programs read."""

import json
from pathlib import Path

import pytest
import tables_kit
from display_kit import cells, page_of, parsed, printed, text
from tables_kit import HUGE

import reticent as rt

POLICY = """
name = "t"
source = "t.csv"
one_row_per_person = true
budget = { epsilon = 1e30 }
columns.sex = { keys = [1, 2], label = "Sex", labels = { 1 = "Male", 2 = "<b>Female" } }
columns.poor = { type = "boolean", label = "In\u00a0poverty", labels = { true = "Poor" } }
columns.pay = { bounds = [0, 100], label = "Pay" }
columns.owns = { keys = [0, 1] }
columns.part = { bounds = [0, 1] }
"""
ROWS = (
    "sex,poor,pay,owns,part\n" + "1,true,10,1,0.5\n" + "1,false,30,0,0.5\n" * 3 + "2,true,7,1,0\n"
)
RATES = "SELECT sex, AVG(poor), AVG(part) AS part FROM t GROUP BY sex"
PAY = "--epsilon", HUGE, "--id", "it"


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.toml").write_text(POLICY)
    Path("t.csv").write_text(ROWS)
    return rt.open("t.toml")


def estimates(rows):
    return [[row[0], *row[1::2]] for row in rows]


def test_the_policys_labels_are_stored_with_the_release(opened):
    opened.query(RATES, epsilon=HUGE, id="it")
    Path("t.toml").write_text(POLICY.replace("Male", "Changed"))
    stored = rt.open("t.toml").show("it")
    page = parsed(stored.to_html())
    assert [row[:2] for row in cells(page)] == [
        ["Sex", "In poverty (share)"],
        ["Male", "25.00%"],
        ["<b>Female", "100.00%"],
    ]
    assert cells(page)[1][2] == "25.00% to 25.00%"
    assert page.find(".//b") is None
    assert cells(page_of(stored)) == cells(parsed(stored._repr_html_())) == printed(stored)[0]
    assert [(row["sex"], round(row["avg_poor"], 4)) for row in stored.rows] == [(1, 0.25), (2, 1)]


@pytest.mark.parametrize(
    ("item", "heading", "percent"),
    [
        ("AVG(pay > 20) AS r", "r", True),
        ("AVG(CASE WHEN pay > 20 THEN 1.0 ELSE 0 END) AS r", "r", True),
        ("AVG(owns)", "avg_owns", True),
        ("AVG(part)", "avg_part", False),
        ("SUM(poor)", "In poverty (total)", False),
        ("STDDEV(poor)", "In poverty (standard deviation)", False),
        ('AVG(poor) AS "Poverty rate"', "Poverty rate", True),
        ("MEDIAN(pay) AS m", "Pay (median)", False),
        ("QUANTILE(pay, 0.9)", "Pay (percentile 90)", False),
        ("AVG(pay * 12) AS yearly", "yearly", False),
    ],
)
def test_headings_and_what_is_a_percentage(opened, item, heading, percent):
    header, row = printed(opened.query(f"SELECT {item} FROM t", epsilon=HUGE))[0]
    assert (header[0], "%" in row[0]) == (heading, percent)


def test_a_mode_has_its_keys_labels_and_an_expression_has_none(opened):
    sql = "SELECT 3 - sex AS other, MODE(poor) FROM t GROUP BY 1 ORDER BY 1"
    expected = [["other", "In poverty (most common)"], ["1", "Poor"], ["2", "false"]]
    assert printed(opened.query(sql, epsilon=HUGE))[0] == expected


def test_labelled_codes_are_no_scale_and_axes_have_the_unit(opened):
    release = opened.query(RATES, epsilon=HUGE)
    page = parsed(release.to_html())
    assert [key.get("title") for key in page.find(".//*[@class='keys']")] == ["Male", "<b>Female"]
    assert text(page.find(".//svg/g[@class='wide']")[-1]) == "100%"
    (axes,) = release.plot("avg_poor", labels={"sex": {1: "Men"}, "avg_poor": "Rate"}).axes
    assert axes.get_title("left") == "Rate by Sex"
    assert [label.get_text() for label in axes.get_yticklabels()] == ["Men", "<b>Female"]


def test_what_shares_a_label_is_told_apart(opened):
    labels = {"sex": {1: "Same", 2: "Same"}, "avg_poor": "Same", "part": "Same"}
    rows = cells(parsed(opened.query(RATES, epsilon=HUGE).to_html(labels=labels)))
    assert estimates(rows)[0] == ["Sex", "Same [avg_poor]", "Same [part]"]
    assert [row[0] for row in rows[1:]] == ["Same [1]", "Same [2]"]


def test_the_way_of_showing_is_no_part_of_the_request(opened, cli):
    flags = "--title", "<i>T", "--label", "part=A = B", "--label", "sex:1=Men", "--percent", "part"
    raw = {
        form: cli("query", "t.toml", RATES, *PAY, "--format", form)[1] for form in ("csv", "json")
    }
    for command in ("query", "t.toml", RATES, *PAY), ("show", "t.toml", "it"):
        page = parsed(cli(*command, *flags, "--format", "html")[1])
        assert text(page.find(".//h1")) == text(page.find(".//title")) == "<i>T"
        assert (cells(page)[0][3], cells(page)[1][0], cells(page)[1][3][-1]) == (
            "A = B",
            "Men",
            "%",
        )
        assert cli(*command, *flags)[1].startswith("<i>T\n\nSex ")
        assert {form: cli(*command, *flags, "--format", form)[1] for form in raw} == raw
    assert raw["csv"].startswith("sex,avg_poor,")
    assert json.loads(raw["json"])["rows"][0]["sex"] == 1
    assert len(opened.history()) == 1


def test_a_file_of_queries_has_titles(opened, cli):
    queries = f'[queries.a]\nsql = "{RATES}"\n[queries.b]\nsql = "SELECT COUNT(*) AS n FROM t"\n'
    Path("q.toml").write_text(queries)
    assert cli("query", "t.toml", "--file", "q.toml", *PAY)[0] == 0
    Path("q.toml").write_text(f'title = "Whole"\n{queries}title = "Size"\nlabels.n = "People"\n')
    page = parsed(cli("query", "t.toml", "--file", "q.toml", *PAY, "--format", "html")[1])
    assert [text(page.find(".//h1")), *map(text, page.findall(".//h2")[:2])] == [
        "Whole",
        "a",
        "Size",
    ]
    assert text(page.find(".//dt")) == "People"
    assert len(opened.history()) == 1
    with pytest.raises(rt.QueryError, match=r"In the query 'a'.*Did you mean 'part'"):
        opened.query({"a": {"sql": RATES, "percent": ["parts"]}}, epsilon=1)
    assert len(opened.history()) == 1


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--percent", "prat", "Did you mean 'part'"),
        ("--percent", "sex", "no estimate 'sex'"),
        ("--label", "sexx=Sex", "Did you mean 'sex'"),
        ("--label", "part:1=One", "no 'part:1' to label"),
        ("--label", "part_low=Low", "no 'part_low' to label"),
        ("--label", "Sex", "COLUMN=TEXT"),
        ("--label", "sex=", "1 to 300 characters"),
        ("--title", " ", "1 to 300 characters"),
    ],
)
def test_a_mistake_is_refused_before_the_charge(opened, cli, flag, value, message):
    status, _, said = cli("query", "t.toml", RATES, *PAY, flag, value)
    assert (status, opened.history()) == (2, [])
    assert message in said


@pytest.mark.parametrize("wrong", [{"labels": ["a"]}, {"percent": True}, {"title": 2024}])
def test_wrong_types_are_refused(opened, wrong):
    with pytest.raises(rt.QueryError, match="must"):
        opened.query(RATES, epsilon=1).to_html(**wrong)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"keys": [1, 2], "labels": {"3": "Other"}}, "not among its `keys`"),
        ({"keys": [1, 2], "labels": {"one": "One"}}, "not a valid number"),
        ({"keys": [1, 2], "labels": {"1": "A", "1.0": "B"}}, "two labels"),
        ({"keys": [1.5], "labels": {"1": {"5": "Half"}}}, "needs quotes"),
        ({"type": "boolean", "labels": {"yes": "Y"}}, "not a valid boolean"),
        ({"keys": [1], "label": ""}, "label"),
    ],
)
def test_a_policys_labels_are_checked(column, message):
    with pytest.raises(rt.PolicyError, match=message):
        tables_kit.table(columns={"g": column})


def test_a_census_has_its_attributes_labels():
    columns = {"area": {"type": "text"}, "g": {"keys": [1], "label": "Sex", "labels": {1: "Men"}}}
    opened = tables_kit.table(
        {"t": {"area": ["a"], "g": [1]}, "areas": {"area": ["a", "b"]}},
        frames=True,
        one_row_per_person=True,
        columns=columns,
        tables={"areas": {"public": True, "columns": {"area": {"type": "text"}}}},
    )
    rows = cells(page_of(rt.census(opened, "area", by="g", epsilon=1, delta=1e-6)))
    assert [row[2] for row in rows[:3]] == ["Sex", "", "Men"]
