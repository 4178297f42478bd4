"""The kinds of file that can be read, known by their endings."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from reticent._errors import DataError
from reticent._sources.csv_files import CsvFile
from reticent._sources.databases import open_database
from reticent._sources.json_lines import JsonLines
from reticent._sources.labelled_files import ENDINGS, LabelledFile
from reticent._sources.parquet_files import ParquetFile
from reticent._sources.scans import Part
from reticent._sources.settings import ReadOptions
from reticent._sources.workbooks import Workbook

_Opener = Callable[[Path, ReadOptions], Part]
_TEXT: dict[str, _Opener] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), CsvFile),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), JsonLines),
}
_FORMATS: dict[str, _Opener] = {
    **_TEXT,
    **dict.fromkeys((".parquet", ".pq"), ParquetFile),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), Workbook),
    **dict.fromkeys(ENDINGS, LabelledFile),
    **dict.fromkeys((".duckdb", ".ddb", ".db", ".sqlite", ".sqlite3"), open_database),
}


@contextmanager
def reading_file(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, UnicodeError, pa.ArrowException) as error:
        kind = "Parquet" if file.suffix.lower() in {".parquet", ".pq"} else file.suffix
        cause = getattr(error, "strerror", None) or f"it is not a whole {kind} file"
        raise DataError(f"{file} cannot be read: {cause}. Check it, or save it again.") from None


def opener_of(file: Path) -> _Opener | None:
    name = Path(file.name.lower())
    return _TEXT.get(Path(name.stem).suffix) if name.suffix == ".gz" else _FORMATS.get(name.suffix)


def is_database(file: Path) -> bool:
    return opener_of(file) is open_database


def part_chosen(file: Path, reading: ReadOptions) -> str | None:
    """The sheet or table that the settings name, if it is a kind of file that has such parts."""
    if (opener := opener_of(file)) is open_database:
        return reading.table and reading.table.rpartition(".")[2]
    return reading.sheet if opener is Workbook else None


def open_part(file: Path, reading: ReadOptions) -> Part:
    if (opener := opener_of(file)) is None:
        raise DataError(
            f"{file} is not a kind of file that can be read. Save it as .csv, .tsv, .jsonl (each "
            "may be .gz), .parquet, .xlsx, .xls, .ods, .dta, .sav, .sas7bdat, .duckdb or .sqlite."
        )
    with reading_file(file):
        if opener is ParquetFile:
            str(file).encode()  # DuckDB takes only UTF-8 paths
        return opener(file, reading)
