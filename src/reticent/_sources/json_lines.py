"""JSON Lines. It has no header: the policy names the columns, and a record may lack any of them.

A line cannot reach into the next, so one that is not a JSON object is left out by itself, unless
it could have named a tier.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._errors import DataError
from reticent._sources import text
from reticent._sources.csv_records import Block, Dialect
from reticent._sources.headers import IGNORED_IN_NAMES
from reticent._sources.primitives import literal
from reticent._sources.scans import Part, unnamed
from reticent._sources.settings import LONGEST_RECORD, ReadOptions

_NO_QUOTES = Dialect(",", quotes=False)  # JSON escapes the line breaks in its strings


class JsonLines(Part):
    """Its one column is the text of each line."""

    schema = pa.schema([("record", pa.string())])
    unit = "line"

    def __init__(self, file: Path, reading: ReadOptions) -> None:
        self._file, self._encoding = file, reading.encoding
        head = text.head(file, self._encoding, 4096)
        if re.match(rb"\s*(\[|\{\s*[\r\n])", head):
            raise DataError(
                f"(private) {file} is one JSON document, not JSON Lines. Write it with one object "
                "on each line, as `jq -c '.[]'` does."
            )

    def first_keys(self) -> list[str]:
        """The keys of the first record, which are all that there is for a header."""
        head = text.head(self._file, self._encoding, text.BLOCK)
        for line in head.splitlines()[:100]:
            with suppress(ValueError, RecursionError):
                if isinstance(record := json.loads(line.decode()), dict):
                    return list(record)
        raise DataError(f"{self._file} has no record to take names from. Write the policy by hand.")

    def batches(self, places: Sequence[int], lines: bool) -> Iterator[pa.Table]:
        text.refuse_shared_state(self._file, self._encoding)
        line, carried = 1, b"\n"
        for more in chain(text.blocks(self._file, self._encoding, text.BLOCK), [None]):
            block = Block(carried + (more or b""), _NO_QUOTES)
            if block.starts_with_record_over(LONGEST_RECORD):
                raise DataError(
                    f"(private) Line {line} of {self._file} is over {LONGEST_RECORD >> 20} MB "
                    "long. Shorten it."
                )
            end = len(block.text) if more is None else block.last_break()
            breaks = block.breaks(end)
            offsets = pa.py_buffer(np.append(breaks, end).astype(np.int32))
            records = pa.Array.from_buffers(
                pa.string(), len(breaks), [None, offsets, pa.py_buffer(block.text)]
            )
            records = pc.utf8_trim(records, " \t\r\n\ufeff")
            numbers = [pa.array(np.arange(len(breaks)) + line, pa.int64())] * lines
            yield unnamed([records, *numbers]).filter(pc.not_equal(records, ""))
            line, carried = line + len(breaks), block.text[end:]


def fields(rows: str, names: Sequence[str]) -> str:
    """SQL that adds `broken`, and each name's text as j0, j1, ..., to rows with a record in s0.

    m0, m1, ... are true where the value was no string.
    """
    pointers = ", ".join(_pointer(literal(name)) for name in names)
    found = f"CASE WHEN NOT broken THEN json_extract(s0, [{pointers}]) END" if names else "NULL"
    values = "".join(
        f", CASE WHEN NOT broken THEN COALESCE(found[{at + 1}], {_nearly(name)}) END AS v{at}"
        for at, name in enumerate(names)
    )
    cells = "".join(
        f", NULLIF(v{at} ->> '$', '') AS j{at}, NOT starts_with(v{at}, '\"') AS m{at}"
        for at in range(len(names))
    )
    checked = f"SELECT *, NOT (starts_with(s0, '{{') AND json_valid(s0)) AS broken FROM ({rows})"
    parsed = f"SELECT *, {found} AS found FROM ({checked})"
    return f"SELECT *{cells} FROM (SELECT *{values} FROM ({parsed}))"


def _pointer(key: str) -> str:
    return f"'/' || replace(replace({key}, '~', '~0'), '/', '~1')"


def _nearly(name: str) -> str:
    """The value under the record's first key that spells `name` in another way."""

    def plain(key: str) -> str:
        return f"regexp_replace(lower(nfc_normalize({key})), '{IGNORED_IN_NAMES}', '', 'g')"

    key = f"list_filter(json_keys(s0), lambda k: {plain('k')} = {plain(literal(name))})[1]"
    return f"TRY(json_extract(s0, {_pointer(key)}))"
