"""Messages between neighbours, over ZeroMQ with CURVE.

A site serves its own messages and asks its neighbours for theirs, step by step. Since it can serve
any old step again, nobody need start first and nobody keeps a queue for a site that is down.
A connection carries each question once, and is replaced to ask again; so a second answer on it
is never innocent.
"""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import zmq

from reticent._errors import PolicyError, ReticentError
from reticent.peers import _wire
from reticent.peers._keys import KeyPair
from reticent.peers._vectors import Floats, Words

_FIRST_RETRY, _LONGEST_RETRY = 1.0, 10.0  # seconds
_LINGER_MS = 1_000
_SLACK = 4_096  # room for CURVE's framing, and to see and report a message that is a little long
_QUEUE = 16
_MOST_REPORTS = 100

_log = logging.getLogger("reticent")
Socket = zmq.Socket[bytes]
Values = Floats | Words


class Silence(ReticentError):
    """A neighbour did not answer in time. The run can be resumed."""


@dataclass(frozen=True)
class Neighbour:
    address: str
    key: bytes


class Link:
    """One site's sockets. Only a neighbour's key gets in, and only a neighbour can answer."""

    def __init__(
        self,
        keys: KeyPair,
        listen: str,
        neighbours: Mapping[str, Neighbour],
        fingerprint: bytes,
        most_values: int,
        timeout: float,
    ) -> None:
        self._keys, self._neighbours = keys, neighbours
        self._fingerprint, self._timeout = fingerprint, timeout
        self._most_bytes = _wire.size(most_values) + _SLACK
        self._outbox: list[bytes] = []
        self._questions: dict[str, tuple[bytes, int]] = {}  # each neighbour's route and step
        self._received = dict.fromkeys(neighbours, 0)
        self._reported: set[str] = set()
        self._faults: dict[str, str] = {}
        self._clients: dict[str, Socket] = {}
        self.held = 0
        """The most steps of ours that a neighbour says it has received."""

        self._context: zmq.Context[Socket] = zmq.Context()
        # The gate must exist first: with none, ZeroMQ lets in any key.
        self._gate = self._context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        self._server = self._socket(zmq.ROUTER, listen, _wire.size(0) + _SLACK)
        self._server.curve_server = True
        self._server.zap_domain = b"reticent"
        try:
            self._server.bind(f"tcp://{listen}")
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            raise PolicyError(
                f"This site cannot listen on {listen}: {zmq.strerror(error.errno or 0)}. Check "
                "that it is not running already, or give another --listen."
            ) from None

    def close(self) -> None:
        self._context.destroy(linger=_LINGER_MS)

    def publish(self, message: bytes) -> None:
        """Offer the next step's message."""
        self._outbox.append(message)
        self._answer()

    def holds(self, names: Collection[str], steps: int) -> None:
        """Note that these neighbours have each made this many steps. Every answer tells them."""
        for name in names:
            self._received[name] = max(self._received[name], steps)

    def gather(
        self, step: int, check: Callable[[Values], None], senders: Collection[str]
    ) -> dict[str, Values]:
        """These neighbours' values for this step. `check` raises `Rejected` for unusable ones."""
        heard: dict[str, Values] = {}

        def accept(name: str, frames: list[bytes]) -> None:
            held, theirs, values = self._open(name, frames)
            if theirs != step or name in heard or name not in senders:
                raise _wire.Rejected("it is repeated or out of order")
            check(values)
            heard[name], self.held = values, max(self.held, held)
            self.holds([name], step + 1)

        if silent := self._wait(step, senders, lambda: set(senders) - heard.keys(), accept):
            names = ", ".join(
                f"{name!r} at {self._neighbours[name].address}{self._faults.get(name, '')}"
                for name in sorted(silent)
            )
            raise Silence(f"No usable message came in {self._timeout:g} s from {names}.")
        return heard

    def leave(self) -> Collection[str]:
        """Serve until every neighbour has its result. Returns those that never said so.

        A site says so by asking for the step after the last.
        """
        end = len(self._outbox)

        def unfinished() -> list[str]:
            return [n for n in self._neighbours if self._questions.get(n, (b"", 0))[1] != end]

        def refuse(name: str, frames: list[bytes]) -> None:
            raise _wire.Rejected("it is repeated or out of order")

        with suppress(_wire.Disagreement):  # a neighbour has gone on to another run
            self._wait(end, self._neighbours, unfinished, refuse)
        for name in self._neighbours:  # again, for one that has restarted since
            self._ask(name, end)
        return unfinished()

    def _wait(
        self,
        step: int,
        asked: Collection[str],
        missing: Callable[[], Collection[str]],
        accept: Callable[[str, list[bytes]], None],
    ) -> Collection[str]:
        for name in asked:
            self._ask(name, step)
        self._faults.clear()
        now, pause = time.monotonic(), _FIRST_RETRY
        deadline, retry = now + self._timeout, now + pause
        while missing() and (now := time.monotonic()) < deadline:
            if now >= retry:
                for name in missing():
                    self._clients.pop(name).close(linger=0)
                    self._ask(name, step)
                pause = min(2 * pause, _LONGEST_RETRY)
                retry = now + pause
            self._poll(min(retry, deadline) - now, accept)
        return missing()

    def _poll(self, seconds: float, accept: Callable[[str, list[bytes]], None]) -> None:
        poller = zmq.Poller()
        for socket in self._gate, self._server, *self._clients.values():
            poller.register(socket, zmq.POLLIN)
        ready = dict(poller.poll(int(seconds * 1000) + 1))
        if self._gate in ready:
            self._admit()
        if self._server in ready:
            self._take_question()
        for name, client in self._clients.items():
            if client in ready:
                try:
                    accept(name, client.recv_multipart())
                except _wire.Rejected as reason:
                    self._reject(name, reason)

    def _admit(self) -> None:
        """Answer one ZAP request (ZeroMQ RFC 27), naming the neighbour that holds the key."""
        version, number, _, address, _, mechanism, *credentials = self._gate.recv_multipart()
        for name, neighbour in self._neighbours.items():
            if (mechanism, credentials) == (b"CURVE", [neighbour.key]):
                self._gate.send_multipart([version, number, b"200", b"", name.encode(), b""])
                return
        self._gate.send_multipart([version, number, b"400", b"", b"", b""])
        origin = address.decode(errors="replace")
        self._report(f"Refused a connection from {origin}: its key is not a neighbour's.")

    def _take_question(self) -> None:
        route, *frames = self._server.recv_multipart(copy=False)
        name = str(frames[0]["User-Id"])
        try:
            step, values = _wire.decode(frames[0].bytes, self._fingerprint, f"Site {name!r}")
            if len(frames) > 1 or values.size:
                raise _wire.Rejected("it is malformed")
        except _wire.Rejected as reason:
            self._reject(name, reason)
        except _wire.Disagreement:
            self._send(name, route.bytes, _wire.encode(self._fingerprint, 0))  # so that both know
            raise
        else:
            self._questions[name] = route.bytes, step
            self._answer()

    def _answer(self) -> None:
        for name, (route, step) in list(self._questions.items()):
            if step < len(self._outbox):
                self._send(name, route, self._outbox[step])
                del self._questions[name]

    def _send(self, name: str, route: bytes, message: bytes) -> None:
        # A ROUTER never blocks: what it cannot deliver it drops, and the neighbour asks again.
        held = self._received[name].to_bytes(_wire.HELD_BYTES, "little")
        self._server.send_multipart([route, held, message])

    def _open(self, name: str, frames: list[bytes]) -> tuple[int, int, Values]:
        if len(frames) != 2 or len(frames[0]) != _wire.HELD_BYTES:
            raise _wire.Rejected("it is malformed")
        step, values = _wire.decode(frames[1], self._fingerprint, f"Site {name!r}")
        return int.from_bytes(frames[0], "little"), step, values

    def _ask(self, name: str, step: int) -> None:
        if name not in self._clients:
            neighbour = self._neighbours[name]
            client = self._socket(zmq.DEALER, neighbour.address, self._most_bytes)
            client.curve_serverkey = neighbour.key
            client.connect(f"tcp://{neighbour.address}")
            self._clients[name] = client
        with suppress(zmq.Again):  # the connection was refused or cut; the retry replaces it
            self._clients[name].send(_wire.encode(self._fingerprint, step), zmq.NOBLOCK)

    def _socket(self, kind: int, address: str, most_bytes: int) -> Socket:
        socket = self._context.socket(kind)
        socket.curve_publickey, socket.curve_secretkey = self._keys.public, self._keys.secret
        socket.maxmsgsize = most_bytes
        socket.rcvhwm = socket.sndhwm = _QUEUE
        socket.ipv6 = address.startswith("[")
        return socket

    def _reject(self, name: str, reason: _wire.Rejected) -> None:
        self._faults[name] = f" (its last message was rejected: {reason})"
        self._report(f"Rejected a message from {name!r} in step {len(self._outbox)}: {reason}.")

    def _report(self, text: str) -> None:
        """Say each thing once, and stop before a hostile sender can fill the disk."""
        if text not in self._reported and len(self._reported) < _MOST_REPORTS:
            self._reported.add(text)
            last = " No more will be reported." if len(self._reported) == _MOST_REPORTS else ""
            _log.warning("%s%s", text, last)
