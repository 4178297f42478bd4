"""From queries, a request and the public accounts to plans and their charge. No row is read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from reticent._accounting import LEAST_DELTA, Account, Cost, refuse_absurd
from reticent._errors import QueryError
from reticent._policy import Column, Policy
from reticent._tables.plan.charges import charged
from reticent._tables.plan.frozen import FULL_WEIGHT, BudgetSplit, Plan
from reticent._tables.plan.measures import Measure, RowLimits, count_behind, share_totals
from reticent._tables.plan.noises import Gaussian, Laplace, Noise
from reticent._tables.plan.offers import make_offers, set_aside, tiers_flag, tiers_text
from reticent._tables.plan.request import Request, row_limits
from reticent._tables.plan.tier_weights import Weighting, weigh
from reticent._tables.relation.query import Aggregate, Query

# Of one query's budget. docs/guides/analysis.md says why these.
_KEYS, _LIMITS, _CHECK = Fraction(1, 3), Fraction(1, 10), Fraction(1, 10)
_ASSUMED_ROWS = 16
"""To compare noises and weights before limits are chosen: a person's rows, spread over groups."""


@dataclass(frozen=True)
class Draft:
    """A query with its limits, measures and shares, before the noise and weights are settled."""

    query: Query
    limits: RowLimits | None
    measures: tuple[Measure, ...]
    answered_by: tuple[int, ...]
    shares: BudgetSplit

    def norms(self, noise: Noise) -> list[int]:
        """Each measure's bound, in its units."""
        groups = self.query.most_groups
        per_group = -(-_ASSUMED_ROWS // self.query.assumed_groups)
        rows = int(min(_ASSUMED_ROWS, self.query.most_rows))
        limits = self.limits or RowLimits(rows, min(per_group, rows))
        measures = self.measures if self.limits else self._unweighted().measures
        return [limits.norms(measure, groups)[noise.power - 1] for measure in measures]

    def _unweighted(self) -> "Draft":
        """Whose units are rows."""
        return replace(self, measures=tuple(replace(m, weight=None) for m in self.measures))

    def bounds(self, noise: Noise) -> tuple[int, ...]:
        """The same, in grid units."""
        norms = zip(self.norms(noise), self.measures, strict=True)
        return tuple(norm * measure.unit**noise.power for norm, measure in norms)

    def variance(self, noise: Noise) -> float:
        each = [noise.variance(norm, self.shares.part) for norm in self._unweighted().norms(noise)]
        return math.fsum(each) / len(each)


def draft(policy: Policy, query: Query, request: Request, portion: Fraction = Fraction(1)) -> Draft:
    if request.sample:  # how far sampling moves a quantile's rank depends on the count
        query = _with_counts(query, [each for each in query.aggregates if each.kind == "quantile"])
        if any(each.kind == "distinct" for each in query.aggregates):
            raise QueryError("A sample cannot tell how many values all people have. Drop --sample.")
    limits = row_limits(policy, query, request)
    measures, answered_by = share_totals(query.aggregates)
    scaled = policy.person is not None or query.joined or limits is None
    checked = request.check_limits and any(measure.causes(scaled=scaled) for measure in measures)
    steps = _KEYS * bool(query.private_groups), _LIMITS * (limits is None), _CHECK * checked
    part = (1 - sum(steps, Fraction(0))) / sum(measure.parts for measure in measures)
    shares = BudgetSplit(*(portion * share for share in (part, *steps)))
    return Draft(query, limits, measures, answered_by, shares)


def _with_counts(query: Query, quantiles: Sequence[Aggregate]) -> Query:
    counts = dict.fromkeys(map(count_behind, quantiles))
    more = [count for count in counts if count not in query.aggregates]
    return replace(
        query,
        aggregates=(*query.aggregates, *more),
        labels=(*query.labels, *["the count for a quantile"] * len(more)),
    )


def make_plans(
    policy: Policy,
    queries: Sequence[tuple[Query, Fraction]],
    request: Request,
    accounts: Mapping[str, Account],
    merge: Callable[[list[Plan]], list[Plan]] = list,
) -> list[Plan]:
    """Plan one release of these queries, each with a weight in the budget.

    `merge` goes from a plan for each query to those that are charged and run.
    """
    selecting = [query for query, _ in queries if query.private_groups]
    for query, _ in queries:
        _check_method(query, request.method)
    total = any(query.has_total for query, _ in queries)
    offers = make_offers(accounts, request, total=total, keys=bool(selecting))
    for_keys = {name: set_aside(offer) * bool(selecting) for name, offer in offers.items()}
    offers = {name: replace(o, delta=o.delta - for_keys[name]) for name, o in offers.items()}
    whole = sum(weight for _, weight in queries)
    drafts = [draft(policy, query, request, weight / whole) for query, weight in queries]

    def options(noise: Noise) -> list[Weighting]:
        return [_weigh(policy, each, request.method, noise, offers) for each in drafts]

    noises = [Gaussian()] if selecting else noises_for(request.noise, offers)
    chosen = min(map(options, noises), key=lambda each: sum(one.error for one in each))
    plans = []
    for (query, weight), each, weighting in zip(queries, drafts, chosen, strict=True):
        if query.has_total and (dropped := [n for n in offers if n not in weighting.levels]):
            tiers = list(accounts)
            raise QueryError(
                f"The best cut-off would leave {tiers_text(dropped, tiers)} out of a count or sum. "
                f"Use --method uniform, or say so with {tiers_flag([*weighting.levels], tiers)}."
            )
        gain = _gain(policy, query, request, weight / whole, offers, weighting)
        plan = replace(freeze(policy, each, weighting), gain_without_totals=gain)
        if query.private_groups:
            plan = replace(plan, key_delta=min(for_keys.values()) / len(selecting))
        plans.append(replace(plan, sample=request.sample))
    return charged(merge(plans), offers)


def combined(plans: Sequence[Plan], request: Request) -> Plan:
    """One plan for the aggregates of them all, by the first's groups, with all of their shares.

    Assumes that they read the same rows, with the same level and weights.
    """
    first, labels, declared = plans[0], dict[Aggregate, str](), dict[str, Column]()
    for query in (plan.query for plan in plans):
        labels |= zip(query.aggregates, query.labels, strict=True)
        declared |= query.declared
    query = replace(
        first.query, aggregates=tuple(labels), labels=tuple(labels.values()), declared=declared
    )
    each = draft(first.policy, query, request, sum((plan.taken() for plan in plans), Fraction(0)))
    return replace(
        first,
        query=each.query,
        limits=each.limits,
        measures=each.measures,
        answered_by=each.answered_by,
        shares=each.shares,
        bounds=each.bounds(first.noise),
        key_delta=sum((plan.key_delta for plan in plans), Fraction(0)),
    )


def _check_method(query: Query, method: str) -> None:
    if method == "affine" and not _may_weigh(query):
        raise QueryError(
            "The affine method counts people unequally, which suits only averages by public keys: "
            "its counts and sums would mean nothing. Ask for averages alone, or use --method "
            "uniform."
        )


def _may_weigh(query: Query) -> bool:
    return not query.private_groups and all(each.kind == "avg" for each in query.aggregates)


def _weigh(
    policy: Policy, draft: Draft, method: str, noise: Noise, offers: Mapping[str, Cost]
) -> Weighting:
    query, people = draft.query, policy.budget.people
    each = people and {name: size / query.assumed_groups for name, size in people.items()}
    method = "uniform" if query.has_total and method == "auto" else method
    return weigh(offers, method, noise, draft.variance(noise), each, affine=_may_weigh(query))


def _gain(
    policy: Policy,
    query: Query,
    request: Request,
    portion: Fraction,
    offers: Mapping[str, Cost],
    chosen: Weighting,
) -> float:
    averages = tuple(aggregate for aggregate in query.aggregates if aggregate.kind == "avg")
    if not (query.has_total and averages and policy.budget.people and len(offers) > 1):
        return 1.0
    alone = draft(policy, replace(query, aggregates=averages), request, portion)
    noises = [chosen.noise] if query.private_groups else noises_for(request.noise, offers)
    least = min(_weigh(policy, alone, "auto", noise, offers).error for noise in noises)
    return math.sqrt(chosen.error / least)


def freeze(policy: Policy, draft: Draft, chosen: Weighting) -> Plan:
    """Turn levels and limits into integers. `charged` then says what the plan costs."""
    noise, top = chosen.noise, max(chosen.levels.values())
    refuse_absurd(top * draft.shares.part / 100)  # about the least share that a step has
    tiers = policy.budget.limits
    return Plan(
        policy,
        draft.query,
        draft.limits,
        draft.measures,
        draft.answered_by,
        chosen.method,
        noise,
        top,
        draft.shares,
        bounds=draft.bounds(noise),
        weights={name: chosen.levels.get(name, 0) * FULL_WEIGHT // top for name in tiers},
        paid={},
    )


def noises_for(wanted: str, offers: Mapping[str, Cost]) -> list[Noise]:
    if wanted == "gaussian" or any(offer.rho for offer in offers.values()):
        return [Gaussian()]
    if wanted == "auto" and all(offer.delta >= LEAST_DELTA for offer in offers.values()):
        return [Laplace(), Gaussian()]
    return [Laplace()]
