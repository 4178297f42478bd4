"""What `fit` or `describe` will give under each promise, from public sizes alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reticent.peers._arguments import whole
from reticent.peers._calibration import Calibration, Sites, parse_sites, site_weights
from reticent.peers._layout import CRITICAL
from reticent.peers._losses import LINEAR, LOGISTIC, POISSON, Loss, parse_loss
from reticent.peers._newton import MOST_TERMS
from reticent.peers._tabulation import Tabulation

# From runs on simulated rows: the square of the bound on a person's gradient, over their usual
# one, divided by the share of the budget that the last gradients get.
_BOUND_COST = {LOGISTIC: 18, LINEAR: 60, POISSON: 90}
_LEAST_SIGNAL = 15  # people over noise, times terms^-1.5, for the Hessian to be seen


@dataclass(frozen=True)
class Outlook:
    """Under one promise. A guide, within about a factor of two on typical rows."""

    colluding: int | None
    promise: str
    noise: float
    """Its standard deviation, as a multiple of what one holder of all the rows would add."""
    error: float
    """The privacy noise on a coefficient, as a multiple of its sampling error."""
    worthwhile: bool
    """False if the noise is likely to hide the rows."""

    @property
    def verdict(self) -> str:
        if not self.worthwhile:
            return "The noise is likely to hide the rows, and leave no intervals."
        return (
            f"Noise on a coefficient: about {self.error:.2g} times its sampling error, so "
            f"intervals about {math.hypot(1, self.error):.1f} times as wide as with no privacy."
        )


@dataclass(frozen=True)
class Outlooks:
    """What `plan_fit` returns."""

    chosen: Outlook
    other: Outlook | None
    """With no `colluding` if that was given, and otherwise with just under half of the sites."""

    def __str__(self) -> str:
        return "\n".join(
            f"{heading(each.colluding, each is self.chosen)}: private against {each.promise}.\n"
            f"  Noise in all: {each.noise:.3g} times a trusted curator's.\n  {each.verdict}"
            for each in filter(None, [self.chosen, self.other])
        )


def heading(colluding: int | None, chosen: bool) -> str:
    setting = "no colluding" if colluding is None else f"colluding = {colluding}"
    return f"As set, with {setting}" if chosen else f"With {setting} instead"


def _alternative(sites: Sites) -> Sites | None:
    count = len(sites.costs)
    if count == 1:
        return None
    return replace(sites, colluding=(count - 1) // 2 if sites.colluding is None else None)


def _over_curator(calibration: Calibration) -> float:
    """The curator holds the same weights, and has to meet every site's budget."""
    shares = zip(calibration.weights, calibration.sites.mus, strict=True)
    return float(calibration.noise / max(weight / float(mu) for weight, mu in shares))


def outlooks(sites: Sites, loss: Loss, terms: int) -> Outlooks:
    def outlook(sites: Sites) -> Outlook:
        calibration = Calibration(sites, site_weights(sites, terms))
        sampling = float(calibration.weights**2 @ sites.sizes)
        error = calibration.noise * math.sqrt(_BOUND_COST[loss] * terms / sampling)
        seen = calibration.people / calibration.noise > _LEAST_SIGNAL * terms**1.5
        return Outlook(sites.colluding, sites.promise, _over_curator(calibration), error, seen)

    other = _alternative(sites)
    return Outlooks(outlook(sites), outlook(other) if other else None)


def table_outlook(method: Tabulation) -> str:
    lines, sites = [], method.calibration.sites
    for each in filter(None, [sites, _alternative(sites)]):
        planned = Tabulation(each, method.features, method.by)
        margin = CRITICAL * planned.total_noise
        lines += [
            f"{heading(each.colluding, each is sites)}: private against {each.promise}.",
            f"  Noise in all: {_over_curator(planned.calibration):.3g} times a trusted curator's.",
            f"  A count in a group is within {margin:,.0f}, 95% of the time.",
        ]
    return "\n".join(lines)


def plan_fit(
    sites: int,
    *,
    loss: str,
    terms: int,
    epsilon: float | Sequence[float],
    delta: float | Sequence[float],
    size: float | Sequence[float],
    colluding: int | None = None,
) -> Outlooks:
    """Predict the error of `fit` under both promises. Reads no data and spends nothing.

    `terms` counts the coefficients, with the intercept.
    """
    declared = parse_sites(whole(sites, "sites", 1, 10**6), epsilon, delta, size, colluding)
    return outlooks(declared, parse_loss(loss), whole(terms, "terms", 1, MOST_TERMS))
