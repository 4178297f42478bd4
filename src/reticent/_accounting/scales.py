"""Scales for the integer samplers, in grid units, and the privacy that they give."""

import math
from fractions import Fraction

from reticent._accounting.amounts import sqrt_up
from reticent._errors import QueryError

_BITS = 40  # a scale with terms this short keeps the samplers in 64-bit arithmetic
_MOST_NOISE = 10**30  # times the sensitivity; beyond it, estimates would overflow

# A discrete Gaussian of variance v + 9 is, to a factor of 1 +- 1e-76 a coordinate, a continuous
# one of variance v followed by a randomised rounding that commutes with integer shifts. Rounding
# is post-processing, so the continuous curve holds. docs/promise.md has the argument.
ROUNDING_VARIANCE = 9


def laplace_scale(sensitivity: Fraction | int, epsilon: Fraction) -> Fraction:
    """A discrete Laplace scale that is epsilon-DP at this L1 sensitivity."""
    refuse_absurd(epsilon)
    return shortened_scale(sensitivity / epsilon)


def discrete_sigma(squared_sensitivity: Fraction | int, mu: Fraction) -> Fraction:
    """A discrete Gaussian sigma as private as continuous noise of sigma = L2 sensitivity / mu."""
    refuse_absurd(mu)
    return shortened_scale(sqrt_up(squared_sensitivity / mu**2 + ROUNDING_VARIANCE))


def discrete_mu(*parts: tuple[Fraction | int, Fraction]) -> Fraction:
    """The mu of discrete Gaussians drawn together, each a (squared L2 sensitivity, sigma)."""
    return sqrt_up(
        sum((square / (sigma**2 - ROUNDING_VARIANCE) for square, sigma in parts), Fraction(0))
    )


def refuse_absurd(strength: Fraction) -> None:
    """Refuse an epsilon or mu too small for floats to describe its noise."""
    if strength * _MOST_NOISE < 1:
        raise QueryError("This epsilon is so small that the answer would be all noise. Raise it.")


def shortened_scale(scale: Fraction) -> Fraction:
    """The scale itself if its terms are short, or else the next one up that has short terms."""
    if scale.numerator.bit_length() <= _BITS:
        return scale
    shift = max(0, _BITS - scale.numerator.bit_length() + scale.denominator.bit_length())
    return Fraction(math.ceil(scale * 2**shift), 2**shift)
