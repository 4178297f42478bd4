"""Exact numbers: reading them as people write them, rounding them up, and printing them."""

import math
import numbers
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction

from reticent._errors import QueryError

Amount = Fraction | float
"""An exact number. The only float that stands in for one is infinity."""


def exact(value: object, name: str) -> Amount:
    """The number as it is written: 0.1 is one tenth, whether given as text or as a float."""
    if isinstance(value, numbers.Rational) and not isinstance(value, bool):
        return Fraction(int(value.numerator), int(value.denominator))
    if value is None:
        raise QueryError(f"{name} is missing. Give it a number: it has no default.")
    try:
        decimal = Decimal(str(value))
    except ArithmeticError:
        decimal = Decimal("nan")
    if decimal.is_nan():
        raise QueryError(f"{name} must be a number, such as 0.5, not {value!r}.")
    if decimal.is_infinite():
        return float(decimal)
    if abs(decimal.adjusted()) > 400:  # 1e999999999 would take minutes to expand
        raise QueryError(f"{name} is out of range at {value}. Give a number nearer to 1.")
    return Fraction(decimal)


def parse_positive(value: object, name: str) -> Fraction:
    """A finite number above zero."""
    amount = exact(value, name)
    if not isinstance(amount, Fraction) or not 0 < amount <= 10**100:
        raise QueryError(f"{name} must be above 0 and at most 1e100, not {value}.")
    return amount


def parse_epsilon(value: object) -> Fraction:
    """The epsilon of one release."""
    return parse_positive(value, "epsilon")


def parse_delta(value: object) -> Fraction:
    """A probability below one."""
    amount = exact(value, "delta")
    if not isinstance(amount, Fraction) or not 0 <= amount < 1:
        raise QueryError(f"delta must be at least 0 and below 1, such as 1e-6, not {value}.")
    return amount


def parse_share(value: object, name: str = "share") -> Fraction:
    """A part of a whole, as 0.1 or "10%"."""
    if isinstance(value, str) and value.rstrip().endswith("%"):
        amount = exact(value.rstrip().removesuffix("%"), name) / 100
    else:
        amount = exact(value, name)
    if not isinstance(amount, Fraction) or not 0 < amount <= 1:
        raise QueryError(f"{name} must be above 0 and at most 1, such as 0.1 or 10%, not {value}.")
    return amount


def round_up(amount: Fraction, digits: int) -> Fraction:
    """The least decimal of `digits` significant digits that is not below `amount`."""
    context = Context(prec=digits, rounding=ROUND_CEILING)
    return Fraction(context.divide(Decimal(amount.numerator), Decimal(amount.denominator)))


def round_down(amount: Fraction, digits: int) -> Fraction:
    context = Context(prec=digits, rounding=ROUND_FLOOR)
    return Fraction(context.divide(Decimal(amount.numerator), Decimal(amount.denominator)))


def sqrt_down(square: Fraction) -> Fraction:
    """A lower bound on the square root, exact where that is rational."""
    return square / sqrt_up(square) if square else square


def sqrt_up(square: Fraction | int) -> Fraction:
    """An upper bound on the square root, exact where that is rational and else within 2^-64."""
    scaled = square.numerator * square.denominator << 128
    root = math.isqrt(scaled)
    return Fraction(root + (root * root < scaled), square.denominator << 64)


def as_json(amount: Amount) -> int | float | str:
    """The amount for strict JSON, in which infinity is the string "inf"."""
    if isinstance(amount, float):
        return "inf"
    return amount.numerator if amount.denominator == 1 else float(amount)


def as_text(amount: Amount) -> str:
    """The amount as it is usually written. Ledgers store tiers that are named so."""
    return str(as_json(amount))


def exact_text(amount: Amount) -> str:
    """The amount for a message, in which unequal amounts never look equal."""
    usual = as_text(amount)
    if isinstance(amount, float) or Fraction(usual) == amount:
        return usual
    decimal = Context(prec=60).divide(Decimal(amount.numerator), Decimal(amount.denominator))
    return f"{decimal:g}" if Fraction(decimal) == amount else str(amount)
