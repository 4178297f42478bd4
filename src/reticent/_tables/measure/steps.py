"""The paid steps of one query, in order: keys, limits, totals, picks and the check of the limits.

Each step sees the rows through one exact answer of the engine, adds its own randomness at its own
fixed share of the budget, and passes on only the result. Such steps compose even though each
depends on the last.
"""

from dataclasses import dataclass
from fractions import Fraction

from reticent._noise import Integers, add
from reticent._tables.engines.people import Totals
from reticent._tables.engines.runs import Run
from reticent._tables.estimate.clipping_loss import Restored, restored
from reticent._tables.measure.auto_limits import candidates, choose_limits
from reticent._tables.measure.limit_check import Loss, causes, measure_cut_offs
from reticent._tables.measure.picks import Picks, pick
from reticent._tables.measure.private_keys import choose_keys, key_cap
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.measures import Total
from reticent.personal._planner import Floats

Noisy = list[dict[Total, Floats]]
"""For each measure, its noisy totals, counted in rows."""


@dataclass(frozen=True)
class Outcome:
    """All that leaves the steps. It is safe to publish."""

    plan: Plan
    """With its keys and limits settled."""
    noisy: Noisy
    """With a row for each layer."""
    totals: list[Restored]
    picks: dict[int, Picks]
    """By the position of the measure."""
    cut_offs: list[Loss]

    @property
    def scaled(self) -> Noisy:
        return [each.scaled for each in self.totals]


def take_steps(run: Run) -> Outcome:
    plan = run.plan
    if plan.query.private_groups:
        plan = run.use_keys(choose_keys(plan, *run.key_totals(key_cap(plan))))
    if plan.limits is None:
        plan = choose_limits(plan, run.people_above)
    noisy = add_noise(plan, run.totals(plan))
    totals = [restored(plan, at, layers, plan.error_model(at)) for at, layers in enumerate(noisy)]
    picks = {
        at: pick(plan, at, run.histogram(at), totals)
        for at, measure in enumerate(plan.measures)
        if measure.candidates
    }
    cut_offs = measure_cut_offs(plan, run.clipping_loss) if plan.shares.check else []
    return Outcome(plan, noisy, totals, picks, cut_offs)


def dry_run(run: Run) -> None:
    """Put a run on no rows through its statements, and draw nothing."""
    plan = run.plan
    if plan.query.private_groups:
        plan = run.use_keys(run.key_totals(key_cap(plan))[0])
    if plan.limits is None:
        run.people_above(0, candidates(plan, 0))
    run.totals(plan)
    for at, measure in enumerate(plan.measures):
        if measure.candidates:
            run.histogram(at)
    for at, cause in causes(plan) if plan.shares.check else ():
        run.clipping_loss(at, cause, plan.measures[at].unit)


def add_noise(plan: Plan, totals: Totals) -> Noisy:
    """One exact draw for every total of every layer and group, whether or not it has rows."""

    def noisy(exact: Integers, scale: Fraction) -> Floats:
        return add(exact, plan.noise.draw(scale, exact.size).reshape(exact.shape)).astype(float)

    return [
        {name: noisy(exact, scale) / measure.unit for name, exact in by_name.items() if scale}
        for measure, scale, by_name in zip(plan.measures, plan.scales, totals, strict=True)
    ]
