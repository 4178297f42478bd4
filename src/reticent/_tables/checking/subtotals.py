"""Subtotals that have no odd cell, found by the order of the rows.

From the top of a file, each subtotal is the sum of the rows since the last. One such row may be
chance: a sum of n units is hit about once in n. A chain of them is not.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from reticent._tables.checking.rows import Rows
from reticent._tables.checking.shapes import FILE

_LINES = 2000
_ENOUGH_BITS = 15  # of evidence
_FOR_A_LABEL = 4  # bits, where few ids have spaces or letters beyond ASCII and this one has

Integers = NDArray[np.int64]


def running_subtotals(
    rows: Rows, aliases: Sequence[str], file: int
) -> Iterator[tuple[str, list[int]]]:
    """Each column that has such a chain, with its lines."""
    if not aliases:
        return
    identified = "person" in rows.names
    label = "regexp_matches(CAST(person AS VARCHAR), '[^!-~]')" if identified else "FALSE"
    values = (f"CASE WHEN abs({a}) < 1e11 THEN round({a} * 1000) ELSE 0 END" for a in aliases)
    top = rows.db.sql(
        f"SELECT line, COALESCE({label}, FALSE), {'person NOT NULL' if identified else 'TRUE'}, "
        f"{', '.join(values)} FROM {rows.sql} "
        f"WHERE line <= {_LINES} AND {FILE} = {file} ORDER BY line"
    ).to_arrow_table()
    lines, labelled, counted, *columns = (column.to_numpy() for column in top.columns)
    bonus = _FOR_A_LABEL * labelled * (2 * labelled.sum() < labelled.size)
    for alias, column in zip(aliases, columns, strict=True):
        (some,) = np.nonzero(column)
        chain = some[_chain(column[some].astype(np.int64), bonus[some])]
        if counted[chain].any():  # or else they have no id, and are left out
            yield alias, lines[chain[counted[chain]]].tolist()


def _chain(values: Integers, bonus: Integers) -> list[int]:
    """The places of the likeliest chain, if it is beyond chance. No value is 0."""
    if not values.size:
        return []
    sums, ends = np.cumsum(np.append(0, values)), np.arange(1, values.size + 1)
    # The row that ends at `end` adds up those from `start`, if the running sums say so.
    order = np.argsort(sums, kind="stable")
    wanted = sums[:-1] - values
    starts = order[np.minimum(np.searchsorted(sums[order], wanted), values.size)]
    linked = (sums[starts] == wanted) & (starts < ends - 1)
    # Round numbers meet more often, so a sum is counted in its own last digit.
    tens = 10 ** np.arange(15)
    digit = np.max(tens * (values[:, None] % tens == 0), axis=1)
    units = np.abs(values) // np.maximum(digit, np.gcd.reduce(values))
    # Designs repeat a value or double it, and 1, 2, 3, 1, 2, 3 says the same thing each time.
    varied = values != (ends - 1 - starts) * np.roll(values, 1)
    new = np.isin(ends - 1, np.unique(values, return_index=True)[1])
    bits = (np.log2(units) + bonus) * varied * new
    # Follow the links to their roots by doubling. Only a chain from the top, at 0, counts.
    links = np.append(0, np.where(linked, starts, ends))
    roots, evidence = links, np.append(0, bits * linked)
    for _ in range(values.size.bit_length()):
        evidence, roots = evidence + evidence[roots], roots[roots]
    end, chain = int(np.argmax(evidence * (roots == 0))), []
    if evidence[end] < _ENOUGH_BITS:
        return []
    while end:
        chain.append(end - 1)
        end = links[end]
    return chain[::-1]
