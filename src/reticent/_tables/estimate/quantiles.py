"""From the ticks that were picked to a quantile and its 95% interval."""

import numpy as np
from numpy.typing import NDArray

from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.estimate.estimates import Interval
from reticent._tables.plan.measures import Measure
from reticent._tables.relation.query import Aggregate


def quantile(
    aggregate: Aggregate, measure: Measure, picks: NDArray[np.int64], totals: Restored
) -> Interval:
    assert measure.candidates is not None
    grid, fractions = measure.candidates.grid, measure.candidates.fractions
    assert grid is not None
    ticks = picks[fractions.index(aggregate.fraction)].astype(float)
    if not (aggregate.whole and grid.fineness == 1):  # a value was rounded to its tick
        ticks += np.array([[0], [-0.5], [0.5]])
    values = (ticks + round(grid.origin * grid.fineness)) / grid.fineness
    values[1:] = np.where(np.isinf(totals.spread.unseen), [[-np.inf], [np.inf]], values[1:])
    value, low, high = np.clip(values, grid.low, grid.high)
    return value, low, high
