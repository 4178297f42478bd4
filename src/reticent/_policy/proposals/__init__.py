"""What `init` proposes from a source's rows: its encoding, its header, types and settings.

A proposal is private, and no query ever makes one. It takes effect once the custodian has confirmed
it in the policy, as a fact about the file's format. Bounds and keys are never proposed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from reticent._errors import DataError
from reticent._policy.proposals.cells import Profile, Setting, profile
from reticent._policy.proposals.encoding import guess_encodings
from reticent._policy.proposals.header import (
    Described,
    likely_header,
    looks_like_a_value,
    no_header,
    row_as_header,
)
from reticent._sources import ReadOptions, Value, ValueType
from reticent._sources.headers import positions
from reticent._sources.text import EncodingError

__all__ = ["Setting", "Survey", "survey"]

Reopen = Callable[[ReadOptions], Described]
"""Gives the same source under other settings."""


@dataclass(frozen=True)
class Survey:
    columns: Mapping[str, pa.DataType | None]
    keys: Mapping[str, tuple[Value, ...]]
    """These and the columns are the source's own word, and public. The rest is from its rows."""
    types: Mapping[str, ValueType] = field(default_factory=dict)
    settings: Mapping[str, Setting] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    """For the terminal alone, since they may quote a row."""

    @property
    def has_proposals(self) -> bool:
        return bool(self.types or self.settings)


def survey(source: Described, reopen: Reopen, name: str) -> Survey:
    """The columns other than the person's. Rows are read only for those with no stated type."""
    try:
        return _survey(source, reopen, name)
    except EncodingError as error:
        if source.reading.encoding or not (guesses := guess_encodings(error.file)):
            raise
    encoding = next(iter(guesses))
    found = _survey(reopen(replace(source.reading, encoding=encoding)), reopen, name)
    why = "The file is not UTF-8. This is a guess, which short files can fool."
    shown = [f"As {each}, it has: {', '.join(words)}" for each, words in guesses.items() if words]
    return replace(
        found,
        settings={"encoding": Setting((encoding,), why), **found.settings},
        remarks=(f"{why} Name the `encoding` that reads it right.", *shown, *found.remarks),
    )


def _survey(source: Described, reopen: Reopen, name: str) -> Survey:
    reading = source.reading
    if reading.names or reading.header_line or not source.names_are_cells():
        columns, keys = dict(source.columns()), source.keys()
        for place in positions(list(columns), reading.names, name):
            del columns[list(columns)[place]]
        if not (reading.names or reading.header_line) and any(map(looks_like_a_value, columns)):
            raise row_as_header(name)
        try:
            found = _profile(source, columns)
        except EncodingError:
            raise
        except DataError as error:  # the names are known, so there is still a draft to write
            cause = str(error).removeprefix("(private) ")
            return Survey(columns, keys, remarks=(f"The rows gave no proposals. {cause}",))
        return Survey(columns, keys, found.types, found.settings)
    line, has_rival = likely_header(lambda at: reopen(replace(reading, header_line=at)), name)
    source = reopen(replace(reading, header_line=line))
    found = _profile(source, columns := dict(source.columns()))
    if not found.names_differ_from_cells or (has_rival and found.types):
        raise no_header(name)
    header = Setting((line,), "The names below are from this line. Check that it is nobody's row.")
    return Survey(columns, {}, found.types, {"header_line": header, **found.settings})


def _profile(source: Described, columns: Mapping[str, pa.DataType | None]) -> Profile:
    untyped = [name for name, stored in columns.items() if name and stored is None]
    return profile(source, untyped) if untyped else Profile()
