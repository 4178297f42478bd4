"""Files that appear whole or not at all."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def drafted(path: Path, *, replace: bool, private: bool = True) -> Iterator[Path]:
    """Yield an empty draft beside `path`, and put it in place if the block succeeds.

    Without `replace`, an existing file is kept and `FileExistsError` is raised, even in a race.
    A `private` file is readable by its owner alone.
    """
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}.draft")
    draft.touch(0o600 if private else 0o666, exist_ok=False)
    try:
        yield draft
        _sync(draft, os.O_RDWR)
        (os.replace if replace else os.link)(draft, path)
        if os.name == "posix":
            _sync(path.parent, os.O_RDONLY)
    finally:
        draft.unlink(missing_ok=True)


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
    finally:
        os.close(handle)
