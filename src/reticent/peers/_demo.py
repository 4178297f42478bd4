"""The six sites of the bundled table, as six processes on loopback."""

import json
import random
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.csv as csv

from reticent._errors import ReticentError
from reticent._ledger.placing import declare_new
from reticent.peers._documents import write_documents
from reticent.peers._network import Network
from reticent.peers._setup import NETWORK_FILE, create_network

EPSILON, DELTA = 1, 1e-6
SITES = [f"site{number}" for number in range(1, 7)]
_PROBLEM = {
    "loss": "logistic",
    "person": "person_id",
    "target": "doctor_visits",
    "above": 0,
    "clip": 2,  # a person has up to five rows
    "rounds": 200,
}
_FEATURES = {"share_paid": (0, 100), "deductible_plan": (0, 1), "age": (0, 64), "female": (0, 1)}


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
        name: {"address": f"127.0.0.1:{port}", "epsilon": EPSILON, "delta": DELTA, "size": 3400}
        for name, port in zip(SITES, free_ports(len(SITES)), strict=True)
    }
    network = create_network(folder, _PROBLEM, _FEATURES, sites, "ring")
    with files("reticent._demo").joinpath("rand_hie.csv").open("rb") as stream:
        table = csv.read_csv(stream)
    write_documents(folder, {f"{name}.csv": b"" for name in SITES})  # refuses to overwrite
    for number, name in enumerate(SITES, 1):
        csv.write_csv(table.filter(pc.field("site") == number), folder / f"{name}.csv")
        declare_new((folder / f"{name}.ledger").resolve())  # an earlier demo may have been here
    return network


def run_sites(folder: Path) -> list[dict[str, Any]]:
    """What each site printed. The first one's messages go to this terminal, the others' to logs."""
    with ExitStack() as stack:
        processes: list[subprocess.Popen[bytes]] = []
        for name in SITES:
            command = [
                sys.executable,
                "-m",
                "reticent",
                "peers",
                "run",
                NETWORK_FILE,
                f"{name}.csv",
            ]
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
            for name, status in zip(SITES, statuses, strict=True):
                if status:
                    said = (folder / f"{name}.log").read_text().splitlines()[-1:]
                    raise ReticentError(" ".join([f"{name} stopped with status {status}.", *said]))
            if None not in statuses:
                return [json.loads(process.communicate()[0]) for process in processes]
            time.sleep(0.1)
