"""The discrete Laplace and discrete Gaussian distributions, sampled exactly.

Both follow Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy" (2020).
They take any positive rational scale, and are fastest when its terms are below 2^48.
"""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from reticent._noise import coins
from reticent._noise.integers import Integers, magnitude, widen

_BATCH = 1 << 15  # keeps the working arrays in cache, and memory bounded


def discrete_laplace(scale: Fraction, count: int) -> Integers:
    """Independent integers with P(y) proportional to exp(-|y| / scale)."""
    return _collect(lambda tries: _try_laplace(scale, tries), count)


def discrete_gaussian(sigma: Fraction, count: int) -> Integers:
    """Independent integers with P(y) proportional to exp(-y^2 / 2 sigma^2)."""
    return _collect(lambda tries: _try_gaussian(sigma, tries), count)


def _collect(attempt: Callable[[int], Integers], count: int) -> Integers:
    # Accepted draws are independent of how many were rejected, so a surplus can be dropped.
    batches = [np.zeros(0, dtype=np.int64)]
    while count > 0:
        batches.append(attempt(min(_BATCH, 2 * count + 16))[:count])
        count -= batches[-1].size
    return np.concatenate(batches)


def _try_laplace(scale: Fraction, tries: int) -> Integers:
    """With scale = t/s: x = u + t v has P(x) ~ exp(-x/t), so x // s has P(y) ~ exp(-y s/t)."""
    t, s = scale.as_integer_ratio()
    u = coins.uniform(t, tries)
    u = u.compress(coins.bernoulli_exp_below_one(u, t))
    v = coins.geometric(u.size)
    reach = max(t * (magnitude(v) + 1), s)
    size = (widen(u, reach) + widen(v, reach) * t) // s
    negative = coins.uniform(2, size.size)
    # Without dropping "minus zero", zero would come up twice as often as it should.
    draws: Integers = (size * (1 - 2 * negative)).compress(size >= negative)
    return draws


def _try_gaussian(sigma: Fraction, tries: int) -> Integers:
    """Keep a Laplace draw of scale sigma with probability exp(-z^2 / 2), z = ||y|/sigma - 1|.

    The product exp(-|y|/sigma - z^2/2) is exp(-y^2 / 2 sigma^2) times a constant. With
    z = q + r/t, the exponent z^2/2 is q (q t + 2 r) / 2t + (r/t)^2 / 2, which needs no t^2.
    """
    t, s = sigma.as_integer_ratio()
    draws = _try_laplace(sigma, tries)
    furthest = (magnitude(draws) + 1) * s + t
    gap = abs(abs(widen(draws, furthest)) * s - t)
    q = gap // t
    r = gap - q * t
    reach = (magnitude(q) + 2) ** 2 * t
    q = widen(q, reach)
    kept = np.flatnonzero(coins.bernoulli_exp_half_square(r, t))
    q, r = q[kept], r[kept]
    return draws.take(kept.compress(coins.bernoulli_exp(q * (q * t + 2 * r), 2 * t)))
