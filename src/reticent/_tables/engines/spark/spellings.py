"""`_sources.spellings` in Spark SQL: numbers, dates and booleans as people write them."""

from reticent._sources import ReadOptions
from reticent._sources.spellings import (
    CURRENCY,
    FALSE_WORDS,
    NARROW,
    NUMERIC_DATE,
    PERCENT,
    THOUSANDS_OR_DECIMALS,
    TIME,
    TRUE_WORDS,
    WIDE,
)
from reticent._tables.engines.spark.words import (
    among,
    composed,
    finds,
    fits,
    literal,
    lower,
    named,
    part,
    replaced,
)

_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip


def plain(cell: str) -> str:
    """In lower case, with single spaces, and none at the ends."""
    spaced = replaced(cell, r"[\s\p{Z}\x00]+", " ")
    return lower(f"trim({spaced})")


def _bare(cell: str) -> str:
    """A number without its currency sign, with a plain minus in front and _ for spacing."""
    value = f"translate({plain(cell)}, {literal(WIDE)}, {literal(NARROW)})"
    value = replaced(value, CURRENCY, r"\1\2", once=True)
    value = replaced(value, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")
    return replaced(value, r"[ \x27\x{2019}]", "_")


def _with_mark(value: str, mark: str, exponent: str) -> str:
    """The number, if `mark` is the decimal mark and the other one or spacing groups thousands."""
    group = f"[{',' if mark == '.' else '.'}_]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({group}\d\d\d)+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    form = rf"[-+]?{whole}([{mark}]\d*)?(e[-+]?\d+)?"
    digits = f"replace({replaced(value, group, '')}, ',', '.')"
    return f"CASE WHEN {fits(value, form)} THEN TRY_CAST({digits} || {exponent} AS DOUBLE) END"


def written_number(cell: str, reading: ReadOptions) -> str:
    """A number with thousands, a decimal comma, an accountant's minus, a currency sign or, if the
    policy says what it means, a percent sign."""

    def read(value: str) -> str:
        exponent = "''"
        if reading.percent == "fraction":
            exponent = f"IF(endswith({value}, '%'), 'e-2', '')"
        if reading.percent is not None:
            value = replaced(value, PERCENT, "")
        if reading.decimal is not None:
            return _with_mark(value, reading.decimal, exponent)
        either = ", ".join(_with_mark(value, mark, exponent) for mark in ".,")
        return (
            f"CASE WHEN NOT {fits(value, THOUSANDS_OR_DECIMALS % ',')} THEN COALESCE({either}) END"
        )

    return named(_bare(cell), read)


def decimal_comma(cell: str) -> str:
    """A number such as 0,5. One that could have thousands, such as 1,000, is NULL."""
    form = rf"(?!\p{{Zs}}*{THOUSANDS_OR_DECIMALS % ','}\p{{Zs}}*\z) *\d+,\d+ *"
    return f"CASE WHEN {fits(cell, form)} THEN TRY_CAST(replace({cell}, ',', '.') AS DOUBLE) END"


def written_boolean(cell: str) -> str:
    return named(
        plain(composed(cell)),
        lambda word: (
            f"CASE WHEN {among(word, TRUE_WORDS)} OR {fits(word, '1[.,]00?')} THEN TRUE "
            f"WHEN {among(word, FALSE_WORDS)} OR {fits(word, '0[.,]00?')} THEN FALSE END"
        ),
    )


def written_date(text: str, reading: ReadOptions) -> str:
    """The date in `plain` text that is not ISO. A time after it is dropped."""

    def read(value: str) -> str:
        words = replaced(value, rf"(\d{{4}}){TIME}$", r"\1")
        words = replaced(words, r"(\d)(st|nd|rd|th)\b|\b(sep)t\b", r"\1\3")
        return named(
            replaced(words, "[-/., ]+", " "),
            lambda words: (
                f"CASE WHEN {finds(words, '[a-z]{3}.*[0-9]{4}$')} THEN {_worded(words)} "
                f"ELSE {_in_digits(value, reading)} END"
            ),
        )

    return named(text, read)


def _iso(value: str, pattern: str, order: str = r"\1-\2-\3") -> str:
    return (
        f"CASE WHEN {finds(value, pattern)} "
        f"THEN TRY_CAST({replaced(value, pattern, order)} AS DATE) END"
    )


def _in_digits(value: str, reading: ReadOptions) -> str:
    day_first, month_first = (_iso(value, NUMERIC_DATE, o) for o in (r"\3-\2-\1", r"\3-\1-\2"))
    first, second = (f"TRY_CAST({part(value, NUMERIC_DATE, at)} AS INT)" for at in (1, 2))
    numeric = {"day-first": day_first, "month-first": month_first}.get(
        reading.dates or "",
        f"CASE WHEN {first} = {second} OR greatest({first}, {second}) > 12 "
        f"THEN COALESCE({day_first}, {month_first}) END",
    )
    year_first = _iso(value, rf"^(\d{{4}})[-/. ] ?(\d{{1,2}})[-/. ] ?(\d{{1,2}}){TIME}$")
    packed = _iso(value, r"^(1[89]\d\d|2[01]\d\d)(\d\d)(\d\d)$")
    return f"COALESCE({year_first}, {packed}, {numeric})"


def _worded(words: str) -> str:
    """31 jan 2024, january 31 2024 or 31jan2024."""
    form = r" ?(\d\d? [a-z]+ |[a-z]+ \d\d? |\d\d?[a-z]{3})\d{4}"
    names = ", ".join(map(literal, [*_MONTHS, *(month[:3] for month in _MONTHS)]))
    month = f"(array_position(array({names}), {part(words, '[a-z]+', 0)}) - 1) % 12 + 1"
    iso = f"concat_ws('-', right({words}, 4), CAST({month} AS STRING), {part(words, '[0-9]+', 0)})"
    return f"CASE WHEN {fits(words, form)} THEN TRY_CAST({iso} AS DATE) END"
