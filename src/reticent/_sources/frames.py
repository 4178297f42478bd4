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
from reticent._sources.settings import QUIET, Reading

_PER_SECOND = {"s": 1, "ms": 1000}
_serial = count()
_is_instance: Any = np.frompyfunc(isinstance, 2, 1)


class FrameSource:
    """A frame in memory. Its library is recognised without being imported."""

    def __init__(self, frame: Any, reading: Reading = QUIET) -> None:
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
        except (pa.ArrowException, ValueError, TypeError):
            raise DataError(
                "(private) The frame holds values that cannot be converted. Give its columns "
                "plain dtypes: numbers, text, dates or booleans."
            ) from None
        table, view = for_duckdb(columns or [pa.nulls(len(self._frame))]), f"frame{next(_serial)}"
        # A float in an object column is written with a point, whatever the policy says of text.
        mixed = self._library == "pandas" and self.reading.decimal == ","
        for at, place in enumerate(places if mixed else ()):
            texts = _is_instance(self._frame.iloc[:, place].to_numpy(object), str).astype(bool)
            table = table.append_column(f"n{at}", pa.array(~texts))
        if lines:
            table = table.append_column("line", pa.array(np.arange(len(table)) + 1))
        db.register(view, table)
        return [Scan(f"SELECT *, 0 AS file FROM {view}", mixed=mixed, files=["the frame"])]

    def _positions(self, names: Sequence[str]) -> list[int]:
        header = self._frame.column_names if self._library == "pyarrow" else self._frame.columns
        return positions([str(name) for name in header], names, "The frame")

    def _column(self, place: int) -> Any:
        if self._library == "pyarrow":
            return self._frame.column(place)
        if self._library == "polars":
            return self._frame.to_series(place).to_arrow()
        series = self._frame.iloc[:, place]
        in_python = getattr(series.dtype, "storage", None) == "python"
        if in_python or str(series.dtype) in {"category", "object"}:
            return _objects_as_text(series.astype(object).to_numpy())
        return pa.array(series, from_pandas=True)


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


def may_overflow(kind: pa.DataType) -> bool:
    """Whether DuckDB fails on some values of a type, as it turns them into microseconds."""
    return bool(pa.types.is_timestamp(kind) and kind.unit in _PER_SECOND)


def for_duckdb(columns: Sequence[Any]) -> pa.Table:
    """The columns as s0, s1, ..., in types for which DuckDB takes every value."""
    return pa.table({f"s{at}": _readable(column) for at, column in enumerate(columns)})


def _readable(column: Any) -> Any:
    if may_overflow(column.type):
        import pyarrow.compute as pc

        most = 10**12 * _PER_SECOND[column.type.unit]  # far beyond the year 9999
        ticks = column.cast(pa.int64())
        return pc.if_else(pc.and_(pc.less(ticks, most), pc.greater(ticks, -most)), column, None)
    return column.cast(pa.float32()) if column.type == pa.float16() else column
