"""What a source gives to be read, and what a kind of file must offer to be part of one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import duckdb
import pyarrow as pa

from reticent._sources.primitives import Value
from reticent._sources.settings import ReadOptions

TOTAL_LABELS = ("total", "totals", "total:", "grand total", "subtotal", "sub-total")
"""What spreadsheets call a row that adds up the others."""


@dataclass(frozen=True)
class Scan:
    """Some of a source's rows, with the cells as they are stored.

    `sql` gives the wanted columns as s0, s1, ... If lines are asked for, it also gives `file`, a
    place in `files`, and `line`.
    """

    sql: str
    steps: Iterator[object] | None = None
    """If given, `sql` gives no rows at first, and the next rows after each of one or more steps."""
    mixed: bool = False
    """Whether it also gives n0, n1, ...: true where a cell is a number that we wrote as text."""
    delimiter: str | None = None
    spreadsheet: bool = False
    """Whether its stored numbers may have been rounded to 15 digits."""
    broken: bool = False
    """Whether it also gives `broken`: true for a line that is no record."""
    files: Sequence[str] = ()
    unit: str = "row"
    notes: list[str] = field(default_factory=list)
    """Private remarks, complete after the last step."""
    types: Sequence[pa.DataType | None] = ()
    """The stored type of s0, s1, ..., which DuckDB's may not show: a time zone, for one."""


class Source(Protocol):
    @property
    def reading(self) -> ReadOptions: ...

    def check(self, names: Sequence[str]) -> None:
        """Refuse, from headers alone, a source that cannot give these columns."""

    def scans(
        self, db: duckdb.DuckDBPyConnection, names: Sequence[str], *, lines: bool = False
    ) -> list[Scan]:
        """Scans whose rows together are the table."""


class Part:
    """One file, of which only the header has been read."""

    schema: pa.Schema
    """The columns as `batches` gives them."""
    declared: Sequence[pa.DataType | None] = ()
    """The type that the file states for each column, if it states types."""
    keys: Mapping[str, tuple[Value, ...]] = {}
    """For a column's name, the values that the file's metadata declares, such as labels."""
    mixed = False
    delimiter: str | None = None
    unit = "row"
    ends_in_total = False
    """Known after the last batch."""

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        """The columns at `places`; then, if `mixed`, which of their cells are numbers; then, if
        asked for, each row's line."""
        raise NotImplementedError


def unnamed(columns: Sequence[Any]) -> pa.Table:
    return pa.table(list(columns), names=[str(at) for at in range(len(columns))])
