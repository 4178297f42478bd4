"""A Spark DataFrame as a source. Its column names and types are taken to be public."""

from collections.abc import Sequence
from typing import Any

import duckdb

from reticent._errors import DataError
from reticent._sources import FrameSource, ReadOptions
from reticent._sources.headers import positions
from reticent._sources.scans import Scan
from reticent._tables.engines.spark.session import check_classic


def is_spark_frame(frame: object) -> bool:
    return any(
        kind.__module__.startswith("pyspark.sql.") and kind.__name__ == "DataFrame"
        for kind in type(frame).__mro__
    )


class SparkFrame:
    def __init__(self, frame: Any, reading: ReadOptions) -> None:
        check_classic(frame.sparkSession)
        if frame.isStreaming:
            raise DataError("A streaming DataFrame has no fixed rows. Pass one from spark.read.")
        self.frame, self.reading = frame, reading

    def check(self, names: Sequence[str]) -> None:
        self.places(names)

    def places(self, names: Sequence[str]) -> list[int]:
        return positions(self.frame.columns, names, "The frame")

    def scans(
        self, db: duckdb.DuckDBPyConnection, names: Sequence[str], *, lines: bool = False
    ) -> list[Scan]:
        raise DataError("A Spark DataFrame is read by Spark alone. Leave the engine out.")

    def collected(self) -> FrameSource:
        """For a public table only: all of it comes to the driver."""
        return FrameSource(self.frame.toArrow(), self.reading)
