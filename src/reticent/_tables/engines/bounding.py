"""SQL that holds each person within the plan's bounds.

It goes rows -> person-groups -> people -> factors -> sums.
Guarantees that a person's whole contribution depends on their own rows alone, and has a norm of at
most bound x weight in each measure. Everything after the grid is integer arithmetic, so neither row
order nor thread count changes a total.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise

from reticent._policy.readers import LEFT_OUT
from reticent._tables.engines.amounts import (
    Sums,
    amount,
    clamped,
    rows_stand_alone,
    scaled_in_halves,
    squared,
    tier_bands,
    tier_weights,
)
from reticent._tables.engines.sql_tree import (
    ALL,
    TRUE,
    Rows,
    Select,
    Term,
    any_of,
    call,
    case,
    column,
    element,
    raw,
    wide_sum,
)
from reticent._tables.plan.frozen import FULL_WEIGHT, WEIGHT_BITS, Plan
from reticent._tables.plan.measures import Measure

PERSON, TIER, WEIGHT, GROUP_ID = map(column, ("person", "tier", "weight", "group_id"))


def single_rows(plan: Plan, rows: Rows) -> Select:
    """Person-groups with their amounts and factors, where each row is a person.

    No row exceeds the bound, so only its tier's weight is left to apply.
    """
    for measure, bound in zip(plan.measures, plan.bounds, strict=True):
        if measure.distinct or measure.heaviest**plan.noise.power > bound:
            raise AssertionError("these rows must be numbered, to be bounded as people")
    factors = (_weight(plan).named(f"factor{at}") for at in range(len(plan.measures)))
    return Select([ALL, *factors], with_amounts(plan, rows))


def person_groups(plan: Plan, rows: Rows) -> Select:
    """The least from which `with_amounts` can work, since this is stored."""
    if rows_stand_alone(plan):
        return Select([PERSON, GROUP_ID, *_narrowed(plan)], rows)
    return Select([PERSON, GROUP_ID, *_summed(plan)], rows, group_by=[PERSON, GROUP_ID])


def _narrowed(plan: Plan) -> Iterator[Term]:
    if plan.tiered:
        yield TIER.named("lowest")
    yield from (column(f"over{at}") for at in clamped(plan))
    for at, measure in enumerate(plan.measures):
        value = column(f"v{at}")
        kept = value.cast("INTEGER") if measure.grid else case((value.not_null(), TRUE))
        yield kept.named(f"v{at}")
        if measure.weight:
            yield column(f"m{at}").cast("INTEGER").named(f"m{at}")


def _summed(plan: Plan) -> Iterator[Term]:
    if plan.tiered:
        yield call("min", TIER).named("lowest")
    yield from (call("sum", column(f"over{at}")).named(f"over{at}") for at in clamped(plan))
    for at, measure in enumerate(plan.measures):
        value, mass = column(f"v{at}"), column(f"m{at}")
        rows = call("sum", mass) if measure.weight else call("count", ALL) * measure.full
        if "missing" in measure.totals:
            yield rows.cast("BIGINT").named(f"m{at}")
        if measure.totals != ("sum",):
            yield _present(measure, value, mass).cast("BIGINT").named(f"n{at}")
        if measure.grid:
            yield call("sum", value).cast("BIGINT").named(f"v{at}")
        if "square" in measure.totals:
            yield call("sum", _squared(measure, value, mass)).cast("BIGINT").named(f"q{at}")


def _present(measure: Measure, value: Term, mass: Term) -> Term:
    once = measure.totals == ("people",)
    if measure.weight:
        return call("max" if once else "sum", case((value.not_null(), mass), otherwise=0))
    if measure.distinct:
        return Term(lambda _, text: f"count(DISTINCT {text})", value) * measure.full
    count = call("count", value)
    return (call("least", count, 1) if once else count) * measure.full


def _squared(measure: Measure, value: Term, mass: Term) -> Term:
    return squared(value, call("greatest", mass, 1) if measure.weight else measure.full)


def with_amounts(plan: Plan, person_groups: Rows) -> Select:
    """Each person-group with what it adds to each total, before scaling."""
    amounts = (
        amount(total, _sums(plan, at)).named(f"{total}{at}")
        for at, measure in enumerate(plan.measures)
        for total in measure.totals
    )
    return Select([ALL, *amounts], person_groups)


def _sums(plan: Plan, at: int) -> Sums[Term]:
    measure, value, mass = plan.measures[at], column(f"v{at}"), column(f"m{at}")
    if not rows_stand_alone(plan):
        return Sums(mass, column(f"n{at}"), value.or_else(0), column(f"q{at}").or_else(0))
    mass = (mass if measure.weight else raw(str(measure.full))).cast("BIGINT")
    present, value = value.not_null().cast("BIGINT") * mass, value.cast("BIGINT").or_else(0)
    return Sums(mass, present, value, _squared(measure, value, mass))


def members(plan: Plan, rows: Rows, tier: Term = TIER, more: Sequence[Term] = ()) -> Select:
    """Each person's `tier` and `weight`, and whether any row of theirs `entered` a group."""
    entered = (call("count", GROUP_ID) > 0).named("entered")
    lowest = (_lowest(tier) if plan.tiered else raw("0")).named("tier")
    found = Select([PERSON, entered, lowest, *more], rows, group_by=[PERSON])
    return Select([ALL, _weight(plan).named("weight")], found)


def _lowest(tier: Term) -> Term:
    return call("min", tier)


def people(plan: Plan, amounts: Rows) -> Select:
    """The members with their norms; for a check of the limits, their L1 sizes and overshoots."""
    columns = [
        wide_sum(case((GROUP_ID.not_null(), column(f"over{at}")))).named(f"over{at}")
        for at in clamped(plan)
    ]
    for at in range(len(plan.measures)):
        columns.append(_norm(plan, at, plan.noise.power).named(f"norm{at}"))
        if plan.shares.check:
            columns.append(_norm(plan, at, 1).named(f"size{at}"))
    return members(plan, amounts, column("lowest"), columns)


def factors(plan: Plan, people: Rows) -> Select:
    columns = [ALL] if plan.shares.check else [PERSON, TIER, WEIGHT]
    for at, bound in enumerate(plan.bounds):
        columns.append(_factor(column(f"norm{at}"), bound, plan.noise.power).named(f"factor{at}"))
    return with_layers(plan, Select(columns, people), layered(plan))


def with_layers(plan: Plan, factors: Rows, measures: Sequence[int]) -> Select:
    """Each row, which has a weight and factors, with how these layered measures split it."""
    splits = [ALL]
    for at in measures:
        layer, upper = _split(column(f"factor{at}"), plan.multiples(at))
        splits += [layer.named(f"layer{at}"), upper.named(f"upper{at}")]
    return Select(splits, factors)


def layered(plan: Plan) -> list[int]:
    """The measures whose totals are split into layers."""
    return [at for at in range(len(plan.measures)) if len(plan.multiples(at)) > 1]


def _split(factor: Term, multiples: Sequence[int]) -> tuple[Term, Term]:
    """A person's lower layer, and the part of their factor that goes to the next: see `layers`."""
    layers, uppers, long = [], [], factor.cast("BIGINT")
    for layer, (low, high) in enumerate(pairwise(multiples)):
        when = TRUE if high == multiples[-1] else long * high > WEIGHT
        layers.append((when, layer))
        uppers.append((when, (WEIGHT - long * low) // (high - low)))
    return case(*layers), call("least", case(*uppers), factor)


def sums(plan: Plan, scalable: Rows, measures: Sequence[int]) -> Select:
    """By group and by each measure's lower layer: the totals, and their parts in the next layer.

    `scalable` has person-groups with their amounts and factors, for the `measures` that are wanted.
    """
    one_row, split = rows_stand_alone(plan), [at for at in layered(plan) if at in measures]
    totals = (
        wide_sum(
            _scaled(column(f"{total}{at}"), column(f"{by}{at}"), measure.signed, one_row)
        ).named(f"{by}_{total}{at}")
        for at, measure in enumerate(plan.measures)
        if at in measures
        for total in measure.totals
        for by in (("factor", "upper") if at in split else ("factor",))
    )
    layers = [column(f"layer{at}") for at in split]
    group_id = by_tier(tier_bands(plan), "INTEGER") if plan.bands and plan.tiered else GROUP_ID
    return Select(
        [group_id.named("group_id"), *layers, *totals],
        scalable,
        where=GROUP_ID.not_null(),
        group_by=[raw("1"), *layers],
    )


def by_tier(values: Sequence[int], type: str) -> Term:
    """Looks up `tier` in values for LEFT_OUT and then each tier."""
    return element(values, type, TIER + (1 - LEFT_OUT))


def _weight(plan: Plan) -> Term:
    return by_tier(tier_weights(plan), "BIGINT") if plan.tiered else raw(str(FULL_WEIGHT))


def _norm(plan: Plan, at: int, power: int) -> Term:
    """A person's L1 norm, or squared L2 norm, from their person-groups."""
    measure, entered = plan.measures[at], GROUP_ID.not_null() if plan.tiered else TRUE
    amounts = [column(f"{total}{at}") for total in measure.totals]
    if power == 2:
        return Term(
            lambda sql, test, *each: f"({sql.sum_of_squares(each, test)})", entered, *amounts
        )
    if rows_stand_alone(plan) and measure.totals != ("sum",) and not measure.weight:
        # A row's amounts add up to its mass, if it counts at all, so counting rows is enough.
        counted = GROUP_ID if "missing" in measure.totals else case((entered, column(f"v{at}")))
        return call("count", counted) * measure.full
    size = abs(reduce(Term.__add__, amounts))  # only a "sum" can be negative, and it stands alone
    return wide_sum(case((entered, size), otherwise=0))


def _factor(norm: Term, bound: int, power: int) -> Term:
    """weight x min(1, bound / norm), rounded down: the bound's root down, and the norm's up."""
    length, most = norm, bound
    if power == 2:
        # One Newton step from any guess gives at least the whole part of the root, so the float
        # is only a hint.
        guess = call("ceil", call("sqrt", norm.cast("DOUBLE"))).widened()
        root = ((guess + norm // guess) // 2).widened()
        length, most = root + (root * root < norm).cast("INTEGER"), math.isqrt(bound)
    shrunk = (WEIGHT.widened() * most // length).cast("BIGINT")
    return case((norm <= bound, WEIGHT), otherwise=shrunk)


def _scaled(amount: Term, factor: Term, signed: bool, one_row: bool) -> Term:
    """amount x factor / FULL_WEIGHT, rounded toward zero."""
    if one_row and not signed:
        return amount * factor >> WEIGHT_BITS
    scaled = scaled_in_halves(abs(amount) if signed else amount, factor)
    if signed:
        scaled = call("sign", amount).cast("BIGINT") * scaled
    return case((any_of(factor.equals(FULL_WEIGHT), amount.equals(0)), amount), otherwise=scaled)
