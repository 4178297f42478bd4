"""Which columns of a Stata, SPSS or SAS file are read as their value labels, and which as ids."""

from collections.abc import Mapping
from dataclasses import replace

from reticent._policy.model import Column, Joinable
from reticent._sources import ReadOptions
from reticent._sources.headers import name_key


def with_labels(
    reading: ReadOptions, columns: Mapping[str, Column], person: str | None, tier: str | None = None
) -> ReadOptions:
    """Those declared as text, and the tier unless it is declared as something else.

    Never the person: two people may share a label, and editing one must not reset a balance.
    """
    texts = [name for name, column in columns.items() if column.type == "text"]
    texts += [tier] if tier is not None and tier not in columns else []
    own = person and name_key(person)
    return replace(reading, labelled=tuple(name for name in texts if name_key(name) != own))


def with_keys(reading: ReadOptions, table: str, tables: Mapping[str, Joinable]) -> ReadOptions:
    """A table's foreign key and keys are ids, and so never labels, which two rows may share."""
    own = tables[table].through if table in tables else None
    keys = [*(own.columns if own else ())]
    for link in (each.through for each in tables.values()):
        keys += link.key if link and link.table == table else ()
    ids = set(map(name_key, keys))
    return replace(
        reading,
        keys=tuple(dict.fromkeys(keys)),
        names=tuple(dict.fromkeys([*reading.names, *keys])),
        labelled=tuple(name for name in reading.labelled if name_key(name) not in ids),
    )
