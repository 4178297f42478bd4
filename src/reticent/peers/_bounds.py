"""The bounds of the next round, chosen from noisy histograms. They bear on accuracy alone."""

import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import NormalDist

from reticent.peers._histograms import Sizes
from reticent.peers._losses import LOGISTIC, POISSON, Loss
from reticent.peers._scores import Bounds

_NOISE_TO_SAMPLING = 0.1  # in variance: noise that costs less than weighting people would
_HESSIAN_ERROR = 0.05  # likewise, in the Hessian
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
    new, dispersion = old, 1.0
    if "lengths" in seen:
        new = replace(new, lengths=seen["lengths"].quantile(0.5))
    if residuals := seen.get("residuals"):
        dispersion = max(residuals.mean, 1) if loss is POISSON else residuals.mean
        # Early on, a bias is put right later, while noise would feed on itself.
        needed = _HEADROOM * max(min(residuals.quantile(0.95), residuals.tail), loss is POISSON)
        if final:
            needed = _far_tail(residuals, noises["gradient"], loss is POISSON)
        new = replace(new, residuals=min(needed, widest**2))
    if not (curvatures := seen.get("curvatures")) or not (gradients := seen.get("gradients")):
        return new
    information = curvatures.people * curvatures.mean / terms
    noise = noises["gradient"] ** 2 + noises["variance"]  # both widen the intervals
    affordable = _NOISE_TO_SAMPLING * dispersion * information / noise
    norm = _within(affordable / new.residuals, gradients, 0.35)
    if loss is not LOGISTIC:
        roomy = min(affordable / norm, 25 * new.residuals, widest**2)
        new = replace(new, residuals=max(new.residuals, roomy))
    trace = _HESSIAN_ERROR * information / (noises["hessian"] * math.sqrt(terms))
    return replace(new, gradients=norm, curvatures=_within(trace, curvatures, 0.7))


def _within(wanted: float, sizes: Sizes, least: float) -> float:
    return max(min(wanted, _HEADROOM * sizes.tail), sizes.quantile(least))


def _far_tail(sizes: Sizes, noise: float, counts: bool) -> float:
    """Where too few people are left for clipping them to matter beside the noise.

    Clipping a skewed residual is a bias that no interval would show, so the part of the tail that
    can be seen is carried on as a log-normal one, which is heavier than most. With
    `counts` there is always room for one event, however rare.
    """
    hidden = min(sizes.hidden / sizes.people, 0.12)
    spared, start = min(max(noise / 3, 0.1) / sizes.people, hidden), min(20 * hidden, 0.3)
    base, top = (max(sizes.quantile(1 - share), counts) for share in (start, hidden))
    further = (_probit(hidden) - _probit(spared)) / (_probit(start) - _probit(hidden))
    return float(top * min(max((top / base) ** further, _HEADROOM), 50))
