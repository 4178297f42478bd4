"""Named columns with public bounds or levels, and the way from them to a model and back."""

import math
import numbers
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from reticent._errors import QueryError
from reticent.peers._arguments import is_ordered, positive
from reticent.peers._vectors import Floats

INTERCEPT = "(intercept)"
_MOST_LEVELS = 1_000


@dataclass(frozen=True)
class Number:
    low: float
    high: float
    per: float = 1
    """The coefficient is for a rise of this much."""

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def reach(self) -> float:
        return (self.high - self.low) / 2

    def encoded(self, values: Floats) -> Floats:
        """One column, from -1 to 1."""
        return np.asarray((values.clip(self.low, self.high) - self.middle) / self.reach)[:, None]

    def declared(self) -> object:
        """As a network file has it."""
        bounds = [self.low, self.high]
        return bounds if self.per == 1 else {"bounds": bounds, "per": self.per}


@dataclass(frozen=True)
class Category:
    levels: tuple[str, ...]
    """The first is the reference."""

    def encoded(self, places: Floats) -> Floats:
        """A column of 0 and 1 for each level."""
        return np.asarray(places[:, None] == np.arange(len(self.levels)), dtype=np.float64)

    def declared(self) -> object:
        return list(self.levels)


Column = Number | Category


def parse_bounds(name: str, given: Any, per: object = 1) -> Number:
    if not is_ordered(given) or len(given) != 2 or not all(map(_is_number, given)):
        raise QueryError(f"The bounds of {name!r} must be two numbers, low and high.")
    low, high = given
    if not -1e50 <= low < high <= 1e50 or float(high) - float(low) < 1e-50:
        raise QueryError(f"The bounds of {name!r} must be finite, with low below high.")
    return Number(float(low), float(high), positive(per, f"per, for {name!r},"))


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _parse_levels(name: str, given: Any) -> Category:
    plain = (str, numbers.Real, np.bool_)
    if not is_ordered(given) or not all(isinstance(level, plain) for level in given):
        raise QueryError(f"The levels of {name!r} must be a list of words or numbers.")
    levels = tuple(
        str(level).removesuffix(".0" if _is_number(level) else "").strip() for level in given
    )
    alike = {
        " ".join(unicodedata.normalize("NFC", level).lower().split()).removesuffix(".0")
        for level in levels
    }
    readable = all(level and level.isprintable() for level in levels)
    if not (readable and 2 <= len(levels) == len(alike) <= _MOST_LEVELS):
        raise QueryError(
            f"{name!r} needs 2 to {_MOST_LEVELS:,} levels that are not blank, and differ in more "
            "than case and spacing."
        )
    return Category(levels)


def parse_features(given: object) -> dict[str, Column]:
    """Two numbers are bounds, and any other list is levels. A table can say which."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise QueryError(
            'features must map each column to its bounds or levels, as in {"age": (0, 100), '
            '"sex": ["female", "male"]}.'
        )
    columns: dict[str, Column] = {}
    for name, value in given.items():
        keys = set(value) if isinstance(value, Mapping) else None
        if keys == {"levels"}:
            columns[name] = _parse_levels(name, value["levels"])
        elif keys in ({"bounds"}, {"bounds", "per"}):
            columns[name] = parse_bounds(name, value["bounds"], value.get("per", 1))
        elif not is_ordered(value):
            raise QueryError(
                f"{name!r} needs public bounds, such as [0, 100], or levels, such as "
                '["no", "yes"]. A table may hold levels, or bounds and per.'
            )
        elif len(value) == 2 and all(map(_is_number, value)):
            columns[name] = parse_bounds(name, value)
        else:
            columns[name] = _parse_levels(name, value)
    return columns


@dataclass(frozen=True)
class Term:
    """A line of a table of coefficients."""

    column: str
    level: str | None = None
    per: float = 1
    is_reference: bool = False

    @property
    def name(self) -> str:
        if self.level is not None:
            return f"{self.column}: {self.level}"
        return self.column if self.per == 1 else f"{self.column} (per {self.per:g})"


class Design:
    """Rows of norm at most 1, made from the declarations alone.

    A number is clamped and mapped to [-1, 1], each level but the first gets a column of 0 and 1,
    a 1 comes last for the intercept, and the row is divided by the square root of its length.
    """

    def __init__(self, features: Mapping[str, Column]) -> None:
        self.features, self.lines = dict(features), [Term(INTERCEPT)]
        for name, column in features.items():
            if isinstance(column, Number):
                self.lines.append(Term(name, per=column.per))
            else:
                levels = enumerate(column.levels)
                self.lines += [Term(name, level, is_reference=not at) for at, level in levels]
        if len({line.name for line in self.lines}) < len(self.lines):
            raise QueryError("Two terms would have the same name. Rename a column or a level.")
        self.terms = [line for line in self.lines if not line.is_reference]
        self.scale = 1 / math.sqrt(len(self.terms))

    def matrix(self, values: Floats) -> Floats:
        """From a number or a level's place in each column of `values`."""
        parts = [
            column.encoded(values[:, at])[:, isinstance(column, Category) :]
            for at, column in enumerate(self.features.values())
        ]
        return np.asarray(np.hstack([*parts, np.ones((len(values), 1))]) * self.scale)

    def _axes(self) -> list[Number]:
        """For each column of the matrix but the last, what its -1 and 1 stand for."""
        columns = (self.features[term.column] for term in self.terms[1:])
        return [each if isinstance(each, Number) else Number(-1, 1) for each in columns]

    def indicators(self) -> Floats:
        """The range of each column of the matrix that may hold just two values, over `scale`."""
        ranges = [
            1 if term.level is not None else 2 * (axis.high - axis.low == 1)
            for term, axis in zip(self.terms[1:], self._axes(), strict=True)
        ]
        return np.array([*ranges, 0], dtype=np.float64)

    def own_units(self, weights: Floats) -> Floats:
        """From weights of the matrix's columns to coefficients of `terms`, along the last axis."""
        middles, reaches, pers = np.array([[a.middle, a.reach, a.per] for a in self._axes()]).T
        slopes = weights[..., :-1] / reaches
        intercept = weights[..., -1] - slopes @ middles
        return np.asarray(np.concatenate([intercept[..., None], slopes * pers], -1) * self.scale)
