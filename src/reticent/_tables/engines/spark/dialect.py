"""Spark's spelling of the engine's SQL. No function here fails for any row, even in ANSI mode."""

from collections.abc import Sequence

from reticent._errors import QueryError
from reticent._sources import Value, ValueType
from reticent._tables.engines.dialect import Dialect, Use
from reticent._tables.engines.spark import casts, cells, spellings, words
from reticent._tables.relation.expressions import Expr

LONGEST_PATTERN = 200


class SparkDialect(Dialect):
    wide = "DECIMAL(38, 0)"
    over = "DIV"
    timestamp = "TIMESTAMP_NTZ"

    def literal(self, value: Value) -> str:
        return words.literal(value)

    def named(self, value: str, use: Use) -> str:
        return words.named(value, use)

    def shared(self, value: str, use: Use) -> str:
        return self.using(value, use)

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

    def chosen(self, options: Sequence[str], results: Sequence[int], value: str) -> str:
        return self.element(results, "INT", f"array_position(array({', '.join(options)}), {value})")

    def without(self, column: str) -> str:
        return f"* EXCEPT ({column})"

    def sha256(self, text: str) -> str:
        return f"sha2({text}, 256)"

    def is_finite(self, value: str) -> str:
        return f"(abs({value}) < {self.literal(float('inf'))})"  # NaN is above infinity

    def arithmetic(self, op: str, left: str, right: str) -> str:
        safe = {"/": "try_divide", "%": "try_mod", "remainder": "try_mod"}.get(op)
        return f"{safe}({left}, {right})" if safe else super().arithmetic(op, left, right)

    def divided(self, op: str, left: str, right: str) -> str:
        def by(y: str) -> str:
            if op == "%":
                return f"try_mod({left}, IF({y} = 0, {self.literal(float('nan'))}, {y}))"
            # The power is an infinity with the sign of the zero.
            return f"try_divide({left} * IF({y} = 0, pow({y}, -1D), 1D), IF({y} = 0, 1D, {y}))"

        return self.using(right, by)

    def call(self, expr: Expr, args: Sequence[str]) -> str:
        op, first = expr.op, args[0]
        if op in {"like", "ilike"}:
            return _like(expr, *args)
        if op == "in" and expr.args[0].type == "number":  # a long list tells -0.0 from 0.0
            args = [f"({arg} + 0D)" for arg in args]
        if op in {"floor", "ceil"}:  # Spark's own give 64-bit integers
            test, step = (">", "- 1") if op == "floor" else ("<", "+ 1")
            return self.using(
                first, lambda x: f"IF(rint({x}) {test} {x}, rint({x}) {step}, rint({x}))"
            )
        if op == "round":
            return self.using(first, casts.half_away)
        if op in {"least", "greatest"} and len(args) == 1:
            return first
        if op == "date_trunc":
            return first if expr.value == "day" else f"trunc({first}, '{expr.value}')"
        days = {"dayofweek": f"(dayofweek({first}) - 1)", "isodow": f"(weekday({first}) + 1)"}
        return days.get(op) or super().call(expr, args)

    def nearest_integer(self, number: str, type: str) -> str:
        return self.using(f"rint({number})", lambda x: casts.fitted(x, type))

    def parsed(self, text: str, type: str) -> str:
        return self.using(text, lambda x: casts.parsed(x, type))

    def written(self, value: str, type: str) -> str:
        value = super().written(value, type)
        return cells.shortest(value) if type == "number" else f"CAST({value} AS STRING)"

    def read(self, type: ValueType, cell: str, stored: str) -> str:
        return cells.READERS[type](cell, stored)

    def numeral(self, cell: str, stored: str) -> str:
        return cells.numeral(cell, stored)

    def decimal_comma(self, text: str) -> str:
        return spellings.decimal_comma(text)

    def folded(self, text: str) -> str:
        return cells.folded(text)


def _like(expr: Expr, text: str, pattern: str) -> str:
    # Java matches by recursion over the pattern, so a long one would fail on some rows only.
    given = expr.args[1]
    if given.op != "literal" or len(str(given.value)) > LONGEST_PATTERN:
        raise QueryError(
            f"On Spark, LIKE needs a pattern in quotes, of at most {LONGEST_PATTERN} characters. "
            "Write one, or use DuckDB."
        )
    if expr.op == "ilike":
        text, pattern = words.lower(text), words.lower(pattern)
    return f"({text} LIKE replace({pattern}, '!', '!!') ESCAPE '!')"


SPARK = SparkDialect()
