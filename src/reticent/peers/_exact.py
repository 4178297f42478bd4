"""The answers with no privacy at all, for a simulation or the demo to be compared with."""

import numpy as np

from reticent.peers._domains import Domain
from reticent.peers._losses import LINEAR
from reticent.peers._records import Records
from reticent.peers._vectors import Floats

_NEWTON_STEPS, _GRADIENT_STEPS = 100, 3_000
_DONE = 1e-9


def maximum_likelihood(records: Records) -> Floats:
    """By Newton's method, with no step that moves a linear predictor by more than 2."""
    x, loss, best = records.features, records.loss, np.zeros(records.dimensions)
    for _ in range(_NEWTON_STEPS):
        means = loss.mean(x @ best + records.offsets)
        step = np.linalg.lstsq(x.T * loss.slope(means) @ x, x.T @ (records.targets - means))[0]
        change = np.abs(x @ step).max(initial=0)
        best = best + (step if loss is LINEAR else step / max(change / 2, 1))
        if change < _DONE:
            break
    return best


def best_in_domain(records: Records, domain: Domain) -> Floats:
    """The least sum of the sites' mean losses, by Nesterov's method with restarts."""
    best = ahead = np.zeros(records.dimensions)
    streak = 0
    for _ in range(_GRADIENT_STEPS):
        gradient = records.mean_gradients(np.tile(ahead, (records.sites, 1))).mean(axis=0)
        new = domain.project((ahead - gradient / (records.loss.curvature or 1))[None])[0]
        if np.abs(new - ahead).max() < _DONE:
            break
        streak = 0 if (ahead - new) @ (new - best) > 0 else streak + 1
        best, ahead = new, new + streak / (streak + 3) * (new - best)
    return best
