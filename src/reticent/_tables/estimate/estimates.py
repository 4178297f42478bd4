"""From noisy totals to each aggregate's estimate and 95% interval. No row is seen here."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reticent._tables.plan.error_model import ErrorModel
from reticent._tables.plan.measures import Measure, Total
from reticent._tables.relation.query import TOTALS, Aggregate
from reticent.personal._planner import Floats

Interval = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]
"""The estimate, the low end and the high end, for each group."""

# Weighted by these, the totals add up to each row's position between its bounds.
_POSITIONS: dict[Total, float] = {
    "above": 1,
    "below": 0,
    "square": 1,
    "cross": 0.5,
    "complement": 0,
}


def estimate(
    aggregate: Aggregate, measure: Measure, totals: Mapping[Total, Floats], model: ErrorModel
) -> Interval:
    if aggregate.kind == "avg":
        return _average(aggregate, measure, totals, model)
    if aggregate.kind not in TOTALS:
        return _dispersion(aggregate, measure, totals, model)
    coefficients = _coefficients(aggregate, measure)
    value = sum(k * totals[total] for total, k in coefficients.items())
    variance = sum(
        k * k * (model.deviation**2 + model.sampling_variance * _at_most(totals[total], model))
        for total, k in coefficients.items()
    )
    error = model.critical_value * np.sqrt(variance)
    down, up = (
        np.hypot(error, each * model.unseen) if each else error
        for each in _pulls(aggregate, measure, coefficients)
    )
    ends = np.array([value, value - down, value + up]) / model.rate
    if measure.keys:
        ends = np.clip(ends, 0, len(measure.keys))
    if aggregate.kind == "sum" or (measure.weight and not measure.weight.whole):
        return ends[0], ends[1], ends[2]
    return rounded_counts(*ends)


def rounded_counts(value: Floats, low: Floats, high: Floats) -> Interval:
    """As integers, but for the ends if one is open."""
    rounded = np.rint([value, low, high])
    whole = np.clip(rounded, -(2**62), 2**62).astype(np.int64)
    ends = rounded if np.isinf(rounded).any() else whole
    return whole[0], ends[1], ends[2]


def within_sign(aggregate: Aggregate, low: Any, high: Any) -> tuple[Any, Any]:
    """The ends of a count or a sum, kept to the side of zero that its rows are all on."""
    least, most = aggregate.bounds if aggregate.kind == "sum" and aggregate.bounds else (0, 1)
    if least >= 0:
        low, high = np.maximum(low, 0), np.maximum(high, 0)
    if most <= 0:
        low, high = np.minimum(low, 0), np.minimum(high, 0)
    return low, high


def _pulls(
    aggregate: Aggregate, measure: Measure, coefficients: Mapping[Total, float]
) -> tuple[float, float]:
    """How far an unseen row in each total could take a count or a sum down, and how far up."""
    weights = list(coefficients.values())
    if aggregate.bounds and "sum" in coefficients:  # the one total has rows of any sign
        weights = [end * measure.unit_rows for end in aggregate.bounds]
    return math.hypot(*(k for k in weights if k < 0)), math.hypot(*(k for k in weights if k > 0))


def margin(aggregate: Aggregate, measure: Measure, model: ErrorModel, rows: float) -> float:
    """About the most that half the interval spans, in a group with `rows` units."""
    rows *= model.rate
    if aggregate.kind in TOTALS:
        coefficients = _coefficients(aggregate, measure).values()
        variance = (model.deviation * math.hypot(*coefficients)) ** 2
        variance += model.sampling_variance * rows * max(map(abs, coefficients)) ** 2
        return model.critical_value * math.sqrt(variance) / model.rate
    worst = math.hypot(*(_POSITIONS.get(total, 0) for total in measure.totals))
    part = model.critical_value * math.sqrt(
        (worst * model.deviation / rows) ** 2 + model.chance / rows
    )
    if aggregate.kind == "avg":
        return _row_span(measure) * min(part, 1)
    variance = _row_span(measure) ** 2 * min(part, 1 / 4)
    return variance if aggregate.kind == "variance" else math.sqrt(variance)


def _at_most(total: Floats, model: ErrorModel) -> Floats:
    """What a total may be, had noise and the sample not happened to make it small."""
    return np.asarray(
        np.abs(total) + model.critical_value * (model.deviation + 2 * model.sampling_variance)
    )


def _row_span(measure: Measure) -> float:
    """The value that one full row stands for."""
    assert measure.grid is not None
    return measure.full / measure.grid.fineness


def _coefficients(aggregate: Aggregate, measure: Measure) -> dict[Total, float]:
    """A count or a sum as a linear function of the totals."""
    if aggregate.kind != "sum":
        own = aggregate.expr == measure.expr  # or else it is COUNT(*), which counts NULL too
        return {t: measure.unit_rows for t in measure.totals if t != "missing" or not own}
    if measure.totals == ("sum",):
        return {"sum": _row_span(measure) * measure.unit_rows}
    assert measure.grid is not None
    return {
        total: (measure.grid.origin + _row_span(measure) * _POSITIONS[total]) * measure.unit_rows
        for total in measure.totals
        if total in _POSITIONS
    }


def _average(
    aggregate: Aggregate, measure: Measure, totals: Mapping[Total, Floats], model: ErrorModel
) -> Interval:
    assert aggregate.bounds is not None
    low, high = aggregate.bounds
    positions = _position(totals, model)
    ends = np.clip(low + positions * _row_span(measure), low, high)
    return ends[0], ends[1], np.where(positions[2] >= 1, high, ends[2])


def _position(totals: Mapping[Total, Floats], model: ErrorModel) -> Floats:
    """Where the mean lies between its bounds, from 0 to 1, and the ends of its interval."""
    weights = {total: _POSITIONS[total] for total in totals if total in _POSITIONS}
    return np.clip(_mean_of(weights, totals, model, 0.5), 0, 1)


def _dispersion(
    aggregate: Aggregate, measure: Measure, totals: Mapping[Total, Floats], model: ErrorModel
) -> Interval:
    """A variance is the mean of (x - p)^2, and that is linear in the totals once p is known."""
    p, first, last = _position(totals, model)
    weights: dict[Total, Floats] = {
        "square": (1 - p) ** 2,
        "cross": p * (p - 1),
        "complement": p**2,
    }
    ends = _mean_of(weights, totals, model, 1 / 12)
    ends[2] += np.maximum(p - first, last - p) ** 2  # what an error in p takes off
    ends = np.clip(ends, 0, 1 / 4) * _row_span(measure) ** 2
    if not aggregate.population:
        rows = np.sum([totals[total] for total in weights], axis=0) / model.rate
        ends *= 1 + 1 / np.maximum(rows * measure.unit_rows - 1, 1)
    ends = np.sqrt(ends) if aggregate.kind == "stddev" else ends
    return ends[0], ends[1], ends[2]


def _mean_of(
    weights: Mapping[Total, Any], totals: Mapping[Total, Floats], model: ErrorModel, blind: float
) -> Floats:
    """Fieller's interval for r = sum(weight x total) / sum(total). With no rows, r is `blind`.

    At the true r, the sum of (weight - r) x total is noise alone. The interval holds every r for
    which that is within its margin, so it stays valid when the count is uncertain too.
    """
    noises = [(model.critical_value * model.of(total)[0]) ** 2 for total in weights]
    # The count may be zero. The slack keeps `flat` below from rounding to zero.
    unknown = sum(totals[total] for total in weights) <= np.sqrt(sum(noises)) * (1 + 1e-9)
    unknown |= np.isinf(model.unseen)
    positive = {total: np.maximum(totals[total], 0) for total in weights}
    rows = np.sum(list(positive.values()), axis=0)
    weighted = sum(weight * positive[total] for total, weight in weights.items())
    ratio = np.divide(weighted, rows, out=np.full(rows.shape, blind), where=rows > 0)
    rows = np.where(unknown, 1, rows)

    # Solve (ratio - r)^2 = sum(u (weight - r)^2) + v, around r = ratio.
    u = np.array([np.where(unknown, 0, noise) for noise in noises]) / rows**2
    v = model.critical_value**2 * model.chance / rows
    gaps = np.array([weight - ratio for weight in weights.values()])
    lean, flat = -np.sum(u * gaps, axis=0), 1 - u.sum(axis=0)
    half = np.sqrt(lean**2 + flat * (np.sum(u * gaps**2, axis=0) + v))
    # Unseen rows can only add to a total, and so draw r toward that total's weight.
    unseen = np.array([np.where(unknown, 0, model.of(total)[1]) for total in weights])
    pulls = gaps * unseen / (rows + unseen)
    down, up = (
        np.hypot((half + side * lean) / flat, np.linalg.norm(np.maximum(side * pulls, 0), axis=0))
        for side in (-1, 1)
    )
    down, up = np.where(unknown, np.inf, [down, up])
    return np.array([ratio, ratio - down, ratio + up])
