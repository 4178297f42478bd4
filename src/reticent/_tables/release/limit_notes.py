"""What a receipt says of the row limits: those that apply, and what they took off."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from reticent._tables.estimate.clipping_loss import Restored
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.receipt import Limits

_CLEAR = 12  # deviations


def limits_json(plan: Plan, totals: Sequence[Restored] | None) -> Limits:
    """`totals` are those of the release, if it was made."""
    if limits := plan.limits:
        return {"max_rows": limits.max_rows, "max_rows_per_group": limits.max_rows_per_group}
    chosen = widening = None
    if totals is not None:
        measures = dict(zip(plan.query.labels, plan.answered_by, strict=True))
        chosen = {label: _chosen(plan, at) for label, at in measures.items()}
        widening = {label: _widening(plan, at, totals[at]) for label, at in measures.items()}
    return {
        "max_rows": "auto",
        "max_rows_per_group": None,
        "norm": f"L{plan.noise.power}",
        "chosen": chosen,
        "widening": widening,
    }


def _chosen(plan: Plan, at: int) -> float:
    """In rows, or as a sum of survey weights."""
    measure, units = plan.measures[at], plan.rows_each(at)
    return float(f"{units * measure.unit_weight:.6g}") if measure.weight else round(units, 3)


def _widening(plan: Plan, at: int, totals: Restored) -> float | None:
    """How many times wider than the noise alone the median interval is. None if it is open."""
    if plan.too_few and not plan.sure_norm(at):
        return None
    if plan.measures[at].candidates:
        return 1.0
    model = totals.error_model
    margin = model.critical_value * model.deviation
    width = float(np.median(margin + np.hypot(margin, model.unseen)))
    alone = 2 * model.critical_value * plan.error_model(at).deviation
    return round(width / alone, 2) if math.isfinite(width) else None


def limit_notes(plan: Plan, taken: bool) -> Iterator[str]:
    limits, query = plan.limits, plan.query
    if plan.policy.person is None:
        yield "Each row is taken to be one person."
    if limits is None:
        yield from _chosen_notes(plan) if taken else _forecast_notes(plan)
    elif not plan.single_rows and (
        query.groups or {a.kind for a in query.aggregates} != {"people"}
    ):
        narrower = limits.max_rows_per_group < limits.max_rows
        per_group = f" ({limits.max_rows_per_group:,} in any one group)" if narrower else ""
        joined = " after the join" * query.joined
        if any(measure.stretch > 1 for measure in plan.measures):
            per_group, joined = "", " behind their count or sum"
        yield (
            f"A person with up to {_rows(limits.max_rows)}{per_group}{joined} counts in full; one "
            "with more may be scaled down."
        )
    if limits and (weights := [m.weight for m in plan.measures if m.weight and m.row_units > 1]):
        yield (
            f"The noise allows for a weight of {weights[0].grid.high:,.12g} on every row. If most "
            "are far lighter, --max-rows auto gives closer answers."
        )
    if plan.shares.check and not taken:
        share = plan.shares.check / plan.taken()
        yield f"{float(share):.0%} of the budget estimates what the limits and bounds cut off."


def _forecast_notes(plan: Plan) -> Iterator[str]:
    what = "how much weight" if any(m.weight for m in plan.measures) else "how many rows"
    yield f"Part of the budget, often about a tenth, chooses {what} a person counts for in full."
    if releases := ", ".join(dict.fromkeys(filter(None, plan.limits_from))):
        yield f"Margins are rough: they assume a limit like that chosen in release {releases}."
    unknown = [plan.sure_norm(at) for at, known in enumerate(plan.limits_from) if not known]
    if unknown and all(unknown):
        yield "Until one is chosen, margins allow for the most that anyone could have."
    elif unknown:
        yield f"The margin depends on that limit, which is not known yet. {how_to_learn(plan)}"


def how_to_learn(plan: Plan) -> str:
    people = sum((plan.policy.budget.people or {}).values())
    epsilon = f"{300 / people:.1g}" if people else "300 divided by the number of people"
    if any(measure.stretch > 1 for measure in plan.measures):
        return f"To buy it cheaply, ask this at an epsilon of {epsilon}; later plans use its limit."
    joins = " with the same joins" * plan.query.joined
    return (
        f"To buy it cheaply, ask SELECT COUNT(*) FROM {plan.policy.name}{joins} with --max-rows "
        f"auto, at an epsilon of {epsilon}; later plans use its limit. Or declare max_rows."
    )


def _chosen_notes(plan: Plan) -> Iterator[str]:
    labels: dict[str, list[str]] = {}
    for label, at in zip(plan.query.labels, plan.answered_by, strict=True):
        labels.setdefault(_full_count(plan, at), []).append(label)
    choices = [
        text + f" in {', '.join(names)}" * (len(labels) > 1) for text, names in labels.items()
    ]
    yield (
        f"{float(plan.shares.limits / plan.taken()):.0%} of the budget chose the limit: a person "
        f"counts in full with up to {'; '.join(choices)}."
    )


def _full_count(plan: Plan, at: int) -> str:
    norm = plan.bounds[at] // plan.measures[at].unit ** plan.noise.power
    measure = plan.measures[at]
    if measure.totals == ("people",) and not measure.weight:
        return f"{norm:,} group{'s' * (norm > 1)}"
    if measure.weight or measure.stretch > 1 or measure.distinct:
        amount, apart = _chosen(plan, at), plan.query.groups and plan.query.most_rows > 1
        shown = f"{float(f'{amount:.3g}'):,.12g}"
        text = f"{shown} value{'s' * (amount > 1)}"
        if measure.stretch > 1:
            text = f"{shown} rows' worth" + ", with weights" * bool(measure.weight)
        elif measure.weight:
            text = f"a weight of {shown}" + " at the value's bound" * (measure.totals == ("sum",))
        return text + " in one group" * bool(apart and plan.noise.power == 2)
    if plan.noise.power == 1 or not plan.query.groups or norm == 1:
        return _rows(int(plan.rows_each(at) + 1e-9))
    return f"{_rows(int(plan.rows_each(at) + 1e-9))} in one group, or one in each of {norm:,}"


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count > 1)}"


def loss_notes(plan: Plan, totals: Sequence[Restored]) -> Iterator[str]:
    """What the limits were found to take off, and why an interval is open."""
    opened = [at for at, each in enumerate(totals) if np.isinf(each.error_model.unseen).any()]
    if opened and plan.too_few:
        yield (
            "The people are too few to learn a row limit at this budget, so any number of rows may "
            "be missing, and intervals are open on that side. Declare max_rows, or spend more."
        )
        return
    if opened:
        yield (
            f"Some people are too far above the limit to tell how far, so intervals are open in "
            f"{_labels(plan, opened)}. Raise --max-rows."
        )
    for at, each in enumerate(totals):
        if at in opened or not (part := _part(each)):
            continue
        took = f"The limit seems to have taken {part} off {_labels(plan, [at])}."
        if plan.limits:
            yield (
                f"{took} The estimates leave that out, and the intervals reach far enough to take "
                "it in. For closer estimates, raise --max-rows or let --max-rows auto choose."
            )
        elif not plan.measures[at].candidates:
            yield f"{took} The estimates put that back, and the intervals allow for it."


def _labels(plan: Plan, measures: Sequence[int]) -> str:
    pairs = zip(plan.query.labels, plan.answered_by, strict=True)
    return ", ".join(label for label, at in pairs if at in measures)


def _part(totals: Restored) -> str | None:
    """None if it is both small and no more than noise can make it."""
    kept, whole = (
        sum(float(total.sum()) for total in each.values()) for each in (totals.scaled, totals.whole)
    )
    if 0 < kept < 0.99 * whole:
        return f"about {1 - kept / whole:.0%}"
    lost = sum(np.abs(total - totals.scaled[name]) for name, total in totals.whole.items())
    return "a part" if np.any(lost > _CLEAR * totals.error_model.deviation) else None
