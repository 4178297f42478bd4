"""Keys on a server are ids, as the person's are."""

import pytest
from postgres_tables import opened
from tables_kit import policy

import reticent as rt
from reticent._policy import read_policy
from reticent._tables.checking.report import inspect

DOSES = {"through": {"table": "t", "on": {"visit": "v"}}}


def test_keys_that_the_database_takes_for_equal_repeat(clinic):
    clinic.run("CREATE TABLE own (p int, v numeric); INSERT INTO own VALUES (1, 7), (2, 7.00)")
    with pytest.raises(rt.DataError, match="2 rows share their key in 'v'"):
        opened(clinic.address(), "own", columns={}, tables={"doses": DOSES}).query(
            "SELECT COUNT(*) FROM t", epsilon=1
        )


def test_a_foreign_key_finds_the_parent_that_the_database_would(clinic):
    clinic.run(
        "CREATE EXTENSION citext; CREATE TABLE own (p int, v citext PRIMARY KEY);"
        "CREATE TABLE doses (visit citext REFERENCES own);"
        "INSERT INTO own VALUES (1, 'Ab1'), (2, 'c2'); INSERT INTO doses VALUES ('aB1'), ('C2')"
    )
    doses = DOSES | {"source": clinic.address(), "read": {"table": "doses"}}
    own = {"source": clinic.address(), "read": {"table": "own"}, "columns": {}}
    reports = inspect(read_policy(policy(**own, tables={"doses": doses})))["tables"]
    assert [(each["rows"], each["problems"]) for each in reports.values()] == [(2, [])] * 2
