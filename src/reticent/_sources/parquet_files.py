"""A Parquet file, which DuckDB reads itself unless it could fail on a value or misread one."""

import glob
from base64 import b64decode
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from reticent._errors import DataError
from reticent._sources.primitives import literal
from reticent._sources.scans import Part, unnamed
from reticent._sources.settings import ReadOptions
from reticent._sources.stored_types import check_values, needs_converting, zone_of
from reticent._sources.zones import UTC


class ParquetFile(Part):
    def __init__(self, file: Path, _: ReadOptions) -> None:
        self._file = file
        with self._opened() as parquet:
            self.schema = _with_zones(parquet)
        self.declared = self.schema.types

    def _opened(self) -> Any:
        import pyarrow.parquet as pq  # slow to load, for a small query on other files

        try:  # in nanoseconds, the year 9999 would overflow
            return pq.ParquetFile(self._file, coerce_int96_timestamp_unit="us")
        except pa.ArrowNotImplementedError:
            raise DataError(
                f"{self._file} has a column of a type that cannot be read, such as Polars' "
                "Int128. Save that column as text or as a decimal."
            ) from None

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        fields, done = [self.schema.field(place) for place in places], 0
        names = list(dict.fromkeys(field.name for field in fields))
        with self._opened() as parquet:
            for batch in parquet.iter_batches(1 << 17, columns=names):
                columns = [batch[field.name].cast(field.type) for field in fields]
                for column in columns:
                    check_values(column)
                numbers = [pa.array(np.arange(len(batch)) + done + 1, pa.int64())] * lines
                yield unnamed([*columns, *numbers])
                done += len(batch)


def _with_zones(parquet: Any) -> pa.Schema:
    """The schema, with the zones that Arrow drops from categories and from INT96 timestamps."""
    schema, notes = parquet.schema_arrow.remove_metadata(), parquet.metadata.metadata or {}
    stamps = [at for at, kind in enumerate(schema.types) if pa.types.is_timestamp(kind)]
    zones: dict[str, str | None] = {}
    if stamps and b"ARROW:schema" in notes:
        written = pa.ipc.read_schema(pa.py_buffer(b64decode(notes[b"ARROW:schema"])))
        zones = {field.name: zone_of(field.type) for field in written}
    elif stamps and b"org.apache.spark.version" in notes:  # which writes instants as INT96
        zones = {leaf.path: UTC for leaf in parquet.schema if leaf.physical_type == "INT96"}
    for at in stamps:
        field = schema.field(at)
        if zone := zones.get(field.name):
            schema = schema.set(at, field.with_type(pa.timestamp(field.type.unit, zone)))
    return schema


def suits_duckdb(files: Sequence[Path], types: Sequence[pa.DataType]) -> bool:
    """Whether `parquet_rows` would read these files, and these types exactly."""
    # DuckDB splits a pattern at a backslash, and no escape keeps one in a name.
    split = any("\\" in name for file in files for name in file.parts if name != file.anchor)
    return not split and not any(map(needs_converting, types))


def parquet_rows(files: Sequence[Path], width: int, places: Sequence[int]) -> str:
    # The columns are renamed, so that none of them can hide DuckDB's own two.
    renamed = ", ".join(f"p{place}" for place in range(width))
    columns = ", ".join(f"p{place} AS s{at}" for at, place in enumerate(places))
    paths = ", ".join(literal(glob.escape(str(file))) for file in files)
    return (
        f"SELECT {columns}, CAST(file_index AS INTEGER) AS file, file_row_number + 1 AS line "
        f"FROM read_parquet([{paths}], hive_partitioning = false) AS stored({renamed})"
    )
