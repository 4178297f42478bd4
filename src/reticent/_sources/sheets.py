"""The cells of a workbook's sheets, through calamine. Each keeps the type that it is stored in."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import itemgetter, methodcaller
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from reticent._errors import DataError, ReticentError
from reticent._sources.sheet_xml import Area, Marks, OverLimitError, XlsxParts, ods_marks

_BATCH = 1 << 18  # cells
_is_filled = np.frompyfunc(lambda cell: not isinstance(cell, str) or cell.strip() != "", 1, 1)


def _is_panic(error: BaseException) -> bool:
    """Rust's panics come as a class that cannot be imported, and is no Exception."""
    return type(error).__name__ == "PanicException"


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    """Our own words for a failure. The parsers' may quote a cell."""
    try:
        yield
    except (ReticentError, MemoryError):
        raise
    except OverLimitError as error:
        raise DataError(f"(private) {file} has {error}") from None
    except BaseException as error:
        if not (isinstance(error, Exception) or _is_panic(error)):
            raise
        if limit := re.search(r"Cell limit exceeded.* max (\d+)", str(error)):
            raise DataError(
                f"(private) A sheet of {file} spans over {int(limit[1]):,} cells. Delete any cells "
                "that lie far from the table, or save it as .csv."
            ) from None
        kind = file.suffix.lower().lstrip(".")
        raise DataError(
            f"{file} cannot be read: it is not a whole {kind} workbook, or it has a password. Save "
            "it again as .xlsx."
        ) from None


class Book:
    """One version of an xlsx, xls or ods file, whichever of those endings it has."""

    def __init__(self, file: Path) -> None:
        from python_calamine import SheetTypeEnum, load_workbook

        self._file, content = file, file.read_bytes()
        self._xlsx, self._ods, self._is_ods = None, dict[str, Marks](), False
        with _explained(file):
            if content.startswith(b"PK"):
                archive = ZipFile(io.BytesIO(content))
                if "content.xml" in archive.namelist():
                    self._ods, self._is_ods = ods_marks(archive), True
                else:
                    self._xlsx = XlsxParts(archive)
            self._book = load_workbook(io.BytesIO(content))
        sheets = self._book.sheets_metadata
        self.titles = [sheet.name for sheet in sheets if sheet.typ == SheetTypeEnum.WorkSheet]
        if not self.titles:
            raise DataError(f"{file} has no sheet of cells. Check it, or save it again.")

    def sheet(self, title: str) -> "Sheet":
        """This parses all of it."""
        with _explained(self._file):
            marks = self._xlsx.marks(title) if self._xlsx else self._ods.get(title, Marks())
            # calamine reads no merged cells of an ods file, so its marks have them already.
            cells = self._book.get_sheet_by_name(title, load_merged_cells=not self._is_ods)
            for (top, left), (bottom, right) in () if self._is_ods else cells.merged_cell_ranges:
                marks.merged.append((top + 1, left, bottom + 1, right))
        return Sheet(f"sheet {title!r} of {self._file}", cells, marks)


class _Areas:
    def __init__(self, areas: Sequence[Area]) -> None:
        self._areas = np.array(areas, np.int64).reshape(-1, 4)

    def in_column(self, column: int) -> tuple[Any, Any]:
        """The areas that reach into a column, from the top, and their places among all."""
        places = np.flatnonzero((self._areas[:, 1] <= column) & (column <= self._areas[:, 3]))
        places = places[np.argsort(self._areas[places, 0])]
        return self._areas[places], places

    def by_line(self) -> Any:
        """One of the areas that start on each line, from the top."""
        return self._areas[np.unique(self._areas[:, 0], return_index=True)[1]]


def _within(areas: Any, lines: Any) -> Any:
    """For each line, the area of one column that holds it, or else -1."""
    above = np.searchsorted(areas[:, 0], lines, "right") - 1
    return np.where(lines <= np.append(areas[:, 2], 0)[above], above, -1)


class Sheet:
    """Lines count from 1 and columns from 0, both from the sheet's corner. A blank is ""."""

    def __init__(self, name: str, cells: Any, marks: Marks) -> None:
        self._name, self._cells = name, cells
        self._left = cells.start[1] if cells.start else 0  # calamine's rows start at this column
        self._merged, self._unsaved = _Areas(marks.merged), _Areas(marks.unsaved)
        self._errors, self._spellings = _Areas(marks.errors), np.array(marks.spellings, object)
        self._error_lines = self._errors.by_line()

    def _rows(self) -> Iterator[list[Any]]:
        return iter(self._cells.iter_rows() if self._cells.start else ())

    def _take(self, rows: Iterator[list[Any]], count: int, done: int) -> list[list[Any]]:
        taken: list[list[Any]] = []
        try:
            taken.extend(islice(rows, count))
        except BaseException as error:
            if not (isinstance(error, OverflowError | ValueError) or _is_panic(error)):
                raise
            raise DataError(
                f"(private) Row {done + len(taken) + 1} of {self._name} has a date or a duration "
                "that is far out of range. Correct it, or format it as a number."
            ) from None
        return taken

    def top(self, count: int) -> Iterator[list[str]]:
        """The first rows as text. Each ends at its own last cell, however wide the others are."""
        rows = self._rows()
        for done in range(count):
            if not (taken := self._take(rows, 1, done)):
                return
            texts = [""] * self._left + [_as_name(cell) for cell in taken[0]]
            yield texts[: max((at + 1 for at, text in enumerate(texts) if text), default=0)]

    def below(self, header: int, places: Sequence[int]) -> Iterator[tuple[list[Any], Any]]:
        """Batches of the rows that are not blank: the columns at `places`, and the rows' lines."""
        for place in places:
            self._refuse_unsaved(place, header)
        merged = [self._merged.in_column(place)[0] for place in places]
        errors = [self._errors.in_column(place) for place in places]
        rows, done = islice(self._rows(), header, None), header
        while batch := self._take(rows, max(_BATCH // max(self._cells.width, 1), 1), done):
            lines = np.arange(len(batch)) + done + 1
            columns = [self._column(batch, place) for place in places]
            kept = _have_cells(batch) | (_within(self._error_lines, lines) >= 0)
            for column, (areas, among) in zip(columns, errors, strict=True):
                shown = (found := _within(areas, lines)) >= 0
                column[shown] = self._spellings[among[found[shown]]]
            for place, areas in zip(places, merged, strict=True):
                self._refuse_merged(place, areas, lines[kept])
            if kept.any():
                yield [column[kept] for column in columns], lines[kept]
            done += len(batch)

    def _column(self, rows: list[list[Any]], place: int) -> Any:
        if place < self._left:
            return np.full(len(rows), "", object)
        return np.fromiter(map(itemgetter(place - self._left), rows), object, len(rows))

    def _refuse_unsaved(self, place: int, header: int) -> None:
        areas, _ = self._unsaved.in_column(place)
        for top, left, _, right in areas[areas[:, 2] > header][:1]:
            cell = f"Cell {_letters(place)}{max(top, header + 1)}" if left == right else "A cell"
            raise DataError(
                f"(private) {cell} of {self._name} has a formula with no saved result. Open the "
                "workbook in a spreadsheet program, recalculate it and save it."
            )

    def _refuse_merged(self, place: int, areas: Any, lines: Any) -> None:
        """Merged over three rows, an id is meant thrice, but an amount may be meant once."""
        found = _within(areas, lines)
        lines, areas = lines[found >= 0], areas[found[found >= 0]]
        for top, left, bottom, right in areas[(lines > areas[:, 0]) | (place > areas[:, 1])][:1]:
            raise DataError(
                f"(private) Cells {_letters(left)}{top}:{_letters(right)}{bottom} of {self._name} "
                "are merged, which may mean one value for them all or the same value in each. "
                "Unmerge them and give each row its own value, or remove a row that is nobody's."
            )


def _have_cells(rows: list[list[Any]]) -> Any:
    """Whether each row has more than spaces. Most show it in their first cell."""
    width = len(rows[0])
    filled = np.fromiter(map(methodcaller("count", ""), rows), int, len(rows)) < width
    doubts = np.flatnonzero(filled)
    for place in range(width):
        if not doubts.size:
            break
        cells = map(itemgetter(place), map(rows.__getitem__, doubts.tolist()))
        doubts = doubts[~_is_filled(np.fromiter(cells, object, doubts.size)).astype(bool)]
    filled[doubts] = False
    return filled


def _as_name(cell: object) -> str:
    """A column may be named by a number, such as 2024, which calamine gives as a float."""
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)
