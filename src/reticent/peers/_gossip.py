"""The method of a `fit` that a ledger stores in format 1, so that such a run can be finished.

Its numbers are part of that format's fingerprint, so none of them can change.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from reticent._accounting import (
    Cost,
    discrete_mu,
    discrete_sigma,
    gaussian_holds,
    gaussian_mu,
    parse_delta,
    parse_epsilon,
)
from reticent._errors import QueryError
from reticent._noise import Integers, add, discrete_gaussian
from reticent.peers._arguments import MOST_ROUNDS, each, positive, whole
from reticent.peers._graphs import Graph, public_randomness
from reticent.peers._losses import parse_loss
from reticent.peers._method import Method, Oracle
from reticent.peers._vectors import Floats, Indices

CLIP_UNITS = 2**24
_DEFAULT_ROUNDS = 500
# These bear on accuracy alone. Steps and distances are in units of 1 / curvature.
_MEMORIES = 15  # a run is this many times as long as the velocity remembers
_WARM_UP = 0.3  # the part of the run that the final model does not average over
_LONGEST_STEP = 1.75
_MOST_DRIFT = 0.9  # how far noise may carry the sites' mean, over the whole run
_MOST_WANDER = 0.25  # how far noise may carry a site from that mean


class Gossip(Method):
    """Each round, a site adds discrete Gaussian noise to its total of clipped gradients.

    Assumes an oracle of L2 sensitivity CLIP_UNITS. A message is a function of the noisy total and
    of earlier messages. T adaptive Gaussian rounds compose to exactly one with sqrt(T) times the
    sensitivity (Dong, Roth and Su, 2022), so all of a site's messages are (epsilon, delta)-DP.

    A message has three parts: the position, the velocity, and the mean of the late positions,
    which is the model. The velocity is mixed too, so a site's noise and its own leanings have
    spread across the graph before they move anyone far.
    """

    limit = 1e100
    pooled = True

    def __init__(
        self,
        agents: int,
        dimensions: int,
        *,
        loss: str,
        graph: Any,
        epsilon: object,
        delta: object,
        size: object,
        clip: object = 1,
        step: object = None,
        rounds: int | None = None,
    ) -> None:
        network = Graph(graph, agents)
        epsilons = each(epsilon, "epsilon", agents, parse_epsilon)
        deltas = each(delta, "delta", agents, parse_delta)
        if not all(deltas):
            raise QueryError("fit adds Gaussian noise, so it needs a delta above 0, such as 1e-6.")
        sizes = each(size, "size", agents, lambda value: Fraction(positive(value, "size")))
        rounds = _DEFAULT_ROUNDS if rounds is None else whole(rounds, "rounds", 1, MOST_ROUNDS)
        self.clip = positive(clip, "clip")
        super().__init__(network, rounds, list(map(Cost, epsilons, deltas)), dimensions)
        self.start = np.zeros(3 * dimensions)
        self._sigmas = [self._calibrate(cost) for cost in self.costs]
        in_clips = np.array(self._sigmas, dtype=np.float64)[self.tiers] / CLIP_UNITS
        self.noise_scales = in_clips * self.clip

        # Rows count equally, except that a site is discounted where its noise outweighs the
        # sampling error of its rows. The factors make the sites' mean a gradient for one row.
        rows = np.array(sizes, dtype=np.float64)
        trust = rows / (rows + dimensions * in_clips**2 / rounds)
        self._factors = trust / np.mean(trust * rows)
        self._noises = self._factors * self.noise_scales
        self.mean_noise = float(np.linalg.norm(self._noises)) / agents / math.sqrt(rounds)
        """The noise on that gradient, averaged over all rounds."""
        self._forgetting = min(_MEMORIES / rounds, 1)
        curvature = parse_loss(loss).curvature or 1
        self.step = self._tuned_step(curvature) if step is None else positive(step, "step")

    def _calibrate(self, cost: Cost) -> Fraction:
        epsilon = Fraction(cost.epsilon)
        square = self.rounds * CLIP_UNITS**2
        sigma = discrete_sigma(square, gaussian_mu(epsilon, cost.delta))
        if not gaussian_holds(discrete_mu((square, sigma)), epsilon, cost.delta):
            raise QueryError(f"No noise could be shown to meet {cost}. Choose a less extreme one.")
        return sigma

    def _tuned_step(self, curvature: float) -> float:
        """The longest step at which noise alone moves neither the mean nor any site too far."""
        noises, drift = self._noises, self.mean_noise * self.rounds
        generator = public_randomness()
        probes = math.ceil(200 / len(noises))
        state, wander = np.zeros((len(noises), 2 * probes)), 0.0
        for round in range(1, self.rounds + 1):
            state = self.graph.at(round)(state)
            position, velocity = state[:, :probes], state[:, probes:]
            pushes = generator.normal(size=velocity.shape) * noises[:, None]
            velocity += self._forgetting * (pushes - velocity)
            position -= velocity
            wander += position.var(axis=0).mean() / self.rounds
        longest = min(_LONGEST_STEP, _MOST_DRIFT / drift, _MOST_WANDER / math.sqrt(wander))
        return float(f"{longest / curvature:.2g}")  # so that every machine gets the same number

    def scale(self, round: int, tier: int) -> Fraction:
        return self._sigmas[tier]

    def _draw(self, scale: Fraction, count: int) -> Integers:
        return discrete_gaussian(scale, count)

    def advance(self, round: int, mixed: Floats, agents: Indices, oracle: Oracle) -> Floats:
        position, velocity, model = np.split(mixed, 3, axis=1)
        noisy = add(oracle(position), self.noise(round, agents))
        # Only the noisy integers are used from here on, so floats can leak nothing.
        gradient = noisy.astype(np.float64) * (self.clip / CLIP_UNITS) * self._factors[agents, None]
        velocity = velocity + self._forgetting * (gradient - velocity)
        position = position - self.step * velocity
        averaged = max(round - int(_WARM_UP * self.rounds), 1)
        model = model + (position - model) / averaged
        message: Floats = np.hstack([position, velocity, model])
        return message.clip(-self.limit, self.limit)

    def estimates(self, messages: Floats) -> Floats:
        return messages[:, -self.dimensions :]

    def settings(self) -> dict[str, float]:
        return {"step": self.step, "clip": self.clip, "rounds": self.rounds}
