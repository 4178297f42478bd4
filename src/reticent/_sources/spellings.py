"""Numbers, dates and booleans as people write them, each read from its own text alone.

A spelling with two readings is NULL until the policy says which is meant. Guessing from the other
cells would let one person's row change how everyone's is read.
"""

from reticent._sources.cells import named
from reticent._sources.primitives import ON_DUCKDB, Primitives, literal
from reticent._sources.settings import ReadOptions

_NO_VALUE = (
    "", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "?", "na", "n/a", "n.a.", "#n/a",
    "<na>", "nan", "-nan", "nat", "null", "#null!", "none", "nil", "missing", "\\n",
)  # fmt: skip
TRUE_WORDS = ("true", "t", "yes", "y", "on", "wahr", "vrai", "verdadero", "ja", "oui", "sí")
FALSE_WORDS = ("false", "f", "no", "n", "off", "falsch", "faux", "falso", "nein", "non")

NARROW = "0123456789+-.,-"
WIDE = "".join(chr(ord(each) + 0xFEE0) for each in NARROW[:-1]) + "\N{MINUS SIGN}"
"""As East Asian keyboards and typesetters write the characters of a number."""
THOUSANDS_OR_DECIMALS = r"[-+]?[1-9]\d{0,2}%s\d{3}"
_SIGN = r" ?[$\x{20AC}\x{A3}\x{A5}] ?"
CURRENCY = rf"^([-+(]*){_SIGN}|{_SIGN}([-)]?)$"
"""Only at an end: 12€50 is not 1250."""
TIME = r"(?:[ t,]+\d{1,2}[:.]\d\d.*)?"
NUMERIC_DATE = rf"^(\d{{1,2}})[-/.] ?(\d{{1,2}})[-/.] ?(\d{{4}}){TIME}$"
PERCENT = "_?%$"
"""At the end of a bare number."""


def plain(cell: str, sql: Primitives = ON_DUCKDB) -> str:
    """In lower case, with single spaces, and none at the ends."""
    spaced = sql.replaced(cell, r"[\s\p{Z}\x00]+", " ")
    return sql.lower(f"trim({spaced})")


def _bare(cell: str, sql: Primitives = ON_DUCKDB) -> str:
    """A number without its currency sign, with a plain minus in front and _ for spacing."""
    value = f"translate({plain(cell, sql)}, {sql.literal(WIDE)}, {sql.literal(NARROW)})"
    value = sql.replaced(value, CURRENCY, r"\1\2", once=True)
    value = sql.replaced(value, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")
    return sql.replaced(value, r"[ \x27\x{2019}]", "_")


def _with_mark(value: str, mark: str, exponent: str, sql: Primitives) -> str:
    """The number, if `mark` is the decimal mark and the other one or spacing groups thousands."""
    group = f"[{',' if mark == '.' else '.'}_]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({group}\d\d\d)+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    form = rf"[-+]?{whole}([{mark}]\d*)?(e[-+]?\d+)?"
    digits = f"replace({sql.replaced(value, group, '')}, ',', '.')"
    return f"CASE WHEN {sql.fits(value, form)} THEN TRY_CAST({digits} || {exponent} AS DOUBLE) END"


def written_number(cell: str, reading: ReadOptions, sql: Primitives) -> str:
    """A number with thousands, a decimal comma, an accountant's minus, a currency sign or, if the
    policy says what it means, a percent sign."""

    def read(value: str) -> str:
        exponent = "''"
        if reading.percent == "fraction":  # 1.1 / 100 is not the float nearest to 0.011
            exponent = f"CASE WHEN {value} LIKE '%!%' ESCAPE '!' THEN 'e-2' ELSE '' END"
        if reading.percent is not None:
            value = sql.replaced(value, PERCENT, "")
        if reading.decimal is not None:
            return _with_mark(value, reading.decimal, exponent, sql)
        either = ", ".join(_with_mark(value, mark, exponent, sql) for mark in ".,")
        in_doubt = sql.fits(value, THOUSANDS_OR_DECIMALS % ",")
        return f"CASE WHEN NOT {in_doubt} THEN COALESCE({either}) END"

    return sql.named(_bare(cell, sql), read)


def decimal_comma(cell: str, sql: Primitives) -> str:
    """A number such as 0,5. One that could have thousands, such as 1,000, is NULL."""
    fits, in_doubt = (
        sql.fits(sql.trimmed(cell), form) for form in (r"\d+,\d+", THOUSANDS_OR_DECIMALS % ",")
    )
    return f"CASE WHEN {fits} AND NOT {in_doubt} THEN {with_point(cell)} END"


def with_point(digits: str) -> str:
    """The number that digits spell, with either decimal mark."""
    return f"TRY_CAST(replace({digits}, ',', '.') AS DOUBLE)"


def written_boolean(cell: str, sql: Primitives) -> str:
    return sql.named(
        sql.composed(plain(cell, sql)),
        lambda word: (
            f"CASE WHEN {sql.among(word, TRUE_WORDS)} THEN TRUE "
            f"WHEN {sql.among(word, FALSE_WORDS)} OR {sql.fits(word, '0[.,]00?')} THEN FALSE "
            f"WHEN {sql.fits(word, '1[.,]00?')} THEN TRUE END"
        ),
    )


def written_date(cell: str, reading: ReadOptions, sql: Primitives) -> str:
    """A date that is not plain ISO. A time after it is dropped."""

    def read(value: str) -> str:
        words = sql.replaced(value, rf"(\d{{4}}){TIME}$", r"\1")
        words = sql.replaced(words, r"(\d)(st|nd|rd|th)\b|\b(sep)t\b", r"\1\3")
        return sql.shared(
            sql.replaced(words, "[-/., ]+", " "),
            lambda words: (
                f"CASE WHEN {sql.finds(words, '[a-z]{3}.*[0-9]{4}$')} "
                f"THEN {sql.worded_date(words)} ELSE {_in_digits(value, reading, sql)} END"
            ),
        )

    usual = sql.named(plain(cell, sql), read)
    if reading.date_pattern is None:
        return usual
    return f"COALESCE(CAST({by_pattern(cell, reading.date_pattern)} AS DATE), {usual})"


def _in_digits(value: str, reading: ReadOptions, sql: Primitives) -> str:
    def iso(pattern: str, order: str = r"\1-\2-\3") -> str:
        ordered = sql.replaced(value, pattern, order)
        return f"CASE WHEN {sql.finds(value, pattern)} THEN TRY_CAST({ordered} AS DATE) END"

    day_first, month_first = iso(NUMERIC_DATE, r"\3-\2-\1"), iso(NUMERIC_DATE, r"\3-\1-\2")
    numeric = {"day-first": day_first, "month-first": month_first}.get(
        reading.dates or "",
        f"CASE WHEN NOT {_either_order(value, sql)} THEN COALESCE({day_first}, {month_first}) END",
    )
    year_first = iso(rf"^(\d{{4}})[-/. ] ?(\d{{1,2}})[-/. ] ?(\d{{1,2}}){TIME}$")
    packed = iso(r"^(1[89]\d\d|2[01]\d\d)(\d\d)(\d\d)$")
    return f"COALESCE({year_first}, {packed}, {numeric})"


def _either_order(value: str, sql: Primitives = ON_DUCKDB) -> str:
    first, second = (f"TRY_CAST({sql.part(value, NUMERIC_DATE, at)} AS INTEGER)" for at in (1, 2))
    return f"({first} <> {second} AND greatest({first}, {second}) <= 12)"


# On DuckDB alone: a policy's own pattern, and why a cell has no value

among = ON_DUCKDB.among


def by_pattern(cell: str, pattern: str) -> str:
    """A timestamp. %Y would also take 25, as the year 25."""
    return named(
        f"TRY(try_strptime(trim({cell}), {literal(pattern)}))",
        lambda x: f"CASE WHEN year({x}) BETWEEN 1000 AND 9999 THEN {x} END",
        "own",
    )


def says_no_value(cell: str) -> str:
    """Whether text that is no number, date or boolean means to be missing."""
    return among(plain(cell), _NO_VALUE)


def has_two_readings(cell: str) -> str:
    """Whether a number's one mark could be either a decimal mark or a thousands separator."""
    return f"regexp_full_match({_bare(cell)}, '{THOUSANDS_OR_DECIMALS % '[,.]'}({PERCENT})?')"


def is_percent(cell: str) -> str:
    return rf"regexp_full_match({_bare(cell)}, '[-+]?[.,]?\d[\d.,_]*%')"


def has_two_orders(cell: str) -> str:
    """Whether a date could have either its day or its month first."""
    return named(plain(cell), _either_order)
