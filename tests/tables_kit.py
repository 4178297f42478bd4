"""Small ways to make a table and look inside a query."""

import math
from contextlib import contextmanager
from fractions import Fraction
from unittest.mock import patch

import pyarrow as pa

import reticent as rt
from reticent._tables.engines.duckdb import partitioning
from reticent._tables.engines.duckdb.runs import read
from reticent._tables.engines.inputs import wanted_columns
from reticent._tables.plan.planning import make_plans
from reticent._tables.plan.request import read_request
from reticent._tables.sql.parse import parse

HUGE = 1e12
"""An epsilon at which the noise is far below the precision that a test looks at."""

TIERS = {
    "column": "consent",
    "delta": 1e-3,
    "tiers": {
        "strict": {"epsilon": 1, "people": 700},
        "standard": {"epsilon": 10, "people": 280},
        "public": {"epsilon": math.inf, "people": 20},
    },
}


def policy(**changes):
    settings = {
        "name": "t",
        "person": "p",
        "ledger": ":memory:",
        "budget": {"epsilon": 1e30, "delta": 0.5},
        "limits": {"max_rows": 4},
        "columns": {"x": {"bounds": [0, 100]}, "g": {"keys": ["a", "b"]}},
    } | changes
    if settings.get("one_row_per_person"):
        del settings["person"], settings["limits"]
    return settings


def table(data=None, frames=False, **changes):
    """`data` is a frame, or a dict of columns; with `frames`, a dict of those by table."""
    if frames:
        return rt.open(
            policy(**changes), data={name: pa.table(each) for name, each in data.items()}
        )
    if data is None and "source" not in changes:
        data = {"p": [1], "x": [1], "g": ["a"], "consent": ["strict"]}
    return rt.open(policy(**changes), data=pa.table(data) if isinstance(data, dict) else data)


def values(opened, sql, **options):
    """The result's rows as tuples, with negligible noise and without the intervals."""
    return [
        tuple(
            round(value, 4) if isinstance(value, float) else value
            for name, value in row.items()
            if not name.endswith(("_low", "_high"))
        )
        for row in opened.query(sql, **{"epsilon": HUGE} | options).rows
    ]


def plan_of(opened, sql, **options):
    request, _ = read_request(options)
    known = opened._runner.known_policy()
    query = parse(sql, known, opened._runner.published).query
    return make_plans(known, [(query, Fraction(1))], request, opened._ledger.accounts())[0]


@contextmanager
def run_of(opened, plan, secret=""):
    sources = {name: opened._runner.source(name) for name in wanted_columns([plan])}
    with read([plan], sources) as start:
        yield start(None, secret)[0]


def in_sql():
    """Within this, every table is too large for partitions, so DuckDB bounds people in SQL."""
    return patch.object(partitioning, "MOST_ROWS", -1)


def totals_of(opened, plan):
    """The engine's totals before noise, as plain integers: every group of each layer in turn."""
    with run_of(opened, plan) as run:
        return [
            {name: [int(value) for value in column.ravel()] for name, column in measure.items()}
            for measure in run.totals(plan)
        ]


def spent(opened, tier="everyone"):
    return opened.budget()[tier]["spent"]["epsilon"]
