"""SQL that reads a cell as a local date or timestamp: a value or NULL, never an error.

An instant (a stored one, a Unix time, or text with an offset) becomes the time on the clocks of
`zone`. Any other time is local already. Callers keep the result within the years 1 to 9999.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal

from reticent._sources import cells, spellings
from reticent._sources.primitives import ON_DUCKDB, Primitives
from reticent._sources.settings import ReadOptions
from reticent._sources.zones import offset_seconds

Kind = Literal["date", "timestamp"]

DAY = 86_400 * 10**6  # in microseconds, as all times here are
EARLIEST, LATEST = (
    (end - datetime(1970, 1, 1)) // timedelta(microseconds=1) + margin
    for end, margin in ((datetime.min, -DAY), (datetime.max, DAY))
)
"""No instant outside these is in the years 1 to 9999 anywhere."""
UNIX_UNITS = {"unix": 10**6, "unix-ms": 10**3}
EXCEL_1970, EXCEL_LEAP_DAY, EXCEL_END = 25_569, 60, 2_958_466
"""Excel's numbers for 1970-01-01, for 29 February 1900, which never was, and for the year 10000."""

ISO_DAY = r"[1-9]\d{3}-\d\d-\d\d"
ISO_CLOCK = r"[ T]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?"
ISO_OFFSET = r"(Z|[-+](0\d|1[0-4])(:[0-5]\d)?)"
COUNT = r"-?\d{1,16}([.,]\d{1,20})?(e\+\d\d)?"
"""A number of days or seconds. The exponent is as R writes it."""
PARTS = ("day", "hour", "minute", "second", "fraction", "half", "zone", "sign", "hours", "minutes")
MOMENT = (
    r"^([^:]{4,30}?\d)(?:[ t,]+(\d\d?)[:.]([0-5]\d)(?:[:.]([0-5]\d)(?:[.,](\d{1,6})\d*)?)?"
    r"(?: ?([ap])\.?m\.?)? ?(z|(?:utc|gmt)?(?:([-+])(\d\d?)(?::?([0-5]\d))?)?))?$"
)
"""`spellings.plain` text, with a group for each of PARTS."""


def _local(micros: str, zone: str | None, sql: Primitives) -> str:
    """The timestamp of a time from EARLIEST to LATEST: an instant, unless `zone` is None."""
    ahead = 0 if zone is None else offset_seconds(zone)
    if ahead is None:
        return sql.timestamp(micros, zone)
    return sql.timestamp(f"{micros} + {ahead * 10**6}")


def of_timestamp(cell: str, stored: str, kind: Kind, zone: str | None, sql: Primitives) -> str:
    micros = sql.micros(cell, stored)
    return (
        f"CASE WHEN {micros} BETWEEN {EARLIEST} AND {LATEST} "
        f"THEN CAST({_local(micros, zone, sql)} AS {sql.types[kind]}) END"
    )


def of_other(
    cell: str, stored: str, kind: Kind, reading: ReadOptions, zone: str, sql: Primitives
) -> str:
    """Text, or a number such as 20240131."""

    def read(text: str) -> str:
        value = _written(text, kind, reading, zone, sql)
        if reading.date_pattern:  # it may put the day before the month, so it comes first
            own = spellings.by_pattern(text, reading.date_pattern)
            return f"COALESCE(CAST({own} AS {kind}), {value})"
        return f"CASE {_usual(text, kind, reading, zone, sql)} ELSE {value} END"

    value = sql.shared(cells.text(cell, stored, sql), read)
    if reading.counts_dates:
        counted = sql.named(
            count(cell, stored, sql), lambda n: _counted(n, reading, zone, sql), "n"
        )
        return f"COALESCE(CAST({counted} AS {sql.types[kind]}), {value})"
    return value


def count(cell: str, stored: str, sql: Primitives = ON_DUCKDB) -> str:
    """The number in a cell that may be a count of days or seconds."""
    if stored in cells.NUMBERS:
        return cells.numeral(cell, stored, sql)
    text = sql.trimmed(cells.text(cell, stored, sql))
    in_doubt = sql.fits(text, spellings.THOUSANDS_OR_DECIMALS % "[.,]")
    number = spellings.with_point(text)
    return f"CASE WHEN {sql.fits(text, COUNT)} AND NOT {in_doubt} THEN {number} END"


def _counted(number: str, reading: ReadOptions, zone: str, sql: Primitives) -> str:
    if unit := UNIX_UNITS.get(reading.dates or ""):
        micros = f"CAST(floor({number} * {unit} + 0.5) AS BIGINT)"
        inside = f"{number} BETWEEN {EARLIEST // unit} AND {LATEST // unit}"
        return f"CASE WHEN {inside} THEN {_local(micros, zone, sql)} END"
    # To the millisecond, as Excel shows it: few times of day are exact as a fraction.
    days = f"({number} + CASE WHEN {number} < {EXCEL_LEAP_DAY} THEN 1 ELSE 0 END - {EXCEL_1970})"
    micros = f"CAST(floor({days} * {DAY // 1000} + 0.5) AS BIGINT) * 1000"
    return (
        f"CASE WHEN {number} >= 1 AND {number} < {EXCEL_END} "
        f"AND floor({number}) <> {EXCEL_LEAP_DAY} THEN {_local(micros, None, sql)} END"
    )


def _usual(text: str, kind: Kind, reading: ReadOptions, zone: str, sql: Primitives) -> str:
    """Branches of a CASE that give what `_written` would, many times quicker."""
    ending, type = "Z?" if offset_seconds(zone) == 0 else "", sql.types[kind]
    as_written = f"left({text}, 10)" if kind == "date" else text
    instant = _local(sql.micros(text, "varchar"), zone, sql)
    forms = {
        f"{ISO_DAY}({ISO_CLOCK}{ending})?": f"TRY_CAST({as_written} AS {type})",
        f"{ISO_DAY}{ISO_CLOCK}{ISO_OFFSET}": f"CAST({instant} AS {type})",
    }
    if reading.dates in {"day-first", "month-first"}:
        day = sql.slashed_date(f"replace({text}, '.', '/')", day_first=reading.dates == "day-first")
        forms[r"\d\d?[/.]\d\d?[/.][1-9]\d{3}"] = f"CAST({day} AS {type})"
    return " ".join(f"WHEN {sql.fits(text, form)} THEN {read}" for form, read in forms.items())


def _written(text: str, kind: Kind, reading: ReadOptions, zone: str, sql: Primitives) -> str:
    """Without an offset, a date needs nothing of its time, which may then be in any form."""

    def read(parts: Mapping[str, str]) -> str:
        is_instant, words = f"{parts['zone']} <> ''", parts["day"]
        if kind == "date":
            split = f"{words} <> ''" if reading.date_pattern else is_instant
            words = f"CASE WHEN {split} THEN {words} ELSE {text} END"

        def on(day: str) -> str:
            micros = f"({sql.micros(day, 'date')} + {_clock(parts, sql)})"
            instant = _local(f"{micros} - {_offset(parts)}", zone, sql)
            return (
                f"CASE WHEN {is_instant} THEN CAST({instant} AS {sql.types[kind]}) "
                f"ELSE {day if kind == 'date' else _local(micros, None, sql)} END"
            )

        return sql.named(spellings.written_date(words, reading, sql), on, "written")

    plain = spellings.plain(text, sql)
    if kind == "date" and not reading.date_pattern:  # taking it apart is slow, and seldom needed
        may_have_offset = sql.finds(text, r"(?is)[:.]\d\d.*(z|utc|gmt|[-+]\d)")
        plain = f"CASE WHEN {may_have_offset} THEN {plain} ELSE '' END"
    return sql.parts(plain, MOMENT, PARTS, read)


def _number(parts: Mapping[str, str], name: str) -> str:
    return f"COALESCE(TRY_CAST({parts[name]} AS BIGINT), 0)"


def _clock(parts: Mapping[str, str], sql: Primitives) -> str:
    """The time since midnight, up to 24:00."""
    hour, minute, second = (_number(parts, name) for name in ("hour", "minute", "second"))
    hour = (
        f"CASE WHEN {parts['half']} = '' THEN {hour} WHEN {hour} <= 12 "
        f"THEN {hour} % 12 + CASE {parts['half']} WHEN 'p' THEN 12 ELSE 0 END END"
    )
    fraction = f"TRY_CAST(rpad({parts['fraction']}, 6, '0') AS BIGINT)"
    micros = f"(({hour} * 60 + {minute}) * 60 + {second}) * {10**6} + {fraction}"
    return sql.named(micros, lambda time: f"CASE WHEN {time} <= {DAY} THEN {time} END", "clock")


def _offset(parts: Mapping[str, str]) -> str:
    sign = f"CASE {parts['sign']} WHEN '-' THEN -1 ELSE 1 END"
    return f"{sign} * ({_number(parts, 'hours')} * 60 + {_number(parts, 'minutes')}) * {60 * 10**6}"
