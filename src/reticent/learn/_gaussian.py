"""Floating-point Gaussian noise from a secure stream."""

import math
from collections.abc import Callable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from torch import Tensor

from reticent._noise import random_bytes

Floats = NDArray[np.float64]
Draw = Callable[[int], Floats]
"""Gives this many independent, uniform 64-bit integers, as floats."""

_CHUNK = 2**14  # small enough to stay in the processor's cache
_ZEROS = memoryview(bytes(8 * _CHUNK))
_RARE = 2.0**-20


def add_noise(totals: list[Tensor], sigma: float) -> None:
    """Add independent noise to every entry of these flat tensors, in place.

    The stream is AES-256 in counter mode, under a key that the operating system gives for this
    call alone, so a fork repeats nothing. The noise is made and added in 64 bits, and only the sum
    is rounded: 32-bit noise has gaps that show what it was added to (Mironov, 2012).
    """
    stream = Cipher(algorithms.AES(random_bytes(32)), modes.CTR(bytes(16))).encryptor()
    buffer = bytearray(8 * _CHUNK + 16)
    words = np.frombuffer(buffer, np.int64)

    def draw(count: int) -> Floats:
        stream.update_into(_ZEROS[: 8 * count], buffer)
        return words[:count].astype(np.float64)

    for total in totals:
        on_cpu = total.cpu()
        values = on_cpu.numpy()
        for start in range(0, len(values), _CHUNK):
            part = values[start : start + _CHUNK]
            noise = _box_muller(draw, (len(part) + 1) // 2, sigma)[: len(part)]
            noise += part
            part[:] = noise
        total.copy_(on_cpu)


def _box_muller(draw: Draw, pairs: int, sigma: float) -> Floats:
    """Twice as many normal values."""
    radius = _log_uniform(draw, pairs)
    radius *= -8 * sigma**2
    np.sqrt(radius, out=radius)  # twice the radius
    # With t the tangent of half the angle, its cosine is 2 / (1 + t^2) - 1, and its sine is
    # 2 t / (1 + t^2): both for the price of one.
    tangent = draw(pairs)
    tangent *= math.pi * 2.0**-64
    np.tan(tangent, out=tangent)
    both = np.empty((2, pairs))
    scaled = np.square(tangent, out=both[0])
    scaled += 1
    np.divide(radius, scaled, out=scaled)
    np.multiply(scaled, tangent, out=both[1])
    radius *= 0.5
    scaled -= radius
    return both.ravel()


def _log_uniform(draw: Draw, count: int) -> Floats:
    """The logarithms of uniform values, with no least one, so that the noise's tails have no end.

    A uniform value that is below `_RARE` is `_RARE` times another, which is drawn afresh.
    """
    values = draw(count)
    np.abs(values, out=values)
    values *= 2.0**-63
    if values.min() >= _RARE:
        return np.log(values, out=values)
    rare = values < _RARE
    logs = np.log(np.maximum(values, _RARE))
    logs[rare] += _log_uniform(draw, int(rare.sum()))
    return logs
