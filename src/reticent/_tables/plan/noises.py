"""What differs between Laplace and Gaussian noise: the norm, the scale, the charge and the draw.

A level is how much signal a budget lets through: epsilon under Laplace noise, and
sensitivity / sigma under Gaussian noise. A bound is an L1 norm or a squared L2 norm, in grid units.
The steps of a release each take a fixed share of level^power, so that they add up to it.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist

from reticent._accounting import (
    FREE,
    Cost,
    discrete_mu,
    discrete_sigma,
    gaussian_epsilon,
    gaussian_holds,
    gaussian_mu,
    laplace_scale,
    round_up,
    sqrt_down,
    sqrt_up,
)
from reticent._noise import Integers, discrete_gaussian, discrete_laplace
from reticent.personal._planner import LAPLACE_MARGIN, NORMAL_MARGIN

_CHARGE_DIGITS = 6  # charges are rounded up to this, so that accounts stay short and readable
_EIGHT_OVER_PI = Fraction(2546, 1000)  # rounded down


def _insist(kept: bool) -> None:
    if not kept:
        raise AssertionError("the plan loses more privacy than was offered")


@dataclass(frozen=True)
class Laplace:
    """Pure DP. The epsilons of a release's steps add up."""

    name = "laplace"
    power = 1
    peaked = True
    critical_value = LAPLACE_MARGIN

    def level(self, offer: Cost) -> Fraction:
        return Fraction(offer.epsilon)

    def variance(self, bound: int, share: Fraction) -> float:
        """At a level of 1."""
        return 2.0 * float(bound / share) ** 2

    def scale(self, bound: int, level: Fraction, share: Fraction) -> Fraction:
        scale = laplace_scale(bound, level * share)
        _insist(bound / scale <= level * share)
        return scale

    def rate(self, bound: int, level: Fraction, share: Fraction) -> Fraction:
        """For the exponential mechanism: how far a unit of mass may move the log odds."""
        return level * share / bound

    def deviation(self, scale: Fraction) -> float:
        return math.sqrt(2) * float(scale)

    def tail(self, chance: float, draws: int = 1) -> float:
        """What a sum of draws exceeds with this small chance, in deviations of one draw."""
        # The sum is a difference of two gamma variables, whose tail is exp(-t) x a polynomial.
        terms = [
            sum(math.comb(draws - 1 + i, i) / 2 ** (draws + i) for i in range(draws - j))
            / math.factorial(j)
            for j in range(draws)
        ]
        scales = 0.0
        for _ in range(12):
            scales = math.log(sum(k * scales**j for j, k in enumerate(terms)) / chance)
        return scales / math.sqrt(2)

    def charge(self, loss: Fraction, offer: Cost) -> Cost:
        """What a tier pays for losing this much of level^power."""
        _insist(loss <= self.level(offer))
        return Cost(min(round_up(loss, _CHARGE_DIGITS), offer.epsilon))

    def draw(self, scale: Fraction, count: int) -> Integers:
        return discrete_laplace(scale, count)


@dataclass(frozen=True)
class Gaussian:
    """Gaussian DP (Dong, Roth and Su, 2022). The squared levels of a release's steps add up."""

    name = "gaussian"
    power = 2
    peaked = False
    critical_value = NORMAL_MARGIN

    def level(self, offer: Cost) -> Fraction:
        if offer.rho:
            return sqrt_down(2 * offer.rho)
        return gaussian_mu(Fraction(offer.epsilon), offer.delta)

    def variance(self, bound: int, share: Fraction) -> float:
        return float(bound / share)

    def scale(self, bound: int, level: Fraction, share: Fraction) -> Fraction:
        # The slack covers the rounding of the square roots in the check.
        sigma = discrete_sigma(bound / share * (1 + Fraction(1, 2**50)), level)
        _insist(discrete_mu((bound / share, sigma)) <= level)
        return sigma

    def rate(self, bound: int, level: Fraction, share: Fraction) -> Fraction:
        """Moving any log odds by r moves a probit by at most r sqrt(pi/8): docs/promise.md."""
        return level * sqrt_down(share * _EIGHT_OVER_PI / bound)

    def deviation(self, scale: Fraction) -> float:
        return float(scale)

    def tail(self, chance: float, draws: int = 1) -> float:
        return -NormalDist().inv_cdf(chance) * math.sqrt(draws)

    def charge(self, loss: Fraction, offer: Cost) -> Cost:
        if not loss:
            return FREE
        if offer.rho:
            _insist(loss / 2 <= offer.rho)
            return Cost(Fraction(0), rho=min(round_up(loss / 2, _CHARGE_DIGITS), offer.rho))
        mu = sqrt_up(loss)
        least = round_up(gaussian_epsilon(mu, offer.delta), _CHARGE_DIGITS)
        epsilon = min(least, Fraction(offer.epsilon))
        _insist(gaussian_holds(mu, epsilon, offer.delta))
        return Cost(epsilon, offer.delta)

    def draw(self, scale: Fraction, count: int) -> Integers:
        return discrete_gaussian(scale, count)


Noise = Laplace | Gaussian
