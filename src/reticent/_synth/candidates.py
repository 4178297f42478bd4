"""The marginals that a round may choose among. Only noisy values go into them."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from reticent._synth.binning import coarser
from reticent._synth.domains import Domain
from reticent._synth.memory import MOST_CANDIDATES, MOST_CELLS
from reticent._synth.model import Bins
from reticent._synth.pieces import axis_of
from reticent._synth.stored import Column
from reticent._synth.tree import Columns, Graph
from reticent._tables.engines.joint import Axis
from reticent.personal._planner import Floats

Groups = tuple[tuple[int, ...], ...]
Shape = tuple[Columns, Groups]
"""A marginal's columns, and for each of them the group of each bin."""

_ROWS_A_CELL = 0.5, 6.0  # deviations: each set of columns is offered in two resolutions
_SHRINK = 0.7


class Shapes:
    def __init__(self, columns: Sequence[Column], coded: Sequence[Domain], signal: float) -> None:
        """`signal` is the number of rows, in deviations of a typical marginal's noise."""
        self._columns, self._coded = columns, coded
        self._caps = [int(np.clip(signal / each, 8, MOST_CELLS)) for each in _ROWS_A_CELL]
        self._groups, self._axis = cache(self._coarser), cache(self._new_axis)
        self.of = cache(self._of)

    def axes(self, shape: Shape) -> tuple[Axis, ...]:
        """The same objects each time, so that exact sums can be kept."""
        return tuple(map(self._axis, *shape))

    def offered(self, graph: Graph, generator: np.random.Generator) -> list[Shape]:
        """Each column and pair, and those triples in which the most pairs are already related."""
        varied = [at for at, column in enumerate(self._columns) if column.size > 1]
        pairs = list(combinations(varied, 2))
        linked = {pair for pair in pairs if graph.neighbours[pair[0]] >> pair[1] & 1}
        triples = sorted({tuple(sorted({*pair, at})) for pair in linked for at in varied} - linked)
        links = [len(linked.intersection(combinations(each, 2))) for each in triples]
        best = np.argsort(-(np.array(links) + generator.random(len(triples))))
        others = [shape for at in best[:MOST_CANDIDATES] for shape in self.of(triples[at])]
        sets = [*((at,) for at in range(len(self._columns))), *pairs]
        return [*(shape for each in sets for shape in self.of(each)), *others[:MOST_CANDIDATES]]

    def _of(self, columns: Columns) -> list[Shape]:
        """The finest first."""
        caps = self._caps if len(columns) > 1 else [MOST_CELLS]
        return list(dict.fromkeys((columns, self._within(columns, cap)) for cap in caps))

    def _within(self, columns: Columns, cap: int) -> Groups:
        counts = {at: self._columns[at].size for at in columns}
        while math.prod(counts.values()) > cap:
            widest = max(counts, key=counts.__getitem__)
            counts[widest] = max(int(counts[widest] * _SHRINK), 2)
        return tuple(map(self._groups, counts, counts.values()))

    def _coarser(self, at: int, count: int) -> tuple[int, ...]:
        return coarser(self._columns[at], count)

    def _new_axis(self, at: int, groups: tuple[int, ...]) -> Axis:
        column = self._columns[at]
        bins = np.array(groups)[column.bins]
        return axis_of(at, self._coded[at], column.domain, column.starts, bins)


def cells_of(shape: Shape) -> int:
    return math.prod(max(groups) + 1 for groups in shape[1])


def shares_in(shapes: Sequence[Shape], bins: Sequence[Bins]) -> list[Floats]:
    """The share of these rows in each cell of each shape."""

    @cache
    def grouped(at: int, groups: tuple[int, ...]) -> NDArray[np.int16]:
        return np.array(groups, np.int16)[bins[at]]

    found = []
    for shape in shapes:
        places = np.zeros((), np.int32)
        for at, groups in zip(*shape, strict=True):
            places = places * np.int32(max(groups) + 1) + grouped(at, groups)
        found.append(np.bincount(places, minlength=cells_of(shape)) / places.size)
    return found
