"""Releases on Spark as a user makes them, and what is refused before any charge."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from census import kit as census_kit
from manual import blocks, run_examples
from spark_kit import spark_table
from tables_kit import HUGE, TIERS, spent, table, values

import reticent as rt
from reticent._tables.engines.spark import session
from reticent._tables.engines.spark.workspace import SparkSpace

COUNT = "SELECT COUNT(*) FROM t"
POLICY = """name = "t"
source = "t.csv"
person = "p"
budget.epsilon = 1e30
limits.max_rows = 4
columns.x.bounds = [0, 100]
columns.g.keys = ["a", "b"]
"""


def state(spark):
    from pyspark.sql import SparkSession

    active = SparkSession.getActiveSession()._jsparkSession.sessionUUID()
    cached = spark.sparkContext._jsc.getPersistentRDDs().size()
    return spark.conf.getAll, spark.sql("SHOW VIEWS").collect(), active, cached


def test_a_frame_and_a_public_frame_leave_the_users_session_as_it_was(spark):
    visits = spark.sql(
        "SELECT * FROM VALUES ('7', '1,234.5', 'A '), ('007', 'abc', 'a'), (' ', '1', 'a'), "
        "('8', '2', 'b') AS visits(`Person ID`, x, g)"
    )
    lookup = spark.sql("SELECT * FROM VALUES ('a', 'north'), ('b', 'south') AS l(code, region)")
    columns = {"code": {"type": "text"}, "region": {"type": "text"}}
    opened = spark_table(
        {"t": visits, "l": lookup},
        person="person_id",
        tables={"l": {"public": True, "columns": columns}},
    )
    sql = "SELECT region, COUNT(DISTINCT person_id), SUM(x) FROM t JOIN l ON g = code GROUP BY 1"
    before = state(spark)
    assert values(opened, sql) == [("north", 1, 100), ("south", 1, 2)]
    assert state(spark) == before
    assert not list(session.private_folder().glob("scratch-*"))


def test_a_timestamp_in_the_policys_zone(spark):
    visits = spark.sql(
        "SELECT id AS p, timestamp_seconds(1706738400 + 1800 * id) AS seen FROM range(5)"
    )
    seen = {"type": "timestamp", "bounds": ["2024-01-01 00:00", "2024-02-29 23:59"]}
    opened = spark_table(visits, columns={"seen": seen}, read={"timezone": "Europe/Zurich"})
    sql = (
        "SELECT DATE_TRUNC('month', seen), COUNT(*) FROM t "
        "WHERE seen < '2024-02-01 00:45' GROUP BY 1"
    )
    assert values(opened, sql) == [("2024-01-01", 2), ("2024-02-01", 2)]


def test_the_command_line_and_an_id_that_either_engine_answers(spark, cli, tmp_path):
    (policy := tmp_path / "t.toml").write_text(POLICY)
    (tmp_path / "t.csv").write_text("Visits\np;x;g\n1;2,5;a\n1;3;A\n2;9;z\n")
    asked = ["query", policy, "SELECT g, SUM(x) FROM t GROUP BY g", "--epsilon", HUGE, "--id", "a"]
    status, first, _ = cli(*asked, "--format", "json", "--engine", "spark")
    assert status == 0
    assert [round(row["sum_x"], 3) for row in json.loads(first)["rows"]] == [5.5, 0, 9]
    assert cli(*asked, "--format", "json", "--engine", "duckdb")[:2] == (0, first)
    assert [entry["request"].get("engine") for entry in rt.open(policy).history()] == [None]


def test_the_examples_in_the_manual(spark, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "visits.toml").write_text(blocks("README", "toml")[0])
    (tmp_path / "visits.csv").write_text("person_id,region,amount\n1,north,5\n")
    spark.sql("SELECT 1 AS person_id, 'north' AS region").createTempView("visits")
    try:
        assert len(run_examples(cli, "spark", spark=spark)["table"].history()) == 2
    finally:
        spark.catalog.dropTempView("visits")


def test_bounds_sizes_and_bias_run_on_the_engine_that_is_named(spark, cli, tmp_path, monkeypatch):
    paid, clear = [], SparkSpace.clear
    monkeypatch.setattr(SparkSpace, "clear", lambda space: paid.append(space.paid) or clear(space))
    tiers = """budget.column = "c"
budget.tiers = { low.epsilon = 1e29, high.epsilon = 1e30 }
columns.y.type = "number"
"""
    (policy := tmp_path / "t.toml").write_text(POLICY.replace("budget.epsilon = 1e30", tiers))
    (tmp_path / "t.csv").write_text("p,c,x,y\n1,low,10,3\n2,high,30,40\n3,high,50,40\n")

    def rows(*asked):
        status, output, message = cli(*asked, "--epsilon=1e6", "--engine=spark", "--format=json")
        assert status == 0, message
        return [list(row.values()) for row in json.loads(output)["rows"]]

    assert [row[:2] for row in rows("sizes", policy)] == [["low", 1], ["high", 2]]
    assert rows("bounds", policy, "y")[0][-2:] == [0, 50]
    assert [round(row[1]) for row in rows("bias", policy, "x")] == [10, 40]
    assert paid == [False, True] * 3


def test_a_census_counts_the_same_people(spark):
    places = census_kit.areas()
    opened = census_kit.table(census_kit.people(places, 100), places)
    asked = {"by": "g", "epsilon": HUGE, "noise": "laplace"}
    on_spark = rt.census(opened, census_kit.LEVELS, engine="spark", **asked)
    assert on_spark.rows == rt.census(opened, census_kit.LEVELS, **asked).rows
    assert on_spark.rows[0]["count"] == 100


def test_an_empty_frame_gives_noise(spark):
    nobody = spark.sql("SELECT 1 AS p, 1 AS x, 'a' AS g, 'public' AS consent WHERE FALSE")
    opened = spark_table(nobody, one_row_per_person=True)
    assert values(opened, COUNT) == [(0,)]
    assert spent(opened) == HUGE


def test_a_filter_takes_minus_zero_for_zero(spark):
    opened = table({"p": [1, 2, 3], "x": [-0.0] * 3})
    assert values(opened, f"{COUNT} WHERE x = 0", engine="spark") == [(3,)]


@pytest.mark.parametrize("stored", ["BINARY", "STRING"])
def test_ids_that_are_not_text_stay_apart(spark, stored):
    """Two names in Latin-1, two packed integers, and two that differ after a NUL."""
    ids = "'4AE9', '4AE8', '00000020', '00000009', 'C3A90061', 'C3A90062', 'FF20', '20FF'"
    frame = spark.sql(f"SELECT CAST(unhex(id) AS {stored}) AS p FROM explode(array({ids})) t(id)")
    assert values(spark_table(frame), "SELECT COUNT(DISTINCT p) FROM t") == [(8,)]


def test_a_frame_that_changes_at_each_reading_is_read_once(spark):
    """Each row's id and tier are drawn anew every time, so two readings would not join up."""
    draw = "reflect('java.util.UUID', 'randomUUID')"
    frame = spark.range(200).selectExpr(
        f"{draw} AS p", "'public' AS consent", "explode(sequence(1, 8)) AS x"
    )
    opened = spark_table(frame, budget=TIERS, columns={"x": {"bounds": [0, 10]}})
    sql = "SELECT COUNT(DISTINCT p) AS people, COUNT(*) AS n, MEDIAN(x) FROM t"
    ((people, rows, median),) = values(opened, sql, tiers="public")
    assert (people, rows) in {(200, 800), (1600, 1600)}  # Spark may draw before or after explode
    assert 4 <= median <= 5


def test_no_private_table_is_broadcast_through_the_driver(spark, monkeypatch):
    plans, fetch = [], SparkSpace.fetch

    def noting(space, sql):
        plans.append(space.session.sql(sql)._jdf.queryExecution().executedPlan().toString())
        return fetch(space, sql)

    monkeypatch.setattr(SparkSpace, "fetch", noting)
    bills = {"who": [1, 1], "fee": [2, 3]}
    tables = {"u": {"person": "who", "columns": {"fee": {"bounds": [0, 9]}}}}
    opened = table({"t": {"p": [1]}, "u": bills}, frames=True, tables=tables)
    assert values(opened, "SELECT SUM(fee) FROM t JOIN u ON p = who", engine="spark") == [(5,)]
    assert "Join" in plans[-1]
    assert "Broadcast" not in plans[-1]


def test_a_frame_that_fails_costs_nothing_and_quotes_no_row(spark, capfd):
    frame = spark.range(3).selectExpr("id AS p", "raise_error(concat('secret', id)) AS x")
    opened = spark_table(frame)
    with pytest.raises(rt.DataError, match="Spark failed") as failure:
        opened.query("SELECT SUM(x) FROM t", epsilon=1)
    assert "secret" not in str(failure.value) + "".join(capfd.readouterr())
    assert spent(opened) == 0


@pytest.mark.parametrize(
    ("cell", "changes", "where", "options", "message"),
    [
        ("array(1)", {}, "x IS NULL", {}, "cannot be read as it is stored"),
        ("current_date()", {}, "x IS NULL", {}, "can only be read as dates"),
        ("'1'", {"read": {"dates": "%d/%m/%y"}}, "d IS NULL", {}, "by a pattern"),
        ("'1'", {}, "'a' LIKE h", {}, "LIKE needs a pattern in quotes"),
        ("1", {}, "TRUE", {"engine": "duckdb"}, "read by Spark alone"),
        ("1", {}, "TRUE", {"engine": "sparc"}, "Did you mean 'spark'"),
        ("1", {"person": "who"}, "TRUE", {}, "no column 'who'"),
    ],
)
def test_what_spark_would_misread_is_refused_free(spark, cell, changes, where, options, message):
    frame = spark.sql(f"SELECT 1 AS p, {cell} AS x, {cell} AS d, {cell} AS h")
    columns = {"x": {"type": "number"}, "d": {"type": "date"}, "h": {"type": "text"}}
    opened = spark_table(frame, columns=columns, **changes)
    with pytest.raises(rt.ReticentError, match=message):
        opened.query(f"{COUNT} WHERE {where}", epsilon=1, **options)
    assert opened.history() == []


def test_a_file_that_spark_would_skip_and_another_master_are_refused_free(spark, tmp_path):
    pq.write_table(pa.table({"p": [1]}), tmp_path / "_t.parquet")
    pq.write_table(pa.table({"${user.name}": [1]}), tmp_path / "t.parquet")
    for changes, message in [
        ({"source": tmp_path / "_t.parquet"}, "Rename it"),
        ({"source": tmp_path / "t.parquet", "person": "${user.name}"}, "misreads the name"),
        ({"spark": {"master": "local[3]"}}, r"has a session on local\[2\]"),
    ]:
        opened = table(**changes)
        with pytest.raises(rt.ReticentError, match=message):
            opened.query(COUNT, epsilon=1, engine="spark")
        assert opened.history() == []


def test_a_master_that_is_no_address_is_refused():
    with pytest.raises(rt.PolicyError, match="spark://host:7077"):
        table(spark={"master": "host:7077"})


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("sys.modules['pyspark'] = None", 'pip install ".[spark]"'),
        ("os.environ['JAVA_HOME'] = os.getcwd()", "Spark needs Java 17"),
        ("", "cannot be reached"),
    ],
)
def test_what_is_missing_is_named_before_any_charge(tmp_path, prelude, message):
    program = (
        "import os, sys\nfrom reticent._cli import main\nassert 'pyspark' not in sys.modules\n"
        f"{prelude}\nsys.exit(main(sys.argv[1:]))"
    )
    (tmp_path / "t.csv").write_text("p,x,g\n")
    with socket.socket() as silent:  # ours, and not listening
        silent.bind(("127.0.0.1", 0))
        master = f"spark://127.0.0.1:{silent.getsockname()[1]}"
        (policy := tmp_path / "t.toml").write_text(f'{POLICY}spark.master = "{master}"')
        arguments = ["query", policy, COUNT, "--epsilon", "1", "--engine", "spark"]
        done = subprocess.run(
            [sys.executable, "-c", program, *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert (done.returncode, done.stdout) == (2, "")
    assert message in " ".join(done.stderr.split())
    assert rt.open(policy).history() == []


def test_a_frame_and_a_file_are_checked_before_the_charge(spark, tmp_path):
    cells = pa.table({"p": range(30), "x": ["N", "5"] * 15})
    pq.write_table(cells, tmp_path / "t.parquet")
    for opened in spark_table(spark.createDataFrame(cells)), table(source=tmp_path / "t.parquet"):
        with pytest.raises(rt.DataError, match=r"\(private\) 15 cells in 'x'"):
            opened.query("SELECT COUNT(*) FROM t", epsilon=1, engine="spark")
        assert spent(opened) == 0


NOTING = """
import sys, time
from reticent._tables.engines.spark import leftovers, session
(session.private_folder() / "rows.parquet").write_text("SECRET")
leftovers.note(sys.argv[1])
print(session.private_folder(), flush=True)
time.sleep(300)
"""


def test_the_next_run_clears_what_a_killed_one_left_and_not_what_a_living_one_uses(spark, tmp_path):
    (scratch := tmp_path / "scratch-1").mkdir()
    command = [sys.executable, "-c", NOTING, f"file:{scratch}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            folders = [scratch, Path(process.stdout.readline().strip())]
            table().plan("SELECT COUNT(*) FROM t", epsilon=1, engine="spark")
            assert all(folder.exists() for folder in folders)
        finally:
            process.kill()
    table().plan("SELECT COUNT(*) FROM t", epsilon=1, engine="spark")
    assert not any(folder.exists() for folder in folders)
