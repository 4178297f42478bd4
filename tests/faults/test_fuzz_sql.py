"""Any SQL gets an answer, or one of our errors and no charge."""

import contextlib
import math

import pytest
from fuzzing import examples, spliced
from generated import joined
from hypothesis import example, given
from hypothesis import strategies as st
from tables_kit import plan_of, table

import reticent as rt

words = str.split
NAMES = words("""x y k g h d b p t.x u.w l.z "x" * t.* nobody""")
NAMES += ["x", "k", "g", "d"] * 3
LITERALS = words("""
    0 1 -1 2 0.5 1e308 1e999 1e-320 9223372036854775808 0x10 1_0 NULL TRUE 'a' '' '%' '2020-01-01'
    '0000-00-00' 'year' 'inf' ? $1 [1] {'a':1} b'1' () (1,2)
""")
LITERALS += ["DATE '2020-01-01'", "INTERVAL 1 DAY", "'\0'", "'\\'", "9" * 5000]
AGGREGATES = words("COUNT SUM AVG VARIANCE STDDEV VAR_POP MEDIAN QUANTILE QUANTILE_CONT MODE")
FUNCTIONS = words("""
    ABS FLOOR CEIL COALESCE LEAST GREATEST NULLIF BIN YEAR MONTH DAY DAYOFWEEK ISODOW DATE_PART
    DATE_TRUNC IF ROUND MOD LOWER
""")
OPERATORS = words("+ - * / % // = <> < >= AND OR LIKE ILIKE IS IN || ::")
TYPES = words("INT DOUBLE TEXT DATE BOOLEAN DECIMAL(3,1) INT[] nothing")
TOKENS = words("""
    SELECT FROM WHERE GROUP BY ALL HAVING ORDER LIMIT OFFSET JOIN LEFT ON USING AS DISTINCT NOT CASE
    WHEN THEN END BETWEEN ESCAPE DESC NULLS FIRST WITHIN FETCH UNION ( ) , . ; ' " -- /* t u
    WITH OVER PARTITION ROWS RANGE PRECEDING FILTER QUALIFY EXISTS ROLLUP CUBE IGNORE LAG RANK
""")


def calls(names, inner):
    return joined("{}({})", st.sampled_from(names), st.lists(inner, max_size=4).map(", ".join))


terms = st.recursive(
    st.sampled_from(NAMES) | st.sampled_from(LITERALS),
    lambda term: st.one_of(
        joined("({} {} {})", term, st.sampled_from(OPERATORS), term),
        calls(FUNCTIONS, term),
        joined("CAST({} AS {})", term, st.sampled_from(TYPES)),
        joined("CASE WHEN {} THEN {} ELSE {} END", term, term, term),
        joined("({} NOT BETWEEN {} AND {})", term, term, term),
        joined("({} IN ({}, {}))", term, term, term),
        joined("EXTRACT({} FROM {})", st.sampled_from(["year", "dow", "x", "'a'"]), term),
    ),
    max_leaves=4,
)
aggregates = calls(AGGREGATES, terms) | joined("{}({})", st.sampled_from(AGGREGATES), terms)
VALID = [
    "SELECT g , COUNT ( * ) AS n , AVG ( x ) FROM t WHERE x BETWEEN 1 AND 2 OR h LIKE 'a%' GROUP "
    "BY g HAVING n > 1 ORDER BY 2 DESC NULLS FIRST LIMIT 5 OFFSET 1",
    "SELECT DATE_TRUNC ( 'year' , d ) , QUANTILE ( x , 0.9 ) , MODE ( g ) FROM t GROUP BY ALL",
    "SELECT SUM ( u . w ) , COUNT ( DISTINCT t . p ) FROM t JOIN u ON t . p = u . p LEFT JOIN l "
    "USING ( g ) GROUP BY BIN ( x , 0 , 5 , 9 )",
    "SELECT h , STDDEV ( CASE k WHEN 1 THEN - y ELSE CAST ( x AS INT ) END ) FROM t GROUP BY 1",
    "WITH a ( p , v ) AS ( SELECT p , LAG ( x , 1 ) OVER ( PARTITION BY p ORDER BY d ) FROM t "
    "UNION ALL SELECT p , SUM ( w ) FILTER ( WHERE w > 1 ) FROM u GROUP BY p ) "
    "SELECT COUNT ( v ) FROM a WHERE p NOT IN ( SELECT p FROM u )",
    "SELECT g , SUM ( COUNT ( * ) ) OVER ( ORDER BY g ROWS 1 PRECEDING ) AS s FROM t WHERE "
    "EXISTS ( SELECT * FROM u WHERE u . p = t . p ) GROUP BY ROLLUP ( g , k > 1 ) QUALIFY s > 0",
    "SELECT MAX ( n ) / ( SELECT MIN ( z ) FROM l ) FROM ( SELECT g , COUNT ( * ) AS n FROM t "
    "WHERE x > ( SELECT FIRST ( w ORDER BY w ) FROM u WHERE p = t . p ) GROUP BY g LIMIT 2 ) c",
]
tokens = st.lists(
    st.sampled_from(TOKENS + NAMES + LITERALS + AGGREGATES + FUNCTIONS + OPERATORS), max_size=2
)
queries = st.one_of(
    joined("SELECT {} FROM t", aggregates),
    joined("SELECT COUNT(*) FROM t WHERE {}", terms),
    joined("SELECT {0} AS v, COUNT(*) FROM t GROUP BY {0}", terms),
    joined("SELECT COUNT(*) FROM t JOIN {} ON {}", st.sampled_from("ul"), terms),
    joined(
        "SELECT g, k, AVG(x) AS x FROM t GROUP BY g, k {} {}",
        st.sampled_from(["HAVING", "ORDER BY", "LIMIT", "OFFSET"]),
        terms | joined("{} > 0", aggregates),
    ),
    st.sampled_from(VALID).flatmap(lambda sql: spliced(sql.split(), tokens)).map(" ".join),
)
PAYMENT = {"epsilon": 1, "delta": 1e-6}


@pytest.fixture(scope="module")
def opened():
    own = {"p": [1, 2, 2], "x": [1, math.inf, None], "y": [0, -3, 1e308], "k": [1, 2, 9]}
    own |= {"g": ["a", "b", None], "h": ["a", "", "%"], "b": [True, False, None]}
    own["d"] = ["2020-01-01", "9999-12-31", "never"]
    return table(
        {"t": own, "u": {"p": [1], "w": [2]}, "l": {"g": ["a"], "z": [1]}},
        frames=True,
        columns={
            "x": {"bounds": [0, 100]},
            "y": {"bounds": [-3, 4]},
            "k": {"keys": [1, 2, 3]},
            "g": {"keys": ["a", "b"]},
            "h": {"type": "text"},
            "b": {"type": "boolean"},
            "d": {"type": "date", "bounds": ["2019-01-01", "2021-12-31"]},
        },
        tables={
            "u": {"person": "p", "columns": {"w": {"bounds": [0, 9]}}},
            "l": {"public": True, "columns": {"g": {"type": "text"}, "z": {"type": "number"}}},
        },
    )


@pytest.mark.parametrize("sql", VALID)
def test_the_queries_that_are_spoiled_start_out_valid(opened, sql):
    assert plan_of(opened, sql, **PAYMENT).measures


@examples(200)
@given(queries | st.text())
@example("SELECT COUNT(*) FROM t")
@example("SELECT SUM(FLOOR()) FROM t")
@example("SELECT QUANTILE() FROM t")
def test_any_sql_is_answered_or_refused_free(opened, sql):
    before, answered = opened.budget(), False
    with contextlib.suppress(rt.QueryError):
        answered = opened.query(sql, **PAYMENT).rows is not None
    assert (opened.budget() != before) == answered
