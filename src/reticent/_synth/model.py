"""A graphical model over the columns' bins: its marginals, by belief propagation, and its rows."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reticent._synth.tree import Clique, Columns, Graph
from reticent.personal._planner import Floats

Bins = NDArray[np.intp]
Tables = dict[Columns, Floats]
"""Flat, with the last column running fastest."""

_TINY = 1e-300
_GOLDEN = (math.sqrt(5) - 1) / 2


class _Sums:
    """From a clique's table to those of some of its subsets, sharing partial sums among them."""

    def __init__(self, sizes: Sequence[int], whole: Columns, wanted: set[Columns]) -> None:
        self._sizes, self._whole = sizes, whole
        self._steps: list[tuple[Columns, Columns, tuple[int, int, int]]] = []
        self._plan(whole, wanted)

    def _plan(self, columns: Columns, wanted: set[Columns]) -> None:
        wanted = wanted - {columns}
        while wanted:
            unused = Counter(at for each in sorted(wanted) for at in columns if at not in each)
            dropped = max(unused, key=lambda at: (unused[at], self._sizes[at]))
            served = {each for each in wanted if dropped not in each}
            place, sizes = columns.index(dropped), [self._sizes[at] for at in columns]
            shape = math.prod(sizes[:place]), sizes[place], math.prod(sizes[place + 1 :])
            fewer = columns[:place] + columns[place + 1 :]
            if all(fewer != made for _, made, _ in self._steps):
                self._steps.append((columns, fewer, shape))
            self._plan(fewer, served)
            wanted -= served
        self._steps.sort(key=lambda step: -len(step[0]))

    def down(self, table: Floats) -> Tables:
        found = {self._whole: table}
        for columns, fewer, shape in self._steps:
            found[fewer] = np.einsum("ijk->ik", found[columns].reshape(shape)).ravel()
        return found

    def up(self, terms: Tables) -> Floats:
        """The sum of the subsets' tables, each repeated over the other columns. Uses `terms` up."""
        for columns, fewer, (before, size, after) in reversed(self._steps):
            if fewer in terms:
                wider = np.repeat(terms.pop(fewer).reshape(before, after), size, axis=0).ravel()
                if columns in terms:
                    wider += terms[columns]
                terms[columns] = wider
        return terms[self._whole]


@dataclass(frozen=True)
class Model:
    sizes: Sequence[int]
    cliques: Sequence[Clique]
    chances: Sequence[Floats]
    """For each clique, of each of its cells."""

    def draw(self, count: int, generator: np.random.Generator) -> list[Bins]:
        """Each column's bin in each row.

        Every row follows the model. But rows that are alike so far take evenly spread chances, and
        not independent ones, so their counts are far closer to the model's.
        """
        drawn: dict[int, Bins] = {}
        for clique, chances in zip(self.cliques, self.chances, strict=True):
            given = [*clique.shared, *(at for at in clique.columns if at not in clique.shared)]
            table = chances.reshape([self.sizes[at] for at in clique.columns])
            table = table.transpose([clique.columns.index(at) for at in given])
            for place in range(len(clique.shared), len(given)):
                joint = table.sum(axis=tuple(range(place + 1, len(given))))
                group = np.zeros(count, np.intp)
                for at in given[:place]:
                    group = group * self.sizes[at] + drawn[at]
                order = self._alike(
                    group, [drawn[at] for at in drawn if at not in given], generator
                )
                drawn[given[place]] = bins = np.empty(count, np.intp)
                weights = joint.reshape(-1, joint.shape[-1])
                bins[order] = evenly(weights, group[order], generator)
        shuffled = generator.permutation(count)
        return [drawn[at][shuffled] for at in range(len(self.sizes))]

    @staticmethod
    def _alike(group: Bins, others: Sequence[Bins], generator: np.random.Generator) -> Bins:
        """The rows by group, then by as many other columns as fit a key, and then at random."""
        key, room = group.astype(np.int64), 2**40 // (int(group.max(initial=0)) + 1)
        for other in others:
            if (room := room // (size := int(other.max(initial=0)) + 1)) == 0:
                break
            key = key * size + other
        return np.argsort(key << 22 | generator.integers(2**22, size=key.size))


def evenly(weights: Floats, groups: Bins, generator: np.random.Generator) -> Bins:
    """For each row, a place in its group's line of `weights`. Neighbours get far-apart chances."""
    running = np.cumsum(weights + _TINY, axis=1)
    running = running / running[:, -1:] + np.arange(len(weights))[:, None]
    chances = (generator.random() + _GOLDEN * np.arange(groups.size)) % 1
    places = np.searchsorted(running.ravel(), groups + chances, "right") - groups * weights.shape[1]
    return np.asarray(np.minimum(places, weights.shape[1] - 1))


class Propagation:
    """From a log-potential for each of `sets`, to the model and the sets' marginals."""

    def __init__(self, sizes: Sequence[int], sets: Sequence[Columns]) -> None:
        """Assumes that each column is also a set by itself."""
        self._sizes, self._cliques = sizes, Graph.of(sizes, sets).tree()
        cells = [math.prod(sizes[at] for at in each.columns) for each in self._cliques]
        self._own: list[list[Columns]] = [[] for _ in cells]
        for columns in sets:
            homes = (at for at, c in enumerate(self._cliques) if {*columns} <= {*c.columns})
            self._own[min(homes, key=cells.__getitem__)].append(columns)
        self._sums, self._to_shared = [], []
        for at, (clique, own) in enumerate(zip(self._cliques, self._own, strict=True)):
            children = {each.shared for each in self._cliques if each.parent == at}
            self._sums.append(_Sums(sizes, clique.columns, {*own, *children, ()}))
            self._to_shared.append(_Sums(sizes, clique.columns, {clique.shared}))

    def __call__(self, potentials: Mapping[Columns, Floats]) -> tuple[float, Tables, Model]:
        """The first is the log of the normalising sum."""
        terms = [{each: potentials[each] for each in own} | {(): np.zeros(1)} for own in self._own]
        tables, messages, log_sum = {}, {}, 0.0
        for at, clique in reversed(list(enumerate(self._cliques))):
            logs = self._sums[at].up(terms[at])
            tables[at] = np.exp(logs - (top := logs.max()))
            messages[at] = self._to_shared[at].down(tables[at])[clique.shared] + _TINY
            log_sum += top
            if clique.parent is not None:
                above = terms[clique.parent]
                above[clique.shared] = above.get(clique.shared, 0) + np.log(messages[at])
        sums: list[Tables] = []
        marginals: Tables = {}
        for at, clique in enumerate(self._cliques):
            chances = 1 if clique.parent is None else sums[clique.parent][clique.shared]
            tables[at] *= self._to_shared[at].up({clique.shared: chances / messages[at]})
            sums.append(self._sums[at].down(tables[at]))
            marginals |= {each: sums[at][each] for each in self._own[at]}
        model = Model(self._sizes, self._cliques, [tables[at] for at in range(len(tables))])
        return log_sum + math.log(messages[0][0]), marginals, model
