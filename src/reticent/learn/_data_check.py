"""One pass over the examples before the charge. It passes or refuses, privately and for free.

No example sets how another is read. Sizes only decide which ones run together.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from reticent._errors import DataError
from reticent.learn._differentiator import brief
from reticent.learn._examples import Examples, Rows
from reticent.learn._fields import Example
from reticent.learn._objective import IGNORED
from reticent.learn._padding import Same

_log = logging.getLogger("reticent")

_KEPT_PADDING = (
    "(private) Example %d has padding that can change its gradient. If that goes up to the longest "
    "example, one person changes everyone's gradient, and the guarantee fails."
)
_CHUNK = 2**22  # entries of a tensor that are read at once
_LINE_UP = "give one value for each token"
_CUT = "cut it to what the model takes, as a tokenizer does with truncation=True"
_LENGTHEN = "lengthen it, or remove the example"
_LAST = "one below the model's count of tokens or classes"

Advice = dict[int, dict[str, str]]
"""For some rows, the likely fixes if they fail, and the reason for each."""
_Remark = tuple[np.intp, str, str]
"""An example's place, what is extreme about it, and the fix if that is its fault."""


@dataclass(frozen=True)
class Survey:
    sizes: Rows
    """The entries in each example, once it is padded."""
    typical: int | None = None
    """The row of one of median size."""
    odd_shapes: Advice = field(default_factory=dict)
    """The rows whose shapes are most likely to fail."""
    odd_values: Advice = field(default_factory=dict)
    """Likewise, for ids and labels."""


def survey(examples: Examples, rows: Rows, same: Same) -> Survey:
    """Read these examples, and refuse any that is no tensors, or of other types than the first."""
    if not len(rows):
        return Survey(rows)
    first = _read(examples, int(rows[0]))
    types = _types(first)
    whole = [name for name, part in first.fields.items() if _is_whole(part)]
    axes = [(name, axis) for name, part in first.fields.items() for axis in range(part.ndim)]
    if first.ignored:
        _log.warning("The model takes no %s, so training ignores that.", " or ".join(first.ignored))
    sizes = np.full(len(rows), first.size)
    ends = np.zeros((len(rows), 2 * len(whole)), np.int64)
    if examples.plain:
        shapes, axes = np.zeros((len(rows), 0), np.int64), []
        if whole:
            ends = _ends_of_tensors(examples, rows, first.size)
    else:
        shapes = np.zeros((len(rows), len(axes)), np.int64)
        warned = False
        for at, row in enumerate(rows.tolist()):
            example = _read(examples, row)
            if _types(example) != types:
                raise _unlike(row, example, int(rows[0]), first)
            examples.padding.consider(example, same)
            if not warned and (warned := examples.padding.stays(example)):
                if examples.padding.knows_model:
                    raise DataError(
                        f"{_KEPT_PADDING % row} Nothing was charged. Tokenize without padding."
                    )
                _log.warning("%s Pad to a fixed length, or not at all.", _KEPT_PADDING % row)
            sizes[at] = examples.padding(example).size
            shapes[at] = [example.fields[name].shape[axis] for name, axis in axes]
            ends[at] = [end for name in whole for end in _ends(example.fields[name])]
    typical = int(rows[np.argsort(sizes, kind="stable")[(len(rows) - 1) // 2]])
    odd = _advice(rows, _odd_shapes(shapes, axes)), _advice(rows, _odd_values(ends, whole))
    return Survey(sizes, typical, *odd)


def _advice(rows: Rows, remarks: Iterator[_Remark]) -> Advice:
    found: Advice = {}
    for at, reason, fix in remarks:
        found.setdefault(int(rows[at]), {}).setdefault(fix, reason)
    return found


def _read(examples: Examples, row: int) -> Example:
    try:
        return examples.example(row)
    except DataError as error:
        raise DataError(f"(private) Example {row} {error}. Nothing was charged.") from None
    except Exception as error:
        raise DataError(
            f"(private) Example {row} cannot be read: {brief(error)}. Nothing was charged. "
            f"dataset[{row}] must give its inputs and its target, as a tuple or a dict."
        ) from error


def _types(example: Example) -> dict[str, tuple[torch.dtype, int]]:
    return {name: (part.dtype, part.ndim) for name, part in example.fields.items()}


def _unlike(row: int, example: Example, first_row: int, first: Example) -> DataError:
    own, other = _types(example), _types(first)
    name = next(name for name in other | own if own.get(name) != other.get(name))

    def held(fields: dict[str, Tensor]) -> str:
        part = fields.get(name)
        return "missing" if part is None else f"{part.dtype} of shape {list(part.shape)}"

    return DataError(
        f"(private) In example {row}, {name} is {held(example.fields)}, and in example "
        f"{first_row} it is {held(first.fields)}. Nothing was charged. Give every example the "
        "same fields, dtypes and numbers of dimensions. Lengths may differ."
    )


def _is_whole(part: Tensor) -> bool:
    """Whether it could hold ids or labels."""
    return part.dtype in (torch.int64, torch.int32, torch.uint8)


def _ends(part: Tensor) -> tuple[int, int]:
    values = part.cpu().numpy()
    return values.min(initial=0, where=values != IGNORED), values.max(initial=0)


def _ends_of_tensors(examples: Examples, rows: Rows, size: int) -> Rows:
    """What `_ends` gives, for many rows at once."""
    found = []
    for some in np.array_split(rows, min(len(rows) * size // _CHUNK + 1, len(rows))):
        columns = []
        for part in filter(_is_whole, examples.tensors(some)):
            values = part.cpu().numpy().reshape(len(some), -1)
            columns += [values.min(1, initial=0, where=values != IGNORED), values.max(1, initial=0)]
        found.append(np.column_stack(columns))
    return np.concatenate(found)


def _odd_shapes(shapes: Rows, axes: list[tuple[str, int]]) -> Iterator[_Remark]:
    """The longest and shortest along each axis, and where two lengths differ most."""
    varying = np.flatnonzero((shapes != shapes[0]).any(0))
    for one, other in combinations(varying, 2):
        gaps = shapes[:, one] - shapes[:, other]
        for at in (gaps.argmin(), gaps.argmax()) if np.ptp(gaps) else ():
            if gaps[at]:
                yield at, f"Its {axes[one][0]} and {axes[other][0]} differ in length", _LINE_UP
    for column in varying:
        name, lengths = axes[column][0], shapes[:, column]
        yield lengths.argmax(), f"No example has a longer {name}", _CUT
        yield lengths.argmin(), f"No example has a shorter {name}", _LENGTHEN


def _odd_values(ends: Rows, names: list[str]) -> Iterator[_Remark]:
    for name, (low, high) in zip(names, ends.T.reshape(len(names), 2, len(ends)), strict=True):
        for at, value in ((low.argmin(), low.min()), (high.argmax(), high.max())):
            if value and "mask" not in name:
                yield at, f"Its {name} holds {value}", f"{name} must be from 0 to {_LAST}"
