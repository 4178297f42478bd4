"""Expressions of one row, apart from any query."""

import itertools
import math
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial

import pyarrow as pa
import sqlglot
from sqlglot import exp

from reticent import QueryError
from reticent._tables.relation.domains import bounds
from reticent._tables.relation.expressions import Expr, constant
from reticent._tables.sql import lists
from reticent._tables.sql.numerics import as_integer
from reticent._tables.sql.translate import translate


def translated(known, text):
    def resolve(node):
        if not isinstance(node, exp.Column):
            return None
        name = node.name.lower()
        kind = known.columns[name].type
        column = Expr("column", "number" if kind == "integer" else kind, value=name)
        size = bounds(column, known.columns).size
        return as_integer(column, size) if kind == "integer" else column

    (tree,) = lists.parsed(text, partial(sqlglot.parse, read="duckdb"))
    return translate(tree, resolve, known.columns)


def typed(known, text):
    """None if it is refused."""
    with suppress(QueryError):
        return translated(known, text)


def usual(value):
    """In one form, as a date here may be a midnight in DuckDB, and a float a decimal."""
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    return float(value) if isinstance(value, Decimal) else value


def same(ours, theirs):
    return usual(ours) == usual(theirs) or (ours != ours and theirs != theirs)


# Every function of the table, on every combination of awkward operands

NUMBERS = [0.125, 1.115, -0.005, 8.345]
NUMBERS += [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -2.675, 15.0, 2.0**29, 1e-320, 3.5e38, 1.7e308]
AWKWARD = {
    "number": [*NUMBERS, 0.49999999999999994, 2.0**52 + 1, math.inf, -math.inf, math.nan],
    "integer": [0.0, 1.0, 2.0, 3.0, -1.0, -2.0, -7.0, 12.0, 31.0, 2024.0, 4e6, -1e18],
    "text": [
        "",
        "a",
        ",",
        "a,b,,ab",
        " \xa0a\t ",
        "\0",
        "\U0001f600",
        "é\U0001f600,\n",
        "ßİΣ ᾳŉƛ\U00010400",
    ],
    "date": [date.min, date.max, date(1582, 10, 10), date(1969, 12, 29), date(2024, 1, 31)],
    "timestamp": [datetime.min, datetime.max, datetime(1969, 12, 31, 23, 59, 59, 500000)],
}
AWKWARD["text"] += ["a" * 2000]  # on which a LIKE that backtracks would never end
AWKWARD["date"] += [date(2021, 1, 3), date(2024, 2, 29), date(2024, 12, 30)]
AWKWARD["timestamp"] += [datetime(1582, 10, 10, 12), datetime(2023, 1, 1, 0, 30, 10, 1200)]
SETTINGS = {
    **{op: [[digits] for digits in (0.0, 2.0, -1.0)] for op in ("round", "trunc")},
    "date_trunc": [["year"], ["quarter"], ["month"], ["week"], ["day"]],
    "date_diff": [["year"], ["quarter"], ["month"], ["week"], ["day"]],
    "time_trunc": [["hour"], ["minute"], ["second"]],
    "time_diff": [["hour"], ["minute"], ["second"]],
    "fitted": [[10.0]],
    "replace": [["{0}\\$1"]],
    "like": [
        ["%a%_%b", ""],
        ["%a" * 9 + "_b", ""],
        ["_", ""],
        ["a!,%", "!"],
        ["%\U0001f600__", ""],
        ["", ""],
    ],
    "strftime": [["%Y %y %-y %G %V %U %W %j %-j %u %w %a %A %b %B"], ["%c.%f %g %I%p %-H{%%'\0é"]],
}
"""Values for the operands that must be constants."""
INEXACT = {"power", "exp", "ln", "log10", "log2"}
"""Spark's last digit may differ."""
ARROW = {"text": pa.string(), "date": pa.date32(), "timestamp": pa.timestamp("us")}


def calls(function):
    """The function on columns named after their kinds, once for each of its settings."""
    kinds = function.kinds(len(function.takes) + function.repeats)
    fixed = (1, 2) if function.op == "like" else function.fixed
    for setting in SETTINGS[function.op] if fixed else [[]]:
        values, places = iter(setting), itertools.count()
        yield Expr(
            function.op,
            _type(function.gives),
            tuple(
                constant(next(values))
                if at in fixed
                else Expr("column", _type(kind), value=f"{kind}{next(places)}")
                for at, kind in enumerate(kinds)
            ),
        )


def _type(kind):
    return "number" if kind == "integer" else kind


def operands(names):
    """A row for each combination of the columns' values, NULL among them."""
    kinds = [name[:-1] for name in names]
    rows = list(itertools.product(*([*AWKWARD[kind], None] for kind in kinds)))
    columns = {
        name: pa.array([row[at] for row in rows], ARROW.get(kind, pa.float64()))
        for at, (name, kind) in enumerate(zip(names, kinds, strict=True))
    }
    return pa.table({"place": range(len(rows)), **columns})


def identical(ours, theirs):
    """To the last bit, and to the sign of a zero."""
    return repr(ours) == repr(theirs)
