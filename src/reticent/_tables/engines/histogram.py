"""What an engine gives for a quantile or a mode."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reticent._noise import Integers


@dataclass(frozen=True)
class Histogram:
    """The mass of rows on each candidate of each group, where there is any, in rising order."""

    cells: NDArray[np.int64]
    candidates: NDArray[np.int64]
    masses: Integers
