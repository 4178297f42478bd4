"""Generated queries over the whole language: DuckDB's answer, and a bound on what one person adds.

Set FUZZ_SCALE=20 for twenty times as many.
"""

import itertools
import math
import os
from fractions import Fraction

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import random_relations
from clinic import POLICY, WARDS, assert_as_in_duckdb, opened, plain, simulated
from relational_queries import EVERY_NODE
from tables.test_totals import assert_within_charge
from tables_kit import TIERS, spent, totals_of

import reticent as rt
from reticent._tables.plan.planning import make_plans
from reticent._tables.plan.request import read_request
from reticent._tables.sql.parse import parse

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
SMALL = simulated(people=14)


@pytest.mark.parametrize("batch", range(3 * SCALE))
def test_the_answer_is_duckdbs_or_a_free_refusal(batch):
    asked, answered = opened(SMALL), 0
    for sql in map(random_relations.query, range(20 * batch, 20 * batch + 20)):
        try:
            plain(sql, SMALL)
        except duckdb.Error:
            continue
        before = spent(asked)
        try:
            assert_as_in_duckdb(sql, SMALL, asked, epsilon=1e17, max_rows=10**5)
            answered += 1
        except rt.QueryError:
            assert spent(asked) == before, sql
        except Exception as error:
            error.add_note(sql)
            raise
    assert answered >= 10


def awkward(people, visits, seed):
    """Each person has up to so many visits, with values that tie or are out of all bounds. Ids are
    text, which the engine reads as integers unless someone's is not one."""
    rng = np.random.default_rng(seed)

    def drawn(options, count, kind=None):
        return pa.array([options[at] for at in rng.integers(len(options), size=count)], kind)

    numbers = [0.0, -0.0, 0.1, 0.1, 7.3, 99.9, -5.0, 1e308, math.inf, -math.inf, math.nan, None]
    own = [who for who in people for _ in range(rng.integers((visits + 1) // 2, visits + 1))]
    size, days = len(own), [np.datetime64(each).item() for each in ("2024-05-05", "1999-01-01")]
    keys = [f"{who}0{at}" for at, who in enumerate(own)]
    doses = [float(1000 * seed + at) for at in range(2 * size)]
    tiers = dict(zip(people, itertools.cycle(["standard", "strict", "public"]), strict=False))
    return {
        "t": {
            "p": own,
            "visit": keys,
            "consent": [tiers[who] for who in own],
            "ward": drawn([*WARDS, "south", None], size, pa.string()),
            "day": drawn([*days, days[0], None], size, pa.date32()),
            "x": drawn(numbers, size, pa.float64()),
            "n": drawn([-3, 0, 1, 1, 2, 4, 2**40, None], size, pa.int64()),
        },
        "doses": {
            "dose": doses,
            "of": drawn(keys, 2 * size),
            "mg": drawn(numbers, 2 * size, pa.float64()),
        },
        "checks": {
            "dose": drawn(doses, 2 * size),
            "ok": drawn([True, False, None], 2 * size, pa.bool_()),
        },
        "bills": {"who": drawn(own, size), "fee": drawn([0, 7, 50, -9, None], size, pa.int64())},
    }


def sources(*parts):
    """The rows together, in an order of their own."""
    tables = {name: pa.concat_tables(pa.table(each[name]) for each in parts) for name in parts[0]}
    rng = np.random.default_rng(len(parts))
    shuffled = {name: rows.take(rng.permutation(len(rows))) for name, rows in tables.items()}
    return shuffled | {name: SMALL[name] for name in random_relations.PUBLIC}


def neighbours(kind):
    """A crowd, one more person alone, and both."""
    crowd, changes = awkward([str(at) for at in range(1, 13)], 5, 1), {"limits": {"max_rows": 3}}
    newcomer = awkward(["new"], 12, 2)
    if kind == "tiers":
        changes["budget"] = TIERS
    if kind == "one row each":
        public = {name: POLICY["tables"][name] for name in random_relations.PUBLIC}
        changes = {"one_row_per_person": True, "tables": public}
        row = {name: each[:1] for name, each in newcomer["t"].items()}
        crowd, newcomer = {"t": crowd["t"]}, {"t": row | {"ward": ["east"], "x": [1e308], "n": [1]}}
    return [opened(sources(*each), **changes) for each in ([crowd], [newcomer], [crowd, newcomer])]


def plans_of(asked, sql, **options):
    known, accounts = asked._runner.known_policy(), asked._ledger.accounts()
    queries = parse(sql, known, asked._runner.published).measurements
    request, _ = read_request(options)
    return [make_plans(known, [(each, Fraction(1))], request, accounts)[0] for each in queries[:2]]


@pytest.mark.parametrize("batch", range(SCALE))
@pytest.mark.parametrize(
    ("kind", "count", "options", "tier"),
    [
        ("plain", 15, {"epsilon": 1}, "everyone"),
        ("tiers", 10, {"share": "0.3", "noise": "gaussian"}, "standard"),
        ("one row each", 10, {"epsilon": 1, "max_rows": 1}, "everyone"),
    ],
    ids=["plain", "tiers", "one-row-each"],
)
def test_one_more_person_adds_what_they_give_alone_and_no_more_than_is_paid_for(
    kind, count, options, tier, batch
):
    tables, moved = neighbours(kind), 0
    seeds = (f"{kind} {at}" for at in range(batch * count, (batch + 1) * count))
    queries = [random_relations.query(s, ties=True, ids=kind != "one row each") for s in seeds]
    for sql in [*queries, *(EVERY_NODE.values() if kind == "plain" else ())]:
        try:
            plans = plans_of(tables[0], sql, **options)
        except rt.QueryError:
            continue
        for plan in (each for each in plans if not each.query.private_groups):
            before, alone, after = (totals_of(each, plan) for each in tables)
            for was, own, now in zip(before, alone, after, strict=True):
                assert all(np.array_equal(np.add(was[n], own[n]), now[n]) for n in now), sql
            assert_within_charge(plan, before, after, plan.paid[tier])
            moved += before != after
    assert moved >= count // 5
