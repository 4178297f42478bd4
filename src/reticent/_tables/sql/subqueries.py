"""EXISTS, IN and a single value from a subquery. Each is a join to the rows that it stands in."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.relation.expressions import NULL, TRUE, Expr, apply, condition, constant
from reticent._tables.relation.facts import Kind
from reticent._tables.relation.nodes import Filter, Join, is_linked
from reticent._tables.sql.catalog import Table
from reticent._tables.sql.scope import Context, Scope, Stage
from reticent._tables.sql.translate import Node, only, written

Translate = Callable[[Node], Expr]


def subquery(node: Node, context: Context, stage: Stage, value_of: Translate) -> Expr | None:
    """None if the node is not one."""
    if isinstance(node, exp.Exists):
        table = _tested(node.this, context, stage)
        return _mark(context, stage, table, [])
    if _is_membership(node):
        return _membership(node, context, stage, value_of)
    if isinstance(node, exp.Any | exp.All):
        raise QueryError(f"{written(node)} is not supported. Use IN, EXISTS, MIN or MAX.")
    return _single_value(node, context, stage) if isinstance(node, exp.Query) else None


def restrict(test: Node, scope: Scope) -> None:
    """Keep the rows that pass one condition of WHERE. The plainest need no column of their own."""
    negated = isinstance(test, exp.Not)
    node = test.this.unnest() if negated and not isinstance(test.this, exp.Query) else test
    if isinstance(node, exp.Exists):
        table = _tested(node.this, scope.context, scope)
        on = tuple(table.correlated)
        scope.relation = Join(scope.relation, table.relation, "anti" if negated else "semi", on)
    elif _is_membership(test):
        value, table, member = _members(test, scope.context, scope, scope.row)
        on = (*table.correlated, scope.catalog.equal(value, member))
        scope.relation = Join(scope.relation, table.relation, "semi", on)
    else:
        passes = condition(scope.row(test), "WHERE")  # which adds to the relation
        scope.relation = Filter(scope.relation, passes)


def _is_membership(node: Node) -> bool:
    return isinstance(node, exp.In) and bool(node.args.get("query"))


def _tested(query: Node, context: Context, stage: Stage) -> Table:
    table = context.bind(query, replace(context, outer=stage))
    if table.padded:
        raise QueryError(
            f"{written(query)} always has one row. Compare its value with =, or add GROUP BY."
        )
    return table


def _members(
    node: Node, context: Context, stage: Stage, value_of: Translate
) -> tuple[Expr, Table, Expr]:
    only(node, {"this", "query"})
    value, table = value_of(node.this), _tested(node.args["query"], context, stage)
    context.catalog.note_people(table)
    return value, table, _only_column(node.args["query"], table)


def _membership(node: Node, context: Context, stage: Stage, value_of: Translate) -> Expr:
    """With no match, IN is NULL if either side has a NULL, and the subquery has a row."""
    value, table, member = _members(node, context, stage, value_of)
    found = _mark(context, stage, table, [context.catalog.equal(value, member)])
    facts, unknown = table.relation.facts, apply("is_null", value)
    if facts.kind is not Kind.PER_PERSON or is_linked(
        stage.relation.facts, facts, table.correlated
    ):
        with_null = _mark(context, stage, table, [apply("is_null", member)])
        unknown = apply("or", with_null, apply("and", unknown, _mark(context, stage, table, [])))
    elif not facts.is_never_null(member):
        raise QueryError(
            f"In {written(node)}, one person's NULL would change everyone's answer. Write EXISTS, "
            "or add WHERE ... IS NOT NULL to the subquery."
        )
    return apply("case", found, TRUE, unknown, NULL, constant(False))


def _mark(context: Context, stage: Stage, table: Table, tests: Sequence[Expr]) -> Expr:
    mark = context.catalog.new("the subquery", apply("not", TRUE))
    on = (*table.correlated, *tests)
    stage.relation = Join(stage.relation, table.relation, "mark", on, str(mark.value))
    return mark


def _single_value(node: Node, context: Context, stage: Stage) -> Expr:
    table = context.bind(node, replace(context, outer=stage))
    relation, value = table.relation, _only_column(node, table)
    if not table.padded:
        relation, (value,) = context.catalog.stored(relation, [value])
    stage.relation = join = Join(stage.relation, relation, "left", tuple(table.correlated))
    if join.matches[1] > 1:
        raise QueryError(
            f"The subquery {written(node)} could give several rows. Select an aggregate, such as "
            "MAX, with no GROUP BY."
        )
    return value


def _only_column(node: Node, table: Table) -> Expr:
    if len(table.outputs) != 1:
        raise QueryError(f"The subquery {written(node)} must select just one column.")
    return table.outputs[0][1]
