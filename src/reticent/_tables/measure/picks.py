"""Quantiles and modes: from a histogram of the rows to a pick in each group."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reticent._noise import widen
from reticent._noise.choices import PER_STEP, choose, step_for
from reticent._tables.engines.histogram import MASS_BITS, Histogram
from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.estimate.quantiles import in_order
from reticent._tables.measure.extremes import depth_in_steps, pick_extremes
from reticent._tables.measure.quantiles import Target, pick_quantiles
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.plan.measures import Grid, count_behind
from reticent._tables.relation.query import Aggregate
from reticent.personal._planner import Floats

Picks = NDArray[Any]
"""A mode's key in each group; or for each quantile, its tick and its two ends in each group."""

_LIGHTEST = 2**-11  # of the largest survey weight: the least that is told from none, unless 1 is
_CANDIDATES_AT_ONCE = 2**20
_DECISIVE = 32  # steps of loss, which outweigh all the ticks there can be
_MOST_TICKS = 2**28  # once they are split, to interpolate between whole numbers
_USUAL_MARGIN = 12  # steps: an interval's mean half-width where the rows are evenly spread


def _rate(plan: Plan, at: int) -> Fraction:
    """How far a unit of mass may move the log odds, so that a person keeps to one part's share."""
    return plan.noise.rate(plan.bounds[at], plan.level, plan.pick_share(at)) * (1 << MASS_BITS)


def pick(plan: Plan, at: int, histogram: Histogram, totals: Sequence[Restored]) -> Picks:
    candidates = plan.measures[at].candidates
    assert candidates is not None
    if candidates.grid is None:
        return _modes(histogram, plan.group_count, len(candidates.keys), step_for(_rate(plan, at)))
    each = [_quantile(plan, at, one, histogram, totals) for one in candidates.quantiles]
    last, exact = candidates.grid.ticks - 1, _resolves_rows(plan, at)
    return in_order(candidates.quantiles, np.array(each), last, exact=exact)


def rank_margin(plan: Plan, at: int, fraction: Fraction, rows: float) -> float:
    """By how many rows a quantile's interval usually reaches either way, or MIN or MAX lies in.

    A row counts as often as its survey weight says. `rows` is the group's size, in units.
    """
    step, rate = float(_step(plan, at, fraction)) / _unit(plan, at), float(plan.sample or 1)
    if fraction in {0, 1}:
        return float(step * depth_in_steps(_grid(plan, at).ticks) / rate)
    sampling = _sampling_margin(plan, at, fraction, np.array(rows * rate))
    return float(step * _USUAL_MARGIN + 2 * sampling) / rate * plan.measures[at].unit_rows


def extreme_notes(plan: Plan) -> Iterator[str]:
    """The receipt's sentence on each MIN and MAX."""
    for each, label, at in zip(
        plan.query.aggregates, plan.query.labels, plan.answered_by, strict=True
    ):
        if each.fraction is None or each.fraction not in {0, 1}:
            continue
        end, extreme = ("top", "maximum") if each.fraction else ("bottom", "minimum")
        where = f"as near the {end} of its group as the budget can resolve"
        if plan.limits is not None:  # or the depth depends on a limit that may not be chosen yet
            depth = math.ceil(rank_margin(plan, at, each.fraction, 0))
            if depth > 1:
                where = f"about {depth:,} rows from the {end} of its group"
        yield (
            f"{label} is an extreme private quantile: a value {where}, or the median of a group "
            f"too small for that. Its interval is for the true {extreme}, so it reaches the "
            "declared bound."
        )


def _quantile(
    plan: Plan, at: int, aggregate: Aggregate, histogram: Histogram, totals: Sequence[Restored]
) -> Floats:
    fraction, ticks, rate = aggregate.fraction, _grid(plan, at).ticks, _rate(plan, at)
    assert fraction is not None
    if fraction in {0, 1}:  # rows that were left out could only lie further out, so need no slack
        return pick_extremes(histogram, ticks, fraction == 1, rate, plan.group_count).astype(float)
    rows = np.zeros(plan.group_count)
    if plan.sample:
        counted = plan.answered_by[plan.query.aggregates.index(count_behind(aggregate))]
        rows = _most_rows(totals[counted]) * plan.measures[counted].unit_rows
        rows /= plan.measures[at].unit_rows
    # Rows that the limit took off could all lie on one side of the quantile.
    lost = float(max(fraction, 1 - fraction)) * _most_lost(totals[at])
    target, doubt = _target(plan, at, aggregate)
    spare = np.ceil(
        (_sampling_margin(plan, at, fraction, rows) + lost) * _unit(plan, at) + float(doubt)
    )
    spare = np.minimum(spare, 2**60).astype(np.int64)
    picked = pick_quantiles(histogram, ticks, target, rate, spare).astype(float)
    if target.row and not target.parts == fraction.denominator == 2:  # halves need no rounding
        picked += np.array([[0], [-0.5], [0.5]])
    return np.asarray(picked / target.parts)


def _target(plan: Plan, at: int, aggregate: Aggregate) -> tuple[Target, Fraction]:
    """The rank that SQL means, and by how much mass the true answer's may differ from it."""
    fraction, row, grid = aggregate.fraction, _one_row(plan, at), _grid(plan, at)
    assert fraction is not None
    resolved = _resolves_rows(plan, at)
    if aggregate.continuous and resolved:
        whole = aggregate.whole and grid.fineness == 1
        parts = min(fraction.denominator, _MOST_TICKS // grid.ticks) if whole else 1
        return Target(fraction, (1 - fraction) * row, row, parts), Fraction(0)
    if aggregate.continuous and fraction != Fraction(1, 2):
        # The answer lies between two rows, each within half a row of this rank. A median's two
        # rows meet at the rank itself.
        return Target(fraction, (Fraction(1, 2) - fraction) * row), Fraction(row, 2)
    if resolved:
        # A rank that falls between two rows means the lower one. No other rank changes its row.
        step = math.ceil(_step(plan, at, fraction) * fraction.denominator)
        less = Fraction(min(2 * _DECISIVE * step, row // 2), fraction.denominator)
        return Target(fraction, -less), less
    return Target(fraction), Fraction(0)


def _resolves_rows(plan: Plan, at: int) -> bool:
    """Whether the budget is so large that a single row decides any pick."""
    return _DECISIVE * _step(plan, at, Fraction(1)) <= _one_row(plan, at)


def _unit(plan: Plan, at: int) -> float:
    """The mass of one of the measure's units."""
    return plan.measures[at].unit / (1 << MASS_BITS)


def _one_row(plan: Plan, at: int) -> int:
    """The least mass of a row that no limit has scaled. A heavier row counts as several."""
    row = min(filter(None, plan.weights.values()), default=FULL_WEIGHT) >> MASS_BITS
    if weight := plan.measures[at].weight:
        return max(int(row * min(weight.grid.fineness / FULL_WEIGHT, _LIGHTEST)), 2)
    return row


def _step(plan: Plan, at: int, fraction: Fraction) -> Fraction:
    """The mass, off the target rank, that about halves a tick's chance."""
    return PER_STEP * 2 * max(fraction, 1 - fraction) / _rate(plan, at)


def _grid(plan: Plan, at: int) -> Grid:
    candidates = plan.measures[at].candidates
    assert candidates is not None
    assert candidates.grid is not None
    return candidates.grid


def _most_rows(totals: Restored) -> Floats:
    rows = np.sum(list(totals.whole.values()), axis=0)
    error = totals.error_model.deviation * math.sqrt(len(totals.whole))
    return np.asarray(np.maximum(rows, 0) + 2 * error)


def _most_lost(totals: Restored) -> Floats | float:
    """Where there is no telling, the interval is opened afterwards."""
    if not totals.clipped:
        return 0.0
    lost, model = totals.whole["present"] - totals.scaled["present"], totals.error_model
    error = np.hypot(model.critical_value * model.deviation, np.nan_to_num(model.unseen, posinf=0))
    return np.asarray(np.maximum(lost, 0) + error)


def _sampling_margin(plan: Plan, at: int, fraction: Fraction, rows: Floats) -> Floats:
    """How far the sample's quantile may be from everyone's, in sampled rows."""
    model = plan.error_model(at)
    return np.asarray(
        2 * np.sqrt(model.sampling_variance * float(fraction * (1 - fraction)) * rows)
    )


def _modes(histogram: Histogram, groups: int, keys: int, step: int) -> Picks:
    """One more person lowers no count, so the odds move by no more than their mass in a group."""
    picked, at_once = np.zeros(groups, dtype=np.int64), max(_CANDIDATES_AT_ONCE // keys, 1)
    masses = widen(histogram.masses, 2 * int(histogram.masses.max(initial=0)))
    for first in range(0, groups, at_once):
        some = slice(*np.searchsorted(histogram.group_ids, [first, first + at_once]))
        counts = np.zeros((min(at_once, groups - first), keys), dtype=masses.dtype)
        counts[histogram.group_ids[some] - first, histogram.candidates[some]] = masses[some]
        picked[first : first + at_once] = choose(-counts, step)
    return picked
