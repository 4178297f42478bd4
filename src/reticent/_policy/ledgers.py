"""A policy's ledger: opening it, and what its custodian can say about it outright."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from reticent._errors import DataError, PolicyError
from reticent._ledger import Ledger, placing, recovery
from reticent._ledger.coverage import Coverage, Data, on_server
from reticent._ledger.store import is_database
from reticent._policy.model import Policy, location, policy_terms
from reticent._policy.reading import read_policy
from reticent._sources import FileSource, ReadOptions
from reticent._sources.formats import part_chosen
from reticent._sources.headers import name_key
from reticent._sources.postgres import Identifier, check_policy_path

Named = str | os.PathLike[str] | Mapping[str, Any]


def open_ledger(policy: Policy) -> Ledger:
    return Ledger(policy.ledger, policy_terms(policy), _coverage(policy))


def recover(policy: Named) -> int | None:
    """Give a deleted, restored or copied ledger the charges that it is known to lack.

    `policy` is a policy, or the path of a ledger. Nothing is handed back, and lost answers stay
    lost. Returns the number of charges added, or None if the ledger was up to date.
    """
    return recovery.recover(_located(policy)[0])


def move_ledger(policy: Named, old: str | os.PathLike[str]) -> None:
    """Move the ledger at `old`, with its balances, to where `policy` looks for it.

    `policy` is a policy, or the ledger's new path. No release may be running.
    """
    path, read = _located(policy)
    placing.move(Path(old).resolve(), path, Coverage() if read is None else _coverage(read))


def new_budget(policy: Named) -> None:
    """Declare that a ledger's budget is its own, whatever other ledgers have spent.

    `policy` is a policy, or the path of a ledger. A missing ledger starts from nothing, and one
    that exists keeps what it holds. Anyone who is under another ledger too then has two budgets.
    """
    path, read = _located(policy)
    placing.declare_new(path)
    if read is not None:
        open_ledger(read)
        placing.record(path, _coverage(read))


def is_ledger(file: Path) -> bool:
    """Whether a path that could be either names a ledger, and not a policy."""
    check_policy_path(file)
    if file.suffix == ".ledger" or is_database(file):
        return True
    return file.suffix != ".toml" and not os.path.lexists(file)


def _located(named: Named) -> tuple[Path, Policy | None]:
    if isinstance(named, str | os.PathLike) and is_ledger(Path(named)):
        return Path(named).resolve(), None
    policy = read_policy(named)
    if not isinstance(policy.ledger, Path):
        raise PolicyError('The ledger is ":memory:", which starts afresh each time. Name a file.')
    return policy.ledger.resolve(), policy


def _coverage(policy: Policy) -> Coverage:
    """Its private sources, even where a frame stands in for one. With none, the policy itself."""
    joined = [(table.source, table.reading) for table in policy.tables.values() if not table.public]
    private = [(policy.source, policy.reading), *joined]
    data = [_data(policy.folder, source, reading) for source, reading in private if source]
    if policy.source is None and policy.file is not None:
        with suppress(OSError):
            data.append(Data(policy.file, likeness=policy.file.read_text("latin-1")))
    return Coverage(data, policy.file)


def _data(folder: Path, source: str, reading: ReadOptions) -> Data:
    if at := location(source, reading):  # whatever the role or the folder
        schema, _, table = at.table.rpartition(".")
        server = Identifier(source, str(reading.table))
        return Data(on_server(at.server, at.database, table), schema, server=server)
    path = Path(os.path.realpath(folder / source))
    part = name_key(part_chosen(path, reading) or "")
    return Data(path, part, partial(_files, FileSource(folder, source)))


def _files(source: FileSource) -> list[Path]:
    with suppress(DataError):  # a source that cannot be listed cannot be read either
        return source.files()
    return []
