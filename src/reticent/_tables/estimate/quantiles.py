"""From the ticks that were picked to a quantile and its 95% interval."""

from collections.abc import Sequence

import numpy as np

from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.estimate.estimates import Interval
from reticent._tables.plan.measures import Measure
from reticent._tables.relation.query import Aggregate
from reticent.personal._planner import Floats


def quantile(aggregate: Aggregate, measure: Measure, picks: Floats, totals: Restored) -> Interval:
    """`picks` has a tick and two ends in each group, for each of the measure's quantiles."""
    assert measure.candidates is not None
    grid = measure.candidates.grid
    assert grid is not None
    ticks = picks[measure.candidates.quantiles.index(aggregate)].copy()
    if not (aggregate.whole and grid.fineness == 1):  # a value was rounded to its tick
        ticks += np.array([[0], [-0.5], [0.5]])
    values = (ticks + round(grid.origin * grid.fineness)) / grid.fineness
    if aggregate.fraction not in {0, 1}:  # rows that go unseen cannot move an extreme inward
        values[1:] = np.where(
            np.isinf(totals.error_model.unseen), [[-np.inf], [np.inf]], values[1:]
        )
    value, low, high = np.clip(values, grid.low, grid.high)
    return value, low, high


def in_order(quantiles: Sequence[Aggregate], picks: Floats, last: int, *, exact: bool) -> Floats:
    """Each quantile was picked by itself, so they could cross. Intervals only grow to follow.

    In SQL a row can be out of order with a value between rows, so `exact` picks of those stay.
    """
    ticks, low, high = picks.copy().transpose(1, 0, 2)
    least, most = (np.array([each.fraction == end for each in quantiles]) for end in (0, 1))
    inner, apart = ~least & ~most, np.array([exact and each.continuous for each in quantiles])
    for alike in inner & apart, inner & ~apart, ~inner:
        ticks[alike] = np.sort(ticks[alike], axis=0)
    # A quantile may lie beyond the rank that an extreme aims at, and is then the better estimate of
    # it. But one whose interval reaches the bound may lie in empty space, so that one gives way.
    lowest = ticks[inner].min(axis=0, where=low[inner] > 0, initial=last)
    highest = ticks[inner].max(axis=0, where=high[inner] < last, initial=0)
    ticks[least], ticks[most] = np.minimum(ticks[least], lowest), np.maximum(ticks[most], highest)
    ends = ticks[least].max(axis=0, initial=0), ticks[most].min(axis=0, initial=last)
    ticks[inner] = np.clip(ticks[inner], *ends)
    return np.stack([ticks, np.minimum(low, ticks), np.maximum(high, ticks)], axis=1)
