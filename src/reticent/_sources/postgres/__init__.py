"""A table on a PostgreSQL server. The driver is loaded with the first connection."""

from reticent._sources.postgres.addresses import (
    Location,
    check_address,
    check_policy_path,
    is_address,
)
from reticent._sources.postgres.identities import Identifier
from reticent._sources.postgres.snapshots import one_snapshot
from reticent._sources.postgres.source import PostgresSource

__all__ = [
    "Identifier",
    "Location",
    "PostgresSource",
    "check_address",
    "check_policy_path",
    "is_address",
    "one_snapshot",
]
