"""A paid estimate of what scaling and clamping cut off, and whether that outweighs the noise."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from reticent._noise import add
from reticent._tables.engines.rows import MOST_OVERSHOOT
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.measures import Total
from reticent._tables.plan.receipt import CutOff
from reticent._tables.relation.query import TOTALS
from reticent.personal._planner import Floats


@dataclass(frozen=True)
class Loss:
    """Over all groups, counted like a measure's totals: in its units."""

    measure: int
    cause: str
    amount: float
    margin: float


def causes(plan: Plan) -> list[tuple[int, str]]:
    """Each measure's position, with each thing that can cut it off."""
    return [
        (at, cause)
        for at, measure in enumerate(plan.measures)
        for cause in measure.causes(scaled=plan.scales_people)
    ]


def measure_clipping_losses(
    plan: Plan, clipping_loss: Callable[[int, str, int], int]
) -> list[Loss]:
    """One noisy number for each cause in each measure. They share `shares.check` equally."""
    asked, found, noise = causes(plan), [], plan.noise
    for at, cause in asked:
        unit = plan.measures[at].unit
        most = MOST_OVERSHOOT * _rows_in_full(plan, at) * unit
        scale = noise.scale(most**noise.power, plan.level, plan.shares.check / len(asked))
        exact = np.array([clipping_loss(at, cause, most)], dtype=object)
        noisy = int(add(exact, noise.draw(scale, 1))[0])
        found.append(
            Loss(at, cause, noisy / unit, noise.critical_value * noise.deviation(scale) / unit)
        )
    return found


def _rows_in_full(plan: Plan, at: int) -> int:
    """About the most units that a person can have over all groups, and not be scaled."""
    if plan.limits:
        return plan.limits.norms(plan.measures[at], plan.group_count)[0]
    norm = plan.rows_each(at)
    spread_out = min(norm, math.sqrt(plan.group_count or 1)) ** (plan.noise.power - 1)
    return math.ceil(
        min(
            norm * spread_out,
            plan.measures[at].most_norm(plan.query.most_rows, plan.group_count, 1),
        )
    )


def findings(
    plan: Plan, clipping_losses: list[Loss], noisy: list[dict[Total, Floats]]
) -> tuple[list[CutOff], list[str]]:
    """For the receipt: the figures, and a sentence on each."""
    figures = [_figures(plan, each, noisy[each.measure]) for each in clipping_losses]
    return figures, list(_notes(figures))


def _figures(plan: Plan, lost: Loss, totals: Mapping[Total, Floats]) -> CutOff:
    measure, model = plan.measures[lost.measure], plan.error_model(lost.measure)
    members = [at for at, of in enumerate(plan.answered_by) if of == lost.measure]
    kinds = {plan.query.aggregates[at].kind for at in members}
    sizes = np.abs(np.sum(list(totals.values()), axis=0))
    # The loss is taken to fall on groups by their size, so the largest suffers most.
    largest = sizes.max() / sizes.sum() if sizes.any() else 0
    # Scaling only reweights a mean, and what a chosen limit takes off is put back.
    biased = lost.cause == "clamping" or bool(kinds & TOTALS and plan.limits)
    surely = max((abs(lost.amount) if lost.cause == "clamping" else lost.amount) - lost.margin, 0)
    in_values = measure.grid is not None and (lost.cause == "clamping" or kinds == {"sum"})
    unit = measure.unit_rows
    unit *= measure.full / measure.grid.fineness if measure.grid and in_values else 1
    amount, margin = (each * unit / model.rate for each in (lost.amount, lost.margin))
    return {
        "aggregates": [plan.query.labels[at] for at in members],
        "cause": lost.cause,
        "unit": "value" if in_values else "weight" if measure.weight else "rows",
        "amount": amount,
        "amount_low": amount - margin,
        "amount_high": amount + margin,
        "outweighs_noise": bool(
            biased and surely * largest > model.critical_value * model.deviation
        ),
    }


def _notes(figures: list[CutOff]) -> Iterator[str]:
    remedies = {
        "scaling": "Raise --max-rows, or let --max-rows auto choose.",
        "clamping": "Widen the bounds.",
    }
    for each in figures:
        amount, low, high = map(_rounded, (each["amount"], each["amount_low"], each["amount_high"]))
        what = amount + (" rows" if each["unit"] == "rows" else f" of the sum of {each['unit']}s")
        note = (
            f"{each['cause'].capitalize()} cut off about {what} ({low} to {high}) over all "
            f"groups, in {', '.join(each['aggregates'])}."
        )
        if each["outweighs_noise"]:
            note = (
                f"Warning: {note[0].lower()}{note[1:]} In the largest groups that outweighs the "
                f"noise. {remedies[each['cause']]}"
            )
        yield note


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):z,.12g}"
