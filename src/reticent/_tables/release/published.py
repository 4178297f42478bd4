"""A published answer, and its stored form."""

import io
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from reticent._errors import QueryError
from reticent._extras import require
from reticent._tables.render.answer import Answer, Asked, Shown
from reticent._tables.render.notebook import notebook_table
from reticent._tables.render.records import records

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Release:
    """Noisy rows with their 95% intervals, and a receipt. Everything in it can be published."""

    def __init__(
        self,
        id: str,
        tables: Sequence[pa.Table],
        receipt: dict[str, Any],
        asked: Asked | None = None,
    ) -> None:
        self._asked = asked or Asked()
        self.id = id
        self.receipt = receipt
        self.parts: dict[str, Release] = {
            name: Release(id, [table], own, replace(self._asked, part=name))
            for (name, own), table in zip(receipt.get("parts", {}).items(), tables, strict=False)
        }
        """Each query's own release, if several were asked at once."""
        self._tables = tables

    @property
    def _table(self) -> pa.Table:
        if self.parts:
            raise QueryError(
                f"This release has several tables. Take one of its parts: {', '.join(self.parts)}."
            )
        return self._tables[0]

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """One dict a row. Dates are ISO text, and an interval's open end is a float infinity."""
        return records(self._table)

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> Any:
        require("pandas")
        return self._table.to_pandas()

    def to_polars(self) -> Any:
        return require("polars").from_arrow(self._table)

    def plot(self, column: str | None = None) -> "Figure":
        """A matplotlib figure of each estimate, or of one `column`, with its intervals.

        A notebook displays it; elsewhere, call its `savefig`. It spends nothing.
        """
        require("matplotlib")
        from reticent._tables.render.figure import plot

        return plot(self._shown, column)

    @property
    def _answer(self) -> Answer:
        return Answer(self._asked, self._table, self.receipt)

    @property
    def _shown(self) -> Shown:
        each = self.parts.values() or [self]
        return Shown(self.id, [release._answer for release in each], self.receipt)

    def _repr_html_(self) -> str:
        return notebook_table(self._shown)

    def __repr__(self) -> str:
        if self.parts:
            return f"<Release {self.id!r} in the parts {list(self.parts)}>"
        return f"<Release {self.id!r}: {len(self._table)} rows of {self._table.column_names}>"


def to_bytes(tables: Sequence[pa.Table]) -> bytes:
    """Arrow IPC streams, one after another. They keep every type and every bit."""
    sink = io.BytesIO()  # unlike Arrow's own, it grows and is handed over without a copy
    for table in tables:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    return sink.getvalue()


def from_bytes(body: bytes) -> list[pa.Table]:
    reader = pa.BufferReader(body)
    tables: list[pa.Table] = []
    while not tables or reader.tell() < len(body):
        tables.append(pa.ipc.open_stream(reader).read_all())
    return tables
