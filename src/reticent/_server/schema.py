"""What may be asked of a table: the public part of its policy, with no path or address."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from datetime import date
from typing import Any

from reticent._policy import Column, Policy
from reticent._server.limits import Limits
from reticent._tables.relation.keys import key_columns, typed_columns
from reticent._tables.relation.query import Lookup
from reticent._tables.render.wording import key_text


def schema(policy: Policy, lookups: Mapping[str, Lookup], limits: Limits) -> dict[str, Any]:
    budget = policy.budget
    return {
        "name": policy.name,
        "tables": {name: _table(policy, name, lookups) for name in (policy.name, *policy.tables)},
        "weight": policy.weight,
        "tiers": list(budget.limits),
        "accounting": budget.accounting,
        "composition": budget.composition,
        "limits": asdict(policy.limits) | asdict(limits),
    }


def _table(policy: Policy, name: str, lookups: Mapping[str, Lookup]) -> dict[str, Any]:
    link = None if name == policy.name else policy.tables[name].through
    typed = lookups[name].columns if name in lookups else typed_columns(policy, name)
    ids = {column: {"type": "id"} for column in key_columns(policy, name)}
    return {
        "public": name in lookups,
        "person": policy.table(name).person,
        "through": link
        and {"table": link.table, "on": dict(zip(link.columns, link.key, strict=True))},
        "columns": ids | {column: _column(each) for column, each in typed.items()},
    }


def _column(column: Column) -> dict[str, Any]:
    labels = column.labels
    found = {
        "type": column.type,
        "bounds": column.bounds and [*map(_plain, column.bounds)],
        "keys": column.keys and [*map(_plain, column.keys)],
        "label": labels and labels.label,
        "labels": labels and {key_text(key): text for key, text in labels.keys.items()},
    }
    return {name: value for name, value in found.items() if value}


def _plain(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, date) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value
