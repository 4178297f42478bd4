"""Full 32-bit products within a step. The margin on a clipping norm is too small for any less."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.backends import cuda, cudnn, mkldnn

_CUDA = (cuda, "matmul"), (cudnn, "conv"), (cudnn, "rnn")
_OTHERS = (mkldnn, "matmul"), (mkldnn, "conv"), (mkldnn, "rnn")


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No autocast, and no TF32 or bfloat16 inside a 32-bit product, as cuDNN has by default."""
    settings = [getattr(*place) for place in (_CUDA if device.type == "cuda" else _OTHERS)]
    before = [(each, each.fp32_precision) for each in settings]
    reduced = [(each, precision) for each, precision in before if precision in ("tf32", "bf16")]
    try:
        for each, _ in reduced:
            each.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for each, precision in reduced:
            each.fp32_precision = precision
