"""Telling one version of a file from the next, without reading it."""

import time
from pathlib import Path

from reticent._errors import DataError

Version = tuple[int, int, int, int, int]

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
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def changed(source: object) -> DataError:
    return DataError(f"{source} changed while it was read. Ask again once it is written.")
