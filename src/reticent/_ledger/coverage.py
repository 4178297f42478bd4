"""Which data a ledger accounts for, told by names and file identities. No row is read."""

import ctypes
import hashlib
import os
import struct
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

if TYPE_CHECKING:
    from reticent._sources.postgres.identities import Identified

# Linux's statx(2), whose layout is the same on every processor.
_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET = -100, 0x800, 256, 80

LIKENESS = "text-"
"""Begins an identity that is of a policy's text in one folder, and not of a file."""

SERVERS = Path("/postgresql:").absolute()
"""A table on a server has a path below this one, which no file has."""


@dataclass(frozen=True)
class Mark:
    """Two marks are of the same data if their paths or their identities agree."""

    path: Path
    identity: str | None
    part: str
    """The sheet or table within the file, or "" for any."""
    source: str
    """The ledger's name for the file, folder or glob that this is, or is in."""
    told: "Identified | None" = None
    """For an address, what its server says that it leads to."""

    def may_be_at(self, address: Path) -> bool:
        """Whether another address could lead to this table, whatever its host."""
        *above, table = address.relative_to(SERVERS).parts
        if self.told is None or table != self.path.name:
            return False
        # What an address leaves to libpq is missing from its path.
        return len(above) < 2 or above[1] in (self.path.parent.name, _quoted(self.told.database))

    @property
    def shown(self) -> str:
        if not self.path.is_relative_to(SERVERS):
            return str(self.path)
        return f"the table {unquote(self.path.name)}"


@dataclass(frozen=True)
class Data:
    """Private rows, as a policy or a command names them."""

    path: Path
    """A file, a folder or a glob, with its links resolved."""
    part: str = ""
    files: Callable[[], Iterable[Path]] = tuple
    """Lists the files of a folder or a glob."""
    likeness: str | None = None
    """Public text that a copy would share. Only copies in the same folder are told by it."""
    server: "Callable[[], Identified | None]" = lambda: None
    """Asks which table an address leads to."""

    def name(self, ledger: Path) -> str:
        """It stays the same when a folder with both the data and the ledger moves."""
        return relative(self.path, ledger.parent) + (f"#{self.part}" if self.part else "")

    def marks(self, source: str) -> Iterator[Mark]:
        """Its own comes first, before any file is listed or any server is asked."""
        yield Mark(self.path, _identity(self.path), self.part, source)
        for path in dict.fromkeys(file.resolve() for file in self.files()):
            if path != self.path:
                yield Mark(path, _identity(path), self.part, source)
        if self.likeness is not None:
            text = LIKENESS + _digest(self.path.parent, self.likeness)
            yield Mark(self.path, text, self.part, source)
        if told := self.server():
            yield Mark(self.path, None, self.part, source, told)
            # As for a file, the path outlasts a fresh export and the identity a rename.
            for oid, schema, name in told.parts if told.system is not None else ():
                path = on_server(f"#{told.system}", told.database, f"{schema}.{name}")
                yield Mark(path, _digest(told.system, told.database_oid, oid), "", source)


@dataclass(frozen=True)
class Coverage:
    data: Sequence[Data] = ()
    policy: Path | None = None
    """The file that names the data and the ledger, if one does."""


def covering(*files: Path) -> Coverage:
    return Coverage([Data(file.resolve()) for file in files])


def on_server(server: str, database: str, table: str) -> Path:
    return SERVERS.joinpath(*map(_quoted, (server, database, table)))


def _quoted(name: str) -> str:
    return quote(name, safe=":")


def relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        return path.as_posix()


def has_left(path: Path, identities: Collection[str], old: Path | None, new: Path) -> bool:
    """Whether data has given up its path, now that its ledger has gone from `old` to `new`."""
    if path.is_relative_to(SERVERS):
        return False
    if (old and os.path.lexists(old)) or _identity(path) in identities:
        return False  # only the ledger moved, or it was copied
    place = path if any(identities) else path.parent  # a glob is no file
    if not os.path.lexists(place):
        return True
    # Another file has the name. It is a fresh export, unless the data went along with the ledger.
    along = Path(os.path.normpath(new.parent / relative(place, old.parent))) if old else place
    return along != place and os.path.lexists(along)


def _identity(path: Path) -> str | None:
    """Kept by a rename. An inode is reused once its file is deleted, so a time goes with it."""
    with suppress(OSError):
        status = path.stat()
        if not status.st_ino:
            return None
        if born := getattr(status, "st_birthtime", None) or _birth_on_linux(path):
            return _digest(status.st_ino, born)
        # Copies can keep their time of modification, so it tells files apart in one folder only.
        return _digest(status.st_ino, status.st_mtime_ns, path.parent)
    return None


def _birth_on_linux(path: Path) -> tuple[int, int] | None:
    """Python's own `stat` leaves it out."""
    if (statx := _statx()) is None:
        return None
    found = ctypes.create_string_buffer(_STATX_SIZE)
    failed = statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found)
    (given,) = struct.unpack_from("I", found)
    seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
    return (seconds, nanoseconds) if not failed and given & _STATX_BTIME and seconds else None


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None


def _digest(*parts: object) -> str:
    return hashlib.sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()[:32]
