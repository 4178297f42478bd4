"""Quantiles and modes: from the votes of rows to a pick in each group."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from reticent._noise import widen
from reticent._noise.choices import PER_STEP, choose, step_for
from reticent._tables.engines.histogram import MASS_BITS, Histogram
from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.measure.quantiles import pick_quantiles, slack_in_steps
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.relation.query import Aggregate
from reticent.personal._planner import Floats

Picks = NDArray[np.int64]
"""A mode's key in each group; or for each quantile, its tick and its two ends in each group."""

_ROW = FULL_WEIGHT >> MASS_BITS
_CANDIDATES_AT_ONCE = 2**20


def _rate(plan: Plan, at: int) -> Fraction:
    """How far one vote may move the log odds, so that a whole person keeps to one part's share."""
    return plan.noise.rate(plan.bounds[at], plan.level, plan.pick_share(at)) * (1 << MASS_BITS)


def pick(plan: Plan, at: int, votes: Histogram, totals: Sequence[Restored]) -> Picks:
    ballot = plan.measures[at].candidates
    assert ballot is not None
    if ballot.grid is None:
        return _modes(votes, plan.group_count, len(ballot.keys), step_for(_rate(plan, at)))
    picks = []
    for fraction in ballot.fractions:
        rows = np.zeros(plan.group_count)
        if plan.sample:
            counted = plan.answered_by[_count_of(plan, at)]
            rows = _most_rows(totals[counted])
        # Rows that the limit took off could all lie on one side of the quantile.
        lost = float(max(fraction, 1 - fraction)) * _most_lost(totals[at])
        spare = np.ceil((_sampling_margin(plan, at, fraction, rows) + lost) * _ROW)
        spare = np.minimum(spare, 2**60).astype(np.int64)
        picks.append(pick_quantiles(votes, ballot.grid.ticks, fraction, _rate(plan, at), spare))
    return np.sort(picks, axis=0)  # each was picked by itself, so they could cross


def rank_margin(plan: Plan, at: int, fraction: Fraction, rows: float) -> float:
    """By how many rows a quantile's interval reaches at least, either way."""
    ballot = plan.measures[at].candidates
    assert ballot is not None
    assert ballot.grid is not None
    per_step = float(PER_STEP * 2 * max(fraction, 1 - fraction) / _rate(plan, at)) / _ROW
    rate = float(plan.sample or 1)
    sampling = _sampling_margin(plan, at, fraction, np.array(rows * rate))
    return float(per_step * slack_in_steps(ballot.grid.ticks) + sampling) / rate


def _count_of(plan: Plan, at: int) -> int:
    return plan.query.aggregates.index(Aggregate("count", plan.measures[at].expr))


def _most_rows(totals: Restored) -> Floats:
    rows = np.sum(list(totals.whole.values()), axis=0)
    error = totals.spread.deviation * math.sqrt(len(totals.whole))
    return np.asarray(np.maximum(rows, 0) + 2 * error)


def _most_lost(totals: Restored) -> Floats | float:
    """Where there is no telling, the interval is opened afterwards."""
    if not totals.cut_off:
        return 0.0
    lost, spread = totals.whole["present"] - totals.scaled["present"], totals.spread
    error = np.hypot(
        spread.critical_value * spread.deviation, np.nan_to_num(spread.unseen, posinf=0)
    )
    return np.asarray(np.maximum(lost, 0) + error)


def _sampling_margin(plan: Plan, at: int, fraction: Fraction, rows: Floats) -> Floats:
    """How far the sample's quantile may be from everyone's, in sampled rows."""
    spread = plan.error_model(at)
    return np.asarray(
        2 * np.sqrt(spread.sampling_variance * float(fraction * (1 - fraction)) * rows)
    )


def _modes(votes: Histogram, groups: int, keys: int, step: int) -> Picks:
    """One more person lowers no count, so the odds move by no more than their mass in a group."""
    picked, at_once = np.zeros(groups, dtype=np.int64), max(_CANDIDATES_AT_ONCE // keys, 1)
    masses = widen(votes.masses, 2 * int(votes.masses.max(initial=0)))
    for first in range(0, groups, at_once):
        some = slice(*np.searchsorted(votes.group_ids, [first, first + at_once]))
        counts = np.zeros((min(at_once, groups - first), keys), dtype=masses.dtype)
        counts[votes.group_ids[some] - first, votes.candidates[some]] = masses[some]
        picked[first : first + at_once] = choose(-counts, step)
    return picked
