"""Which version of each source has passed the check, so that it need not be checked again.

Only a digest is kept, in the user's own folder. Losing it costs one check.
"""

import hashlib
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from reticent._files import own_folder
from reticent._policy import Policy
from reticent._sources import FileSource

_FOLDER = "checked"
_RULES = 2  # raise it when the check, or how cells are read, changes


class Passed(Enum):
    CLEAN = auto()
    WITH_REMARKS = auto()  # warnings, or keys to respell


class Verdict:
    def __init__(self, policy: Policy, table: str, source: FileSource) -> None:
        own = policy.table(table)
        columns = [(name, each.type, each.keys) for name, each in own.columns.items()]
        tiers = (policy.budget.column, policy.budget.limits) if own is policy else None
        keys = policy.keys_of(table), None if isinstance(own, Policy) else own.through
        self._name = _digest(source.address, table)
        self._terms = _RULES, own.person, keys, tiers, columns, source.reading

    def recall(self, version: object) -> Passed | None:
        with suppress(OSError, RuntimeError):
            kept = self._file().read_bytes()
            for each in Passed:
                if kept == _digest(self._terms, version, each).encode():
                    return each
        return None

    def remember(self, version: object, passed: Passed) -> None:
        with suppress(OSError, RuntimeError):  # there is no home folder to write to
            (own_folder(make=True) / _FOLDER).mkdir(exist_ok=True)
            self._file().write_text(_digest(self._terms, version, passed))

    def _file(self) -> Path:
        return own_folder() / _FOLDER / self._name


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
