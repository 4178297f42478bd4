"""What an engine gives for a quantile or a mode."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reticent._noise import Integers
from reticent._tables.engines.amounts import Number
from reticent._tables.plan.frozen import WEIGHT_BITS

MASS_BITS = 10
"""Masses are this much coarser than totals, so that their running sums fit 64 bits."""


@dataclass(frozen=True)
class Histogram:
    """The mass of rows on each candidate of each group, where there is any, in rising order."""

    group_ids: NDArray[np.int64]
    candidates: NDArray[np.int64]
    masses: Integers


def row_mass(factor: Number, mass: Number | None = None) -> Number:
    """What a row puts on its value. Its mass is a full weight, unless it has a survey weight."""
    return factor >> MASS_BITS if mass is None else factor * mass >> WEIGHT_BITS + MASS_BITS
