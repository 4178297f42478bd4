"""One example, as a data set gives it, turned into tensors. No rule looks at another example."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reticent._errors import DataError
from reticent.learn._objective import LABELS, Objective

_NUMBERS = int, float, complex, np.number, np.bool_


@dataclass(frozen=True)
class Example:
    parts: list[Any]
    """The model's inputs, and last the target."""
    fields: dict[str, Tensor]
    """The same tensors, under the names that messages use."""
    ignored: tuple[str, ...] = ()
    """Fields of numbers that the model has no argument for."""
    masked: bool = False

    @property
    def form(self) -> tuple[Any, ...]:
        """Equal for examples that can be stacked."""
        return self.masked, *((name, part.dtype, part.shape) for name, part in self.fields.items())

    @property
    def size(self) -> int:
        return sum(part.numel() for part in self.fields.values())


def as_example(given: Any, objective: Objective, floats: torch.dtype) -> Example:
    """A copy, as a data set may reuse its memory. In a dict, Python's floats become `floats`."""
    fields: dict[str, Tensor] = {}
    if not isinstance(given, Mapping):
        listed = enumerate(given if isinstance(given, list | tuple) else [given])
        parts = [_copied(part, f"part {at}", fields, torch.float64) for at, part in listed]
        return Example(parts, fields)
    used, ignored = {}, []
    for name, part in given.items():
        if objective.takes(name) and (objective.names(name) or not _is_text(part)):
            used[name] = _copied(part, repr(name), fields, floats)
        elif not _is_text(part) and name != "token_type_ids":  # which most tokenizers add
            ignored.append(repr(name))
    if not used or (objective.from_transformers and used.keys() <= set(LABELS)):
        raise DataError(
            f"has only the fields {list(given)}, and the model takes none as an input. Tokenize "
            "the text, or name the fields as the model's forward() names its arguments"
        )
    if objective.from_transformers and isinstance(ids := used.get("input_ids"), Tensor):
        # transformers would fill a short mask with zeros, and so skip those tokens.
        if getattr(used.get("attention_mask"), "shape", ids.shape) != ids.shape:
            raise DataError(
                "has 'input_ids' and 'attention_mask' that differ in length. Give one value for "
                "each token"
            )
        if ids.shape[:-1] == (1,):  # tokenizer(text, return_tensors="pt") gives a batch of one
            for part in fields.values():
                if part.shape[:1] == (1,):
                    part.squeeze_(0)
    return Example(objective.arranged(used), fields, tuple(ignored))


def _first(part: Any) -> Any:
    while isinstance(part, list) and part:
        part = part[0]
    return part


def _is_text(part: Any) -> bool:
    return isinstance(_first(part), str | bytes)


def _copied(part: Any, name: str, fields: dict[str, Tensor], floats: torch.dtype) -> Any:
    if isinstance(part, Tensor):
        fields[name] = part.detach().clone()
    elif isinstance(part, Mapping):
        return {
            key: _copied(each, f"{name}[{key!r}]", fields, floats) for key, each in part.items()
        }
    elif isinstance(part, list | tuple) and not _holds_numbers(part):
        parts = [_copied(each, f"{name}[{at}]", fields, floats) for at, each in enumerate(part)]
        return type(part)(*parts) if hasattr(part, "_fields") else parts
    else:
        fields[name] = _tensor(part, name, floats)
    return fields[name]


def _holds_numbers(part: Any) -> bool:
    first = _first(part)
    return isinstance(part, list) and isinstance(first, (list, str, *_NUMBERS))


def _tensor(part: Any, name: str, floats: torch.dtype) -> Tensor:
    try:
        if not isinstance(part, (list, np.ndarray, *_NUMBERS)):
            raise TypeError
        made = torch.from_numpy(np.array(part))
    except (TypeError, ValueError):
        held = "text" if _is_text(part) else "None" if part is None else type(part).__name__
        if held == "list":
            held = "a list with gaps or uneven rows"
        raise DataError(
            f"holds {held} in {name}. An example must hold only tensors or numbers: tokenize "
            "text, convert images, and fill or drop what is missing"
        ) from None
    if isinstance(part, list) and not made.numel():
        return made.long()  # an empty list of ids has no type of its own
    return made.to(floats) if type(_first(part)) is float else made
