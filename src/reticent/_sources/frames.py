"""pandas, Polars and Arrow frames. Their column names and dtypes are taken to be public."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from reticent._errors import DataError
from reticent._sources.headers import positions
from reticent._sources.scans import Scan
from reticent._sources.settings import QUIET, ReadOptions
from reticent._sources.stored_types import check_values, for_duckdb

_WIDE = {"Int128", "UInt128"}  # Polars has these, and Arrow does not
_serial = count()
_is_instance: Any = np.frompyfunc(isinstance, 2, 1)


class FrameSource:
    """A frame in memory. Its library is recognised without being imported."""

    def __init__(self, frame: Any, reading: ReadOptions = QUIET) -> None:
        libraries = {
            kind.__module__.partition(".")[0]
            for kind in type(frame).__mro__
            if kind.__name__ in {"DataFrame", "Table", "RecordBatch"}
        } & {"pandas", "polars", "pyarrow"}
        if not libraries:
            raise DataError(
                "data must be a pandas or Polars DataFrame or an Arrow Table, not "
                f"{type(frame).__name__}. For a file, set `source` in the policy."
            )
        self._frame, self._library, self.reading = frame, libraries.pop(), reading
        self.is_immutable = self._library == "pyarrow"

    def check(self, names: Sequence[str]) -> None:
        for name, place in zip(names, self._positions(names), strict=True):
            # Arrow would get each object's address, so equal ids would be different people.
            if self._library == "polars" and str(self._frame.dtypes[place]) == "Object":
                raise DataError(f"The column {name!r} has dtype Object. Convert it to String.")

    def scans(
        self, db: duckdb.DuckDBPyConnection, names: Sequence[str], *, lines: bool = False
    ) -> list[Scan]:
        places = self._positions(names)
        try:
            columns = [self._column(place) for place in places]
            table = for_duckdb(columns or [pa.nulls(len(self._frame))])
        except (pa.ArrowException, ValueError, TypeError):
            raise DataError(
                "(private) The frame holds values that cannot be converted. Give its columns "
                "plain dtypes: numbers, text, dates or booleans."
            ) from None
        for column in columns if self._library == "pyarrow" else ():
            check_values(column)
        # A float in an object column is written with a point, whatever the policy says of text.
        mixed = self._library == "pandas" and self.reading.decimal == ","
        for at, place in enumerate(places if mixed else ()):
            texts = _is_instance(self._frame.iloc[:, place].to_numpy(object), str).astype(bool)
            table = table.append_column(f"n{at}", pa.array(~texts))
        if lines:
            table = table.append_column("line", pa.array(np.arange(len(table)) + 1))
        db.register(view := f"frame{next(_serial)}", table)
        types = [self._type(place, each) for place, each in zip(places, columns, strict=True)]
        sql = f"SELECT *, 0 AS file FROM {view}"
        return [Scan(sql, mixed=mixed, files=["the frame"], types=types)]

    def _positions(self, names: Sequence[str]) -> list[int]:
        header = self._frame.column_names if self._library == "pyarrow" else self._frame.columns
        return positions([str(name) for name in header], names, "The frame")

    def _column(self, place: int) -> Any:
        if self._library == "pyarrow":
            return self._frame.column(place)
        if self._library == "polars":
            series = self._frame.to_series(place)
            return (series.cast(str) if str(series.dtype) in _WIDE else series).to_arrow()
        series = self._frame.iloc[:, place]
        in_python = getattr(series.dtype, "storage", None) == "python"
        if in_python or str(series.dtype) in {"category", "object"}:
            return _objects_as_text(series.astype(object).to_numpy())
        return pa.array(series, from_pandas=True)

    def _type(self, place: int, column: Any) -> pa.DataType:
        """What a column stands for, where `_column` has written it as text."""
        if self._library == "polars" and str(self._frame.dtypes[place]) in _WIDE:
            return pa.decimal256(39, 0)
        if self._library == "pandas":
            categories = getattr(self._frame.dtypes.iloc[place], "categories", None)
            if getattr(categories, "tz", None):
                return pa.array(categories).type
        return column.type


def _objects_as_text(cells: Any) -> Any:
    """Arrow would guess one type from all the cells; as text, each is read by itself."""
    kinds = _is_instance(cells, str).astype(np.int8)
    rest = np.flatnonzero(kinds == 0)
    kinds[rest] = 2 * _is_instance(cells[rest], bytes).astype(np.int8)
    # A string gives its own characters, whatever a subclass such as an Enum would print.
    writers: list[Callable[[Any], str]] = [str, str.__str__, bytes.decode]
    places = [np.flatnonzero(kinds == kind) for kind in range(len(writers))]
    texts = [_written(cells[at], write) for at, write in zip(places, writers, strict=True)]
    return pa.concat_arrays(texts).take(np.argsort(np.concatenate(places), kind="stable"))


def _written(cells: Any, write: Callable[[Any], str]) -> Any:
    """NULL for a cell that fails. It is found by halving, so that the others are written by the
    very same code whether it is there or not."""
    from pandas import isna

    try:
        return pa.array(list(map(write, cells)), pa.large_string(), mask=isna(cells))
    except MemoryError:
        raise
    except Exception:  # an object's own __str__ can raise anything
        if len(cells) == 1:
            return pa.nulls(1, pa.large_string())
    return pa.concat_arrays([_written(half, write) for half in np.array_split(cells, 2)])
