"""A fitted regression's table: coefficients, intervals, ratios, and what to beware of."""

import math
from typing import Any

import numpy as np

from reticent._errors import summary
from reticent.peers._columns import INTERCEPT, Term
from reticent.peers._layout import CRITICAL, aligned, figure
from reticent.peers._outcome import Outcome
from reticent.peers._regression import Regression
from reticent.peers._vectors import Floats

_MOSTLY_UNSEEN = 0.3  # of a coefficient's variance
_TOGETHER = 0.9  # a correlation between two coefficients


class Coefficients:
    """An interval that could not be trusted is left open, at one end or both."""

    def __init__(self, regression: Regression, outcome: Outcome) -> None:
        self.regression, self.notes = regression, list[str]()
        self.names = [term.name for term in regression.terms]
        self.estimates = regression.coefficients(outcome.estimate)
        self.errors = np.full(len(self.names), np.inf)
        self.covariance = None
        self.converged = bool(outcome.settled)
        if outcome.settled is False:
            perfect = "for a term that predicts the target perfectly"
            remedy = "step and clip" if outcome.covariance is None else perfect
            self.notes.append(
                "The fit has not converged, so do not use these coefficients. Leave rounds unset "
                f"or raise it, and check {remedy}."
            )
        elif outcome.covariance is None or outcome.unseen is None:
            self.notes.append(
                "Gradient descent gives no intervals, and its coefficients may fall short of the "
                "true ones. For intervals, leave step unset and use at most 100 terms."
            )
        else:
            self.covariance, unseen = (
                regression.changes(regression.changes(matrix).T)
                for matrix in (outcome.covariance, outcome.unseen)
            )
            variances = np.diag(self.covariance)
            hidden = np.diag(unseen) >= _MOSTLY_UNSEEN * variances
            self.errors = np.where(hidden, np.inf, np.sqrt(variances.clip(0)))
            self._note_hidden([name for name, out in zip(self.names, hidden, strict=True) if out])
        self.low, self.high = (self.estimates + side * CRITICAL * self.errors for side in (-1, 1))
        if self.converged and outcome.covariance is not None and outcome.unbounded is not None:
            self._open_ends(outcome.covariance, outcome.unbounded)

    def _open_ends(self, covariance: Floats, unbounded: Floats) -> None:
        """Of each unbounded coefficient, and of any that must move with it."""
        sides = unbounded / np.sqrt(np.abs(np.diag(covariance)))
        moves = self.regression.changes(covariance * sides[:, None])
        below, above = ((side * moves > _TOGETHER * self.errors).any(axis=0) for side in (-1, 1))
        self.low[below], self.high[above] = -np.inf, np.inf
        if names := [name for name, out in zip(self.names, below | above, strict=True) if out]:
            cause = (
                "may predict the target perfectly, as when a level has almost no events"
                if self.regression.loss.ratio
                else "has few rows, whose residuals may all have been clipped"
            )
            self.notes.append(
                f"The interval is open at one end for {summary(names)}. Such a term {cause}. Use "
                "the other end, and not the coefficient."
            )

    def _note_hidden(self, names: list[str]) -> None:
        if len(names) == len(self.names):
            self.converged = False
            self.notes.append(
                "The fit has not converged: the noise hides the rows, so do not use these "
                "coefficients. Use more rows, fewer terms, a larger epsilon, or colluding, and "
                "leave rounds unset."
            )
        elif names:
            self.notes.append(
                f"The noise hides {summary(names)}. Such a term has too few rows, varies too "
                "little within its bounds, or is nearly a sum of others. It gets no interval, and "
                "its coefficient should not be used."
            )

    def row(self, line: Term) -> dict[str, Any]:
        """A reference level has a coefficient of 0 and no interval."""
        numbers = [0.0, 0.0, 0.0, 0.0]
        if not line.is_reference:
            at = self.names.index(line.name)
            numbers = [float(x[at]) for x in (self.estimates, self.low, self.high, self.errors)]
        keys = ("coefficient", "low", "high", "standard_error")
        row: dict[str, Any] = {"term": line.name, **dict(zip(keys, numbers, strict=True))}
        if ratio := self.regression.loss.ratio:
            name = ratio.replace(" ", "_")
            with np.errstate(over="ignore"):
                ratios = np.exp(numbers[:3]).tolist()
            row |= zip((name, f"{name}_low", f"{name}_high"), ratios, strict=True)
        return row

    def rows(self) -> list[dict[str, Any]]:
        return [self.row(term) for term in self.regression.terms]

    def cells(self, line: Term, as_ratio: bool) -> list[str]:
        """The estimate and its interval, as text."""
        if line.is_reference:
            return ["1" if as_ratio else "0", "reference"]
        values = list(self.row(line).values())
        middle, low, high = values[5:] if as_ratio else values[1:4]
        if not math.isfinite(values[4]):
            return [figure(middle, math.inf), "unknown"]
        width = min(high - low, 10 * low) if as_ratio else high - low
        return [figure(middle, width), f"{figure(low, width)} to {figure(high, width)}"]

    def table(self) -> tuple[list[str], list[list[str]]]:
        ratio, rows = self.regression.loss.ratio, []
        for line in self.regression.lines:
            rows.append([line.name, *self.cells(line, False)])
            if ratio:
                rows[-1] += ["", ""] if line.column == INTERCEPT else self.cells(line, True)
        header = [self.regression.title, "coefficient", "95% interval"]
        return header + ([ratio, "95% interval"] if ratio else []), rows

    def __str__(self) -> str:
        return aligned(*self.table())
