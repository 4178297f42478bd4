"""How the stored cells of a column become its values, and what was wrong with those that do not."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from reticent._sources import cells, moments, spellings
from reticent._sources.cells import INTEGERS, ValueType, identity, label
from reticent._sources.primitives import ON_DUCKDB, Primitives
from reticent._sources.scans import TOTAL_LABELS
from reticent._sources.settings import QUIET, ReadOptions
from reticent._sources.spellings import among
from reticent._sources.zones import local_zone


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
    reading: ReadOptions = QUIET
    numeric: str = "FALSE"
    """SQL for whether it is a stored number that has been written as text."""
    spreadsheet: bool = False
    zone: str | None = None
    """The time zone that its column is stored with."""
    delimiter: str | None = None
    engine: Primitives = ON_DUCKDB
    """Values are read on any engine, and faults on DuckDB alone."""

    @property
    def is_text(self) -> bool:
        return self.stored in cells.TEXTS

    @property
    def text(self) -> str:
        return (
            self.sql if self.stored == "varchar" else cells.text(self.sql, self.stored, self.engine)
        )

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

    def narrowed(self, value: str, sql: Primitives = ON_DUCKDB) -> str:
        """A last step that uses the value several times, and so is best given it by name."""
        return value

    def fault(self, cell: Cell, value: str) -> str | None:
        """SQL for a cell's `Fault` or NULL, given its value. None if there can be no fault."""
        return None


@dataclass(frozen=True)
class Plain(ColumnReader):
    """Any other reader, on DuckDB alone."""

    read: Callable[[str, str], str]

    def value(self, cell: Cell) -> str:
        return self.read(cell.sql, cell.stored)


@dataclass(frozen=True)
class Tiers(ColumnReader):
    """A reader of ranks, of which a negative one is no tier."""

    read: Callable[[str, str, Primitives], str]

    def value(self, cell: Cell) -> str:
        return self.read(cell.sql, cell.stored, cell.engine)

    def fault(self, cell: Cell, value: str) -> str:
        return f"CASE WHEN {value} < 0 THEN {Fault.NO_TIER} END"


_TIDY_ID = r"[A-Za-z][!-/:-?A-~]*[0-9@][!-~]*|[0-9]+[-_@A-Za-z][-_@.0-9A-Za-z]*"
"""`identity` leaves it as it is, unless it is a UUID. It has a digit or an @, which no word for
nobody has."""
_PADDING = r"[\s\p{Z}\x{FEFF}]*"
EXPONENT = rf"{_PADDING}[-+]?\d+([.,]\d+[eE][-+]?|[eE]\+)\d+{_PADDING}"
"""A long id as spreadsheets and Java show it, 1.23457E+15, which could pass for a new person."""
EITHER_ID = rf"{_PADDING}[-+]?[1-9]\d{{0,2}},000{_PADDING}"
"""7,000 could be person 7 or person 7000."""
_R_FORMS = (
    r"e\+(0[5-9]|1[0-4])",
    *(
        rf"[.,]\d{{{digits - 2}}}[1-9]e\+({'|'.join(f'{e:02}' for e in range(digits + 5, 15))})"
        for digits in range(2, 6)
    ),
)
R_ID = rf"{_PADDING}(-?[1-9](?:{'|'.join(_R_FORMS)})){_PADDING}"
"""A round id as R writes it, 1e+05: exactly, and only where that is shorter than its digits.
Six digits could be what %g leaves of a longer id, as could 1.5e+06, which R writes in full."""


def _fits(cell: Cell, pattern: str) -> str:
    return cell.engine.fits(cell.text, pattern)


def _is_long_float(cell: Cell) -> str:
    size = f"COALESCE(abs(TRY_CAST({cell.text} AS DOUBLE)), 0)"
    rounded = f"{cell.engine.finds(cell.text, '[.eE]')} AND {size} >= {2**53}"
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
        sql, text = cell.engine, cell.text
        if not cell.is_text:
            keep = self.as_stored and cell.stored in INTEGERS
            return cell.sql if keep else identity(cell.sql, cell.stored, sql)
        words = [word for word in cell.reading.missing if not is_code(word)]

        def unless_nobody(id: str) -> str:
            nobody = f"{sql.among(id, words)} OR {sql.among(sql.lower(id), TOTAL_LABELS)}"
            return f"CASE WHEN NOT ({nobody}) THEN {id} END"

        other = sql.named(identity(text, "varchar", sql), unless_nobody)
        short = spellings.with_point(sql.part(text, R_ID, 1))
        return (
            f"CASE WHEN {self.skipped} OR {_is_long_float(cell)} THEN NULL "
            # What `identity` gives for common ids, many times quicker.
            f"WHEN {_fits(cell, '[1-9][0-9]*')} THEN {text} "
            f"WHEN bit_length({text}) = {8 * 36} AND {_fits(cell, cells.UUID)} THEN lower({text}) "
            f"WHEN {_fits(cell, _TIDY_ID)} THEN {text} "
            f"WHEN {_fits(cell, '0+[1-9][0-9]*')} THEN trim(LEADING '0' FROM {text}) "
            f"WHEN NOT {_fits(cell, f'{EXPONENT}|{EITHER_ID}')} THEN {other} "
            f"WHEN {_fits(cell, R_ID)} THEN CAST(TRY_CAST({short} AS BIGINT) AS STRING) END"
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
        if cell.stored == "interval":  # it does not say in which unit it is wanted
            return f"CAST(NULL AS {'DOUBLE' if self._is_numeric else self.type})"
        if self.type == "date" or self.type == "timestamp":
            read = _moment(cell, self.type)
        elif cell.is_text:
            read = _number(cell) if self._is_numeric else _boolean(cell)
        elif self._is_numeric:
            return _unless_coded(cell, cells.number(cell.sql, cell.stored, cell.engine))
        else:
            return _unless_coded(cell, cell.sql if cell.stored == "boolean" else _one_or_zero(cell))
        return _unless_coded(cell, f"CASE WHEN {cell.sql} IS NOT NULL THEN {read} END")

    def narrowed(self, value: str, sql: Primitives = ON_DUCKDB) -> str:
        if self.type in {"date", "timestamp"}:
            return cells.in_calendar(value, self.type, sql)
        if not self._is_numeric:
            return value
        whole = f" AND {sql.is_whole(value)}" if self.type == "integer" else ""
        return f"CASE WHEN NOT isnan({value}){whole} THEN {value} END"

    def fault(self, cell: Cell, value: str) -> str | None:
        if self.type == "text" or (self._is_numeric and cell.stored in INTEGERS):
            return None
        if (self.type, cell.stored) in {("number", "double"), ("boolean", "boolean")}:
            return None
        why = doubt = ""
        if self._is_numeric and cell.is_text:
            why, doubt = _why_no_number(cell), _doubt_of_number(cell, value)
        elif self.type in {"date", "timestamp"}:
            why = _why_no_date(cell)
        return (
            f"CASE WHEN {value} IS NULL THEN CASE WHEN {cell.sql} IS NULL THEN NULL "
            f"WHEN {cell.is_marked_missing} OR {spellings.says_no_value(cell.text)} "
            f"OR {_is_coded(cell)} THEN NULL {why} ELSE {Fault.UNREADABLE} END {doubt} END"
        )

    @property
    def _is_numeric(self) -> bool:
        return self.type in {"number", "integer"}


def _why_no_number(cell: Cell) -> str:
    """Branches of a CASE, as in the next two functions."""
    text, why = cell.text, ""
    if cell.reading.percent is None:
        why += f"WHEN {spellings.is_percent(text)} THEN {Fault.EITHER_PERCENT} "
    if cell.reading.decimal is None:
        either = f"NOT {cell.numeric} AND {spellings.has_two_readings(text)}"
        why += f"WHEN {either} THEN {Fault.EITHER_NUMBER}"
    return why


def _doubt_of_number(cell: Cell, value: str) -> str:
    """What a number that has been read says of its column's decimal mark."""
    if cell.reading.decimal is not None:
        return ""
    text, scale = cell.text, 10**5 if cell.reading.percent == "fraction" else 1000
    bare = _fits(cell, spellings.THOUSANDS_OR_DECIMALS % "[.]")
    either = rf"regexp_matches({text}, '^[^\d.]*[1-9]\d{{0,2}}\.\d{{3}}[^\d.]*$')"
    # As in countries that write thousands with a point. $1.234 is a price with three decimals.
    money = rf"regexp_matches({text}, '\x{{20AC}}|\d.*[$\x{{A3}}\x{{A5}}]')"
    otherwise = f"WHEN regexp_matches({text}, '[.].*[.]') THEN {Fault.COMMA_SEEN}"
    shown = ""
    if cell.delimiter == ";":  # the only place where it matters, and it marks most cells
        shown = f"WHEN contains({text}, '.') THEN {Fault.POINT_SEEN}"
    return (
        f"WHEN contains({text}, ',') THEN CASE WHEN regexp_matches({text}, '^[^,]*,[^.,]*$') "
        f"THEN {Fault.COMMA_SEEN} {shown} END "
        # Cheap tests first, which most plain numbers fail.
        f"WHEN floor({value} * {scale} + 0.5) / {scale} = {value} AND {text} LIKE '%.___%' "
        f"AND NOT {cell.numeric} THEN CASE WHEN {bare} THEN {Fault.POINT_ASSUMED} "
        f"WHEN {either} THEN "
        f"CASE WHEN {money} THEN {Fault.POINT_IN_MONEY} ELSE {Fault.POINT_ASSUMED} END "
        f"{otherwise} {shown} END {shown}"
    )


def _why_no_date(cell: Cell) -> str:
    reading, why = cell.reading, ""
    if cell.is_text and (reading.dates is None or reading.counts_dates):
        why += f"WHEN {spellings.has_two_orders(cell.text)} THEN {Fault.EITHER_DATE} "
    if reading.dates is None and (cell.is_text or cell.stored in cells.NUMBERS):
        # Only counts that give a likely year: 0, 2024 or 99999 is a stray cell like any other.
        count = moments.count(cell.sql, cell.stored)
        why += (
            f"WHEN {count} BETWEEN 10000 AND 73050 THEN {Fault.SERIAL_DATE} "
            f"WHEN abs({count}) BETWEEN 1e8 AND 1e13 THEN {Fault.UNIX_TIME}"
        )
    return why


def tidy_text(cell: Cell) -> str:
    """Without the space around it and with its accents composed. A missing value is NULL."""
    sql, missing = cell.engine, ("", *cell.reading.missing)

    def unless_missing(tidy: str) -> str:
        return f"CASE WHEN NOT {sql.among(tidy, missing)} THEN {tidy} END"

    def read(text: str) -> str:
        ends_are_solid, trimmed = sql.fits(text, "(?s)[!-~](.*[!-~])?"), label(text, "varchar", sql)
        tidy = sql.composed(f"CASE WHEN {ends_are_solid} THEN {text} ELSE {trimmed} END")
        given = " AND ".join(f"{text} <> {sql.literal(word)}" for word in missing)
        return (
            f"CASE WHEN {sql.is_tidy(text)} THEN CASE WHEN {given} THEN {text} END "
            f"ELSE {sql.shared(tidy, unless_missing)} END"
        )

    return sql.shared(cell.text, read)


def is_code(word: str) -> bool:
    return any(each.isdigit() or each == "@" for each in word)


def _is_coded(cell: Cell) -> str:
    """Whether it is a code for a missing value, such as -99."""
    codes = [word.lower() for word in cell.reading.missing if is_code(word)]
    return cell.engine.among(cells.folded(cell.text, cell.engine), codes) if codes else "FALSE"


def _unless_coded(cell: Cell, value: str) -> str:
    coded = _is_coded(cell)
    return value if coded == "FALSE" else f"CASE WHEN NOT {coded} THEN {value} END"


def _number(cell: Cell) -> str:
    """The first of these ways that gives a value, from the quickest. NaN is left to `narrowed`."""
    sql, text, decimal = cell.engine, cell.text, cell.reading.decimal
    ways = [sql.double(text)]
    if decimal == ",":
        ways = [f"CASE WHEN {cell.numeric} OR NOT contains({text}, '.') THEN {ways[0]} END"]
    if decimal != ".":
        form = r"-?\d+,\d+" if decimal else r"-?\d+,(\d\d?|\d{4,})"
        ways.append(f"CASE WHEN {_fits(cell, form)} THEN {spellings.with_point(text)} END")
    has_digit = sql.finds(text, r"\p{Nd}")
    ways.append(
        f"CASE WHEN {has_digit} THEN {spellings.written_number(text, cell.reading, sql)} "
        f"ELSE {cells.truth(sql.trimmed(text), sql)} END"
    )
    return f"COALESCE({', '.join(ways)})"


def _boolean(cell: Cell) -> str:
    written = spellings.written_boolean(cell.text, cell.engine)
    return f"COALESCE({cell.engine.usual_boolean(cell.text)}, {_one_or_zero(cell)}, {written})"


def _one_or_zero(cell: Cell) -> str:
    number = cells.numeral(cell.sql, cell.stored, cell.engine)
    return f"CASE {number} WHEN 1 THEN TRUE WHEN 0 THEN FALSE END"


def _moment(cell: Cell, kind: moments.Kind) -> str:
    sql = cell.engine
    if cell.stored == "date":
        return f"CAST({cells.in_calendar(cell.sql, 'date', sql)} AS {sql.types[kind]})"
    zone = local_zone(cell.reading.timezone, cell.zone)
    if not cell.stored.startswith("timestamp"):
        return moments.of_other(cell.sql, cell.stored, kind, cell.reading, zone, sql)
    is_instant = cell.zone or cell.stored in {"timestamp with time zone", "timestamptz_ns"}
    return moments.of_timestamp(cell.sql, cell.stored, kind, zone if is_instant else None, sql)
