"""A query's casts in Spark SQL, with DuckDB's results. Each gives a value or NULL."""

from reticent._tables.engines.spark import cells
from reticent._tables.engines.spark.words import among, fits, literal, named, part, replaced
from reticent._tables.relation.expressions import INTEGER_BITS, TRUTHS
from reticent._tables.relation.functions.maths import spark_round

_SPACES = r"[\s\x0B]*"


def fitted(whole: str, type: str) -> str:
    """A whole float as an integer of the type, or NULL."""
    most = 2.0 ** (INTEGER_BITS[type] - 1)
    inside = f"{whole} >= {literal(-most)} AND {whole} < {literal(most)}"
    return f"CASE WHEN {inside} THEN TRY_CAST({whole} AS {type}) END"


def parsed(text: str, type: str) -> str:
    if type in INTEGER_BITS:
        return _integer(text, type)
    return {"double": _double, "boolean": _boolean, "date": _date}[type](text)


def _double(text: str) -> str:
    nan = fits(text, rf"{_SPACES}\+?-?(?i:nan)(\(\w*\))?{_SPACES}")
    return f"IF({nan}, {literal(float('nan'))}, {cells.numeral(text, 'varchar')})"


def _integer(text: str, type: str) -> str:
    def in_base(base: int, letter: str, digits: str) -> str:
        # The underscores go first, as a repeated group would overflow Java's stack.
        bare = replaced(text, rf"(?i)(?<!\A0{letter})(?<={digits})_(?={digits})", "")
        form = rf"(?i)\A{_SPACES}0{letter}0*({digits}{{1,{16 if base == 16 else 64}}})\z"
        return f"TRY_CAST(conv(NULLIF({part(bare, form, 1)}, ''), {base}, 10) AS {type})"

    rounded = named(cells.numeral(text, "varchar"), lambda x: fitted(spark_round(x), type))
    return (
        f"CASE WHEN {fits(text, '-?[0-9]{1,19}')} THEN TRY_CAST({text} AS {type}) "
        f"WHEN NOT contains({text}, '+-') "
        f"THEN COALESCE({rounded}, {in_base(16, 'x', '[0-9a-f]')}, {in_base(2, 'b', '[01]')}) END"
    )


def _boolean(text: str) -> str:
    words = [word for word, truth in TRUTHS.items() if truth]
    known = fits(text, f"(?i){'|'.join(TRUTHS)}")
    return f"CASE WHEN {known} THEN {among(f'lower({text})', words)} END"


def _date(text: str) -> str:
    """A year may have any number of digits here, where a source's cell must give four."""
    padded = replaced(text, rf"\A{_SPACES}(?=\d+[-/\\ ])", "000")
    usual = replaced(padded, r"\A0*(?=\d{4}\D)", "")
    usual = replaced(usual, rf"(?i)\A{_SPACES}epoch{_SPACES}\z", "1970-01-01")
    return named(usual, cells.day)
