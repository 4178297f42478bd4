"""Reading a file without disturbing the locks that the caller has on it.

POSIX drops all of a process's locks on a file when the process closes any descriptor of it. Another
process could then write beneath the caller, and committed rows would be lost.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from reticent._errors import DataError, ReticentError
from reticent._sources.connection import NO_ROOM

_Item = TypeVar("_Item")


def is_open_here(file: Path) -> bool:
    """Whether this process has the file open, under any name. Windows has no such locks."""
    if os.name == "nt":
        return False
    own = file.stat()
    for descriptor in Path("/dev/fd").iterdir():
        with suppress(OSError):  # it has been closed since
            if os.path.samestat(own, os.fstat(int(descriptor.name))):
                return True
    return False


def in_child(produce: Callable[..., Iterator[_Item]], file: Path, *more: object) -> Iterator[_Item]:
    """What `produce(file, *more)` gives in a new process. It comes by pipe, never by disk."""
    with subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a traceback could quote a row
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    ) as child:
        pipes: Any = child
        try:
            with pipes.stdin:
                pickle.dump((produce, file, *more), pipes.stdin)
            while (item := pickle.load(pipes.stdout)) is not None:
                if isinstance(item, ReticentError):
                    raise item
                yield item
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            raise DataError(
                f"{file} cannot be read: the process that was reading it stopped. Close your own "
                "connections to it, and try again."
            ) from None
        finally:
            child.kill()


def _serve() -> None:
    produce, *arguments = pickle.load(sys.stdin.buffer)
    last = None
    with sys.stdout.buffer as pipe:
        try:
            for item in produce(*arguments):
                pickle.dump(item, pipe, pickle.HIGHEST_PROTOCOL)
        except ReticentError as error:
            last = error
        except MemoryError:
            last = DataError(NO_ROOM)
        pickle.dump(last, pipe)
