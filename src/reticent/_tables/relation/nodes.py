"""The tree of relations. Each node's `facts` are its rule: what no rule admits is refused.

The engines join, group and partition rows that are per person by the person as well, whatever a
node says. So no row can come from two people. The rules here refuse the SQL whose answer that
would change.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from reticent._errors import QueryError
from reticent._tables.relation.calls import Call, Ordering
from reticent._tables.relation.expressions import Expr, shown
from reticent._tables.relation.facts import (
    ENDS,
    PERSON,
    PERSON_ID,
    Facts,
    Kind,
    conjuncts,
    has_whole_key,
    plain_columns,
)

Needs = list[tuple["Relation", set[str]]]
"""Each input of a node, with the columns that the node needs of it."""

_WITH_RELEASED = (
    "would mix an aggregate over people with rows that have no noise yet. Ask for the aggregate "
    "first, and write its answer into a second query."
)

_UNLIKE_IDS = (
    "Two ids in the query are not ids of the same thing. Match a person to a person, or a foreign "
    "key to its parent's key, or declare both under [columns]."
)

# Beyond these an engine could run out of stack or time, perhaps only once the charge is made.
_MOST_NODES, _DEEPEST, _MOST_WINDOWS, _DEEPEST_EXPRESSION = 1000, 100, 32, 200


class Relation:
    """Columns have names that are unique in a statement, and keep them all the way up."""

    facts: Facts

    def __post_init__(self) -> None:
        _ = self.facts
        if self._size.nodes > _MOST_NODES or self._size.depth > _DEEPEST:
            raise QueryError("The query has too many subqueries, joins or groupings. Simplify it.")
        if self._size.windows > _MOST_WINDOWS:
            raise QueryError(f"The query has over {_MOST_WINDOWS} different windows. Use fewer.")

    @cached_property
    def _size(self) -> "_Size":
        inputs = [each._size for each, _ in self.needs(set())]
        return _Size(
            1 + sum(each.nodes for each in inputs),
            1 + max((each.depth for each in inputs), default=0),
            isinstance(self, Window) + max((each.windows for each in inputs), default=0),
        )

    def needs(self, wanted: set[str]) -> Needs:
        return []

    def walk(self, wanted: set[str]) -> Iterator[tuple["Relation", set[str]]]:
        yield self, wanted
        for each, needed in self.needs(wanted):
            yield from each.walk(needed)

    @property
    def kind(self) -> Kind:
        return self.facts.kind


class _Size(NamedTuple):
    nodes: int
    """One that is used twice counts twice, as it is worked out twice."""
    depth: int
    windows: int
    """On top of one another."""


@dataclass(frozen=True)
class Scan(Relation):
    table: str
    reads: Mapping[str, str]
    """For each column, its name in the table."""
    facts: Facts = field(compare=False)


@dataclass(frozen=True)
class Measured(Relation):
    """The noisy groups of one of a statement's measurements. Two nodes may share its noise."""

    measurement: int
    keys: Mapping[str, int]
    """For each column, its place among the groups. The other groups are added up, for ROLLUP."""
    values: Mapping[str, int]
    """For each column, its place among the aggregates."""

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        return Facts(
            Kind.RELEASED,
            frozenset([*self.keys, *self.values]),
            math.inf if self.keys else 1,
            repeats={frozenset(self.keys): 1},
            noisy=frozenset(self.values),
        )


@dataclass(frozen=True)
class Filter(Relation):
    input: Relation
    condition: Expr

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        return _given(_having(self.input.facts, [self.condition]), conjuncts(self.condition))

    def needs(self, wanted: set[str]) -> Needs:
        return [(self.input, wanted | _columns([self.condition]))]


@dataclass(frozen=True)
class Map(Relation):
    """The input, with more columns."""

    input: Relation
    added: Mapping[str, Expr]

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        facts, added = _having(self.input.facts, self.added.values()), self.added.items()
        return replace(
            facts,
            columns=facts.columns.union(self.added),
            owners={**facts.owners, **{name: facts.owners_of(expr) for name, expr in added}},
            never_null=facts.never_null | {name for name, e in added if facts.is_never_null(e)},
            noisy=facts.noisy | {name for name, expr in added if facts.is_noisy(expr)},
        )

    def needs(self, wanted: set[str]) -> Needs:
        used = (expr for name, expr in self.added.items() if name in wanted)
        return [(self.input, wanted.difference(self.added) | _columns(used))]


@dataclass(frozen=True)
class Join(Relation):
    left: Relation
    right: Relation
    how: Literal["inner", "left", "semi", "anti", "mark"]
    on: tuple[Expr, ...]
    mark: str | None = None
    """The column that says whether a left row has a match."""

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        left, right = self.left.facts, self.right.facts
        owners = {**left.owners, **right.owners}
        both = _having(replace(left, columns=left.columns | right.columns, owners=owners), self.on)
        kind = self._kind()
        if any(map(_has_end, self.on)):
            raise QueryError(
                "An interval's end cannot stand in what matches two tables. Test it in the outer "
                "WHERE."
            )
        if self.how in {"semi", "anti", "mark"}:
            mark = frozenset(filter(None, [self.mark]))
            noisy = left.noisy | mark if kind is Kind.RELEASED else left.noisy
            return replace(left, kind=kind, columns=left.columns | mark, noisy=noisy)
        to_left, to_right = self.matches
        repeats = {key: most * to_right for key, most in left.repeats.items()}
        facts = replace(
            both,
            kind=kind,
            most_rows=left.most_rows * to_right,
            repeats=repeats,
            noisy=left.noisy | right.noisy,
        )
        if self.how == "left":
            return facts
        return _given(
            replace(
                facts,
                never_null=left.never_null | right.never_null,
                repeats={key: most * to_left for key, most in right.repeats.items()} | repeats,
            ),
            [*right.conditions, *self.on],
        )

    @cached_property
    def equalities(self) -> list[tuple[Expr, Expr]]:
        """Each value of the left side that must equal one of the right."""
        return equalities(self.left.facts, self.right.facts, self.on)

    @property
    def matches(self) -> tuple[float, float]:
        """The most left rows that one right row can match, and the reverse."""
        return (
            self.left.facts.most_alike(own for own, _ in self.equalities),
            self.right.facts.most_alike(other for _, other in self.equalities),
        )

    def is_on_people(self, left: Expr, right: Expr) -> bool:
        return PERSON_ID in self.left.facts.owners_of(left) & self.right.facts.owners_of(right)

    def _kind(self) -> Kind:
        left, right = self.left.facts, self.right.facts
        kinds = left.kind, right.kind
        if Kind.PER_PERSON in kinds and Kind.RELEASED in kinds:
            raise QueryError(f"This JOIN or subquery {_WITH_RELEASED}")
        if kinds == (Kind.PUBLIC, Kind.PER_PERSON):
            raise QueryError(
                "A public row cannot be kept or dropped by whether anyone has a match, as that "
                "would mix people's rows. Put the private table first, and JOIN the public one to "
                "it: a key with no rows is still shown."
            )
        if kinds == (Kind.PER_PERSON, Kind.PER_PERSON):
            if not on_one_person(left, right, self.equalities):
                raise QueryError(
                    "A JOIN or subquery that matches private rows on anything but the person "
                    "could mix people's rows. Add an equality of the two person columns, or "
                    "declare the foreign key with `through` in the policy."
                )
        elif self.how in {"inner", "left"} and not is_linked(left, right, self.on):
            raise QueryError(
                "A JOIN needs an equality between a column of each side. Add one to ON."
            )
        return right.kind if left.kind is Kind.PUBLIC else left.kind

    def needs(self, wanted: set[str]) -> Needs:
        used = wanted | _columns(self.on)
        return [(side, used & side.facts.columns) for side in (self.left, self.right)]


@dataclass(frozen=True)
class Reduce(Relation):
    """GROUP BY with no noise. Over people it is a measurement instead: see `Query`."""

    input: Relation
    keys: tuple[Expr, ...]
    """Columns."""
    calls: Mapping[str, Call]

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        facts = _within_people(self.input.facts, self.keys, self.calls.values(), "GROUP BY")
        keys = frozenset(plain_columns(self.keys))
        apart = keys - {n for n in facts.never_null if PERSON_ID in facts.owners.get(n, ())}
        kept = keys | facts.columns.intersection(plain_columns([PERSON]))
        return _with_calls(
            Facts(
                facts.kind,
                kept,
                facts.most_rows if apart else 1,
                facts.owners,
                facts.never_null & kept,
                {apart: 1},
                facts.conditions,
                facts.noisy & kept,
            ),
            self.calls,
        )

    def needs(self, wanted: set[str]) -> Needs:
        return [(self.input, _columns([*self.keys, *_operands(self.calls, wanted)]))]


@dataclass(frozen=True)
class Window(Relation):
    """The input, with a column for each call. Ties are broken by the rows' own values."""

    input: Relation
    partition: tuple[Expr, ...]
    order: tuple[Ordering, ...]
    calls: Mapping[str, Call]

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        facts = _having(self.input.facts, (each.expr for each in self.order))
        facts = _within_people(facts, self.partition, self.calls.values(), "PARTITION BY")
        return _with_calls(facts, self.calls)

    def needs(self, wanted: set[str]) -> Needs:
        used = [*self.partition, *(by.expr for by in self.order), *_operands(self.calls, wanted)]
        return [(self.input, wanted.difference(self.calls) | _columns(used))]


@dataclass(frozen=True)
class Union(Relation):
    """UNION ALL."""

    inputs: tuple[Relation, ...]
    outputs: Mapping[str, tuple[Expr, ...]]
    """For each column, its value in each input."""

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        parts = [
            _having(each.facts, (values[at] for values in self.outputs.values()))
            for at, each in enumerate(self.inputs)
        ]
        kinds = {part.kind for part in parts}
        if kinds >= {Kind.PER_PERSON, Kind.RELEASED}:
            raise QueryError(f"This UNION {_WITH_RELEASED}")
        if kinds == {Kind.PER_PERSON, Kind.PUBLIC}:
            raise QueryError(
                "A UNION of public rows with people's rows would have rows of nobody. Aggregate "
                "the private part first."
            )
        kind = Kind.RELEASED if len(kinds) > 1 else kinds.pop()
        outputs = {name: list(zip(parts, each, strict=True)) for name, each in self.outputs.items()}
        if kind is Kind.PER_PERSON:
            outputs[str(PERSON.value)] = [(part, PERSON) for part in parts]
        owners = {
            name: frozenset.intersection(*(p.owners_of(e) for p, e in each if not e.is_null))
            for name, each in outputs.items()
            if not all(expr.is_null for _, expr in each)
        }
        if any(each[0].type == "id" and not owners[name] for name, each in self.outputs.items()):
            raise QueryError(_UNLIKE_IDS)
        return Facts(
            kind,
            frozenset(outputs),
            sum(part.most_rows for part in parts),
            owners,
            frozenset(n for n, each in outputs.items() if all(p.is_never_null(e) for p, e in each)),
            noisy=frozenset(
                n for n, each in outputs.items() if any(p.is_noisy(e) for p, e in each)
            ),
        )

    def needs(self, wanted: set[str]) -> Needs:
        used = [values for name, values in self.outputs.items() if name in wanted]
        return [(each, _columns(row[at] for row in used)) for at, each in enumerate(self.inputs)]


@dataclass(frozen=True)
class Sort(Relation):
    """ORDER BY, OFFSET and LIMIT."""

    input: Relation
    order: tuple[Ordering, ...]
    limit: int | None = None
    offset: int = 0

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        facts = _having(self.input.facts, (each.expr for each in self.order))
        if facts.kind is Kind.PER_PERSON:
            raise QueryError(
                "LIMIT before the noise would mix people's rows, as one person's could push out "
                "another's. For each person's first rows, use ROW_NUMBER() OVER (PARTITION BY the "
                "person)."
            )
        most = math.inf if self.limit is None else max(self.limit, 1)
        return replace(facts, most_rows=min(facts.most_rows, most))

    def needs(self, wanted: set[str]) -> Needs:
        return [(self.input, wanted | _columns(each.expr for each in self.order))]


def equalities(left: Facts, right: Facts, on: Iterable[Expr]) -> list[tuple[Expr, Expr]]:
    return [
        (own, other)
        for test in on
        if test.op in {"=", "is_not_distinct"} and all(any(side.columns()) for side in test.args)
        for own, other in (test.args, test.args[::-1])
        if left.has(own) and right.has(other)
        if test.op == "=" or left.is_never_null(own) or left.kind is not Kind.PER_PERSON
    ]


def on_one_person(left: Facts, right: Facts, pairs: Iterable[tuple[Expr, Expr]]) -> bool:
    shared = (left.owners_of(own) & right.owners_of(other) for own, other in pairs)
    return has_whole_key(set().union(*shared))


def is_linked(left: Facts, right: Facts, on: Iterable[Expr]) -> bool:
    """Whether the conditions admit a join, and one that is not every row with every other."""
    pairs = equalities(left, right, on)
    if left.kind is right.kind is Kind.PER_PERSON:
        return on_one_person(left, right, pairs)
    single = (side.most_rows <= 1 for side in (left, right) if side.kind is not Kind.PER_PERSON)
    return bool(pairs) or any(single)


def _having(facts: Facts, exprs: Iterable[Expr]) -> Facts:
    """The facts, if the expressions can be worked out on such rows."""
    for expr in (exprs := list(exprs)):
        _check(facts, expr)
    for name in _columns(exprs) - facts.columns:
        raise QueryError(
            f"A subquery can use {shown(name)!r}, of the query around it, only in a condition of "
            "its own WHERE. Move it there, or write a JOIN."
        )
    return facts


def _has_end(expr: Expr) -> bool:
    return expr.op in ENDS or any(map(_has_end, expr.args))


def _check(facts: Facts, expr: Expr, depth: int = 0) -> None:
    if depth > _DEEPEST_EXPRESSION:
        raise QueryError("With its subqueries, an expression is nested too deeply. Simplify it.")
    ids = [each for each in expr.args if each.type == "id" and not each.is_null]
    known = len(ids) > 1 and all(map(facts.has, ids))
    if known and not frozenset.intersection(*map(facts.owners_of, ids)):
        raise QueryError(_UNLIKE_IDS)
    for arg in expr.args:
        _check(facts, arg, depth + 1)


def _given(facts: Facts, conditions: list[Expr]) -> Facts:
    tested = [each.args for each in conditions if each.op == "="]
    tested += [e.args[0].args for e in conditions if e.op == "not" and e.args[0].op == "is_null"]
    return replace(
        facts,
        never_null=facts.never_null.union(*map(plain_columns, tested)),
        conditions=(*facts.conditions, *conditions),
    )


def _within_people(
    facts: Facts, keys: tuple[Expr, ...], calls: Iterable[Call], clause: str
) -> Facts:
    _having(facts, [*keys, *(expr for call in calls for expr in call.operands)])
    if facts.kind is not Kind.PER_PERSON or facts.identifies(filter(facts.is_never_null, keys)):
        return facts
    if facts.identifies(keys):
        raise QueryError(
            f"{clause} an id that can be NULL, as one from a LEFT JOIN can, would mix people's "
            "rows. Use the id of the other side, or add WHERE ... IS NOT NULL."
        )
    raise QueryError(
        f"A window function (OVER) before the noise would mix people's rows. {clause} the person, "
        "or apply it to aggregates, as in SUM(COUNT(*)) OVER ()."
    )


def _with_calls(facts: Facts, calls: Mapping[str, Call]) -> Facts:
    """What is worked out from several released rows is noisy, as noise chose the rows."""
    owners = {n: facts.owners_of(call.args[0]) for n, call in calls.items() if call.gives_a_value}
    return replace(
        facts,
        columns=facts.columns.union(calls),
        owners={**facts.owners, **owners},
        noisy=facts.noisy.union(calls) if facts.kind is Kind.RELEASED else facts.noisy,
    )


def _operands(calls: Mapping[str, Call], wanted: set[str]) -> Iterator[Expr]:
    return (expr for name, call in calls.items() if name in wanted for expr in call.operands)


def _columns(exprs: Iterable[Expr]) -> set[str]:
    return {name for expr in exprs for name in expr.columns()}
