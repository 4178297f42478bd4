"""The one rule for which numbers are too uncertain to take at face value."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

_NARROW_TOTAL = 10  # a count that is known to within five says much, even if it is zero


def too_uncertain(
    value: Numbers, low: Numbers, high: Numbers, possible: tuple[float, float] | None
) -> NDArray[np.bool_]:
    """Whether each interval is wider than its number, or than half of the `possible` range.

    Near zero every interval is wider than its number, so a narrow one is let off. An open interval
    is wider than anything.
    """
    width = high - low
    if possible is None:
        # A column that surely goes far below zero is signed, and zero is just a point on its scale.
        narrow = max(_NARROW_TOTAL, -high.min(initial=0) / 10)
        return width > np.maximum(np.abs(value), narrow)
    span = possible[1] - possible[0]
    return width > np.clip(np.abs(value), span / 10, span / 2)
