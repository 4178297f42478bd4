"""`_sources.moments` in Spark SQL: a cell as a local date or timestamp.

Times are counted in microseconds for as long as they can be, since Spark's own overflow on some
values. Our session's zone is UTC, so a cast between its two kinds of timestamp moves nothing.
"""

from datetime import datetime

from reticent._sources import ReadOptions
from reticent._sources.cells import NUMBERS
from reticent._sources.moments import (
    COUNT,
    DAY,
    EARLIEST,
    EXCEL_1970,
    EXCEL_END,
    EXCEL_LEAP_DAY,
    ISO_CLOCK,
    ISO_DAY,
    ISO_OFFSET,
    LATEST,
    MOMENT,
    PARTS,
    UNIX_UNITS,
    Kind,
)
from reticent._sources.spellings import THOUSANDS_OR_DECIMALS
from reticent._sources.zones import offset_seconds
from reticent._tables.engines.spark import cells, spellings
from reticent._tables.engines.spark.words import fits, literal, named, part

_TYPES = {"date": "DATE", "timestamp": "TIMESTAMP_NTZ"}


def moment(cell: str, stored: str, kind: Kind, reading: ReadOptions, zone: str) -> str:
    """A stored "timestamp" or "instant" is its microseconds since 1970."""
    if stored == "date":
        return f"CAST({cells.day(cell, stored)} AS {_TYPES[kind]})"
    if stored in {"timestamp", "instant"}:
        value = _local(cell, zone if stored == "instant" else None)
    else:
        value = _of_other(cell, stored, kind, reading, zone)
    first, last = literal(datetime.min), literal(datetime.max)

    def inside(time: str) -> str:
        return (
            f"CASE WHEN {time} BETWEEN {first} AND {last} THEN CAST({time} AS {_TYPES[kind]}) END"
        )

    return inside(value) if stored in {"timestamp", "instant"} else named(value, inside)


def _local(micros: str, zone: str | None) -> str:
    ahead = 0 if zone is None else offset_seconds(zone)
    time = f"CAST(timestamp_micros({micros} + {(ahead or 0) * 10**6}) AS TIMESTAMP_NTZ)"
    if ahead is None:
        time = f"convert_timezone('UTC', '{zone}', {time})"
    return f"CASE WHEN {micros} BETWEEN {EARLIEST} AND {LATEST} THEN {time} END"


def _of_other(cell: str, stored: str, kind: Kind, reading: ReadOptions, zone: str) -> str:
    text = cells.text(cell, stored)
    ending = "Z?" if offset_seconds(zone) == 0 else ""
    micros = f"unix_micros(TRY_CAST({text} AS TIMESTAMP))"
    value = (
        f"CASE WHEN {fits(text, f'{ISO_DAY}({ISO_CLOCK}{ending})?')} "
        f"THEN CAST(TRY_CAST({text} AS TIMESTAMP) AS TIMESTAMP_NTZ) "
        f"WHEN {fits(text, f'{ISO_DAY}{ISO_CLOCK}{ISO_OFFSET}')} THEN {_local(micros, zone)} "
        f"ELSE {named(spellings.plain(text), lambda x: _written(x, kind, reading, zone))} END"
    )
    if not reading.counts_dates:
        return value
    return f"COALESCE({named(_count(cell, stored), lambda n: _counted(n, reading, zone))}, {value})"


def _count(cell: str, stored: str) -> str:
    if stored in NUMBERS:
        return cells.numeral(cell, stored)
    text = cells.text(cell, stored)
    form = rf"\p{{Zs}}*(?!{THOUSANDS_OR_DECIMALS % '[.,]'}\p{{Zs}}*\z){COUNT}\p{{Zs}}*"
    digits = f"replace({part(text, COUNT, 0)}, ',', '.')"
    return f"CASE WHEN {fits(text, form)} THEN TRY_CAST({digits} AS DOUBLE) END"


def _counted(number: str, reading: ReadOptions, zone: str) -> str:
    if unit := UNIX_UNITS.get(reading.dates or ""):
        inside = f"{number} BETWEEN {EARLIEST // unit} AND {LATEST // unit}"
        return f"CASE WHEN {inside} THEN {_local(f'floor({number} * {unit} + 0.5D)', zone)} END"
    days = f"({number} + IF({number} < {EXCEL_LEAP_DAY}, 1, 0) - {EXCEL_1970})"
    micros = f"floor({days} * {DAY // 1000} + 0.5D) * 1000"
    return (
        f"CASE WHEN {number} >= 1 AND {number} < {EXCEL_END} "
        f"AND floor({number}) <> {EXCEL_LEAP_DAY} THEN {_local(micros, None)} END"
    )


def _written(plain: str, kind: Kind, reading: ReadOptions, zone: str) -> str:
    parts = {name: part(plain, MOMENT, at) for at, name in enumerate(PARTS, 1)}
    hour, minute, second, hours, minutes = (
        f"COALESCE(TRY_CAST({parts[name]} AS BIGINT), 0)"
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    hour = (
        f"CASE WHEN {parts['half']} = '' THEN {hour} WHEN {hour} <= 12 "
        f"THEN {hour} % 12 + IF({parts['half']} = 'p', 12, 0) END"
    )
    fraction = f"TRY_CAST(rpad({parts['fraction']}, 6, '0') AS BIGINT)"
    clock = named(
        f"(({hour} * 60 + {minute}) * 60 + {second}) * {10**6} + {fraction}",
        lambda micros: f"CASE WHEN {micros} <= {DAY} THEN {micros} END",
    )
    offset = f"IF({parts['sign']} = '-', -1, 1) * ({hours} * 60 + {minutes}) * {60 * 10**6}"
    is_instant, words = f"{parts['zone']} <> ''", parts["day"]
    if kind == "date":
        words, clock = f"IF({is_instant}, {words}, {plain})", f"IF({is_instant}, {clock}, 0)"
    return named(
        f"unix_date({spellings.written_date(words, reading)}) * {DAY} + {clock} - {offset}",
        lambda micros: f"IF({is_instant}, {_local(micros, zone)}, {_local(micros, None)})",
    )
