"""The frozen weights under a model's adapters, which a checkpoint names and does not hold."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn


class BaseWeights:
    """Those that the model had when it was handed over, which its owner can load again."""

    def __init__(self, model: nn.Module, held: Iterable[str]) -> None:
        """`held` names weights to go on storing: the run may have trained them earlier."""
        self._model = model
        state, stored = model.state_dict(keep_vars=True), set(held)
        adapted = any(hasattr(module, "peft_config") for module in model.modules())
        frozen = {name: value for name, value in state.items() if adapted and _is_frozen(value)}
        # transformers marks what it read from a file. The rest was random, and differs next time.
        read = [name for name, value in frozen.items() if hasattr(value, "_is_hf_initialized")]
        self._first = {
            name: checksum(frozen[name]) for name in read or frozen if name not in stored
        }

    def split(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The model's state less the base weights that are unchanged, and their checksums."""
        state = self._model.state_dict()
        same = {
            name: first
            for name, first in self._first.items()
            if name in state and checksum(state[name]) == first
        }
        for name in same:
            del state[name]
        return state, same


def differing(model: nn.Module, checksums: Mapping[str, str]) -> str | None:
    """The name of a weight that is not what it was."""
    state = model.state_dict()
    return next((name for name, was in checksums.items() if checksum(state[name]) != was), None)


def checksum(weight: Tensor) -> str:
    values = weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return f"{weight.dtype} {list(weight.shape)} {zlib.crc32(values.data):08x}"


def _is_frozen(value: object) -> bool:
    if not isinstance(value, nn.Parameter) or value.requires_grad:
        return False
    return type(value.data) is Tensor and value.layout == torch.strided and not value.is_meta
