"""Telling one version of a file from the next, without reading it."""

import time
from pathlib import Path
from typing import NamedTuple

from reticent._errors import DataError


class Version(NamedTuple):
    identity: tuple[int, int]
    size: int
    written: int
    changed: int
    links: int

    def has_bytes_of(self, later: "Version") -> bool:
        """Whether the bytes are the same. A backup's hard link moves `changed` too."""
        return self == later or (self[:3] == later[:3] and self.links != later.links)


_SECOND = 10**9
_TICK = 15 * 10**6  # the system's clock for files moves in steps of up to 10 ms


def version_of(file: Path) -> Version:
    """Whatever writes to the file or replaces it after this returns gives it another version.

    No program can set the time of the last change. A second change within one step of the clock
    would not move it, so a file that is that new is waited for.
    """
    status = file.stat()
    step = _TICK if status.st_ctime_ns % _SECOND else 2 * _SECOND  # some disks keep no fractions
    if 0 <= (age := time.time_ns() - status.st_ctime_ns) < step:
        time.sleep((step - age) / _SECOND)
    times = status.st_mtime_ns, status.st_ctime_ns
    return Version((status.st_dev, status.st_ino), status.st_size, *times, status.st_nlink)


def changed(source: object) -> DataError:
    return DataError(f"{source} changed while it was read. Ask again once it is written.")
