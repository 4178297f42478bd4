"""What the service holds the table and its requests to. All of it is public."""

from dataclasses import dataclass

MOST_BODY_BYTES = 64 * 1024
REQUESTS_A_SECOND, BURST = 500, 1000  # for each analyst, and for all unknown tokens together
MOST_WAITING_EACH, MOST_WAITING = 64, 512
MOST_CONNECTIONS = 900  # below the usual limit on open files
MOST_GROUPS = 100_000
MOST_PLANNING_SECONDS = 10


@dataclass(frozen=True)
class Limits:
    """Deadlines follow from these, so they must not be copied from the rows."""

    most_rows: int = 200_000
    """In each table."""
    most_rows_each: int | None = None
    """Of one person, in each table. Without it, one person may have them all."""
    longest_text: int = 200
    """In bytes, of a cell that is read."""
    longest_wait: int = 30
    """In seconds. A query whose deadline would be later is refused."""
    slower: float = 1
    """What every deadline is multiplied by."""
