"""Full 32-bit products within a step. The margin on a clipping norm is too small for any less."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.backends import cuda, cudnn, mkldnn

_SETTINGS: list[Any] = [
    cuda.matmul,
    *(getattr(cudnn, name) for name in ("conv", "rnn")),
    *(getattr(mkldnn, name) for name in ("matmul", "conv", "rnn")),
]


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No autocast, and no TF32 or bfloat16 inside a 32-bit product, as cuDNN has by default."""
    before = [(each, each.fp32_precision) for each in _SETTINGS]
    reduced = [(each, precision) for each, precision in before if precision in ("tf32", "bf16")]
    try:
        for each, _ in reduced:
            each.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for each, precision in reduced:
            each.fp32_precision = precision
