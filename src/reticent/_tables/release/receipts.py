"""What a plan costs and what to know about its answer, in JSON and plain words. All is public."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

from reticent._accounting import Account, movers_note
from reticent._ledger import MEMORY
from reticent._tables.measure.picks import extreme_notes
from reticent._tables.measure.private_keys import key_cap, key_threshold
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.plan.offers import tiers_text
from reticent._tables.plan.receipt import Receipt
from reticent._tables.release.limit_notes import limit_notes, limits_json

FORGETFUL = "The ledger is :memory:, which forgets this charge. Use it for experiments only."


def receipt(plan: Plan, after: Mapping[str, Account], *, taken: bool = True) -> Receipt:
    """`after` has the accounts with this plan paid for. `taken` says whether its steps are."""
    remaining = {name: account.to_json()["remaining"] for name, account in after.items()}
    # Where the groups are tiers, each weight is divided out again.
    weights = {
        name: float(weight > 0) if plan.bands else round(weight / FULL_WEIGHT, 6)
        for name, weight in plan.weights.items()
    }
    notes = [
        *_tier_notes(plan),
        *filter(None, [movers_note(after)]),
        *_balance_notes(plan, after),
        *_sample_notes(plan, after),
        *limit_notes(plan, taken),
        *_key_notes(plan),
        *_weight_notes(plan, taken),
        *_value_notes(plan),
        *extreme_notes(plan),
    ]
    return {
        "method": plan.method,
        "noise": plan.noise.name,
        "paid": {name: after[name].describe(cost) for name, cost in plan.paid.items()},
        "remaining": None if plan.policy.budget.individual else remaining,
        "weights": weights,
        "limits": limits_json(plan, None),
        "notes": notes,
    }


def batch_receipt(parts: Mapping[str, Receipt]) -> Receipt:
    """What the receipts of one release's queries have in common."""
    receipts = list(parts.values())
    methods = {each["method"] for each in receipts}
    return {
        "method": methods.pop() if len(methods) == 1 else "mixed",
        "noise": receipts[0]["noise"],
        "paid": receipts[0]["paid"],
        "remaining": receipts[0]["remaining"],
        "weights": {
            n: max(each["weights"][n] for each in receipts) for n in receipts[0]["weights"]
        },
        "notes": [n for n in receipts[0]["notes"] if all(n in each["notes"] for each in receipts)],
        "parts": dict(parts),
    }


def _tier_notes(plan: Plan) -> Iterator[str]:
    left_out = [name for name, weight in plan.weights.items() if not weight]
    averages = [aggregate.kind == "avg" for aggregate in plan.query.aggregates]
    if left_out:
        totals = " Counts and sums cover the other tiers only." * plan.query.has_total
        names = tiers_text(left_out, list(plan.weights))
        yield f"People in these tiers are left out and pay nothing: {names}.{totals}"
    if plan.bands:
        return
    budget = plan.policy.budget
    if budget.sizes_from:
        yield f"Planned with the tier sizes bought in release {budget.sizes_from}."
    if any(averages) and len(set(plan.weights.values())) > 1:
        interval = (
            "Its interval is widened to cover the whole table's mean if they do not."
            if plan.weighted_people() and len(budget.people or ()) == len(plan.weights)
            else "Its interval does not allow for tiers whose size is unknown."
        )
        yield (
            "Tiers count unequally, so an average is biased if budgets go with the values. "
            + interval
        )
    if left_out and any(each.kind in {"quantile", "mode"} for each in plan.query.aggregates):
        yield "Quantiles and modes are those of the tiers that count."
    if plan.gain_without_totals >= 1.05:
        yield (
            "Counts and sums need every tier to count alike. Asking for the averages alone would "
            f"cut their predicted error by {1 - 1 / plan.gain_without_totals:.0%}."
        )


def may_be_missing(after: Mapping[str, Account]) -> bool:
    """Whether releases add up to more than a lifetime budget, as balances allow."""
    return not all(account.holds(account.spent) for account in after.values())


def _balance_notes(plan: Plan, after: Mapping[str, Account]) -> Iterator[str]:
    if not plan.policy.budget.individual:
        return
    yield (
        "Only the people whose rows enter this query pay, each from a private balance. Someone "
        "who has moved to a lower budget may have too little, and is then left out."
    )
    if may_be_missing(after):
        yield (
            "People may be missing: releases so far add up to more than a lifetime budget, and "
            "anyone who cannot pay is left out silently. So counts and sums are open on that side, "
            "and other numbers are about those who could pay."
        )


def _sample_notes(plan: Plan, after: Mapping[str, Account]) -> Iterator[str]:
    if plan.sample:
        saving = (
            "That saves nothing here: a zCDP ledger credits sampling under Laplace noise only."
            if any(cost.rho for cost in plan.paid.values())
            else "The cost is lower for that."
        )
        yield (
            f"Each person was taken with a chance of {float(plan.sample):.6g}, in secret. {saving} "
            "Totals are scaled up, and intervals allow for the sampling."
        )


def _percent(plan: Plan, share: Fraction) -> str:
    return f"{float(share / plan.taken()):.0%}"


def _key_notes(plan: Plan) -> Iterator[str]:
    if any(group.has_null for group in plan.query.groups):
        yield "Rows that match no key count under NULL, which shows if they are clearly there."
    elif plan.query.groups:
        yield "A row counts only if its group matches a listed key."
    if plan.query.private_groups:
        people = key_threshold(plan) / FULL_WEIGHT / float(plan.sample or 1)
        lucky = " A key that only just shows was likely oversampled, so its totals run high."
        spread = ", and more if they hold other keys too" * (key_cap(plan) > 1)
        yield (
            f"Keys come from the rows, for {_percent(plan, plan.shares.keys)} of the budget and "
            f"some delta. A key shows once about {people:,.0f} people hold it{spread}. Rarer keys "
            f"are not shown.{lucky * bool(plan.sample)}"
        )


def _weight_notes(plan: Plan, taken: bool) -> Iterator[str]:
    if not any(measure.weight for measure in plan.measures):
        return
    pairs = list(zip(plan.query.aggregates, plan.query.labels, strict=True))
    low, high = next(each.weight_bounds for each, _ in pairs if each.weight)
    plain = ", ".join(label for each, label in pairs if not each.weight)
    yield (
        f"The answer is weighted by {plan.policy.weight}, clamped to {low:.12g}..{high:.12g}"
        f"{f', but for {plain}' * bool(plain)}. Intervals cover the privacy noise, and not the "
        "survey's own sampling error."
    )
    means = any(each.kind in {"avg", "variance", "stddev"} for each, _ in pairs)
    if not taken and (means or plan.sample):
        yield (
            "Margins that depend on a group's size assume that the average weight is a fifth of "
            "the most that counts in full."
        )


def _value_notes(plan: Plan) -> Iterator[str]:
    query = plan.query
    clamped = [
        f"{label} to {aggregate.bounds[0]:.12g}..{aggregate.bounds[1]:.12g}"
        for aggregate, label in zip(query.aggregates, query.labels, strict=True)
        if aggregate.bounds
    ]
    if clamped:
        yield f"Each row's value is clamped: in {'; in '.join(clamped)}."
    for name in query.columns():
        if bought := query.declared[name].bounds_from:
            yield f"The bounds of {name} were bought in release {bought}."
    for aggregate, label in zip(query.aggregates, query.labels, strict=True):
        if aggregate.kind == "distinct" and aggregate.keys:
            yield f"{label} counts only values among its {len(aggregate.keys):,} public keys."
    if any(aggregate.kind == "mode" for aggregate in query.aggregates):
        yield "A mode has no interval. It may be any key that is nearly as common as the commonest."
    if plan.policy.ledger == MEMORY:
        yield FORGETFUL
