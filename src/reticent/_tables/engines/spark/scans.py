"""The stored cells of a Spark DataFrame or of Parquet files, in the few types that we read."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from reticent._errors import DataError
from reticent._sources import FrameSource
from reticent._sources.files import File
from reticent._tables.engines.spark import cells, words
from reticent._tables.engines.spark.folders import no_rows, read_parquet
from reticent._tables.engines.spark.frames import SparkFrame
from reticent._tables.engines.spark.session import Frame
from reticent._tables.engines.spark.workspace import SparkSpace

# Nanoseconds are rounded down. Milliseconds that would overflow are far beyond the year 9999.
_MICROSECONDS = {
    "ms": "try_multiply({0}, 1000)",
    "us": "{0}",
    "ns": "({0} DIV 1000 - IF({0} % 1000 < 0, 1, 0))",
}
_ABSENT = "reticent: no column"  # rows are still counted when none of their cells is read


@dataclass(frozen=True)
class Storage:
    """How a column of Parquet is to be read."""

    read_as: str
    stored: str
    """As `cells` names it. A "timestamp" is an instant if it has a `zone`."""
    value: str = "{}"
    zone: str | None = None


@dataclass(frozen=True)
class Scan:
    frame: Frame
    """The wanted columns as s0, s1, ..."""
    stored: Sequence[Storage]


_TEXT = Storage("STRING", "varchar", cells.from_bytes("{0}"))


def _storage(kind: pa.DataType, name: str) -> Storage:
    kinds = pa.types
    if kinds.is_dictionary(kind):
        kind = kind.value_type
    if kind == pa.uint64():
        return Storage("DECIMAL(20, 0)", "decimal")
    if kinds.is_integer(kind):
        return Storage("BIGINT", "integer")
    if kinds.is_null(kind):
        return Storage("INT", "varchar", "CAST({} AS STRING)")
    if kinds.is_decimal(kind) and kind.precision <= 38:
        return Storage(f"DECIMAL({kind.precision}, {kind.scale})", "decimal")
    if kinds.is_timestamp(kind) and kind.unit in _MICROSECONDS:
        return Storage("BIGINT", "timestamp", _MICROSECONDS[kind.unit], kind.tz)
    if kinds.is_date(kind):
        return Storage("INT", "date", "date_from_unix_date({})")
    if kind == pa.uuid():
        dashed = words.replaced("lower(hex({}))", r"^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
        return Storage("BINARY", "varchar", dashed)
    if kind in {pa.string(), pa.large_string(), pa.string_view()}:
        return _TEXT
    if kind in {pa.binary(), pa.large_binary()} or kinds.is_fixed_size_binary(kind):
        return Storage("BINARY", "varchar", cells.from_bytes("{0}"))
    for plain, stored in (pa.bool_(), "boolean"), (pa.float32(), "float"), (pa.float64(), "double"):
        if kind == plain:
            return Storage(stored, stored)
    raise _unreadable(name, kind)


def _unreadable(name: str, kind: object) -> DataError:
    return DataError(
        f"On Spark, the column {name!r} cannot be read as it is stored ({kind}). Convert it to "
        "numbers, text, dates or booleans."
    )


def _schema(fields: dict[str, str]) -> Any:
    from pyspark.sql.types import DataType, StructField, StructType

    listed = (fields or {_ABSENT: "INT"}).items()
    return StructType([StructField(name, DataType.fromDDL(kind)) for name, kind in listed])


def _renamed(frame: Frame) -> Frame:
    """By position, so that no name of the user's stands in any SQL."""
    return frame.toDF(*(f"p{at}" for at in range(len(frame.columns))))


def frame_scan(space: SparkSpace, source: SparkFrame, names: Sequence[str]) -> Scan:
    """The user's session works the frame out once, into files. No setting of it has a say here."""
    written, storages = list[str](), []
    for name, place in zip(names, source.places(names), strict=True):
        kind, cell = source.frame.schema[place].dataType, f"p{place}"
        cell, arrow = _portable(cell, kind, name)
        written.append(f"{cell} AS r{len(written)}")
        storages.append(_storage(arrow, name))
    schema = _schema({f"r{at}": each.read_as for at, each in enumerate(storages)})
    copy = space.copied(_renamed(source.frame).selectExpr(*written or ["1 AS one"]), schema)
    values = [f"{each.value.format(f'r{at}')} AS s{at}" for at, each in enumerate(storages)]
    return Scan(copy.selectExpr("1 AS one", *values), storages)


def first_rows(space: SparkSpace, source: SparkFrame, count: int) -> FrameSource:
    """On the driver, with each of the policy's columns that can be read."""
    names = []
    for name in source.reading.names:
        with suppress(DataError):  # a query that needs such a column is refused
            _portable("", source.frame.schema[source.places([name])[0]].dataType, name)
            names.append(name)
    scan = frame_scan(space, SparkFrame(source.frame.limit(count), source.reading), names)
    rows = scan.frame.toArrow()
    for at, storage in enumerate(scan.stored, 1):
        if storage.stored == "timestamp":
            rows = rows.set_column(at, "time", rows[at].cast(pa.timestamp("us", storage.zone)))
    return FrameSource(rows.rename_columns(["", *names]), source.reading)


def _portable(cell: str, kind: Any, name: str) -> tuple[str, pa.DataType]:
    """A cell as it is written, and what it stands for. Calendars differ, so days go as numbers."""
    family = kind.typeName()
    if family == "decimal":
        return cell, pa.decimal128(kind.precision, kind.scale)
    forms = {
        **dict.fromkeys(("byte", "short", "integer", "long"), (f"bigint({cell})", pa.int64())),
        **dict.fromkeys(("string", "char", "varchar", "void"), (f"string({cell})", pa.string())),
        "float": (cell, pa.float32()),
        "double": (cell, pa.float64()),
        "boolean": (cell, pa.bool_()),
        "binary": (cell, pa.binary()),
        "date": (f"unix_date({cell})", pa.date32()),
        "timestamp": (f"unix_micros({cell})", pa.timestamp("us", "UTC")),
        "timestamp_ntz": (cell, pa.timestamp("us")),
    }
    if family not in forms:
        raise _unreadable(name, kind.simpleString())
    return forms[family]


def parquet_scans(space: SparkSpace, files: Sequence[File], names: Sequence[str]) -> list[Scan]:
    """One scan for each kind of header, and in it one read for each value of a folder's column."""
    alike: dict[Any, dict[tuple[str | None, ...], list[File]]] = defaultdict(dict)
    for file in files:
        if file.path.name.startswith(("_", ".")) or ":" in file.path.name:
            raise DataError(f"Spark skips or misreads the name of {file.path}. Rename it.")
        places = file.places(names)
        own = {place: _column(file, place) for place in places if isinstance(place, int)}
        given = tuple(file.partition[place] for place in places if isinstance(place, str))
        alike[places, tuple(own.items())].setdefault(given, []).append(file)
    return [_scan(space, places, dict(own), groups) for (places, own), groups in alike.items()]


def _column(file: File, place: int) -> tuple[str, Storage]:
    field = file.part.schema.field(place)
    if "${" in field.name:  # Hadoop takes it for a variable, and then finds no such column
        raise DataError(f"Spark misreads the name of the column {field.name!r}. Rename it.")
    storage = _storage(field.type, field.name)
    if pa.types.is_timestamp(field.type):
        leaves = pq.read_metadata(file.path).schema
        if any(leaf.path == field.name and leaf.physical_type == "INT96" for leaf in leaves):
            storage = replace(storage, read_as="TIMESTAMP", value="unix_micros({0})")
    return field.name, storage


def _scan(
    space: SparkSpace,
    places: Sequence[int | str],
    own: dict[int, tuple[str, Storage]],
    groups: dict[tuple[str | None, ...], list[File]],
) -> Scan:
    schema, frames = _schema({name: each.read_as for name, each in own.values()}), list[Frame]()
    for given, files in groups.items():
        constants = (
            "CAST(NULL AS STRING)" if each is None else words.literal(each) for each in given
        )
        values = [
            own[place][1].value.format(f"p{list(own).index(place)}")
            if isinstance(place, int)
            else next(constants)
            for place in places
        ]
        addresses = [f"file:{file.path}" for file in files]
        frame = read_parquet(space.session, schema, addresses)
        if not space.paid:
            if len(frame.inputFiles()) != len(files):
                raise DataError(
                    f"Spark skips some of the files beside {files[0].path}. Rename them."
                )
            if not space.local and not frames:  # can an executor open it? No cell is read
                read_parquet(space.session, _schema({}), addresses[:1]).limit(1).toArrow()
            frame = no_rows(space.session, schema)
        named = (f"{value} AS s{at}" for at, value in enumerate(values))
        frames.append(_renamed(frame).selectExpr("1 AS one", *named))
    stored = [own[place][1] if isinstance(place, int) else _TEXT for place in places]
    return Scan(reduce(lambda first, second: first.union(second), frames), stored)
