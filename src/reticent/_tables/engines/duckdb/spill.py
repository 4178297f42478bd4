"""Arrow batches that are kept in memory while there is room, and then in a private file."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import IO

import pyarrow as pa

from reticent._errors import DataError
from reticent._sources.connection import NO_ROOM

Sections = Callable[[int, int], list[pa.RecordBatch]]
"""Gives a kept batch's rows, from the start of one section to the start of another."""


class SpillBuffer:
    """The file has no name, so not even a killed process leaves it behind."""

    def __init__(self, room: int, folder: str) -> None:
        self._room, self._used, self._folder = room, 0, folder
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def keep(self, batch: pa.RecordBatch, starts: Sequence[int]) -> Sections:
        """`starts` has the first row of each section, and then the number of rows."""

        def between(start: int, end: int) -> pa.RecordBatch:
            return batch.slice(start, end - start)

        with self._lock:
            if self._used + batch.nbytes <= self._room:
                self._used += batch.nbytes
                return lambda first, stop: [between(starts[first], starts[stop])]
        messages = [between(*ends).serialize() for ends in pairwise(starts)]
        with self._opened() as file:
            offsets = list(accumulate(map(len, messages), initial=file.seek(0, os.SEEK_END)))
            file.writelines(messages)
        return partial(self._read, batch.schema, offsets)

    def clear(self) -> None:
        """What was kept may not be asked for again."""
        file, self._file, self._used = self._file, None, 0
        if file:
            with suppress(OSError):  # on a full disk, it fails to write what is no longer wanted
                file.close()

    def _read(
        self, schema: pa.Schema, offsets: Sequence[int], first: int, stop: int
    ) -> list[pa.RecordBatch]:
        with self._opened() as file:  # not mapped: those pages would count as our memory
            file.seek(offsets[first])
            messages = [
                file.read(end - start) for start, end in pairwise(offsets[first : stop + 1])
            ]
        return [pa.ipc.read_record_batch(pa.py_buffer(message), schema) for message in messages]

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self._lock:
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                yield self._file
        except OSError:
            raise DataError(NO_ROOM) from None
