"""From SQL and a policy to a statement: its measurements, and the relation of its result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from reticent._errors import QueryError
from reticent._policy import Policy
from reticent._tables.relation.calls import Ordering
from reticent._tables.relation.domains import MOST_GROUPS
from reticent._tables.relation.expressions import Expr, apply
from reticent._tables.relation.facts import ENDS, Kind
from reticent._tables.relation.nodes import Map, Sort, Union
from reticent._tables.relation.query import Statement
from reticent._tables.sql.catalog import Catalog, Published, Table
from reticent._tables.sql.grouping import Groups, aggregate_nodes, distinct
from reticent._tables.sql.numerics import operate
from reticent._tables.sql.scope import Context, Scope
from reticent._tables.sql.selection import Selection
from reticent._tables.sql.sources import read_rows, renamed
from reticent._tables.sql.statement import select_statement
from reticent._tables.sql.subqueries import subquery
from reticent._tables.sql.syntax import whole_number
from reticent._tables.sql.translate import Node, only, written

_ENDINGS = {"with_", "order", "limit", "offset"}
_CLAUSES = {"expressions", "from_", "joins", "where", "group", "having", "windows", "qualify"}


def parse(
    sql: str, policy: Policy, published: Published | None = None, *, weighted: bool = True
) -> Statement:
    catalog = Catalog(policy, published, weighted=weighted)
    try:
        table = _bind(select_statement(sql, policy.name), Context(catalog, _bind, subquery, {}))
        return _statement(table, catalog)
    except RecursionError:
        raise QueryError("The SQL is nested too deeply. Simplify it.") from None


def quoted(name: str) -> str:
    """A name as SQL."""
    return '"' + name.replace('"', '""') + '"'


def _statement(table: Table, catalog: Catalog) -> Statement:
    if table.relation.kind is Kind.PER_PERSON:
        raise QueryError(
            "Each row of this result is one person's, so it would publish rows and single people "
            "out. Select aggregates such as COUNT(*), by columns with public keys; a query by "
            "person can be their subquery."
        )
    if table.relation.kind is Kind.PUBLIC:
        raise QueryError(
            f"The query reads public tables only, and needs no privacy. Ask a database, or JOIN "
            f"them to {catalog.policy.name}."
        )
    _check_names([name for name, _ in table.outputs])
    outputs = dict(table.outputs)
    Map(table.relation, outputs)  # whose rule checks them
    subtotals = {name: table.subtotals[e] for name, e in outputs.items() if e in table.subtotals}
    return Statement(tuple(catalog.measurements.values()), table.relation, outputs, subtotals)


def _check_names(names: Sequence[str]) -> None:
    taken: set[str] = set()
    for name in names:
        if taken & (own := {name.lower() + end for end in ("", *ENDS)}):
            raise QueryError(
                f"The name {name!r} clashes with another column of the result, or with a _low or "
                "_high column. Choose another with AS."
            )
        taken |= own


def _bind(node: Node, context: Context) -> Table:
    context = _with(node.args.get("with_"), context)
    if isinstance(node, exp.Select):
        return _select(node, context)
    if isinstance(node, exp.Subquery):
        only(node, {"this", *_ENDINGS})
        table = _bind(node.this, context)
        if table.correlated:
            _refuse_if_correlated([node.args.get("limit"), node.args.get("offset")])
            return table
    elif type(node) is exp.Union:
        only(node, {"this", "expression", "distinct", *_ENDINGS})
        table = _union(node, context)
    else:
        raise QueryError(f"{node.key.upper()} is not supported. Use UNION ALL, IN or EXISTS.")
    scope = Scope(context, ())
    scope.add("", table)
    scope.relation = table.relation
    selection = Selection(exp.select("*"), scope, None)
    order = _order(node, selection)
    return _sorted(node, replace(table, relation=scope.relation), order)


def _with(clause: Node, context: Context) -> Context:
    """A query of WITH is read each time that it is used, so that its columns are new."""
    if clause is not None and clause.args.get("recursive"):
        raise QueryError("WITH RECURSIVE is not supported. Use a window, or a public table.")
    queries = clause.expressions if clause else ()
    if len({query.alias.lower() for query in queries}) < len(queries):
        raise QueryError("Two queries of WITH have one name. Rename one.")
    for query in queries:
        only(query, {"this", "alias", "materialized"})
        read: Callable[[], Table] = partial(_named, query, context)
        context = replace(context, named={**context.named, str(query.alias).lower(): read})
    return context


def _named(query: Node, context: Context) -> Table:
    table = _bind(query.this, context)
    names = renamed([name for name, _ in table.outputs], query.args["alias"], table)
    return replace(table, outputs=[(n, e) for n, (_, e) in zip(names, table.outputs, strict=True)])


def _select(select: Node, context: Context) -> Table:
    for key, value in select.args.items():
        if value and key not in {"distinct", *_CLAUSES, *_ENDINGS}:
            raise QueryError(f"{key.upper()} is not supported. See docs/reference/sql.md.")
    scope, groups = read_rows(select, context), None
    aggregates, having = aggregate_nodes(select), select.args.get("having")
    if aggregates or having or select.args.get("group"):
        groups = Groups(select, scope, aggregates)
    selection = Selection(select, scope, groups)
    if having:
        selection.keep(having.this, "HAVING")
    grouped = selection.stage.relation
    outputs, order = selection.outputs(), _order(select, selection)  # before QUALIFY drops rows
    if qualify := select.args.get("qualify"):
        selection.keep(qualify.this, "QUALIFY")
    stage = selection.stage
    table = Table(stage.relation, outputs, correlated=stage.correlated)
    if groups:
        table = replace(table, padded=groups.padded, subtotals=groups.subtotals)
    if table.correlated:
        clauses = [select.args.get(name) for name in ("limit", "offset", "qualify")]
        clauses += [item.find(exp.Window) for item in select.expressions]
        if table.padded:  # a row that it lacks has no HAVING, nor columns from other subqueries
            clauses += [having, *(select.expressions if stage.relation is not grouped else ())]
        _refuse_if_correlated(clauses)
    if unique := select.args.get("distinct"):
        only(unique, ())
    if table.correlated:  # whose order and repeated rows mean nothing
        return table
    if unique:
        before, table = table, distinct(context.catalog, table)
        order = [_selected(each, before, table) for each in order]
    return _sorted(select, table, order)


def _refuse_if_correlated(clauses: Sequence[Node]) -> None:
    """A subquery's conditions on the outer row come last, so nothing before may turn on them."""
    for clause in filter(None, clauses):
        raise QueryError(
            f"{written(clause).strip()} is not supported in a subquery that uses the query around "
            "it. Use an aggregate such as ARG_MAX, or a JOIN."
        )


def _union(node: Node, context: Context) -> Table:
    parts = [_bind(each, context) for each in (node.this, node.expression)]
    if len({len(part.outputs) for part in parts}) > 1:
        raise QueryError("Each side of UNION must select as many columns as the other.")
    if any(part.correlated for part in parts):
        raise QueryError("A UNION cannot use the query around it. Put it in a subquery of FROM.")
    catalog, outputs, values = context.catalog, [], {}
    for (name, first), (_, second) in zip(*(part.outputs for part in parts), strict=True):
        both: tuple[Expr, ...]
        if first.is_null and second.is_null:
            either, both = first, (first, second)
        else:
            either, both = operate("coalesce", first, second), apply("coalesce", first, second).args
        outputs.append((name, column := catalog.new(name, either)))
        values[str(column.value)] = both
    table = Table(Union(tuple(part.relation for part in parts), values), outputs)
    return distinct(catalog, table) if node.args.get("distinct") else table


def _order(node: Node, selection: Selection) -> list[Ordering]:
    """Only released rows keep an order, so others need one only for LIMIT and OFFSET."""
    clause, cut = node.args.get("order"), node.args.get("limit") or node.args.get("offset")
    needed = cut or selection.stage.relation.kind is Kind.RELEASED
    return selection.order(clause) if clause and needed else []


def _sorted(node: Node, table: Table, order: Sequence[Ordering]) -> Table:
    limit, offset = (_row_count(node.args.get(name)) for name in ("limit", "offset"))
    if limit is None and not offset and not (order and table.relation.kind is Kind.RELEASED):
        return table
    if node.parent is None and table.relation.kind is Kind.PER_PERSON:
        return table  # to be refused for its rows, which no other LIMIT would mend
    return replace(table, relation=Sort(table.relation, tuple(order), limit, offset or 0))


def _selected(by: Ordering, before: Table, after: Table) -> Ordering:
    for (_, old), (_, new) in zip(before.outputs, after.outputs, strict=True):
        if old == by.expr:
            return replace(by, expr=new)
    raise QueryError("After SELECT DISTINCT, ORDER BY can use only what is selected.")


def _row_count(clause: Node) -> int | None:
    if clause is None:
        return None
    if isinstance(clause, exp.Fetch):
        only(clause, {"count", "direction", "limit_options"})
        only(clause.args.get("limit_options") or exp.LimitOptions(), {"rows"})
        return whole_number(clause.args.get("count") or exp.Literal.number(1), clause, MOST_GROUPS)
    only(clause, {"expression"})
    return whole_number(clause.expression, clause, MOST_GROUPS)
