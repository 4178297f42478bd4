"""What went wrong in reading, in words for the custodian alone. None of them quotes a cell."""

from collections.abc import Iterable
from dataclasses import dataclass

from reticent._sources.columns import ColumnReader, Declared, Fault

_IN_READ = "in the policy's [read]"
_DECIMAL = f'Set decimal = "." or decimal = "," {_IN_READ}.'
# What is counted, what is wrong with it, and the remedy.
_WORDS = {
    Fault.UNREADABLE: ("cell", "in {column} cannot be read as {type}: taken as missing.", ""),
    Fault.EITHER_NUMBER: (
        "cell",
        "in {column} could have thousands or decimals, like 1,234: taken as missing.",
        _DECIMAL,
    ),
    Fault.POINT_ASSUMED: (
        "cell",
        "in {column} could have thousands or decimals, like 1.234: taken as decimals.",
        _DECIMAL,
    ),
    Fault.EITHER_DATE: (
        "cell",
        "in {column} could have the day or the month first, like 03/04/2025: taken as missing.",
        f'Set dates = "day-first" or dates = "month-first" {_IN_READ}.',
    ),
    Fault.NO_ID: ("row", "with no id in {column}: left out.", ""),
    Fault.ROUNDED_ID: (
        "row",
        "whose id in {column} may have been rounded, like 1.23457E+15: left out.",
        "Export the ids as text.",
    ),
    Fault.EITHER_ID: (
        "row",
        "whose id in {column} could have thousands or decimals, like 7,000: left out.",
        "Export the ids as plain digits.",
    ),
    Fault.NO_TIER: (
        "row",
        "with a missing or unknown tier in {column}: left out, with any other rows of the person.",
        "",
    ),
    Fault.NOT_A_KEY: ("cell", "in {column} not among its keys: grouped under NULL.", ""),
    Fault.OUT_OF_BOUNDS: ("cell", "in {column} out of its bounds: clamped.", ""),
    Fault.BROKEN_LINE: ("line", "without a whole JSON object: left out.", ""),
}
_TYPES = {
    "number": "a number",
    "integer": "a whole number",
    "date": "a date",
    "boolean": "true or false",
}


@dataclass(frozen=True)
class Finding:
    column: str
    reader: ColumnReader
    fault: Fault
    count: int

    def __str__(self) -> str:
        unit, what, remedy = _WORDS[self.fault]
        kind = _TYPES.get(self.reader.type) if isinstance(self.reader, Declared) else None
        if self.fault == Fault.UNREADABLE and kind == "a date":
            remedy = f'Save them as dates, or give their form {_IN_READ}: dates = "%d/%m/%y".'
        what = what.format(column=repr(self.column), type=kind)
        return f"{self.count:,} {unit}{'s' * (self.count != 1)} {what} {remedy}".rstrip()


def worth_telling(findings: Iterable[Finding], delimiters: Iterable[str | None]) -> list[Finding]:
    """1.234 is in doubt only among semicolons or decimal commas."""
    findings, semicolons = list(findings), ";" in delimiters
    commas = {each.column for each in findings if each.fault == Fault.COMMA_SEEN}
    return [
        each
        for each in findings
        if each.fault != Fault.COMMA_SEEN
        and (each.fault != Fault.POINT_ASSUMED or semicolons or each.column in commas)
    ]
