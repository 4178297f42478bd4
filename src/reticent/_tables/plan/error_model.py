"""How far a measure's noisy totals may be from the true ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from reticent._tables.plan.measures import Total
from reticent.personal._planner import Floats


@dataclass(frozen=True)
class ErrorModel:
    """The error in one measure, with totals counted in its units. An array has a value a group.

    A unit is called a row here, though with survey weights a row is many.
    """

    deviation: Any
    """The standard deviation of the noise on each total."""
    critical_value: float
    """How many standard deviations a 95% margin spans."""
    weighting: Any
    """Over the weighted row count, the variance that unequal weights add to a mean of range 1."""
    rate: float = 1.0
    """The part of the people who are sampled."""
    rows_each: Any = 1.0
    """The most rows that a person counts for in one group."""
    unseen: Any = 0.0
    """The most rows that each total may lack, beyond its noise. It may be infinite."""
    by_total: Mapping[Total, Floats] = field(default_factory=dict)
    """Where the totals differ, each one's deviation and unseen rows. Those above are the most."""

    def among(self, groups: slice) -> "ErrorModel":
        sliced = {name: each[groups] for name, each in vars(self).items() if np.ndim(each)}
        by_total = {total: each[:, groups] for total, each in self.by_total.items()}
        return replace(self, **sliced, by_total=by_total)

    def of(self, total: Total) -> Any:
        return self.by_total.get(total, (self.deviation, self.unseen))

    @property
    def sampling_variance(self) -> Any:
        """Over the sampled rows, the most variance that sampling adds to their number."""
        return (1 - self.rate) * self.rows_each

    @property
    def chance(self) -> Any:
        """Like `weighting`, with sampling too."""
        return self.weighting + self.sampling_variance / 4
