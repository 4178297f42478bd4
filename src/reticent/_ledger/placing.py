"""What a custodian can put at a ledger's path: a ledger from elsewhere, or a new budget."""

import shutil
from pathlib import Path

from reticent._errors import PolicyError
from reticent._ledger.balances import SUFFIXES
from reticent._ledger.coverage import Coverage
from reticent._ledger.guard import Guard, declaration
from reticent._ledger.store import Store

_PARTS = (*SUFFIXES, ".spark", "")
"""The ledger comes last, so that a move which was cut short can be run again."""


def declare_new(path: Path) -> None:
    """The ledger at `path`, from its next use, owes nothing to any other. Nothing is erased."""
    left = [file for suffix in SUFFIXES if (file := Path(f"{path}{suffix}")).exists()]
    if left and not path.exists():
        raise PolicyError(
            f"{' and '.join(map(str, left))} belong to the ledger that was at {path}. Move them "
            "away first."
        )
    try:
        declaration(path).touch()
    except OSError as error:
        raise PolicyError(
            f"The ledger {path} cannot be started: {error.strerror}. Check that its folder exists "
            "and is writable."
        ) from None


def move(old: Path, path: Path, coverage: Coverage) -> None:
    """Move a ledger and its balances to `path`, replacing nothing, and tell the records."""
    if not old.is_file():
        raise PolicyError(f"There is no ledger at {old}. Check the path.")
    with Store(old, None).transaction(write=True):
        pass  # refuses what is no ledger, and uses up any journal that a crash left
    moves = [(Path(f"{old}{part}"), Path(f"{path}{part}")) for part in _PARTS]
    moves = [(source, target) for source, target in moves if source.exists()]
    targets = [Path(f"{path}-journal"), *(target for _, target in moves)]  # SQLite would apply it
    if taken := [target for target in targets if target.exists()]:
        raise PolicyError(f"{taken[-1]} exists already, so nothing was moved. Move it away first.")
    try:
        for source, target in moves:
            shutil.move(source, target)
    except OSError as error:
        raise PolicyError(
            f"{source} cannot be moved to {target}: {error.strerror}. Check that both folders "
            "exist and are writable, and run this again."
        ) from None
    record(path, coverage)


def record(path: Path, coverage: Coverage) -> None:
    """Have the records take in a move or a declaration now, whatever the policy's terms are."""
    store = Store(path, None)
    with store.transaction(write=True) as db, store.reading("its accounts cannot be read"):
        Guard(path, coverage).record(db)
