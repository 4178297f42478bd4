"""The error to expect from a plan, and the least budget that meets a target. All is public."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from reticent._accounting import FREE, Account, Cost, as_json, parse_positive, round_up
from reticent._errors import BudgetExceeded, QueryError, suggest
from reticent._policy import Policy
from reticent._tables.estimate.estimates import margin
from reticent._tables.measure.picks import rank_margin
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.planning import make_plans
from reticent._tables.plan.request import Number, Options, Request, read_request
from reticent._tables.relation.query import TOTALS, Query
from reticent._tables.release.earlier_limits import EarlierLimit, with_earlier_limits
from reticent._tables.release.limit_notes import how_to_learn

Target = Number | Mapping[str, Number]
_ILLUSTRATION_ROWS = 1000
_SEARCHED = Fraction(1, 10**12), Fraction(10**6)


def expected_errors(plan: Plan) -> dict[str, dict[str, Any]]:
    """Each output's 95% margin. Where that depends on its group's size, one is assumed.

    A plan that chooses its limits must come from `with_earlier_limits`.
    """
    query = plan.query
    errors: dict[str, dict[str, Any]] = {}
    people, counted = plan.policy.budget.people or {}, plan.weighted_people()
    rows = max(sum(people.values()) / query.assumed_groups, 1) if counted else _ILLUSTRATION_ROWS
    weighted_rows = rows * counted / sum(people.values()) if counted else rows
    for name, column in query.outputs.items():
        if column[0] != "a" or not column[1:].isdigit():
            continue
        aggregate, at = query.aggregates[int(column[1:])], plan.answered_by[int(column[1:])]
        error: dict[str, Any] = {}
        if aggregate.fraction:
            error = {"margin": rank_margin(plan, at, aggregate.fraction, rows), "unit": "ranks"}
        elif aggregate.kind != "mode":
            error = {
                "margin": margin(aggregate, plan.measures[at], plan.error_model(at), weighted_rows)
            }
        if error and (plan.sample or not (aggregate.kind in TOTALS or aggregate.fraction)):
            error["assumed_rows"] = round(rows)
        if error and plan.limits is None and not plan.limits_from[at]:
            error |= {"margin": None, "margin_per_row": error["margin"]}
        errors |= {name: error} if error else {}
    return errors


def least_request(
    policy: Policy,
    queries: Sequence[tuple[Query, Fraction]],
    names: Sequence[str],
    options: Options,
    target: Target,
    accounts: Mapping[str, Account],
    earlier: Callable[[], list[EarlierLimit]],
) -> tuple[Request, dict[str, Any]]:
    """The request whose epsilon, or rho, is the least of three digits that meets the target."""
    if any(options.get(name) is not None for name in ("epsilon", "rho", "share")):
        raise QueryError("Give a margin or a budget, not both: each follows from the other.")
    request, _ = read_request(options | Options(epsilon=1))
    concentrated = any(account.concentrated for account in accounts.values())
    unit = "rho" if concentrated and request.noise != "laplace" else "epsilon"
    # What the error needs does not depend on what anyone has left.
    rich = {
        name: replace(account, limit=Cost(math.inf, account.limit.delta), spent=FREE)
        for name, account in accounts.items()
    }

    def asking(amount: Fraction) -> Request:
        return (
            replace(request, epsilon=None, rho=amount)
            if unit == "rho"
            else replace(request, epsilon=amount)
        )

    def meets(amount: Fraction) -> bool:
        plans = make_plans(policy, queries, asking(amount), rich)
        plans = [with_earlier_limits(plan, earlier) for plan in plans]
        return all(found <= wanted for found, wanted in _against(plans, names, target))

    low, high = _SEARCHED
    if not meets(high):
        raise QueryError("No budget gives so small an error. Allow more, or take a larger sample.")
    while (middle := round_up(Fraction(math.sqrt(low * high)), 3)) < high:
        low, high = (low, middle) if meets(middle) else (middle, high)
    try:
        make_plans(policy, queries, asking(high), _as_offered(policy, accounts))
    except BudgetExceeded as refusal:
        raise BudgetExceeded(f"That error needs {unit} {as_json(high)}. {refusal}") from None
    return asking(high), {unit: as_json(high)}


def _as_offered(policy: Policy, accounts: Mapping[str, Account]) -> Mapping[str, Account]:
    if not policy.budget.individual:
        return accounts
    return {name: replace(account, spent=FREE) for name, account in accounts.items()}


def _against(
    plans: Sequence[Plan], names: Sequence[str], target: Target
) -> list[tuple[float, Fraction]]:
    """Each margin that has a target, with it. In a batch, a column is NAME.COLUMN."""
    prefixes = [f"{name}." for name in names] or [""]
    margins = {
        prefix + column: error["margin"]
        for prefix, plan in zip(prefixes, plans, strict=True)
        for column, error in expected_errors(plan).items()
    }
    wanted = target if isinstance(target, Mapping) else dict.fromkeys(margins, target)
    if not wanted:
        raise QueryError("No column of this query has a margin to aim at. Give a budget instead.")
    for name in wanted.keys() - margins.keys():
        raise QueryError(f"No column {name!r} has a margin. {suggest(str(name), margins)}")
    for name in wanted:
        if margins[name] is None:
            raise QueryError(
                f"The margin of {name!r} depends on a row limit that is not known yet. "
                + how_to_learn(next(plan for plan in plans if None in plan.limits_from))
            )
    return [(margins[name], parse_positive(most, "margin")) for name, most in wanted.items()]
