"""One partition's rows -> person-groups -> people -> factors, as `engines.bounding` in SQL.

Guarantees that a person's whole contribution depends on their own rows alone, and has a norm of at
most bound x weight in each measure.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from reticent._policy.readers import LEFT_OUT
from reticent._tables.engines import sql_tree
from reticent._tables.engines.amounts import (
    Sums,
    amount,
    clamped,
    rows_stand_alone,
    squared,
    tier_bands,
    tier_weights,
)
from reticent._tables.engines.bounding import GROUP_ID, PERSON, TIER
from reticent._tables.engines.duckdb.arithmetic import (
    Int64s,
    Wide,
    add_up,
    ends_of_runs,
    root_up,
    run_sums,
    scaled,
    share_of,
    sorted_with,
    sum_of_squares,
    totalled,
)
from reticent._tables.engines.histogram import row_mass
from reticent._tables.engines.keys import key_columns
from reticent._tables.engines.sql_tree import Query, Select, case
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.plan.measures import Total

_NONE = -(2**31)  # stands for NULL, and is on no grid


def narrowed(plan: Plan, rows: Query) -> Select:
    """What a `Partition` needs of the rows, in few bytes and with no NULL but in private keys."""
    columns = [PERSON, TIER] if plan.tiered else [PERSON]
    columns += [*key_columns(plan), *(sql_tree.column(f"over{at}") for at in clamped(plan))]
    type = "SMALLINT" if plan.group_count < 2**15 else "INTEGER"
    columns.append(GROUP_ID.or_else(-1).cast(type).named("group_id"))
    for at, measure in enumerate(plan.measures):
        value = sql_tree.column(f"v{at}")
        if not (measure.grid or measure.candidates):
            value = case((value.not_null(), 0))
        columns.append(value.or_else(_NONE).cast("INTEGER").named(f"v{at}"))
        if measure.weight:
            columns.append(sql_tree.column(f"m{at}").cast("INTEGER").named(f"m{at}"))
    return Select(columns, rows)


def column(rows: pa.Table | pa.RecordBatch, name: str) -> Int64s:
    return np.asarray(rows[name].to_numpy(), np.int64)


class Partition:
    """Its people, numbered as they first appear. Assumes that it has all the rows of each."""

    def __init__(self, plan: Plan, rows: pa.Table, key_places: Int64s | None = None) -> None:
        """`key_places` has the place of each `key` among the private keys that were chosen."""
        self._public_count, self._key_places = plan.query.public_count, key_places
        coded = rows["person"].combine_chunks().dictionary_encode()
        self.ids, self.size = coded.dictionary, len(coded.dictionary)
        self.owners, self.rows = np.asarray(coded.indices.to_numpy(), np.int64), rows
        self.tiers, self.weights = np.zeros(self.size, np.int64), np.full(self.size, FULL_WEIGHT)
        if plan.tiered:
            self.tiers = _lowest(self.owners, column(rows, "tier"), self.size)
            self.weights = np.array(tier_weights(plan))[self.tiers - LEFT_OUT]
            # A row in no group has had its say in its person's tier, and counts for nothing else.
            if not (entered := rows["group_id"].to_numpy() >= 0).all():
                self.rows, self.owners = rows.filter(entered), self.owners[entered]

    @cached_property
    def groups(self) -> Int64s:
        public = column(self.rows, "group_id")
        if self._key_places is None:
            return public
        return self._key_places[column(self.rows, "key")] * self._public_count + public

    def masses(self, at: int, factors: Int64s) -> tuple[Int64s, Int64s, Int64s]:
        """The group, the value and the mass of each row that has any."""
        weighted = column(self.rows, f"m{at}") if f"m{at}" in self.rows.schema.names else None
        values, masses = column(self.rows, f"v{at}"), row_mass(factors[self.owners], weighted)
        if (counted := (values != _NONE) & (masses > 0)).all():
            return self.groups, values, masses
        return self.groups[counted], values[counted], masses[counted]

    def overshoots(self, at: int) -> Int64s:
        return totalled(self.owners, column(self.rows, f"over{at}"), self.size)


def _lowest(owners: Int64s, tiers: Int64s, count: int) -> Int64s:
    lowest = np.full(count, tiers.max(initial=LEFT_OUT))
    np.minimum.at(lowest, owners, tiers)
    return lowest


class PersonGroups:
    """A partition's people in their groups, with what each adds to each total before scaling."""

    def __init__(self, plan: Plan, partition: Partition) -> None:
        self._plan, self._partition = plan, partition
        self.owners, self.groups = partition.owners, partition.groups
        self._summed: Callable[[Int64s], Int64s] = lambda values: values
        self._largest = self._summed
        self._rows = np.ones_like(self.owners)
        if len(self.owners) and not rows_stand_alone(plan):
            self._merge()
        if plan.bands and plan.tiered:
            self.groups = np.array(tier_bands(plan))[partition.tiers - LEFT_OUT][self.owners]
        self.amounts = [self._amounts(at) for at in range(len(plan.measures))]

    def sizes(self, at: int) -> Int64s:
        """Each person's L1 norm."""
        return self._by_person(add_up(self._magnitudes(at)))

    def norms(self, at: int) -> Wide:
        """Each person's L1 norm, or squared L2 norm."""
        if self._plan.noise.power == 1:
            return Wide.of(self.sizes(at))
        return sum_of_squares(self._magnitudes(at), self._by_person)

    def added(
        self, at: int, factors: Int64s, multiples: Sequence[int]
    ) -> Iterator[tuple[Total, Int64s, Int64s]]:
        """What they add to each total once scaled, and where: by layer, and then by group."""
        each, places, weights = factors[self.owners], self.groups, self._partition.weights
        if layered := len(multiples) > 1 and bool((factors < weights).any()):
            layers, uppers = _split(weights, factors, multiples)
            places = places + (layers * self._plan.group_count)[self.owners]
            uppers, next_places = uppers[self.owners], places + self._plan.group_count
        for total, amounts in self.amounts[at].items():
            if not amounts.any():
                continue
            lower = scaled(amounts, each)
            if layered:
                yield total, next_places, (upper := scaled(amounts, uppers))
                lower -= upper
            yield total, places, lower

    def _by_person(self, values: Int64s) -> Int64s:
        return totalled(self.owners, values, self._partition.size)

    def _magnitudes(self, at: int) -> list[Int64s]:
        amounts = self.amounts[at].values()
        return [*map(np.abs, amounts)] if self._plan.measures[at].signed else [*amounts]

    def _merge(self) -> None:
        pairs = self.owners * self._plan.group_count + self.groups
        pairs, order = sorted_with(pairs, np.arange(len(pairs)))
        ends = ends_of_runs(pairs)
        lasts = order[ends]
        self.owners, self.groups = self.owners[lasts], self.groups[lasts]
        self._rows = np.diff(ends, prepend=-1)
        self._summed = lambda values: run_sums(values[order], ends)
        self._largest = lambda values: np.maximum.reduceat(values[order], ends + 1 - self._rows)

    def _amounts(self, at: int) -> dict[Total, Int64s]:
        measure, values = self._plan.measures[at], column(self._partition.rows, f"v{at}")
        masses: Int64s | int = measure.full
        rows = self._rows * measure.full
        if measure.weight:
            masses = column(self._partition.rows, f"m{at}")
            rows = self._summed(masses)
        present, unused = rows, np.broadcast_to(0, rows.shape)
        if (absent := values == _NONE).any():
            values, present = np.where(absent, 0, values), rows - self._summed(absent * masses)
        if measure.totals == ("people",):
            present = (
                self._largest(~absent * masses) if measure.weight else np.minimum(present, masses)
            )
        value, square = self._summed(values) if measure.grid else unused, unused
        if "square" in measure.totals:
            square = self._summed(squared(values, np.maximum(masses, 1)))
        return {
            total: amount(total, Sums(rows, present, value, square)) for total in measure.totals
        }


def factors(weights: Int64s, norms: Wide, bound: int, power: int) -> Int64s:
    """weight x min(1, bound / norm), rounded down: the bound's root down, and the norm's up."""
    found, over = weights.copy(), np.flatnonzero(norms.exceeds(bound))
    if over.size:
        large = norms.take(over)
        most, lengths = (
            (bound, large.narrow()) if power == 1 else (math.isqrt(bound), root_up(large))
        )
        found[over] = share_of(weights[over], most, lengths)
    return found


def _split(weights: Int64s, factors: Int64s, multiples: Sequence[int]) -> tuple[Int64s, Int64s]:
    """Each person's lower layer, and the part of their factor that goes to the next."""
    steps = np.array(multiples)
    layers = np.searchsorted(steps[1:-1], weights // np.maximum(factors, 1), side="right")
    return layers, np.minimum(
        (weights - factors * steps[layers]) // np.diff(steps)[layers], factors
    )
