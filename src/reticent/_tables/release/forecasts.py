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
from reticent._tables.plan.receipt import ExpectedError, Receipt, with_findings
from reticent._tables.plan.request import Number, Options, Request
from reticent._tables.relation.query import TOTALS, Aggregate, Statement
from reticent._tables.release.delta_advice import delta_notes
from reticent._tables.release.earlier_limits import EarlierLimit, with_earlier_limits
from reticent._tables.release.limit_notes import how_to_learn
from reticent._tables.release.queries import Queries, joined
from reticent._tables.release.receipts import receipt

Target = Number | Mapping[str, Number]
_ILLUSTRATION_ROWS = 1000
_SEARCHED = Fraction(1, 10**12), Fraction(10**6)


Earlier = Callable[[], list[EarlierLimit]]


def forecast(
    queries: Queries, plans: Sequence[Plan], after: Mapping[str, Account], earlier: Earlier
) -> Receipt:
    """The receipt that the release would have, with its expected `errors`."""

    def expected(plan: Plan) -> Receipt:
        usual = receipt(plan, after, taken=False)
        advice = delta_notes(plan) if queries.request.noise == "auto" else ()
        return with_findings(usual, {"notes": [*advice]})

    parts = queries.by_statement([with_earlier_limits(plan, earlier) for plan in plans])
    return queries.receipt(
        [
            joined([*map(expected, own)]) | {"errors": expected_errors(statement, own)}
            for statement, own in parts
        ]
    )


def expected_errors(statement: Statement, plans: Sequence[Plan]) -> dict[str, ExpectedError]:
    """The 95% margin of each column that is an aggregate. That of a ratio turns on its values.

    Plans that choose their limits must come from `with_earlier_limits`.
    """
    errors = {}
    for name, expr in statement.outputs.items():
        at, part = statement.origin(expr) or (0, None)
        if isinstance(part, Aggregate) and part.kind != "mode":
            errors[name] = _expected_error(plans[at], part)
    return errors


def _expected_error(plan: Plan, aggregate: Aggregate) -> ExpectedError:
    """Where the margin depends on its group's size, one is assumed."""
    query = plan.query
    people, counted = plan.policy.budget.people or {}, plan.weighted_people()
    rows = max(sum(people.values()) / query.assumed_groups, 1) if counted else _ILLUSTRATION_ROWS
    weighted_rows = rows * counted / sum(people.values()) if counted else rows
    at = plan.answered_by[query.aggregates.index(aggregate)]
    weighted_rows *= plan.usual_row(at)
    error: ExpectedError
    if aggregate.fraction is not None:
        error = {
            "margin": rank_margin(plan, at, aggregate.fraction, rows * plan.usual_row(at)),
            "unit": "ranks",
        }
    else:
        error = {
            "margin": margin(aggregate, plan.measures[at], plan.error_model(at), weighted_rows)
        }
    if plan.sample or aggregate.kind not in {*TOTALS, "quantile"}:
        error["assumed_rows"] = round(rows)
    if plan.limits is None and not (plan.limits_from[at] or plan.sure_norm(at)):
        error |= {"margin": None, "margin_per_row": error["margin"] or 0}
    return error


def without_budget(options: Options) -> Options:
    """For a plan to meet a margin, with a budget that `least_request` is to replace."""
    if any(options.get(name) is not None for name in ("epsilon", "rho", "share")):
        raise QueryError("Give a margin or a budget, not both: each follows from the other.")
    return options | Options(epsilon=1)


def least_request(
    policy: Policy,
    queries: Queries,
    target: Target,
    accounts: Mapping[str, Account],
    earlier: Earlier,
) -> tuple[Request, dict[str, Any]]:
    """The request whose epsilon, or rho, is the least of three digits that meets the target."""
    queries.read(policy)
    request = queries.request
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
        plans = queries.plans(policy, asking(amount), rich)
        plans = [with_earlier_limits(plan, earlier) for plan in plans]
        return all(found <= wanted for found, wanted in _against(queries, plans, target))

    low, high = _SEARCHED
    if not meets(high):
        raise QueryError("No budget gives so small an error. Allow more, or take a larger sample.")
    while (middle := round_up(Fraction(math.sqrt(low * high)), 3)) < high:
        low, high = (low, middle) if meets(middle) else (middle, high)
    try:
        queries.plans(policy, asking(high), _as_offered(policy, accounts))
    except BudgetExceeded as refusal:
        raise BudgetExceeded(f"That error needs {unit} {as_json(high)}. {refusal}") from None
    return asking(high), {unit: as_json(high)}


def _as_offered(policy: Policy, accounts: Mapping[str, Account]) -> Mapping[str, Account]:
    if not policy.budget.individual:
        return accounts
    return {name: replace(account, spent=FREE) for name, account in accounts.items()}


def _against(
    queries: Queries, plans: Sequence[Plan], target: Target
) -> list[tuple[float, Fraction]]:
    """Each margin that has a target, with it. In a batch, a column is NAME.COLUMN."""
    prefixes = [f"{name}." for name in queries.questions.names] or [""]
    margins = {
        prefix + column: error["margin"]
        for prefix, each in zip(prefixes, queries.by_statement(plans), strict=True)
        for column, error in expected_errors(*each).items()
    }
    wanted = target if isinstance(target, Mapping) else dict.fromkeys(margins, target)
    if not wanted:
        raise QueryError("No column of this query has a margin to aim at. Give a budget instead.")
    for name in wanted.keys() - margins.keys():
        raise QueryError(f"No column {name!r} has a margin. {suggest(str(name), margins)}")
    found = []
    for name, most in wanted.items():
        if (known := margins[name]) is None:
            raise QueryError(
                f"The margin of {name!r} depends on a row limit that is not known yet. "
                + how_to_learn(next(plan for plan in plans if None in plan.limits_from))
            )
        found.append((known, parse_positive(most, "margin")))
    return found
