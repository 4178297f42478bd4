"""A delimited file in any ordinary form gives the clean file's answer, with no warning."""

import csv
import gzip
import io
import unicodedata

import pytest
from files_kit import ANSWER, HEADER, ROWS, answer, opened, saved, warned, written
from hypothesis import given, settings
from hypothesis import strategies as st
from tables_kit import spent, table, values

from reticent import DataError
from reticent._sources import ReadOptions, csv_files, text
from reticent._sources.csv_files import CsvFile

CLEAN = written()
LINES = CLEAN.splitlines(keepends=True)
QUOTED = written(quoting=csv.QUOTE_ALL)
FORMS = {
    "clean": CLEAN,
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "pipes": written(delimiter="|"),
    "sep line": "sep=^\n" + written(delimiter="^"),
    "quoted": QUOTED,
    "spaces around quotes": QUOTED.replace('","', '" , "'),
    "spaces around cells": CLEAN.replace(",", " , "),
    "bom": CLEAN.encode("utf-8-sig"),
    "gzip": gzip.compress(CLEAN.encode("utf-8-sig")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "title": 'Visits, by region\n# amount\n"Amount",,,,,\n\n,,,,,\n' + CLEAN,
    "title over semicolons": "Visits, 2024\n" + written(delimiter=";"),
    "empty rows": "".join(LINES[:2])
    + '\n  \n,,,,,\n,,\n"",""\n'
    + "".join(LINES[2:])
    + ",,,,,\n\x1a",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on the header": CLEAN.replace("\n", ",\n", 1),
    "trailing separator on the rows": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "more trailing separators on the rows": CLEAN.replace("\n", ', ,""\n').replace(' ,""', "", 1),
    "header case": LINES[0].upper().replace("_", " ") + "".join(LINES[1:]),
    "value case": CLEAN.replace("north", "NORTH\N{NO-BREAK SPACE}", 1).replace("strict", " Strict"),
    "decomposed": "".join(LINES[:3]) + unicodedata.normalize("NFD", "".join(LINES[3:])),
    "reversed": written(row[::-1] for row in (HEADER, *ROWS)),
    "decimal commas": written(delimiter=";").replace("1234.5", "1.234,5").replace(".25", ",25"),
    "ids": written(delimiter=";").replace("\n7;", "\n7,0;", 1).replace("\n7;", "\n 7.0;"),
    "missing": CLEAN.replace(",,,", ",#N/A,NULL,").replace(",,", ",n/a,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms(tmp_path, caplog, form):
    name = "t.csv.gz" if form == "gzip" else "t.csv"
    assert answer(saved(tmp_path / name, FORMS[form])) == ANSWER
    assert warned(caplog) == []


@pytest.mark.parametrize(
    ("content", "read"),
    [
        (CLEAN.encode("mac-roman"), {"encoding": "macintosh"}),
        (CLEAN.encode("cp1252"), {"encoding": "windows-1252"}),
        (written(delimiter="\t").encode("utf-16"), {"encoding": "utf-16"}),
        (written(delimiter="~"), {"delimiter": "~"}),
        ("region,all\n" + CLEAN, {"header_line": 2}),
        (CLEAN.replace("\n", ',"6 inch\n').replace('consent,"', "consent,"), {"quotes": False}),
        (CLEAN.replace(",,2024", ",-99.0,2024"), {"missing": [-99]}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_forms_that_need_a_setting(tmp_path, content, read):
    assert answer(saved(tmp_path / "t.csv", content), **read) == ANSWER


def test_an_empty_row_is_nobody_but_a_row_of_missing_cells_is_someone(tmp_path):
    file = saved(tmp_path / "t.csv", "x,other\n1,a\n,\n \n,b\n")
    sql = "SELECT COUNT(*), COUNT(x) FROM t"
    assert values(table(source=file, one_row_per_person=True), sql) == [(2, 1)]


def test_a_row_that_looks_like_the_header_never_replaces_it(tmp_path):
    file = saved(tmp_path / "t.csv", "p,y\n1,1\np,x\n2,5\n")
    with pytest.raises(DataError, match="no column 'x'"):
        table(source=file).plan("SELECT SUM(x) FROM t", epsilon=1)
    assert values(table(source=file), "SELECT COUNT(*) FROM t") == [(3,)]


def test_a_cut_off_gzip_is_never_a_short_count(tmp_path):
    whole = gzip.compress((CLEAN + "".join(LINES[1:]) * 20_000).encode())
    with pytest.raises(DataError, match=r"not a whole \.gz"):
        answer(saved(tmp_path / "t.csv.gz", whole[:-20]))


def test_a_record_past_the_limit_is_refused_by_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_files, "LONGEST_RECORD", 1 << 20)
    monkeypatch.setattr(text, "BLOCK", 1 << 18)
    with pytest.raises(DataError, match=r"Line 7 of .* is over 1 MB long"):
        answer(saved(tmp_path / "t.csv", CLEAN + "8" * (2 << 20) + ",,,,,\n"))


def test_a_file_with_no_header_costs_nothing(tmp_path):
    source = opened(saved(tmp_path / "t.csv", "".join(LINES[1:])))
    with pytest.raises(DataError, match=r"\(private\).*no column 'person_id'.*header_line"):
        source.query("SELECT COUNT(*) FROM t", epsilon=1)
    assert spent(source, "strict") == 0


def read_all(file, size, lines):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", size)
        batches = list(CsvFile(file, ReadOptions(names=("a",))).batches([0, 1], lines))
    return [[cell or "" for cell in row.values()] for each in batches for row in each.to_pylist()]


PIECES = ['"', '""', ",", "\n", "\r\n", "\r", "a", "\ufeff", "\0", 'a,"a"\n', '"\n",a\n', "a,a\n"]


@settings(max_examples=700)
@given(st.lists(st.sampled_from(PIECES), max_size=12), st.sampled_from([1, 5, 1000]))
def test_records_and_lines_are_those_of_pythons_strict_reader(tmp_path_factory, pieces, size):
    body = "".join(pieces)
    file = saved(tmp_path_factory.getbasetemp() / "generated.csv", f"a,b\n{body}")
    records, expected, line = csv.reader(io.StringIO(body, newline=""), strict=True), [], 2
    try:
        for record in records:
            if "".join(record).strip('",\r\n'):
                expected.append([*record, line])
            line = records.line_num + 2
    except csv.Error:
        expected = None
    even = expected is not None and len({len(record) for record in expected}) < 2
    if not even or any(len(record) < 3 or any(record[2:-1]) for record in expected):
        with pytest.raises(DataError, match="Line"):
            read_all(file, size, lines=False)
    else:
        assert read_all(file, size, lines=True) == [[*row[:2], row[-1]] for row in expected]
        assert read_all(file, size, lines=False) == [record[:2] for record in expected]


CELLS = st.text(max_size=5) | st.sampled_from(["é", ' "', "\r\n", " ", "", "\0", "\ufeff"])


@settings(max_examples=200)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=6), st.sampled_from([7, 1000]))
def test_no_cell_of_a_well_written_file_changes_how_another_is_read(tmp_path_factory, rows, size):
    def read(some):
        content = written([["a", "b"], *some], lineterminator="\r\n")
        return read_all(saved(tmp_path_factory.getbasetemp() / "cells.csv", content), size, False)

    assert read(rows) == [found for row in rows for found in read([row])]


@pytest.mark.parametrize("names", [["region"], ["region", "x"]])
@pytest.mark.parametrize("delimiter", ",;")
def test_a_note_that_names_a_column_is_not_taken_for_the_header(tmp_path, names, delimiter):
    file = saved(tmp_path / "t.csv", "Region,North\n\n" + "x,region\n1,a\n".replace(",", delimiter))
    columns = {name: {"type": "text"} for name in names}
    settings = {"source": file, "one_row_per_person": True, "columns": columns}
    sql = "SELECT COUNT(region) FROM t"
    with pytest.raises(DataError, match=r"\(private\) Line 1 or line 3 .*`header_line`"):
        table(**settings).plan(sql, epsilon=1)
    assert values(table(**settings, read={"header_line": 3}), sql) == [(1,)]


def test_with_no_name_to_go_by_no_row_becomes_the_header(tmp_path):
    file = saved(tmp_path / "t.csv", "# name,dx\nAlice,flu\n")
    source = table(source=file, one_row_per_person=True, columns={})
    with pytest.raises(DataError, match=r"title or the header.*`header_line`"):
        source.plan("SELECT COUNT(*) FROM t", epsilon=1)
