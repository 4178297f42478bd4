"""The first stage of the engine's SQL: each source row as a person, a tier, a group and values."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from reticent._policy.readers import LEFT_OUT
from reticent._sources import Value
from reticent._tables.engines.dialect import Dialect
from reticent._tables.engines.inputs import Inputs
from reticent._tables.engines.rendering import render
from reticent._tables.engines.workspace import Workspace
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.measures import Grid, Measure

MOST_OVERSHOOT = 4
"""How many times its limit a row or a person can count for, in the check of what limits cut off."""


def rows_sql(space: Workspace, plan: Plan, inputs: Inputs, tag: str) -> str:
    """Columns: person and tier if there are any, `group_id`, private keys k0, ..., and v0, ....

    `group_id` numbers the public groups. It is NULL for a row that fails WHERE or a JOIN, or is
    in no group; such a row is kept only where it has a say in its person's tier.
    """
    query, names, sql = plan.query, inputs.names, space.sql
    keep_all = inputs.identified and plan.tiered
    joins, tests = _joins(sql, plan, inputs)

    def coded(name: str, value: str, keys: Sequence[Value], *, outer: bool) -> str:
        codes = pa.array(range(len(keys)), pa.int32())
        name = space.register(name, pa.table({"key": pa.array(keys), "code": codes}))
        joins.append(f"{'LEFT' * outer} JOIN {name} ON {value} = {name}.key")
        return f"{name}.code"

    group_id, columns = "0", ["own.person"] * inputs.identified + ["own.tier"] * plan.tiered
    for at, group in enumerate(query.groups):
        if group.keys:
            value, outer = render(group.expr, names, sql), keep_all or group.has_null
            code = coded(f"keys{tag}_{at}", value, group.keys, outer=outer)
            if group.has_null:
                code = f"COALESCE({code}, {len(group.keys)})"
            group_id = f"({group_id}) * {group.size} + {code}"
    for at, group in enumerate(query.private_groups):
        key = render(group.expr, names, sql)
        if group.expr.type == "number":  # -0.0 and 0.0 are one key, and must look alike
            zero, finite = sql.literal(0.0), sql.is_finite(key)
            key = f"CASE WHEN {key} = 0 THEN {zero} WHEN {finite} THEN {key} END"
        columns.append(f"{key} AS k{at}")
    for at, measure in enumerate(plan.measures):
        value = _value(sql, measure, names)
        if measure.candidates and measure.candidates.keys:
            value = coded(f"ballot{tag}_{at}", value, measure.candidates.keys, outer=True)
        columns.append(f"{value} AS v{at}")
        if plan.shares.check and measure.grid:
            over = _overshoot(sql, render(measure.expr, names, sql), measure.grid)
            columns.append(f"{over} AS over{at}")
    where = " AND ".join([render(query.where, names, sql), *tests])
    columns.append(
        f"CASE WHEN {where} THEN {group_id} END AS group_id"
        if keep_all
        else f"{group_id} AS group_id"
    )
    conditions = ["own.person IS NOT NULL"] * inputs.identified + [where] * (not keep_all)
    return (
        f"SELECT {', '.join(columns)} FROM ({inputs.tables[plan.policy.name]}) AS own "
        f"{' '.join(joins)} WHERE {' AND '.join(conditions)}"
    )


def _joins(sql: Dialect, plan: Plan, inputs: Inputs) -> tuple[list[str], list[str]]:
    """Every join is outer, so that a row without a match still has a say in its person's tier."""
    joins, matched = [], []
    for at, join in enumerate(plan.query.joins):
        on = render(join.on, inputs.names, sql)
        if plan.policy.tables[join.table].person is not None:
            on = f"CAST(own.person AS STRING) = CAST(j{at}.person AS STRING) AND {on}"
        joins.append(f"LEFT JOIN ({inputs.tables[join.table]}) AS j{at} ON {on}")
        matched += [f"j{at}.one IS NOT NULL"] * (not join.outer)
    return joins, matched


def _value(sql: Dialect, measure: Measure, names: Mapping[str, str]) -> str:
    """The row's value on the measure's grid, or NULL."""
    value = render(measure.expr, names, sql)
    grid = measure.candidates.grid if measure.candidates else measure.grid
    if grid is None:
        return value
    low, high, origin, fineness = map(
        sql.literal, (grid.low, grid.high, grid.origin, grid.fineness)
    )
    # least and greatest skip NULL, so it must be told apart first.
    return (
        f"CASE WHEN {value} IS NOT NULL THEN CAST(floor((least(greatest({value}, {low}), {high}) "
        f"- {origin}) * {fineness} + {sql.literal(0.5)}) AS BIGINT) END"
    )


def _overshoot(sql: Dialect, value: str, grid: Grid) -> str:
    """What clamping takes off the row's value, on the grid."""
    low, high, fineness = map(sql.literal, (grid.low, grid.high, grid.fineness))
    most = sql.literal(float(MOST_OVERSHOOT * grid.unit))
    return (
        "CAST(floor(CASE "
        f"WHEN {value} > {high} THEN least(({value} - {high}) * {fineness}, {most}) "
        f"WHEN {value} < {low} THEN greatest(({value} - {low}) * {fineness}, -{most}) "
        "ELSE 0 END) AS BIGINT)"
    )


def by_rank(sql: Dialect, values: Sequence[object], kind: str) -> str:
    """SQL that looks up `tier` in values for LEFT_OUT and then each rank."""
    return sql.element(values, kind, f"tier + {1 - LEFT_OUT}")
