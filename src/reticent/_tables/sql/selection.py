"""SELECT, HAVING, QUALIFY and ORDER BY: what names in them refer to, and the columns they give."""

from collections.abc import Iterator

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.relation.calls import Ordering
from reticent._tables.relation.expressions import Expr, condition
from reticent._tables.relation.facts import ENDS
from reticent._tables.relation.nodes import Filter
from reticent._tables.sql.aggregates import read_ordering
from reticent._tables.sql.catalog import match
from reticent._tables.sql.grouping import Groups
from reticent._tables.sql.names import default_name
from reticent._tables.sql.scope import Scope
from reticent._tables.sql.syntax import is_aggregate, is_name, position, unbracketed
from reticent._tables.sql.translate import Node, translate, written
from reticent._tables.sql.windows import Translate, read_window


class Selection:
    def __init__(self, select: Node, scope: Scope, groups: Groups | None) -> None:
        self.stage: Scope | Groups = groups or scope
        self._scope, self._groups, self._catalog = scope, groups, scope.catalog
        self._windows = {each.name.lower(): each for each in select.args.get("windows") or ()}
        self._aliases = [item.alias for item in select.expressions if item.alias]
        self._items = [
            each for at, n in enumerate(select.expressions) for each in self._named(at, n)
        ]
        if not self._items:
            raise QueryError("SELECT has no column. Select one, or an aggregate such as COUNT(*).")

    def outputs(self) -> list[tuple[str, Expr]]:
        return [(name, self._value(at)) for at, (name, _) in enumerate(self._items)]

    def keep(self, test: Node, clause: str) -> None:
        passes = condition(self._expression(test), clause)  # which may add to the relation
        self.stage.relation = Filter(self.stage.relation, passes)

    def order(self, clause: Node) -> list[Ordering]:
        return [each for item in clause.expressions for each in self._ordering(item)]

    def _ordering(self, item: Node) -> Iterator[Ordering]:
        if isinstance(item.this, exp.Var) and item.name.upper() == "ALL":
            for _, value in self.outputs():
                yield read_ordering(item, lambda _, value=value: value)  # type: ignore[misc]
        else:
            yield read_ordering(item, self._sort_key)

    def _named(self, at: int, item: Node) -> Iterator[tuple[str, Node | Expr]]:
        if not item.is_star or isinstance(item, exp.Query):
            node = item.unalias()
            yield item.alias or default_name(node, at, self._scope, self._groups), node
            return
        for name, value in self._scope.star(item):
            if self._groups and value not in self._groups.keys:
                raise QueryError("SELECT * would publish rows. Select keys and aggregates.")
            yield name, self._groups.keys[value] if self._groups else value

    def _value(self, at: int) -> Expr:
        """Each item is read when it is first needed, as HAVING comes before the windows."""
        name, item = self._items[at]
        if not isinstance(item, Expr):
            self._items[at] = name, (item := self._item(item))
        return item

    def _item(self, node: Node) -> Expr:
        return translate(node, lambda n: self._resolve(n, self._item), self._catalog.columns)

    def _resolve(self, node: Node, value_of: Translate) -> Expr | None:
        if isinstance(node, exp.Window):
            return read_window(node, self._windows, self._catalog, self.stage, value_of)
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            self._refuse_null_test(node.this.unnest(), value_of)
        if isinstance(node, exp.EQ) and not self._groups:  # its names may be aliases
            return None
        context = self._scope.context
        if self._groups:
            return self._groups.resolve(node) or context.subquery(
                node, context, self.stage, value_of
            )
        return context.subquery(node, context, self.stage, value_of) or self._scope.resolve(node)

    def _expression(self, node: Node) -> Expr:
        return translate(node, self._with_aliases, self._catalog.columns)

    def _with_aliases(self, node: Node) -> Expr | None:
        """As in DuckDB, a name is a column of GROUP BY if it can be, and otherwise an alias."""
        if is_name(node) and (found := self._by_name(node, columns_first=True)):
            return found
        resolved = self._resolve(node, self._expression)
        if self._groups and resolved in self._groups.keys.values():
            self._refuse_two_readings(node)
        return resolved

    def _sort_key(self, node: Node) -> Expr:
        """As in DuckDB, a name that stands alone in ORDER BY is first a name in SELECT."""
        node = unbracketed(node)
        if not node.find(exp.Column, exp.Func, exp.Query):
            return self._value(position(node, len(self._items), "ORDER BY"))
        if is_name(node) and match(node.name, self._aliases):
            return self._by_name(node, columns_first=False) or self._expression(node)
        return self._expression(node)

    def _by_name(self, node: Node, *, columns_first: bool) -> Expr | None:
        names = [name for name, _ in self._items]
        for end in "", *ENDS:
            stem = node.name[: len(node.name) - len(end)]
            if not node.name.lower().endswith(end) or not (name := match(stem, names)):
                continue
            if columns_first and (column := self.stage.column(node)):
                return column
            value = self._value(names.index(name))
            if not end:
                return value
            if value.type == "number" and self.stage.relation.facts.is_noisy(value):
                return Expr(end, "number", (value,))
        return None

    def _refuse_null_test(self, node: Node, value_of: Translate) -> None:
        groups = self._groups
        if not (groups and groups.measured and (is_aggregate(node) or is_name(node))):
            return
        if (value := value_of(node)).op == "column" and value in groups.aggregates.values():
            raise QueryError(
                f"{written(node)} is never NULL, as that would show that a group is empty. Test a "
                "count instead, as in HAVING COUNT(x) > 10."
            )

    def _refuse_two_readings(self, key: Node) -> None:
        """Within a copy of a GROUP BY expression, DuckDB's HAVING takes a name for the alias."""
        for node in filter(is_name, key.walk()):
            if match(node.name, self._aliases) and not self.stage.column(node):
                raise QueryError(
                    f"In {written(key)}, {node.name!r} could be the column or the alias. Write "
                    "TABLE.COLUMN, or choose another alias."
                )
