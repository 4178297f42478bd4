"""What work on partitions may take of the machine, beside DuckDB."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

import duckdb

from reticent._errors import QueryError
from reticent._sources.connection import memory_limit
from reticent._tables.engines.duckdb.spill import SpillBuffer
from reticent._tables.plan.frozen import Plan

_BYTES_A_GROUP, _BYTES_A_TOTAL = 280, 50  # at the peak, as measured on a million groups


class MemoryBudget(ExitStack):
    """Of the policy's `memory_gb`, DuckDB has seven tenths, and partitions in work one tenth.

    The buffers of all the release's queries have up to another two. Leaving the block clears them.
    """

    def __init__(self, db: duckdb.DuckDBPyConnection, queries: int) -> None:
        super().__init__()
        ((self.threads, self._folder),) = db.execute(
            "SELECT current_setting('threads'), current_setting('temp_directory')"
        ).fetchall()
        self.db, self.room, self._queries = db, memory_limit(db) // 7, queries

    def check_groups(self, plans: Sequence[Plan]) -> None:
        """Totals, their noise and the answer cannot spill. Judges by the public plans alone."""
        needed = sum(
            plan.group_count * (_BYTES_A_GROUP + _BYTES_A_TOTAL * _totals_a_group(plan))
            for plan in plans
        )
        if needed > 10 * self.room:
            raise QueryError(
                f"{sum(plan.group_count for plan in plans):,} groups take about "
                f"{math.ceil(needed / 1e7) / 100:g} GB of memory, and a query may take "
                f"{round(self.room / 1e8, 2):g} GB. Ask for fewer groups or aggregates, or raise "
                "memory_gb in the policy."
            )

    def spill_buffer(self) -> SpillBuffer:
        """A query has two: for its rows, and for what is worked out from them."""
        self.callback((buffer := SpillBuffer(self.room // self._queries, self._folder)).clear)
        return buffer


def _totals_a_group(plan: Plan) -> int:
    return sum(len(each.totals) * len(plan.multiples(at)) for at, each in enumerate(plan.measures))
