"""What went wrong in reading, in words for the custodian alone. None of them quotes a cell."""

from collections.abc import Iterable
from dataclasses import dataclass

from reticent._sources.columns import ColumnReader, Declared, Fault

TWO_READINGS = frozenset(
    {
        Fault.EITHER_NUMBER,
        Fault.POINT_ASSUMED,
        Fault.POINT_IN_MONEY,
        Fault.EITHER_PERCENT,
        Fault.EITHER_DATE,
        Fault.SERIAL_DATE,
        Fault.UNIX_TIME,
        Fault.EITHER_ID,
        Fault.ROUNDED_ID,
    }
)
"""The faults of which one cell, if `worth_telling` keeps it, is enough to refuse a source."""

_IN_READ = "in the policy's [read]"
_DECIMAL = ('decimal = "."', 'decimal = ","')


@dataclass(frozen=True)
class _Words:
    unit: str
    cause: str
    outcome: str
    settings: tuple[str, ...] = ()
    remedy: str = ""


_EITHER_MARK = "in {column} could have thousands or decimals, like "
_WORDS = {
    Fault.UNREADABLE: _Words("cell", "in {column} cannot be read as {type}", "taken as missing"),
    Fault.EITHER_NUMBER: _Words("cell", f"{_EITHER_MARK}1,234", "taken as missing", _DECIMAL),
    Fault.POINT_ASSUMED: _Words("cell", f"{_EITHER_MARK}1.234", "taken as decimals", _DECIMAL),
    Fault.POINT_IN_MONEY: _Words("cell", f"{_EITHER_MARK}1.234 €", "taken as decimals", _DECIMAL),
    Fault.EITHER_PERCENT: _Words(
        "cell",
        "in {column} with a percent sign, like 20%, which could be 0.2 or 20",
        "taken as missing",
        ('percent = "fraction"', 'percent = "number"'),
    ),
    Fault.EITHER_DATE: _Words(
        "cell",
        "in {column} could have the day or the month first, like 03/04/2025",
        "taken as missing",
        ('dates = "day-first"', 'dates = "month-first"'),
    ),
    Fault.SERIAL_DATE: _Words(
        "cell",
        "in {column} could be Excel's count of days, like 45322",
        "taken as missing",
        ('dates = "excel"',),
    ),
    Fault.UNIX_TIME: _Words(
        "cell",
        "in {column} could be a Unix time in seconds or milliseconds, like 1706659200",
        "taken as missing",
        ('dates = "unix"', 'dates = "unix-ms"'),
    ),
    Fault.NO_ID: _Words("row", "with no id in {column}", "left out"),
    Fault.ROUNDED_ID: _Words(
        "row",
        "whose id in {column} may have been rounded, like 1.23457E+15",
        "left out",
        remedy="Export the ids as text.",
    ),
    Fault.EITHER_ID: _Words(
        "row",
        "whose id in {column} could have thousands or decimals, like 7,000",
        "left out",
        remedy="Export the ids as plain digits.",
    ),
    Fault.NO_TIER: _Words(
        "row",
        "with a missing or unknown tier in {column}",
        "left out, with any other rows of the person",
    ),
    Fault.NOT_A_KEY: _Words("cell", "in {column} not among its keys", "grouped under NULL"),
    Fault.OUT_OF_BOUNDS: _Words("cell", "in {column} out of its bounds", "clamped"),
    Fault.BROKEN_LINE: _Words("line", "without a whole JSON object", "left out"),
}
_TYPES = {
    "number": "a number",
    "integer": "a whole number",
    "date": "a date",
    "timestamp": "a date and time",
    "boolean": "true or false",
}


@dataclass(frozen=True)
class Finding:
    column: str
    reader: ColumnReader
    fault: Fault
    count: int

    @property
    def cause(self) -> str:
        """A sentence that says what is wrong, and not what a reader makes of it."""
        words = _WORDS[self.fault]
        what = words.cause.format(column=repr(self.column), type=_TYPES.get(self._type))
        return f"{self.count:,} {words.unit}{'' if self.count == 1 else 's'} {what}."

    @property
    def settings(self) -> tuple[str, ...]:
        """Lines for the policy's [read], one for each reading. Empty if no setting settles it."""
        return _WORDS[self.fault].settings

    @property
    def remedy(self) -> str:
        """A sentence, or nothing."""
        if self.settings:
            return f"Set {' or '.join(self.settings)} {_IN_READ}."
        if self.fault == Fault.UNREADABLE and self._type in {"date", "timestamp"}:
            return (
                f'Save them as dates, or give their form {_IN_READ}: dates = "%d/%m/%y", '
                '"excel", "unix" or "unix-ms".'
            )
        return _WORDS[self.fault].remedy

    @property
    def _type(self) -> str:
        return self.reader.type if isinstance(self.reader, Declared) else ""

    def __str__(self) -> str:
        outcome = _WORDS[self.fault].outcome
        return f"{self.cause.removesuffix('.')}: {outcome}. {self.remedy}".rstrip()


def worth_telling(findings: Iterable[Finding], delimiters: Iterable[str | None]) -> list[Finding]:
    """The findings that are faults. 1.234 is in doubt beside a decimal comma, and among semicolons
    unless another cell of its column, such as 0.25, shows that the point is decimal."""
    findings, semicolons = list(findings), ";" in delimiters
    seen = {(each.column, each.fault) for each in findings}

    def in_doubt(column: str) -> bool:
        shown = (column, Fault.POINT_SEEN) in seen
        return (column, Fault.COMMA_SEEN) in seen or (semicolons and not shown)

    return [
        each
        for each in findings
        if each.fault not in {Fault.COMMA_SEEN, Fault.POINT_SEEN}
        and (each.fault != Fault.POINT_ASSUMED or in_doubt(each.column))
    ]
