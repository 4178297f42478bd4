"""Each column by itself: noisy counts of its keys, or of pieces of its range that they choose.

A range is first cut by the policy alone, at round numbers that are dense near zero. Pieces that
turn out heavy are cut again and counted again, so loose bounds and skewed amounts cost little.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from reticent._synth.domains import Domain
from reticent._synth.rules import Flags
from reticent._tables.engines.joint import Axis, Int64s
from reticent._tables.measure.marginals import NoisyMarginals
from reticent.personal._planner import Floats

LEVELS = 3
_FIRST_PIECES, _MOST_PIECES, _MOST_CUTS = 32, 128, 12
_ROWS_A_PIECE = 6  # in deviations of the noise
_DIGITS = 0, 1, 2
_SMALLEST = 1e-6  # of the range: the first cut above zero
_LONE = 1.3  # times as clear of the noise as other pieces must be


@dataclass(frozen=True)
class Pieces:
    """The last is NULL."""

    domain: Domain
    starts: Int64s
    values: Floats
    """Unbiased, and so sometimes negative."""
    variances: Floats

    def heavy(self, clear: float) -> Flags:
        """Which pieces are `clear` deviations above the noise. NULL is left out.

        One by itself must be clearer, unless it is the fullest: a loose bound leaves many empty
        pieces, and noise in any of them would be rows far from all the others.
        """
        sizes = (self.values / np.sqrt(self.variances))[:-1] / clear
        padded = np.pad(sizes > 1, 1)
        sure = padded[:-2] | padded[2:] | (sizes > _LONE) | (sizes == sizes.max())
        return np.asarray((sizes > 1) & sure)


@dataclass(frozen=True)
class Counter:
    """Buys counts of one attribute."""

    noisy: NoisyMarginals
    at: int
    domain: Domain
    """As the engine codes it."""
    total: float
    clear: float
    """The deviations that noise alone hardly ever reaches."""

    def keys(self, share: Fraction) -> Pieces:
        return self._count(self.domain, np.arange(self.domain.last + 2), share)

    def digits(self, share: Fraction) -> Domain:
        """With no more digits than its values clearly have, so that counts come out whole."""
        domain = self.domain
        if not has_digits(domain):
            return domain
        unit, step = 10**domain.digits, 10 ** (domain.digits - _DIGITS[-1])
        marks = np.arange(0, unit, step)
        needed = sum(marks % 10 ** (domain.digits - digits) > 0 for digits in _DIGITS)
        bins = np.stack([needed, np.full_like(marks, len(_DIGITS))], axis=1).ravel()
        edges = np.stack([marks, marks + 1], axis=1).ravel()[1:]
        axis = Axis(self.at, edges, bins, unit, skipped=domain.last + 1)
        (counts,), least = self.noisy.measure([(axis,)], [share]), self._least(share)
        seen = np.flatnonzero(counts[:-1] > least)
        if not seen.size or seen[-1] == len(_DIGITS):
            return domain
        fewer = domain.rounded(_DIGITS[seen[-1]])
        # The noise may hide values with more digits, which few steps would move a long way.
        hidden = (counts[seen[-1] + 1 : -1].sum() + least) / counts[seen].sum()
        return fewer if fewer.last - fewer.first >= (1 if hidden < 0.1 else 10) else domain

    def ranges(self, domain: Domain, edges: Sequence[int], share: Fraction) -> Pieces:
        """`domain` may have fewer digits than the engine's. Each of `edges` starts a piece."""
        codes = domain.last - domain.first + 1
        if codes <= min(max(self.total / self._deviation(share) / 3, 8), _MOST_PIECES):
            return self._count(domain, np.arange(domain.first, domain.last + 2), share)
        share /= LEVELS
        enough = max(_ROWS_A_PIECE * self._deviation(share), self.total / _MOST_PIECES)
        count = int(np.clip(self.total / enough * 2, 3, _FIRST_PIECES))
        pieces = self._count(
            domain, np.union1d(_first_cuts(domain, count), edges or [domain.first]), share
        )
        for _ in range(LEVELS - 1):
            starts = _further_cuts(pieces, np.minimum(pieces.values // enough, _MOST_CUTS))
            pieces = _combined(pieces, self._count(domain, starts, share))
        return pieces

    def _count(self, domain: Domain, starts: Int64s, share: Fraction) -> Pieces:
        axis = axis_of(self.at, self.domain, domain, starts, np.arange(starts.size))
        (values,) = self.noisy.measure([(axis,)], [share])
        return Pieces(domain, starts, values, np.full(starts.size, self._deviation(share) ** 2))

    def _deviation(self, share: Fraction) -> float:
        return self.noisy.deviation(share)

    def _least(self, share: Fraction) -> float:
        return self.clear * self._deviation(share)


def has_digits(domain: Domain) -> bool:
    """Whether it is worth asking how many its values have."""
    return _DIGITS[-1] < domain.digits < 15


def axis_of(
    at: int,
    coded: Domain,
    domain: Domain,
    starts: Sequence[int] | Int64s,
    bins: Sequence[int] | Int64s,
) -> Axis:
    """A value with more digits than `domain` has counts as the nearest that it does have."""
    step = 10 ** (coded.digits - domain.digits)
    edges = np.append(np.array(starts[1:-1], np.int64) * step - step // 2, coded.last + 1)
    return Axis(at, edges, np.array(bins, np.intp))


def _first_cuts(domain: Domain, count: int) -> Int64s:
    """About half are evenly spaced. Zero and the bounds, where values heap up, stand alone."""
    first, last = domain.first, domain.last
    cuts = [np.array([first, last + 1]), _round_cuts(first, last + 1, max(count // 2, 2))]
    if domain.type in {"number", "integer"}:
        reach = max(-first, last)
        decades = math.log10(reach / max(reach * _SMALLEST, 1))
        sides = (first < 0) + (last > 0)
        marks = (1, 2, 5) if count >= 3 * decades * sides else (1, 3)
        sizes = np.outer(10 ** np.arange(16), marks).ravel()
        sizes = sizes[(sizes >= reach * _SMALLEST) & (sizes < reach / 5)]
        sizes = sizes[:: math.ceil(sides * sizes.size / (0.6 * count)) or 1]
        cuts += [sizes, -sizes, np.array([0, 1, first + 1, last])]
    found = np.unique(np.concatenate(cuts))
    return found[(found >= first) & (found <= last + 1)]


def _round_cuts(start: int, stop: int, count: int) -> Int64s:
    """Round numbers strictly between, which make about so many pieces."""
    width = max((stop - start) / count, 1)
    power = 10 ** math.floor(math.log10(width))
    step = power * min((1, 2, 5, 10), key=lambda mark: abs(math.log(mark * power / width)))
    return np.arange((start // step + 1) * step, stop, step)


def _further_cuts(pieces: Pieces, counts: Floats) -> Int64s:
    starts = pieces.starts.tolist()
    cuts = (
        _round_cuts(starts[at], starts[at + 1], int(counts[at]))
        for at in np.flatnonzero(counts[:-1] > 1)
    )
    return np.unique(np.concatenate([pieces.starts, *cuts]))


def _combined(coarse: Pieces, fine: Pieces) -> Pieces:
    """Least squares: the parts of a piece share what their sum is short of its own count."""
    whole = np.searchsorted(coarse.starts, fine.starts, "right") - 1
    sums, variances = np.bincount(whole, fine.values), np.bincount(whole, fine.variances)
    gain = fine.variances / (variances + coarse.variances)[whole]
    values = fine.values + gain * (coarse.values - sums)[whole]
    return Pieces(fine.domain, fine.starts, values, fine.variances * (1 - gain))
