"""`_sources.selection` on Spark: any source's columns, read once into files that never change."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from reticent import _sources
from reticent._errors import DataError
from reticent._sources import Declared, FileSource, Reader, ReadOptions, Source, Tiers, connect
from reticent._sources.cells import folded
from reticent._sources.columns import Cell, ColumnReader, is_code, tidy_text
from reticent._sources.selection import Wanted, as_column_reader
from reticent._sources.zones import local_zone, offset_seconds
from reticent._tables.engines.spark.cells import ON_SPARK
from reticent._tables.engines.spark.folders import no_rows
from reticent._tables.engines.spark.frames import SparkFrame
from reticent._tables.engines.spark.scans import Scan, frame_scan, parquet_scans
from reticent._tables.engines.spark.session import Frame, private_folder
from reticent._tables.engines.spark.workspace import SparkSpace

_CALENDAR = ("date", "timestamp")
_TYPES = {"text": "STRING", "date": "DATE", "timestamp": "TIMESTAMP_NTZ", "boolean": "BOOLEAN"}


def select(space: SparkSpace, source: Source, wanted: Wanted, *, numbered: bool = False) -> Frame:
    """`one`, each alias in `wanted` and, if `numbered`, a `person` of its own for each row."""
    names = list(dict.fromkeys(name for name, _ in wanted.values()))
    if isinstance(source, SparkFrame):
        scans = [frame_scan(space, source, names)]
    elif isinstance(source, FileSource) and (files := source.parquet()):
        scans = parquet_scans(space, files, names)
    else:
        return _from_driver(space, source, wanted, numbered)
    readers = {alias: as_column_reader(given, len(scans)) for alias, (_, given) in wanted.items()}
    parts = []
    for scan in scans:
        values = (
            f"{_value(space, scan, names.index(name), name, readers[alias], source.reading)} "
            f"AS {alias}"
            for alias, (name, _) in wanted.items()
        )
        parts.append(f"SELECT {', '.join(['one', *values])} FROM {space.view(scan.frame)}")
    sql = " UNION ALL ".join(parts)
    for alias, reader in readers.items():
        if reader.keys:
            sql = _match_keys(space, sql, alias, reader.keys, source.reading)
    kept = [f"{reader.narrowed(alias, ON_SPARK)} AS {alias}" for alias, reader in readers.items()]
    kept += ["monotonically_increasing_id() AS person"] * numbered
    return space.copied(space.session.sql(f"SELECT {', '.join(['one', *kept])} FROM ({sql})"))


def _value(
    space: SparkSpace, scan: Scan, at: int, name: str, reader: ColumnReader, reading: ReadOptions
) -> str:
    storage = scan.stored[at]
    _check_readable(name, storage.stored, reader, reading)
    if isinstance(reader, Declared) and reader.type in _CALENDAR:
        _check_zone(space, local_zone(reading.timezone, storage.zone))
    return reader.value(Cell(f"s{at}", storage.stored, reading, zone=storage.zone, engine=ON_SPARK))


def _check_zone(space: SparkSpace, zone: str) -> None:
    """Java has its own list of zones, and would miss one only when it came to a row."""
    if offset_seconds(zone) is None:
        listed = space.session._jvm.java.time.ZoneId.getAvailableZoneIds()
        if not listed.contains(zone):
            raise DataError(
                f"Spark's Java does not know the time zone {zone!r}. Name another as `timezone` "
                "in the policy's [read], or use DuckDB."
            )


def _check_readable(name: str, stored: str, reader: Reader, reading: ReadOptions) -> None:
    """Refuse what Spark would not read as DuckDB does."""
    is_date = isinstance(reader, Declared) and reader.type in _CALENDAR
    has_time = stored == "timestamp"
    if (stored == "date" or has_time) and not is_date:
        raise DataError(
            f"On Spark, the column {name!r} can only be read as dates, which it is stored as. "
            'Declare it with type = "date" or "timestamp", or convert it.'
        )
    if is_date and stored != "date" and not has_time and reading.date_pattern:
        raise DataError(
            f"Spark cannot read the column {name!r} by a pattern. Store it as dates, set `dates` "
            'to "day-first" or "month-first", or use DuckDB.'
        )
    if has_time and any(is_code(word) and ":" in word for word in reading.missing):
        raise DataError(
            f"Spark cannot match a time in `missing` to the column {name!r}. Store such cells as "
            "NULL, or use DuckDB."
        )


def _match_keys(
    space: SparkSpace, sql: str, alias: str, keys: Sequence[str], reading: ReadOptions
) -> str:
    """Respell each value as the key that it is exactly or, failing that, the only one like it."""
    listed = pa.table({"key": pa.array(keys, pa.string())})
    with connect() as db:
        db.register("listed", listed)
        likenesses = db.sql(
            f"SELECT {folded('key')} AS likeness, min(key) AS meaning FROM listed "
            "GROUP BY 1 HAVING count(*) = 1"
        ).to_arrow_table()
    tidy = tidy_text(Cell(alias, "varchar", reading, engine=ON_SPARK))
    odd = (
        f"SELECT *, CASE WHEN key IS NULL THEN {folded(alias, ON_SPARK)} END AS spelling "
        f"FROM ({sql}) LEFT JOIN {space.register('listed', listed)} ON {alias} = key"
    )
    return (
        f"SELECT * EXCEPT ({alias}, key, spelling, likeness, meaning), "
        f"COALESCE(key, meaning, {tidy}) AS {alias} FROM ({odd}) "
        f"LEFT JOIN {space.register('likenesses', likenesses)} ON spelling = likeness"
    )


def _from_driver(space: SparkSpace, source: Source, wanted: Wanted, numbered: bool) -> Frame:
    """Text files, workbooks, databases and frames in memory, by the readers that DuckDB has.

    Spark's own would guess at broken records and encodings, where one row can swallow others.
    """
    from pyspark.sql.types import StructType

    types = {"one": "INT"} | {alias: _type(reader) for alias, (_, reader) in wanted.items()}
    values = [
        f"CAST({name} AS {kind.removesuffix('_NTZ')}) AS {name}" for name, kind in types.items()
    ]
    if numbered:
        types["person"] = "BIGINT"
        values.append("row_number() OVER () AS person")
    schema = StructType.fromDDL(", ".join(f"{alias} {kind}" for alias, kind in types.items()))
    if not space.paid:
        return no_rows(space.session, schema)
    with tempfile.TemporaryDirectory(dir=private_folder()) as folder:
        file = Path(folder, "rows.parquet")
        with connect(space.policy.memory_gb) as db:
            rows = _sources.select(db, source, wanted)
            db.sql(f"SELECT {', '.join(values)} FROM ({rows})").write_parquet(str(file))
        return space.moved(file, schema)


def _type(reader: Reader) -> str:
    if isinstance(reader, Declared):
        return _TYPES.get(reader.type, "DOUBLE")
    return "SMALLINT" if isinstance(reader, Tiers) else "STRING"
