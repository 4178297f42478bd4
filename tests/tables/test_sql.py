"""What SQL means, checked against DuckDB without privacy, and what is refused."""

from datetime import date

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from tables_kit import HUGE, spent, table, values

from reticent import QueryError

rng = np.random.default_rng(5)
COUNT = 3000
DATA = pa.table(
    {
        "p": np.arange(COUNT) // 3,
        "x": pa.array(rng.integers(0, 400, COUNT) / 4, mask=rng.random(COUNT) < 0.1),
        "n": rng.integers(-3, 5, COUNT),
        "g": rng.choice(["ant", "bee", "cat"], COUNT),
        "ok": rng.random(COUNT) < 0.5,
        "d": np.datetime64("2020-01-01") + rng.integers(0, 1000, COUNT),
    }
)
COLUMNS = {
    "x": {"bounds": [0, 99.75]},
    "n": {"type": "integer", "bounds": [-3, 4]},
    "g": {"keys": ["ant", "bee", "cat"]},
    "ok": {"type": "boolean"},
    "d": {"bounds": [date(2020, 1, 1), date(2022, 12, 31)]},
    "free": {"type": "number"},
    "word": {"type": "text"},
}


@pytest.fixture
def t():
    return table(DATA, columns=COLUMNS)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*), COUNT(x), COUNT(DISTINCT p), SUM(x), AVG(x), SUM(n), AVG(n), COUNT(p) "
        "FROM t",
        "SELECT COUNT(*), COUNT(x) FROM t",
        "SELECT SUM(n), COUNT(1) FROM t WHERE n < 0",
        "select G, OK, count(*) from T as v where v.x between 10 and 60 "
        "group by v.g, ok order by 1, 2;",
        "SELECT g AS animal, SUM(x * 2 - n / 4 + 1) FROM t GROUP BY animal ORDER BY animal DESC",
        "SELECT FLOOR(x / 25) AS bin, COUNT(DISTINCT p) FROM t WHERE x IS NOT NULL "
        "GROUP BY 1 ORDER BY 1",
        "SELECT n % 2, ABS(n) > 1, AVG(x) FROM t WHERE n >= 0 GROUP BY ALL "
        "HAVING COUNT(*) > 0 ORDER BY 1, 2",
        "SELECT YEAR(d), EXTRACT(quarter FROM d), COUNT(*) FROM t GROUP BY 1, 2 "
        "HAVING COUNT(*) > 0 ORDER BY 1, 2",
        "SELECT DAYOFWEEK(d), SUM(date_part('month', d) + DAY(d)) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT CASE g WHEN 'ant' THEN 'insect' WHEN 'bee' THEN 'insect' ELSE 'other' END AS k, "
        "AVG(COALESCE(x, -1)) FROM t GROUP BY k ORDER BY k",
        "SELECT SUM(LEAST(x, 10)) a, SUM(GREATEST(n, 0, x)) b, AVG(NULLIF(n, 0)), AVG(7) FROM t",
        "SELECT COUNT(*) FROM t "
        "WHERE g NOT LIKE '%e_' AND (g ILIKE 'A%' OR NOT ok) AND n NOT IN (1, 2)",
        "SELECT COUNT(*) FROM t WHERE d >= '2021-03-01' AND d < DATE '2022-01-01' "
        "AND (x > 5) IS NOT TRUE",
        "SELECT AVG(CAST(ok AS INT)), SUM(CAST(x AS INTEGER)), SUM(0) FROM t "
        "WHERE CAST(n AS TEXT) <> '3'",
        "SELECT n, SUM(x) AS s FROM t GROUP BY n HAVING s > 16000 AND n <> 0 "
        "ORDER BY AVG(x) DESC LIMIT 3 OFFSET 1",
        "SELECT g, COUNT(*) FROM t GROUP BY g ORDER BY SUM(x) / COUNT(*) LIMIT 0",
        f"SELECT SUM({' + '.join(['n'] * 60)}) FROM t "
        f"WHERE {' OR '.join(f'x = {i}' for i in range(300))}",
        f"SELECT SUM({'ABS(1 - ' * 20}n{')' * 20}) FROM t",
        "SELECT g, VARIANCE(n), VAR_POP(x / 10), STDDEV(x), STDDEV_POP(n), AVG(n), SUM(n) FROM t "
        "GROUP BY g ORDER BY g",
        "SELECT ok, MODE(ABS(n) % 3), MODE(g), QUANTILE_DISC(n, 0.3) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT n, COUNT(*) FROM t GROUP BY n ORDER BY COUNT(*) DESC, n LIMIT 3",
    ],
    ids=lambda sql: sql[:60],
)  # fmt: skip
def test_the_answer_is_what_plain_sql_gives(t, sql):
    with duckdb.connect() as db:
        db.register("t", DATA)
        expected = db.sql(sql).fetchall()
    assert values(t, sql) == [pytest.approx(row, abs=1e-3) for row in expected]


@pytest.mark.parametrize("period", ["year", "quarter", "month", "week", "day"])
def test_dates_by_period_have_public_keys_from_their_bounds(t, period):
    start = f"DATE_TRUNC('{period}', d)"
    with duckdb.connect() as db:
        db.register("t", DATA)
        plain = f"SELECT {start}::DATE::TEXT, COUNT(*) FROM t GROUP BY 1 ORDER BY 1"
        expected = db.sql(plain).fetchall()
    found = values(t, f"SELECT {start}, COUNT(*) FROM t GROUP BY 1")
    assert [row for row in found if row[1]] == expected
    assert len(found) == {"year": 3, "quarter": 12, "month": 36, "week": 157, "day": 1096}[period]


def test_a_histogram_over_public_bins_is_numpys(t):
    edges = [5, 10, 12.5, 50, 90]
    counts, _ = np.histogram(DATA["x"].drop_null(), edges)
    sql = f"SELECT BIN(x, {', '.join(map(str, edges))}), COUNT(*) FROM t GROUP BY 1"
    assert values(t, sql) == [*zip(edges, counts, strict=False), (None, COUNT - counts.sum())]
    for bad in "BIN(x, 1)", "BIN(x, 2, 1)", "BIN(x, 1, n)", "BIN(g, 1, 2)", "DATE_TRUNC('eon', d)":
        with pytest.raises(QueryError, match=r"rising|number|does not take"):
            t.plan(f"SELECT COUNT(*) FROM t GROUP BY {bad}", epsilon=1)


def test_names_and_order_of_the_result(t):
    sql = "SELECT ok, g, COUNT(*), AVG(x), SUM(x * n), COUNT(DISTINCT p) FROM t GROUP BY g, ok"
    rows = t.query(sql, epsilon=1).rows
    names = ["count", "avg_x", "sum_x_n", "count_distinct_p"]
    assert list(rows[0]) == ["ok", "g", *(n + end for n in names for end in ("", "_low", "_high"))]
    assert [(r["g"], r["ok"]) for r in rows] == [
        (g, b) for g in COLUMNS["g"]["keys"] for b in (False, True)
    ]
    assert all(type(row["count"]) is int for row in rows)


@pytest.mark.usefixtures("seeded")
def test_having_and_order_see_only_the_noisy_numbers():
    empty = table({"p": [1], "k": [0]}, columns={"k": {"keys": range(200)}})
    sql = "SELECT k, COUNT(*) AS n FROM t GROUP BY k HAVING n_high > 20 ORDER BY n DESC"
    rows = empty.query(sql, epsilon=1).rows
    assert rows
    assert all(row["n_high"] > 20 for row in rows)
    assert rows == sorted(rows, key=lambda row: (-row["n"], row["k"]))


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("SELECT * FROM t", "publish rows"),
        ("SELECT t.* FROM t", "publish rows"),
        ("SELECT x FROM t", "publish rows"),
        ("SELECT p, COUNT(*) FROM t", "publish rows"),
        ("SELECT g FROM t GROUP BY g", "no aggregate"),
        ("SELECT LIST(x) FROM t", "not supported"),
        ("SELECT SUM(x) OVER () FROM t", "window"),
        ("SELECT COUNT(*) FROM t WHERE x > (SELECT AVG(x) FROM t)", "subquery"),
        ("SELECT COUNT(*) FROM t WHERE x IN (SELECT x FROM t)", "subquery"),
        ("SELECT COUNT(*) FROM read_csv('other.csv')", "table function"),
        ("SELECT COUNT(*) FROM t; DROP TABLE t", "second statement"),
        ("SELECT COUNT(*) FROM t EXCEPT SELECT COUNT(x) FROM t", "EXCEPT"),
        ("DELETE FROM t", "DELETE"),
        ("SELECT COUNT(*) FROM t, t AS u", "JOIN"),
        ("SELECT COUNT(*) FROM t USING SAMPLE 10%", "SAMPLE"),
        ("SELECT COUNT(*) FROM t TABLESAMPLE 10%", "SAMPLE"),
        ("SELECT DISTINCT COUNT(*) FROM t", "DISTINCT"),
        ("SELECT SUM(DISTINCT x) FROM t", "DISTINCT"),
        ("SELECT COUNT(*) FROM t GROUP BY p", "person"),
        ("SELECT P % 10 AS k, COUNT(*) FROM t GROUP BY k", "An id"),
        ("SELECT COUNT(*) FROM t GROUP BY word", "public keys"),
        ("SELECT COUNT(*) FROM t GROUP BY x", "public keys"),
        ("SELECT COUNT(*) FROM t GROUP BY FLOOR(x * 1000), FLOOR(x * 999)", "groups"),
        ("SELECT COUNT(*) FROM t GROUP BY 3", "no column 3"),
        ("SELECT SUM(free) FROM t", r"bounds = \[low, high\]"),
        ("SELECT AVG(1 / (x - 5)) FROM t", "bounds"),
        ("SELECT SUM(x * 1e200) FROM t", "Rescale"),
        ("SELECT SUM(x * 0 + 1e-310) FROM t", "Rescale"),
        ("SELECT SUM(g) FROM t", "needs a number"),
        ("SELECT COUNT(*) FROM t WHERE g = 1", "needs a text"),
        ("SELECT COUNT(*) FROM t WHERE x", "needs a boolean"),
        ("SELECT COUNT(*) FROM t WHERE d > '2021-02-30'", "not a date"),
        ("SELECT COUNT(*) FROM t WHERE COUNT(*) > 1", "cannot stand in WHERE"),
        ("SELECT COUNT(*) FROM t WHERE random() < 0.5", "RANDOM"),
        ("SELECT COUNT(*) FROM t WHERE error('boom')", "ERROR"),
        ("SELECT COUNT(*) FROM t WHERE g LIKE 'a' ESCAPE 'bc'", "ESCAPE"),
        ("SELECT SUM(FLOOR(x, 2)) FROM t", "FLOOR"),
        ("SELECT COUNT(wrod) FROM t", "Did you mean 'word'"),
        ("SELECT COUNT(*) FROM other", "table is 't'"),
        ("SELECT COUNT(*)", "FROM"),
        ("SELECT COUNT(*) AS a, SUM(x) AS A FROM t", "clashes"),
        ("SELECT COUNT(*) AS a, SUM(x) AS a_low FROM t", "clashes"),
        ("SELECT g AS a_high, SUM(x) AS a FROM t GROUP BY g", "clashes"),
        ("SELECT COUNT(*) FROM t LIMIT -1", "whole number"),
        ("SELECT COUNT(*) FROM t LIMIT 5 PERCENT", "not supported"),
        ("SELECT COUNT(*) FROM t ORDER BY x", "publish rows"),
        ("SELECT COUNT(* FROM t", "parse"),
        ("SELECT 'open", "parse"),
        ("", "empty"),
        (f"SELECT SUM({'(' * 500}x{')' * 500}) FROM t", "nested|parse"),
        (f"SELECT SUM({'+'.join('x' * 5000)}) FROM t", "nested"),
        (f"SELECT COUNT(*) FROM t WHERE {'(' * 18}ok{' BETWEEN ok AND ok)' * 18}", "Simplify"),
    ],
    ids=lambda text: text[:50],
)
def test_refused_by_name_before_any_charge(t, sql, named):
    with pytest.raises(QueryError, match=named):
        t.query(sql, epsilon=1)
    assert spent(t) == 0


@pytest.mark.parametrize(
    ("expression", "not_null"),
    [
        ("7 % (n - 5)", 2),
        ("0.7 % (n - 5)", 2),
        ("CAST(1 / (x - 5) AS INTEGER)", 2),
        ("CAST(n AS TINYINT)", 2),
        ("CAST(word AS INTEGER)", 1),
        ("CAST(word AS BOOLEAN)", 0),
        ("CAST(word AS DOUBLE)", 1),
        ("CAST(word AS DATE)", 1),
        ("CAST(x AS INTEGER)", 2),
        ("YEAR(d)", 1),
    ],
)
def test_a_row_that_breaks_an_expression_gives_null(expression, not_null):
    data = {
        "p": [1, 2, 3],
        "x": [5, 1, 1e300],
        "n": [5, 1, 300],
        "word": ["7", "2020-01-02", "99999999999-01-01"],
        "d": pa.array([0, 2**31 - 1, -(2**31)], pa.int32()).cast(pa.date32()),
    }
    assert values(table(data, columns=COLUMNS), f"SELECT COUNT({expression}) FROM t") == [
        (not_null,)
    ]


def test_awkward_names_and_keys_stay_text():
    name = 'it\'s "a"; --\\ <script>'
    keys = ["'); DROP TABLE t; --", "back\\", "<script>", "=1+1", "nul\0", "\N{NO-BREAK SPACE}"]
    opened = table({"p": range(6), name: keys}, columns={name: {"keys": keys}})
    quoted = '"' + name.replace('"', '""') + '"'
    sql = f"SELECT {quoted}, COUNT(*) FROM t WHERE {quoted} <> 'back\\' GROUP BY 1"
    rows = opened.query(sql, epsilon=HUGE).rows
    assert [(row[name], row["count"]) for row in rows] == [(k, 1) for k in keys if k != "back\\"]


def test_date_keys_are_text_in_rows_and_dates_in_frames():
    opened = table({"p": [1], "d": ["2024-03-01"]}, columns={"d": {"keys": [date(2024, 3, 1)]}})
    release = opened.query("SELECT d, COUNT(*) AS n FROM t GROUP BY d", epsilon=HUGE)
    assert release.rows == [{"d": "2024-03-01", "n": 1, "n_low": 1, "n_high": 1}]
    assert release.to_polars()["d"][0] == release.to_pandas()["d"][0] == date(2024, 3, 1)
