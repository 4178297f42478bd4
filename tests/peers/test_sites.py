"""Whole sites on loopback: in threads, and as real processes that are killed."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from checks import fits
from ledger_kit import forget
from peers.support import (
    DESCRIBE,
    FIT,
    MEETING,
    PATIENCE,
    make_network,
    open_site,
    run_site,
    simulated,
    together,
    use_keyed_noise,
)

import reticent
from reticent import BudgetExceeded, DataError, PolicyError
from reticent._accounting import FREE
from reticent.peers import _wire
from reticent.peers._rows import SiteTable
from reticent.peers._site import Site
from reticent.peers._traffic import bytes_sent
from reticent.peers._transport import Link, Silence


class Stop(Exception):
    pass


def spent(site):
    return site.ledger.accounts()["everyone"].spent


def run_all(folder, names, **options):
    return together(*(partial(run_site, open_site(folder, name), **options) for name in names))


def interrupt(folder, names, last):
    """Run until every site has stored `last` messages. Each keeps serving until all have."""
    sites = [open_site(folder, name) for name in names]
    publish = Link.publish

    def until_last(link, message):
        publish(link, message)
        if len(link._outbox) == sites[0]._protocol.greetings + last:
            while any(len(site.journal.messages) < last for site in sites):
                link._poll(0.01, lambda name, frames: None)
            raise Stop

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Link, "publish", until_last)
        stops = together(*(partial(run_site, site) for site in sites))
    assert all(isinstance(stop, Stop) for stop in stops)


def test_eight_processes_with_kills_finish_with_the_simulators_result(tmp_path, monkeypatch):
    network = make_network(tmp_path, 8, colluding=2)
    kills = {"s2": "stored:9", "s5": "drawn:6", "s7": "stored:1"}
    with ExitStack() as stack:

        def start(name, moment):
            command = [sys.executable, Path(__file__).with_name("site_process.py")]
            command += [f"{name}.log", moment, "peers", "run", "network.toml", f"{name}.csv"]
            command += ["--key", f"{name}.key", "--budget", "4", "--budget-delta", "1e-5"]
            command += ["--format", "json", "--timeout", str(PATIENCE)]
            process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        processes = {name: start(name, kills.get(name, "never")) for name in network.names[::-1]}
        for name in sorted(kills, key=["s7", "s2", "s5"].index):
            assert processes[name].wait(PATIENCE) == -signal.SIGKILL
            processes[name] = start(name, "never")
        printed = [json.loads(p.communicate(timeout=PATIENCE)[0]) for p in processes.values()]
        assert [process.returncode for process in processes.values()] == [0] * 8

    use_keyed_noise(monkeypatch.setattr)
    expected = network.problem.named(simulated(tmp_path, network)[0])
    assert [site["result"] for site in printed] == [expected] * 8
    for at, name in enumerate(network.names):
        events = (tmp_path / f"{name}.log").read_text().split()
        # Only a draw that was never stored, and so never sent, is made again.
        again = {event for event in events if events.count(event) > 1}
        assert again == ({"drawn:6"} if name == "s5" else set())
        assert spent(open_site(tmp_path, name)) == network.method.cost(at)


@pytest.mark.parametrize(
    ("count", "problem", "graph", "colluding"),
    [
        (1, FIT, "ring", None),
        (2, FIT | {"step": 0.5}, "ring", 0),
        (4, FIT, [["s0", "s1"], ["s1", "s2"], ["s2", "s3"]], None),
        (5, FIT | {"loss": "poisson", "rounds": None}, "changing", 2),
        (3, DESCRIBE, "complete", 1),
        (5, MEETING, "changing", None),
        (3, {"method": "minimize", "loss": "logistic", "target": "y", "rounds": 6}, "grid", None),
    ],
)
def test_sites_match_the_simulator_to_the_bit(
    tmp_path, monkeypatch, caplog, count, problem, graph, colluding
):
    use_keyed_noise(monkeypatch.setattr)
    network = make_network(tmp_path, count, problem, graph, colluding)
    outcomes = run_all(tmp_path, network.names)
    assert np.array_equal([each.estimate for each in outcomes], simulated(tmp_path, network))
    if problem.get("method") == "minimize":
        assert [len(outcome.gaps) for outcome in outcomes] == [problem["rounds"]] * count
    assert "Rejected" not in caplog.text


def test_the_plan_gives_the_bytes_that_are_sent(tmp_path, monkeypatch):
    network = make_network(tmp_path, 3, colluding=1)
    sent, send, ask = {name: set() for name in network.names}, Link._send, Link._ask

    def sending(link, name, route, message):
        sent[link._keys.site].add((name, message, _wire.HELD_BYTES + len(message)))
        send(link, name, route, message)

    def asking(link, name, step):
        sent[link._keys.site].add((name, step, _wire.size(0)))
        ask(link, name, step)

    monkeypatch.setattr(Link, "_send", sending)
    monkeypatch.setattr(Link, "_ask", asking)
    run_all(tmp_path, network.names)
    for at, name in enumerate(network.names):
        farewells = len(network.neighbours(at)) * _wire.size(0)  # the last question goes twice
        assert sum(size for *_, size in sent[name]) + farewells == bytes_sent(network, at)


def words(site, index):
    return _wire.decode(site.journal.messages[index], site.network.fingerprint, "")[1]


def test_masked_messages_are_uniform_and_a_run_name_used_again_gets_new_masks(
    tmp_path, monkeypatch, state_folder
):
    use_keyed_noise(monkeypatch.setattr)
    network, runs = make_network(tmp_path, 3, colluding=1), []
    for _ in range(2):
        run_all(tmp_path, network.names)
        leaf = open_site(tmp_path, "s1")
        runs.append(
            [np.concatenate([words(leaf, at) for at in range(first, 18, 2)]) for first in (2, 3)]
        )
        for name in network.names:
            (tmp_path / f"{name}.ledger").unlink()
        forget(tmp_path, state_folder)
    (sent, total), (sent_again, total_again) = runs
    assert np.array_equal(total, total_again)
    assert np.abs(total.view(np.int64)).max() < 2**45
    for hidden in sent, sent - sent_again:
        assert fits(hidden / 2.0**64, lambda share: share)


def test_a_site_that_stays_away_stops_the_run_with_nothing_unmasked(tmp_path):
    network = make_network(tmp_path, 3, colluding=0)
    interrupt(tmp_path, network.names, 4)
    errors = run_all(tmp_path, ["s0", "s1"], timeout=0.5)
    assert all(isinstance(error, Silence) and "resume" in str(error) for error in errors)
    root, leaf = (open_site(tmp_path, name) for name in ("s0", "s1"))
    assert (len(root.journal.messages), len(leaf.journal.messages)) == (4, 5)
    assert fits(words(leaf, 4) / 2.0**64, lambda share: share)
    assert root.ledger.entry(root.journal.id).request["colluding"] == 0


def test_masks_that_do_not_cancel_stop_the_run(tmp_path):
    network = make_network(tmp_path, 2, colluding=0)
    sites = [open_site(tmp_path, name) for name in network.names]
    sites[1]._protocol._secrets.shared[0] = bytes(32)
    error = with_neighbour(sites[1], partial(run_site, sites[0]))
    assert "do not add up" in str(error)
    assert sites[0].journal.result() is None


def test_a_total_without_a_sites_own_nonce_is_refused(tmp_path, monkeypatch):
    """Or a neighbour could have it use the masks of an earlier run again."""
    network = make_network(tmp_path, 2, colluding=0)
    root, leaf = (open_site(tmp_path, name) for name in network.names)
    offer = root._protocol._offer
    stale = np.array([1, 2, 3, 4, 2], dtype=np.uint64)
    monkeypatch.setattr(root._protocol, "_offer", lambda link, values: offer(link, stale))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(root._protocol, "_own_place", lambda nonces: np.zeros(2))
        assert "do not add up" in str(with_neighbour(root, partial(run_site, leaf)))
    assert len(leaf.journal.messages) == 2


@pytest.mark.parametrize("wrong", [np.ones(4, dtype=np.uint64), np.ones(5)])
def test_a_sum_of_the_wrong_length_or_kind_is_rejected(tmp_path, monkeypatch, wrong):
    network = make_network(tmp_path, 2, colluding=0)
    root, leaf = (open_site(tmp_path, name) for name in network.names)
    offer = leaf._protocol._offer
    monkeypatch.setattr(leaf._protocol, "_offer", lambda link, values: offer(link, wrong))
    error = with_neighbour(leaf, partial(run_site, root, timeout=2))
    assert "does not hold 5 whole numbers" in str(error)
    assert root.journal.messages == []


def test_read_then_charge_and_store_then_send(tmp_path, monkeypatch):
    network = make_network(tmp_path, 2)
    read, publish, checked = SiteTable.read, Link.publish, []

    def reading(file):
        assert not open_site(tmp_path, file._source.files()[0].stem).journal.charged
        checked.append("read")
        return read(file)

    def publishing(link, message):
        if len(link._outbox) >= 2:  # after the greetings
            assert open_site(tmp_path, link._keys.site).journal.charged
            assert open_site(tmp_path, link._keys.site).journal.messages[-1] == message
            checked.append("sent")
        publish(link, message)

    monkeypatch.setattr(SiteTable, "read", reading)
    monkeypatch.setattr(Link, "publish", publishing)
    assert not any(isinstance(end, Exception) for end in run_all(tmp_path, network.names))
    assert sorted(checked) == ["read"] * 2 + ["sent"] * 32


def test_a_resumed_site_offers_the_same_bytes_and_pays_once(tmp_path, monkeypatch):
    network = make_network(tmp_path, 2, colluding=0)
    interrupt(tmp_path, network.names, 6)
    before = open_site(tmp_path, "s0").journal.messages
    with pytest.raises(Silence, match=r"from 's1' at 127.* 2 of 8 rounds are stored.* resume"):
        run_site(open_site(tmp_path, "s0"), timeout=0.2)

    publish, offered = Link.publish, {"s0": [], "s1": []}
    monkeypatch.setattr(
        Link, "publish", lambda link, m: offered[link._keys.site].append(m) or publish(link, m)
    )
    first, second = run_all(tmp_path, network.names)
    assert offered["s0"][2:8] == before
    assert np.array_equal(first.estimate, second.estimate)

    (tmp_path / "s0.csv").write_text("id,a,b,y\n")
    site = open_site(tmp_path, "s0")
    assert np.array_equal(run_site(site, timeout=0.01).estimate, first.estimate)
    assert spent(site) == site.cost


@pytest.mark.parametrize(("name", "other"), [("s0", "s1"), ("s1", "s0")], ids=["root", "leaf"])
@pytest.mark.parametrize("fate", ["lost", "rolled back"])
def test_a_ledger_that_forgot_messages_is_caught_before_a_round_is_redrawn(
    tmp_path, state_folder, fate, name, other
):
    """Even with its records gone, as the neighbour holds what it sent."""
    network, ledger = make_network(tmp_path, 2, colluding=0), tmp_path / f"{name}.ledger"
    interrupt(tmp_path, network.names, 2)
    shutil.copy(ledger, tmp_path / "old")
    interrupt(tmp_path, network.names, 6)
    ledger.unlink()
    if fate == "rolled back":
        shutil.copy(tmp_path / "old", ledger)
    forget(tmp_path, state_folder)

    neighbour, site = open_site(tmp_path, other), open_site(tmp_path, name)
    error = with_neighbour(neighbour, partial(run_site, site))
    assert "Restore the latest ledger" in str(error)
    assert len(open_site(tmp_path, name).journal.messages) == (0 if fate == "lost" else 2)
    assert (spent(site) == FREE) == (fate == "lost")


@pytest.mark.parametrize(
    ("fate", "cause"), [("lost", "is missing"), ("rolled back", "lacks the latest entries")]
)
def test_a_ledger_that_forgot_messages_is_refused_and_recovery_ends_its_run(tmp_path, fate, cause):
    network, ledger = make_network(tmp_path, 2), tmp_path / "s0.ledger"
    interrupt(tmp_path, network.names, 2)
    old = ledger.read_bytes()
    interrupt(tmp_path, network.names, 4)
    ledger.unlink()
    if fate == "rolled back":
        ledger.write_bytes(old)
    with pytest.raises(PolicyError, match=cause):
        open_site(tmp_path, "s0")
    reticent.recover(ledger)
    with pytest.raises(PolicyError, match="cannot go on"):
        open_site(tmp_path, "s0")
    file = tmp_path / "network.toml"
    file.write_text(file.read_text().replace(network.run, "again"))
    assert spent(open_site(tmp_path, "s0")) == network.method.cost(0)


def test_of_two_copies_that_resume_a_run_one_sends_the_next_round(tmp_path):
    (folder := tmp_path / "one").mkdir()
    interrupt(folder, make_network(folder, 2).names, 2)
    copy = shutil.copytree(folder, tmp_path / "two")
    first, second = (open_site(each, "s0").journal for each in (folder, copy))
    first.append(b"round 3", None)
    with pytest.raises(PolicyError, match="made in another copy"):
        second.append(b"round 3, drawn again", None)
    assert (len(first.messages), len(second.messages)) == (3, 2)


def with_neighbour(neighbour: Site, job):
    """The job's result or error, with a site running beside it for just as long."""
    ended, poll = [], Link._poll

    def polling(link, seconds, accept):
        if ended:
            raise Stop
        poll(link, min(seconds, 0.05), accept)

    def work():
        try:
            return job()
        finally:
            ended.append(True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Link, "_poll", polling)
        return together(work, partial(run_site, neighbour))[0]


def test_rows_changed_before_a_resume_alter_no_stored_round_and_no_charge(tmp_path):
    network = make_network(tmp_path, 2)
    interrupt(tmp_path, network.names, 6)
    before = open_site(tmp_path, "s0").journal.messages
    (tmp_path / "s0.csv").write_text("id,a,b,y\n1,2,0,1\n")
    first, second = run_all(tmp_path, network.names)
    site = open_site(tmp_path, "s0")
    assert np.array_equal(first.estimate, second.estimate)
    assert (site.journal.messages[:6], len(site.journal.messages)) == (before, 16)
    assert spent(site) == site.cost


def test_two_processes_cannot_both_store_a_round(tmp_path):
    make_network(tmp_path, 2)
    open_site(tmp_path, "s0").journal.charge({})
    one, other = (open_site(tmp_path, "s0").journal for _ in range(2))
    one.append(b"first", None)
    with pytest.raises(PolicyError, match="Another process"):
        other.append(b"second", None)
    assert open_site(tmp_path, "s0").journal.messages == [b"first"]


def test_a_paid_run_cannot_be_resumed_as_another_problem(tmp_path):
    make_network(tmp_path, 2)
    open_site(tmp_path, "s0").journal.charge({})
    path = tmp_path / "network.toml"
    path.write_text(path.read_text().replace("epsilon = 1\n", "epsilon = 3\n"))
    with pytest.raises(PolicyError, match="change to the sites"):
        open_site(tmp_path, "s0")


def test_sites_that_disagree_say_about_what_and_spend_nothing(tmp_path):
    make_network(tmp_path, 2)
    text = (tmp_path / "network.toml").read_text()
    (tmp_path / "other.toml").write_text(text.replace("a = [0, 10]", "a = [0, 11]"))
    sites = [open_site(tmp_path, "s0"), open_site(tmp_path, "s1", network="other.toml")]
    error = with_neighbour(sites[1], partial(run_site, sites[0]))
    assert "Site 's1' disagrees about the problem" in str(error)
    assert "Nothing was charged" in str(error)
    assert [spent(site) for site in sites] == [FREE, FREE]


def test_nobody_spends_while_a_distant_site_is_missing(tmp_path):
    make_network(tmp_path, 4, FIT, [["s0", "s1"], ["s1", "s2"], ["s2", "s3"]])
    errors = run_all(tmp_path, ["s0", "s1", "s2"], timeout=1.5)
    assert all(
        isinstance(error, Silence) and "Nothing was charged" in str(error) for error in errors
    )
    assert all(spent(open_site(tmp_path, name)) == FREE for name in ("s0", "s1", "s2"))


def test_a_site_that_cannot_pay_never_greets(tmp_path):
    make_network(tmp_path, 2)
    with pytest.raises(BudgetExceeded, match="with no delta"):
        open_site(tmp_path, "s1", budget=5)
    assert not (tmp_path / "s1.ledger").exists()
    site = open_site(tmp_path, "s1", budget=(3, 1e-5))
    site.ledger.charge("query", {}, {"everyone": site.cost})
    with pytest.raises(BudgetExceeded, match=r"and has .* left"):
        open_site(tmp_path, "s1", budget=(3, 1e-5))


def test_a_site_and_a_table_can_share_one_ledger(tmp_path):
    make_network(tmp_path, 2)
    open_site(tmp_path, "s0").journal.charge({})
    policy = {"name": "t", "source": tmp_path / "s0.csv", "ledger": tmp_path / "s0.ledger"}
    policy |= {"person": "id", "budget": {"epsilon": 4, "delta": 1e-5}, "limits": {"max_rows": 2}}
    table = reticent.open(policy)
    table.query("SELECT COUNT(*) FROM t", epsilon=0.5)
    assert table.budget()["everyone"]["spent"]["epsilon"] == 1.5


def test_an_empty_file_takes_part_like_any_other(tmp_path):
    network = make_network(tmp_path, 2)
    (tmp_path / "s0.csv").write_text("id,a,b,y\n")
    first, second = run_all(tmp_path, network.names)
    assert np.array_equal(first.estimate, second.estimate)


def test_a_broken_file_costs_nothing_and_can_be_mended(tmp_path):
    network, path = make_network(tmp_path, 2), tmp_path / "s0.csv"
    whole = path.read_text()
    path.write_text(whole + '1,"2,3\n')
    error = with_neighbour(open_site(tmp_path, "s1"), partial(run_site, open_site(tmp_path, "s0")))
    assert isinstance(error, DataError)
    assert not open_site(tmp_path, "s0").journal.charged
    path.write_text(whole)
    first, second = run_all(tmp_path, network.names)
    assert np.array_equal(first.estimate, second.estimate)
