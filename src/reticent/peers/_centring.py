"""One private round that centres and scales rows with too many columns to whiten."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reticent.peers import _totals
from reticent.peers._histograms import BUCKETS, Histogram
from reticent.peers._records import Records
from reticent.peers._sums import Block, Measured
from reticent.peers._vectors import Floats, Whole, dots, polar

_LENGTHS = Histogram(2.0**4, 1)
_KEPT = 0.3  # of a centred row's length, along the mean, which serves as an intercept
_LEAST_SPREAD = 0.03


@dataclass(frozen=True, eq=False)
class Centring:
    """A symmetric linear map, so it takes rows one way and weights back the other."""

    direction: Floats
    shrink: float = 0
    scale: float = 1

    def __call__(self, rows: Floats) -> Floats:
        with np.errstate(all="ignore"):
            along = dots(rows, self.direction[None]) * self.shrink
            return (rows - along[:, None] * self.direction) * self.scale


def blocks(terms: int, whole: int) -> dict[str, Block]:
    """With a twelfth as much of the budget as `whole`."""
    return {"mean": Block(terms + 1, whole // 15), "lengths": Block(BUCKETS, whole // 60)}


def measure(records: Records, units: Mapping[str, Whole]) -> dict[str, Whole]:
    directions, lengths = polar(records.features)
    means = records.by_person(directions) / records.rows_each[:, None]
    counted = np.c_[means * math.sqrt(0.75), np.full(len(means), 0.5)]
    buckets = _LENGTHS.buckets(records.most_by_person(lengths))[:, None]
    return {
        "mean": _totals.vector_totals(records, counted, units["mean"]),
        "lengths": _totals.bucket_totals(records, buckets, BUCKETS, units["lengths"]),
    }


def read(measured: Mapping[str, Measured]) -> Centring:
    """Rows are left as they are as far as the noise hides them."""
    total, noise = measured["mean"].values[:-1], measured["mean"].noise
    lengths = _LENGTHS.read(measured["lengths"].values, measured["lengths"].noise)
    scale = 1 / lengths.quantile(0.5) if lengths else 1
    seen, blur = float(total @ total), len(total) * noise**2
    people = 2 * float(measured["mean"].values[-1])
    if seen < 2 * blur or people < 10 * noise:
        return Centring(np.zeros(len(total)), 0, scale)
    # The part of a row's squared length that lies along the noisy mean.
    along = min((seen - blur) ** 2 / seen / 0.75 / people**2, 1)
    spread = max(math.sqrt(1 - along), _LEAST_SPREAD, math.sqrt(4 * noise / people))
    shrink = max(1 - _KEPT * spread / math.sqrt(along), 0)
    return Centring(total / math.sqrt(seen), shrink, scale / min(spread, 1))
