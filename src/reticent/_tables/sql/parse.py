"""From SQL and a policy to a typed query. Nothing here reads a row."""

import math

from sqlglot import exp

from reticent._errors import QueryError
from reticent._policy import Policy
from reticent._tables.relation.domains import MOST_GROUPS, Domain, domain
from reticent._tables.relation.expressions import TRUE, Expr, condition, refuse_timestamp
from reticent._tables.relation.query import Group, Ordering, Query
from reticent._tables.sql.aggregates import read_aggregate
from reticent._tables.sql.numerics import require_exact
from reticent._tables.sql.result_scope import ResultScope, is_aggregate, is_name
from reticent._tables.sql.scope import Published, Scope, match
from reticent._tables.sql.statement import select_statement
from reticent._tables.sql.translate import Node, only, written


def parse(sql: str, policy: Policy, published: Published | None = None) -> Query:
    try:
        select = select_statement(sql, policy.name)
        return _Parser(select, Scope(select, policy, published)).query()
    except RecursionError:
        raise QueryError("The SQL is nested too deeply. Simplify it.") from None


def quoted(name: str) -> str:
    """A name as SQL."""
    return '"' + name.replace('"', '""') + '"'


class _Parser:
    def __init__(self, select: Node, scope: Scope) -> None:
        self.select, self.scope, self.policy = select, scope, scope.policy
        self.groups = self.listed_groups(self.grouping_nodes(select.args.get("group")))
        self.result = ResultScope(scope, self.groups)
        self.items = list(map(self.output, select.expressions))

    def query(self) -> Query:
        clauses, result = self.select.args, self.result
        where = self.scope.row(clauses["where"].this) if clauses.get("where") else TRUE
        having = result.expression(clauses["having"].this) if clauses.get("having") else TRUE
        order = tuple(
            map(self.ordering, clauses["order"].expressions if clauses.get("order") else ())
        )
        if not result.aggregates:
            raise QueryError("The query has no aggregate. Select COUNT, SUM or AVG.")
        return Query(
            where=condition(where, "WHERE"),
            groups=tuple(self.groups),
            aggregates=tuple(result.aggregates),
            labels=tuple(result.aggregates.values()),
            outputs={name: str(column.value) for name, column in result.outputs.items()},
            having=condition(having, "HAVING"),
            order=order,
            limit=_row_count(clauses.get("limit")),
            offset=_row_count(clauses.get("offset")) or 0,
            joins=self.scope.joins,
            declared=self.scope.columns,
        )

    # Groups

    def grouping_nodes(self, clause: Node) -> list[Node]:
        if clause is None:
            return []
        only(clause, {"expressions", "all"})
        items = [item.unalias() for item in self.select.expressions]
        if clause.args.get("all") and not clause.expressions:
            return [item for item in items if not item.find(exp.AggFunc)]
        aliases = {item.alias: item.this for item in self.select.expressions if item.alias}
        nodes = []
        for node in (each.unnest() for each in clause.expressions):
            if not node.find(exp.Column, exp.AggFunc):
                node = items[_position(node, len(items), "GROUP BY")]
            elif is_name(node) and not self.scope.has_column(node):
                node = aliases.get(match(node.name, aliases), node)
            nodes.append(node)
        return nodes

    def listed_groups(self, nodes: list[Node]) -> list[Group]:
        domains = dict(map(self.grouping, nodes))
        # Counted before they are listed, so that the refusal is quick.
        if math.prod(found.count or 1 for found in domains.values()) > MOST_GROUPS:
            raise QueryError(f"The keys make over {MOST_GROUPS:,} groups. Group by fewer.")
        return [Group(expr, found.keys()) for expr, found in domains.items()]

    def grouping(self, node: Node) -> tuple[Expr, Domain]:
        if any(map(self.scope.is_person, node.walk())):
            raise QueryError(
                f"Grouping by the person column {self.policy.person!r} would single people out. "
                "Group by a column with public keys."
            )
        expr = self.scope.row(node)
        require_exact(expr)
        refuse_timestamp(expr, f"GROUP BY {written(node)}")
        found = domain(expr, self.scope.columns)
        if found.count == 0:
            raise QueryError(
                f"GROUP BY {written(node)} is always NULL or not finite. Group by something else."
            )
        return expr, found

    # The result

    def output(self, item: Node) -> Expr:
        node = item.unalias().unnest()
        column = self.result.item(node)
        self.result.add_output(item, item.alias or self.default_name(node), column)
        return column

    def default_name(self, node: Node) -> str:
        if not is_aggregate(node):
            expr = self.scope.row(node)
            if expr.op == "column":
                return self.short(str(expr.value))
            return f"group_{[group.expr for group in self.groups].index(expr) + 1}"
        aggregate = read_aggregate(node, self.scope)
        if aggregate.kind == "people":
            return f"count_distinct_{self.policy.person}"
        if self.scope.is_person(node.this):
            return f"count_{self.policy.person}"
        columns = dict.fromkeys(map(self.short, aggregate.expr.columns()))
        if isinstance(node, exp.Median):
            return "_".join(["median", *columns])
        percent = [f"{float(aggregate.fraction * 100):g}"] if aggregate.fraction else []
        return "_".join([aggregate.kind, *["pop"] * aggregate.population, *columns, *percent])

    def short(self, column: str) -> str:
        """A column's name without its table's."""
        return column if column in self.policy.columns else column.partition(".")[2]

    def ordering(self, item: Node) -> Ordering:
        only(item, {"this", "desc", "nulls_first"})
        node = item.this.unnest()
        if not node.find(exp.Column, exp.AggFunc):
            expr = self.items[_position(node, len(self.items), "ORDER BY")]
        else:
            expr = self.result.sort_key(node)
        return Ordering(expr, bool(item.args.get("desc")), bool(item.args.get("nulls_first")))


def _position(node: Node, count: int, clause: str) -> int:
    if not isinstance(node, exp.Literal) or not node.is_int:
        raise QueryError(
            f"{clause} {written(node)} is not supported. Use a name without single quotes, or a "
            f"position in SELECT from 1 to {count}."
        )
    number = int(node.to_py())
    if not 1 <= number <= count:
        raise QueryError(f"There is no column {number} in SELECT. Use 1 to {count}, or a name.")
    return number - 1


def _row_count(clause: Node) -> int | None:
    if clause is None:
        return None
    only(clause, {"expression"})
    number = clause.expression
    if not isinstance(number, exp.Literal) or not number.is_int:
        raise QueryError(f"{written(clause).strip()} needs a whole number, such as 10.")
    return min(int(number.to_py()), MOST_GROUPS)
