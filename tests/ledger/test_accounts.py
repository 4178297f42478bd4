"""Exact budgets, ids, and a ledger that is damaged or missing."""

import logging
import sqlite3
from contextlib import closing
from fractions import Fraction
from unittest.mock import patch

import pytest
from tables_kit import spent, table

import reticent as rt
from reticent._accounting import Cost
from reticent._ledger import Ledger, Terms
from reticent._sources import FrameSource
from reticent._tables.measure import steps

COUNT = "SELECT COUNT(*) FROM t"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#% name.ledger"


@pytest.mark.parametrize("options", [{}, {"noise": "gaussian", "delta": 1e-6}])
def test_three_tenths_fit_and_nothing_more(path, options):
    budget = {"epsilon": 0.3, "delta": 1e-5}
    for _ in range(3):
        table(ledger=path, budget=budget).query(COUNT, epsilon=0.1, **options)
    opened = table(ledger=path, budget=budget)
    with pytest.raises(rt.BudgetExceeded):
        opened.query(COUNT, epsilon=5e-324)
    assert opened.budget() == opened.budget()
    assert opened.budget()["everyone"]["remaining"]["epsilon"] == 0
    assert len(opened.history()) == 3


def test_a_charge_is_all_or_nothing():
    one, two = Cost(Fraction(1)), Cost(Fraction(2))
    ledger = Ledger(":memory:", Terms("row", {"a": two, "b": one}))
    with pytest.raises(rt.BudgetExceeded, match="'b'"):
        ledger.charge("test", {}, {"a": two, "b": two}, "id")
    assert [account.spent.epsilon for account in ledger.accounts().values()] == [0, 0]
    assert ledger.entry("id") is None


def test_the_source_is_read_before_the_charge_and_totalled_once_that_is_on_disk(path, monkeypatch):
    seen, scans, take_steps = [], FrameSource.scans, steps.take_steps

    def reading(source, *arguments, **options):
        if source is opened._runner.source():  # and not the blank one of the dry run
            seen.append(("read", spent(table(ledger=path))))
        return scans(source, *arguments, **options)

    def totalling(*given):
        seen.append(("totalled", spent(table(ledger=path))))
        return take_steps(*given)

    monkeypatch.setattr(FrameSource, "scans", reading)
    monkeypatch.setattr(steps, "take_steps", totalling)
    opened = table(ledger=path)
    opened.plan(COUNT, epsilon=0.5)
    assert (seen, spent(opened)) == ([], 0)
    opened.query(COUNT, epsilon=0.5)
    assert seen == [("read", 0), ("totalled", 0.5)]


def test_an_id_returns_the_stored_release_free_even_if_the_source_is_gone(path, tmp_path):
    sql = "SELECT g, AVG(x), COUNT(*) FROM t GROUP BY g"
    first = table(ledger=path, budget={"epsilon": 1}).query(sql, epsilon=1, id="report")
    later = table(ledger=path, budget={"epsilon": 1}, source=tmp_path / "gone.csv")
    for again in later.query(sql + "\n", epsilon="1.0", id="report"), later.show("report"):
        assert (again.id, again.rows, again.receipt) == ("report", first.rows, first.receipt)
    for other in {"sql": COUNT, "epsilon": 1}, {"sql": sql, "epsilon": 1, "max_rows": 2}:
        with pytest.raises(rt.QueryError, match="another request"):
            later.query(id="report", **other)
    with pytest.raises(rt.QueryError, match="No release"):
        later.show("other")
    assert spent(later) == 1


def test_an_id_that_was_charged_without_an_answer_is_refused(path):
    with patch.object(steps, "take_steps", side_effect=MemoryError), pytest.raises(rt.DataError):
        table(ledger=path).query(COUNT, epsilon=1, id="a")
    with pytest.raises(rt.QueryError, match="charged but has no answer"):
        table(ledger=path).query(COUNT, epsilon=1, id="a")
    assert spent(table(ledger=path)) == 1


def test_a_new_ledger_is_announced_once_and_one_in_memory_in_each_receipt(path, caplog):
    with caplog.at_level(logging.WARNING):
        notes = [table(ledger=path).query(COUNT, epsilon=1).receipt["notes"] for _ in range(2)]
    assert [record.message.startswith("Started a new ledger") for record in caplog.records] == [
        True
    ]
    assert ":memory:" not in str(notes)
    assert ":memory:" in table().query(COUNT, epsilon=1).receipt["notes"][-1]
    assert set(path.parent.iterdir()) == {path, path.with_name(".reticent-record")}


def run_sql(statement):
    def damage(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.executescript(statement)

    return damage


def cut_to(size):
    return lambda path: path.write_bytes(path.read_bytes()[:size])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        *((cut_to(size), "not a whole") for size in (0, 1, 50, 4096, 10_000, -4096, -1)),
        (lambda path: path.write_text("p,x\n1,2\n" * 1000), "not a whole"),
        (run_sql("PRAGMA application_id = 0"), "something else"),
        (run_sql("DELETE FROM state"), "accounts cannot be read"),
        (run_sql("UPDATE state SET spent = '{}'"), "accounts cannot be read"),
        (run_sql("PRAGMA user_version = 2"), "format 2.*Upgrade"),
    ],
)
def test_a_damaged_ledger_is_refused_and_left_alone(path, damage, cause):
    table(ledger=path).query(COUNT, epsilon=1)
    damage(path)
    damaged = path.read_bytes()
    for use in lambda t: t.query(COUNT, epsilon=1), lambda t: t.budget(), lambda t: t.amend():
        with pytest.raises(rt.PolicyError, match=cause):
            use(table(ledger=path))
    assert path.read_bytes() == damaged


def test_a_ledger_that_vanishes_or_cannot_be_made_is_refused(path):
    opened = table(ledger=path)
    path.unlink()
    with pytest.raises(rt.PolicyError, match="cannot be used"):
        opened.query(COUNT, epsilon=1)
    assert not path.exists()
    with pytest.raises(rt.PolicyError, match="folder exists"):
        table(ledger=path / "below.ledger")
