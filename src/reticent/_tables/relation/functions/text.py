"""The functions of text. Places count code points, from 1."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from reticent._errors import QueryError
from reticent._sources import connect
from reticent._tables.relation.functions.entry import Function, Kind, Quote, between
from reticent._tables.relation.values import Expr

LONGEST_PATTERN = 200

_ONE: tuple[Kind, ...] = ("text",)
_TWO: tuple[Kind, ...] = ("text", "text")
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

# Letter case. Python and Spark make two letters of some, and have their own versions of Unicode.


@cache
def _changed_by(op: str) -> dict[int, str]:
    """The letters that DuckDB's LOWER or UPPER changes. Only the first two planes have any."""
    with connect() as db:
        pairs = db.sql(
            f"SELECT code, {op}(chr(code)) AS other FROM (SELECT CAST(range AS INTEGER) AS code "
            f"FROM range(1, {0x20000}) WHERE range NOT BETWEEN {0xD800} AND {0xDFFF}) "
            "WHERE other <> chr(code) ORDER BY code"
        )
        return dict(pairs.fetchall())


def _case(op: str, of_ascii: Callable[[str], str]) -> Function:
    def value(text: str) -> str:
        return of_ascii(text) if text.isascii() else text.translate(_changed_by(op))

    def on_spark(args: Sequence[Expr], quote: Quote) -> str:
        changed = _changed_by(op)
        old, new = quote("".join(map(chr, changed))), quote("".join(changed.values()))
        return (
            f"IF(octet_length({{0}}) = length({{0}}), {op}({{0}}), translate({{0}}, {old}, {new}))"
        )

    return Function(op, op, _ONE, "text", value, f"{op}({{0}})", on_spark)


# Parts of text


def _substring(text: str, start: float, length: float) -> str:
    """A negative start counts from the end, and a negative length reaches back."""
    first = int(start) + (len(text) if start < 0 else -1)
    begin, end = sorted([first, first + int(length)])
    return text[max(begin, 0) : max(end, 0)]


def _substring_sql(args: Sequence[Expr], quote: Quote) -> str:
    if all(arg.op == "literal" and float(str(arg.value)) > 0 for arg in args[1:]):
        return "substring({0}, {1}, {2})"
    first = "{1} + CASE WHEN {1} < 0 THEN length({0}) ELSE -1 END"
    begin, end = (f"greatest({first} + {side}({{2}}, 0), 0)" for side in ("least", "greatest"))
    return (
        "CASE WHEN {1} + {2} IS NOT NULL "
        f"THEN substring({{0}}, {begin} + 1, {end} - {begin}) END"
    )


def _split_part(text: str, separator: str, place: float) -> str:
    parts = text.split(separator) if separator else text
    return parts[int(place) - (place > 0)] if 0 < abs(place) <= len(parts) else ""


_SPARK_SPLIT_PART = (
    "CASE WHEN {0} IS NULL OR {1} IS NULL THEN NULL "
    "WHEN {2} = 0 OR {1} = '' AND abs({2}) > length({0}) THEN '' "
    "WHEN {1} = '' THEN substring({0}, {2}, 1) ELSE split_part({0}, {1}, nullif({2}, 0)) END"
)


def _trim(op: str, value: Callable[[str, str], str], side: str) -> Function:
    return Function(
        op, op, _TWO, "text", value, f"{op}({{0}}, {{1}})", f"trim({side} {{1}} FROM {{0}})",
        defaults=(_SPACES,),
    )  # fmt: skip


def _replaced_length(args: Sequence[Expr], lengths: Sequence[float]) -> float:
    old, new = args[1:]
    shortest = len(str(old.value)) if old.op == "literal" else 1
    return lengths[0] * max(math.ceil(len(str(new.value)) / max(shortest, 1)), 1)


# LIKE. Spark's own backtracks, for a time that grows as a power of the number of % signs.


def _segments(pattern: str, escape: str) -> list[list[str | None]]:
    """The characters between one % and the next. None stands for any one."""
    segments: list[list[str | None]] = [[]]
    letters = iter(pattern)
    for letter in letters:
        if letter == escape:
            if (escaped := next(letters, None)) is None:
                raise QueryError("A pattern cannot end with its ESCAPE character. Write it twice.")
            segments[-1].append(escaped)
        elif letter == "%":
            segments.append([])
        else:
            segments[-1].append(None if letter == "_" else letter)
    return segments


def _regex(pattern: str, escape: str, code: str) -> str:
    """For the whole text. Each segment takes its first match for good, so no time is wasted."""
    first, *others = (
        "".join("." if letter is None else code % ord(letter) for letter in segment)
        for segment in _segments(pattern, escape)
    )
    middle = (f"(?>.*?{each})" for each in others[:-1] if each)
    return "".join([first, *middle, *(f".*{last}" for last in others[-1:])])


@lru_cache(64)
def _matcher(pattern: str, escape: str) -> re.Pattern[str]:
    return re.compile(_regex(pattern, escape, r"\U%08x"), re.DOTALL)


def _check_like(args: Sequence[Expr]) -> None:
    pattern, escape = args[1], str(args[2].value)
    if len(escape.encode()) > 1 or escape in {"%", "_", "\0"}:
        raise QueryError("ESCAPE needs one ASCII character other than % and _, such as '!'.")
    if escape and pattern.op != "literal":
        raise QueryError("LIKE with ESCAPE needs a pattern in quotes. Write one, or use CONTAINS.")
    _segments(str(pattern.value), escape)


def _duckdb_like(args: Sequence[Expr], quote: Quote) -> str:
    return "({0} LIKE {1} ESCAPE {2})" if args[2].value else "({0} LIKE {1})"


def _spark_like(args: Sequence[Expr], quote: Quote) -> str:
    # Java matches by recursion over the pattern, so a long one would fail on some rows only.
    pattern, escape = (str(arg.value) for arg in args[1:])
    if args[1].op != "literal" or len(pattern) > LONGEST_PATTERN:
        raise QueryError(
            f"On Spark, LIKE needs a pattern in quotes, of at most {LONGEST_PATTERN} characters. "
            "Write one, or use DuckDB."
        )
    regex = r"(?s)\A" + _regex(pattern, escape, r"\x{%x}") + r"\z"
    return f"regexp_like({{0}}, {quote(regex)})"


ENTRIES = [
    _case("lower", str.lower),
    _case("upper", str.upper),
    Function(
        "length", "length", _ONE, "integer", lambda text: float(len(text)), "length({0})",
        domain=between(0, math.inf),
    ),
    _trim("trim", str.strip, "BOTH"),
    _trim("ltrim", str.lstrip, "LEADING"),
    _trim("rtrim", str.rstrip, "TRAILING"),
    Function(
        "substring", "substring", ("text", "integer", "integer"), "text", _substring,
        _substring_sql, defaults=(2.0**32,),
    ),
    Function(
        "left", "left", ("text", "integer"), "text", lambda text, count: text[: int(count)],
        "left({0}, {1})", "left({0}, IF({1} < 0, length({0}) + {1}, {1}))",
    ),
    Function(
        "right", "right", ("text", "integer"), "text",
        lambda text, count: text[-int(count) :] if count else "",
        "right({0}, {1})", "right({0}, IF({1} < 0, length({0}) + {1}, {1}))",
    ),
    Function(
        "split_part", "split_part", (*_TWO, "integer"), "text", _split_part,
        "split_part({0}, {1}, {2})", _SPARK_SPLIT_PART,
    ),
    Function(
        "replace", "replace", (*_TWO, "text"), "text",
        lambda text, old, new: text.replace(old, new) if old else text, "replace({0}, {1}, {2})",
        fixed=(2,), stretch=_replaced_length,
    ),
    Function(
        "||", "", _ONE, "text", lambda *texts: "".join(texts),
        lambda args, quote: f"({' || '.join(f'{{{at}}}' for at in range(len(args)))})",
        repeats=True, stretch=lambda args, lengths: sum(lengths),
    ),
    Function(
        "strpos", "strpos str_position", _TWO, "integer", lambda text, part: text.find(part) + 1.0,
        "instr({0}, {1})", domain=between(0, math.inf),
    ),
    Function("contains", "contains", _TWO, "boolean", str.__contains__, "contains({0}, {1})"),
    Function(
        "starts_with", "starts_with prefix", _TWO, "boolean", str.startswith,
        "starts_with({0}, {1})", "startswith({0}, {1})",
    ),
    Function(
        "ends_with", "ends_with suffix", _TWO, "boolean", str.endswith,
        "ends_with({0}, {1})", "endswith({0}, {1})",
    ),
    Function(
        "like", "", (*_TWO, "text"), "boolean",
        lambda text, pattern, escape: bool(_matcher(pattern, escape).fullmatch(text)),
        _duckdb_like, _spark_like, defaults=("",), fixed=(2,), check=_check_like,
    ),
]  # fmt: skip
