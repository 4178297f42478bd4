"""Every kind of file gives the clean CSV's answer."""

import gzip
import json
import sqlite3
from contextlib import closing
from datetime import date, datetime

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files_kit import ANSWER, COLUMNS, HEADER, ROWS, SQL, answer, opened, saved, warned, written
from tables_kit import spent, table, values

from reticent import DataError, PolicyError
from reticent._tables.checking.report import inspect

_TYPES = [str, str, float, date.fromisoformat, "true".__eq__, str]
TYPED = [
    [kind(cell) if cell else None for kind, cell in zip(_TYPES, row, strict=True)] for row in ROWS
]
ARROW = pa.Table.from_pylist([dict(zip(HEADER, row, strict=True)) for row in TYPED])
JSON = "".join(json.dumps(row, default=str, ensure_ascii=False) + "\n" for row in ARROW.to_pylist())


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def sqlite(path, rows, more=""):
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(f'CREATE TABLE "my ""t" ({", ".join(HEADER)}); {more}')
        db.executemany('INSERT INTO "my ""t" VALUES (?, ?, ?, ?, ?, ?)', rows)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", JSON),
        ("t.ndjson.gz", gzip.compress(JSON.encode())),
        ("t.jsonl", "\ufeff" + JSON.replace("\n", "\r\n \r\n")),
        ("t.jsonl", gzip.compress(JSON.encode())),
        ("t.jsonl", JSON.replace('"person_id"', '"Person ID"', 2).replace('"amount": null, ', "")),
        (
            "t.jsonl",
            JSON.replace('"7"', "7.0", 1).replace('"90071992547409930001"', "90071992547409930001"),
        ),
        ("t.TSV", written(delimiter="\t")),
    ],
    ids=range(7),
)
def test_text_files(tmp_path, caplog, name, content):
    assert answer(saved(tmp_path / name, content)) == ANSWER
    assert warned(caplog) == []


@pytest.mark.usefixtures("unchecked")
def test_a_broken_json_line_costs_only_its_own_row(tmp_path, caplog):
    odd = '{"person_id": "open\n[1]\n{"person_id": "\\ud800"}\n'
    file = saved(tmp_path / "t.jsonl", odd + JSON)
    source = table(source=file, person="person_id", columns=COLUMNS)
    assert values(source, SQL) == ANSWER
    assert warned(caplog) == ["(private) 3 lines without a whole JSON object: left out."]


def test_a_name_that_no_json_record_has_is_refused(tmp_path):
    with pytest.raises(DataError, match="No row has a value for 'amount'"):
        answer(saved(tmp_path / "t.jsonl", JSON.replace('"amount"', '"sum"')))


def test_stored_numbers_are_not_subject_to_the_decimal_setting(tmp_path):
    saved(tmp_path / "a.jsonl", '{"p": 1, "x": 1.234}\n{"p": 2, "x": "0,5"}')
    workbook(tmp_path / "b.xlsx", Data=[["p", "x"], [1.0, 1.234], [" 2", "0,5"]])
    source = table(source=tmp_path, read={"decimal": ","})
    assert values(source, "SELECT COUNT(DISTINCT p), SUM(x) FROM t") == [(2, 3.468)]


def test_a_workbook_with_notes_a_title_and_empty_rows(tmp_path, caplog):
    rows = [["Visits"], [], *([None, *row] for row in (HEADER, *TYPED[:2], [" "], *TYPED[2:]))]
    assert answer(workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Data=rows)) == ANSWER
    assert warned(caplog) == []


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    file = workbook(tmp_path / "t.xlsx", Old=[HEADER], New=[HEADER, *TYPED])
    with pytest.raises(DataError, match=r"'Old', 'New'.*`sheet`"):
        answer(file)
    assert answer(file, sheet="new") == ANSWER


@pytest.mark.usefixtures("unchecked")
def test_no_cell_of_a_workbook_fails_the_others(tmp_path, caplog):
    cells = [1e300, -1e9, "#DIV/0!", 0.5, datetime(2024, 1, 31, 23)]
    file = workbook(tmp_path / "t.xlsx", Data=[["p", "d"], *enumerate(cells)])
    book = openpyxl.load_workbook(file)
    for cell in book.active["B"]:
        cell.number_format = "yyyy-mm-dd"
    book.save(file)
    source = table(source=file, columns={"d": {"type": "date"}})
    assert values(source, "SELECT COUNT(*), SUM(DAY(d)) FROM t") == [(5, 31)]
    unreadable, serial = warned(caplog)
    assert "3 cells in 'd' cannot be read" in unreadable
    assert "1 cell in 'd' could be a Unix time" in serial


def test_sqlite_with_a_type_for_each_cell(tmp_path):
    rows = [[*row[:3], row[3] and str(row[3]), *row[4:]] for row in TYPED]
    rows[0][0], rows[1][0], rows[1][1], rows[1][2] = 7, 7.0, "Zürich".encode(), "12,25"
    assert answer(sqlite(tmp_path / "it's #1?.db", rows)) == ANSWER
    # Two more people, whose ids are not UTF-8.
    rows += [[id, b"\xff", 1, None, None, "public"] for id in (b"Jos\xe9", b"Jos\xe8")]
    assert answer(sqlite(tmp_path / "odd.db", rows)) == [*ANSWER, (None, 2, 2, 2, 0, 0)]


def test_duckdb_with_a_collation_that_would_merge_people(tmp_path):
    with duckdb.connect(tmp_path / "it's.duckdb") as db:
        db.from_arrow(ARROW).to_table("visits")
        db.execute("CREATE SCHEMA s; CREATE TABLE s.ids (p VARCHAR COLLATE NOCASE, x HUGEINT)")
        db.execute("INSERT INTO s.ids VALUES ('a', 1), ('A', 2)")
    assert answer(tmp_path / "it's.duckdb", table="visits") == ANSWER
    source = table(source=tmp_path / "it's.duckdb", read={"table": "s.ids"})
    assert values(source, "SELECT COUNT(DISTINCT p), SUM(x) FROM t") == [(2, 3)]


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_a_partitioned_folder(tmp_path, kind):
    how = f"FORMAT {kind.rstrip('l')}, PARTITION_BY (region, paid)"
    with duckdb.connect() as db:
        db.register("visits", ARROW)
        db.execute(f"COPY visits TO '{tmp_path / 'visits'}' ({how})")
    saved(tmp_path / "visits/_SUCCESS", "")
    saved(tmp_path / "visits/_temporary/0.csv", written())
    saved(tmp_path / "visits/.0.crc", "")
    saved(tmp_path / "visits/part-1.csv", "")
    assert answer(tmp_path / "visits") == answer(tmp_path / "visits/r*/*/*") == ANSWER


def test_one_person_across_every_kind_of_file(tmp_path):
    pq.write_table(pa.table({"P": [7], "file_index": [5]}), tmp_path / "a.parquet")
    saved(tmp_path / "b.csv", "x;p\n1;7,0\n")
    saved(tmp_path / "c.jsonl", '{"p": 7.0}')
    workbook(tmp_path / "d.xlsx", Data=[["p"], [7], [" 7"]])
    source = table(source=tmp_path, limits={"max_rows": 9})
    assert values(source, "SELECT COUNT(*), COUNT(DISTINCT p) FROM t") == [(5, 1)]


def test_what_can_be_refused_from_the_header_costs_nothing(tmp_path):
    two = sqlite(tmp_path / "two.db", [], "CREATE TABLE b (a); CREATE VIEW v AS SELECT 1")
    for file, read, cause in [
        (two, {}, "2 tables.*`table`"),
        (two, {"table": "v"}, "a view cannot"),
        (saved(tmp_path / "t.db", written()), {}, "not a SQLite or DuckDB"),
        (saved(tmp_path / "t.xlsx", written()), {}, "not a whole xlsx"),
        (workbook(tmp_path / "u.xlsx", Data=[HEADER]), {"sheet": "Date"}, "mean 'Data'"),
        (saved(tmp_path / "t.json", json.dumps(ROWS)), {}, "one JSON document"),
        (saved(tmp_path / "lake/_delta_log/0.json", "").parents[1], {}, "deleted rows"),
    ]:
        source = opened(file, **read)
        with pytest.raises(DataError, match=cause):
            source.query("SELECT COUNT(*) FROM t", epsilon=1)
        assert spent(source, "strict") == 0


@pytest.mark.usefixtures("unchecked")
def test_no_json_value_fails_the_others_or_passes_for_a_new_person(tmp_path):
    odd = ["NaN", "-Infinity", "1e999", "[" * 50_000 + "]" * 50_000, '"\\u0000"', "{}", "null"]
    lines = [f'{{"p": {at}, "x": {cell}, "\\u0000~": 1, "": 2}}' for at, cell in enumerate(odd)]
    lines += ['{"p": 1e22}', '{"p": 9007199254740993.0}']
    source = table(source=saved(tmp_path / "t.jsonl", "\n".join(lines)))
    assert values(source, "SELECT COUNT(*), COUNT(x), SUM(x) FROM t") == [(7, 2, 100)]


def test_a_cell_of_another_sheet_has_no_say_in_which_is_read(tmp_path):
    other = [["who", "said"], ["person_id", "amount"]]
    assert answer(workbook(tmp_path / "t.xlsx", Other=other, Data=[HEADER, *TYPED])) == ANSWER


def test_joined_tables_have_settings_of_their_own(tmp_path):
    sheets = {"Visits": [["p", "g"], [7, "A"]], "Rates": [["g", "rate"], ["a", "1,500"]]}
    file = workbook(tmp_path / "t.xlsx", **sheets)
    rates = {
        "source": str(file),
        "public": True,
        "read": {"sheet": "Rates", "decimal": ","},
        "columns": {"g": {"type": "text"}, "rate": {"bounds": [0, 10]}},
    }
    source = table(source=file, read={"sheet": "Visits"}, tables={"r": rates})
    assert values(source, "SELECT SUM(r.rate) FROM t JOIN r ON t.g = r.g") == [(1.5,)]
    with pytest.raises(PolicyError, match="private source public"):
        table(source=file, read={"sheet": "rates"}, tables={"r": rates})


def test_a_broken_json_line_never_raises_a_tier(tmp_path):
    strict = '{"person_id": "90071992547409930002", "consent": "strict", "note": "\\ud83d"}\n'
    source = opened(saved(tmp_path / "t.jsonl", JSON + strict))
    with pytest.raises(DataError, match=r"\(private\).*raise its person's tier"):
        values(source, "SELECT COUNT(*) FROM t", tiers="public")
    with pytest.raises(DataError, match=r"Line 6 of .*t\.jsonl"):
        inspect(source._policy)


@pytest.mark.usefixtures("unchecked")
def test_an_id_that_excel_has_rounded_is_left_out(tmp_path, caplog):
    ids = [["1234567890123456"], [1234567890123450], [999_999_999_999_999]]
    source = table(source=workbook(tmp_path / "t.xlsx", Data=[["p"], *ids]))
    assert values(source, "SELECT COUNT(DISTINCT p) FROM t") == [(2,)]
    assert "1 row whose id in 'p' may have been rounded" in warned(caplog)[0]


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/0", "metadata/1-a.metadata.json"])
@pytest.mark.parametrize("source", ["lake/*/*.parquet", "**/*.parquet", "lake/y=1", "."])
def test_a_table_with_deleted_rows_is_refused_however_it_is_reached(tmp_path, log, source):
    saved(tmp_path / "lake" / log, "{}")
    pq.write_table(ARROW, saved(tmp_path / "lake/y=1/0.parquet", ""))
    with pytest.raises(DataError, match="deleted rows"):
        opened(tmp_path / source).plan("SELECT COUNT(*) FROM t", epsilon=1)


@pytest.mark.parametrize("source", [".", "*.jsonl"])
def test_empty_json_lines_are_an_empty_table(tmp_path, source):
    saved(tmp_path / "0.jsonl", "")
    assert values(opened(tmp_path / source), "SELECT COUNT(*) FROM t") == [(0,)]


@pytest.mark.parametrize(
    ("private", "public"),
    [
        ("data/people.csv", "data"),
        ("data/people.csv", "data/*.csv"),
        ("data/people.csv", "**/*.csv"),
        ("data/p*.csv", "data/*e.csv"),
        ("data", "links"),
        ("data/later.csv", "data"),
    ],
)
def test_no_private_file_is_part_of_a_public_table(tmp_path, private, public):
    file = saved(tmp_path / "data/people.csv", "p,g\n1,a\n")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/rates.csv").hardlink_to(file)
    rates = {"source": str(tmp_path / public), "public": True, "columns": {"g": {"type": "text"}}}
    with pytest.raises(PolicyError, match="private source public"):
        table(source=tmp_path / private, tables={"r": rates})


@pytest.mark.parametrize(
    ("name", "setting", "private", "public"),
    [("t.csv", "sheet", "a", "b"), ("t.xlsx", "table", "a", "b"), ("t.db", "table", "a", "main.a")],
)
def test_a_setting_that_parts_nothing_makes_no_file_public(
    tmp_path, name, setting, private, public
):
    file = saved(tmp_path / name, "p,g\n1,a\n")
    rates = {"source": str(file), "public": True, "read": {setting: public}}
    with pytest.raises(PolicyError, match="private source public"):
        table(source=file, read={setting: private}, tables={"r": rates})


def test_a_note_chooses_neither_the_sheet_nor_the_header(tmp_path):
    summary = [["region", "amount"], ["north", 1227]]
    data = [["Exported", "2025-01-01"], HEADER, *TYPED]
    file = workbook(tmp_path / "t.xlsx", Summary=summary, Data=data)
    with pytest.raises(DataError, match=r"'Summary', 'Data'.*`sheet`"):
        answer(file)
    assert answer(file, sheet="Data") == ANSWER
    file = workbook(tmp_path / "u.xlsx", Data=[["Region", "North"], HEADER, *TYPED])
    with pytest.raises(DataError, match="`header_line`"):
        answer(file)
    assert answer(file, header_line=2) == ANSWER
