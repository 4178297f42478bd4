"""Which line of a file may be its header, when no column's name is known."""

import re
from collections.abc import Callable, Mapping
from typing import Protocol

import pyarrow as pa

from reticent._errors import DataError
from reticent._sources import Source, Value

_DEEPEST = 30
_PATIENCE = 6  # lines under a table's widest so far. Each costs an opening of the file.


class Described(Source, Protocol):
    def columns(self) -> Mapping[str, pa.DataType | None]: ...

    def keys(self) -> Mapping[str, tuple[Value, ...]]: ...

    def names_are_cells(self) -> bool: ...


def likely_header(with_header_on: Callable[[int], Described], name: str) -> tuple[int, bool]:
    """The first of the widest lines near the top, and whether the next could be a header too.

    Titles and notes are narrower than the table under them.
    """
    top: dict[int, list[str]] = {}
    best, refusal = 0, ""
    for line in range(1, _DEEPEST + 1):
        try:
            names = with_header_on(line).columns()
        except DataError as error:
            if str(error) == refusal:  # so it is not about this line
                raise
            names, refusal = {}, str(error)
        # A first column with no name is an index, as pandas and R write it.
        cells = [name for at, name in enumerate(names) if name or at == 0]
        if any(cells) and not cells[0].startswith("# "):
            top[line] = cells
            best = best if len(top.get(best, ())) >= len(cells) else line
        if len(top.get(best, ())) > 1 and line >= best + _PATIENCE:
            break
    if not top:
        raise DataError(f"{name} has no header. A line above the rows must name the columns.")
    if any(map(looks_like_a_value, top[best])):
        raise row_as_header(name)
    below = next((cells for line, cells in top.items() if line > best), [])
    has_digits = any(re.match(r"\W*\d", cell) for cell in below)
    return best, len(below) == len(top[best]) and not has_digits


def row_as_header(name: str) -> DataError:
    return DataError(
        f"(private) The top of {name} looks like a row, which must not be copied into a policy. "
        "Add a header, or say where it is with --header-line."
    )


def no_header(name: str) -> DataError:
    return DataError(
        f"(private) The header of {name} cannot be told from a row or a title. Look at the file, "
        "and give the line that names the columns: --header-line 1, if it is the first. A "
        "file that is not UTF-8 may also need --encoding."
    )


def looks_like_a_value(name: str) -> bool:
    is_year = re.fullmatch(r"(19|20)\d\d", name)
    return not is_year and bool(re.fullmatch(r"[-+\d.,/: ]*\d[-+\d.,/: ]*|\S+@\S+", name))
