"""A junction tree: cliques of columns, among which each measured set of columns has a home."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

Columns = tuple[int, ...]
"""Places, in rising order."""


@dataclass(frozen=True)
class Clique:
    columns: Columns
    parent: int | None
    """It comes earlier in the tree."""
    shared: Columns
    """With the parent. No other column of this clique is in an earlier one."""


@dataclass(frozen=True)
class Graph:
    """Which columns are measured together, and an order of elimination that keeps cliques small.

    A set of columns is the bits of an integer, as thousands of graphs are tried for each pick.
    """

    sizes: tuple[int, ...]
    neighbours: tuple[int, ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, sizes: Sequence[int], sets: Iterable[Columns]) -> "Graph":
        """Graphs that grew by the same sets in the same order are the same, as are their sizes."""
        graph = cls(tuple(sizes), (0,) * len(sizes), tuple(range(len(sizes))))
        for columns in sets:
            graph = graph.plus(columns)
        return graph

    def plus(self, columns: Columns) -> "Graph":
        if (linked := self._linked(columns)) == self:
            return self
        return min(linked._reordered(), linked, key=Graph.cells)

    def has_room(self, columns: Columns, most: int) -> bool:
        """Whether `plus` would have at most so many cells, or add none."""
        linked = self._linked(columns)
        return linked == self or linked.cells() <= most or linked._reordered().cells() <= most

    def cells(self) -> int:
        return sum(_cells(self.sizes, clique) for clique in self._cliques())

    def tree(self) -> list[Clique]:
        """The spanning tree that shares the most columns is a junction tree (Jensen, 1988)."""
        waiting = sorted(self._cliques(), key=lambda clique: _cells(self.sizes, clique))
        placed = [waiting.pop()]
        tree = [Clique(_members(placed[0]), None, ())]
        while waiting:
            pairs = ((at, each) for at in range(len(placed)) for each in waiting)
            parent, child = max(pairs, key=lambda pair: (placed[pair[0]] & pair[1]).bit_count())
            tree.append(Clique(_members(child), parent, _members(child & placed[parent])))
            waiting.remove(child)
            placed.append(child)
        return tree

    def _linked(self, columns: Columns) -> "Graph":
        neighbours, bits = list(self.neighbours), sum(1 << at for at in columns)
        for at in columns:
            neighbours[at] |= bits & ~(1 << at)
        return Graph(self.sizes, tuple(neighbours), self.order)

    def _reordered(self) -> "Graph":
        """The column with the smallest clique goes first."""
        neighbours, order = list(self.neighbours), []
        cost = {at: _cells(self.sizes, each | 1 << at) for at, each in enumerate(neighbours)}
        while cost:
            order.append(first := min(cost, key=cost.__getitem__))
            del cost[first]
            for at in _eliminate(neighbours, first):
                cost[at] = _cells(self.sizes, neighbours[at] | 1 << at)
        return Graph(self.sizes, self.neighbours, tuple(order))

    def _cliques(self) -> Iterator[int]:
        """A clique within another is just what was left of an earlier one."""
        neighbours, remains = list(self.neighbours), set()
        for at in self.order:
            if (clique := neighbours[at] | 1 << at) not in remains:
                yield clique
            remains.add(neighbours[at])
            _eliminate(neighbours, at)


def _eliminate(neighbours: list[int], column: int) -> Columns:
    """Joins its neighbours to each other in its place, and returns them."""
    for at in (members := _members(neighbours[column])):
        neighbours[at] = (neighbours[at] | neighbours[column]) & ~(1 << at | 1 << column)
    return members


@lru_cache(1 << 15)
def _members(bits: int) -> Columns:
    return tuple(at for at in range(bits.bit_length()) if bits >> at & 1)


def _cells(sizes: Sequence[int], bits: int) -> int:
    return math.prod(map(sizes.__getitem__, _members(bits)))
