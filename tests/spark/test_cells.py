"""Spark reads every cell, and works out every expression, as DuckDB does."""

import itertools
import math
import uuid
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import random_sql
from generated import AWKWARD
from pyspark.sql.pandas.types import from_arrow_schema
from tables_kit import TIERS, plan_of, policy, table

from reticent import QueryError, _sources
from reticent._policy import read_policy
from reticent._policy.readers import tier_reader
from reticent._sources import Declared, FileSource, FrameSource, ReadOptions, ValueType, connect
from reticent._sources.cells import identity
from reticent._tables.engines.rendering import render
from reticent._tables.engines.spark.dialect import SPARK
from reticent._tables.engines.spark.frames import SparkFrame
from reticent._tables.engines.spark.selection import select
from reticent._tables.engines.spark.workspace import opened
from reticent._tables.sql.parse import parse

POLICY = read_policy(policy(budget=TIERS, read={"missing": [99]}))
KEYS = ("north", "Côte d'Or", "a", "A", "7", "NA", "ΟΔΟΣ", "izmir", "x'; --\\${a}")
READERS = {
    "id": identity,
    "tier": tier_reader(POLICY.budget),
    "keyed": Declared("text", KEYS),
    **{f"as_{kind}": Declared(kind) for kind in get_args(ValueType)},
}
WORDS = """7|007|7.0|7.|-0|-007.00|0|00|7.5|0.5|1e3|1E+15|1.23457E+15|1,2e+5|1_000|1__0|_1|+5|+-1
++1|.5|5.|.|1e|1e999|-1e-999|inf|-INF|+Infinity|nan|-nan|NaN|1d|1f|0x10|0x1p3|abc|\uff11|٣
1,234|1,23
+7|7,0|7,000|-1,234.00|1.234.567|1\u202f234|1.2345678E7|\ufeff7|7\u3000|12€50|-$5|(5 €)|0_5|99|99,0
0,123|1,2345
1.234|1,234.5|1.234,5|1 234,5|1'234.5|12,34,567|$12|12 €|$$5|(12)|12-|\u22123
\uff0d\uff13\uff0e\uff15|(£1,000.50)
2,5|10,0
1,000|-99|-99.0|-99,00|true|FALSE|t|Y|no|On|oui|SÍ|si\u0301|1|1.0|0,0|1,00|NA|na|NULL|\\N|None|Total
grand TOTAL|strict|Standard|PUBLIC|standrad|10|2.5|-1|north|NORTH|co\u0302te  d'or|a|A|οδοσ|İZMİR
x'; --\\${a}|Jose\u0301|José|\u1112\u1161\u11ab|\u212b|u1|a@b.c|A b|😀|\x00|a\x00b|é \x00b
\ufeffnorth|a\u2028
123E4567-E89B-12D3-A456-426614174000|ABCDEFAB-E89B-12D3-A456-426614174000|9007199254740993
2024-01-31|2024-02-30|2024-1-5|2024/1/31|2024.01.31|2024 01 31|20240131|20241331|0001-01-01
0000-01-01|9999-12-31|1582-10-10|31/01/2024|1/31/2024|03/04/2025|3.3.2025|13/13/2024|1/2/24
31. 1. 2024 10:00|31 Jan 2024|January 31, 2024|1st sept 2024|31jan2024|31-JAN-2024 10:30|30 feb 2024
5 foo 2024|jan 2024|2024-01-31T23:59:59Z|2024-01-31 23:59:59.5|2024-01-31T23:30:00-05:00
2024-01-01 00:30 +0100|2024-01-31T24:00:00+00|2024-01-31T25:00:00+00|2024-01-31T10:61+01
9999-12-31T23:00:00-05|2024-01-31 10:00 Europe/Paris|2024-01-31x|2024-01-31 (BC)
1e+05|-1,2e+07|1.5e+06|1e+15|20%|(1,1 %)|1,234%|1e3%|45322|45322,5|45.322|60|1706659200.25|1.7e+09
2024-03-31T01:00:00Z|2024-10-27 01:00:00.123456789+00|0001-01-01 00:00Z|1500-02-28T23:59:59Z
1/31/2024 12:00 AM|31 Jan 2024, 2:05:09,5 p.m. GMT+5:30|2024-01-31 13:00 pm|2024-01-30 24:00
31\x0bJan 2024|\x0b1 \x0bmay\x0b2024|03/04/2025 23.30 UTC|2024-02-30 10:00:00|2024-01-31 99:00:00"""
CORES = WORDS.replace("\n", "|").split("|")
PADDED = [" {}", "{}\n", "\xa0{}\t", "{}\x0b", "\u2003{}"]
LONG = ["1" + ",000" * 20_000, "1" + "_0" * 20_000, "1" + ",00" * 20_000 + ",000", "a1" * 20_000]
TEXTS = [None, "", " ", *CORES, *(form.format(core) for form in PADDED for core in CORES), *LONG]
FLOATS = [*AWKWARD, 7.0, 0.7, -2.5, 1e-4, 9.5e-5, 1.5e-7, 12345678.5, 1e17, 1e18, 2e23, -99.0, 1.0]


def assert_read_alike(spark, on_duckdb, on_spark, wanted):
    wanted = {"place": ("place", Declared("number")), **wanted}
    with connect() as db:
        expected = db.sql(_sources.select(db, on_duckdb, wanted)).to_arrow_table()
    with opened(spark, POLICY, paid=True) as space:
        found = select(space, on_spark, wanted).toArrow()
    assert differences(expected, found) == []


def differences(expected, found):
    assert len(expected) == len(found) > 0
    rows = zip(*(each.sort_by("place").to_pylist() for each in (expected, found)), strict=True)
    return [
        (int(one["place"]), name, one[name], other[name])
        for one, other in rows
        for name in one
        if one[name] != other[name] and (one[name] == one[name] or other[name] == other[name])
    ]


def padded(columns):
    rows = max(map(len, columns.values()))
    filled = {
        name: pa.concat_arrays([cells, pa.nulls(rows - len(cells), cells.type)])
        for name, cells in columns.items()
    }
    return pa.table({"place": np.arange(rows), **filled})


@pytest.mark.parametrize(
    ("settings", "aliases"),
    [
        ({}, READERS),
        ({"decimal": ",", "dates": "day-first", "missing": ("-99", "None")}, READERS),
        (
            {"decimal": ".", "dates": "month-first", "percent": "number", "timezone": "-03:30"},
            ["as_number", "as_date"],
        ),
        (
            {"dates": "unix", "percent": "fraction", "timezone": "Europe/Zurich"},
            ["as_number", "as_date", "as_timestamp"],
        ),
    ],
)
def test_text(spark, settings, aliases):
    cells, reading = padded({"c": pa.array(TEXTS)}), ReadOptions(warnings=False, **settings)
    frame = SparkFrame(spark.createDataFrame(cells), reading)
    wanted = {alias: ("c", READERS[alias]) for alias in aliases}
    assert_read_alike(spark, FrameSource(cells, reading), frame, wanted)


def stored_cells():
    with np.errstate(over="ignore"):
        narrow = np.array([math.nan if each is None else each for each in FLOATS], np.float32)
    moments = [datetime(1, 1, 1), datetime(1969, 12, 31, 23, 59), datetime(2024, 1, 31, 23, 30)]
    return {
        "long": pa.array([7, -(2**63), 2**63 - 1, 20240131, 0, 1, 10]),
        "small": pa.array([7, -128], pa.int8()),
        "double": pa.array(FLOATS, pa.float64()),
        "float": pa.array(narrow),
        "decimal": pa.array(map(Decimal, ["7", "0", "1e-9", "-2.50", "100"]), pa.decimal128(30, 9)),
        "boolean": pa.array([True, False]),
        "bytes": pa.array([b"7", b"\xff\x00'a\\ ~", b"caf\xc3\xa9", b"\0\0\0 "]),
        "day": pa.array([-(2**31), -719162, -141431, 0, 2932896, 2932897], pa.date32()),
        "moment": pa.array(moments),
        "instant": pa.array([each.replace(tzinfo=UTC) for each in moments]),
    }


def ways_to_read(columns):
    wanted = {}
    for name, cells in columns.items():
        aliases = ["id", "as_number"]
        if name in {"long", "double", "boolean"}:
            aliases += ["tier", "as_text", "as_integer", "as_boolean", "as_date"]
        for alias in ["as_date", "as_timestamp"] if pa.types.is_temporal(cells.type) else aliases:
            wanted[f"{alias}_{len(wanted)}"] = (name, READERS[alias])
    return wanted


def test_the_types_of_a_frame(ansi):
    columns = stored_cells()
    cells, quiet = padded(columns), ReadOptions(warnings=False)
    schema = from_arrow_schema(cells.schema, prefer_timestamp_ntz=True)
    frame = SparkFrame(ansi.createDataFrame(cells, schema), quiet)
    assert_read_alike(ansi, FrameSource(cells), frame, ways_to_read(columns))


@pytest.mark.parametrize(
    "settings",
    [{"dates": "excel", "missing": ("-99",)}, {"dates": "unix-ms", "timezone": "America/St_Johns"}],
)
def test_stored_zones_and_counted_dates(spark, tmp_path, settings):
    seconds = np.random.default_rng(15).integers(-(10**9), 4 * 10**9, 100)
    columns = {
        "zoned": pa.array(seconds * 10**9 - 1, pa.timestamp("ns", "Europe/Zurich")),
        "ahead": pa.array(np.append(seconds * 1000, 2**62), pa.timestamp("ms", "+05:30")),
        "long": pa.array([*seconds * 1000, 45322, 20240131, 2**63 - 1]),
        "double": pa.array([*seconds / 86_400 + 25_569, 60.5, 1e300, math.nan, -math.inf]),
    }
    (folder := tmp_path / "a[1]\\b").mkdir()
    pq.write_table(padded(columns), folder / "t.parquet")
    source = FileSource(folder, ".", ReadOptions(warnings=False, **settings))
    kinds = itertools.product(columns, ["date", "timestamp"])
    wanted = {f"{name}_{kind}": (name, Declared(kind)) for name, kind in kinds}
    assert_read_alike(spark, source, source, wanted)


def test_times_that_spark_wrote_are_instants_and_those_of_a_csv_reach_it(spark, tmp_path):
    spark.sql("SELECT 0 AS place, timestamp_seconds(1706655600) AS c").write.parquet(
        str(tmp_path / "a")
    )
    (tmp_path / "t.csv").write_text("place,c\n0,2024-01-30T23:00:00Z\n")
    for name in "a", "t.csv":
        source = FileSource(tmp_path, name, ReadOptions(timezone="Europe/Zurich", names=("c",)))
        with opened(spark, POLICY, paid=True) as space:
            found = select(space, source, {"c": ("c", Declared("timestamp"))}).toArrow()
        assert found["c"].to_pylist() == [datetime(2024, 1, 31)]
        assert_read_alike(spark, source, source, {"c": ("c", Declared("timestamp"))})


def test_parquet_files_that_differ_in_folders_that_give_a_column(spark, tmp_path):
    columns = {
        "a.b `c`": pa.array([2**64 - 1, 7], pa.uint64()),
        "unsigned": pa.array([2**32 - 1], pa.uint32()),
        "nanoseconds": pa.array([-1, 2**62], pa.timestamp("ns")),
        "milliseconds": pa.array([2**62, 86_400_000], pa.timestamp("ms", "UTC")),
        "day": stored_cells()["day"],
        "nothing": pa.nulls(1),
        "uuid": pa.array([uuid.UUID(int=2**127 + 10).bytes], pa.uuid()),
        "category": pa.array(["007", "x"]).dictionary_encode(),
    }
    first = padded(columns)
    other = first.slice(0, 1).drop_columns(["place", "unsigned", "milliseconds"])
    for name, cell in ("unsigned", " 7.0"), ("place", 100), ("milliseconds", datetime(2024, 1, 31)):
        other = other.add_column(0, name, [[cell]])
    for folder in "year=2024", "year=__HIVE_DEFAULT_PARTITION__":
        (tmp_path / folder).mkdir()
    pq.write_table(first, tmp_path / "year=2024/a [1]*%20.parquet")
    old = tmp_path / "year=__HIVE_DEFAULT_PARTITION__/b.parquet"
    pq.write_table(other, old, use_deprecated_int96_timestamps=True)
    source = FileSource(tmp_path, ".")
    wanted = ways_to_read(columns) | {"year": ("YEAR", READERS["as_integer"])}
    assert_read_alike(spark, source, source, wanted)


EXPRESSIONS = """x + y|x - y|x * y|x / y|x % y|1 / (x - 5)|x % 0|-x|ABS(x)|FLOOR(x)|CEIL(x)|x = y
x < y|LEAST(x, y)|GREATEST(x, y, NULL)|LEAST(x)|COALESCE(x, y)|NULLIF(x, y)|x NOT BETWEEN y AND 5
x IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)|x NOT IN (5, y)|BIN(x, 0, 5, 10)|(x > 0) IS TRUE
FLOOR(FLOOR(CEIL(x / 3) / y) * 1e300 * x) / (1 / (1 / (y % x)))|CAST(x AS INTEGER)
CAST(x AS BIGINT)|CAST(x AS TINYINT)|CAST(CAST(x AS BIGINT) AS TEXT)|n % CAST(y AS TINYINT)
x / (n * -1)|CAST(n * 0.5 AS INTEGER)|n * 0.1 + 0.2|n % 0.4|x / y > 1|x / y = y % x
LEAST(x / y, 1)|GREATEST(x % y, 1)|x / y IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, y / x)
CAST(x / y AS BOOLEAN)|CAST(x / y AS SMALLINT)|CAST(w AS TINYINT)|CAST(w AS BIGINT)
CAST(x AS BOOLEAN)|CAST(x > y AS DOUBLE)|CAST(x > y AS TEXT)|CAST(w AS DOUBLE)|CAST(w AS INTEGER)
CAST(w AS BOOLEAN)|CAST(w AS DATE)|CAST(d AS TEXT)|COALESCE(CAST(NULL AS DATE), d)|w < 'é'
GREATEST(w, 'a')|w LIKE '_'|w LIKE '%\\%'|w LIKE '%!'|w ILIKE 'οδοσ'|w ILIKE 'i%'
w = 'x''; --\\${a}'|YEAR(d)|QUARTER(d)|MONTH(d)|DAY(d)|DAYOFWEEK(d)|ISODOW(d)|d >= '1582-10-10'
DATE_TRUNC('year', d)|DATE_TRUNC('quarter', d)|DATE_TRUNC('month', d)|DATE_TRUNC('week', d)
DATE_TRUNC('day', d)|t < d|t >= '1582-10-10 00:00:01'|t IN (d, '2024-02-21')|CAST(t AS DATE)
DATE_TRUNC('week', t)|DAYOFWEEK(t)|GREATEST(t, d)|CASE WHEN x > 0 THEN t END"""

CAST_WORDS = """-2.5|127.4|127.5|-128.5|15e-1|149e-2|1.e1|1_0.5_5|1e1_0|+-5|--5|nan(1)|0x1F|0X1_f
-0x1|0x_1|0x|0b11|0B1_1|0b2|0x7fffffffffffffff|0x8000000000000000|9223372036854775807
9223372036854775808|-9223372036854775808|1e99999999999|yes|N|f|1-2-3|21-3-4|02024-1-1|01/02/03
12024-01-01|epoch|infinity"""


def test_expressions(spark):
    numbers = [x for x in [*FLOATS, 2.5, 3.5, 2.0**63, -(2.0**63), 5e-324] if x == x]
    x, y = zip(*itertools.product(numbers, repeat=2), strict=True)
    days = [date.min, date.max, date(1582, 10, 10), *(date(2024, 2, 20 + at) for at in range(10))]
    words = [*CORES, "a\nb", "hi!", "ΟΔΟΣ", "2024-01-31 10:00", "2024-01-31 10:00:00+14"]
    words += CAST_WORDS.replace("\n", "|").split("|")
    cells = {"x": x, "y": y, "n": np.arange(len(x)) % 41 - 20.0, "w": words, "d": days}
    cells["t"] = [datetime(day.year, day.month, day.day, day.day % 3) for day in days]
    rows = padded({name: pa.array(each) for name, each in cells.items()})
    types = {
        "x": "number",
        "y": "number",
        "n": "integer",
        "w": "text",
        "d": "date",
        "t": "timestamp",
    }
    declared = table(
        rows, one_row_per_person=True, columns={name: {"type": types[name]} for name in types}
    )
    expressions = [
        plan_of(declared, f"SELECT COUNT({each}) FROM t", epsilon=1).query.aggregates[0].expr
        for each in EXPRESSIONS.replace("\n", "|").split("|")
    ]
    assert_evaluated_alike(spark, rows, expressions)


def test_random_expressions(spark):
    known, expressions = read_policy(policy(columns=random_sql.COLUMNS)), []
    for seed in range(40):
        writer = random_sql.Writer(seed)
        text = writer.expression(writer.pick([*random_sql.FORMS, "number"]), 1 + seed % 3)
        with suppress(QueryError):
            expr = parse(f"SELECT COUNT({text}) FROM t", known).query.aggregates[0].expr
            render(expr, {name: name for name in known.columns}, SPARK)  # which refuses some LIKEs
            expressions.append(expr)
    assert len(expressions) > 30
    rows = random_sql.tables(0, random_sql.EXTREMES)["t"]
    cells = {name: rows[name].combine_chunks() for name in known.columns}
    cells |= {name: cells[name].cast(pa.float64(), safe=False) for name in "ab"}
    assert_evaluated_alike(spark, padded(cells), expressions)


def assert_evaluated_alike(spark, rows, expressions):
    def statement(name, *dialect):
        names = {name: name for name in rows.column_names}
        values = (f"{render(e, names, *dialect)} AS e{at}" for at, e in enumerate(expressions))
        return f"SELECT place, {', '.join(values)} FROM {name}"

    with connect() as db:
        db.register("cells", rows)
        expected = db.sql(statement("cells")).to_arrow_table()
    with opened(spark, POLICY, paid=True) as space:
        schema = from_arrow_schema(rows.schema, prefer_timestamp_ntz=True)
        copy = space.copied(space.session.createDataFrame(rows, schema))
        found = space.fetch(statement(space.view(copy), SPARK))
    assert differences(expected, found) == []
