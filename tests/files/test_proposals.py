"""`init` proposes from the rows, in comments, what makes a simulated file readable."""

import json
import os
import re
import tomllib
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files_kit import saved, written

from reticent._policy.proposals import sample
from reticent._sources import FileSource, files, text

EXACT = ["--epsilon", "1e12"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drafted(cli, content, *flags, name="t.csv"):
    """The draft as it is, and with every proposal confirmed."""
    status, _, message = cli("init", saved(Path(name), content), *flags)
    assert status == 0, message
    draft = Path("t.toml").read_text(encoding="utf-8")
    return draft, re.sub(".*# proposed: ", "", draft)


def types(policy):
    return {name: column["type"] for name, column in tomllib.loads(policy)["columns"].items()}


def answer(cli, sql):
    status, output, message = cli("query", "t.toml", sql, "--epsilon", "1e9", "--format", "csv")
    assert status == 0, message
    return round(float(output.splitlines()[1].split(",")[0]), 2)


def survey_file():
    rows = [[f"01-{at % 3}", 20 + at, at % 4 or "N", f"{at}.0", f"0{at}"] for at in range(40)]
    return written([["AREA", "AGE", "KIDS", "PAY", "ZIP"], *rows])


def test_from_a_file_to_an_answer_with_no_edit(cli):
    drafted(cli, survey_file(), "--one-row-per-person", *EXACT)
    assert cli("check", "t.toml")[0] == 0
    assert answer(cli, "SELECT COUNT(*) FROM t WHERE AREA = '01-0'") == 14


def test_proposals_are_comments_until_they_are_confirmed(cli):
    draft, confirmed = drafted(cli, survey_file(), "--one-row-per-person", *EXACT)
    assert (set(types(draft).values()), tomllib.loads(draft)["read"]) == ({"text"}, {})
    assert "(private)" in draft
    assert os.name != "posix" or Path("t.toml").stat().st_mode & 0o077 == 0
    assert tomllib.loads(confirmed)["columns"] == {
        "AREA": {"type": "text"},
        "AGE": {"type": "integer"},
        "KIDS": {"type": "integer"},
        "PAY": {"type": "number"},
        "ZIP": {"type": "text"},
    }
    read = tomllib.loads(confirmed)["read"]
    assert (read["header_line"], read["missing"][:2]) == (1, ["N", "NA"])
    Path("t.toml").write_text(confirmed)
    assert (
        json.loads(cli("check", "t.toml", "--format", "json")[1])["tables"]["t"]["problems"] == []
    )
    assert answer(cli, "SELECT COUNT(KIDS) FROM t WHERE AGE < 40") == 15


def test_who_is_protected_is_never_assumed(cli):
    Path("t.toml").write_text(drafted(cli, survey_file(), *EXACT)[1])
    status, _, message = cli("query", "t.toml", "SELECT COUNT(*) FROM t", "--epsilon", 1)
    assert (status, "who is protected" in message) == (2, True)


@pytest.mark.parametrize(
    ("name", "cells", "kind", "read"),
    [
        ("x", ["1.234,5", "2"], "number", {"decimal": ","}),
        ("x", ["1,234", "2.5"], "number", {"decimal": "."}),
        ("x", ["1.234", "2.5"], "number", {"decimal": "."}),
        ("x", ["1.25", "-", "NA"], "number", {}),
        ("x", ["20%", "5%"], "number", {"percent": "number"}),
        ("x", ["03/04/2024", "31/01/2024"], "date", {"dates": "day-first"}),
        ("x", ["03/04/24", "01/31/24"], "date", {"dates": "%m/%d/%y"}),
        ("x", ["2024-01-31", "31 Jan 2024", "20240131"], "date", {}),
        ("x", ["2024-01-31 00:00:00"], "date", {}),
        ("x", ["2024-01-31T10:30:00Z"], "timestamp", {}),
        ("seen_at", ["1706697000", "1706697001"], "timestamp", {"dates": "unix"}),
        ("Date", ["45322", "45323"], "date", {"dates": "excel"}),
        ("pay", ["45322", "45323"], "integer", {}),
        ("x", ["yes", "No"], "boolean", {}),
        ("x", ["M", "F", "9"], "text", {}),
        ("x", ["90071992547409930001", "1"], "text", {}),
        ("x", ["", ""], "text", {}),
    ],
    ids=range(17),
)
def test_types_and_settings(cli, name, cells, kind, read):
    _, confirmed = drafted(cli, written([["p", name], *enumerate(cells)]), "--person", "p")
    assert (types(confirmed), tomllib.loads(confirmed)["read"]) == ({name: kind}, read)


def test_what_the_rows_leave_open_is_asked_and_not_proposed(cli):
    _, confirmed = drafted(cli, "p;x;d\n1;1,234;03/04/2024\n", "--person", "p")
    assert tomllib.loads(confirmed)["read"] == {}
    assert types(confirmed) == {"x": "number", "d": "date"}
    assert '# decimal = "."\n# decimal = ","\n' in confirmed
    assert '# dates = "day-first"\n# dates = "month-first"\n' in confirmed


def test_one_persons_words_are_never_quoted(cli):
    rows = [[at, at if at > 5 else "refused", "refused"] for at in range(1, 300)]
    content = written([["p", "x", "g"], *rows, *[[0, "SECRET", "a"]] * 8])
    draft, confirmed = drafted(cli, content, "--person", "p")
    assert (types(confirmed)["x"], "SECRET" in draft) == ("integer", False)
    assert tomllib.loads(confirmed)["read"]["missing"][0] == "refused"
    assert "answers in 'g'" in draft.replace("\n# ", " ")


def test_the_sample_is_from_the_whole_file(cli, monkeypatch):
    monkeypatch.setattr(sample, "_CELLS", 100)
    monkeypatch.setattr(text, "BLOCK", 2000)
    monkeypatch.setattr(files, "_STEP", 1)
    rows = [[at, at if at < 800 else at + 0.5] for at in range(1000)]
    assert types(drafted(cli, written([["p", "x"], *rows]), "--person", "p")[1]) == {"x": "number"}


def test_a_number_stored_in_json_says_nothing_of_the_decimal_mark(cli):
    content = '{"p": 1, "x": 1.234, "b": true}\n{"p": 2, "x": "0,5", "b": false}\n'
    _, confirmed = drafted(cli, content, "--person", "p", name="t.jsonl")
    assert types(confirmed) == {"x": "number", "b": "boolean"}
    assert tomllib.loads(confirmed)["read"] == {"decimal": ","}


@pytest.mark.parametrize(
    ("content", "line", "names"),
    [
        ("Visits, 2024\n\nx;g;h\n1;a;b\n2;a;b\n", 3, ["x", "g", "h"]),
        ("Title,,\nRegion,North,\n,,\nx,g,h\n1,a,b\n", 4, ["x", "g", "h"]),
        ("# note, with, many, commas\nx,g\n1,a\n", 2, ["x", "g"]),
        ("g,h\n" + "a,b\nc,d\n" * 10, 1, ["g", "h"]),
        ("x\n1\n2\n", 1, ["x"]),
        (",x,g\n0,5,a\n1,6,b\n", 1, ["x", "g"]),
    ],
    ids=range(6),
)
def test_the_header_line(cli, content, line, names):
    _, confirmed = drafted(cli, content, "--one-row-per-person")
    assert (tomllib.loads(confirmed)["read"], list(types(confirmed))) == (
        {"header_line": line},
        names,
    )


@pytest.mark.parametrize(
    "content",
    [
        "Alice,$12\nBob,$13\n",
        "Alice,NA\nBob,41\n",
        "Alice,N\nBob,41\nCy,42\nDi,N\n",
        "Alice,no\nBob,yes\nCy,No\n",
        "Alice,flu\n" + "".join(f"n{at},flu\n" for at in range(30)),
        "Name,Alice\nname,x\n" + "".join(f"n,{at}\n" for at in range(30)),
    ],
    ids=range(6),
)
def test_a_row_or_a_note_is_not_drafted_as_the_header(cli, content):
    status, _, message = cli("init", saved(Path("t.csv"), content), "--one-row-per-person")
    assert (status, "--header-line" in message, "Alice" in message) == (2, True, False)
    assert not Path("t.toml").exists()


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Łódź Gdańsk Poznań Białystok Częstochowa Świętochłowice Dąbrowa Łomża"),
        ("cp1251", "Москва Казань Новосибирск Екатеринбург Самара Челябинск Воронеж"),
        ("cp1252", "Zürich Genève Neuchâtel Köln Düsseldorf Besançon Málaga Gießen"),
        ("cp932", "東京都 大阪府 さいたま市 北海道 つくば市 京都府 いわき市 神奈川県"),
        ("utf-16", "Łódź Zürich"),
        ("utf-16-le", "Oslo Bergen"),
    ],
    ids=lambda value: value[:6] if value.isascii() else "",
)
def test_the_encoding_is_proposed(cli, encoding, words):
    rows = [[0, "plain"]] * 20_000 + list(enumerate(words.split() * 3))
    content = written([["p", "g"], *rows]).encode(encoding)
    draft, confirmed = drafted(cli, content, "--person", "p")
    assert "short files" in draft
    assert words.split()[0] not in draft
    assert "`encoding`" in cli("check", "t.toml")[2]
    assert content.decode(tomllib.loads(confirmed)["read"]["encoding"]) == content.decode(encoding)


def test_an_encoding_that_is_given_is_in_force(cli):
    content = "p,Łódź\n1,2\n".encode("cp1250")
    draft, _ = drafted(cli, content, "--person", "p", "--encoding", "cp1250")
    assert (tomllib.loads(draft)["read"], list(types(draft))) == ({"encoding": "cp1250"}, ["Łódź"])


def test_a_broken_row_still_leaves_a_draft(cli):
    status, _, message = cli("init", saved(Path("t.csv"), "p,x\n1,2\n3\n"), "--person", "p")
    assert (status, "(private) The rows gave no proposals. Line 3" in message) == (0, True)
    assert types(Path("t.toml").read_text()) == {"x": "text"}


def test_what_metadata_declares_is_in_force(cli, monkeypatch):
    keys = {"g": ('a"', "b"), "n": (1.0, 2.0), "d": (date(2024, 1, 31),)}
    monkeypatch.setattr(FileSource, "keys", lambda _: keys)
    pq.write_table(pa.table({"g": ["b"], "n": [1], "d": [date.max]}), "t.parquet")
    assert cli("init", "t.parquet", "--one-row-per-person")[0] == 0
    draft = Path("t.toml").read_text()
    columns = tomllib.loads(draft)["columns"]
    assert {name: tuple(column["keys"]) for name, column in columns.items()} == keys
    assert ("proposed" in draft, cli("check", "t.toml")[0]) == (False, 0)
