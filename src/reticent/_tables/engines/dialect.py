"""The few pieces of SQL that engines spell differently. These are DuckDB's."""

from collections.abc import Sequence
from hashlib import sha256

from reticent._sources import Value, cells
from reticent._sources.primitives import Use as Use
from reticent._sources.primitives import literal
from reticent._tables.relation.expressions import Type
from reticent._tables.relation.functions.entry import Function, Spelling

LONG_SQL = 200
"""Repeating SQL of this many characters would make nested expressions explode."""

_PRIME = 2.0**53 - 111
_SMALL = 3_000_000_000  # the square of this fits in 64 bits


class Dialect:
    wide = "HUGEINT"
    """An integer of at least 38 digits."""
    over = "//"
    """Division of integers, toward zero. The quotient must fit 64 bits."""
    timestamp = "TIMESTAMP"
    """A date and time with no zone."""

    def literal(self, value: Value) -> str:
        return literal(value)

    def named(self, value: str, use: Use) -> str:
        # Each value has its own name, so that an inner one hides no other.
        return cells.named(value, use, f"x{sha256(value.encode()).hexdigest()[:16]}")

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
        """Over a person's groups that are `counted`. Only an amount that stands alone is signed."""
        # 128-bit products are slow, and few people need them.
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

    def interpolated(self, value: str, fraction: float) -> str:
        """The aggregate QUANTILE_CONT."""
        return f"quantile_cont({value}, {self.literal(fraction)})"

    def sha256(self, text: str) -> str:
        return f"sha256({text})"

    # Expressions: each gives a value or NULL for every input

    def is_finite(self, value: str) -> str:
        return f"isfinite({value})"

    def arithmetic(self, op: str, left: str, right: str) -> str:
        """Of floats. For / and %, assumes that the divisor is not zero."""
        return f"({left} {op} {right})"

    def spelling(self, function: Function) -> Spelling:
        return function.duckdb

    def among(self, value: str, options: Sequence[str], type: Type) -> str:
        return f"({value} IN ({', '.join(options)}))"

    def among_many(self, value: str, options: Sequence[Value], type: Type) -> str:
        """IN, with a long list of constants. It goes as one text, as each term is slow to plan."""
        words = (each.encode().hex() if isinstance(each, str) else str(each) for each in options)
        word = f"unnest(string_split('{','.join(words)}', ','))"
        kind = "DOUBLE" if type == "number" else type
        option = f"decode(unhex({word}))" if type == "text" else f"CAST({word} AS {kind})"
        return f"({value} IN (SELECT {option}))"

    def nearest_integer(self, number: str, type: str) -> str:
        """A half goes to the even one. NULL if the type cannot hold it."""
        return f"TRY_CAST({number} AS {type})"

    def parsed(self, text: str, type: str) -> str:
        """Text cast to the type, or NULL. Dates end with year 9999, as in a source."""
        if type == "date":
            return self.using(
                f"TRY(CAST({text} AS DATE))", lambda x: cells.READERS["date"](x, "date")
            )
        return f"TRY_CAST({text} AS {type})"

    def written(self, value: str, type: str) -> str:
        """A value for `concat_ws`, as text that is the same on every engine."""
        # Engines differ in the last digit of very large floats. A remainder is exact.
        return self.arithmetic("%", value, self.literal(_PRIME)) if type == "number" else value


DUCKDB = Dialect()
