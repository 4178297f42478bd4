"""From a measure's noisy layers to what its limit took off each group. All is post-processing.

Noise in a layer counts as many times as the layer's multiple, so the layers cannot just be added
up. Going up from the first, a layer is used only if people are found in it. It is taken to be
spread over the groups like the layer below, and a group's own figure counts as far as it stands
out of the noise. What the noise may still hide widens the interval.

The constants were tuned by simulation on the tuning tables of benchmarks/intervals.py.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from reticent._tables.plan.error_model import ErrorModel
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.measures import Total
from reticent._tables.plan.noises import Noise
from reticent.personal._planner import Floats

# Amounts are in standard deviations of the noise.
_EVIDENT = 2.1  # where people are expected, what a layer must show over all groups
_OUTLIERS = 0.04  # and the chance that noise makes one of its groups stand out, times the multiple
_SEARCH = 0.15  # until anyone is found, the same chance for either test, times the multiple
_SURPRISE = 0.05  # where nobody is expected, the same, times the squared multiple
_EVEN = 0.5  # of the mean amount below, what each group is expected to have besides its own
_UNEVEN = 0.67  # how far a group may be from its expected amount, relative to that
_LUMPY = 0.2  # the variance that each expected person adds, as people come whole
_CAUTION = 2  # on the variance of what is put back

# What a group's part of a layer may lack: see `_unseen`. The dict is by the noise's norm.
_HIDDEN_IF_NONE, _HIDDEN_IF_SOME = {1: 0.75, 2: 1.05}, {1: 0.3, 2: 0.42}
_OF_GAP, _OF_SHARE = 2.2, 0.7
_LONE_PEOPLE, _MOST_LONE = 6, 2  # see `_for_lone_people`

_MANY_DRAWS = 8  # from here on, a sum of draws has about the tail of this many


@dataclass(frozen=True)
class Restored:
    """One measure's totals in each group, counted in rows."""

    scaled: dict[Total, Floats]
    """With everyone scaled to the limit."""
    whole: dict[Total, Floats]
    """With what that took off put back."""
    error_model: ErrorModel
    """The error of `whole`."""
    clipped: bool = False
    """Whether people were found above the limit."""


@dataclass(frozen=True)
class _Layer:
    """Each array has a row for each total, and a column for each group."""

    amounts: Floats
    variance: Floats
    trust: Floats
    """From 0 to 1: how far the group's own figure counts, and not the expected one."""
    occupied: Any
    """For each group, whether there is any sign of people."""


@dataclass(frozen=True)
class _Shape:
    """How a layer is expected to be spread over the groups."""

    shares: Floats
    """A row of length 1 for each total."""
    draws: int
    """In effect, how many groups' noise a fit adds up, but at most _MANY_DRAWS."""

    @classmethod
    def like(cls, below: Floats, signed: bool) -> "_Shape":
        if not signed:  # heavy people may have other values, and be in other groups
            below = np.maximum(below, 0)
            below = 0.8 * below + 0.2 * below.mean(axis=0)
            below += _EVEN * below.mean(axis=1, keepdims=True)
        below = below + 1e-3 * (1 + np.abs(below).mean())
        squares = below**2
        draws = min(int(squares.sum() ** 2 / np.vdot(squares, squares) + 1e-9), _MANY_DRAWS)
        return cls(below / np.sqrt(squares.sum(axis=1, keepdims=True)), draws)


def restored(plan: Plan, at: int, noisy: dict[Total, Floats], model: ErrorModel) -> Restored:
    """`noisy` has a row for each layer of each total, and `model` is the error of any one."""
    multiples, measure = plan.multiples(at), plan.measures[at]
    first = {name: layers[0] for name, layers in noisy.items()}
    if len(multiples) == 1:
        return Restored(first, first, model)
    unit, noise, signed = model.deviation, plan.noise, measure.signed
    scaled, person = np.array(list(first.values())) / unit, plan.rows_each(at) / unit
    whole, smoothed = scaled.copy(), _smoothed(scaled)
    shape, lone = _Shape.like(smoothed, signed), 0 if signed else _for_lone_people(smoothed, person)
    variance, hidden, heavier = np.ones_like(scaled), np.zeros_like(scaled), np.zeros_like(scaled)
    # A chosen limit leaves people above it on purpose. A quantile's interval has room for a few.
    near, clipped = plan.limits is None and not measure.candidates, False
    # If its first layer shows nobody, they may all be far above it.
    searching = near and not signed and scaled.sum() < _EVIDENT * math.sqrt(scaled.size)
    for index, multiple in enumerate(multiples[1:], 1):
        seen = np.array([layers[index] for layers in noisy.values()]) / unit
        chance = _SEARCH if searching and not clipped else _SURPRISE / multiple
        chance = (_OUTLIERS if near else chance) / multiple
        layer = _estimated(seen, shape, noise, person, chance, near, signed)
        if layer or near:
            least = (_HIDDEN_IF_SOME if layer or clipped else _HIDDEN_IF_NONE)[noise.power] + lone
            hidden += (multiple * _unseen(seen, layer, shape, least, signed)) ** 2
        if near := layer is not None:
            scaled += layer.amounts
            whole += multiple * layer.amounts
            variance += _CAUTION * multiple**2 * layer.variance
            heavier += (multiple**2 - multiple) * np.abs(layer.amounts)
            shape, clipped = _Shape.like(layer.amounts, signed), True
    # Factors are rounded down to 30 bits, and a multiple magnifies that.
    errors = unit * np.stack([np.sqrt(variance), np.sqrt(hidden) + heavier * 2.0**-27], axis=1)
    deviation, unseen = errors.max(axis=0)
    if layer and plan.overshoot(at) > multiples[-1]:
        unseen = np.where(layer.occupied, np.inf, unseen)
    if plan.too_few:
        unseen = np.full_like(unseen, np.inf)
    # People who count several times over make a sample, or unequal weights, that much lumpier.
    lumps = 1 + heavier.sum(axis=0) / np.maximum(np.abs(whole).sum(axis=0), person)
    model = replace(
        model,
        deviation=deviation,
        weighting=model.weighting * lumps,
        rows_each=model.rows_each * lumps,
        unseen=unseen,
        by_total=dict(zip(noisy, errors, strict=True)),
    )
    scaled, whole = (dict(zip(noisy, unit * each, strict=True)) for each in (scaled, whole))
    return Restored(scaled, whole, model, clipped)


def _smoothed(amounts: Floats) -> Floats:
    """Drawn toward their mean, as far as noise explains their differences (James and Stein)."""
    mean, variance = amounts.mean(axis=1, keepdims=True), amounts.var(axis=1, keepdims=True)
    return np.asarray(mean + (amounts - mean) * (1 - 1 / np.maximum(variance, 1)))


def _for_lone_people(first: Floats, person: float) -> float:
    """More for a layer to hide, as far as groups hold but one person, who may be of any size."""
    sizes = np.maximum(first.sum(axis=0), 0)
    typical = float(sizes @ sizes / sizes.sum()) if sizes.any() else 0.0
    return min(_LONE_PEOPLE * person, _MOST_LONE) * (person / (person + typical)) ** 2


def _estimated(
    seen: Floats,
    shape: _Shape,
    noise: Noise,
    person: float,
    chance: float,
    near: bool,
    signed: bool,
) -> _Layer | None:
    """None if nobody is found. `chance` is of a false alarm, and `near` is if people are likely."""
    chance /= 4 if signed else 1  # there are more ways to stand out
    outlying = noise.tail(chance / seen.size)
    # A fit to many groups is a sum of many draws, whose tail is lighter than that of one.
    least = _EVIDENT if near else noise.tail(chance, shape.draws) / math.sqrt(shape.draws)
    faint = noise.peaked and shape.draws == _MANY_DRAWS and not (near or signed)
    if faint and _shows_faintly(seen, shape, chance):
        least = 0
    expected, error = _fitted(seen, shape.shares, least, signed)
    outliers = (np.abs(seen) if signed else seen) > outlying
    if expected.any():
        gaps = seen - expected
        gaps = np.abs(gaps) if signed else np.where(expected > 0, np.abs(gaps), gaps)
        outliers = gaps > outlying * np.sqrt(1 + (_UNEVEN * expected) ** 2)
    if outliers.any():
        expected, error = _fitted(seen, shape.shares, least, signed, outliers)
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
    return _Layer(amounts, variance, trust, everywhere | outliers.any(axis=0))


def _shows_faintly(seen: Floats, shape: _Shape, chance: float) -> bool:
    """The likelihood ratio test for a little in each of many groups, under Laplace noise.

    That noise has a sharp peak, so the signs of small amounts tell up to twice what their sum does.
    """
    size = -NormalDist().inv_cdf(chance)
    faint = size / math.sqrt(len(seen)) * shape.shares
    return bool(math.sqrt(2) * np.sum(np.abs(seen) - np.abs(seen - faint)) > size**2 / 2)


def _fitted(
    seen: Floats, shares: Floats, least: float, signed: bool, left_out: Any = None
) -> tuple[Floats, Floats]:
    """The multiple of `shares` that is nearest to `seen`, and its error. 0 if noise would do."""
    used = shares if left_out is None else shares * ~left_out
    lengths = np.sqrt(np.vecdot(used, used))
    inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    sizes = np.vecdot(seen, used) * inverse
    evidence = np.abs(sizes) if signed else sizes
    found = max(evidence.sum() / math.sqrt(sizes.size), evidence.max() - 1) > least
    error = shares * (inverse * (found & (evidence > 1)))[:, None]
    return sizes[:, None] * error, error


def _unseen(
    seen: Floats, layer: _Layer | None, shape: _Shape, least: float, signed: bool
) -> Floats:
    """What noise could hide of a layer, beyond its estimate.

    Noise that happens to be negative hides the most, so a low figure never takes this below
    `least`. It is more for a group whose own figure is high, or whose share of the layer is large.
    """
    gaps, trust = (seen - layer.amounts, layer.trust) if layer else (seen, 0)
    more = _OF_GAP * (np.abs(gaps) if signed else gaps) + _OF_SHARE * np.abs(shape.shares)
    return np.asarray((1 - trust) * np.maximum(more, least))
