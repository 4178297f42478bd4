"""What there is to say about a function."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from reticent._sources import Value
from reticent._tables.relation.values import Domain, Expr

Kind = Literal["number", "integer", "text", "date", "timestamp", "boolean"]
Quote = Callable[[Value], str]
"""From a constant to an engine's SQL for it."""
Spelling = str | Callable[[Sequence[Expr], Quote], str]
"""SQL in which {0}, {1}, ... stand for the operands, or what writes it given the operands."""
Rule = Callable[[Sequence[Domain], int], Domain]
"""From the operands' domains, and the most keys that may be listed, to the result's domain."""


@dataclass(frozen=True)
class Function:
    """It is NULL if an operand is. For all other operands it gives a value or NULL, never an
    error, and the same in `value`, `duckdb` and `spark`."""

    op: str
    names: str
    """What a query calls it, with spaces between. Add sqlglot's own name, where that differs."""
    takes: tuple[Kind, ...]
    gives: Kind
    value: Callable[..., Any]
    """In Python, for constants and keys. All numbers are floats."""
    duckdb: Spelling
    spark: Spelling | None = None
    """None if it is spelled as in DuckDB."""
    defaults: tuple[Value, ...] = ()
    """For the last operands."""
    repeats: bool = False
    """Whether there can be any number of the last operand."""
    fixed: tuple[int, ...] = ()
    """The operands that must be constants."""
    check: Callable[[Sequence[Expr]], object] | None = None
    """Refuses constants that it cannot take."""
    monotone: bool = False
    """Whether it only rises or only falls as any one operand grows, wherever it is a number."""
    domain: Rule | None = None
    """By default, a monotone function of numbers is bounded by its values at the operands' ends."""
    evaluated: bool | Callable[[Sequence[Domain]], bool] = True
    """Whether its keys, unless `domain` lists them, are its values for the operands' keys."""
    keeps_whole: bool = False
    """Whether whole numbers give a whole number."""
    size: float = math.inf
    """How far from zero an integer result can be."""
    largest: int = 500_000_000
    """An integer operand reaches the spelling as an integer, clamped to this far from zero."""
    overflows: bool = False
    """Whether the spelling can leave the years 1 to 9999. The result is then made NULL."""
    stretch: Callable[[Sequence[Expr], Sequence[float]], float] | None = None
    """How long its text can be, given how long each operand can be. By default, as the longest."""

    def kinds(self, count: int) -> tuple[Kind, ...]:
        """Of that many operands."""
        return self.takes + self.takes[-1:] * (count - len(self.takes))


def corners(value: Callable[..., float], parts: Sequence[Domain]) -> Domain:
    """The bounds of a monotone function of numbers."""
    ends = itertools.product(*((float(part.low), float(part.high)) for part in parts))
    found = list(itertools.starmap(value, ends))
    return Domain() if any(map(math.isnan, found)) else Domain(min(found), max(found))


def between(low: float, high: float) -> Rule:
    return lambda parts, most: Domain(low, high)


def setting(part: Domain) -> Any:
    """The value of an operand that is a constant."""
    assert part.listed
    return part.listed[0]
