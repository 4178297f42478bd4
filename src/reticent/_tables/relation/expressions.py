"""Typed row expressions: the only form in which a user's SQL goes on to an engine.

Every operator gives a value or NULL for every input, so no row can cause an error. Numbers are
64-bit floats, with infinities and NaN, which equals itself and is above every other number.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

from reticent._errors import QueryError
from reticent._sources import Value
from reticent._tables.relation.functions import FUNCTIONS, Function
from reticent._tables.relation.functions.entry import Kind
from reticent._tables.relation.values import CALENDAR as CALENDAR
from reticent._tables.relation.values import Exact as Exact
from reticent._tables.relation.values import Expr as Expr
from reticent._tables.relation.values import Type as Type
from reticent._tables.relation.values import in_calendar as in_calendar

CHOICES = ("case", "coalesce", "least", "greatest")
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
INTEGER_BITS = {"tinyint": 8, "smallint": 16, "integer": 32, "bigint": 64}
TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
"""The text that can be cast to a boolean, in any letter case."""

_MOST_NODES = 50_000
_TYPES: dict[type, Type] = {bool: "boolean", float: "number", str: "text", date: "date"}
_OF_IDS = {"=", "<>", "is_not_distinct", "is_null", "coalesce"}
# No remedy may be a cast that is NULL for what the column holds.
_REMEDIES: dict[tuple[Type, Type], str] = {
    ("date", "number"): (
        "Take a part of it, with YEAR, MONTH, DAY or DAYOFWEEK, or a difference, with DATE_DIFF."
    ),
    ("date", "boolean"): "Compare it, as in day >= '2024-01-31'.",
    ("date", "text"): "Compare it with a date, or write STRFTIME or CAST(... AS TEXT).",
    ("timestamp", "number"): (
        "Take a part of it, with YEAR, HOUR or EPOCH, or a difference, with DATE_DIFF. Move it "
        "with + INTERVAL 1 DAY."
    ),
    ("timestamp", "boolean"): "Compare it, as in seen >= '2024-01-31 08:00'.",
    ("timestamp", "text"): "Compare it with a time, or write STRFTIME or CAST(... AS TEXT).",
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


NULL = Expr("literal", "null")
TRUE = Expr("literal", "boolean", value=True)


def shown(column: str) -> str:
    """A column's name for a message. A number after a NUL, which no policy has, makes it unique."""
    return column.partition("\0")[0]


def constant(value: Value) -> Expr:
    kind = "timestamp" if isinstance(value, datetime) else _TYPES[type(value)]
    return Expr("literal", kind, value=value)


def apply(op: str, *args: Expr) -> Expr:
    """The operator on its operands, if their types allow it.

    The operands of "case" are condition, value, condition, value, ..., and the ELSE value.
    """
    _refuse_null(op, args)
    if op in FUNCTIONS:
        built = _call(FUNCTIONS[op], args)
    elif op in {"and", "or", "not"}:
        built = Expr(op, "boolean", tuple(expect(arg, "boolean", op.upper()) for arg in args))
    elif op == "case":
        values = alike(results(op, args), op)
        conditions = [expect(arg, "boolean", "WHEN") for arg in args[:-1:2]]
        pairs = [arg for pair in zip(conditions, values, strict=False) for arg in pair]
        built = Expr(op, values[0].type, (*pairs, values[-1]))
    else:
        args = alike(args, op)
        if args[0].type == "id" and op not in _OF_IDS:
            expect(args[0], "number", op.upper())
        built = Expr(op, args[0].type if op in CHOICES else "boolean", args)
    # BETWEEN and CASE x WHEN repeat an operand, so nesting them grows faster than their text.
    if built.size > _MOST_NODES:
        raise QueryError(f"An expression has over {_MOST_NODES:,} parts. Simplify it.")
    return built


def _call(function: Function, args: Sequence[Expr]) -> Expr:
    name, most = function.op.upper(), len(function.takes)
    least = most - len(function.defaults)
    if len(args) < least or (len(args) > most and not function.repeats):
        raise QueryError(
            f"{name} cannot take {len(args)} values. Write {name}({', '.join(function.takes)})."
        )
    given = [*args, *map(constant, function.defaults[len(args) - least :])]
    for at, (arg, kind) in enumerate(zip(args, function.kinds(len(args)), strict=False)):
        given[at] = expect(arg, _type(kind), name)
        if kind == "integer" and (arg.exact is None or arg.exact.decimal):
            raise QueryError(
                f"Value {at + 1} of {name} must be an integer. Write CAST(... AS INTEGER)."
            )
        if at in function.fixed and arg.op != "literal":
            raise QueryError(f"Value {at + 1} of {name} must be a constant. Choose with CASE.")
    if function.check:
        function.check(given)
    return Expr(function.op, _type(function.gives), tuple(given))


def _type(kind: Kind) -> Type:
    return "number" if kind == "integer" else kind


def results(op: str, args: Sequence[Expr]) -> Sequence[Expr]:
    """The operands that one of CHOICES chooses among."""
    return [*args[1::2], args[-1]] if op == "case" else args


def _refuse_null(op: str, args: Sequence[Expr]) -> None:
    if op in {*CHOICES, "and", "or"}:
        always = all(each.is_null for each in results(op, args))
    elif op == "in":
        always = args[0].is_null or all(each.is_null for each in args[1:])
    else:
        always = op not in {"is_null", "is_not_distinct"} and any(each.is_null for each in args)
    if always:
        raise QueryError(
            f"{op.upper()} with NULL is always NULL. Give it a value, or test with IS NULL."
        )


def not_null(expr: Expr, place: str) -> Expr:
    if expr.is_null:
        raise QueryError(f"{place} is always NULL. Give it a column or a value.")
    return expr


def refuse_timestamp(key: Expr, place: str) -> None:
    if key.type == "timestamp" and not _is_truncated(key):
        raise QueryError(
            f"{place} is not supported: a timestamp has no keys. Use CAST(... AS DATE), "
            "DATE_TRUNC or a part such as MONTH."
        )


def _is_truncated(time: Expr) -> bool:
    """Whether it comes from dates, constants and DATE_TRUNC alone."""
    if time.type != "timestamp" or time.op == "time_trunc":
        return True
    return time.op != "column" and all(map(_is_truncated, time.args))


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
        return _day(expr.value)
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


def _day(text: str) -> Expr:
    with suppress(ValueError):
        if _LOCAL_TIME.fullmatch(text):
            return constant(datetime.fromisoformat(text).date())
        if "W" not in text:  # Python reads a week and its day, and DuckDB does not
            return constant(date.fromisoformat(text))
    raise QueryError(f"{text[:40]!r} is not a date. Write it as '2024-01-31'.")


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
    typed = [arg for arg in args if arg.type != "null"]
    shared = min(typed, key=_say).type if typed else "number"
    if shared == "date" and _needs_times(args):
        shared = "timestamp"
    place = op.upper().replace("_", " ")
    return tuple(expect(arg, shared, place) for arg in args)


def _needs_times(args: Sequence[Expr]) -> bool:
    if any(arg.timestamp for arg in args):  # beside such a date, DuckDB reads text as a timestamp
        return any(
            arg.type == "timestamp" or ":" in str(arg.value) for arg in args if arg.type != "date"
        )
    return any(arg.type == "timestamp" for arg in args)


def _say(arg: Expr) -> int:
    return 0 if arg.op != "literal" else 2 if arg.type == "text" else 1
