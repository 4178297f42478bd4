"""Exact squares, roots and quotients on arrays of 64-bit integers.

Assumes that a person's amounts add up to at most MOST_ROWS x 2^30 = 2^51 in absolute value, and
that at most 2^23 of them are not zero. Then nothing here reaches 2^63.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reticent._tables.engines.amounts import scaled_in_halves
from reticent._tables.plan.frozen import FULL_WEIGHT, WEIGHT_BITS

Int64s = NDArray[np.int64]

MOST_ROWS = 2**21

_BITS = 20
_DIGIT = 2**_BITS - 1


class Wide(NamedTuple):
    """The numbers high x 2^40 + low, with low from 0 to 2^40 - 1."""

    high: Int64s
    low: Int64s

    @classmethod
    def of(cls, values: Int64s) -> "Wide":
        return cls(values >> 2 * _BITS, values & (2 ** (2 * _BITS) - 1))

    def take(self, places: NDArray[np.intp]) -> "Wide":
        return Wide(self.high[places], self.low[places])

    def narrow(self) -> Int64s:
        """Assumes that they fit."""
        return self.high << 2 * _BITS | self.low

    def exceeds(self, other: "Wide | int") -> NDArray[np.bool_]:
        high, low = other if isinstance(other, Wide) else divmod(other, 2 ** (2 * _BITS))
        return np.asarray((self.high > high) | (self.high == high) & (self.low > low))


def totalled(owners: Int64s, values: Int64s, count: int) -> Int64s:
    totals = np.zeros(count, np.int64)
    np.add.at(totals, owners, values)
    return totals


def sorted_with(keys: Int64s, values: Int64s) -> tuple[Int64s, Int64s]:
    """The keys in rising order, and their values. None of either is negative."""
    bits = int(values.max(initial=0)).bit_length()
    if keys.max(initial=0) >> 63 - bits:
        return keys[order := np.argsort(keys)], values[order]
    packed = keys << bits  # sorting both as one number takes a third of the time of argsort
    packed |= values
    packed.sort()
    keys = packed >> bits
    packed &= 2**bits - 1
    return keys, packed


def ends_of_runs(keys: Int64s) -> Int64s:
    """The place of the last of each run of equal keys."""
    last = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=last[:-1])
    return np.flatnonzero(last)


def run_sums(values: Int64s, ends: Int64s) -> Int64s:
    running = np.cumsum(values)[ends]
    running[1:] -= running[:-1]
    return running


def sums_by_key(keys: Int64s, values: Int64s) -> tuple[Int64s, Int64s]:
    """The distinct keys in rising order, and the sum of each one's values. None is negative."""
    keys, values = sorted_with(keys, values)
    ends = ends_of_runs(keys)
    return keys[ends], run_sums(values, ends)


def sum_of_squares(amounts: Sequence[Int64s], total: Callable[[Int64s], Int64s]) -> Wide:
    """Over the arrays, none of which is negative, and then over the places that `total` adds."""
    halves = [(amount >> _BITS, amount & _DIGIT) for amount in amounts]
    top, middle, bottom = (
        total(add_up([half[left] * half[right] for half in halves]))
        for left, right in ((0, 0), (0, 1), (1, 1))
    )
    middle = 2 * middle + (bottom >> _BITS)
    return Wide(top + (middle >> _BITS), (middle & _DIGIT) << _BITS | bottom & _DIGIT)


def add_up(arrays: Sequence[Int64s]) -> Int64s:
    return sum(arrays[1:], arrays[0])


def root_up(squares: Wide) -> Int64s:
    """The square roots, rounded up."""
    # Two roundings leave a root of up to 2^51 within 3/8, so this is its floor or its ceiling.
    near = np.rint(np.sqrt(squares.high * 2.0 ** (2 * _BITS) + squares.low)).astype(np.int64)
    return np.asarray(near + squares.exceeds(sum_of_squares([near], lambda each: each)))


def share_of(weights: Int64s, part: int, wholes: Int64s) -> Int64s:
    """weight x part / whole, rounded down, by long division. Assumes part <= whole <= 2^51."""
    quotients = rests = np.zeros_like(weights)
    for digits in weights >> 20, weights >> 10 & 1023, weights & 1023:
        more, rests = np.divmod((rests << 10) + digits * part, wholes)
        quotients = (quotients << 10) + more
    return quotients


def scaled(amounts: Int64s, factors: Int64s) -> Int64s:
    """amount x factor / FULL_WEIGHT, rounded toward zero. An amount may be up to 2^62."""
    if amounts.min(initial=0) < 0:
        return np.asarray(np.sign(amounts) * scaled(np.abs(amounts), factors))
    if amounts.max(initial=0) < 4 * FULL_WEIGHT:
        return amounts * factors >> WEIGHT_BITS
    return scaled_in_halves(amounts, factors)
