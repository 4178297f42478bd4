"""Small ways to read a table on the tests' server."""

import pytest
from tables_kit import HUGE, spent, table

import reticent as rt
from reticent._sources import Declared, ReadOptions, connect, select
from reticent._sources.cells import identity
from reticent._sources.postgres import PostgresSource

TOTALS = "SELECT COUNT(*), SUM(x) FROM t"


def opened(address, name="visits", **changes):
    return table(source=address, read={"table": name}, **changes)


def joined(address, name, **kind):
    """The settings of a joined table `o`."""
    columns = {"g": {"keys": ["a", "b"]}}
    return {"o": {"source": address, "read": {"table": name}, "columns": columns, **kind}}


def refusal(table, sql=TOTALS):
    """The message of a refusal that cost nothing."""
    with pytest.raises(rt.DataError) as caught:
        table.query(sql, epsilon=HUGE)
    assert spent(table) == 0
    return str(caught.value)


def source(database, name="visits", person=None, **read):
    return PostgresSource(
        database.address(), ReadOptions(table=name, warnings=False, **read), person
    )


def cells(source, **types):
    """Columns as a query reads them, in the table's order. The type "id" is the person's."""
    wanted = {
        f"c{at}": (name, identity if kind == "id" else Declared(kind))
        for at, (name, kind) in enumerate(types.items())
    }
    with connect() as db:
        rows = db.sql(select(db, source, wanted)).fetchall()
    return {name: [row[at] for row in rows] for at, name in enumerate(types, 1)}


def scanned(source, names, columns="count(*)", between=lambda: None):
    """`columns` of each step of a scan."""
    with connect() as db:
        (scan,), found = source.scans(db, names, lines=True), []
        for _ in scan.steps:
            found += db.sql(f"SELECT {columns} FROM ({scan.sql})").fetchall()
            between()
    return found
