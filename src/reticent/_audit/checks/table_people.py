"""A made-up table's policy, its people, and the worst people to add to it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

TIERS = {"strict": (2, 4), "standard": (4, 30), "public": (math.inf, 2)}
"""Each tier's lifetime epsilon, and its declared size in one group."""
BUDGET = {"epsilon": 8, "delta": 0.4}
GROUPS = 8
LINKED = {"through": {"table": "u", "on": {"parent": "id"}}, "columns": {"x": {"bounds": [0, 100]}}}
_SCHEMA = pa.schema(
    dict.fromkeys("pgh", pa.int64()) | {"x": pa.float64(), "k": pa.int64(), "tier": pa.string()}
)


def policy(groups: int, *, tiered: bool, single: bool, budget: dict[str, Any]) -> dict[str, Any]:
    """`g` has public keys, and `h` has none. Table `u` can be joined, and `areas` is public."""
    tiers = {name: {"epsilon": e, "people": size * groups} for name, (e, size) in TIERS.items()}
    people = {
        "person": "p",
        "limits": {"max_rows": 2, "max_rows_per_group": 1},
        "tables": {
            "u": {"person": "p", "columns": {"x": {"bounds": [0, 100]}}},
            "areas": {"public": True, "columns": {n: {"type": "integer"} for n in ("top", "g")}},
        },
    }
    return {
        "name": "t",
        "ledger": ":memory:",
        "read": {"warnings": False},
        "budget": ({"column": "tier", "delta": 0.4, "tiers": tiers} if tiered else BUDGET) | budget,
        "columns": {
            "g": {"keys": list(range(groups))},
            "h": {"type": "integer"},
            "x": {"bounds": [0, 100]},
            "k": {"keys": [0, 1]},
        },
        **({"one_row_per_person": True} if single else people),
    }


def rows(p: Any, g: Any, x: Any, k: Any, tier: Any, h: Any = None) -> pa.Table:
    """Each argument is a column, or one value for all its rows."""
    columns = np.broadcast_arrays(*map(np.atleast_1d, (p, g, g if h is None else h, x, k)))
    tiers = pa.repeat(tier, columns[0].size) if isinstance(tier, str) else tier
    return pa.table([*map(np.ascontiguousarray, columns), tiers], names=_SCHEMA.names).cast(_SCHEMA)


def linked(given: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The rows with ids, and a child of each that has no person of its own."""
    ids = pa.array(np.arange(len(given)))
    return given.append_column("id", ids), pa.table({"parent": ids, "x": given["x"]})


def crowd() -> pa.Table:
    """Sixty ordinary people. Most public keys have none of them."""
    at = np.arange(90)
    people = at % 60 + 1
    return rows(people, at % 2, at, at % 3 // 2, np.array(list(TIERS))[people % 3])


def intruders(tier: str, *, single: bool) -> dict[str, pa.Table]:
    """The rows of one more person of this tier, in each of the ways that could cost them most."""
    if single:
        return {
            "a row out of bounds": rows(0, 0, 150, 1, tier),
            "a row in an empty group": rows(0, GROUPS - 1, -math.inf, 1, tier),
            "a row with an unlisted key": rows(0, GROUPS, 150, 1, tier),
        }
    many = np.arange(300)
    wild = np.resize([math.inf, 1e308, 150, math.nan, -1e308], many.size)
    return {
        "a person at the limits": rows(0, [0, 1], 150, 1, tier),
        "a person between two layers": rows(0, np.zeros(4, int), 150, 1, tier),
        "a person with an unlisted key": rows(0, [-1, GROUPS], 150, 1, tier),
        "a person with a key alone": rows(0, np.full(2, GROUPS - 1), 100, 1, tier),
        "a person in every group": rows(0, many % (GROUPS + 1), wild, many % 2, tier, h=many),
    }


def two_minds(lowest: str) -> pa.Table:
    """A public person, but for one row whose key is not listed."""
    return rows(0, [0, 1, -1], 100, 1, ["public", "public", lowest])


def trial_groups(tiers: Sequence[str], size: int, others: int, usual: int, times: int) -> pa.Table:
    """`size` groups without an intruder, and as many for each tier with one.

    Every group also has `others` people at the low bound, with the `usual` number of rows. An
    intruder has `times` as many. Nobody is in two groups, so with fixed limits each group's noisy
    totals are an independent trial.
    """
    groups = np.arange(size * (len(tiers) + 1))
    people = np.repeat(np.arange(groups.size * others), usual)
    parts = [rows(-1 - people, people // max(others, 1), 0, 0, "public")]
    for tier, own in zip(tiers, np.split(groups, len(tiers) + 1)[1:], strict=True):
        own = np.repeat(own, usual * times)
        parts.append(rows(own, own, 200, 1, tier))
    return pa.concat_tables(parts)
