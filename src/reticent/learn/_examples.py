"""The caller's data set, read by index, in groups of examples that have the same shapes.

An example's tensors are the same whoever else is read with it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, TensorDataset

from reticent._errors import DataError
from reticent.learn._fields import Example, as_example
from reticent.learn._objective import Objective
from reticent.learn._padding import Padding

Rows = NDArray[np.int64]
OnFailure = Callable[[int, Exception], None]
"""Is given the row of an example that cannot be used, and the cause."""
Known = dict[int, Example | None]
"""What some rows gave when they were read, or None if that failed."""

_MOST_ROWS = 2**40


@dataclass(frozen=True)
class Group:
    """Examples of one form, stacked along a first dimension."""

    places: Rows
    """Where each one is among the rows that were asked for."""
    parts: list[Any]
    size: int
    """The entries in one example."""

    def only(self, kept: Rows) -> "Group":
        return replace(self, places=self.places[kept], parts=self.copied(kept))

    def copied(self, kept: Rows) -> list[Any]:
        """A copy of these examples' parts, which a model may change as it likes."""
        index = torch.from_numpy(kept)
        return list(tree_map(lambda part: part.index_select(0, index.to(part.device)), self.parts))

    def one(self, at: int) -> list[Any]:
        return list(tree_map(lambda part: part[at].clone(), self.parts))


class Examples:
    def __init__(
        self, dataset: Any, objective: Objective, padding: Padding, floats: torch.dtype
    ) -> None:
        self._objective, self._floats = objective, floats
        self.padding = padding
        dataset = _indexed(dataset)
        self.count = len(dataset)
        self.origins: Rows | None = None
        """A number for each example, equal for those known to be the same row."""
        if isinstance(dataset, Subset | ConcatDataset):
            self.origins = _origins(dataset, np.arange(self.count), {})
        self._places: Rows | None = None
        while type(dataset) is Subset:  # as random_split gives; its tensors can be read in one go
            places = _indices(dataset)
            self._places = places if self._places is None else places[self._places]
            dataset = dataset.dataset
        self._dataset = dataset
        self.plain = type(dataset) is TensorDataset
        """Whether it is only tensors, so that reading runs none of the caller's code."""

    def example(self, row: int) -> Example:
        """Never by `__getitems__`, which could mix examples, as by padding to the longest."""
        place = row if self._places is None else int(self._places[row])
        return as_example(self._dataset[place], self._objective, self._floats)

    def tensors(self, rows: Rows) -> list[Tensor]:
        """These rows of a plain data set."""
        index = torch.from_numpy(rows if self._places is None else self._places[rows])
        return [p.detach().index_select(0, index.to(p.device)) for p in self._dataset.tensors]

    def groups(
        self, rows: Rows, device: torch.device, failed: OnFailure, known: Known
    ) -> list[Group]:
        """A row that is in `known` is not read again, and the others are added to it."""
        if self.plain:
            parts = [part.to(device) for part in self.tensors(rows)]
            return [Group(np.arange(len(rows)), parts, sum(part[0].numel() for part in parts))]
        alike: dict[object, dict[int, Example]] = {}
        for place, row in enumerate(rows.tolist()):
            if row not in known:
                try:
                    known[row] = self.padding(self.example(row))
                except Exception as error:
                    known[row] = None
                    failed(row, error)
            if example := known[row]:
                alike.setdefault(example.form, {})[place] = example
        return [_stacked(members, device) for members in alike.values()]


def _stacked(members: Mapping[int, Example], device: torch.device) -> Group:
    examples = list(members.values())
    parts = tree_map(lambda *each: torch.stack(each).to(device), *(one.parts for one in examples))
    return Group(np.array(list(members)), parts, examples[0].size)


class _Columns:
    """A dict of columns, as a tokenizer gives for a list of texts."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        if hasattr(columns, "column_names"):
            raise DataError(f"This is a dict of data sets. Pass one of {list(columns)}.")
        lengths = {name: _length(column) for name, column in columns.items()}
        if len(set(lengths.values())) != 1 or None in lengths.values():
            raise DataError(
                "(private) A dict must hold columns with one value an example, and these have "
                f"the lengths {lengths}."
            )
        # A pandas column is indexed by its labels, and not by position.
        self._columns = {name: getattr(column, "iloc", column) for name, column in columns.items()}
        self._count = next(iter(lengths.values())) or 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: int) -> dict[Any, Any]:
        return {name: column[place] for name, column in self._columns.items()}


def _length(column: Any) -> int | None:
    listed = hasattr(column, "__getitem__") and hasattr(column, "__len__")
    single = isinstance(column, str | bytes | Mapping) or getattr(column, "ndim", 1) == 0
    return len(column) if listed and not single else None


def _indexed(dataset: Any) -> Any:
    if isinstance(dataset, DataLoader):
        raise DataError(
            "A DataLoader's batches are not Poisson samples, so the guarantee would not hold. "
            "Pass loader.dataset, and give batch_size."
        )
    if isinstance(dataset, Mapping):
        return _Columns(dataset)
    if hasattr(dataset, "columns") and hasattr(dataset, "iloc"):  # pandas, which indexes by column
        return _Columns(dict(dataset))
    if isinstance(dataset, tuple) and all(isinstance(p, Tensor | np.ndarray) for p in dataset):
        parts = [part if isinstance(part, Tensor) else torch.tensor(part) for part in dataset]
        if len({part.shape[:1] for part in parts}) != 1 or not parts[0].ndim:
            raise DataError("The inputs and the targets differ in length. Give one row each.")
        return TensorDataset(*parts)
    if isinstance(dataset, IterableDataset) or _length(dataset) is None:
        raise DataError(
            "Sampling needs a data set with a length and an index, not "
            f"{type(dataset).__name__}. Pass a list, a map-style Dataset, or (inputs, targets)."
        )
    return dataset


def _indices(subset: Any) -> Rows:
    places = np.asarray(subset.indices, dtype=np.int64)
    return np.where(places < 0, places + len(subset.dataset), places)


def _origins(dataset: Any, places: Rows, bases: dict[int, int]) -> Rows:
    """Follow places through subsets and concatenations, to a data set and a row of it."""
    if isinstance(dataset, Subset) and len(dataset.indices) == len(dataset):
        return _origins(dataset.dataset, _indices(dataset)[places], bases)
    if isinstance(dataset, ConcatDataset) and dataset.cumulative_sizes[-1] == len(dataset):
        found, start = places.copy(), 0
        for part, end in zip(dataset.datasets, dataset.cumulative_sizes, strict=True):
            inside = (start <= places) & (places < end)
            found[inside], start = _origins(part, places[inside] - start, bases), end
        return found
    return places + bases.setdefault(id(dataset), len(bases) * _MOST_ROWS)
