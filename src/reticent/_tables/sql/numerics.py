"""DuckDB's integers, decimals and doubles, on engines that hold every number as a 64-bit float.

A decimal is held as the float nearest to it, and its arithmetic is done on whole numbers of its
last digit: 0.1 + 0.2 is (1 + 2) / 10. That is exact for as many digits as a float has. Beyond them
a result is rounded, and an operator whose answer could turn on the lost digits is refused.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from reticent._errors import QueryError
from reticent._tables.relation.constants import folded
from reticent._tables.relation.expressions import (
    CHOICES,
    COMPARISONS,
    NULL,
    TRUTHS,
    Exact,
    Expr,
    apply,
    constant,
    results,
)
from reticent._tables.relation.functions import FUNCTIONS
from reticent._tables.relation.functions.maths import MOST_DECIMALS

NUMERAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")

_MOST_DIGITS = 38  # DuckDB reads a longer decimal as a double
_USUAL_SIZE = 2.0**26  # for an integer without bounds: two can be multiplied, and no more
_MATCHES = {*COMPARISONS, "is_not_distinct", "in", "between"}
_ROUNDED_AS_SINGLE = {"+", "-", "*", "/", "%", "round", "trunc"}
_KEPT_AS_SINGLE = {*CHOICES, *_MATCHES, "neg", "abs", "floor", "ceil"}


def number(text: str) -> Expr:
    """A literal: 2 is an integer, 2.5 a decimal and 2.5e0 a double."""
    try:
        value = float(text)
    except ValueError:  # sqlglot takes all of 1e3-5 for a number
        raise QueryError(f"{text[:40]} is not a number. Put spaces around + and -.") from None
    if not math.isfinite(value):
        raise QueryError(f"{text[:40]} is not a finite number. Write a smaller one.")
    _, point, decimals = text.partition(".")
    if "e" in text.lower() or (point and sum(map(str.isdigit, text)) > _MOST_DIGITS):
        return constant(value)
    rounded = abs(value) >= 2**53 or Decimal(repr(value)) != Decimal(text)
    exact = Exact(abs(value), len(decimals.rstrip("0")), bool(point), rounded)
    return replace(constant(value + 0.0), exact=exact)


def as_integer(expr: Expr, size: float = math.inf) -> Expr:
    """Marks an expression as an integer. `size` is how far from zero its bounds reach."""
    return replace(expr, exact=Exact(size if math.isfinite(size) else _USUAL_SIZE))


def as_double(expr: Expr) -> Expr:
    if expr.exact is None:
        return replace(expr, single=False) if expr.single else expr
    plain = replace(expr, exact=None)
    # A float makes -0 of an integer such as 0 * -1, and 1 / -0 is not 1 / 0.
    return plain if expr.op in {"column", "literal"} else apply("+", plain, constant(0.0))


def as_single(expr: Expr) -> Expr:
    """Rounded to a 32-bit FLOAT."""
    if expr.single or expr.type != "number" or expr.is_null:
        return expr
    return replace(folded(apply("single", as_double(expr))), single=True)


def as_decimal(expr: Expr, decimals: int, digits: int, size: float) -> Expr:
    """Rounded to a DECIMAL, or NULL if it has too many digits. `size` is that of its bounds."""
    limit = 10.0 ** (digits - decimals)
    if expr.exact:
        value = operate("round", expr, number(str(decimals)))
        assert value.exact
        kind = replace(value.exact, decimal=True)
        if kind.size < limit:
            return replace(value, exact=kind)
        units = _in_units(value, kind.decimals)
    else:
        kind = Exact(size + 1 if math.isfinite(size) else _USUAL_SIZE, decimals, decimal=True)
        scaled = folded(apply("*", expr, constant(10.0**decimals))) if decimals else expr
        units = folded(apply("round", scaled))
    kind = replace(kind, size=min(kind.size, limit))
    units = folded(apply("fitted", units, constant(limit * 10.0**kind.decimals)))
    return _of_units(units, replace(kind, rounded=not _fits(kind)))


def require_exact(*operands: Expr) -> None:
    if any(each.exact and each.exact.rounded for each in operands):
        raise _too_long()


def _too_long() -> QueryError:
    return QueryError(
        "An integer or a decimal in the query may have over 15 digits, which are not all kept. "
        "Write fewer digits, declare narrower bounds, or round on purpose with "
        'CAST(... AS DOUBLE). Declare a column of long ids with type = "text".'
    )


def operate(op: str, *args: Expr) -> Expr:
    """`apply`, with the result and the type that DuckDB gives. Constants give a literal."""
    if op == "//":
        if all(each.exact and not each.exact.decimal for each in args):
            return folded(_exactly(apply("quotient", *args)))
        divisor = operate("case", operate("=", args[1], number("0")), NULL, args[1])
        return operate("/", args[0], divisor)
    args = tuple(coerced(op, args))
    numbers = _numbers(op, args)
    if any(each.single for each in numbers) and all(each.single or each.exact for each in numbers):
        if op in _KEPT_AS_SINGLE:
            built = apply(op, *map(as_single, args))
            return folded(replace(built, single=built.type == "number"))
        if op in _ROUNDED_AS_SINGLE:
            return as_single(folded(apply(op, *map(as_single, numbers), *args[len(numbers) :])))
    return folded(_typed(op, args, numbers))


def _numbers(op: str, args: Sequence[Expr]) -> list[Expr]:
    """The operands whose types decide the result's."""
    values = results(op, args) if op in CHOICES else args[:1] if op in {"round", "trunc"} else args
    return [each for each in values if each.type == "number"]


def _typed(op: str, args: Sequence[Expr], numbers: Sequence[Expr]) -> Expr:
    built = apply(op, *args)
    if built.type == "date" and op in CHOICES:
        return replace(built, timestamp=any(each.timestamp for each in args))
    if op in FUNCTIONS and FUNCTIONS[op].gives == "integer":
        return as_integer(built, FUNCTIONS[op].size)
    kinds = [each.exact for each in numbers if each.exact]
    all_exact = len(kinds) == len(numbers)
    if op in _MATCHES or built.type == "text":
        require_exact(*numbers if all_exact else ())
    if not kinds or built.type != "number":
        return built
    if all_exact and op in CHOICES:
        return replace(built, exact=_shared(kinds))
    if all_exact and op in {"+", "-", "*", "%"}:
        return _exactly(built)
    if op in {"neg", "abs"}:
        return replace(built, exact=kinds[0])
    if op in {"round", "trunc"}:
        return _rounded(op, args[0], int(float(str(built.args[1].value))))
    if op in {"floor", "ceil"} and kinds[0].decimal:
        require_exact(*args)
        return replace(built, exact=replace(kinds[0], size=kinds[0].size + 1, decimals=0))
    return apply(op, *map(as_double, args))


def coerced(op: str, args: Sequence[Expr]) -> Sequence[Expr]:
    """The operands after DuckDB's own casts: in n = '1', ok = 'true' and ok = 1."""
    if op not in _MATCHES and op not in {"coalesce", "+", "-", "*", "/", "%"}:
        return args
    types = {each.type for each in args} - {"null"}
    if types == {"number", "text"}:
        numbers = [each for each in args if each.type == "number"]
        like = next((each for each in numbers if not each.exact), numbers[0])
        if like.exact and like.exact.decimal and op not in {*_MATCHES, "coalesce"}:
            return args  # DuckDB would make doubles of both
        return [_number_like(each, like) if each.type == "text" else each for each in args]
    if "boolean" not in types or len(types) == 1 or op not in _MATCHES:
        return args
    truths = list(map(_truth, args))
    if all(each.type in {"boolean", "null"} for each in truths):
        return truths
    if "number" not in types:
        return args
    return [
        as_integer(Expr("cast", "number", (each,), "integer"), 1)
        if each.type == "boolean"
        else each
        for each in args
    ]


def _truth(expr: Expr) -> Expr:
    if expr.op == "literal" and expr.type == "number" and expr.value in {0, 1}:
        return constant(bool(expr.value))
    if expr.op == "literal" and expr.type == "text" and str(expr.value).lower() in TRUTHS:
        return constant(TRUTHS[str(expr.value).lower()])
    return expr


def _number_like(text: Expr, other: Expr) -> Expr:
    word = str(text.value).strip(" ")
    if text.op != "literal" or not NUMERAL.fullmatch(word):
        return text
    read = number(word)
    if other.exact is None:
        return as_single(constant(float(word))) if other.single else constant(float(word))
    if read.exact is None or read.exact.decimals > other.exact.decimals:
        raise QueryError(f"DuckDB would round {word[:40]!r} here. Write it without quotes.")
    return replace(read, exact=replace(read.exact, decimal=other.exact.decimal))


def _rounded(op: str, value: Expr, kept: int) -> Expr:
    """ROUND or TRUNC of an integer or a decimal."""
    require_exact(value)
    assert value.exact
    own = value.exact.decimals
    if kept >= own and own:
        return value
    kept = min(kept, own)
    kind = replace(
        value.exact, size=value.exact.size + 10.0**-kept * (kept < own), decimals=max(kept, 0)
    )
    if kept <= 0:
        return replace(apply(op, value, number(str(kept))), exact=kind)
    scaled = folded(apply("/", _in_units(value, own), constant(10.0 ** (own - kept))))
    return _of_units(folded(apply(op, scaled)), kind)


def _shared(kinds: Sequence[Exact]) -> Exact:
    """The type that holds a value of any of these."""
    return Exact(
        max(kind.size for kind in kinds),
        max(kind.decimals for kind in kinds),
        any(kind.decimal for kind in kinds),
        any(kind.rounded for kind in kinds),
    )


def _exactly(built: Expr) -> Expr:
    """+, -, *, // or % of integers and decimals."""
    op, (left, right) = built.op, built.args
    first, second = left.exact, right.exact
    assert first
    assert second
    kind, divides = _shared([first, second]), op in {"%", "quotient"}
    scales = kind.decimals, kind.decimals
    if op == "*":
        scales = first.decimals, second.decimals
        kind = replace(kind, size=first.size * second.size, decimals=sum(scales))
    elif not divides:
        kind = replace(kind, size=first.size + second.size)
    if not _fits(kind):
        if divides:
            raise _too_long()
        return replace(built, exact=replace(kind, rounded=True))
    if divides and right.op == "literal" and right.value == 0:
        raise QueryError("An integer or a decimal % 0 or // 0 is always NULL. Use another divisor.")
    if op == "%":
        op, kind = "remainder", replace(kind, size=min(first.size, second.size))
    whole = apply(op, _in_units(left, scales[0]), _in_units(right, scales[1]))
    return _of_units(folded(whole), kind)


def _of_units(units: Expr, kind: Exact) -> Expr:
    """The decimal that has so many of its last digit."""
    value = apply("/", units, constant(10.0**kind.decimals)) if kind.decimals else units
    if value.op == "literal" and isinstance(value.value, float):
        value = constant(value.value + 0.0)  # an integer has no -0
    return folded(replace(value, exact=kind))


def _fits(kind: Exact) -> bool:
    if kind.rounded or kind.decimals > MOST_DECIMALS:
        return False
    return kind.size * 10.0**kind.decimals < (1e15 if kind.decimals else 2**53)


def _in_units(expr: Expr, decimals: int) -> Expr:
    """The expression times 10^decimals, which is a whole number."""
    own = expr.exact.decimals if expr.exact else 0
    if not decimals or (expr.op == "literal" and expr.value is None):
        return expr
    if expr.op == "literal":
        return constant(float(Decimal(repr(expr.value)).scaleb(decimals)))
    if not own or expr.op == "/":
        whole = expr.args[0] if own else expr
        return apply("*", whole, constant(10.0 ** (decimals - own))) if decimals > own else whole
    if expr.op == "column":  # a key of the noisy table
        return apply("round", apply("*", expr, constant(10.0**decimals)))
    parts = (arg if arg.type == "boolean" else _in_units(arg, decimals) for arg in expr.args)
    return apply(expr.op, *parts)
