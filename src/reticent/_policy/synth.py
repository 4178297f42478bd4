"""The [synth] section. Its conditions are SQL, which is read when a table is synthesized."""

from collections.abc import Mapping
from typing import Any

from reticent._errors import PolicyError, suggest
from reticent._policy.columns import read_value
from reticent._policy.model import Column, Synth
from reticent._policy.sections import SynthSection, section
from reticent._sources import Value


def read_synth(raw: object, columns: Mapping[str, Column]) -> Synth:
    synth = section(raw, SynthSection, "[synth]")
    bins = {name: _edges(name, edges, columns) for name, edges in synth.bins.items()}
    return Synth(tuple(synth.impossible), bins)


def _edges(name: str, given: list[Any], columns: Mapping[str, Column]) -> tuple[Value, ...]:
    if name not in columns:
        raise PolicyError(
            f"In [synth], `bins` has {name!r}, which is not under [columns]. "
            f"{suggest(name, columns)}"
        )
    column = columns[name]
    if column.keys or column.type in {"text", "boolean"}:
        raise PolicyError(
            f"In [synth], `bins` has {name!r}, whose keys are its bins already. Remove it."
        )
    edges: list[Any] = [read_value(edge, column.type, f"bins.{name} of [synth]") for edge in given]
    if edges != sorted(set(edges)):
        raise PolicyError(f"In [synth], the bins of {name!r} must rise. List each edge once.")
    return tuple(edges)
