"""Simulated visits, doses, checks, bills and two public tables, and plain SQL on them."""

import math
import re
from datetime import date, datetime

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from tables_kit import HUGE, table

WARDS = ["east", "north", "west"]


def simulated(people=60, seed=3):
    rng = np.random.default_rng(seed)
    p = np.repeat(np.arange(people), rng.integers(1, 6, people))
    visits, doses = len(p), 2 * len(p)

    def some(values, missing=0.15):
        return pa.array(values, mask=rng.random(len(values)) < missing)

    return {
        "t": {
            "p": p,
            "visit": rng.permutation(visits) + 1000,
            "ward": some(rng.choice(WARDS, visits)),
            "day": np.datetime64("2024-01-01") + rng.permutation(366)[np.arange(visits) % 366],
            "x": some(rng.integers(0, 400, visits) / 4),
            "n": rng.integers(-3, 5, visits),
        },
        "doses": {
            "dose": np.arange(doses),
            "of": rng.integers(1000, 1000 + visits, doses),
            "mg": some(rng.integers(0, 80, doses) / 8),
        },
        "checks": {"dose": rng.integers(0, doses, doses), "ok": some(rng.random(doses) < 0.7)},
        "bills": {"who": rng.integers(0, people + 5, people), "fee": rng.integers(0, 50, people)},
        "wards": {"ward": WARDS, "floor": [1, 1, 2], "beds": [10.0, 25.0, 40.0]},
        "floors": {"floor": [1, 2, 3], "wing": ["old", "new", None]},
    }


DATA = simulated()
POLICY = {
    "limits": {"max_rows": 1000},
    "columns": {
        "ward": {"keys": WARDS},
        "day": {"bounds": [date(2024, 1, 1), date(2024, 12, 31)]},
        "x": {"bounds": [0, 100]},
        "n": {"type": "integer", "bounds": [-3, 4]},
    },
    "tables": {
        "doses": {
            "through": {"table": "t", "on": {"of": "visit"}},
            "columns": {"dose": {"type": "integer"}, "mg": {"bounds": [0, 10]}},
        },
        "checks": {
            "through": {"table": "doses", "on": {"dose": "dose"}},
            "columns": {"ok": {"type": "boolean"}},
        },
        "bills": {"person": "who", "columns": {"fee": {"type": "integer", "bounds": [0, 50]}}},
        "wards": {
            "public": True,
            "columns": {
                "ward": {"type": "text"},
                "floor": {"type": "integer"},
                "beds": {"type": "number"},
            },
        },
        "floors": {
            "public": True,
            "columns": {"floor": {"type": "integer"}, "wing": {"type": "text"}},
        },
    },
}


def opened(data=DATA, **changes):
    return table(data, frames=True, **POLICY | changes)


def plain(sql, data=DATA):
    with duckdb.connect() as db:
        for name, columns in data.items():
            db.register(name, pa.table(columns))
        return [tuple(map(_comparable, row)) for row in db.sql(sql).fetchall()]


def _comparable(value):
    if isinstance(value, date):
        return (value.date() if isinstance(value, datetime) else value).isoformat()
    return value if value is None or isinstance(value, str | bool) else float(value)


def assert_as_in_duckdb(sql, data=DATA, asked=None, **options):
    """At an epsilon so large that the noise does not show. Rows are compared in any order, unless
    the outermost query has ORDER BY."""
    rows = (asked or opened(data)).query(sql, **{"epsilon": HUGE} | options).rows
    found = [
        tuple(value for name, value in row.items() if not name.endswith(("_low", "_high")))
        for row in rows
    ]
    expected = plain(sql, data)
    if not is_ordered(sql):
        found, expected = sorted(found, key=_order), sorted(expected, key=_order)
    assert found == [tuple(map(_about, row)) for row in expected]


def is_ordered(sql):
    while (shorter := re.sub(r"\([^()]*\)", "", sql)) != sql:
        sql = shorter
    return "ORDER BY" in sql


def _about(value):
    close = isinstance(value, float)
    return pytest.approx(value, rel=1e-4, abs=1e-3, nan_ok=True) if close else value


def _order(row):
    """Numbers are rounded first, so that noise in one column cannot outrank the next."""
    return [
        (1, 0, "") if v is None else (0, 0, v) if isinstance(v, str) else (0, _rounded(v, n), "")
        for n in (2, 4)
        for v in row
    ]


def _rounded(value, digits):
    return round(value, digits) if math.isfinite(value) else value
