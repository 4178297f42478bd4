"""What a synthetic release keeps in the ledger: noisy marginals, and all it takes to draw rows.

Everything here is safe to publish. docs/guides/synthetic.md describes the format.
"""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from reticent._errors import PolicyError
from reticent._synth.domains import Domain
from reticent._tables.release.published import from_bytes
from reticent.personal._planner import Floats

VERSION = 1


class Column(Struct, frozen=True):
    """Its codes are cut into pieces, with NULL as the last. The model knows only bins of pieces."""

    domain: Domain
    starts: list[int]
    """The first code of each piece. That of NULL is one past the domain's last."""
    rows: list[float]
    """The estimate in each piece, which is never negative."""
    bins: list[int]
    """For each piece."""
    hidden_nulls: tuple[float, float] = (0.0, 0.0)
    """If NULL has no bin of its own, its noisy count and that count's variance."""

    @property
    def size(self) -> int:
        return max(self.bins) + 1

    @property
    def shares(self) -> Floats:
        """Of each bin. A little is left for those that looked empty, which others may correct."""
        rows = np.bincount(self.bins, self.rows)
        return np.asarray(0.999 * rows / rows.sum() + 0.001 / len(rows))


class Marginal(Struct, frozen=True):
    """Noisy counts of rows, or of their survey weights."""

    columns: tuple[int, ...]
    groups: tuple[tuple[int, ...], ...]
    """For each of its columns, the group that each bin was counted in."""
    values: list[float]
    """For each combination of groups, with the last column running fastest."""
    variances: list[float]
    """Of the noise: one for all the values, or one for each."""


class Conditions(Struct, frozen=True):
    """The policy's `impossible`, with enough to read it whatever the policy says later."""

    table: str
    types: dict[str, str]
    impossible: list[str]


class Measurements(Struct, frozen=True):
    version: int
    columns: list[Column]
    conditions: Conditions
    marginals: list[Marginal]
    sample_size: float | None
    """If the marginals count survey weights, the noisy number of rows."""
    restored: float
    """How many times more the marginals would count, but for the row limit."""
    rows: int | None
    """How many were asked for."""
    seed: int
    """For drawing rows from the model. No noise comes from it."""


def to_table(measurements: Measurements) -> pa.Table:
    return pa.table({"marginals": pa.array([msgspec.json.encode(measurements)], pa.large_binary())})


def from_body(body: bytes, id: str) -> Measurements:
    try:
        return from_json(msgspec.json.decode(from_bytes(body)[0]["marginals"][0].as_py()), id)
    except (pa.ArrowException, OSError, LookupError, msgspec.DecodeError):
        raise _damaged(id) from None


def from_json(plain: dict[str, Any], id: str) -> Measurements:
    if plain["version"] != VERSION:
        raise PolicyError(
            f"The marginals of {id!r} have format {plain['version']!r}, and this Reticent reads "
            f"format {VERSION}. Upgrade Reticent."
        )
    try:
        return msgspec.convert(plain, Measurements)
    except msgspec.ValidationError:
        raise _damaged(id) from None


def _damaged(id: str) -> PolicyError:
    return PolicyError(f"The stored answer {id!r} is damaged. Look in a backup.")
