"""SQL that reads one stored cell as a declared type: a value or NULL, never an error."""

from collections.abc import Callable
from datetime import date, datetime
from typing import Literal

from reticent._sources.primitives import ON_DUCKDB, Primitives, in_hex

ValueType = Literal["number", "integer", "text", "date", "timestamp", "boolean"]
Reader = Callable[[str, str], str]
"""From a cell's SQL and the id of its stored DuckDB type, to the SQL of its value."""

INTEGERS = frozenset(
    sign + size
    for sign in ("", "u")
    for size in ("tinyint", "smallint", "integer", "bigint", "hugeint")
)
_FLOATS = frozenset({"float", "double"})
NUMBERS = INTEGERS | _FLOATS | {"decimal"}
TEXTS = frozenset({"varchar", "enum", "blob"})
_PLAIN_ID = "[1-9A-Za-z][-_0-9A-Za-z]*"  # needs no tidying, which is slow
UUID = "(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
SPACE = " \t\r\n\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
"""Unicode's separators, tabs, line breaks and the byte order mark."""
_GROUPED_ID = (
    r"[-+]?[1-9]\d{0,2}((,\d\d)*(,\d\d\d)+|([\p{Z}\x27\x{2019}]\d\d\d)+|(\.\d\d\d){2,})([.,]00?)?"
)
"""A whole number with thousands. One point alone is a decimal point, as in a number."""
_GROUPING = r"[.,]00?$|[,.\p{Z}\x27\x{2019}]"
_WHOLE_ID = r"^(?:\+|(-))?0*(0|[1-9]\d*)(\.0*|,00?)?$"

named = ON_DUCKDB.named


def text(cell: str, stored: str, sql: Primitives = ON_DUCKDB) -> str:
    """Whole numbers lose their ".0", so that 7 reads the same from any numeric type."""
    plain = sql.written(cell, stored)
    if stored in _FLOATS:
        return (
            f"CASE WHEN isnan({cell}) THEN NULL WHEN {sql.is_whole(cell)} AND abs({cell}) < 1e18 "
            f"THEN CAST(TRY_CAST({cell} AS BIGINT) AS STRING) ELSE {plain} END"
        )
    if stored == "decimal":
        # A type with no digit before the point writes zero as .000.
        short = sql.replaced(plain, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
        return f"CASE {short} WHEN '' THEN '0' ELSE {short} END"
    return plain


def label(cell: str, stored: str, sql: Primitives = ON_DUCKDB) -> str:
    """Text without the space around it. A blank is NULL."""
    trimmed = sql.trimmed(text(cell, stored, sql), SPACE)
    return f"CASE WHEN {trimmed} <> '' THEN {trimmed} END"


def identity(cell: str, stored: str, sql: Primitives = ON_DUCKDB) -> str:
    """A person's id as text. 7, +7.0, 007 and " 7" agree: a person split in two is not protected.

    Balances are stored under a hash of this text, so an id must read the same in every release.
    """
    plain = text(cell, stored, sql)
    if stored in INTEGERS:
        return plain
    if stored in _FLOATS:  # a float this large is a rounded id, which could pass for a new person
        return f"CASE WHEN abs({cell}) < {2**53 if stored == 'double' else 2**24} THEN {plain} END"

    def respelt(tidy: str) -> str:
        digits = sql.replaced(tidy, _GROUPING, "")
        digits = f"CASE WHEN {sql.fits(tidy, _GROUPED_ID)} THEN {digits} ELSE {tidy} END"
        whole = sql.replaced(digits, _WHOLE_ID, r"\1\2")
        return f"CASE WHEN {sql.fits(tidy, UUID)} THEN lower({tidy}) ELSE {whole} END"

    return (
        f"CASE WHEN length({plain}) < 36 AND {sql.fits(plain, _PLAIN_ID)} THEN {plain} "
        f"WHEN contains({plain}, chr(0)) THEN {in_hex(plain)} "  # such as a packed integer
        f"ELSE {sql.named(sql.composed(label(cell, stored, sql)), respelt, 'tidy')} END"
    )


def folded(words: str, sql: Primitives = ON_DUCKDB) -> str:
    """Text as keys and tier names are compared: case, spacing, accents' form and ".0" aside."""
    spaced = sql.replaced(words, r"[\s\p{Z}\x00\x{FEFF}]+", " ")
    return sql.replaced(sql.lower(sql.composed(f"trim({spaced})")), r"^(-?\d+)[.,]00?$", r"\1")


def numeral(cell: str, stored: str, sql: Primitives = ON_DUCKDB) -> str:
    """A number, with NaN as NULL. Infinities are kept, to be clamped later."""
    if stored in INTEGERS:
        return f"TRY_CAST({cell} AS DOUBLE)"
    if stored != "double" and stored not in TEXTS:  # by its text, a 32-bit 0.7 is still 0.7
        written = sql.written(cell, stored) if stored == "decimal" else text(cell, stored, sql)
        return f"TRY_CAST({written} AS DOUBLE)"
    value = cell if stored == "double" else sql.double(text(cell, stored, sql))
    return sql.shared(value, lambda x: f"CASE WHEN NOT isnan({x}) THEN {x} END")


def number(cell: str, stored: str, sql: Primitives = ON_DUCKDB) -> str:
    """A numeral, or true and false as 1 and 0."""
    value = numeral(cell, stored, sql)
    return (
        value if stored in NUMBERS else f"COALESCE({value}, {truth(text(cell, stored, sql), sql)})"
    )


def truth(words: str, sql: Primitives) -> str:
    return f"CASE {sql.lower(words)} WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"


def in_calendar(value: str, kind: str, sql: Primitives = ON_DUCKDB) -> str:
    """A "date" or a "timestamp", if it is from year 1 to 9999."""
    span = date if kind == "date" else datetime
    first, last = sql.literal(span.min), sql.literal(span.max)
    return f"CASE WHEN {value} BETWEEN {first} AND {last} THEN {value} END"


READERS: dict[ValueType, Reader] = {"number": number, "text": text, "date": in_calendar}
