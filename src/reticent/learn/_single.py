"""The slow path: plain autograd on one example, with no other example in sight."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from reticent._errors import QueryError
from reticent.learn._embeddings import went_through
from reticent.learn._factors import Dense, Gradients
from reticent.learn._objective import Trained

Describe = Callable[[Tensor], str]
"""Says that this tensor is being rewritten, and whose it is."""

_aten = torch.ops.aten
_derived: WeakKeyDictionary[UntypedStorage, object] = WeakKeyDictionary()
"""The memory that holds values from an example, and the call that it was in."""


def single_gradient(trained: Trained, example: Sequence[Any], describe: Describe) -> Gradients:
    """The gradient of one example's loss, for any model that leaves older tensors as they are."""
    # Stand-ins, as on the fast path, so that no hook on a parameter sees a private gradient.
    own = {name: value.detach().requires_grad_() for name, value in trained.parameters.items()}
    sources = [*own.values(), *trained.parameters.values()]  # a model may keep a reference
    with torch.enable_grad(), _Guard(example, describe):
        found = trained.loss(own, example, partial(_differentiated, sources))
    gradients: Gradients = {}
    for at, name in enumerate(own):
        if uses := [part.to_dense() for part in found[at :: len(own)] if part is not None]:
            gradients[name] = Dense(sum(uses[1:], uses[0]).reshape(1, -1))
    return gradients


def single_loss(trained: Trained, example: Sequence[Any], describe: Describe) -> int:
    """Only the forward pass. Returns the bytes that it kept for a backward pass."""
    guard = _Guard(example, describe)
    saved: dict[UntypedStorage, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved.update({each: each.nbytes() for each in _storages(tensor) if each in guard.own})
        return tensor.detach()

    with torch.enable_grad(), guard, saved_tensors_hooks(note, lambda tensor: tensor):
        trained.loss(trained.parameters, example)
    return sum(saved.values())


def _differentiated(sources: Sequence[Tensor], loss: Tensor) -> Sequence[Tensor | None]:
    if went_through(loss, "CheckpointFunctionBackward"):
        raise QueryError(
            "Reentrant activation checkpointing hides its parameters from autograd.grad. Give it "
            "use_reentrant=False."
        )
    return torch.autograd.grad(loss, sources, allow_unused=True) if loss.requires_grad else ()


class _Guard(TorchDispatchMode):
    """Refuses the two ways in which a tensor could carry one example's values to the next.

    One is a write to memory that is older than this example. The other is a read of memory that an
    earlier example's values went into. On the fast path, vmap refuses both.
    """

    def __init__(self, example: Sequence[Any], describe: Describe) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._describe, self._call = describe, object()
        self.own = WeakSet(_storages(example))
        _derived.update(dict.fromkeys(self.own, self._call))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = (*args, *kwargs.values())
        if any(isinstance(value, torch.Generator) for value in given):
            raise QueryError(
                "A generator object in the model or loss_fn can tie one example's draws to "
                "another's. Leave out generator=."
            )
        inputs, written = _storages(given), _written(func, args, kwargs)
        for tensor in written:
            if not all(storage in self.own for storage in _storages(tensor)):
                raise QueryError(self._describe(tensor))
        calls = {_derived[storage] for storage in inputs if storage in _derived}
        if calls - {self._call}:
            raise QueryError(
                "The model or loss_fn uses a tensor that it kept from another example. Keep "
                "nothing between calls."
            )
        result = func(*args, **kwargs)
        outputs = _storages(result)
        fresh = outputs if func is _aten.lift_fresh.default else outputs - inputs  # torch.tensor()
        self.own |= fresh
        if calls:
            _derived.update(dict.fromkeys(fresh | _storages(written), self._call))
        return result


def _written(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    if func is _aten.native_batch_norm.default and args[5]:  # its schema hides these writes
        return [statistic for statistic in args[3:5] if statistic is not None]
    if not func._schema.is_mutable or torch.Tag.inplace_view in func.tags:
        return []
    return tree_leaves(
        [
            args[at] if at < len(args) else kwargs.get(argument.name)
            for at, argument in enumerate(func._schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]
    )


def _storages(values: Any) -> set[UntypedStorage]:
    return {
        value.untyped_storage()
        for value in ([values] if isinstance(values, Tensor) else tree_leaves(values))
        if isinstance(value, Tensor) and value.layout == torch.strided
    }
