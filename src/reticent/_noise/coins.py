"""Exact uniform draws and biased coins, many at a time.

Each loop runs over rounds, on the draws that are still undecided, and never over single draws.
Those are picked with `compress`, which is several times as quick as indexing by a random mask.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from reticent._noise.entropy import random_bytes
from reticent._noise.integers import Integers, widen

Flags = NDArray[np.bool_]
Positions = NDArray[np.intp]


def uniform(bound: int, count: int) -> Integers:
    """Integers uniform on [0, bound), by rejection from the next power of two."""
    bits = (bound - 1).bit_length()
    draws = _random_bits(bits, count)
    again = np.flatnonzero(draws > bound - 1)
    while again.size:
        draws[again] = fresh = _random_bits(bits, again.size)
        again = again.compress(fresh > bound - 1)
    return draws


def _random_bits(bits: int, count: int) -> Integers:
    if bits > 63:
        high = _random_bits(bits - 63, count).astype(object)
        return np.asarray(high << 63 | _random_bits(63, count))
    width = next(size for size in (1, 2, 4, 8) if bits <= 8 * size)
    words = np.frombuffer(random_bytes(width * count), dtype=f"<u{width}")
    return np.asarray(words & ((1 << bits) - 1), dtype=np.int64)


def bernoulli(numerators: Integers, denominator: int) -> Flags:
    """Coins that are true with probability numerator / denominator.

    A uniform real in [0, 1) is revealed a byte at a time, until it lies wholly on one side of
    the fraction. That takes one byte, 255 times in 256. Assumes 0 <= numerator <= denominator.
    """
    reach = 256 * denominator
    digits = np.frombuffer(random_bytes(numerators.size), dtype=np.uint8)
    rest = widen(numerators, reach) * 256 - widen(digits, reach) * denominator
    heads: Flags = rest > 0
    close = np.flatnonzero(heads & (rest < denominator))
    if close.size:
        heads[close] = bernoulli(rest[close], denominator)
    return heads


def exp_series(coin: Callable[[Positions, int], Flags], count: int) -> Flags:
    """Coins of probability exp(-x), for x in [0, 1], given coins of probability x / k.

    The first k whose coin fails is odd with probability 1 - x + x^2/2 - ... = exp(-x)
    (Canonne, Kamath and Steinke, 2020, Algorithm 1).
    """
    heads = np.ones(count, dtype=bool)
    alive = np.arange(count)
    k = 1
    while alive.size:
        alive = alive.compress(coin(alive, k))
        heads[alive] = k % 2 == 0
        k += 1
    return heads


def bernoulli_exp_below_one(numerators: Integers, denominator: int) -> Flags:
    """Coins of probability exp(-x), for x = numerator / denominator in [0, 1]."""
    return exp_series(lambda at, k: bernoulli(numerators[at], denominator * k), numerators.size)


def bernoulli_exp_half_square(numerators: Integers, denominator: int) -> Flags:
    """Coins of probability exp(-x^2 / 2), for x = numerator / denominator in [0, 1].

    A coin of x^2 / 2k is a coin of x / 2k and a coin of x, so nothing is ever squared.
    """

    def coin(at: Positions, k: int) -> Flags:
        heads = bernoulli(numerators[at], 2 * denominator * k)
        first = np.flatnonzero(heads)
        heads[first] = bernoulli(numerators[at[first]], denominator)
        return heads

    return exp_series(coin, numerators.size)


def geometric(count: int) -> NDArray[np.int64]:
    """Integers v >= 0 with P(v >= j) = exp(-j): runs of coins of probability 1/e."""
    runs = np.zeros(count, dtype=np.int64)
    alive = np.arange(count)
    length = 0
    while alive.size:
        alive = alive.compress(exp_series(_one_in_k, alive.size))
        length += 1
        runs[alive] = length
    return runs


def _one_in_k(at: Positions, k: int) -> Flags:
    """`bernoulli` of 1 / k, where the first byte needs no arithmetic."""
    if k == 1:
        return np.ones(at.size, dtype=bool)
    whole, rest = divmod(256, k)
    digits = np.frombuffer(random_bytes(at.size), dtype=np.uint8)
    heads: Flags = digits < whole
    if rest and (close := np.flatnonzero(digits == whole)).size:
        heads[close] = bernoulli(np.full(close.size, rest), k)
    return heads


def bernoulli_exp(numerators: Integers, denominator: int) -> Flags:
    """Coins of probability exp(-numerator / denominator), for any numerators >= 0."""
    if denominator >= 2**63:
        numerators = numerators.astype(object)
    whole = numerators // denominator
    heads = bernoulli_exp_below_one(numerators - whole * denominator, denominator)
    beyond_one = np.flatnonzero(heads & (whole > 0))
    heads[beyond_one] = geometric(beyond_one.size) >= whole[beyond_one]
    return heads
