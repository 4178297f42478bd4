"""The tables in FROM and JOIN, and what each column's name refers to."""

from collections.abc import Callable, Collection, Mapping

from sqlglot import exp

from reticent._errors import QueryError, suggest
from reticent._policy import Column, Policy
from reticent._tables.relation.domains import bounds
from reticent._tables.relation.expressions import TRUE, Expr, apply, condition
from reticent._tables.relation.query import Join
from reticent._tables.sql.numerics import as_integer
from reticent._tables.sql.translate import Node, only, translate, written

Published = Callable[[str], Mapping[str, Column]]
"""From a public table's name to its columns, with the keys and bounds that its file shows."""

_OWN = ""  # stands for the policy's own table


def match(name: str, known: Collection[str]) -> str | None:
    """SQL names ignore letter case, unless that would be ambiguous."""
    alike = [name] if name in known else [each for each in known if each.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


class Scope:
    """Guarantees that each joined row is made of one person's rows and public rows alone."""

    def __init__(self, select: Node, policy: Policy, published: Published | None) -> None:
        self.policy, self._published = policy, published
        own = select.args["from_"].this
        self._tables = {own.alias_or_name.lower(): _OWN}
        self._aliases = [item.alias for item in select.expressions]
        self._merged: set[tuple[str, str]] = set()  # by USING, into an earlier table's column
        self._columns: dict[str, Expr] = {}
        self.columns = policy.all_columns
        self.joins: tuple[Join, ...] = ()
        for join in select.args.get("joins") or ():
            self.joins += (self._join(join),)

    def row(self, node: Node) -> Expr:
        return translate(node, self._resolve, self.columns)

    def is_person(self, node: Node) -> bool:
        """Whether the node may be the id column of a private table."""
        return any(name == self._person(table) for table, name in self._meanings(node))

    def is_own_person(self, node: Node) -> bool:
        """Whether it can only be an id that is never NULL, as one from a LEFT JOIN can be."""
        return self._is_id(node, {_OWN, *(join.table for join in self.joins if not join.outer)})

    def has_column(self, node: Node) -> bool:
        """Whether a table is known to have a column of this name, declared or not."""
        return bool(self._meanings(node))

    def refuse_ambiguous(self, node: Node) -> None:
        if len(self._meanings(node)) > 1:
            raise QueryError(f"Several tables have a column {node.name!r}. Write TABLE.COLUMN.")

    def _is_id(self, node: Node, among: Collection[str]) -> bool:
        meanings = self._meanings(node)
        return bool(meanings) and all(t in among and n == self._person(t) for t, n in meanings)

    def _resolve(self, node: Node) -> Expr | None:
        if isinstance(node, exp.AggFunc):
            raise QueryError(
                f"{written(node)} cannot stand in WHERE, GROUP BY or another aggregate. "
                "Put it in SELECT or HAVING."
            )
        if not isinstance(node, exp.Column):
            return None
        self.refuse_ambiguous(node)
        meanings = self._meanings(node)
        if not meanings or meanings[0][1] not in self._declared(meanings[0][0]):
            raise self._undeclared(node)
        table, name = meanings[0]
        return self._column(f"{table}.{name}" if table else name)

    def _column(self, name: str) -> Expr:
        if name not in self._columns:
            kind = self.columns[name].type
            column = Expr("column", "number" if kind == "integer" else kind, value=name)
            if kind == "integer":
                column = as_integer(column, bounds(column, self.columns).size)
            self._columns[name] = column
        return self._columns[name]

    def _undeclared(self, node: Node) -> QueryError:
        if not node.table and not self.has_column(node) and match(node.name, self._aliases):
            return QueryError(
                f"{node.name!r} is an alias from SELECT, and cannot stand here. Write out the "
                "expression that it names."
            )
        tables = [table for table, _ in self._meanings(node)] or self._candidates(node)
        section = f"tables.{tables[0]}.columns" if tables[0] else "columns"
        known = [name for table in tables for name in self._declared(table)]
        return QueryError(
            f"The column {node.name!r} is not declared. Add [{section}.{node.name}] to the "
            f"policy, or use one that is. {suggest(node.name, known)}"
        )

    def _meanings(self, node: Node) -> list[tuple[str, str]]:
        """Each table and column that the node could name."""
        if not isinstance(node, exp.Column):
            return []
        return [
            (table, name)
            for table in self._candidates(node)
            if (name := match(node.name, self._known(table)))
            and (node.table or (table, name) not in self._merged)
        ]

    def _candidates(self, node: Node) -> list[str]:
        only(node, {"this", "table"})
        if not node.table:
            return list(self._tables.values())
        if node.table.lower() not in self._tables:
            raise QueryError(
                f"{written(node)} names no table of this query, where an alias hides its table's "
                f"name. Use {' or '.join(map(repr, self._tables))}."
            )
        return [self._tables[node.table.lower()]]

    def _known(self, table: str) -> set[str]:
        """The declared columns, and those of the person and the tier."""
        others = self._person(table), None if table else self.policy.budget.column
        return {*self._declared(table), *filter(None, others)}

    def _declared(self, table: str) -> Mapping[str, Column]:
        return self.policy.tables[table].columns if table else self.policy.columns

    def _person(self, table: str) -> str | None:
        return self.policy.tables[table].person if table else self.policy.person

    # Joins

    def _join(self, join: Node) -> Join:
        plain = (join.side, join.kind) in {("", ""), ("", "INNER"), ("LEFT", ""), ("LEFT", "OUTER")}
        if not plain or join.method or not (join.args.get("on") or join.args.get("using")):
            raise QueryError(
                f"{written(join)} is not supported: it could mix people's rows. Use JOIN or LEFT "
                "JOIN, with ON or USING."
            )
        only(join, {"this", "side", "kind", "on", "using"})
        earlier = list(self._tables)
        table = self._add_table(join.this)
        tests = self._tests(join, earlier)
        if self._person(table):
            others = [test for test in tests if not self._on_people(test, table)]
            if len(others) == len(tests):
                raise QueryError(
                    f"A JOIN to {table!r} on anything but the person of the table in FROM could "
                    f"mix people's rows. Write ON {earlier[0]}.{self.policy.person} = "
                    f"{join.this.alias_or_name}.{self._person(table)}."
                )
            tests = others
        conditions = [condition(self.row(test), "ON") for test in tests]
        if not self._person(table) and not any(self._is_lookup(c, table) for c in conditions):
            raise QueryError(
                f"A JOIN to {table!r} needs an equality with one of its columns. Add one to ON."
            )
        return Join(table, apply("and", TRUE, *conditions), outer=join.side == "LEFT")

    def _add_table(self, node: Node) -> str:
        named = isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier)
        table = match(node.name, self.policy.tables) if named else None
        if table is None:
            raise QueryError(
                f"A JOIN to {written(node)} is not supported: only the tables that the policy "
                "declares under [tables.NAME] can be joined. Declare it there."
            )
        only(node, {"this", "alias"})
        if alias := node.args.get("alias"):
            only(alias, {"this"})
        if table in self._tables.values() or node.alias_or_name.lower() in self._tables:
            raise QueryError(f"{written(node)} stands twice in FROM and JOIN. Use each name once.")
        self._tables[node.alias_or_name.lower()] = table
        if self._published and not self._person(table):
            self.columns |= {f"{table}.{n}": column for n, column in self._published(table).items()}
        return table

    def _tests(self, join: Node, earlier: Collection[str]) -> list[Node]:
        """The conditions that must all hold."""
        if on := join.args.get("on"):
            on = on.unnest()
            return list(on.flatten()) if isinstance(on, exp.And) else [on]
        tests = []
        for name in join.args["using"]:
            right = exp.column(name.name, join.this.alias_or_name)
            sides = [exp.column(name.name, alias) for alias in earlier]
            left = [side for side in sides if set(self._meanings(side)) - self._merged] or sides[:1]
            if len(left) > 1 and not all(map(self.is_own_person, left)):
                raise QueryError(
                    f"Several tables before USING have a column {name.name!r}. Write ON, with "
                    "TABLE.COLUMN."
                )
            tests.append(left[0].eq(right))
            self._merged.update(self._meanings(right))
        return tests

    def _on_people(self, test: Node, table: str) -> bool:
        """The engines match a private table to the person of the row, who is never NULL."""
        sides = [test.this, test.expression] if isinstance(test, exp.EQ) else []
        return any(
            self._is_id(first, {table}) and self.is_own_person(second)
            for first, second in zip(sides, reversed(sides), strict=True)
        )

    def _is_lookup(self, test: Expr, table: str) -> bool:
        own = {f"{table}.{name}" for name in self._declared(table)}
        sides = [{name in own for name in side.columns()} for side in test.args]
        return test.op == "=" and {True} in sides and {False} in sides
