"""CSV and its kin as cells of text. A record is read whole, or the file is refused."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from reticent._errors import DataError
from reticent._sources import text
from reticent._sources.csv_records import Block, Dialect, Places, Records
from reticent._sources.headers import (
    DEEPEST_HEADER,
    is_header,
    likelier,
    named,
    no_header,
    refuse_rival,
)
from reticent._sources.scans import TOTAL_LABELS, Part, unnamed
from reticent._sources.settings import LONGEST_RECORD, ReadOptions

_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")
_LONGEST_PREAMBLE = 1 << 20  # bytes, with the header
_SHARE = 1 << 19  # bytes for one thread to parse
_MOST_SPARE = 1 << 14  # empty cells after a row's last column: as many as a spreadsheet has
_UNCLOSED = "has a quote that is not closed at the end of its cell"
_REPAIR = "Repair it: skipping a broken record could swallow other people's rows."
_FOOTER = re.compile(rb"[\r\n]\((\d{1,18}) [^\d(),;|\t\r\n]{1,30}\)\s*\Z")  # (3 rows)
_IS_FOOTER = "is a count of the rows, as psql prints. Remove it, or export with `psql --csv`."


class CsvFile(Part):
    unit = "line"

    def __init__(self, file: Path, reading: ReadOptions) -> None:
        self._file, self._reading = file, reading
        header, self.delimiter, self._start, self._first_line = self._find_header()
        self._dialect = Dialect(self.delimiter, reading.quotes)
        self.schema = pa.schema((name.strip(), pa.string()) for name in header)

    def _find_header(self) -> tuple[list[str], str, int, int]:
        """The names, their delimiter, and the byte and the line at which the rows start."""
        reading = self._reading
        head = text.head(self._file, reading.encoding, _LONGEST_PREAMBLE + 2)
        tabbed = {".tsv", ".tab"} & {suffix.lower() for suffix in self._file.suffixes}
        delimiters = reading.delimiter or ("\t,;|" if tabbed else ",;\t|")
        first: list[str] = []
        lines = zip(range(1, (reading.header_line or DEEPEST_HEADER) + 1), _LINE.finditer(head))  # noqa: B905
        for number, line in lines:
            if hint := re.fullmatch(rb'"?sep=([\t -~])"?', line[1]):  # Excel's own convention
                delimiters = reading.delimiter or hint[1].decode()
                continue
            if line.end() > _LONGEST_PREAMBLE:
                raise self._too_long(number)
            splits = [self._split(head, line.start(), mark) for mark in delimiters]
            cells, mark, end, count = max(splits, key=self._fitness)
            if cells and is_header(cells, number, reading, str(self._file)):
                if end > _LONGEST_PREAMBLE:
                    raise self._too_long(number)
                below = self._records(head, end, number + count, mark, delimiters)
                refuse_rival(cells, number, below, reading, str(self._file))
                return cells, mark, end, number + count
            broken = line[1].strip() and not all(split[0] for split in splits)
            chosen = number == reading.header_line
            likely = reading.header_line is None and (
                named(_loosely(line[1]), reading) > named(cells, reading)
            )
            if broken and (chosen or likely):
                raise self._broken_header(number, line[1])
            first = likelier(first, cells)
        raise no_header(str(self._file), first, reading)

    def _too_long(self, line: int) -> DataError:
        return DataError(
            f"(private) The header of {self._file}, with any lines above it, is over "
            f"{_LONGEST_PREAMBLE >> 20} MB: that much comes by line {line}. Shorten it, or check "
            "that the first lines name the policy's columns."
        )

    def _broken_header(self, number: int, line: bytes) -> DataError:
        longest, fault = csv.field_size_limit(), f"{_UNCLOSED}. Repair it."
        if len(line) > longest and not (self._reading.quotes and line.count(b'"') % 2):
            fault = f"has a name of over {longest:,} characters. Shorten it."
        return DataError(
            f"(private) {self._file} cannot be read: its header, on line {number}, {fault}"
        )

    def _records(
        self, head: bytes, start: int, line: int, delimiter: str, others: str
    ) -> Iterator[tuple[int, list[str]]]:
        """The records near the top with their lines, each split as it would be as a header."""
        while line <= DEEPEST_HEADER and start < len(head):
            own = self._split(head, start, delimiter)
            splits = (self._split(head, start, mark) for mark in others if mark != delimiter)
            yield line, max([own, *splits], key=self._fitness)[0]
            start, line = own[2], line + own[3]

    def _fitness(self, split: tuple[list[str], str, int, int]) -> tuple[bool, int, int]:
        """One line comes first: under a wrong delimiter, a quote could open and reach the rows."""
        cells, _, _, lines = split
        count = named(cells, self._reading)
        return count > 0 and lines == 1, count, len(cells)

    def _split(self, head: bytes, start: int, delimiter: str) -> tuple[list[str], str, int, int]:
        """The record at `start` (no cells if it is broken), with its end and its count of lines."""
        taken: list[re.Match[bytes]] = []

        def lines() -> Iterator[str]:
            for line in _LINE.finditer(head, start):
                taken.append(line)
                yield re.sub(rf'" +(?={re.escape(delimiter)}|\s*$)', '"', line[0].decode())

        quoting: Any = csv.QUOTE_MINIMAL if self._reading.quotes else csv.QUOTE_NONE
        try:
            cells = next(
                csv.reader(
                    lines(),
                    delimiter=delimiter,
                    quoting=quoting,
                    skipinitialspace=True,
                    strict=True,
                )
            )
        except csv.Error:
            cells = []
        return cells, delimiter, taken[-1].end(), len(taken)

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        text.refuse_shared_state(self._file, self._reading.encoding)
        line, carried, offset = self._first_line, b"\n", self._start - 1
        width, rows, footer = None, 0, None
        try:
            for more in chain(self._body(), [None]):
                block = Block(carried + (more or b""), self._dialect)
                if end := _whole_records(block, last=more is None):
                    table, width = self._parse(block, end, places, line if lines else None, width)
                    if len(table):
                        rows, start = rows + len(table), max(end - 4096, 0)
                        self._note_last_row(block.text[start:end])
                        footer = _FOOTER.search(block.text[start:end]), offset + start
                    line += len(block.breaks(end)) if lines else 0
                    yield table
                carried, offset = block.text[end:], offset + end
        except _Broken as broken:
            raise self._refusal(offset + broken.place, broken.fault) from None
        # Under a header of one column, a footer is as wide as a row.
        if footer and footer[0] and int(footer[0][1]) == rows - 1:
            raise self._refusal(footer[1] + footer[0].start(1), _IS_FOOTER)

    def _refusal(self, offset: int, fault: str) -> DataError:
        line = text.line_at(self._file, self._reading.encoding, offset, text.BLOCK)
        return DataError(f"(private) Line {line} of {self._file} {fault}")

    def _body(self) -> Iterator[bytes]:
        skipped = self._start
        for block in text.blocks(self._file, self._reading.encoding, text.BLOCK):
            yield block[skipped:]
            skipped = max(skipped - len(block), 0)

    def _parse(
        self, block: Block, end: int, places: Sequence[int], line: int | None, width: int | None
    ) -> tuple[pa.Table, int | None]:
        """A block's rows, and the number of cells in each, which `width` is for the rows above.

        The quick way is taken only where it gives just what the slow way would.
        """
        if (
            table := self._quickly(block, end, places, line, width or len(self.schema))
        ) is not None:
            return table, width or len(self.schema)
        records = block.records(end)
        width = self._common_width(block, end, records, width)
        tidy, numbers = block.tidy(end, records), records.lines[records.filled] + (line or 0)
        columns, spare = self._columns(tidy, places, width or len(self.schema), divisible=False)
        if spare is not None:
            raise _Broken(int(records.starts[records.filled][spare]) + 1, self._misfit(width or 0))
        return unnamed([*columns, *[pa.array(numbers, pa.int64())] * (line is not None)]), width

    def _quickly(
        self, block: Block, end: int, places: Sequence[int], line: int | None, width: int
    ) -> pa.Table | None:
        try:
            columns, spare = self._columns(block.tidy(end), places, width, not block.has_quotes)
        except pa.ArrowInvalid:
            return None
        rows = len(columns[0])
        if not rows or spare is not None or self._may_have_empty_row(columns):
            return None
        if line is None:
            return unnamed(columns)
        one_a_line = rows == len(block.breaks(end))
        return unnamed([*columns, np.arange(line, line + rows)]) if one_a_line else None

    def _common_width(
        self, block: Block, end: int, records: Records, width: int | None
    ) -> int | None:
        """The header or the rows may end in spare delimiters, but only if every row is as wide.

        One row that is wider than the others has a delimiter within a cell, which shifts the rest.
        A cell is read by its place from the left, so the width changes no row's reading.
        """
        starts, widths = records.starts[records.filled] + 1, records.widths[records.filled]
        if not widths.size:
            return width
        names = self.schema.names
        least = max((at for at, name in enumerate(names, 1) if name), default=1)
        fits = (least <= widths) & (widths <= len(names) + _MOST_SPARE)
        width = width or _commonest(widths, len(names))
        if not (wrong := np.flatnonzero(~fits | (widths != width))).size:
            return width
        start, found = int(starts[wrong[0]]), int(widths[wrong[0]])
        if _FOOTER.match(block.text[start - 1 : end]):
            raise _Broken(start, _IS_FOOTER)
        raise _Broken(start, self._misfit(found, width))

    def _misfit(self, found: int, others: int | None = None) -> str:
        also = f" and other rows have {others}" * (others not in {None, found, len(self.schema)})
        return (
            f"has {found:,} cell{'s' * (found != 1)} where the header has {len(self.schema):,}"
            f"{also}. {_REPAIR}"
        )

    def _columns(
        self, records: memoryview, places: Sequence[int], width: int, divisible: bool
    ) -> tuple[list[Any], int | None]:
        """The columns at `places`, and the first row with something past the header's last cell.

        Arrow shares the work among threads only where any line break ends a record.
        """
        names = [str(place) for place in range(width)]
        spare = names[len(self.schema) :]
        wanted = [*(names[place] for place in dict.fromkeys(places)), *spare]
        parsed = pa.csv.read_csv(
            pa.BufferReader(pa.py_buffer(records or b"\n")),
            pa.csv.ReadOptions(
                column_names=names, block_size=_SHARE if divisible else len(records) + 2
            ),
            pa.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self._dialect.quotes and '"',
                newlines_in_values=not divisible,
            ),
            pa.csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        filled = (
            pc.index(pc.not_equal(pc.utf8_trim_whitespace(parsed[name]), ""), True).as_py()
            for name in spare
            if parsed[name].null_count < len(parsed)
        )
        first = min((row for row in filled if row >= 0), default=None)
        return [parsed[names[place]] for place in places], first

    def _may_have_empty_row(self, columns: Sequence[Any]) -> bool:
        suspects = None
        for column in columns:
            cells = column if suspects is None else column.take(suspects)
            blank = pc.equal(pc.ascii_ltrim(cells, self._dialect.filler), "").fill_null(True)
            suspects = pc.indices_nonzero(blank) if suspects is None else suspects.filter(blank)
            if not len(suspects):
                return False
        return True

    def _note_last_row(self, tail: bytes) -> None:
        if rows := tail.rstrip(self._dialect.filler.encode()).splitlines():
            cells = rows[-1].decode(errors="replace").split(self._dialect.delimiter)
            self.ends_in_total = cells[0].strip(' "').lower() in TOTAL_LABELS


class _Broken(Exception):
    def __init__(self, place: int, fault: str) -> None:
        self.place, self.fault = place, fault


def _whole_records(block: Block, last: bool) -> int:
    """Where the block's whole records end."""
    end = len(block.text) if last else block.last_break()
    if (quote := block.unclosed if last and block.stray is None else block.stray) is not None:
        raise _Broken(quote, f"{_UNCLOSED}. {_REPAIR}")
    if block.starts_with_record_over(LONGEST_RECORD):
        doubt = f", or {_UNCLOSED}" * (not end and block.unclosed is not None)
        raise _Broken(block.start, f"is over {LONGEST_RECORD >> 20} MB long{doubt}. {_REPAIR}")
    return end


def _commonest(widths: Places, preferred: int) -> int:
    """The width that most records have, so that a refusal points to the odd one."""
    found, counts = np.unique(widths, return_counts=True)
    return int(found[np.argmax(2 * counts + (found == preferred))])


def _loosely(line: bytes) -> list[str]:
    return re.split(r'[,;\t|"]+', line.decode())
