"""The slow path: plain autograd on one example, with no other example in sight."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from reticent._errors import QueryError
from reticent.learn._embeddings import went_through
from reticent.learn._factors import Dense, Gradients
from reticent.learn._objective import Trained

Describe = Callable[[Tensor], str]
"""Says that this tensor is being rewritten, and whose it is."""


def single_gradient(trained: Trained, example: Sequence[Any], describe: Describe) -> Gradients:
    """The gradient of one example's loss, for any model that leaves older tensors as they are."""
    # Stand-ins, as on the fast path, so that no hook on a parameter sees a private gradient.
    own = {name: value.detach().requires_grad_() for name, value in trained.parameters.items()}
    sources = [*own.values(), *trained.parameters.values()]  # a model may keep a reference
    with torch.enable_grad(), _NoLastingWrites(example, describe):
        found = trained.loss(own, example, partial(_differentiated, sources))
    gradients: Gradients = {}
    for at, name in enumerate(own):
        if uses := [part.to_dense() for part in found[at :: len(own)] if part is not None]:
            gradients[name] = Dense(sum(uses[1:], uses[0]).reshape(1, -1))
    return gradients


def single_loss(trained: Trained, example: Sequence[Any], describe: Describe) -> int:
    """Only the forward pass. Returns the bytes that it kept for a backward pass."""
    guard = _NoLastingWrites(example, describe)
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved.update(dict.fromkeys(_storages(tensor) & guard.own, tensor.nbytes))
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


class _NoLastingWrites(TorchDispatchMode):
    """Refuses a write to memory that is older than this example, which the next one could read.

    On the fast path it is vmap that refuses to write an example's values to a shared tensor.
    """

    def __init__(self, example: Sequence[Any], describe: Describe) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.own, self._describe = _storages(example), describe

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema
        if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
            raise QueryError(
                "A generator object in the model or loss_fn can tie one example's draws to "
                "another's. Leave out generator=."
            )
        if schema.is_mutable and torch.Tag.inplace_view not in func.tags:
            for at, argument in enumerate(schema.arguments):
                if argument.alias_info and argument.alias_info.is_write:
                    self._check(args[at] if at < len(args) else kwargs.get(argument.name))
        if func is torch.ops.aten.native_batch_norm.default and args[5]:  # it hides its writes
            self._check(args[3:5])
        result = func(*args, **kwargs)
        if func is torch.ops.aten.lift_fresh.default:  # torch.tensor(...)
            self.own |= _storages(result)
        elif not func.is_view:
            self.own |= _storages(result) - _storages((args, kwargs))
        return result

    def _check(self, written: Any) -> None:
        for tensor in tree_leaves(written):
            if not _storages(tensor) <= self.own:
                raise QueryError(self._describe(tensor))


def _storages(values: Any) -> set[int]:
    return {
        value.untyped_storage()._cdata
        for value in ([values] if isinstance(values, Tensor) else tree_leaves(values))
        if isinstance(value, Tensor) and value.layout == torch.strided
    }
