"""Dates and times, in whatever form or zone they are kept, against Python's own calendar."""

from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files_kit import column_of, found_in, saved
from tables_kit import policy, table, values

from reticent import DataError, PolicyError
from reticent._policy import read_policy
from reticent._sources import Declared, FileSource, ReadOptions
from reticent._sources.columns import Fault
from reticent._sources.faults import TWO_READINGS

DATE, TIMESTAMP = Declared("date"), Declared("timestamp")
ZURICH, MIDNIGHT = "Europe/Zurich", datetime(2024, 1, 31)
INSTANT = datetime(2024, 1, 30, 23, tzinfo=UTC)


def instants():
    """Over two centuries, and either side of a change of the clocks."""
    seconds = np.random.default_rng(15).integers(-(10**9), 4 * 10**9, 200).tolist()
    seconds += [change + step for change in (1711846800, 1729990800) for step in (-1, 0, 1)]
    return [datetime.fromtimestamp(0, UTC) + timedelta(seconds=each) for each in seconds]


def assert_read(cells, times, **settings):
    assert column_of(cells, TIMESTAMP, **settings) == times
    assert column_of(cells, DATE, **settings) == [time and time.date() for time in times]


@pytest.mark.parametrize("zone", [None, ZURICH, "Australia/Lord_Howe", "-03:30"])
def test_every_form_of_an_instant_gives_the_zones_time(zone):
    given = instants()
    fixed = {None: UTC, "-03:30": timezone(-timedelta(hours=3.5))}
    local = [each.astimezone(fixed.get(zone) or ZoneInfo(zone)) for each in given]
    local = [each.replace(tzinfo=None) for each in local]
    india = [each.astimezone(timezone(timedelta(hours=5.5))) for each in given]
    texts = [
        *map(str, india),
        *(f"{each:%Y-%m-%dT%H:%M:%SZ}" for each in given),
        *(f"{each:%d %b %Y, %I:%M:%S %p GMT%z}" for each in india),
        *(f"{each:%Y/%m/%d %H:%M:%S} UTC" for each in given),
        *map(str, local),
    ]
    assert_read(texts, local * 5, timezone=zone)
    assert_read(pa.array(local), local, timezone=zone)
    assert_read(pa.array(given, pa.timestamp("ns", zone or "UTC")), local)
    assert_read(pa.array(given, pa.timestamp("s", "Asia/Tokyo")), local, timezone=zone or "UTC")
    seconds = [int(each.timestamp()) for each in given]
    assert_read(seconds, local, dates="unix", timezone=zone)
    assert_read([str(each * 1000) for each in seconds], local, dates="unix-ms", timezone=zone)


def test_times_as_people_write_them():
    spellings = {
        MIDNIGHT: [
            "2024-01-31",
            "20240131",
            "31.01.2024",
            "1/31/2024 12:00 AM",
            "2024-01-30 24:00",
        ],
        datetime(2024, 1, 31, 14, 5): [
            *("2024-01-31T14:05", " 31/01/2024  14.05", "Jan. 31st, 2024 2:05 p.m."),
            "2024-01-31 19:05+5",
        ],
        datetime(2024, 1, 31, 23, 59, 59, 999999): [
            *("2024-01-31 23:59:59.999999999", "31.1.2024 23:59:59,9999999"),
        ],
        datetime(2024, 1, 31, 12, 0, 0, 500000): ["31 January 2024 12:00:00.5 PM"],
        datetime.min: ["0001-01-01 00:00:00"],
        None: [
            *("2024-01-31 24:01", "2024-01-31 10:60", "2024-01-31 13:00 PM", "2024-02-30 10:00:00"),
            *("2024-01-31 10:00 EST", "10:00", "03/04/2024 10:00", "9999-12-31T23:00:00-05"),
        ],
    }
    expected = {cell: time for time, cells in spellings.items() for cell in cells}
    assert dict(zip(expected, column_of(list(expected), TIMESTAMP), strict=True)) == expected


def test_a_setting_for_dates_holds_for_times():
    april = datetime(2024, 4, 3, 8, 30)
    assert_read(["03/04/2024 8:30", "03/04/2024 9:30+01"], [april] * 2, dates="day-first")
    assert_read(["03/04/24 08:30", "2024-04-03 08:30"], [april] * 2, dates="%d/%m/%y")
    assert_read(["2024-03-04T08:30Z"], [april], dates="%Y-%d-%mT%H:%MZ")


def test_excels_serial_dates():
    # As Excel shows them. It counts a 29 February 1900, which never was.
    shown = {
        1: datetime(1900, 1, 1),
        59.5: datetime(1900, 2, 28, 12),
        61: datetime(1900, 3, 1),
        45322: MIDNIGHT,
        45322.333333333: datetime(2024, 1, 31, 8),
        45322.999988426: datetime(2024, 1, 31, 23, 59, 59),
        2958465: datetime(9999, 12, 31),
        20240131: MIDNIGHT,
        **dict.fromkeys([60, 0, -1, 2958466, 1e300]),
    }
    assert_read(list(map(float, shown)), list(shown.values()), dates="excel", timezone=ZURICH)
    texts = [" 45322", "45322,25", "2024-01-31", "45,322", "45.322"]
    times = [MIDNIGHT, datetime(2024, 1, 31, 6), MIDNIGHT, None, None]
    assert_read(texts, times, dates="excel")


def test_unix_times_with_fractions_and_beyond_the_calendar():
    texts = ["1706659200.25", "-1", "1.7e+09", "1.7E+09", "1706659200000", "9" * 400]
    times = [MIDNIGHT + timedelta(seconds=0.25), datetime(1969, 12, 31, 23, 59, 59)]
    assert_read(texts, [*times, datetime(2023, 11, 14, 22, 13, 20), None, None, None], dates="unix")
    assert_read([2**63 - 1, -(2**63)], [None, None], dates="unix-ms", timezone=ZURICH)


@pytest.mark.parametrize("reader", [DATE, TIMESTAMP], ids=["date", "timestamp"])
@pytest.mark.parametrize(
    ("cell", "setting"),
    [
        ("03/04/2024 10:00", "day-first"),
        *((cell, "excel") for cell in ("45322", 45322, 45322.5)),
        *((cell, "unix") for cell in ("1706659200", 1706659200.5, -(10**9))),
        (1706659200000, "unix-ms"),
    ],
)
def test_a_date_with_two_readings_names_the_setting_that_reads_it(reader, cell, setting):
    (finding,) = found_in([cell], reader)
    assert finding.fault in TWO_READINGS
    assert f'dates = "{setting}"' in finding.settings
    assert found_in([cell], reader, dates=setting) == []


def test_a_number_that_is_no_likely_date_is_a_stray_cell():
    (finding,) = found_in([0, 2024, 99999, 20240131, 55555], DATE, missing=("55555",))
    assert (finding.fault, finding.count) == (Fault.UNREADABLE, 3)
    assert found_in([20240131.0], DATE) == []


def frames():
    arrow, series = pa.array([INSTANT], pa.timestamp("ms", ZURICH)), pd.Series([MIDNIGHT])
    series = series.dt.tz_localize(ZURICH)
    yield from (pa.table({"c": each}) for each in (arrow, arrow.dictionary_encode()))
    yield from (pd.DataFrame({"c": each}) for each in (series, series.astype("category")))
    yield pl.DataFrame({"c": [MIDNIGHT]}).with_columns(pl.col("c").dt.replace_time_zone(ZURICH))


@pytest.mark.parametrize("frame", list(frames()), ids=range(5))
def test_midnight_in_a_stored_zone_is_that_day(tmp_path, frame):
    for name, int96 in ("a", False), ("b", True):
        file = tmp_path / f"{name}.parquet"
        pq.write_table(pa.table(frame), file, use_deprecated_int96_timestamps=int96)
    settings = {"one_row_per_person": True, "columns": {"c": {"type": "date"}}}
    sql = "SELECT COUNT(c), SUM(DAY(c)) FROM t"
    assert values(table(frame, **settings), sql) == [(1, 31)]
    assert values(table(source=tmp_path, **settings), sql) == [(2, 62)]
    assert values(table(source=tmp_path, read={"timezone": "UTC"}, **settings), sql) == [(2, 60)]


def test_each_file_has_its_own_zone_unless_the_policy_names_one(tmp_path):
    for name, zone in ("a", ZURICH), ("b", "America/New_York"):
        cells = pa.array([INSTANT], pa.timestamp("us", zone))
        pq.write_table(pa.table({"c": cells}), tmp_path / f"{name}.parquet")
    saved(tmp_path / "c.csv", "c\n2024-01-31T00:00:00+01:00\n")
    for zone, hours in (None, [18, 23, 0]), (ZURICH, [0, 0, 0]):
        source = FileSource(tmp_path, ".", ReadOptions(timezone=zone, names=("c",)))
        assert [time.hour for time in sorted(column_of(source, TIMESTAMP))] == hours


def test_the_last_nanosecond_of_a_day_is_in_that_day():
    cells = pa.array([-1, 86_400 * 10**9 - 1], pa.timestamp("ns"))
    assert column_of(cells, DATE) == [date(1969, 12, 31), date(1970, 1, 1)]


def test_the_ends_of_the_calendar_are_read_and_nothing_beyond():
    ends = pa.array([datetime.min, datetime.max]).cast(pa.int64()).to_pylist()
    cells = pa.array([*ends, 2**63 - 1, 2**63 - 2, -(2**63)], pa.timestamp("us", ZURICH))
    assert_read(cells, [datetime.min, datetime.max, None, None, None], timezone="UTC")
    assert column_of(cells, DATE) == [date.min, None, None, None, None]


def test_an_unknown_stored_zone_is_refused_until_the_policy_names_one():
    cells = pa.array([1706655600], pa.timestamp("s", "x'; --"))
    with pytest.raises(DataError, match="timezone ="):
        column_of(cells, DATE)
    assert column_of(cells, TIMESTAMP, timezone=ZURICH) == [MIDNIGHT]


def test_the_policy_takes_only_zones_with_one_meaning():
    def zone(name):
        return read_policy(policy(read={"timezone": name})).reading.timezone

    assert list(map(zone, ["europe/zurich", "utc", "+05:30"])) == [ZURICH, "UTC", "+05:30"]
    for name, cause in ("Europe/Zürich", f"mean '{ZURICH}'"), ("BST", "cannot"), ("+25:00", "Use"):
        with pytest.raises(PolicyError, match=cause):
            zone(name)
