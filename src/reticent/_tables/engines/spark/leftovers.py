"""The private folders of processes that were killed, which the next one removes.

A process lists its folders in a file of the user's, beside a lock that it holds while it lives.
"""

import atexit
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from reticent._files import own_folder


def note(address: str) -> None:
    """Call this before rows are written to the folder."""
    with suppress(OSError, RuntimeError), _own_list(os.getpid()).open("a") as listed:
        print(address.encode(errors="surrogateescape").hex(), file=listed)


def clear(remove: Callable[[str], bool]) -> None:
    """`remove` says whether it could. A folder that is out of reach now is tried next time."""
    from filelock import FileLock

    with suppress(OSError, RuntimeError):  # there is no home folder
        for listed in set(_folder().glob("*.folders")) - {_own_list(os.getpid())}:
            with suppress(OSError, ValueError), FileLock(f"{listed}.lock", blocking=False):
                addresses = map(bytes.fromhex, set(listed.read_text().split()))
                if all([remove(each.decode(errors="surrogateescape")) for each in addresses]):  # noqa: C419
                    _forget(listed)


def _folder() -> Path:
    return own_folder(make=True) / "spark"


@cache
def _own_list(process: int) -> Path:
    from filelock import FileLock

    _folder().mkdir(exist_ok=True)
    listed = _folder() / f"{process}-{os.urandom(8).hex()}.folders"
    lock = FileLock(f"{listed}.lock", thread_local=False)
    lock.acquire()
    atexit.register(lock.release)  # which also keeps it from being collected
    return listed


def _forget(listed: Path) -> None:
    listed.unlink()
    Path(f"{listed}.lock").unlink(missing_ok=True)
