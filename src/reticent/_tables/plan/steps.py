"""A plan as a list of paid steps. The charge, the dry run and the run all walk this list."""

from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reticent._tables.plan.frozen import Plan


class Action(Enum):
    CHOOSE_KEYS = auto()
    CHOOSE_LIMITS = auto()
    MEASURE = auto()
    PICK = auto()
    MARGINALS = auto()
    CHECK_LIMITS = auto()


@dataclass(frozen=True)
class Step:
    action: Action
    share: Fraction
    """Of the release's budget."""
    measure: int = 0
    """For a pick, the position of its measure."""


def steps_of(plan: "Plan") -> list[Step]:
    """In order. Choosing limits may move budget among the steps, but keeps them and their sum."""
    shares, places, steps = plan.shares, range(len(plan.measures)), []
    if plan.query.private_groups:
        steps.append(Step(Action.CHOOSE_KEYS, shares.keys))
    if plan.limits is None:
        steps.append(Step(Action.CHOOSE_LIMITS, shares.limits))
    steps.append(Step(Action.MEASURE, sum(map(plan.total_share, places), Fraction(0))))
    for at, measure in enumerate(plan.measures):
        if measure.candidates:
            steps.append(Step(Action.PICK, plan.pick_share(at) * measure.parts, at))
    if plan.attributes:
        steps.append(Step(Action.MARGINALS, plan.marginals_share()))
    if shares.check:
        steps.append(Step(Action.CHECK_LIMITS, shares.check))
    return steps


def share_of_steps(plan: "Plan") -> Fraction:
    return sum((step.share for step in steps_of(plan)), Fraction(0))
