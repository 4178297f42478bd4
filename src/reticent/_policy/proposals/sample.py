"""The distinct cells of a sample of rows, and what the real readers make of them."""

from collections.abc import Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from reticent._sources import Declared, ReadOptions, Source, ValueType
from reticent._sources.cells import label
from reticent._sources.lists import read_codes
from reticent._sources.settings import USUAL_MISSING
from reticent._sources.spellings import among, says_no_value

Mask = NDArray[np.bool_]
_CELLS, _FEWEST_ROWS = 200_000, 100


class Sample:
    """Each array has an entry for each column's name, and then one for each distinct cell of each
    column, missing ones aside."""

    def __init__(self, db: duckdb.DuckDBPyConnection, source: Source, names: Sequence[str]) -> None:
        _draw(db, source, names)
        cells = (
            "SELECT person, unnest(cells) AS cell, unnest(stored) AS stored, "
            "generate_subscripts(cells, 1) - 1 AS place FROM drawn"
        )
        found = db.sql(
            "SELECT place, cell, bool_and(stored) IS TRUE AS stored, count(*) AS rows, "
            f"count(DISTINCT person) AS people FROM ({cells}) GROUP BY place, cell "
            f"HAVING NOT {_is_missing()} ORDER BY ALL"
        ).to_arrow_table()

        def after_names(column: str, first: Any) -> Any:
            return np.concatenate([np.broadcast_to(first, len(names)), found[column].to_numpy()])

        self._db, self.names = db, names
        self.cells = pa.concat_arrays([pa.array(names), *found["cell"].chunks])
        self.column = after_names("place", np.arange(len(names)))
        self.rows, self.people = after_names("rows", 0), after_names("people", 0)
        self.stored: Mask = after_names("stored", False)
        """Whether the file holds it as a number, which has one reading."""

    def matching(self, pattern: str) -> Mask:
        return np.asarray(pc.match_substring_regex(self.cells, pattern), bool)

    def among(self, words: Sequence[str]) -> Mask:
        return np.asarray(pc.is_in(self.cells, pa.array(words, pa.string())), bool)

    def repeats_a_name(self) -> bool:
        """Whether a column holds its own name."""
        same = pc.equal(self.cells, self.cells.take(self.column))
        return bool(self.total(np.asarray(same, bool)).any())

    def names_like_missing(self) -> Mask:
        code = f"CAST({_is_missing()} AS INTEGER)"
        return read_codes(self._db, pa.array(self.names), label, code) > 0

    def total(self, chosen: Mask) -> NDArray[np.float64]:
        """For each column, the rows that have one of these cells."""
        return np.asarray(np.bincount(self.column, self.rows * chosen), np.float64)

    def distinct(self, chosen: Mask) -> NDArray[np.float64]:
        return np.asarray(np.bincount(self.column, (self.rows > 0) & chosen), np.float64)

    def read(self, chosen: Mask, kind: ValueType, **settings: Any) -> NDArray[np.int64]:
        """A code for each cell's value, or 0 where it has none or is not chosen."""
        codes = np.zeros(len(chosen), np.int64)
        if chosen.any():
            code = "CASE WHEN cell IS NULL THEN 0 ELSE CAST(hash(cell) >> 1 AS BIGINT) | 1 END"
            reading = ReadOptions(warnings=False, **settings)
            cells = self.cells.filter(chosen)
            codes[chosen] = read_codes(self._db, cells, Declared(kind), code, reading)
        return codes


def _is_missing() -> str:
    return f"(cell IS NULL OR {says_no_value('cell')} OR {among('cell', USUAL_MISSING)})"


def _draw(db: duckdb.DuckDBPyConnection, source: Source, names: Sequence[str]) -> None:
    """Fill the table `drawn` from all parts of the source, the same way for the same source."""
    person = source.reading.names[:1]
    most, drawn = max(_CELLS // len(names), _FEWEST_ROWS), 0
    db.execute("CREATE TEMP TABLE drawn (lot UBIGINT, person TEXT, cells TEXT[], stored BOOL[])")
    for scan in source.scans(db, [*names, *person]):
        places = range(len(names))
        cells = ", ".join(label(f"CAST(s{at} AS VARCHAR)", "varchar") for at in places)
        stored = ", ".join(f"n{at}" if scan.mixed else "FALSE" for at in places)
        who = f"s{len(names)}" if person else "lot"
        for _ in [None] if scan.steps is None else scan.steps:
            drawn += 1
            rows = f"SELECT hash(row_number() OVER (), {drawn}) AS lot, * FROM ({scan.sql})"
            db.execute(
                f"INSERT INTO drawn SELECT lot, {who}, [{cells}], [{stored}] "
                f"FROM ({rows} ORDER BY lot LIMIT {most})"
            )
            db.execute(
                f"DELETE FROM drawn WHERE lot > (SELECT lot FROM drawn ORDER BY lot "
                f"LIMIT 1 OFFSET {most - 1})"
            )
