"""Noisy histograms of how large people's values are, from which bounds are chosen."""

from dataclasses import dataclass

import numpy as np

from reticent.peers._vectors import Floats, Indices

BUCKETS = 48
_BELOW = 28  # the buckets below the reference
_FURTHEST = 200  # doublings from 1, so that products of a few sizes still fit in a float
# In standard deviations of the noise:
_PEAK = 4.0  # the least for the fullest bucket to be believed
_BESIDE = 2.0  # for a bucket next to one that is believed
_ALONE = 5.5  # for any other
_TAIL = 2.5  # the people left above the tail


@dataclass(frozen=True)
class Histogram:
    """Each bucket is `doublings` wide. The two at the ends take everything beyond."""

    reference: float
    doublings: int

    def buckets(self, sizes: Floats) -> Indices:
        with np.errstate(all="ignore"):
            places = np.floor(np.log2(sizes / self.reference) / self.doublings) + _BELOW
        return np.asarray(np.nan_to_num(places).clip(0, BUCKETS - 1), dtype=np.intp)

    def read(self, counts: Floats, noise: float) -> "Sizes | None":
        """None if the noise hides everyone."""
        floor = max(noise, 0.1)
        seen = counts > _ALONE * floor
        seen[np.argmax(counts)] = counts.max() > _PEAK * floor
        if not seen.any():
            return None
        while True:
            beside = (np.convolve(seen, [1, 1, 1], "same") > 0) & (counts > _BESIDE * floor)
            if not (beside & ~seen).any():
                break
            seen |= beside
        # The bucket above the last that is believed is seldom empty, though it cannot be seen.
        top = int(np.flatnonzero(seen)[-1])
        seen[min(top + 1, BUCKETS - 1)] = True
        logs = np.log2(self.reference) + (np.arange(BUCKETS + 1.0) - _BELOW) * self.doublings
        logs = logs.clip(-_FURTHEST, _FURTHEST)
        plain = np.flatnonzero(seen & (counts > _PEAK * floor))[-1]
        highest = float(2 ** logs[plain : plain + 2].mean())
        return Sizes(np.where(seen, counts.clip(0), 0), logs, _TAIL * floor, highest)


@dataclass(frozen=True, eq=False)
class Sizes:
    """What a histogram shows."""

    counts: Floats
    log_edges: Floats
    hidden: float
    """This many people could be anywhere, for all that the noise shows."""
    highest: float
    """The middle of the highest bucket that is plain to see."""

    @property
    def people(self) -> float:
        return float(self.counts.sum())

    @property
    def middles(self) -> Floats:
        return 2 ** ((self.log_edges[1:] + self.log_edges[:-1]) / 2)

    @property
    def mean(self) -> float:
        return float(self.counts @ self.middles / self.people)

    @property
    def tail(self) -> float:
        """The size above which only those people are left."""
        return self.quantile(1 - self.hidden / self.people)

    def quantile(self, share: float) -> float:
        running, wanted = np.cumsum(self.counts), share * self.people
        bucket = min(int(np.searchsorted(running, wanted)), BUCKETS - 1)
        beyond = (running[bucket] - wanted) / self.counts[bucket]
        low, high = self.log_edges[bucket : bucket + 2]
        return float(2 ** (high - beyond * (high - low)))
