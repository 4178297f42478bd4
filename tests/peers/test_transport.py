"""One real site, against a neighbour that the test plays by hand on loopback."""

import pickle
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from peers.support import FIT, MEETING, PATIENCE, make_network, open_site, run_site

from reticent import PolicyError
from reticent.peers import _wire
from reticent.peers._keys import new_keys, read_keys
from reticent.peers._transport import Link, Neighbour, Silence

HELD = bytes(4)


@pytest.fixture
def context():
    """Makes sockets, and keeps them until it closes them."""
    real, sockets = zmq.Context(), []
    yield SimpleNamespace(socket=lambda kind: sockets.append(real.socket(kind)) or sockets[-1])
    real.destroy(linger=0)


def client(context, keys, server):
    dealer = context.socket(zmq.DEALER)
    if keys:
        dealer.curve_publickey, dealer.curve_secretkey = keys.public, keys.secret
        dealer.curve_serverkey = bytes.fromhex(server.public_key)
    dealer.connect(f"tcp://{server.address}")
    return dealer


def link_of(folder, network, timeout=PATIENCE):
    """s0's link, whose one neighbour is s1."""
    other = network.sites["s1"]
    neighbours = {"s1": Neighbour(other.address, bytes.fromhex(other.public_key))}
    keys, address = read_keys(folder / "s0.key"), network.sites["s0"].address
    return closing(Link(keys, address, neighbours, network.fingerprint, 9, timeout))


def serve_until(link, done):
    deadline = time.monotonic() + PATIENCE
    while not done():
        assert time.monotonic() < deadline
        link._poll(0.01, lambda name, frames: None)


def test_bad_messages_are_rejected_and_reported_and_change_nothing(tmp_path, context, caplog):
    network = make_network(tmp_path, 2, MEETING | {"rounds": 3})
    keys, mark = read_keys(tmp_path / "s1.key"), network.fingerprint
    server = context.socket(zmq.ROUTER)
    server.curve_server, server.curve_secretkey = True, keys.secret
    server.bind(f"tcp://{network.sites['s1'].address}")
    good = [_wire.encode(mark, step, np.zeros(2 if step else 0)) for step in range(4)]
    bad = {
        1: [
            [b"one frame"],
            [HELD, pickle.dumps(np.zeros(2))],
            [HELD, good[1][:-3]],
            [HELD, _wire.encode(mark, 1, np.full(2, np.nan))],
            [HELD, _wire.encode(mark, 1, np.full(2, 1e300))],
            [HELD, _wire.encode(mark, 1, np.ones(8))],
            [HELD, _wire.encode(mark, 1, np.ones(2, dtype=np.uint64))],
        ],
        2: [[HELD, good[1]], [HELD, _wire.encode(mark, 1, np.full(2, 1e15))]],
    }
    oversized = [[HELD, _wire.encode(mark, 3, np.ones(_wire.MOST_VALUES))]]
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(run_site, open_site(tmp_path, "s0"))
        dealer = client(context, keys, network.sites["s0"])
        dealer.send(b"rubbish")
        dealer.send(_wire.encode(mark, 4))
        while not running.done():
            if server.poll(20):
                route, question = server.recv_multipart()
                step = _wire.decode(question, mark, "s0")[0]
                replies = [*bad.get(step, []), [HELD, good[step]]] if step < 4 else []
                for frames in [oversized.pop()] if step == 3 and oversized else replies:
                    server.send_multipart([route, *frames])
    assert np.abs(running.result().estimate).max() < 1e3
    for reason in "malformed", "not finite", "no site would send", "8 numbers, not 2", "repeated":
        assert any("from 's1'" in line and reason in line for line in caplog.messages)
    assert not any(str(_wire.MOST_VALUES) in line for line in caplog.messages)  # never taken in


def test_only_a_neighbours_key_gets_in(tmp_path, context, caplog):
    network = make_network(tmp_path, 3, FIT, [["s0", "s1"], ["s1", "s2"]])
    me, question = network.sites["s0"], _wire.encode(network.fingerprint, 0)
    with link_of(tmp_path, network) as link:
        link.publish(b"for neighbours")
        admit, asked = link._admit, []
        link._admit = lambda: asked.append(admit())
        outsiders = [None, new_keys("stranger"), read_keys(tmp_path / "s2.key")]
        sockets = [client(context, keys, me) for keys in outsiders]
        for outsider in sockets:
            with suppress(zmq.Again):  # already cut off
                outsider.send(question, zmq.NOBLOCK)
        serve_until(link, lambda: len(asked) >= 2)
        neighbour = client(context, read_keys(tmp_path / "s1.key"), me)
        neighbour.send(question)
        serve_until(link, lambda: neighbour.poll(0))
        assert neighbour.recv_multipart()[1] == b"for neighbours"
        assert not any(outsider.poll(0) for outsider in sockets)
    assert "Refused a connection from 127.0.0.1" in caplog.text


def test_an_impostor_at_a_neighbours_address_hears_nothing(tmp_path, context):
    network = make_network(tmp_path, 2)
    impostor = context.socket(zmq.ROUTER)
    impostor.curve_server, impostor.curve_secretkey = True, new_keys("s1").secret
    impostor.bind(f"tcp://{network.sites['s1'].address}")
    with link_of(tmp_path, network, 0.5) as link, pytest.raises(Silence, match="from 's1'"):
        link.gather(0, lambda values: None, ["s1"])
    assert not impostor.poll(0)


def test_a_site_listens_on_loopback_whatever_the_network_file_says(tmp_path, caplog):
    network, path = make_network(tmp_path, 2), tmp_path / "network.toml"
    address = network.sites["s0"].address
    path.write_text(path.read_text().replace(address, address.replace("127.0.0.1", "s0.invalid")))
    with closing(open_site(tmp_path, "s0")._link(None, 1)) as link:
        assert link._server.last_endpoint.decode() == f"tcp://{address}"
    assert "--listen" in caplog.text


def test_a_port_in_use_is_a_clear_error(tmp_path):
    host, port = make_network(tmp_path, 2).sites["s0"].address.split(":")
    with socket.create_server((host, int(port))), pytest.raises(PolicyError, match="cannot listen"):
        run_site(open_site(tmp_path, "s0"))


def test_another_message_format_is_named():
    with pytest.raises(PolicyError, match="message format 2"):
        _wire.decode(struct.pack("<4sHI64s", b"RtPr", 2, 0, b""), bytes(64), "Site 'a'")
