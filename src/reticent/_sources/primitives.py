"""The pieces of SQL that engines spell differently, over which the rules for cells are written.

This is DuckDB's spelling. Another engine's must give the same values, and fail for no cell.
Patterns are ours, never a user's. Both RE2 and Java must take them, so a repeated group has one
length, or else a long cell would overflow Java's stack.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime

Value = float | str | date | bool
Use = Callable[[str], str]
"""From a value's SQL to SQL that may hold it several times."""


def literal(value: Value) -> str:
    """A constant. Text goes as hexadecimal, so that none of a user's characters is ever parsed."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return f"decode(unhex('{value.encode().hex()}'))"
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value.isoformat(' ')}'"
    if isinstance(value, date):
        return f"DATE '{value.isoformat()}'"
    return f"CAST('{float(value)!r}' AS DOUBLE)"


def in_hex(cell: str) -> str:
    """Bytes that are not text, in a form that no tidying changes. For any engine."""
    return f"chr(92) || 'x' || lower(hex({cell}))"


class Primitives:
    types: Mapping[str, str] = {"date": "DATE", "timestamp": "TIMESTAMP"}
    literal = staticmethod(literal)

    def named(self, value: str, use: Use, name: str = "v") -> str:
        """Names a value, to use it several times. It is slow: keep it for odd cells."""
        return f"list_transform([{value}], lambda {name}: {use(name)})[1]"

    def shared(self, value: str, use: Use) -> str:
        """As `named`, for a value that DuckDB is quicker to repeat."""
        return use(value)

    def among(self, value: str, options: Iterable[str]) -> str:
        # Not IN, which DuckDB may turn into a join that it works out for every row.
        return f"list_contains(CAST([{', '.join(map(literal, options))}] AS VARCHAR[]), {value})"

    def chosen(self, options: Sequence[str], results: Sequence[int], value: str) -> str:
        """The result that goes with the first option equal to the value, or NULL."""
        return f"{list(results)}[list_position([{', '.join(options)}], {value})]"

    # Text

    def written(self, cell: str, stored: str) -> str:
        """A stored cell as text."""
        if stored == "blob":
            return f"COALESCE(TRY(decode({cell})), {in_hex(cell)})"
        return f"TRY_CAST({cell} AS VARCHAR)"

    def finds(self, text: str, pattern: str, /) -> str:
        return f"regexp_matches({text}, '{pattern}')"

    def fits(self, text: str, pattern: str, /) -> str:
        """Whether all of the text matches."""
        return f"regexp_full_match({text}, '{pattern}')"

    def part(self, text: str, pattern: str, group: int, /) -> str:
        return f"regexp_extract({text}, '{pattern}', {group})"

    def parts(
        self, text: str, pattern: str, names: Sequence[str], use: Callable[[Mapping[str, str]], str]
    ) -> str:
        """`use` is given SQL for each of the pattern's groups, by name."""
        found = f"regexp_extract({text}, '{pattern}', {list(names)})"
        return self.named(found, lambda m: use({name: f"{m}.{name}" for name in names}), "m")

    def replaced(self, text: str, pattern: str, put: str, /, *, once: bool = False) -> str:
        """Assumes that a pattern that ends in $ matches once at most, which saves a search."""
        every = "" if once or pattern.endswith("$") else ", 'g'"
        return f"regexp_replace({text}, '{pattern}', '{put}'{every})"

    def trimmed(self, text: str, characters: str | None = None) -> str:
        """By default, of Unicode's spaces."""
        return f"trim({text})" if characters is None else f"trim({text}, {literal(characters)})"

    def is_tidy(self, text: str) -> str:
        """A quick test that only ASCII with no space at either end passes."""
        return f"strlen({text}) = length({text}) AND ascii({text}) > 32 AND ascii({text}[-1]) > 32"

    def lower(self, text: str, /) -> str:
        return f"lower({text})"

    def composed(self, text: str) -> str:
        """In Unicode's NFC. Text that is not all ASCII ends at any NUL."""
        return f"nfc_normalize({text})"

    # Numbers and booleans

    def is_whole(self, number: str) -> str:
        return f"{number} = trunc({number})"

    def double(self, text: str) -> str:
        """Any text as a number, or else NULL or NaN."""
        return f"TRY_CAST({text} AS DOUBLE)"

    def usual_boolean(self, text: str) -> str:
        """A shortcut, which may leave any text NULL."""
        return f"TRY_CAST({text} AS BOOLEAN)"

    # Times, in microseconds since 1970

    def micros(self, value: str, kind: str) -> str:
        """Of a date, a stored timestamp, or ISO text with an offset: `kind` is its stored type."""
        if kind == "varchar":
            value = f"TRY_CAST({value} AS TIMESTAMPTZ)"
        elif kind == "timestamptz_ns":
            value = f"CAST({value} AS TIMESTAMP_NS)"
        return f"epoch_us({value})"  # a cast would round nanoseconds up, even into the next day

    def timestamp(self, micros: str, zone: str | None = None) -> str:
        """On the clocks of a zone that has a name, or of UTC."""
        if zone is None:
            return f"make_timestamp({micros})"
        return f"timezone('{zone}', make_timestamptz({micros}))"

    def slashed_date(self, text: str, *, day_first: bool) -> str:
        """Of text like 31/1/2024."""
        return f"try_strptime({text}, '{'%d/%m/%Y' if day_first else '%m/%d/%Y'}')"

    def worded_date(self, text: str) -> str:
        """31 jan 2024, january 31 2024 or 31jan2024."""
        forms = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y"]
        return f"TRY(CAST(try_strptime({text}, {forms}) AS DATE))"


ON_DUCKDB = Primitives()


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
