"""The sizes of the sums that sites relay."""

from reticent.peers import _wire
from reticent.peers._network import Network
from reticent.peers._sums import SumMethod

NONCE_WORDS = 2


def sum_widths(method: SumMethod) -> list[int]:
    """The numbers in each sum. Each ends with a count of the sites, which checks the masks."""
    nonces = [] if method.colluding is None else [NONCE_WORDS * len(method.costs)]
    return [width + 1 for width in (*nonces, *map(method.width, range(1, method.rounds + 1)))]


def bytes_sent(network: Network, site: int) -> int:
    """In a whole run with nothing asked twice, before encryption. A link carries each sum once."""
    assert isinstance(network.method, SumMethod)
    question, widths = _wire.size(0), [0, *sum_widths(network.method)]
    a_link = sum(question + _wire.HELD_BYTES + _wire.size(width) for width in widths) + 2 * question
    return a_link * len(network.neighbours(site))
