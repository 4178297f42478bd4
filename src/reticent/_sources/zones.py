"""Time zones, by the names that DuckDB has built in, so that none is looked up or fetched."""

import re
from functools import cache

import duckdb

from reticent._errors import DataError

UTC = "UTC"


def offset_seconds(zone: str) -> int | None:
    """How far ahead of UTC a zone such as +05:30 is. None for a zone that has a name."""
    if zone == UTC:
        return 0
    if found := re.fullmatch(r"([-+])(0[0-9]|1[0-7]):?([0-5][0-9])", zone):
        return int(f"{found[1]}60") * (60 * int(found[2]) + int(found[3]))
    return None


@cache
def zone_names() -> dict[str, str]:
    """Each name, under its lower case."""
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as db:
        return dict(db.sql("SELECT lower(name), name FROM pg_timezone_names()").fetchall())


def known_zone(zone: str) -> str | None:
    """The zone in a spelling that is safe in SQL, if there is such a zone."""
    return zone if offset_seconds(zone) is not None else zone_names().get(zone.lower())


def local_zone(chosen: str | None, stored: str | None) -> str:
    """Whose days and hours a column's are: the policy's zone, or else its own, or else UTC."""
    if zone := known_zone(chosen or stored or UTC):
        return zone
    raise DataError(
        f"A column is stored with the unknown time zone {stored!r}. Say whose days are meant in "
        'the policy\'s [read], as in timezone = "Europe/Zurich".'
    )
