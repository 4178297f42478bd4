"""Gradient descent with momentum on noisy sums, for more terms than Newton's method can take."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from reticent._errors import QueryError
from reticent.peers._calibration import Calibration, Sites, site_weights
from reticent.peers._losses import Loss
from reticent.peers._outcome import Outcome
from reticent.peers._records import Records
from reticent.peers._sums import Block, Measured, Solver, SumMethod
from reticent.peers._vectors import Floats, Whole

_DEFAULT_ROUNDS = 500
# These bear on accuracy alone. Steps and distances are in units of 1 / curvature.
_MEMORIES = 15  # a run is this many times as long as the velocity remembers
_WARM_UP = 0.3  # the part of the run that the final model does not average over
_LONGEST_STEP = 1.75
_MOST_DRIFT = 0.9  # how far noise may carry the model, over the whole run
_CLOSE = 0.02  # a squared gradient below this, in clips a person, is well within sampling error


class GradientDescent(SumMethod):
    """Assumes rows of norm near 1. Each person's gradient is scaled down to a norm of `clip`."""

    def __init__(
        self,
        sites: Sites,
        loss: Loss,
        terms: int,
        rounds: int | None,
        clip: float,
        step: float | None,
    ) -> None:
        calibration = Calibration(sites, site_weights(sites, terms))
        super().__init__(calibration, [{"gradient": Block(terms, 1)}] * (rounds or _DEFAULT_ROUNDS))
        self.loss, self.terms, self.clip = loss, terms, clip
        if step is None:
            if loss.curvature is None:
                raise QueryError(
                    f"With {terms:,} terms, the loss {loss.name!r} needs a step. Give one, or use "
                    "fewer terms."
                )
            drift = clip * calibration.noise / calibration.people * self.rounds
            # Rounded, so that every machine gets the same number.
            step = float(f"{min(_LONGEST_STEP, _MOST_DRIFT / drift) / loss.curvature:.2g}")
        self.step = step

    def solver(self) -> Solver:
        return _Solver(self)

    def settings(self) -> dict[str, Any]:
        return {"solver": "gradient", "step": self.step, "clip": self.clip, **super().settings()}


class _Solver(Solver):
    def __init__(self, method: GradientDescent) -> None:
        self._method, self._path = method, list[Floats]()
        self._position = self._velocity = self._model = self._late = np.zeros(method.terms)

    def measure(self, records: Records, units: Mapping[str, Whole]) -> dict[str, Whole]:
        points = np.tile(self._position, (records.sites, 1))
        return {"gradient": records.clipped_totals(points, self._method.clip, units["gradient"])}

    def update(self, measured: Mapping[str, Measured]) -> None:
        method, total = self._method, measured["gradient"]
        gradient = total.values * method.clip / method.calibration.people
        forgetting = min(_MEMORIES / method.rounds, 1)
        self._velocity = self._velocity + forgetting * (gradient - self._velocity)
        self._position = self._position - method.step * self._velocity
        averaged = max(len(self._path) + 1 - int(_WARM_UP * method.rounds), 1)
        self._model = self._model + (self._position - self._model) / averaged
        self._late = self._late + (total.values - self._late) / averaged
        self._noise = total.noise / math.sqrt(averaged)
        self._path.append(self._model)

    def result(self) -> Outcome:
        """It has settled if the late gradients average to nothing but noise."""
        allowed = (self._noise * (math.sqrt(self._method.terms) + 4)) ** 2
        allowed += _CLOSE * self._method.calibration.people
        settled = bool(self._late @ self._late < allowed)
        return Outcome(self._model, path=np.array(self._path), settled=settled)
