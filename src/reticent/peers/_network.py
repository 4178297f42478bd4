"""The network file: the problem, the sites and the graph, which every site holds a copy of."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from reticent._errors import PolicyError, QueryError, suggest
from reticent.peers._calibration import promise
from reticent.peers._columns import parse_features
from reticent.peers._documents import Key, Name, checked, read_document
from reticent.peers._keys import check_name
from reticent.peers._problem import Problem, ProblemSection
from reticent.peers._sums import SumMethod
from reticent.peers._tree import Tree, distances, joined, spanning_tree
from reticent.peers._vectors import Indices
from reticent.peers._wire import MOST_VALUES, PART_BYTES, PARTS

_MOST_SITES = 256
_Edges = list[tuple[str, str]]


class _Top(Struct):
    run: Name
    problem: Any
    features: dict[str, Any]
    sites: dict[str, Any]
    graph: str | _Edges | None = None
    graphs: list[_Edges] | None = None
    colluding: int | None = None


class SiteSection(Struct):
    address: str
    public_key: Key
    epsilon: Any
    delta: Any = None
    size: float | None = None


def parse_address(address: str, port: int | None = None) -> tuple[str, int]:
    """A host and a port, from HOST:PORT, or from HOST where there is a default."""
    found = re.fullmatch(
        r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?", address
    )
    number = int(found[2] or port or 0) if found else 0
    if not found or not 0 < number < 2**16:
        raise PolicyError(f"{address!r} is not an address. Write HOST:PORT, as in 127.0.0.1:7401.")
    return found[1], number


class Network:
    """A valid network file, with the plan that follows from it. All of it is public."""

    def __init__(self, raw: Mapping[str, Any], gossip: bool = False) -> None:
        top = checked(raw, _Top, "the network file")
        self._raw, self.run, self.colluding = raw, top.run, top.colluding
        if isinstance(top.problem, Mapping) and "colluding" in top.problem:
            raise PolicyError("colluding is in [problem]. Move it to the top, beside graph.")
        given = checked(top.problem, ProblemSection, "[problem]")
        self.sites = {
            check_name(name): checked(site, SiteSection, f"[sites.{name}]")
            for name, site in top.sites.items()
        }
        self.names = list(self.sites)
        budgets = {
            key: [getattr(site, key) for site in self.sites.values()]
            for key in ("epsilon", "delta", "size")
        }
        try:
            self.problem = Problem(given, parse_features(top.features))
            self._check_sites()
            graph = self._graph(top)
            self.method = method = self.problem.plan(graph, budgets, top.colluding, gossip)
            if isinstance(method, SumMethod):
                self._edges, widest = joined(graph, len(self.names), given.rounds), method.width(1)
            else:
                self._edges = method.graph.edges(method.rounds)
                widest = len(self.names) * method.dimensions
        except QueryError as error:
            named = re.sub(
                r"joins agent 0 and agent (\d+)",
                lambda at: f"joins {self.names[0]!r} and {self.names[int(at[1])]!r}",
                str(error),
            )
            raise PolicyError(f"In the network file: {named}") from None
        if widest >= MOST_VALUES:
            raise PolicyError(
                f"A message would hold {MOST_VALUES:,} numbers or more. Use fewer features."
            )

    def as_begun_in_format_1(self) -> "Network":
        """The plan of a run that a ledger holds in that format. A file that is newer has none."""
        old = self.problem.given.method == "fit" and self.colluding is None and len(self.names) > 1
        return Network(self._raw, gossip=True) if old else self

    def _check_sites(self) -> None:
        method = self.problem.given.method
        least = 2 if method == "minimize" else 1
        if not least <= len(self.sites) <= _MOST_SITES:
            raise PolicyError(
                f"A network needs {least} to {_MOST_SITES} sites, not {len(self.sites)}."
            )
        if method == "minimize" and self.colluding is not None:
            raise PolicyError("minimize adds no noise that cancels. Remove colluding.")
        for name, site in self.sites.items():
            parse_address(site.address)
            if method == "fit" and None in (site.delta, site.size):
                raise PolicyError(
                    f"Site {name!r} needs a delta, such as 1e-6, and a size: its rough, public "
                    "number of people."
                )
            if method == "describe" and site.delta is None:
                raise PolicyError(f"Site {name!r} needs a delta, such as 1e-6.")
            if method == "minimize" and (site.delta, site.size) != (None, None):
                raise PolicyError(f"minimize uses no delta and no size. Remove those of {name!r}.")
        for key in "address", "public_key":
            if len({getattr(site, key) for site in self.sites.values()}) < len(self.sites):
                raise PolicyError(f"Two sites have the same {key}. Give each its own.")

    def _graph(self, top: _Top) -> Any:
        if (top.graph is None) == (top.graphs is None) or top.graphs == []:
            raise PolicyError(
                "The network file needs either graph, a name or a list of edges, or graphs, lists "
                "of edges that take turns."
            )
        if isinstance(top.graph, str):
            return top.graph
        # Each list starts with three loops, so that two edges are never taken for a 2 by 2 matrix.
        turns = [
            [(0, 0)] * 3 + [(self.index(a), self.index(b)) for a, b in edges]
            for edges in top.graphs or [top.graph or []]
        ]
        return turns[0] if len(turns) == 1 else lambda round: turns[(round - 1) % len(turns)]

    def index(self, name: str) -> int:
        if name not in self.sites:
            raise PolicyError(f"The network has no site {name!r}. {suggest(name, self.names)}")
        return self.names.index(name)

    @cached_property
    def hops(self) -> Indices:
        """The distance between each two sites, over the edges of all rounds together."""
        return distances(self._edges, len(self.names))

    @cached_property
    def tree(self) -> Tree:
        return spanning_tree(self.hops)

    def neighbours(self, site: int) -> dict[str, int]:
        """The sites that this one talks to, with their places. Sums need the tree's edges alone."""
        places = [at for at, hops in enumerate(self.hops[site]) if hops == 1]
        if isinstance(self.method, SumMethod):
            places = self.tree.above(site) + self.tree.children(site)
        return {self.names[at]: at for at in places}

    @property
    def promise(self) -> str:
        """Whom each site's budget holds against."""
        return promise(len(self.names), self.colluding)

    @cached_property
    def fingerprint(self) -> bytes:
        """A digest of each of PARTS. Addresses are left out, so that they can be mended, and so
        are keys, unless masks depend on them.

        It covers what this machine worked out too, so sites that would tune or draw the graph
        differently find out before spending. Ledgers store it: its meaning can never change.
        """
        method, masked = self.method, self.colluding is not None
        schedule: list[object]
        if isinstance(method, SumMethod):
            schedule = [self.tree.parents.tolist(), method.layout()]
        else:
            mixings = method.graph.distinct(1, method.rounds)
            places = {mixing: place for place, mixing in enumerate(mixings)}
            schedule = [
                [[mixing.receivers.tolist(), mixing.senders.tolist()] for mixing in mixings],
                [places[method.graph.at(round + 1)] for round in range(method.rounds)],
            ]
        parts = {
            "run": self.run,
            "problem": [
                {k: v for k, v in msgspec.structs.asdict(self.problem.given).items() if v},
                [[name, column.declared()] for name, column in self.problem.features.items()],
            ],
            "sites": [
                [name, str(method.cost(at).epsilon), str(method.cost(at).delta), site.size]
                + [site.public_key, self.colluding] * masked
                for at, (name, site) in enumerate(self.sites.items())
            ],
            "graph or schedule": [*schedule, method.settings()],
        }
        texts = (json.dumps(parts[name], sort_keys=True).encode() for name in PARTS)
        return b"".join(hashlib.sha256(text).digest()[:PART_BYTES] for text in texts)


def read_network(path: Path) -> Network:
    return Network(read_document(path))
