"""The joint histogram of a plan's attributes, and exact marginals of it.

Assumes a plan with no groups, so that the first measure's bound holds the sum of a person's masses
under either norm. Guarantees that a person of weight w then adds at most w x `most_mass` to the
histogram in all. A marginal puts each cell of the histogram in one cell of its own, so that person
moves it by no more, in L1 and therefore in L2.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from reticent._tables.engines.histogram import MASS_BITS
from reticent._tables.engines.sql_tree import ALL, Select, Term, call, column
from reticent._tables.engines.workspace import Workspace, fetched, integers
from reticent._tables.plan.frozen import Plan

Int64s = NDArray[np.int64]
MOST_CODES = 1 << 25
"""How many of the histogram's codes come to this process at once."""
_CODES_A_GB = 1 << 24


@dataclass(frozen=True, eq=False)
class Axis:
    """An attribute with its cells merged into bins."""

    attribute: int
    bins: NDArray[np.intp]
    """For each cell, its bin."""

    @cached_property
    def size(self) -> int:
        return int(self.bins.max()) + 1


Marginal = tuple[Axis, ...]


def most_mass(plan: Plan) -> int:
    """Of a person of full weight, rounded up."""
    bound = plan.bounds[0]
    units = bound if plan.noise.power == 1 else math.isqrt(bound - 1) + 1
    return -(-units >> MASS_BITS)


def code_columns(plan: Plan) -> list[Term]:
    return [column(f"a{at}") for at in range(len(plan.attributes))]


@dataclass(frozen=True)
class _Part:
    codes: list[NDArray[np.unsignedinteger]]
    masses: Int64s


class JointHistogram:
    """`table` has the `code_columns` and the `mass` of each cell that has any.

    A large one stays in the engine, and is read a part at a time. The sums are the same either
    way, so its size shows only in time and memory.
    """

    def __init__(self, space: Workspace, plan: Plan, table: str) -> None:
        self._space, self._plan, self._table = space, plan, table
        cells = fetched(space, Select([call("count", ALL)], table))[0][0].as_py()
        room = min(MOST_CODES, int((plan.policy.memory_gb or MOST_CODES) * _CODES_A_GB))
        self._count = 1 << (cells * (len(plan.attributes) + 4) // room).bit_length()
        self._whole = self._part(0) if self._count == 1 else None

    def marginals(self, wanted: Sequence[Marginal]) -> list[Int64s]:
        """The mass in each cell of each, with a dimension for each axis."""
        sums = [np.zeros([axis.size for axis in marginal], np.int64) for marginal in wanted]
        axes = {axis for marginal in wanted for axis in marginal}
        for part in self._parts():
            binned = {a: _narrow(a.bins, a.size)[part.codes[a.attribute]] for a in axes}
            for marginal, total in zip(wanted, sums, strict=True):
                places = np.zeros(len(part.masses), np.intp)
                for axis in marginal:
                    places *= axis.size
                    places += binned[axis]
                np.add.at(total.reshape(-1), places, part.masses)
        return sums

    def _parts(self) -> Iterator[_Part]:
        return iter([self._whole]) if self._whole else map(self._part, range(self._count))

    def _part(self, number: int) -> _Part:
        columns = code_columns(self._plan)
        chosen = (call("hash", *columns) & (self._count - 1)).equals(number)
        wanted = Select([*columns, column("mass")], self._table, where=chosen)
        *codes, masses = fetched(self._space, wanted).columns
        pairs = zip(codes, self._plan.attributes, strict=True)
        return _Part([_narrow(each.to_numpy(), own.size) for each, own in pairs], integers(masses))


def _narrow(codes: NDArray[np.integer], size: int) -> NDArray[np.unsignedinteger]:
    return codes.astype(np.min_scalar_type(size))
