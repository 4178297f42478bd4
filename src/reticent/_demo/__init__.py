"""The bundled tables and their policies."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from reticent._errors import QueryError

_TABLE = "rand_hie.csv"


def write(folder: Path) -> Path:
    """Copy the real table and its policy into `folder`. Returns the policy."""
    return _write(folder, "rand_hie", _bundled(_TABLE))


def write_survey(folder: Path) -> Path:
    """The same, for the simulated survey."""
    from reticent._demo.survey import survey_csv

    return _write(folder, "survey", survey_csv())


def _bundled(name: str) -> bytes:
    return files(__name__).joinpath(name).read_bytes()


def _write(folder: Path, name: str, rows: bytes) -> Path:
    """Overwrites nothing."""
    policy, table, ledger = (folder / f"{name}.{kind}" for kind in ("toml", "csv", "ledger"))
    try:
        for path in policy, table, ledger:
            if path.exists():
                raise QueryError(f"{path} exists already. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        policy.write_bytes(_bundled(policy.name))
        table.write_bytes(rows)
    except OSError as error:
        raise QueryError(f"{folder} cannot be written: {error.strerror}. Choose another.") from None
    return policy


def in_memory(policy: Path) -> dict[str, Any]:
    """The written policy, with a ledger that leaves nothing behind."""
    settings = tomllib.loads(policy.read_text(encoding="utf-8"))
    return settings | {"source": policy.with_name(_TABLE), "ledger": ":memory:"}
