"""How the stored cells of a column become its values, and what was wrong with those that do not."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from reticent._sources import cells, spellings
from reticent._sources.cells import INTEGERS, READERS, ValueType, identity, label
from reticent._sources.scans import TOTAL_LABELS
from reticent._sources.settings import QUIET, Reading
from reticent._sources.spellings import among


class Fault(IntEnum):
    UNREADABLE = 1
    EITHER_NUMBER = 2  # 1,234
    EITHER_DATE = 3  # 03/04/2025
    POINT_ASSUMED = 4  # 1.234, which is read, but is in doubt where decimal commas are likely
    COMMA_SEEN = 5  # no fault, but it casts that doubt
    NO_ID = 6
    ROUNDED_ID = 7
    NO_TIER = 8
    NOT_A_KEY = 9
    OUT_OF_BOUNDS = 10
    BROKEN_LINE = 11
    EITHER_ID = 12  # 7,000
    POINT_SEEN = 13  # no fault: 0.25 among semicolons, which lifts the doubt that they cast
    POINT_IN_MONEY = 14  # 1.234 €, which is read, but is always in doubt
    EITHER_PERCENT = 15  # 20%
    SERIAL_DATE = 16  # 45322
    UNIX_TIME = 17  # 1706659200


@dataclass(frozen=True)
class Cell:
    sql: str
    stored: str
    """The id of its DuckDB type."""
    reading: Reading = QUIET
    numeric: str = "FALSE"
    """SQL for whether it is a stored number that has been written as text."""
    spreadsheet: bool = False

    @property
    def is_text(self) -> bool:
        return self.stored in {"varchar", "enum", "blob"}

    @property
    def text(self) -> str:
        return self.sql if self.stored == "varchar" else cells.text(self.sql, self.stored)

    @property
    def is_marked_missing(self) -> str:
        """SQL for whether it is blank, or is one of the policy's spellings of a missing value."""
        return among(f"COALESCE({label(self.sql, self.stored)}, '')", ("", *self.reading.missing))


class ColumnReader:
    """A reader that follows its source's settings, and can say why a cell has no value."""

    keys: tuple[str, ...] = ()
    """Text that `select` matches the values to."""

    def __call__(self, cell: str, stored: str) -> str:
        return self.narrowed(self.value(Cell(cell, stored)))

    def value(self, cell: Cell) -> str:
        raise NotImplementedError

    def narrowed(self, value: str) -> str:
        """A last step that uses the value several times, and so is best given it by name."""
        return value

    def fault(self, cell: Cell, value: str) -> str | None:
        """SQL for a cell's `Fault` or NULL, given its value. None if there can be no fault."""
        return None


@dataclass(frozen=True)
class Plain(ColumnReader):
    """Any other reader."""

    read: Callable[[str, str], str]

    def value(self, cell: Cell) -> str:
        return self.read(cell.sql, cell.stored)


@dataclass(frozen=True)
class Tiers(Plain):
    """A reader of ranks, of which a negative one is no tier."""

    def fault(self, cell: Cell, value: str) -> str:
        return f"CASE WHEN {value} < 0 THEN {Fault.NO_TIER} END"


# What `identity` gives for common ids, many times quicker. Each has a digit or an @, which no word
# for nobody has. A UUID comes before the last form, which would take it as it is.
_USUAL_IDS = {
    "[1-9][0-9]*": "{}",
    cells.UUID: "lower({})",
    "0+[1-9][0-9]*": "ltrim({}, '0')",
    r"[A-Za-z][!-~]*[0-9@][!-~]*|[0-9]+[-_@A-Za-z][-_@.0-9A-Za-z]*": "{}",
}
_PADDING = r"[\s\p{Z}\x{FEFF}]*"
EXPONENT = rf"{_PADDING}[-+]?\d+([.,]\d+[eE][-+]?|[eE]\+)\d+{_PADDING}"
"""A long id as spreadsheets and Java show it, 1.23457E+15, which could pass for a new person."""
EITHER_ID = rf"{_PADDING}[-+]?[1-9]\d{{0,2}},000{_PADDING}"
"""7,000 could be person 7 or person 7000."""


def _fits(cell: Cell, pattern: str) -> str:
    return f"regexp_full_match({cell.text}, '{pattern}')"


def _is_long_float(cell: Cell) -> str:
    size = f"COALESCE(abs(TRY_CAST({cell.text} AS DOUBLE)), 0)"
    rounded = f"regexp_matches({cell.text}, '[.eE]') AND {size} >= {2**53}"
    if cell.spreadsheet:  # Excel keeps 15 digits, and writes zeros for the rest
        rounded = f"{size} >= {10**15}"
    return f"CASE WHEN {cell.numeric} THEN {rounded} ELSE FALSE END"


@dataclass(frozen=True)
class Person(ColumnReader):
    """`identity`, less the text that is nobody's id.

    Settings can leave an id out but never respell it, or changing one would reset balances.
    """

    as_stored: bool = False
    """Integer ids are distinct exactly when their texts are, and far quicker to group."""
    skipped: str = "FALSE"
    """SQL for the cells that the caller has read already."""

    def value(self, cell: Cell) -> str:
        if not cell.is_text:
            keep = self.as_stored and cell.stored in INTEGERS
            return cell.sql if keep else identity(cell.sql, cell.stored)
        text = cell.text
        words = [word for word in cell.reading.missing if not is_code(word)]
        nobody = f"{among('v', words)} OR {among('lower(v)', TOTAL_LABELS)}"
        other = cells.named(
            identity(text, "varchar"), lambda v: f"CASE WHEN NOT ({nobody}) THEN {v} END"
        )
        shortcuts = " ".join(
            f"WHEN regexp_full_match({text}, '{form}') THEN {read.format(text)}"
            for form, read in _USUAL_IDS.items()
        )
        return (
            f"CASE WHEN {self.skipped} OR {_is_long_float(cell)} THEN NULL {shortcuts} "
            f"WHEN NOT {_fits(cell, f'{EXPONENT}|{EITHER_ID}')} THEN {other} END"
        )

    def fault(self, cell: Cell, value: str) -> str:
        rounded = either = "FALSE"
        if cell.is_text:
            rounded = f"{_fits(cell, EXPONENT)} OR {_is_long_float(cell)}"
            either = _fits(cell, EITHER_ID)
        elif cell.stored in {"float", "double"}:
            rounded = f"isfinite({cell.sql}) AND abs({cell.sql}) >= {2**24}"
        return (
            f"CASE WHEN {value} IS NULL AND NOT ({self.skipped}) THEN "
            f"CASE WHEN {rounded} THEN {Fault.ROUNDED_ID} WHEN {either} THEN {Fault.EITHER_ID} "
            f"ELSE {Fault.NO_ID} END END"
        )


def identity_to_group(cell: str, stored: str) -> str:
    """`identity`, for a caller that only compares ids and casts them to text.

    `select` then gives integers if every id in a text file is one, which are far quicker to group.
    So the type depends on everyone's rows: never hash, sort or sample by the id as it comes.
    """
    return identity(cell, stored)


@dataclass(frozen=True)
class Declared(ColumnReader):
    """A column of a policy."""

    type: ValueType
    keys: tuple[str, ...] = ()

    def value(self, cell: Cell) -> str:
        if self.type == "text":
            # With keys, each distinct spelling is tidied once, when it is matched.
            return cell.text if self.keys else tidy_text(cell)
        if not cell.is_text and not (self.type == "date" and cell.stored in INTEGERS):  # 20240131
            reader = READERS["number" if self.type == "integer" else self.type]
            return _unless_coded(cell, reader(cell.sql, cell.stored))
        read = {"date": _date, "boolean": _boolean}.get(self.type, _number)(cell)
        return _unless_coded(cell, f"CASE WHEN {cell.sql} IS NOT NULL THEN {read} END")

    def narrowed(self, value: str) -> str:
        if self.type not in {"number", "integer"}:
            return value
        whole = f" AND {value} = trunc({value})" * (self.type == "integer")
        return f"CASE WHEN NOT isnan({value}){whole} THEN {value} END"

    def fault(self, cell: Cell, value: str) -> str | None:
        numeric = self.type in {"number", "integer"}
        if self.type == "text" or (numeric and cell.stored in INTEGERS):
            return None
        if (self.type, cell.stored) in {("number", "double"), ("boolean", "boolean")}:
            return None
        text, reading, why, doubt = cell.text, cell.reading, "", ""
        if numeric and cell.is_text and reading.decimal is None:
            why = f"WHEN {spellings.has_two_readings(text, ',.')} THEN {Fault.EITHER_NUMBER}"
            doubt = (
                f"WHEN contains({text}, ',') THEN "
                f"CASE WHEN regexp_matches({text}, '^[^,]*,[^.,]*$') THEN {Fault.COMMA_SEEN} END "
                # Cheap tests first, which most plain numbers fail.
                f"WHEN floor({value} * 1000 + 0.5) / 1000 = {value} AND {text} LIKE '%.___%' "
                f"AND NOT {cell.numeric} THEN "
                rf"CASE WHEN regexp_matches({text}, '^[^\d.]*[1-9]\d{{0,2}}\.\d{{3}}[^\d.]*$') "
                f"THEN {Fault.POINT_ASSUMED} END"
            )
        elif self.type == "date" and cell.is_text and reading.dates is None:
            why = f"WHEN {spellings.has_two_orders(text)} THEN {Fault.EITHER_DATE}"
        return (
            f"CASE WHEN {value} IS NULL THEN CASE WHEN {cell.sql} IS NULL THEN NULL "
            f"WHEN {cell.is_marked_missing} OR {spellings.says_no_value(text)} THEN NULL {why} "
            f"ELSE {Fault.UNREADABLE} END {doubt} END"
        )


def tidy_text(cell: Cell) -> str:
    """Without the space around it and with its accents composed. A missing value is NULL."""
    text, missing = cell.text, ("", *cell.reading.missing)
    ends_are_solid = f"regexp_matches({text}, '(?s)^[!-~](.*[!-~])?$')"
    tidy = (
        f"nfc_normalize(CASE WHEN {ends_are_solid} THEN {text} ELSE {label(text, 'varchar')} END)"
    )
    return (
        f"CASE WHEN regexp_full_match({text}, '[!-~]([ -~]*[!-~])?') "
        f"THEN CASE WHEN NOT {among(text, missing)} THEN {text} END "
        f"WHEN NOT {among(tidy, missing)} THEN {tidy} END"
    )


def is_code(word: str) -> bool:
    return any(each.isdigit() or each == "@" for each in word)


def _unless_coded(cell: Cell, value: str) -> str:
    """A code for a missing value, such as -99, would otherwise be read like any other."""
    codes = list(filter(is_code, cell.reading.missing))
    if not codes:
        return value
    spelt = among(cells.folded(cell.text), map(str.lower, codes))
    return f"CASE WHEN NOT {spelt} THEN {value} END"


def _number(cell: Cell) -> str:
    """The first of these ways that gives a value, from the quickest. NaN is left to `narrowed`."""
    text, decimal = cell.text, cell.reading.decimal
    ways = [f"TRY_CAST({text} AS DOUBLE)"]
    if decimal == ",":
        ways = [f"CASE WHEN {cell.numeric} OR NOT contains({text}, '.') THEN {ways[0]} END"]
    if decimal != ".":
        decimals = r"\d+" if decimal else r"(\d\d?|\d{4,})"
        ways.append(
            rf"CASE WHEN regexp_full_match({text}, '-?\d+,{decimals}') "
            f"THEN TRY_CAST(replace({text}, ',', '.') AS DOUBLE) END"
        )
    ways.append(
        rf"CASE WHEN regexp_matches({text}, '\d') "
        f"THEN {spellings.written_number(text, cell.reading)} "
        f"ELSE CASE lower(trim({text})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END END"
    )
    return f"COALESCE({', '.join(ways)})"


def _boolean(cell: Cell) -> str:
    text = cell.text
    return (
        f"COALESCE(TRY_CAST({text} AS BOOLEAN), "
        f"CASE {cells.numeral(text, 'varchar')} WHEN 1 THEN TRUE WHEN 0 THEN FALSE END, "
        f"{spellings.written_boolean(text)})"
    )


def _date(cell: Cell) -> str:
    text = cell.text
    other = cells.named(
        spellings.written_date(text, cell.reading),
        lambda day: cells.day(day, "date"),
        "day",
    )
    usual = r"[1-9]\d{3}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?Z?)?"
    if "%" in (cell.reading.dates or ""):  # the pattern may put the day before the month
        return other
    if order := {"day-first": "%d/%m/%Y", "month-first": "%m/%d/%Y"}.get(cell.reading.dates or ""):
        other = (
            rf"CASE WHEN regexp_full_match({text}, '\d\d?[/.]\d\d?[/.][1-9]\d{{3}}') "
            f"THEN CAST(try_strptime(replace({text}, '.', '/'), '{order}') AS DATE) "
            f"ELSE {other} END"
        )
    return (
        f"CASE WHEN regexp_full_match({text}, '{usual}') THEN TRY_CAST(left({text}, 10) AS DATE) "
        f"ELSE {other} END"
    )
