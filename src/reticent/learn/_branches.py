"""`if` and `.item()` under vmap, which models use on their attention masks.

A read is answered only if every example in the group would get that answer alone. Otherwise the
group is split by the value, and each part starts again. Starting again makes new random draws, so
a value that could depend on a draw is never read: to keep just the attempts in which everyone
agreed would make one example's odds depend on the others.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.func import debug_unwrap
from torch.utils._pytree import tree_leaves

READS = frozenset(
    {
        *(Tensor.__bool__, Tensor.__int__, Tensor.__index__, Tensor.__float__),
        *(Tensor.item, Tensor.tolist, Tensor.is_nonzero, torch.is_nonzero),
        *(Tensor.__contains__, Tensor.equal, torch.equal),
    }
)

_COPIES = frozenset({torch.cat, Tensor.to, Tensor.float})  # as peft makes of a mask


class Unbatchable(Exception):
    """Every example that gets this far must run by itself. The text says why."""


class Diverged(BaseException):
    """The examples disagree on a value. No `except Exception` in a model may hide that."""

    def __init__(self, sides: NDArray[np.int64]) -> None:
        self.sides = sides
        """A number for each example, equal where they agree."""


class Branches:
    """Follows which tensors are exact: made from an example's integers, by no draw or rounding."""

    def __init__(self, example: Sequence[Any]) -> None:
        self._exact: dict[int, tuple[Tensor, int]] = {}
        self._note(tree_leaves(example))

    def run(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call `func`, and note its results if they are exact."""
        exact = False
        for tensor in _tensors([*args, *kwargs.values()]):
            if self._is_exact(tensor):
                exact, device = True, tensor.device
            elif _is_batched(tensor):  # as every draw is
                return func(*args, **kwargs)
        if not exact:
            return func(*args, **kwargs)
        before = _generator_state(device)
        result = func(*args, **kwargs)
        made = list(_tensors([result]))
        if made and torch.equal(before, _generator_state(device)):
            self._note([tensor for tensor in made if tensor.device == device], func in _COPIES)
        return result

    def read(self, func: Any, args: Sequence[Any]) -> Any:
        """What one of `READS` gives for each example of the group."""
        tensor, *rest = args
        if not any(map(_is_batched, _tensors(args))):
            return func(*args)
        if rest:
            if func is not Tensor.__contains__ and tensor.shape != rest[0].shape:
                return False
            matches = self.run(torch.eq, args, {})
            joined = torch.any if func is Tensor.__contains__ else torch.all
            func, tensor = Tensor.item, self.run(joined, [matches], {})
        if tensor.is_floating_point() or not self._is_exact(tensor):
            raise Unbatchable("it takes a Python value from floats or a random draw, as `if` does")
        found: list[Tensor] = []
        _Unbatched.apply(tensor, found.append)  # type: ignore[no-untyped-call]
        (values,) = found
        if not (values == values[:1]).all():
            rows = values.reshape(len(values), -1).cpu().numpy()
            raise Diverged(np.unique(rows, axis=0, return_inverse=True)[1].ravel())
        return func(values[0])

    def _note(self, tensors: Sequence[Tensor], copied: bool = False) -> None:
        for tensor in tensors:
            if copied or not (tensor.is_floating_point() or tensor.is_complex()):
                self._exact[id(tensor)] = tensor, debug_unwrap(tensor)._version

    def _is_exact(self, tensor: Tensor) -> bool:
        known = self._exact.get(id(tensor))
        # A write through any view raises the version.
        return known is not None and known[1] == debug_unwrap(tensor)._version


class VmapRule(torch.autograd.Function):
    """Never differentiated: a vmap rule is the public way to see all the examples at once."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        raise NotImplementedError

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        raise NotImplementedError


class _Unbatched(VmapRule):
    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        tensor, receive = arguments
        receive(tensor.movedim(dims[0], 0))
        return tensor, dims[0]


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _is_batched(tensor: Tensor) -> bool:
    return debug_unwrap(tensor, recurse=False) is not tensor


def _generator_state(device: torch.device) -> Tensor:
    if device.type == "cpu":
        return torch.get_rng_state()
    return torch.cat([torch.get_rng_state(), torch.get_device_module(device).get_rng_state(device)])
