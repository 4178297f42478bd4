"""Which areas there are, and which lies in which. It is read from a public table alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from reticent._census.tree import Families, Tree
from reticent._errors import DataError, QueryError, suggest
from reticent._policy import Policy
from reticent._policy.model import WHOLE
from reticent._policy.readers import column_reader
from reticent._sources import Source, connect, select


@dataclass(frozen=True)
class Geography:
    areas: pa.Table
    """A row for each of the finest areas, in order, and a column for each level."""
    tree: Tree

    @property
    def levels(self) -> list[str]:
        return [WHOLE, *self.areas.column_names]

    @property
    def sizes(self) -> list[int]:
        """How many areas each level has."""
        return [1, *(families.parent.size for families in self.tree)]


def find_table(policy: Policy, levels: Sequence[str], named: str | None) -> str:
    """The public table that declares every level."""
    public = [name for name, table in policy.tables.items() if table.public]
    if named in policy.tables and named not in public:
        raise QueryError(
            f"[tables.{named}] holds rows about people, and which areas exist must be public. "
            "Use a table with public = true."
        )
    if not public:
        raise QueryError(
            "Census tables need a public list of the areas. Add one to the policy: [tables.NAME] "
            "with a source, public = true, and a column for each level. See docs/guides/census.md."
        )
    if named is not None and named not in public:
        raise QueryError(f"There is no public table {named!r}. {suggest(named, public)}")
    lacking = {
        name: [level for level in levels if level not in policy.tables[name].columns]
        for name in ([named] if named else public)
    }
    nearest = min(lacking, key=lambda name: len(lacking[name]))
    for level in lacking[nearest]:
        raise QueryError(
            f"The level {level!r} is not declared. Add [tables.{nearest}.columns.{level}] to the "
            f"policy, or use one that is. {suggest(level, policy.tables[nearest].columns)}"
        )
    if len(fitting := [name for name in lacking if not lacking[name]]) > 1:
        raise QueryError(
            f"Several public tables have these levels: {', '.join(fitting)}. Name one with "
            "--geography."
        )
    return nearest


def read_geography(policy: Policy, table: str, levels: Sequence[str], source: Source) -> Geography:
    """An area is known by its own code and those above it, so codes may repeat across parents."""
    columns = policy.tables[table].columns
    wanted = {f"c{at}": (name, column_reader(columns[name])) for at, name in enumerate(levels)}
    source.check(list(levels))
    with connect() as db:
        listed = f"SELECT DISTINCT {', '.join(wanted)} FROM ({select(db, source, wanted)})"
        areas = db.sql(f"{listed} ORDER BY ALL").to_arrow_table().rename_columns(list(levels))
    if not areas.num_rows:
        raise DataError(f"The table {table!r} lists no areas. Give it a row for each.")
    tree, above = [], np.zeros(areas.num_rows, np.int64)
    starts = np.arange(areas.num_rows) == 0
    for name, column in zip(levels, areas.columns, strict=True):
        codes = _codes(column, f"{name!r} in the table {table!r}", columns[name].type)
        starts |= np.diff(codes, prepend=-1) != 0
        tree.append(Families(above[starts]))
        above = np.cumsum(starts) - 1
    if (repeats := np.bincount(codes)[codes] > 1).any():
        code = areas[levels[-1]][int(repeats.argmax())].as_py()
        raise DataError(
            f"In the table {table!r}, the {levels[-1]} {code!r} lies in more than one area. End "
            "the levels with a column whose codes are unique across the whole table."
        )
    return Geography(areas, tuple(tree))


def _codes(column: pa.ChunkedArray, where: str, kind: str) -> np.ndarray:
    """A number for each distinct value."""
    values = column.combine_chunks()
    # Whole numbers beyond 2^53 run together, which would merge areas.
    if values.null_count or (values.type == pa.float64() and np.abs(values).max() >= 2**53):
        raise DataError(
            f"The column {where} has a cell that is blank, or cannot be read exactly as {kind}. "
            'Give every area a code, and declare long codes with type = "text".'
        )
    return np.asarray(values.dictionary_encode().indices)
