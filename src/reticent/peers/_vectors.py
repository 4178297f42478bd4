"""Row-by-row vector arithmetic, and the two bounds that every sensitivity here rests on.

A row's result never depends on the other rows, down to the last bit. That keeps one person from
changing how another is rounded, and makes a site alone compute what the simulator does for all.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Whole = NDArray[np.int64]
Words = NDArray[np.uint64]
"""Integers modulo 2^64."""
Indices = NDArray[np.intp]

MOST_DIMENSIONS = 100_000
INSIDE = 1 - 2.0**-30
"""Pulls a result in by far more than floats can push it out, at up to MOST_DIMENSIONS."""


def dots(left: Floats, right: Floats) -> Floats:
    """Each row's dot product, added in a fixed order, which BLAS does not promise."""
    total = np.zeros(len(left))
    for column in range(left.shape[1]):
        total += left[:, column] * right[:, column]
    return total


def products(rows: Floats, matrix: Floats) -> Floats:
    """`rows @ matrix`, added in a fixed order likewise."""
    return np.array([dots(rows, column[None]) for column in matrix.T]).T


def polar(vectors: Floats) -> tuple[Floats, Floats]:
    """Each row's direction and length. A row that is not finite counts as zero.

    No square overflows or underflows, so a direction has norm 1 or 0 whatever the row holds.
    """
    finite = np.where(np.isfinite(vectors).all(axis=1, keepdims=True), vectors, 0.0)
    peak = np.abs(finite).max(axis=1)
    with np.errstate(over="ignore", under="ignore"):
        scaled = finite / np.where(peak > 0, peak, 1)[:, None]
        norm = np.sqrt(dots(scaled, scaled))
        return scaled / np.maximum(norm, 1)[:, None], peak * norm


def within_l2(vectors: Whole, bound: int) -> Whole:
    """Each row scaled toward zero just enough that its exact L2 norm is at most `bound`."""
    floats = vectors.astype(np.float64)
    return _scaled(floats, np.sqrt(dots(floats, floats)), bound * INSIDE)


def within_l1(vectors: Whole, bound: int) -> Whole:
    """Each row, scaled toward zero if its exact L1 norm, assumed below 2^63, exceeds `bound`."""
    norms = np.abs(vectors).sum(axis=1)
    shrunk = _scaled(vectors.astype(np.float64), norms.astype(np.float64), bound * INSIDE)
    return np.where((norms > bound)[:, None], shrunk, vectors)


def _scaled(vectors: Floats, norms: Floats, bound: float) -> Whole:
    factors = np.minimum(1, bound / np.maximum(norms, 1))
    return (vectors * factors[:, None]).astype(np.int64)  # the cast rounds toward zero


def run_totals(values: NDArray[Any], counts: Indices) -> NDArray[Any]:
    """The totals of consecutive runs of rows, of the given lengths. An empty run gives zeros."""
    totals = np.zeros((len(counts), *values.shape[1:]), dtype=values.dtype)
    if len(values):
        starts = np.cumsum(counts) - counts
        totals[counts > 0] = np.add.reduceat(values, starts[counts > 0], axis=0)
    return totals
