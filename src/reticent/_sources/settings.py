"""What a policy says about reading its source. With the header, this is the whole dialect."""

from dataclasses import dataclass
from typing import Literal

LONGEST_RECORD = 16 << 20  # bytes

USUAL_MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "\\N")
"""How programs write a missing value. Words that people also use as answers are not here."""

COUNTED_DATES = ("unix", "unix-ms", "excel")


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a choice to the header, or to each cell by itself."""

    sheet: str | None = None
    table: str | None = None
    header_line: int | None = None
    delimiter: str | None = None
    quotes: bool = True
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: str | None = None
    """ "day-first", "month-first", one of COUNTED_DATES, or a strptime pattern."""
    percent: Literal["fraction", "number"] | None = None
    """Whether 20% is 0.2 or 20."""
    timezone: str | None = None
    """Whose days and hours are meant. None for a column's stored zone, or else UTC."""
    missing: tuple[str, ...] = USUAL_MISSING
    warnings: bool = True
    accept: tuple[str, ...] = ()
    """What the check is to let pass. It has no say in how a row is read."""
    names: tuple[str, ...] = ()
    """The columns that the policy names, the person's first. The header is known by them, and not
    by a query's columns, so that every query finds the same rows."""
    labelled: tuple[str, ...] = ()
    """The columns that are read as their value labels, in a file that has such labels."""
    keys: tuple[str, ...] = ()
    """The columns of the table's keys and foreign key, which are ids as the person's are."""

    @property
    def date_pattern(self) -> str | None:
        return self.dates if "%" in (self.dates or "") else None

    @property
    def counts_dates(self) -> bool:
        return self.dates in COUNTED_DATES


QUIET = ReadOptions(warnings=False)
"""For a source with no policy, which has no settings that a warning could point to."""
