"""Which line is the header, and where a column stands in it."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from reticent._errors import DataError, suggest
from reticent._sources.settings import ReadOptions

DEEPEST_HEADER = 100
"""The lines that are searched for a header."""
IGNORED_IN_NAMES = r"[\s_\-\x{A0}\x{FEFF}]"  # as DuckDB and `name_key` both drop them
_SAY_WHERE = (
    "Remove what stands above the header, or give its line with `header_line` in the policy's "
    "[read], or with --header-line for `reticent init`."
)


def name_key(name: str) -> str:
    """The same for person_id, Person ID and personId."""
    return re.sub(r"[\s_\-\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def matches(header: Sequence[str], name: str) -> list[int]:
    """The places that spell `name` exactly or, failing that, nearly."""
    key = name_key(name)
    return [at for at, each in enumerate(header) if each == name] or [
        at for at, each in enumerate(header) if key and name_key(each) == key
    ]


def positions(header: Sequence[str], names: Sequence[str], source: str) -> list[int]:
    """Where each name stands in a header. That may really be a row, so a refusal is private."""
    found = [matches(header, name) for name in names]
    for name, places in zip(names, found, strict=True):
        if not places:
            hint = suggest(name, filter(None, header))
            raise DataError(f"(private) {source} has no column {name!r}. {hint}")
        if places[1:]:
            raise DataError(f"(private) {source} has two columns named {name!r}. Rename one.")
    return [places[0] for places in found]


def named(cells: Iterable[str], reading: ReadOptions) -> int:
    """How many of the policy's columns a line names."""
    return len(set(map(name_key, cells)) & set(map(name_key, reading.names)))


def is_header(cells: Sequence[str], line: int, reading: ReadOptions, source: str) -> bool:
    """Whether a line is the header, if no line above it was.

    One of the policy's names is enough, so that the search ends at a header in which the others
    are misspelt and never goes on into people's rows.
    """
    if reading.header_line is not None:
        return line == reading.header_line
    filled = [cell for cell in cells if cell.strip()]
    if filled and not reading.names:  # nothing would tell the next line from somebody's row
        if len(filled) < min(len(cells), 2) or filled[0].startswith("# "):
            raise DataError(
                f"(private) Line {line} of {source} may be a title or the header. {_SAY_WHERE}"
            )
        return True
    if len(filled) == 1 and not matches(filled, reading.names[0]):
        return len(cells) == 1 and line == 1 and named(filled, reading) > 0
    return named(filled, reading) > 0


def refuse_rival(
    header: Sequence[str],
    line: int,
    below: Iterable[tuple[int, Sequence[str]]],
    reading: ReadOptions,
    source: str,
) -> None:
    """Refuse a header that may be a note such as `Region,North`, above a line that fits better.

    That line may be somebody's row, so it never replaces the header. It is not even looked at
    below a header that has all the policy's names and is more than a label with its value.
    """

    def fit(cells: Sequence[str]) -> tuple[int, int, int]:
        exact = {cell.strip() for cell in cells} & set(reading.names)
        return named(cells, reading), sum(bool(cell.strip()) for cell in cells), len(exact)

    wanted, own = named(reading.names, reading), fit(header)
    certain = own[0] == wanted and (wanted > 1 or own[1] > 2)
    if reading.header_line is not None or not wanted or certain:
        return
    for number, cells in below:
        if (other := fit(cells))[0] == wanted and other > own:
            raise DataError(
                f"(private) Line {line} or line {number} of {source} could be its header. "
                f"{_SAY_WHERE}"
            )


def likelier(first: list[str], cells: list[str]) -> list[str]:
    """Of two lines, the one to suggest names from: the first that fills several cells."""
    return cells if sum(map(bool, first)) < min(sum(map(bool, cells)), 2) else first


def no_header(source: str, first: Sequence[str], reading: ReadOptions) -> DataError:
    """`first` is the first line with cells, which may be somebody's row."""
    if reading.header_line is not None:
        return DataError(
            f"{source} has no header on line {reading.header_line}. Correct `header_line`."
        )
    if not first or not reading.names:
        return DataError(f"{source} has no header. A line above the rows must name the columns.")
    name = reading.names[0]
    return DataError(
        f"(private) {source} has no column {name!r}. {suggest(name, filter(None, first))} If the "
        "header is there, set `header_line`, `delimiter` or `encoding` in the policy's [read]."
    )
