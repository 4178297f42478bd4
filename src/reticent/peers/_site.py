"""One site's run on a network: greet, charge, take the noisy rounds, pool, and leave."""

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reticent._errors import DataError, PolicyError
from reticent.peers import _wire
from reticent.peers._accounts import Location, open_ledger
from reticent.peers._arguments import positive
from reticent.peers._journal import Journal
from reticent.peers._keys import KeyPair
from reticent.peers._method import Oracle
from reticent.peers._network import Network, parse_address
from reticent.peers._rows import DataFile, Rows
from reticent.peers._simulator import pool
from reticent.peers._transport import Link, Neighbour, Silence
from reticent.peers._vectors import Floats

LOOPBACK = "127.0.0.1"
_log = logging.getLogger("reticent")


@dataclass(frozen=True)
class Outcome:
    estimate: Floats
    gaps: Floats
    """By round, this site's mean squared distance from its neighbours."""


class Site:
    """Making one checks all that can be checked alone, and spends nothing.

    In each step, a site offers one message and then waits for all its neighbours'. With D the
    most hops between two sites, the steps are:

    - D empty greetings. Each waits for the one before, so after the last, every site in the
      network is known to be running, to hold the same problem and to be able to pay.
    - The method's rounds. The whole run is charged before the first.
    - For a pooled method, D - 1 tables of the last estimates known so far, which cost nothing.
    """

    def __init__(
        self,
        network: Network,
        keys: KeyPair,
        data: Path,
        ledger: Location,
        budget: object,
        amend: bool = False,
    ) -> None:
        self._network, self._keys, self._method = network, keys, network.method
        self._me = network.index(keys.site)
        if network.sites[keys.site].public_key != keys.public.hex():
            raise PolicyError(
                f"The network file lists another key for {keys.site!r}. Use the key that goes with "
                "it, or have the file updated at every site."
            )
        problem = network.problem
        self._data = DataFile(data, problem.columns, problem.given.person)
        self.cost = self._method.cost(self._me)
        self.ledger = open_ledger(
            ledger, budget, self.cost, problem.unit, problem.given.person, [data], amend
        )
        self.journal = Journal(self.ledger, network.run, keys.site, network.fingerprint, self.cost)
        self._neighbours = {
            network.names[at]: int(at) for at in np.flatnonzero(network.hops[self._me] == 1)
        }
        self._greetings = int(network.hops.max())
        self._messages = self._method.rounds + (self._greetings - 1 if self._method.pooled else 0)

    def run(
        self,
        deliver: Callable[[Outcome], None],
        *,
        timeout: float,
        listen: str | None = None,
        progress: Callable[[int], None] = lambda round: None,
    ) -> None:
        """Start or resume. `deliver` gets the result, and then the site waits for stragglers."""
        if self.journal.closed:
            deliver(self._outcome())
            return
        # Before the charge, so that a file that cannot be read costs nothing.
        rows = self._data.read() if len(self.journal.messages) < self._method.rounds else None
        with closing(self._link(listen, positive(timeout, "timeout"))) as link:
            try:
                self._greet(link)
                if self.journal.result() is None:
                    self._work(link, rows, progress)
            except (Silence, _wire.Disagreement, DataError) as error:
                raise type(error)(f"{error} {self._standing()}") from None
            deliver(self._outcome())
            if silent := link.leave():
                _log.warning(
                    "This site is done, but %s did not say the same. If they need its messages, "
                    "run this command again; that is free.",
                    ", ".join(map(repr, silent)),
                )
            else:
                self.journal.close()

    def _link(self, listen: str | None, timeout: float) -> Link:
        sites = self._network.sites
        listed, port = parse_address(sites[self._keys.site].address)
        if listen is None and listed not in (LOOPBACK, "localhost"):
            _log.warning(
                "This site is listed at %s but listens on loopback only. Unless a tunnel brings "
                "neighbours here, stop and add --listen with one of this machine's IP addresses.",
                listed,
            )
        host, port = parse_address(listen or LOOPBACK, port)
        neighbours = {
            name: Neighbour(sites[name].address, bytes.fromhex(sites[name].public_key))
            for name in self._neighbours
        }
        most = max(self._width(1), self._width(self._messages))
        fingerprint = self._network.fingerprint
        return Link(self._keys, f"{host}:{port}", neighbours, fingerprint, most, timeout)

    def _greet(self, link: Link) -> None:
        """Offer the greetings, and then whatever an earlier process stored."""
        for step in range(self._greetings):
            if step and not self.journal.charged:
                self._gather(link, step - self._greetings)
            link.publish(_wire.encode(self._network.fingerprint, step))
        for message in self.journal.messages:
            link.publish(message)

    def _work(self, link: Link, rows: Rows | None, progress: Callable[[int], None]) -> None:
        method, journal, fingerprint = self._method, self.journal, self._network.fingerprint
        oracle: Oracle | None = None
        while True:
            made = len(journal.messages)
            heard = self._gather(link, made)
            if not journal.charged:
                given = self._network.problem.given
                journal.charge({"method": given.method, "loss": given.loss, **method.settings()})
            if made:
                heard[self._me] = _wire.decode(journal.messages[-1], fingerprint, "The ledger")[1]
            gap = self._gap(heard) if 1 <= made <= method.rounds else None
            if made == self._messages:
                journal.finish(self._last_estimate(heard).tolist(), gap)
                return
            if made < method.rounds:
                assert rows is not None
                oracle = oracle or self._network.problem.oracle(method, [rows])
                values = self._advance(made + 1, heard, oracle)
            else:
                values = self._table(made, heard)
            message = _wire.encode(fingerprint, self._greetings + made, values.ravel())
            journal.append(message, gap)
            link.publish(message)
            progress(min(made + 1, method.rounds))

    def _gather(self, link: Link, number: int) -> dict[int, Floats]:
        """The neighbours' messages of this number: 1 is round 1, and 0 the last greeting."""
        heard = link.gather(self._greetings + number - 1, partial(self._check, number))
        if link.held > self._greetings + len(self.journal.messages):
            raise PolicyError(
                "A neighbour holds messages from this site that its ledger does not, so the ledger "
                "is new or an old copy. Going on would spend twice. Restore the latest ledger."
            )
        return {self._neighbours[name]: values for name, values in heard.items()}

    def _width(self, number: int) -> int:
        if number > self._method.rounds:
            return len(self._network.names) * self._method.dimensions
        return self._method.start.size if number > 0 else 0

    def _check(self, number: int, values: Floats) -> None:
        if values.size != self._width(number):
            raise _wire.Rejected(f"it holds {values.size} numbers, not {self._width(number)}")
        if np.abs(values).max(initial=0) > self._method.limit:
            raise _wire.Rejected("it holds a number that no site would send")

    def _advance(self, round: int, heard: Mapping[int, Floats], oracle: Oracle) -> Floats:
        """The simulator's own mixing and step, for one row. Strangers' rows get no weight in it."""
        messages = np.tile(self._method.start, (len(self._network.names), 1))
        if round > 1:
            messages[list(heard)] = list(heard.values())
        me = np.array([self._me])
        return self._method.advance(round, self._method.graph.at(round)(messages)[me], me, oracle)

    def _gap(self, heard: Mapping[int, Floats]) -> float:
        order = [self._me, *self._neighbours.values()]
        estimates = self._method.estimates(np.array([heard[site] for site in order]))
        return float(((estimates[1:] - estimates[0]) ** 2).sum(axis=1).mean())

    def _table(self, number: int, heard: Mapping[int, Floats]) -> Floats:
        """The last estimates of the sites one hop further off than these messages reached."""
        hops, reached = self._network.hops, number - self._method.rounds
        table = np.zeros((len(hops), self._method.dimensions))
        # This site goes last, so that nobody can overwrite what it already knows.
        for sender in (*self._neighbours.values(), self._me):
            if reached == 0:
                table[sender] = self._method.estimates(heard[sender][None])[0]
            else:
                known = hops[sender] <= reached
                table[known] = heard[sender].reshape(table.shape)[known]
        return table

    def _last_estimate(self, heard: Mapping[int, Floats]) -> Floats:
        if self._method.pooled:
            return pool(self._table(self._messages, heard))
        return self._method.estimates(heard[self._me][None]).ravel()

    def _outcome(self) -> Outcome:
        stored = self.journal.result() or {}
        return Outcome(np.array(stored["estimate"]), np.array(stored["gaps"]))

    def _standing(self) -> str:
        if not self.journal.charged:
            return "Nothing was charged. Run this command again once every site is ready."
        done = min(len(self.journal.messages), self._method.rounds)
        return (
            f"{done} of {self._method.rounds} rounds are stored. Run this command again to resume; "
            "that is free."
        )
