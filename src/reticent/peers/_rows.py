"""A site's file or frame, read cell by cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._errors import DataError
from reticent._sources import (
    Declared,
    FileSource,
    FrameSource,
    Reader,
    ReadOptions,
    Source,
    connect,
    literal,
    select,
)
from reticent._sources.cells import folded, identity, label
from reticent._sources.lists import as_column
from reticent.peers._vectors import Floats

Levels = Mapping[str, Sequence[str] | None]
"""The columns to read, in order, each with its levels or None for a number."""


@dataclass(frozen=True)
class Rows:
    values: Floats
    """Rows by columns, each a number or a level's place. A row with neither is left out."""
    people: Any
    """An Arrow array of ids, if there is a person column."""
    left_out: int = 0
    """How many rows were. This is private."""

    @property
    def complaint(self) -> str:
        return (
            f"{self.left_out:,} of {self.left_out + len(self.values):,} rows are left out, for a "
            "cell that is blank, is not a number, or is not one of the declared levels."
        )


class SiteTable:
    """Making one reads only the header."""

    def __init__(
        self, data: Any, columns: Levels, person: str | None, site: str | None = None
    ) -> None:
        self._levels = {f"n{at}": levels for at, levels in enumerate(columns.values())}
        self._wanted: dict[str, tuple[str, Reader]] = {
            alias: (name, Declared("number") if levels is None else label)
            for (alias, levels), name in zip(self._levels.items(), columns, strict=True)
        }
        if person is not None:
            self._wanted["person"] = (person, identity)
        if site is not None:
            self._wanted |= {"site": (site, label), "code": (site, identity)}
        names = tuple(name for name, _ in self._wanted.values())
        self.path = Path(data) if isinstance(data, str | PathLike) else None
        self._source = self._open(data, ReadOptions(warnings=False, names=names))
        self._source.check(names)

    def _open(self, data: Any, reading: ReadOptions) -> Source:
        if self.path is not None:
            if not self.path.is_file():
                raise DataError(f"There is no file {self.path}. Check the path.")
            return FileSource(self.path.parent, self.path.name, reading)
        wrong = "A table must be a data frame, a file's path, or a dict of equally long columns."
        try:
            if isinstance(data, Mapping):
                if any(isinstance(cells, str) for cells in data.values()):
                    raise DataError(wrong)
                data = pa.table({name: as_column(cells, wrong) for name, cells in data.items()})
            return FrameSource(data, reading)
        except (TypeError, ValueError):
            raise DataError(wrong) from None

    def read(self) -> Rows:
        return self._rows(self._table())

    def split(self, sites: Sequence[str]) -> list[Rows]:
        """The rows of each of these sites, by the site column. Other rows are left out."""
        table = self._table()
        # A name as written comes first, so that 01 can be a site; failing that, 1.0 is site 1.
        exact = pc.is_in(table["site"], pa.array(sites))
        names = pc.if_else(exact, table["site"], pc.cast(table["code"], "string"))
        return [self._rows(table.filter(pc.equal(names, site))) for site in sites]

    def in_order(self) -> Floats:
        """Every row, as given, with NaN for a cell that cannot be read."""
        return self._values(self._table(in_order=True))

    def _table(self, in_order: bool = False) -> Any:
        places = [
            f"{_place(alias, levels)} AS {alias}" if (levels := self._levels.get(alias)) else alias
            for alias in self._wanted
        ]
        with connect() as db:
            cells = f"SELECT {', '.join(places)} FROM ({select(db, self._source, self._wanted)})"
            if in_order:
                db.execute("SET preserve_insertion_order = true")
            # Sorted, so that no float sum depends on how threads happened to read the file.
            return db.sql(cells if in_order else f"{cells} ORDER BY ALL").to_arrow_table()

    def _values(self, table: Any) -> Floats:
        return np.column_stack([table[alias].to_numpy() for alias in self._levels])

    def _rows(self, table: Any) -> Rows:
        values = self._values(table)
        whole = ~np.isnan(values).any(axis=1)
        people = None
        if "person" in self._wanted:
            whole &= table["person"].is_valid().to_numpy()
            people = table["person"].filter(whole).combine_chunks()
        return Rows(values[whole], people, int((~whole).sum()))


def _place(cell: str, levels: Sequence[str]) -> str:
    """SQL for which level a cell is, case and spacing aside. Failing that, true matches 1."""

    def as_digit(text: str) -> str:
        return f"CASE {text} WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {text} END"

    listed = f"[{', '.join(map(literal, levels))}]"
    tries = (
        f"list_position(list_transform({listed}, lambda level: {form(folded('level'))}), "
        f"{form(folded(cell))})"
        for form in (str, as_digit)
    )
    return f"CAST(COALESCE({', '.join(tries)}) - 1 AS DOUBLE)"
