"""From noisy gradients and Hessians to a step, and to the covariance of where it leads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reticent.peers._sums import Measured
from reticent.peers._vectors import Floats

_WEAK = 2.0  # an eigenvalue below this many times the noise on it could be zero
_LEAST = 1e-7  # of the mean eigenvalue: rounding to the grid


@dataclass(frozen=True, eq=False)
class Derivatives:
    """Of the sites' total loss at one point, all in one basis."""

    point: Floats
    gradient: Measured
    hessian: Measured

    @property
    def eigen(self) -> tuple[Floats, Floats, float]:
        """The Hessian's eigenvalues and vectors, and how far noise could move an eigenvalue."""
        values, vectors = np.linalg.eigh(self.hessian.values)
        blur = self.hessian.noise * math.sqrt(max(len(values), 4))
        return values, vectors, max(blur, _LEAST * float(np.abs(values).mean()))


def step(at: Derivatives, prior: Floats, reach: float) -> Floats:
    """Newton's step, damped only as far as privacy noise calls for.

    It is the likeliest root of the gradient, given its noise, a normal prior on the root with
    precision `prior`, and one on the step with standard deviation `reach`.
    """
    values, vectors, blur = at.eigen
    values, noise = np.maximum(values, blur), at.gradient.noise
    gains = np.diag((values**2 + blur**2 / 2) / noise**2 + reach**-2) + vectors.T @ prior @ vectors
    pulls = values * (at.gradient.values @ vectors) / noise**2 + at.point @ prior @ vectors
    return np.asarray(-vectors @ np.linalg.lstsq(gains, pulls)[0])


def pooled(rounds: Sequence[Derivatives], root: Floats, bend: float) -> Derivatives:
    """The rounds' mean, in which one that is far from `root` counts for less.

    `bend` times a distance is about the relative change in the Hessian over that distance.
    """
    points = np.array([each.point for each in rounds])
    curvature = float(np.abs(rounds[-1].eigen[0]).mean())
    distances = np.linalg.norm(points - root, axis=1)
    changes = bend * distances * curvature / math.sqrt(len(root))

    def mean(parts: list[Measured], errors: Floats) -> tuple[Floats, Measured]:
        noises = np.array([part.noise for part in parts])
        weights = 1 / (noises**2 + errors**2)
        weights /= weights.sum()
        total = np.tensordot(weights, [part.values for part in parts], 1)
        return weights, Measured(total, float(np.linalg.norm(weights * noises)))

    weights, gradient = mean([each.gradient for each in rounds], changes * distances / 2)
    _, hessian = mean([each.hessian for each in rounds], changes / 2)
    return Derivatives(weights @ points, gradient, hessian)


def uncertainty(at: Derivatives, variance: Measured) -> tuple[Floats, Floats]:
    """The root's covariance, and the part of it along directions that the noise hides.

    It is the sandwich covariance, with the noise added inside. At the true root, the noisy linear
    model of the gradient is off by sampling error, the gradient's noise, and the Hessian's noise
    times the distance from `at.point`. That distance is itself uncertain, and solving for it widens
    the intervals as Fieller's method does.
    """
    values, vectors, blur = at.eigen
    weak = values < _WEAK * blur
    inverse = vectors / np.maximum(values, blur) @ vectors.T
    spreads, axes = np.linalg.eigh(variance.values)
    noise = at.gradient.noise**2 + variance.noise / 3  # too low a variance would cost coverage
    covariance = inverse @ (axes * (spreads.clip(0) + noise) @ axes.T) @ inverse

    strong, whole_step = vectors[:, ~weak], inverse @ at.gradient.values
    feedback = at.hessian.noise**2 * float((values[~weak] ** -2).sum())  # at most 1 / _WEAK^2
    distance = whole_step @ whole_step + np.trace(strong.T @ covariance @ strong)
    covariance += at.hessian.noise**2 * distance / (1 - feedback) * inverse @ inverse
    if np.median(values) < _WEAK * blur:  # the few that seem strong are so by luck
        return covariance, covariance
    onto_weak = vectors[:, weak] @ vectors[:, weak].T
    return covariance, onto_weak @ covariance @ onto_weak


def shortfall(at: Derivatives, estimate: Floats) -> Floats:
    """How far damping has kept `estimate` from the root, in the directions that can be seen."""
    values, vectors, blur = at.eigen
    seen = values >= _WEAK * blur
    strong = vectors[:, seen]
    gaps = (at.point - estimate) @ strong - at.gradient.values @ strong / values[seen]
    return np.asarray(strong @ gaps)
