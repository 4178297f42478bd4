"""From measurements to the published table and its receipt. All of it is post-processing."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from reticent._accounting import Account
from reticent._census.least_squares import Estimate, fit
from reticent._census.measuring import Measured
from reticent._census.planning import Census
from reticent._census.question import COUNT, LEVEL
from reticent._census.tree import Array
from reticent._census.whole_numbers import settle
from reticent._tables.estimate.estimates import rounded_counts
from reticent._tables.plan.receipt import CensusLevel, Receipt
from reticent._tables.relation.facts import ENDS
from reticent._tables.release.receipts import receipt
from reticent._tables.release.results.groups import key_array, whole_if_all
from reticent._tables.render.metadata import column_metadata


def census_table(census: Census, measured: Measured, missing: bool) -> pa.Table:
    """For each area from the top down, its total and then its cells. NULL stands for all.

    `missing` says whether people may have been left out, as they could not pay.
    """
    within, overall = fit(census, measured)
    crossed = len(census.charged.query.groups) > 1
    reach, parts = census.charged.noise.critical_value, []
    for at, cells in enumerate(settle(census.geography.tree, within)):
        lost = measured.lost[at] if measured.lost else np.zeros((2, 1, 1, 3))
        figures = [_figures(cells.sum(axis=1, keepdims=True), overall.totals[at], lost[0], reach)]
        figures += [_figures(cells, overall.cells[at], lost[1], reach)] * crossed
        parts.append(np.concatenate(figures, axis=2).reshape(3, -1))
    counts, low, high = np.concatenate(parts, axis=1)
    if missing:
        high = np.full_like(high, np.inf)
    numbers = zip(("", *ENDS), rounded_counts(counts, low, high), strict=True)
    labels = _labels(census, 1 + census.width * crossed)
    table = pa.table(labels | {COUNT + end: column for end, column in numbers})
    query = census.charged.query
    for group in query.groups[1:]:
        metadata = column_metadata(query.declaration(group.expr), None, name := group.name)
        field = table.field(name).with_metadata(metadata)
        table = table.set_column(table.column_names.index(name), field, table[name])
    return table


def _figures(counts: Array, unbiased: Estimate, lost: Array, reach: float) -> Array:
    """The counts and their intervals' ends.

    Keeping counts from going negative biases them by an amount that depends on the rows. So the
    interval is that of the unbiased estimate, with what the limit took off, stretched to take
    in the count.
    """
    taken, variance, unseen = np.moveaxis(lost, 2, 0)
    values, margin = unbiased.values + taken, reach * np.sqrt(unbiased.variances + variance)
    # Noise far below zero must not leave an interval that looks exact.
    low, high = np.ceil(values - margin), np.floor(np.maximum(values, 0) + np.hypot(margin, unseen))
    return np.stack([counts, np.clip(low, 0, counts), np.maximum(high, counts)])


def _labels(census: Census, rows_each: int) -> dict[str, pa.Array]:
    geography, query = census.geography, census.charged.query
    firsts = [np.arange(geography.sizes[-1])]  # for each area, the first of the finest within it
    for families in reversed(geography.tree):
        firsts.insert(0, firsts[0][families.first])
    area = np.repeat(np.concatenate(firsts), rows_each)
    depth = np.repeat(np.arange(len(firsts)), np.array(geography.sizes) * rows_each)
    labels = {LEVEL: pa.array(geography.levels).take(depth)}
    for at, name in enumerate(geography.areas.column_names):
        codes = whole_if_all(geography.areas[name].combine_chunks())
        labels[name] = codes.take(pa.array(area, mask=depth <= at))
    cell, stride = np.arange(area.size) % rows_each - 1, census.width
    for group in query.groups[1:]:
        keys = key_array(group.keys or ())
        stride //= len(keys)
        labels[group.name] = keys.take(pa.array(cell // stride % len(keys), mask=cell < 0))
    return labels


def census_receipt(census: Census, after: Mapping[str, Account]) -> Receipt:
    """It depends on the plan and the accounts alone, so it is the same before the release."""
    usual, levels = receipt(census.charged, after), census.geography.levels
    exact = [] if census.exact is None else levels[: census.exact + 1]
    return usual | {
        "levels": _levels(census),
        "exact": exact,
        "notes": [*_notes(census, exact), *usual["notes"]],
    }


def _levels(census: Census) -> dict[str, CensusLevel]:
    """Each level's areas, share of the budget, and root mean square 95% margins."""
    sizes = census.geography.sizes
    # The variances do not depend on what was measured.
    blank = Measured(
        [np.zeros((size, 1)) for size in sizes],
        [np.zeros((size, 1)) for size in sizes],
        None if census.exact is None else np.zeros((sizes[census.exact], 1)),
    )
    _, overall = fit(census, blank)

    def margin(estimate: Estimate) -> float:
        return census.charged.noise.critical_value * float(np.sqrt(estimate.variances.mean()))

    return {
        level: {
            "areas": sizes[at],
            "share": float(census.totals[at] + census.cells[at]),
            "total_margin": margin(overall.totals[at]),
            "cell_margin": margin(overall.cells[at]) if census.charged.query.groups[1:] else None,
        }
        for at, level in enumerate(census.geography.levels)
    }


def _notes(census: Census, exact: list[str]) -> Iterator[str]:
    if exact:
        rounded = " (but for the limits, and rounding)" * (not census.charged.single_rows)
        yield (
            f"Warning: exact totals are outside the privacy promise. Each area's total has no "
            f"noise{rounded} at the levels: {', '.join(exact)}; nor has that of a smaller area "
            "that fills one of those. No budget covers them, here or in the ledger's copy: someone "
            "who knows an area's other rows can tell whether a person is in it. The cost shown is "
            "that of the noisy measurements alone."
        )
    yield "Counts are whole, never negative, and add up at every level. A blank stands for all."
    yield (
        "Counts near zero run high and their larger neighbours low, since none may be negative. "
        "The intervals allow for that. For a larger area, use its own row."
    )
