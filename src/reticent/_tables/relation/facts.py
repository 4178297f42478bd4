"""What is known of a relation without reading a row."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from reticent._tables.relation.expressions import TRUE, Expr, apply, results


class Kind(Enum):
    PUBLIC = "public"
    PER_PERSON = "per person"
    """Each row comes from one person's rows and public rows alone."""
    RELEASED = "released"
    """It comes from noisy numbers and public rows alone."""


class KeyPart(NamedTuple):
    """A column of a key whose every value belongs to one person."""

    table: str
    key: tuple[str, ...]
    position: int


PERSON_ID = KeyPart("", ("",), 0)
PERSON = Expr("column", "id", value="the person\0")
"""Every relation that is per person has this column, though SQL cannot name it."""

ENDS = ("_low", "_high")
"""What the names of an interval's ends add to the name of its estimate. Each is an operator too."""


@dataclass(frozen=True)
class Facts:
    """Only `kind` bears on privacy. The rest decides what SQL means, and how much noise is used."""

    kind: Kind
    columns: frozenset[str]
    most_rows: float = math.inf
    """That one person can have, if it is per person, and otherwise in all."""
    owners: Mapping[str, frozenset[KeyPart]] = field(default_factory=dict)
    never_null: frozenset[str] = frozenset()
    repeats: Mapping[frozenset[str], float] = field(default_factory=dict)
    """The most rows, of one person if it is per person, that are alike in these columns."""
    conditions: tuple[Expr, ...] = ()
    """What is true of every row."""
    noisy: frozenset[str] = frozenset()

    def owners_of(self, expr: Expr) -> frozenset[KeyPart]:
        if expr.op == "column":
            return self.owners.get(str(expr.value), frozenset())
        if expr.op not in {"case", "coalesce"}:
            return frozenset()
        values = (each for each in results(expr.op, expr.args) if not each.is_null)
        return frozenset.intersection(*map(self.owners_of, values))

    def is_never_null(self, expr: Expr) -> bool:
        if expr.op == "coalesce":
            return any(map(self.is_never_null, expr.args))
        if expr.op == "column":
            return expr.value in self.never_null
        return expr.op == "literal" and not expr.is_null

    def identifies(self, exprs: Iterable[Expr]) -> bool:
        """Whether rows that are alike in these, and not NULL, are all one person's."""
        return has_whole_key({part for expr in exprs for part in self.owners_of(expr)})

    def is_noisy(self, expr: Expr) -> bool:
        if expr.op == "column":
            return expr.value in self.noisy
        return expr.op not in ENDS and any(map(self.is_noisy, expr.args))

    def has(self, expr: Expr) -> bool:
        return self.columns.issuperset(expr.columns())

    def most_alike(self, exprs: Iterable[Expr]) -> float:
        names = set(plain_columns(exprs))
        return min([self.most_rows, *(most for key, most in self.repeats.items() if key <= names)])


def has_whole_key(parts: set[KeyPart]) -> bool:
    return any(
        all(part._replace(position=at) in parts for at in range(len(part.key))) for part in parts
    )


def plain_columns(exprs: Iterable[Expr]) -> Iterator[str]:
    return (str(expr.value) for expr in exprs if expr.op == "column")


def conjuncts(condition: Expr) -> list[Expr]:
    """Conditions that hold together just if this does. What every branch of OR has is taken out."""
    if condition.op == "and":
        return [each for arg in condition.args for each in conjuncts(arg)]
    if condition.op != "or":
        return [] if condition == TRUE else [condition]
    first, *others = map(conjuncts, condition.args)
    shared = set(first).intersection(*others)
    return [*(each for each in first if each in shared), condition]


def all_of(conditions: Iterable[Expr]) -> Expr:
    parts = list(conditions)
    return apply("and", *parts) if len(parts) > 1 else next(iter(parts), TRUE)
