"""Which columns of a Stata, SPSS or SAS file are read as their value labels."""

from collections.abc import Mapping
from dataclasses import replace

from reticent._policy.model import Column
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
