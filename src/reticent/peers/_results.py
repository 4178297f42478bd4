"""What the simulator returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reticent.peers._accounts import Location
from reticent.peers._arguments import point
from reticent.peers._coefficients import Coefficients
from reticent.peers._forest import plot_forest
from reticent.peers._outcome import Outcome
from reticent.peers._plot import plot_rounds
from reticent.peers._regression import Fitter, Regression
from reticent.peers._vectors import Floats


@dataclass(frozen=True, eq=False)
class Trace:
    """How a run went. All of it is made from messages, so all of it is safe to publish."""

    disagreement: Floats = field(repr=False)
    """By round, the agents' mean squared distance from their mean."""
    _means: Floats = field(repr=False)

    def errors(self, optimum: ArrayLike) -> Floats:
        """By round, the agents' mean squared distance from `optimum`."""
        gaps = self._means - point(optimum, "optimum", self._means.shape[1])
        return np.asarray((gaps**2).sum(axis=1) + self.disagreement)

    def plot(self, path: Location, optimum: ArrayLike | None = None) -> None:
        """Save a plot of progress by round, and of error if the optimum is given."""
        curves = {"Disagreement": self.disagreement}
        if not self.disagreement.any():  # sites that share exact sums never differ
            curves = {"Distance from the result": self.errors(self._means[-1])}
        if optimum is not None:
            curves["Error"] = self.errors(optimum)
        plot_rounds(Path(path), curves)


@dataclass(frozen=True, eq=False)
class Agreement(Trace):
    """What `minimize` returns."""

    estimates: Floats
    """Agents by dimensions: each agent's last noisy state."""
    noise_scales: Floats = field(repr=False)
    """The Laplace scale of each round; agents by rounds, if epsilon was given for each agent."""
    step: float
    step_decay: float
    noise_decay: float
    rounds: int


@dataclass(frozen=True, eq=False)
class Model(Trace):
    """What `fit` returns. Print it for the table of coefficients."""

    terms: list[str]
    weights: Floats
    """One coefficient a term, in the columns' own units. Every site ends with these numbers."""
    low: Floats
    high: Floats
    """95% intervals that cover sampling and privacy noise, or are open if they could not."""
    converged: bool
    notes: list[str]
    colluding: int | None
    promise: str = field(repr=False)
    standard_errors: Floats = field(repr=False)
    covariance: Floats | None = field(repr=False)
    noise_scales: Floats = field(repr=False)
    """For each site, the standard deviation of the noise on its total gradient in the last round.
    Newton's method gives it in multiples of the most that one person adds."""
    step: float
    rounds: int
    _fitted: Coefficients = field(repr=False)
    _estimate: Floats = field(repr=False)

    def rows(self) -> list[dict[str, Any]]:
        """A dict a term, with any odds or rate ratio, ready for a data frame."""
        return self._fitted.rows()

    def predict(self, data: Any, exposure: ArrayLike | None = None) -> Floats:
        """Each row's expected target: a value, a chance or a count. NaN if a cell is unreadable.

        This is free, and hides nothing about `data`, which is given as it was to `fit`.
        """
        return self._fitted.regression.predict(self._estimate, data, exposure)

    def forest(self, path: Location) -> None:
        """Save a forest plot to a .png, .svg or .pdf file."""
        plot_forest(Path(path), self._fitted)

    def __str__(self) -> str:
        return "\n".join([str(self._fitted), *self.notes])


def model(regression: Regression, method: Fitter, outcome: Outcome) -> Model:
    fitted = Coefficients(regression, outcome)
    assert outcome.path is not None
    return Model(
        disagreement=np.zeros(method.rounds),
        _means=regression.coefficients(outcome.path),
        terms=fitted.names,
        weights=fitted.estimates,
        low=fitted.low,
        high=fitted.high,
        converged=fitted.converged,
        notes=fitted.notes,
        colluding=method.colluding,
        promise=method.calibration.sites.promise,
        standard_errors=fitted.errors,
        covariance=fitted.covariance,
        noise_scales=method.site_noises("gradient") * method.clip,
        step=method.step,
        rounds=method.rounds,
        _fitted=fitted,
        _estimate=outcome.estimate,
    )
