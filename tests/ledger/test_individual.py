"""A balance for every person."""

import json
import math
import random
import shutil
import stat
import uuid
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from ledger_kit import forget
from processes import Program
from tables_kit import HUGE, table, values

import reticent as rt
from reticent._tables.measure import steps
from reticent._tables.measure.steps import add_noise

COUNT = "SELECT COUNT(*) FROM t"
ONE = {"epsilon": 1, "accounting": "individual"}


def paid_by(opened, person):
    return opened.balance(person)["spent"]["epsilon"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.ledger"


@pytest.mark.usefixtures("seeded")
def test_twelve_months_of_disjoint_people_are_each_answered_at_the_whole_budget(path):
    """Noise of scale 1 passes 25 with probability 1e-11."""
    people = np.arange(12_000)
    data = {"p": people, "x": people % 12 + 1}
    opened = table(data, budget=ONE, ledger=path, limits={"max_rows": 1})
    months = [opened.query(f"{COUNT} WHERE x = {month}", epsilon=1) for month in range(1, 13)]
    again = opened.query(f"{COUNT} WHERE x = 3", epsilon=1)
    assert all(abs(month.rows[0]["count"] - 1000) < 25 for month in months)
    assert abs(again.rows[0]["count"]) < 25
    assert all(month.receipt == again.receipt for month in months[1:])
    assert again.receipt["remaining"] is opened.budget()["everyone"]["remaining"] is None
    assert ["may be missing" in str(r.receipt["notes"]) for r in (months[0], again)] == [
        False,
        True,
    ]
    with pytest.raises(rt.BudgetExceeded):
        opened.query(COUNT, epsilon=1.01)


def test_the_ledger_is_the_same_whoever_is_exhausted(tmp_path):
    seen = []
    for at, x in enumerate([[1, 1], [1, 2], [3, 3]]):
        opened = table({"p": [1, 2], "x": x}, budget=ONE, ledger=tmp_path / str(at))
        receipts = [
            opened.query(f"{COUNT} WHERE x <= {k}", epsilon=1, id=str(k)).receipt for k in (1, 2)
        ]
        entries = [(e.id, e.kind, e.request | {"key": 0}, e.paid) for e in opened._ledger.history()]
        seen.append((receipts, entries, opened.budget()))
    assert seen[0] == seen[1] == seen[2]


def test_balances_are_exact():
    opened = table(budget=ONE | {"epsilon": 0.3})
    for epsilon in 0.1, 0.1, 0.1, 1e-25:
        opened.query(COUNT, epsilon=epsilon)
    assert opened.balance(1) == {
        "private": True,
        "tier": "everyone",
        "limit": {"epsilon": 0.3, "delta": 0},
        "spent": {"epsilon": 0.3, "delta": 0},
        "remaining": {"epsilon": 0, "delta": 0},
    }


@pytest.mark.parametrize("seed", range(6))
def test_nobody_pays_past_their_budget_through_joins_departures_and_changes(
    path, monkeypatch, seed
):
    """Each person is a group of their own, so the exact totals show who was counted."""
    rng, runs = random.Random(seed), []
    monkeypatch.setattr(steps, "add_noise", lambda *run: runs.append(run) or add_noise(*run))
    limits, delta = {"a": Fraction(1), "b": Fraction(3), "c": math.inf}, Fraction("1e-5")
    consent, lost = {}, defaultdict(lambda: np.array([Fraction(0)] * 2))
    for _ in range(25):
        for person in rng.sample(range(12), 4):
            consent[person] = rng.choice(["a", "a", "b", "b", "c", "withdrawn", None])
        if rng.random() < 0.15:
            limits["b"] = Fraction(rng.choice([2, 3, 5]))
        rows = [
            {
                "p": rng.choice(["{}", " {}", "{}.0", "00{}"]).format(p),
                "k": p,
                "x": rng.randrange(100),
                "consent": tier,
            }
            for p, tier in consent.items()
            for _ in range(rng.randint(1, 3) * (tier is not None))
        ]
        tiers = {name: {"epsilon": limit, "people": 50} for name, limit in limits.items()}
        opened = table(
            pa.Table.from_pylist(rows),
            ledger=path,
            budget={
                "column": "consent",
                "delta": delta,
                "accounting": "individual",
                "tiers": tiers,
            },
            columns={"x": {"bounds": [0, 100]}, "k": {"keys": range(12)}},
        )
        opened.amend()
        below = rng.randrange(120)
        opened.query(
            f"SELECT AVG(x) FROM t WHERE x < {below} GROUP BY k",
            share=rng.choice([0.1, 0.25, 0.5]),
            method=rng.choice(["uniform", "threshold", "affine"]),
            noise=rng.choice(["laplace", "gaussian"]),
        )
        plan, (totals,) = runs[-1]
        counted = set(np.flatnonzero(totals["above"] + totals["below"]))
        expected = set()
        for person in {row["k"] for row in rows if row["x"] < below}:
            if plan.weights.get(tier := consent[person]):
                after = lost[person] + [plan.paid[tier].epsilon, plan.paid[tier].delta]
                if tier == "c" or (after <= [limits[tier], delta]).all():
                    expected.add(person)
                    lost[person] = after
        assert counted == expected
    for person in range(12):
        assert list(opened.balance(person)["spent"].values()) == list(map(float, lost[person]))


def test_joining_leaving_returning_and_lowering(path):
    tiers = {"low": {"epsilon": HUGE}, "high": {"epsilon": 3 * HUGE}}
    budget = {"column": "consent", "accounting": "individual", "tiers": tiers}

    def count(**consent):
        data = {"p": list(consent), "consent": list(consent.values())}
        return values(table(data, budget=budget, ledger=path), COUNT)[0][0]

    assert count(leaver="low", lowerer="high") == 2
    assert count(joiner="low", lowerer="high") == 2
    assert count(leaver="low") == 0
    assert count(lowerer="low") == 0
    assert count(lowerer="high") == 1
    gone = table(budget=budget, ledger=path).balance("leaver")
    assert (gone["tier"], gone["spent"]["epsilon"], gone["remaining"]) == (None, HUGE, None)


def test_an_id_is_the_same_person_in_any_stored_type(path):
    for ids in [7], [7.0], ["007 "]:
        opened = table({"p": ids}, budget=ONE, ledger=path)
        opened.query(COUNT, epsilon=0.25)
    for ids in ["Jos\u00e9"], ["Jose\u0301"]:
        table({"p": ids}, budget=ONE, ledger=path).query(COUNT, epsilon=0.25)
    assert (paid_by(opened, 7), paid_by(opened, "Jos\u00e9"), paid_by(opened, "' OR 1=1")) == (
        0.75,
        0.5,
        0,
    )


def test_sizes_and_the_bias_check_debit_too():
    tiers = {"strict": {"epsilon": 1}, "standard": {"epsilon": 2}}
    opened = table(budget={"column": "consent", "accounting": "individual", "tiers": tiers})
    opened.sizes(share=0.25)
    opened.bias("x", share=0.5)
    assert paid_by(opened, 1) == 0.75


def test_the_files_are_private_and_hold_no_id(path):
    for ledger in path, path.with_name("other"):
        table({"p": ["someone-in-particular"]}, budget=ONE, ledger=ledger).query(COUNT, epsilon=1)
    assert all(b"in-particular" not in file.read_bytes() for file in path.parent.iterdir())
    for suffix in ".balances", ".key":
        assert stat.S_IMODE(path.with_name(path.name + suffix).stat().st_mode) == 0o600
    spendings = [
        table(budget=ONE, ledger=each)._balances.read() for each in (path, path.with_name("other"))
    ]
    assert spendings[0].table["id"] != spendings[1].table["id"]
    assert spendings[0].key.encode() not in path.read_bytes()


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-45] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("suffix", [".balances", ".key"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(b"[]\n"),
        lambda file: file.write_bytes(file.read_bytes()[:-1]),
        lambda file: file.write_bytes(file.read_bytes().replace(b'"format": 1', b'"format": 2')),
        lambda file: shutil.copy(file.with_name("other" + file.suffix), file),
        flip_a_bit,
    ],
)
def test_a_missing_or_damaged_file_is_refused_before_any_charge(path, suffix, damage):
    for ledger in path, path.with_name("other"):
        table(budget=ONE, ledger=ledger).query(COUNT, epsilon=0.5)
    damage(path.with_name(path.name + suffix))
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(rt.PolicyError, match=r"Restore|Upgrade"):
        table(budget=ONE, ledger=path).query(COUNT, epsilon=0.5)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_old_balances_and_a_lost_ledger_are_refused(path, state_folder):
    opened, file = table(budget=ONE, ledger=path), path.with_name("t.ledger.balances")
    opened.query(COUNT, epsilon=0.1)
    old = file.read_bytes()
    opened.query(COUNT, epsilon=0.1)
    file.write_bytes(old)
    with pytest.raises(rt.PolicyError, match="older than the ledger"):
        opened.query(COUNT, epsilon=0.1)
    path.unlink()
    forget(path.parent, state_folder)
    with pytest.raises(rt.PolicyError, match="does not know of"):
        table(budget=ONE, ledger=path).query(COUNT, epsilon=0.1)


def test_what_individual_accounting_needs(path):
    with pytest.raises(rt.PolicyError, match="`person`"):
        table(budget=ONE, one_row_per_person=True)
    tiered = table(budget={"epsilon": 1}, ledger=path)
    with pytest.raises(rt.QueryError, match="individual"):
        tiered.balance(1)
    tiered.query(COUNT, epsilon=0.1)
    with pytest.raises(rt.PolicyError, match="accounting"):
        table(budget=ONE, ledger=path).amend()


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "t.csv").write_text("p\n1\n")
    (tmp_path / "t.toml").write_text(
        "source = 't.csv'\nperson = 'p'\nlimits.max_rows = 1\n"
        "budget = { epsilon = 5000, accounting = 'individual' }"
    )
    return tmp_path / "t.toml"


def start(policy, preparation=""):
    program = f"""
import os, signal, sqlite3, sys
import reticent
{preparation}
print(reticent.open(sys.argv[1]).query({COUNT!r}, epsilon=1000).rows[0]["count"])
"""
    return Program(program, policy)


def test_racing_processes_lose_no_debit(policy):
    racers = [
        start(policy, "reticent.open; print(file=sys.stderr, flush=True); sys.stdin.read(1)")
        for _ in range(8)
    ]
    for racer in racers:
        racer.stderr.readline()
    for racer in racers:
        racer.stdin.write("!")
        racer.stdin.flush()
    assert sorted(racer.communicate()[0] for racer in racers) == ["0\n"] * 3 + ["1\n"] * 5
    assert paid_by(rt.open(policy), 1) == 5000


KILL_AT_STEP = """
steps, connect, sync = iter(range(1, 1000)), sqlite3.connect, os.fsync
def step():
    if next(steps) == {step}:
        os.kill(os.getpid(), signal.SIGKILL)
def watched(*args, **options):
    connection = connect(*args, **options)
    connection.set_trace_callback(lambda sql: sql.startswith("INSERT") and step())
    return connection
sqlite3.connect, os.fsync = watched, lambda handle: step() or sync(handle)
"""


def test_killed_at_each_step_there_is_never_an_answer_without_its_debit(policy, state_folder):
    states = set()
    for step in range(1, 80):
        for file in policy.parent.glob("t.ledger*"):
            file.unlink()
        forget(policy.parent, state_folder)
        opened = rt.open(policy)
        victim = start(policy, KILL_AT_STEP.format(step=step))
        answer, _ = victim.communicate()
        debit = paid_by(opened, 1)
        states.add((len(opened.history()), debit, bool(answer)))
        assert opened.query(COUNT, epsilon=1000).rows[0]["count"] == 1
        assert paid_by(opened, 1) == debit + 1000
        assert not list(policy.parent.glob(".*draft"))
        if victim.returncode == 0:
            break
    assert states == {(0, 0, False), (1, 0, False), (1, 1000, False), (1, 1000, True)}


def test_a_person_can_ask_for_their_own_balance(cli, policy):
    cli("query", policy, COUNT, "--epsilon", 2)
    status, out, err = cli("budget", policy, "--person", "1", "--format", "json")
    assert (status, json.loads(out)["remaining"]["epsilon"]) == (0, 4998)
    assert "(private)" in err
    assert cli("budget", policy, "--person", "2")[1].startswith(
        "(private) This person has spent epsilon 0."
    )
    assert "private" in cli("budget", policy)[1]


@pytest.mark.parametrize(
    "spellings",
    [
        [pa.array(["jos\u00e9's"]), pa.array(["jos\u00e9's".encode()])],
        [
            pa.array([str(uuid.UUID(int=10**38)).upper()]),
            pa.array([uuid.UUID(int=10**38).bytes], pa.uuid()),
        ],
    ],
)
def test_a_balance_survives_a_change_of_stored_type(path, spellings):
    budget = ONE | {"epsilon": HUGE}
    counts = [values(table({"p": ids}, budget=budget, ledger=path), COUNT) for ids in spellings]
    assert counts == [[(1,)], [(0,)]]
