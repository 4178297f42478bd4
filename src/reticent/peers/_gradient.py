"""Gradient descent with momentum on noisy sums, for more terms than Newton's method can take."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from reticent._errors import QueryError
from reticent.peers import _centring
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
_LONGEST_STEP = 1.75  # with no momentum, which keeps a longer one stable
_MOST_DRIFT = 0.9  # how far noise may carry the model, over the whole run
_SHARE = 60
_CLOSE = 0.02  # a squared gradient below this, in clips a person, is well within sampling error


class GradientDescent(SumMethod):
    """Each person's gradient is scaled down to a norm of `clip`.

    Unless `step` is given, a first round centres the rows and brings their norms near 1.
    """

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
        rounds = rounds or _DEFAULT_ROUNDS
        self.steps = rounds - (step is None and rounds > 1)
        first = [_centring.blocks(terms, _SHARE * self.steps)] * (rounds - self.steps)
        super().__init__(calibration, first + [{"gradient": Block(terms, _SHARE)}] * self.steps)
        self.loss, self.terms, self.clip = loss, terms, clip
        if step is None:
            if loss.curvature is None:
                raise QueryError(
                    f"With {terms:,} terms, the loss {loss.name!r} needs a step. Give one, or use "
                    "fewer terms."
                )
            drift = clip * calibration.noise / calibration.people * self.rounds
            longest = _LONGEST_STEP * min(max(self.steps / _MEMORIES, 1), 4)
            # Rounded, so that every machine gets the same number.
            step = float(f"{min(longest, _MOST_DRIFT / drift) / loss.curvature:.2g}")
        self.step = step

    def solver(self) -> Solver:
        return _Solver(self)

    def settings(self) -> dict[str, Any]:
        return {"solver": "gradient", "step": self.step, "clip": self.clip, **super().settings()}


class _Solver(Solver):
    def __init__(self, method: GradientDescent) -> None:
        self._method, self._path = method, list[Floats]()
        self._position = self._velocity = self._model = self._late = np.zeros(method.terms)
        self._centring = _centring.Centring(np.zeros(method.terms))
        self._taken, self._swing = 0, 0.0
        self._centred: Records | None = None

    def measure(self, records: Records, units: Mapping[str, Whole]) -> dict[str, Whole]:
        if "mean" in units:
            return _centring.measure(records, units)
        self._centred = self._centred or records.with_features(self._centring(records.features))
        points, clip = np.tile(self._position, (records.sites, 1)), self._method.clip
        return {"gradient": self._centred.clipped_totals(points, clip, units["gradient"])}

    def update(self, measured: Mapping[str, Measured]) -> None:
        if "mean" in measured:
            self._centring = _centring.read(measured)
        else:
            self._step(measured["gradient"])
        self._path.append(self._centring(self._model[None])[0])

    def _step(self, total: Measured) -> None:
        method, self._taken = self._method, self._taken + 1
        gradient = total.values * method.clip / method.calibration.people
        forgetting = min(_MEMORIES / method.steps, 1)
        self._velocity = self._velocity + forgetting * (gradient - self._velocity)
        self._position = self._position - method.step * self._velocity
        averaged = max(self._taken - int(_WARM_UP * method.steps), 1)
        self._model = self._model + (self._position - self._model) / averaged
        self._late = self._late + (total.values - self._late) / averaged
        self._swing += (float(total.values @ total.values) - self._swing) / averaged
        self._noise, self._averaged = total.noise, averaged

    def result(self) -> Outcome:
        """It has settled if the late gradients are little but noise, one by one and on average."""
        noise = (self._noise * (math.sqrt(self._method.terms) + 4)) ** 2
        close = _CLOSE * self._method.calibration.people
        still = self._late @ self._late < noise / self._averaged + close
        settled = bool(still and self._swing < 4 * (noise + close))
        return Outcome(self._path[-1], path=np.array(self._path), settled=settled)
