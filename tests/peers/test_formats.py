"""Files written by earlier versions still work, and bad ones are refused."""

import re
import shutil
import struct
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import zmq
from peers.support import free_addresses, open_site, run_site, together
from zmq.utils import z85

from reticent import PolicyError
from reticent.peers import _wire
from reticent.peers._keys import read_keys, read_public_key
from reticent.peers._network import read_network

V1, V2 = (Path(__file__).parents[1] / "fixtures/peers" / name for name in ("v1", "v2"))


@pytest.fixture
def old(tmp_path, request):
    shutil.copytree(getattr(request, "param", V1), tmp_path, dirs_exist_ok=True)
    for key in tmp_path.glob("*.key"):
        key.chmod(0o600)
    path, addresses = tmp_path / "network.toml", free_addresses(2)
    path.write_text(re.sub(r"127[\d.]+:\d+", lambda _: addresses.pop(), path.read_text()))
    return tmp_path


def test_a_run_stopped_under_format_1_resumes(old):
    sites = [open_site(old, name) for name in ("s0", "s1")]
    assert [len(site.journal.messages) for site in sites] == [3, 3]
    first, second = together(*(partial(run_site, site) for site in sites))
    assert np.array_equal(first.estimate, second.estimate)
    assert sites[0].journal.messages[0] == (V1 / "round1.message").read_bytes()
    assert sites[0].ledger.accounts()["everyone"].spent == sites[0].cost


def test_a_result_stored_under_format_1_is_returned_with_no_neighbour(old):
    (old / "finished.ledger").replace(old / "s0.ledger")
    outcome = run_site(open_site(old, "s0"), timeout=0.01)
    assert (outcome.estimate.shape, outcome.gaps.shape) == ((3,), (6,))


def test_files_and_ledgers_of_format_1_start_a_new_run_with_masks(old):
    path = old / "network.toml"
    text = path.read_text().replace('run = "3316769b"', 'run = "next"\ncolluding = 0')
    path.write_text(text.replace("step = 0.5", "clip = 2"))
    sites = [open_site(old, name) for name in ("s0", "s1")]
    first, second = together(*(partial(run_site, site) for site in sites))
    assert np.array_equal(first.covariance, second.covariance)
    assert sites[0].ledger.accounts()["everyone"].spent.epsilon == 2


@pytest.mark.parametrize("old", [V2], indirect=True)
def test_a_run_stopped_under_format_2_resumes(old):
    sites = [open_site(old, name) for name in ("s0", "s1")]
    assert [len(site.journal.messages) for site in sites] == [6, 7]  # one is masked, and unsent
    first, second = together(*(partial(run_site, site) for site in sites))
    assert np.array_equal(first.estimate, second.estimate)
    assert sites[0].ledger.accounts()["everyone"].spent == sites[0].cost


@pytest.mark.parametrize("old", [V2], indirect=True)
def test_a_result_stored_under_format_2_is_returned_with_no_neighbour(old):
    (old / "finished.ledger").replace(old / "s0.ledger")
    outcome = run_site(open_site(old, "s0"), timeout=0.01)
    assert (outcome.estimate.shape, outcome.covariance.shape) == ((3,), (3, 3))


@pytest.mark.parametrize("old", [V2], indirect=True)
def test_keys_cannot_change_in_a_masked_run(old):
    before = read_network(old / "network.toml").fingerprint
    after = edited(old, r'public_key = "\w{4}', 'public_key = "0000').fingerprint
    assert _wire.differences(before, after) == "sites"


def test_the_layout_of_a_message():
    stored = (V1 / "round1.message").read_bytes()
    mark = read_network(V1 / "network.toml").as_begun_in_format_1().fingerprint
    magic, version, step, fingerprint, *values = struct.unpack("<4sHI64s9d", stored)
    assert (magic, version, step, fingerprint) == (b"RtPr", 1, 1, mark)
    assert _wire.decode(stored, mark, "s0")[1].tolist() == values
    assert _wire.encode(mark, 1, np.array(values)) == stored


def test_keys(old):
    keys = read_keys(old / "s0.key")
    assert read_public_key(old / "s0.pub") == ("s0", keys.public.hex())
    assert zmq.curve_public(z85.encode(keys.secret)) == z85.encode(keys.public)
    assert "secret" not in repr(keys)
    with pytest.raises(PolicyError, match="only a public key"):
        read_keys(old / "s0.pub")
    with pytest.raises(PolicyError, match="holds a secret key"):
        read_public_key(old / "s0.key")
    (old / "s0.key").write_text((old / "s1.key").read_text().replace('"s1"', '"s0"'))
    with pytest.raises(PolicyError, match="lists another key"):
        open_site(old, "s0")
    (old / "s0.key").chmod(0o644)
    with pytest.raises(PolicyError, match="chmod 600"):
        read_keys(old / "s0.key")


def edited(folder, pattern, replacement):
    path = folder / "network.toml"
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count
    path.write_text(text)
    return read_network(path)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("format = 1", "format = 2", "upgrade Reticent"),
        ("format = 1", "", "no format line"),
        ("format = 1", "format = ", "not valid TOML"),
        ("rounds", "runds", "Did you mean 'rounds'"),
        ('"logistic"', '"probit"', "docs/guides/peers.md"),
        ('"logistic"', '"linear"', "needs target_bounds"),
        ("rounds = 6", "noise_decay = 0.5", "noise_decay has no meaning"),
        ('person = "id"', "", "who is protected"),
        ('person = "id"', 'method = "minimize"', "no delta and no size"),
        (r"\[0, 10\]", "[10, 0]", "bounds of 'a'"),
        (r"\[0, 10\]", "[0, inf]", "bounds of 'a'"),
        ('target = "y"', 'target = "a"', "not for the target"),
        ("epsilon = 1", "epsilon = 0", "epsilon must be"),
        ("epsilon = 1", "", "missing `epsilon`"),
        ("size = 60", "", "'s0' needs a delta"),
        ('"ring"', "[]", "no path joins 's0' and 's1'"),
        ('"ring"', '[["s0", "s2"]]', "no site 's2'"),
        ('graph = "ring"', "", "either graph"),
        (r'"127[\d.:]+"', '"ipc://socket"', "not an address"),
        (r"sites\.s1", 'sites."../s1"', "cannot name a site"),
        (r"(?s)\[sites\.s0.*", "[sites]", "1 to 256 sites"),
        ('graph = "ring"', 'graph = "ring"\ncolluding = 2', "from 0 to 1, not 2"),
        ("rounds = 6", "colluding = 1", "Move it to the top"),
        ("rounds = 6", 'exposure = "t"', "exposure has no meaning"),
        ("rounds = 6", 'by = "a"', "by has no meaning"),
        (r"\[0, 10\]", '["x", " X"]', "differ in more than case"),
        (r"\[0, 10\]", "{ level = [1, 2] }", "needs public bounds"),
        (r"(?s)(public_key = \S+)(.*)public_key = \S+", r"\1\2\1", "same public_key"),
    ],
)
def test_bad_network_files(old, pattern, replacement, message):
    with pytest.raises(PolicyError, match=message):
        edited(old, pattern, replacement)


@pytest.mark.parametrize(
    ("pattern", "replacement", "part"),
    [
        ('run = "', 'run = "x', "run"),
        ('target = "y"', 'target = "y"\nabove = 1', "problem"),
        (r"(a = .*)\n(b = .*)", r"\2\n\1", "problem"),
        ("delta = 1e-06", "delta = 1e-07", "sites and the graph or schedule"),
        ("rounds = 6", "rounds = 7", "problem and the graph or schedule"),
        (r'public_key = "\w', 'public_key = "0', ""),
        ('graph = "ring"', 'graph = "ring"\ncolluding = 1', "sites and the graph or schedule"),
        ('graph = "ring"', '# the same edge\ngraph = [["s1", "s0"]]', ""),
    ],
)
def test_the_fingerprint_names_what_changed(old, pattern, replacement, part):
    before = read_network(V1 / "network.toml").fingerprint
    assert _wire.differences(before, edited(old, pattern, replacement).fingerprint) == part
