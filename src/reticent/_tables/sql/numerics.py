"""DuckDB's integers, decimals and doubles, on engines that hold every number as a 64-bit float.

A decimal is held as the float nearest to it, and its arithmetic is done on whole numbers of its
last digit: 0.1 + 0.2 is (1 + 2) / 10. That is exact for as many digits as a float has. Beyond them
a result is rounded, and an operator whose answer could turn on the lost digits is refused.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from reticent._errors import QueryError
from reticent._tables.relation.expressions import (
    CHOICES,
    COMPARISONS,
    Exact,
    Expr,
    apply,
    constant,
    results,
)

_MOST_DIGITS = 38  # DuckDB reads a longer decimal as a double
_MOST_DECIMALS = 22  # higher powers of ten are not floats
_USUAL_SIZE = 2.0**26  # for an integer without bounds: two can be multiplied, and no more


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
        return expr
    plain = replace(expr, exact=None)
    # A float makes -0 of an integer such as 0 * -1, and 1 / -0 is not 1 / 0.
    return plain if expr.op in {"column", "literal"} else apply("+", plain, constant(0.0))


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
    """`apply`, with the result and the type that DuckDB gives."""
    built = apply(op, *args)
    values = results(op, args) if op in CHOICES else args
    if built.type == "date":
        return replace(built, timestamp=any(each.timestamp for each in values))
    numbers = [each for each in values if each.type == "number"]
    if op == "neg" and isinstance(args[0].value, float):  # a negative literal
        return replace(args[0], value=0.0 - args[0].value if args[0].exact else -args[0].value)
    kinds = [each.exact for each in numbers if each.exact]
    if not kinds:
        return built
    all_exact = len(kinds) == len(numbers)
    if op in {*COMPARISONS, "in"}:
        require_exact(*numbers if all_exact else ())
    if built.type != "number":
        return built
    if op == "/" or not all_exact or (op in {"floor", "ceil"} and not kinds[0].decimal):
        return apply(op, *map(as_double, args))
    if op in CHOICES:
        return replace(built, exact=_shared(kinds))
    if op in {"floor", "ceil"}:
        require_exact(*args)
        return replace(built, exact=replace(kinds[0], size=kinds[0].size + 1, decimals=0))
    if op in {"neg", "abs"}:
        return replace(built, exact=kinds[0])
    return _exactly(built, *kinds)


def _shared(kinds: Sequence[Exact]) -> Exact:
    """The type that holds a value of any of these."""
    return Exact(
        max(kind.size for kind in kinds),
        max(kind.decimals for kind in kinds),
        any(kind.decimal for kind in kinds),
        any(kind.rounded for kind in kinds),
    )


def _exactly(built: Expr, first: Exact, second: Exact) -> Expr:
    """+, -, * or % of integers and decimals."""
    op, (left, right), kind = built.op, built.args, _shared([first, second])
    scales = kind.decimals, kind.decimals
    if op == "*":
        scales = first.decimals, second.decimals
        kind = replace(kind, size=first.size * second.size, decimals=sum(scales))
    elif op != "%":
        kind = replace(kind, size=first.size + second.size)
    if not _fits(kind):
        if op == "%":
            raise _too_long()
        return replace(built, exact=replace(kind, rounded=True))
    if op == "%":
        if right.value == 0:
            raise QueryError("An integer or a decimal % 0 is always NULL. Use another divisor.")
        op, kind = "remainder", replace(kind, size=min(first.size, second.size))
    whole = apply(op, _in_units(left, scales[0]), _in_units(right, scales[1]))
    value = apply("/", whole, constant(10.0**kind.decimals)) if kind.decimals else whole
    return replace(value, exact=kind)


def _fits(kind: Exact) -> bool:
    if kind.rounded or kind.decimals > _MOST_DECIMALS:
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
