"""Requests under one id take turns, so that the later ones find the first one's stored answer.

No privacy rests on this: the ledger itself refuses a second charge under an id. Each id locks one
byte of an empty file beside the ledger, which the system unlocks if its process dies.
"""

import errno
import os
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reticent._ledger.ledger import Ledger

_PAUSE = 0.02  # seconds. A blocking lock could report a deadlock between threads that have none


@contextmanager
def id_lock(ledger: Ledger, id: str | None) -> Iterator[None]:
    """Wait until no other thread or process is in such a block for this id. None never waits."""
    if id is None:
        yield
        return
    place = ledger.path.with_name(f".{ledger.path.name}.lock") if ledger.path else ledger
    byte = zlib.crc32(id.encode(errors="replace")) >> 1  # two ids that share one only take turns
    while not _locks.take(place, byte):
        time.sleep(_PAUSE)
    try:
        yield
    finally:
        _locks.release(place, byte)


class _Locks:
    """This process's. POSIX does not tell its threads apart, and drops all its locks on a file when
    it closes any descriptor of it, so a file is opened once and closed with its last lock."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._mutex = threading.Lock()
        self._held: set[tuple[Path | Ledger, int]] = set()
        self._files: dict[Path | Ledger, int] = {}

    def take(self, place: Path | Ledger, byte: int) -> bool:
        with self._mutex:
            if (place, byte) in self._held:
                return False
            with suppress(OSError):  # where no file can be made or locked, go on without
                if isinstance(place, Path) and place not in self._files:
                    self._files[place] = os.open(place, os.O_RDWR | os.O_CREAT, 0o666)
                if place in self._files and not _set_lock(self._files[place], byte, locked=True):
                    self._close_if_unused(place)
                    return False
            self._held.add((place, byte))
            return True

    def release(self, place: Path | Ledger, byte: int) -> None:
        with self._mutex:
            self._held.discard((place, byte))
            if place in self._files:
                with suppress(OSError):
                    _set_lock(self._files[place], byte, locked=False)
                self._close_if_unused(place)

    def _close_if_unused(self, place: Path | Ledger) -> None:
        if all(place != other for other, _ in self._held):
            os.close(self._files.pop(place))


def _set_lock(file: int, byte: int, *, locked: bool) -> bool:
    """False if another process has the lock."""
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(file, byte, os.SEEK_SET)
            msvcrt.locking(file, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
        else:
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)
    except OSError as error:
        if error.errno not in {errno.EACCES, errno.EAGAIN}:
            raise
        return False
    return True


_locks = _Locks()
if hasattr(os, "register_at_fork"):  # a child has none of its parent's locks
    os.register_at_fork(after_in_child=_locks.forget)
