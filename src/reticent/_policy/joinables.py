"""The [tables] sections: what a query may join to the policy's own table."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from reticent._errors import DataError, PolicyError
from reticent._policy.columns import read_column
from reticent._policy.dialect import read_dialect
from reticent._policy.labels import with_keys, with_labels
from reticent._policy.model import ForeignKey, Joinable, location
from reticent._policy.sections import TableSection, ThroughSection, Top, section
from reticent._sources import FileSource, ReadOptions
from reticent._sources.formats import part_chosen
from reticent._sources.headers import name_key
from reticent._sources.postgres import check_address, is_address


def read_joinables(top: Top, own: ReadOptions, folder: Path) -> dict[str, Joinable]:
    names = [name.lower() for name in (top.name or "", *top.tables)]
    if len(set(names)) < len(names):
        raise PolicyError("Two tables have one name, apart from letter case. Rename one.")
    tables = {name: _joinable(name, raw, top, own, folder) for name, raw in top.tables.items()}
    tables = {name: _linked(name, tables, top) for name in tables}
    tables = {
        name: replace(table, reading=with_keys(table.reading, name, tables))
        for name, table in tables.items()
    }
    private = [(top.source, own), *((t.source, t.reading) for t in tables.values() if not t.public)]
    for name, table in tables.items():
        if table.public and any(
            _overlaps(folder, table, source, reading) for source, reading in private
        ):
            raise PolicyError(
                f"[tables.{name}] calls a private source public. Give it `person`, or a `source` "
                "that shares no file or table with a private table."
            )
    return tables


def _overlaps(folder: Path, lookup: Joinable, private: str | None, reading: ReadOptions) -> bool:
    if lookup.source is None or private is None:
        return False
    if is_address(lookup.source) or is_address(private):  # partitions are found on connecting
        one, other = location(lookup.source, lookup.reading), location(private, reading)
        return bool(one and other and one.may_be(other))
    files = _shared(folder, lookup.source, private)
    return not all(_apart(file, lookup.reading, reading) for file in files)


def _shared(folder: Path, lookup: str, private: str) -> list[Path]:
    """The files that two sources have in common now, and a source that the other would cover."""
    paths = [(folder / source).resolve() for source in (lookup, private)]
    shared = [
        inner
        for inner, outer in permutations(paths)
        if inner.is_relative_to(outer) or inner.match(str(outer))
    ]
    with suppress(DataError):  # a source that cannot be listed cannot be read either
        shared += FileSource(folder, lookup).shared_with(FileSource(folder, private))
    return shared


def _joinable(name: str, raw: object, top: Top, own: ReadOptions, folder: Path) -> Joinable:
    where = f"[tables.{name}]"
    table = section(raw, TableSection, where)
    check_address(table.source or "", folder)
    if (table.person is not None) + (table.through is not None) + table.public != 1:
        raise PolicyError(
            f'{where} must say what it holds, in exactly one way: person = "COLUMN" for rows '
            "about people, `through` for rows that belong to another table's, or public = true for "
            "a lookup table that anyone may see."
        )
    if not table.public and top.person is None:
        raise PolicyError(f"{where} is joined on people's ids, so the policy needs `person` too.")
    through = None
    if table.through is not None:
        link = section(table.through, ThroughSection, f"`through` of {where}")
        theirs, ours = zip(*sorted((key, own) for own, key in link.on.items()), strict=True)
        through = ForeignKey(link.table, ours, theirs)
    names = [table.person, *(through.columns if through else ()), *table.columns]
    reading = read_dialect(table.read, dict.fromkeys(names), f"[tables.{name}.read]")
    reading = replace(reading, warnings=reading.warnings and own.warnings)
    if "." in name or any(f"{name}.{column}" in top.columns for column in table.columns):
        raise PolicyError(f"{where} has a name that could be taken for a column's. Rename it.")
    columns = {each: read_column(each, column) for each, column in table.columns.items()}
    return Joinable(
        table.source, table.person, columns, with_labels(reading, columns, table.person), through
    )


def _linked(name: str, tables: Mapping[str, Joinable], top: Top) -> Joinable:
    """The table, once its foreign keys are known to lead to a person."""
    path = [name]
    while path[-1] in tables and (link := tables[path[-1]].through):
        known = [top.name or "", *(other for other in tables if not tables[other].public)]
        if link.table in path or link.table not in known:
            fault = "goes round in a circle" if link.table in path else "is no private table"
            raise PolicyError(
                f"In [tables.{path[-1]}], `through` names {link.table!r}, which {fault}. Name "
                f"one of {', '.join(repr(each) for each in known if each not in path)}."
            )
        path.append(link.table)
    table = tables[name]
    if link := table.through:
        person = _linked(link.table, tables, top).person if link.table in tables else top.person
        if person in link.key:  # then the column holds people's ids itself
            own = link.columns[link.key.index(person)]
            reading = with_labels(table.reading, table.columns, own)
            return replace(table, person=own, through=None, reading=reading)
    return table


def _apart(file: Path, first: ReadOptions, second: ReadOptions) -> bool:
    """Whether they name two sheets or two tables of the file."""
    one, other = part_chosen(file, first), part_chosen(file, second)
    return bool(one and other and name_key(one) != name_key(other))
