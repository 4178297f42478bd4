"""A `Histogram` from the masses of single rows."""

from collections.abc import Iterable

import numpy as np

from reticent._tables.engines.duckdb.arithmetic import Int64s, sums_by_key
from reticent._tables.engines.histogram import Histogram
from reticent._tables.plan.measures import Candidates

_BYTES_A_ROW = 64  # while they are sorted


def candidate_bits(candidates: Candidates) -> int:
    """A row's place is its group, and then its candidate in this many bits."""
    return (candidates.grid.ticks if candidates.grid else len(candidates.keys)).bit_length()


def merged(parts: Iterable[tuple[Int64s, Int64s]], bits: int, room: int) -> Histogram:
    """From places and their masses. Rows wait until they outgrow both `room` and the result."""
    waiting, most = list[tuple[Int64s, Int64s]](), room // _BYTES_A_ROW
    for part in parts:
        waiting.append(part)
        if sum(len(places) for places, _ in waiting) > most:
            waiting = [_added(waiting)]
            most = max(most, 2 * len(waiting[0][0]))
    places, masses = _added(waiting)
    return Histogram(places >> bits, places & (2**bits - 1), masses)


def _added(parts: list[tuple[Int64s, Int64s]]) -> tuple[Int64s, Int64s]:
    return sums_by_key(*map(np.concatenate, zip(*parts, strict=True)))
