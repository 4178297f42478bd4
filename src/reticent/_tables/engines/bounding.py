"""SQL that holds each person within the plan's bounds: rows -> cells -> people -> factors -> sums.

A cell is a person in a group. Guarantees that a person's whole contribution depends on their own
rows alone, and has a norm of at most bound x weight in each measure. Everything after the grid is
integer arithmetic, so neither row order nor thread count changes a total.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from reticent._tables.engines.dialect import Dialect
from reticent._tables.engines.rows import by_rank
from reticent._tables.plan.frozen import FULL_WEIGHT, WEIGHT_BITS, Plan
from reticent._tables.plan.measures import Total


def single_rows_sql(sql: Dialect, plan: Plan, rows: str) -> str:
    """Cells with their factors, where each row is a person.

    One row adds at most one unit, which is the bound, so only its weight is left to apply.
    """
    weight = _weight(sql, plan)
    factors = ", ".join(f"{weight} AS factor{at}" for at in range(len(plan.measures)))
    return f"(SELECT *, {_amounts(sql, plan, summed=False)}, {factors} FROM {rows})"


def rows_are_cells(plan: Plan) -> bool:
    """Whether the costly totalling of each person in each group can be skipped.

    Amounts that are never negative have the same L1 norm however they are split up.
    """
    return plan.single_rows or (
        plan.noise.power == 1
        and not any("people" in measure.totals or measure.signed for measure in plan.measures)
    )


def cells_sql(sql: Dialect, plan: Plan, rows: str) -> str:
    """The least from which `amounts_sql` can work, since this is stored."""
    summed, columns = not rows_are_cells(plan), ["person", "group_id"]
    columns += [f"{'min(tier)' if summed else 'tier'} AS lowest"] * plan.tiered
    columns += [f"{'sum' * summed}(over{at}) AS over{at}" for at in clamped(plan)]
    columns += ["count(*) AS n"] * (summed and any("missing" in m.totals for m in plan.measures))
    for at, measure in enumerate(plan.measures):
        if not summed:
            value = (
                f"CAST(v{at} AS INTEGER)"
                if measure.grid
                else f"CASE WHEN v{at} IS NOT NULL THEN TRUE END"
            )
            columns.append(f"{value} AS v{at}")
            continue
        columns += [f"count(v{at}) AS n{at}"] * (measure.totals not in {("people",), ("sum",)})
        columns += [f"CAST(sum(v{at}) AS BIGINT) AS v{at}"] * bool(measure.grid)
        if "square" in measure.totals:
            squares = f"sum(v{at} * v{at} {sql.over} {measure.unit})"
            columns.append(f"CAST({squares} AS BIGINT) AS q{at}")
    return (
        f"SELECT {', '.join(columns)} FROM {sql.by_person(rows)}"
        + " GROUP BY person, group_id" * summed
    )


def amounts_sql(sql: Dialect, plan: Plan, cells: str) -> str:
    """Each cell with what it adds to each total, before scaling."""
    return f"(SELECT *, {_amounts(sql, plan, summed=not rows_are_cells(plan))} FROM {cells})"


def members_sql(
    sql: Dialect, plan: Plan, rows: str, tier: str = "tier", more: Sequence[str] = ()
) -> str:
    """Each person's `tier` and `weight`, and whether any row of theirs `entered` a group."""
    columns = [
        "count(group_id) > 0 AS entered",
        f"{f'min({tier})' if plan.tiered else 0} AS tier",
        *more,
    ]
    people = f"SELECT person, {', '.join(columns)} FROM {rows} GROUP BY person"
    return f"SELECT *, {_weight(sql, plan)} AS weight FROM ({people})"


def people_sql(sql: Dialect, plan: Plan, cells: str) -> str:
    """The members with their norms; for a check of the limits, their L1 sizes and overshoots."""
    columns = [
        f"{sql.wide_sum(f'CASE WHEN group_id IS NOT NULL THEN over{at} END')} AS over{at}"
        for at in clamped(plan)
    ]
    for at in range(len(plan.measures)):
        columns.append(f"{_norm(sql, plan, at, plan.noise.power)} AS norm{at}")
        columns += [f"{_norm(sql, plan, at, 1)} AS size{at}"] * bool(plan.shares.check)
    return members_sql(sql, plan, cells, "lowest", columns)


def factors_sql(sql: Dialect, plan: Plan, people: str) -> str:
    factors = (
        f"{_factor(sql, f'norm{at}', bound, plan.noise.power)} AS factor{at}"
        for at, bound in enumerate(plan.bounds)
    )
    kept = "*" if plan.shares.check else "person, tier, weight"
    found = f"SELECT {kept}, {', '.join(factors)} FROM {people}"
    splits = "".join(_split(sql, at, plan.multiples(at)) for at in layered(plan))
    return f"SELECT *{splits} FROM ({found})"


def layered(plan: Plan) -> list[int]:
    """The measures whose totals are split into layers."""
    return [at for at in range(len(plan.measures)) if len(plan.multiples(at)) > 1]


def _split(sql: Dialect, at: int, multiples: Sequence[int]) -> str:
    """A person's lower layer, and the part of their factor that goes to the next: see `layers`."""
    factor, layers, uppers = f"factor{at}", "", ""
    for layer, (low, high) in enumerate(pairwise(multiples)):
        last = high == multiples[-1]
        when = "WHEN TRUE" if last else f"WHEN CAST({factor} AS BIGINT) * {high} > weight"
        layers += f" {when} THEN {layer}"
        uppers += (
            f" {when} THEN (weight - CAST({factor} AS BIGINT) * {low}) {sql.over} {high - low}"
        )
    return f", CASE{layers} END AS layer{at}, least(CASE{uppers} END, {factor}) AS upper{at}"


def sums_sql(sql: Dialect, plan: Plan, cells: str) -> str:
    """By group and by each measure's lower layer: the totals, and their parts in the next layer."""
    small, split = rows_are_cells(plan), layered(plan)
    sums = "".join(
        f", {sql.wide_sum(_scaled(sql, f'{total}{at}', f'{by}{at}', measure.signed, small))} "
        f"AS {by}_{total}{at}"
        for at, measure in enumerate(plan.measures)
        for total in measure.totals
        for by in (("factor", "upper") if at in split else ("factor",))
    )
    layers = "".join(f", layer{at}" for at in split)
    group_id = (
        by_rank(sql, tier_bands(plan), "INTEGER") if plan.bands and plan.tiered else "group_id"
    )
    return (
        f"SELECT {group_id} AS group_id{layers}{sums} FROM {cells} WHERE group_id IS NOT NULL "
        f"GROUP BY 1{layers}"
    )


def tier_bands(plan: Plan) -> list[int]:
    """For LEFT_OUT and then each tier. One in no band has no weight, so band 0 will do."""
    band = {name: at for at, names in enumerate(plan.bands) for name in names}
    return [0, *(band.get(name, 0) for name in plan.weights)]


def clamped(plan: Plan) -> list[int]:
    """The measures for which the check of the limits asks what clamping cut off."""
    return [at for at, measure in enumerate(plan.measures) if measure.grid and plan.shares.check]


def _weight(sql: Dialect, plan: Plan) -> str:
    return by_rank(sql, [0, *plan.weights.values()], "BIGINT") if plan.tiered else str(FULL_WEIGHT)


def _amounts(sql: Dialect, plan: Plan, *, summed: bool) -> str:
    return ", ".join(
        f"{_amount(sql, total, at, measure.unit, summed)} AS {total}{at}"
        for at, measure in enumerate(plan.measures)
        for total in measure.totals
    )


def _amount(sql: Dialect, total: Total, at: int, unit: int, summed: bool) -> str:
    """What one cell adds to a total, before scaling."""
    if summed:
        rows, present, value, square = "n", f"n{at}", f"v{at}", f"q{at}"
    else:
        rows, present = "CAST(1 AS BIGINT)", f"CAST(v{at} IS NOT NULL AS BIGINT)"
        value = f"CAST(v{at} AS BIGINT)"
        square = f"{value} * {value} {sql.over} {unit}"
    value, square = f"COALESCE({value}, 0)", f"COALESCE({square}, 0)"
    return {
        "people": f"CAST({unit} AS BIGINT)",
        "sum": value,
        "above": value,
        "below": f"{present} * {unit} - {value}",
        "square": square,
        "cross": f"2 * ({value} - {square})",
        "complement": f"{present} * {unit} - {value} - ({value} - {square})",
        "present": f"{present} * {unit}",
        "missing": f"({rows} - {present}) * {unit}",
    }[total]


def _norm(sql: Dialect, plan: Plan, at: int, power: int) -> str:
    """A person's L1 norm, or squared L2 norm, from their cells."""
    measure, entered = plan.measures[at], "group_id IS NOT NULL" if plan.tiered else "TRUE"
    amounts = [f"{total}{at}" for total in measure.totals]
    if power == 2:
        return sql.sum_of_squares(amounts, entered)
    if rows_are_cells(plan) and measure.totals != ("sum",):
        # A row's amounts add up to one unit, if it counts at all, so counting rows is enough.
        counted = (
            "group_id" if "missing" in measure.totals else f"CASE WHEN {entered} THEN v{at} END"
        )
        return f"count({counted}) * {measure.unit}"
    size = f"abs({' + '.join(amounts)})"  # only a "sum" can be negative, and it stands alone
    return sql.wide_sum(f"CASE WHEN {entered} THEN {size} ELSE 0 END")


def _factor(sql: Dialect, norm: str, bound: int, power: int) -> str:
    """weight x min(1, bound / norm), rounded down: the bound's root down, and the norm's up."""
    length, most = norm, bound
    if power == 2:
        # One Newton step from any guess gives at least the whole part of the root, so the float
        # is only a hint.
        guess = f"CAST(ceil(sqrt(CAST({norm} AS DOUBLE))) AS {sql.wide})"
        root = f"CAST(({guess} + {norm} {sql.over} {guess}) {sql.over} 2 AS {sql.wide})"
        length, most = f"({root} + CAST({root} * {root} < {norm} AS INTEGER))", math.isqrt(bound)
    return (
        f"CASE WHEN {norm} <= {bound} THEN weight "
        f"ELSE CAST(CAST(weight AS {sql.wide}) * {most} {sql.over} {length} AS BIGINT) END"
    )


def _scaled(sql: Dialect, amount: str, factor: str, signed: bool, one_row: bool) -> str:
    """amount x factor / FULL_WEIGHT, rounded toward zero, in two halves that each fit 64 bits."""
    if one_row and not signed:
        return sql.shifted(f"({amount} * {factor})", WEIGHT_BITS)
    size = f"abs({amount})" if signed else amount
    low = sql.shifted(f"(({size} & {FULL_WEIGHT - 1}) * {factor})", WEIGHT_BITS)
    scaled = f"({sql.shifted(size, WEIGHT_BITS)} * {factor} + {low})"
    scaled = f"CAST(sign({amount}) AS BIGINT) * {scaled}" if signed else scaled
    return f"CASE WHEN {factor} = {FULL_WEIGHT} OR {amount} = 0 THEN {amount} ELSE {scaled} END"
