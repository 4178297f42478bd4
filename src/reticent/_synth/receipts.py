"""What a receipt says of a synthetic table: in a plan, once paid for, and once drawn."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from reticent._accounting import Account
from reticent._errors import summary
from reticent._synth.fitting import averaged, total_of
from reticent._synth.model import Bins
from reticent._synth.planning import Synthesis
from reticent._synth.quality import cut_tails, most_hidden_nulls, relationships, unmeasured
from reticent._synth.stored import Measurements
from reticent._tables.measure.steps import Outcome
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.receipt import Receipt, Synthetic
from reticent._tables.release.limit_notes import limits_json
from reticent._tables.release.receipts import receipt

MARK = "Synthetic data: these rows were drawn from a model, and none is a real person's."

_USUAL_PICKS = 2.5  # for each column
_POOR = 0.1  # of the rows: noise that moves as many leaves little of a relationship


def planned_receipt(
    synthesis: Synthesis, rows: int | None, after: Mapping[str, Account]
) -> Receipt:
    plan, names = synthesis.plan, [each.name for each in synthesis.domains]
    usual, notes = receipt(plan, after, taken=False), list[str]()
    synthetic: Synthetic = {"columns": names, "rows": rows}
    if plan.limits:
        share = plan.marginals_share() / math.ceil(_USUAL_PICKS * len(names) + 1)
        deviation = plan.noise.deviation(plan.noise.scale(plan.bounds[0], plan.level, share))
        units = plan.noise.critical_value * deviation / plan.measures[0].unit
        synthetic["margin"] = margin = float(f"{units * plan.measures[0].unit_rows:.2g}")
        what = "of total weight" if plan.measures[0].weight else "rows"
        notes.append(
            f"Each cell of a marginal would be off by up to about {margin:,.12g} {what}. Groups "
            "that are not several times that large will not be kept."
        )
    notes += [*_plan_notes(synthesis), *_for_a_copy(usual["notes"], plan)]
    return usual | {"synthetic": synthetic, "notes": notes}


def paid_receipt(synthesis: Synthesis, outcome: Outcome, after: Mapping[str, Account]) -> Receipt:
    """It is stored with the marginals."""
    plan, totals = outcome.plan, outcome.totals[0]
    usual, notes = receipt(plan, after), [*_plan_notes(synthesis)]
    kept, whole = totals.scaled["present"].sum(), totals.whole["present"].sum()
    if plan.too_few and not plan.sure_norm(0):
        notes.append(
            "Warning: the people are too few to learn a row limit at this budget, so the number of "
            "rows may be far too low, and the distances do not show that. Give --max-rows, or "
            "spend more."
        )
    elif 0 < kept < 0.9 * whole:
        notes.append(
            f"The limit seems to have taken about {1 - kept / whole:.0%} off what is counted, so "
            "the people above it count for less here than in the source, and the distances do not "
            "show that. Raise --max-rows for less of that, and more noise."
        )
    notes += _for_a_copy(usual["notes"], plan)
    return usual | {"limits": limits_json(plan, outcome.totals), "notes": notes}


def _for_a_copy(notes: Sequence[str], plan: Plan) -> Iterator[str]:
    """A query's notes, without what they say of its intervals."""
    for note in notes:
        if note.startswith("The answer is weighted") and (weight := plan.measures[0].weight):
            low, high = weight.grid.low, weight.grid.high
            yield f"Real rows count by {plan.policy.weight}, clamped to {low:.12g}..{high:.12g}."
        elif not note.startswith("Margins that depend"):
            yield note


def focus_notes(synthesis: Synthesis, measurements: Measurements) -> Iterator[str]:
    measured = {each.columns for each in measurements.marginals}
    for columns in (each for each in synthesis.focus if each not in measured):
        names = ", ".join(synthesis.domains[at].name for at in columns)
        yield f"Warning: the focus on {names} was not measured, as the model had no room for it."


def _plan_notes(synthesis: Synthesis) -> Iterator[str]:
    if synthesis.plan.policy.person is not None:
        yield (
            "The rows are unlinked: there is no id, and no two rows belong to one person. Nothing "
            "about a person's several rows is kept, such as their number, order or total."
        )
    if any(each.keys and each.type != "boolean" for each in synthesis.domains):
        yield "A value that is not among its column's keys counts as NULL."
    if texts := synthesis.rules.texts:
        yield f"No row has: {summary(texts)}. Real rows that do are not counted."
    if synthesis.plan.noise.power == 1 and len(synthesis.domains) > 2:
        yield (
            "With a delta, such as --delta 1e-6, Gaussian noise would keep more for the same "
            "epsilon."
        )
    yield from synthesis.notes


def drawn_receipt(paid: Receipt, measurements: Measurements, bins: Sequence[Bins]) -> Receipt:
    population = total_of(averaged(measurements.marginals))[0] * measurements.restored
    synthetic: Synthetic = {
        "columns": [column.domain.name for column in measurements.columns],
        "rows": len(bins[0]),
        "population": round(population),
        "measured": relationships(measurements, bins),
        "unmeasured": unmeasured(measurements),
    }
    notes = [MARK, *_quality_notes(synthetic)]
    if cut := [*cut_tails(measurements)]:
        notes.append(
            f"The values of {summary(cut)} stop well short of a bound. A thin tail beyond them "
            "would be lost in the noise, and can be much of a mean or a total: query for those."
        )
    if (hidden := most_hidden_nulls(measurements)) >= 0.01:
        notes.append(
            f"A column that has no NULL here may have up to about {hidden:.0%} in the real rows, "
            "which the noise hides. Such rows were given its commonest values."
        )
    if measurements.sample_size is not None:
        notes.append(
            "Rows are drawn in proportion to the survey weights, so use them unweighted. Each "
            f"stands for a weight of about {float(f'{population / len(bins[0]):.3g}'):,.12g}."
        )
    return paid | {"synthetic": synthetic, "notes": notes + paid["notes"]}


def _quality_notes(synthetic: Synthetic) -> Iterator[str]:
    several = [each for each in synthetic["measured"] if len(each["columns"]) > 1]
    pairs, others = math.comb(len(synthetic["columns"]), 2), len(synthetic["unmeasured"])
    if median(each["noise"] for each in several or synthetic["measured"]) > _POOR:
        yield (
            "Warning: the noise is large for this many rows, so little of the real table is kept. "
            "Copy fewer columns, or spend more."
        )
    if several:
        bounds = [each["distance_high"] for each in several]
        yield (
            f"{pairs - others:,} of the {pairs:,} pairs of columns were measured. In a typical "
            f"measured table, at most {median(bounds):.1%} of the rows are in the wrong cell, and "
            f"in the worst {max(bounds):.1%}."
        )
    yield (
        "Relationships that were not measured may be weakened or lost, as may rare values and a "
        "few NULLs. Standard errors and tests on these rows leave out the privacy noise, and more "
        "rows do not make them more exact."
    )
