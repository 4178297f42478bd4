"""One noisy layer's amounts, estimated with the help of those below it. All is post-processing.

A layer is used only if people are found in it. It is taken to be spread over the groups like the
layer below, and a group's own figure counts as far as it stands out of the noise.

Amounts are in standard deviations of the noise, with a row for each total and a column for each
group. The constants were tuned by simulation: see docs/reference/intervals.md.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from reticent._tables.plan.noises import Noise
from reticent.personal._planner import Floats

_EVIDENT = 1.3  # where people are expected, what a layer must show over all groups
_FAINT = 0.5  # what one must show to tell anything of the others
_SHRINK, _LEAST_KEPT = 1.7, 0.25  # a layer that shows z keeps 1 - _SHRINK / z^2 of that
# Of the mean amount below, what each group is expected to have besides its own.
_EVEN, _LESS_EVEN = 1.3, 0.5
_LARGE, _LARGE_IF_ALONE = 1.4, 0.65  # of the same, from where a group counts as large
_UNEVEN = 0.7  # how far a group may be from its expected amount, relative to that
_LUMPY = 0.5  # the variance that each expected person adds, as people come whole
_CAUTION = {1: 1.3, 2: 3.2}  # by the noise's norm: on the variance of a group's own figure

_MANY_DRAWS = 8  # from here on, a sum of draws has about the tail of this many


@dataclass(frozen=True)
class Layer:
    amounts: Floats
    variance: Floats
    trust: Floats
    """From 0 to 1: how far the group's own figure counts, and not the expected one."""
    occupied: Any
    """For each group, whether there is any sign of people."""
    uneven: bool
    """Whether a group stands out from what was expected."""


@dataclass(frozen=True)
class Shape:
    """How a layer is expected to be spread over the groups."""

    shares: Floats
    """A row of length 1 for each total."""
    large: Floats
    """From 0 to 1: by how much a group is larger than most, as a part of the length of all."""
    draws: int
    """In effect, how many groups' noise a fit adds up, but at most _MANY_DRAWS."""

    @classmethod
    def like(cls, found: Floats, signed: bool, *, evenly: bool) -> "Shape":
        if not signed:  # heavy people may have other values, and be in other groups
            found = np.maximum(found, 0)
            found = 0.8 * found + 0.2 * found.mean(axis=0)
        mean = np.abs(found).mean(axis=1, keepdims=True)
        usual = _LARGE if found.shape[1] > 1 else _LARGE_IF_ALONE
        large = np.maximum(np.abs(found) - usual * mean, 0) / (np.linalg.norm(found) or 1)
        even = 0 if signed else _EVEN if evenly else _LESS_EVEN
        expected = found + even * mean + 1e-3 * (1 + mean.mean())
        expected /= np.abs(expected).max() or 1  # at a huge budget its fourth power would overflow
        squares = expected**2
        draws = min(int(squares.sum() ** 2 / np.vdot(squares, squares) + 1e-9), _MANY_DRAWS)
        return cls(expected / np.sqrt(squares.sum(axis=1, keepdims=True)), large, draws)


def smoothed(amounts: Floats) -> Floats:
    """Drawn toward their mean, as far as noise explains their differences (James and Stein)."""
    mean, variance = amounts.mean(axis=1, keepdims=True), amounts.var(axis=1, keepdims=True)
    return np.asarray(mean + (amounts - mean) * (1 - 1 / np.maximum(variance, 1)))


def pooled(layers: Floats, left_out: int) -> Floats:
    """All layers, each as far as it shows people. The one to fit would match its own noise."""
    weights = np.maximum(layers.sum(axis=(1, 2)) / math.sqrt(layers[0].size) - _FAINT, 0)
    weights[left_out] = 0
    return smoothed(np.tensordot(weights / (np.linalg.norm(weights) or 1), layers, 1))


def estimated(
    seen: Floats,
    shape: Shape,
    noise: Noise,
    person: float,
    chance: float,
    near: bool,
    signed: bool,
) -> Layer | None:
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
    variance = _CAUTION[noise.power] * trust**2 + (1 - trust) ** 2 * (prior + error**2)
    amounts = expected + trust * (seen - expected)
    return Layer(amounts, variance, trust, everywhere | outliers.any(axis=0), bool(outliers.any()))


def _shows_faintly(seen: Floats, shape: Shape, chance: float) -> bool:
    """The likelihood ratio test for a little in each of many groups, under Laplace noise.

    That noise has a sharp peak, so the signs of small amounts tell up to twice what their sum does.
    """
    size = -NormalDist().inv_cdf(chance)
    faint = size / math.sqrt(len(seen)) * shape.shares
    return bool(math.sqrt(2) * np.sum(np.abs(seen) - np.abs(seen - faint)) > size**2 / 2)


def _fitted(
    seen: Floats, shares: Floats, least: float, signed: bool, left_out: Any = None
) -> tuple[Floats, Floats]:
    """The multiple of `shares` that `seen` is taken to be, and its error. 0 if noise would do."""
    used = shares if left_out is None else shares * ~left_out
    lengths = np.sqrt(np.vecdot(used, used))
    inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    sizes = np.vecdot(seen, used) * inverse
    evidence = np.abs(sizes) if signed else sizes
    shown = max(evidence.sum() / math.sqrt(sizes.size), evidence.max() - 1)
    error = shares * (inverse * ((shown > least) & (evidence > 1)))[:, None]
    kept = max(1 - _SHRINK / max(shown, 1) ** 2, _LEAST_KEPT)
    return kept * sizes[:, None] * error, error
