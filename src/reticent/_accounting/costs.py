"""What a release costs, and how tiers are ranked by their limits."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from reticent._accounting.amounts import Amount, as_json, exact_text
from reticent._accounting.concentrated import concentrated_rho

EVERYONE = "everyone"
"""The one tier of a table with one budget."""


@dataclass(frozen=True)
class Cost:
    """An exact (epsilon, delta), and on top of it a zCDP rho, which only a zCDP account can pay.

    Only a limit may have an infinite epsilon.
    """

    epsilon: Amount
    delta: Fraction = Fraction(0)
    rho: Fraction = Fraction(0)

    def __add__(self, other: "Cost") -> "Cost":
        """Basic composition, which holds when each cost is chosen after seeing earlier answers."""
        return Cost(self.epsilon + other.epsilon, self.delta + other.delta, self.rho + other.rho)

    def __str__(self) -> str:
        delta = f", delta {exact_text(self.delta)}" if self.delta else ""
        main = f"rho {exact_text(self.rho)}" if self.rho else f"epsilon {exact_text(self.epsilon)}"
        return main + delta

    def less(self, other: "Cost") -> "Cost":
        """What is left of this after `other`, and never below zero."""
        none = Fraction(0)
        return Cost(
            max(self.epsilon - other.epsilon, none),
            max(self.delta - other.delta, none),
            max(self.rho - other.rho, none),
        )

    def within(self, other: "Cost") -> bool:
        return self.epsilon <= other.epsilon and self.delta <= other.delta and self.rho <= other.rho

    @property
    def parts(self) -> tuple[Amount, Fraction, Fraction]:
        return self.epsilon, self.delta, self.rho

    @property
    def infinite(self) -> bool:
        return self.epsilon == math.inf

    def to_json(self) -> dict[str, int | float | str]:
        rho = {"rho": as_json(self.rho)} if self.rho else {}
        return {"epsilon": as_json(self.epsilon), "delta": as_json(self.delta), **rho}


FREE = Cost(Fraction(0))


def highest(costs: Iterable[Cost]) -> Cost:
    """The largest epsilon, delta and rho, each by itself."""
    return _each(max, [FREE, *costs])


def lowest(costs: Iterable[Cost]) -> Cost:
    return _each(min, costs)


def _each(pick: Callable[..., Any], costs: Iterable[Cost]) -> Cost:
    return Cost(*map(pick, zip(*(cost.parts for cost in costs), strict=True)))


def room_in(limit: Cost, concentrated: bool) -> Cost:
    """The limit, in the terms that are added up.

    Under zCDP, half of its delta turns rho into epsilon, and the other half can be spent.
    """
    if not concentrated or limit.infinite:
        return limit
    half = limit.delta / 2
    return Cost(Fraction(0), half, concentrated_rho(Fraction(limit.epsilon), half))


def is_rung(name: str, limit: Cost) -> bool:
    """Whether a tier is named by its own epsilon, so that cells reach it as numbers alone."""
    return as_code(name) == float(limit.epsilon)


def as_code(name: str) -> float | None:
    """The number that a tier's name spells, if any."""
    try:
        number = float(name)
    except ValueError:
        return None
    return None if math.isnan(number) else number


def ranked(limits: Mapping[str, Cost]) -> list[str]:
    """Tier names from the strictest up. Names break ties, so file order never moves a person."""
    return sorted(limits, key=lambda name: (limits[name].epsilon, name))
