"""From a measurement's outcome to its groups, each with its keys, estimates and their errors."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._sources import Value
from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.estimate.draws import Draws, Ends, Noisy, Simulation, hidden_share, mixed
from reticent._tables.estimate.estimates import Interval, estimate
from reticent._tables.estimate.quantiles import quantile
from reticent._tables.estimate.subtotals import added_up
from reticent._tables.measure.steps import Outcome
from reticent._tables.plan.measures import Measure, Total
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.query import TOTALS, Aggregate
from reticent._tables.release.frames import Flags, Frame, Places
from reticent.personal._planner import Floats

_FALSE_ALARM = 1e-6  # the chance that a release shows a group of NULL that has no rows
_BLOCK = 1 << 14  # groups estimated at once, so that the working arrays stay in cache
_LEAST_STEP = 100  # rows by which a total is moved to see what follows, as counts are rounded


class Groups:
    """All that were measured. `missing` says whether people who could not pay may be left out."""

    def __init__(self, outcome: Outcome, simulation: Simulation, *, missing: bool) -> None:
        self.outcome, self.simulation, self.missing = outcome, simulation, missing
        plan = outcome.plan
        chosen, public = np.divmod(np.arange(plan.group_count), plan.query.public_count)
        codes = iter(np.unravel_index(public, [g.size for g in plan.query.groups if g.keys] or [1]))
        private = iter([] if plan.keys is None else plan.keys.columns)
        self.keys: dict[Expr, pa.Array] = {}
        self._ranks, unlisted = dict[Expr, Any](), np.zeros(plan.group_count, bool)
        for group in plan.query.groups:
            if group.keys:
                keys, code = key_array(group.keys), next(codes)
            else:
                keys, code = whole_if_all(next(private).combine_chunks()), chosen
            self.keys[group.expr] = keys.take(pa.array(code, mask=code == len(keys)))
            self._ranks[group.expr] = code if group.keys else _ranks(self.keys[group.expr])
            unlisted |= code == len(keys)
        self._shown = ~unlisted
        self._shown[unlisted] = _have_rows(outcome, np.flatnonzero(unlisted))

    def frame(
        self, keys: Mapping[str, Expr], values: Mapping[str, Aggregate], possible: Flags
    ) -> Frame:
        """By these keys, in their order, with the `possible` groups of any others added up."""
        shown, ranks = self._shown & possible, [self._ranks[group] for group in keys.values()]
        if len(keys) == len(self.keys):
            rows, parents = np.flatnonzero(shown), None
            if self.outcome.plan.keys is not None or [*keys.values()] != [*self.keys]:
                rows = rows[np.lexsort([each[rows] for each in reversed(ranks)])]
            firsts = rows
        else:
            places = np.flatnonzero(possible | (not keys and not possible.any()))
            stacked = np.array([each[places] for each in ranks or [possible * 0]])
            _, first, inverse = np.unique(stacked, axis=1, return_index=True, return_inverse=True)
            parents = np.full(len(shown), -1)
            parents[places] = inverse
            rows = np.unique(parents[shown]) if keys else np.zeros(1, np.intp)
            firsts = places[first[rows]]
        frame = Frame(
            np.ones(len(rows), bool), {n: self.keys[g].take(firsts) for n, g in keys.items()}
        )
        for name, aggregate in values.items():
            column = _Estimates(self, aggregate, parents, shown)
            noisy = (
                Noisy(column.draws, column.ends).take(rows) if aggregate.kind != "mode" else None
            )
            frame = frame.with_column(name, pa.array(column.interval[0]).take(rows), noisy)
        return frame


class _Estimates:
    """One aggregate in every group, or in every one of their `parents`."""

    def __init__(
        self, groups: Groups, aggregate: Aggregate, parents: Places | None, shown: Flags
    ) -> None:
        self._groups, self._aggregate, self._parents, self._shown = (
            groups,
            aggregate,
            parents,
            shown,
        )
        self._outcome, self._plan = groups.outcome, groups.outcome.plan
        self._at = self._plan.answered_by[self._plan.query.aggregates.index(aggregate)]
        self._measure, totals = self._plan.measures[self._at], self._outcome.totals[self._at]
        if groups.missing and aggregate.kind in TOTALS:
            totals = replace(totals, spread=replace(totals.spread, unseen=math.inf))
        self._finest = self._totals = totals
        if parents is not None:
            self._totals = added_up(totals, parents, self._plan.noise.power)

    @cached_property
    def interval(self) -> Sequence[Any]:
        """A mode has only its estimate."""
        aggregate, candidates = self._aggregate, self._measure.candidates
        if candidates and candidates.keys:
            return (key_array(candidates.keys).take(self._outcome.picks[self._at]),)
        if candidates:
            return quantile(aggregate, self._measure, self._outcome.picks[self._at], self._totals)
        value, low, high = self._estimated(self._totals)
        if self._parents is not None and aggregate.kind in TOTALS:  # so that what is shown adds up
            parts = self._estimated(self._finest)[0]
            value = np.zeros(len(value), parts.dtype)
            np.add.at(value, self._parents[self._shown], parts[self._shown])
        return value, np.minimum(low, value), np.maximum(high, value)

    def ends(self) -> Ends:
        return self.interval[1].astype(float), self.interval[2].astype(float)

    def draws(self) -> Draws:
        simulation, totals, wide = self._groups.simulation, self._totals, self.ends()
        own = id(self._outcome), self._aggregate, len(wide[0])
        noises: dict[Hashable, Floats] = {own: simulation.noise(own, len(wide[0]))}
        if self._measure.candidates:
            return simulation.draws(noises[own], self.interval, wide, 0)
        by_total = {name: each * [[1], [0]] for name, each in _finite(totals).items()}
        alone = replace(totals.spread, weighting=0, rows_each=0, unseen=0, by_total=by_total)
        narrow = _in_blocks(
            self._aggregate, self._measure, totals.whole, replace(totals, spread=alone)
        )
        # Noise that moves the estimate nowhere, as at a bound, leaves it a noise of its own.
        weights: dict[Hashable, Floats] = {own: np.full(len(wide[0]), 1e-150)}
        for name, total in totals.whole.items():
            deviation = totals.spread.of(name)[0]
            step = np.maximum(deviation, _LEAST_STEP if self._aggregate.kind in TOTALS else 1e-3)
            moved = _in_blocks(
                self._aggregate, self._measure, totals.whole | {name: total + step}, totals
            )
            weights[name], noises[name] = (
                (moved[0] - narrow[0]) * deviation / step,
                self._noise(name),
            )
        share = hidden_share(1 if self._plan.sample else len(wide[0]))
        return simulation.draws(mixed(noises, weights), narrow, wide, share)

    def _noise(self, total: Total) -> Floats:
        source = id(self._outcome), self._at, total
        noise = self._groups.simulation.noise(source, self._plan.group_count)
        if self._parents is None:
            return noise
        sums = np.zeros((self._parents.max() + 2, noise.shape[1]))
        np.add.at(sums, self._parents, noise)  # those with no parent go last
        return np.asarray(sums[:-1] / np.sqrt(np.bincount(self._parents + 1)[1:, None]))

    def _estimated(self, totals: Restored) -> Interval:
        """The estimate is held to the limit, if the user set that."""
        value, low, high = _in_blocks(self._aggregate, self._measure, totals.whole, totals)
        if self._plan.limits is not None and totals.cut_off:
            value = _in_blocks(self._aggregate, self._measure, totals.scaled, totals)[0]
        return value, low, high


def _finite(totals: Restored) -> dict[Total, Floats]:
    return {name: np.nan_to_num(each) for name, each in totals.spread.by_total.items()}


def _in_blocks(
    aggregate: Aggregate, measure: Measure, amounts: Mapping[Total, Floats], totals: Restored
) -> Interval:
    parts = []
    for start in range(0, len(amounts[measure.totals[0]]), _BLOCK):
        some = slice(start, start + _BLOCK)
        block = {name: total[some] for name, total in amounts.items()}
        parts.append(estimate(aggregate, measure, block, totals.spread.among(some)))
    value, low, high = map(np.concatenate, zip(*parts, strict=True))
    return value, low, high


def _have_rows(outcome: Outcome, groups: Places) -> Flags:
    """Whether a measure's noisy count of each group, or its sum, is clearly not zero."""
    plan, found = outcome.plan, np.zeros(groups.size, bool)
    for at, totals in enumerate(outcome.noisy if groups.size else ()):
        amounts = np.sum([layers[:, groups] for layers in totals.values()], axis=0)
        chance = _FALSE_ALARM / (2 * amounts.size * len(outcome.noisy))
        amounts = np.abs(amounts) if plan.measures[at].signed else amounts
        least = plan.error_model(at).deviation * plan.noise.tail(chance, len(totals))
        found |= (amounts > least).any(axis=0)
    return found


def _ranks(keys: pa.Array) -> Places:
    return np.asarray(pc.rank(keys, tiebreaker="dense").to_numpy(), np.intp)


def key_array(keys: tuple[Value, ...]) -> pa.Array:
    return whole_if_all(pa.array(keys))


def whole_if_all(array: pa.Array) -> pa.Array:
    """As integers, if all are."""
    if array.type == pa.float64():
        numbers = array.drop_null().to_numpy()
        if np.all((numbers == np.floor(numbers)) & (np.abs(numbers) <= 2**53)):
            return array.cast(pa.int64())
    return array
