"""The rows in one pass, grouped by their shape: the form of the id, and which cells are odd."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reticent._sources.cells import INTEGERS
from reticent._tables.checking.rows import Rows

FILE = "(CAST(scan AS BIGINT) << 32) + file"
_MOST_COLUMNS = 8  # of each sort, which bounds the number of shapes


class Form(IntEnum):
    """Of an id. Each further space, up to three, adds one."""

    DIGITS = 0
    CODE = 1
    WORD = 2
    SPACED = 3


class Cell(IntEnum):
    USUAL = 0
    MISSING = 1
    NOT_A_KEY = 2


@dataclass(frozen=True)
class Shapes:
    """Each array has a row for each shape in each file. Rows without an id are left out."""

    traits: dict[str, NDArray[np.int64]]
    """By SQL for it: the `Form` first, and then each column's `Cell`."""
    extent: NDArray[np.int64]
    """The file as `FILE` gives it, the number of rows, and their first and last lines."""
    amounts: dict[str, NDArray[np.float64]]
    """For each numeric column, by alias: the sum, the number of values that are not 0, the largest
    magnitude and its line."""

    @property
    def forms(self) -> NDArray[np.int64]:
        return next(iter(self.traits.values()))

    def among(self, some: Any) -> "Shapes":
        return Shapes(
            {sql: each[some] for sql, each in self.traits.items()},
            self.extent[some],
            {alias: each[some] for alias, each in self.amounts.items()},
        )


def has_integer_ids(rows: Rows, alias: str = "person") -> bool:
    return rows.db.sql(f"SELECT {alias} FROM {rows.sql}").types[0].id in INTEGERS


def find_shapes(rows: Rows) -> Shapes:
    identified = "person" in rows.names
    traits = [_form() if identified and not has_integer_ids(rows) else f"0 + {Form.DIGITS}"]
    for alias in [*rows.columns][:_MOST_COLUMNS]:
        odd = rows.cells.strangers.get(alias) and rows.stranger(alias)
        stranger = f"WHEN {odd} THEN {Cell.NOT_A_KEY}" if odd else ""
        traits.append(f"CASE WHEN {alias} IS NULL THEN {Cell.MISSING} {stranger} ELSE 0 END")
    numeric = [a for a, each in rows.columns.items() if each.type in {"number", "integer"}]
    numeric = numeric[:_MOST_COLUMNS]
    named = [f"CAST({sql} AS TINYINT) AS t{at}" for at, sql in enumerate(traits)]
    named += [f"CASE WHEN abs({a}) < 1e100 THEN {a} ELSE 0 END AS {a}" for a in numeric]
    figures = ["count(*)", "min(line)", "max(line)"]
    for a in numeric:
        figures += [
            f"sum({a})",
            f"count_if({a} <> 0)",
            f"max(abs({a}))",
            f"arg_max(line, abs({a}))",
        ]
    # Parquet is decoded only where it is needed, and damage anywhere must show now.
    named.append(f"hash({', '.join(['line', *rows.names])}) AS cells")
    figures.append("max(cells)")
    keys = ", ".join(f"t{at}" for at in range(len(traits)))
    place = f"CASE WHEN person NOT NULL THEN {FILE} END" if identified else FILE
    found = rows.db.sql(
        f"SELECT {keys}, place, {', '.join(f'CAST({each} AS DOUBLE)' for each in figures)} FROM "
        f"(SELECT {', '.join(named)}, {place} AS place, line FROM {rows.sql}) GROUP BY ALL"
    ).to_arrow_table()
    found = found.filter(found["place"].is_valid())
    columns = iter(column.to_numpy() for column in found.columns)
    return Shapes(
        {sql: next(columns) for sql in traits},
        np.column_stack([next(columns) for _ in range(4)]).astype(np.int64),
        {alias: np.column_stack([next(columns) for _ in range(4)]) for alias in numeric},
    )


def _form() -> str:
    spaces = "strlen(person) - strlen(replace(person, ' ', ''))"
    return (
        f"CASE WHEN contains(person, ' ') THEN {Form.WORD} + least({spaces}, 3) "
        f"WHEN regexp_full_match(person, '-?[0-9]+') THEN {Form.DIGITS} "
        f"WHEN regexp_matches(person, '[0-9@]') THEN {Form.CODE} ELSE {Form.WORD} END"
    )
