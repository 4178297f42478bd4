"""Releases whose groups are the tiers themselves: their sizes, and the check for bias.

A person moves only their own tier's totals, so each tier can pay its own offer. One noise scale and
unequal weights do that; dividing a tier's totals by its weight afterwards is post-processing.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from reticent._accounting import Account, refuse_absurd
from reticent._errors import QueryError, suggest
from reticent._policy import Policy
from reticent._tables.estimate.estimates import estimate
from reticent._tables.measure.steps import Noisy, Outcome
from reticent._tables.plan.charges import charged
from reticent._tables.plan.error_model import ErrorModel
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.plan.offers import make_offers, tiers_text
from reticent._tables.plan.planning import draft, freeze, noises_for
from reticent._tables.plan.receipt import Bias, Findings
from reticent._tables.plan.request import Request
from reticent._tables.plan.tier_weights import Weighting
from reticent._tables.relation.facts import ENDS
from reticent._tables.relation.query import Query
from reticent._tables.render.metadata import column_metadata
from reticent.personal._planner import LAPLACE_MARGIN

MOST_BANDS = 8
_TOO_UNCERTAIN = 0.05  # of the column's range: a shift that could hide beyond this settles nothing


def plan_by_tier(
    policy: Policy,
    query: Query,
    request: Request,
    accounts: Mapping[str, Account],
    bands: Sequence[Sequence[str]],
    *,
    everyone: bool,
) -> Plan:
    """One group for each band of tiers, whose people all pay the band's lowest offer."""
    offers = make_offers(accounts, request, total=everyone)
    paying = tuple(tuple(band) for band in bands if all(name in offers for name in band))
    choices = []
    for noise in noises_for(request.noise, offers):
        levels = {n: min(noise.level(offers[m]) for m in band) for band in paying for n in band}
        refuse_absurd(lowest := min(levels.values()))
        error = (
            noise.variance(1, Fraction(1)) / float(lowest) ** 2
        )  # with one group a person, L1 is L2
        choices.append(Weighting("by tier", noise, levels, error))
    chosen = min(choices, key=lambda each: each.error)
    (plan,) = charged([freeze(policy, draft(policy, query, request), chosen)], offers)
    if not all(plan.weights[name] for band in paying for name in band):
        raise QueryError("The tiers' offers are over a billion times apart. Cap them with epsilon.")
    return replace(plan, bands=paying, layered=False)


def _estimate(
    plan: Plan, noisy: Noisy, cells: Sequence[int], reach: float | None = None
) -> list[Any]:
    """The estimate and interval for the bands at `cells`, taken together."""
    (aggregate,), (measure,), (totals,) = plan.query.aggregates, plan.measures, noisy
    undo = np.array([FULL_WEIGHT / plan.weights[plan.bands[cell][0]] for cell in cells])
    pooled = {
        name: (column[list(cells)] * undo).sum(keepdims=True) for name, column in totals.items()
    }
    # Tiers that people joined by chance would still differ a little, so allow for that too.
    chance = plan.rows_each(0) / 4
    model = ErrorModel(
        plan.error_model(0).deviation * math.hypot(*undo),
        reach or plan.noise.critical_value,
        chance,
    )
    return [end.item() for end in estimate(aggregate, measure, pooled, model)]


def _table(plan: Plan, noisy: Noisy, name: str) -> pa.Table:
    rows = [_estimate(plan, noisy, [cell]) for cell in range(len(plan.bands))]
    columns = {
        name + end: part for end, part in zip(("", *ENDS), zip(*rows, strict=True), strict=True)
    }
    table = pa.table(
        {"tier": [tiers_text(band, list(plan.weights)) for band in plan.bands], **columns}
    )
    field = table.field(name).with_metadata(column_metadata(None, plan.query.aggregates[0]))
    return table.set_column(1, field, table[name])


# Sizes


def sizes_result(outcome: Outcome, missing: bool) -> tuple[pa.Table, Findings]:
    plan, noisy = outcome.plan, outcome.scaled
    whose = ", which count only those who could pay" * missing
    note = f"Later releases are planned with these sizes{whose}."
    return _table(plan, noisy, "people"), {"notes": [note]}


def sizes_for_planning(bought: pa.Table) -> dict[str, float]:
    """Sizes that are not negative.

    Setting each negative count to zero would fill empty tiers with phantom people. Making the count
    at or above each tier rise downward lets the noise of neighbours cancel.
    """
    at_or_above = np.cumsum(bought["people"].to_numpy()[::-1].astype(np.float64))
    sizes = np.diff(np.maximum.accumulate(np.concatenate([[0], at_or_above])))[::-1]
    return dict(zip(bought["tier"].to_pylist(), sizes.tolist(), strict=True))


# Bias


def bias_bands(policy: Policy, cut_off: str | None) -> list[list[str]]:
    """Each tier by itself; or two bands, below the cut-off and from it up."""
    names, people = list(policy.budget.limits), policy.budget.people
    if len(names) < 2:
        raise QueryError(
            "This table has one budget for everyone, so there are no tiers to compare."
        )
    if cut_off is None and len(names) <= MOST_BANDS:
        return [[name] for name in names]
    if cut_off is None:  # many small tiers would each drown in noise, so split them at the median
        below = np.cumsum([people.get(name, 0) if people else 1 for name in names])
        at = min(int(np.searchsorted(below, below[-1] / 2)) + 1, len(names) - 1)
    elif cut_off in names[1:]:
        at = names.index(cut_off)
    else:
        raise QueryError(
            f"The cut-off must name a tier above the lowest. {suggest(cut_off, names[1:])}"
        )
    return [names[:at], names[at:]]


def bias_result(outcome: Outcome, missing: bool) -> tuple[pa.Table, Findings]:
    """Each band's average, whether any two differ, and what leaving out the lowest would do."""
    plan, noisy = outcome.plan, outcome.scaled
    cells = range(len(plan.bands))
    # Bonferroni over the pairs, by the Laplace tail, which is the heavier one.
    critical_value = LAPLACE_MARGIN + math.log(math.comb(len(cells), 2)) / math.sqrt(2)
    each = [_estimate(plan, noisy, [cell], critical_value) for cell in cells]
    gaps = itertools.starmap(_difference, itertools.combinations(each, 2))
    differ = any(low > 0 or high < 0 for _, low, high in gaps)

    weights = np.array([plan.weights[band[0]] for band in plan.bands]) / FULL_WEIGHT
    rows = np.maximum(np.sum(list(noisy[0].values()), axis=0), 0) / weights
    unseen = (
        rows[0] * weights[0]
        <= plan.noise.critical_value * math.sqrt(2) * plan.error_model(0).deviation
    )
    # The lowest band's part of the rows. If noise hides how many it has, it could be any.
    part = 1.0 if unseen else rows[0] / rows.sum()
    gap = _difference(_estimate(plan, noisy, cells[1:]), _estimate(plan, noisy, [0]))
    shift, low, high = (float(part * end) for end in gap)
    misleads = differ and (low > 0 or high < 0)

    bounds = plan.query.aggregates[0].bounds
    assert bounds is not None
    lowest = tiers_text(plan.bands[0], list(plan.weights))
    if misleads:
        verdict = (
            f"Leaving out {lowest} would mislead: the average would be about {abs(shift):.3g} too "
            f"{'high' if shift > 0 else 'low'}. Use --method uniform for this column."
        )
    elif missing:
        verdict = (
            f"This check cannot tell whether leaving out {lowest} would mislead: it has not seen "
            "the people who could not pay."
        )
    elif unseen or max(-low, high) > _TOO_UNCERTAIN * (bounds[1] - bounds[0]):
        verdict = (
            f"This check cannot tell whether leaving out {lowest} would mislead: it could move the "
            f"average by as much as {max(-low, high):.3g}. A larger budget may settle it."
        )
    else:
        verdict = (
            f"There is no sign that leaving out {lowest} would mislead: it would move the average "
            f"by at most about {max(-low, high):.3g}."
        )
    finding: Bias = {
        "differ": differ,
        "misleads": misleads,
        "shift": shift,
        "shift_low": low,
        "shift_high": high,
    }
    compared = (
        f"The tiers differ by {'more' if differ else 'no more'} than noise and chance explain."
    )
    return _table(plan, noisy, "average"), {"bias": finding, "notes": [f"{compared} {verdict}"]}


def _difference(first: Sequence[float], second: Sequence[float]) -> tuple[float, float, float]:
    """first - second, from two independent intervals that need not be symmetric."""
    gap = first[0] - second[0]
    down = math.hypot(first[0] - first[1], second[2] - second[0])
    up = math.hypot(first[2] - first[0], second[0] - second[1])
    return gap, gap - down, gap + up
