"""Every aggregate of SQL, in terms of the few that are measured or worked out exactly.

To add one, write it here from what a `Reducer` gives. It then works over people, where its interval
follows from those of its parts, and within one person, in a window and over released rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Protocol

from sqlglot import exp

from reticent._accounting import exact
from reticent._errors import QueryError
from reticent._tables.relation.calls import Ordering
from reticent._tables.relation.expressions import (
    NULL,
    TRUE,
    Expr,
    apply,
    condition,
    constant,
    expect,
    not_null,
)
from reticent._tables.sql.numerics import as_double, operate
from reticent._tables.sql.syntax import is_aggregate, is_any_value
from reticent._tables.sql.translate import Node, only, written

_FINEST_FRACTION = 10**6
_ZERO, _ONE = constant(0.0), constant(1.0)


class Reducer(Protocol):
    """Each method takes a row's values, skips NULL, and gives a column of the groups."""

    label: str
    """How the aggregate in hand was written."""

    def count(self, x: Expr) -> Expr: ...
    def count_distinct(self, x: Expr) -> Expr: ...
    def sum(self, x: Expr) -> Expr: ...
    def avg(self, x: Expr) -> Expr: ...
    def variance(self, x: Expr, *, population: bool, root: bool) -> Expr: ...
    def covariance(self, x: Expr, y: Expr) -> Expr:
        """Over n, of values that are NULL in the same rows."""

    def quantile(self, x: Expr, fraction: Fraction, *, continuous: bool) -> Expr:
        """A fraction of 0 is the least value, and 1 the greatest."""

    def mode(self, x: Expr) -> Expr: ...
    def first(self, x: Expr, among: Expr, order: Sequence[Ordering]) -> Expr: ...
    def within(self, result: Expr, low: float, high: float) -> Expr:
        """A result that cannot truly be outside these bounds."""


@dataclass(frozen=True)
class Use:
    """One aggregate as it is written."""

    node: Node
    reducer: Reducer
    values: Sequence[Expr]
    """Its operands, which are NULL in the rows that FILTER leaves out."""
    among: Expr
    order: Sequence[Ordering]
    distinct: bool
    measured: bool
    """Whether it is over people, and so a number even where DuckDB's would be NULL."""

    @property
    def value(self) -> Expr:
        return self.values[0]

    @property
    def number(self) -> Expr:
        return _number(self.value, self.reducer.label)

    @property
    def pair(self) -> tuple[Expr, Expr]:
        """Two numbers, each NULL where the other is."""
        y, x = (_number(each, self.reducer.label) for each in self.values)
        return _where(_known(x), y), _where(_known(y), x)


def _count(use: Use) -> Expr:
    return (use.reducer.count_distinct if use.distinct else use.reducer.count)(use.value)


def _count_if(use: Use) -> Expr:
    test = condition(use.value, use.reducer.label)
    found = use.reducer.count(_where(test, TRUE))
    return found if use.measured else _where(apply(">", use.reducer.count(test), _ZERO), found)


def _variance(use: Use, *, population: bool, root: bool) -> Expr:
    return use.reducer.variance(use.number, population=population, root=root)


def _extreme(use: Use, fraction: int) -> Expr:
    return use.reducer.quantile(use.value, Fraction(fraction), continuous=False)


def _logical(use: Use, fraction: int) -> Expr:
    return _extreme(replace(use, values=[condition(use.value, use.reducer.label)]), fraction)


def _quantile(use: Use, *, continuous: bool) -> Expr:
    fraction = _fraction(use.node)
    if use.order and use.order[0].descending:
        if not continuous:
            raise QueryError(
                f"In {use.reducer.label}, DESC is not supported. Use 1 - the fraction."
            )
        fraction = 1 - fraction
    return use.reducer.quantile(use.number, fraction, continuous=continuous)


def _first(use: Use, *, last: bool, skipping: bool) -> Expr:
    if not use.order and not skipping:
        raise QueryError(f"Rows have no order, so {use.reducer.label} needs one: (x ORDER BY y).")
    order = [
        Ordering(each.expr, each.descending != last, each.nulls_first != last) for each in use.order
    ]
    return use.reducer.first(use.value, _known(use.value) if skipping else use.among, order)


def _arg_extreme(use: Use, *, descending: bool) -> Expr:
    value, by = use.values
    among = apply("and", _known(value), _known(by))
    return use.reducer.first(value, among, [Ordering(by, descending)])


def _covariance(use: Use, *, population: bool) -> Expr:
    y, x = use.pair
    found = use.reducer.covariance(x, y)
    return found if population else for_a_sample(found, use.reducer.count(x))


def _correlation(use: Use) -> Expr:
    spreads = (use.reducer.variance(each, population=True, root=True) for each in use.pair)
    found = apply("/", _covariance(use, population=True), apply("*", *spreads))
    return use.reducer.within(found, -1, 1)


def _slope(use: Use) -> Expr:
    spread = _spread(use)
    return apply("/", _covariance(use, population=True), spread)


def _intercept(use: Use) -> Expr:
    y, x = map(use.reducer.avg, use.pair)
    found = apply("-", y, apply("*", _slope(use), x))
    return found if use.measured else _where(apply("<>", _spread(use), _ZERO), found)


def _spread(use: Use) -> Expr:
    return use.reducer.variance(use.pair[1], population=True, root=False)


def for_a_sample(moment: Expr, count: Expr) -> Expr:
    """A moment over n, as one over n - 1."""
    n = as_double(count)
    return _where(apply(">", n, _ONE), apply("*", moment, apply("/", n, apply("-", n, _ONE))))


# sqlglot's class: (how many operands are values, the aggregate)
_AGGREGATES: dict[type, tuple[int, Callable[[Use], Expr]]] = {
    exp.Count: (1, _count),
    exp.CountIf: (1, _count_if),
    exp.Sum: (1, lambda use: use.reducer.sum(use.number)),
    exp.Avg: (1, lambda use: use.reducer.avg(use.number)),
    exp.Anonymous: (1, lambda use: use.reducer.avg(use.number)),  # MEAN
    exp.Variance: (1, partial(_variance, population=False, root=False)),
    exp.VariancePop: (1, partial(_variance, population=True, root=False)),
    exp.Stddev: (1, partial(_variance, population=False, root=True)),
    exp.StddevSamp: (1, partial(_variance, population=False, root=True)),
    exp.StddevPop: (1, partial(_variance, population=True, root=True)),
    exp.Min: (1, partial(_extreme, fraction=0)),
    exp.Max: (1, partial(_extreme, fraction=1)),
    exp.LogicalAnd: (1, partial(_logical, fraction=0)),
    exp.LogicalOr: (1, partial(_logical, fraction=1)),
    exp.Median: (1, partial(_quantile, continuous=True)),
    exp.PercentileCont: (1, partial(_quantile, continuous=True)),
    exp.PercentileDisc: (1, partial(_quantile, continuous=False)),
    exp.Quantile: (1, partial(_quantile, continuous=False)),
    exp.Mode: (1, lambda use: use.reducer.mode(use.value)),
    exp.First: (1, partial(_first, last=False, skipping=False)),
    exp.Last: (1, partial(_first, last=True, skipping=False)),
    exp.AnyValue: (1, partial(_first, last=False, skipping=True)),
    exp.ArgMin: (2, partial(_arg_extreme, descending=False)),
    exp.ArgMax: (2, partial(_arg_extreme, descending=True)),
    exp.CovarPop: (2, partial(_covariance, population=True)),
    exp.CovarSamp: (2, partial(_covariance, population=False)),
    exp.Corr: (2, _correlation),
    exp.RegrSlope: (2, _slope),
    exp.RegrIntercept: (2, _intercept),
}
_QUANTILES = exp.PercentileCont, exp.PercentileDisc, exp.Quantile
_ORDERED = exp.First, exp.Last, exp.AnyValue


def read_aggregate(
    node: Node, row: Callable[[Node], Expr], reducer: Reducer, *, measured: bool = False
) -> Expr:
    reducer.label, among = written(node), TRUE
    if isinstance(node, exp.Filter):
        node, among = node.this, condition(row(node.expression.this), "FILTER")
    function, operands, order = _taken_apart(node)
    count, build = _AGGREGATES[type(function)]
    distinct = bool(operands) and isinstance(operands[0], exp.Distinct)
    if distinct and not isinstance(function, exp.Count | exp.Min | exp.Max):
        raise QueryError(f"{reducer.label} is not supported. Only COUNT takes DISTINCT.")
    operands = operands[0].expressions if distinct else operands
    if isinstance(function, exp.Count) and not distinct and _counts_rows(operands):
        values = [TRUE]
    elif len(operands) == count and all(operands):
        values = [not_null(row(each), reducer.label) for each in operands]
    else:
        raise QueryError(f"{reducer.label} needs {('one value', 'two values')[count - 1]}.")
    sorting = [read_ordering(each, row) for each in order]
    values = [_where(among, each) for each in values]
    return build(Use(function, reducer, values, among, sorting, distinct, measured))


def read_ordering(item: Node, value_of: Callable[[Node], Expr]) -> Ordering:
    only(item, {"this", "desc", "nulls_first"})
    expr = value_of(item.this)
    if expr.type == "id":
        expect(expr, "number", "ORDER BY")
    return Ordering(expr, bool(item.args.get("desc")), bool(item.args.get("nulls_first")))


def _taken_apart(node: Node) -> tuple[Node, list[Node], list[Node]]:
    """The function, its values and its ORDER BY."""
    node = node.this if is_any_value(node) else node
    function = node.this if isinstance(node, exp.WithinGroup) else node
    if type(function) not in _AGGREGATES or not is_aggregate(function):
        raise QueryError(
            f"{written(node)} is not supported. docs/reference/sql.md lists the aggregates."
        )
    only(function, {"this", "expression", "expressions", "big_int", "quantile"})
    if function is not node:
        order = node.expression.expressions
        if not isinstance(function, (*_QUANTILES, exp.Mode)) or function.args.get("expression"):
            raise QueryError(f"{written(node)} is not supported. Leave out WITHIN GROUP.")
        return function, [each.this for each in order], order
    given = [function.this, function.args.get("expression"), *function.expressions]
    if isinstance(function, exp.Anonymous):
        given = function.expressions
    operands = [each for each in given[: 1 if isinstance(node, _QUANTILES) else None] if each]
    if isinstance(function, _ORDERED) and operands and isinstance(operands[0], exp.Order):
        return function, [operands[0].this, *operands[1:]], operands[0].expressions
    return function, operands, []


def _counts_rows(operands: Sequence[Node]) -> bool:
    if operands and isinstance(operands[0], exp.Star):
        only(operands[0], ())
        return len(operands) == 1
    return not operands


def _fraction(node: Node) -> Fraction:
    if isinstance(node, exp.Median):
        return Fraction(1, 2)
    given = node.args.get("quantile") or node.args.get("expression")
    given = node.this if isinstance(node.parent, exp.WithinGroup) else given
    if isinstance(given, exp.Literal) and not given.is_string:
        fraction = exact(given.this, "A quantile's fraction")
        if 0 <= fraction <= 1 and not _FINEST_FRACTION % Fraction(fraction).denominator:
            return Fraction(fraction)
    raise QueryError(
        f"{written(node)} needs one fraction from 0 to 1, of at most six decimals. Write "
        "QUANTILE(x, 0.9), once for each."
    )


def _number(value: Expr, label: str) -> Expr:
    if value.type == "boolean":
        return Expr("cast", "number", (value,), "double")
    return expect(value, "number", label)


def _known(value: Expr) -> Expr:
    return apply("not", apply("is_null", value))


def _where(test: Expr, value: Expr) -> Expr:
    return value if test == TRUE else operate("case", test, value, NULL)
