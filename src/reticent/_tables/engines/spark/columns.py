"""`_sources.columns` in Spark SQL: a policy's columns and ids, read under its settings."""

from reticent._sources import ReadOptions, ValueType
from reticent._sources.cells import UUID
from reticent._sources.columns import EITHER_ID, EXPONENT, R_ID, is_code
from reticent._sources.scans import TOTAL_LABELS
from reticent._sources.zones import UTC
from reticent._tables.engines.spark import cells, moments, spellings
from reticent._tables.engines.spark.words import among, finds, fits, lower, named, part

# Ids that need no tidying. Each has a digit or an @, which no word for nobody has.
_USUAL_ID = r"[1-9][0-9]*|[A-Za-z][-_.A-Za-z]*[0-9@][!-~]*"


def person(cell: str, stored: str, reading: ReadOptions) -> str:
    """`identity`, less the text that is nobody's id."""
    if stored != "varchar":
        return cells.identity(cell, stored)
    words = [word for word in reading.missing if not is_code(word)]
    other = named(
        cells.identity(cell, stored),
        lambda id: (
            f"CASE WHEN NOT ({among(id, words)} OR {among(lower(id), TOTAL_LABELS)}) THEN {id} END"
        ),
    )
    short = f"replace({part(cell, R_ID, 1)}, ',', '.')"
    return (
        f"CASE WHEN length({cell}) = 36 AND {fits(cell, UUID)} THEN lower({cell}) "
        f"WHEN {fits(cell, _USUAL_ID)} THEN {cell} "
        f"WHEN NOT {fits(cell, f'{EXPONENT}|{EITHER_ID}')} THEN {other} "
        f"WHEN {fits(cell, R_ID)} "
        f"THEN CAST(TRY_CAST(TRY_CAST({short} AS DOUBLE) AS BIGINT) AS STRING) END"
    )


def tidy_text(text: str, reading: ReadOptions) -> str:
    """Without the space around it and with its accents composed. A missing value is NULL."""

    def unless_missing(tidy: str) -> str:
        return f"CASE WHEN NOT {among(tidy, ('', *reading.missing))} THEN {tidy} END"

    return (
        f"CASE WHEN {fits(text, '[!-~]([ -~]*[!-~])?')} THEN {unless_missing(text)} "
        f"ELSE {named(cells.tidied(text), unless_missing)} END"
    )


def declared(cell: str, stored: str, type: ValueType, reading: ReadOptions, zone: str = UTC) -> str:
    """Any type but text. An integer still has its fraction."""
    text = cells.text(cell, stored)
    if stored in {"timestamp", "instant"}:  # no code can match: those with a time are refused
        text = "CAST(NULL AS STRING)"
    if type == "date" or type == "timestamp":
        value = moments.moment(cell, stored, type, reading, zone)
    elif stored != "varchar":
        value = cells.READERS["number" if type == "integer" else type](cell, stored)
    elif type == "boolean":
        number = cells.one_or_zero(cells.numeral(cell, stored))
        value = f"COALESCE({number}, {spellings.written_boolean(cell)})"
    else:
        value = _number(cell, reading)
    # A code for a missing value, such as -99, would otherwise be read like any other.
    if codes := [word.lower() for word in reading.missing if is_code(word)]:
        return f"CASE WHEN NOT {among(cells.folded(text), codes)} THEN {value} END"
    return value


def _number(text: str, reading: ReadOptions) -> str:
    usual = cells.numeral(text, "varchar")
    if reading.decimal == ",":
        usual = f"CASE WHEN NOT contains({text}, '.') THEN {usual} END"
    true, false = (finds(text, rf"(?i)\A\p{{Zs}}*{word}\p{{Zs}}*\z") for word in ("true", "false"))
    return (
        f"COALESCE({usual}, {spellings.written_number(text, reading)}, "
        f"CASE WHEN {true} THEN 1D WHEN {false} THEN 0D END)"
    )
