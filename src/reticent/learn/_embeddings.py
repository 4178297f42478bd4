"""Embeddings that stay within each example's own table.

Given a table for each example, vmap stacks them and shifts the ids. `padding_idx` then holds for
the first example alone, and an id out of range lands in another example's table.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reticent.learn._branches import Unbatchable

_aten = torch.ops.aten
_OPERATORS = (torch.embedding, _aten.embedding, _aten.embedding.default)
_OPERANDS = ("weight", "indices", "padding_idx", "scale_grad_by_freq", "sparse")

LOOKUPS = frozenset({functional.embedding, *_OPERATORS})


def check_options(options: Mapping[str, Any]) -> None:
    if options.get("max_norm") is not None:
        raise Unbatchable("an embedding has max_norm")
    if options.get("scale_grad_by_freq"):
        raise Unbatchable("scale_grad_by_freq would count ids across examples")


def look_up(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor:
    """What one of `LOOKUPS` gives, by indexing, which checks each id against one table."""
    if func is functional.embedding:
        ids, table = args
        padding = kwargs.get("padding_idx")
        if padding is not None and padding < 0:
            padding += len(table)
    else:
        call = dict(zip(_OPERANDS, args, strict=False)) | dict(kwargs)
        check_options(call)
        ids, table, padding = call["indices"], call["weight"], call.get("padding_idx")
    rows: Tensor = table.index_select(0, ids.reshape(-1)).reshape(*ids.shape, table.shape[1])
    return (
        rows if padding is None else torch.where((ids == padding)[..., None], rows.detach(), rows)
    )


def check_all_caught(loss: Tensor) -> None:
    """Reject a loss that PyTorch's own embedding went into, as it does from compiled code."""
    if went_through(loss, "EmbeddingBackward0"):
        raise Unbatchable("an embedding runs inside scripted or compiled code")


def went_through(loss: Tensor, operation: str) -> bool:
    """Whether the graph of `loss` has a node of this name."""
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        if node.name() == operation:
            return True
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
    return False
