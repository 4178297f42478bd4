"""Bad input costs nothing and says what to do; the command and the manual work on files."""

import csv
import io
import json
from pathlib import Path

import pandas as pd
import pytest
from census.kit import BUDGET, LEVELS, areas, people, policy, table
from manual import blocks, run_examples

import reticent as rt

PLACES = areas()
ROWS = people(PLACES, 100)
AREAS = policy()["tables"]["areas"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": "county,trakt,block"}, r"tables.areas.columns.trakt.*tract"),
        ({"levels": "county,county"}, "each level once"),
        ({"levels": []}, "each level once"),
        ({"levels": 3}, "levels must be text"),
        ({"levels": "county"}, r"needs \[columns.county\]"),
        ({"geography": "area"}, "no public table 'area'"),
        ({"by": "nope"}, "not declared"),
        ({"by": "g, g AS h"}, "stand once"),
        ({"by": "COUNT(g)"}, "no aggregate"),
        ({"by": "g AS Level"}, "two columns named"),
        ({"by": "block AS b"}, "no public keys"),
        ({"by": "g FROM t WHERE adult --"}, "does not parse"),
        ({"where": "adult) GROUP BY (g"}, "one condition"),
        ({"where": ""}, "not blank"),
        ({"exact": "state"}, "no level 'state'"),
        ({"weights": {"block": 0}}, "needs a weight above 0"),
        ({"weights": {"tract": -1}}, "must be 0, or from"),
        ({"weights": {"tract": "inf"}}, "must be 0, or from"),
        ({"weights": [1, 2]}, "must map levels"),
        ({"delta": None}, "Gaussian noise needs delta"),
        ({"epsilon": 1e-12, "noise": "laplace"}, "so little budget"),
        ({"sample": 0.1}, "Unknown option 'sample'"),
    ],
)
def test_bad_requests_are_refused_free(options, message):
    opened = table(ROWS, PLACES)
    with pytest.raises(rt.QueryError, match=message):
        rt.census(opened, **{"levels": LEVELS, **BUDGET, **options})
    assert opened.history() == []


@pytest.mark.parametrize(
    ("places", "settings", "message"),
    [
        (PLACES[:0], {}, "lists no areas"),
        (PLACES.assign(tract=[None, *PLACES["tract"][1:]]), {}, "'tract'.* blank"),
        (PLACES.assign(tract=2**60), {}, "cannot be read exactly"),
        (pd.concat([PLACES, PLACES[:1].assign(county="x")]), {}, "more than one area"),
        (PLACES.drop(columns="tract"), {}, "tract"),
        (PLACES, {"tables": {"areas": AREAS, "more": AREAS}}, "Name one with --geography"),
        (PLACES, {"person": "p"}, "Give --max-rows"),
        (
            PLACES,
            {"person": "p", "tables": {"areas": {"person": "p", "columns": AREAS["columns"]}}},
            "need a public list",
        ),
        (
            areas(1001),
            {"columns": {"block": {"type": "text"}, "g": {"keys": range(10_000)}}},
            "10,010,000 cells",
        ),
    ],
)
def test_bad_tables_are_refused_free(places, settings, message):
    opened = table(ROWS, places, **settings)
    with pytest.raises(rt.ReticentError, match=message):
        rt.census(opened, LEVELS, by="g", **BUDGET)
    assert opened.history() == []


def test_an_id_is_free_again_and_belongs_to_one_request():
    opened = table(ROWS, pd.concat([PLACES, PLACES]))  # an area may be listed twice
    first, again = (rt.census(opened, LEVELS, by="g", id="a", **BUDGET) for _ in range(2))
    assert first.rows == again.rows == opened.show("a").rows
    assert len(opened.history()) == 1
    with pytest.raises(rt.QueryError, match="another request"):
        rt.census(opened, LEVELS, by="g", id="a", exact="all", **BUDGET)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("people.toml").write_text(blocks("census", "toml")[0])
    for name, text in zip(["areas.csv", "people.csv"], blocks("census", "csv"), strict=True):
        Path(name).write_text(text)


def test_the_manual_runs(cli, folder):
    run_examples(cli, "census")


def test_exact_totals_need_the_line_that_the_refusal_gives_and_a_report_warns(cli, folder):
    asked = "census", "people.toml", "--levels=county,block", "--share=0.1", "--exact=county"
    status, output, message = cli(*asked)
    assert (status, output, rt.open("people.toml").history()) == (2, "", [])
    line = message.rpartition(": ")[2]
    assert line == 'census.exact = ["county"]\n'
    Path("people.toml").write_text(line + Path("people.toml").read_text())
    assert cli(*asked, "--output", "report.html")[0] == 0
    assert "exact totals are outside the privacy promise" in Path("report.html").read_text()
    assert "(exact totals)" in cli("history", "people.toml")[1]


def test_the_command_prints_every_format(cli, folder):
    with Path("areas.csv").open("a") as file:
        file.write("=1+1,01,'); DROP\n")
    asked = "census", "people.toml", "--levels", "county,tract,block", "--by", "sex", "--share=0.1"
    plan = json.loads(cli(*asked, "--plan", "--format", "json")[1])
    release = json.loads(cli(*asked, "--id", "a", "--format", "json")[1])
    assert release["receipt"] == plan
    lines = list(csv.DictReader(io.StringIO(cli(*asked, "--id", "a", "--format", "csv")[1])))
    assert [int(line["count"]) for line in lines] == [row["count"] for row in release["rows"]]
    assert {"", "087", "'=1+1"} <= {line["county"] for line in lines}
    shown = cli("show", "people.toml", "a")[1]
    assert "'); DROP" in shown
    assert "None" not in shown
    assert cli("show", "people.toml", "a", "--output", "a.parquet")[0] == 0
    assert list(pd.read_parquet("a.parquet")["count"]) == [int(line["count"]) for line in lines]
    assert "census county, tract, block" in cli("history", "people.toml")[1]
    for bad in ["--weights", "2"], ["--plan", "--output", "x.csv"], ["--output", "areas.csv"]:
        assert cli(*asked, *bad)[0] == 2
    assert len(rt.open("people.toml").history()) == 1


@pytest.mark.parametrize("kind", ["text", "integer"])
def test_rows_in_no_listed_area_get_a_private_warning(caplog, kind):
    block = {"block": {"type": kind}}
    settings = {"columns": block, "tables": {"areas": {"public": True, "columns": block}}}
    places = pd.DataFrame({"block": ["0870101", "0870102"]})
    stray = {"text": "870101", "integer": "870103"}[kind]
    rows = pd.DataFrame({"block": ["0870101", stray, None]})
    rt.census(table(rows[:1], places, **settings), "block", **BUDGET)
    rt.census(table(rows, places, **settings, read={"warnings": False}), "block", **BUDGET)
    assert "(private)" not in caplog.text
    opened = table(rows, places, **settings)
    release = rt.census(opened, "block", **BUDGET)
    assert "(private) 2 rows whose 'block' is blank or not among the listed" in caplog.text
    assert "not among" not in str([release.receipt, opened.history()])


def test_rows_with_an_unlisted_attribute_get_a_private_warning(caplog):
    places = areas()
    rows = people(places, 3).assign(g=["a", "z", None])
    rt.census(table(rows, places), LEVELS, by=["adult", "g"], **BUDGET)
    assert caplog.text.count("in no count") == 1
    assert "(private) 2 rows whose 'g' is blank or not among the listed keys" in caplog.text


def test_counts_that_may_be_missing_people_are_open_above():
    places, budget = areas(), {"epsilon": 1, "accounting": "individual"}
    opened = table(people(places, 50), places, person="p", budget=budget)
    asked = {"epsilon": 0.6, "noise": "laplace", "max_rows": 1}
    first, second = (rt.census(opened, LEVELS, **asked).to_pandas() for _ in range(2))
    assert (first["count_high"] < 1000).all()
    assert (second["count_high"] == float("inf")).all()
