"""Foreign keys in the check: no two rows of a parent share a key. The tables are simulated."""

import json
from collections import Counter
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from files_kit import saved, written
from hypothesis import given, settings
from hypothesis import strategies as st
from tables_kit import policy, table, values

import reticent as rt
from reticent._policy import read_policy, source_of
from reticent._sources import Declared, connect, select
from reticent._sources.columns import identity_to_group
from reticent._tables.checking.before_charge import Check
from reticent._tables.checking.report import inspect

COUNT = "SELECT COUNT(*) FROM t"
DOSES = {"through": {"table": "t", "on": {"visit": "v"}}}
DROPS = {"through": {"table": "doses", "on": {"dose": "d"}}}
LONG = "900719925474099"


def visits(folder, keys, people=None, **changes):
    rows = zip(people or range(1, 99), keys, strict=False)
    file = saved(folder / "t.csv", written([["p", "v"], *rows]))
    return table(**{"source": file, "columns": {}, "tables": {"doses": DOSES}} | changes)


def refusal(opened):
    with pytest.raises(rt.DataError, match=r"^\(private\).*Nothing was charged") as caught:
        opened.query(COUNT, epsilon=1)
    assert opened.history() == []
    return str(caught.value)


def checked_doses(folder, rows, wanted=None, **more):
    """The rows that a release would get of a table in the middle of a chain."""
    file = saved(folder / "doses.csv", written([["visit", "d"], *rows]))
    known = read_policy(policy(tables={"doses": DOSES | {"source": file} | more, "drops": DROPS}))
    with connect() as db:
        source = source_of(known, table="doses")
        return db.sql(Check(known, set()).select(db, "doses", source, wanted or {})).fetchall()


@pytest.mark.parametrize("twin", ["7", "007", "7.0", " 7", "+7"])
def test_a_key_that_repeats_however_it_is_spelt(tmp_path, twin):
    said = refusal(visits(tmp_path, ["7", "8", twin], read={"accept": ["odd ids", "missing ids"]}))
    assert "2 rows share their key in 'v'" in said
    assert "t.csv, lines 2, 4" in said
    assert "Commonest: '7'" in said


def test_a_repeat_within_one_person_or_with_nobody_is_refused_too(tmp_path):
    assert "share" in refusal(visits(tmp_path, [5, 5, 6], people=[1, 1, 2]))
    assert "share" in refusal(visits(tmp_path, [5, 5, 6], people=[1, "", 2]))


def test_a_repeat_between_files_of_different_types(tmp_path):
    pq.write_table(pa.table({"p": [1], "v": [7]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"p": [2], "v": ["07"]}), tmp_path / "b.parquet")
    assert "b.parquet, row 1" in refusal(table(source=tmp_path, columns={}, tables={"d": DOSES}))


@pytest.mark.parametrize(
    "keys", [[1, 1], [1.0, 1.0], [Decimal("1.0"), Decimal("1.00")], [b"a"] * 2]
)
def test_a_repeat_in_a_frame(keys):
    opened = table({"p": [1, 2], "v": keys}, columns={}, tables={"doses": DOSES})
    assert "the frame, rows 1, 2" in refusal(opened)


@pytest.mark.parametrize("blank", ["", "NA", "Total"])
def test_a_key_may_be_missing_only_where_the_person_is(tmp_path, blank):
    said = refusal(visits(tmp_path, [5, blank, 6]))
    assert "1 row has no key in 'v'" in said
    assert "t.csv, line 3" in said
    assert values(visits(tmp_path, [5, blank, blank, 6], people=[1, "", "", 2]), COUNT) == [(2,)]


@settings(max_examples=15)
@given(st.lists(st.tuples(*[st.sampled_from(["1", "01", "2", "a", "a, 1", ""])] * 2), max_size=5))
def test_a_key_of_two_columns_against_plain_python(keys):
    columns = {"p": [*range(len(keys))], "a": [a for a, _ in keys], "b": [b for _, b in keys]}
    child = {"through": {"table": "t", "on": {"x": "a", "y": "b"}}}
    opened = table(columns, columns={}, tables={"child": child})
    read = Counter((a.lstrip("0"), b.lstrip("0")) for a, b in keys)
    if blanks := sum(n for key, n in read.items() if "" in key):
        assert f" {blanks} row" in refusal(opened)
    elif repeats := sum(n for n in read.values() if n > 1):
        assert f" {repeats} rows share their key in 'a' and 'b'" in refusal(opened)
    else:
        assert values(opened, COUNT) == [(len(keys),)]


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (["1.2E+15", "5", "6"], "may have been rounded"),
        (["7,000", "5", "6"], "thousands or decimals"),
        ([f"{LONG[:-1]}{digit}000" for digit in "123"], "only zeros after 15 digits"),
        (["1.234", "1234", "6"], "like 1.234"),
    ],
)
def test_damaged_keys_and_foreign_keys(tmp_path, ids, cause):
    said = refusal(visits(tmp_path, ids))
    assert cause in said
    assert "'v'" in said
    assert "t.csv, line" in said
    with pytest.raises(rt.DataError, match=rf"'visit'.*{cause}.*doses\.csv, line"):
        checked_doses(tmp_path, zip(ids, "abc", strict=True))


def test_a_table_in_the_middle_of_a_chain(tmp_path):
    assert len(checked_doses(tmp_path, [[1, "a"], [1, "b"], ["NA", ""]])) == 3
    with pytest.raises(rt.DataError, match="share their key in 'd'"):
        checked_doses(tmp_path, [[1, "a"], [2, "a"]])
    with pytest.raises(rt.DataError, match="no key in 'd'"):
        checked_doses(tmp_path, [[1, "a"], [2, ""]])
    unowned = [[1, "a"], *(["", name] for name in "bcd")]
    with pytest.raises(rt.DataError, match=r"3 rows with no id in 'visit'.*missing ids"):
        checked_doses(tmp_path, unowned)
    assert len(checked_doses(tmp_path, unowned, read={"accept": ["missing ids"]})) == 4


def test_several_ids_beside_a_declared_column_whether_or_not_the_verdict_is_known(tmp_path):
    wanted = {
        "key0": ("d", identity_to_group),
        "key1": ("visit", identity_to_group),
        "key2": ("d", identity_to_group),
        "c0": ("d", Declared("text")),
    }
    first = checked_doses(tmp_path, [[1, "007"], [2, "x9"]], wanted)
    assert first == [(1, "7", 1, "7", "007"), (1, "x9", 2, "x9", "x9")]
    known = read_policy(policy(source=tmp_path / "doses.csv", person="visit", columns={}))
    with connect() as db:
        assert db.sql(select(db, source_of(known), wanted)).fetchall() == first


def test_a_verdict_from_before_the_key_was_declared_does_not_count(tmp_path):
    file = saved(tmp_path / "t.csv", "p,a,b\n1,1,1\n2,1,2\n")

    def opened(**tables):
        links = {name: {"through": {"table": "t", "on": on}} for name, on in tables.items()}
        return table(source=file, columns={}, tables=links)

    assert values(opened(), COUNT) == values(opened(c={"a": "a", "b": "b"}), COUNT) == [(2,)]
    assert "share" in refusal(opened(c={"a": "a"}, d={"b": "b"}))


def test_keys_are_never_read_as_value_labels(tmp_path):
    frame = pd.DataFrame({"p": [1, 2], "v": [1, 2], "visit": [1, 2], "d": [1, 2]})
    labels = {name: {1: "same", 2: "same"} for name in ("v", "visit", "d")}
    pyreadstat.write_sav(frame, file := tmp_path / "t.sav", variable_value_labels=labels)
    text = {"type": "text"}
    doses = DOSES | {"source": file, "columns": {"visit": text, "d": text}}
    known = read_policy(
        policy(source=file, columns={"v": text}, tables={"doses": doses, "drops": DROPS})
    )
    for name, column in ("t", "v"), ("doses", "visit"), ("doses", "d"):
        with connect() as db:
            sql = select(db, source_of(known, table=name), {"key0": (column, identity_to_group)})
            assert db.sql(f"SELECT CAST(key0 AS VARCHAR) FROM ({sql})").fetchall() == [
                ("1",),
                ("2",),
            ]
    assert not inspect(known)["refused"]


def test_the_report_lists_faults_of_keys_and_rows_with_no_parent(cli, tmp_path):
    text = (
        'source = "t.csv"\nperson = "p"\n[budget]\n[tables.doses]\nsource = "doses.csv"\n'
        'through = { table = "t", on = { visit = "v" } }\n'
    )
    file = saved(tmp_path / "t.toml", text)
    saved(tmp_path / "t.csv", "p,v\n1,5\n2,6\n3,06\n4,\n")
    saved(tmp_path / "doses.csv", "visit\n05\n9\nx\n9\n6\n")
    status, output, _ = cli("check", file, "--format", "json")
    found = {
        (name, each["kind"], each["refused"]): [place["line"] for place in each["places"]]
        for name, report in json.loads(output)["tables"].items()
        for each in report["problems"]
    }
    assert status == 2
    assert found == {
        ("t", "missing_key", True): [5],
        ("t", "repeated_key", True): [3, 4],
        ("doses", "no_parent", False): [3, 4, 5],
    }
    saved(tmp_path / "t.csv", "p,v\n1,5\n2,6\n")
    status, output, _ = cli("check", file)
    assert status == 0
    assert "3 rows have no parent: left out" in output


def test_a_query_follows_keys_only_while_they_are_sound_and_unchanged(tmp_path):
    doses = DOSES | {"source": saved(tmp_path / "doses.csv", "visit,other\n05,6\n5,6\nx,6\n")}
    sql, ledger = "SELECT COUNT(*) FROM doses", tmp_path / "t.ledger"
    with pytest.raises(rt.DataError, match="share their key"):
        values(visits(tmp_path, [5, 5], tables={"doses": doses}, ledger=ledger), sql)
    assert values(visits(tmp_path, [5, 6], tables={"doses": doses}, ledger=ledger), sql) == [(2,)]
    doses["through"] = {"table": "t", "on": {"other": "v"}}
    with pytest.raises(rt.PolicyError, match="cannot change once budget is spent"):
        values(visits(tmp_path, [5, 6], tables={"doses": doses}, ledger=ledger), sql)
