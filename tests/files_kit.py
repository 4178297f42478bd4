"""One small simulated table, and its answers worked out by hand."""

import csv
import io

import pyarrow as pa
from tables_kit import TIERS, table, values

from reticent._sources import FrameSource, ReadOptions, connect
from reticent._sources.columns import Fault
from reticent._sources.faults import Finding, worth_telling
from reticent._sources.selection import read

HEADER = ["person_id", "region", "amount", "day", "paid", "consent"]
ROWS = [
    ["7", "north", "1234.5", "2024-01-31", "true", "strict"],
    ["7", "Zürich", "12.25", "2024-03-04", "false", "standard"],
    ["José", "north", "-7.5", "2024-07-15", "true", "standard"],
    ["90071992547409930001", "north", "", "2024-12-01", "true", "standard"],
    ["90071992547409930002", "Zürich", "2500", "", "", "public"],
]
COLUMNS = {
    "region": {"keys": ["north", "Zürich"]},
    "amount": {"bounds": [-100, 5000]},
    "day": {"type": "date"},
    "paid": {"type": "boolean"},
}
BUDGET = TIERS | {
    "tiers": {name: {"epsilon": 1e14 * (at + 1)} for at, name in enumerate(TIERS["tiers"])}
}
SQL = (
    "SELECT region, COUNT(*), COUNT(DISTINCT person_id), SUM(amount), "
    "SUM(100 * MONTH(day) + DAY(day)), SUM(paid) FROM t GROUP BY region"
)
ANSWER = [("north", 3, 3, 1227, 131 + 715 + 1201, 3), ("Zürich", 2, 2, 2512.25, 304, 0)]


def written(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def opened(source, **read):
    return table(source=source, person="person_id", columns=COLUMNS, budget=BUDGET, read=read)


def answer(source, **read):
    rows = values(opened(source, **read), SQL)
    return [(key, *(round(value, 2) for value in rest)) for key, *rest in rows]


def _read(cells, reader, settings, query):
    """`cells` is a source with a column c, or that column."""
    if not hasattr(cells, "scans"):
        cells = FrameSource(pa.table({"c": cells}), ReadOptions(**settings))
    with connect() as db:
        found = read(db, cells, {"c": ("c", reader)}, faults=True, lines=True)
        return found, db.sql(query.format(found.sql)).fetchall()


def column_of(cells, reader, **settings):
    _, rows = _read(cells, reader, settings, "SELECT c FROM ({}) ORDER BY line")
    return [value for (value,) in rows]


def found_in(cells, reader, **settings):
    query = "SELECT c_fault, count(*) FROM ({}) WHERE c_fault NOT NULL GROUP BY 1"
    found, counts = _read(cells, reader, settings, query)
    findings = [Finding("c", reader, Fault(fault), count) for fault, count in counts]
    return worth_telling(findings, (scan.delimiter for scan in found.scans))


def warned(caplog):
    """The private warnings so far, without the closing pointer to `check`."""
    found = [text for text in caplog.messages if "(private)" in text]
    return [text for text in found if "reticent check" not in text]
