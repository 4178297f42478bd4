"""How well synthetic rows keep what was measured, from the noisy marginals alone."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations

import numpy as np

from reticent._synth.candidates import shares_in
from reticent._synth.fitting import Counts, averaged, total_of
from reticent._synth.model import Bins
from reticent._synth.stored import Measurements
from reticent._tables.plan.receipt import Relationship
from reticent.personal._planner import Floats

# The mean and the deviation of |noise|, in its deviations: the larger of Gaussian and Laplace.
_MEAN, _DEVIATION = math.sqrt(2 / math.pi), math.sqrt(1 / 2)
_REACH = 2.5  # deviations that a sum of those, and the total's error, pass under 2.5% of the time
_LONG = 0.2  # of a column's range


def relationships(measurements: Measurements, bins: Sequence[Bins]) -> list[Relationship]:
    """For each set of columns, at the finest that it was measured. The strongest are first."""
    counts = averaged(measurements.marginals)
    total, deviation = total_of(counts)
    finest = {each.columns: each for each in sorted(counts, key=lambda each: each.values.size)}
    shares = shares_in([(each.columns, each.groups) for each in finest.values()], bins)
    found = [
        _relationship(measurements, _pooled(each, counts), own, total, deviation)
        for each, own in zip(finest.values(), shares, strict=True)
    ]
    return sorted(found, key=lambda each: -each["strength"])


def _pooled(own: Counts, counts: Sequence[Counts]) -> Counts:
    """With all the marginals that add up to the same cells, averaged by precision."""
    values, precisions = [], []
    for each in counts:
        axes = list(zip(each.columns, each.groups, strict=True))
        wanted = list(zip(own.columns, own.groups, strict=True))
        if all(axis in axes for axis in wanted):
            shape = [max(groups) + 1 for groups in each.groups]
            others = tuple(at for at, axis in enumerate(axes) if axis not in wanted)
            values.append(each.values.reshape(shape).sum(others).ravel())
            precisions.append(1 / each.variances.reshape(shape).sum(others).ravel())
    average = np.average(values, axis=0, weights=precisions)
    return Counts(own.columns, own.groups, average, 1 / np.sum(precisions, axis=0))


def _relationship(
    measurements: Measurements, counts: Counts, shares: Floats, total: float, deviation: float
) -> Relationship:
    """The bound is the triangle inequality, so it holds though the model was fitted to the noise.

    No real count is negative, so a negative one is nearer to it as zero. A NULL that has no bin
    was counted under another value, so it is missing from one cell and in excess in another.
    """
    misfit = np.abs(shares * total - np.maximum(counts.values, 0)).sum()
    noise = _MEAN * np.sqrt(counts.variances).sum()
    nulls, unsure = np.sum([measurements.columns[at].hidden_nulls for at in counts.columns], axis=0)
    variance = _DEVIATION**2 * counts.variances.sum() + 4 * unsure
    luck = _REACH * (math.sqrt(variance) + deviation)
    table = shares.reshape([max(groups) + 1 for groups in counts.groups])
    axes = set(range(table.ndim))
    apart = reduce(np.multiply, (table.sum(tuple(axes - {at}), keepdims=True) for at in axes))

    def share(rows: float) -> float:
        return round(min(float(rows) / total / 2, 1), 4)

    return {
        "columns": [measurements.columns[at].domain.name for at in counts.columns],
        "cells": counts.values.size,
        "strength": share(np.abs(table - apart).sum() * total),
        "misfit": share(misfit),
        "noise": share(noise),
        "distance_high": share(misfit + noise + 2 * max(nulls, 0) + luck),
    }


def most_hidden_nulls(measurements: Measurements) -> float:
    """The largest share of any column's rows that may be NULL where the copy has none."""
    hidden = (column.hidden_nulls for column in measurements.columns)
    most = max(nulls + _REACH * math.sqrt(variance) for nulls, variance in hidden)
    return min(most / total_of(averaged(measurements.marginals))[0], 1)


def cut_tails(measurements: Measurements) -> Iterator[str]:
    """The columns of numbers with no rows in a long stretch next to a bound."""
    for column in measurements.columns:
        domain, held = column.domain, np.flatnonzero(column.rows[:-1])
        empty = max(
            column.starts[held[0]] - domain.first, domain.last + 1 - column.starts[held[-1] + 1]
        )
        if domain.is_amount and empty > _LONG * (domain.last + 1 - domain.first):
            yield domain.name


def unmeasured(measurements: Measurements) -> list[list[str]]:
    together = {pair for each in measurements.marginals for pair in combinations(each.columns, 2)}
    named = enumerate(column.domain.name for column in measurements.columns)
    return [[a, b] for (i, a), (j, b) in combinations(named, 2) if (i, j) not in together]
