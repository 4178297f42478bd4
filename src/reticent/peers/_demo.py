"""The six sites of the bundled table, as six processes on loopback."""

import json
import math
import random
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.csv as csv

from reticent._errors import ReticentError
from reticent._ledger.placing import declare_new
from reticent.peers._coefficients import Coefficients
from reticent.peers._columns import INTERCEPT
from reticent.peers._documents import write_documents
from reticent.peers._keys import read_keys
from reticent.peers._layout import aligned
from reticent.peers._network import Network
from reticent.peers._rows import SiteTable
from reticent.peers._setup import NETWORK_FILE, create_network

EPSILON, DELTA, COLLUDING = 1, 1e-6, 2
SITES = [f"site{number}" for number in range(1, 7)]
_PROBLEM = {"loss": "logistic", "person": "person_id", "target": "doctor_visits", "above": 0}
_FEATURES = {
    "share_paid": ["0", "25", "50", "95", "100"],
    "female": ["0", "1"],
    "age": {"bounds": [0, 64], "per": 10},
}


def free_ports(count: int, among: range = range(20_000, 32_000)) -> list[int]:
    """Unused loopback ports, below those that the system gives to outgoing connections."""
    ports: list[int] = []
    for port in random.sample(among, count + 200):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise ReticentError("No free port was found on 127.0.0.1. Check that loopback is allowed.")


def set_up(folder: Path) -> Network:
    """Write the network file, the keys, and each site's own rows."""
    sites = {
        name: {"address": f"127.0.0.1:{port}", "epsilon": EPSILON, "delta": DELTA, "size": 1000}
        for name, port in zip(SITES, free_ports(len(SITES)), strict=True)
    }
    network = create_network(folder, _PROBLEM, _FEATURES, sites, "ring", colluding=COLLUDING)
    with files("reticent._demo").joinpath("rand_hie.csv").open("rb") as stream:
        table = csv.read_csv(stream)
    write_documents(folder, {f"{name}.csv": b"" for name in SITES})  # refuses to overwrite
    for number, name in enumerate(SITES, 1):
        csv.write_csv(table.filter(pc.field("site") == number), folder / f"{name}.csv")
        declare_new((folder / f"{name}.ledger").resolve())  # an earlier demo may have been here
    return network


def run_sites(folder: Path, names: Sequence[str] = SITES) -> list[dict[str, Any]]:
    """What each site printed. The first one's messages go to this terminal, the others' to logs."""
    with ExitStack() as stack:
        processes: list[subprocess.Popen[bytes]] = []
        for name in names:
            command = [sys.executable, "-m", "reticent", "peers", "run"]
            command += [NETWORK_FILE, f"{name}.csv"]
            command += ["--key", f"{name}.key", "--format", "json", "--timeout", "120"]
            command += ["--budget", str(EPSILON), "--budget-delta", str(DELTA)]
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            process = subprocess.Popen(
                command, cwd=folder, stdout=subprocess.PIPE, stderr=log if processes else None
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        while True:
            statuses = [process.poll() for process in processes]
            for name, status in zip(names, statuses, strict=True):
                if status:
                    said = (folder / f"{name}.log").read_text().splitlines()[-1:]
                    raise ReticentError(" ".join([f"{name} stopped with status {status}.", *said]))
            if None not in statuses:
                return [json.loads(process.communicate()[0]) for process in processes]
            time.sleep(0.1)


def compared(folder: Path, network: Network) -> tuple[Coefficients, str]:
    """The model in site1's ledger, and its table beside the odds ratios with no privacy."""
    from reticent.peers._site import Site

    problem, name = network.problem, SITES[0]
    assert problem.regression is not None
    files = [folder / f"{each}.csv" for each in SITES]
    keys, ledger = read_keys(folder / f"{name}.key"), folder / f"{name}.ledger"
    site = Site(network, keys, files[0], ledger, (EPSILON, DELTA))
    fitted = Coefficients(problem.regression, site.outcome())
    rows = [SiteTable(file, problem.columns, problem.given.person).read() for file in files]
    exact = problem.named(problem.optimum(network.method, rows))
    ratios = {term: f"{math.exp(value):.2f}" for term, value in exact.items() if term != INTERCEPT}
    header, lines = fitted.table()
    beside = [[*line, ratios.get(line[0], "")] for line in lines]
    return fitted, aligned([*header, "no privacy"], beside)
