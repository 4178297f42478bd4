"""Rows dealt into piles by a hash of the person, so that all of a person's rows are in one pile.

A pile is small enough to be worked on in the processor's cache, and by a thread of its own.
"""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from reticent._sources.connection import stream
from reticent._tables.engines.piles.arithmetic import MOST_ROWS
from reticent._tables.engines.piles.bench import Bench
from reticent._tables.engines.piles.shelf import Sections
from reticent._threads import mapped

_SECTIONS = 256
_BATCH_ROWS = 1 << 19
_PILE_ROWS = 1 << 17  # small sections are put together, up to about this many

Result = TypeVar("Result")


class TooManyRows(Exception):
    """One section has more rows than the arithmetic, or the memory, allows."""


class Piles:
    def __init__(self, bench: Bench, rows: str, bytes_a_row: int) -> None:
        """`person` is the first column of `rows`. Work takes `bytes_a_row` beyond their copies."""
        self._shelf, self._batches = bench.shelf(), list[Sections]()
        sizes, held = np.zeros(_SECTIONS, int), 0
        section = f"CAST(hash(person) & {_SECTIONS - 1} AS UTINYINT) AS section"
        at_once = min(max(bench.room // (4 * bytes_a_row), _SECTIONS), _BATCH_ROWS)
        with closing(stream(bench.db, f"SELECT *, {section} FROM ({rows})", at_once)) as batches:
            for batch in batches:
                dealt, starts = _by_section(batch)
                sizes, held = sizes + np.diff(starts), held + dealt.nbytes
                fitting = bench.room // (bytes_a_row + 3 * held // max(int(sizes.sum()), 1))
                if sizes.max() > min(fitting, MOST_ROWS):
                    self.clear()
                    raise TooManyRows
                self._batches.append(self._shelf.keep(dealt, starts))
        largest = max(int(sizes.max()), 1)
        together = max(min(_PILE_ROWS, fitting) // largest, 1)
        self._spans = list(pairwise([*range(0, _SECTIONS, together), _SECTIONS]))
        self._threads = min(bench.threads, len(self._spans), fitting // (largest * together))

    def map(self, work: Callable[[int, pa.Table], Result]) -> Generator[Result, None, None]:
        """What `work` makes of each pile's number and rows, in order. Rows keep their order too."""

        def on_pile(number: int) -> Result:
            parts = [pa.Table.from_batches(batch(*self._spans[number])) for batch in self._batches]
            rows = pa.concat_tables(parts, promote_options="permissive")  # ids differ in width
            return work(number, rows.combine_chunks())

        # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it
        # returns each pile's arrays to the system, and getting them back takes half of the time.
        np.empty(30 << 20, np.uint8)
        return mapped(on_pile, range(len(self._spans)), self._threads)

    def clear(self) -> None:
        self._batches.clear()
        self._shelf.clear()


def _by_section(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, list[int]]:
    sections = batch["section"].to_numpy()
    order = np.argsort(sections, kind="stable")
    firsts = np.searchsorted(sections, np.arange(_SECTIONS, dtype=np.uint8), sorter=order)
    if (ids := batch[0]).type == pa.int64():
        with suppress(pa.ArrowInvalid):  # most fit 32 bits, and each byte kept takes time
            batch = batch.set_column(0, "person", ids.cast(pa.int32()))
    return batch.drop_columns("section").take(order), [*firsts.tolist(), len(batch)]
