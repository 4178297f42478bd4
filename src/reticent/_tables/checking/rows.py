"""A source read in full for the check, and the problems that can be found in it."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from reticent._errors import DataError
from reticent._policy import Column, Policy
from reticent._policy.readers import column_reader, tier_reader
from reticent._sources import Declared, Reader, Source
from reticent._sources.columns import identity_to_group
from reticent._sources.selection import Wanted, read

SHOWN = 5


@dataclass(frozen=True)
class Problem:
    kind: str
    column: str | None
    message: str
    count: int | None = None
    places: list[dict[str, Any]] = field(default_factory=list)
    """The first few, each a `file` and its `line` or `row`."""
    examples: list[str] = field(default_factory=list)
    """The commonest of the cells at fault."""
    settings: list[str] = field(default_factory=list)
    """Lines for the policy's [read], any one of which settles it."""
    refused: bool = False

    def details(self, folder: Path) -> Iterator[str]:
        """Lines to show below the message. Files are named from `folder`."""
        if self.places:
            more = ", ..." * ((self.count or 0) > len(self.places))
            yield f"{'; '.join(_places(self.places, folder))}{more}"
        if self.examples:
            yield f"Commonest: {', '.join(map(repr, self.examples))}"


def _places(places: list[dict[str, Any]], folder: Path) -> Iterator[str]:
    for file, within in groupby(places, lambda place: Path(place["file"])):
        same = list(within)
        unit = "line" if "line" in same[0] else "row"
        shown = file.relative_to(folder) if file.is_relative_to(folder) else file
        yield f"{shown}, {unit}{'s' * (len(same) > 1)} {', '.join(str(p[unit]) for p in same)}"


@dataclass(frozen=True)
class IdColumns:
    wanted: dict[str, tuple[str, Reader]]
    ids: dict[str, str]
    """The alias of each column that is read as an id: the person, foreign keys and keys."""
    owner: list[str]
    """The aliases that say whose a row is: its person, or its foreign key."""


def id_columns(policy: Policy, table: str, also: Wanted) -> IdColumns:
    """`also`, with those of the table's ids that it lacks."""
    own, wanted = policy.table(table), dict(also)
    link = None if isinstance(own, Policy) else own.through
    owner = link.columns if link else (own.person,) if own.person else ()
    ids = {own.person: "person"} if own.person else {}
    given = {name: alias for alias, (name, reader) in also.items() if reader is identity_to_group}
    for at, name in enumerate(chain(owner, *policy.keys_of(table))):
        ids.setdefault(name, given.get(name, f"checked_id{at}"))
    wanted |= {alias: (name, identity_to_group) for name, alias in ids.items()}
    return IdColumns(wanted, ids, [ids[name] for name in owner])


class Rows:
    """Every column that the policy declares and the source has, with `scan`, `file` and `line`."""

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        policy: Policy,
        table: str,
        source: Source,
        also: Wanted,
    ) -> None:
        """The columns in `also` are read under their own aliases, in the same pass."""
        own = policy.table(table)
        self.db, self.reading, self.tiers = db, source.reading, [*policy.budget.limits]
        self.private = table == policy.name or not policy.tables[table].public
        self.absent = _absent(source, [*own.columns])
        """For each declared column that the source lacks, the message that says so."""
        found = id_columns(policy, table, also)
        wanted, self.ids, self.owner = found.wanted, found.ids, found.owner
        self.keys = policy.keys_of(table)
        if own is policy and policy.budget.column is not None:
            wanted["tier"] = (policy.budget.column, tier_reader(policy.budget))
        self.columns: dict[str, Column] = {}
        """By alias, in the policy's order."""
        aliases = {each: alias for alias, each in also.items() if isinstance(each[1], Declared)}
        for at, (name, column) in enumerate(own.columns.items()):
            if name not in self.absent:
                alias = aliases.get(each := (name, column_reader(column)), f"d{at}")
                wanted[alias], self.columns[alias] = each, column
        self.names = {alias: name for alias, (name, _) in wanted.items()}
        self.cells = read(db, source, wanted, faults=True, lines=True)
        self.lines = f"({self.cells.sql})"
        self.sql = f"(FROM {self.lines} WHERE NOT broken)"

    def one(self, sql: str) -> tuple[Any, ...]:
        return self.db.sql(sql).fetchall()[0]

    def count(self, condition: str) -> int:
        return int(self.one(f"SELECT count(*) FROM {self.sql} WHERE {condition}")[0])

    def where(self, condition: str, *, broken: bool = False) -> tuple[int, list[dict[str, Any]]]:
        """How many rows pass, and the places of the first."""
        count, firsts = self.one(
            f"SELECT count(*), min([scan, file, line], {SHOWN}) "
            f"FROM {self.lines if broken else self.sql} WHERE {condition}"
        )
        scans = self.cells.scans
        return count, [
            {"file": scans[scan].files[file], scans[scan].unit: line}
            for scan, file, line in firsts or ()
        ]

    def commonest(self, value: str, condition: str) -> list[str]:
        found = self.db.sql(
            f"SELECT left(CAST({value} AS VARCHAR), 40) AS shown FROM {self.sql} "
            f"WHERE ({condition}) AND {value} NOT NULL "
            f"GROUP BY shown ORDER BY count(*) DESC, shown LIMIT {SHOWN}"
        )
        return [shown for (shown,) in found.fetchall()]

    def accepting(self, what: str) -> str:
        """The line for [read] that lets this pass too."""
        return listed("accept", [*self.reading.accept, what])

    def stranger(self, alias: str) -> str:
        """SQL for whether a value is not among its column's keys."""
        self.db.register(f"keys_{alias}", pa.table({"key": pa.array(self.columns[alias].keys)}))
        return f"{alias} NOT IN (FROM keys_{alias})"


def _absent(source: Source, names: list[str]) -> dict[str, str]:
    def lack(some: list[str]) -> str | None:
        try:
            source.check(some)
        except DataError as error:
            return str(error)
        return None

    return {name: text for name in names if (text := lack([name]))} if lack(names) else {}


def listed(setting: str, words: Iterable[str]) -> str:
    """A line of TOML, whose strings are written as JSON's are."""
    return f"{setting} = {json.dumps(list(dict.fromkeys(words)))}"
