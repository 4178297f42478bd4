"""Dates and timestamps as text. Names are English, whatever the locale."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import lru_cache

from reticent._errors import QueryError
from reticent._tables.relation.functions.calendar import PARTS, SECONDS, periods
from reticent._tables.relation.functions.entry import Function, Quote, setting
from reticent._tables.relation.values import (
    DAY,
    Domain,
    Expr,
    in_calendar,
    of_values,
    position,
)

_LONGEST_FORMAT = 100
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
)  # fmt: skip
_EVERY_CALENDAR = Domain(position(date(2001, 1, 1)), position(date(2028, 12, 31)))


@dataclass(frozen=True)
class _Code:
    """A number that is padded with zeros, or that picks one of `names`, from 1."""

    unit: str
    """It changes at the start of one of these. A year's digits count as a year."""
    number: Callable[[datetime], float]
    spark: str
    width: int = 1
    names: Sequence[str] = ()

    def text(self, moment: datetime) -> str:
        number = int(self.number(moment))
        return self.names[number - 1] if self.names else f"{number:0{self.width}}"

    def on_spark(self) -> str:
        if self.names:
            return f"get(array({', '.join(map(repr, self.names))}), {self.spark} - 1)"
        digits = f"CAST({self.spark} AS STRING)"
        return digits if self.width == 1 else f"lpad({digits}, {self.width}, '0')"


def _part(op: str, unit: str, width: int = 1, names: Sequence[str] = ()) -> _Code:
    (part,) = (each for each in PARTS if each.op == op)
    return _Code(unit, part.value, str(part.spark or part.duckdb), width, names)


def _week(first_day: int) -> _Code:
    """Week 1 starts on the year's first Monday, for 0, or on its first Sunday, for 1."""
    return _Code(
        "day",
        lambda day: (day.timetuple().tm_yday + 6 - (day.weekday() + first_day) % 7) // 7,
        f"(dayofyear({{0}}) + 6 - (weekday({{0}}) + {first_day}) % 7) DIV 7",
        2,
    )


_MICROSECONDS = "CAST(extract(SECOND FROM {0}) % 1 * 1000000 AS INT)"
_PADDED = {
    "y": _Code("year", lambda day: day.year % 100, "year({0}) % 100", 2),
    "m": _part("month", "day", 2),
    "d": _part("day", "day", 2),
    "j": _part("dayofyear", "day", 3),
    "H": _part("hour", "hour", 2),
    "I": _Code("hour", lambda at: (at.hour + 11) % 12 + 1, "(hour({0}) + 11) % 12 + 1", 2),
    "M": _part("minute", "minute", 2),
    "S": _part("second", "second", 2),
}
_CODES = {
    **{f"%{letter}": code for letter, code in _PADDED.items()},
    **{f"%-{letter}": replace(code, width=1) for letter, code in _PADDED.items()},
    "%Y": _part("year", "year", 4),
    "%G": _part("isoyear", "year", 4),
    "%V": _part("week", "day", 2),
    "%U": _week(1),
    "%W": _week(0),
    "%u": _part("isodow", "day"),
    "%w": _part("dayofweek", "day"),
    "%A": _part("isodow", "day", names=_WEEKDAYS),
    "%a": _part("isodow", "day", names=[name[:3] for name in _WEEKDAYS]),
    "%B": _part("month", "day", names=_MONTHS),
    "%b": _part("month", "day", names=[name[:3] for name in _MONTHS]),
    "%p": _Code(
        "hour", lambda at: 1 + (at.hour >= 12), "IF(hour({0}) < 12, 1, 2)", names=("AM", "PM")
    ),
    "%g": _Code("fraction", lambda at: at.microsecond // 1000, f"{_MICROSECONDS} DIV 1000", 3),
    "%f": _Code("fraction", lambda at: at.microsecond, _MICROSECONDS, 6),
}
_SHORTHANDS = {"%c": "%Y-%m-%d %H:%M:%S", "%x": "%Y-%m-%d", "%X": "%H:%M:%S", "%T": "%H:%M:%S"}


@lru_cache(64)
def _pieces(form: str) -> tuple[_Code | str, ...]:
    if not 0 < len(form) <= _LONGEST_FORMAT:
        raise QueryError(f"STRFTIME needs a format of 1 to {_LONGEST_FORMAT} characters.")
    pieces: list[_Code | str] = []
    for piece in re.findall(r"(?s)%-?.?|[^%]+", form):
        if piece in _SHORTHANDS:
            pieces += _pieces(_SHORTHANDS[piece])
        elif piece in _CODES:
            pieces.append(_CODES[piece])
        elif piece == "%%" or piece[0] != "%":
            pieces.append(piece.replace("%%", "%"))
        else:
            known = " ".join(code for code in (*_CODES, *_SHORTHANDS) if "-" not in code)
            raise QueryError(f"STRFTIME does not take {piece!r}. Use {known} or %%.")
    return tuple(pieces)


def _formatted(moment: datetime, form: str) -> str:
    return "".join(each if isinstance(each, str) else each.text(moment) for each in _pieces(form))


def _on_spark(form: str, quote: Quote) -> str:
    """Spark's own date_format goes by the locale, and can fail for early years."""
    pieces = (quote(each) if isinstance(each, str) else each.on_spark() for each in _pieces(form))
    return f"CASE WHEN {{0}} IS NOT NULL THEN concat({', '.join(pieces)}) END"


def _of_format(parts: Sequence[Domain], most: int) -> Domain:
    """The text at each step of the finest code: within the bounds, or else around its cycle."""
    moments, form = parts[0], setting(parts[1])
    units = {each.unit for each in _pieces(form) if isinstance(each, _Code)}
    if moments.listed is not None or "fraction" in units:
        return Domain()
    step = min(units & SECONDS.keys(), key=SECONDS.__getitem__, default="day")
    if step == "day" and moments.bounded:
        moments = Domain(moments.low // DAY, moments.high // DAY)
    elif step == "day" and "year" not in units:
        moments = _EVERY_CALENDAR
    elif step != "day" and units <= SECONDS.keys():
        moments = Domain(DAY, 2 * DAY - 1)
    starts = periods(step, moments, most).listed
    if starts is None:
        return Domain()
    times = (
        each if isinstance(each, datetime) else in_calendar(each, "timestamp") for each in starts
    )
    return of_values(_formatted(each, form) for each in times)  # type: ignore[arg-type]


def _name(op: str, code: str) -> Function:
    return Function(
        op, op, ("date",), "text", _CODES[code].text, f"{op}({{0}})", _CODES[code].on_spark(),
        domain=lambda parts, most: of_values(_CODES[code].names),
    )  # fmt: skip


def _spark_text(args: Sequence[Expr], quote: Quote) -> str:
    fraction = _on_spark(".%f", quote)
    return f"concat({_on_spark('%c', quote)}, trim(TRAILING '.0' FROM {fraction}))"


ENTRIES = [
    _name("dayname", "%A"),
    _name("monthname", "%B"),
    Function(
        "strftime", "strftime time_to_str", ("timestamp", "text"), "text", _formatted,
        "strftime({0}, {1})", lambda args, quote: _on_spark(str(args[1].value), quote),
        fixed=(1,), check=lambda args: _pieces(str(args[1].value)), domain=_of_format,
        stretch=lambda args, lengths: 10 * lengths[1],
    ),
    Function(
        "time_text", "", ("timestamp",), "text",
        lambda moment: _formatted(moment, "%c") + _formatted(moment, ".%f").rstrip(".0"),
        "CAST({0} AS VARCHAR)", _spark_text,
    ),
]  # fmt: skip
