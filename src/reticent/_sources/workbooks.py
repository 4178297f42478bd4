"""The table in a workbook: its sheet, its header and its rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import pyarrow as pa

from reticent._errors import DataError, suggest
from reticent._progress import report
from reticent._sources.headers import (
    DEEPEST_HEADER,
    is_header,
    likelier,
    matches,
    named,
    no_header,
    refuse_rival,
)
from reticent._sources.objects import mixed_table
from reticent._sources.scans import TOTAL_LABELS, Part
from reticent._sources.settings import ReadOptions
from reticent._sources.sheets import Book, Sheet


class Workbook(Part):
    """It holds the whole sheet, since calamine cannot stop after the header."""

    mixed = True

    def __init__(self, file: Path, reading: ReadOptions) -> None:
        self._file = file
        report(f"Reading {file.name}")
        book = Book(file)
        sheet = cache(book.sheet)
        self._sheet = sheet(self._choose_sheet(book.titles, sheet, reading))
        self._header_line, header = self._find_header(self._sheet, reading)
        self.schema = pa.schema((name, pa.string()) for name in header)

    def _choose_sheet(
        self, titles: list[str], sheet: Callable[[str], Sheet], reading: ReadOptions
    ) -> str:
        """The named sheet, the only one in use, or the only one whose table has the policy's names.

        That is judged by its first row of several cells, so no lower row can choose a sheet. One
        that names as many columns is a doubt, though: the table may stand there, below a note.
        """
        if reading.sheet is not None:
            if not (chosen := matches(titles, reading.sheet)):
                raise DataError(
                    f"{self._file} has no sheet {reading.sheet!r}. {suggest(reading.sheet, titles)}"
                )
            return titles[chosen[0]]
        used = [title for title in titles if any(map(any, _top(sheet(title), reading)))]
        if len(used) < 2:
            return (used or titles)[0]
        firsts, bests = {}, {}
        for title in used:
            top = list(_top(sheet(title), reading))
            wide = next((cells for cells in top if sum(map(bool, cells)) > 1), [])
            firsts[title] = named(wide, reading)
            bests[title] = max(named(cells, reading) for cells in top)
        most = max(firsts.values())
        tables = [title for title in used if firsts[title] or bests[title] >= most]
        if len(tables) != 1:
            raise DataError(
                f"(private) {self._file} has several sheets: {', '.join(map(repr, tables))}. "
                "Choose one with `sheet` in the policy's [read], or with --sheet for "
                "`reticent init`."
            )
        return tables[0]

    def _find_header(self, sheet: Sheet, reading: ReadOptions) -> tuple[int, list[str]]:
        first: list[str] = []
        rows, source = enumerate(_top(sheet, reading), 1), str(self._file)
        for line, cells in rows:
            # With no names to know it by, a lone cell may be a title or a note.
            if any(cells) and is_header(cells + [""] * (not reading.names), line, reading, source):
                refuse_rival(cells, line, rows, reading, source)
                return line, cells
            first = likelier(first, cells)
        raise no_header(source, first, reading)

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        for columns, numbers in self._sheet.below(self._header_line, places):
            last = (str(column[-1]).strip().lower() for column in columns)
            self.ends_in_total = any(cell in TOTAL_LABELS for cell in last)
            yield mixed_table(columns, numbers if lines else None)
            report(f"Reading {self._file.name}: row {numbers[-1]:,}")


def _top(sheet: Sheet, reading: ReadOptions) -> Iterator[list[str]]:
    return sheet.top(reading.header_line or DEEPEST_HEADER)
