"""The cases where SQL is easy to misread: each is DuckDB's answer, or a refusal with a remedy."""

from datetime import date

import duckdb
import pyarrow as pa
import pytest
from tables_kit import HUGE, spent, table, values

from reticent import QueryError

DATA = {
    "t": {
        "p": [1, 2, 3, 4, 5, 6],
        "a": [1, 8, 8, 3, 0, None],
        "b": [9, 2, 2, 0, 0, 5],
        "x": [2.5, -2.5, 0.3, 1.5, 0.0, None],
        "k": [1.0, 1.5, 2.0, 2.0, 1.0, 1.0],
        "far": [1, 1, 55, 55, 55, 1],
        "count": [3, 2, 2, 1, 1, 1],
        "id": [7, 40_000_001, 3, 4, 5, 6],
        "g": ["a", "b", "b", "c", "c", None],
        "w": ["2.5", "true", "1", "0x10", "21-3-4", "1.0"],
        "day": [date(2024, 1, 31)] * 6,
    },
    "u": {"p": [1, 1, 2], "g": ["a", "b", "b"]},
    "v": {"p": [1, 3]},
    "l": {"g": ["a", "b"], "z": [1, 2]},
}
DIGIT, WORD = {"type": "integer", "bounds": [0, 9]}, {"keys": ["a", "b", "c"]}
COLUMNS = {
    **dict.fromkeys(["a", "b", "count"], DIGIT),
    "x": {"bounds": [-3, 3]},
    "k": {"keys": [1, 2], "bounds": [1, 2]},
    "far": {"keys": [1, 55], "bounds": [0, 10]},
    "id": {"type": "integer"},
    "g": WORD,
    "w": {"type": "text"},
    "day": {"bounds": [date(2024, 1, 1), date(2024, 12, 31)]},
}
TABLES = {
    "u": {"person": "p", "columns": {"g": WORD}},
    "v": {"person": "p"},
    "l": {"public": True, "columns": {"g": {"type": "text"}, "z": {"type": "integer"}}},
}


@pytest.fixture
def t():
    return table(DATA, frames=True, columns=COLUMNS, tables=TABLES)


def plain(sql):
    with duckdb.connect() as db:
        for name, columns in DATA.items():
            db.register(name, pa.table(columns))
        return db.sql(sql).fetchall()


def assert_as_in_duckdb(t, sql):
    expected = [tuple(float(v) if hasattr(v, "scaleb") else v for v in row) for row in plain(sql)]
    assert values(t, sql) == [pytest.approx(row, abs=1e-4) for row in expected]


def each(*aggregates):
    return f"SELECT {', '.join(f'{item} AS a{at}' for at, item in enumerate(aggregates))} FROM t"


def count(condition):
    return f"SELECT COUNT(*) FROM t WHERE {condition}"


def grouped(items, keys, test="TRUE", order="1"):
    having = f"HAVING COUNT(*) > 0 AND {test}"
    return f"SELECT {items}, COUNT(*) FROM t GROUP BY {keys} {having} ORDER BY {order}"


@pytest.mark.parametrize(
    "sql",
    [
        each("SUM(CAST(2.5 AS INTEGER))", "SUM(CAST(2.5e0 AS INT))", "SUM(CAST(-2.5 AS INT))"),
        each("SUM(CAST(a * 0.5 AS INT))", "SUM(CAST(a / 2 AS INT))", "SUM(CAST(x AS INT))"),
        each("SUM(TRY_CAST(a * 20 AS TINYINT))", "SUM(CAST('2.5' AS INTEGER))"),
        each("COUNT(TRY_CAST(w AS DOUBLE))", "COUNT(TRY_CAST(w AS BOOLEAN))"),
        each("SUM(LEAST(GREATEST(a / b, 0), 10))", "COUNT(x / 0)", "COUNT(x % 0)"),
        each("SUM(GREATEST(LEAST(-ABS(x / b), 2), -5))"),
        each("SUM(k % 2)", "SUM(k % 1)", "QUANTILE(k, 0.6)"),
        each("SUM(a * 0.3333333333333333)", "SUM(-a % 3)"),
        each("COUNT(g)", "COUNT(l.g)", "COUNT(DISTINCT p)") + " LEFT JOIN l USING (g)",
        "SELECT COUNT(p) FROM t LEFT JOIN u USING (p) JOIN v USING (p)",
        "SELECT COUNT(u.p) FROM t LEFT JOIN u USING (p)",
        "SELECT COUNT(*) FROM t LEFT JOIN u USING (p) JOIN v ON v.p = u.p",
        count("0.1 + 0.2 = 0.3"),
        count("0.1e0 + 0.2 = 0.3"),
        count("a * 0.1 = 0.3"),
        count("FLOOR(a) * 0.1 = 0.3"),
        count("a % 0.1 = 0"),
        count("a < 3.0000000000000004"),
        count("x < 100000000000000000000"),
        count("a / b > 2"),
        pytest.param(count(f"(b > 1) IN (a IN {tuple(range(1, 200))})"), id="IN of a long IN"),
        count("DATE_TRUNC('month', day)::TEXT = '2024-01-01 00:00:00'"),
        count("CAST(x AS FLOAT) = 0.3"),
        count("CAST(x AS FLOAT) = 0.3e0"),
        each("SUM(a // 2)", "SUM(-a // 2)", "SUM(x // 2)"),
        count("1 / (b * -1) > 0"),
        count("TRY_CAST(w AS INTEGER) IN (3, 16)"),
        count("YEAR(TRY_CAST(w AS DATE)) = 21"),
        grouped("b AS a, a AS b", "t.a, t.b", "b > 5"),
        grouped("b AS a, a AS b", "t.a, t.b", order="b, 1"),
        grouped("b AS a, a AS b", "t.a, t.b", order="b + 0, 2"),
        grouped("b AS a", "t.b", "a > 4"),
        grouped("a AS b", "b, a", order="t.b, 1"),
        grouped("a + 1 AS n", "(n)", order="(2) DESC, (1)"),
        grouped("a * 0.1 AS n", "(1)", "n + 0.2 IN (0.3, 1)"),
        grouped("FLOOR(far / 10), LEAST(far, 60)", "ALL"),
        "SELECT COUNT(*) FROM t GROUP BY count HAVING count IN (2, 3) ORDER BY count",
    ],
)
def test_the_answer_is_duckdbs(t, sql):
    assert_as_in_duckdb(t, sql)


@pytest.mark.parametrize(
    ("sql", "message", "remedied"),
    [
        ("SELECT AVG(day) FROM t", "DAYOFWEEK", "SELECT AVG(DAYOFWEEK(day)) FROM t"),
        ("SELECT AVG(CAST(day AS INTEGER)) FROM t", "YEAR, MONTH", "SELECT AVG(DAY(day)) FROM t"),
        (count("TRY_CAST(day AS DOUBLE) > 0"), "cannot be cast", count("YEAR(day) > 0")),
        (count("CAST(day AS BOOLEAN)"), "Compare it", count("day >= '2024-01-31'")),
        (count("day > CAST(20240101 AS DATE)"), "'2024-01-31'", count("day > '2024-01-01'")),
        (count("day > CAST(a > 1 AS DATE)"), "cannot be cast", count("day > '2024-01-01'")),
        (count("day LIKE '2024%'"), "AS TEXT", count("day::DATE::TEXT LIKE '2024%'")),
        (count("day::TEXT::INTEGER > 0"), "YEAR, MONTH", count("YEAR(day::TEXT::DATE) > 0")),
        (count("TRY_CAST(id::TEXT AS DATE) < day"), "text of a number", count("id::TEXT::INT < 5")),
        (count("(a > 1)::TEXT::DOUBLE = 1"), "AS INTEGER", count("(a > 1)::INTEGER = 1")),
        (count("CAST(g AS INTEGER) = 1"), "with CASE", count("CASE g WHEN 'a' THEN 1 END = 1")),
        (count("CAST(g AS BOOLEAN)"), "with CASE", count("CASE g WHEN 'a' THEN TRUE END")),
        (
            count("'2024-02-01' BETWEEN day AND '2024-1-5'"),
            "not a date",
            count("'2024-02-01' BETWEEN day AND '2024-01-05'"),
        ),
        (count("a = CAST('one' AS INTEGER)"), "without quotes", count("a = 1")),
        (count("CAST('maybe' AS BOOLEAN)"), "TRUE or FALSE", count("TRUE")),
        (count("a = NULL"), "IS NULL", count("a IS NULL")),
        (count("a IN (NULL)"), "IS NULL", count("a IS NULL")),
        (count("NULL"), "always NULL", count("FALSE")),
        (count("a % 0 = 1"), "always NULL", count("a % 2 = 1")),
        ("SELECT SUM(x + NULL) FROM t", "always NULL", "SELECT SUM(x + 0) FROM t"),
        ("SELECT COUNT(CAST(NULL AS INT)) FROM t", "always NULL", "SELECT COUNT(a) FROM t"),
        ("SELECT AVG(CASE WHEN a > 1 THEN NULL END) FROM t", "always NULL", "SELECT AVG(a) FROM t"),
        (count("CAST(k AS TEXT) = '2'"), "BIGINT", count("k::BIGINT::TEXT = '2'")),
        (count("CAST(a * 1.0 AS TEXT) = '8'"), "BIGINT", count("(a * 1.0)::BIGINT::TEXT = '8'")),
        (count("CAST(x AS HUGEINT) = 2"), "BIGINT", count("CAST(x AS BIGINT) = 2")),
        (count("CAST(a * 20 AS TINYINT) > 1"), "wider", count("CAST(a * 20 AS INTEGER) > 1")),
        (count("id = 9007199254740993"), "15 digits", count("id = 9007199254740993::DOUBLE")),
        (count("id * 2654435761 % 2 = 1"), "15 digits", count("id * 26544357 % 2 = 1")),
        (
            count("a * 0.3333333333333333 < 1"),
            "15 digits",
            count("CAST(a AS DOUBLE) * 0.3333333333333333 < 1"),
        ),
        (
            "SELECT SUM(x % b) FROM t",
            "LEAST",
            "SELECT SUM(LEAST(GREATEST(x % b, -3), 3)) FROM t",
        ),
        ("SELECT COUNT(t.*) FROM t", "no single value", "SELECT COUNT(*) FROM t"),
        (count("a > 1e1-5"), "spaces", count("a > 1e1 - 5")),
        (count("0 < a < 5"), "with AND", count("0 < a AND a < 5")),
        (grouped("g", "g", "AVG(x) IS NOT NULL"), "COUNT", grouped("g", "g", "COUNT(x) > 0")),
        (grouped("-a AS a", "-a", "-a > 3"), "TABLE.COLUMN", grouped("-a AS a", "1", "-t.a > 3")),
        (grouped("a AS p", "p"), "publish rows", grouped("a AS p", "a")),
        (grouped("a AS n", "t.n"), "not declared", grouped("a AS n", "n")),
        (grouped("g", "'g'"), "single quotes", grouped("g", "g")),
        (grouped("g", "g", order="'g' DESC"), "single quotes", grouped("g", "g", order="g DESC")),
        (grouped("g", "g", order="1, (+2)"), r"start with \+", grouped("g", "g", order="1, 2")),
        (
            "SELECT a + 1 AS n, COUNT(*) FROM t WHERE n > 1 GROUP BY 1",
            "alias from SELECT",
            "SELECT COUNT(*) AS n FROM t WHERE a + 1 > 1",
        ),
        ("SELECT SUM(t.a) FROM t AS s", "hides", "SELECT SUM(s.a) FROM t AS s"),
        (
            "SELECT COUNT(*) FROM t JOIN u USING (p) JOIN l USING (g)",
            "Write ON",
            "SELECT COUNT(*) FROM t JOIN u USING (p) JOIN l ON l.g = u.g",
        ),
    ],
)
def test_a_refusal_is_free_and_its_remedy_works(t, sql, message, remedied):
    with pytest.raises(QueryError, match=message):
        t.query(sql, epsilon=1)
    assert spent(t) == 0
    assert_as_in_duckdb(t, remedied)


@pytest.mark.usefixtures("seeded")
def test_a_median_lies_between_the_middle_values_and_its_interval_holds_duckdbs(t):
    sql = "SELECT MEDIAN(k) AS m FROM t"
    (row,), ((truth,),) = t.query(sql, epsilon=HUGE).rows, plain(sql)
    assert truth == 1.25
    assert 1 <= row["m"] <= 1.5
    assert row["m_low"] <= truth <= row["m_high"]


@pytest.mark.parametrize("others", [[], ["é"]])
def test_ilike_matches_a_row_whatever_the_other_rows_hold(others):
    """DuckDB's own ILIKE folds fewer letters in a stored column whose rows are all ASCII."""
    words = ["k", "k", *others]
    people = list(range(len(words)))
    joined = {"u": {"person": "p", "columns": {"w": {"type": "text"}}}}
    both = table({"t": {"p": people}, "u": {"p": people, "w": words}}, frames=True, tables=joined)
    sql = "SELECT COUNT(*) FROM t JOIN u USING (p) WHERE w ILIKE '\N{KELVIN SIGN}'"
    assert values(both, sql) == [(2,)]
