"""Joins against plain SQL, and the joins that are refused."""

import duckdb
import pyarrow as pa
import pytest
from tables_kit import HUGE, TIERS, spent, table, values

import reticent as rt

DATA = {
    "t": {"p": [1, 1, 2, 3, 4, None], "g": list("abaczb"), "x": [1, 2, 4, 8, 16, 32]},
    "pay": {"id": ["1", " 1", "2.0", "9", None], "fee": [1, 2, 3, 4, 5], "g": list("ababa")},
    "areas": {"g": list("abc"), "zone": ["hill", "hill", "coast"], "tax": [0.5, 2, 3]},
}
TABLES = {
    "pay": {"person": "id", "columns": {"fee": {"bounds": [0, 5]}, "g": {"keys": ["a", "b"]}}},
    "areas": {
        "public": True,
        "columns": {"g": {"type": "text"}, "zone": {"type": "text"}, "tax": {"type": "number"}},
    },
}


def opened(data=DATA, **changes):
    return table(data, frames=True, **{"tables": TABLES} | changes)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT zone, SUM(x * tax) FROM t JOIN areas USING (g) GROUP BY zone",
        "SELECT COALESCE(a.zone, 'x'), SUM(x) FROM t LEFT JOIN areas a ON a.g = t.g GROUP BY 1",
        "SELECT COUNT(*), SUM(fee), COUNT(DISTINCT pay.id) FROM t JOIN pay ON p = id",
        "SELECT COUNT(*), COUNT(fee) FROM t LEFT OUTER JOIN pay ON (id = t.p AND pay.g = t.g)",
        "SELECT SUM(fee * tax) FROM t v INNER JOIN pay ON v.p = id JOIN areas ON areas.g = pay.g",
    ],
)
def test_a_join_gives_what_plain_sql_gives(sql):
    db = duckdb.connect()
    db.register("t", pa.table(DATA["t"]).drop_null())
    db.register("pay", pa.table(DATA["pay"] | {"id": [1, 1, 2, 9, None]}))
    db.register("areas", pa.table(DATA["areas"]))
    assert sorted(values(opened(), sql)) == sorted(db.sql(sql).fetchall())


def test_a_lookups_keys_are_public_so_they_need_no_delta():
    sql = "SELECT zone, COUNT(*) FROM t JOIN areas USING (g) WHERE FALSE GROUP BY zone"
    assert values(opened(budget={"epsilon": 1e30}), sql) == [("coast", 0), ("hill", 0)]


def test_limits_apply_after_the_join():
    sql = "SELECT COUNT(*) FROM t JOIN pay ON p = id"
    assert values(opened(), sql, max_rows=2) == [(3,)]  # four rows of person 1 count as two
    twice = DATA | {"areas": {name: cells * 2 for name, cells in DATA["areas"].items()}}
    singles = opened(
        {"t": DATA["t"], "areas": twice["areas"]},
        one_row_per_person=True,
        tables={"areas": TABLES["areas"]},
    )
    assert values(singles, "SELECT COUNT(*) FROM t JOIN areas USING (g)") == [(10,)]
    assert values(singles, "SELECT COUNT(*) FROM t JOIN areas USING (g)", max_rows=1) == [(5,)]


def test_a_row_that_the_join_drops_still_sets_its_persons_tier():
    data = DATA | {"t": {"p": [1, 1, 2], "g": list("aza"), "consent": ["open", "", "open"]}}
    budget = TIERS | {"tiers": {"open": {"epsilon": 1e30}}}
    assert values(opened(data, budget=budget), "SELECT COUNT(*) FROM t JOIN areas USING (g)") == [
        (1,)
    ]


@pytest.mark.parametrize(
    ("join", "message"),
    [
        ("JOIN pay ON t.g = pay.g", "anything but the person"),
        ("JOIN pay ON p = id OR t.g = pay.g", "anything but the person"),
        ("JOIN pay ON p = id + 1", "not declared"),
        ("JOIN pay ON id = id", "anything but the person"),
        ("JOIN pay ON p <> id", "anything but the person"),
        ("JOIN areas ON tax > x", "needs an equality"),
        ("RIGHT JOIN areas USING (g)", "not supported"),
        ("FULL JOIN pay ON p = id", "not supported"),
        ("CROSS JOIN areas", "needs an equality"),
        ("NATURAL JOIN areas", "not supported"),
        ("ASOF JOIN pay ON p = id AND x >= fee", "not supported"),
        ("ANTI JOIN pay ON p = id", "not supported"),
        ("JOIN other u ON t.p = u.p", r"\[tables.NAME\]"),
        ("JOIN read_csv('other.csv') ON TRUE", r"\[tables.NAME\]"),
        ("JOIN areas t USING (g)", "twice"),
        ("JOIN pay ON p = id WHERE g = 'a'", "TABLE.COLUMN"),
        ("JOIN pay ON p = id GROUP BY id", "single people out"),
        ("JOIN pay ON p = id WHERE pay.secret = 1", r"tables.pay.columns.secret"),
    ],
)
def test_other_joins_are_refused_before_any_charge(join, message):
    asked = opened()
    with pytest.raises(rt.QueryError, match=message):
        asked.query(f"SELECT COUNT(*) FROM t {join}", epsilon=1)
    assert spent(asked) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tables": {"u": {}}}, "exactly one way"),
        ({"tables": {"u": {"public": True, "person": "p"}}}, "exactly one way"),
        ({"tables": {"T": {"public": True}}}, "one name"),
        ({"tables": {"u": {"person": "p"}}, "one_row_per_person": True}, "needs `person`"),
        ({"tables": {"u": {"public": True, "source": "./a.csv"}}, "source": "a.csv"}, "private"),
        ({"tables": {"u": {"public": True, "source": "a.csv"}}, "source": "*.csv"}, "private"),
        (
            {
                "tables": {
                    "u": {"public": True, "source": "b"},
                    "v": {"person": "p", "source": "x/../b"},
                }
            },
            "private",
        ),
    ],
)
def test_a_policy_must_say_what_each_table_holds(changes, message):
    with pytest.raises(rt.PolicyError, match=message):
        table(**changes)


def test_joined_files_are_checked_before_the_charge(tmp_path):
    (tmp_path / "t.csv").write_text("p,g\n1,a\n2,b\n")
    (tmp_path / "pay.csv").write_text("id,fee\n01,4\n3,5\n")
    tables = {"pay": TABLES["pay"] | {"source": str(tmp_path / "pay.csv")}}
    files = table(source=tmp_path / "t.csv", tables=tables)
    with pytest.raises(rt.DataError, match="no column 'g'"):
        files.query("SELECT COUNT(pay.g) FROM t JOIN pay ON p = id", epsilon=HUGE)
    assert spent(files) == 0
    assert values(files, "SELECT SUM(fee) FROM t JOIN pay ON p = id") == [(4,)]


def test_whose_rows_a_joined_table_holds_is_fixed_by_its_first_release(tmp_path):
    ledger, sql = tmp_path / "ledger", "SELECT COUNT(*) FROM t JOIN pay ON p = {}"
    by_fee = {"tables": TABLES | {"pay": TABLES["pay"] | {"person": "fee"}}, "ledger": ledger}
    opened(**by_fee).plan(sql.format("fee"), epsilon=1)
    opened(ledger=ledger).query(sql.format("id"), epsilon=1)
    with pytest.raises(rt.PolicyError, match="was used with person = 'id'"):
        opened(**by_fee).query(sql.format("fee"), epsilon=1)
    assert spent(opened(ledger=ledger)) == 1
