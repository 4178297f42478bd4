"""What work on partitions may take of the machine, beside DuckDB."""

from contextlib import ExitStack

import duckdb

from reticent._sources.connection import memory_limit
from reticent._tables.engines.duckdb.spill import SpillBuffer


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

    def spill_buffer(self) -> SpillBuffer:
        """A query has two: for its rows, and for what is worked out from them."""
        self.callback((buffer := SpillBuffer(self.room // self._queries, self._folder)).clear)
        return buffer
