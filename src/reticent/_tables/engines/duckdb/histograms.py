"""A `Histogram` from those of the partitions, merged a range of places at a time."""

import threading
from contextlib import closing

import numpy as np
import pyarrow as pa

from reticent._tables.engines.duckdb.arithmetic import Int64s, sums_by_key
from reticent._tables.engines.duckdb.bounding import column
from reticent._tables.engines.duckdb.partitioning import Partitions
from reticent._tables.engines.duckdb.spill import Sections, SpillBuffer
from reticent._tables.engines.histogram import Histogram
from reticent._tables.plan.measures import Candidates
from reticent._threads import mapped


class HistogramParts:
    """A place is a group and then a candidate, in one integer."""

    def __init__(self, candidates: Candidates, partitions: Partitions, buffer: SpillBuffer) -> None:
        count = candidates.grid.ticks if candidates.grid else len(candidates.keys)
        self._bits, self._buffer = count.bit_length(), buffer
        self._ranges, self._threads = partitions.count, partitions.threads
        self._parts, self._size, self._adding = list[Sections](), 0, threading.Lock()

    def add(self, groups: Int64s, candidates: Int64s, masses: Int64s) -> None:
        """One partition's rows, from any thread. Assumes that each has some mass."""
        places, masses = sums_by_key(groups << self._bits | candidates, masses)
        if not (size := len(places)):
            return
        batch = pa.record_batch({"place": places, "mass": masses})
        with self._adding:
            if not self._parts:  # a partition is a fair sample, so the ranges come out about equal
                self._cuts = places[np.arange(1, self._ranges) * size // self._ranges]
            starts = [0, *np.searchsorted(places, self._cuts).tolist(), size]
            self._parts.append(self._buffer.keep(batch, starts))
            self._size += size

    def merged(self) -> Histogram:
        found, end = np.empty((3, self._size), np.int64), 0  # what is not filled takes no memory
        ranges = range(self._ranges if self._parts else 0)
        with closing(mapped(self._range, ranges, self._threads)) as merged:
            for places, masses in merged:
                groups, candidates, summed = found[:, end : end + len(places)]
                np.right_shift(places, self._bits, out=groups)
                np.bitwise_and(places, 2**self._bits - 1, out=candidates)
                summed[:], end = masses, end + len(places)
        return Histogram(*found[:, :end])

    def _range(self, number: int) -> tuple[Int64s, Int64s]:
        rows = pa.Table.from_batches(b for part in self._parts for b in part(number, number + 1))
        return sums_by_key(column(rows, "place"), column(rows, "mass"))
