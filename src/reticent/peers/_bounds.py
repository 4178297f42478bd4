"""The bounds of the next round, chosen from noisy histograms. They bear on accuracy alone."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from reticent.peers._histograms import Sizes
from reticent.peers._losses import LOGISTIC, POISSON, Loss
from reticent.peers._scores import Bounds
from reticent.peers._vectors import Floats

# Errors here are variances, as multiples of the sampling variance.
_MISFIT = 4e-3  # the error for each person, if all the weight were lost and the model is not exact
_HESSIAN_COST = 8  # the error from a Hessian that is all noise
_SLIGHT = 0.01
_HEADROOM = 2  # over the highest size that can be seen
_probit = NormalDist().inv_cdf


def choose(
    old: Bounds,
    seen: Mapping[str, Sizes],
    loss: Loss,
    terms: int,
    noises: Mapping[str, float],
    widest: float,
    final: bool,
) -> Bounds:
    """High enough to count everyone in full, as far as the noise of the next round allows.

    `noises` are in multiples of each block's bound. `widest` is the range of the target. A bound
    whose histogram showed nothing stays as it was.
    """
    new, dispersion, counts = old, 1.0, loss is POISSON
    if "lengths" in seen:
        new = replace(new, lengths=seen["lengths"].quantile(0.5))
    if residuals := seen.get("residuals"):
        dispersion = max(residuals.mean, counts)
        # Early on, a bias is put right later, while noise would feed on itself.
        needed = _HEADROOM * max(min(residuals.quantile(0.95), residuals.tail), counts)
        if final:
            needed = _far_tail(residuals, noises["gradient"], counts)
        new = replace(new, residuals=min(needed, widest**2))
    if not (curvatures := seen.get("curvatures")) or not (gradients := seen.get("gradients")):
        return new

    information = curvatures.people * curvatures.mean / terms
    noise = (noises["gradient"] ** 2 + noises["variance"]) / (dispersion * information)
    blur = noises["hessian"] * math.sqrt(terms) / information
    norm = _least_error(gradients, 0.5, 0.35, lambda bounds: noise * new.residuals * bounds)
    trace = _least_error(curvatures, 1, 0.6, lambda bounds: _HESSIAN_COST * (blur * bounds) ** 2)
    if loss is not LOGISTIC:
        roomy = min(_SLIGHT / (noise * norm), 16 * new.residuals, widest**2)
        new = replace(new, residuals=max(new.residuals, roomy))
    return replace(new, gradients=norm, curvatures=trace)


def _least_error(
    sizes: Sizes, power: float, least: float, noise: Callable[[Floats], Floats]
) -> float:
    """The bound that best trades noise against weight lost, from the quantile `least` up.

    Weights bring no bias if the model is right. Real models never quite are, and the coefficients
    then drift from those of the unweighted fit, by about as much as the weight that is lost.
    """
    highest = _HEADROOM * max(sizes.tail, sizes.quantile(least))
    bounds = np.geomspace(sizes.quantile(least), highest, 40)
    weights = np.minimum(bounds[:, None] / sizes.middles, 1) ** power
    kept = weights @ sizes.counts / sizes.people
    errors = noise(bounds) / kept**2 + _MISFIT * sizes.people * (1 - kept) ** 2
    return float(bounds[np.flatnonzero(errors <= errors.min() + _SLIGHT / 2)[-1]])


def _far_tail(sizes: Sizes, noise: float, counts: bool) -> float:
    """Where too few people are left for clipping them to matter beside the noise.

    Clipping a skewed residual is a bias that no interval would show, so the part of the tail that
    can be seen is carried on as a log-normal one, which is heavier than most. With `counts` there
    is always room for one event, however rare.
    """
    hidden = min(sizes.hidden / sizes.people, 0.12)
    spared, start = min(max(noise * 0.7, 0.1) / sizes.people, hidden), min(20 * hidden, 0.3)
    base, top = (max(sizes.quantile(1 - share), counts) for share in (start, hidden))
    further = (_probit(hidden) - _probit(spared)) / (_probit(start) - _probit(hidden))
    # The slope is noisy, so it is held between those of two power laws.
    least, most = (hidden / spared) ** 0.35, (hidden / spared) ** 0.9
    return float(top * max(min((top / base) ** further, most), least, _HEADROOM))
