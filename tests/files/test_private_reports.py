"""Warnings, `check` and `init`: what the custodian is told, and where it never goes."""

import json
import tomllib
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files_kit import saved, written

POLICY = """
source = "t.csv"
person = "p"
limits.max_rows = 2
columns.x.bounds = [0, 100]
columns.g.keys = ["a", "b"]
[budget]
column = "consent"
tiers = { low = { epsilon = 5 }, high = { epsilon = 9 } }
"""
DIRTY = """A title

p,x,g,consent
1,5,a,low
1,SECRET,a,high
1,500,"two
lines",low

,5,a,low
2,1x234,b,hihg
Ann,,b,high
ann,5,b,high
"""
SQL = "SELECT g, SUM(x) FROM t GROUP BY g"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(Path("t.toml"), POLICY)
    saved(Path("t.csv"), DIRTY)


def report(cli, policy="t.toml", status=0):
    found, output, message = cli("check", policy, "--format", "json")
    assert found == status, message
    return next(iter(json.loads(output)["tables"].values()))


def lines(found, unit="line"):
    return {each["kind"]: [place[unit] for place in each["places"]] for each in found["problems"]}


@pytest.mark.usefixtures("seeded")  # noise passes for people over the limit in 1% of releases
def test_warnings_go_to_standard_error_and_nowhere_else(cli):
    status, output, message = cli("query", "t.toml", SQL, "--epsilon", 1, "--format", "json")
    warnings = [
        line for line in message.splitlines() if line.startswith(("(private) 1 ", "(private) 2 "))
    ]
    causes = ["cannot be read as a number", "no id", "unknown tier", "its keys"]
    assert status == 0
    assert [sum(cause in line for line in warnings) for cause in causes] == [1] * 4
    assert "SECRET" not in message
    for public in output.encode(), Path("t.ledger").read_bytes():
        assert not any(cause.encode() in public for cause in [*causes, "(private)", "SECRET"])
    saved(Path("t.csv"), "p,x,g,consent\n")
    clean = cli("plan", "t.toml", SQL, "--epsilon", 1, "--format", "json")
    assert json.loads(clean[1])["notes"] == json.loads(output)["receipt"]["notes"]


def test_a_setting_turns_warnings_off_and_a_plan_has_none(cli):
    assert "(private)" not in cli("plan", "t.toml", SQL, "--epsilon", 1)[2]
    saved(Path("t.toml"), POLICY + "[read]\nwarnings = false")
    status, _, message = cli("query", "t.toml", SQL, "--epsilon", 1)
    assert (status, "(private)" in message) == (0, False)
    assert "unreadable" in lines(report(cli))


def test_check_gives_lines_and_counts_and_opens_no_ledger(cli):
    found = report(cli)
    assert lines(found) == {
        "no_id": [9],
        "no_tier": [10],
        "unreadable": [5, 10],
        "out_of_bounds": [6],
        "not_a_key": [6],
        "lookalike_ids": [11, 12],
    }
    assert (found["rows"], found["people"], found["people_over_max_rows"]) == (7, 4, 1)
    assert found["rows_a_person"] == {"median": 1, "95%": 3, "most": 3}
    assert found["tiers"] == {"people": {"low": 1, "high": 2}, "left_out": 1}
    assert found["missing"] == {"x": 3, "g": 0}
    output = cli("check", "t.toml")[1]
    assert output.startswith("(private)")
    assert "t.csv, lines 11, 12" in output
    assert "'two\\nlines'" in output
    assert not Path("t.ledger").exists()


def test_check_doubts_one_row_per_person_and_names_a_missing_column(cli):
    pq.write_table(pa.table({"Patient ID": [1, 2, 1], "site_id": [1, 1, 1]}), "u.parquet")
    policy = 'source = "u.parquet"\none_row_per_person = true\ncolumns.x.type = "date"\n[budget]'
    found = report(cli, saved(Path("u.toml"), policy))
    assert lines(found, "row") == {"no_column": [], "repeated_id": [1, 3]}


def test_check_finds_a_broken_record_and_a_total_row(cli):
    saved(Path("t.csv"), DIRTY + "Total,515,,\n")
    assert lines(report(cli))["no_id"] == [9, 13]  # its label is nobody's id
    saved(Path("t.csv"), "p,x,g,consent\n1,5,a,low\n2,6,a,low\nSumme,11,,\n")
    assert lines(report(cli, status=2))["total_row"] == [4]
    saved(Path("t.csv"), DIRTY + '3,"5,a,low\n')
    status, _, message = cli("check", "t.toml")
    assert (status, "Line 13" in message) == (2, True)


def test_a_draft_depends_on_names_and_types_alone(cli):
    drafts = []
    for rows in 0, 1:
        columns = {"Id": [4711], "x": [1.5], "g": ["SECRET"], "d": [date.max], "l": [[1]]}
        Path(f"{rows}").mkdir()
        pq.write_table(pa.table(columns).slice(0, rows), f"{rows}/Visits 2024.parquet")
        assert cli("init", f"{rows}/Visits 2024.parquet", "--person", "id")[0] == 0
        drafts.append(Path(f"{rows}/Visits 2024.toml").read_text())
    assert drafts[0] == drafts[1]
    draft = tomllib.loads(drafts[0])
    assert (draft["name"], draft["person"], draft["budget"]) == ("visits_2024", "id", {})
    types = {"x": "number", "g": "text", "d": "date"}
    assert draft["columns"] == {name: {"type": kind} for name, kind in types.items()}
    assert report(cli, "1/Visits 2024.toml")["people"] == 1


@pytest.mark.parametrize("source", ["data/select.csv", "data", "data/*.csv"])
def test_a_draft_with_awkward_names_is_ready_to_query(cli, source):
    names = ["p", 'a"b\\', "x]\nperson = 'y", "\x1b[2J\x7f😀"]
    saved(Path("data/select.csv"), "Title\n" + written([names, [1, 2, 3, 4]]))
    Path("out").mkdir()
    assert (
        cli("init", source, "--person", "p", "--epsilon", "0.1", "--output", "out/p.toml")[0] == 0
    )
    draft = tomllib.loads(Path("out/p.toml").read_text())
    assert list(draft["columns"]) == names[1:]
    sql = f"SELECT COUNT(*) FROM {draft['name']}"
    assert cli("query", "out/p.toml", sql, "--share", "1", "--max-rows", 1)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["t.csv", "--person", "p"], "t.toml exists"),
        (["t.csv", "--person", "p", "--one-row-per-person"], "who is protected"),
        (["t.csv", "--encoding", "hex"], "--encoding cannot be"),
        (["t.csv", "--person", "consnet"], "Did you mean 'consent'"),
        (["none.csv", "--person", "p"], "No file"),
        (["none.csv"], "No file"),
        (["bare.csv", "--one-row-per-person"], "looks like a row"),
        (["t.csv", "--person", "p", "--output", "no/t.toml"], "cannot be written"),
    ],
)
def test_init_refuses_and_changes_nothing(cli, arguments, cause):
    saved(Path("bare.csv"), "Ann,41\n")
    status, _, message = cli("init", *arguments)
    assert (status, cause in message) == (2, True)
    assert sorted(path.name for path in Path().iterdir()) == ["bare.csv", "t.csv", "t.toml"]
    assert Path("t.toml").read_text() == POLICY


@pytest.mark.parametrize(
    "content", ["# name,dx\nAlice,flu\n", "Alice,flu\n", "Title\nname,dx\n", "name,\nAlice,flu\n"]
)
def test_init_takes_no_line_for_the_header_unless_it_is_told(cli, content):
    saved(Path("u.csv"), content)
    status, output, message = cli("init", "u.csv", "--one-row-per-person")
    assert (status, "--header-line" in message, "Alice" in output + message) == (2, True, False)
    assert not Path("u.toml").exists()


def test_init_drafts_the_line_that_it_is_given(cli):
    saved(Path("u.csv"), "Title\nname,dx\nAlice,flu\n")
    assert cli("init", "u.csv", "--one-row-per-person", "--header-line", 2)[0] == 0
    assert list(tomllib.loads(Path("u.toml").read_text())["columns"]) == ["name", "dx"]
    assert report(cli, "u.toml")["rows"] == 1
