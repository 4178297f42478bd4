"""Which tables are read, and which are refused for free."""

import re
import socket
import sys

import pytest
from postgres_tables import TOTALS, cells, joined, opened, refusal, scanned, source
from tables_kit import HUGE, table, values

import reticent as rt
from reticent._sources.postgres import addresses, sessions

PARTITIONED = """
CREATE TABLE parts (p int, x int, g text) PARTITION BY LIST (g);
CREATE TABLE part_a PARTITION OF parts FOR VALUES IN ('a') PARTITION BY HASH (p);
CREATE TABLE part_a0 PARTITION OF part_a FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE part_b PARTITION OF parts FOR VALUES IN ('b');
INSERT INTO parts SELECT * FROM visits;
"""
FOREIGN = "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;"
JOINED = "SELECT COUNT(*) FROM t JOIN o ON t.g = o.g"


def test_partitions_and_heirs_are_read_with_their_table(clinic):
    clinic.run(
        f"{PARTITIONED} CREATE TABLE heir (more int) INHERITS (visits);"
        "INSERT INTO heir VALUES (3, 5, 'a', 0); REVOKE ALL ON heir, part_b FROM reader"
    )
    for name, totals in {"parts": (3, 60), "part_a": (2, 40), "visits": (4, 65)}.items():
        assert values(opened(clinic.address(), name), TOTALS) == [totals]


def test_only_the_columns_of_the_query_are_read(clinic):
    clinic.run("REVOKE ALL ON visits FROM reader; GRANT SELECT (p, x) ON visits TO reader")
    assert values(opened(clinic.address()), TOTALS) == [(3, 60)]
    rows = opened(clinic.address(), one_row_per_person=True)
    assert values(rows, "SELECT COUNT(*) FROM t") == [(3,)]
    message = refusal(opened(clinic.address()), "SELECT g, COUNT(*) FROM t GROUP BY g")
    assert "GRANT SELECT (g) ON public.visits" in message


def test_an_empty_table(clinic):
    clinic.run("DELETE FROM visits")
    assert values(opened(clinic.address()), TOTALS) == [(0, 0)]


def test_names_stay_names(clinic):
    name, column = "x\"; DROP TABLE visits; -- $1 ? %s {oid}'", 'a" FROM visits; \\'
    table_sql, column_sql = (f'''"{each.replace('"', '""')}"''' for each in (name, column))
    clinic.run(
        f'CREATE SCHEMA "My.Schema"; CREATE TABLE "My.Schema".{table_sql} ({column_sql} int, '
        f'"select" int); INSERT INTO "My.Schema".{table_sql} VALUES (1, 2)'
    )
    for spelt in name, f"My.Schema.{name}", f'"My.Schema".{table_sql}':
        found = cells(source(clinic, spelt), **{column: "integer", "SELECT": "integer"})
        assert found == {column: [1], "SELECT": [2]}
    assert "has no table" in refusal(opened(clinic.address(), "visits; DROP TABLE visits"))
    assert clinic.run("SELECT count(*) FROM visits") == "3"


def test_a_users_functions_never_stand_in_for_the_servers(clinic):
    clinic.run(
        "CREATE FUNCTION row_security_active(oid) RETURNS bool LANGUAGE sql AS 'SELECT true';"
        f"ALTER DATABASE {clinic.name} SET search_path = public, pg_catalog"
    )
    assert values(opened(clinic.address()), TOTALS) == [(3, 60)]


def test_rows_are_numbered_across_batches_in_one_order(clinic, monkeypatch):
    monkeypatch.setattr(sessions, "_BATCH_BYTES", 10_000)
    clinic.run(
        "CREATE TABLE many AS SELECT 5000 - n AS p, repeat('x', 500) AS wide "
        "FROM generate_series(0, 4999) AS n; CREATE INDEX ON many (p); VACUUM ANALYZE many"
    )
    rows = scanned(source(clinic, "many"), ["p"], "s0, line, file")
    assert sorted(rows, reverse=True) == [(5000 - n, n + 1, 0) for n in range(5000)]
    sizes = scanned(source(clinic, "many"), ["wide"])
    assert max(sizes) <= (25,)
    assert sum(size for (size,) in sizes) == 5000


@pytest.mark.parametrize(
    ("change", "name", "cause"),
    [
        ("CREATE VIEW v AS TABLE visits", "v", "public.v is a view"),
        ("CREATE MATERIALIZED VIEW v AS TABLE visits", "v", "is a materialised view"),
        (f"{FOREIGN} CREATE FOREIGN TABLE v (p int) SERVER nowhere", "v", "is a foreign table"),
        (
            f"{FOREIGN} {PARTITIONED} CREATE FOREIGN TABLE far PARTITION OF parts DEFAULT "
            "SERVER nowhere",
            "parts",
            "has rows in public.far, a foreign table",
        ),
        ("REVOKE ALL ON visits FROM reader", "visits", "GRANT SELECT ON public.visits"),
        ("REVOKE ALL ON SCHEMA public FROM public", "visits", "GRANT USAGE ON SCHEMA public"),
        (
            "ALTER TABLE visits ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON visits USING (p=1)",
            "visits",
            "Row-level security",
        ),
        ("", "public.visit", "Did you mean 'public.visits'"),
        ("", None, "Name a table .* 'public.visits'"),
        ("", "pg_catalog.pg_class", "has no table"),
        ("CREATE SCHEMA old; CREATE TABLE old.visits ()", "visits", "several .* 'old.visits'"),
        ("ALTER TABLE visits DROP x", "visits", "has no column 'x'"),
        (
            "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = "
            "false); ALTER TABLE visits ALTER p TYPE text COLLATE loose",
            "visits",
            "nondeterministic collation",
        ),
    ],
)
def test_refused_for_free(clinic, change, name, cause):
    clinic.run(change)
    assert re.search(cause, refusal(opened(clinic.address(), name)))


def test_row_level_security_does_not_hide_rows_from_a_role_that_bypasses_it(clinic):
    clinic.run("ALTER TABLE visits ENABLE ROW LEVEL SECURITY")
    assert values(opened(clinic.address("admin")), TOTALS) == [(3, 60)]


def test_a_server_that_cannot_be_reached(server, monkeypatch):
    monkeypatch.setattr(addresses, "_CONNECT_SECONDS", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"postgresql://reader@127.0.0.1:{silent.getsockname()[1]}/clinic"
        assert "Connection refused" in refusal(opened(address))
        silent.listen()
        assert "timeout expired" in refusal(opened(address))
    assert 'database "postgres2" does not exist' in refusal(opened(f"{server.address()}2"))
    assert "does not support SSL" in refusal(opened(f"{server.address()}?sslmode=require"))


def test_without_the_driver(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    with pytest.raises(rt.ReticentError, match=r'pip install "\.\[postgresql\]"'):
        opened(server.address()).query(TOTALS, epsilon=HUGE)


@pytest.mark.parametrize("name", ["visits", "public.visits", '"public"."Visits"'])
def test_a_private_table_cannot_be_called_public(server, name):
    same = f"postgres://admin@127.0.0.1:{server.port}?dbname=postgres"
    with pytest.raises(rt.PolicyError, match="calls a private source public"):
        opened(server.address(), "public.visits", tables=joined(same, name, public=True))


@pytest.mark.parametrize(("private", "public"), [("parts", "part_a0"), ("part_a0", "parts")])
def test_nor_can_a_table_that_shares_its_rows(clinic, private, public):
    clinic.run(PARTITIONED)
    tables = joined(clinic.address(), public, public=True)
    message = refusal(opened(clinic.address(), private, tables=tables), JOINED)
    assert f"shares rows with the private table public.{private}" in message


def test_a_lookup_table_may_be_anywhere_else(clinic, server, tmp_path):
    lookup = "CREATE SCHEMA codes; CREATE TABLE codes.visits AS SELECT 'a' AS g"
    clinic.run(lookup)
    (other := server.another("lookups")).run(lookup)
    (file := tmp_path / "visits.csv").write_text("p,g\n1,a\n2,a\n")
    for address in clinic.address(), other.address():
        tables = joined(address, "codes.visits", public=True)
        assert values(opened(clinic.address(), "public.visits", tables=tables), JOINED) == [(2,)]
    assert values(table(source=file, tables=tables), JOINED) == [(2,)]


def test_a_table_has_one_ledger_whatever_the_role_or_the_folder(clinic, tmp_path, monkeypatch):
    clinic.run("CREATE TABLE calls AS TABLE visits")
    assert values(opened(clinic.address(), ledger=tmp_path / "first"), TOTALS) == [(3, 60)]
    (other := tmp_path / "other").mkdir()
    monkeypatch.chdir(other)
    with pytest.raises(rt.PolicyError, match="second budget"):
        values(opened(clinic.address("admin"), "public.visits", ledger="second"), TOTALS)
    assert values(opened(clinic.address(), "calls", ledger="third"), TOTALS) == [(3, 60)]


def test_a_faulty_table_is_refused_before_the_charge(clinic):
    clinic.run("ALTER TABLE visits ALTER x TYPE text; UPDATE visits SET x = '1,234'")
    assert "public.visits, row" in refusal(opened(clinic.address()))
