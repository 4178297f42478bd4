"""Typed row expressions: the only form in which a user's SQL goes on to an engine.

Every operator gives a value or NULL for every input, so no row can cause an error. Numbers are
64-bit floats, with infinities and NaN, which equals itself and is above every other number.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from functools import cached_property
from typing import Literal

from reticent._errors import QueryError
from reticent._sources import Value

Type = Literal["number", "text", "date", "timestamp", "boolean", "id", "null"]
"""An id is a person's, or a key that leads to one. It can be matched, and has no other value."""
CALENDAR = frozenset({"date", "timestamp"})

ARITHMETIC = ("+", "-", "*", "/", "%", "remainder")
"""A remainder is the % of integers, which is NULL and not NaN for a divisor of zero."""
CHOICES = ("case", "coalesce", "least", "greatest")
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
DATE_PARTS = ("year", "quarter", "month", "day", "dayofweek", "isodow")
PERIODS = ("year", "quarter", "month", "week", "day")
INTEGER_BITS = {"tinyint": 8, "smallint": 16, "integer": 32, "bigint": 64}
TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
"""The text that can be cast to a boolean, in any letter case."""

_MOST_NODES = 50_000
# operator: (type of every operand, type of the result)
_SIGNATURES: dict[str, tuple[Type, Type]] = {
    **dict.fromkeys((*ARITHMETIC, "neg", "abs", "floor", "ceil", "round"), ("number", "number")),
    **dict.fromkeys(("and", "or", "not"), ("boolean", "boolean")),
    **dict.fromkeys(("like", "ilike"), ("text", "boolean")),
    **dict.fromkeys(DATE_PARTS, ("date", "number")),
    "date_trunc": ("date", "date"),
}
# No remedy may be a cast that is NULL for what the column holds.
_REMEDIES: dict[tuple[Type, Type], str] = {
    ("date", "number"): "Take a part of it, with YEAR, MONTH, DAY or DAYOFWEEK.",
    ("date", "boolean"): "Compare it, as in day >= '2024-01-31'.",
    ("date", "text"): "Compare it with a date, or write CAST(CAST(... AS DATE) AS TEXT).",
    ("timestamp", "number"): (
        "Differences and intervals are not supported. Compare it, or take a part of it, with YEAR, "
        "MONTH, DAY or DAYOFWEEK."
    ),
    ("timestamp", "boolean"): "Compare it, as in seen >= '2024-01-31 08:00'.",
    ("timestamp", "text"): "Compare it with a time, or write CAST(CAST(... AS DATE) AS TEXT).",
    ("number", "boolean"): "Compare it, as in x <> 0.",
    ("number", "text"): "Write text in quotes, or CAST(CAST(... AS BIGINT) AS TEXT).",
    ("boolean", "number"): "Write CAST(... AS INTEGER).",
    ("boolean", "text"): "Write text in quotes, or CAST(... AS TEXT).",
    ("text", "boolean"): "Write TRUE or FALSE without quotes, or compare it, as in x = 'yes'.",
    ("text", "number"): (
        "Write a number without quotes, or give each text its number with CASE. Declare a column "
        'that holds numbers with type = "number".'
    ),
}
_TO_DATE = "Write a date as '2024-01-31'. Declare a column that holds dates with type = \"date\"."
_TO_TIMESTAMP = (
    "Write a time as '2024-01-31 08:00:00'. Declare a column that holds times with "
    'type = "timestamp".'
)
_LOCAL_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?")


@dataclass(frozen=True)
class Exact:
    """What is known of a number that DuckDB would hold as an integer or a decimal."""

    size: float
    """How far from zero it goes, by the policy's bounds."""
    decimals: int = 0
    decimal: bool = False
    """Whether its type is DECIMAL, as that of 2.0 is."""
    rounded: bool = False
    """Whether it may have more digits than a float keeps."""


@dataclass(frozen=True)
class Expr:
    op: str
    type: Type
    args: tuple["Expr", ...] = ()
    value: Value | None = None
    """A literal's value, a column's name, the type that a cast gives, or one of PERIODS."""
    # DuckDB's finer types decide what is built on an expression. No engine may look at them.
    exact: Exact | None = field(default=None, compare=False)
    timestamp: bool = field(default=False, compare=False)

    @property
    def is_null(self) -> bool:
        return self.op == "literal" and self.value is None

    @cached_property
    def size(self) -> int:
        return 1 + sum(arg.size for arg in self.args)

    def columns(self) -> Iterator[str]:
        if self.op == "column":
            yield str(self.value)
        for arg in self.args:
            yield from arg.columns()


NULL = Expr("literal", "null")
TRUE = Expr("literal", "boolean", value=True)


def shown(column: str) -> str:
    """A column's name for a message. A number after a NUL, which no policy has, makes it unique."""
    return column.partition("\0")[0]


def constant(value: Value) -> Expr:
    types: dict[type, Type] = {bool: "boolean", float: "number", str: "text", date: "date"}
    kind = "timestamp" if isinstance(value, datetime) else types[type(value)]
    return Expr("literal", kind, value=value)


def apply(op: str, *args: Expr) -> Expr:
    """The operator on its operands, if their types allow it.

    The operands of "case" are condition, value, condition, value, ..., and the ELSE value.
    """
    _refuse_null(op, args)
    if op in _SIGNATURES:
        operand, result = _SIGNATURES[op]
        built = Expr(op, result, tuple(expect(arg, operand, op.upper()) for arg in args))
    elif op == "case":
        values = alike(results(op, args), op)
        conditions = [expect(arg, "boolean", "WHEN") for arg in args[:-1:2]]
        pairs = [arg for pair in zip(conditions, values, strict=False) for arg in pair]
        built = Expr(op, values[0].type, (*pairs, values[-1]))
    else:
        args = alike(args, op)
        if args[0].type == "id" and op not in {"=", "<>", "is_null", "coalesce"}:
            expect(args[0], "number", op.upper())
        built = Expr(op, args[0].type if op in CHOICES else "boolean", args)
    # BETWEEN and CASE x WHEN repeat an operand, so nesting them grows faster than their text.
    if built.size > _MOST_NODES:
        raise QueryError(f"An expression has over {_MOST_NODES:,} parts. Simplify it.")
    return built


def results(op: str, args: Sequence[Expr]) -> Sequence[Expr]:
    """The operands that one of CHOICES chooses among."""
    return [*args[1::2], args[-1]] if op == "case" else args


def _refuse_null(op: str, args: Sequence[Expr]) -> None:
    if op in {*CHOICES, "and", "or"}:
        always = all(each.is_null for each in results(op, args))
    elif op == "in":
        always = args[0].is_null or all(each.is_null for each in args[1:])
    else:
        always = op != "is_null" and any(each.is_null for each in args)
    if always:
        raise QueryError(
            f"{op.upper()} with NULL is always NULL. Give it a value, or test with IS NULL."
        )


def not_null(expr: Expr, place: str) -> Expr:
    if expr.is_null:
        raise QueryError(f"{place} is always NULL. Give it a column or a value.")
    return expr


def refuse_timestamp(key: Expr, place: str) -> None:
    if key.type == "timestamp":
        raise QueryError(
            f"{place} is not supported: a timestamp has no keys. Use CAST(... AS DATE), "
            "DATE_TRUNC or a part such as MONTH."
        )


def condition(expr: Expr, clause: str) -> Expr:
    return expect(not_null(expr, clause), "boolean", clause)


def binned(value: Expr, edges: Sequence[float]) -> Expr:
    """The low edge of the bin that holds the value, or NULL. Only the last bin has its top."""

    def among(lows: Sequence[float]) -> Expr:
        if len(lows) == 1:
            return constant(lows[0])
        half = len(lows) // 2
        above = apply(">=", value, constant(lows[half]))
        return apply("case", above, among(lows[half:]), among(lows[:half]))

    ends = apply(">=", value, constant(edges[0])), apply("<=", value, constant(edges[-1]))
    return apply("case", apply("and", *ends), among(edges[:-1]), NULL)


def expect(expr: Expr, wanted: Type, place: str) -> Expr:
    """The expression as the wanted type. NULL has any type, '2024-01-31' can be a date or a
    timestamp, a date is its midnight, and a timestamp is its day where only a date will do."""
    if expr.type == wanted:
        return expr
    if expr.type == "null":
        return Expr("literal", wanted)
    if {expr.type, wanted} == CALENDAR:
        return _converted(expr, wanted)
    if wanted == "timestamp" and expr.op == "literal" and isinstance(expr.value, str):
        return _local_time(expr.value)
    if wanted == "date" and expr.op == "literal" and isinstance(expr.value, str):
        try:
            return constant(date.fromisoformat(expr.value))
        except ValueError:
            raise QueryError(f"{expr.value!r} is not a date. Write it as '2024-01-31'.") from None
    if "id" in (expr.type, wanted):
        raise QueryError(
            f"An id that is not declared under [columns] cannot stand in {place}. It can be "
            "counted, tested for NULL, or matched to the same id in another table."
        )
    named = shown(str(expr.value)) if expr.op == "column" else expr.value
    found = f"{named!r} is" if expr.op in {"column", "literal"} else "its operand is"
    raise QueryError(
        f"{place} needs a {wanted} value, but {found} {expr.type}. {remedy(expr, wanted)}"
    )


def _converted(expr: Expr, wanted: Type) -> Expr:
    if expr.op != "literal":
        return Expr("cast", wanted, (expr,), wanted)
    return Expr("literal", wanted, value=expr.value and in_calendar(expr.value, wanted))


def in_calendar(value: Value, wanted: Type) -> date:
    """A timestamp's day, or a date's midnight."""
    assert isinstance(value, date)
    day = date.fromordinal(value.toordinal())
    return day if wanted == "date" else datetime.combine(day, time())


def _local_time(text: str) -> Expr:
    with suppress(ValueError):
        if _LOCAL_TIME.fullmatch(text):
            return constant(datetime.fromisoformat(text))
    raise QueryError(
        f"{text[:40]!r} is not a local time. Write it as '2024-01-31 08:00:00', with no offset: "
        "the policy says whose time it is."
    )


def remedy(expr: Expr, wanted: Type) -> str:
    """How to get a value of the wanted type."""
    if wanted in CALENDAR:
        return _TO_DATE if wanted == "date" else _TO_TIMESTAMP
    return _REMEDIES[expr.type, wanted]


def alike(args: Sequence[Expr], op: str) -> tuple[Expr, ...]:
    """The operands as one type. Literals adapt to the others, so they have the last say."""
    typed = sorted((arg for arg in args if arg.type != "null"), key=lambda arg: arg.op == "literal")
    shared = typed[0].type if typed else "number"
    if shared == "date" and any(arg.type == "timestamp" for arg in args):
        shared = "timestamp"
    return tuple(expect(arg, shared, op.upper().replace("_", " ")) for arg in args)
