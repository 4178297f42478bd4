"""FROM, JOIN and WHERE: the rows that a SELECT works on."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from sqlglot import exp

from reticent._errors import QueryError, suggest
from reticent._tables.relation.expressions import Expr, condition
from reticent._tables.relation.facts import Kind, all_of, conjuncts
from reticent._tables.relation.nodes import Filter, Join, Relation, equalities, is_linked
from reticent._tables.sql.catalog import Table, match
from reticent._tables.sql.scope import Context, Scope, check_schema
from reticent._tables.sql.subqueries import restrict
from reticent._tables.sql.syntax import conjunct_nodes
from reticent._tables.sql.translate import Node, only, written

_JOINS = {("", ""), ("", "INNER"), ("", "CROSS"), ("LEFT", ""), ("LEFT", "OUTER")}
_LONG_EXPRESSION = 40  # parts


def read_rows(select: Node, context: Context) -> Scope:
    if not select.args.get("from_"):
        raise QueryError(f"The query has no FROM. Add FROM {context.catalog.policy.name}.")
    scope = Scope(context, [item.alias for item in select.expressions])
    parts = _Parts(_add(select.args["from_"].this, scope)[1].relation)
    for join in select.args.get("joins") or ():
        _join(join, scope, parts)
    tests = list(conjunct_nodes(select.args["where"].this)) if select.args.get("where") else []
    parts.conditions += _conditions((t for t in tests if not t.find(exp.Query)), scope, "WHERE")
    scope.relation = parts.joined()
    scope.correlated = [each for each in parts.conditions if not scope.relation.facts.has(each)]
    if own := [each for each in parts.conditions if scope.relation.facts.has(each)]:
        scope.relation = Filter(scope.relation, all_of(own))
    for test in tests:
        if test.find(exp.Query):
            restrict(test, scope)
    return scope


class _Parts:
    """Tables under inner joins, and their conditions. WHERE may be what links them."""

    def __init__(self, first: Relation) -> None:
        self.relations, self.conditions = [first], list[Expr]()

    def joined(self) -> Relation:
        self.link()
        first, *others = self.relations
        for other in others:  # nothing admits this join, and the rule says why
            first = self._inner(first, other)
        return first

    def link(self) -> None:
        """Join what can be: private tables first, and then the table that adds the fewest rows."""
        self.relations.sort(key=lambda each: each.kind is not Kind.PER_PERSON)
        at = 0
        while at < len(self.relations):
            left, later = self.relations[at], self.relations[at + 1 :]
            linked = [r for r in later if is_linked(left.facts, r.facts, self.conditions)]
            if not linked:
                at += 1
                continue
            right = min(linked, key=lambda each: self._growth(left, each))
            self.relations[at:] = [self._inner(left, right), *(r for r in later if r is not right)]

    def _growth(self, left: Relation, right: Relation) -> tuple[bool, float]:
        pairs = equalities(left.facts, right.facts, self.conditions)
        return right.kind is not Kind.PER_PERSON, right.facts.most_alike(e for _, e in pairs)

    def _inner(self, left: Relation, right: Relation) -> Relation:
        on = self._taken(lambda each: bool(equalities(left.facts, right.facts, [each])))
        return Join(self._filtered(left), self._filtered(right), "inner", tuple(on))

    def _filtered(self, relation: Relation) -> Relation:
        own = self._taken(lambda each: relation.facts.has(each) and any(each.columns()))
        return Filter(relation, all_of(own)) if own else relation

    def _taken(self, fits: Callable[[Expr], bool]) -> list[Expr]:
        taken = [each for each in self.conditions if fits(each)]
        self.conditions = [each for each in self.conditions if not fits(each)]
        return taken


def _join(join: Node, scope: Scope, parts: _Parts) -> None:
    if (join.side, join.kind) not in _JOINS or join.method:
        raise QueryError(
            f"{written(join)} is not supported. Use JOIN or LEFT JOIN, with ON or USING, or EXISTS."
        )
    only(join, {"this", "side", "kind", "on", "using"})
    alias, table = _add(join.this, scope, nullable=bool(join.side))
    on = [_using(name.name, alias, scope) for name in join.args.get("using") or ()]
    if tests := join.args.get("on"):
        if tests.find(exp.Query):
            raise QueryError("A subquery in ON is not supported. Move it to WHERE, or into FROM.")
        on += _conditions(conjunct_nodes(tests), scope, "ON")
    if not join.side:
        parts.relations.append(table.relation)
        parts.conditions += on
        return
    parts.link()
    used = {name for test in on for name in test.columns()}
    sides = [each for each in parts.relations if used & each.facts.columns] or parts.relations[:1]
    if len(sides) > 1:
        raise QueryError(
            f"{written(join)} follows tables that only WHERE links. Join those with ON instead."
        )
    joined = Join(sides[0], table.relation, "left", tuple(on))
    parts.relations = [joined if each is sides[0] else each for each in parts.relations]


def _using(name: str, alias: str, scope: Scope) -> Expr:
    right = scope.row(exp.column(name, alias))
    found = scope.meanings(exp.column(name))
    earlier = [expr for table, _, expr in found if table != alias.lower()]
    if len(earlier) > 1 and not all(map(scope.catalog.is_person, earlier)):
        raise QueryError(
            f"Several tables before USING have a column {name!r}. Write ON, with TABLE.COLUMN."
        )
    scope.merged.update((table, own) for table, own, _ in found if table == alias.lower())
    left = earlier[0] if earlier else scope.row(exp.column(name, next(iter(scope.tables))))
    return scope.catalog.equal(left, right)


def _conditions(nodes: Iterable[Node], scope: Scope, clause: str) -> list[Expr]:
    return [each for node in nodes for each in conjuncts(condition(scope.row(node), clause))]


def _add(node: Node, scope: Scope, *, nullable: bool = False) -> tuple[str, Table]:
    table = _table(node, scope.context)
    if table.correlated:
        raise QueryError("A subquery of FROM cannot use the query around it. Write a JOIN.")
    names = [name for name, _ in table.outputs]
    if alias := node.args.get("alias"):
        only(alias, {"this", "columns"})
        names = renamed(names, alias, table)
    relation, values = table.relation, [expr for _, expr in table.outputs]
    # As a column, a value is NULL where there is no match, and is worked out but once.
    stored = [e for e in values if nullable or (e.type == "number" and e.size > _LONG_EXPRESSION)]
    relation, columns = scope.catalog.stored(relation, stored)
    made = dict(zip(stored, columns, strict=True))
    values = [made.get(each, each) for each in values]
    table = replace(table, relation=relation, outputs=list(zip(names, values, strict=True)))
    name = node.alias_or_name or f"subquery {len(scope.tables) + 1}"
    scope.add(name, table)
    return name, table


def renamed(names: list[str], alias: Node, table: Table) -> list[str]:
    """The columns' names after `AS t (a, b)`."""
    given = [each.name for each in alias.columns]
    if given and (table.source or len(given) > len(names)):
        raise QueryError(f"The columns of {written(alias)} do not fit. Name them in SELECT.")
    return [*given, *names[len(given) :]]


def _table(node: Node, context: Context) -> Table:
    if isinstance(node, exp.Subquery) and isinstance(node.this, exp.Query):
        only(node, {"this", "alias"})
        return context.bind(node.this, context)
    policy = context.catalog.policy
    if not isinstance(node, exp.Table) or not isinstance(node.this, exp.Identifier):
        raise QueryError(
            f"A table function, VALUES or a JOIN in brackets is not supported: {written(node)}. "
            f"Select FROM {policy.name}, or declare another table under [tables.NAME]."
        )
    only(node, {"this", "alias", "db", "catalog"})
    check_schema(node, context.catalog)
    if not node.db and (query := context.named.get(node.name.lower())):
        return query()
    known = [policy.name, *policy.tables]
    if (name := match(node.name, known)) is None:
        raise QueryError(
            f"This policy's table is {policy.name!r}, and it has no {node.name!r}. Declare other "
            f"tables under [tables.NAME]. {suggest(node.name, [*known, *context.named])}"
        )
    return context.catalog.scan(name)
