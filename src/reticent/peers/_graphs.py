"""Who talks to whom in each round, and the doubly stochastic weights that they mix with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reticent._errors import QueryError, suggest
from reticent.peers._vectors import Floats, Indices

NAMES = ("ring", "grid", "complete", "random", "changing")
_PERIOD = 32  # the rings that "changing" cycles through
_MOST_COMPLETE = 2_000
_TOLERANCE = 1e-6  # lets float32 weights in; weights bear on accuracy, never on privacy


def public_randomness() -> np.random.Generator:
    """The same stream at every site, for graphs and stand-ins. It must never make noise."""
    return np.random.default_rng(1401_2596)


@dataclass(frozen=True, eq=False)
class Mixing:
    """One round's weights: each receiver gives `weights` to its senders, and keeps the rest."""

    receivers: Indices
    senders: Indices
    weights: Floats

    def __call__(self, messages: Floats) -> Floats:
        """Every agent's weighted mean of its own and its neighbours' messages, in O(edges)."""
        agents, width = messages.shape
        pulls = self.weights[:, None] * (messages[self.senders] - messages[self.receivers])
        # bincount adds in order, so a row is the same whether or not the others are filled in.
        cells = self.receivers[:, None] * width + np.arange(width)
        moves = np.bincount(cells.ravel(), pulls.ravel(), minlength=messages.size)
        return messages + moves.reshape(agents, width)


class Graph:
    """The mixing of every round, counted from 1. A caller's function is asked once a round."""

    def __init__(self, given: Any, agents: int) -> None:
        if agents < 2:
            raise QueryError(f"Peers need at least 2 agents, not {agents}. Add another.")
        self.agents = agents
        self._function: Callable[[int], Any] | None = given if callable(given) else None
        self._mixings = [] if self._function else _cycle(given, agents)
        self._seen: dict[tuple[bytes, ...], Mixing] = {}

    def at(self, round: int) -> Mixing:
        while self._function and len(self._mixings) < round:
            self._mixings.append(self._ask(self._function, len(self._mixings) + 1))
        return self._mixings[(round - 1) % len(self._mixings)]

    def _ask(self, function: Callable[[int], Any], round: int) -> Mixing:
        try:
            cycle = _cycle(function(round), self.agents)
        except QueryError as error:
            raise QueryError(f"In round {round}: {error}") from None
        mixing = cycle[(round - 1) % len(cycle)]
        parts = (mixing.receivers, mixing.senders, mixing.weights)
        return self._seen.setdefault(tuple(part.tobytes() for part in parts), mixing)

    def distinct(self, first: int, last: int) -> list[Mixing]:
        """The different mixings of these rounds."""
        return list(dict.fromkeys(map(self.at, range(first, last + 1))))

    def edges(self, rounds: int) -> Indices:
        """Those of all these rounds together, as two rows."""
        return np.hstack([[each.receivers, each.senders] for each in self.distinct(1, rounds)])

    def check(self, rounds: int) -> None:
        """Refuse a graph on which the agents could not agree in a run of this length."""
        if (stranded := self.stranded(1, rounds)) is not None:
            raise QueryError(
                f"The graph is not connected over its {rounds} rounds: no path joins agent 0 and "
                f"agent {stranded}. Add edges."
            )
        early = rounds // 4
        later = self.stranded(early + 1, rounds)
        if later is not None and self.stranded(1, early) is None:
            raise QueryError(
                f"The graph is not connected over time: after round {early} no path joins agent 0 "
                f"and agent {later}. Edges must keep coming back."
            )
        if all(
            np.bincount(mixing.receivers, mixing.weights, self.agents).min() > 1 - _TOLERANCE
            for mixing in self.distinct(1, rounds)
        ):
            raise QueryError(
                "No agent keeps any weight for itself, so they may swap states for ever. Give the "
                "matrix a positive diagonal."
            )

    def stranded(self, first: int, last: int) -> int | None:
        """An agent that these rounds' edges do not join to agent 0, by union-find."""
        roots = np.arange(self.agents)
        for mixing in self.distinct(first, last):
            while ((left := roots[mixing.receivers]) != (right := roots[mixing.senders])).any():
                np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
                while (roots[roots] != roots).any():
                    roots = roots[roots]
        return int(np.argmax(roots > 0)) if roots.any() else None

    def unmixed(self) -> float:
        """The mean sum of an agent's squared weights, in the first round."""
        mixing = self.at(1)
        own = 1 - np.bincount(mixing.receivers, mixing.weights, self.agents)
        return float(own @ own + mixing.weights @ mixing.weights) / self.agents

    def settling_rounds(self, most: int) -> int:
        """The rounds of mixing that shrink a typical disagreement a thousandfold, up to `most`."""
        probe = public_randomness().normal(size=(self.agents, 2))
        target = probe.var(axis=0).sum() * 1e-6
        for round in range(1, most):
            probe = self.at(round)(probe)
            if probe.var(axis=0).sum() <= target:
                return round
        return most


def _cycle(given: Any, agents: int) -> list[Mixing]:
    if isinstance(given, str):
        return [_metropolis(edges, agents) for edges in _named(given, agents)]
    if hasattr(given, "tocoo"):  # a SciPy sparse matrix
        matrix = given.tocoo(copy=True)
        matrix.sum_duplicates()
        return [_checked(matrix.shape, matrix.row, matrix.col, matrix.data, agents)]
    try:
        array = np.array(list(given), dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        array = np.zeros(1)
    if array.size == 0:
        return [_metropolis(np.zeros((0, 2), dtype=np.intp), agents)]
    if array.ndim != 2:
        raise QueryError(
            f"graph must be a name ({', '.join(NAMES)}), a list of edges, a doubly stochastic "
            "matrix, or a function from the round to one of those."
        )
    if array.shape[1] == 2 and array.shape != (agents, agents):
        return [_metropolis(_edges(array, agents), agents)]
    rows, columns = np.nonzero(array)
    return [_checked(array.shape, rows, columns, array[rows, columns], agents)]


def _named(name: str, agents: int) -> list[Indices]:
    order = np.arange(agents)
    if name == "ring":
        return [_ring(order)]
    if name == "grid":
        width = int(np.ceil(np.sqrt(agents)))
        across, down = order[:-1][order[1:] % width > 0], order[:-width]
        return [np.r_[np.c_[across, across + 1], np.c_[down, down + width]]]
    if name == "complete":
        if agents > _MOST_COMPLETE:
            raise QueryError(
                f"A complete graph of more than {_MOST_COMPLETE:,} agents has too many edges. "
                "Use 'random', which mixes nearly as fast."
            )
        return [np.column_stack(np.triu_indices(agents, 1))]
    shuffle = public_randomness().permutation
    if name == "random":  # two rings laid over each other are always connected, and mix fast
        return [np.r_[_ring(shuffle(order)), _ring(shuffle(order))]]
    if name == "changing":
        return [_ring(shuffle(order)) for _ in range(_PERIOD)]
    raise QueryError(f"There is no graph named {name!r}. {suggest(name, NAMES)}")


def _ring(order: Indices) -> Indices:
    return np.column_stack([order, np.roll(order, 1)])


def _edges(pairs: Floats, agents: int) -> Indices:
    if not np.isin(pairs, np.arange(agents)).all():
        raise QueryError(
            f"An edge must be a pair of agents, numbered from 0 to {agents - 1}, and a matrix must "
            f"be {agents} by {agents}."
        )
    return pairs.astype(np.intp)


def _metropolis(edges: Indices, agents: int) -> Mixing:
    """Weights 1 / (1 + the larger degree of an edge's two ends), which need only neighbours.

    They are symmetric, so they are doubly stochastic (Xiao and Boyd, 2004).
    """
    left, right = edges[edges[:, 0] != edges[:, 1]].T
    receivers, senders = np.divmod(
        np.unique(np.r_[left * agents + right, right * agents + left]), agents
    )
    degrees = np.bincount(receivers, minlength=agents)
    return Mixing(receivers, senders, 1 / (1 + np.maximum(degrees[receivers], degrees[senders])))


def _checked(
    shape: Sequence[int], rows: Indices, columns: Indices, weights: Floats, agents: int
) -> Mixing:
    if tuple(shape) != (agents, agents):
        raise QueryError(
            f"The graph's matrix has shape {tuple(shape)} and there are {agents} agents. "
            "Give it one row and one column each."
        )
    remedy = "Mend them, or give a list of edges to have weights worked out."
    if not (weights >= 0).all():
        raise QueryError(f"The weights are not doubly stochastic: one is negative or NaN. {remedy}")
    for kind, lines in (("row", rows), ("column", columns)):
        sums = np.bincount(lines, weights, agents)
        worst = int(np.argmax(np.abs(sums - 1)))
        if abs(sums[worst] - 1) > _TOLERANCE:
            raise QueryError(
                f"The weights are not doubly stochastic: {kind} {worst} adds up to "
                f"{sums[worst]:.7g}, not 1. {remedy}"
            )
    kept = (rows != columns) & (weights > 0)
    return Mixing(
        rows[kept].astype(np.intp), columns[kept].astype(np.intp), weights[kept].astype(np.float64)
    )
