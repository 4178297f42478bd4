"""The engine against the plain-Python reference, and against one more person."""

import tempfile
from datetime import date
from fractions import Fraction

import duckdb
import mpmath
import numpy as np
import pyarrow as pa
import pytest
import reference
from generated import (
    BOUNDS,
    SCHEMA,
    aggregates,
    conditions,
    crowds,
    groupings,
    joined,
    person_rows,
    terms,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from tables_kit import TIERS, in_sql, plan_of, table, totals_of, values

from reticent import QueryError, _sources
from reticent._tables.engines.people import by_group
from reticent._tables.measure import steps


@st.composite
def settings_and_query(draw):
    policy = {
        "limits": {"max_rows": draw(st.sampled_from([1, 3, 7])), "max_rows_per_group": 1},
        "columns": {
            "x": {"bounds": draw(st.sampled_from(BOUNDS))},
            "y": {"bounds": (-3, 4)},
            "g": {"keys": ["a", "b", "c"]},
            "k": {"keys": [1, 2, 3]},
            "d": {"type": "date"},
        },
        "budget": draw(st.sampled_from([TIERS, TIERS, {"epsilon": 3, "delta": 1e-3}])),
    }
    options = {"share": "0.3", "noise": draw(st.sampled_from(["laplace", "gaussian"]))}
    if draw(st.booleans()):
        chosen = draw(st.lists(aggregates, min_size=1, max_size=4))
    else:
        chosen = draw(st.lists(joined("AVG({})", st.just("x") | terms), min_size=1, max_size=2))
        options["method"] = draw(st.sampled_from(["affine", "affine", "threshold"]))
    if draw(st.integers(0, 4)) == 4:
        policy["one_row_per_person"] = True
    elif draw(st.booleans()):
        options["max_rows_per_group"] = min(2, policy["limits"]["max_rows"])
    items = ", ".join(f"{item} AS a{at}" for at, item in enumerate(chosen))
    return policy, f"SELECT {items} FROM t WHERE {draw(conditions)} {draw(groupings)}", options


def opened(rows, policy):
    return table(pa.Table.from_pylist(rows, SCHEMA), **policy)


def totals_both_ways(opened, plan):
    in_partitions = totals_of(opened, plan)
    with in_sql():
        assert plan.single_rows or totals_of(opened, plan) == in_partitions
    return in_partitions


def planned(policy, sql, options):
    try:
        return plan_of(opened([], policy), sql, **options)
    except QueryError as refusal:
        assume("bounds" not in str(refusal) and "'p' is not declared" not in str(refusal))
        raise


@settings(max_examples=150)
@given(settings_and_query(), crowds, st.randoms(use_true_random=False))
def test_the_reference_gives_exactly_the_engines_totals(case, rows, random):
    plan = planned(*case)
    expected = reference.totals(plan, rows)
    shuffled = [
        rows[at] for at in np.random.default_rng(random.getrandbits(16)).permutation(len(rows))
    ]
    assert totals_both_ways(opened(shuffled, case[0]), plan) == expected


def assert_within_charge(plan, before, after, paid):
    """The loss from this shift under the plan's noise, worked out apart from the planner."""
    shifts = [
        [new - old for name in was for old, new in zip(was[name], now[name], strict=True)]
        for was, now in zip(before, after, strict=True)
    ]
    pairs = list(zip(shifts, plan.scales, strict=True))
    if paid is None or not (paid.epsilon or paid.delta):
        assert before == after
    elif plan.noise.name == "laplace":
        assert sum(sum(map(abs, shift)) / scale for shift, scale in pairs) <= paid.epsilon
    elif square := sum(
        Fraction(sum(s * s for s in shift)) / (scale**2 - 9) for shift, scale in pairs
    ):
        with mpmath.workdps(60):
            mu, epsilon = mpmath.sqrt(mpmath.mpmathify(square)), mpmath.mpmathify(paid.epsilon)
            lower = mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)
            assert mpmath.ncdf(mu / 2 - epsilon / mu) - lower <= mpmath.mpmathify(paid.delta)


@settings(max_examples=150)
@given(settings_and_query(), person_rows(1), person_rows(99))
def test_one_more_person_moves_the_totals_by_no_more_than_their_tier_pays(case, rows, added):
    plan, policy = planned(*case), case[0]
    added = added[:1] if policy.get("one_row_per_person") else added
    tier = "everyone"
    if plan.tiered:
        tier = reference.tier_of([row["consent"] for row in added], plan.policy.budget.limits)
    before, after = (totals_of(opened(each, policy), plan) for each in (rows, rows + added))
    assert_within_charge(plan, before, after, plan.paid.get(tier))


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
@pytest.mark.parametrize("groups", [1, 1000])
@pytest.mark.parametrize("items", ["SUM(x)", "COUNT(*), AVG(x), COUNT(DISTINCT p)"])
def test_one_person_with_a_million_rows(noise, groups, items):
    count = 1_000_000
    data = {
        "p": np.ones(count, dtype=int),
        "x": np.full(count, -1e9),
        "k": np.arange(count) % groups,
    }
    columns = {"x": {"bounds": [-4, 3]}, "k": {"keys": range(1000)}}
    heavy = table(data, columns=columns)
    plan = plan_of(heavy, f"SELECT {items} FROM t GROUP BY k", epsilon=1, delta=1e-6, noise=noise)
    after = totals_both_ways(heavy, plan)
    before = [{name: [0] * len(each) for name, each in measure.items()} for measure in after]
    assert_within_charge(plan, before, after, plan.paid["everyone"])
    # Scaled just enough, and not erased.
    scaled = [np.reshape(each, (-1, 1001)).sum(axis=0).tolist() for each in after[0].values()]
    norm = sum(abs(v) ** plan.noise.power for column in scaled for v in column)
    assert 0.99 * plan.bounds[0] < norm <= plan.bounds[0]


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
def test_a_person_at_the_limits_counts_in_full(noise):
    data = {"p": [1] * 7, "g": list("aaabbbc"), "x": [100] * 7}
    columns = {"x": {"bounds": [0, 100]}, "g": {"keys": list("abc")}}
    full = table(data, columns=columns, limits={"max_rows": 7, "max_rows_per_group": 3})
    plan = plan_of(full, "SELECT SUM(x) FROM t GROUP BY g", epsilon=1, delta=1e-6, noise=noise)
    unit = plan.measures[0].unit
    assert totals_both_ways(full, plan) == [{"sum": [3 * unit, 3 * unit, unit] + [0] * 25}]
    assert plan.bounds == (7 * unit if noise == "laplace" else (2 * 3**2 + 1) * unit**2,)


def test_limits_apply_to_the_groups_that_an_expression_makes():
    data = {"p": [1] * 4, "g": list("aabb"), "x": [1, 60, 1, 60]}
    options = {"max_rows_per_group": 1, "noise": "gaussian", "delta": 1e-6, "epsilon": 1e16}
    merged = "SELECT SUM(1) FROM t GROUP BY CASE WHEN g IN ('a', 'b') THEN 'both' END"
    assert values(table(data), merged, **options) == [(2,)]  # L2 norm 4 is cut to 2
    assert values(table(data), "SELECT SUM(1) FROM t GROUP BY g, x > 50", **options) == [(1,)] * 4


@pytest.mark.own_databases
def test_row_order_and_thread_count_change_nothing(monkeypatch):
    rng = np.random.default_rng(1)
    count = 400_000
    data = pa.table(
        {
            "p": rng.integers(0, 30_000, count),
            "x": rng.normal(50, 40, count),
            "g": rng.choice(["a", "b"], count),
        }
    )
    sql = "SELECT SUM(x), AVG(x * 0.1), COUNT(*) FROM t GROUP BY g"
    plan = plan_of(table(data), sql, epsilon=1, delta=1e-6, noise="gaussian")
    connect, found = duckdb.connect, []
    for threads in 1, 8:
        monkeypatch.setattr(
            duckdb, "connect", lambda config, n=threads: connect(config=config | {"threads": n})
        )
        batches = data.take(rng.permutation(count)).to_batches(10_000)
        found.append(totals_both_ways(table(pa.Table.from_batches(batches)), plan))
        with _sources.connect() as db:
            assert db.sql("SELECT current_setting('threads')").fetchall() == [(threads,)]
    assert found[0] == found[1]


@pytest.mark.own_databases
def test_what_outgrows_the_memory_spills_to_a_private_folder_that_goes(tmp_path, monkeypatch):
    people, seen, add_noise = np.arange(1_500_000), [], steps.add_noise
    data = pa.table({"p": people, "x": people % 100, "g": np.array(["a", "b"])[people % 2]})

    def looking(*given):
        seen.extend((file.parent.stat().st_mode & 0o777) for file in tmp_path.glob("*/*"))
        return add_noise(*given)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(steps, "add_noise", looking)
    with in_sql():
        found = values(table(data, memory_gb=0.25, limits={}), "SELECT g, SUM(x) FROM t GROUP BY g")
    assert found == [("a", 49 * 750_000), ("b", 50 * 750_000)]
    assert set(seen) == {0o700}
    assert not list(tmp_path.iterdir())


def test_totals_neither_wrap_nor_lose_small_values():
    many = table(
        {"x": [19_723] * 108_883}, one_row_per_person=True, columns={"x": {"bounds": [0, 20_000]}}
    )
    assert values(many, "SELECT SUM(x) FROM t") == [(108_883 * 19_723,)]
    for order in [2**53, 1, -(2**53)], [1, 2**53, -(2**53)], [2**53, -(2**53), 1]:
        signed = table(
            {"x": order}, one_row_per_person=True, columns={"x": {"bounds": [-1e6, 1e6]}}
        )
        assert values(signed, "SELECT SUM(x) FROM t") == [(1,)]


def test_totals_beyond_64_bits_are_exact():
    sums = duckdb.sql(f"SELECT unnest([{2**70 + 1}, -5])::HUGEINT AS s").to_arrow_table()["s"]
    assert by_group(sums, np.array([2, 0]), 3).tolist() == [-5, 0, 2**70 + 1]


def test_extreme_dates_are_values():
    data = {"p": [1, 2], "d": [date.min, date.max]}
    assert values(table(data, columns={"d": {"type": "date"}}), "SELECT COUNT(YEAR(d)) FROM t") == [
        (2,)
    ]


@pytest.mark.parametrize("budget", [TIERS, {"epsilon": 3, "delta": 1e-3}])
@pytest.mark.parametrize("items", ["COUNT(*), VARIANCE(x)", "SUM(x - 50), COUNT(x)", "AVG(x)"])
def test_people_on_either_side_of_an_l2_bound_give_the_references_totals(budget, items):
    rng = np.random.default_rng(2)
    rows = [
        {"p": p, "consent": ["strict", "public", "public"][p % 3], "k": float(k), "x": x}
        for p in range(300)
        for k in rng.choice(rng.choice([0, 1, 2, 3, 64, 65, 66, 999], 6), rng.integers(1, 9))
        for x in [rng.choice([None, 0, 100, 100, 37.5])]
    ]
    columns = {"x": {"bounds": [0, 100]}, "k": {"keys": range(100)}}
    limits = {"max_rows": 5, "max_rows_per_group": 3}
    crowd = table(pa.Table.from_pylist(rows), budget=budget, columns=columns, limits=limits)
    plan = plan_of(crowd, f"SELECT {items} FROM t GROUP BY k", share=0.1, noise="gaussian")
    assert totals_both_ways(crowd, plan) == reference.totals(plan, rows)
