"""Whether a synthetic table fits the memory, by public facts alone."""

import math
from collections.abc import Sequence

from reticent._errors import QueryError
from reticent._policy import Policy
from reticent._sources.connection import connect, memory_limit
from reticent._synth.domains import Domain

MODEL_CELLS = 1_000_000
"""The most in all of a model's cliques. Time, and not memory, sets it."""
MOST_CANDIDATES, MOST_CELLS, SIMULATED_ROWS = 1_200, 4_096, 1 << 17
"""Besides all pairs, in a round; in one marginal; drawn to estimate the candidates."""
MOST_BINS, DRAWN_AT_ONCE = 256, 1 << 19

_FIXED = 150e6  # bytes, for the libraries
_BYTES_A_CELL, _BYTES_A_KEY = 64, 400


def allowed_bytes(memory_gb: float | None) -> float:
    with connect(memory_gb) as db:
        return memory_limit(db) / 0.7  # DuckDB's part of the whole


def most_rows(memory_gb: float | None, domains: Sequence[Domain]) -> int:
    """Each row is held as an Arrow table and as its bins, and may be copied once to be used."""
    widths = (max(map(len, map(str, each.keys)), default=0) + 12 for each in domains)
    return max(int((allowed_bytes(memory_gb) - _FIXED) / 2 / sum(widths)), 1000)


def check_rows(memory_gb: float | None, domains: Sequence[Domain], rows: int) -> None:
    if rows > (most := most_rows(memory_gb, domains)):
        raise QueryError(
            f"{rows:,} rows of these columns do not fit the memory, which holds about {most:,}. "
            "Ask for fewer at a time, which is free, or raise memory_gb in the policy."
        )


def check_memory(policy: Policy, domains: Sequence[Domain], rows: int | None) -> None:
    """The source's rows do not count, as they spill to disk."""
    sizes = [min(len(each.keys) + 1, MOST_BINS) if each.keys else 36 for each in domains]
    pairs = sum(min(a * b, MOST_CELLS) for at, a in enumerate(sizes) for b in sizes[:at])
    triples = min(math.comb(len(sizes), 3), MOST_CANDIDATES) * min(max(sizes) ** 3, MOST_CELLS)
    # A candidate's cells are held as an estimate, and exactly for this round and the last.
    needed = _FIXED + 24 * (pairs + triples) + 24 * SIMULATED_ROWS * len(domains)
    needed += _BYTES_A_CELL * min(math.prod(sizes), MODEL_CELLS)
    needed += _BYTES_A_KEY * sum(len(each.keys) for each in domains)
    if needed > (allowed := allowed_bytes(policy.memory_gb)):
        raise QueryError(
            f"The table is too wide: {len(domains)} columns take about "
            f"{math.ceil(needed / 1e7) / 100:g} GB of memory, and a release may take "
            f"{allowed / 1e9:.2g} GB. Name fewer with --columns, or raise memory_gb in the policy."
        )
    if rows is not None:
        check_rows(policy.memory_gb, domains, rows)
