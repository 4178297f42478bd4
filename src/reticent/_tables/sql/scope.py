"""The tables in FROM, and what each column's name refers to."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from sqlglot import exp

from reticent._errors import QueryError, suggest
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.facts import ENDS
from reticent._tables.relation.nodes import Relation
from reticent._tables.sql.catalog import Catalog, Table, match
from reticent._tables.sql.syntax import is_aggregate, is_name
from reticent._tables.sql.translate import Node, only, translate, written

_SCHEMAS = {"main", "memory", "public", "default", "dbo"}


class Stage(Protocol):
    """The rows that expressions are worked out on. Subqueries and windows add columns to them."""

    relation: Relation

    def resolve(self, node: Node) -> Expr | None:
        """The meaning of a node that depends on the clause, or a refusal."""

    def column(self, node: Node) -> Expr | None:
        """What a name in a subquery refers to here, if anything."""


@dataclass(frozen=True)
class Context:
    """What a query sees beside its own FROM."""

    catalog: Catalog
    bind: Callable[[Node, "Context"], Table]
    """Resolves a query that stands within this one."""
    subquery: Callable[[Node, "Context", Stage, Callable[[Node], Expr]], Expr | None]
    """Resolves a subquery that stands in an expression."""
    named: Mapping[str, Callable[[], Table]]
    """The queries of WITH."""
    outer: Stage | None = None


class Scope:
    relation: Relation

    def __init__(self, context: Context, aliases: Collection[str]) -> None:
        self.context, self.catalog, self._aliases = context, context.catalog, aliases
        self.tables: dict[str, Table] = {}
        self.merged: set[tuple[str, str]] = set()
        """The columns that USING has made one with an earlier table's."""
        self.correlated: list[Expr] = []

    def add(self, alias: str, table: Table) -> None:
        if alias.lower() in self.tables:
            raise QueryError(f"{alias!r} stands twice in FROM and JOIN. Give each an alias.")
        self.tables[alias.lower()] = table
        self.catalog.note_people(table)

    def row(self, node: Node) -> Expr:
        return translate(node, self.resolve, self.catalog.columns)

    def resolve(self, node: Node) -> Expr | None:
        if is_aggregate(node) or isinstance(node, exp.Window):
            raise QueryError(
                f"{written(node)} cannot stand in WHERE, ON, GROUP BY or another aggregate. Put "
                "it in SELECT, or in a subquery of FROM."
            )
        if isinstance(node, exp.EQ):
            sides = [self.column(each.unnest()) for each in (node.this, node.expression)]
            if sides[0] and sides[1]:
                return self.catalog.equal(sides[0], sides[1])
        if not isinstance(node, exp.Column):
            return self.context.subquery(node, self.context, self, self.row)
        if (found := self.column(node)) is None:
            raise self._undeclared(node)
        return found

    def column(self, node: Node) -> Expr | None:
        if not isinstance(node, exp.Column):
            return None
        if found := self.meanings(node):
            # Two people's ids in one row are the same, so a name that fits both is clear.
            if len(found) > 1 and not all(self.catalog.is_person(e) for _, _, e in found):
                raise QueryError(f"Several tables have a column {node.name!r}. Write TABLE.COLUMN.")
            return found[0][2]
        if self.has_column(node) or node.table.lower() in self.tables:
            return self._end(node)
        outer = self.context.outer
        return self._end(node) or (outer.column(node) if outer else None)

    def meanings(self, node: Node) -> list[tuple[str, str, Expr]]:
        """Each table, column and value that the node could name."""
        return [
            (alias, name, expr)
            for alias, table in self._candidates(node).items()
            for name, expr in _named(node.name, table.outputs)
            if node.table or (alias, name) not in self.merged
        ]

    def has_column(self, node: Node) -> bool:
        """Whether a table is known to have a column of this name, declared or not."""
        policy = self.catalog.policy
        own = any(table.source == policy.name for table in self._candidates(node).values())
        tier = own and match(node.name, [policy.budget.column or ""])
        return bool(tier or self.meanings(node))

    def star(self, node: Node) -> Iterator[tuple[str, Expr]]:
        """The columns of * or TABLE.*: of a policy's table, those that it declares."""
        star = node.this if isinstance(node, exp.Column) else node
        only(star, {"except_"})
        tables = self.tables if star is node else self._candidates(node)
        if not tables:
            raise self._undeclared(node)
        excluded = star.args.get("except_") or ()
        without = {(each.text("table").lower(), each.name.lower()) for each in excluded}
        for alias, table in tables.items():
            for name, expr in table.outputs:
                hidden = star is node and (alias, name) in self.merged
                if not hidden and not without & {("", name.lower()), (alias, name.lower())}:
                    yield name, expr

    def _end(self, node: Node) -> Expr | None:
        """`n_low` or `n_high`, where `n` is a noisy number."""
        for end in ENDS:
            if node.name.lower().endswith(end):
                found = self.meanings(exp.column(node.name[: -len(end)], node.table))
                for alias, _, expr in found if len(found) == 1 else ():
                    if expr.type == "number" and self.tables[alias].relation.facts.is_noisy(expr):
                        return Expr(end, "number", (expr,))
        return None

    def _candidates(self, node: Node) -> dict[str, Table]:
        only(node, {"this", "table", "db", "catalog"})
        check_schema(node, self.catalog)
        wanted = node.table.lower()
        return {alias: table for alias, table in self.tables.items() if wanted in {alias, ""}}

    def _undeclared(self, node: Node) -> QueryError:
        tables = list(self._candidates(node).values())
        if not tables:
            return QueryError(
                f"{written(node)} names no table of this query, where an alias hides its table's "
                f"name. Use {' or '.join(map(repr, self.tables))}."
            )
        if isinstance(node.this, exp.Star):
            return QueryError(f"{written(node)} is no single value. Write COUNT(*), or a column.")
        if is_name(node) and not self.has_column(node) and match(node.name, self._aliases):
            return QueryError(
                f"{node.name!r} is an alias from SELECT, and cannot stand here. Write out the "
                "expression that it names."
            )
        hint = suggest(node.name, [name for table in tables for name, _ in table.outputs])
        if (source := tables[0].source) is None:
            return QueryError(
                f"The subquery has no column {node.name!r}. Select it there; * takes only the "
                f"columns that the policy declares. {hint}"
            )
        section = "columns" if source == self.catalog.policy.name else f"tables.{source}.columns"
        return QueryError(
            f"The column {node.name!r} is not declared. Add [{section}.{node.name}] to the "
            f"policy, or use one that is. {hint}"
        )


def _named(name: str, outputs: list[tuple[str, Expr]]) -> list[tuple[str, Expr]]:
    exact = [each for each in outputs if each[0] == name]
    return exact or [each for each in outputs if each[0].lower() == name.lower()]


def check_schema(node: Node, catalog: Catalog) -> None:
    """BI tools write the schema that their database would have. A policy has just the one."""
    if not (node.db or node.catalog):
        return
    policy = catalog.policy
    served = (policy.table(each).reading.table or "" for each in (policy.name, *policy.tables))
    known = _SCHEMAS | {name.rpartition(".")[0].lower() for name in served}
    if not {node.db.lower(), node.catalog.lower()} <= known | {""}:
        raise QueryError(f"{written(node)} names a schema that the policy lacks. Leave it out.")
