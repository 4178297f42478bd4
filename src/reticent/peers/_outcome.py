"""What a run found, in the solver's own units, as a ledger stores it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from reticent.peers._vectors import Floats


@dataclass(frozen=True, eq=False)
class Outcome:
    """All of it is made from noisy messages, so all of it is safe to publish."""

    estimate: Floats
    gaps: Floats | None = None
    """By round, a site's mean squared distance from its neighbours, where sites can differ."""
    path: Floats | None = None
    """The estimate after each round, where they cannot."""
    settled: bool | None = None
    """Whether the last steps were no longer than noise and sampling explain. None if unknown."""
    covariance: Floats | None = None
    """Of sampling and privacy noise together."""
    unseen: Floats | None = None
    """The part of that along directions in which the rows were not seen to vary."""
    unbounded: Floats | None = None
    """1 or -1 where the rows set a coefficient no limit above or below, and otherwise 0."""

    def stored(self) -> dict[str, Any]:
        parts = vars(self).items()
        return {name: np.asarray(value).tolist() for name, value in parts if value is not None}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Outcome":
        parts: dict[str, Any] = {
            name: np.array(value) if isinstance(value, list) else value
            for name, value in stored.items()
        }
        return cls(**parts)
