"""The table of functions: its Python values, keys and bounds, and what is refused."""

import json
import re
import sys
from datetime import date, datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from scalars_kit import calls, identical, operands, translated
from tables_kit import HUGE, policy, spent, table, values

from reticent import QueryError
from reticent._policy import read_policy
from reticent._tables.engines.rendering import render
from reticent._tables.relation.domains import bounds, domain, stretch
from reticent._tables.relation.expressions import Expr, constant
from reticent._tables.relation.functions import FUNCTIONS

COLUMNS = {
    "country": {"keys": ["US", "DE", "de"]},
    "word": {"type": "text"},
    "n": {"type": "integer", "bounds": [1, 3]},
    "id": {"type": "integer"},
    "x": {"bounds": [0, 16]},
    "ok": {"type": "boolean"},
    "day": {"bounds": [date(2024, 1, 30), date(2024, 3, 2)]},
    "born": {"type": "date"},
    "seen": {"bounds": [datetime(2024, 1, 31, 22, 30), datetime(2024, 2, 1, 0, 15)]},
}
KNOWN = read_policy(policy(columns=COLUMNS))


@pytest.fixture(scope="module")
def db():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield connection


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_python_gives_the_engines_value_and_no_row_fails(db, function):
    for call in calls(function):
        rows = operands(list(call.columns()))
        sql = render(call, {name: name for name in rows.column_names})
        db.register("cells", rows)
        found = db.sql(f"SELECT {sql} FROM cells ORDER BY place").fetchall()
        for row, (truth,) in zip(rows.to_pylist(), found, strict=True):
            given = [row[arg.value] if arg.op == "column" else arg.value for arg in call.args]
            if function.op == "quotient" and not all(x is None or x % 1 == 0 for x in given):
                continue  # it is given integers alone
            assert identical(None if None in given else function.value(*given), truth), given


@pytest.mark.parametrize("op", ["lower", "upper"])
def test_keys_change_case_as_rows_do(db, op):
    letters = "".join(chr(at) for at in range(1, sys.maxunicode) if not 0xD800 <= at < 0xE000)
    ((expected,),) = db.execute(f"SELECT {op}(?)", [letters]).fetchall()
    found = FUNCTIONS[op].value(letters)
    assert [pair for pair in zip(found, expected, strict=True) if pair[0] != pair[1]] == []


def test_every_function_is_in_the_reference():
    page = (Path(__file__).parents[2] / "docs/reference/functions.md").read_text()
    names = [each.names.split()[0].upper() for each in FUNCTIONS.values() if each.names]
    assert [name for name in names if not re.search(rf"`{name}\b", page)] == []


def hours(*each):
    return [datetime(2024, 1, 31, hour) if hour else datetime(2024, 2, 1) for hour in each]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("LOWER(country)", ["us", "de"]),
        ("CAST(country AS TEXT)", ["US", "DE", "de"]),
        ("SUBSTRING(country, 1, 1) || n // 2", ["U0", "U1", "D0", "D1", "d0", "d1"]),
        ("CONCAT('#', n)", ["#1", "#2", "#3", "#"]),
        ("CAST(ok AS TEXT)", ["false", "true"]),
        ("LENGTH(country)", [2]),
        ("LOWER(word)", None),
        ("STRFTIME(day, '%Y-%m')", ["2024-01", "2024-02", "2024-03"]),
        ("STRFTIME(seen, '%d %Hh')", ["31 22h", "31 23h", "01 00h"]),
        ("STRFTIME(seen, '%p')", ["AM", "PM"]),
        ("STRFTIME(born, '%m')", [f"{month:02}" for month in range(1, 13)]),
        ("STRFTIME(born, '%Y')", None),
        ("LEFT(DAYNAME(born), 1)", [*"MTWFS"]),
        ("HOUR(seen)", [*range(24)]),
        ("DATE_TRUNC('hour', seen)", hours(22, 23, 0)),
        ("DATE_TRUNC('hour', seen - INTERVAL 20 MINUTE)", hours(22, 23)),
        ("CAST(seen + INTERVAL 90 MINUTE AS DATE)", [date(2024, 2, 1)]),
        ("LAST_DAY(day)", [date(2024, 1, 31), date(2024, 2, 29), date(2024, 3, 31)]),
        ("DATE_TRUNC('month', day - INTERVAL 2 DAY)", [date(2024, 1, 1), date(2024, 2, 1)]),
        ("MAKE_DATE(2023, n, 30)", [date(2023, 1, 30), date(2023, 3, 30)]),
        ("DATE_DIFF('month', day, DATE '2024-12-31')", [9, 10, 11]),
        ("ROUND(x, -1)", [0, 10, 20]),
        ("ROUND(x / 50, 1)", [0, 0.1, 0.2, 0.3]),
        ("SIGN(x)", [0, 1]),
        ("POWER(10, n)", [10, 100, 1000]),
        ("FLOOR(LOG2(x + 1))", [0, 1, 2, 3, 4]),
        ("LN(n)", None),  # engines differ in its last digit
    ],
)
def test_keys_follow_from_the_policy(text, keys):
    found = domain(translated(KNOWN, text), KNOWN.columns).keys()
    assert (found and list(found)) == keys


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("DATE_DIFF('minute', seen, TIMESTAMP '2024-02-01 01:00')", (45, 150)),
        ("day - DATE '2024-01-01'", (29, 61)),
        ("(day + 1) - day", (-31, 33)),
        ("EPOCH(seen) - EPOCH(DATE '2024-02-01')", (-5400, 900)),
        ("LENGTH(country || '!')", (3, 3)),
        ("SQRT(x)", (0, 4)),
        ("POWER(x - 4, 2)", (0, 144)),
        ("GREATEST(LOG2(x), 0)", (0, 4)),
        ("CAST(x AS DECIMAL(10, 2))", (0, 16)),
        ("LN(x)", None),
        ("SQRT(x - 1)", None),
        ("LENGTH(word)", None),
        ("born - day", None),
    ],
)
def test_bounds_follow_from_the_policy(text, ends):
    found = bounds(translated(KNOWN, text), KNOWN.columns)
    assert ((found.low, found.high) if found.bounded else None) == ends


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0.06 - 0.01", 0.05),
        ("DATE '1998-12-01' - interval '90' day", date(1998, 9, 2)),
        ("DATE '2024-01-31' + INTERVAL '1 month 1 day'", date(2024, 3, 1)),
        ("DATE '2024-01-31' + INTERVAL 2 HOUR", datetime(2024, 1, 31, 2)),
        ("UPPER('a') || 1", "A1"),
        ("1 = 1", True),
    ],
)
def test_constants_become_a_literal(text, value):
    assert translated(KNOWN, text) == constant(value)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("day > CURRENT_DATE", "Write the day itself"),
        ("seen > NOW() - INTERVAL 1 DAY", "Write the day itself"),
        ("word ~ 'a+'", "Use LIKE"),
        ("word SIMILAR TO 'a+'", "Use LIKE"),
        ("REGEXP_EXTRACT(word, 'a') = 'a'", "Use LIKE"),
        ("REPEAT(word, n) = 'a'", "REPEAT.* is not supported"),
        ("LPAD(word, n, ' ') = 'a'", "LPAD.* is not supported"),
        ("REPLACE(word, 'a', word) = 'a'", "must be a constant"),
        ("REPLACE(" * 3 + "word" + ", 'a', 'aaaaaaaa')" * 3 + " = 'a'", "times as long"),
        ("REPLACE(" * 9 + "'a'" + f", 'a', '{'a' * 50}')" * 9 + " = word", "times as long"),
        (f"word LIKE '{'_' * 30_000}'", "times as long"),
        (f"word || '{'a' * 30_000}' = 'a'", "times as long"),
        ("word LIKE 'a!' ESCAPE '!'", "Write it twice"),
        ("word LIKE word ESCAPE '!'", "pattern in quotes"),
        ("LEFT(word, x) = 'a'", "AS INTEGER"),
        ("SPLIT_PART(word, ',') = 'a'", r"SPLIT_PART\(text, text, integer\)"),
        ("word || x = 'a'", "AS BIGINT"),
        ("ROUND(x, n) = 1", "must be a constant"),
        ("ROUND(x, 400) = 1", "between -22 and 22"),
        ("n // 0 = 1", "always NULL"),
        ("n = '1.5'", "without quotes"),
        ("word = 1", "in quotes"),
        ("CAST(x AS DECIMAL(2, 1)) = 1", "more digits"),
        ("CAST(word AS DECIMAL(9, 1)) = 1", "DOUBLE first"),
        ("STRFTIME(day, '%Z') = 'a'", "does not take '%Z'"),
        ("DATE_DIFF('eon', day, day) = 1", "year, quarter"),
        ("day + INTERVAL '1.5' DAY > day", "whole units"),
        ("seen - seen > INTERVAL 1 DAY", "DATE_DIFF"),
        ("seen + 1 > seen", "INTERVAL 1 DAY"),
        ("x + INTERVAL 1 DAY > day", "only be added to a date"),
    ],
    ids=lambda text: text[:40],
)
def test_a_refusal_is_free_and_names_its_remedy(text, remedy):
    opened = table({"p": [1]}, columns=COLUMNS)
    with pytest.raises(QueryError, match=remedy):
        opened.query(f"SELECT COUNT(*) FROM t WHERE {text}", epsilon=1)
    assert spent(opened) == 0


def test_text_cannot_double_unseen_through_named_columns():
    columns = {"c0": KNOWN.columns["word"]}
    for at in range(30):
        last = Expr("column", "text", value=f"c{at}")
        columns[f"c{at + 1}"] = Expr("||", "text", (last, last))
    assert stretch(columns["c30"], columns) == 2**30


def test_a_date_beyond_the_calendar_is_null():
    opened = table({"p": [1, 2], "born": [date.max, date(2000, 1, 1)]}, columns=COLUMNS)
    sql = "SELECT COUNT(born + 1) AS a, COUNT(born - INTERVAL 2000 YEAR) AS b FROM t"
    assert values(opened, sql) == [(1, 1)]


NUMBERS = ", ".join(map(str, range(-100, 400, 2)))
WORDS = ", ".join(["'it''s'", "''", "'a, b'", *(f"'{at}'" for at in range(200))])


@pytest.mark.parametrize(
    "condition",
    [
        f"id IN ({NUMBERS})",
        f"id NOT IN (\n{NUMBERS}, 2.5, 7.0\n)",
        f"id NOT IN ({NUMBERS}, NULL) OR id = 1",
        f"word NOT IN ({WORDS}) AND id IN ({NUMBERS})",
        f"SUBSTRING(word || '{'x' * 150}', 1 + (id IN ({NUMBERS}))::INT, -1) = ''",
        f"word <> 'IN ({NUMBERS})' AND id IN ({NUMBERS})",
        f"id IN ({NUMBERS}) -- OR id IN ({NUMBERS})",
        f"id IN (1, -- in (\n{NUMBERS})",
    ],
    ids=range(8),
)
def test_a_long_list_means_what_a_short_one_does(db, condition):
    words = ["it's", "w", "a, b", "7", "x", None, f"IN ({NUMBERS})", "y", "z"]
    rows = pa.table({"p": range(9), "id": [-2, 0, 1, 7, 8, 3, 4, None, 5], "word": words})
    db.register("t", rows)
    sql = f"SELECT COUNT(*) FROM t WHERE {condition}"
    assert values(table(rows, columns=COLUMNS), sql) == db.sql(sql).fetchall()


def test_a_key_by_the_hour_can_be_written_as_json():
    opened = table({"p": [1, 2], "seen": [datetime(2024, 1, 31, 23, 5)] * 2}, columns=COLUMNS)
    sql = "SELECT DATE_TRUNC('hour', seen) AS h, COUNT(*) AS n FROM t GROUP BY 1 HAVING n > 0"
    (row,) = json.loads(json.dumps(opened.query(sql, epsilon=HUGE).rows))
    assert (row["h"], row["n"]) == ("2024-01-31 23:00:00", 2)
