"""The policy's tables as relations, and what is public about each column of one statement."""

import math
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reticent._errors import QueryError
from reticent._policy import Column, Policy
from reticent._tables.relation.domains import Columns, Domain, bounds, domain
from reticent._tables.relation.expressions import NULL, Expr, apply, shown
from reticent._tables.relation.facts import PERSON, PERSON_ID, Facts, Kind
from reticent._tables.relation.keys import key_columns, typed_columns
from reticent._tables.relation.narrowing import narrowed
from reticent._tables.relation.nodes import Map, Relation, Scan
from reticent._tables.relation.query import Lookup, Query
from reticent._tables.relation.room import room_for_rows
from reticent._tables.sql.numerics import as_integer, operate

Published = Callable[[str], Lookup]
"""From a public table's name."""

ROWS = Expr("column", "number", value="a person's rows\0")
"""Stands in bounds and keys for any number of rows that one person could have."""
ONE = Expr("column", "number", value="one\0")
"""A factor that keeps bounds, and drops keys."""

_MOST_SCANS = 64


@dataclass
class Table:
    """A table of FROM, or a query once its names are resolved."""

    relation: Relation
    outputs: list[tuple[str, Expr]]
    source: str | None = None
    """Its name in the policy, if it is one of those."""
    correlated: list[Expr] = field(default_factory=list)
    """Conditions on it and on the query around it, which are still to be applied."""
    padded: bool = False
    """Whether it has one row for every outer row, and its outputs hold where none matches."""
    subtotals: Mapping[Expr, Expr] = field(default_factory=dict)


def match(name: str, known: Collection[str]) -> str | None:
    """SQL names ignore letter case, unless that would be ambiguous."""
    alike = [name] if name in known else [each for each in known if each.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


class Catalog:
    def __init__(self, policy: Policy, published: Published | None, *, weighted: bool) -> None:
        self.policy, self.weight = policy, policy.weight if weighted else None
        self.columns: dict[str, Column | Expr] = {
            str(ROWS.value): _from_one(room_for_rows(policy)),
            str(ONE.value): Column("number", (1.0, 1.0), None),
        }
        self.measurements: dict[int, Query] = {}
        """By the SELECT that asks for each, so that one that is used twice has the same noise."""
        self._published, self._scans, self._made = published, Counter[str](), 0
        self._people: set[Expr] = set()

    # Columns

    def new(self, name: str, like: Expr, values: Column | Expr | None = None) -> Expr:
        """A column with the type of `like`, and by default its bounds and keys."""
        self._made += 1
        unique = f"{shown(name)}\0{self._made}"
        self.columns[unique] = values or like
        return replace(like, op="column", args=(), value=unique)

    def stored(self, relation: Relation, exprs: Sequence[Expr]) -> tuple[Relation, list[Expr]]:
        """The expressions as columns."""
        made = {each: self.new("value", each) for each in exprs if each.op != "column"}
        added = {str(column.value): each for each, column in made.items()}
        return Map(relation, added) if added else relation, [made.get(e, e) for e in exprs]

    def of_other_rows(self, expr: Expr) -> Expr:
        """For bounds and keys alone: the expression, where no later condition can narrow it."""
        if expr.op != "column" or expr in (ROWS, ONE):
            return replace(expr, args=tuple(map(self.of_other_rows, expr.args)))
        name = f"{expr.value}\0"
        if name not in self.columns and (known := self.columns.get(str(expr.value))):
            self.columns[name] = self.of_other_rows(known) if isinstance(known, Expr) else known
        return replace(expr, value=name)

    def bounds(self, expr: Expr, facts: Facts) -> tuple[Domain, float]:
        """Its values on such rows, and how many times wider they are for a person's many rows."""

        def within(columns: Columns) -> Domain:
            return bounds(expr, narrowed(columns, facts.conditions, bounds))

        found = within(self.columns)
        usual = within(self._with_rows(1)).size or within(self._with_rows(2)).size  # as for n - 1
        return found, found.size / usual if 0 < usual < found.size else 1

    def keys(self, expr: Expr, facts: Facts) -> Domain:
        columns = self._with_rows(self.policy.limits.max_rows or math.inf)
        return domain(expr, narrowed(columns, facts.conditions, domain))

    def _with_rows(self, most: float) -> Columns:
        return ChainMap({str(ROWS.value): _from_one(most)}, self.columns)

    # People

    def note_people(self, table: Table) -> None:
        owners = table.relation.facts.owners_of
        self._people.update(expr for _, expr in table.outputs if PERSON_ID in owners(expr))

    def is_person(self, expr: Expr) -> bool:
        return expr in self._people

    def equal(self, left: Expr, right: Expr) -> Expr:
        """People are matched by their ids as the source has them, whatever type is declared."""
        if not (self.is_person(left) and self.is_person(right)):
            return operate("=", left, right)
        return apply("=", _as_id(left), _as_id(right))

    # Tables

    def scan(self, table: str) -> Table:
        if self._scans.total() >= _MOST_SCANS:
            raise QueryError(f"The query reads tables over {_MOST_SCANS} times. Simplify it.")
        self._scans[table] += 1
        prefix = "" if table == self.policy.name else f"{table}."
        suffix = f"\0#{self._scans[table]}" if self._scans[table] > 1 else ""
        public = bool(prefix) and self.policy.tables[table].public
        lookup = self._published(table) if public and self._published else None
        keys, declared = key_columns(self.policy, table), typed_columns(self.policy, table)
        ids = {name: f"{prefix}{name}{suffix}" for name in [*declared, *keys]}
        outputs = []
        for name, unique in ids.items():
            if known := (lookup.columns if lookup else declared).get(name):
                self.columns[unique] = known
            outputs.append((name, self._column(unique)))
        if public:
            facts = Facts(Kind.PUBLIC, frozenset(ids.values()))
            if lookup:
                repeats = {frozenset([ids[name]]): most for name, most in lookup.repeats.items()}
                facts = replace(facts, most_rows=max(len(lookup.rows), 1), repeats=repeats)
        else:
            owners = {ids[name]: frozenset(parts) for name, parts in keys.items()}
            owners[str(PERSON.value)] = frozenset([PERSON_ID])
            facts = Facts(
                Kind.PER_PERSON,
                frozenset([*ids.values(), *owners]),
                1 if self.policy.person is None else math.inf,
                owners,
                frozenset(owners),
                {frozenset(ids[name] for name in key): 1 for key in self.policy.keys_of(table)},
            )
        reads = {unique: name for name, unique in ids.items()}
        return Table(Scan(table, reads, facts), outputs, table)

    def _column(self, name: str) -> Expr:
        known = self.columns.get(name)
        if not isinstance(known, Column):
            return Expr("column", "id", value=name)
        column = Expr("column", "number" if known.type == "integer" else known.type, value=name)
        if known.type == "integer":
            return as_integer(column, bounds(column, self.columns).size)
        return column


def _from_one(most: float) -> Column:
    return Column("integer", (1.0, float(most)), None)


def _as_id(person: Expr) -> Expr:
    if person.type == "id":
        return person
    return apply("case", apply("not", apply("is_null", person)), PERSON, NULL)
