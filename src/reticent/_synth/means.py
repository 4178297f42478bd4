"""One noisy sum for each skewed column, which shows its mean better than its counts do.

Its clamp, its weights and its share all follow from noisy counts.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from reticent._synth.amounts import Amount, Sums
from reticent._synth.domains import Domain
from reticent._synth.pieces import axis_of
from reticent._tables.measure.marginals import NoisyMarginals

# These were tuned on the tuning tables of benchmarks/synth_amounts.py.
_USUAL_SHARE, _CLAMPED = Fraction(1, 20), 0.3  # the rows past a clamp, in deviations at that share
_SKEWED = 5.0  # mean absolute deviations, from the mean to a clamp
_PRICE = 0.015  # of the whole budget, as a squared error in those units
_SHARES = [Fraction(each, 200) for each in range(1, 31)]
_MOST = Fraction(1, 4)  # of what the columns' counts leave, for all the sums
_CENTRE = 0.8  # of the way from the mean to mid-range: less noise, but more from the count's error
_STEPS = 1024


def measure_sums(
    noisy: NoisyMarginals, amounts: Mapping[int, Amount], coded: Sequence[Domain]
) -> None:
    """Adds to the `sums` of each amount that is skewed."""
    found = {at: _Sum(amount, noisy) for at, amount in amounts.items()}
    shares = {at: each.share() for at, each in found.items() if each.skewed and noisy.left}
    part = min(noisy.left * _MOST / (sum(shares.values()) or 1), Fraction(1))
    for at, share in shares.items():
        amounts[at].sums.append(found[at].measure(at, coded[at], share * part))


class _Sum:
    """Of a column's codes, clamped to where its rows thin out."""

    def __init__(self, amount: Amount, noisy: NoisyMarginals) -> None:
        self._amount, self._noisy = amount, noisy
        starts, rows = amount.starts, amount.rows()[:-1]
        below = np.cumsum(rows)
        beyond = min(_CLAMPED * noisy.deviation(_USUAL_SHARE), below[-1] / 10)
        first, last = np.searchsorted(below, [beyond, below[-1] - beyond])
        self._clamp = low, high = float(starts[first]), float(starts[last + 1] - 1)
        middles = np.clip((starts[:-1] + starts[1:] - 1) / 2, low, high)
        self._mean = mean = float(np.clip(np.average(middles, weights=rows), low, high))
        self._spread = float(np.abs(middles - mean) @ rows)
        self._centre = mean + _CENTRE * ((low + high) / 2 - mean)
        self._reach = max(high - self._centre, self._centre - low)
        self.skewed = max(high - mean, mean - low) * below[-1] > _SKEWED * self._spread > 0

    def share(self) -> Fraction:
        """What is worth taking from the marginals."""

        def loss(share: Fraction) -> float:
            error = self._noisy.deviation(share) * self._reach / self._spread
            return error**2 + _PRICE * float(share)

        return min(_SHARES, key=loss)

    def measure(self, at: int, coded: Domain, share: Fraction) -> Sums:
        """Values count by steps that are finer than the cells. NULL counts as the mean."""
        cells, domain = self._amount.starts, self._amount.pieces.domain
        starts = np.union1d(cells, np.linspace(*self._clamp, _STEPS).astype(np.int64))
        middles = np.append((starts[:-1] + starts[1:] - 1) / 2, self._mean)
        weights = (np.clip(middles, *self._clamp) - self._centre) / self._reach
        axis = axis_of(at, coded, domain, starts, np.arange(starts.size))
        value = self._noisy.measure_sum(axis, weights, share)
        cell, widths = np.searchsorted(cells, starts, "right") - 1, np.append(np.diff(starts), 1)
        line = np.bincount(cell, weights * widths) / np.bincount(cell, widths)
        return Sums(line[None], np.array([value]), np.array([self._noisy.deviation(share) ** 2]))
