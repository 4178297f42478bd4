"""The first stage of the engine's SQL: each source row as a person, a tier, a group and values."""

from collections.abc import Sequence

import pyarrow as pa

from reticent._sources import Value
from reticent._tables.engines.amounts import weighed
from reticent._tables.engines.inputs import Inputs
from reticent._tables.engines.relations import Compiler
from reticent._tables.engines.sql_tree import (
    Alias,
    Join,
    Rows,
    Select,
    Term,
    call,
    case,
    column,
    literal,
    raw,
)
from reticent._tables.engines.workspace import Workspace
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.measures import Grid
from reticent._tables.relation.nodes import Scan
from reticent._tables.relation.query import Group

MOST_OVERSHOOT = 4
"""How many times its limit a row or a person can count for, in the check of what limits cut off."""


def rows_sql(space: Workspace, plan: Plan, inputs: Inputs, tag: str) -> str:
    """Columns: person and tier if there are any, `group_id`, private keys k0, ..., and v0, ....

    A plan's attributes have their codes in a0, ....
    A weighted measure has its rows' masses m0, ... too, and the values of its totals are weighted.
    `group_id` numbers the public groups. It is NULL for a row that fails WHERE, or is in no group;
    such a row is kept only where it has a say in its person's tier.
    """
    query, sql, compiler = plan.query, space.sql, Compiler(space, inputs, tag)
    keep_all = inputs.identified and plan.tiered and not query.joined
    where, columns = compiler.value(query.where), [column("person")] * inputs.identified
    lookups: list[tuple[str, Term, bool]] = []

    def coded(name: str, value: Term, keys: Sequence[Value], *, outer: bool) -> Term:
        codes = pa.array(range(len(keys)), pa.int32())
        name = space.register(name, pa.table({"key": pa.array(keys), "code": codes}))
        lookups.append((name, value.equals(column("key", name)), outer))
        return column("code", name)

    group_id = raw("0")
    for at, group in enumerate(query.groups):
        if group.keys:
            value, outer = compiler.value(group.expr), keep_all or group.has_null
            code = coded(f"keys{tag}_{at}", value, group.keys, outer=outer)
            group_id = group_id * group.size + (
                code.or_else(len(group.keys)) if group.has_null else code
            )
    columns += [column("tier")] * plan.tiered
    for at, group in enumerate(query.private_groups):
        columns.append(_private_key(compiler.value(group.expr), group).named(f"k{at}"))
    for at, measure in enumerate(plan.measures):
        value = given = compiler.value(measure.expr)
        if grid := measure.candidates.grid if measure.candidates else measure.grid:
            value = _on_grid(given, grid)
        elif keys := measure.candidates.keys if measure.candidates else measure.keys:
            value = coded(f"candidates{tag}_{at}", given, keys, outer=True)
        elif measure.distinct and measure.expr.type == "number":  # -0.0 must look like 0.0
            value = case((given.equals(0), literal(0.0)), otherwise=given)
        amounts = {"v": value}
        if plan.shares.check and measure.grid:
            amounts["over"] = _overshoot(given, measure.grid)
        if measure.weight:
            weight = _on_grid(compiler.value(measure.weight.expr), measure.weight.grid).or_else(0)
            if measure.grid:
                amounts = {name: weighed(each, weight) for name, each in amounts.items()}
            amounts["m"] = weighed(raw(str(measure.full)), weight)
        columns += [each.named(f"{name}{at}") for name, each in amounts.items()]
    for at, attribute in enumerate(plan.attributes):
        value = compiler.value(attribute.expr)
        if attribute.grid:
            code = _on_grid(value, attribute.grid)
        else:
            code = coded(f"attribute{tag}_{at}", value, attribute.keys, outer=True)
        columns.append(code.or_else(attribute.null).named(f"a{at}"))
    columns.append((case((where, group_id)) if keep_all else group_id).named("group_id"))
    rows = _with_tiers(compiler, plan, inputs)
    for name, on, outer in lookups:
        rows = Join(rows, name, on, "LEFT" if outer else "INNER")
    return Select(columns, rows, None if keep_all else where).render(sql)


def _with_tiers(compiler: Compiler, plan: Plan, inputs: Inputs) -> Rows:
    """A person's tier is the lowest of all their rows in the policy's own table."""
    source, wanted = plan.query.source, plan.wanted
    if not plan.tiered:
        return Alias(compiler.rows(source, wanted), "own")
    if isinstance(source, Scan) and not plan.query.joined:
        return Alias(compiler.scan(source, wanted, column("tier")), "own")
    person, lowest = column("person"), call("min", column("tier")).named("tier")
    tiers = Select([person, lowest], inputs.tables[plan.policy.name], group_by=[person])
    return Join(Alias(compiler.rows(source, wanted), "own"), Alias(tiers, "tiers"), "person")


def _private_key(value: Term, group: Group) -> Term:
    if group.expr.type != "number":
        return value
    finite = Term(lambda sql, text: sql.is_finite(text), value)
    return case((value.equals(0), literal(0.0)), (finite, value))  # -0.0 must look like 0.0


def _on_grid(value: Term, grid: Grid) -> Term:
    low, high, origin, fineness = map(literal, (grid.low, grid.high, grid.origin, grid.fineness))
    inside = call("least", call("greatest", value, low), high)  # which would skip a NULL
    nearest = call("floor", (inside - origin) * fineness + literal(0.5))
    return case((value.not_null(), nearest.cast("BIGINT")))


def _overshoot(value: Term, grid: Grid) -> Term:
    """What clamping takes off the row's value, on the grid."""
    low, high, fineness = map(literal, (grid.low, grid.high, grid.fineness))
    most = float(MOST_OVERSHOOT * grid.unit)
    above = value > high, call("least", (value - high) * fineness, literal(most))
    below = value < low, call("greatest", (value - low) * fineness, literal(-most))
    return call("floor", case(above, below, otherwise=0)).cast("BIGINT")
