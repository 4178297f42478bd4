"""Files as one table. How a file is read follows from its header and the policy, never its rows."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa

from reticent._errors import DataError
from reticent._sources.csv_files import CsvFile
from reticent._sources.formats import is_database, open_part, opener_of, reading_file
from reticent._sources.headers import matches, positions
from reticent._sources.json_lines import JsonLines, fields
from reticent._sources.labelled_files import CATALOG, catalog_of
from reticent._sources.parquet_files import ParquetFile, parquet_rows, suits_duckdb
from reticent._sources.primitives import Value, literal
from reticent._sources.scans import Part, Scan, unnamed
from reticent._sources.settings import QUIET, ReadOptions
from reticent._sources.stored_types import for_duckdb
from reticent._sources.versions import Version, changed, version_of
from reticent._sources.workbooks import Workbook

_STEP = 1 << 25  # bytes handed to DuckDB at once: enough batches to keep its threads busy
_serial = count()


@dataclass(frozen=True)
class File:
    path: Path
    part: Part
    partition: dict[str, str | None]
    """The columns that folders named like year=2024 give it. Its own columns come first."""
    target: Path
    """Where any links led when it was opened."""
    version: Version | None
    """From before its header was read. None for a database, whose own transaction serves."""

    def places(self, names: Sequence[str]) -> tuple[int | str, ...]:
        """For each name, its place in the header or its key in `partition`."""
        keys = list(self.partition)
        if isinstance(self.part, JsonLines):
            return tuple(keys[at[0]] if (at := matches(keys, name)) else 0 for name in names)
        own = self.part.schema.names
        extra = [key for key in keys if not matches(own, key)]
        found = positions([*own, *extra], names, str(self.path))
        return tuple(at if at < len(own) else extra[at - len(own)] for at in found)


class FileSource:
    """A file, every file that a glob matches, or every file below a folder."""

    def __init__(self, folder: Path, pattern: str, reading: ReadOptions = QUIET) -> None:
        self._folder, self._pattern, self.reading = folder, pattern, reading
        self._workbooks: dict[Path, File] = {}
        self._read_later: list[File] = []

    @property
    def address(self) -> Path:
        return self._folder / self._pattern

    def version(self) -> list[tuple[Path, Version]]:
        """Of every file, with any catalog of its labels or log of a database's latest rows."""
        files = self.files()
        with reading_file(self.address):
            databases = (file.resolve() for file in files if is_database(file))
            logs = [Path(f"{file}{ending}") for file in databases for ending in ("-wal", ".wal")]
            files += filter(None, map(catalog_of, list(files)))
            files += [log for log in logs if log.exists() and log.stat().st_size]
            return [(file, version_of(file)) for file in files]

    def size(self) -> int:
        with reading_file(self.address):
            return sum(file.stat().st_size for file in self.files())

    def first_file(self) -> "FileSource":
        first = self.files()[0]
        within = first.relative_to(self._folder) if first.is_relative_to(self._folder) else first
        return FileSource(self._folder, str(within), self.reading)

    def is_database(self) -> bool:
        return all(map(is_database, self.files()))

    def confirm(self) -> None:
        """DuckDB reads Parquet when it needs the rows. Refuse if the last scans' has changed."""
        for file in self._read_later:
            with reading_file(file.path):
                if not (file.version and file.version.has_bytes_of(version_of(file.target))):
                    raise changed(file.path)

    def files(self) -> list[Path]:
        with reading_file(whole := self.address):
            if whole.is_file():
                paths = [whole]
            elif whole.is_dir():
                _refuse_lake(whole)
                paths = _with_rows(_below(whole))
            else:
                found = glob.glob(self._pattern, root_dir=self._folder, recursive=True)  # noqa: PTH207
                paths = [self._folder / match for match in found]
                paths = _with_rows([path for path in paths if not _is_marker(path)])
            parts = {path.parent for path in paths if opener_of(path) is ParquetFile}
            for folder in {above for part in parts for above in (part / "_").resolve().parents}:
                _refuse_lake(folder)
            # A link, or ** used twice, can reach a file twice, and its people would count twice.
            return list({_identity(path): path for path in sorted(paths)}.values())

    def shared_with(self, other: "FileSource") -> list[Path]:
        """The files that both reach, under whatever names."""
        theirs = set(map(_identity, other.files()))
        return [file for file in self.files() if _identity(file) in theirs]

    def check(self, names: Sequence[str]) -> None:
        for file in self._opened():
            file.places(names)

    def columns(self) -> dict[str, pa.DataType | None]:
        """The first file's column names, with the types that it states."""
        file = self._opened()[0]
        part = file.part
        with reading_file(file.path):
            names = part.first_keys() if isinstance(part, JsonLines) else part.schema.names
        own = dict(zip(names, part.declared or [None] * len(names), strict=True))
        return own | {key: None for key in file.partition if not matches(names, key)}

    def keys(self) -> Mapping[str, tuple[Value, ...]]:
        """The keys that the first file's metadata declares, which no row has a say in."""
        return self._opened()[0].part.keys

    def names_are_cells(self) -> bool:
        """Whether `columns` gives a line of cells, which nothing in the file marks as a header."""
        return any(opener_of(file) in {CsvFile, Workbook} for file in self.files()[:1])

    def parquet(self) -> list[File] | None:
        """The files, if all are Parquet, for an engine that reads them itself."""
        files = self._opened()
        return files if all(isinstance(file.part, ParquetFile) for file in files) else None

    def scans(
        self, db: duckdb.DuckDBPyConnection, names: Sequence[str], *, lines: bool = False
    ) -> list[Scan]:
        alike = defaultdict(list)
        for file in self._opened():
            part = file.part
            alike[type(part), part.schema, part.delimiter, file.places(names)].append(file)
        scans = [_scan(db, files, names, lines) for files in alike.values()]
        lazy = (files for files, scan in zip(alike.values(), scans, strict=True) if not scan.steps)
        self._read_later = [file for files in lazy for file in files]
        return scans

    def _opened(self) -> list[File]:
        if not (files := self.files()):
            raise DataError(
                f"No file matches {self.address}. Check the path: `source` in a "
                "policy is relative to the policy file."
            )
        return [self._open(path) for path in files]

    def _open(self, path: Path) -> File:
        with reading_file(path):
            target = path.resolve()
            version = None if is_database(path) else version_of(target)
        if (kept := self._workbooks.get(path)) and kept.version == version:
            return kept
        file = File(path, open_part(path, self.reading), self._partition(path), target, version)
        if isinstance(file.part, Workbook):  # to open one is to parse its sheet
            self._workbooks[path] = file
        return file

    def _partition(self, path: Path) -> dict[str, str | None]:
        within = path.relative_to(self._folder) if path.is_relative_to(self._folder) else path
        pairs = (folder.split("=", 1) for folder in within.parent.parts if "=" in folder)
        return {
            unquote(key): None if value in {"", "__HIVE_DEFAULT_PARTITION__"} else unquote(value)
            for key, value in pairs
        }


def _is_marker(path: Path) -> bool:
    """Spark's _SUCCESS and Office's lock files stand among the data."""
    return path.name.startswith("~$") or (path.name.startswith("_") and not path.suffix)


def _refuse_lake(folder: Path) -> None:
    # Unlike pathlib's, these give no error if the folder is shut.
    found = [n for n in ("_delta_log", ".hoodie", "metadata") if os.path.lexists(f"{folder}/{n}")]
    logs = "_delta_log", ".hoodie", "metadata/version-hint.text", "metadata/*.metadata.json"
    if found and any(glob.glob(log, root_dir=folder) for log in logs):  # noqa: PTH207
        raise DataError(
            f"{folder} is a Delta, Hudi or Iceberg table, whose files also hold deleted rows. "
            "Export its current rows to Parquet, in another folder."
        )


def _with_rows(paths: Sequence[Path]) -> list[Path]:
    """Spark leaves an empty file for a part with no rows. Alone, empty JSON Lines are a table."""
    files = [path for path in paths if path.is_file() and path.suffix.lower() != CATALOG]
    filled = [file for file in files if file.stat().st_size]
    return filled or [file for file in files if opener_of(file) is JsonLines]


def _below(folder: Path) -> list[Path]:
    found = glob.glob("**", root_dir=folder, recursive=True)  # noqa: PTH207 (it skips hidden files)
    return [
        folder / match
        for match in found
        if not any(name.startswith(("_", "~$")) and "=" not in name for name in Path(match).parts)
    ]


def _identity(file: Path) -> object:
    status = file.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else file.resolve()


def _scan(
    db: duckdb.DuckDBPyConnection, files: Sequence[File], names: Sequence[str], lines: bool
) -> Scan:
    """One scan of files that are alike."""
    part, places, view = files[0].part, files[0].places(names), f"batch{next(_serial)}"
    own = list(dict.fromkeys(place for place in places if isinstance(place, int))) or [0]
    types, is_json = [part.schema.types[place] for place in own], isinstance(part, JsonLines)
    notes: list[str] = []
    targets = [file.target for file in files]
    if isinstance(part, ParquetFile) and suits_duckdb(targets, types):
        rows, steps = parquet_rows(targets, len(part.schema), own), None
    else:
        kinds = [*types, *[pa.bool_()] * (len(own) * part.mixed), *[pa.int64()] * lines]
        db.register(view, _batch(unnamed([pa.array([], kind) for kind in kinds]), 0))
        line = f", s{len(kinds) - 1} AS line" * lines
        rows, steps = f"SELECT *{line} FROM {view}", _steps(db, view, files, own, lines, notes)
    columns = ["file", *["line"] * lines, *["broken"] * is_json]
    for at, place in enumerate(places):
        if isinstance(place, str):
            values = (file.partition[place] for file in files)
            listed = ", ".join("NULL" if value is None else literal(value) for value in values)
            cell, numeric = f"CAST([{listed}] AS VARCHAR[])[file + 1]", "FALSE"
        elif is_json:
            cell, numeric = f"j{at}", f"m{at}"
        else:
            cell, numeric = f"s{own.index(place)}", f"s{len(own) + own.index(place)}"
        columns += [f"{cell} AS s{at}", *[f"{numeric} AS n{at}"] * (part.mixed or is_json)]
    return Scan(
        f"SELECT {', '.join(columns)} FROM ({fields(rows, names) if is_json else rows})",
        steps,
        mixed=part.mixed or is_json,
        delimiter=part.delimiter,
        spreadsheet=isinstance(part, Workbook),
        broken=is_json,
        files=[str(file.path) for file in files],
        unit=part.unit,
        notes=notes,
        types=[part.schema.types[at] if isinstance(at, int) else None for at in places],
    )


def _batch(table: pa.Table, file: int) -> pa.Table:
    return for_duckdb(table.columns).append_column(
        "file", pa.repeat(pa.scalar(file, pa.int32()), len(table))
    )


def _steps(
    db: duckdb.DuckDBPyConnection,
    view: str,
    files: Sequence[File],
    places: Sequence[int],
    lines: bool,
    notes: list[str],
) -> Iterator[None]:
    """Show DuckDB the files' rows as `view`, a few batches at a time."""
    waiting: list[pa.Table] = []
    size, shown = 0, False
    for number, file in enumerate(files):
        with reading_file(file.path):
            for table in file.part.batches(places, lines):
                waiting.append(_batch(table, number))
                if (size := size + table.nbytes) >= _STEP:
                    db.register(view, pa.concat_tables(waiting))
                    waiting, size, shown = [], 0, True
                    yield
            # Under another version's header, any column could be taken for the person.
            if file.version not in {None, version_of(file.path)}:
                raise changed(file.path)
        if file.part.ends_in_total:
            notes.append(
                f"The last row of {file.path} looks like a total of the others. Remove it: it is "
                "nobody's row, and holds everyone's values."
            )
    if waiting:
        db.register(view, pa.concat_tables(waiting))
    if waiting or not shown:
        yield
    db.unregister(view)
