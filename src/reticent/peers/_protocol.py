"""What a site needs from a way of exchanging messages."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from reticent._errors import PolicyError
from reticent.peers._journal import Journal
from reticent.peers._network import Network
from reticent.peers._rows import Rows
from reticent.peers._transport import Link


class Protocol(ABC):
    """A site offers `greetings` empty messages, and then those of its journal, one a step.

    Guarantees that nothing is charged until every site in the network is known to be running, to
    hold the same problem and to be able to pay; and that nothing is offered before it is stored.
    """

    greetings: int
    most_values: int
    """In one message."""

    def __init__(self, network: Network, me: int, journal: Journal) -> None:
        self._network, self._me, self._journal = network, me, journal
        self.neighbours = network.neighbours(me)

    @property
    @abstractmethod
    def rounds_stored(self) -> int: ...

    @abstractmethod
    def greet(self, link: Link) -> None:
        """Offer the greetings, and then whatever an earlier process stored."""

    @abstractmethod
    def work(self, link: Link, rows: Rows | None, progress: Callable[[int], None]) -> None:
        """Charge, if that is not done, and carry on until the result is stored."""

    def _charge(self) -> None:
        if not self._journal.charged:
            given, settings = self._network.problem.given, self._network.method.settings()
            self._journal.charge({"method": given.method, "loss": given.loss, **settings})

    def _check_memory(self, link: Link) -> None:
        if link.held > self.greetings + len(self._journal.messages):
            raise PolicyError(
                "A neighbour holds messages from this site that its ledger does not, so the ledger "
                "is new or an old copy. Going on would spend twice. Restore the latest ledger."
            )
