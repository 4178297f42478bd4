"""The SQL that we send to an engine, as a tree that `render` spells in the engine's dialect.

Names and `raw` text go in as they are, so they must be ours. A user's values go through `literal`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NoReturn, TypeAlias

from reticent._sources import Value
from reticent._tables.engines.dialect import Dialect

Operand: TypeAlias = "Term | int"


class Term:
    """A value in each row. Its operators mean what NumPy's do on integers, but for one thing:
    `//` rounds toward zero. Conditions are joined by `all_of` and `any_of`."""

    def __init__(self, spell: Callable[..., str], *parts: "Operand | Query") -> None:
        """`spell` is given the dialect, and then the text of each part."""
        self._spell, self._parts = spell, parts

    def render(self, sql: Dialect) -> str:
        return self._spell(sql, *(_text(part, sql) for part in self._parts))

    def __bool__(self) -> NoReturn:
        raise TypeError("Only an engine knows whether a term is true.")

    def __add__(self, other: Operand) -> "Term":
        return _infix("+", self, other)

    def __sub__(self, other: Operand) -> "Term":
        return _infix("-", self, other)

    def __mul__(self, other: Operand) -> "Term":
        return _infix("*", self, other)

    def __floordiv__(self, other: Operand) -> "Term":
        return Term(lambda sql, left, right: f"({left} {sql.over} {right})", self, other)

    def __rshift__(self, bits: int) -> "Term":
        return Term(lambda sql, value: sql.shifted(value, bits), self)

    def __and__(self, mask: int) -> "Term":
        return _infix("&", self, mask)

    def __abs__(self) -> "Term":
        return call("abs", self)

    def __lt__(self, other: Operand) -> "Term":
        return _infix("<", self, other)

    def __le__(self, other: Operand) -> "Term":
        return _infix("<=", self, other)

    def __gt__(self, other: Operand) -> "Term":
        return _infix(">", self, other)

    def __ge__(self, other: Operand) -> "Term":
        return _infix(">=", self, other)

    def equals(self, other: Operand) -> "Term":
        return _infix("=", self, other)

    def same_as(self, other: Operand) -> "Term":
        """Equal, or both NULL."""
        return _infix("IS NOT DISTINCT FROM", self, other)

    def is_null(self) -> "Term":
        return _filled("({} IS NULL)", self)

    def not_null(self) -> "Term":
        return _filled("({} IS NOT NULL)", self)

    def among(self, query: "Query") -> "Term":
        return _filled("({} IN ({}))", self, query)

    def or_else(self, other: Operand) -> "Term":
        return call("COALESCE", self, other)

    def cast(self, type: str) -> "Term":
        return Term(lambda _, value: f"CAST({value} AS {type})", self)

    def widened(self) -> "Term":
        """As an integer of at least 38 digits."""
        return Term(lambda sql, value: f"CAST({value} AS {sql.wide})", self)

    def over(
        self, partition_by: Sequence["Term"], order_by: Sequence["Term"] = (), frame: str = ""
    ) -> "Term":
        def spell(sql: Dialect, value: str) -> str:
            window = _clause("PARTITION BY", partition_by, sql) + _clause("ORDER BY", order_by, sql)
            return f"{value} OVER ({f'{window} {frame}'.strip()})"

        return Term(spell, self)

    def ordered(self, *, descending: bool = False, nulls_first: bool = False) -> "Term":
        """For an ORDER BY. Engines differ in where they put NULL unless told."""
        way = f"{'DESC' if descending else 'ASC'} NULLS {'FIRST' if nulls_first else 'LAST'}"
        return Term(lambda _, value: f"{value} {way}", self)

    def named(self, name: str) -> "Term":
        """For a column of a `Select`."""
        return Term(lambda _, value: f"{value} AS {name}", self)


def raw(text: str) -> Term:
    """Assumes that the text needs no brackets around it."""
    return Term(lambda _: text)


def column(name: str, table: str | None = None) -> Term:
    return raw(f"{table}.{name}" if table else name)


def literal(value: Value) -> Term:
    return Term(lambda sql: sql.literal(value))


def call(function: str, *arguments: Operand) -> Term:
    return Term(lambda _, *texts: f"{function}({', '.join(texts)})", *arguments)


def case(*branches: tuple[Term, Operand], otherwise: "Operand | None" = None) -> Term:
    """The result of the first branch whose condition holds. There must be a branch."""
    whens = " ".join("WHEN {} THEN {}" for _ in branches)
    parts = [part for branch in branches for part in branch]
    if otherwise is None:
        return _filled(f"CASE {whens} END", *parts)
    return _filled(f"CASE {whens} ELSE {{}} END", *parts, otherwise)


def all_of(*conditions: Term) -> Term:
    return _infix("AND", *conditions) if conditions else TRUE


def any_of(*conditions: Term) -> Term:
    return _infix("OR", *conditions) if conditions else raw("FALSE")


def wide_sum(value: Term) -> Term:
    """A sum that need not fit 64 bits, of values to which a row adds at most 2^32."""
    return Term(lambda sql, text: sql.wide_sum(text), value)


def element(values: Sequence[int], type: str, place: Term) -> Term:
    """One of the constants, counted from 1. NULL for a NULL place."""
    return Term(lambda sql, text: sql.element(values, type, text), place)


def all_but(name: str) -> Term:
    return Term(lambda sql: sql.without(name))


ALL, TRUE = raw("*"), raw("TRUE")


@dataclass(frozen=True)
class Select:
    columns: Sequence[Term]
    source: "Rows"
    where: Term | None = None
    group_by: Sequence[Term] = ()
    order_by: Sequence[Term] = ()
    distinct: bool = False

    def render(self, sql: Dialect) -> str:
        return (
            _clause("SELECT DISTINCT" if self.distinct else "SELECT", self.columns, sql).lstrip()
            + f" FROM {source_text(self.source, sql)}"
            + _clause("WHERE", [] if self.where is None else [self.where], sql)
            + _clause("GROUP BY", self.group_by, sql)
            + _clause("ORDER BY", self.order_by, sql)
        )


@dataclass(frozen=True)
class UnionAll:
    queries: Sequence["Query"]

    def render(self, sql: Dialect) -> str:
        return " UNION ALL ".join(f"({query.render(sql)})" for query in self.queries)


@dataclass(frozen=True)
class RawQuery:
    text: str

    def render(self, sql: Dialect) -> str:
        return self.text


@dataclass(frozen=True)
class Alias:
    rows: "str | Query"
    name: str


@dataclass(frozen=True)
class Join:
    """`on` is a condition, or the name of a column that both sides have."""

    left: "Rows"
    right: "str | Query | Alias"
    on: Term | str
    kind: Literal["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"] = "INNER"


Query: TypeAlias = Select | UnionAll | RawQuery
Rows: TypeAlias = str | Query | Alias | Join
"""What may follow FROM. Text is the name of a table."""


def source_text(rows: Rows, sql: Dialect) -> str:
    if isinstance(rows, str):
        return rows
    if isinstance(rows, Alias):
        return f"{source_text(rows.rows, sql)} AS {rows.name}"
    if isinstance(rows, Join):
        on = f"USING ({rows.on})" if isinstance(rows.on, str) else f"ON {rows.on.render(sql)}"
        return f"{source_text(rows.left, sql)} {rows.kind} JOIN {source_text(rows.right, sql)} {on}"
    return f"({rows.render(sql)})"


def _text(part: "Operand | Query", sql: Dialect) -> str:
    return str(part) if isinstance(part, int) else part.render(sql)


def _infix(operator: str, *operands: Operand) -> Term:
    return Term(lambda _, *texts: f"({f' {operator} '.join(texts)})", *operands)


def _filled(template: str, *parts: "Operand | Query") -> Term:
    return Term(lambda _, *texts: template.format(*texts), *parts)


def _clause(words: str, terms: Sequence[Term], sql: Dialect) -> str:
    return f" {words} {', '.join(term.render(sql) for term in terms)}" if terms else ""
