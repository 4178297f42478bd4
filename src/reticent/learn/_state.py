"""What the model and the loss could keep from a forward pass, and how it is undone.

Even a count of calls would show how many groups the samples had.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from operator import is_
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reticent._errors import QueryError

Stateful = Sequence[tuple[str, str, Any]]
"""Objects that can hold state, each after its owner ("model" or "loss") and its name there."""

_CONTAINERS = dict, list, set, deque


def stateful(model: nn.Module, loss_fn: Any) -> Stateful:
    found: dict[int, tuple[str, str, Any]] = {}
    for owner, root in (("model", model), *(("loss", part) for part in _behind(loss_fn))):
        for name, part in root.named_modules() if isinstance(root, nn.Module) else [("", root)]:
            found.setdefault(id(part), (owner, name, part))
            # transformers writes to its config what kind of labels it saw.
            if type(getattr(config := vars(part).get("config"), "__dict__", None)) is dict:
                found.setdefault(id(config), (owner, f"{name}.config", config))
    return list(found.values())


def _behind(loss: Any) -> list[Any]:
    """The object that a loss is or belongs to, and the modules that it refers to directly."""
    if isinstance(loss, nn.Module):
        return [loss]
    if isinstance(loss, MethodType):
        return _behind(loss.__self__)
    if isinstance(loss, partial):
        return _behind(loss.func) + _modules([*loss.args, *loss.keywords.values()])
    if isinstance(loss, FunctionType):
        named = [loss.__globals__.get(name) for name in loss.__code__.co_names]
        for cell in loss.__closure__ or ():
            with suppress(ValueError):  # a variable with no value yet
                named.append(cell.cell_contents)
        return _modules(named)
    attributes = getattr(loss, "__dict__", None)
    return [loss, *_modules(list(attributes.values()))] if isinstance(attributes, dict) else []


def _modules(values: list[Any]) -> list[Any]:
    return [value for value in values if isinstance(value, nn.Module)]


class Snapshot:
    """The state of the model and the loss, to go back to after each call of them.

    It covers attributes, what their lists, dicts, sets and arrays hold, and the values of buffers.
    Values are compared, since a write through `.data` leaves no other trace.
    """

    def __init__(self, watched: Stateful) -> None:
        self._watched = watched
        self._tensors: list[_Saved] = []
        held: list[Any] = []
        for owner, prefix, part in watched:
            held += [vars(part), *vars(part).values()]
            if isinstance(part, nn.Module) and not isinstance(part, torch.jit.ScriptModule):
                self._tensors += [
                    _Saved((owner, prefix, name), part, table)
                    for table in (part._parameters, part._buffers)
                    for name in table
                ]
        containers = [each for each in held if isinstance(each, _CONTAINERS)]
        self._empty = [each for each in containers if not each]
        self._filled = [(each, _contents(each)) for each in containers if each]
        self._arrays = [(each, each.copy()) for each in held if _is_writable_array(each)]

    @contextmanager
    def kept(self, refuse: bool = False) -> Iterator[None]:
        """Undo what the block changes. With `refuse`, a changed tensor is an error too."""
        try:
            yield
        finally:
            changed = [saved.place for saved in self._tensors if saved.restore()]
            for container in filter(None, self._empty):
                container.clear()
            for container, before in self._filled:
                _refill(container, before)
            for array, values in self._arrays:
                array[...] = values
            if changed and refuse:
                raise QueryError(_rewrites(*changed[0]))

    def describe(self, written: Tensor) -> str:
        """The refusal of a write to this tensor."""
        for owner, prefix, part in self._watched:
            held = vars(part)
            held = held | held.get("_parameters", {}) | held.get("_buffers", {})
            for name, value in held.items():
                if _same_memory(value, written):
                    return _rewrites(owner, prefix, name)
        return _rewrites("model or loss_fn", "", "")


def _contents(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _refill(container: Any, before: Any) -> None:
    if isinstance(container, dict):
        if container.keys() != before.keys():
            container.clear()
        elif all(map(is_, container.values(), before.values())):
            return
        container.update(before)
    elif len(container) != len(before) or not all(map(is_, container, before)):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(before)


def _is_writable_array(value: Any) -> bool:
    return bool(type(value) is np.ndarray and value.flags.writeable)


def _rewrites(owner: str, prefix: str, name: str) -> str:
    what = repr(f"{prefix}.{name}".lstrip(".")) if name else "a tensor that outlives the call"
    return (
        f"The {owner} rewrites {what} as it runs, which could keep data without noise. Remove "
        "that update."
    )


def _same_memory(value: object, tensor: Tensor) -> bool:
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        return False
    return value.untyped_storage() is tensor.untyped_storage()


class _Saved:
    """One parameter or buffer. A parameter's values are not copied: writes to it are blocked."""

    def __init__(self, place: tuple[str, str, str], module: nn.Module, table: Any) -> None:
        name = place[2]
        self.place, self._table, self._name = place, table, name
        self._tensor = tensor = table[name]
        # A buffer that is not saved with the model is a cache, such as of rotary positions.
        self._cache = name in module._non_persistent_buffers_set
        self._copied = table is module._buffers
        if tensor is not None:
            self._values = tensor.detach().clone() if self._copied else tensor.detach()

    def restore(self) -> bool:
        """Returns whether it had been changed. The snapshot puts a replaced tensor back."""
        tensor = self._tensor
        replaced = self._table.get(self._name) is not tensor and not self._cache
        if tensor is None:
            return replaced
        if self._copied:
            written = not _equal(tensor.detach(), self._values)
        else:
            written = tensor.layout == torch.strided and not tensor.is_set_to(self._values)
        if written:
            tensor.data = self._values.clone() if self._copied else self._values
        return written or replaced


def _equal(one: Tensor, other: Tensor) -> bool:
    if one.layout != torch.strided:
        one, other = (part.to_sparse().coalesce().values() for part in (one, other))
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return torch.equal(one, other) or bool(((one == other) | one.isnan() & other.isnan()).all())
