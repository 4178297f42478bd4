"""Arithmetic and the functions of numbers, on 64-bit floats."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from reticent._errors import QueryError
from reticent._tables.relation.functions.entry import Function, Kind, Quote, corners, setting
from reticent._tables.relation.values import Domain, Expr, of_values

MOST_DECIMALS = 22  # higher powers of ten are not floats

_ONE: tuple[Kind, ...] = ("number",)
_TWO: tuple[Kind, ...] = ("number", "number")
_INFINITY, _NAN = "CAST('inf' AS DOUBLE)", "CAST('nan' AS DOUBLE)"
_NOT_FINITE = Domain(by_zero=True)


def _ieee(strict: Callable[..., float], lenient: np.ufunc) -> Callable[..., float]:
    """The C library's value, as in DuckDB. Where Python raises, that is an infinity or NaN."""

    def value(*numbers: float) -> float:
        try:
            return strict(*numbers)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return float(lenient(*numbers))

    return value


# Division

_divide, _modulo = _ieee(operator.truediv, np.divide), _ieee(math.fmod, np.fmod)


def _spans_zero(part: Domain) -> bool:
    return part.low <= 0 <= part.high


def _finite_divisor(parts: Sequence[Domain]) -> bool:
    """A division by infinity gives a number that no keys account for."""
    return not parts[1].by_zero


def _of_division(parts: Sequence[Domain], most: int) -> Domain:
    return _NOT_FINITE if _spans_zero(parts[1]) else corners(_divide, parts)


def _of_remainder(parts: Sequence[Domain], most: int) -> Domain:
    """It has the sign of the dividend, and is smaller than the divisor."""
    first, last = parts
    size = max(last.size - 1, 0) if first.whole and last.whole else last.size
    return Domain(max(min(first.low, 0), -size), min(max(first.high, 0), size))


def _of_modulo(parts: Sequence[Domain], most: int) -> Domain:
    found = _of_remainder(parts, most)
    return replace(found, high=math.inf, by_zero=True) if _spans_zero(parts[1]) else found


def _of_quotient(parts: Sequence[Domain], most: int) -> Domain:
    first, last = parts
    if not _spans_zero(last):
        return corners(lambda x, y: _trunc(x / y), parts)
    if last.low < 0:
        return Domain(-first.size, first.size)
    return Domain(min(first.low, 0), max(first.high, 0))


def _never_zero(divisor: Expr) -> bool:
    return divisor.op == "literal" and bool(divisor.value)


def _spark_division(args: Sequence[Expr], quote: Quote) -> str:
    if _never_zero(args[1]):
        return "try_divide({0}, {1})"
    # The power is an infinity with the sign of the zero.
    return "try_divide({0} * IF({1} = 0, pow({1}, -1D), 1D), IF({1} = 0, 1D, {1}))"


def _spark_modulo(args: Sequence[Expr], quote: Quote) -> str:
    divisor = "{1}" if _never_zero(args[1]) else f"IF({{1}} = 0, {_NAN}, {{1}})"
    return f"try_mod({{0}}, {divisor})"


# Rounding. Spark's own FLOOR and CEIL give 64-bit integers, and its ROUND goes through decimals.


def _whole(nearest: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(nearest(x), x) if math.isfinite(x) else x


_floor, _ceil, _trunc = _whole(math.floor), _whole(math.ceil), _whole(math.trunc)
_round = _whole(lambda x: math.trunc(x) + math.trunc(2 * math.fmod(x, 1)))


def _spark_floor(x: str) -> str:
    return f"IF(rint({x}) > {x}, rint({x}) - 1, rint({x}))"


def _spark_ceil(x: str) -> str:
    return f"(- {_spark_floor(f'(- {x})')})"


def _spark_trunc(x: str) -> str:
    return f"(signum({x}) * {_spark_floor(f'abs({x})')})"


def spark_round(x: str) -> str:
    """The nearest whole number. A half goes away from zero."""
    return f"IF(abs({x} - rint({x})) = 0.5D, {x} + signum({x}) * 0.5D, rint({x}))"


def _product_error(x: str, y: float) -> str:
    """Spark's SQL for the exact x * y, less its float: each is split in two (Dekker, 1971)."""
    splitter = 2.0**27 + 1
    x_high, y_high = (
        f"({x} * {splitter}D - ({x} * {splitter}D - {x}))",
        y * splitter - (y * splitter - y),
    )
    x_low, y_low = f"({x} - {x_high})", y - y_high
    return (
        f"({x_high} * {y_high}D - {x} * {y}D + {x_high} * {y_low}D + {x_low} * {y_high}D "
        f"+ {x_low} * {y_low}D)"
    )


def _check_digits(args: Sequence[Expr]) -> None:
    if abs(float(str(args[1].value))) > MOST_DECIMALS:
        raise QueryError(f"Round to between -{MOST_DECIMALS} and {MOST_DECIMALS} digits.")


def _to_digits(op: str, whole: Callable[[float], float], spark: Callable[[str], str]) -> Function:
    """ROUND or TRUNC: scale by a power of ten, make it whole, and scale back.

    As in DuckDB, a half that only the scaling made is no half: 2.675 is a little less as a float.
    """

    def steps(x: float, digits: float) -> float:
        scaled = x * math.pow(10, digits) if digits >= 0 else x / math.pow(10, -digits)
        if op == "round" and digits > 0 and scaled % 1 == 0.5:
            short = abs(Fraction(x)) * 10 ** int(digits) < abs(scaled)
            return _trunc(scaled) if short else whole(scaled)
        return whole(scaled)

    def back(count: float, digits: float) -> float:
        return count / math.pow(10, digits) if digits >= 0 else count * math.pow(10, -digits)

    def value(x: float, digits: float) -> float:
        found = back(steps(x, digits), digits)
        return found if math.isfinite(found) else x

    def domain(parts: Sequence[Domain], most: int) -> Domain:
        number, digits = parts[0], setting(parts[1])
        found = replace(corners(value, parts), whole=digits <= 0 or number.whole)
        first, last = steps(number.low, digits), steps(number.high, digits)
        if not digits or evaluated(parts) or not 0 <= last - first < most:
            return found
        return of_values(back(count, digits) for count in range(int(first), int(last) + 1))

    def evaluated(parts: Sequence[Domain]) -> bool:
        return setting(parts[1]) > 0 and parts[0].count is not None

    def on_spark(args: Sequence[Expr], quote: Quote) -> str:
        digits = float(str(args[1].value))
        if not digits:
            return spark("{0}")
        there, again = "*/" if digits > 0 else "/*"
        scale = quote(10.0 ** abs(digits))
        scaled = f"({{0}} {there} {scale})"
        count = spark(scaled)
        if op == "round" and digits > 0:
            short = f"signum({{0}}) * {_product_error('{0}', 10.0**digits)} < 0"
            nearer = f"signum({{0}}) * (abs({scaled}) - 0.5D)"
            count = f"IF(abs({scaled}) % 1 = 0.5D AND {short}, {nearer}, {count})"
        return f"IF(abs({scaled}) < {_INFINITY}, {count} {again} {scale}, {{0}})"

    return Function(
        op, op, ("number", "integer"), "number", value, f"{op}({{0}}, {{1}})", on_spark,
        defaults=(0.0,), fixed=(1,), check=_check_digits,
        monotone=True, domain=domain, evaluated=evaluated,
    )  # fmt: skip


def _to_whole(op: str, value: Callable[[float], float], spark: Callable[[str], str]) -> Function:
    """Its keys are every bin of the range, since a column's bounds may be wider than its keys."""
    return Function(
        op, op, _ONE, "number", value, f"{op}({{0}})", spark("{0}"), monotone=True, evaluated=False,
        domain=lambda parts, most: replace(corners(value, parts), whole=True),
    )  # fmt: skip


def _of_fitted(parts: Sequence[Domain], most: int) -> Domain:
    number, limit = parts[0], setting(parts[1])
    if number.size < limit or not number.bounded:
        return number
    low, high = (min(max(end, -limit), limit) for end in _ends(number))
    return Domain(low, high)


def _ends(part: Domain) -> list[float]:
    return [part.low, part.high]


LARGEST_SINGLE = 2.0**128 - 2.0**103  # from here on, a 32-bit float is infinite


def _single(x: float) -> float:
    return float(np.float32(x)) if abs(x) < LARGEST_SINGLE else x * math.inf


_TO_SINGLE = (
    f"CASE WHEN abs({{0}}) < CAST('{LARGEST_SINGLE!r}' AS DOUBLE) "
    f"THEN CAST(TRY_CAST({{0}} AS FLOAT) AS DOUBLE) ELSE {{0}} * {_INFINITY} END"
)


# Signs, powers and logarithms

_power = _ieee(math.pow, np.power)


def _of_abs(parts: Sequence[Domain], most: int) -> Domain:
    found = corners(abs, parts)
    return replace(found, low=0) if _spans_zero(parts[0]) else found


def _sign(x: float) -> float:
    return float((x > 0) - (x < 0))


def _of_sign(parts: Sequence[Domain], most: int) -> Domain:
    found = corners(_sign, parts)
    return found if parts[0].high < math.inf else replace(found, low=min(found.low, 0))  # NaN's


def _of_power(parts: Sequence[Domain], most: int) -> Domain:
    base, exponent = parts
    if exponent.low < 0 and _spans_zero(base):
        return _NOT_FINITE
    if base.low < 0 and not (exponent.whole and exponent.low == exponent.high):
        return _NOT_FINITE
    found = corners(_power, parts)
    if base.low < 0 < base.high:
        found = replace(found, low=min(found.low, 0))
    whole = base.whole and exponent.whole and exponent.low >= 0
    may_be_nan = math.inf in (base.high, exponent.high)
    return replace(found, whole=whole, high=math.inf if may_be_nan else found.high)


def _exact_power(parts: Sequence[Domain]) -> bool:
    """Engines differ in the last digit of any other, so a row could miss its key."""
    found = _of_power(parts, 0)
    return found.whole and found.size <= 2**53


def _from_zero(value: Callable[[float], float], parts: Sequence[Domain], most: int) -> Domain:
    """For a rising function that is NaN below zero."""
    low, high = (value(max(end, 0.0)) for end in _ends(parts[0]))
    if parts[0].low < 0:
        return Domain(low, by_zero=True)
    return Domain(low, high, by_zero=math.isinf(low))


def _logarithm(
    op: str, strict: Callable[[float], float], lenient: np.ufunc, spark: str
) -> Function:
    value = _ieee(strict, lenient)
    return Function(
        op, op, _ONE, "number", value, f"{op}({{0}})",
        f"CASE WHEN {{0}} > 0 THEN {spark} WHEN {{0}} = 0 THEN - {_INFINITY} "
        f"WHEN {{0}} < 0 THEN {_NAN} END",
        monotone=True, domain=partial(_from_zero, value), evaluated=False,
    )  # fmt: skip


_sqrt = _ieee(math.sqrt, np.sqrt)

ENTRIES = [
    Function("+", "", _TWO, "number", operator.add, "({0} + {1})", monotone=True, keeps_whole=True),
    Function("-", "", _TWO, "number", operator.sub, "({0} - {1})", monotone=True, keeps_whole=True),
    Function("*", "", _TWO, "number", operator.mul, "({0} * {1})", monotone=True, keeps_whole=True),
    Function("neg", "", _ONE, "number", operator.neg, "(- {0})", monotone=True, keeps_whole=True),
    Function(
        "/", "", _TWO, "number", _divide, "({0} / {1})", _spark_division,
        domain=_of_division, evaluated=_finite_divisor,
    ),
    Function(
        "%", "", _TWO, "number", _modulo, "({0} % {1})", _spark_modulo,
        domain=_of_modulo, evaluated=_finite_divisor, keeps_whole=True,
    ),
    # The % and // of integers, which are NULL for a divisor of zero.
    Function(
        "remainder", "", _TWO, "number", lambda x, y: _modulo(x, y) if y else None,
        "({0} % CASE WHEN {1} <> 0 THEN {1} END)", "try_mod({0}, {1})",
        domain=_of_remainder, keeps_whole=True,
    ),
    Function(
        "quotient", "", _TWO, "integer", lambda x, y: _trunc(x / y) if y else None,
        "trunc({0} / CASE WHEN {1} <> 0 THEN {1} END)", _spark_trunc("try_divide({0}, {1})"),
        domain=_of_quotient,
    ),
    Function("abs", "abs", _ONE, "number", abs, "abs({0})", domain=_of_abs, keeps_whole=True),
    Function(
        "sign", "sign", _ONE, "integer", _sign, "sign({0})", "nanvl(signum({0}) + 0D, 0D)",
        monotone=True, domain=_of_sign, evaluated=False, size=1,
    ),
    _to_whole("floor", _floor, _spark_floor),
    _to_whole("ceil", _ceil, _spark_ceil),
    _to_digits("round", _round, spark_round),
    _to_digits("trunc", _trunc, _spark_trunc),
    # For the casts to DECIMAL and FLOAT.
    Function(
        "fitted", "", _TWO, "number", lambda x, limit: x if abs(x) < limit else None,
        "CASE WHEN abs({0}) < {1} THEN {0} END",
        fixed=(1,), monotone=True, domain=_of_fitted, evaluated=False, keeps_whole=True,
    ),
    Function("single", "", _ONE, "number", _single, _TO_SINGLE, monotone=True, keeps_whole=True),
    Function(
        "sqrt", "sqrt", _ONE, "number", _sqrt, "sqrt({0})",
        monotone=True, domain=partial(_from_zero, _sqrt),
    ),
    Function(
        "power", "power pow", _TWO, "number", _power, "pow({0}, {1})",
        f"IF({{0}} = 1 AND isnan({{1}}) OR abs({{0}}) = 1 AND abs({{1}}) = {_INFINITY}, 1D, "
        "pow({0}, {1}))",
        domain=_of_power, evaluated=_exact_power,
    ),
    Function(
        "exp", "exp", _ONE, "number", _ieee(math.exp, np.exp), "exp({0})",
        monotone=True, evaluated=False,
    ),
    _logarithm("ln", math.log, np.log, "ln({0})"),
    _logarithm("log10", math.log10, np.log10, "log10({0})"),
    # Spark divides two logarithms, which can miss the whole number.
    _logarithm(
        "log2", math.log2, np.log2, "IF(pow(2D, rint(log2({0}))) = {0}, rint(log2({0})), log2({0}))"
    ),
    Function("pi", "pi", (), "number", lambda: math.pi, "pi()"),
]  # fmt: skip
