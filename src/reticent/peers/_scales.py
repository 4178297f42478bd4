"""How large each column is: from declared bounds or, for bare arrays, from one private round."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reticent.peers import _totals
from reticent.peers._histograms import BUCKETS, Histogram
from reticent.peers._records import Records
from reticent.peers._sums import Measured
from reticent.peers._vectors import Floats, Whole

TIE_BUCKETS = 8
_MAGNITUDES = Histogram(2.0**9, 2)  # from 1e-14 to 1e14, with 1 in the middle of a bucket
_ZERO = 1e-13
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MOSTLY, _HIGH = 0.7, 0.85


@dataclass(frozen=True, eq=False)
class Scales:
    """These bear on accuracy alone."""

    columns: Floats
    """About the largest size of each column."""
    indicators: Floats
    """1 for a column that may have one value for nearly everyone, but is not the intercept."""
    target: float = 1


def measure(records: Records, units: Mapping[str, Whole]) -> dict[str, Whole]:
    """A histogram of each column's sizes, and one of a hash of its values, which shows ties."""
    values = np.c_[records.features, records.targets]
    magnitudes = _MAGNITUDES.buckets(records.most_by_person(np.abs(values)))
    bits = np.ascontiguousarray(records.most_by_person(records.features) + 0.0).view(np.uint64)
    hashes = ((bits ^ (bits >> np.uint64(32))) * _MIXER >> np.uint64(61)).astype(np.intp)
    return {
        "magnitudes": _totals.bucket_totals(records, magnitudes, BUCKETS, units["magnitudes"]),
        "ties": _totals.bucket_totals(records, hashes, TIE_BUCKETS, units["ties"]),
    }


def read(measured: Mapping[str, Measured]) -> Scales:
    """A column that the noise hides is taken to be like the others."""
    counts = measured["magnitudes"].values.reshape(-1, BUCKETS)
    root = math.sqrt(len(counts))
    shown = [_MAGNITUDES.read(row * root, measured["magnitudes"].noise * root) for row in counts]
    ties = measured["ties"].values.reshape(-1, TIE_BUCKETS)
    fullest = ties.max(axis=1)
    tied = fullest > _MOSTLY * ties.sum(axis=1).mean()
    sizes = np.array(
        [
            0.0 if each is None else each.highest if rare else each.quantile(_HIGH)
            for each, rare in zip(shown, [*tied, True], strict=True)
        ]
    )
    sizes[sizes < _ZERO] = np.nan
    columns, target = sizes[:-1], sizes[-1]
    usual = float(np.nanmin([*columns[tied], 1]))
    constant = np.where(tied & (counts[:-1].argmax(axis=1) > 0), fullest, -np.inf)
    if np.isfinite(constant.max()):
        tied[np.argmax(constant)] = False
    return Scales(np.nan_to_num(columns, nan=usual), tied * 1.0, float(target) if target > 0 else 1)
