"""CAST, for the pairs of types whose result is DuckDB's. The others are refused."""

import math
import re
from dataclasses import replace

from reticent._errors import QueryError
from reticent._tables.relation.constants import folded
from reticent._tables.relation.domains import Columns, bounds, domain
from reticent._tables.relation.expressions import (
    CALENDAR,
    INTEGER_BITS,
    NULL,
    TRUTHS,
    Expr,
    Type,
    apply,
    constant,
    expect,
    not_null,
    remedy,
)
from reticent._tables.relation.functions.maths import LARGEST_SINGLE, MOST_DECIMALS
from reticent._tables.sql.numerics import (
    NUMERAL,
    as_decimal,
    as_double,
    as_integer,
    as_single,
    number,
    operate,
    require_exact,
)

TARGETS: dict[str, Type] = {
    **dict.fromkeys((*INTEGER_BITS, "double"), "number"),
    "text": "text",
    "date": "date",
    "timestamp": "timestamp",
    "boolean": "boolean",
}

# Text without a match is certain to give NULL.
_MAY_READ = {
    "number": re.compile(r"(?i)[0-9]|^\W*(inf|infinity|nan)\b"),
    "date": re.compile(r"(?i)[0-9]|epoch"),
    "boolean": re.compile(f"(?i)^({'|'.join(TRUTHS)})$"),
}


def cast(value: Expr, target: str, columns: Columns, *, trying: bool) -> Expr:
    """`target` is one of TARGETS. With `trying`, the user has asked for NULL where it fails."""
    return folded(_cast(value, target, columns, trying=trying))


def _cast(value: Expr, target: str, columns: Columns, *, trying: bool) -> Expr:
    wanted = TARGETS[target]
    if value.is_null:
        null = Expr("literal", wanted)
        return as_integer(null, 0) if target in INTEGER_BITS else null
    if value.type == "id":
        expect(value, wanted, "CAST")
    if value.type == "text" and value.op == "literal":
        value = _read(value, target)
    if wanted == "text" and (value.type == "timestamp" or value.timestamp):
        return apply("time_text", value)
    if "timestamp" in (value.type, wanted) and {value.type, wanted} <= CALENDAR:
        return replace(expect(value, wanted, "CAST"), timestamp=False)
    if "timestamp" in (value.type, wanted):
        raise QueryError(
            f"A {value.type} value cannot be cast to {target.upper()}. {remedy(value, wanted)}"
        )
    if "date" in (value.type, wanted) and {value.type, wanted} - {"date", "text"}:
        raise QueryError(
            f"A {value.type} cannot be cast to {target.upper()}. {remedy(value, wanted)}"
        )
    if value.type == "text" and wanted != "text":
        _check_readable(value, target, columns, trying=trying)
    if target in INTEGER_BITS:
        return _to_integer(value, target, columns, trying=trying)
    if value.type == wanted:
        return replace(as_double(value), timestamp=False)
    if wanted == "text":
        _check_spelling(value)
    require_exact(value)
    return Expr("cast", wanted, (value,), target)


def to_single(value: Expr, columns: Columns, *, trying: bool) -> Expr:
    """A cast to FLOAT."""
    if value.type != "number":
        value = cast(value, "double", columns, trying=trying)
    if trying and not bounds(value, columns).size < LARGEST_SINGLE:
        size = apply("abs", value)
        ends = apply(">=", size, constant(LARGEST_SINGLE)), apply("<", size, constant(math.inf))
        value = apply("case", apply("and", *ends), NULL, as_double(value))
    return replace(as_single(value), single=True)


def to_decimal(value: Expr, digits: int, decimals: int, columns: Columns, *, trying: bool) -> Expr:
    if not 0 <= decimals <= min(digits, MOST_DECIMALS) or not 1 <= digits <= 38:
        raise QueryError(
            f"A DECIMAL has 1 to 38 digits, and at most {MOST_DECIMALS} of them after the point. "
            "Write DECIMAL(18, 2)."
        )
    if value.type == "text":
        if value.op != "literal" or not NUMERAL.fullmatch(str(value.value).strip()):
            raise QueryError("Text cannot be cast to DECIMAL. Cast it to DOUBLE first.")
        value = _read(value, "bigint")
    if value.type != "number":
        value = cast(value, "bigint", columns, trying=trying)
    found = bounds(value, columns)
    if not trying and found.bounded and found.size >= 10 ** (digits - decimals):
        raise QueryError(
            f"A value from {found.low:g} to {found.high:g} may not fit DECIMAL({digits}, "
            f"{decimals}). Give it more digits, or use ROUND."
        )
    return as_decimal(not_null(value, "CAST"), decimals, digits, found.size)


def _read(text: Expr, target: str) -> Expr:
    """Text in quotes is read now, so that a mistake in it is refused and not NULL on every row."""
    word, wanted = str(text.value), TARGETS[target]
    if wanted == "boolean" and word.lower() in TRUTHS:
        return constant(TRUTHS[word.lower()])
    if target == "double" and word.lower().lstrip("-") in {"inf", "infinity", "nan"}:
        return text
    if wanted == "number" and NUMERAL.fullmatch(word.strip()):
        if target == "double":
            number(word.strip())  # which refuses 1e999
            return constant(float(word))
        if "e" not in word.lower():
            return number(word.strip())
    return expect(text, wanted, f"CAST to {target.upper()}")


def _check_readable(text: Expr, target: str, columns: Columns, *, trying: bool) -> None:
    """Refuse text of which its type or the policy shows that every row would give NULL."""
    wanted = TARGETS[target]
    if text.op == "cast":
        source = text.args[0]
        if source.type != wanted and (source.type, wanted) != ("number", "boolean"):
            raise QueryError(
                f"The text of a {source.type} cannot be cast to {target.upper()}. Leave out the "
                f"cast to TEXT. {remedy(source, wanted)}"
            )
    keys = () if trying or text.op == "literal" else domain(text, columns).listed
    if keys and not any(_MAY_READ[wanted].search(str(key)) for key in keys):
        raise QueryError(
            f"Keys such as {str(keys[0])[:40]!r} cannot be cast to {target.upper()}. Give each "
            "its value with CASE."
        )


def _to_integer(value: Expr, target: str, columns: Columns, *, trying: bool) -> Expr:
    require_exact(value)
    if value.exact and value.exact.decimals:
        value = operate("round", value)  # a decimal's half goes away from zero, a double's to even
    built = Expr("cast", "number", (value,), target)
    found, most = bounds(built, columns), 2 ** (INTEGER_BITS[target] - 1)
    if not trying and found.bounded and not -most <= found.low <= found.high < most:
        raise QueryError(
            f"A value from {found.low:g} to {found.high:g} may not fit {target.upper()}. Cast it "
            "to a wider type, up to BIGINT, or use FLOOR."
        )
    return as_integer(built, min(found.size, most) if found.bounded else found.size)


def _check_spelling(value: Expr) -> None:
    if value.type == "number" and (value.exact is None or value.exact.decimal):
        raise QueryError(
            "Only an integer can be cast to TEXT: another number could be 7, 7.0 or 7.00. Compare "
            "it as a number, or write CAST(CAST(... AS BIGINT) AS TEXT)."
        )
