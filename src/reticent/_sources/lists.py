"""One value a row, from a list, an array or a series. Each is read by itself, as in a table."""

from numbers import Integral
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._errors import DataError
from reticent._sources.cells import Reader, identity, numeral
from reticent._sources.frames import FrameSource
from reticent._sources.selection import select
from reticent._sources.settings import QUIET, ReadOptions

NOBODY = -1
_MISSING = frozenset({"None", "nan", "NaN", "NaT", "<NA>", "--"})  # as libraries print their nulls


def as_column(cells: Any, wrong: str) -> Any:
    """Only a declared type is trusted: one guessed from the cells lets one cell change them all.

    `wrong` is the message for a cell that holds several values.
    """
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if hasattr(cells, "to_arrow"):
        return cells.to_arrow()
    dtype: Any = getattr(cells, "dtype", None)
    kind = getattr(dtype, "kind", None)
    typed = kind in ("i", "u") or (kind == "f" and dtype.itemsize in (4, 8))
    if typed and getattr(dtype, "isnative", True):
        return pa.array(cells, from_pandas=True)
    return pa.array((_text(cell, wrong) for cell in cells), pa.large_string())


def number_ids(
    db: duckdb.DuckDBPyConnection, ids: Any, reading: ReadOptions = QUIET
) -> NDArray[np.int64]:
    """A number from 1 up for each row's person; NOBODY for a null or blank id."""
    code = f"CASE WHEN cell IS NULL THEN {NOBODY} ELSE dense_rank() OVER (ORDER BY cell) END"
    return read_codes(db, ids, identity, code, reading)


def read_codes(
    db: duckdb.DuckDBPyConnection,
    column: Any,
    reader: Reader,
    code: str = "cell",
    reading: ReadOptions = QUIET,
) -> NDArray[np.int64]:
    """For each row in order, the integer that the SQL in `code` makes of its `cell`."""
    source = FrameSource(pa.table({"cell": column, "place": np.arange(len(column))}), reading)
    cells = select(db, source, {"cell": ("cell", reader), "place": ("place", numeral)})
    found = db.sql(f"SELECT {code} AS code FROM ({cells}) ORDER BY place").fetchnumpy()
    return np.asarray(found["code"], dtype=np.int64)


def _text(cell: Any, wrong: str) -> str | None:
    if hasattr(cell, "detach"):
        cell = cell.detach().cpu().numpy()[()]
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, str):
        return cell.encode(errors="backslashreplace").decode()
    if isinstance(cell, Integral) or (isinstance(cell, float | np.floating) and cell.is_integer()):
        return str(int(cell))
    if (text := str(cell)) in _MISSING:
        return None
    if hasattr(cell, "__len__"):
        raise DataError(wrong)
    return text
