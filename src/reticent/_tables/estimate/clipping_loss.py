"""From a measure's noisy layers to what its limit took off each group. All is post-processing.

Noise in a layer counts as many times as the layer's multiple, so the layers cannot just be added
up. Going up from the first, a layer is used only if people are found in it. It is taken to be
spread over the groups like the layer below, and a group's own figure counts as far as it stands
out of the noise. What the noise may still hide widens the interval.

The constants were tuned by simulation on the first half of benchmarks/intervals.py.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reticent._tables.plan.error_model import ErrorModel
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.measures import Total
from reticent._tables.plan.noises import Noise
from reticent.personal._planner import Floats

# Amounts are in standard deviations of the noise.
_EVIDENT = 2.6  # where people are expected, what a layer must show over all groups
_OUTLIERS = 0.27  # and the chance that noise makes one of its groups stand out, times the multiple
_SURPRISE = 0.05  # where none are, the same chance for either test, times the squared multiple
_UNEVEN = 0.67  # how far a group may be from its expected amount, relative to that
_LUMPY = 0.1  # the variance that each expected person adds, as people come whole
_CAUTION = 2.5  # on the variance of what is put back
_HIDDEN, _HIDDEN_IF_NONE = 0.5, 0.75  # how far a true amount may be above its noisy one
_OF_BELOW, _OF_EXPECTED, _ANYWAY = 0.28, 1.5, 0.75  # and the most that this can be
_SUSPECT, _OF_SUSPECT = 0.5, 2.3  # which grows where a group's own figure is above the first


@dataclass(frozen=True)
class Restored:
    """One measure's totals in each group, counted in rows."""

    scaled: dict[Total, Floats]
    """With everyone scaled to the limit."""
    whole: dict[Total, Floats]
    """With what that took off put back."""
    spread: ErrorModel
    """The error of `whole`."""
    cut_off: bool = False
    """Whether people were found above the limit."""


@dataclass(frozen=True)
class _Layer:
    """Each array has a row for each total, and a column for each group."""

    amounts: Floats
    variance: Floats
    expected: Floats
    trust: Floats
    """From 0 to 1: how far the group's own figure counts, and not the expected one."""
    occupied: Any
    """For each group, whether there is any sign of people."""


def restored(plan: Plan, at: int, noisy: dict[Total, Floats], spread: ErrorModel) -> Restored:
    """`noisy` has a row for each layer of each total, and `spread` is the error of any one."""
    multiples, measure = plan.multiples(at), plan.measures[at]
    first = {name: layers[0] for name, layers in noisy.items()}
    if len(multiples) == 1:
        return Restored(first, first, spread)
    unit = spread.deviation
    scaled = np.array(list(first.values())) / unit
    whole, below, person = (
        scaled.copy(),
        _smoothed(scaled, measure.signed),
        plan.rows_each(at) / unit,
    )
    variance, hidden, heavier = np.ones_like(scaled), np.zeros_like(scaled), np.zeros_like(scaled)
    # A chosen limit leaves people above it on purpose. A quantile's interval has room for a few.
    near, cut_off = plan.limits is None and not measure.candidates, False
    for index, multiple in enumerate(multiples[1:], 1):
        seen = np.array([layers[index] for layers in noisy.values()]) / unit
        chance = _OUTLIERS / multiple if near else _SURPRISE / multiple**2
        layer = _estimated(seen, below, plan.noise, person, chance, near, measure.signed)
        if layer or near:
            reach = _HIDDEN if layer or cut_off else _HIDDEN_IF_NONE
            hidden += (multiple * _unseen(seen, layer, below * near, reach, measure.signed)) ** 2
        if near := layer is not None:
            scaled += layer.amounts
            whole += multiple * layer.amounts
            variance += _CAUTION * multiple**2 * layer.variance
            heavier += (multiple**2 - multiple) * np.abs(layer.amounts)
            below, cut_off = layer.amounts, True
    # Factors are rounded down to 30 bits, and a multiple magnifies that.
    errors = unit * np.stack([np.sqrt(variance), np.sqrt(hidden) + heavier * 2.0**-27], axis=1)
    deviation, unseen = errors.max(axis=0)
    if layer and plan.overshoot(at) > multiples[-1]:
        unseen = np.where(layer.occupied, np.inf, unseen)
    if plan.too_few:
        unseen = np.full_like(unseen, np.inf)
    # People who count several times over make a sample, or unequal weights, that much lumpier.
    lumps = 1 + heavier.sum(axis=0) / np.maximum(np.abs(whole).sum(axis=0), person)
    spread = replace(
        spread,
        deviation=deviation,
        weighting=spread.weighting * lumps,
        rows_each=spread.rows_each * lumps,
        unseen=unseen,
        by_total=dict(zip(noisy, errors, strict=True)),
    )
    scaled, whole = (dict(zip(noisy, unit * each, strict=True)) for each in (scaled, whole))
    return Restored(scaled, whole, spread, cut_off)


def _smoothed(amounts: Floats, signed: bool) -> Floats:
    """Drawn toward their mean, as far as noise explains their differences (James and Stein)."""
    mean, variance = amounts.mean(axis=1, keepdims=True), amounts.var(axis=1, keepdims=True)
    return np.asarray(mean + (amounts - mean) * (1 - 1 / np.maximum(variance, 1)))


def _estimated(
    seen: Floats,
    below: Floats,
    noise: Noise,
    person: float,
    chance: float,
    near: bool,
    signed: bool,
) -> _Layer | None:
    """None if nobody is found. `chance` is of a false alarm, and `near` is if people are likely."""
    chance /= 4 if signed else 1  # there are more ways to stand out
    outlying = noise.tail(chance / seen.size)
    if not signed:  # heavy people may have other values, so each total borrows from the others
        below = np.maximum(below, 0)
        below = 0.8 * below + 0.2 * below.mean(axis=0)
    below = below + 1e-3 * (1 + np.abs(below).mean())
    # A fit to many groups is a sum of many draws, whose tail is lighter than that of one.
    draws = min(int(np.sum(below**2) ** 2 / np.sum(below**4) + 1e-9), 8)
    least = _EVIDENT if near else noise.tail(chance, draws) / math.sqrt(draws)
    expected, error = _fitted(seen, below, True, least, signed)
    gaps = seen - expected
    gaps = np.abs(gaps) if signed else np.where(expected > 0, np.abs(gaps), gaps)
    outliers = gaps > outlying * np.sqrt(1 + (_UNEVEN * expected) ** 2)
    if outliers.any():
        expected, error = _fitted(seen, below, ~outliers, least, signed)
    # Amounts of both signs can cancel over the groups, and then show only by their size.
    scatter = signed and (np.minimum(seen**2, 4).mean() - 1) * math.sqrt(seen.size / 1.4) > least
    if not ((everywhere := scatter or expected.any()) or outliers.any()):
        return None
    prior = (_UNEVEN * expected) ** 2 + _LUMPY * person * np.abs(expected)
    if scatter:
        prior += max(np.mean((seen - expected) ** 2) - 1, 0)
    trust = np.where(outliers, 1, prior / (1 + prior))
    variance = trust**2 + (1 - trust) ** 2 * (prior + error**2)
    amounts = expected + trust * (seen - expected)
    return _Layer(amounts, variance, expected, trust, everywhere | outliers.any(axis=0))


def _fitted(
    seen: Floats, shape: Floats, used: Any, least: float, signed: bool
) -> tuple[Floats, Floats]:
    """The multiple of `shape` nearest to the `used` amounts, and its error. 0 if noise would do."""
    lengths = np.linalg.norm(shape * used, axis=1, keepdims=True)
    error = np.divide(shape, lengths, out=np.zeros_like(shape), where=lengths > 0)
    sizes = np.sum(seen * error * used, axis=1, keepdims=True)
    evidence = np.abs(sizes) if signed else sizes
    found = max(evidence.sum() / math.sqrt(sizes.size), evidence.max() - 1) > least
    error *= found & (evidence > 1)
    return sizes * error, error


def _unseen(
    seen: Floats, layer: _Layer | None, below: Floats, reach: float, signed: bool
) -> Floats:
    """What noise could hide of a layer, but not much more than the layer below makes likely."""
    amounts, expected, trust = (layer.amounts, layer.expected, layer.trust) if layer else (0, 0, 0)
    gaps = np.abs(seen - amounts) if signed else seen - amounts
    below = np.sqrt(below**2 + np.mean(below**2)) if signed else np.maximum(below, 0)
    most = _OF_BELOW * below + _OF_EXPECTED * np.abs(expected) + _ANYWAY * below.any()
    most += _OF_SUSPECT * np.maximum(gaps - _SUSPECT, 0) * below.any()
    return np.asarray((1 - trust) * np.clip(gaps + reach, 0, most))
