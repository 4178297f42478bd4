"""A published answer, and its stored form."""

import io
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from reticent._errors import QueryError, suggest
from reticent._extras import require
from reticent._tables.plan.receipt import Receipt
from reticent._tables.render.answer import Answer, Asked, Shown
from reticent._tables.render.metadata import presented
from reticent._tables.render.notebook import notebook_table
from reticent._tables.render.plain import csv_text
from reticent._tables.render.presentation import Presentation, read_presentation
from reticent._tables.render.records import records

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Labels = Mapping[str, str | Mapping[Any, str]]


class Release:
    """Noisy rows with their 95% intervals, and a receipt. Everything in it can be published."""

    def __init__(
        self,
        id: str,
        tables: Sequence[pa.Table],
        receipt: Receipt,
        asked: Asked | None = None,
    ) -> None:
        self._asked = asked or Asked()
        self._presentation = Presentation()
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

    def to_html(
        self,
        *,
        title: str | None = None,
        labels: Labels | None = None,
        percent: Iterable[str] | None = None,
    ) -> str:
        """A page to publish, which loads nothing. It spends nothing.

        `labels` maps a column to its label, or to a mapping from its keys to theirs, over the
        policy's. `percent` lists more columns to show as percentages.
        """
        from reticent._tables.render.page import page

        return page(self._as_wanted(title, labels, percent)._shown)

    def plot(
        self,
        column: str | None = None,
        *,
        labels: Labels | None = None,
        percent: Iterable[str] | None = None,
    ) -> "Figure":
        """A matplotlib figure of each estimate, or of one `column`, with its intervals.

        A notebook displays it; elsewhere, call its `savefig`. It spends nothing. `labels` and
        `percent` are as in `to_html`.
        """
        require("matplotlib")
        from reticent._tables.render.figure import plot

        return plot(self._as_wanted(None, labels, percent)._shown, column)

    def _part(self, name: str | None) -> "Release":
        """The whole, if none is named."""
        if name is not None and name not in self.parts:
            raise QueryError(f"The release has no part {name!r}. {suggest(name, self.parts)}")
        return self if name is None else self.parts[name]

    def _json(self) -> dict[str, Any]:
        def rows(of: Release) -> dict[str, Any]:
            return {"rows": records(of._table, for_json=True)}

        parts = {name: rows(part) for name, part in self.parts.items()}
        answer = {"parts": parts} if parts else rows(self)
        return {"id": self.id, **answer, "receipt": self.receipt}

    def _csv(self) -> str:
        return csv_text(self._table.column_names, (row.values() for row in self.rows))

    def _as_wanted(self, title: object, labels: object, percent: object) -> "Release":
        wanted = read_presentation(title, labels, percent)
        wanted.check(self._columns)
        return self._presented(wanted)

    def _presented(
        self, whole: Presentation, parts: Mapping[str, Presentation] | None = None
    ) -> "Release":
        """The same release, shown in this way. The title of the whole is not its parts'."""
        other, shared = copy(self), replace(whole, title=None)
        other._presentation = self._presentation | whole
        other.parts = {
            name: part._presented((parts or {}).get(name, Presentation()) | shared)
            for name, part in self.parts.items()
        }
        return other

    @property
    def _columns(self) -> list[str]:
        return [name for table in self._tables for name in table.column_names]

    @property
    def _answer(self) -> Answer:
        table, title = presented(self._table, self._presentation), self._presentation.title
        return Answer(self._asked, table, self.receipt, title or self._asked.title)

    @property
    def _shown(self) -> Shown:
        answers = [release._answer for release in self.parts.values() or [self]]
        title = self._presentation.title if self.parts else None
        return Shown(self.id, answers, self.receipt, title)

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
