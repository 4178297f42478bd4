"""A fork waits until no other thread has a ledger or a record open.

SQLite notes a process's locks in memory. A child would inherit those of a thread that it does not
have, and wait for them for ever.
"""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_WAIT_SECONDS = 120  # so that a thread which waits for the forking one cannot hang both


class _Gate:
    def __init__(self) -> None:
        self._open: Counter[int] = Counter()
        self._reset()

    @contextmanager
    def held(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: self._open[thread] or not self._forks)
            self._open[thread] += 1
        try:
            yield
        finally:
            with self._changed:
                self._open -= Counter([thread])
                self._changed.notify_all()

    def before(self) -> None:
        self._changed.acquire()
        self._forks += 1
        self._changed.wait_for(lambda: self._open.keys() <= {threading.get_ident()}, _WAIT_SECONDS)

    def in_parent(self) -> None:
        self._forks -= 1
        self._changed.notify_all()
        self._changed.release()

    def in_child(self) -> None:
        self._open &= Counter({threading.get_ident(): self._open.total()})
        self._reset()

    def _reset(self) -> None:
        self._changed, self._forks = threading.Condition(), 0


_gate = _Gate()
no_fork = _gate.held
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_gate.before, after_in_parent=_gate.in_parent, after_in_child=_gate.in_child
    )
