"""The check with its fuller report: how a source fits its policy, exactly and without noise."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import duckdb

from reticent._policy import Policy, source_of
from reticent._policy.readers import LEFT_OUT
from reticent._sources import connect, literal
from reticent._sources.cells import identity
from reticent._sources.columns import Fault
from reticent._sources.faults import Finding
from reticent._sources.postgres import one_snapshot
from reticent._tables.checking.before_charge import problems
from reticent._tables.checking.ids import lookalike_ids, possible_ids, repeated_ids
from reticent._tables.checking.keys import orphans
from reticent._tables.checking.rows import Problem, Rows


def inspect(policy: Policy) -> dict[str, Any]:
    """A report on the policy's own table, and on each other one that has a source."""
    others = [name for name, table in policy.tables.items() if table.source is not None]
    tables, read = {}, {}
    with one_snapshot(), connect(policy.memory_gb) as db:
        for name in policy.name, *others:
            read[name], tables[name] = _inspect(db, policy, name)
        for name in others:
            if (link := policy.tables[name].through) and link.table in read:
                tables[name]["problems"] += map(asdict, orphans(read[name], read[link.table], link))
    refused = any(each["refused"] for table in tables.values() for each in table["problems"])
    return {"private": True, "refused": refused, "tables": tables}


def _inspect(
    db: duckdb.DuckDBPyConnection, policy: Policy, table: str
) -> tuple[Rows, dict[str, Any]]:
    source, own = source_of(policy, table=table), table == policy.name
    suspects = possible_ids(source) if own and policy.person is None else {}
    rows = Rows(db, policy, table, source, {a: (n, identity) for a, n in suspects.items()})
    found = [Problem("no_column", name, lack) for name, lack in rows.absent.items()]
    found += [*problems(rows, strays_too=True), *_misfits(rows), *repeated_ids(rows, suspects)]
    report: dict[str, Any] = {"rows": rows.count("TRUE"), "people": None}
    if "person" in rows.names:
        found += lookalike_ids(rows)
        report |= _people(rows, policy.limits.max_rows)
    if "tier" in rows.names:
        report["tiers"] = _tiers(rows, list(policy.budget.limits))
    missing = {rows.names[alias]: rows.count(f"{alias} IS NULL") for alias in rows.columns}
    found.sort(key=lambda problem: not problem.refused)
    return rows, report | {"missing": missing, "problems": list(map(asdict, found))}


def _misfits(rows: Rows) -> Iterator[Problem]:
    """Values that are read, and then clamped or grouped under NULL."""
    for alias, column in rows.columns.items():
        tests = {}
        if column.bounds:
            low, high = map(literal, column.bounds)
            tests[Fault.OUT_OF_BOUNDS] = f"{alias} NOT BETWEEN {low} AND {high}"
        if column.keys:
            tests[Fault.NOT_A_KEY] = rows.stranger(alias)
        for fault, test in tests.items():
            count, places = rows.where(test)
            if count:
                finding = Finding(rows.names[alias], rows.cells.readers[alias], fault, count)
                examples = rows.commonest(alias, test) if fault == Fault.NOT_A_KEY else []
                yield Problem(
                    fault.name.lower(), finding.column, str(finding), count, places, examples
                )


def _people(rows: Rows, max_rows: int | None) -> dict[str, Any]:
    people, median, high, most, over = rows.one(
        "SELECT count(*), quantile_disc(n, 0.5), quantile_disc(n, 0.95), max(n), "
        f"count(*) FILTER (n > {max_rows or 0}) "
        f"FROM (SELECT count(*) AS n FROM {rows.sql} WHERE person NOT NULL GROUP BY person)"
    )
    return {
        "people": people,
        "rows_a_person": {"median": median, "95%": high, "most": most},
        "people_over_max_rows": over if max_rows else None,
    }


def _tiers(rows: Rows, names: list[str]) -> dict[str, Any]:
    ranks = f"SELECT tier FROM {rows.sql}"
    if "person" in rows.names:
        ranks = f"SELECT min(tier) AS tier FROM {rows.sql} WHERE person NOT NULL GROUP BY person"
    sizes = dict(rows.db.sql(f"SELECT tier, count(*) FROM ({ranks}) GROUP BY 1").fetchall())
    people = {name: sizes[rank] for rank, name in enumerate(names) if rank in sizes}
    return {"people": people, "left_out": sizes.get(LEFT_OUT, 0)}
