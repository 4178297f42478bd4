"""Exact sums over a spanning tree: each goes up to the root, and its total comes back down."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from reticent._errors import PolicyError
from reticent._noise import random_bytes
from reticent.peers import _wire
from reticent.peers._journal import Journal
from reticent.peers._keys import KeyPair
from reticent.peers._masks import Masks, Secrets
from reticent.peers._network import Network
from reticent.peers._protocol import Protocol
from reticent.peers._records import Records
from reticent.peers._rows import Rows
from reticent.peers._sums import Solver, SumMethod
from reticent.peers._traffic import NONCE_WORDS, sum_widths
from reticent.peers._transport import Link
from reticent.peers._vectors import Floats, Words


class Relay(Protocol):
    """Each sum is two messages: this site's vector plus its children's, and then the total.

    The greeting is an empty sum. With `colluding`, the next holds a fresh nonce from each site.
    Every later vector is masked, under keys that depend on all the nonces and on the round. So a
    mask is used for one stored vector alone, even if a run's name is used with a new ledger.
    Nothing here can take a mask off: they cancel once every site's vector is in, and not before.
    """

    greetings = 2

    def __init__(self, network: Network, me: int, journal: Journal, keys: KeyPair) -> None:
        super().__init__(network, me, journal)
        assert isinstance(network.method, SumMethod)
        self._method, self._widths = network.method, sum_widths(network.method)
        self._above = [network.names[at] for at in network.tree.above(me)]
        self._below = [network.names[at] for at in network.tree.children(me)]
        self.most_values = max(self._widths)
        self._rows: Rows | None = None
        self._secrets = None
        if self._method.colluding is not None:
            public = [bytes.fromhex(site.public_key) for site in network.sites.values()]
            self._secrets = Secrets(keys.secret, me, public)
        self._first = 0 if self._secrets is None else 1  # the place of round 1 among the sums

    @property
    def rounds_stored(self) -> int:
        return max((len(self._journal.messages) + 1) // 2 - self._first, 0)

    def greet(self, link: Link) -> None:
        journal, made = self._journal, len(self._journal.messages)
        greetings = [_wire.encode(self._network.fingerprint, step) for step in range(2)]
        if journal.charged:
            link.holds(self._below, (made + 1) // 2 * 2 + 1)
            link.holds(self._above, made // 2 * 2 + 2)
            for message in *greetings, *journal.messages:
                link.publish(message)
        if made == 2 * len(self._widths):
            return
        # A site that resumes listens too, to learn if its ledger has lost what they hold.
        for step, senders in enumerate([self._below, self._above]):
            self._gather(link, step, senders, 0)
            if not journal.charged:
                link.publish(greetings[step])

    def work(self, link: Link, rows: Rows | None, progress: Callable[[int], None]) -> None:
        self._charge()
        method, solver, masks, self._rows = self._method, self._method.solver(), None, rows
        if self._secrets is not None:
            nonces = self._sum(link, 0, self._nonce)
            # Whatever others put in, this site's own nonce makes the session a new one.
            mine = self._own_place(self._stored(0))
            if (self._own_place(nonces) != mine).any():
                raise self._spoiled()
            masks = Masks(self._secrets, self._network.fingerprint + nonces.astype("<u8").tobytes())
        for round in range(1, method.rounds + 1):
            vector = partial(self._vector, round, solver, masks)
            method.update(round, solver, self._sum(link, self._first + round - 1, vector))
            progress(round)
        self._journal.finish(solver.result().stored())

    def _own_place(self, nonces: Words) -> Words:
        return nonces[NONCE_WORDS * self._me :][:NONCE_WORDS]

    def _nonce(self) -> Words:
        vector = np.zeros(self._widths[0], dtype=np.uint64)
        self._own_place(vector)[:] = np.frombuffer(random_bytes(8 * NONCE_WORDS), np.uint64)
        vector[-1] = 1
        return vector

    @cached_property
    def _records(self) -> Records:
        assert self._rows is not None
        return self._network.problem.records(self._method, [self._rows])

    def _vector(self, round: int, solver: Solver, masks: Masks | None) -> Words:
        (noisy,) = self._method.noisy_totals(round, solver, self._records, np.array([self._me]))
        counted = np.append(noisy, np.uint64(1))
        return counted if masks is None else masks.hide(round, counted)

    def _sum(self, link: Link, number: int, vector: Callable[[], Words]) -> Words:
        """The total of one sum. `vector` is asked for only if this site has not stored its part."""
        up, width = 2 * number, self._widths[number]
        if len(self._journal.messages) == up:
            own = vector()
            below = self._gather(link, self.greetings + up, self._below, width)
            if number < self._first:  # no child gets a say in this site's nonce
                for part in below:
                    self._own_place(part)[:] = 0
            self._offer(link, np.sum([own, *below], axis=0, dtype=np.uint64))
        if len(self._journal.messages) == up + 1:
            above = self._gather(link, self.greetings + up + 1, self._above, width)
            self._offer(link, above[0] if above else self._stored(up))
        total = self._stored(up + 1)
        if total[-1] != len(self._network.names):
            raise self._spoiled()
        return total[:-1]

    def _spoiled(self) -> PolicyError:
        return PolicyError(
            "The sites' messages do not add up, so one of them sent something false. The run "
            "cannot go on. To start again, and pay again, give the network file a new run name."
        )

    def _stored(self, index: int) -> Words:
        message = self._journal.messages[index]
        return _wire.decode(message, self._network.fingerprint, "The ledger")[1].view(np.uint64)

    def _offer(self, link: Link, values: Words) -> None:
        step = self.greetings + len(self._journal.messages)
        message = _wire.encode(self._network.fingerprint, step, values)
        self._journal.append(message)
        link.publish(message)

    def _gather(self, link: Link, step: int, senders: list[str], width: int) -> list[Words]:
        def check(values: Floats | Words) -> None:
            if values.size != width or (width and values.dtype != np.uint64):
                raise _wire.Rejected(f"it does not hold {width} whole numbers")

        heard = link.gather(step, check, senders)
        self._check_memory(link)
        return [values.view(np.uint64) for values in heard.values()]
