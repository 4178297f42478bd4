"""One site's run on a network: check, greet, charge, take the noisy rounds, and leave."""

import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from reticent._errors import DataError, PolicyError
from reticent.peers import _wire
from reticent.peers._accounts import Location, open_ledger
from reticent.peers._arguments import positive
from reticent.peers._journal import Journal, stored_format
from reticent.peers._keys import KeyPair
from reticent.peers._lockstep import Lockstep
from reticent.peers._network import Network, parse_address
from reticent.peers._outcome import Outcome
from reticent.peers._protocol import Protocol
from reticent.peers._relay import Relay
from reticent.peers._rows import Rows, SiteTable
from reticent.peers._sums import SumMethod
from reticent.peers._transport import Link, Neighbour, Silence

LOOPBACK = "127.0.0.1"
_log = logging.getLogger("reticent")


class Site:
    """Making one checks all that can be checked alone, and spends nothing."""

    def __init__(
        self,
        network: Network,
        keys: KeyPair,
        data: Path,
        ledger: Location,
        budget: object,
        amend: bool = False,
    ) -> None:
        self._keys, me = keys, network.index(keys.site)
        if network.sites[keys.site].public_key != keys.public.hex():
            raise PolicyError(
                f"The network file lists another key for {keys.site!r}. Use the key that goes with "
                "it, or have the file updated at every site."
            )
        problem = network.problem
        self._data = SiteTable(data, problem.columns, problem.given.person)
        self.cost = network.method.cost(me)
        self.ledger = open_ledger(
            ledger, budget, self.cost, problem.unit, problem.given.person, [data], amend
        )
        if stored_format(self.ledger, network.run, keys.site) == 1:
            network = network.as_begun_in_format_1()
        self.network, summing = network, isinstance(network.method, SumMethod)
        self.journal = Journal(
            self.ledger, network.run, keys.site, network.fingerprint, self.cost, 2 if summing else 1
        )
        self._protocol: Protocol = (
            Relay(network, me, self.journal, keys)
            if summing
            else Lockstep(network, me, self.journal)
        )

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
            deliver(self.outcome())
            return
        # Before the charge, so that a file that cannot be read costs nothing.
        rows = self._read() if self._protocol.rounds_stored < self.network.method.rounds else None
        with closing(self._link(listen, positive(timeout, "timeout"))) as link:
            try:
                self._protocol.greet(link)
                if self.journal.result() is None:
                    self._protocol.work(link, rows, progress)
            except (Silence, _wire.Disagreement, DataError) as error:
                raise type(error)(f"{error} {self._standing()}") from None
            deliver(self.outcome())
            if silent := link.leave():
                _log.warning(
                    "This site is done, but %s did not say the same. If they need its messages, "
                    "run this command again; that is free.",
                    ", ".join(map(repr, silent)),
                )
            else:
                self.journal.close()

    def _read(self) -> Rows:
        rows = self._data.read()
        if rows.left_out:
            _log.warning("(private) %s", rows.complaint)
        return rows

    def _link(self, listen: str | None, timeout: float) -> Link:
        sites = self.network.sites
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
            for name in self._protocol.neighbours
        }
        most, fingerprint = self._protocol.most_values, self.network.fingerprint
        return Link(self._keys, f"{host}:{port}", neighbours, fingerprint, most, timeout)

    def outcome(self) -> Outcome:
        return Outcome.from_stored(self.journal.result() or {})

    def _standing(self) -> str:
        if not self.journal.charged:
            return "Nothing was charged. Run this command again once every site is ready."
        return (
            f"{self._protocol.rounds_stored} of {self.network.method.rounds} rounds are stored. "
            "Run this command again to resume; that is free."
        )
