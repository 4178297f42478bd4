"""Where a release's SQL runs: all that `runs` asks of an engine."""

from typing import Protocol

import numpy as np
import pyarrow as pa

from reticent._noise import Integers
from reticent._tables.engines.dialect import Dialect
from reticent._tables.engines.sql_tree import Query


class Workspace(Protocol):
    sql: Dialect

    def register(self, name: str, table: pa.Table) -> str:
        """Hand a table to the engine. Returns what SQL is to call it."""

    def secret(self, text: str) -> str:
        """SQL for text that may not be shown to anyone."""

    def stage(self, name: str, sql: str, *, stored: bool) -> str:
        """A name for a query's rows. They are `stored` if several statements will use them."""

    def fetch(self, sql: str) -> pa.Table: ...


def staged(space: Workspace, name: str, query: Query, *, stored: bool) -> str:
    return space.stage(name, query.render(space.sql), stored=stored)


def fetched(space: Workspace, query: Query) -> pa.Table:
    return space.fetch(query.render(space.sql))


def integers(sums: pa.ChunkedArray) -> Integers:
    try:
        return np.asarray(sums.cast(pa.int64()).to_numpy())
    except pa.ArrowInvalid:  # beyond 64 bits
        return np.asarray(np.frompyfunc(int, 1, 1)(sums.cast(pa.string()).to_numpy()))
