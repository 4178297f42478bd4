"""Where a table's release draws its randomness, for the replay."""

from collections import Counter
from fractions import Fraction
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa

from reticent._audit.replay import Tap, Tape, adding, samplers
from reticent._census import measuring
from reticent._noise import Integers
from reticent._noise.choices import PER_STEP
from reticent._tables.engines.histogram import Histogram
from reticent._tables.measure import (
    auto_limits,
    limit_check,
    marginals,
    people_count,
    picks,
    private_keys,
    steps,
)
from reticent._tables.plan import noises
from reticent._tables.plan.frozen import Plan


def _choosing(tape: Tape, real: Any, losses: Integers, step: int, handicaps: Any = 0) -> Any:
    public, exact = (losses.shape, step, np.ravel(handicaps).tolist()), losses.astype(object)
    twin = tape.step(public, exact, real(losses, step, handicaps))
    tape.loss.choices += [PER_STEP * (max(row) - min(row)) / step for row in exact - twin.exact]
    return twin.output


def _picking_ticks(
    tape: Tape, real: Any, rows: Histogram, ticks: int, target: Any, rate: Fraction, more: Any
) -> Any:
    """A quantile or an extreme. `more` is the spare mass of each group, or their number."""
    places = zip(rows.group_ids.tolist(), rows.candidates.tolist(), strict=True)
    exact = dict(zip(places, map(int, rows.masses), strict=True))
    output = real(rows, ticks, target, rate, more)
    twin = tape.step((ticks, target, rate, np.ravel(more).tolist()), exact, output)
    moved: Counter[int] = Counter()
    for (group, _), shift in _shifts(twin.exact, exact).items():
        moved[group] += abs(shift)
    tape.loss.choices += [rate * mass for mass in moved.values()]
    return twin.output


def _choosing_keys(
    tape: Tape, real: Any, plan: Plan, candidates: pa.Table, totals: Integers
) -> Any:
    """A key that both inputs hold is covered by the noise, and any other by the threshold."""
    keys = (tuple(key.values()) for key in candidates.to_pylist())
    exact = dict(zip(keys, map(int, totals), strict=True))
    output, threshold = real(plan, candidates, totals), private_keys.key_threshold(plan)
    draw = tape.drawn()
    twin = tape.step((draw, threshold), exact, output)
    shifts = _shifts(twin.exact, exact)
    tape.loss.shifted(draw, (shifts[key] for key in exact.keys() & twin.exact.keys()))
    for key in exact.keys() ^ twin.exact.keys():
        tape.loss.delta += NormalDist().cdf(float((abs(shifts[key]) + 1 - threshold) / draw.scale))
    return twin.output


def _shifts(before: dict[Any, int], after: dict[Any, int]) -> dict[Any, int]:
    return {key: after.get(key, 0) - before.get(key, 0) for key in before | after}


TAPS: list[Tap] = [
    *samplers(noises, "laplace", "gaussian"),
    *((module, "add", adding) for module in (steps, people_count, limit_check, measuring)),
    (marginals, "add", adding),
    *((module, "choose", _choosing) for module in (auto_limits, picks, marginals)),
    *((picks, name, _picking_ticks) for name in ("pick_quantiles", "pick_extremes")),
    (steps, "choose_keys", _choosing_keys),
]
