"""Gaussian noise that several parties add in shares (Kairouz, Liu and Steinke, 2021).

A sum of discrete Gaussians is not one. But the sum of n, each of variance v >= 1/4, gives every
integer the chance that a discrete Gaussian of variance n v does, to a factor of exp(+-tau / 2):

    tau = 10 (sum over j = 1, ..., n - 1 of exp(-2 pi^2 v j / (j + 1))).

Shares here are wide enough for tau to be far below the 1e-76 that scales.py already allows for.
"""

import math
from fractions import Fraction

from reticent._accounting.amounts import sqrt_up
from reticent._accounting.scales import ROUNDING_VARIANCE, refuse_absurd, shortened_scale

_LEAST_VARIANCE = 25  # tau is then below 1e-106 a share
_MOST_DEPARTURE = 1e-76


def sum_departure(sigma: Fraction, shares: int) -> float:
    """tau, for this many discrete Gaussians of this sigma, which is at least 1/2."""
    exponent = -2 * math.pi**2 * float(sigma**2)
    return 10 * math.fsum(math.exp(exponent * j / (j + 1)) for j in range(1, shares))


def share_sigma(squared_sensitivity: Fraction | int, mu: Fraction, shares: int) -> Fraction:
    """A sigma such that the sum of `shares` draws is as private as `discrete_sigma`'s one."""
    refuse_absurd(mu)
    variance = (squared_sensitivity / mu**2 + ROUNDING_VARIANCE) / shares
    return shortened_scale(sqrt_up(max(variance, Fraction(_LEAST_VARIANCE))))


def summed_mu(squared_sensitivity: Fraction | int, sigma: Fraction, shares: int) -> Fraction:
    """The mu of the sum of `shares` independent discrete Gaussians of this sigma."""
    if sigma**2 < _LEAST_VARIANCE or sum_departure(sigma, shares) > _MOST_DEPARTURE:
        raise ValueError("shares this narrow do not add up to a discrete Gaussian")
    return sqrt_up(squared_sensitivity / (shares * sigma**2 - ROUNDING_VARIANCE))
