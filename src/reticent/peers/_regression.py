"""A regression among sites: its method, its rows, and its coefficients in the user's units."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from reticent._errors import DataError, QueryError
from reticent.peers._arguments import MOST_ROUNDS, positive, whole
from reticent.peers._calibration import Sites
from reticent.peers._columns import INTERCEPT, Category, Column, Design, Term, parse_bounds
from reticent.peers._gradient import GradientDescent
from reticent.peers._losses import LINEAR, LOGISTIC, POISSON, Loss
from reticent.peers._newton import MOST_TERMS, Newton
from reticent.peers._records import Records, numbers
from reticent.peers._scales import Scales
from reticent.peers._scores import Range
from reticent.peers._vectors import Floats

if TYPE_CHECKING:
    from reticent.peers._rows import Rows

Fitter = Newton | GradientDescent


def levels_of(features: Mapping[str, Column]) -> dict[str, Sequence[str] | None]:
    return {
        name: column.levels if isinstance(column, Category) else None
        for name, column in features.items()
    }


def offsets_of(exposures: Floats) -> Floats:
    """Not finite where an exposure is not above 0, which leaves its row out."""
    with np.errstate(all="ignore"):
        return np.log(exposures)


class Regression:
    """Of a target on the columns of bare arrays, as they are."""

    scales: Scales | None = None
    target_range: Range | None = None

    def __init__(self, loss: Loss, terms: int) -> None:
        self.loss, self.subject = loss, "y"
        self.lines = self.terms = [Term(f"x{at}") for at in range(terms)]

    @property
    def title(self) -> str:
        wording = {LINEAR: "{}", LOGISTIC: "log-odds of {}", POISSON: "log-rate of {}"}
        return wording[self.loss].format(self.subject)

    def method(self, sites: Sites, rounds: object, clip: object, step: object) -> Fitter:
        """Newton's, unless a step is given or the terms are too many."""
        terms, bound = len(self.terms), positive(clip, "clip")
        most = None if rounds is None else whole(rounds, "rounds", 1, MOST_ROUNDS)
        if step is None and terms <= MOST_TERMS:
            return Newton(sites, self.loss, terms, most, self.scales, self.target_range)
        length = None if step is None else positive(step, "step")
        return GradientDescent(sites, self.loss, terms, most, bound, length)

    def changes(self, weights: Floats) -> Floats:
        """The linear part of `coefficients`, along the last axis."""
        return weights

    def coefficients(self, weights: Floats) -> Floats:
        return self.changes(weights)

    def predict(self, weights: Floats, data: Any, exposure: Any) -> Floats:
        rows = numbers(data, "X")
        if rows.ndim != 2 or rows.shape[1] != len(weights):
            raise DataError(f"X must be rows by {len(weights)} features.")
        return self._means(rows @ weights, exposure)

    def _means(self, margins: Floats, exposure: Any) -> Floats:
        if exposure is None:
            return self.loss.mean(margins)
        exposures = numbers(exposure, "exposure")
        if self.loss is not POISSON or exposures.shape not in ((), margins.shape):
            raise QueryError("exposure is for a Poisson model: one number, or one a row.")
        return self.loss.mean(margins) * exposures


class NamedRegression(Regression):
    """Of one named column on others, with an intercept. A linear target is mapped to [-1, 1]."""

    def __init__(
        self,
        loss: Loss,
        features: Mapping[str, Column],
        target: object,
        target_bounds: object = None,
        above: float | None = None,
        exposure: object = None,
    ) -> None:
        if not isinstance(target, str) or (loss is LINEAR and target_bounds is None):
            key = "target_bounds" if isinstance(target, str) else "target"
            raise QueryError(f"The loss {loss.name!r} needs {key}. Declare it.")
        if not features or target in features or INTERCEPT in features:
            raise QueryError(
                "features must give bounds or levels for at least one column, and not for the "
                "target."
            )
        for key, value, used in (
            ("target_bounds", target_bounds, loss is not LOGISTIC),
            ("above", above, loss is LOGISTIC),
            ("exposure", exposure, loss is POISSON),
        ):
            if value is not None and not used:
                raise QueryError(f"{key} has no meaning with loss {loss.name!r}. Remove it.")
        if not isinstance(exposure, str | None) or exposure in (target, *features):
            raise QueryError("exposure must name a column that is no feature, nor the target.")
        if not isinstance(above, Real | None) or not abs(above or 0) < 1e300:
            raise QueryError("above must be a finite number.")
        self.loss, self.design, self._above = loss, Design(features), above or 0
        self.lines, self.terms = self.design.lines, self.design.terms
        self.subject = f"{target} > {self._above:g}" if loss is LOGISTIC else target
        self.exposure = exposure
        self.columns = levels_of(features) | dict.fromkeys(filter(None, [target, exposure]))
        self._bounds = None if target_bounds is None else parse_bounds(target, target_bounds)
        self._middle, self._reach = 0.0, 1.0
        if self._bounds and loss is LINEAR:
            self._middle, self._reach = self._bounds.middle, self._bounds.reach
            self.target_range = (-1, 1)
        elif self._bounds:
            if self._bounds.low < 0:
                raise QueryError(f"{target!r} is a count, so its bounds cannot go below 0.")
            self.target_range = (self._bounds.low, self._bounds.high)
        self.scales = Scales(np.full(len(self.terms), self.design.scale), self.design.indicators())

    def records(self, sites: Sequence["Rows"], by_person: bool) -> Records:
        pairs, at = [], len(self.design.features)
        for rows in sites:
            target = rows.values[:, at]
            if self._bounds:
                target = target.clip(self._bounds.low, self._bounds.high)
            y = target > self._above if self.loss is LOGISTIC else target - self._middle
            pairs.append((self.design.matrix(rows.values), y / self._reach))
        people = [rows.people for rows in sites] if by_person else None
        offsets = [offsets_of(rows.values[:, -1]) for rows in sites] if self.exposure else None
        return Records(pairs, self.loss, people, offsets)

    def changes(self, weights: Floats) -> Floats:
        return self.design.own_units(weights) * self._reach

    def coefficients(self, weights: Floats) -> Floats:
        return self.changes(weights) + np.where(np.arange(len(self.terms)), 0, self._middle)

    def predict(self, weights: Floats, data: Any, exposure: Any) -> Floats:
        from reticent.peers._rows import SiteTable  # DuckDB is slow to load

        columns = levels_of(self.design.features)
        if exposure is None and self.exposure:
            columns[self.exposure] = None
        values = SiteTable(data, columns, None).in_order()
        if self.exposure in columns:
            exposure = values[:, -1]
        margins = self.design.matrix(values) @ weights * self._reach + self._middle
        return np.where(np.isnan(values).any(axis=1), np.nan, self._means(margins, exposure))
