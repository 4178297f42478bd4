"""The SQL that reads any source's columns, and private warnings about what it could not read."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import duckdb
import pyarrow as pa

from reticent._errors import DataError
from reticent._progress import report
from reticent._sources.cells import Reader, folded, identity
from reticent._sources.columns import (
    Cell,
    ColumnReader,
    Fault,
    Person,
    Plain,
    Tiers,
    identity_to_group,
    tidy_text,
)
from reticent._sources.faults import Finding, worth_telling
from reticent._sources.scans import Scan, Source
from reticent._sources.settings import QUIET, ReadOptions
from reticent._sources.stored_types import read_as, zone_of

Wanted = Mapping[str, tuple[str, Reader]]
"""For each alias, the source's column and how to read it."""

_log = logging.getLogger("reticent")
_serial = count()


@dataclass
class Cells:
    """A source as it has been read."""

    sql: str
    """Gives `broken`, each alias, and ALIAS_fault for those in `faulty`. With lines, also `scan`,
    `file`, `line`, and ALIAS_cell: the start of the text of a cell that has a fault."""
    readers: dict[str, ColumnReader]
    faulty: list[str]
    scans: list[Scan]
    strangers: dict[str, int]
    """For each alias with text keys, the cells that match none."""
    respelt: bool
    """Whether any text differs from its keys, even in case."""
    counts: Counter[tuple[str, Fault]] | None = None
    """Of each alias's faults, once they have been counted."""


def select(db: duckdb.DuckDBPyConnection, source: Source, wanted: Wanted) -> str:
    """SQL that gives, under each alias in `wanted`, a source column as its reader reads it.

    Each value depends on its own cell and the public settings alone. What could not be read is
    logged as a private warning, and goes nowhere else.
    """
    cells = read(db, source, wanted, faults=source.reading.warnings)
    return selected(db, cells, wanted, source.reading)


def select_clean(db: duckdb.DuckDBPyConnection, source: Source, wanted: Wanted) -> str:
    """`select`, for a source that `is_clean`: there is nothing to warn of or to respell."""
    cells = read(db, source, wanted, faults=False, respell=False)
    return selected(db, cells, wanted, QUIET)


def is_clean(db: duckdb.DuckDBPyConnection, cells: Cells, names: Mapping[str, str]) -> bool:
    return not (cells.respelt or _warnings(db, cells, names))


def selected(
    db: duckdb.DuckDBPyConnection, cells: Cells, wanted: Wanted, reading: ReadOptions
) -> str:
    """`select`, from cells that have been read already, perhaps with other columns."""
    names = {alias: name for alias, (name, _) in wanted.items()}
    if reading.warnings and (warnings := _warnings(db, cells, names)):
        for warning in *warnings, "`reticent check POLICY` gives the lines, free.":
            _log.warning("(private) %s", warning)
    report("Working")
    return f"SELECT {', '.join(['1 AS one', *wanted])} FROM ({cells.sql}) WHERE NOT broken"


def read(
    db: duckdb.DuckDBPyConnection,
    source: Source,
    wanted: Wanted,
    *,
    faults: bool,
    lines: bool = False,
    respell: bool = True,
) -> Cells:
    names = list(dict.fromkeys(name for name, _ in wanted.values()))
    scans = source.scans(db, names, lines=lines)
    readers = {alias: as_column_reader(reader, len(scans)) for alias, (_, reader) in wanted.items()}
    parts, faulty = [], set()
    for number, scan in enumerate(scans):
        stored = _stored(db, scan, names, source.reading)
        stages = _Stages(scan, number, lines)
        for alias, (name, given) in wanted.items():
            reader, cell = readers[alias], stored[name]
            exact = cell.is_text and not cell.spreadsheet  # there, digits may be a rounded id
            if given is identity_to_group and len(scans) == 1 and scan.steps and exact:
                reader = stages.set_integers_aside(alias, cell)
            if stages.add(alias, reader, cell, faults):
                faulty.add(alias)
        parts.append(f"({stages.rows(db)})")
    sql = as_written = " UNION ALL BY NAME ".join(parts)
    strangers = {}
    if any(isinstance(reader, Tiers) for reader in readers.values()):
        _refuse_broken_lines(db, parts, scans, lines)
    for alias, reader in readers.items():
        if reader.keys and respell:
            sql, strangers[alias] = _match_keys(db, sql, alias, reader.keys, source.reading)
    with_faults = [alias for alias in readers if alias in faulty]
    return Cells(sql, readers, with_faults, scans, strangers, sql != as_written)


def _refuse_broken_lines(
    db: duckdb.DuckDBPyConnection, parts: Sequence[str], scans: Sequence[Scan], lines: bool
) -> None:
    """A person's tier is the lowest of their rows, so leaving one out could raise it."""
    for rows, scan in zip(parts, scans, strict=True):
        first = f"SELECT {'file, line' if lines else '0, 0'} FROM {rows} WHERE broken ORDER BY ALL"
        for file, line in db.sql(f"{first} LIMIT 1").fetchall() if scan.broken else ():
            where = f"Line {line} of {scan.files[file]}" if lines else "A line of the source"
            raise DataError(
                f"(private) {where} is not a whole JSON object. Repair it: skipping it could "
                "raise its person's tier."
                + " `reticent check POLICY` finds it, free."
                * (not lines)
            )


def _stored(
    db: duckdb.DuckDBPyConnection, scan: Scan, names: Sequence[str], reading: ReadOptions
) -> dict[str, Cell]:
    relation = db.sql(scan.sql)
    types = dict(zip(relation.columns, relation.types, strict=True))
    kinds = scan.types or [None] * len(names)
    return {
        name: Cell(
            f"s{at}",
            read_as(kinds[at], types[f"s{at}"].id),
            reading,
            f"n{at}" if scan.mixed else "FALSE",
            scan.spreadsheet,
            zone_of(kinds[at]),
            scan.delimiter,
        )
        for at, name in enumerate(names)
    }


def as_column_reader(reader: Reader, scans: int) -> ColumnReader:
    if reader is identity or reader is identity_to_group:
        return Person(as_stored=scans == 1)
    return reader if isinstance(reader, ColumnReader) else Plain(reader)


class _Stages:
    """Nested SELECTs over a scan, so that each costly value is worked out once."""

    def __init__(self, scan: Scan, number: int, lines: bool) -> None:
        self._scan, self._lines, self._integers = scan, lines, list[str]()
        self._stages = [["*"] for _ in range(5)]
        self._kept = [f"{'broken' if scan.broken else 'FALSE'} AS broken"]
        self._kept += [f"{number} AS scan", "file", "line"] * lines

    def add(self, alias: str, reader: ColumnReader, cell: Cell, faults: bool) -> bool:
        """Returns whether the column has faults to count."""
        self._stages[2].append(f"{reader.value(cell)} AS wide_{alias}")
        self._stages[3].append(f"{reader.narrowed(f'wide_{alias}')} AS value_{alias}")
        self._kept.append(f"value_{alias} AS {alias}")
        if fault := faults and reader.fault(cell, f"value_{alias}"):
            self._stages[4].append(f"CAST({fault} AS TINYINT) AS {alias}_fault")
            self._kept.append(f"{alias}_fault")
            shown = f"{alias}_fault NOT IN ({Fault.COMMA_SEEN}, {Fault.POINT_SEEN})"
            text = f"CASE WHEN {shown} THEN left({cell.text}, 40) END AS {alias}_cell"
            self._kept += [text] * self._lines
        return bool(fault)

    def set_integers_aside(self, alias: str, cell: Cell) -> Person:
        """Keep the ids that are an integer's own text as integers. Returns a reader of the rest."""
        text, cast, whole = cell.text, f"cast_{alias}", f"whole_{alias}"
        self._stages[0].append(
            f"CASE WHEN {text} < ':' THEN TRY_CAST({text} AS BIGINT) END AS {cast}"
        )
        self._stages[1].append(
            f"CASE WHEN CAST({cast} AS VARCHAR) = {text} THEN {cast} END AS {whole}"
        )
        self._kept.append(whole)
        self._integers.append(alias)
        return Person(skipped=f"{whole} NOT NULL")

    def rows(self, db: duckdb.DuckDBPyConnection) -> str:
        """Rows that come in steps are copied into a table, which spills to disk if it must."""
        sql, table = self._scan.sql, f"rows{next(_serial)}"
        for stage in *self._stages, self._kept:
            sql = f"SELECT {', '.join(stage)} FROM ({sql})"
        if self._scan.steps is None:
            return sql
        for step, _ in enumerate(self._scan.steps):
            into = f"INSERT INTO {table}" if step else f"CREATE TEMP TABLE {table} AS"
            db.execute(f"{into} {sql}")
        sql = f"FROM {table}"
        for alias in self._integers:
            ids = f"whole_{alias}"
            if db.sql(f"SELECT 1 FROM {table} WHERE {alias} NOT NULL LIMIT 1").fetchall():
                ids = f"COALESCE({alias}, CAST({ids} AS VARCHAR))"
            sql = f"SELECT * REPLACE ({ids} AS {alias}) FROM ({sql})"
        return sql


def _match_keys(
    db: duckdb.DuckDBPyConnection, sql: str, alias: str, keys: Sequence[str], reading: ReadOptions
) -> tuple[str, int]:
    """Respell each value as the key that it is exactly or, failing that, the only one like it.

    That is a function of the cell and the keys. It is worked out once for each distinct spelling,
    and not applied at all where it would change nothing, as in a clean file.
    """
    listed, respelt = f"listed{(serial := next(_serial))}", f"respelt{serial}"
    db.register(listed, pa.table({"key": pa.array(keys, pa.string())}))
    spellings = f"SELECT {alias} AS spelling, count(*) AS cells FROM ({sql}) GROUP BY 1"
    db.execute(
        f"CREATE TEMP TABLE {respelt}_others AS FROM ({spellings}) "
        f"ANTI JOIN {listed} ON spelling = key WHERE spelling NOT NULL"
    )
    if db.sql(f"SELECT count(*) FROM {respelt}_others").fetchall() == [(0,)]:
        return sql, 0
    likenesses = (
        f"SELECT {folded('key')} AS likeness, min(key) AS key FROM {listed} "
        "GROUP BY 1 HAVING count(*) = 1"
    )
    db.execute(
        f"CREATE TEMP TABLE {respelt} AS SELECT spelling, cells, key IS NULL AS stranger, "
        f"COALESCE(key, {tidy_text(Cell('spelling', 'varchar', reading))}) AS meaning "
        f"FROM {respelt}_others LEFT JOIN ({likenesses}) ON {folded('spelling')} = likeness"
    )
    ((strangers,),) = db.sql(
        f"SELECT COALESCE(sum(cells), 0) FROM {respelt} WHERE stranger AND meaning NOT NULL"
    ).fetchall()
    return (
        f"SELECT cells.* REPLACE (CASE WHEN spelling IS NULL THEN {alias} ELSE meaning END "
        f"AS {alias}) FROM ({sql}) AS cells LEFT JOIN (SELECT spelling, meaning FROM {respelt} "
        f"WHERE spelling IS DISTINCT FROM meaning) ON {alias} = spelling",
        int(strangers),
    )


def findings(
    db: duckdb.DuckDBPyConnection, cells: Cells, names: Mapping[str, str]
) -> list[tuple[str, Finding]]:
    """Each fault that is worth telling, with its column's alias. A broken line has none."""
    if cells.counts is None:
        cells.counts = _count_faults(db, cells)
    found = {
        Finding(names.get(alias, ""), cells.readers.get(alias, Person()), fault, rows): alias
        for (alias, fault), rows in sorted(cells.counts.items())
        if alias in names or not alias
    }
    told = worth_telling(found, (scan.delimiter for scan in cells.scans))
    return [(found[finding], finding) for finding in told]


def _count_faults(db: duckdb.DuckDBPyConnection, cells: Cells) -> Counter[tuple[str, Fault]]:
    counts: Counter[tuple[str, Fault]] = Counter()
    flags = [f"{alias}_fault" for alias in cells.faulty]
    if flags or any(scan.broken for scan in cells.scans):
        odd = " OR ".join(["broken", *(f"{flag} NOT NULL" for flag in flags)])
        for rows, broken, *faults in db.sql(
            f"SELECT {', '.join(['count(*)', 'broken', *flags])} FROM ({cells.sql}) WHERE {odd} "
            "GROUP BY ALL"
        ).fetchall():
            found = [("", Fault.BROKEN_LINE)] if broken else zip(cells.faulty, faults, strict=True)
            counts.update({(alias, Fault(fault)): rows for alias, fault in found if fault})
    counts.update({(alias, Fault.NOT_A_KEY): n for alias, n in cells.strangers.items() if n})
    return counts


def _warnings(db: duckdb.DuckDBPyConnection, cells: Cells, names: Mapping[str, str]) -> list[str]:
    told = [str(finding) for _, finding in findings(db, cells, names)]
    told += [note for scan in cells.scans for note in scan.notes]
    # A name that no JSON record has, or a formula that was never worked out, is only ever missing.
    if any(scan.mixed for scan in cells.scans):
        told += [
            f"No row has a value for {name!r}. Check its name, and that any formulas were saved "
            "with their results."
            for name in without_values(db, cells, names)
        ]
    return list(dict.fromkeys(told))


def without_values(
    db: duckdb.DuckDBPyConnection, cells: Cells, names: Mapping[str, str]
) -> list[str]:
    """The names of the columns that have rows, but no value and no fault that would say why."""
    explained = {alias for alias, _ in findings(db, cells, names)}
    aliases = [alias for alias in names if alias not in explained]
    counts = ", ".join(["count(*)", *(f"count({alias})" for alias in aliases)])
    ((rows, *given),) = db.sql(f"SELECT {counts} FROM ({cells.sql})").fetchall()
    return [names[alias] for alias, n in zip(aliases, given, strict=True) if rows and not n]
