"""How much one person may count at each site, and how much noise each site adds."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from reticent._accounting import (
    Cost,
    gaussian_holds,
    gaussian_mu,
    parse_delta,
    parse_epsilon,
    share_sigma,
    summed_mu,
)
from reticent._errors import QueryError
from reticent._noise import Integers, discrete_gaussian
from reticent.peers._arguments import each, positive, whole
from reticent.peers._vectors import Floats, Indices

UNITS = 2**32
"""The L2 sensitivity, over a whole run, of a site whose people count in full."""
_MOST_NOISE = 2**57  # a total wraps at 2^63
_NOISE_WORTH = 40  # roughly, the people whose sampling error one unit of noise matches, a term


def promise(sites: int, colluding: int | None) -> str:
    """Whom each site's epsilon and delta hold against."""
    if sites == 1:
        return "anyone who sees the result"
    controlled = "all the other sites"
    if colluding is not None:
        controlled = f"{f'at most {colluding}' if colluding else 'none'} of the {sites} sites"
    return f"someone who reads every message and controls {controlled}"


@dataclass(frozen=True, eq=False)
class Sites:
    """What the sites declare in public."""

    costs: list[Cost]
    sizes: Floats
    colluding: int | None

    @property
    def promise(self) -> str:
        return promise(len(self.costs), self.colluding)

    @cached_property
    def mus(self) -> list[Fraction]:
        mus = {cost: gaussian_mu(Fraction(cost.epsilon), cost.delta) for cost in set(self.costs)}
        return [mus[cost] for cost in self.costs]


def parse_sites(count: int, epsilon: object, delta: object, size: object, k: object) -> Sites:
    epsilons = each(epsilon, "epsilon", count, parse_epsilon)
    deltas = each(delta, "delta", count, parse_delta)
    if not all(deltas):
        raise QueryError("The noise is Gaussian, so it needs a delta above 0, such as 1e-6.")
    sizes = each(size, "size", count, lambda value: Fraction(positive(value, "size")))
    colluding = None if k is None else whole(k, "colluding", 0, count - 1)
    return Sites(list(map(Cost, epsilons, deltas)), np.array(sizes, dtype=np.float64), colluding)


class Calibration:
    """One sigma a site, for every number that it sends in a run.

    Assumes that over the run a person moves their site's integers by at most its `bounds` in L2
    norm. Guarantees each site's own (epsilon, delta) from its own noise alone; or, with
    `colluding` = k, from the sum of the noise of any n - k sites (Kairouz, Liu and Steinke, 2021).
    Rounds that depend on earlier ones compose to one Gaussian mechanism (Dong, Roth and Su, 2022).
    """

    def __init__(self, sites: Sites, weights: Floats) -> None:
        self.sites, self.weights = sites, weights
        self.bounds = [int(UNITS * weight) for weight in weights]
        count, k = len(weights), sites.colluding
        shares = 1 if k is None else count - k
        needs = list(zip(self.bounds, sites.mus, strict=True))
        sigmas = {need: share_sigma(need[0] ** 2, need[1], shares) for need in set(needs)}
        widest = max(sigmas.values())
        self.sigmas = [sigmas[need] if k is None else widest for need in needs]
        for bound, sigma, cost in set(zip(self.bounds, self.sigmas, sites.costs, strict=True)):
            mu = summed_mu(bound**2, sigma, shares)
            if bound and not gaussian_holds(mu, Fraction(cost.epsilon), cost.delta):
                raise QueryError(f"No noise was shown to meet {cost}. Choose a less extreme one.")
        self.noise = math.hypot(*map(float, self.sigmas)) / UNITS
        """The standard deviation of all the sites' noise together, over UNITS."""
        if self.noise * UNITS > _MOST_NOISE:
            raise QueryError("This epsilon is so small that the result would be noise. Raise it.")
        self.people = float(weights @ sites.sizes)
        """The declared number of people, weighted."""

    def draw(self, sites: Indices, width: int) -> Integers:
        """Fresh noise, a row for each of these sites."""
        places: dict[Fraction, list[int]] = {}
        for place, site in enumerate(sites):
            places.setdefault(self.sigmas[site], []).append(place)
        batches = [discrete_gaussian(sigma, len(same) * width) for sigma, same in places.items()]
        order = np.argsort(np.concatenate(list(places.values())))
        return np.concatenate(batches).reshape(len(sites), width)[order]


def site_weights(sites: Sites, terms: int) -> Floats:
    """How much each site's people count in a model. This bears on accuracy, never on privacy.

    Sites with small budgets count for less, so that the rest need not bear their noise: weights
    are min(1, mu / t), at the t with the least variance. A site that adds the whole of its own
    noise is also discounted where that outweighs its rows.
    """
    mus, sizes = np.array(sites.mus, dtype=np.float64), sites.sizes
    most = sizes / (sizes + terms / mus**2) if sites.colluding is None else np.ones(len(mus))
    most = most / most.max()

    def variance(weights: Floats) -> float:
        noises = (weights / mus) ** 2
        noise = noises.sum()
        if sites.colluding is not None:
            noise = noises.max() * len(mus) / (len(mus) - sites.colluding)
        return float((weights**2 @ sizes + _NOISE_WORTH * terms * noise) / (weights @ sizes) ** 2)

    options = (np.minimum(most, mus / threshold) for threshold in np.unique(mus))
    best = min(options, key=variance)
    # Rounded, so that every machine gets the same numbers.
    return np.array([float(f"{weight:.3g}") for weight in best / best.max()])
