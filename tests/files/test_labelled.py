"""Stata, SPSS and SAS files, written by pandas and by ReadStat."""

import sys
from datetime import date, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from files_kit import ANSWER, HEADER, ROWS, answer
from tables_kit import table, values

from reticent import DataError, ReticentError
from reticent._cli import local_files
from reticent._sources import FileSource, ReadOptions, labelled_files
from reticent._sources.formats import open_part
from reticent.local._questions import Bounds

WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": lambda *given, **more: pyreadstat.write_sav(*given, row_compress=True, **more),
    "zsav": lambda *given, **more: pyreadstat.write_sav(*given, compress=True, **more),
    "xpt": pyreadstat.write_xport,
}


def saved(folder, kind, columns, **metadata):
    WRITERS[kind](pd.DataFrame(columns), folder / f"t.{kind}", **metadata)
    return folder / f"t.{kind}"


def read(file, *labelled, **settings):
    part = open_part(file, ReadOptions(labelled=labelled, **settings))
    names = [*part.schema.names, "line"]
    whole = pa.concat_tables(part.batches(range(len(part.schema)), True))
    return whole.rename_columns(names).to_pydict()


@pytest.fixture
def sas(tmp_path):
    with ZipFile(Path(__file__).parents[1] / "fixtures/sas/visits.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "visits.sas7bdat"


@pytest.mark.parametrize("kind", ["dta", "sav", "zsav"])
def test_labels_are_keys_and_tiers(tmp_path, kind):
    columns = dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))
    labels = {"region": ["north", "Zürich"], "consent": ["strict", "standard", "public"]}
    labels["paid"] = ["false", "true"]
    for name, words in labels.items():
        columns[name] = [words.index(cell) if cell else np.nan for cell in columns[name]]
    columns["amount"] = [float(cell or "nan") for cell in columns["amount"]]
    columns["day"] = [date.fromisoformat(cell) if cell else None for cell in columns["day"]]
    coded = {name: dict(enumerate(words)) for name, words in labels.items()}
    assert answer(saved(tmp_path, kind, columns, variable_value_labels=coded)) == ANSWER


def test_the_declared_type_chooses_between_labels_and_codes(tmp_path):
    labels = {"g": {1: "a", 2: "b"}, "p": {1: "Ann", 2: "Ann"}}
    columns = {"p": [1, 2, 3, 4], "g": [1, 2, 2, 7]}
    file = saved(tmp_path, "sav", columns, variable_value_labels=labels)
    words = table(source=file, columns={"G": {"keys": ["a", "b", "7"]}, "p": {"type": "text"}})
    assert values(words, "SELECT G, COUNT(*) FROM t GROUP BY G") == [("a", 1), ("b", 2), ("7", 1)]
    assert values(words, "SELECT COUNT(DISTINCT p) FROM t") == [(4,)]
    codes = {"source": str(file), "person": "p", "columns": {"g": {"bounds": [0, 9]}}}
    both = table(source=file, tables={"c": codes})
    joined = "SELECT SUM(c.g) FROM t JOIN c ON t.p = c.p WHERE t.g = 'b'"
    assert values(both, joined) == [(4,)]


def test_statas_missing_codes(tmp_path):
    columns, labels = {"g": [1, "a", 2, "z", np.nan]}, {"g": {1: "yes", 2: "no", "a": "refused"}}
    missing = {"g": ["a", "z"]}
    file = saved(
        tmp_path, "dta", columns, variable_value_labels=labels, missing_user_values=missing
    )
    assert read(file)["g"] == [1, None, 2, None, None]
    assert read(file, "g")["g"] == ["yes", None, "no", None, None]
    assert open_part(file, ReadOptions()).keys == {"g": ("yes", "no")}


def test_spss_missing_values_and_ranges(tmp_path):
    columns = {"g": [1, 2, 3, 90, 95.5, 99, 100], "s": ["m", "f", "?", "x", "m", "m", "m"]}
    labels = {"g": {1: "yes", 2: "no", 3: "n/a", 99: "refused"}, "s": {"m": "male", "?": "unknown"}}
    missing = {"g": [{"lo": 90, "hi": 99}, 3], "s": ["?"]}
    file = saved(tmp_path, "sav", columns, variable_value_labels=labels, missing_ranges=missing)
    assert read(file)["g"] == [1, 2, None, None, None, None, 100]
    found = read(file, "g", "s")
    assert found["g"] == ["yes", "no", None, None, None, None, "100"]
    assert found["s"][:4] == ["male", "f", None, "x"]
    assert open_part(file, ReadOptions()).keys == {"g": ("yes", "no"), "s": ("male",)}


def test_sas_with_its_catalog(sas):
    found = read(sas, "region", "sex")
    assert found == {
        "person_id": [2**53 - 2, 2**53 - 1, 7, 7, 8],
        "region": ["north", "Zürich", None, "Zürich", "3"],
        "sex": ["female", "male", "female", "", "male"],
        "age": [30, 99, None, 41, 52],
        "day": [date(2024, 1, 31), date(1959, 12, 31), None, None, date(1960, 1, 1)],
        "seen": [
            datetime(2024, 1, 31, 23, 59, 59, 500_000),
            datetime(1959, 12, 31, 23, 59, 59, 500_000),
            None,
            *[datetime(1960, 1, 1)] * 2,
        ],
        "note": ["Zürich", "", "", "", ""],
        "line": [1, 2, 3, 4, 5],
    }
    independent = pd.read_sas(sas, encoding="utf-8")
    np.testing.assert_array_equal(independent["age"], np.array(found["age"], float))
    keys = {"region": ("north", "Zürich"), "sex": ("female", "male")}
    assert open_part(sas, ReadOptions()).keys == keys
    own = sas.with_name("formats.sas7bcat").rename(sas.with_name("VISITS.sas7bcat"))
    assert open_part(sas, ReadOptions()).keys == keys
    own.unlink()
    assert read(sas, "region")["region"] == [1, 2, None, 2, 3]


def test_a_folder_of_sas_files_with_their_catalog(sas):
    source = table(source=sas.parent, person="person_id", columns={"sex": {"keys": ["male"]}})
    assert values(source, "SELECT COUNT(*), COUNT(DISTINCT person_id) FROM t") == [(8, 4)]
    assert values(source, "SELECT COUNT(*) FROM t WHERE sex = 'male'") == [(3,)]


@pytest.mark.parametrize("chunk", [1, 900, 1 << 20])
def test_rows_that_sas_deleted_are_not_read(sas, monkeypatch, chunk):
    monkeypatch.setattr(labelled_files, "_CHUNK", chunk)
    assert read(sas.with_name("deleted.sas7bdat"))["age"] == [30, 41, 52]


@pytest.mark.parametrize("rows", [0, 1, 20, 103])
@pytest.mark.parametrize("kind", WRITERS)
def test_chunks_give_each_row_once(tmp_path, monkeypatch, kind, rows):
    monkeypatch.setattr(labelled_files, "_CHUNK", 48 * 10)
    part = open_part(saved(tmp_path, kind, {"p": np.arange(rows) + 1.0, "x": 0.5}), ReadOptions())
    batches = list(part.batches([0], True))
    assert all(len(batch) <= 10 for batch in batches)
    found = [tuple(row.values()) for batch in batches for row in batch.to_pylist()]
    assert found == [(line, line) for line in range(1, rows + 1)]


@pytest.mark.parametrize("version", [114, 117, 118])
def test_what_pandas_wrote_for_stata(tmp_path, version):
    moments = [datetime(2024, 1, 31, 23, 59, 59, 999_000), datetime(1959, 12, 31, 0, 0, 1)]
    columns = {
        "whole": np.array([2_000_000_001, 2_000_000_002], np.int32),
        "wide": [2.0**53 - 1, 2.0**53 - 2],
        "words": ["90071992547409930001", "007"],
        "day": moments,
        "seen": moments,
        "g": pd.Categorical(["b", None], ["b", "a"]),
    }
    file, dates = tmp_path / "t.dta", {"day": "td", "seen": "tc"}
    pd.DataFrame(columns).to_stata(file, convert_dates=dates, write_index=False, version=version)
    found = read(file, "g")
    assert all(found[name] == list(columns[name]) for name in ("whole", "wide", "words", "seen"))
    assert found["day"][0] == date(2024, 1, 31)
    assert found["g"] == ["b", None]
    kinds = pa.int64(), pa.float64(), pa.string(), pa.date32(), pa.timestamp("us"), pa.string()
    source = FileSource(tmp_path, "t.dta")
    assert source.columns() == dict(zip(columns, kinds, strict=True))
    assert source.keys() == {"g": ("b", "a")}


def test_statas_short_floats_stay_short(tmp_path):
    frame = pd.DataFrame({"p": [1, 2], "x": np.array([0.7, 0.1], np.float32)})
    frame.to_stata(tmp_path / "t.dta")
    assert open_part(tmp_path / "t.dta", ReadOptions()).schema.field("x").type == pa.float32()
    assert values(table(source=tmp_path / "t.dta"), "SELECT COUNT(*) FROM t WHERE x = 0.7") == [
        (1,)
    ]


@pytest.mark.parametrize(
    ("kind", "shown", "stored", "meant"),
    [
        ("dta", "%tdDD/NN/CCYY", 23406, date(2024, 1, 31)),
        ("dta", "%-td", -0.5, date(1959, 12, 31)),
        ("dta", "%tC", 23406 * 86_400_000 + 27_000, datetime(2024, 1, 31)),
        ("dta", "%tC", 4565 * 86_400_000 - 1000, datetime(1972, 6, 30, 23, 59, 59)),
        ("dta", "%tC", 4565 * 86_400_000 + 1000, datetime(1972, 7, 1)),
        ("dta", "%tm", 768, 768),
        ("sav", "EDATE10", 13_926_038_400, date(2024, 1, 31)),
        ("sav", "DATETIME23.2", 13_926_038_400.25, datetime(2024, 1, 31, 0, 0, 0, 250_000)),
        ("xpt", "YYMMDD10.", 23406, date(2024, 1, 31)),
        ("xpt", "E8601DT19.", 23406 * 86_400 + 1, datetime(2024, 1, 31, 0, 0, 1)),
    ],
)
def test_dates_are_exact_and_an_impossible_one_fails_no_other(tmp_path, kind, shown, stored, meant):
    file = saved(tmp_path, kind, {"d": [stored, 1e18, np.nan]}, variable_format={"d": shown})
    assert read(file)["d"] == [meant, 1e18 if shown == "%tm" else None, None]


@pytest.mark.parametrize(
    ("codes", "is_text"),
    [
        ([1, 2], True),
        ([0, 1, 9], True),
        ([-9, -1, 1, 2, 3, 98, 99], True),
        (range(1, 10), True),
        ([1, 2, 4, 5, 6, 8, 9, 10, 11, 12, 13], True),
        ([99], False),
        ([97, 98, 99], False),
        ([-9, -8, -7, -2, -1], False),
        ([0, 99_998, 99_999], False),
        ([0, 90], False),
        ([89, 90], False),
        ([1, 5, 8, 9], False),
        ([0, 5, 10, 77, 88, 99], False),
    ],
)
def test_only_labels_for_all_codes_are_drafted_as_keys(tmp_path, codes, is_text):
    labels = {code: f"code {code}" for code in codes}
    saved(tmp_path, "sav", {"g": [1.0]}, variable_value_labels={"g": labels})
    source = FileSource(tmp_path, "t.sav")
    assert source.columns() == {"g": pa.string() if is_text else pa.float64()}
    assert source.keys() == ({"g": tuple(labels.values())} if is_text else {})


def test_an_old_stata_file_needs_its_encoding(tmp_path):
    file, words = tmp_path / "t.dta", "Łódź 1"
    pd.DataFrame({"g": [words.encode("cp1250").decode("latin-1")]}).to_stata(file, version=114)
    for encoding in None, "utf-8-sig", "punycode":
        with pytest.raises(DataError, match="`encoding`"):
            read(file, encoding=encoding)
    assert read(file, encoding="windows-1250")["g"] == [words]
    assert read(file, encoding="latin_1")["g"] == ["£ód\x9f 1"]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_cut_file_never_gives_a_short_count(tmp_path, kind):
    file = saved(tmp_path, kind, {"p": np.arange(500) + 0.5})
    whole = file.read_bytes()
    for size in range(0, len(whole) - 100, 211):
        file.write_bytes(whole[:size])
        with pytest.raises(DataError, match=r"not a whole (Stata|SPSS|SAS) file"):
            read(file)


def test_a_second_table_in_a_transport_file_is_not_read_as_rows(tmp_path):
    file = saved(tmp_path, "xpt", {"p": [1.0]})
    file.write_bytes(file.read_bytes() + file.read_bytes()[240:])
    with pytest.raises(DataError, match="several tables"):
        read(file)


def test_the_extra_is_named(tmp_path, monkeypatch):
    file = saved(tmp_path, "dta", {"p": [1]})
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ReticentError, match=r"pyreadstat.*\[stats\]"):
        values(table(source=file), "SELECT COUNT(*) FROM t")


def test_text_that_the_file_states_the_encoding_of(tmp_path):
    file = saved(tmp_path, "sav", {"g": ["Łódź"]})
    assert read(file)["g"] == ["Łódź"]
    file.write_bytes(file.read_bytes().replace("Ł".encode(), b"\xff\xff"))
    with pytest.raises(DataError, match="`encoding`"):
        read(file)


def test_local_answers_are_labels_and_local_numbers_are_codes(tmp_path):
    file = saved(tmp_path, "sav", {"g": [2, 1]}, variable_value_labels={"g": {1: "yes", 2: "no"}})
    for question, meant in (None, ["no", "yes"]), (Mock(Bounds), [2, 1]):
        protocol = SimpleNamespace(_question=question, report_bytes=1)
        ((answers, _),) = local_files._rows(protocol, file, "g", None, None)
        assert list(answers) == meant
