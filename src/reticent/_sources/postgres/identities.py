"""Which table an address leads to, by its server's own word. No row is read, and none is locked."""

from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from reticent._errors import ReticentError
from reticent._sources.postgres.catalogue import Part, parts_of
from reticent._sources.postgres.sessions import Session
from reticent._sources.postgres.snapshots import begun_at

_DATABASE = """
SELECT oid::int8, datname::text, has_function_privilege('pg_control_system()', 'EXECUTE')
FROM pg_database WHERE datname = current_database()
"""


@dataclass(frozen=True)
class Identified:
    system: int | None
    """Drawn when the server was set up, and kept by its replicas. None if the role may not ask."""
    database_oid: int
    database: str
    parts: tuple[Part, ...]
    """The table, its partitions and its heirs."""


class Identifier:
    """Asks each session that reads at the address. Failing that, it connects once by itself."""

    def __init__(self, address: str, table: str) -> None:
        self._address, self._table = address, table
        self._asked = WeakKeyDictionary[Session, Identified | None]()
        self._latest: list[Identified | None] = []

    def __call__(self) -> Identified | None:
        """None if there is no such table, or no way to it: then none of its rows was read."""
        if (session := begun_at(self._address)) is not None:
            if session not in self._asked:
                self._asked[session] = _identify(session, self._table)
            self._latest = [self._asked[session]]
        elif not self._latest:
            found = None
            with suppress(ReticentError), Session(self._address) as session:
                session.begin()
                found = _identify(session, self._table)
            self._latest = [found]
        return self._latest[0]


def _identify(session: Session, table: str) -> Identified | None:
    if not (parts := parts_of(session, table)):
        return None
    ((oid, name, may_ask),), system = session.rows(_DATABASE), None
    if may_ask:
        ((system,),) = session.rows("SELECT system_identifier FROM pg_control_system()")
    return Identified(system, oid, name, parts)
