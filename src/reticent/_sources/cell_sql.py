"""What a query's SQL shares with the reading of cells. This is DuckDB's spelling."""

from collections.abc import Sequence

from reticent._sources.cells import READERS, ValueType, named
from reticent._sources.primitives import Use as Use
from reticent._sources.primitives import Value, literal


class CellSql:
    def literal(self, value: Value) -> str:
        return literal(value)

    def named(self, value: str, use: Use) -> str:
        return named(value, use, "x")

    def read(self, type: ValueType, cell: str, stored: str) -> str:
        return READERS[type](cell, stored)


def bisection(value: str, cuts: Sequence[str], results: Sequence[str]) -> str:
    """SQL for results[k], where `value` reaches k of the rising `cuts`. NULL reaches none."""
    if not cuts:
        return results[0]
    half = len(cuts) // 2
    return (
        f"CASE WHEN {value} >= {cuts[half]} "
        f"THEN {bisection(value, cuts[half + 1 :], results[half + 1 :])} "
        f"ELSE {bisection(value, cuts[:half], results[: half + 1])} END"
    )
