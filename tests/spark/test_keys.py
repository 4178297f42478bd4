"""Keys are checked on all of a table's rows, which the driver never sees."""

import pytest
from spark_kit import spark_table
from tables_kit import values

import reticent as rt
from reticent._sources import Declared
from reticent._sources.columns import identity_to_group
from reticent._tables.engines.spark import runs
from reticent._tables.engines.spark.keys import select_with_checked_keys
from reticent._tables.engines.spark.workspace import opened

COUNT = "SELECT COUNT(*) FROM t"
TABLES = {"doses": {"through": {"table": "t", "on": {"visit": "v", "site": "s"}}}}


def visits(spark, last):
    rows = spark.range(1, 21, numPartitions=1).selectExpr(
        "id AS p", f"IF(id = 20, {last}, string(id)) AS v", "id % 2 AS s"
    )
    return spark_table(rows, columns={}, tables=TABLES)


@pytest.mark.parametrize(
    ("last", "said"),
    [("'018'", r"2 rows share their key.*'0, 18'"), ("'1.2E+15'", "1 row has no key")],
)
def test_a_fault_beyond_the_rows_that_the_driver_checks(spark, monkeypatch, last, said):
    monkeypatch.setattr(runs, "_CHECKED_ROWS", 5)
    table = visits(spark, last)
    with pytest.raises(rt.DataError, match=rf"^\(private\) In 't': {said}"):
        table.query(COUNT, epsilon=1)
    assert table.history() == []


def test_sound_keys_are_read_beside_other_columns(spark):
    table = visits(spark, "'019'")
    assert values(table, COUNT) == [(20,)]
    wanted = {
        "person": ("p", identity_to_group),
        "key0": ("v", identity_to_group),
        "c0": ("v", Declared("text")),
    }
    with opened(spark, table._runner.policy, paid=True) as space:
        rows = select_with_checked_keys(space, "t", table._runner.source(), wanted).toArrow()
    assert rows.sort_by("person").to_pylist()[-1] == {
        "one": 1,
        "person": 20,
        "key0": "19",
        "c0": "019",
    }
