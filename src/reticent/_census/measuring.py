"""The one paid step: exact counts of the finest cells, summed up the tree, and noise on each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from reticent._census.planning import Census
from reticent._census.tree import Array, summed_up
from reticent._noise import Integers, add
from reticent._noise.integers import widen
from reticent._tables.engines.runs import Run
from reticent._tables.estimate.clipping_loss import restored


@dataclass(frozen=True)
class Measured:
    """For each level, a row an area, counted in rows. What has no share of the budget is 0."""

    totals: list[Array]
    cells: list[Array]
    exact: Array | None
    """The totals of the exact level, as whole numbers. They alone have no noise."""
    lost: Sequence[tuple[Array, Array]] = ()
    """For each level's totals and cells, if the limit took anything off. In the last axis: how
    much, the variance of that, and what more may be unseen."""


def true_counts(census: Census, run: Run) -> tuple[list[Integers], list[Integers]]:
    """Each level's totals and cells on the grid, with their layers in the last axis.

    One person moves each within the plan's bound.
    """
    layers = run.totals(census.counting)[0]["present"]
    finest = layers.T.reshape(-1, census.width, len(layers))
    finest = widen(finest, 2 * int(finest.sum(dtype=np.float64)))  # none is negative
    cells = summed_up(census.geography.tree, finest)
    return [level.sum(axis=1, keepdims=True) for level in cells], cells


def measure(census: Census, run: Run) -> Measured:
    """Assumes that `run` is paid for. Each measurement keeps to its share, so together they keep to
    the charge (Dong, Roth and Su, 2022). `exact`, if it was asked for, is not private at all.
    """

    def noisy(counts: Integers, share: Fraction) -> tuple[Array, Array]:
        if not share:
            return np.zeros(counts.shape[:2]), np.zeros((*counts.shape[:2], 3))
        noise = census.charged.noise.draw(census.scale(share), counts.size)
        rows = add(counts, noise.reshape(counts.shape)).astype(np.float64) / census.unit
        return _scaled_and_lost(census, rows, census.variance(share))

    exact_totals, exact_cells = true_counts(census, run)
    exact = None
    if census.exact is not None:
        # Rounded here, so that no later step sees the fractions that scaling leaves.
        units = exact_totals[census.exact].sum(axis=2)
        exact = ((units + census.unit // 2) // census.unit).astype(np.int64)
    totals, lost_totals = zip(*map(noisy, exact_totals, census.totals), strict=True)
    cells, lost_cells = zip(*map(noisy, exact_cells, census.cells), strict=True)
    return Measured([*totals], [*cells], exact, _filled(census, [*lost_totals], [*lost_cells]))


def _scaled_and_lost(census: Census, layers: Array, variance: float) -> tuple[Array, Array]:
    plan, shape = census.charged, layers.shape[:2]
    model = replace(plan.error_model(0), deviation=variance**0.5)
    found = restored(plan, 0, {"present": layers.reshape(-1, layers.shape[2]).T}, model)
    scaled, whole = found.scaled["present"], found.whole["present"]
    more = np.maximum(found.error_model.deviation**2 - model.deviation**2, 0)
    lost = np.stack(np.broadcast_arrays(whole - scaled, more, found.error_model.unseen), axis=1)
    return scaled.reshape(shape), lost.reshape(*shape, 3)


def _filled(census: Census, totals: list[Array], cells: list[Array]) -> list[tuple[Array, Array]]:
    """The losses, with those that were not measured added up from the cells, or from below."""
    if not any(each.any() for each in totals + cells):
        return []
    tree = census.geography.tree
    for at in reversed(range(len(totals))):
        if not census.cells[at] and at < len(tree):
            cells[at] = tree[at].sums(cells[at + 1])
        if not census.totals[at] and census.cells[at]:
            totals[at] = cells[at].sum(axis=1, keepdims=True)
        elif not census.totals[at] and at < len(tree):
            totals[at] = tree[at].sums(totals[at + 1])
    return list(zip(totals, cells, strict=True))
