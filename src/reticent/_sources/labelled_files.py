"""Stata, SPSS and SAS files, through pyreadstat. Their metadata is taken to be public."""

import codecs
from collections.abc import Iterator, Sequence
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from reticent._errors import DataError
from reticent._extras import require
from reticent._progress import report
from reticent._sources.headers import matches
from reticent._sources.scans import Part, unnamed
from reticent._sources.settings import ReadOptions
from reticent._sources.variables import Program, Variable, format_name

ENDINGS: dict[str, tuple[Program, str]] = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
CATALOG = ".sas7bcat"
# Large, because each chunk of a compressed file is reached by passing over all the rows before it.
_CHUNK = 1 << 27  # bytes
_PER_CELL = 40  # bytes that a Python object adds
_RECORD, _MEMBER = 80, b"HEADER RECORD*******MEMB"  # of an xpt file


def catalog_of(file: Path) -> Path | None:
    """Where a SAS file's value labels are: under its own name, or under SAS's default."""
    if file.suffix.lower() != ".sas7bdat":
        return None
    beside = {each.name.lower(): each for each in sorted(file.parent.iterdir())}
    return beside.get(file.stem.lower() + CATALOG) or beside.get(f"formats{CATALOG}")


def _for_iconv(encoding: str) -> str:
    """Python's name for an encoding, as ReadStat's converter spells it."""
    name = codecs.lookup(encoding).name.removesuffix("-sig").replace("_", "-")
    return name.replace("iso8859", "iso-8859").replace("mac-roman", "macintosh")


class LabelledFile(Part):
    def __init__(self, file: Path, reading: ReadOptions) -> None:
        self._file = file
        self._program, self._reader = ENDINGS[file.suffix.lower()]
        # Stata did not say its encoding before version 14, and pyreadstat would assume one.
        self._encoding = reading.encoding or ("utf-8" if self._program == "Stata" else None)
        # SPSS's missing codes are listed only on request. The rows are read without it, as NULL.
        options = {"user_missing": True} if self._program == "SPSS" else {}
        _, meta = self._read(metadataonly=True, **options)
        names, labels = meta.column_names, self._labels(meta)
        self._rows: int | None = meta.number_rows
        self._widths = [meta.variable_storage_width[name] for name in names]
        self._variables = [
            Variable(
                self._program,
                meta.readstat_variable_types[name],
                meta.original_variable_types[name] or "",
                labels.get(name, {}),
                [(each["lo"], each["hi"]) for each in meta.missing_ranges.get(name, ())],
            )
            for name in names
        ]
        self._labelled = {at for name in reading.labelled for at in matches(names, name)}
        self.schema = pa.schema((name, self._values(at, []).type) for at, name in enumerate(names))
        self.declared = [pa.string() if each.keys else each.type for each in self._variables]
        pairs = zip(names, self._variables, strict=True)
        self.keys = {name: variable.keys for name, variable in pairs if variable.keys}

    def _labels(self, meta: Any) -> Any:
        if (catalog := catalog_of(self._file)) is None:
            return meta.variable_value_labels
        listed = self._call("read_sas7bcat", catalog)[1].value_labels
        formats = {format_name(name): labels for name, labels in listed.items()}
        return {
            name: formats.get(format_name(shown or ""), {})
            for name, shown in meta.original_variable_types.items()
        }

    def _read(self, **options: object) -> Any:
        # pyreadstat would fail the whole file for one impossible date.
        return self._call(self._reader, self._file, disable_datetime_conversion=True, **options)

    def _call(self, reader: str, file: Path, **options: object) -> Any:
        library = require("pyreadstat")
        encoding = self._encoding and _for_iconv(self._encoding)
        file.open("rb").close()  # for the system's own word on why it cannot be opened
        try:
            return getattr(library, reader)(
                file.absolute(), encoding=encoding, output_format="dict", **options
            )
        except (library.ReadstatError, library.PyreadstatError, ValueError) as error:
            words = str(error).lower()
            if isinstance(error, UnicodeError) or "encoding" in words or "character set" in words:
                raise DataError(
                    f"(private) The text of {file} cannot be read as "
                    f"{self._encoding or 'the encoding that it states'}. Set `encoding` in the "
                    'policy\'s [read], such as "cp1252".'
                ) from None
            raise self._damaged(file) from None

    def _damaged(self, file: Path) -> DataError:
        return DataError(
            f"{file} cannot be read: it is not a whole {self._program} file, or it has a password. "
            "Check it, or save it again."
        )

    def _values(self, place: int, cells: Sequence[object]) -> Any:
        variable = self._variables[place]
        return variable.labels_of(cells) if place in self._labelled else variable.values_of(cells)

    def _check_transport(self) -> None:
        """An xpt file states no count of rows, and a second table would be read as more rows."""
        with self._file.open("rb") as stream, mmap(stream.fileno(), 0, access=ACCESS_READ) as whole:
            if len(whole) % _RECORD:
                raise self._damaged(self._file)
            if whole.find(_MEMBER, whole.find(_MEMBER) + 1) >= 0:
                raise DataError(f"{self._file} has several tables. Export each to its own file.")

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        if self._reader == "read_xport":
            self._check_transport()
        names, done = [self.schema.names[place] for place in places], 0
        step = max(_CHUNK // sum(self._widths[place] + _PER_CELL for place in places), 1)
        for start in range(0, 1 << 31, step):
            cells, _ = self._read(usecols=names, row_offset=start, row_limit=step)
            columns = [
                self._values(place, cells.pop(name))
                for place, name in zip(places, names, strict=True)
            ]
            if not (count := len(columns[0])):
                break
            yield unnamed([*columns, *[pa.array(np.arange(count) + done + 1, pa.int64())] * lines])
            done += count
            report(f"Reading {self._file.name}: row {done:,}")
        if self._rows not in {None, done}:
            raise self._damaged(self._file)
