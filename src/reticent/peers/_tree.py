"""The spanning tree along which sites add up their vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from reticent._errors import QueryError
from reticent.peers._graphs import NAMES, Graph
from reticent.peers._vectors import Indices

_HORIZON = 500  # the rounds over which a changing graph's edges are gathered
NO_PARENT = -1


def joined(given: Any, sites: int, rounds: int | None = None) -> Indices:
    """The edges of all rounds together, as two rows, having checked that they join every site."""
    if sites == 1:
        if isinstance(given, str) and given not in NAMES:
            Graph(given, 2)  # which refuses the name
        return np.zeros((2, 0), dtype=np.intp)
    graph, last = Graph(given, sites), max(rounds or 0, _HORIZON)
    if (stranded := graph.stranded(1, last)) is not None:
        raise QueryError(
            f"The graph is not connected: no path joins agent 0 and agent {stranded}. Add edges."
        )
    return graph.edges(last)


def distances(edges: Indices, sites: int) -> Indices:
    """The hops between each two sites."""
    hops = np.where(np.eye(sites, dtype=bool), 0, sites)
    hops[edges[0], edges[1]] = hops[edges[1], edges[0]] = 1
    for middle in range(sites):
        hops = np.minimum(hops, hops[:, middle, None] + hops[middle])
    return hops


@dataclass(frozen=True, eq=False)
class Tree:
    parents: Indices

    def children(self, site: int) -> list[int]:
        return np.flatnonzero(self.parents == site).tolist()

    def above(self, site: int) -> list[int]:
        """Its parent, unless it is the root."""
        return [] if self.parents[site] == NO_PARENT else [int(self.parents[site])]


def spanning_tree(hops: Indices) -> Tree:
    """One of the least depth, with children shared out among the parents that they could have."""
    depths = hops[np.argmin(hops.max(axis=1))]
    parents, loads = np.full(len(hops), NO_PARENT), np.zeros(len(hops), dtype=np.intp)
    for site in np.flatnonzero(depths):
        options = np.flatnonzero((hops[site] == 1) & (depths < depths[site]))
        parents[site] = options[np.argmin(loads[options])]
        loads[parents[site]] += 1
    return Tree(parents)
