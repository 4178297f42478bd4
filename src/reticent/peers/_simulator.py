"""Every agent in one process: the two public entry points, and the loop that they share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reticent.peers._accounts import COST_FUNCTION, Budget, Location, charge_simulation, offers
from reticent.peers._arguments import is_single, point
from reticent.peers._costs import Costs, parse_costs
from reticent.peers._descent import Descent
from reticent.peers._domains import Ball
from reticent.peers._method import Method, Oracle
from reticent.peers._plot import plot_rounds
from reticent.peers._records import Records
from reticent.peers._regression import Regression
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
        """Save a plot of disagreement by round, and of error if the optimum is given."""
        curves = {"Disagreement": self.disagreement}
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
    """What `fit` returns."""

    weights: Floats
    """One a feature. Every site ends with these same numbers."""
    noise_scales: Floats = field(repr=False)
    """For each site, the standard deviation of the noise on its total gradient in a round."""
    step: float
    rounds: int


def simulate(
    method: Method, oracle: Oracle, progress: Callable[[int], None] = lambda round: None
) -> tuple[Floats, Trace]:
    """Each agent's estimate after the last noisy round, and the way there."""
    everyone = np.arange(method.graph.agents)
    messages = np.tile(method.start, (everyone.size, 1))
    means, disagreement = np.empty((method.rounds, method.dimensions)), np.empty(method.rounds)
    for round in range(1, method.rounds + 1):
        messages = method.advance(round, method.graph.at(round)(messages), everyone, oracle)
        estimates = method.estimates(messages)
        means[round - 1] = estimates.mean(axis=0)
        disagreement[round - 1] = estimates.var(axis=0).sum()
        progress(round)
    return estimates, Trace(disagreement, means)


def pool(estimates: Floats) -> Floats:
    """The mean of all the sites' last estimates, added in one order so that all get one answer."""
    return np.asarray(np.cumsum(estimates, axis=0)[-1] / len(estimates))


def minimize(
    gradients: Iterable[Callable[[Floats], ArrayLike]] | Costs,
    *,
    graph: Any,
    bounds: ArrayLike | Ball,
    gradient_bound: float,
    epsilon: float | Sequence[float],
    step: float | None = None,
    step_decay: float | None = None,
    noise_decay: float | None = None,
    rounds: int | None = None,
    curvature: float | None = None,
    start: ArrayLike | None = None,
    ledger: Location | None = None,
    budget: Budget | None = None,
) -> Agreement:
    """Agree on a point near the minimum of the sum of the agents' convex costs.

    Against someone who reads every message, the run is epsilon-DP for replacing any one agent's
    whole cost function (Huang, Mitra and Vaidya, 2015). Assumes that every other argument is
    public, and that each function returns a vector of the right length without raising. Gradients
    are clipped to `gradient_bound`, and one that is not finite counts as zero.

    That promise is costly: call `plan` first. Whatever is unset is tuned from public constants.
    No account is kept, unless given a `ledger` file and its lifetime `budget`.
    """
    costs = parse_costs(gradients)
    method = Descent(
        costs.agents,
        graph=graph,
        bounds=bounds,
        gradient_bound=gradient_bound,
        epsilon=offers(epsilon, 0, costs.agents, budget)[0],
        step=step,
        step_decay=step_decay,
        noise_decay=noise_decay,
        rounds=rounds,
        curvature=curvature,
        start=start,
    )
    costs.check(method.estimates(method.start), probe=ledger is not None)
    request = {"method": "minimize", "agents": costs.agents, **method.settings()}
    charge_simulation(ledger, budget, COST_FUNCTION, method.costs, request)
    estimates, trace = simulate(method, costs.gradients)
    scales = method.noise_scales()
    return Agreement(
        **vars(trace),
        estimates=estimates,
        noise_scales=scales[0] if is_single(epsilon) else scales[method.tiers],
        **vars(method.schedule),
        rounds=method.rounds,
    )


def fit(
    sites: Iterable[tuple[ArrayLike, ArrayLike]],
    *,
    loss: str,
    graph: Any,
    epsilon: float | Sequence[float],
    delta: float | Sequence[float],
    size: float | Sequence[float],
    person: Sequence[ArrayLike] | None = None,
    clip: float = 1,
    step: float | None = None,
    rounds: int | None = None,
    ledger: Location | None = None,
    budget: Budget | None = None,
) -> Model:
    """Fit one "linear" or "logistic" model to the (X, y) pairs of all the sites.

    Against someone who reads every message, the run is (epsilon, delta)-DP for adding or removing
    one row at a site, or all of one person's rows there if `person` gives each site's ids. Someone
    at several sites loses the sum. Assumes that every other argument is public, including `size`,
    a site's rough row count. The defaults suit rows of norm near 1; no intercept is added.

    No account is kept, unless given a `ledger` file and its lifetime `budget` as (epsilon, delta).
    """
    records = Records(sites, loss, person)
    epsilons, deltas = offers(epsilon, delta, records.sites, budget)
    method = Regression(
        records.sites,
        records.dimensions,
        loss=loss,
        graph=graph,
        epsilon=epsilons,
        delta=deltas,
        size=size,
        clip=clip,
        step=step,
        rounds=rounds,
    )
    request = {"method": "fit", "loss": loss, "agents": records.sites, **method.settings()}
    charge_simulation(ledger, budget, "row" if person is None else "person", method.costs, request)
    estimates, trace = simulate(method, partial(records.clipped_totals, clip=method.clip))
    return Model(
        **vars(trace),
        weights=pool(estimates),
        noise_scales=method.noise_scales,
        step=method.step,
        rounds=method.rounds,
    )
