"""Aggregates with no noise of their own: within one person, or of public or released rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from reticent._errors import QueryError
from reticent._policy import Column
from reticent._tables.relation.calls import Call, Frame, Ordering, Summand
from reticent._tables.relation.domains import Domain
from reticent._tables.relation.expressions import NULL, TRUE, Expr, apply, constant, expect
from reticent._tables.relation.facts import Facts, Kind
from reticent._tables.relation.nodes import Map, Relation
from reticent._tables.sql.aggregates import for_a_sample
from reticent._tables.sql.catalog import ONE, ROWS, Catalog
from reticent._tables.sql.numerics import as_double, as_integer, number, operate

_NUMBER = Expr("column", "number")
_SUMMAND_BITS = 61


class Exact:
    """A `Reducer`. Its `calls` go into a Reduce or a Window, and `finished` on top of that."""

    def __init__(
        self, catalog: Catalog, facts: Facts, frame: Frame | None = None, *, padded: bool = False
    ) -> None:
        """If `padded`, a group with no rows is stood in for by NULLs."""
        self.label, self._catalog, self._facts = "", catalog, facts
        self._frame, self._padded = frame, padded
        self.calls: dict[str, Call] = {}
        self.results: list[Expr] = []
        self._columns: dict[Call, Expr] = {}
        self._derived: dict[str, Expr] = {}

    def finished(self, relation: Relation) -> Relation:
        pending = self._derived
        while pending:  # one may be made of others
            ready = {n: e for n, e in pending.items() if pending.keys().isdisjoint(e.columns())}
            relation = Map(relation, ready)
            pending = {name: expr for name, expr in pending.items() if name not in ready}
        return relation

    def count(self, x: Expr) -> Expr:
        return self._counted(Call("count", (x,)))

    def count_distinct(self, x: Expr) -> Expr:
        self._refuse_in_window()
        return self._counted(Call("count_distinct", (x,)))

    def sum(self, x: Expr) -> Expr:
        summand, values, stretch = self._summand(x)
        if stretch == 1:  # otherwise it has room for all of a person's rows already
            values = apply("*", values, self.rows())
        values = apply("floor", values) if x.exact and not x.exact.decimals else values
        like = _NUMBER
        if x.exact and summand and summand.fineness == 10**x.exact.decimals:
            size = self._catalog.bounds(values, self._facts)[0].size
            like = replace(_NUMBER, exact=replace(x.exact, size=min(size, x.exact.size * 2**26)))
        return self.call(Call("sum", (x,), summand=summand), like, values)

    def avg(self, x: Expr) -> Expr:
        summand, values, _ = self._summand(x)
        return self.call(Call("avg", (x,), summand=summand), _NUMBER, values)

    def variance(self, x: Expr, *, population: bool, root: bool) -> Expr:
        found = apply("abs", self.covariance(x, x))
        found = found if population else for_a_sample(found, self.count(x))
        low, high = self._ends(x)
        most = (high - low) ** 2 / 2
        found = operate("sqrt", found) if root else found
        return self.within(found, 0, math.sqrt(most) if root else most)

    def covariance(self, x: Expr, y: Expr) -> Expr:
        ends = [self._ends(each) for each in (x, y)]
        x, y = (centred(clamped(v, *e), *e) for v, e in zip((x, y), ends, strict=True))
        found = apply("-", self.avg(apply("*", x, y)), apply("*", self.avg(x), self.avg(y)))
        # Rounding would leave a trace of a spread where there is none.
        alike = (apply("=", *(self._extreme(each, at) for at in (0, 1))) for each in (x, y))
        most = math.prod(high - low for low, high in ends) / 4
        return self.within(apply("case", apply("or", *alike), constant(0.0), found), -most, most)

    def quantile(self, x: Expr, fraction: Fraction, *, continuous: bool) -> Expr:
        if fraction in {0, 1}:
            return self._extreme(x, int(fraction))
        self._refuse_in_window()
        call = Call("quantile_cont" if continuous else "quantile_disc", (x,), float(fraction))
        return self.call(call, _NUMBER, apply("*", x, ONE)) if continuous else self.call(call, x)

    def mode(self, x: Expr) -> Expr:
        raise QueryError(
            f"{self.label} is supported only over people. Count each value with GROUP BY, and "
            "take ARG_MAX(value, count)."
        )

    def first(self, x: Expr, among: Expr, order: Sequence[Ordering]) -> Expr:
        self._refuse_in_window()
        return self.call(Call("first", (x, among), order=tuple(order)), x)

    def within(self, result: Expr, low: float, high: float) -> Expr:
        ends = (low, high) if math.isfinite(high - low) else None
        column = self._catalog.new(self.label, _NUMBER, Column("number", ends, None))
        self._derived[str(column.value)] = result
        return column

    def rows(self) -> Expr:
        """For bounds and keys: how many rows a group can have."""
        most = self._facts.most_rows
        if math.isinf(most) and self._facts.kind is Kind.PER_PERSON:
            return ROWS
        return self.up_to(most)

    def up_to(self, most: float) -> Expr:
        return self._catalog.new("rows", _NUMBER, Column("integer", (1.0, max(most, 1.0)), None))

    def integer(self, call: Call, values: Expr) -> Expr:
        size = self._catalog.bounds(values, self._facts)[0].size
        return self.call(call, as_integer(_NUMBER, size), values)

    def call(self, call: Call, like: Expr, values: Expr | None = None) -> Expr:
        """A column for the call, with the type of `like` and the bounds and keys of `values`."""
        call = replace(call, frame=self._frame) if self._frame else call
        if known := self._columns.get(call):
            return known
        column = self._catalog.new(self.label, like, self._catalog.of_other_rows(values or like))
        self.calls[str(column.value)], self._columns[call] = call, column
        self.results.append(column)
        return column

    def _counted(self, call: Call) -> Expr:
        certain = self._facts.is_never_null(call.args[0]) and (self._frame or Frame()).has_own_row
        if certain and call.function == "count":
            call = replace(call, args=(TRUE,))
        # Rows that are not per person may make one group of no rows.
        certain &= self._frame is not None or self._facts.kind is Kind.PER_PERSON
        values = self.rows() if certain else apply("coalesce", self.rows(), constant(0.0))
        count = self.integer(call, values)
        return operate("coalesce", count, number("0")) if self._padded else count

    def _extreme(self, x: Expr, greatest: int) -> Expr:
        if x.type == "id":
            expect(x, "number", self.label)
        return self.call(Call("max" if greatest else "min", (x,)), x)

    def _ends(self, x: Expr) -> tuple[float, float]:
        if self._facts.kind is Kind.RELEASED:
            return -math.inf, math.inf
        found, _ = bounded(self._catalog, x, self._facts, self.label)
        return found.low, found.high

    def _summand(self, x: Expr) -> tuple[Summand | None, Expr, float]:
        """How to add it up, what one value can be, and its stretch."""
        if self._facts.kind is Kind.RELEASED:
            return None, apply("*", x, ONE), 1
        found, stretch = bounded(self._catalog, x, self._facts, self.label)
        fineness = 2.0 ** (_SUMMAND_BITS - math.frexp(found.size)[1])
        if x.exact and not x.exact.rounded and found.size * 10**x.exact.decimals < 2**53:
            fineness = 10**x.exact.decimals
        ends = Column("number", (found.low, found.high), None)
        values = self._catalog.new("summand", _NUMBER, ends) if stretch == 1 else apply("*", x, ONE)
        return Summand(found.low, found.high, float(fineness)), values, stretch

    def _refuse_in_window(self) -> None:
        if self._frame:
            raise QueryError(
                f"{self.label} is not supported with OVER. Work it out with GROUP BY in a "
                "subquery, and JOIN that."
            )


def bounded(catalog: Catalog, x: Expr, facts: Facts, label: str) -> tuple[Domain, float]:
    """As `Catalog.bounds`, for a value that is to be clamped."""
    found, stretch = catalog.bounds(x, facts)
    if not found.bounded:
        raise QueryError(
            f"{label} needs bounds, or one person could move it without limit. Declare "
            "bounds = [low, high] for its columns in the policy, buy them with `reticent bounds "
            "POLICY COLUMN`, or write LEAST(GREATEST(x, low), high)."
        )
    sizes = found.size, found.high - found.low
    if sizes[0] > 1e100 or any(0 < size < 1e-100 for size in sizes):
        raise QueryError(
            f"The bounds of {label} are beyond 1e100 or closer than 1e-100. Rescale it."
        )
    return found, stretch


def clamped(x: Expr, low: float, high: float) -> Expr:
    if math.isinf(high - low):
        return x
    inside = apply("least", apply("greatest", x, constant(float(low))), constant(float(high)))
    return apply("case", apply("is_null", x), NULL, inside)  # LEAST would skip a NULL


def centred(x: Expr, low: float, high: float) -> Expr:
    """Measured from the middle of its bounds, which keeps a product's bounds narrow."""
    return x if math.isinf(high - low) else apply("-", as_double(x), constant((low + high) / 2))
