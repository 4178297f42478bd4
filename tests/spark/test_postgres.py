"""It runs beside the JVM, on another worker than the other tests of PostgreSQL."""

from postgres_kit import started, without_own_settings
from postgres_tables import TOTALS, opened
from tables_kit import values


def test_spark_reads_a_table_on_a_server(spark, monkeypatch, tmp_path):
    without_own_settings(monkeypatch, tmp_path)
    with started() as server:
        server.run("CREATE TABLE visits AS SELECT n % 2 AS p, n AS x FROM generate_series(1, 3) n")
        assert values(opened(server.address("admin")), TOTALS, engine="spark") == [(3, 6)]
