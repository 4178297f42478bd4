"""Files and frames: each cell is read by itself, and nothing but the noisy numbers shows them."""

import math
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tables_kit import TIERS, plan_of, policy, spent, table, totals_of, values

import reticent as rt
from reticent import DataError, PolicyError

SQL = "SELECT g, COUNT(*), COUNT(x), SUM(x) FROM t GROUP BY g"
FRAME = pd.DataFrame({"p": [1, 1, 2, 3], "g": list("aabz"), "x": [1.5, None, 200, 4]})
EXPECTED = [("a", 2, 1, 1.5), ("b", 1, 1, 100), (None, 1, 1, 4)]


@pytest.fixture
def from_csv(tmp_path):
    def opened(content, **changes):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return table(source=tmp_path / "t.csv", **changes)

    return opened


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("category"),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"x": "float16"}),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical}),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
    ],
)
def test_frames(convert):
    assert values(table(convert(FRAME)), SQL) == EXPECTED


@pytest.mark.parametrize("name", ["t.parquet", "it's [1] *.parquet", "x=9/t.parquet", "t.CSV"])
def test_files(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    FRAME.to_parquet(tmp_path / "it's 1 decoy.parquet")
    FRAME.to_csv(path, index=False) if name == "t.CSV" else FRAME.to_parquet(path)
    assert values(table(source=path), SQL) == EXPECTED


def test_a_glob_of_unlike_files_keeps_each_person_whole(tmp_path):
    pq.write_table(pa.table({"p": [7] * 3, "x": [1] * 3}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": ["2"] * 3, "p": [7.0] * 3}), tmp_path / "b.parquet")
    pq.write_table(pa.table({"p": [Decimal("7.00")], "x": [True]}), tmp_path / "c.parquet")
    (tmp_path / "d.csv").write_text("other,x,p\n0,3, 7\n0,3,7.0\n")
    opened = table(source=tmp_path / "*.*", limits={"max_rows": 9})
    assert values(opened, "SELECT COUNT(DISTINCT p), SUM(x) FROM t") == [(1, 16)]


def test_null_nan_and_text_are_skipped_and_infinities_clamp(from_csv):
    cells = [1] * 99 + [None, math.nan, math.inf, -math.inf, "abc"]
    text = "p,x\n" + "".join(f"{p},{'' if x is None else x}\n" for p, x in enumerate(cells))
    for opened in from_csv(text), table(pd.DataFrame({"p": range(104), "x": cells})):
        sql = "SELECT COUNT(*), COUNT(x), SUM(x), AVG(x) FROM t"
        assert values(opened, sql) == [(104, 101, 199, round(199 / 101, 4))]


@pytest.mark.parametrize(
    "ids",
    [[1, None, None], [1.0, math.nan, None], ["1", "", " \t"], ["1", None, "\N{NO-BREAK SPACE}"]],
)
def test_rows_without_a_person_are_left_out(ids):
    assert values(table({"p": ids}), "SELECT COUNT(*) FROM t") == [(1,)]


def test_long_ids_stay_apart(from_csv):
    opened = from_csv("p\n90071992547409930001\n90071992547409930002\n")
    assert values(opened, "SELECT COUNT(DISTINCT p) FROM t") == [(2,)]


@pytest.mark.parametrize("bad", [None, "", "NaN", "standrad", "0.5", "true"])
def test_one_bad_consent_leaves_the_whole_person_out_even_outside_where(bad):
    data = {"p": [1, 1, 2], "x": [1, 2, 1], "consent": ["public", bad, "public"]}
    opened = table(data, budget=TIERS)
    assert values(opened, "SELECT COUNT(*) FROM t WHERE x = 1", tiers="public") == [(1,)]


@pytest.mark.parametrize("dtype", [pa.float64(), pa.float32(), pa.string()])
def test_a_number_is_the_highest_tier_at_or_below_it(dtype):
    tiers = {"low": {"epsilon": 0.7}, "high": {"epsilon": 4}, "open": {"epsilon": math.inf}}
    consent = pa.array([0.69, 0.7, 3.99, 4, 1e30, math.inf, math.nan, math.inf, math.nan]).cast(
        dtype
    )
    opened = table(
        {"p": [1, 2, 3, 4, 5, 6, 7, 8, 8], "consent": consent},
        budget={"column": "consent", "tiers": tiers},
    )
    for tier, people in ("low", 2), ("high", 2), ("open", 1):
        plan = plan_of(opened, "SELECT COUNT(*) FROM t", epsilon=0.1, tiers=tier)
        assert totals_of(opened, plan) == [{"present": [people * 2**30] + [0] * 6}]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([None, None]),
        pa.array([b"\xff", b"1"]),
        pa.array([[1], []]),
        pa.array([{"a": 1}, None]),
        pa.array([2**64 - 1, 0], pa.uint64()),
        pa.array([2**63 - 1, -(2**63)]).cast(pa.timestamp("us")),
        pa.array([2**62, 0]).cast(pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([2**31 - 2, -(2**31)], pa.int32()).cast(pa.date32()),
        pa.array([2**62, 0]).cast(pa.timestamp("ms", "UTC")),
        pa.array([-(2**62), 0]).cast(pa.timestamp("s")),
        pa.array([Decimal("9" * 38), None]),
        pa.array([math.inf, 1e300]),
    ],
    ids=lambda column: str(column.type),
)
@pytest.mark.usefixtures("unchecked")
def test_no_stored_type_or_value_causes_an_error(column):
    kinds = ["number", "integer", "text", "date", "timestamp", "boolean"]
    data = dict.fromkeys(["p", "consent", *(f"c_{kind}" for kind in kinds)], column)
    opened = table(data, budget=TIERS, columns={f"c_{kind}": {"type": kind} for kind in kinds})
    sql = f"SELECT {', '.join(f'COUNT(c_{kind})' for kind in kinds)} FROM t"
    assert len(opened.query(sql, epsilon=0.1).rows) == 1


def test_dates_and_booleans_from_text_and_timestamps(from_csv):
    columns = {"d": {"type": "date"}, "b": {"type": "boolean"}}
    sql = "SELECT COUNT(d), SUM(DAY(d)), COUNT(b), SUM(b) FROM t"
    text = "p,d,b\n1,2024-01-05,TRUE\n2,2024-01-06 23:00,0\n3,01/02/03,yes\n4,epoch,2\n"
    assert values(from_csv(text, columns=columns), sql) == [(2, 11, 3, 2)]
    data = {"p": [1], "d": [datetime(2024, 1, 5, 23, tzinfo=UTC)], "b": [1.0]}
    assert values(table(data, columns=columns), sql) == [(1, 5, 1, 1)]


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff"p", x\r\n1,2\r\n',
        "p,x\r1,2\r",
        '"a\nb",p,x\n0,1,2\n',
        "p,x\n\n1,2",
        '"a\nb",p,x\r\n0,1,2\r\n',
        "p,x\r\n1,1\n2,1\r",
    ],
)
def test_the_header_sets_the_layout(from_csv, content):
    assert values(from_csv(content), "SELECT SUM(x) FROM t") == [(2,)]


@pytest.mark.parametrize("record", [b'2,"SECRET', b"SECRET", b"2,SECRET,3"])
def test_a_broken_record_is_refused_by_its_line_and_stays_out_of_the_ledger(
    from_csv, tmp_path, record
):
    opened = from_csv(b"p,x\n1,1\n" + record + b"\n3,1\n4,1\n", ledger=tmp_path / "t.ledger")
    with pytest.raises(DataError, match=r"\(private\) Line 3 of .*t\.csv") as failure:
        opened.query("SELECT SUM(x) FROM t", epsilon=1)
    assert "SECRET" not in str(failure.value)
    assert (spent(opened), opened.history()) == (0, [])
    stored = (tmp_path / "t.ledger").read_bytes()
    assert b"SECRET" not in stored
    assert b"Line 3" not in stored


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("p,xx\n", "no column 'x'. Did you mean 'xx'"),
        ("p,x,x\n", "two columns"),
        ("p,X,X \n", "two columns"),
        ("", "no header"),
        ('p,x, "y\n1,2,3\n', "cannot be read"),
        ('p,"x\n1,2\n', "cannot be read"),
    ],
)
def test_a_bad_header_costs_nothing(from_csv, content, cause):
    opened = from_csv(content)
    with pytest.raises(DataError, match=cause):
        opened.query("SELECT SUM(x) FROM t", epsilon=1)
    assert spent(opened) == 0


def test_a_missing_or_unknown_source_costs_nothing(tmp_path):
    for name in "t.parquet", "t.doc":
        (tmp_path / name).write_text("p,x\n")
    for name, cause in ("none.csv", "No file"), ("t.parquet", "Parquet"), ("t.doc", r"\.csv"):
        opened = table(source=tmp_path / name)
        with pytest.raises(DataError, match=cause):
            opened.query("SELECT COUNT(*) FROM t", epsilon=1)
        assert spent(opened) == 0
    with pytest.raises(PolicyError, match="no `source`"):
        rt.open(policy()).query("SELECT COUNT(*) FROM t", epsilon=1)
    with pytest.raises(DataError, match="pandas or Polars"):
        rt.open(policy(), data=[{"p": 1}])


@pytest.mark.usefixtures("seeded")
# Seeded, as noise alone adds a note on the limit to about one receipt in a hundred.
@pytest.mark.usefixtures("unchecked", "seeded")
def test_nothing_but_the_noisy_numbers_depends_on_the_rows(from_csv):
    sql = "SELECT g, COUNT(*), SUM(x), AVG(x) FROM t WHERE x IS NULL OR x < 1e9 GROUP BY g"
    extreme = (
        "".join(f"1,{g},{x},public\n" for g in "abz" for x in ("nan", "-inf", "abc", 5)) * 1000
    )
    seen = []
    for rows in "", "1,a,1e10,strict\n", extreme:
        opened = from_csv("p,g,x,consent\n" + rows, budget=TIERS)
        release = opened.query(sql, share=0.5)
        frame = release.to_arrow()
        assert np.isfinite(frame.drop_columns("g").to_pandas()).all(axis=None)
        assert all(
            0 <= r["avg_x_low"] <= r["avg_x"] <= r["avg_x_high"] <= 100 for r in release.rows
        )
        seen.append((release.receipt, frame.schema, frame["g"].to_pylist(), opened.budget()))
    assert seen[0] == seen[1] == seen[2]
    assert seen[0][2] == ["a", "b"]


def test_an_absurd_timestamp_in_parquet_is_null(tmp_path):
    days = pa.array([17 * 10**17, 86_400_000]).cast(pa.timestamp("ms"))
    pq.write_table(pa.table({"d": days, "p": [1, 2]}), tmp_path / "t.parquet")
    opened = table(source=tmp_path / "t.parquet", columns={"d": {"type": "date"}})
    assert values(opened, "SELECT COUNT(*), SUM(DAY(d)) FROM t") == [(2, 2)]


@pytest.mark.parametrize("odd", [b"\xff", "\ud800", 10**5000, Decimal("sNaN")], ids=range(4))
def test_one_odd_object_in_pandas_changes_no_other_cell(odd):
    cells = pd.Series([odd, 1, "2", b"3", 4.5, None, math.nan, pd.NA], dtype=object)
    opened = table(pd.DataFrame({"p": range(8), "x": cells}))
    assert values(opened, "SELECT COUNT(x), SUM(x) FROM t") == [(4, 10.5)]


def test_an_unclosed_quote_in_one_of_many_files_is_never_a_short_count(tmp_path):
    for name in range(40):
        broken = '0,"open\n' * (name == 17)
        (tmp_path / f"{name}.csv").write_text(f"p,note\n{broken}{name}1,a\n{name}2,b\n")
    with pytest.raises(DataError, match=r"Line 2 of .*17\.csv has a quote"):
        table(source=tmp_path / "*.csv").query("SELECT COUNT(*) FROM t", epsilon=1)


def test_long_cells_with_line_breaks_are_read_across_blocks(from_csv):
    note = '"' + "7,8,9\n" * 500_000 + '"'
    opened = from_csv("p,x,note\n" + "".join(f"{p},1,{note}\n" for p in range(13)))
    assert values(opened, "SELECT COUNT(*), SUM(x) FROM t") == [(13, 13)]


def test_where_tiers_are_named_by_codes_a_number_is_never_an_epsilon():
    budget = {"column": "consent", "tiers": {"1": {"epsilon": 0.1}, "2": {"epsilon": 1}}}
    opened = table({"p": [1, 2, 3, 4], "consent": ["1", "1.0", "2", "9"]}, budget=budget)
    for tier, people in ("1", 2), ("2", 1):
        plan = plan_of(opened, "SELECT COUNT(*) FROM t", epsilon=0.1, tiers=tier)
        assert totals_of(opened, plan) == [{"present": [people * 2**30] + [0] * 6}]


def test_polars_objects_are_refused_before_any_charge():
    opened = table(pl.DataFrame({"p": pl.Series([object()], dtype=pl.Object)}))
    with pytest.raises(DataError, match="dtype Object"):
        opened.query("SELECT COUNT(*) FROM t", epsilon=1)
    assert spent(opened) == 0


def test_a_byte_order_mark_in_the_first_row_swallows_nobody(from_csv):
    opened = from_csv('p,note\n\ufeff"odd,x\n1,hi\n2,"a,b"\n3,z\n')
    assert values(opened, "SELECT COUNT(*) FROM t") == [(4,)]


def test_a_file_that_a_glob_reaches_twice_is_read_once(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/2024.csv").write_text("x\n1\n")
    (tmp_path / "latest.csv").symlink_to(tmp_path / "a/b/2024.csv")
    opened = table(source=tmp_path / "**/**/*.csv", one_row_per_person=True)
    assert values(opened, "SELECT COUNT(*) FROM t") == [(1,)]


@pytest.mark.usefixtures("unchecked")
def test_ids_that_a_float_has_rounded_are_left_out():
    opened = table({"p": [2.0**53, 2.0**53 - 1, math.inf]})
    assert values(opened, "SELECT COUNT(*) FROM t") == [(1,)]


class Region(str, Enum):  # noqa: UP042 (unlike a StrEnum, it prints as Region.A)
    A = "a"


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("odd", [None, "\ud83d", b"\xff", Unprintable()], ids=range(4))
@pytest.mark.usefixtures("unchecked")
def test_an_object_of_any_type_reads_the_same_beside_an_odd_one(odd):
    usual = [Region.A, np.str_("a"), np.bytes_(b"a"), Decimal("2.5"), np.float32(0.5), pd.NaT, [1]]
    cells = pd.Series([*usual, odd], dtype=object)
    opened = table(pd.DataFrame({"p": range(8), "g": cells, "x": cells}))
    assert values(opened, "SELECT g, COUNT(*) FROM t GROUP BY g") == [("a", 3), ("b", 0), (None, 5)]
    assert values(opened, "SELECT COUNT(g), SUM(x) FROM t") == [(6, 3)]


def test_a_surrogate_among_pandas_strings_is_only_a_null():
    cells = pd.Series(["a", "\ud83d", None], dtype="string[python]")
    opened = table(pd.DataFrame({"p": range(3), "g": cells}))
    assert values(opened, "SELECT COUNT(*), COUNT(g) FROM t") == [(3, 1)]
