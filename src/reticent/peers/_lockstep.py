"""Methods in which each site mixes its own estimate with those of all its neighbours."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from reticent.peers import _wire
from reticent.peers._journal import Journal
from reticent.peers._method import Method, Oracle
from reticent.peers._network import Network
from reticent.peers._outcome import Outcome
from reticent.peers._protocol import Protocol
from reticent.peers._rows import Rows
from reticent.peers._simulator import pool
from reticent.peers._transport import Link
from reticent.peers._vectors import Floats, Words


class Lockstep(Protocol):
    """In each step, a site offers one message and then waits for all its neighbours'.

    With D the most hops between two sites, the steps are:

    - D empty greetings, each of which waits for the one before.
    - The method's rounds.
    - For a pooled method, D - 1 tables of the last estimates known so far, which cost nothing.
    """

    def __init__(self, network: Network, me: int, journal: Journal) -> None:
        super().__init__(network, me, journal)
        assert isinstance(network.method, Method)
        self._method = method = network.method
        self.greetings = int(network.hops.max())
        self._messages = method.rounds + (self.greetings - 1 if method.pooled else 0)
        self.most_values = max(self._width(1), self._width(self._messages))

    @property
    def rounds_stored(self) -> int:
        return min(len(self._journal.messages), self._method.rounds)

    def greet(self, link: Link) -> None:
        for step in range(self.greetings):
            if step and not self._journal.charged:
                self._gather(link, step - self.greetings)
            link.publish(_wire.encode(self._network.fingerprint, step))
        for message in self._journal.messages:
            link.publish(message)

    def work(self, link: Link, rows: Rows | None, progress: Callable[[int], None]) -> None:
        method, journal, fingerprint = self._method, self._journal, self._network.fingerprint
        oracle: Oracle | None = None
        while True:
            made = len(journal.messages)
            heard = self._gather(link, made)
            self._charge()
            if made:
                own = _wire.decode(journal.messages[-1], fingerprint, "The ledger")[1]
                heard[self._me] = own.view(np.float64)
            gap = self._gap(heard) if 1 <= made <= method.rounds else None
            if made == self._messages:
                gaps = np.array(journal.gaps + ([] if gap is None else [gap]))
                journal.finish(Outcome(self._last_estimate(heard), gaps).stored())
                return
            if made < method.rounds:
                assert rows is not None
                oracle = oracle or self._network.problem.oracle(method, [rows])
                values = self._advance(made + 1, heard, oracle)
            else:
                values = self._table(made, heard)
            message = _wire.encode(fingerprint, self.greetings + made, values.ravel())
            journal.append(message, gap)
            link.publish(message)
            progress(min(made + 1, method.rounds))

    def _gather(self, link: Link, number: int) -> dict[int, Floats]:
        """The neighbours' messages of this number: 1 is round 1, and 0 the last greeting."""
        step = self.greetings + number - 1
        link.holds(self.neighbours, step)  # to be here at all, this site had every earlier step
        heard = link.gather(step, partial(self._check, number), self.neighbours)
        self._check_memory(link)
        return {self.neighbours[name]: values.view(np.float64) for name, values in heard.items()}

    def _width(self, number: int) -> int:
        if number > self._method.rounds:
            return len(self._network.names) * self._method.dimensions
        return self._method.start.size if number > 0 else 0

    def _check(self, number: int, values: Floats | Words) -> None:
        if values.dtype != np.float64:
            raise _wire.Rejected("it is malformed")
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
        order = [self._me, *self.neighbours.values()]
        estimates = self._method.estimates(np.array([heard[site] for site in order]))
        return float(((estimates[1:] - estimates[0]) ** 2).sum(axis=1).mean())

    def _table(self, number: int, heard: Mapping[int, Floats]) -> Floats:
        """The last estimates of the sites one hop further off than these messages reached."""
        hops, reached = self._network.hops, number - self._method.rounds
        table = np.zeros((len(hops), self._method.dimensions))
        # This site goes last, so that nobody can overwrite what it already knows.
        for sender in (*self.neighbours.values(), self._me):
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
