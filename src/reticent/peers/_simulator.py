"""`minimize`, with every agent in one process."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reticent.peers._accounts import COST_FUNCTION, Budget, Location, charge_simulation, offers
from reticent.peers._arguments import is_single
from reticent.peers._costs import Costs, parse_costs
from reticent.peers._descent import Descent
from reticent.peers._domains import Ball
from reticent.peers._method import Method, Oracle
from reticent.peers._results import Agreement, Trace
from reticent.peers._vectors import Floats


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
