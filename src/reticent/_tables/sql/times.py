"""The syntax for dates and timestamps: parts, periods, differences and intervals."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.relation.constants import folded
from reticent._tables.relation.domains import Columns
from reticent._tables.relation.expressions import CALENDAR, Expr, apply, constant, expect
from reticent._tables.relation.functions import NAMED
from reticent._tables.relation.functions.calendar import DAYS, MONTHS, PARTS, SECONDS
from reticent._tables.sql.calls import applied, finished
from reticent._tables.sql.casts import cast
from reticent._tables.sql.numerics import number, operate
from reticent._tables.sql.reading import Node, Operand, name_of, only, unsupported, word_of

Interval = Sequence[tuple[Expr, str]]
"""So many of each unit."""

_UNITS = [*MONTHS, *DAYS, *SECONDS]
_SHORT = {"yr": "year", "mon": "month", "hr": "hour", "min": "minute", "sec": "second"}
_TERM = r"\s*(-?[0-9]{1,9})\s*([a-zA-Z]+)"


def of_time(node: Node, operand: Operand, columns: Columns) -> Expr | None:
    match node:
        case exp.Extract():
            return _extract(_part(word_of(node.this)), node.expression, operand, columns)
        case exp.TimeToUnix():
            return _extract("epoch", node.this, operand, columns)
        case exp.Anonymous(expressions=[part, day]) if name_of(node) in {"date_part", "datepart"}:
            return _extract(_part(word_of(part)), day, operand, columns)
        case exp.TimestampTrunc() | exp.DateTrunc():
            only(node, {"this", "unit", "input_type_preserved"})
            return _truncated(word_of(node.args["unit"]), operand(node.this))
        case exp.DateDiff() if node.expression and node.args.get("unit"):
            only(node, {"this", "expression", "unit", "date_part_boundary"})
            ends = operand(node.expression), operand(node.this)
            return finished(_difference(word_of(node.args["unit"]), *ends), columns)
        case exp.Date() if node.this:
            only(node, {"this"})
            return cast(operand(node.this), "date", columns, trying=False)
        case exp.TimeToStr(this=exp.Literal()) if node.args.get("format"):  # the format is first
            only(node, {"this", "format"})
            return applied("strftime", [operand(node.args["format"]), operand(node.this)], columns)
    return None


def of_sum(node: Node, operand: Operand, columns: Columns) -> Expr:
    """+ or -, of numbers too."""
    only(node, {"this", "expression"})
    op, left, right = "-" if isinstance(node, exp.Sub) else "+", node.this, node.expression
    if op == "+" and _is_interval(left):
        left, right = right, left
    if _is_interval(right):
        return _moved(operand(left), _interval(right, operand), back=op == "-")
    args = operand(left), operand(right)
    if isinstance(node, exp.DateAdd) or CALENDAR & {each.type for each in args}:
        return finished(_date_arithmetic(op, *args), columns)
    return operate(op, *args)


def _extract(part: str, moment: Node, operand: Operand, columns: Columns) -> Expr:
    inner = moment.unnest()
    if part == "epoch" and isinstance(inner, exp.Sub) and not _is_interval(inner.expression):
        start, end = operand(inner.expression), operand(inner.this)
        if start.type in CALENDAR:
            return operate("elapsed", start, end)
        return operate(part, finished(_date_arithmetic("-", end, start), columns))
    return applied(part, [operand(moment)], columns)


def _is_interval(node: Node) -> bool:
    node = node.unnest()
    if isinstance(node, exp.Mul):
        return any(isinstance(each.unnest(), exp.Interval) for each in (node.this, node.expression))
    cast_to = node.to.this if isinstance(node, exp.Cast) else None
    return isinstance(node, exp.Interval) or cast_to == exp.DataType.Type.INTERVAL


def _interval(node: Node, operand: Operand) -> Interval:
    node = node.unnest()
    if isinstance(node, exp.Mul):
        factor, other = sorted((node.this, node.expression), key=_is_interval)
        terms = _interval(other, operand)
        return [(operate("*", operand(factor), count), unit) for count, unit in terms]
    if node.this is None:
        raise unsupported(node)
    unit = node.args.get("unit")
    if unit is None or isinstance(node.this, exp.Literal):
        return _terms(f"{word_of(node.this)} {word_of(unit) if unit else ''}".strip())
    return [(operand(node.this), _unit(word_of(unit), "INTERVAL"))]


def _named(word: str, known: Collection[str], place: str) -> str:
    singular = word.lower().removesuffix("s")
    name = NAMED[singular].op if singular in NAMED else _SHORT.get(singular, singular)
    if name not in known:
        raise QueryError(f"{place} does not take {word[:40]!r}. Use {', '.join(known)}.")
    return name


def _unit(word: str, place: str) -> str:
    return _named(word, _UNITS, place)


def _part(word: str) -> str:
    """The function that gives this part of a date or a timestamp."""
    return _named(word, [each.op for each in PARTS], "EXTRACT")


def _truncated(word: str, moment: Expr) -> Expr:
    name = _unit(word, "DATE_TRUNC")
    if name in SECONDS and moment.type != "date":
        return operate("time_trunc", constant(name), expect(moment, "timestamp", "DATE_TRUNC"))
    start = operate("date_trunc", constant("day" if name in SECONDS else name), moment)
    return replace(start, timestamp=True)


def _difference(word: str, start: Expr, end: Expr) -> Expr:
    name = _unit(word, "DATE_DIFF")
    # As in DuckDB, text beside a date is a date, and beside a timestamp a timestamp.
    timed = any(each.type == "timestamp" or each.timestamp for each in (start, end))
    start, end = (
        each
        if each.type in CALENDAR
        else expect(each, "timestamp" if timed else "date", "DATE_DIFF")
        for each in (start, end)
    )
    return apply("time_diff" if name in SECONDS else "date_diff", constant(name), start, end)


def _terms(text: str) -> Interval:
    """Of text such as '1 year 6 months'."""
    if not re.fullmatch(rf"(?:{_TERM}\b){{1,8}}\s*", text):
        raise QueryError(
            f"{text[:40]!r} is not an interval in whole units. Write it as INTERVAL 90 MINUTE or "
            "INTERVAL '1 year 6 months'."
        )
    totals = dict.fromkeys(("month", "day", "second"), 0)  # the order in which DuckDB adds them
    for count, word in re.findall(_TERM, text):
        base, size = _base(_unit(word, "INTERVAL"))
        totals[base] += int(count) * size
    return [(number(str(count)), base) for base, count in totals.items() if count]


def _base(name: str) -> tuple[str, int]:
    base = "month" if name in MONTHS else "day" if name in DAYS else "second"
    return base, (MONTHS | DAYS | SECONDS)[name]


def _moved(moment: Expr, by: Interval, *, back: bool) -> Expr:
    """A date that moves by whole days stays one here, and so keeps its keys."""
    if moment.type not in CALENDAR:
        raise QueryError(
            "An INTERVAL can only be added to a date or a timestamp. Write DATE '2024-01-31' for "
            "a constant, or compare DATE_DIFF('day', start, end) with a number."
        )
    for count, name in by:
        if count.exact is None or count.exact.decimal:
            raise QueryError("An INTERVAL needs an integer. Use a smaller unit, or a CAST.")
        base, size = _base(name)
        timed = moment.type == "timestamp" or base == "second"
        if timed and base == "day":
            base, size = "second", size * 86_400
        if size > 1 or back:
            count = operate("*", count, number(str(-size if back else size)))
        op = "add_time_months" if timed and base == "month" else f"add_{base}s"
        moment = folded(apply(op, moment, count))
    return replace(moment, timestamp=moment.type == "date")


def _date_arithmetic(op: str, left: Expr, right: Expr) -> Expr:
    """+ or - with a date or a timestamp on one side at least, and no interval."""
    if op == "+" and right.type in CALENDAR:
        left, right = right, left
    plain = [each.type == "date" and not each.timestamp for each in (left, right)]
    if op == "-" and all(plain):
        return _difference("day", right, left)
    if plain[0] and right.exact and not right.exact.decimal:
        return apply("add_days", left, operate("neg", right) if op == "-" else right)
    if op == "-" and right.type in CALENDAR:
        raise QueryError(
            "Only two dates can be subtracted: a difference of timestamps, as of DATE_TRUNC, is "
            "an interval. Write DATE_DIFF('day', start, end), or another unit."
        )
    raise QueryError(
        "Only an integer can be added to a date, and only an INTERVAL to a timestamp or to "
        "DATE_TRUNC. Write + INTERVAL 1 DAY."
    )
