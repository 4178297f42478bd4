"""From an aggregate as it is written to what is to be estimated."""

from dataclasses import replace
from fractions import Fraction

from sqlglot import exp

from reticent._accounting import exact
from reticent._errors import QueryError
from reticent._tables.relation.domains import bounds, domain
from reticent._tables.relation.expressions import TRUE, Expr, expect, not_null, refuse_timestamp
from reticent._tables.relation.query import Aggregate, Kind
from reticent._tables.sql.scope import Scope
from reticent._tables.sql.translate import Node, only, written

_NUMERIC: dict[type, Kind] = {
    exp.Sum: "sum", exp.Avg: "avg",
    exp.Variance: "variance", exp.VariancePop: "variance",
    exp.Stddev: "stddev", exp.StddevSamp: "stddev", exp.StddevPop: "stddev",
    exp.Median: "quantile", exp.Quantile: "quantile", exp.PercentileDisc: "quantile",
}  # fmt: skip
_FINEST_FRACTION = 10**6


def read_aggregate(node: Node, scope: Scope) -> Aggregate:
    if isinstance(node, exp.PercentileCont):
        raise QueryError(
            f"{written(node)} is not supported: a private quantile does not interpolate between "
            "rows. Write QUANTILE(x, 0.9) or MEDIAN(x)."
        )
    if type(node) not in {*_NUMERIC, exp.Count, exp.Mode}:
        raise QueryError(
            f"{written(node)} is not supported. Use COUNT, SUM, AVG, VARIANCE, STDDEV, MEDIAN, "
            "QUANTILE or MODE."
        )
    kind = _NUMERIC.get(type(node))
    only(node, {"this", "big_int"} | ({"quantile", "expression"} if kind == "quantile" else set()))
    if isinstance(node.this, exp.Distinct):
        ids = [scope.is_own_person(each) for each in node.this.expressions]
        if isinstance(node, exp.Count) and ids == [True]:
            return Aggregate("people", TRUE)
        raise QueryError(
            f"{written(node)} is not supported. DISTINCT counts only the policy's `person` "
            "column; for another, GROUP BY it."
        )
    if kind is None:
        return _count(node.this, scope) if isinstance(node, exp.Count) else _mode(node, scope)
    aggregate = _numeric(kind, node, scope)
    if kind == "quantile":
        return replace(aggregate, fraction=_fraction(node))
    return replace(aggregate, population=isinstance(node, exp.VariancePop | exp.StddevPop))


def _count(operand: Node, scope: Scope) -> Aggregate:
    if isinstance(operand, exp.Star):
        only(operand, ())
    if operand is None or isinstance(operand, exp.Star) or scope.is_own_person(operand):
        return Aggregate("count", TRUE)  # rows without a person are left out anyway
    expr = not_null(scope.row(operand), written(operand))
    return Aggregate("count", TRUE if expr.op == "literal" else expr)


def _mode(node: Node, scope: Scope) -> Aggregate:
    if node.this is None:
        raise QueryError("MODE needs a column. Write MODE(x).")
    expr = not_null(scope.row(node.this), written(node))
    refuse_timestamp(expr, written(node))
    keys = domain(expr, scope.columns).keys()
    if not keys:
        raise QueryError(
            f"{written(node)} picks among public keys. Declare `keys` in the policy, or GROUP BY "
            "the column and take the top row with ORDER BY COUNT(*) DESC LIMIT 1."
        )
    return Aggregate("mode", expr, keys=keys)


def _numeric(kind: Kind, node: Node, scope: Scope) -> Aggregate:
    if node.this is None:
        raise QueryError("QUANTILE needs a column and a fraction. Write QUANTILE(x, 0.9).")
    expr = not_null(scope.row(node.this), written(node))
    if expr.type == "boolean":
        expr = Expr("cast", "number", (expr,), "double")
    found = bounds(expect(expr, "number", written(node)), scope.columns)
    if not found.bounded:
        raise QueryError(
            f"{written(node)} needs bounds, or one person could move it without limit. Declare "
            "bounds = [low, high] for its columns in the policy, buy them with `reticent bounds "
            "POLICY COLUMN`, or write LEAST(GREATEST(x, low), high)."
        )
    sizes = found.size, found.high - found.low
    if sizes[0] > 1e100 or any(0 < size < 1e-100 for size in sizes):
        raise QueryError(
            f"The bounds of {written(node)} are beyond 1e100 or closer than 1e-100. Rescale it."
        )
    return Aggregate(kind, expr, (float(found.low), float(found.high)), whole=found.whole)


def _fraction(node: Node) -> Fraction:
    if isinstance(node, exp.Median):
        return Fraction(1, 2)
    given = node.args.get("quantile") or node.args.get("expression")
    if isinstance(given, exp.Literal) and not given.is_string:
        fraction = exact(given.this, "A quantile's fraction")
        if 0 < fraction < 1 and not _FINEST_FRACTION % Fraction(fraction).denominator:
            return Fraction(fraction)
    raise QueryError(
        f"{written(node)} needs one fraction above 0 and below 1, of at most six decimals. Write "
        "QUANTILE(x, 0.9), once for each."
    )
