"""From a measurement's outcome to its groups, each with its keys, estimates and their errors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._sources import Value
from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.estimate.draws import Draws, Ends, Noisy, Simulation, hidden_share, mixed
from reticent._tables.estimate.estimates import Interval, estimate, within_sign
from reticent._tables.estimate.quantiles import quantile
from reticent._tables.estimate.subtotals import added_up
from reticent._tables.measure.steps import Outcome
from reticent._tables.plan.error_model import ErrorModel
from reticent._tables.plan.measures import Total
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.query import TOTALS, Aggregate
from reticent._tables.release.results.frames import Flags, Frame, Places, RareKeys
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
        private = [group.expr in keys.values() for group in self.outcome.plan.query.private_groups]
        frame = Frame(
            np.ones(len(rows), bool),
            {name: self.keys[group].take(firsts) for name, group in keys.items()},
            rare_keys=RareKeys.POOLED if any(private) else RareKeys.NONE,
        )
        # A subtotal by one private key lacks the rows in which another was rare.
        lacking = any(private) and not all(private)
        for name, aggregate in values.items():
            column = _Estimates(self, aggregate, parents, shown, lacking=lacking)
            noisy = Noisy(column.draws, column.ends).take(rows) if column.is_number else None
            frame = frame.with_column(name, pa.array(column.interval[0]).take(rows), noisy)
        return frame


class _Estimates:
    """One aggregate in every group, or in every one of their `parents`."""

    def __init__(
        self,
        groups: Groups,
        aggregate: Aggregate,
        parents: Places | None,
        shown: Flags,
        *,
        lacking: bool,
    ) -> None:
        self._simulation, self._outcome = groups.simulation, groups.outcome
        self._aggregate, self._parents, self._shown = aggregate, parents, shown
        self._plan = plan = groups.outcome.plan
        self._at = plan.answered_by[plan.query.aggregates.index(aggregate)]
        self._measure, totals = plan.measures[self._at], self._outcome.totals[self._at]
        if lacking or (groups.missing and aggregate.kind in TOTALS):
            totals = replace(totals, error_model=replace(totals.error_model, unseen=math.inf))
        self._finest = totals
        self._totals = totals if parents is None else added_up(totals, parents, plan.noise.power)
        self.is_number = aggregate.kind != "mode" or aggregate.expr.type == "number"

    @cached_property
    def interval(self) -> Sequence[Any]:
        aggregate, candidates = self._aggregate, self._measure.candidates
        if candidates and candidates.keys:  # a mode may be any of them
            picks, keys = self._outcome.picks[self._at], candidates.keys
            ends = (np.full(len(picks), end) for end in (min(keys), max(keys)))
            return key_array(keys).take(picks), *ends
        if candidates:
            return quantile(aggregate, self._measure, self._outcome.picks[self._at], self._totals)
        value, low, high = self._estimated(self._totals)
        if self._parents is not None and aggregate.kind in TOTALS:  # so that what is shown adds up
            parts = self._estimated(self._finest)[0]
            value = np.zeros(len(value), parts.dtype)
            np.add.at(value, self._parents[self._shown], parts[self._shown])
        if aggregate.kind in TOTALS:
            low, high = within_sign(aggregate, low, high)
        return value, np.minimum(low, value), np.maximum(high, value)

    def ends(self) -> Ends:
        return self.interval[1].astype(float), self.interval[2].astype(float)

    def draws(self) -> Draws:
        simulation, totals, wide = self._simulation, self._totals, self.ends()
        count = len(wide[0])
        own = simulation.noise((id(self._outcome), self._aggregate, count), count)
        if self._measure.candidates:
            # An extreme's outer end is a bound, and as likely as any value on the way to it.
            share = float(self._aggregate.fraction in {None, 0, 1})
            value = np.asarray(self.interval[0], float)
            return simulation.draws(own, [value] * 3 if share else self.interval, wide, share)
        alone = replace(totals, error_model=_noise_alone(totals.error_model))
        narrow = self._in_blocks(totals.whole, alone)
        # Noise that moves the estimate nowhere, as at a bound, leaves it a noise of its own.
        parts = [(own, np.full(count, 1e-150))]
        for name, total in totals.whole.items():
            deviation = totals.error_model.of(name)[0]
            step = np.maximum(deviation, _LEAST_STEP if self._aggregate.kind in TOTALS else 1e-3)
            moved = self._in_blocks(totals.whole | {name: total + step}, totals)[0]
            parts.append((self._noise(name), (moved - narrow[0]) * deviation / step))
        share = hidden_share(1 if self._plan.sample else count)
        return simulation.draws(mixed(parts), narrow, wide, share)

    def _noise(self, total: Total) -> Floats:
        source = id(self._outcome), self._at, total
        noise = self._simulation.noise(source, self._plan.group_count)
        if self._parents is None:
            return noise
        sums = np.zeros((self._parents.max() + 2, noise.shape[1]))
        np.add.at(sums, self._parents, noise)  # those with no parent go last
        return np.asarray(sums[:-1] / np.sqrt(np.bincount(self._parents + 1)[1:, None]))

    def _estimated(self, totals: Restored) -> Interval:
        """The estimate is held to the limit, if the user set that."""
        value, low, high = self._in_blocks(totals.whole, totals)
        if self._plan.limits is not None and totals.clipped:
            value = self._in_blocks(totals.scaled, totals)[0]
        return value, low, high

    def _in_blocks(self, amounts: Mapping[Total, Floats], totals: Restored) -> Interval:
        parts = []
        for start in range(0, len(amounts[self._measure.totals[0]]), _BLOCK):
            some = slice(start, start + _BLOCK)
            block = {name: total[some] for name, total in amounts.items()}
            parts.append(
                estimate(self._aggregate, self._measure, block, totals.error_model.among(some))
            )
        value, low, high = map(np.concatenate, zip(*parts, strict=True))
        return value, low, high


def _noise_alone(model: ErrorModel) -> ErrorModel:
    by_total = {name: np.array([own, 0 * own]) for name, (own, _) in model.by_total.items()}
    return replace(model, weighting=0, rows_each=0, unseen=0, by_total=by_total)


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
