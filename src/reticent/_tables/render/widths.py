"""A table cut to the page's width, so that nobody has to scroll sideways.

A page has no script to measure text, so widths are reckoned in characters of a wide font.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from unicodedata import east_asian_width

from reticent._tables.render.wording import Grid, printable

LONGEST_WORD = 20
"""The style sheet lets a longer one break."""

# Pixels, as in report.css.
_PAGE, _PADDING = 928, 20
_DIGIT, _BOLD = 8.6, 9.8
_SMALL = 0.87  # the size of an interval under its number
_READABLE = 18  # characters: text is not squeezed into lines shorter than this


def fitted(grid: Grid) -> tuple[list[Grid], bool]:
    """Tables that each have the keys and fit, and whether intervals go under their numbers."""
    widths = [_width(grid, at) for at in range(len(grid.header))]
    if sum(widths) + _PADDING * len(widths) <= _PAGE:
        return [grid], False
    needs = {
        at: _PADDING + max(widths[at], _SMALL * widths[at + 1] if grid.is_interval(at + 1) else 0)
        for at in range(len(widths))
        if not grid.is_interval(at)
    }
    room = _PAGE - sum(needs.pop(at) for at in grid.keys)
    blocks = _evenly(needs, room)
    return [_only(grid, [*grid.keys, *block]) for block in blocks], ">" in grid.align


def longest_word(text: str) -> int:
    return max(map(_length, printable(text).split(" ")))


def _length(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(each) in "WF") for each in text)


def _width(grid: Grid, at: int) -> float:
    """The least that the column can do with. Text wraps, and numbers do not."""
    cells = {row[at] for row in grid.rows}
    longest = max(map(len, cells), default=0)
    if grid.is_interval(at):
        return _DIGIT * longest
    heading = min(longest_word(grid.header[at]), LONGEST_WORD)
    if grid.align[at] == ">":
        return _BOLD * max(longest, heading)
    word = min(max(map(longest_word, cells), default=0), LONGEST_WORD)
    return _BOLD * max(min(longest, _READABLE), word, heading)


def _evenly(needs: dict[int, float], room: float) -> list[Sequence[int]]:
    """The fewest runs of about as many columns that each fit; at worst, of one column."""
    columns = list(needs)
    for size in dict.fromkeys(math.ceil(len(columns) / (n + 1)) for n in range(len(columns))):
        blocks: list[Sequence[int]] = [
            columns[at : at + size] for at in range(0, len(columns), size)
        ]
        if size == 1 or all(sum(needs[at] for at in block) <= room for block in blocks):
            return blocks
    return [[]]


def _only(grid: Grid, columns: Sequence[int]) -> Grid:
    """Those columns, with their intervals."""
    kept = sorted({*columns, *(at + 1 for at in columns if grid.is_interval(at + 1))})
    return replace(
        grid,
        header=[grid.header[at] for at in kept],
        rows=[[row[at] for at in kept] for row in grid.rows],
        align="".join(grid.align[at] for at in kept),
        keys=[kept.index(at) for at in grid.keys],
    )
