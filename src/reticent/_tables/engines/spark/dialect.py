"""Spark's spelling of the engine's SQL. No function here fails for any row, even in ANSI mode."""

from collections.abc import Sequence

from reticent._sources import Value
from reticent._tables.engines.dialect import Dialect, Use
from reticent._tables.engines.spark import casts, cells, words
from reticent._tables.relation.expressions import Type
from reticent._tables.relation.functions.entry import Function, Spelling


class SparkDialect(Dialect):
    wide = "DECIMAL(38, 0)"
    over = "DIV"
    timestamp = "TIMESTAMP_NTZ"

    def literal(self, value: Value) -> str:
        return words.literal(value)

    def named(self, value: str, use: Use) -> str:
        return words.named(value, use)

    def by_person(self, rows: str) -> str:
        return f"(SELECT * FROM {rows} DISTRIBUTE BY person)"

    def hashed(self, people: str) -> str:
        return f"/*+ SHUFFLE_HASH({people}) */"

    def wide_sum(self, value: str, low_bits: int = 16) -> str:
        """Decimals are slow, so the high and the low bits are summed apart, in 64 bits each."""
        value = f"CAST({value} AS BIGINT)"
        high, low = f"sum({self.shifted(value, low_bits)})", f"sum({value} & {2**low_bits - 1})"
        return f"(CAST({high} AS DECIMAL(20, 0)) * {2**low_bits} + {low})"

    def sum_of_squares(self, amounts: Sequence[str], counted: str) -> str:
        """With each amount as high x 2^30 + low. A row adds at most 1 to the highs together."""
        pairs = [(self.shifted(each, 30), f"({each} & {2**30 - 1})") for each in amounts]

        def products(first: int, second: int) -> str:
            terms = " + ".join(f"{pair[first]} * {pair[second]}" for pair in pairs)
            return f"CASE WHEN {counted} THEN {terms} ELSE 0 END"

        return (
            f"(CAST(sum({products(0, 0)}) AS {self.wide}) * {2**60} + "
            f"CAST(sum({products(0, 1)}) AS {self.wide}) * {2**31} + "
            f"{self.wide_sum(products(1, 1), low_bits=32)})"
        )

    def shifted(self, value: str, bits: int) -> str:
        return f"shiftright({value}, {bits})"  # after array(...), Spark cannot parse >>

    def element(self, values: Sequence[object], kind: str, place: str) -> str:
        listed = ", ".join(f"CAST({value} AS {kind})" for value in values)
        return f"get(array({listed}), CAST({place} AS INT) - 1)"

    def without(self, column: str) -> str:
        return f"* EXCEPT ({column})"

    def interpolated(self, value: str, fraction: float) -> str:
        """Spark's own rounds in another way, and makes NaN of a negative infinity."""
        values = f"array_sort(collect_list({value}))"
        place = f"((count({value}) - 1) * {self.literal(fraction)})"
        low, high = (f"get({values}, CAST({end}({place}) AS INT))" for end in ("floor", "ceil"))
        part = f"({place} - floor({place}))"
        return f"IF({part} = 0, {low}, {low} * (1 - {part}) + {high} * {part})"

    def sha256(self, text: str) -> str:
        return f"sha2({text}, 256)"

    def is_finite(self, value: str) -> str:
        return f"(abs({value}) < {self.literal(float('inf'))})"  # NaN is above infinity

    def arithmetic(self, op: str, left: str, right: str) -> str:
        safe = {"/": "try_divide", "%": "try_mod"}.get(op)
        return f"{safe}({left}, {right})" if safe else super().arithmetic(op, left, right)

    def spelling(self, function: Function) -> Spelling:
        return function.spark or function.duckdb

    def among(self, value: str, options: Sequence[str], type: Type) -> str:
        if type == "number":  # a long list tells -0.0 from 0.0
            value, *options = (f"({each} + 0D)" for each in (value, *options))
        return super().among(value, options, type)

    def among_many(self, value: str, options: Sequence[Value], type: Type) -> str:
        if type != "number":
            return self.among(value, list(map(self.literal, options)), type)
        numbers = (f"{each + 0.0!r}D" for each in options if isinstance(each, float))
        return super().among(f"({value} + 0D)", list(numbers), type)

    def nearest_integer(self, number: str, type: str) -> str:
        return self.using(f"rint({number})", lambda x: casts.fitted(x, type))

    def parsed(self, text: str, type: str) -> str:
        return self.using(text, lambda x: casts.parsed(x, type))

    def written(self, value: str, type: str) -> str:
        value = super().written(value, type)
        return cells.shortest(value) if type == "number" else f"CAST({value} AS STRING)"


SPARK = SparkDialect()
