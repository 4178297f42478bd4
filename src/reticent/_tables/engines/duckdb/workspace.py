"""One release's tables in DuckDB."""

import duckdb
import pyarrow as pa

from reticent._sources import literal
from reticent._tables.engines.dialect import DUCKDB


class DuckSpace:
    sql = DUCKDB

    def __init__(self, db: duckdb.DuckDBPyConnection) -> None:
        self._db, self._pending = db, list[str]()

    def register(self, name: str, table: pa.Table) -> str:
        self._db.register(name, table)
        return name

    def secret(self, text: str) -> str:
        return literal(text)

    def stage(self, name: str, sql: str, *, stored: bool) -> str:
        if stored:
            self._db.execute(f"CREATE TEMP TABLE {name} AS {sql}")
        else:  # one statement alone is quicker without a table
            self._pending.append(f"{name} AS MATERIALIZED ({sql})")
        return name

    def fetch(self, sql: str) -> pa.Table:
        stages = f"WITH {', '.join(self._pending)} " if self._pending else ""
        self._pending.clear()  # they were for this statement alone
        return self._db.sql(stages + sql).to_arrow_table()
