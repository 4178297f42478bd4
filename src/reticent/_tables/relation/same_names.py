"""Each reading of a table has column names of its own, which hide that two read the same rows."""

from dataclasses import replace

from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.nodes import Scan
from reticent._tables.relation.query import Query, Statement


def with_same_names(statement: Statement) -> Statement:
    """Measurements that read one table as it is all take the names of the first such reading."""
    scans = [each.source for each in statement.measurements if isinstance(each.source, Scan)]
    first = {scan.table: scan for scan in sorted(scans, key=lambda s: [*s.reads], reverse=True)}

    def renamed(query: Query) -> Query:
        if not isinstance(own := query.source, Scan) or own == (scan := first[own.table]):
            return query
        names = dict(zip(own.reads, scan.reads, strict=True))

        def new(expr: Expr) -> Expr:
            if expr.op == "column":
                return replace(expr, value=names.get(str(expr.value), expr.value))
            return replace(expr, args=tuple(map(new, expr.args)))

        return replace(
            query,
            source=scan,
            where=new(query.where),
            groups=tuple(replace(each, expr=new(each.expr)) for each in query.groups),
            aggregates=tuple(
                replace(each, expr=new(each.expr), weight=each.weight and new(each.weight))
                for each in query.aggregates
            ),
        )

    return replace(statement, measurements=tuple(map(renamed, statement.measurements)))
