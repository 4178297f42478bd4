"""The frozen plan of a census: one charged count, and how its budget is split over the levels."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

from reticent._accounting import Account
from reticent._census.geography import Geography
from reticent._census.question import Question
from reticent._errors import BudgetExceeded, QueryError
from reticent._policy import Policy
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.plan.noises import Laplace
from reticent._tables.plan.planning import make_plans
from reticent._tables.plan.request import Request, row_limits
from reticent._tables.relation.expressions import TRUE
from reticent._tables.relation.query import Query

_TOTALS = Fraction(1, 3)  # of a level's budget, when it has cells as well
_MOST_DEVIATION = 1e8  # keeps every estimate far within the whole numbers that a float holds


@dataclass(frozen=True)
class Census:
    charged: Plan
    """Its one bound allows for a person's rows all being in one cell."""
    geography: Geography
    totals: tuple[Fraction, ...]
    """For each level, the share of the budget for each area's total. 0 is no measurement."""
    cells: tuple[Fraction, ...]
    """The same, for each area's count of each combination of attributes."""
    exact: int | None
    """The finest level whose totals have no noise."""

    def __post_init__(self) -> None:
        if sum(self.totals) + sum(self.cells) != self.charged.taken():
            raise AssertionError("the levels' shares differ from what is charged")

    @property
    def counting(self) -> Plan:
        """What the engine runs: the same weights and charge, with each person held in L1.

        Adding cells up never raises an L1 norm, and no L2 norm exceeds it, so this one bound holds
        at every level. An L2 bound would not: R^2 rows in different blocks have norm R there, and
        R^2 in their county.
        """
        (bound,) = self.charged.bounds
        most = bound if self.charged.noise.power == 1 else math.isqrt(bound)
        return replace(self.charged, noise=Laplace(), bounds=(most,))

    @property
    def unit(self) -> int:
        return self.charged.measures[0].unit

    @property
    def width(self) -> int:
        """How many combinations of attributes there are."""
        return self.charged.group_count // self.geography.sizes[-1]

    def scale(self, share: Fraction) -> Fraction:
        plan = self.charged
        return plan.noise.scale(plan.bounds[0], plan.level, share)

    def variance(self, share: Fraction) -> float:
        """Of one measurement, in rows."""
        if not share:
            return math.inf
        return (self.charged.noise.deviation(self.scale(share)) / self.unit) ** 2


def plan_census(
    policy: Policy,
    question: Question,
    geography: Geography,
    query: Query,
    request: Request,
    accounts: Mapping[str, Account],
) -> Census:
    limits = row_limits(policy, query, request)
    if limits is None:
        raise QueryError(
            "Census tables need a limit on each person's rows. Give --max-rows, or set max_rows "
            "under [limits]. With 1, each person counts once."
        )
    # A person's groups can all lie in one larger area, so a limit for one group saves nothing.
    most, limit_requested = limits.max_rows, request.max_rows is not None
    request = replace(request, method="uniform", max_rows=most, max_rows_per_group=most)
    exact = _exact_level(question, geography)
    totals, cells = _shares(question, geography, query, exact)

    def under(noise: str) -> Census:
        (plan,) = make_plans(
            policy, [(query, Fraction(1))], replace(request, noise=noise), accounts
        )
        # With a limit of 1, what is counted is people, and nothing is taken off.
        plan = replace(plan, layered=most > 1)
        return Census(plan, geography, totals, cells, exact)

    def noisiest(census: Census) -> float:
        return census.variance(min(filter(None, totals + cells)))

    census = under("laplace" if request.noise == "auto" else request.noise)
    if request.noise == "auto":
        with suppress(QueryError, BudgetExceeded):  # there is no delta to be had
            census = min(census, under("gaussian"), key=noisiest)
    if noisiest(census) > _MOST_DEVIATION**2:
        raise QueryError(
            "A level would get so little budget that its noise is over 100 million. Spend more, "
            "lower max_rows, or bring the weights closer."
        )
    if exact is not None:
        _check_exact(census, limit_requested)
        _check_declared(policy, question, geography)
        _check_complete(policy, query)
    return census


def _exact_level(question: Question, geography: Geography) -> int | None:
    """A lower level with the same areas is exact too, and the receipt must say so."""
    if question.exact is None:
        return None
    sizes = geography.sizes
    size = sizes[geography.levels.index(question.exact)]
    if size == sizes[-1]:
        raise QueryError(
            "Exact totals for the finest areas would publish their counts with no noise at all. "
            "Choose a level of larger areas."
        )
    return sizes.index(size) + sizes.count(size) - 1


def _shares(
    question: Question, geography: Geography, query: Query, exact: int | None
) -> tuple[tuple[Fraction, ...], tuple[Fraction, ...]]:
    """Nothing goes on exact totals, or by default on a level with the same areas as the next."""
    sizes = [*geography.sizes, 0]
    for_totals = _TOTALS if query.public_count > sizes[-2] else Fraction(1)
    totals, cells = [], []
    for at, level in enumerate(geography.levels):
        weight = question.weights.get(level, Fraction(sizes[at] != sizes[at + 1]))
        totals.append(weight * for_totals * (exact is None or at > exact))
        cells.append(weight * (1 - for_totals))
    whole = sum(totals + cells)
    return tuple(each / whole for each in totals), tuple(each / whole for each in cells)


def _check_exact(census: Census, limit_requested: bool) -> None:
    """An exact total may be a head count of an area, and nothing that singles out a part of it."""
    plan = census.charged
    reason = None
    if plan.policy.budget.individual:
        reason = "under individual accounting: they would show who has no balance left"
    elif set(plan.weights.values()) != {FULL_WEIGHT}:
        reason = "when a tier is left out: they would show how many people chose which budget"
    elif plan.query.where != TRUE:
        reason = "with --where: they would answer any question with no noise"
    elif any(group.expr.op != "column" for group in plan.query.groups):
        reason = "with an attribute that is an expression: one that is NULL acts as a filter"
    if reason:
        raise QueryError(f"Exact totals are refused {reason}. Drop --exact.")
    if limit_requested:
        raise QueryError(
            "Exact totals are refused with --max-rows: two limits would show, with no noise, how "
            "many rows people have. Drop --exact, or set max_rows under [limits] instead."
        )


def _check_declared(policy: Policy, question: Question, geography: Geography) -> None:
    """Every level above the exact one must be public too.

    An area is known by its own code and those above it, so a finer column placed above a public
    one would make its own totals exact.
    """
    whole, *levels = geography.levels[: geography.levels.index(str(question.exact)) + 1]
    declared = policy.exact_levels
    needed = levels if levels or declared else [whole]  # any level's totals add up to the whole
    if lacking := [level for level in needed if level not in declared]:
        line = json.dumps([*declared, *lacking], ensure_ascii=False)
        place = "in place of its `exact`" if declared else "at its top"
        raise QueryError(
            f"Exact totals have no privacy, and the policy does not declare those of "
            f"{', '.join(map(repr, lacking))} public. Nothing was charged. Drop --exact or, if "
            f"they are public anyway, put this line in the policy, {place}: census.exact = {line}"
        )


def _check_complete(policy: Policy, query: Query) -> None:
    """A row with no listed key is in no total, so an attribute could act as a filter.

    The policy must say so: a refusal that depended on the rows would itself tell.
    """
    declared = policy.complete_columns
    attributes = [str(group.expr.value) for group in query.groups[1:]]
    if lacking := [name for name in attributes if name not in declared]:
        line = json.dumps([*declared, *lacking], ensure_ascii=False)
        place = "in place of its `complete`" if declared else "at its top"
        raise QueryError(
            f"Exact totals would show how many rows have a listed key in "
            f"{', '.join(map(repr, lacking))}, as the others are left out. Nothing was charged. "
            f"Drop --exact or, if every row is sure to have one, put this line in the policy, "
            f"{place}: census.complete = {line}"
        )
