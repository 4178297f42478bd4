"""Methods that need only sums over all the sites: a few rounds, each of one noisy vector a site."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reticent._accounting import Cost
from reticent._noise import add
from reticent.peers._calibration import UNITS, Calibration
from reticent.peers._outcome import Outcome
from reticent.peers._records import Records
from reticent.peers._vectors import Floats, Indices, Whole, Words


@dataclass(frozen=True)
class Block:
    """Numbers of one round that share a bound."""

    width: int
    share: int
    """Of the budget, in proportion to those of all the run's blocks."""
    squared: bool = False
    """Whether a site's weight counts twice over, as in a variance."""


@dataclass(frozen=True, eq=False)
class Measured:
    """A block's noisy total over all sites, in multiples of the most that one person adds."""

    values: Floats
    noise: float
    """Its standard deviation."""

    def times(self, bound: float) -> "Measured":
        return Measured(self.values * bound, self.noise * bound)

    def symmetric(self) -> "Measured":
        """As a square matrix. The noise is then that of a cell off the diagonal."""
        square = self.values.reshape(math.isqrt(self.values.size), -1)
        return Measured((square + square.T) / 2, self.noise / math.sqrt(2))


class Solver(ABC):
    """The state of one run. It is made from noisy sums alone, so it is public."""

    @abstractmethod
    def measure(self, records: Records, units: Mapping[str, Whole]) -> dict[str, Whole]:
        """Each site's exact totals for each named block, which are secret.

        Must guarantee, in any state, that a person moves a block by at most its `units` in L2 norm.
        """

    @abstractmethod
    def update(self, measured: Mapping[str, Measured]) -> None: ...

    @abstractmethod
    def result(self) -> Outcome: ...


class SumMethod(ABC):
    """A plan made from public facts alone.

    Guarantees what `calibration` assumes: the squares of a site's units, over all blocks of all
    rounds, add up to at most the square of its bound. Neither units nor noise depend on any
    message, so a false total can spoil the result but cannot raise anyone's loss.
    """

    def __init__(self, calibration: Calibration, blocks: Sequence[Mapping[str, Block]]) -> None:
        self.calibration, self.blocks, self.rounds = calibration, blocks, len(blocks)
        self.costs, self.colluding = calibration.sites.costs, calibration.sites.colluding
        self._whole = sum(block.share for round in blocks for block in round.values())

    @abstractmethod
    def solver(self) -> Solver:
        """The state before round 1."""

    def settings(self) -> dict[str, Any]:
        """What was chosen, for the ledger and for sites to compare."""
        return {"rounds": self.rounds, "colluding": self.colluding}

    def layout(self) -> list[object]:
        """Every number that the sites' noise and bounds follow from, for them to compare."""
        blocks = [[[name, *vars(each).values()] for name, each in r.items()] for r in self.blocks]
        return [self.calibration.bounds, list(map(str, self.calibration.sigmas)), blocks]

    def cost(self, site: int) -> Cost:
        return self.costs[site]

    def width(self, round: int) -> int:
        return sum(block.width for block in self.blocks[round - 1].values())

    def _units(self, block: Block, bound: int) -> int:
        bound = bound**2 // UNITS if block.squared else bound
        return math.isqrt(bound**2 * block.share // self._whole)

    def noise(self, block: Block) -> float:
        return self.calibration.noise * UNITS / self._units(block, UNITS)

    def site_noises(self, name: str) -> Floats:
        """The standard deviation of each site's own noise on this block of the last round."""
        units = [self._units(self.blocks[-1][name], bound) for bound in self.calibration.bounds]
        return np.array(self.calibration.sigmas, dtype=np.float64) / np.maximum(units, 1)

    def noisy_totals(self, round: int, solver: Solver, records: Records, sites: Indices) -> Words:
        """A row for each site in `records`. Under `colluding`, a row is secret until masked."""
        blocks, bounds = self.blocks[round - 1], self.calibration.bounds
        units = {
            name: np.array([self._units(block, bounds[site]) for site in sites], dtype=np.int64)
            for name, block in blocks.items()
        }
        totals = solver.measure(records, units)
        exact = np.hstack([totals[name] for name in blocks])
        noisy = add(exact, self.calibration.draw(sites, self.width(round)))
        # Wrapping follows the noise, so it can leak nothing.
        return (noisy % 2**64 if noisy.dtype == object else noisy).astype(np.uint64)

    def update(self, round: int, solver: Solver, total: Words) -> None:
        """Take in the sum of all the sites' rows."""
        measured, rest = {}, total.view(np.int64)
        for name, block in self.blocks[round - 1].items():
            values, rest = np.split(rest, [block.width])
            measured[name] = Measured(values / self._units(block, UNITS), self.noise(block))
        solver.update(measured)

    def simulate(
        self, records: Records, progress: Callable[[int], None] = lambda round: None
    ) -> Outcome:
        """Every site in this process. Masks would cancel exactly, so none is made."""
        solver, everyone = self.solver(), np.arange(records.sites)
        for round in range(1, self.rounds + 1):
            rows = self.noisy_totals(round, solver, records, everyone)
            self.update(round, solver, rows.sum(axis=0))
            progress(round)
        return solver.result()
