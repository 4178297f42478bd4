"""From a column's noisy pieces to the model's bins. All of it is post-processing."""

from collections.abc import Sequence

import numpy as np

from reticent._synth.domains import Domain
from reticent._synth.memory import MOST_BINS
from reticent._synth.model import Bins
from reticent._synth.pieces import Pieces
from reticent._synth.rules import Flags
from reticent._synth.stored import Column, Marginal
from reticent.personal._planner import Floats

_FEW_KEYS = 32  # as many numbers are taken for codes, whose order means nothing
_RARE = 1.0  # deviations: a key with fewer rows shares a bin
_RANGES, _FEWEST_RANGES, _MOST_RANGES = 240, 12, 32  # bins: for all the columns, and for each
_ROWS_A_CELL = 4.0  # deviations, in a table of two columns' bins
_TAIL = 0.5  # deviations that are taken off the piece next to a heavy one


def is_ordered(domain: Domain) -> bool:
    return not domain.keys or (domain.type != "text" and len(domain.keys) > _FEW_KEYS)


def rough_rows(pieces: Pieces, total: float, clear: float) -> Floats:
    """In each piece, without what may be noise.

    NULL is kept only if it is `clear` of the noise, or noise would put a few in every column.
    """
    values, deviations = pieces.values[:-1], np.sqrt(pieces.variances)
    nulls = pieces.values[-1] if pieces.values[-1] > clear * deviations[-1] else 0.0
    if pieces.domain.keys:
        rows = _adding_up(values, max(total - nulls, deviations[0]))
    else:
        rows = _without_strays(values, deviations[:-1], pieces.heavy(clear))
    return np.append(rows if rows.any() else np.full(rows.size, deviations[0] / rows.size), nulls)


def binned(
    at: int,
    pieces: Pieces,
    estimates: Floats,
    edges: Sequence[int],
    total: float,
    deviation: float,
    *,
    declared: bool,
    columns: int,
) -> tuple[Column, Marginal]:
    """A bin starts at each of `edges`, and if they are `declared`, nowhere else.

    `estimates` has the rows of each piece. `deviation` is that of the marginals to come.
    """
    domain, rows, nulls = pieces.domain, estimates[:-1], estimates[-1]
    forced = np.isin(pieces.starts[:-1], edges)
    if declared:
        bins: Bins = np.cumsum(forced, dtype=np.intp)
    elif not is_ordered(domain):
        bins = _pooled(rows, _RARE * deviation, MOST_BINS - 2, forced)
    else:
        # Finer bins would leave the model no room to relate many columns.
        most = np.clip(_RANGES / columns, _FEWEST_RANGES, _MOST_RANGES)
        ranges = np.clip((total / deviation / _ROWS_A_CELL) ** 0.5, 2, most)
        few = domain.keys or domain.last - domain.first < _FEW_KEYS
        least = max(_RARE * deviation, rows.sum() / (MOST_BINS / 2 if few else ranges))
        zero = (pieces.starts[:-1] == 0) & (np.diff(pieces.starts) == 1) & (rows > least / 4)
        if domain.is_amount:  # none is unlike a little
            forced = forced | zero | np.append(False, zero[:-1])
        bins = _runs(rows, least, forced)
    bins = np.append(bins, bins.max() + 1 if nulls else np.bincount(bins, rows).argmax())
    hidden = (0.0, 0.0) if nulls else (float(pieces.values[-1]), float(pieces.variances[-1]))
    column = Column(domain, pieces.starts.tolist(), estimates.tolist(), bins.tolist(), hidden)
    sums = (np.bincount(bins, each).tolist() for each in (pieces.values, pieces.variances))
    return column, Marginal((at,), (tuple(range(column.size)),), *sums)


def coarser(column: Column, count: int) -> tuple[int, ...]:
    """For each bin, one of about `count` groups. NULL keeps to itself."""
    if count >= column.size:
        return tuple(range(column.size))
    nulls = column.rows[-1] > 0
    shares = column.shares[: column.size - nulls]
    free, count = np.zeros(shares.size, bool), max(count - nulls, 2)
    if is_ordered(column.domain):
        groups = _runs(shares, shares.sum() / count, free)
    else:
        groups = _pooled(shares, 0, count - 1, free)
    return (*groups.tolist(), *[int(groups.max()) + 1] * nulls)


def _adding_up(values: Floats, total: float) -> Floats:
    """The same amount comes off each, so that noise on many empty keys does not add up."""
    falling = np.sort(values)[::-1]
    off = ((np.cumsum(falling) - total) / np.arange(1, values.size + 1)).max()
    return np.maximum(values - max(off, 0), 0)


def _without_strays(values: Floats, deviations: Floats, heavy: Flags) -> Floats:
    """The further a light piece is from a heavy one, the more of its count is taken for noise.

    A few rows near a loose bound would otherwise move a mean a long way.
    """
    if not heavy.any():
        return np.maximum(values - _TAIL * deviations, 0)
    distance = np.abs(np.arange(values.size)[:, None] - np.flatnonzero(heavy)).min(axis=1)
    doubt = np.where(distance, _TAIL * 2.0 ** np.minimum(distance - 1, 8), 0)
    return np.maximum(values - doubt * deviations, 0)


def _pooled(rows: Floats, least: float, most: int, forced: Flags) -> Bins:
    """The `most` commonest have a bin each if they have the `least` rows. The rest share bins."""
    alone = (rows >= least) & (np.argsort(np.argsort(-rows)) < most)
    pools = rows.size + np.cumsum(forced)
    return np.unique(np.where(alone, np.arange(rows.size), pools), return_inverse=True)[1]


def _runs(rows: Floats, size: float, forced: Flags) -> Bins:
    """Neighbours share a bin until it has about `size` rows."""
    stretch = np.cumsum(forced)
    sums = np.bincount(stretch, rows)
    middles = np.cumsum(rows) - rows / 2 - (np.cumsum(sums) - sums)[stretch]
    counts = np.maximum(np.round(sums / size), 1)[stretch]
    within = np.clip(middles / np.maximum(sums[stretch], 1e-300) * counts, 0, counts - 1)
    # A heap, such as zero, has a bin to itself. Empty pieces go with the one before.
    heap = rows >= size
    marks = np.stack([stretch, within.astype(np.intp), 2 * np.cumsum(heap) - heap])
    held = np.flatnonzero(rows > 0)
    starts = np.array(forced, bool)
    changed = np.diff(marks[:, held]) != 0
    starts[held[1:]] |= changed[1:].any(axis=0) & ~changed[0]
    return np.asarray(np.cumsum(starts) - starts[0])
