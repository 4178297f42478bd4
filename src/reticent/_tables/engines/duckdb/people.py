"""The answers of `engines.people`, added up over partitions."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from reticent._noise import Integers
from reticent._tables.engines import sql_tree
from reticent._tables.engines.amounts import clamped
from reticent._tables.engines.duckdb import bounding
from reticent._tables.engines.duckdb.arithmetic import MOST_ROWS, Int64s, Wide, scaled
from reticent._tables.engines.duckdb.bounding import Partition, PersonGroups, column
from reticent._tables.engines.duckdb.histograms import HistogramParts
from reticent._tables.engines.duckdb.keys import Holdings, KeyCodes
from reticent._tables.engines.duckdb.memory import MemoryBudget
from reticent._tables.engines.duckdb.partitioning import Partitions
from reticent._tables.engines.duckdb.spill import Sections
from reticent._tables.engines.histogram import Histogram
from reticent._tables.engines.people import Totals
from reticent._tables.engines.sql_tree import Query, Select, Term
from reticent._tables.engines.workspace import Workspace, fetched
from reticent._tables.plan.frozen import Plan


class PartitionedPeople:
    """Raises `TooManyRows` at the start or never. Totals fit 64 bits, as the rows are few."""

    def __init__(
        self, space: Workspace, memory: MemoryBudget, plan: Plan, rows: Query, tag: str
    ) -> None:
        self._space, self._plan, self._name = space, plan, f"run{tag}_partitioned"
        bytes_a_row = 100 + 40 * sum(
            len(measure.totals) + bool(measure.weight) for measure in plan.measures
        )
        bytes_a_row += 60 * (plan.has_picks or bool(plan.query.private_groups))  # to sort them
        rows = bounding.narrowed(plan, rows)
        if plan.query.private_groups:
            self._keys = KeyCodes(space, plan, f"run{tag}_keys", memory.room)
            self._partitions = Partitions(memory, rows, bytes_a_row, self._keys.numbered)
            self._keys.close()
        else:
            self._partitions = Partitions(memory, rows, bytes_a_row)
        self._buffer, self._summaries = memory.spill_buffer(), list[Sections]()
        self._key_places: Int64s | None = None
        self._admitted: list[Integers] | None = None
        self._counts: Sequence[int] = ()

    def members(self) -> str:
        """Only those with a row in a group, as the others add nothing."""

        def listed(number: int, rows: pa.Table) -> tuple[int, pa.Table]:
            partition = Partition(self._plan, rows)
            entered = np.bincount(partition.owners, minlength=partition.size) > 0
            columns = {"person": partition.ids, "tier": partition.tiers.astype(np.int16)}
            columns |= {"weight": partition.weights, "entered": entered}
            columns["place"] = np.arange(partition.size) + number * MOST_ROWS
            return partition.size, pa.table(columns).filter(entered)

        self._counts, tables = zip(*self._partitions.map(listed), strict=True)
        return self._space.register(self._name, pa.concat_tables(tables))

    def admit(self, test: Term) -> None:
        if not self._counts:
            self.members()
        found = fetched(self._space, Select([sql_tree.column("place")], self._name, where=test))
        partitions, places = np.divmod(column(found, "place"), MOST_ROWS)
        starts = np.cumsum([0, *self._counts])
        admitted = np.zeros(starts[-1], np.int8)
        admitted[starts[partitions] + places] = 1
        self._admitted = np.split(admitted, starts[1:-1])

    def key_totals(self, cap: int) -> tuple[pa.Table, Integers]:
        def holdings(number: int, rows: pa.Table) -> Holdings:
            return self._keys.holdings(self._partition(number, rows), cap)

        with closing(self._partitions.map(holdings)) as found:
            return self._keys.totals(found, cap)

    def use_keys(self, plan: Plan) -> None:
        self._plan, self._key_places = plan, self._keys.places(plan)

    def people_above(self, at: int, bounds: Sequence[int]) -> Integers:
        if not self._summaries:
            self._keep(self._norms)
        above = np.zeros(len(bounds), object)
        for people in self._kept():
            norms = Wide(column(people, f"high{at}"), column(people, f"low{at}"))
            weights = column(people, "weight")
            for rung, bound in enumerate(bounds):
                over = np.flatnonzero(norms.exceeds(bound))
                norms, weights = norms.take(over), weights[over]
                above[rung] += int(weights.sum())
                if not over.size:
                    break
        return above

    def totals(self, plan: Plan) -> Totals:
        """Once only: the rows are let go."""
        totals: Totals = [
            {t: np.zeros((len(plan.multiples(at)), plan.group_count), np.int64) for t in m.totals}
            for at, m in enumerate(plan.measures)
        ]
        self._histograms = {
            at: HistogramParts(measure.candidates, self._partitions, self._buffer)
            for at, measure in enumerate(plan.measures)
            if measure.candidates
        }
        adding = threading.Lock()

        def add(number: int, rows: pa.Table) -> dict[str, Int64s]:
            partition = self._partition(number, rows)
            person_groups, people = (
                PersonGroups(self._plan, partition),
                {"weight": partition.weights},
            )
            for at, bound in enumerate(plan.bounds):
                factors = bounding.factors(
                    partition.weights, person_groups.norms(at), bound, plan.noise.power
                )
                for total, places, added in person_groups.added(at, factors, plan.multiples(at)):
                    with adding:
                        np.add.at(totals[at][total].reshape(-1), places, added)
                if at in self._histograms:
                    self._histograms[at].add(*partition.masses(at, factors))
                if plan.shares.check:
                    people[f"scaling{at}"] = scaled(
                        person_groups.sizes(at), partition.weights - factors
                    )
            people |= {f"clamping{at}": partition.overshoots(at) for at in clamped(plan)}
            return people if plan.shares.check else {}

        self._keep(add)
        self._partitions.clear()
        return totals

    def histogram(self, at: int) -> Histogram:
        return self._histograms[at].merged()

    def clipping_loss(self, at: int, cause: str, most: int) -> int:
        total = 0
        for people in self._kept():
            weights, lost = column(people, "weight"), column(people, f"{cause}{at}")
            if cause == "clamping":
                lost = scaled(lost, weights)
            # Rounding keeps order, so clamping after it gives what clamping before it would.
            caps = scaled(np.full_like(weights, min(most, 2**62)), weights)
            total += int(np.clip(lost, -caps, caps).sum())
        return total

    def _partition(self, number: int, rows: pa.Table) -> Partition:
        partition = Partition(self._plan, rows, self._key_places)
        if self._admitted is not None:
            partition.weights *= self._admitted[number]
        return partition

    def _norms(self, number: int, rows: pa.Table) -> dict[str, Int64s]:
        partition = self._partition(number, rows)
        person_groups, people = PersonGroups(self._plan, partition), {"weight": partition.weights}
        for at in range(len(self._plan.measures)):
            people[f"high{at}"], people[f"low{at}"] = person_groups.norms(at)
        return people

    def _keep(self, summary: Callable[[int, pa.Table], dict[str, Int64s]]) -> None:
        """Keep a row for each person of each partition, in place of what was kept before."""
        self._summaries.clear()
        self._buffer.clear()
        with closing(self._partitions.map(summary)) as found:
            for batch in map(pa.record_batch, found):
                self._summaries.append(self._buffer.keep(batch, [0, len(batch)]))

    def _kept(self) -> Iterator[pa.RecordBatch]:
        return (batch for sections in self._summaries for batch in sections(0, 1))
