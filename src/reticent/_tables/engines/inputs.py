"""The tables that a release reads, with our aliases for their columns, and each row's person."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import duckdb

from reticent._policy import Policy
from reticent._policy.readers import column_reader, tier_reader
from reticent._sources import Reader, Source, select
from reticent._sources.columns import identity_to_group
from reticent._tables.checking.before_charge import Check
from reticent._tables.engines.sql_tree import Alias, Join, Query, RawQuery, Select, all_of, column
from reticent._tables.plan.frozen import Plan
from reticent._tables.relation.keys import key_columns, typed_columns

Wanted = dict[str, tuple[str, Reader]]
"""For each alias, the source's column and how to read it."""


@dataclass(frozen=True)
class Inputs:
    tables: Mapping[str, Query]
    """By their names in the policy. A private one has `person`, which may be NULL."""
    aliases: Mapping[str, Mapping[str, str]]
    """By table, the alias that has each column's value. An undeclared person column has none."""
    identified: bool
    """Whether rows have a `person`. Where each row is one, they are numbered only if need be."""


@dataclass(frozen=True)
class Loaded:
    """A table as an engine has read it."""

    sql: str
    integers: set[str]
    """The aliases whose values are integers, as ids are if all in their column are."""


def wanted_columns(plans: Sequence[Plan]) -> dict[str, Wanted]:
    """By table."""
    policy, used = plans[0].policy, defaultdict[str, set[str]](set)
    for scan, names in (each for plan in plans for each in plan.scans()):
        used[scan.table].update(scan.reads[name] for name in names)
    links = defaultdict[str, set[str]](set)
    for table in (each for start in list(used) for each in _path(policy, start)):
        used.setdefault(table, set())
        if table != policy.name and (link := policy.tables[table].through):
            links[table].update(link.columns)
            links[link.table].update(link.key)
    if policy.budget.column is not None:
        used.setdefault(policy.name, set())
    return {table: _wanted(policy, table, names, links[table]) for table, names in used.items()}


def every_column(policy: Policy, table: str) -> Wanted:
    """All that any query can want of a table, under the same aliases."""
    keys = set(key_columns(policy, table))
    links = {name for key in policy.keys_of(table) for name in key}
    if table != policy.name and (link := policy.tables[table].through):
        links.update(link.columns)
    return _wanted(policy, table, {*typed_columns(policy, table), *keys}, links)


def _wanted(policy: Policy, table: str, names: set[str], links: set[str]) -> Wanted:
    typed, person = typed_columns(policy, table), policy.table(table).person
    wanted: Wanted = {
        f"c{at}": (name, column_reader(known))
        for at, (name, known) in enumerate(typed.items())
        if name in names
    }
    for at, name in enumerate(key_columns(policy, table)):
        if name in links or (name in names and name not in typed and name != person):
            wanted[f"key{at}"] = (name, identity_to_group)
    if person is not None:
        wanted["person"] = (person, identity_to_group)
    if table == policy.name and policy.budget.column is not None:
        wanted["tier"] = (policy.budget.column, tier_reader(policy.budget))
    return wanted


def _path(policy: Policy, table: str) -> Iterator[str]:
    """The table, and those that lead from it to a person."""
    yield table
    if table != policy.name and (link := policy.tables[table].through):
        yield from _path(policy, link.table)


def load(
    db: duckdb.DuckDBPyConnection,
    plans: Sequence[Plan],
    sources: Mapping[str, Source],
    check: Check | None = None,
) -> Inputs:
    policy, loaded, numbered = plans[0].policy, {}, are_numbered(plans)
    readings = Counter(scan.table for plan in plans for scan, _ in plan.scans())
    wanted_by_table = wanted_columns(plans)
    for at, (table, wanted) in enumerate(wanted_by_table.items()):
        source, own = sources[table], table == policy.name
        sql = check.select(db, table, source, wanted) if check else select(db, source, wanted)
        if own and numbered:  # and stored if it is read again, as the numbers could differ
            sql = f"SELECT *, row_number() OVER () AS person FROM ({sql})"
        if readings[table] > 1 or (own and numbered and plans[0].query.joined):
            db.execute(f"CREATE TEMP TABLE input{at} AS {sql}")
            sql = f"SELECT * FROM input{at}"
        integers = set()
        if len(wanted_by_table) > 1:
            described = db.sql(sql)
            kinds = zip(described.columns, described.types, strict=True)
            integers = {alias for alias, kind in kinds if kind.id != "varchar"}
        loaded[table] = Loaded(sql, integers)
    return with_people(plans, loaded)


def with_people(plans: Sequence[Plan], loaded: Mapping[str, Loaded]) -> Inputs:
    """Assumes that no two rows of a parent have one key, so that a row has one person at most."""
    policy, wanted = plans[0].policy, wanted_columns(plans)
    texts = {*_unlike("person", wanted, loaded), *_unlike("key", wanted, loaded)}

    def own_rows(table: str) -> Query:
        rows, read = RawQuery(loaded[table].sql), wanted[table]
        cast = {a: column(a).cast("STRING").named(a) for a in read if (table, a) in texts}
        return Select([cast.get(alias, column(alias)) for alias in read], rows) if cast else rows

    def rows(table: str) -> Query:
        if table not in links:
            return own_rows(table)
        link = links[table]
        ours, theirs = _keys(wanted[table], link.columns), _keys(wanted[link.table], link.key)
        pairs = zip(ours, theirs, strict=True)
        on = all_of(*(column(a, "child").equals(column(b, "parent")) for a, b in pairs))
        joined = Join(Alias(own_rows(table), "child"), Alias(rows(link.table), "parent"), on)
        return Select([column("*", "child"), column("person", "parent")], joined)

    links = {name: each.through for name, each in policy.tables.items() if each.through}
    return Inputs(
        {table: rows(table) for table in wanted},
        {table: _values(policy, table, each) for table, each in wanted.items()},
        identified=policy.person is not None or are_numbered(plans),
    )


def _unlike(
    sort: str, wanted: Mapping[str, Wanted], loaded: Mapping[str, Loaded]
) -> list[tuple[str, str]]:
    """The table and alias of each id of this sort, if they must be matched as text."""
    ids = [(table, a) for table, read in wanted.items() for a in read if a.startswith(sort)]
    several = len({table for table, _ in ids}) > 1
    return ids if several and any(alias not in loaded[t].integers for t, alias in ids) else []


def _keys(wanted: Wanted, names: Sequence[str]) -> list[str]:
    aliases = {name: alias for alias, (name, _) in wanted.items() if alias.startswith("key")}
    return [aliases[name] for name in names]


def _values(policy: Policy, table: str, wanted: Wanted) -> dict[str, str]:
    """A declared column's value, where it is also read as a key."""
    person = policy.table(table).person
    keys = {n: a for a, (n, _) in wanted.items() if a.startswith("key") and n != person}
    return keys | {name: alias for alias, (name, _) in wanted.items() if alias.startswith("c")}


def are_numbered(plans: Sequence[Plan]) -> bool:
    """Whether each row is a person, who needs an id."""
    return plans[0].policy.person is None and any(map(_needs_people, plans))


def _needs_people(plan: Plan) -> bool:
    apart = plan.query.joined or plan.query.private_groups or plan.has_picks or plan.attributes
    return bool(
        apart or plan.sample or plan.shares.check or plan.shares.limits or plan.has_distinct
    )
