"""The joint histogram of a plan's attributes, and exact marginals of it.

Assumes a plan with no groups, so that the first measure's bound holds the sum of a person's masses
under either norm. Guarantees that a person of weight w then adds at most w x `most_mass` to the
histogram in all. A marginal puts each cell of the histogram in one cell of its own, so that person
moves it by no more, in L1 and therefore in L2.
"""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._tables.engines.duckdb.spill import Sections, SpillBuffer
from reticent._tables.engines.histogram import MASS_BITS
from reticent._tables.engines.sql_tree import ALL, Select, Term, call, column
from reticent._tables.engines.workspace import Workspace, fetched
from reticent._tables.plan.frozen import Plan

Int64s = NDArray[np.int64]

ROOM = 1 << 28
"""The most bytes of the histogram to fetch at once, and to keep in memory. The rest is on disk."""
_BATCH = 1 << 16  # cells: few enough to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Axis:
    """An attribute with its codes merged into bins."""

    attribute: int
    edges: Int64s
    """Rising codes, each the first of an interval."""
    bins: NDArray[np.intp]
    """For the codes below all edges, and then for each interval."""
    period: int | None = None
    """If set, the edges are among the remainders of codes divided by this."""
    skipped: int | None = None
    """A code that has one more bin, all to itself."""

    @cached_property
    def size(self) -> int:
        return int(self.bins.max()) + 1 + (self.skipped is not None)

    def of(self, codes: NDArray[np.integer]) -> NDArray[np.int32]:
        wide = codes.astype(np.int64)
        places = np.searchsorted(self.edges, wide % self.period if self.period else wide, "right")
        found = self.bins.astype(np.int32)[places]
        if self.skipped is not None:
            found[wide == self.skipped] = self.size - 1
        return found


Marginal = tuple[Axis, ...]


def most_mass(plan: Plan) -> int:
    """Of a person of full weight, rounded up."""
    bound = plan.bounds[0]
    units = bound if plan.noise.power == 1 else math.isqrt(bound - 1) + 1
    return -(-units >> MASS_BITS)


def code_columns(plan: Plan) -> list[Term]:
    return [column(f"a{at}") for at in range(len(plan.attributes))]


class JointHistogram:
    """A copy, in this process, of a table with the `code_columns` and the `mass` of each cell.

    It outlives the engine, so it must be closed. Its size shows only in time, memory and disk.
    """

    def __init__(self, space: Workspace, plan: Plan, table: str) -> None:
        room = min(ROOM, int((plan.policy.memory_gb or ROOM) * 1e8))
        self._buffer, self._batches = SpillBuffer(room, tempfile.gettempdir()), list[Sections]()
        codes, mass = code_columns(plan), column("mass")
        cells = fetched(space, Select([call("count", ALL)], table))[0][0].as_py()
        parts = 1 << (cells * 8 * (len(codes) + 1) // room).bit_length()
        kinds = [np.min_scalar_type(-each.largest - 1) for each in plan.attributes]
        schema = pa.schema(("", pa.from_numpy_dtype(kind)) for kind in [*kinds, np.int64])
        for part in range(parts):
            chosen = (call("hash", *codes) & (parts - 1)).equals(part)
            found = fetched(space, Select([*codes, mass], table, where=chosen))
            narrow = found.rename_columns(schema.names).cast(schema).combine_chunks()
            for batch in narrow.to_batches(_BATCH):
                self._batches.append(self._buffer.keep(batch, [0, len(batch)]))

    def marginals(self, wanted: Sequence[Marginal]) -> list[Int64s]:
        """The mass in each cell of each, with a dimension for each axis."""
        sums = [np.zeros([axis.size for axis in marginal], np.int64) for marginal in wanted]
        axes = {axis for marginal in wanted for axis in marginal}
        for kept in self._batches if wanted else ():
            (batch,) = kept(0, 1)
            *codes, masses = (each.to_numpy() for each in batch.columns)
            binned = {axis: axis.of(codes[axis.attribute]) for axis in axes}
            for (first, *others), total in zip(wanted, sums, strict=True):
                places = binned[first]
                for axis in others:
                    places = places * axis.size + binned[axis]
                np.add.at(total.reshape(-1), places.astype(np.intp), masses)
        return sums

    def close(self) -> None:
        del self._batches  # so that a later use fails, and does not count nothing
        self._buffer.clear()
