"""One count of the people, and one choice of each limit, for several plans of the same rows."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from reticent._noise import Integers
from reticent._tables.engines.runs import Run
from reticent._tables.measure.auto_limits import choose_limits
from reticent._tables.plan.frozen import BudgetSplit, Plan
from reticent._tables.plan.limit_pools import Pool, total_noise


def choose_shared_limits(pool: Pool, runs: Sequence[Run]) -> dict[int, Plan]:
    """Each member's plan with its bounds, and with the shares that choosing them left.

    Assumes that the members have the same level and weights, so that a share costs a person the
    same in each. They act as one plan, whose share is the sum of theirs and which has a measure for
    each choice. What that plan spends on its limits is taken from the members in proportion, so
    each keeps its sum of shares and the release costs what was charged. Handing a chosen limit to
    another measure is post-processing.
    """
    plans = {at: runs[at].plan for at in pool.members}
    if len({(plan.level, *plan.weights.items()) for plan in plans.values()}) > 1:
        raise AssertionError("plans that weigh people differently cannot share a step")
    asked = [choice[0] for choice in pool.choices]
    whole = _as_one(list(plans.values()), [(plans[at], place) for at, place in asked])

    def people_above(choice: int, bounds: Sequence[int]) -> Integers:
        at, place = asked[choice]
        return runs[at].people_above(place, bounds)

    noisier = [total_noise(plans[at]) / total_noise(whole) for at, _ in asked]
    chosen = choose_limits(whole, people_above, noisier)
    choice_of = {place: at for at, choice in enumerate(pool.choices) for place in choice}
    return {
        at: _with_limits(
            plan, chosen, [choice_of[at, place] for place in range(len(plan.measures))]
        )
        for at, plan in plans.items()
    }


def _with_limits(plan: Plan, chosen: Plan, places: Sequence[int]) -> Plan:
    """`places` has, for each of the plan's measures, the one in `chosen` whose limit it takes."""
    power = plan.noise.power
    norms = [chosen.bounds[place] // chosen.measures[place].unit ** power for place in places]
    return replace(
        plan,
        shares=plan.shares_with_limits(chosen.shares.limits * plan.taken() / chosen.taken()),
        bounds=tuple(
            int(min(norms[at], plan.most_norm(at))) * measure.unit**power
            for at, measure in enumerate(plan.measures)
        ),
        too_few=chosen.too_few,
        choices=chosen.choices and tuple(chosen.choices[place] for place in places),
    )


def _as_one(plans: Sequence[Plan], asked: Sequence[tuple[Plan, int]]) -> Plan:
    """With the most groups that any has, so that no measure's candidates stop short."""
    measures = tuple(plan.measures[at] for plan, at in asked)
    whole, limits, check = (
        sum(each, Fraction(0))
        for each in zip(*((p.taken(), p.shares.limits, p.shares.check) for p in plans), strict=True)
    )
    part = (whole - limits - check) / sum(measure.parts for measure in measures)
    return replace(
        max(plans, key=lambda plan: plan.group_count),
        measures=measures,
        bounds=tuple(plan.bounds[at] for plan, at in asked),
        shares=BudgetSplit(part, limits=limits, check=check),
    )
