"""What work on piles may take of the machine, beside DuckDB."""

from contextlib import ExitStack

import duckdb

from reticent._sources.connection import memory_limit
from reticent._tables.engines.piles.shelf import Shelf


class Bench(ExitStack):
    """Of the policy's `memory_gb`, DuckDB has seven tenths, and piles being worked on one tenth.

    The shelves of all the release's queries have up to another two. Leaving the block clears them.
    """

    def __init__(self, db: duckdb.DuckDBPyConnection, queries: int) -> None:
        super().__init__()
        ((self.threads, self._folder),) = db.execute(
            "SELECT current_setting('threads'), current_setting('temp_directory')"
        ).fetchall()
        self.db, self.room, self._queries = db, memory_limit(db) // 7, queries

    def shelf(self) -> Shelf:
        """A query has two: for its rows, and for its people."""
        self.callback((shelf := Shelf(self.room // self._queries, self._folder)).clear)
        return shelf
