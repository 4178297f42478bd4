"""One query's part of a measurement that serves several. All of it is post-processing."""

import math
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from typing import Any

import numpy as np

from reticent._tables.measure.steps import Outcome, with_totals
from reticent._tables.plan.error_model import ErrorModel
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.noises import Laplace
from reticent.personal._planner import Floats


class _LaplaceSums(Laplace):
    """The noise on totals that were added up. Its far tails are lighter than those of one draw."""

    peaked = False


@dataclass(frozen=True, kw_only=True)
class Part(Plan):
    """A plan to read results and write receipts by, and not to charge or run."""

    whole: Plan
    places: tuple[int, ...]
    """For each measure, its position in the whole."""

    @property
    def added(self) -> int:
        """How many of the whole's groups make up each of its own."""
        return self.whole.query.public_count // self.query.public_count

    def taken(self) -> Fraction:
        return self.whole.taken()

    def multiples(self, at: int) -> tuple[int, ...]:
        return self.whole.multiples(self.places[at])

    def error_model(self, at: int) -> ErrorModel:
        model, place = self.whole.error_model(self.places[at]), self.places[at]
        # An L2 bound lets a person count for more rows over several groups than in one.
        spread_out = min(self.added ** (1 - 1 / self.noise.power), self.whole.overshoot(place))
        return replace(
            model,
            deviation=model.deviation * math.sqrt(self.added),
            weighting=model.weighting * max(spread_out, 1),
            rows_each=model.rows_each * max(spread_out, 1),
        )


def part_of(whole: Plan, own: Plan) -> Part:
    """`own` is the plan that the query would have by itself."""
    measure_of = dict(zip(whole.query.aggregates, whole.answered_by, strict=True))
    answered_by = [measure_of[aggregate] for aggregate in own.query.aggregates]
    places = tuple(dict.fromkeys(answered_by))
    groups = tuple(group for group in whole.query.groups if group in own.query.groups)
    changes: dict[str, Any] = {
        "query": replace(own.query, groups=groups),
        "measures": tuple(whole.measures[at] for at in places),
        "answered_by": tuple(map(places.index, answered_by)),
        "bounds": tuple(whole.bounds[at] for at in places),
        "choices": whole.choices and tuple(whole.choices[at] for at in places),
        "limits_from": whole.limits_from and tuple(whole.limits_from[at] for at in places),
        "method": own.method,
        "gain_without_totals": own.gain_without_totals,
    }
    if groups != whole.query.groups and isinstance(whole.noise, Laplace):
        changes["noise"] = _LaplaceSums()
    shared = {field.name: getattr(whole, field.name) for field in fields(Plan)}
    return Part(**(shared | changes), whole=whole, places=places)


def outcome_of(whole: Outcome, own: Plan) -> Outcome:
    """Each layer is added up before it is read, so rows under a hidden NULL key still count."""
    part, groups = part_of(whole.plan, own), whole.plan.query.groups

    def added_up(layers: Floats) -> Floats:
        if part.added == 1:
            return layers
        others = tuple(1 + at for at, group in enumerate(groups) if group not in part.query.groups)
        by_key = layers.reshape(len(layers), *(group.size for group in groups))
        return np.reshape(by_key.sum(axis=others), (len(layers), -1))

    places = {place: at for at, place in enumerate(part.places)}
    noisy = [{name: added_up(each) for name, each in whole.noisy[at].items()} for at in places]
    picks = {places[at]: picked for at, picked in whole.picks.items() if at in places}
    clipping_losses = [
        replace(e, measure=places[e.measure]) for e in whole.clipping_losses if e.measure in places
    ]
    if part.added > 1:
        return with_totals(Outcome(part, [], [], picks, clipping_losses), noisy)
    return Outcome(part, noisy, [whole.totals[at] for at in places], picks, clipping_losses)
