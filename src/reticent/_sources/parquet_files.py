"""A Parquet file, which DuckDB reads itself unless one of its values could make that fail."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from reticent._sources.cells import literal
from reticent._sources.scans import Part, unnamed
from reticent._sources.settings import Reading


class ParquetFile(Part):
    def __init__(self, file: Path, _: Reading) -> None:
        import pyarrow.parquet as pq  # slow to load, for a small query on other files

        self._file = file
        self.schema = pq.read_schema(file).remove_metadata()
        self.declared = self.schema.types

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        import pyarrow.parquet as pq

        names, done = [self.schema.names[place] for place in places], 0
        with pq.ParquetFile(self._file) as parquet:
            for batch in parquet.iter_batches(1 << 17, columns=list(dict.fromkeys(names))):
                numbers = [pa.array(np.arange(len(batch)) + done + 1, pa.int64())] * lines
                yield unnamed([*(batch[name] for name in names), *numbers])
                done += len(batch)


def parquet_rows(files: Sequence[Path], width: int, places: Sequence[int]) -> str:
    # The columns are renamed, so that none of them can hide DuckDB's own two.
    renamed = ", ".join(f"p{place}" for place in range(width))
    columns = ", ".join(f"p{place} AS s{at}" for at, place in enumerate(places))
    paths = ", ".join(literal(glob.escape(str(file))) for file in files)
    return (
        f"SELECT {columns}, CAST(file_index AS INTEGER) AS file, file_row_number + 1 AS line "
        f"FROM read_parquet([{paths}], hive_partitioning = false) AS stored({renamed})"
    )
