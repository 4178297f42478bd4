"""A site's file, read cell by cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._errors import DataError
from reticent._sources import Declared, FileSource, Reader, ReadOptions, connect, select
from reticent._sources.cells import identity, label
from reticent.peers._vectors import Floats


@dataclass(frozen=True)
class Rows:
    values: Floats
    """Rows by columns, with no NaN: a row with an unreadable cell is left out."""
    people: Any
    """An Arrow array of ids, if there is a person column."""


class DataFile:
    """Making one reads only the header."""

    def __init__(
        self, path: Path, columns: Sequence[str], person: str | None, site: str | None = None
    ) -> None:
        if not path.is_file():
            raise DataError(f"There is no file {path}. Check the path.")
        self._numbers = [f"n{at}" for at in range(len(columns))]
        self._wanted: dict[str, tuple[str, Reader]] = {
            alias: (name, Declared("number"))
            for alias, name in zip(self._numbers, columns, strict=True)
        }
        if person is not None:
            self._wanted["person"] = (person, identity)
        if site is not None:
            self._wanted |= {"site": (site, label), "code": (site, identity)}
        names = tuple(name for name, _ in self._wanted.values())
        self._source = FileSource(path.parent, path.name, ReadOptions(warnings=False, names=names))
        self._source.check(names)

    def read(self) -> Rows:
        return self._rows(self._table())

    def split(self, sites: Sequence[str]) -> list[Rows]:
        """The rows of each of these sites, by the site column. Other rows are left out."""
        table = self._table()
        # A name as written comes first, so that 01 can be a site; failing that, 1.0 is site 1.
        exact = pc.is_in(table["site"], pa.array(sites))
        names = pc.if_else(exact, table["site"], pc.cast(table["code"], "string"))
        return [self._rows(table.filter(pc.equal(names, site))) for site in sites]

    def _table(self) -> Any:
        readable = " AND ".join(f"{alias} IS NOT NULL" for alias in self._numbers)
        with connect() as db:
            cells = select(db, self._source, self._wanted)
            # Sorted, so that no float sum depends on how threads happened to read the file.
            return db.sql(f"FROM ({cells}) WHERE {readable} ORDER BY ALL").to_arrow_table()

    def _rows(self, table: Any) -> Rows:
        values = np.column_stack([table[alias].to_numpy() for alias in self._numbers])
        return Rows(values, table["person"].combine_chunks() if "person" in self._wanted else None)
