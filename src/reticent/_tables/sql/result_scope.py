"""What names and aggregates refer to in SELECT, HAVING and ORDER BY: the noisy table's columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.query import ENDS, Aggregate, Group
from reticent._tables.sql.aggregates import read_aggregate
from reticent._tables.sql.numerics import as_integer
from reticent._tables.sql.scope import Scope, match
from reticent._tables.sql.translate import Node, translate, written


def is_aggregate(node: Node) -> bool:
    return isinstance(node, exp.AggFunc)


def is_name(node: Node) -> bool:
    """Whether it is a name without a table's, which could be a column or an alias."""
    return isinstance(node, exp.Column) and not node.table


class ResultScope:
    def __init__(self, scope: Scope, groups: Sequence[Group]) -> None:
        self._scope, self._groups = scope, groups
        self.aggregates: dict[Aggregate, str] = {}
        """Each one met so far, and how it was written."""
        self.outputs: dict[str, Expr] = {}
        """Every column of the result, with the names that we make up."""
        self._aliases: dict[str, Expr] = {}
        self._selected: dict[str, Expr] = {}  # columns that keep their own names

    def item(self, node: Node) -> Expr:
        """The column for an item of SELECT."""
        if column := self._resolve_item(node):
            return column
        translate(node, self._resolve_item, {})  # which may have a more exact complaint
        raise QueryError(
            f"{written(node)} is neither an aggregate nor a GROUP BY expression, so it would "
            "have no error bar. Select the aggregates, and work it out from the result."
        )

    def add_output(self, item: Node, name: str, column: Expr) -> None:
        node = item.unalias().unnest()
        ends = ("", *ENDS) if is_aggregate(node) and not isinstance(node, exp.Mode) else ("",)
        taken = {each.lower() + end for each in self.outputs for end in ("", *ENDS)}
        reserved = {name.lower() + end for end in ENDS} & {each.lower() for each in self.outputs}
        if name.lower() in taken or reserved:
            raise QueryError(
                f"The name {name!r} clashes with another column of the result, or with a _low or "
                "_high column. Choose another with AS."
            )
        for end in ends:
            self.outputs[name + end] = replace(column, value=f"{column.value}{end}")
        if item.alias:
            self._aliases[name] = column
        elif isinstance(node, exp.Column):
            self._selected[name] = column

    def expression(self, node: Node) -> Expr:
        return translate(node, self._resolve, {})

    def sort_key(self, node: Node) -> Expr:
        """As in DuckDB, a name that stands alone in ORDER BY is first a name in SELECT."""
        items = self._aliases | self._selected
        name = match(node.name, items) if is_name(node) else None
        return items[name] if name else self.expression(node)

    def _resolve(self, node: Node) -> Expr | None:
        """As in DuckDB, a name is a column of GROUP BY if it can be, and otherwise an alias."""
        if is_name(node) and (name := match(node.name, self.outputs)):
            self._scope.refuse_ambiguous(node)
            return self._group(node) or self.outputs[name]
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            self._refuse_null_test(node.this.unnest())
        resolved = self._resolve_item(node)
        if resolved and not is_aggregate(node):
            self._refuse_two_readings(node)
        return resolved

    def _resolve_item(self, node: Node) -> Expr | None:
        if is_aggregate(node):
            return self._aggregate(node)
        if (column := self._group(node)) or not isinstance(node, exp.Column):
            return column
        if not self._scope.is_person(node):
            self._scope.row(node)
        raise QueryError(
            f"{written(node)} by itself would publish rows. Put it in GROUP BY, or inside "
            "COUNT, SUM or AVG."
        )

    def _group(self, node: Node) -> Expr | None:
        with suppress(QueryError):  # then it is no group, and its operands are tried in turn
            expr = self._scope.row(node)
            for at, group in enumerate(self._groups):
                if expr == group.expr:
                    return replace(expr, op="column", args=(), value=f"g{at}")
        return None

    def _aggregate(self, node: Node) -> Expr:
        aggregate = read_aggregate(node, self._scope)
        self.aggregates.setdefault(aggregate, written(node))
        name = f"a{list(self.aggregates).index(aggregate)}"
        if aggregate.kind == "mode":
            return replace(aggregate.expr, op="column", args=(), value=name)
        column = Expr("column", "number", value=name)
        return as_integer(column) if aggregate.kind in {"count", "people"} else column

    def _refuse_null_test(self, node: Node) -> None:
        if is_aggregate(node) or is_name(node):
            keys = {f"g{at}" for at in range(len(self._groups))}
            if self.expression(node).value not in keys:
                raise QueryError(
                    f"{written(node)} is never NULL, as that would show that a group is empty. "
                    "Test a count instead, as in HAVING COUNT(x) > 10."
                )

    def _refuse_two_readings(self, group: Node) -> None:
        """Within a copy of a GROUP BY expression, DuckDB's HAVING takes a name for the alias."""
        for node in filter(is_name, group.walk()):
            if match(node.name, self._aliases) and not self._group(node):
                raise QueryError(
                    f"In {written(group)}, {node.name!r} could be the column or the alias. Write "
                    "TABLE.COLUMN, or choose another alias."
                )
