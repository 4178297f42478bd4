"""For the common layers, each example's gradient from the layer's input and output gradient."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reticent.learn._factors import Dense, Factor, Lookup, Outer

Rule = Callable[[Tensor, Tensor], Factor]
"""From a layer's inputs and the gradients of its outputs, to the gradients of one parameter."""

_CONVOLUTION = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
ARGUMENTS: dict[Any, tuple[str, ...]] = {
    functional.linear: ("input", "weight", "bias"),
    functional.conv1d: _CONVOLUTION,
    functional.conv2d: _CONVOLUTION,
    functional.conv3d: _CONVOLUTION,
    functional.embedding: ("input", "weight", "padding_idx"),
    torch.addmm: ("bias", "input", "weight"),  # the linear layers of GPT-2
    **dict.fromkeys(_PRODUCTS, ("input", "weight")),
}
"""The functions that have rules, and the roles of their positional arguments."""


def rules_for(func: Any, call: Mapping[str, Any]) -> dict[str, Rule]:
    """A rule for the weight and one for the bias, or none if this call is left to autograd."""
    weight, bias = call["weight"], call.get("bias")
    if func is functional.embedding:
        return {"weight": partial(_embedding, len(weight), call.get("padding_idx"))}
    if func is functional.linear:
        plain = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
        return {"weight": _linear, "bias": _linear_bias} if plain else {}
    if func is torch.addmm or func in _PRODUCTS:
        plain = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:])
        scaled = call.keys() - ARGUMENTS[func]
        return {"weight": _product, "bias": _linear_bias} if plain and not scaled else {}
    plain = call.get("groups", 1) == 1 and not isinstance(call.get("padding"), str)
    if not plain or call["input"].ndim != weight.ndim:
        return {}
    stride, padding, dilation = (
        _per_axis(call.get(name, default), weight.ndim - 2)
        for name, default in (("stride", 1), ("padding", 0), ("dilation", 1))
    )
    rule = partial(_convolution, weight.shape[2:], stride, padding, dilation)
    return {"weight": rule, "bias": _convolution_bias}


def _per_axis(value: int | Sequence[int], axes: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * (axes // len(values))


def _positions(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1, values.shape[-1])


def _linear(inputs: Tensor, gradients: Tensor) -> Factor:
    return Outer(_positions(gradients), _positions(inputs.to(gradients.dtype)))


def _product(inputs: Tensor, gradients: Tensor) -> Factor:
    """A linear layer whose weight is stored as inputs x outputs."""
    return Outer(_positions(inputs.to(gradients.dtype)), _positions(gradients))


def _linear_bias(inputs: Tensor, gradients: Tensor) -> Factor:
    return Dense(_positions(gradients).sum(1))


def _embedding(height: int, padding: int | None, inputs: Tensor, gradients: Tensor) -> Factor:
    rows, values = inputs.reshape(len(inputs), -1).long(), _positions(gradients)
    if padding is not None:
        values = values.masked_fill((rows == padding % height)[:, :, None], 0)
    return Lookup(values, rows, height)


def _convolution(
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    inputs: Tensor,
    gradients: Tensor,
) -> Factor:
    """A convolution is a linear layer on patches. Inputs are examples x images x channels x ..."""
    patches = inputs.to(gradients.dtype)
    if any(padding):
        patches = functional.pad(patches, [side for pad in padding[::-1] for side in (pad, pad)])
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True)):
        patches = patches.unfold(3 + axis, gap * (size - 1) + 1, step)[..., ::gap]
    values = gradients.movedim(2, -1).flatten(1, -2)
    return Outer(values, patches.movedim(2, 2 + len(kernel)).reshape(*values.shape[:2], -1))


def _convolution_bias(inputs: Tensor, gradients: Tensor) -> Factor:
    return Dense(gradients.flatten(3).sum((1, 3)))
