"""Small simulated networks, and noise that can be replayed for one site and round at a time."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from reticent._noise.entropy import injected
from reticent.peers._calibration import Calibration
from reticent.peers._demo import free_ports
from reticent.peers._keys import read_keys
from reticent.peers._method import Method
from reticent.peers._network import read_network
from reticent.peers._rows import SiteTable
from reticent.peers._setup import create_network
from reticent.peers._simulator import simulate
from reticent.peers._site import Site
from reticent.peers._sums import SumMethod

PATIENCE = 240
"""Seconds. No test that passes waits for this long."""
FIT = {"loss": "logistic", "target": "y", "person": "id", "rounds": 8}
DESCRIBE = {"method": "describe", "person": "id"}
MEETING = {"method": "minimize", "loss": "meeting-point", "rounds": 12}
# Each pytest worker has its own ports, so none takes one that another has chosen but not yet bound.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 9
_PORTS = range(11_000 + 1_000 * _WORKER, 12_000 + 1_000 * _WORKER)
_real_noise, _real_draw, _real_totals = Method.noise, Calibration.draw, SumMethod.noisy_totals
_now = threading.local()


def _keyed(round, agents, draw):
    """The real sampler, on bytes that depend only on the round and the agent."""
    draws = []
    for agent in agents:
        with injected(np.random.default_rng([round, agent]).bytes):
            draws.append(draw(np.array([agent])))
    return np.concatenate(draws)


def use_keyed_noise(setattr, drawn=lambda round: None):
    def noise(method, round, agents):
        return _keyed(round, agents, lambda agent: _real_noise(method, round, agent))

    def draw(calibration, sites, width):
        draws = _keyed(_now.round, sites, lambda site: _real_draw(calibration, site, width))
        drawn(_now.round)
        return draws

    def totals(method, round, *rest):
        _now.round = round
        return _real_totals(method, round, *rest)

    setattr(Method, "noise", noise)
    setattr(Calibration, "draw", draw)
    setattr(SumMethod, "noisy_totals", totals)


def free_addresses(count):
    return [f"127.0.0.1:{port}" for port in free_ports(count, _PORTS)]


def make_network(folder, count, problem=FIT, graph="ring", colluding=None):
    """Sites s0, s1, ... that differ in size and budget, each with a key and a simulated file."""
    generator, sites = np.random.default_rng(5), {}
    for at, address in enumerate(free_addresses(count)):
        rows = 60 + 20 * at
        sites[f"s{at}"] = {"address": address, "epsilon": 1 + at % 3}
        if problem.get("method") != "minimize":
            sites[f"s{at}"] |= {"delta": 1e-6, "size": rows}
        a, b = generator.uniform(0, 10, rows), generator.uniform(-1, 1, rows)
        table = np.c_[np.arange(rows) // 2, a, b, a + generator.normal(size=rows) > 5]
        np.savetxt(folder / f"s{at}.csv", table, "%.6g", ",", header="id,a,b,y", comments="")
    return create_network(
        folder, problem, {"a": (0, 10), "b": (-1, 1)}, sites, graph, (), colluding
    )


def open_site(folder, name, budget=(4, 1e-5), network="network.toml"):
    keys, data = read_keys(folder / f"{name}.key"), folder / f"{name}.csv"
    return Site(read_network(folder / network), keys, data, folder / f"{name}.ledger", budget)


def run_site(site, timeout=PATIENCE, **options):
    outcomes = []
    site.run(outcomes.append, timeout=timeout, **options)
    return outcomes[0]


def together(*jobs):
    """Run each job in a thread. An exception is returned in place of a result."""
    with ThreadPoolExecutor(len(jobs)) as threads:
        futures = [threads.submit(job) for job in jobs]
        return [future.exception() or future.result() for future in futures]


def simulated(folder, network):
    """Every site's last estimate, from the simulator."""
    problem, method = network.problem, network.method
    rows = [
        SiteTable(folder / f"{name}.csv", problem.columns, problem.given.person).read()
        for name in network.names
    ]
    if isinstance(method, SumMethod):
        return [method.simulate(problem.records(method, rows)).estimate] * len(rows)
    return simulate(method, problem.oracle(method, rows))[0]
