"""DuckDB SQL that reads one stored cell as a declared type: a value or NULL, never an error."""

from collections.abc import Callable
from datetime import date, datetime
from typing import Literal

ValueType = Literal["number", "integer", "text", "date", "timestamp", "boolean"]
Value = float | str | date | bool
Reader = Callable[[str, str], str]
"""From a cell's SQL and the id of its stored DuckDB type, to the SQL of its value."""

INTEGERS = frozenset(
    sign + size
    for sign in ("", "u")
    for size in ("tinyint", "smallint", "integer", "bigint", "hugeint")
)
_FLOATS = frozenset({"float", "double"})
NUMBERS = INTEGERS | _FLOATS | {"decimal"}
_PLAIN_ID = "[1-9A-Za-z][-_0-9A-Za-z]*"  # needs no tidying, which is slow
UUID = "(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
SPACE = " \t\r\n\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
"""Unicode's separators, tabs, line breaks and the byte order mark."""
GROUPED_ID = (
    r"[-+]?[1-9]\d{0,2}((,\d\d)*(,\d\d\d)+|([\p{Z}\x27\x{2019}]\d\d\d)+|(\.\d\d\d){2,})([.,]00?)?"
)
"""A whole number with thousands. One point alone is a decimal point, as in a number."""
GROUPING = r"[.,]00?$|[,.\p{Z}\x27\x{2019}]"
WHOLE_ID = r"^(?:\+|(-))?0*(0|[1-9]\d*)(\.0*|,00?)?$"


def literal(value: Value) -> str:
    """A constant. Text goes as hexadecimal, so that none of a user's characters is ever parsed."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return f"decode(unhex('{value.encode().hex()}'))"
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value.isoformat(' ')}'"
    if isinstance(value, date):
        return f"DATE '{value.isoformat()}'"
    return f"CAST('{float(value)!r}' AS DOUBLE)"


def text(cell: str, stored: str) -> str:
    """Whole numbers lose their ".0", so that 7 reads the same from any numeric type."""
    plain = f"TRY_CAST({cell} AS VARCHAR)"
    if stored in _FLOATS:
        return (
            f"CASE WHEN isnan({cell}) THEN NULL WHEN {cell} = trunc({cell}) AND abs({cell}) < 1e18 "
            f"THEN CAST(TRY_CAST({cell} AS BIGINT) AS VARCHAR) ELSE {plain} END"
        )
    if stored == "blob":
        return f"COALESCE(TRY(decode({cell})), {_in_hex(cell)})"
    if stored == "decimal":
        # A type with no digit before the point writes zero as .000.
        short = rf"regexp_replace({plain}, '\.0+$|(\.\d*[1-9])0+$', '\1')"
        return f"CASE {short} WHEN '' THEN '0' ELSE {short} END"
    return plain


def _in_hex(cell: str) -> str:
    """Bytes that are not text, in a form that no tidying changes."""
    return rf"'\x' || lower(hex({cell}))"


def label(cell: str, stored: str) -> str:
    """Text without the space around it. A blank is NULL."""
    return f"NULLIF(trim({text(cell, stored)}, {literal(SPACE)}), '')"


def identity(cell: str, stored: str) -> str:
    """A person's id as text. 7, +7.0, 007 and " 7" agree: a person split in two is not protected.

    Balances are stored under a hash of this text, so an id must read the same in every release.
    """
    if stored in INTEGERS:
        return text(cell, stored)
    plain = text(cell, stored)
    if stored in _FLOATS:  # a float this large is a rounded id, which could pass for a new person
        return f"CASE WHEN abs({cell}) < {2**53 if stored == 'double' else 2**24} THEN {plain} END"

    def respelt(tidy: str) -> str:
        digits = (
            f"CASE WHEN regexp_full_match({tidy}, '{GROUPED_ID}') "
            f"THEN regexp_replace({tidy}, '{GROUPING}', '', 'g') ELSE {tidy} END"
        )
        return (
            f"CASE WHEN regexp_full_match({tidy}, '{UUID}') THEN lower({tidy}) "
            rf"ELSE regexp_replace({digits}, '{WHOLE_ID}', '\1\2') END"
        )

    return (
        f"CASE WHEN strlen({plain}) < 36 AND regexp_full_match({plain}, '{_PLAIN_ID}') THEN "
        f"{plain} WHEN contains({plain}, chr(0)) THEN {_in_hex(plain)} "  # such as a packed integer
        f"ELSE {named(f'nfc_normalize({label(cell, stored)})', respelt, 'tidy')} END"
    )


def folded(words: str) -> str:
    """Text as keys and tier names are compared: case, spacing, accents' form and ".0" aside."""
    spaced = rf"trim(regexp_replace({words}, '[\s\p{{Z}}\x00\x{{FEFF}}]+', ' ', 'g'))"
    return rf"regexp_replace(lower(nfc_normalize({spaced})), '^(-?\d+)[.,]00?$', '\1')"


def named(value: str, use: Callable[[str], str], name: str = "v") -> str:
    """SQL that names a value, to use it several times. It is slow: keep it for odd cells."""
    return f"list_transform([{value}], lambda {name}: {use(name)})[1]"


def numeral(cell: str, stored: str) -> str:
    """A number, with NaN as NULL. Infinities are kept, to be clamped later."""
    # Other types go through their text, where a 32-bit 0.7 is still 0.7.
    direct = stored in INTEGERS or stored == "double"
    value = f"TRY_CAST({cell if direct else text(cell, stored)} AS DOUBLE)"
    return value if stored in INTEGERS else f"CASE WHEN NOT isnan({value}) THEN {value} END"


def number(cell: str, stored: str) -> str:
    """A numeral, or true and false as 1 and 0."""
    if stored in INTEGERS or stored in _FLOATS:
        return numeral(cell, stored)
    truth = f"CASE lower({text(cell, stored)}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    return f"COALESCE({numeral(cell, stored)}, {truth})"


def integer(cell: str, stored: str) -> str:
    value = number(cell, stored)
    return value if stored in INTEGERS else f"CASE WHEN {value} = trunc({value}) THEN {value} END"


def boolean(cell: str, stored: str) -> str:
    if stored == "boolean":
        return cell
    return (
        f"COALESCE(CASE {numeral(cell, stored)} WHEN 1 THEN TRUE WHEN 0 THEN FALSE END, "
        f"TRY_CAST({label(cell, stored)} AS BOOLEAN))"
    )


def day(cell: str, stored: str) -> str:
    """A date from year 1 to 9999. Text must start with its year: 01/02/03 could be anything."""
    if stored == "date" or stored.startswith("timestamp"):
        value = f"TRY(CAST({cell} AS DATE))"
    else:
        written = text(cell, stored)
        value = (
            rf"CASE WHEN regexp_matches({written}, '^\s*\d{{4}}\D') "
            f"THEN TRY(CAST({written} AS DATE)) END"
        )
    return f"CASE WHEN {value} BETWEEN {literal(date.min)} AND {literal(date.max)} THEN {value} END"


READERS: dict[ValueType, Reader] = {
    "number": number,
    "integer": integer,
    "text": text,
    "date": day,
    "boolean": boolean,
}
