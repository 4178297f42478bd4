"""The few pieces of SQL that engines spell differently. These are DuckDB's."""

from collections.abc import Sequence

from reticent._sources.cell_sql import CellSql
from reticent._sources.cell_sql import Use as Use
from reticent._tables.relation.expressions import Expr

LONG_SQL = 200
"""Repeating SQL of this many characters would make nested expressions explode."""

_PRIME = 2.0**53 - 111
_SMALL = 3_000_000_000  # the square of this fits in 64 bits


class Dialect(CellSql):
    wide = "HUGEINT"
    """An integer of at least 38 digits."""
    over = "//"
    """Division of integers, toward zero. The quotient must fit 64 bits."""
    timestamp = "TIMESTAMP"
    """A date and time with no zone."""

    def using(self, value: str, use: Use) -> str:
        if len(value) >= LONG_SQL:
            return self.named(value, use)
        return use(value)

    # How to run it, which changes no answer

    def by_person(self, rows: str) -> str:
        """The rows, ready for several steps that each take a person's together."""
        return rows

    def hashed(self, people: str) -> str:
        """A hint, to follow SELECT, that a table is the small side of its join."""
        return ""

    # Integers

    def wide_sum(self, value: str) -> str:
        """A sum that need not fit 64 bits, of values to which a row adds at most 2^32."""
        return f"sum({value})"

    def sum_of_squares(self, amounts: Sequence[str], counted: str) -> str:
        """Over a person's cells that are `counted`. Only an amount that stands alone is signed."""
        # 128-bit products are slow, and few cells need them.
        size = f"abs({' + '.join(amounts)})"
        narrow = " + ".join(f"{amount} * {amount}" for amount in amounts)
        wide = " + ".join(f"CAST({amount} AS HUGEINT) * {amount}" for amount in amounts)
        return (
            f"sum(CASE WHEN {counted} AND {size} < {_SMALL} THEN {narrow} ELSE 0 END) + "
            f"COALESCE(sum(CASE WHEN {counted} AND {size} >= {_SMALL} THEN {wide} END), 0)"
        )

    def shifted(self, value: str, bits: int) -> str:
        """Divided by 2^bits, and rounded down."""
        return f"({value} >> {bits})"

    def element(self, values: Sequence[object], kind: str, place: str) -> str:
        """One of the constants, counted from 1. NULL for a NULL place."""
        return f"CAST([{', '.join(map(str, values))}] AS {kind}[])[{place}]"

    def without(self, column: str) -> str:
        """Every column but one."""
        return f"* EXCLUDE ({column})"

    def sha256(self, text: str) -> str:
        return f"sha256({text})"

    # Expressions: each gives a value or NULL for every input

    def is_finite(self, value: str) -> str:
        return f"isfinite({value})"

    def arithmetic(self, op: str, left: str, right: str) -> str:
        """Of floats. For / and %, assumes that the divisor is not zero."""
        if op == "remainder":
            op, right = "%", self.using(right, lambda y: f"CASE WHEN {y} <> 0 THEN {y} END")
        return f"({left} {op} {right})"

    def divided(self, op: str, left: str, right: str) -> str:
        """/ or %, where a divisor of zero gives an infinity or NaN."""
        return f"({left} {op} {right})"

    def call(self, expr: Expr, args: Sequence[str]) -> str:
        """LIKE, IN, DATE_TRUNC or a function."""
        op = expr.op
        if op == "like":
            return f"({args[0]} LIKE {args[1]})"
        if op == "ilike":  # ILIKE folds fewer letters unless some row, anyone's, is beyond ASCII
            return f"(lower({args[0]}) LIKE lower({args[1]}))"
        if op == "in":
            return f"({args[0]} IN ({', '.join(args[1:])}))"
        if op == "date_trunc":
            return f"CAST(date_trunc('{expr.value}', {args[0]}) AS DATE)"
        return f"{op}({', '.join(args)})"

    def nearest_integer(self, number: str, type: str) -> str:
        """A half goes to the even one. NULL if the type cannot hold it."""
        return f"TRY_CAST({number} AS {type})"

    def parsed(self, text: str, type: str) -> str:
        """Text cast to the type, or NULL. Dates end with year 9999, as in a source."""
        if type == "date":
            return self.using(f"TRY(CAST({text} AS DATE))", lambda x: self.read("date", x, "date"))
        return f"TRY_CAST({text} AS {type})"

    def written(self, value: str, type: str) -> str:
        """A value for `concat_ws`, as text that is the same on every engine."""
        # Engines differ in the last digit of very large floats. A remainder is exact.
        return self.arithmetic("%", value, self.literal(_PRIME)) if type == "number" else value


DUCKDB = Dialect()
