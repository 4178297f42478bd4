"""What each person adds to a round of Newton's method, at a public point and under public bounds.

A person who could pass a bound is given a weight below 1, which depends on their features and on
how many rows they have, but not on their targets (Mallows's kind of estimator). So where the model
is right the weighted gradient still has mean zero at the true coefficients, which clipping the
gradient itself would spoil. Only a residual far out in the tail is clipped.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reticent.peers import _totals
from reticent.peers._histograms import BUCKETS, Histogram
from reticent.peers._losses import LINEAR, POISSON
from reticent.peers._records import Records
from reticent.peers._vectors import Floats, Whole, dots, products

Range = tuple[float, float]


@dataclass(frozen=True)
class Bounds:
    """Each is a square, and is named after the histogram that it is chosen from."""

    curvatures: float
    """On the trace of a person's Hessian."""
    gradients: float
    """On the squared norm of a person's gradient, if each residual were as large as it can be."""
    residuals: float
    """On a squared residual, which for a count is over its mean if that is above 1. That of a
    person is like the mean of their rows'."""
    lengths: float
    """A row's typical squared norm, which bounds nothing."""

    @property
    def gradient_norm(self) -> float:
        return math.sqrt(self.gradients * self.residuals)


@dataclass(frozen=True, eq=False)
class Query:
    point: Floats
    basis: Floats
    """Rows are multiplied by this, to make their columns alike in size and uncorrelated."""
    bounds: Bounds
    target_range: Range
    coarse: bool
    """Whether buckets must be wide, to hold enough people to be seen."""

    def histogram(self, name: str) -> Histogram:
        return Histogram(getattr(self.bounds, name), 1 + (name == "residuals") + self.coarse)


HISTOGRAMS = ("curvatures", "gradients", "residuals", "lengths")


def measure(
    records: Records, query: Query, units: Mapping[str, Whole], on_logs: bool = False
) -> dict[str, Whole]:
    """Each site's totals for the blocks in `units`. `on_logs` fits counts' logarithms instead.

    Every float here comes from one person's rows and the query. The bounds that privacy rests on
    are enforced in _totals.py, whatever these floats are.
    """
    loss, targets, (low, high) = records.loss, records.targets, query.target_range
    if on_logs:
        loss, targets, low, high = LINEAR, np.log(targets + 0.5), -math.inf, math.inf
    bounds, limit = query.bounds, math.sqrt(query.bounds.residuals)
    with np.errstate(all="ignore"):
        rows = products(records.features, query.basis)
        squares = dots(rows, rows)
        means = loss.mean(dots(records.features, query.point[None]) + records.offsets)
        slopes, residuals = loss.slope(means), means - targets
        scales = np.sqrt(np.maximum(means, 1)) if loss is POISSON else np.ones(len(means))
        norms, gradients = np.sqrt(squares), records.by_person(rows * residuals[:, None])
        actual, usual = np.sqrt(dots(gradients, gradients)), records.by_person(norms * scales)
        possible = records.by_person(norms * np.maximum(means - low, high - means))
        largest = np.fmin(usual * limit, possible)
        sizes = {
            "curvatures": records.by_person(slopes * squares),
            "gradients": (largest / limit) ** 2,
            "residuals": (actual / usual) ** 2,
            "lengths": records.by_person(squares) / records.rows_each,
        }
        weights = np.minimum(1, bounds.curvatures / sizes["curvatures"])
        weights = np.minimum(weights, np.sqrt(bounds.gradients / sizes["gradients"]))
        factors = weights * np.minimum(1, largest / actual) / bounds.gradient_norm
        gradients = gradients * factors[:, None]
        roots = rows * np.sqrt(slopes * records.by_row(weights) / bounds.curvatures)[:, None]

    def totals(name: str) -> Whole:
        if name == "gradient":
            return _totals.vector_totals(records, gradients, units[name])
        if name == "variance":
            return _totals.square_totals(records, gradients, units[name])
        if name == "hessian":
            return _totals.row_square_totals(records, roots, units[name])
        buckets = query.histogram(name).buckets(sizes[name])
        return _totals.bucket_totals(records, buckets[:, None], BUCKETS, units[name])

    return {name: totals(name) for name in units}
