"""The examples in the manual run as they are written."""

import os
import subprocess
import sys
from pathlib import Path

from manual import blocks, run_examples

from reticent.peers._network import read_network


def test_the_programs_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples(cli, "peers")
    assert names["result"].estimates.shape == (10, 2)
    assert Path("rounds.png").exists()
    assert Path("forest.png").exists()


def test_three_sites_on_loopback_print_the_same_coefficients(tmp_path):
    script = blocks("peers", "sh")[1] + "wait\n"
    for site in "abc":
        script = script.replace(f"{site}.ledger $budget", f"{site}.ledger $budget >{site}.txt")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    printed = [(tmp_path / f"{site}.txt").read_text().splitlines() for site in "abc"]
    (line,) = {line for lines in printed for line in lines if line.startswith("share_paid: 95")}
    assert all(line in lines for lines in printed)


def test_the_network_file_opens_with_a_second_site_and_whole_keys(tmp_path):
    (shown,) = blocks("peers", "toml")
    first = shown.replace("970057a0...", "a" * 64)
    second = first[first.index("[sites.a]") :].replace("sites.a", "sites.b").replace("7401", "7402")
    (path := tmp_path / "network.toml").write_text(first + second.replace("a" * 64, "b" * 64))
    assert len(read_network(path).sites) == 2
