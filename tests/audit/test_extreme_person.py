"""Whole releases replayed with one extreme person, on either side of what a partition can hold."""

import math

import numpy as np
import pyarrow as pa
import pytest

from reticent._audit.checks import table_people as people
from reticent._audit.checks.table_taps import TAPS
from reticent._audit.checks.tables import Case
from reticent._audit.replay import Replay
from reticent._tables.engines.duckdb.arithmetic import MOST_ROWS
from reticent._tables.engines.duckdb.partitioning import TooManyRows


@pytest.mark.usefixtures("seeded")
@pytest.mark.parametrize("rows", [1_000_000, MOST_ROWS + 100])
@pytest.mark.parametrize(
    ("key", "options", "budget"),
    [
        ("g", {"noise": "laplace"}, {}),
        ("g", {"noise": "laplace"}, {"accounting": "individual", "epsilon": 1, "delta": 0}),
        ("h", {"delta": 0.05}, {}),  # private keys, most theirs alone
    ],
)
def test_only_the_noisy_numbers_move_and_within_the_charge(monkeypatch, rows, key, options, budget):
    sql = f"SELECT {key}, COUNT(*), AVG(x), COUNT(DISTINCT p) FROM t GROUP BY {key}"
    every_step = {"epsilon": 1, "max_rows": "auto", "check_limits": True}
    case, crowd, at = (
        Case(sql, every_step | options, budget=budget),
        people.crowd(),
        np.arange(rows),
    )
    wild = np.resize([math.nan, math.inf, 150, -1e308, 50], rows)
    # Group 1 is common as a private key too, so most of their rows outlast the choice of keys.
    extreme = people.rows(0, at % people.GROUPS, wild, 0, "public", h=np.where(at < 50, at, 1))
    replay = Replay(case.published, crowd, TAPS)
    (claim,) = replay.published[0].values()
    refusals = []
    monkeypatch.setattr(TooManyRows, "__init__", lambda refusal: refusals.append(refusal))
    found = replay.finding(key, claim, {"an extreme person": pa.concat_tables([extreme, crowd])})
    assert found.problem is None
    assert 0 < found.replayed <= 1
    assert refusals or rows <= MOST_ROWS  # with little memory, fewer rows are refused too
