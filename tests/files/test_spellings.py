"""Each cell is read by itself, as what its writer meant or not at all."""

import unicodedata
from datetime import date

import pandas as pd
import pyarrow as pa
import pytest
from files_kit import saved, warned
from hypothesis import given, settings
from hypothesis import strategies as st
from tables_kit import TIERS, plan_of, policy, table, totals_of, values

from reticent._policy import read_policy
from reticent._policy.readers import tier_reader
from reticent._sources import Declared, FrameSource, ReadOptions, connect, select
from reticent._sources.cells import identity, number


def read(cells, reader, **settings):
    frame = pa.table({"c": pa.array(cells, pa.string()), "at": range(len(cells))})
    with connect() as db:
        wanted = {"c": ("c", reader), "place": ("at", number)}
        rows = select(db, FrameSource(frame, ReadOptions(**settings)), wanted)
        return [cell for (cell,) in db.sql(f"SELECT c FROM ({rows}) ORDER BY place").fetchall()]


def check(expected, reader, **settings):
    assert dict(zip(expected, read(list(expected), reader, **settings), strict=True)) == expected


def test_numbers_with_one_reading(caplog):
    spellings = {
        1234.5: ["1,234.5", "1.234,5", "1 234,5", "1\u202f234.50", "1'234.5", "1,2345E+03"],
        1234567: ["1,234,567", "1.234.567", "12,34,567", "$1,234,567", "1 234 567 €"],
        -12.5: ["\N{MINUS SIGN}12.5", "(12.5)", "12,5-", "-$12.50", "(£12.50)", "\xa0-12.5"],
        0.125: ["0,125", ",125", " .125 "],
        None: ["", " ", "NA", "n/a", "#N/A", "NaN", "-nan", "null", "None", "-", ".", "\\N", "?"],
    }
    check({cell: value for value, cells in spellings.items() for cell in cells}, Declared("number"))
    assert warned(caplog) == []


def test_what_is_no_number_is_null_and_counted(caplog):
    cells = ["about 5", "5 kg", "1,23,4", "1.2.3", "12 5", "#DIV/0!", "(-5)", "1,234,56", "$"]
    check(dict.fromkeys(cells), Declared("number"))
    check({"2": 2, "2,0": 2, "2.5": None}, Declared("integer"))
    assert [text.split(" in ")[0] for text in warned(caplog)] == [
        "(private) 9 cells",
        "(private) 1 cell",
    ]


def test_the_policy_settles_a_number_with_two_readings(caplog):
    check({"1,234": 1234, "1.234": 1.234, "1,5": None}, Declared("number"), decimal=".")
    check({"1,234": 1.234, "1.234": 1234, "1.5": None}, Declared("number"), decimal=",")
    caplog.clear()
    check({"1,234": None, "1.234": 1.234, "1,5": 1.5}, Declared("number"))
    assert ["decimal =" in text for text in warned(caplog)] == [True, True]


@pytest.mark.parametrize(("delimiter", "warnings"), [(",", 0), (";", 1)])
@pytest.mark.usefixtures("unchecked")
def test_a_point_before_three_digits_is_in_doubt_among_semicolons(
    tmp_path, caplog, delimiter, warnings
):
    file = saved(tmp_path / "t.csv", "p,x\n1,1.234\n".replace(",", delimiter))
    assert values(table(source=file), "SELECT SUM(x) FROM t") == [(1.234,)]
    assert len(warned(caplog)) == warnings


def test_a_stored_number_is_not_subject_to_the_decimal_setting():
    frame = pd.DataFrame({"p": [1, 2], "x": [1.234, "2,5"]})
    assert values(table(frame, read={"decimal": ","}), "SELECT SUM(x) FROM t") == [(3.734,)]


def test_dates_with_one_reading(caplog):
    cells = [
        *("2024-01-31", " 2024/1/31", "2024.01.31", "20240131", "2024-01-31T23:59:59.5Z"),
        *("31/01/2024", "1/31/2024 11:00 PM", "31.01.2024", "31. 1. 2024", "31-01-2024 08:00"),
        *("31 Jan 2024", "31-JAN-2024", "January 31st, 2024", "31jan2024", "Jan. 31, 2024 9:30"),
        *("2024-02-01T03:00+05:30", "2024-01-30 22:00:00 -0500", "2024-01-31 23:00 UTC"),
    ]
    check(dict.fromkeys(cells, date(2024, 1, 31)), Declared("date"))
    check({"04/04/2025": date(2025, 4, 4), "NaT": None}, Declared("date"))
    assert warned(caplog) == []
    check(
        dict.fromkeys(["31/01/24", "2024", "2024-02-30", "31 Jan 24", "0000-01-01"]),
        Declared("date"),
    )
    assert "5 cells" in warned(caplog)[0]


def test_the_policy_settles_a_date_with_two_readings(caplog):
    check({"03/04/2025": None}, Declared("date"))
    assert 'dates = "day-first"' in warned(caplog)[0]
    april, march = date(2025, 4, 3), date(2025, 3, 4)
    check({"03/04/2025": april, "03/25/2025": None}, Declared("date"), dates="day-first")
    check({"03/04/2025": march, "25/03/2025": None}, Declared("date"), dates="month-first")
    check({"03/04/25": april, "2025-03-04": march}, Declared("date"), dates="%d/%m/%y")


@pytest.mark.usefixtures("unchecked")
def test_a_date_stored_as_an_integer():
    opened = table({"p": [1, 2], "d": [20240131, 45322]}, columns={"d": {"type": "date"}})
    assert values(opened, "SELECT COUNT(d), SUM(DAY(d)) FROM t") == [(1, 31)]


def test_booleans():
    true, false = ["TRUE", " Yes ", "y", "1", "1.0", "1,0", "WAHR"], ["f", "No", "0", "off"]
    expected = dict.fromkeys(true, True) | dict.fromkeys(false, False) | {"2": None, "NA": None}
    check(expected, Declared("boolean"))


def test_keys_match_exactly_or_else_only_one_nearly(caplog):
    reader = Declared("text", ("New York", "é", "NA", "a", "A", "1"))
    near = {" new\xa0 YORK": "New York", "E\u0301": "é", "1.0": "1", "NA": "NA", "a": "a", "A": "A"}
    check(near | {"NULL": None}, reader)
    assert warned(caplog) == []
    check({" Boston ": "Boston"}, reader)
    assert "not among its keys" in warned(caplog)[0]


def test_text_without_keys_keeps_its_case():
    check({" Jose\u0301 ": "José", "NA": None, " ": None, "None": "None"}, Declared("text"))
    check({"NA": "NA", "unknown": None}, Declared("text"), missing=("unknown",))


def test_tiers_by_a_near_name_or_a_number_with_one_reading():
    reader = tier_reader(read_policy(policy(budget=TIERS)).budget)
    expected = {" STRICT": 0, "Public\xa0": 2, "10,5": 1, "1,000": -1, "strict.": -1, "NA": -1}
    for decimal in None, ".", ",":
        check(expected, reader, decimal=decimal)


def test_ids_read_as_balances_have_stored_them(caplog):
    stored = {
        **dict.fromkeys(["7", " 7", "7.0", "007"], "7"),
        **{
            id: id for id in ["a", "Ann", "AB-12", "1e5", "7,5", "1.234", "-3", "a@b.org", "9" * 40]
        },
        "ABCDEF12-0000-4000-8000-00000000000A": "abcdef12-0000-4000-8000-00000000000a",
    }
    check(stored, identity, decimal=",", missing=("-3",))
    assert warned(caplog) == []
    check(dict.fromkeys(["NULL", " NA", "Total", "1.23457E+15", "1E+05"]), identity)
    assert [text.split()[1] for text in warned(caplog)] == ["3", "2"]


@pytest.mark.parametrize("other", ["", "x,1\n", "007,1\n"])
def test_integer_ids_are_the_same_people_whoever_else_is_there(tmp_path, other):
    file = saved(tmp_path / "t.csv", f"p,x\n7,1\n7,1\n-7,1\n{other}")
    sql = "SELECT COUNT(DISTINCT p) FROM t"
    assert values(table(source=file), sql) == [(2 + other.startswith("x"),)]


PARTS = [*"0123456789,.-/ :+()eTZ\0\n", "2024-01-31", "12", "Jan", " 23:00", "Asia/Tokyo", "9" * 20]


@settings(max_examples=4)
@given(
    st.lists(st.lists(st.sampled_from(PARTS), max_size=7).map("".join), min_size=60, max_size=60)
)
def test_no_text_fails_or_changes_how_another_is_read(cells):
    for reader in (
        *map(Declared, ["integer", "date", "timestamp", "boolean"]),
        Declared("text", ("12",)),
    ):
        halves = read(cells[:30], reader) + read(cells[:29:-1], reader)[::-1]
        assert read(cells, reader) == halves


ID_PARTS = [*"0071-.@_aE ", "00", "ABCDEF12-0000-4000-8000-00000000000a", "12345678-0000-4000-8000"]


@settings(max_examples=10)
@given(st.lists(st.lists(st.sampled_from(ID_PARTS), max_size=5).map("".join), min_size=200))
def test_the_quick_ways_to_read_an_id_agree_with_the_one_that_balances_use(cells):
    assert read(cells, identity) == read(cells, lambda cell, stored: identity(cell, stored))


def test_every_way_to_write_a_whole_number_is_one_person(caplog):
    spellings = {
        "7": ["\ufeff7", "+7", "+007.0", "7,0", "7,00", "\u20037", "7\u202f", "\u30007\u2028"],
        "1234": ["1,234", "1 234", "1\u202f234", "1'234", "1,234.00", "+1,234"],
        "-1234000": ["-1,234,000", "-1.234.000", "-12,34,000", "-1.234.000,0"],
        "0": ["000", "+0.0"],
        "Ann": ["\ufeffAnn\u2003"],
    }
    check({cell: id for id, cells in spellings.items() for cell in cells}, identity)
    assert warned(caplog) == []


def test_every_unicode_separator_is_trimmed():
    spaces = [each for each in map(chr, range(0x10000)) if unicodedata.category(each)[0] == "Z"]
    check({f"{space}a{space}": "a" for space in spaces}, identity)


def test_an_id_that_could_be_another_persons_is_left_out_with_a_warning(caplog):
    check(dict.fromkeys(["1.2345678E7", "\ufeff1,5e7", "-1.2E+7\u2003", "7,000"]), identity)
    rounded, either = warned(caplog)
    assert ("3 rows" in rounded, "rounded" in rounded, "like 7,000" in either) == (True,) * 3


def test_a_currency_sign_stands_only_at_an_end(caplog):
    check({"\uff0d\uff13\uff0e\uff15": -3.5, "\uff11\uff12": 12}, Declared("number"))
    check({"(12 €)": -12, "12 €-": -12, "€ -12": -12, "- €12": -12}, Declared("number"))
    check(dict.fromkeys(["12€50", "12 $ 50", "1.€5"]), Declared("number"))
    assert "3 cells" in warned(caplog)[0]


@pytest.mark.parametrize("cell", ["1.234 €", "1.234 ", "(1.234)", "999.999-", " " * 9 + "1.001"])
@pytest.mark.usefixtures("unchecked")
def test_a_point_is_in_doubt_whatever_stands_around_the_number(tmp_path, caplog, cell):
    values(table(source=saved(tmp_path / "t.csv", f"p;x\n1;{cell}\n")), "SELECT SUM(x) FROM t")
    assert "like 1.234" in warned(caplog)[0]


def test_a_pattern_with_a_full_year_takes_no_short_one(caplog):
    expected = {"03/04/25": None, "03/04/2025": date(2025, 4, 3)}
    check(expected, Declared("date"), dates="%d/%m/%Y")
    assert "1 cell" in warned(caplog)[0]


def test_a_missing_code_is_no_tier_and_moves_nobody_to_another(caplog):
    def reader(budget, *missing):
        return tier_reader(read_policy(policy(budget=budget, read={"missing": missing})).budget)

    check(dict.fromkeys(["99", " 99.0", "99,0", "099", "inf", "1_5"], -1), reader(TIERS, 99, "inf"))
    assert "6 rows with a missing or unknown tier" in warned(caplog)[0]
    check({"98": 1, "strict": 0}, reader(TIERS, 99, "strict"))
    coded = {"column": "consent", "tiers": {"1": {"epsilon": 2}, "9": {"epsilon": 5}}}
    check({"1": 0, "9": -1}, reader(coded, 9))
    data = {"p": [1, 1, 2], "consent": [99, 10, 10]}
    for missing, people in ([99], 1), ([], 2):
        opened = table(data, budget=TIERS, read={"missing": missing})
        plan = plan_of(opened, "SELECT COUNT(DISTINCT p) FROM t", epsilon=1, tiers="standard")
        assert totals_of(opened, plan) == [{"people": [people * 2**30]}]
