"""The functions of dates and timestamps, which lie in the years 1 to 9999 or are NULL."""

import math
from calendar import monthrange
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from reticent._tables.relation.functions.entry import (
    Function,
    Kind,
    Quote,
    Rule,
    between,
    setting,
)
from reticent._tables.relation.values import (
    DAY,
    SECOND,
    Domain,
    Expr,
    day_at,
    position,
    time_at,
)

MONTHS = {"year": 12, "quarter": 3, "month": 1}
DAYS = {"week": 7, "day": 1}
SECONDS = {"hour": 3600, "minute": 60, "second": 1}

_LAST_DAY = date.max.toordinal()
_FIRST_MONTH, _LAST_MONTH = 12, 12 * 9999 + 11
_UNIX_EPOCH = datetime(1970, 1, 1)
_SPARK_START = "TIMESTAMP_NTZ '0001-01-01 00:00:00'"


def _rising(value: Callable[[Any], Any], at: Callable[[float], date]) -> Rule:
    """For a function of one operand that never falls."""

    def rule(parts: Sequence[Domain], most: int) -> Domain:
        if not parts[0].bounded:
            return Domain()
        return Domain(position(value(at(parts[0].low))), position(value(at(parts[0].high))))

    return rule


# Parts


def _part(
    names: str, of: Kind, value: Callable[[Any], int], ends: tuple[int, int], spark: str = ""
) -> Function:
    op, is_year = names.partition(" ")[0], ends[1] == 9999
    return Function(
        op, names, (of,), "integer", lambda moment: float(value(moment)), f"{op}({{0}})",
        spark or None, monotone=is_year, evaluated=False, size=ends[1],
        domain=_rising(value, day_at) if is_year else between(*ends),
    )  # fmt: skip


def _epoch(moment: datetime) -> float:
    return float(position(moment) - position(_UNIX_EPOCH)) / SECOND


PARTS = [
    _part("year", "date", lambda day: day.year, (1, 9999)),
    _part(
        "isoyear", "date", lambda day: day.isocalendar().year, (1, 9999),
        "extract(YEAROFWEEK FROM {0})",
    ),
    _part("quarter", "date", lambda day: (day.month + 2) // 3, (1, 4)),
    _part("month", "date", lambda day: day.month, (1, 12)),
    _part(
        "week weekofyear week_of_year", "date", lambda day: day.isocalendar().week, (1, 53),
        "weekofyear({0})",
    ),
    _part("day dayofmonth day_of_month", "date", lambda day: day.day, (1, 31)),
    _part("dayofyear doy day_of_year", "date", lambda day: day.timetuple().tm_yday, (1, 366)),
    _part(
        "dayofweek dow weekday day_of_week", "date", lambda day: day.isoweekday() % 7, (0, 6),
        "(dayofweek({0}) - 1)",
    ),
    _part("isodow dayofweek_iso", "date", date.isoweekday, (1, 7), "(weekday({0}) + 1)"),
    _part("hour", "timestamp", lambda moment: moment.hour, (0, 23)),
    _part("minute", "timestamp", lambda moment: moment.minute, (0, 59)),
    _part("second", "timestamp", lambda moment: moment.second, (0, 59)),
    Function(
        "epoch", "epoch time_to_unix", ("timestamp",), "number", _epoch, "epoch({0})",
        f"(CAST(timestampdiff(MICROSECOND, TIMESTAMP_NTZ '{_UNIX_EPOCH}', {{0}}) AS DOUBLE) / 1e6)",
        monotone=True, domain=_rising(_epoch, time_at),
    ),
]  # fmt: skip


# Periods, numbered so that a difference of two counts the boundaries between them


def _month(day: date) -> int:
    return 12 * day.year + day.month - 1


def _period(unit: str, moment: date) -> int:
    if unit in MONTHS:
        return _month(moment) // MONTHS[unit]
    if unit in DAYS:
        return (moment.toordinal() - 1) // DAYS[unit]  # day 1 was a Monday
    return int(position(moment)) // (SECONDS[unit] * SECOND)


def _start(unit: str, period: int) -> date:
    if unit in MONTHS:
        year, month = divmod(period * MONTHS[unit], 12)
        return date(year, month + 1, 1)
    if unit in DAYS:
        return day_at(period * DAYS[unit] + 1)
    return time_at(period * SECONDS[unit] * SECOND)


def _ends(unit: str, moments: Domain) -> list[date]:
    return [(time_at if unit in SECONDS else day_at)(end) for end in (moments.low, moments.high)]


def periods(unit: str, moments: Domain, most: int) -> Domain:
    """The start of each period that the bounds touch."""
    if not moments.bounded:
        return Domain()
    first, last = (_period(unit, end) for end in _ends(unit, moments))
    starts = (_start(unit, period) for period in range(first, last + 1))
    listed = tuple(starts) if last - first < most else None
    return Domain(position(_start(unit, first)), position(_start(unit, last)), listed)


def _unit(args: Sequence[Expr]) -> str:
    """It is a key of MONTHS, DAYS or SECONDS, and so is safe to write into SQL."""
    unit = str(args[0].value)
    assert unit in MONTHS | DAYS | SECONDS
    return unit


def _spark_trunc(args: Sequence[Expr], quote: Quote) -> str:
    unit = _unit(args)
    if unit in SECONDS:
        return (
            f"({_SPARK_START} + timestampdiff({unit}, {_SPARK_START}, {{1}}) * INTERVAL '1' {unit})"
        )
    return "{1}" if unit == "day" else f"trunc({{1}}, '{unit}')"


def _trunc(op: str, kind: Kind) -> Function:
    return Function(
        op, "", ("text", kind), kind, lambda unit, moment: _start(unit, _period(unit, moment)),
        lambda args, quote: f"CAST(date_trunc('{_unit(args)}', {{1}}) AS {kind})", _spark_trunc,
        fixed=(0,), monotone=True,
        domain=lambda parts, most: periods(setting(parts[0]), parts[1], most),
    )  # fmt: skip


def _difference(unit: str, start: date, end: date) -> float:
    if unit == "week":  # DuckDB counts whole weeks, and not Mondays
        return float(math.trunc((end - start).days / 7))
    return float(_period(unit, end) - _period(unit, start))


def _of_difference(parts: Sequence[Domain], most: int) -> Domain:
    unit, starts, ends = setting(parts[0]), parts[1], parts[2]
    if not (starts.bounded and ends.bounded):
        return Domain()
    found = [_difference(unit, a, b) for a in _ends(unit, starts) for b in _ends(unit, ends)]
    return Domain(min(found), max(found))


def _spark_difference(args: Sequence[Expr], quote: Quote) -> str:
    unit = _unit(args)
    if unit in DAYS:
        return f"(datediff({{2}}, {{1}}) DIV {DAYS[unit]})"
    period = f"timestampdiff({unit}, {_SPARK_START}, CAST(%s AS TIMESTAMP_NTZ))"
    return f"({period % '{2}'} - {period % '{1}'})"


def _diff(op: str, kind: Kind) -> Function:
    return Function(
        op, "", ("text", kind, kind), "integer", _difference,
        lambda args, quote: f"date_diff('{_unit(args)}', {{1}}, {{2}})", _spark_difference,
        fixed=(0,), monotone=True, domain=_of_difference, evaluated=False,
    )  # fmt: skip


def _elapsed(start: datetime, end: datetime) -> float:
    """In seconds. DuckDB adds the whole days last, which decides the last digit."""
    days, rest = divmod(abs(position(end) - position(start)), DAY)
    return math.copysign(days * 86_400 + rest / SECOND, position(end) - position(start))


def _of_elapsed(parts: Sequence[Domain], most: int) -> Domain:
    starts, ends = parts
    if not (starts.bounded and ends.bounded):
        return Domain()
    least = _elapsed(time_at(starts.high), time_at(ends.low))
    return Domain(least, _elapsed(time_at(starts.low), time_at(ends.high)))


_SPARK_ELAPSED = (
    f"(timestampdiff(MICROSECOND, {{0}}, {{1}}) DIV {DAY} * 86400 "
    f"+ timestampdiff(MICROSECOND, {{0}}, {{1}}) % {DAY} / 1e6)"
)


# Moving a date or a timestamp. Each move is of a position, and may leave the calendar.


def _by_months(day: float, count: float) -> float:
    """To the same day of the month, or to the last if there is none."""
    start = day_at(day)
    target = _month(start) + int(count)
    if not _FIRST_MONTH <= target <= _LAST_MONTH:
        return 0 if count < 0 else _LAST_DAY + 1
    year, month = target // 12, target % 12 + 1
    return date(year, month, min(start.day, monthrange(year, month)[1])).toordinal()


def _time_by_months(place: float, count: float) -> float:
    day, since_midnight = divmod(int(place), DAY)
    return int(_by_months(day, count)) * DAY + since_midnight


def _move(
    op: str,
    kind: Kind,
    move: Callable[[float, float], float],
    largest: int,
    duckdb: str,
    spark: str,
) -> Function:
    at, first, last = (
        (day_at, 1, _LAST_DAY) if kind == "date" else (time_at, DAY, (_LAST_DAY + 1) * DAY - 1)
    )

    def value(moment: date, count: float) -> date | None:
        place = move(position(moment), count)
        return at(place) if first <= place <= last else None

    def domain(parts: Sequence[Domain], most: int) -> Domain:
        moments, counts = parts
        if not (moments.bounded and counts.bounded):
            return Domain()
        low, high = moments.low, moments.high
        if move is _time_by_months:  # 23:00 on the 30th can overtake 01:00 on the 31st
            low -= low % DAY * (time_at(low).day >= 28)
            high += (DAY - 1 - high % DAY) * (time_at(high).day > 28)
        ends = move(low, counts.low), move(high, counts.high)
        low, high = (min(max(end, first), last) for end in ends)
        return Domain(low, high)

    return Function(
        op, "", (kind, "integer"), kind, value, duckdb, spark,
        monotone=move is not _time_by_months, domain=domain, largest=largest, overflows=True,
    )  # fmt: skip


def _last_day(day: date) -> date:
    return day.replace(day=monthrange(day.year, day.month)[1])


def _make_date(year: float, month: float, day: float) -> date | None:
    with suppress(ValueError, OverflowError):
        return date(int(year), int(month), int(day))
    return None


def _of_made_date(parts: Sequence[Domain], most: int) -> Domain:
    if not parts[0].bounded:
        return Domain()
    first, last = (int(min(max(year, 1), 9999)) for year in (parts[0].low, parts[0].high))
    return Domain(position(date(first, 1, 1)), position(date(last, 12, 31)))


_SPARK_MONTHS = "({0} + {1} * INTERVAL '1' MONTH)"

ENTRIES = [
    *PARTS,
    _trunc("date_trunc", "date"),
    _trunc("time_trunc", "timestamp"),
    _diff("date_diff", "date"),
    _diff("time_diff", "timestamp"),
    Function(
        "elapsed", "", ("timestamp", "timestamp"), "number", _elapsed, "epoch({1} - {0})",
        _SPARK_ELAPSED, monotone=True, domain=_of_elapsed,
    ),
    _move(
        "add_days", "date", lambda day, count: day + count, _LAST_DAY, "({0} + {1})",
        "date_add({0}, {1})",
    ),
    _move(
        "add_months", "date", _by_months, _LAST_MONTH, "CAST({0} + to_months({1}) AS DATE)",
        _SPARK_MONTHS,
    ),
    _move(
        "add_time_months", "timestamp", _time_by_months, _LAST_MONTH, "({0} + to_months({1}))",
        _SPARK_MONTHS,
    ),
    _move(
        "add_seconds", "timestamp", lambda place, count: place + int(count) * SECOND,
        _LAST_DAY * 86_400, f"({{0}} + to_microseconds({{1}} * {SECOND}))",
        "({0} + {1} * INTERVAL '1' SECOND)",
    ),
    Function(
        "last_day", "last_day", ("date",), "date", _last_day, "last_day({0})",
        monotone=True, domain=_rising(_last_day, day_at),
    ),
    Function(
        "make_date", "make_date date_from_parts", ("integer", "integer", "integer"), "date",
        _make_date, "TRY(make_date({0}, {1}, {2}))",
        "CAST(try_make_timestamp_ntz({0}, {1}, {2}, 0, 0, 0) AS DATE)",
        domain=_of_made_date, largest=10_000, overflows=True,
    ),
]  # fmt: skip
