"""The one rule for which numbers are too uncertain to take at face value."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

_NARROW_TOTAL = 10  # a count that is known to within five says much, even if it is zero


def too_uncertain(
    value: Numbers,
    low: Numbers,
    high: Numbers,
    *,
    possible: tuple[float, float] | None,
    total: bool,
    outer: tuple[float, float] | None = None,
) -> NDArray[np.bool_]:
    """Whether each interval is wider than its number, or has an end that is over a quarter of the
    `possible` range away from it.

    Near zero every interval is wider than its number, so a narrow one is let off. An open interval
    is wider than anything. `total` says whether the numbers are counts or sums. An `outer` range
    may be wider than what is possible, so it lets nothing off.
    """
    width: Numbers = high - low
    # Not half the width: a MIN that fell back to the median stands at one end of its interval.
    farthest: Numbers = np.fmax(value - low, high - value)
    size: Numbers = np.nan_to_num(np.abs(value))
    if possible is None:
        # Ten is not narrow for a ratio, so it goes by how high its column surely goes.
        narrow = _NARROW_TOTAL if total else min(_NARROW_TOTAL, low.max(initial=0) / 10)
        # A column that surely goes far below zero is signed, and zero is just a point on its scale.
        # Not >, as a rounded mean of nobody can be 100, in 0 to 100.
        wide = (width >= size) & (width > max(narrow, -high.min(initial=0) / 10))
        return wide if outer is None else wide | (farthest > (outer[1] - outer[0]) / 4)
    span = possible[1] - possible[0]
    return (width > np.maximum(size, span / 10)) | (farthest > span / 4)
