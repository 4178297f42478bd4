"""Aggregates over people. Together with GROUP BY they make one measurement."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from reticent._errors import QueryError
from reticent._policy import Column
from reticent._tables.relation.calls import Call, Ordering
from reticent._tables.relation.domains import MOST_GROUPS, Domain
from reticent._tables.relation.expressions import (
    NULL,
    TRUE,
    Expr,
    apply,
    constant,
    expect,
    refuse_timestamp,
    shown,
)
from reticent._tables.relation.facts import PERSON, PERSON_ID, all_of, conjuncts
from reticent._tables.relation.narrowing import listed, possible
from reticent._tables.relation.nodes import (
    Filter,
    Join,
    Map,
    Measured,
    Reduce,
    Relation,
    Scan,
    Window,
)
from reticent._tables.relation.query import (
    MOST_GROUPS_WITH_NULL,
    Aggregate,
    Group,
    Query,
    Statistic,
    scans,
)
from reticent._tables.relation.room import room_for_rows
from reticent._tables.sql.catalog import Catalog
from reticent._tables.sql.exact import Exact, bounded, centred, clamped
from reticent._tables.sql.numerics import as_double, as_integer, require_exact

_NUMBER = Expr("column", "number")
_MOST_STRETCH = 2**24  # past this, the grid would be too coarse for a usual value
_MOST_SPELT_OUT = 20_000  # keys
_LEAST_STRETCH = 16  # bounds narrower than this, as from LEAST(x, high), are taken as they are


class Measuring:
    """A `Reducer`. `keys` has each expression of GROUP BY, and how it was written."""

    def __init__(self, catalog: Catalog, rows: Relation, keys: Mapping[Expr, str]) -> None:
        self.label, self._catalog, self._rows, self._keys = "", catalog, rows, keys
        self._aggregates: dict[Aggregate, tuple[Expr, str]] = {}
        self._weight: Expr | None = None
        self.unadded: str | None = None
        """An aggregate that cannot be added up over groups, if there is one."""

    def count(self, x: Expr) -> Expr:
        return self._counted("count", TRUE if self._rows.facts.is_never_null(x) else x)

    def count_distinct(self, x: Expr) -> Expr:
        facts, self.unadded = self._rows.facts, self.label
        if PERSON_ID in facts.owners_of(x):
            return self._counted("people", TRUE if facts.is_never_null(x) else x)
        if not facts.identifies([x]):  # people share the values, so no weight applies
            if x.type == "id":
                expect(x, "number", self.label)
            return self._add(
                Aggregate("distinct", x, keys=self._catalog.keys(x, facts).keys()),
                as_integer(_NUMBER),
            )
        if facts.most_alike([x]) > 1:  # each person's first row with the value, in each group
            place = self._catalog.new("place", _NUMBER)
            calls = {str(place.value): Call("row_number")}
            groups = map(self._as_shown, self._keys)
            self._rows = Window(self._rows, (PERSON, x, *groups), (), calls)
            x = apply("case", apply("=", place, constant(1.0)), x, NULL)
        return self._counted("count", x)

    def sum(self, x: Expr) -> Expr:
        return self._add(self._weighted(self._summed("sum", x)))

    def avg(self, x: Expr) -> Expr:
        mean = self._summed("avg", x)
        if mean.stretch == 1:
            return self._add(self._weighted(mean))
        # Bounds this wide would swamp a mean. A sum's limit is set by what people really have.
        ratio = apply("/", self.sum(x), as_double(self.count(x)))
        return self.within(ratio, *mean.bounds or ())

    def variance(self, x: Expr, *, population: bool, root: bool) -> Expr:
        found = self._narrow("stddev" if root else "variance", x)
        return self._add(self._weighted(replace(found, population=population)))

    def covariance(self, x: Expr, y: Expr) -> Expr:
        ends = [self._narrow("avg", each).bounds or (0, 0) for each in (x, y)]
        product = apply(
            "*", *(centred(clamped(v, *e), *e) for v, e in zip((x, y), ends, strict=True))
        )
        means = (centred(self.avg(v), *e) for v, e in zip((x, y), ends, strict=True))
        most = math.prod(high - low for low, high in ends) / 4
        return self.within(apply("-", self.avg(product), apply("*", *means)), -most, most)

    def quantile(self, x: Expr, fraction: Fraction, *, continuous: bool) -> Expr:
        self.unadded, extreme = self.label, fraction in {0, 1}
        found = self._numeric("quantile", expect(x, "number", self.label))
        # A weighted quantile is the first value at which the running weight reaches the fraction.
        continuous = continuous and not extreme and not self._catalog.weight
        found = replace(found, fraction=fraction, continuous=continuous, stretch=1)
        return self._add(found if extreme else self._weighted(found))

    def mode(self, x: Expr) -> Expr:
        refuse_timestamp(x, self.label)
        self.unadded = self.label
        if not (keys := self._catalog.keys(x, self._rows.facts).keys()):
            raise QueryError(
                f"{self.label} picks among public keys. Declare `keys` in the policy, or GROUP BY "
                "the column and take the top row with ORDER BY COUNT(*) DESC LIMIT 1."
            )
        return self._add(self._weighted(Aggregate("mode", x, keys=keys)), x)

    def first(self, x: Expr, among: Expr, order: Sequence[Ordering]) -> Expr:
        raise QueryError(
            f"{self.label} over people would give away one person's value. Use it in a subquery "
            "that groups by the person, or use MEDIAN or MODE."
        )

    def within(self, result: Expr, low: float, high: float) -> Expr:
        return clamped(result, low, high)

    def reduced(self, number: int, keys: Mapping[Expr, Expr], suffix: str) -> Relation:
        """The groups by some of the keys, under these columns. `suffix` goes on the aggregates'."""
        places = {str(column.value): list(self._keys).index(key) for key, column in keys.items()}
        columns = (column for column, _ in self._aggregates.values())
        values = {f"{column.value}{suffix}": at for at, column in enumerate(columns)}
        return Measured(number, places, values)

    @property
    def results(self) -> list[Expr]:
        return [column for column, _ in self._aggregates.values()]

    def query(self) -> Query:
        if not self._aggregates:
            raise QueryError("The query has no aggregate. Select COUNT, SUM or AVG.")
        source, where = self._rows, list[Expr]()
        exprs = [*self._keys, *(each.expr for each in self._aggregates)]
        Map(source, {str(at): expr for at, expr in enumerate(exprs)})  # whose rule checks them
        while isinstance(source, Filter):
            where[:0] = conjuncts(source.condition)
            source = source.input
        policy, columns = self._catalog.policy, self._catalog.columns
        return Query(
            source,
            all_of(dict.fromkeys(where)),
            self._groups(),
            tuple(self._aggregates),
            tuple(label for _, label in self._aggregates.values()),
            declared={
                shown(name): known
                for scan, _ in scans(source, set())
                for name in scan.reads
                if isinstance(known := columns.get(name), Column)
            },
            joined=not (isinstance(source, Scan) and source.table == policy.name),
            possible=possible(list(self._keys), self._rows.facts.conditions),
        )

    def _groups(self) -> tuple[Group, ...]:
        domains = {
            expr: self._domain(expr, f"GROUP BY {text}") for expr, text in self._keys.items()
        }
        # Counted before they are listed, so that the refusal is quick.
        counts = [found.count for found in domains.values() if found.count]
        if math.prod(counts) > MOST_GROUPS:
            raise QueryError(f"The keys make over {MOST_GROUPS:,} groups. Group by fewer.")
        if math.prod(count + 1 for count in counts) > MOST_GROUPS_WITH_NULL:
            raise QueryError(
                f"With NULL, the keys make over {MOST_GROUPS_WITH_NULL:,} groups. Group by fewer."
            )
        return tuple(Group(expr, found.keys(), has_null=True) for expr, found in domains.items())

    def _domain(self, expr: Expr, place: str) -> Domain:
        if expr.type == "id":
            expect(expr, "number", place)
        require_exact(expr)
        refuse_timestamp(expr, place)
        facts = self._rows.facts
        found = self._catalog.keys(expr, facts)
        if found.count == 0:
            raise QueryError(f"{place} is always NULL or not finite. Group by something else.")
        if only := listed(expr, facts.conditions):
            keys, allowed = found.keys(), set(only)
            kept = sorted(only) if keys is None else [key for key in keys if key in allowed]
            return replace(found, listed=tuple(kept)) if kept else found
        return found

    def _as_shown(self, key: Expr) -> Expr:
        """NULL where it is unlisted, as all such rows are one group."""
        keys = self._domain(key, f"GROUP BY {self._keys[key]}").keys(_MOST_SPELT_OUT)
        if not keys or len(keys) > _MOST_SPELT_OUT:
            return key
        return apply("case", apply("in", key, *map(constant, keys)), key, NULL)

    def _numeric(self, kind: Statistic, x: Expr) -> Aggregate:
        found, stretch = bounded(self._catalog, x, self._rows.facts, self.label)
        if stretch > _MOST_STRETCH:
            raise self._too_wide()
        ends = float(found.low), float(found.high)
        stretch = stretch if stretch > _LEAST_STRETCH else 1
        return Aggregate(kind, x, ends, whole=found.whole, stretch=stretch)

    def _summed(self, kind: Statistic, x: Expr) -> Aggregate:
        """A weight takes its part of the grid, and leaves too little for room for many rows."""
        return self._narrow(kind, x) if self._catalog.weight else self._numeric(kind, x)

    def _narrow(self, kind: Statistic, x: Expr) -> Aggregate:
        """For what only bounds can limit. Those of a person's count or sum must be narrowed."""
        found = self._numeric(kind, x)
        if found.stretch > 0.99 * room_for_rows(self._catalog.policy):
            raise self._too_wide()
        return replace(found, stretch=1)

    def _too_wide(self) -> QueryError:
        return QueryError(
            f"{self.label} needs bounds, and a person's count or sum has none. Write "
            "LEAST(x, high) in its place."
        )

    def _counted(self, kind: Statistic, x: Expr) -> Expr:
        count = self._weighted(Aggregate(kind, x))
        whole = count.weight is None or count.weight.exact
        return self._add(count, as_integer(_NUMBER) if whole else _NUMBER)

    def _add(self, aggregate: Aggregate, like: Expr = _NUMBER) -> Expr:
        if aggregate not in self._aggregates:
            labels = [label for _, label in self._aggregates.values()]
            parts = sum(each.partition(", part ")[0] == self.label for each in labels)
            label = f"{self.label}, part {parts + 1}" if parts else self.label
            values = Column("number", None, None) if like.value is None else like
            self._aggregates[aggregate] = self._catalog.new(self.label, like, values), label
        return self._aggregates[aggregate][0]

    def _weighted(self, aggregate: Aggregate) -> Aggregate:
        if (name := self._catalog.weight) is None:
            return aggregate
        self._weight = self._weight or self._own_weight(name) or self._persons_weight(name)
        low, high = self._catalog.policy.columns[name].bounds or (1.0, 1.0)
        assert isinstance(low, float) and isinstance(high, float)  # noqa: PT018
        if not 1e-30 <= high <= 1e30:
            raise QueryError(f"The weights {name} are beyond 1e30 or below 1e-30. Rescale them.")
        return replace(aggregate, weight=self._weight, weight_bounds=(low, high))

    def _own_weight(self, name: str) -> Expr | None:
        """That of a row of the policy's table, if each row is made of one."""
        policy, facts = self._catalog.policy, self._rows.facts
        for scan, _ in scans(self._rows, set()):
            ids = {own: unique for unique, own in scan.reads.items()}
            present = policy.person is None or ids.get(policy.person) in facts.never_null
            if scan.table == policy.name and present and ids[name] in facts.columns:
                weight = replace(_NUMBER, value=ids[name])
                return as_integer(weight) if policy.columns[name].type == "integer" else weight
        return None

    def _persons_weight(self, name: str) -> Expr:
        """The average over the person's rows in the policy's table."""
        own = self._catalog.scan(self._catalog.policy.name)
        exact = Exact(self._catalog, own.relation.facts)
        weight = exact.avg(dict(own.outputs)[name])
        weights = Reduce(own.relation, (PERSON,), exact.calls)
        self._rows = Join(self._rows, weights, "left", (apply("=", PERSON, PERSON),))
        return weight
