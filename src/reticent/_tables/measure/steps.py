"""Carrying out the steps that `plan.steps` lists, in earnest or as a dry run.

Each step sees the rows through one exact answer of the engine, adds its own randomness at its own
share of the budget, and passes on only the result. The shares have a fixed sum, so the steps
compose even though each depends on the last.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial

from reticent._noise import Integers, add
from reticent._tables.engines.people import Totals
from reticent._tables.engines.runs import Run
from reticent._tables.estimate.clipping_loss import Restored, restored
from reticent._tables.measure.auto_limits import candidates, choose_limits
from reticent._tables.measure.limit_check import Loss, causes, measure_clipping_losses
from reticent._tables.measure.marginals import NoisyMarginals
from reticent._tables.measure.picks import Picks, pick
from reticent._tables.measure.private_keys import choose_keys, key_cap
from reticent._tables.measure.shared_limits import choose_shared_limits
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.limit_pools import limit_pools
from reticent._tables.plan.measures import Total
from reticent._tables.plan.steps import Action, Step, steps_of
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
    clipping_losses: list[Loss]
    marginals: NoisyMarginals | None = None
    """For a plan with attributes: noisy answers, until their share is spent."""

    @property
    def scaled(self) -> Noisy:
        return [each.scaled for each in self.totals]


def take_all_steps(runs: Sequence[Run]) -> Iterator[Outcome]:
    """Those of a release's runs in turn. The first of a pool chooses the limits for all in it."""
    pools = {at: pool for pool in limit_pools([run.plan for run in runs]) for at in pool.members}
    chosen = cache(partial(choose_shared_limits, runs=runs))

    def with_limits(at: int) -> Plan:
        return chosen(pools[at])[at]

    for at, run in enumerate(runs):
        yield take_steps(run, partial(with_limits, at) if at in pools else None)


def take_steps(run: Run, shared_limits: Callable[[], Plan] | None = None) -> Outcome:
    """`shared_limits` gives the plan with its limits, if it chooses them together with others."""
    outcome = Outcome(run.plan, [], [], {}, [])
    charged = run.plan.taken()
    for step in steps_of(run.plan):
        outcome = _WAYS[step.action](run, step, shared_limits).take(outcome)
    if outcome.plan.taken() != charged:
        raise AssertionError("the steps' shares differ from what is charged")
    return outcome


def dry_run(run: Run) -> None:
    """Put a run on no rows through its statements, and draw nothing."""
    for step in steps_of(run.plan):
        _WAYS[step.action](run, step).dry_run()


@dataclass(frozen=True)
class _Way(ABC):
    """How one kind of step is carried out."""

    run: Run
    step: Step
    shared_limits: Callable[[], Plan] | None = None

    @abstractmethod
    def take(self, so_far: Outcome) -> Outcome: ...

    @abstractmethod
    def dry_run(self) -> None:
        """Ask the engine what `take` does."""


class _ChooseKeys(_Way):
    def take(self, so_far: Outcome) -> Outcome:
        keys = choose_keys(so_far.plan, *self.run.key_totals(key_cap(so_far.plan)))
        return replace(so_far, plan=self.run.use_keys(keys))

    def dry_run(self) -> None:
        self.run.use_keys(self.run.key_totals(key_cap(self.run.plan))[0])


class _ChooseLimits(_Way):
    def take(self, so_far: Outcome) -> Outcome:
        if self.shared_limits:
            plan = self.shared_limits()
        else:
            plan = choose_limits(so_far.plan, self.run.people_above)
        return replace(so_far, plan=plan.with_sure_bounds())

    def dry_run(self) -> None:
        self.run.people_above(0, candidates(self.run.plan, 0))


class _Measure(_Way):
    def take(self, so_far: Outcome) -> Outcome:
        return with_totals(so_far, add_noise(so_far.plan, self.run.totals(so_far.plan)))

    def dry_run(self) -> None:
        self.run.totals(self.run.plan)


class _Pick(_Way):
    def take(self, so_far: Outcome) -> Outcome:
        at = self.step.measure
        picked = pick(so_far.plan, at, self.run.histogram(at), so_far.totals)
        return replace(so_far, picks=so_far.picks | {at: picked})

    def dry_run(self) -> None:
        self.run.histogram(self.step.measure)


class _Marginals(_Way):
    def take(self, so_far: Outcome) -> Outcome:
        # Choosing limits moved some budget, so the share is that of the settled plan.
        plan, joint = so_far.plan, self.run.joint_histogram()
        return replace(so_far, marginals=NoisyMarginals(plan, joint, plan.marginals_share()))

    def dry_run(self) -> None:
        self.run.joint_histogram().close()


class _CheckLimits(_Way):
    def take(self, so_far: Outcome) -> Outcome:
        return replace(
            so_far, clipping_losses=measure_clipping_losses(so_far.plan, self.run.clipping_loss)
        )

    def dry_run(self) -> None:
        for at, cause in causes(self.run.plan):
            self.run.clipping_loss(at, cause, self.run.plan.measures[at].unit)


_WAYS: dict[Action, type[_Way]] = {
    Action.CHOOSE_KEYS: _ChooseKeys,
    Action.CHOOSE_LIMITS: _ChooseLimits,
    Action.MEASURE: _Measure,
    Action.PICK: _Pick,
    Action.MARGINALS: _Marginals,
    Action.CHECK_LIMITS: _CheckLimits,
}


def with_totals(outcome: Outcome, noisy: Noisy) -> Outcome:
    plan = outcome.plan
    totals = [restored(plan, at, layers, plan.error_model(at)) for at, layers in enumerate(noisy)]
    return replace(outcome, noisy=noisy, totals=totals)


def add_noise(plan: Plan, totals: Totals) -> Noisy:
    """One exact draw for every total of every layer and group, whether or not it has rows."""

    def noisy(exact: Integers, scale: Fraction) -> Floats:
        return add(exact, plan.noise.draw(scale, exact.size).reshape(exact.shape)).astype(float)

    return [
        {name: noisy(exact, scale) / measure.unit for name, exact in by_name.items() if scale}
        for measure, scale, by_name in zip(plan.measures, plan.scales, totals, strict=True)
    ]
