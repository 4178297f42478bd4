"""A measure's totals over several groups at once, for ROLLUP. All of it is post-processing."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.estimate.draws import hidden_share
from reticent.personal._planner import Floats


def added_up(totals: Restored, parents: NDArray[np.intp], power: int) -> Restored:
    """`parents` has the subtotal that each group is in, counted from 0, or -1 for none."""

    def summed(values: Any) -> Floats:
        return np.bincount(parents + 1, np.broadcast_to(values, parents.shape))[1:].astype(float)

    sizes, model = summed(1.0), totals.error_model

    def errors(deviation: Any, unseen: Any) -> Floats:
        hidden, apart = summed(unseen), np.sqrt(summed(np.square(unseen)))
        together = np.minimum(hidden, hidden_share(len(parents)) * hidden + apart)
        return np.array([np.sqrt(summed(np.square(deviation))), together])

    deviation, unseen = errors(model.deviation, model.unseen)
    # An L2 bound lets a person count for more rows over several groups than in one.
    spread_out = sizes ** (1 - 1 / power)
    model = replace(
        model,
        deviation=deviation,
        unseen=unseen,
        weighting=np.max(model.weighting) * spread_out,
        rows_each=np.max(model.rows_each) * spread_out,
        by_total={total: errors(*each) for total, each in model.by_total.items()},
    )
    scaled, whole = (
        {name: summed(total) for name, total in each.items()}
        for each in (totals.scaled, totals.whole)
    )
    return replace(totals, scaled=scaled, whole=whole, error_model=model)
