"""Files that appear whole or not at all."""

import errno
import glob
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NO_LINKS = {errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}


@contextmanager
def drafted(path: Path, *, replace: bool, private: bool = True) -> Iterator[Path]:
    """Yield an empty draft beside `path`, and put it in place if the block succeeds.

    Without `replace`, an existing file is kept and `FileExistsError` is raised, even in a race.
    A `private` file is readable by its owner alone, except on Windows, where it gets the rights of
    its folder.
    """
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}.draft")
    draft.touch(0o600 if private else 0o666, exist_ok=False)
    try:
        yield draft
        _sync(draft, os.O_RDWR)
        (os.replace if replace else _place_new)(draft, path)
        if os.name == "posix":
            _sync(path.parent, os.O_RDONLY)
    finally:
        draft.unlink(missing_ok=True)


def _place_new(draft: Path, path: Path) -> None:
    if sys.platform == "win32":
        draft.rename(path)  # which never replaces a file there
        return
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        import fcntl

        # A disk with no hard links, such as exFAT. All who write there take turns.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if os.path.lexists(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
            draft.rename(path)
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)  # closing is not enough if a fork holds a copy
            os.close(folder)


def own_folder(*, make: bool = False) -> Path:
    """The user's, and theirs alone. RuntimeError if they have no home."""
    import platformdirs

    folder = platformdirs.user_state_path("reticent", appauthor=False)
    if not folder.is_absolute():
        raise RuntimeError("there is no home folder")
    if make:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def discard_drafts(path: Path) -> None:
    """Remove the drafts of `path` that killed processes left. Nobody else may be writing it."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.*.draft"):
        draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Put on disk the files that another program wrote to a new folder, and the folder itself."""
    for file in folder.iterdir():
        _sync(file, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    for each in (folder, folder.parent, folder.parent.parent) if os.name == "posix" else ():
        _sync(each, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    handle = os.open(path, flags)
    try:
        os.fsync(handle)
        if sys.platform == "darwin":  # whose fsync stops at the drive's own cache
            import fcntl

            with suppress(OSError):  # a network disk offers no more than fsync
                fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
    finally:
        os.close(handle)
