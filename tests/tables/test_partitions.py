"""Bounding in NumPy: its arithmetic against Python's integers, and its answers against SQL's."""

import errno
import math
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generated import crowds
from hypothesis import given, settings
from tables.test_steps import Watched, assert_as_the_reference, cases, extra_rows
from tables_kit import TIERS, in_sql, plan_of, run_of, spent, table, values

from reticent import DataError, QueryError
from reticent._sources import connect
from reticent._sources.connection import stream
from reticent._tables.engines.bounding import PERSON
from reticent._tables.engines.duckdb import arithmetic, partitioning
from reticent._tables.engines.duckdb import keys as partition_keys
from reticent._tables.engines.duckdb.arithmetic import MOST_ROWS, Wide
from reticent._tables.engines.duckdb.memory import MemoryBudget
from reticent._tables.engines.duckdb.people import PartitionedPeople
from reticent._tables.engines.people import SqlPeople
from reticent._tables.measure.auto_limits import candidates
from reticent._tables.plan.frozen import FULL_WEIGHT

LARGEST = MOST_ROWS * 2**30


def of_every_size(most, seed, count=20_000):
    """Up to `most`, which comes first, with as many of each number of bits."""
    rng = np.random.default_rng(seed)
    found = rng.integers(0, most, count, endpoint=True) >> rng.integers(0, most.bit_length(), count)
    return np.concatenate([[most, most - 1, 0, 1], found])


def exactly(wide):
    return list(wide.high.astype(object) * 2**40 + wide.low.astype(object))


def test_roots_are_rounded_up_exactly_on_either_side_of_a_square():
    roots = of_every_size(LARGEST, 1).tolist()
    squares = [min(max(r * r + off, 0), LARGEST**2) for r in roots for off in (-1, 0, 1, r, r + 1)]
    wide = Wide(*np.array([divmod(square, 2**40) for square in squares]).T)
    expected = [math.isqrt(square - 1) + 1 if square else 0 for square in squares]
    assert arithmetic.root_up(wide).tolist() == expected


@pytest.mark.parametrize(
    ("amounts", "copies"),
    [([LARGEST], 1), ([LARGEST // 2 - 1] * 2, 1), ([2**20 - 1] * 4, MOST_ROWS)],
)
def test_squares_do_not_wrap_at_the_most_that_a_partition_can_hold(amounts, copies):
    owners = np.zeros(copies, int)
    found = arithmetic.sum_of_squares(
        [np.full(copies, each) for each in amounts], lambda v: arithmetic.totalled(owners, v, 1)
    )
    assert exactly(found) == [copies * sum(each * each for each in amounts)]
    assert found.exceeds(exactly(found)[0] - 1).all()
    assert not found.exceeds(exactly(found)[0]).any()
    assert not found.exceeds(10**60).any()


@pytest.mark.parametrize("part", [1, 838_860_800, 2**45 + 12_345, LARGEST - 1])
def test_shares_are_rounded_down_exactly(part):
    weights, wholes = of_every_size(FULL_WEIGHT, 2), part + of_every_size(LARGEST - part, 3)
    expected = weights.astype(object) * part // wholes.astype(object)
    assert arithmetic.share_of(weights, part, wholes).tolist() == list(expected)


@pytest.mark.parametrize("most", [2**32 - 1, 2**33, 2**62])
def test_scaling_rounds_toward_zero_exactly(most):
    amounts, factors = of_every_size(most, 4), of_every_size(FULL_WEIGHT, 5)
    expected = amounts.astype(object) * factors.astype(object) // FULL_WEIGHT
    signs = np.resize([1, -1, 1], amounts.size)
    assert arithmetic.scaled(amounts, factors).tolist() == list(expected)
    assert arithmetic.scaled(signs * amounts, factors).tolist() == list(signs * expected)


@pytest.mark.parametrize("most", [2**48 - 1, 2**48, 2**62])
def test_keys_are_sorted_whether_or_not_their_places_fit_beside_them(most):
    keys = of_every_size(most, 6)
    found, order = arithmetic.sorted_with(keys, np.arange(keys.size))
    assert found.tolist() == keys[order].tolist() == sorted(keys.tolist())
    assert sorted(order) == list(range(keys.size))


def crowd(ids=lambda people: people, count=30_000):
    rng = np.random.default_rng(7)
    people = (rng.lognormal(6, 1.2, count)).astype(int)
    tiers = np.array(["strict", "standard", "public", "public", "none"])
    return pa.table(
        {
            "p": ids(people),
            "x": pa.array(rng.normal(50, 60, count), mask=rng.random(count) < 0.1),
            "g": rng.choice(["a", "b", "c"], count),
            "consent": tiers[np.where(rng.random(count) < 0.01, 0, people % 5)],
        }
    )


@pytest.fixture
def cramped(monkeypatch):
    """Many batches and many partitions, on four threads, with most of the rows in a file."""
    start = MemoryBudget.__init__

    def with_little_room(memory, db, queries):
        start(memory, db, queries * 10**4)
        memory.threads, memory.room = 4, 10**9

    monkeypatch.setattr(partitioning, "_BATCH_ROWS", 4096)
    monkeypatch.setattr(partitioning, "_PARTITION_ROWS", 3000)
    monkeypatch.setattr(MemoryBudget, "__init__", with_little_room)


def answers(opened, plan):
    with run_of(opened, plan) as run:
        found = [list(run.people_above(at, candidates(plan, at))) for at in range(3)]
        settled = replace(plan, bounds=tuple(candidates(plan, at)[9] for at in range(3)))
        found += [{name: v.tolist() for name, v in each.items()} for each in run.totals(settled)]
        found += [
            run.clipping_loss(at, cause, most)
            for at in range(2)
            for cause in ("scaling", "clamping")
            for most in (3 * 2**30 + 1, 2**63 - 1)
        ]
        return type(run._people), found


@pytest.mark.usefixtures("cramped")
@pytest.mark.parametrize(
    ("noise", "ids"),
    [
        ("laplace", lambda people: np.strings.add("é", people.astype(str))),
        ("gaussian", lambda people: 2**64 - 1 - people.astype(np.uint64) * 2**32),
        # One batch alone has an id beyond 32 bits, whose low bits are another person's.
        ("gaussian", lambda people: people + (np.arange(people.size) == 20_000) * 2**32),
    ],
)
def test_partitions_on_disk_and_on_several_threads_give_the_answers_of_sql(noise, ids):
    opened = table(crowd(ids), budget=TIERS, limits={})
    sql = "SELECT AVG(x), AVG(x / 2) y, AVG(x - 70) z FROM t WHERE COALESCE(x, 0) < 150 GROUP BY g"
    plan = plan_of(opened, sql, share=0.1, noise=noise, method="affine", check_limits=True)
    assert len(set(plan.weights.values())) > 1
    way, found = answers(opened, plan)
    with in_sql():
        assert answers(opened, plan) == (SqlPeople, found)
    assert way is PartitionedPeople
    assert all(found[6:])


def keyed_crowd():
    rows, rng = crowd(), np.random.default_rng(8)
    columns = {
        "w": np.strings.add("é", (rng.zipf(1.3, len(rows)) % 900).astype(str)),
        "n": rng.choice([0.0, -0.0, math.nan, math.inf, 1.5, 1e300], len(rows)),
        "d": rng.integers(0, 3, len(rows)).astype("datetime64[D]"),
    }
    for name, each in columns.items():
        rows = rows.append_column(name, pa.array(each, mask=rng.random(len(rows)) < 0.2))
    return rows


def keyed_answers(opened, plan, cap):
    with run_of(opened, plan) as run:
        run.admit(PERSON.cast("BIGINT") & 3 > 0)
        keys, weights = run.key_totals(cap)
        settled = run.use_keys(keys.take(np.arange(0, len(keys), 2)))
        found = [keys, weights.tolist()]
        found += [{name: v.tolist() for name, v in each.items()} for each in run.totals(settled)]
        found += [[each.tolist() for each in vars(run.histogram(at)).values()] for at in (1, 2)]
        return type(run._people), found


@pytest.mark.usefixtures("cramped")
@pytest.mark.parametrize(
    ("keys", "cap", "budget"),
    [("w", 3, TIERS), ("n, g, w, d", 10, TIERS), ("d, n", 100, {"epsilon": 1, "delta": 1e-3})],
)
def test_partitions_give_the_private_keys_and_the_histograms_of_sql(monkeypatch, keys, cap, budget):
    monkeypatch.setattr(partition_keys, "_HASHED_AT_ONCE", 2000)
    columns = {"x": {"bounds": [0, 100]}, "g": {"keys": ["a", "b"]}}
    columns |= {"w": {"type": "text"}, "n": {"type": "number"}, "d": {"type": "date"}}
    opened = table(keyed_crowd(), budget=budget, columns=columns)
    sql = f"SELECT AVG(x), MEDIAN(x), MODE(g) FROM t WHERE COALESCE(x, 0) < 150 GROUP BY {keys}"
    plan = plan_of(opened, sql, share=0.1)
    if plan.tiered:
        plan = replace(plan, weights=dict(zip(plan.weights, [0, 12_345, FULL_WEIGHT], strict=True)))
    way, found = keyed_answers(opened, plan, cap)
    with in_sql():
        assert keyed_answers(opened, plan, cap) == (SqlPeople, found)
    assert way is PartitionedPeople
    assert len(found[0]) > 10
    assert all(masses for _, _, masses in found[-2:])


@settings(max_examples=25)
@given(cases(), crowds, extra_rows([1, 2, 3, 8, None]))
def test_in_sql_too_the_reference_gives_exactly_what_each_step_is_given(case, rows, extra):
    with in_sql():
        assert_as_the_reference(Watched(case, rows, extra))


def test_keys_too_many_for_the_memory_are_weighed_in_sql():
    people = np.arange(400_000)
    opened = table({"p": people, "n": people}, columns={"n": {"type": "number"}}, memory_gb=0.25)
    plan = plan_of(opened, "SELECT COUNT(*) FROM t GROUP BY n", epsilon=1, delta=1e-6)
    with run_of(opened, plan) as run:
        keys, weights = run.key_totals(100)
        assert type(run._people) is SqlPeople
    assert np.array_equal(keys[0], people)
    assert set(weights) == {FULL_WEIGHT}


def test_a_databases_collation_joins_no_keys_and_no_people_in_either_way(tmp_path):
    with duckdb.connect(file := tmp_path / "t.duckdb") as db:
        db.execute("CREATE TABLE t (p VARCHAR COLLATE NOCASE, w VARCHAR COLLATE NOCASE)")
        db.execute("INSERT INTO t VALUES ('a1', 'k'), ('A1', 'K'), ('b2', 'k')")
    opened = table(source=str(file), read={"table": "t"}, columns={"w": {"type": "text"}})
    plan = plan_of(opened, "SELECT COUNT(*) FROM t GROUP BY w", epsilon=1, delta=1e-6)
    for way in nullcontext(), in_sql():
        with way, run_of(opened, plan) as run:
            keys, weights = run.key_totals(100)
        assert (keys[0].to_pylist(), list(weights // FULL_WEIGHT)) == (["K", "k"], [1, 2])


def test_groups_that_cannot_fit_the_memory_are_refused_for_free():
    columns = {"x": {"bounds": [0, 100]}, "a": {"keys": range(1000)}, "b": {"keys": range(1000)}}
    opened = table({"p": [1], "x": [1], "a": [1], "b": [1]}, columns=columns, memory_gb=0.3)
    with pytest.raises(QueryError, match=r"1,002,001 groups .* may take 0.3 GB.*raise memory_gb"):
        opened.query("SELECT AVG(x) FROM t GROUP BY a, b", epsilon=1)
    assert spent(opened) == 0
    assert len(opened.query("SELECT AVG(x) FROM t GROUP BY a", epsilon=1).rows) >= 1000


@pytest.mark.usefixtures("cramped")
def test_in_every_partition_exactly_the_people_who_paid_are_counted():
    people = np.arange(20_000)
    opened = table(
        {"p": people, "x": people % 100, "g": ["a"] * people.size},
        budget={"epsilon": 1.5e12, "accounting": "individual"},
    )
    assert values(opened, "SELECT COUNT(*) FROM t WHERE x < 30") == [(6000,)]
    assert values(opened, "SELECT COUNT(*), AVG(x) FROM t WHERE x < 50") == [(4000, 39.5)]


@pytest.mark.parametrize(
    ("rows", "way"), [(MOST_ROWS, PartitionedPeople), (MOST_ROWS + 1, SqlPeople)]
)
def test_a_person_too_large_for_a_partition_is_bounded_in_sql(rows, way):
    opened = table({"p": np.ones(rows, np.int8)}, memory_gb=8)
    plan = plan_of(opened, "SELECT COUNT(*) FROM t", epsilon=1, delta=1e-6, noise="gaussian")
    with run_of(opened, plan) as run:
        (layers,) = run.totals(plan)[0].values()
        assert type(run._people) is way
    assert layers.ravel().tolist() == [0] * 6 + [4 * 2**30 // rows * rows]


STEPS = {
    "public": "SELECT g, COUNT(*) FROM t WHERE x > 0 GROUP BY g",
    "private": "SELECT h, COUNT(*) FROM t GROUP BY h",
    "both": "SELECT g, h, COUNT(*) FROM t WHERE x < 8 GROUP BY g, h",
    "median": "SELECT MEDIAN(x) FROM t",
}


@pytest.mark.parametrize("accounting", ["tiers", "individual"])
@pytest.mark.parametrize(
    "options", [{}, {"max_rows": "auto", "check_limits": True}, {"sample": 0.999999999}]
)
def test_a_batch_is_answered_whichever_of_its_queries_one_person_makes_too_large(
    monkeypatch, accounting, options
):
    monkeypatch.setattr(partitioning, "MOST_ROWS", 100)
    columns = {"x": {"bounds": [0, 100]}, "g": {"keys": ["a"]}, "h": {"type": "text"}}
    budget = {"epsilon": 1e9, "delta": 0.5, "accounting": accounting}
    for heavy in 0, 101:
        people = np.concatenate([np.arange(1, 501), np.zeros(heavy, int)])
        data = {"p": people, "x": 7 + (people == 0), "g": ["a"] * people.size}
        opened = table(data | {"h": data["g"]}, columns=columns, budget=budget)
        parts = opened.query(STEPS, epsilon=1e8, delta=1e-3, **options).parts
        assert parts["both"].rows[0]["count"] == pytest.approx(500, abs=0.5)
        assert 499.5 < parts["private"].rows[0]["count"] < 602


@pytest.mark.parametrize("way", [PartitionedPeople, SqlPeople])
@pytest.mark.parametrize(
    "step",
    [
        "members",
        "admit",
        "key_totals",
        "use_keys",
        "histogram",
        "people_above",
        "totals",
        "clipping_loss",
    ],
)
def test_a_fault_in_either_way_shows_before_the_charge(monkeypatch, way, step):
    def broken(*_):
        raise duckdb.BinderException

    budget = {"epsilon": 1, "delta": 1e-3, "accounting": "individual"}
    opened = table(budget=budget, limits={}, columns={"x": {"bounds": [0, 100]}})
    monkeypatch.setattr(way, step, broken)
    with pytest.raises(DataError):
        opened.query("SELECT SUM(x), MEDIAN(x) FROM t GROUP BY x", share=0.5, check_limits=True)
    assert opened.history() == []


@pytest.mark.own_databases
def test_rows_beyond_the_memory_go_to_a_nameless_file_in_the_private_folder(tmp_path, monkeypatch):
    files, make = [], tempfile.TemporaryFile

    def noted(dir):
        files.append(make(dir=dir))
        assert (Path(dir).parent, Path(dir).stat().st_mode & 0o777) == (tmp_path, 0o700)
        assert not list(Path(dir).iterdir())
        return files[-1]

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", noted)
    people = np.arange(3_000_000)
    opened = table({"p": people, "x": people % 100}, memory_gb=0.25, limits={})
    assert values(opened, "SELECT SUM(x) FROM t") == [(49.5 * people.size,)]
    assert [file.closed for file in files] == [True, True]  # the rows, and the people's norms
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("cramped")
def test_a_full_disk_is_a_clear_error(monkeypatch):
    def full(dir):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(DataError, match=r"disk space ran out.*was charged and has no answer"):
        table(crowd()).query("SELECT SUM(x) FROM t", epsilon=1)


def test_a_query_is_answered_on_a_thread_that_outlives_the_main_one():
    script = """
import threading, numpy, pyarrow, reticent
policy = {"name": "t", "person": "p", "ledger": ":memory:", "budget": {"epsilon": 1e9}}
table = reticent.open(policy, data=pyarrow.table({"p": numpy.arange(400_000)}))
ask = lambda: table.query("SELECT COUNT(*) FROM t", epsilon=1e6, max_rows=1).rows[0]["count"]
ask()
threading.Thread(target=lambda: (threading.main_thread().join(), print(round(ask())))).start()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.stdout == "400000\n", ended.stderr


def test_a_failure_in_the_middle_of_a_stream_quotes_no_row():
    sql = "SELECT CASE WHEN range = 3000000 THEN error('Ada') END FROM range(4000000)"
    read = []
    with pytest.raises(DataError, match="could not be read") as raised, connect() as db:
        read.extend(map(len, stream(db, sql, 1000)))
    assert sum(read) > 0
    assert "Ada" not in str(raised.value)
    assert raised.value.__suppress_context__


def test_a_file_damaged_near_its_end_costs_nothing_and_gives_no_partial_total(tmp_path):
    people, file = np.arange(1_000_000), tmp_path / "t.parquet"
    pq.write_table(pa.table({"p": people, "x": people / 7}), file, row_group_size=100_000)
    with file.open("r+b") as stream:
        stream.seek(pq.read_metadata(file).row_group(9).column(1).data_page_offset)
        stream.write(b"\xff" * 100)
    opened = table(source=str(file))
    with pytest.raises(DataError, match="could not be read"):
        opened.query("SELECT SUM(x) FROM t", epsilon=1)
    assert spent(opened) == 0
