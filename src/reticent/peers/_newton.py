"""Newton's method on noisy sums: a dozen rounds, whatever the graph and the columns' scales."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from reticent.peers import _bounds, _inference, _scales, _scores, _unbounded
from reticent.peers._calibration import Calibration, Sites, site_weights
from reticent.peers._inference import Derivatives
from reticent.peers._layout import CRITICAL
from reticent.peers._losses import LINEAR, LOGISTIC, POISSON, Loss
from reticent.peers._outcome import Outcome
from reticent.peers._records import Records
from reticent.peers._scales import Scales
from reticent.peers._schedule import Stage, schedule
from reticent.peers._scores import Bounds, Query, Range
from reticent.peers._sums import Measured, Solver, SumMethod
from reticent.peers._vectors import Floats, Whole

MOST_TERMS = 100
"""The Hessian's noise grows faster than the terms do, so with more it is of no use."""
# These bear on accuracy alone. Effects are on the linear predictor.
_LONGEST_STEP = {LOGISTIC: 3.0, POISSON: 1.0}  # in root mean square over the rows
_INDICATOR_EFFECT = 3.0
_MOST_STRETCH = 12.0  # of an indicator's square, against a direction that is already whitened
_SETTLED = 4.0  # standard errors
_NEGLIGIBLE = 1e-5  # of the size of the target
_CLEAR = 4.0  # a mean eigenvalue, over the noise on one
_BEND = 1.0
_COARSE_BELOW = 400  # people, over the noise that the whole budget would buy


class Newton(SumMethod):
    """`scales` is None for bare arrays, whose first round then finds them."""

    step = clip = 1.0

    def __init__(
        self,
        sites: Sites,
        loss: Loss,
        terms: int,
        rounds: int | None = None,
        scales: Scales | None = None,
        target_range: Range | None = None,
    ) -> None:
        calibration = Calibration(sites, site_weights(sites, terms))
        self.loss, self.terms, self.scales = loss, terms, scales
        self.target_range = target_range or loss.range
        signal = calibration.people / calibration.noise
        self.coarse = signal < _COARSE_BELOW
        self.schedule = schedule(loss, terms, signal, scales is None, rounds)
        super().__init__(calibration, [round.blocks for round in self.schedule])

    def solver(self) -> Solver:
        return _Solver(self)

    def settings(self) -> dict[str, Any]:
        # Sites compare this name. Change it with any rule that turns totals into the next query.
        return {"solver": "newton", **super().settings()}


class _Solver(Solver):
    def __init__(self, method: Newton) -> None:
        self._method, self._path = method, list[Floats]()
        self._finals: list[Derivatives] = []
        self._fitted: Outcome | None = None
        self._start(method.scales or Scales(np.ones(method.terms), np.zeros(method.terms)))

    def _start(self, scales: Scales) -> None:
        method = self._method
        loss, terms = method.loss, method.terms
        length = 1 + terms / 4
        residual = {LINEAR: scales.target, LOGISTIC: 1.0, POISSON: 8.0}[loss]
        curvature, room = (0.25, 0.25) if loss is LOGISTIC else (1, 1)
        bounds = Bounds(curvature * length, room * length, residual**2, length)
        basis, self._inverse = np.diag(1 / scales.columns), np.diag(scales.columns)
        self._query = Query(np.zeros(terms), basis, bounds, method.target_range, method.coarse)
        self._ranges = scales.columns * scales.indicators
        self._unit = scales.target if loss is LINEAR else 1.0

    @property
    def _stage(self) -> Stage:
        return self._method.schedule[len(self._path)].stage

    def measure(self, records: Records, units: Mapping[str, Whole]) -> dict[str, Whole]:
        if self._stage is Stage.SCALES:
            return _scales.measure(records, units)
        return _scores.measure(records, self._query, units, self._stage is Stage.LOGS)

    def update(self, measured: Mapping[str, Measured]) -> None:
        if self._stage is Stage.SCALES:
            self._start(_scales.read(measured))
        elif self._stage is Stage.BOUNDS:
            self._query = replace(self._query, bounds=self._next_bounds(measured))
        elif self._stage is Stage.FINAL:
            self._refine(measured)
        else:
            at, bounds = self._derivatives(measured), self._next_bounds(measured)
            self._query = replace(self._query, bounds=bounds)
            self._move(at.point + self._step(at))
            self._whiten(at)
        self._path.append(self._query.point)

    def result(self) -> Outcome:
        assert self._fitted is not None
        return replace(self._fitted, path=np.array(self._path))

    @property
    def _loss(self) -> Loss:
        return LINEAR if self._stage is Stage.LOGS else self._method.loss

    def _derivatives(self, measured: Mapping[str, Measured]) -> Derivatives:
        query = self._query
        return Derivatives(
            self._inverse @ query.point,
            measured["gradient"].times(query.bounds.gradient_norm),
            measured["hessian"].symmetric().times(query.bounds.curvatures),
        )

    def _next_bounds(self, measured: Mapping[str, Measured]) -> Bounds:
        method, query = self._method, self._query
        seen = {
            name: sizes
            for name, each in measured.items()
            if name in _scores.HISTOGRAMS
            and (sizes := query.histogram(name).read(each.values, each.noise))
        }
        later = [round for round in method.schedule[len(self._path) + 1 :] if round.steps]
        final = later[0].stage is Stage.FINAL
        using = later if final else later[:1]
        noises = {
            name: sum(method.noise(round.blocks[name]) ** -2 for round in using) ** -0.5
            for name in ("gradient", "hessian")
        }
        noises["variance"] = method.noise(method.blocks[-1]["variance"]) * final
        low, high = self._loss.range if self._stage is Stage.LOGS else query.target_range
        terms, widest = method.terms, high - low
        return _bounds.choose(query.bounds, seen, self._loss, terms, noises, widest, final)

    @property
    def _spread(self) -> float:
        """The root mean square change in the linear predictor that a step of length 1 makes."""
        bounds = self._query.bounds
        lengths = bounds.curvatures if self._method.loss is LINEAR else bounds.lengths
        return math.sqrt(lengths / self._method.terms)

    def _indicator_metric(self) -> Floats:
        """The sum of the indicators' squared effects, as a quadratic form in the basis."""
        effects = self._ranges[:, None] * self._query.basis
        return effects.T @ effects

    def _step(self, at: Derivatives) -> Floats:
        prior = self._indicator_metric() / (_INDICATOR_EFFECT * self._unit) ** 2
        if self._loss is LINEAR:
            reach = math.sqrt(self._query.bounds.residuals) * 1.5
            return _inference.step(at, prior, reach / self._spread)
        reach = _LONGEST_STEP[self._loss] / self._spread
        step = _inference.step(at, prior, reach)
        return step / max(float(np.linalg.norm(step)) / reach / 1.5, 1)

    def _move(self, point: Floats) -> None:
        self._query = replace(self._query, point=self._query.basis @ point)

    def _whiten(self, at: Derivatives) -> None:
        """Change the basis so that the Hessian is round, as far as it can be seen.

        A rare indicator is stretched only so far. Beyond that, its people would be weighted down,
        it would look smaller still, and it would be stretched again for ever.
        """
        values, vectors, blur = at.eigen
        real = max(1 - blur**2 / max(float(values.var()), blur**2), 0)  # noise alone spreads them
        values, query = (values.mean() + real * (values - values.mean())).clip(0), self._query
        level = max(float(values.mean()), blur)
        # A direction that cannot be seen may be far smaller still, as when a column is far from
        # centred. Stretching it too far is put right in the next round, if there is one.
        again = self._method.schedule[len(self._path) + 1].stage is Stage.WARM_UP
        bold = again and level > _CLEAR * blur
        guesses = np.where(bold & (values < blur), blur / 8, values + blur)
        metric = vectors * guesses @ vectors.T / level
        metric += self._indicator_metric() / self._spread**2 / _MOST_STRETCH
        sizes, axes = np.linalg.eigh(metric)
        stretch = axes / np.sqrt(sizes.clip(sizes[-1] * 1e-12)) @ axes.T
        # The trace is kept, so that the bounds still fit.
        seen = vectors * np.minimum(values + blur / 4, guesses) @ vectors.T
        stretch *= math.sqrt(np.trace(seen) / np.trace(stretch @ seen @ stretch))
        self._query = replace(query, basis=query.basis @ stretch)
        self._inverse = np.linalg.inv(stretch) @ self._inverse

    def _refine(self, measured: Mapping[str, Measured]) -> None:
        last = self._derivatives(measured)
        self._finals.append(last)
        bend = 0 if self._loss is LINEAR else _BEND * self._spread
        root = last.point + self._step(last)
        for _ in range(2):
            at = _inference.pooled(self._finals, root, bend)
            root = at.point + self._step(at)
        self._move(root)
        if "variance" not in measured:
            return
        basis, bound = self._query.basis, self._query.bounds.gradient_norm
        variance = measured["variance"].symmetric().times(bound**2)
        covariance, unseen = _inference.uncertainty(at, variance)
        moved = root - last.point
        surprise = math.sqrt(max(float(moved @ np.linalg.lstsq(covariance, moved)[0]), 0))
        # A target with no error at all has standard errors that shrink with every round.
        negligible = float(np.linalg.norm(moved)) * self._spread < _NEGLIGIBLE * self._unit
        shortfall = _inference.shortfall(at, root)
        covariance = basis @ (covariance + np.outer(shortfall, shortfall)) @ basis.T
        self._fitted = Outcome(
            self._query.point,
            settled=negligible or surprise < math.sqrt(len(root)) + _SETTLED,
            covariance=covariance,
            unseen=basis @ unseen @ basis.T,
            unbounded=self._unbounded(last, covariance),
        )

    def _unbounded(self, last: Derivatives, covariance: Floats) -> Floats:
        query, variances, units = self._query, np.abs(np.diag(covariance)), self._ranges
        steps = query.basis @ _inference.shortfall(last, last.point)
        margins = CRITICAL * np.sqrt(variances)
        if self._loss is LINEAR:
            limit = math.sqrt(query.bounds.residuals)
            return _unbounded.clipped(steps * units, margins * units, limit)
        # How far a rise of 1 in each coefficient, with the others following, moves the predictor.
        spreads = np.linalg.norm(self._inverse @ (covariance / variances), axis=0) * self._spread
        units = np.where(units > 0, units, spreads)
        return _unbounded.separated(query.point * units, steps * units, margins * units)
