"""Marginals that are chosen and measured one step after another, within one fixed share.

Each step takes a share that its caller works out from earlier noisy answers alone, and a step that
would take more than is left is refused. So all the steps together keep to the share, however they
were chosen: see docs/privacy/synthetic-privacy.md. The score is that of AIM (McKenna et al., 2022).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from reticent._noise import add
from reticent._noise.choices import choose, step_for
from reticent._tables.engines.histogram import MASS_BITS
from reticent._tables.engines.joint import Axis, Int64s, JointHistogram, Marginal, most_mass
from reticent._tables.plan.frozen import Plan
from reticent.personal._planner import Floats

_MOST_MASS = 2**60  # in all the cells of an estimate, so that a score fits 64 bits
_ONE = 2**20  # a sum's largest weight, as an integer

Chooser = Callable[[Sequence[int], Fraction], int]
"""From the places of some candidates, and a share to spend, to one of those places."""


@dataclass(frozen=True)
class Candidate:
    """A marginal that might be measured. Amounts are in rows, and come from noisy values alone."""

    marginal: Marginal
    estimate: Floats
    penalty: float
    """The L1 error that measuring it would leave."""


class NoisyMarginals:
    """The only holder of the joint histogram. Whatever its methods return is safe to publish.

    Assumes that `share` is paid for, and that the engine held people to this plan's bound.
    """

    def __init__(self, plan: Plan, joint: JointHistogram, share: Fraction) -> None:
        self._plan, self._joint, self._left = plan, joint, share
        self._most, self._exact = most_mass(plan), dict[Marginal, Int64s]()
        self._unit: float = plan.measures[0].unit / 2**MASS_BITS / plan.measures[0].unit_rows

    @property
    def left(self) -> Fraction:
        """The share of the release's budget that is not yet spent."""
        return self._left

    def deviation(self, share: Fraction) -> float:
        """Of the noise in each cell of a marginal that has this share, in rows. It is free."""
        return self._plan.noise.deviation(self._scale(share)) / self._unit

    def measure(self, marginals: Sequence[Marginal], shares: Sequence[Fraction]) -> list[Floats]:
        """In rows. Every cell gets one exact draw, whether or not it has rows."""
        self._spend(shares)
        noisy = []
        for exact, share in zip(self._sums(marginals), shares, strict=True):
            noise = self._plan.noise.draw(self._scale(share), exact.size).reshape(exact.shape)
            noisy.append(add(exact, noise).astype(np.float64) / self._unit)
        return noisy

    def measure_sum(self, axis: Axis, weights: Floats, share: Fraction) -> float:
        """The rows in each bin times its weight, added up. Its noise is that of one cell.

        Assumes that the axis and the weights come from published values. Weights become integers
        of at most `_ONE` in size before they meet the exact masses, so a person moves the sum by
        at most `_ONE` times their mass, which is the bound that the noise is scaled to.
        """
        self._spend([share])
        whole = np.rint(np.clip(np.nan_to_num(weights), -1, 1) * _ONE).astype(np.int64)
        (masses,) = self._sums([(axis,)])
        exact = np.array([masses.astype(object) @ whole.astype(object)], object)
        (noisy,) = add(exact, self._plan.noise.draw(self._scale(share, _ONE), 1))
        return int(noisy) / _ONE / self._unit

    def chooser(self, candidates: Sequence[Candidate]) -> Chooser:
        """It picks a candidate whose estimate is far off, by the exponential mechanism.

        A person moves each L1 distance up or down by at most their mass, so no two scores move
        more than twice that apart.
        """
        marginals = [each.marginal for each in candidates]
        self._exact = dict(zip(marginals, self._sums(marginals), strict=True))
        scores = np.array([self._score(c, self._exact[c.marginal]) for c in candidates], np.int64)
        noise, level = self._plan.noise, self._plan.level

        def pick(among: Sequence[int], share: Fraction) -> int:
            self._spend([share])
            step = step_for(noise.rate((2 * self._most) ** noise.power, level, share))
            (place,) = choose(-scores[None, among], step)
            return among[int(place)]

        return pick

    def close(self) -> None:
        self._left, self._exact = Fraction(0), {}
        self._joint.close()

    def _sums(self, marginals: Sequence[Marginal]) -> list[Int64s]:
        """Those of the last candidates are kept, as most are wanted again."""
        new = [each for each in marginals if each not in self._exact]
        found = self._exact | dict(zip(new, self._joint.marginals(new), strict=True))
        return [found[each] for each in marginals]

    def _score(self, candidate: Candidate, exact: Int64s) -> int:
        """Estimates become integers before they meet the exact masses, so nothing is rounded."""
        estimate = self._masses(candidate.estimate, _MOST_MASS // exact.size)
        penalty = self._masses(np.array(candidate.penalty), _MOST_MASS)
        return int(np.abs(exact - estimate.reshape(exact.shape)).sum() - penalty)

    def _masses(self, rows: Floats, most: int) -> Int64s:
        masses = np.nan_to_num(rows.astype(np.float64) * self._unit)
        return np.asarray(np.rint(np.clip(masses, 0, float(most))), np.int64)

    def _scale(self, share: Fraction, weight: int = 1) -> Fraction:
        noise = self._plan.noise
        return noise.scale((weight * self._most) ** noise.power, self._plan.level, share)

    def _spend(self, shares: Sequence[Fraction]) -> None:
        if min(shares, default=math.inf) <= 0 or sum(shares) > self._left:
            raise AssertionError("the marginals would take more than their share")
        self._left -= sum(shares)
