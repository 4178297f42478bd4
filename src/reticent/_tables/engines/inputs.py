"""The tables that a release reads, each read once, with every column under an alias of ours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import duckdb

from reticent._policy import Column, Policy
from reticent._policy.readers import column_reader, tier_reader
from reticent._sources import Reader, Source, connect, select
from reticent._sources.columns import identity_to_group
from reticent._tables.checking.before_charge import Check
from reticent._tables.plan.frozen import Plan
from reticent._tables.relation.domains import MOST_GROUPS
from reticent._tables.relation.query import LookupColumn

Wanted = dict[str, tuple[str, Reader]]
"""For each alias, the source's column and how to read it."""


@dataclass(frozen=True)
class Inputs:
    tables: Mapping[str, str]
    """SQL for each table, by its name in the policy."""
    names: Mapping[str, str]
    """The alias of each declared column."""
    identified: bool
    """Whether rows have a `person`. Where each row is one, they are numbered only if need be."""


def wanted_columns(plans: Sequence[Plan]) -> dict[str, Wanted]:
    """By table."""
    policy, names = plans[0].policy, aliases(plans)
    tables = dict.fromkeys(join.table for plan in plans for join in plan.query.joins)
    wanted: dict[str, Wanted] = {}
    for table in (*tables, policy.name):
        own = table == policy.name
        declared = policy if own else policy.tables[table]
        wanted[table] = {
            names[known]: (name, column_reader(column))
            for name, column in declared.columns.items()
            if (known := name if own else f"{table}.{name}") in names
        }
        if declared.person is not None:
            wanted[table]["person"] = (declared.person, identity_to_group)
    if policy.budget.column is not None:
        wanted[policy.name]["tier"] = (policy.budget.column, tier_reader(policy.budget))
    return wanted


def aliases(plans: Sequence[Plan]) -> dict[str, str]:
    columns = dict.fromkeys(name for plan in plans for name in plan.query.columns())
    return {name: f"c{at}" for at, name in enumerate(columns)}


def load(
    db: duckdb.DuckDBPyConnection,
    plans: Sequence[Plan],
    sources: Mapping[str, Source],
    check: Check | None = None,
) -> Inputs:
    policy, tables = plans[0].policy, {}
    numbered = are_numbered(plans)
    for at, (table, wanted) in enumerate(wanted_columns(plans).items()):
        source, own = sources[table], table == policy.name
        sql = check.select(db, table, source, wanted) if check else select(db, source, wanted)
        if own and numbered:
            sql = f"SELECT *, row_number() OVER () AS person FROM ({sql})"
        if not own or len(plans) > 1:
            db.execute(f"CREATE TEMP TABLE input{at} AS {sql}")
            sql = f"FROM input{at}"
        tables[table] = sql
    return Inputs(tables, aliases(plans), numbered or policy.person is not None)


def are_numbered(plans: Sequence[Plan]) -> bool:
    """Whether each row is a person, who needs an id."""
    return plans[0].policy.person is None and any(map(_needs_people, plans))


def _needs_people(plan: Plan) -> bool:
    apart = plan.query.joins or plan.query.private_groups or plan.has_picks
    return bool(apart or plan.sample or plan.shares.check)


def published_columns(policy: Policy, table: str, source: Source) -> dict[str, Column]:
    """A public table's columns, with the keys and bounds that it shows where none are declared."""
    columns = dict(policy.tables[table].columns)
    source.check(list(columns))
    with connect() as db:
        wanted = {f"c{at}": (n, column_reader(c)) for at, (n, c) in enumerate(columns.items())}
        db.execute(f"CREATE TEMP TABLE lookup AS {select(db, source, wanted)}")
        for alias, (name, _) in wanted.items():
            column = columns[name]
            numeric = column.type in {"number", "integer"}
            usable = f"isfinite({alias})" if numeric else "TRUE"
            counts = f"SELECT {alias}, count(*) FROM lookup WHERE {alias} IS NOT NULL GROUP BY 1"
            listed = db.sql(f"SELECT {alias} FROM ({counts}) WHERE {usable} ORDER BY 1")
            keys = listed.to_arrow_table()[0].to_pylist()
            if column.keys is None and 0 < len(keys) <= MOST_GROUPS:
                column = replace(column, keys=tuple(keys))
            ((repeats,),) = db.sql(f"SELECT max(n) FROM ({counts}) AS counts(value, n)").fetchall()
            columns[name] = LookupColumn(**vars(column), repeats=repeats or 1)
    return columns
