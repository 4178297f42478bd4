"""Numbers, dates and booleans as people write them, each read from its own text alone.

A spelling with two readings is NULL until the policy says which is meant. Guessing from the other
cells would let one person's row change how everyone's is read.
"""

from collections.abc import Iterable

from reticent._sources.cells import literal, named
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
_WORDED_DATES = "['%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y', '%d%b%Y']"


def among(value: str, options: Iterable[str]) -> str:
    # Not IN, which DuckDB may turn into a join that it works out for every row.
    return f"list_contains(CAST([{', '.join(map(literal, options))}] AS VARCHAR[]), {value})"


def plain(cell: str) -> str:
    """In lower case, with single spaces, and none at the ends."""
    return rf"lower(trim(regexp_replace({cell}, '[\s\p{{Z}}\x00]+', ' ', 'g')))"


def says_no_value(cell: str) -> str:
    """Whether text that is no number, date or boolean means to be missing."""
    return among(plain(cell), _NO_VALUE)


def _bare(cell: str) -> str:
    """A number without its currency sign, with a plain minus in front and _ for spacing."""
    value = f"translate({plain(cell)}, {literal(WIDE)}, {literal(NARROW)})"
    for pattern, put in (
        (CURRENCY, r"\1\2"),
        (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
    ):
        value = f"regexp_replace({value}, '{pattern}', '{put}')"
    return rf"regexp_replace({value}, '[ \x27\x{{2019}}]', '_', 'g')"


def _with_mark(value: str, mark: str, exponent: str) -> str:
    """The number, if `mark` is the decimal mark and the other one or spacing groups thousands."""
    group = f"[{',' if mark == '.' else '.'}_]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    digits = f"replace(regexp_replace({value}, '{group}', '', 'g'), ',', '.')"
    return (
        rf"CASE WHEN regexp_full_match({value}, '[-+]?{whole}([{mark}]\d*)?(e[-+]?\d+)?') "
        f"THEN TRY_CAST({digits} || {exponent} AS DOUBLE) END"
    )


def written_number(cell: str, reading: ReadOptions) -> str:
    """A number with thousands, a decimal comma, an accountant's minus, a currency sign or, if the
    policy says what it means, a percent sign."""

    def read(value: str) -> str:
        exponent = "''"
        if reading.percent == "fraction":  # 1.1 / 100 is not the float nearest to 0.011
            exponent = f"CASE WHEN ends_with({value}, '%') THEN 'e-2' ELSE '' END"
        if reading.percent is not None:
            value = f"regexp_replace({value}, '{PERCENT}', '')"
        if reading.decimal is not None:
            return _with_mark(value, reading.decimal, exponent)
        either = ", ".join(_with_mark(value, mark, exponent) for mark in ".,")
        return (
            f"CASE WHEN NOT regexp_full_match({value}, '{THOUSANDS_OR_DECIMALS % ','}') "
            f"THEN COALESCE({either}) END"
        )

    return named(_bare(cell), read)


def decimal_comma(cell: str) -> str:
    """A number such as 0,5. One that could have thousands, such as 1,000, is NULL."""
    return (
        rf"CASE WHEN regexp_full_match(trim({cell}), '\d+,\d+') AND NOT "
        f"regexp_full_match(trim({cell}), '{THOUSANDS_OR_DECIMALS % ','}') "
        f"THEN TRY_CAST(replace({cell}, ',', '.') AS DOUBLE) END"
    )


def has_two_readings(cell: str) -> str:
    """Whether a number's one mark could be either a decimal mark or a thousands separator."""
    return f"regexp_full_match({_bare(cell)}, '{THOUSANDS_OR_DECIMALS % '[,.]'}({PERCENT})?')"


def is_percent(cell: str) -> str:
    return rf"regexp_full_match({_bare(cell)}, '[-+]?[.,]?\d[\d.,_]*%')"


def written_boolean(cell: str) -> str:
    return named(
        f"nfc_normalize({plain(cell)})",
        lambda word: (
            f"CASE WHEN {among(word, TRUE_WORDS)} THEN TRUE WHEN {among(word, FALSE_WORDS)} "
            rf"OR regexp_full_match({word}, '0[.,]00?') THEN FALSE "
            rf"WHEN regexp_full_match({word}, '1[.,]00?') THEN TRUE END"
        ),
    )


def written_date(cell: str, reading: ReadOptions) -> str:
    """A date that is not plain ISO. A time after it is dropped."""

    def read(value: str) -> str:
        def iso(pattern: str, order: str) -> str:
            return (
                f"CASE WHEN regexp_matches({value}, '{pattern}') "
                f"THEN TRY_CAST(regexp_replace({value}, '{pattern}', '{order}') AS DATE) END"
            )

        day_first, month_first = iso(NUMERIC_DATE, r"\3-\2-\1"), iso(NUMERIC_DATE, r"\3-\1-\2")
        numeric = {"day-first": day_first, "month-first": month_first}.get(
            reading.dates or "",
            f"CASE WHEN NOT {_either_order(value)} THEN COALESCE({day_first}, {month_first}) END",
        )
        words = rf"regexp_replace({value}, '(\d{{4}}){TIME}$', '\1')"
        words = rf"regexp_replace({words}, '(\d)(st|nd|rd|th)\b|\b(sep)t\b', '\1\3', 'g')"
        words = f"regexp_replace({words}, '[-/., ]+', ' ', 'g')"
        return (
            rf"CASE WHEN regexp_matches({words}, '[a-z]{{3}}.*\d{{4}}$') "
            f"THEN TRY(CAST(try_strptime({words}, {_WORDED_DATES}) AS DATE)) ELSE COALESCE("
            + iso(rf"^(\d{{4}})[-/. ] ?(\d{{1,2}})[-/. ] ?(\d{{1,2}}){TIME}$", r"\1-\2-\3")
            + ", "
            + iso(r"^(1[89]\d\d|2[01]\d\d)(\d\d)(\d\d)$", r"\1-\2-\3")
            + f", {numeric}) END"
        )

    usual = named(plain(cell), read)
    if reading.date_pattern is None:
        return usual
    return f"COALESCE(CAST({by_pattern(cell, reading.date_pattern)} AS DATE), {usual})"


def by_pattern(cell: str, pattern: str) -> str:
    """A timestamp. %Y would also take 25, as the year 25."""
    own = f"TRY(try_strptime(trim({cell}), {literal(pattern)}))"
    return named(own, lambda x: f"CASE WHEN year({x}) BETWEEN 1000 AND 9999 THEN {x} END", "own")


def _either_order(value: str) -> str:
    first, second = (
        f"TRY_CAST(regexp_extract({value}, '{NUMERIC_DATE}', {at}) AS INTEGER)" for at in (1, 2)
    )
    return f"({first} <> {second} AND greatest({first}, {second}) <= 12)"


def has_two_orders(cell: str) -> str:
    """Whether a date could have either its day or its month first."""
    return named(plain(cell), _either_order)
