"""Whole releases replayed with one extreme person, on either side of what a partition can hold."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from service_kit import Direct, add

from reticent._audit.checks import synth
from reticent._audit.checks import table_people as people
from reticent._audit.checks.table_taps import TAPS
from reticent._audit.checks.tables import Case
from reticent._audit.findings import claimed
from reticent._audit.replay import Replay
from reticent._server.answers import Answers
from reticent._server.limits import Limits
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


def replayed(published):
    """A million rows, in every group, with NaN and a key that is theirs alone."""
    crowd, at = people.crowd(), np.arange(1_000_000)
    wild = np.resize([math.nan, math.inf, 150, -1e308, 50], at.size)
    extreme = people.rows(0, at % (people.GROUPS + 1), wild, 0, "public", h=np.where(at, 1, 77))
    replay = Replay(published, crowd, TAPS)
    (claim,) = replay.published[0].values()
    found = replay.finding("", claim, {"an extreme person": pa.concat_tables([extreme, crowd])})
    assert found.problem is None
    return found.replayed / found.epsilon


@pytest.mark.usefixtures("seeded")
def test_a_synthetic_table_moves_only_by_its_noisy_marginals():
    assert 0 < replayed(Case(synth._stored, {"epsilon": 8, "delta": 0.1}).published) <= 1


@pytest.mark.usefixtures("seeded")
def test_an_analyst_sees_only_the_noisy_numbers_move(tmp_path):
    def published(rows):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        pq.write_table(rows, folder / "t.parquet")
        (policy := folder / "t.toml").write_text(
            'source = "t.parquet"\nperson = "p"\nbudget = { epsilon = 2, delta = 0.1 }\n'
            'columns = { h.type = "integer", x.bounds = [0, 100] }\n'
        )
        token = add(policy, "ann", 2, 0.1)
        service = Direct(policy, Limits(most_rows=2_000_000, longest_wait=1000))
        sql = "SELECT h, COUNT(*), AVG(x) FROM t GROUP BY h"
        answer = service.query(token, sql, epsilon=1, delta=0.05, id="one")
        seen = answer, service.get(token, Answers.budget), service.get(token, Answers.schema)
        return {"everyone": claimed(answer["receipt"]["paid"]["everyone"])}, repr(seen)

    assert 0 < replayed(published) <= 1
