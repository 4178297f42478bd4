"""PyTorch's recurrent layers, which have no vmap rule, written out as linear layers.

The equations are those in the documentation of `nn.LSTM`, `nn.GRU` and `nn.RNN`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reticent.learn._branches import Unbatchable

Linear = Callable[[Tensor, Tensor, Tensor | None], Tensor]
_State = tuple[Tensor, ...]
_Cell = Callable[[Tensor, Tensor, _State], _State]
"""From the projected input, the projected hidden state and the state, to the next state."""


def _lstm(given: Tensor, hidden: Tensor, state: _State) -> _State:
    enter, forget, candidate, leave = (given + hidden).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * memory.tanh(), memory


def _gru(given: Tensor, hidden: Tensor, state: _State) -> _State:
    new, old = given.chunk(3, -1), hidden.chunk(3, -1)
    reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()
    return (candidate + keep * (state[0] - candidate),)


def _tanh(given: Tensor, hidden: Tensor, state: _State) -> _State:
    return ((given + hidden).tanh(),)


def _relu(given: Tensor, hidden: Tensor, state: _State) -> _State:
    return ((given + hidden).relu(),)


def _one_step(
    cell: _Cell,
    linear: Linear,
    inputs: Tensor,
    first: Any,
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> Any:
    state = (first,) if isinstance(first, Tensor) else tuple(first)
    state = cell(linear(inputs, weight, bias), linear(state[0], hidden_weight, hidden_bias), state)
    return state[0] if isinstance(first, Tensor) else state


def _layers(
    cell: _Cell,
    linear: Linear,
    inputs: Tensor,
    first: Any,
    weights: Sequence[Tensor],
    biased: Any,
    depth: int,
    dropout: float,
    training: bool,
    both_ways: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    if not isinstance(biased, bool):  # the other overload, whose arguments are one place along
        raise Unbatchable("a recurrent layer is given a PackedSequence")
    starts = (first,) if isinstance(first, Tensor) else tuple(first)
    directions, ends = 1 + both_ways, []
    count = len(weights) // (depth * directions)
    steps = inputs.transpose(0, 1) if batch_first else inputs
    for layer in range(depth):
        if layer:
            steps = functional.dropout(steps, dropout, training)
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            state, own = tuple(part[at] for part in starts), weights[at * count : (at + 1) * count]
            order = -1 if at % directions else 1
            output, state = _sweep(cell, linear, steps, state, own, biased, order)
            outputs.append(output)
            ends.append(state)
        steps = torch.cat(outputs, -1)
    last = (torch.stack(parts) for parts in zip(*ends, strict=True))
    return steps.transpose(0, 1) if batch_first else steps, *last


def _sweep(
    cell: _Cell,
    linear: Linear,
    steps: Tensor,
    state: _State,
    weights: Sequence[Tensor],
    biased: bool,
    order: int,
) -> tuple[Tensor, _State]:
    """One layer, in one direction."""
    bias, hidden_bias = weights[2:4] if biased else (None, None)
    outputs = []
    for given in linear(steps, weights[0], bias).unbind()[::order]:
        state = cell(given, linear(state[0], weights[1], hidden_bias), state)
        if len(weights) % 2:  # proj_size
            state = linear(state[0], weights[-1], None), *state[1:]
        outputs.append(state[0])
    return torch.stack(outputs[::order]), state


_CELLS = {"lstm": _lstm, "gru": _gru, "rnn_tanh": _tanh, "rnn_relu": _relu}
RECURRENT: dict[Any, Callable[..., Any]] = {
    getattr(torch, name + ending): partial(unrolled, cell)
    for name, cell in _CELLS.items()
    for ending, unrolled in (("", _layers), ("_cell", _one_step))
}
"""For each of PyTorch's functions, the same one with a `Linear` as a first argument."""
