"""A timestamp column in SQL: DuckDB's answer, with keys from its bounds, or a refusal by name."""

import tomllib
from datetime import UTC, date, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest
from tables_kit import policy, spent, table, values

from reticent import PolicyError, QueryError
from reticent._policy import read_policy

START = datetime(2023, 12, 30)
TIMES = [START + timedelta(hours=12 * at, microseconds=at % 3 - 1) for at in range(1, 80)]
DATA = {
    "p": range(len(TIMES) + 1),
    "seen": [*TIMES, None],
    "other": [None, *reversed(TIMES)],
    "day": [START.date() + timedelta(days=(at + 1) // 2) for at in range(len(TIMES) + 1)],
    "w": ["a"] * (len(TIMES) + 1),
}
BOUNDED = tomllib.loads("bounds = [2023-12-30T00:00:00, 2024-02-29T23:59:59]")
COLUMNS = {
    "seen": BOUNDED,
    "other": BOUNDED | {"type": "timestamp"},
    "day": {"bounds": [date(2023, 12, 30), date(2024, 2, 29)]},
    "w": {"type": "text"},
}
CONDITIONS = """seen < '2024-01-15'|seen <= '2024-01-01 00:00'|seen = '2024-01-01T00:00:00'
seen > TIMESTAMP '2024-01-01 11:59:59.999999'|seen >= DATE '2024-02-01'|seen = day|day < seen
seen BETWEEN '2024-01-01' AND '2024-01-31'|day BETWEEN seen AND other|seen <> other|seen IS NULL
day >= TIMESTAMP '2024-01-31 00:00:01'|seen IN ('2024-01-01', DATE '2024-01-04', other)
CAST(seen AS DATE) = day|seen::DATE = '2024-01-02'|CAST(day AS TIMESTAMP) < '2024-01-02 10:00'
DATE_TRUNC('day', seen) = seen|DATE_TRUNC('month', seen) = TIMESTAMP '2024-01-01'
COALESCE(seen, day) > other|LEAST(seen, day) = day|NULLIF(seen, day) IS NULL
CAST(TIMESTAMP '2024-01-31 23:00' AS DATE) = day|COALESCE(CAST(NULL AS DATE), seen) > day
CASE WHEN seen < other THEN day ELSE other END < seen|CAST(seen AS DATETIME) IS NOT NULL"""


@pytest.fixture
def t():
    return table(DATA, columns=COLUMNS)


def plain(sql):
    with duckdb.connect() as db:
        db.register("t", pa.table(DATA))
        rows = db.sql(sql).fetchall()
    return [tuple(f"{x:%Y-%m-%d}" if isinstance(x, date) else x for x in row) for row in rows]


def test_comparisons_and_counts(t):
    tests = CONDITIONS.replace("\n", "|").split("|")
    counts = (f"COUNT(CASE WHEN {test} THEN 1 END) AS a{at}" for at, test in enumerate(tests))
    sql = f"SELECT COUNT(seen), SUM(DAY(seen)), {', '.join(counts)} FROM t"
    assert values(t, sql) == plain(sql)
    assert all(plain(sql)[0])


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("CAST(seen AS DATE)", 62),
        ("YEAR(seen)", 2),
        ("DAYOFWEEK(seen)", 7),
        ("EXTRACT(quarter FROM seen)", 4),
        ("DATE_TRUNC('month', seen)", 3),
        ("DATE_TRUNC('week', COALESCE(seen, day))", 10),
        ("GREATEST(seen, TIMESTAMP '2024-02-01 08:00')::DATE", 29),
    ],
)
def test_keys_follow_from_the_bounds(t, key, keys):
    sql = f"SELECT {key}, COUNT(*) FROM t WHERE seen IS NOT NULL GROUP BY 1 ORDER BY 1"
    found = [row for row in values(t, sql) if row[0] is not None]
    assert len(found) == keys
    assert [row for row in found if row[1]] == plain(sql)


def test_a_public_table_is_joined_on_a_time_and_shows_its_own_keys():
    data = {"t": DATA, "shifts": {"starts": [TIMES[0], TIMES[1], TIMES[2]]}}
    shifts = {"public": True, "columns": {"starts": {"type": "timestamp"}}}
    opened = table(data, frames=True, columns=COLUMNS, tables={"shifts": shifts})
    sql = "SELECT starts::DATE, COUNT(*) FROM t JOIN shifts ON seen = starts GROUP BY 1"
    assert values(opened, sql)[:2] == [("2023-12-30", 1), ("2023-12-31", 2)]


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("SELECT COUNT(seen - other) FROM t", "DATE_DIFF"),
        ("SELECT COUNT(*) FROM t GROUP BY seen", "no keys"),
        ("SELECT MODE(seen) FROM t", "no keys"),
        ("SELECT AVG(seen) FROM t", "is timestamp"),
        ("SELECT COUNT(w::TIMESTAMP) FROM t", 'type = "timestamp"'),
        ("SELECT COUNT(seen::TIMESTAMPTZ) FROM t", "TIMESTAMPTZ"),
        ("SELECT COUNT(*) FROM t WHERE seen > '2024-01-31 08:00+01'", "no offset"),
        ("SELECT COUNT(*) FROM t WHERE seen > '2024-02-30'", "not a local time"),
        ("SELECT COUNT(*) FROM t WHERE seen > 5", "needs a timestamp"),
        ("SELECT COUNT(*) FROM t WHERE w = seen", "is timestamp"),
        ("SELECT COUNT(*) FROM t WHERE seen", "Compare it"),
    ],
)
def test_the_rest_is_refused_by_name(t, sql, named):
    with pytest.raises(QueryError, match=named):
        t.query(sql, epsilon=1)
    assert spent(t) == 0


def test_bounds_may_be_given_as_text():
    column = {"type": "timestamp", "bounds": ["2023-12-30 00:00", "2024-02-29T23:59:59"]}
    assert read_policy(policy(columns={"a": column})).columns["a"].bounds == (*BOUNDED["bounds"],)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ({"bounds": [START.replace(tzinfo=UTC), TIMES[0]]}, "no offset"),
        ({"bounds": [START, date(2024, 12, 31)]}, "not a local date and time"),
        ({"type": "timestamp", "bounds": ["2024-01-01", "2024-12-31"]}, "not a local date"),
        ({"type": "date", "bounds": TIMES[:2]}, "not a valid date"),
        ({"bounds": [TIMES[0], START]}, "low below high"),
        ({"keys": TIMES}, "has no `keys`"),
    ],
)
def test_a_bad_declaration_is_refused(column, cause):
    with pytest.raises(PolicyError, match=cause):
        read_policy(policy(columns={"a": column}))
