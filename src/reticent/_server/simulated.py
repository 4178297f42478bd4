"""Rows made from the policy alone, on which a query can be tried for free."""

from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from reticent._policy import Column, Policy
from reticent._server.snapshot import Snapshot, source_columns
from reticent._sources import connect, select
from reticent._tables.engines.inputs import every_column
from reticent._tables.relation.keys import typed_columns
from reticent._tables.release.runner import blank

Values = Any
"""A NumPy array, with one value a row."""

_PEOPLE, _FEWEST_PEOPLE, _MOST_PEOPLE, _ROWS_EACH = 10_000, 100, 20_000, 3
_ANY_NUMBER, _ANY_DAY = (0, 100), (date(2020, 1, 1), date(2024, 12, 31))
_ANY_TEXT = tuple(f"simulated {letter}" for letter in "ABCDE")


def simulate(real: Snapshot, policy: Policy) -> Snapshot:
    """Of `real` it takes the public tables, and nothing else."""
    snapshot, tables = Snapshot(policy), _Tables(policy, real)
    snapshot.lookups = real.lookups
    with connect(policy.memory_gb) as db:
        for table, name in snapshot.names.items():
            if table in real.lookups:
                db.execute(f"CREATE TABLE {name} AS FROM {real.names[table]}")
                continue
            no_rows = select(db, blank(source_columns(policy, table)), every_column(policy, table))
            db.execute(f"CREATE TABLE {name} AS {no_rows}")
            db.register("simulated", pa.table(tables.columns(table)))
            db.execute(f"INSERT INTO {name} BY NAME FROM simulated")
    return snapshot


class _Tables:
    """Every column is uniform over what the policy allows, and independent of the others."""

    def __init__(self, policy: Policy, real: Snapshot) -> None:
        self._policy, self._random = policy, np.random.default_rng(0)
        self._made: dict[str, dict[str, Values]] = {}
        self._public = {n: c for each in real.lookups.values() for n, c in each.columns.items()}
        budget = policy.budget
        sizes = np.array([(budget.people or {}).get(name, 0) for name in budget.limits], float)
        self._people = int(np.clip(sizes.sum() or _PEOPLE, _FEWEST_PEOPLE, _MOST_PEOPLE))
        mix = sizes / sizes.sum() if sizes.any() else None
        self._tiers = self._random.choice(len(sizes), self._people, p=mix)

    def columns(self, table: str) -> dict[str, Values]:
        """By alias."""
        if table not in self._made:
            self._made[table] = self._make(table)
        return self._made[table]

    def _make(self, table: str) -> dict[str, Values]:
        policy, person = self._policy, self._policy.table(table).person
        link = None if table == policy.name else policy.tables[table].through
        parent = self.columns(link.table) if link else {}
        most = min(policy.limits.max_rows or _ROWS_EACH, _ROWS_EACH) if link or person else 1
        count = len(parent["one"]) if link else self._people
        owners = np.arange(count).repeat(self._random.integers(1, most + 1, count))
        owners = owners[: _ROWS_EACH * _MOST_PEOPLE]
        typed = typed_columns(policy, table)
        made: dict[str, Values] = {"one": np.ones_like(owners)}
        for alias, (name, _) in every_column(policy, table).items():
            if alias == "tier":
                made[alias] = self._tiers[owners]
            elif link and name in link.columns:
                theirs = self._alias(link.table, link.key[link.columns.index(name)], alias[0])
                made[alias] = parent[theirs][owners]
            elif alias.startswith("key"):
                made[alias] = np.arange(len(owners))
            elif alias == "person":
                made[alias] = owners
            else:
                made[alias] = self._values(name, typed[name], len(owners))
        return made

    def _alias(self, table: str, name: str, initial: str) -> str:
        wanted = every_column(self._policy, table).items()
        return next(alias for alias, (own, _) in wanted if own == name and alias[0] == initial)

    def _values(self, name: str, column: Column, size: int) -> Values:
        keys, public = column.keys, self._public.get(name)
        if not keys and public and public.type == column.type:  # so that a join finds matches
            keys = public.keys
        if keys or column.type in {"text", "boolean"}:
            keys = keys or (_ANY_TEXT if column.type == "text" else (False, True))
            return pa.array(keys).to_numpy(zero_copy_only=False)[
                self._random.choice(len(keys), size)
            ]
        if column.type in {"date", "timestamp"}:
            unit = "datetime64[D]" if column.type == "date" else "datetime64[s]"
            first, last = np.array(column.bounds or _ANY_DAY, unit).astype(np.int64)
            return self._random.integers(first, last + 1, size).astype(unit)
        low, high = np.array(column.bounds or _ANY_NUMBER, float)
        values = 2 * self._random.uniform(low / 2, high / 2, size)  # whose difference is finite
        return values.round() if column.type == "integer" else values
