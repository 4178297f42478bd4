"""Stored types that DuckDB fails on or misreads are read exactly, or refused for what they are."""

from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files_kit import column_of, found_in
from tables_kit import table, values

from reticent import DataError
from reticent._sources import Declared, FileSource, FrameSource, ReadOptions
from reticent._sources.cells import identity
from reticent._sources.columns import Fault

NUMBER = Declared("number")


@pytest.fixture(params=["frame", "parquet"])
def stored(request, tmp_path):
    def source(cells, **settings):
        rows, reading = pa.table({"c": cells}), ReadOptions(**settings)
        if request.param == "frame":
            return FrameSource(rows, reading)
        pq.write_table(rows, tmp_path / "t.parquet")
        return FileSource(tmp_path, "t.parquet", reading)

    return source


def test_long_decimals_are_exact(stored):
    ids = [0, -7, *range(10**14, 10**14 + 1000), 10**38 - 1]
    cells = pa.array(map(Decimal, ids), pa.decimal256(76, 38))
    assert sorted(column_of(stored(cells), identity)) == sorted(map(str, ids))
    numbers = ["1e-20", "0.1", "1.234"]
    cells = pa.array(map(Decimal, numbers), pa.decimal256(76, 38))
    assert sorted(column_of(stored(cells, decimal=","), NUMBER)) == list(map(float, numbers))


def test_decimals_of_odd_scales(stored):
    assert column_of(stored(pa.array([Decimal(0)], pa.decimal128(9, 9))), NUMBER) == [0]
    assert column_of(pa.array([Decimal(700)], pa.decimal128(5, -2)), identity) == ["700"]
    packed = pa.array([Decimal("7.5")], pa.decimal256(10, 2)).dictionary_encode()
    assert column_of(stored(packed), NUMBER) == [7.5]


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_the_widest_integers_of_polars(tmp_path, dtype):
    frame = pl.DataFrame({"c": pl.Series([2**127 - 1, 2**127 - 2, 7], dtype=dtype)})
    assert column_of(FrameSource(frame), identity) == [str(2**127 - 1), str(2**127 - 2), "7"]
    assert column_of(FrameSource(frame), NUMBER) == [2.0**127, 2.0**127, 7]
    frame.write_parquet(tmp_path / "t.parquet")
    with pytest.raises(DataError, match="Int128"):
        column_of(FileSource(tmp_path, "t.parquet"), identity)


def test_text_that_is_not_utf8_is_refused_as_that(stored):
    cells = pa.array([b"a", b"SECRET\xff"]).view(pa.string())
    with pytest.raises(DataError, match=r"^\(private\).*not UTF-8") as refusal:
        column_of(stored(cells), identity)
    assert "SECRET" not in str(refusal.value)


def test_a_column_marked_as_json_is_text(stored):
    assert set(column_of(stored(pa.array(["7", "{"], pa.json_())), identity)) == {"7", "{"}


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_a_duration_is_no_number_in_any_unit(stored, unit):
    source = stored(pa.array([5, 2**62], pa.duration(unit)))
    assert column_of(source, NUMBER) == [None, None]
    assert [each.fault for each in found_in(source, NUMBER)] == [Fault.UNREADABLE]


def test_a_period_of_pandas_is_no_count_of_days():
    frame = pd.DataFrame({"c": pd.period_range("2024-01-31", periods=1, freq="D")})
    assert column_of(FrameSource(frame, ReadOptions(dates="excel")), Declared("date")) == [None]


def test_a_time_of_day_beyond_the_day_is_refused():
    with pytest.raises(DataError, match="24 hours"):
        column_of(pa.array([2**30], pa.time32("s")), Declared("text"))


@pytest.mark.parametrize("source", ["", "t.parquet"])
def test_a_backslash_is_part_of_a_folders_name(tmp_path, source):
    for name, amount in ("a[1]\\b", 1), ("a[1]/b", 10):
        (tmp_path / name).mkdir(parents=True)
        pq.write_table(pa.table({"p": [1], "x": [amount]}), tmp_path / name / "t.parquet")
    assert values(table(source=tmp_path / "a[1]\\b" / source), "SELECT SUM(x) FROM t") == [(1,)]
