"""From a value for each person to each site's integer totals.

Every function here takes `units`, one whole number a site, and guarantees that adding or removing
one person moves that site's totals by at most its `units` in L2 norm, whatever floats it is given.
That assumes only that a person's values come from their own rows and public facts.
"""

import numpy as np

from reticent.peers._records import Records
from reticent.peers._vectors import INSIDE, Floats, Indices, Whole, dots, run_totals

_EXACT_ROWS = 2**20  # products are at most 2^32, so the floats of their sum are whole and exact


def _rounded(vectors: Floats, bounds: Floats) -> Floats:
    """Each row scaled down to norm 1 if it is longer, times its bound, and rounded toward zero."""
    with np.errstate(all="ignore"):
        factors = bounds * INSIDE / np.maximum(np.sqrt(dots(vectors, vectors)), 1)
        return np.trunc(np.where(factors[:, None] > 0, vectors * factors[:, None], 0))


def vector_totals(records: Records, vectors: Floats, units: Whole) -> Whole:
    """The total of a vector a person, with `units` to a norm of 1."""
    bounds = np.repeat(units.astype(np.float64), records.people)
    return run_totals(_rounded(vectors, bounds).astype(np.int64), records.people)


def square_totals(records: Records, vectors: Floats, units: Whole) -> Whole:
    """The total of v v', flattened, for a vector v a person. Its L2 norm is that of v, squared."""
    rounded = _rounded(vectors, np.repeat(np.sqrt(units), records.people))
    return _gram_matrices(rounded, records.people)


def row_square_totals(records: Records, vectors: Floats, units: Whole) -> Whole:
    """The same for a vector a row. The norm of a person's matrix is at most its trace."""
    rounded = _rounded(vectors, np.repeat(np.sqrt(units), records.rows))
    traces = records.by_person(dots(rounded, rounded).astype(np.int64))
    allowed = np.repeat(units, records.people)
    factors = np.where(traces > allowed, np.sqrt(allowed / np.maximum(traces, 1)) * INSIDE, 1)
    return _gram_matrices(np.trunc(rounded * records.by_row(factors)[:, None]), records.rows)


def _gram_matrices(whole: Floats, counts: Indices) -> Whole:
    totals = np.zeros((len(counts), whole.shape[1] ** 2), dtype=np.int64)
    for total, rows in zip(totals, np.split(whole, np.cumsum(counts)[:-1]), strict=True):
        for first in range(0, len(rows), _EXACT_ROWS):
            batch = rows[first : first + _EXACT_ROWS]
            total += (batch.T @ batch).astype(np.int64).ravel()
    return totals


def bucket_totals(records: Records, buckets: Indices, width: int, units: Whole) -> Whole:
    """A histogram for each column of `buckets`, whose values must be from 0 to width - 1.

    With k columns, a person adds `units` over the root of k to one bucket of each.
    """
    columns = buckets.shape[1]
    owners = np.repeat(np.arange(records.sites), records.people)
    cells = (owners[:, None] * columns + np.arange(columns)) * width + buckets
    counts = np.bincount(cells.ravel(), minlength=records.sites * columns * width)
    each = (units * (INSIDE / np.sqrt(columns))).astype(np.int64)
    return np.asarray(counts.reshape(records.sites, -1) * each[:, None])


def group_totals(
    records: Records, vectors: Floats, groups: Indices, width: int, units: Whole
) -> Whole:
    """The total of a vector a row in each of `width` groups, with a person's rows sharing 1."""
    bounds = np.repeat(units, records.people) / records.rows_each
    rounded = _rounded(vectors, records.by_row(bounds)).astype(np.int64)
    totals = np.zeros((records.sites, width, vectors.shape[1]), dtype=np.int64)
    np.add.at(totals, (np.repeat(np.arange(records.sites), records.rows), groups), rounded)
    return totals.reshape(records.sites, -1)
