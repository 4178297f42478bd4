"""Where the records of a block of CSV start and end.

Neither DuckDB's reader nor Arrow's can be trusted with an unclosed quote. Both can take the rest of
the file for one cell without a word, and so drop other people's rows. So quotes are checked here
first, and Arrow then parses text that has only one reading.

A block starts with the line break before its first record. That also keeps Arrow from stripping a
byte order mark off that record and reading its quotes otherwise.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.intp]
_QUOTE, _SPACE, _CR, _LF = b'" \r\n'
_NOWHERE: Places = np.zeros(0, np.intp)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool

    @property
    def filler(self) -> str:
        """A record of nothing but these is an empty row. Ctrl-Z ends the files of old programs."""
        return f' \t\r\n"\x1a{self.delimiter}'


def _among(characters: str) -> NDArray[np.bool_]:
    return np.isin(np.arange(256), list(characters.encode()))


class Block:
    """Text that starts outside quotes, with its quoted cells found."""

    def __init__(self, text: bytes, dialect: Dialect) -> None:
        self.text, self._dialect = text, dialect
        self._opens = self._closes = _NOWHERE  # the first and the last quote of each quoted cell
        self._padding = _NOWHERE, _NOWHERE  # ranges of spaces between those and their delimiters
        self.stray: int | None = None
        """Where the first cell opens whose closing quote is not at its end."""
        self.has_quotes = dialect.quotes and b'"' in text
        if self.has_quotes:
            self._find_quotes()

    def _find_quotes(self) -> None:
        """A run of quotes of even length leaves the state as it is. One of odd length toggles it at
        the start of a cell, and elsewhere leaves it outside: it closes a cell, or is plain text."""
        data = np.frombuffer(self.text + b"\n", np.uint8)
        edges = np.flatnonzero(np.diff(data == _QUOTE))
        first, last = edges[::2] + 1, edges[1::2]
        before, behind = first - 1, last + 1
        if (data[before] == _SPACE).any() or (data[behind] == _SPACE).any():
            solid = np.flatnonzero(data != _SPACE)
            before = solid[np.searchsorted(solid, first) - 1]
            behind = solid[np.searchsorted(solid, last) + 1]
        ends_cell = _among(self._dialect.delimiter + "\r\n")
        odd, at_start = (last - first) & 1 == 0, ends_cell[data[before]]
        toggles = np.cumsum(odd & at_start)
        inside = (toggles - np.maximum.accumulate(np.where(odd & ~at_start, toggles, 0))) & 1 == 1
        was_inside = np.concatenate([[False], inside[:-1]])
        opens, closes = at_start & ~was_inside, ~inside & (was_inside | at_start)
        self._opens, self._closes = first[opens], last[closes]
        starts = np.concatenate([before[opens], self._closes]) + 1
        stops = np.concatenate([self._opens, behind[closes]])
        self._padding = starts[starts < stops], stops[starts < stops]
        if (strays := np.flatnonzero(~ends_cell[data[behind[closes]]])).size:
            self.stray = int(self._opens[strays[0]])

    @property
    def unclosed(self) -> int | None:
        """Where a cell opens that is still open at the end."""
        return int(self._opens[-1]) if len(self._opens) > len(self._closes) else None

    @property
    def start(self) -> int:
        """Where the first record starts."""
        return 1 + self.text.startswith(b"\r\n")

    def starts_with_record_over(self, size: int) -> bool:
        """Only the first record can be longer than what was last added to the text."""
        if len(self.text) <= self.start + size:
            return False
        return not self._outside(self.breaks(self.start + size + 1)[1:]).any()

    def last_break(self) -> int:
        """The place of the line break that ends the last whole record, or 0."""
        end = len(self.text)
        while True:
            place = self.text.rfind(b"\n", 0, end)
            place = max(place, self.text.rfind(b"\r", place + 1, end), 0)
            if self._outside(np.array([place]))[0]:
                # The break starts the next block, which must see both halves of a CR LF.
                return place - (place > 0 and self.text[place - 1 : place + 1] == b"\r\n")
            end = int(self._opens[np.searchsorted(self._opens, place) - 1])

    def _outside(self, places: Places) -> NDArray[np.bool_]:
        opened = np.searchsorted(self._opens, places)
        return np.asarray(opened == np.searchsorted(self._closes, places))

    def breaks(self, end: int) -> Places:
        """The last byte of each line break before `end`, within quotes too."""
        data = np.frombuffer(self.text, np.uint8, end)
        feeds = data == _LF
        return np.flatnonzero(feeds | ((data == _CR) & ~np.append(feeds[1:], False)))

    def records(self, end: int) -> "Records":
        """The records before `end`. Slower than Arrow, so it is kept for when it matters."""
        data, breaks = np.frombuffer(self.text, np.uint8, end), self.breaks(end)
        lines = np.flatnonzero(self._outside(breaks))
        starts = breaks[lines]
        delimiters = np.flatnonzero(data == ord(self._dialect.delimiter))
        passed = np.searchsorted(delimiters[self._outside(delimiters)], np.append(starts, end))
        filled = np.logical_or.reduceat(~_among(self._dialect.filler)[data], starts)
        return Records(starts, lines, np.diff(passed) + 1, filled)

    def tidy(self, end: int, records: "Records | None" = None) -> memoryview:
        """The text before `end`, less spaces around quoted cells and any empty `records`."""
        starts, stops = self._padding
        if not starts.size and records is None:
            return memoryview(self.text)[:end]
        steps = np.zeros(len(self.text) + 2, np.int8)
        steps[starts], steps[stops] = 1, -1
        kept = np.cumsum(steps[:end], dtype=np.int8) == 0
        if records is not None:
            kept[records.starts[0] :] &= np.repeat(
                records.filled, np.diff(np.append(records.starts, end))
            )
        return memoryview(np.frombuffer(self.text, np.uint8, end)[kept].tobytes())


@dataclass(frozen=True)
class Records:
    starts: Places
    """The line break before each."""
    lines: Places
    """Counted from the block's first, which is 0."""
    widths: Places
    filled: NDArray[np.bool_]
