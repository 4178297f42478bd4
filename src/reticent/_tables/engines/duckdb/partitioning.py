"""Rows partitioned by a hash of the person, so that all of a person's rows are together.

A partition is small enough to be worked on in the processor's cache, and by a thread of its own.
"""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._sources.connection import stream
from reticent._tables.engines.dialect import DUCKDB
from reticent._tables.engines.duckdb.arithmetic import MOST_ROWS
from reticent._tables.engines.duckdb.memory import MemoryBudget
from reticent._tables.engines.duckdb.spill import Sections
from reticent._tables.engines.sql_tree import ALL, Query, Select, call, column
from reticent._threads import mapped

_SECTIONS = 256
_BATCH_ROWS = 1 << 19
_MOST_HELPERS = 2  # threads that sort batches into sections; more would wait for the reading
_PARTITION_ROWS = 1 << 17  # small sections are put together, up to about this many

Result = TypeVar("Result")


class TooManyRows(Exception):
    """One section has more rows than the arithmetic allows, or memory is short."""


class Partitions:
    def __init__(
        self,
        memory: MemoryBudget,
        rows: Query,
        bytes_a_row: int,
        narrowed: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
    ) -> None:
        """`person` is the first column of `rows`, and each batch is kept as `narrowed` gives it.

        Work takes `bytes_a_row` beyond the copies of the rows.
        """
        self._buffer, self._batches = memory.spill_buffer(), list[Sections]()
        sizes, held = np.zeros(_SECTIONS, int), 0
        section = (call("hash", column("person")) & (_SECTIONS - 1)).cast("UTINYINT")
        sql = Select([ALL, section.named("section")], rows).render(DUCKDB)
        helpers = min(memory.threads, _MOST_HELPERS)
        in_hand = 2 * helpers + 2  # batches, as `mapped` works ahead
        at_once = min(max(memory.room // (in_hand * bytes_a_row), _SECTIONS), _BATCH_ROWS)
        with (
            ExitStack() as failing,
            closing(stream(memory.db, sql, at_once)) as read,
            closing(mapped(lambda batch: _by_section(narrowed(batch)), read, helpers)) as batches,
        ):
            failing.callback(self.clear)
            for ordered, starts in batches:
                sizes, held = sizes + np.diff(starts), held + ordered.nbytes
                fitting = memory.room // (bytes_a_row + 3 * held // max(int(sizes.sum()), 1))
                if sizes.max() > min(fitting, MOST_ROWS):
                    raise TooManyRows
                self._batches.append(self._buffer.keep(ordered, starts))
            failing.pop_all()
        largest = max(int(sizes.max()), 1)
        together = max(min(_PARTITION_ROWS, fitting) // largest, 1)
        self._spans = list(pairwise([*range(0, _SECTIONS, together), _SECTIONS]))
        self.count = len(self._spans)
        self.threads = min(memory.threads, self.count, fitting // (largest * together))

    def map(self, work: Callable[[int, pa.Table], Result]) -> Generator[Result, None, None]:
        """What `work` makes of each partition's number and rows. Both keep their order."""

        def on_partition(number: int) -> Result:
            parts = [pa.Table.from_batches(batch(*self._spans[number])) for batch in self._batches]
            rows = pa.concat_tables(parts, promote_options="permissive")  # ids differ in width
            return work(number, rows.combine_chunks())

        # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it
        # returns each partition's arrays to the system, which takes half the time.
        np.empty(30 << 20, np.uint8)
        return mapped(on_partition, range(self.count), self.threads)

    def clear(self) -> None:
        self._batches.clear()
        self._buffer.clear()


def _by_section(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, list[int]]:
    sections = batch["section"].to_numpy()
    order = np.argsort(sections, kind="stable")
    firsts = np.searchsorted(sections, np.arange(_SECTIONS, dtype=np.uint8), sorter=order)
    if (ids := batch[0]).type == pa.int64():
        with suppress(pa.ArrowInvalid):  # most fit 32 bits, and each byte kept takes time
            batch = batch.set_column(0, "person", ids.cast(pa.int32()))
    ordered = pc.take(batch.drop_columns("section"), order, boundscheck=False)
    return ordered, [*firsts.tolist(), len(batch)]
