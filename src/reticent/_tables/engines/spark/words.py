"""Spark SQL for text, giving what DuckDB's functions give. Patterns are written as for DuckDB."""

import re
from collections.abc import Callable, Iterable
from datetime import date, datetime
from itertools import count

from reticent._sources import Value

_serial = count()


def literal(value: Value) -> str:
    """A constant. Text goes as hexadecimal, so that none of a user's characters is ever parsed."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return f"CAST(X'{value.encode().hex()}' AS STRING)"
    if isinstance(value, datetime):
        return f"TIMESTAMP_NTZ '{value.isoformat(' ')}'"
    if isinstance(value, date):
        return f"DATE '{value.isoformat()}'"
    return f"CAST('{float(value)!r}' AS DOUBLE)"


def named(value: str, use: Callable[[str], str]) -> str:
    """SQL that names a value, to use it several times. It is slow: keep it for odd cells."""
    name = f"x{next(_serial)}"
    return f"transform(array({value}), {name} -> {use(name)})[0]"


def among(value: str, options: Iterable[str]) -> str:
    listed = ", ".join(map(literal, options))
    return f"({value} IN ({listed}))" if listed else "FALSE"


def _java(pattern: str) -> str:
    """Java takes more characters for spaces and for line ends than DuckDB does."""
    return literal("(?d)" + pattern.replace(r"\s", r"[\t\n\f\r ]"))


def finds(value: str, pattern: str) -> str:
    return f"regexp_like({value}, {_java(pattern)})"


def fits(value: str, pattern: str) -> str:
    """Whether all of the value matches.

    A repeated group must have one length, or a long cell would overflow Java's stack.
    """
    return finds(value, rf"\A(?:{pattern})\z")


def part(value: str, pattern: str, group: int) -> str:
    return f"regexp_extract({value}, {_java(pattern)}, {group})"


def replaced(value: str, pattern: str, put: str, *, once: bool = False) -> str:
    put = re.sub(r"\\(\d)", r"$\1", put)
    if once:
        pattern, put = f"(?:{pattern})(?<rest>(?s:.*))", put + "${rest}"
    return f"regexp_replace({value}, {_java(pattern)}, {literal(put)})"


def lower(value: str) -> str:
    """Letter by letter. Spark alone makes two characters of a dotted I, and has a final sigma."""
    odd = "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}\N{GREEK CAPITAL LETTER SIGMA}"
    plain = "i\N{GREEK SMALL LETTER SIGMA}"
    return f"lower(translate({value}, {literal(odd)}, {literal(plain)}))"


def composed(value: str) -> str:
    """In Unicode's NFC. Spark SQL has no function for it, but can call the ICU that it ships."""
    normalized = f"reflect('com.ibm.icu.text.Normalizer', 'compose', {value}, FALSE)"
    return f"CASE WHEN octet_length({value}) > length({value}) THEN {normalized} ELSE {value} END"
