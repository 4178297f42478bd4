"""A text file is decoded as its policy says, and a fault in it is named with its line."""

import encodings.aliases
import gzip
import json
from contextlib import suppress

import pytest
from files_kit import saved
from hypothesis import given, settings
from hypothesis import strategies as st
from tables_kit import table, values

from reticent import DataError
from reticent._sources import FileSource, ReadOptions, connect, select, text
from reticent._sources.cells import label

LIMIT = 16 << 20


def cells(file, name="x", **read):
    source = FileSource(file.parent, file.name, ReadOptions(**read, names=("p", name)))
    with connect() as db:
        rows = select(db, source, {"x": (name, label)})
        return sorted(cell for (cell,) in db.sql(f"SELECT x FROM ({rows})").fetchall())


def test_a_polish_file_is_refused_until_its_encoding_is_named(tmp_path):
    file = saved(tmp_path / "t.csv", "p,g\n1,Radom\n2,Łódź\n3,Łódź\n".encode("cp1250"))
    policy = {"source": file, "columns": {"g": {"keys": ["Łódź", "Radom"]}}}
    sql = "SELECT g, COUNT(*) FROM t GROUP BY g"
    with pytest.raises(DataError, match=r"^\(private\) Line 3 of .*UTF-8.*`encoding`"):
        values(table(**policy), sql)
    assert values(table(**policy, read={"encoding": "cp1250"}), sql) == [("Łódź", 2), ("Radom", 1)]


def test_every_text_encoding_that_python_has(tmp_path):
    tried = 0
    for name in sorted({*encodings.aliases.aliases.values(), "utf_8_sig"}):
        with suppress(LookupError):  # such as hex, and those of Windows alone
            content = "p,x\r\n1,aéŁж日本語한\n".encode(name, "ignore")
            read = b"".join(text.blocks(saved(tmp_path / "t.csv", content), name, 3))
            assert read.decode() == content.decode(name)
            table(read={"encoding": name})
            tried += 1
    assert tried > 80


@pytest.mark.parametrize("name", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_mark_is_dropped_in_any_encoding(tmp_path, name):
    file = saved(tmp_path / "t.jsonl", '\ufeff{"x": "é"}'.encode(name))
    assert cells(file, encoding=name) == ["é"]


@pytest.mark.parametrize(
    ("content", "name", "line"),
    [
        ("p,x\n1,a\n".encode("utf-16"), None, 1),
        ("p,x\n1,a\n".encode("utf-16-le"), "utf-16", 1),
        ("p,x\n1,a\n".encode("utf-16-be"), None, 1),
        ("p,x\n1,a\n2,b".encode("utf-16")[:-1], "utf-16", 3),
        ("p,x\n1,é".encode()[:-1], None, 2),
        (b"p,x\n1,a\n2,\x81\n", "cp1252", 3),
        (b"p,x\n1,+2AA-\n", "utf-7", 2),
        (gzip.compress(b"p,x\n" + b"1,a\r\n" * 10**6 + b"2,\xe9\n"), None, 10**6 + 2),
    ],
    ids=range(8),
)
def test_bytes_that_do_not_decode_are_refused_by_their_line(tmp_path, content, name, line):
    with pytest.raises(DataError, match=rf"^\(private\) Line {line} of .*`encoding`"):
        cells(saved(tmp_path / "t.csv", content), encoding=name)


@settings(max_examples=150)
@given(st.text("\r\né😀a", max_size=12), st.integers(1, 6))
def test_the_line_is_the_same_however_the_blocks_fall(tmp_path_factory, start, size):
    content = start.encode() + b"\xff"
    file = saved(tmp_path_factory.getbasetemp() / "blocks.csv", content + b"\n\xff")
    with pytest.raises(DataError, match=f"Line {len(content.splitlines())} of"):
        list(text.blocks(file, None, size))


def test_the_first_json_line_has_no_say_in_how_the_others_are_read(tmp_path):
    rows = b'{"x": "a"}\n{"x": "b"}\n'
    for first in b"\0{}\n", b"{\0}\n":
        assert cells(saved(tmp_path / "t.jsonl", first + rows), warnings=False) == ["a", "b"]
    for content in b"\xff\xfe{}\n" + rows, rows.decode().encode("utf-16-le"):
        with pytest.raises(DataError, match=r"Line 1 of .*`encoding`"):
            cells(saved(tmp_path / "t.jsonl", content))


@pytest.mark.parametrize("size", [3, text.BLOCK])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('p,x\n1,"a\nb"\n2,"c\n3,d\n', "Line 4 .* quote that is not closed"),
        ('p,x\n1,"a\n2,"c"\n', "Line 2 .* quote that is not closed"),
        ("Title\r\np,x\r\n1,a\r\n\r\n2\r\n3,c\r\n", "Line 5 .* 1 cell where the header has 2"),
        ("p,x,\n1,a\n2,b\n3\n", "Line 4 .* 1 cell where the header has 3"),
        ("p,x\n1,a,b\n2,c,d\n", "Line 2 .* 3 cells where the header has 2"),
        ("p,x\n1,a,\n2,b,c\n", "Line 3 .* 3 cells where the header has 2"),
        # The last cell is empty, but a comma in another has shifted the row.
        ("p,x,note\n1,a,\n2,Lee, Ann,\n", "Line 3 .* 4 cells where the header has 3"),
        ("p,x,\n1,a\n2,b\n3,Lee, Ann\n", "Line 4 .* 3 cells .* other rows have 2"),
        ("p|x\n1|a\n2|b\n(2 rows)\n", "Line 4 .* count of the rows"),
        ("p,x\n1,a\n\n(1 Zeile)\n\n", "Line 4 .* count of the rows"),
    ],
    ids=range(10),
)
def test_a_broken_record_is_refused_by_its_cause(tmp_path, monkeypatch, content, cause, size):
    monkeypatch.setattr(text, "BLOCK", size)
    with pytest.raises(DataError, match=rf"^\(private\) {cause}"):
        cells(saved(tmp_path / "t.csv", content))


def test_a_count_of_rows_under_a_single_column_is_nobody(tmp_path):
    with pytest.raises(DataError, match=r"Line 4 .* count of the rows"):
        cells(saved(tmp_path / "t.csv", "p\n1\n2\n(2 rows)\n"), "p")
    assert cells(saved(tmp_path / "t.csv", "p\n1\n(2 cats)\n"), "p") == ["(2 cats)", "1"]


@pytest.mark.parametrize(
    ("name", "top", "form"),
    [
        ("t.csv", "p,x\r\n1,a\r\n", "{},b"),
        ("t.csv", "p,x\n1,a\n", '"\n{}",b'),
        ("t.jsonl", '\n{"x": "a"}\n', '{{"x": "b", "p": "{}"}}'),
    ],
    ids=["plain", "quoted", "json"],
)
def test_the_limit_on_a_record_is_exact(tmp_path, name, top, form):
    def file(size):
        record = form.format("z" * (size - len(form.format(""))))
        return saved(tmp_path / name, top + record + "\r\n")

    assert cells(file(LIMIT)) == ["a", "b"]
    for size in LIMIT + 1, 18 << 20:
        with pytest.raises(DataError, match=r"Line 3 of .* is over 16 MB long"):
            cells(file(size))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["p", "x", *(f"c{at:010}" for at in range(100_000))], "header .* over 1 MB"),
        ([*(f"c{at:010}" for at in range(100_000)), "p", "x"], "header .* over 1 MB"),
        (["p", "x", json.dumps("n" * 1_200_000)], "header .* over 1 MB"),
        (["p", "x", "n" * 200_000], "a name of over 131,072 characters"),
    ],
    ids=range(4),
)
def test_a_huge_header_is_refused_as_that(tmp_path, names, cause):
    with pytest.raises(DataError, match=cause):
        cells(saved(tmp_path / "t.csv", ",".join(names) + "\n1,a\n"))


@pytest.mark.parametrize(
    ("content", "read"),
    [("Ann,flu\n", {}), ("Ann,flu\n", {"header_line": 1}), ("Ann,p,flu\n", {})],
)
def test_an_error_that_quotes_a_row_as_the_header_is_private(tmp_path, content, read):
    with pytest.raises(DataError, match=r"^\(private\) .*'Ann'"):
        cells(saved(tmp_path / "t.csv", content), **read)
