"""Spark's spelling of the primitives over which `_sources` says how a cell is read.

A cell is stored as an "integer", "decimal", "float", "double", "boolean", "varchar" or "date", or
as a "timestamp", which is its microseconds since 1970. Our session's zone is UTC, so a cast between
Spark's two kinds of timestamp moves nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from reticent._sources import cells
from reticent._sources.moments import DAY
from reticent._sources.primitives import Primitives, Use, in_hex
from reticent._tables.engines.dialect import LONG_SQL
from reticent._tables.engines.spark import words
from reticent._tables.engines.spark.words import fits, literal, part, replaced

_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_PADDING = r"[\s\x0B]*"
_NUMERAL = r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity)"
_CLOCK = (
    r"(([01]?\d|2[0-3]):[0-5]?\d(:[0-5]?\d(\.\d*)?)?|24:00(:00)?)"
    r"(Z|[-+]\d\d(:?\d\d)?| [-+:/\w]+)?"
)
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip


class SparkPrimitives(Primitives):
    types: Mapping[str, str] = {"date": "DATE", "timestamp": "TIMESTAMP_NTZ"}
    literal = staticmethod(literal)
    among = staticmethod(words.among)
    finds = staticmethod(words.finds)
    fits = staticmethod(fits)
    part = staticmethod(part)
    replaced = staticmethod(replaced)
    lower = staticmethod(words.lower)

    def named(self, value: str, use: Use, name: str = "v") -> str:
        return words.named(value, use)

    def shared(self, value: str, use: Use) -> str:
        return self.named(value, use) if len(value) >= LONG_SQL else use(value)

    def chosen(self, options: Sequence[str], results: Sequence[int], value: str) -> str:
        place = f"CAST(array_position(array({', '.join(options)}), {value}) AS INT)"
        return f"get(array({', '.join(map(str, results))}), {place} - 1)"

    def written(self, cell: str, stored: str) -> str:
        if stored == "timestamp":  # only a code in `missing` would ask, and such codes are refused
            return "''"
        if stored in {"float", "double"}:
            return shortest(cell, stored)
        return cell if stored == "varchar" else f"TRY_CAST({cell} AS STRING)"

    def parts(
        self, text: str, pattern: str, names: Sequence[str], use: Callable[[Mapping[str, str]], str]
    ) -> str:
        return self.named(
            text, lambda x: use({name: part(x, pattern, at) for at, name in enumerate(names, 1)})
        )

    def trimmed(self, text: str, characters: str | None = None) -> str:
        return f"btrim({text}, {literal(characters or _SPACES)})"

    def is_tidy(self, text: str) -> str:
        return fits(text, "[!-~]([ -~]*[!-~])?")

    def composed(self, text: str) -> str:
        def read(x: str) -> str:
            ended = words.composed(f"substring_index({x}, chr(0), 1)")
            return f"IF(octet_length({x}) > length({x}), {ended}, {x})"

        return self.shared(text, read)

    def is_whole(self, number: str) -> str:
        return f"{number} = rint({number})"

    def double(self, text: str) -> str:
        # Java would also take 1d and 0x1p3, and would not take 1_000.
        bare = replaced(text, rf"\A{_PADDING}\+?(?!\+)|(?<=\d)_(?=\d)", "")
        return (
            f"CASE WHEN {fits(text, f'-?({_NUMERAL})')} THEN TRY_CAST({text} AS DOUBLE) "
            f"WHEN {fits(bare, f'-?({_NUMERAL}){_PADDING}')} THEN TRY_CAST({bare} AS DOUBLE) END"
        )

    def usual_boolean(self, text: str) -> str:
        return f"CASE {text} WHEN 'true' THEN TRUE WHEN 'false' THEN FALSE END"

    def micros(self, value: str, kind: str) -> str:
        if kind == "varchar":
            return f"unix_micros(TRY_CAST({value} AS TIMESTAMP))"
        return f"unix_date({value}) * {DAY}" if kind == "date" else value

    def timestamp(self, micros: str, zone: str | None = None) -> str:
        time = f"CAST(timestamp_micros({micros}) AS TIMESTAMP_NTZ)"
        return time if zone is None else f"convert_timezone('UTC', '{zone}', {time})"

    def slashed_date(self, text: str, *, day_first: bool) -> str:
        iso = replaced(text, r"(\d+)/(\d+)/(\d+)", r"\3-\2-\1" if day_first else r"\3-\1-\2")
        return f"TRY_CAST({iso} AS DATE)"

    def worded_date(self, text: str) -> str:
        gap = r"[ \x0B]"
        form = rf"{gap}*((\d\d?{gap}+[a-z]+|[a-z]+{gap}+\d\d?){gap}+|\d\d?[a-z]{{3}})\d{{4}}"
        names = ", ".join(map(literal, [*_MONTHS, *(month[:3] for month in _MONTHS)]))
        month = f"(array_position(array({names}), {part(text, '[a-z]+', 0)}) - 1) % 12 + 1"
        iso = f"concat_ws('-', right({text}, 4), string({month}), {part(text, '[0-9]+', 0)})"
        return f"CASE WHEN {fits(text, form)} THEN TRY_CAST({iso} AS DATE) END"


ON_SPARK = SparkPrimitives()


def shortest(cell: str, stored: str = "double") -> str:
    """A float as DuckDB and Python write it: 5.0, 0.0001, 1e-05, 1e+16."""
    digits = f"CAST({cell} AS STRING)"
    # Java 17 writes some large floats with needless digits: 2e23 as 1.9999999999999998E23.
    places = (0, 14, 15) if stored == "double" else (5, 6, 7)
    tries = (f"format_string('%.{n}e', {cell})" for n in places)
    exact = " ".join(f"WHEN TRY_CAST({each} AS {stored}) = {cell} THEN {each}" for each in tries)
    exponent = f"CASE {exact} ELSE lower({digits}) END"
    for pattern, put in (r"\.?0*e", "e"), (r"e(\d)", r"e+\1"), (r"(?<=[-+])(?=\d$)", "0"):
        exponent = replaced(exponent, pattern, put)
    plain = f"TRY_CAST(TRY_CAST({digits} AS DECIMAL(38, 22)) AS STRING)"
    return (
        f"CASE WHEN abs({cell}) = {literal(float('inf'))} THEN lower(replace({digits}, 'inity')) "
        f"WHEN {cell} = 0 OR abs(TRY_CAST({digits} AS DOUBLE)) >= 1e-4 AND abs({cell}) < 1e16 "
        f"THEN {replaced(plain, '(?<=[0-9])0+$', '')} ELSE {exponent} END"
    )


def from_bytes(cell: str) -> str:
    """Bytes, or text that may be invalid, as the text that they spell if there is any."""
    return f"COALESCE(try_validate_utf8(CAST({cell} AS STRING)), {in_hex(cell)})"


# For a query's casts


def day(text: str) -> str:
    """A date from year 1 to 9999. Text must start with its year: 01/02/03 could be anything."""
    form = rf"\s*(\d{{4}})([-/\\ ])(\d\d?)\2(\d\d?)([ T]\s*{_CLOCK})?\s*"
    iso = replaced(text, rf"\A{form}\z", r"\1-\3-\4")
    parsed = f"CASE WHEN {fits(text, form)} THEN TRY_CAST({iso} AS DATE) END"
    return cells.in_calendar(parsed, "date", ON_SPARK)


numeral = partial(cells.numeral, sql=ON_SPARK)
