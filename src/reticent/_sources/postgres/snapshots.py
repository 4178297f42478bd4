"""All of a policy's tables as they were at one moment."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from reticent._errors import DataError
from reticent._sources.postgres.sessions import Session


class _Sessions(ExitStack):
    """One for each address. Those that lead to the same database share a snapshot."""

    def __init__(self) -> None:
        super().__init__()
        self._begun: dict[str, Session] = {}
        self._private: Session | None = None

    def begun_at(self, address: str) -> Session | None:
        return self._begun.get(address)

    def at(self, address: str, private: bool) -> Session:
        if address not in self._begun:
            new = self.enter_context(Session(address))
            database = new.database  # asked first, as any query settles a transaction's snapshot
            new.begin(next((s for s in self._begun.values() if s.database == database), None))
            self._begun[address] = new
        session = self._begun[address]
        if private:
            self._private = session if self._private is None else self._private
            if self._private.database != session.database:
                raise DataError(
                    f"{self._private.name} and {session.name} are two databases, which cannot be "
                    "read as of one moment. Keep the policy's private tables in one."
                )
        return session


_shared: ContextVar[_Sessions | None] = ContextVar("sessions", default=None)


@contextmanager
def one_snapshot() -> Iterator[None]:
    """Checks and scans of a database in this block, and on this thread, see the same rows.

    A connection is made only when one is needed, and ends with the outermost block.
    """
    if _shared.get() is not None:
        yield
        return
    with _Sessions() as sessions:
        sessions.callback(_shared.reset, _shared.set(sessions))
        yield


def begun_at(address: str) -> Session | None:
    """The session of the `one_snapshot` block, if that has needed one."""
    shared = _shared.get()
    return None if shared is None else shared.begun_at(address)


@contextmanager
def session_at(address: str, *, private: bool) -> Iterator[Session]:
    """The session of the `one_snapshot` block, or else one for this block alone."""
    with _Sessions() as own:
        shared = _shared.get()
        yield (own if shared is None else shared).at(address, private)
