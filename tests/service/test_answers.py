"""What an analyst gets, and what they cannot get."""

import json
import logging

import duckdb
import pytest
from service_kit import COLUMNS, SQL, Direct, add, write

import reticent as rt
from reticent._server import replies
from reticent._server.answers import Answers
from reticent._server.limits import Limits
from reticent._server.snapshot import OverLimit, Snapshot

JOINED = """
columns.day = { type = "date", bounds = [2024-01-01, 2024-01-31] }
columns.at = { type = "timestamp", bounds = [2024-01-01T00:00:00, 2024-01-31T00:00:00] }
columns.paid.type = "boolean"
columns.clinic.type = "text"
[tables.doses]
source = "doses.csv"
through = { table = "visits", on = { visit = "visit_id" } }
columns.mg = { type = "integer", bounds = [0, 9] }
[tables.clinics]
source = "clinics.csv"
public = true
columns = { clinic.type = "text", city.type = "text" }
"""
OVER_TABLES = [
    "SELECT city, SUM(mg) FROM doses JOIN visits ON visit = visit_id JOIN clinics USING (clinic) "
    "WHERE paid GROUP BY city ORDER BY 1",
    "SELECT COUNT(DISTINCT id) FROM visits WHERE day > '2024-01-10' AND HOUR(at) < 12",
    "SELECT COUNT(*) FROM visits WHERE visit_id IN (SELECT visit FROM doses WHERE mg > 4)",
]


@pytest.fixture
def policy(tmp_path):
    return write(tmp_path)


@pytest.fixture
def joined(tmp_path):
    """The policy, and plain DuckDB with the same tables."""
    policy = write(tmp_path, more=COLUMNS + JOINED)
    tables = {
        "visits": "SELECT 'p' || n // 2 AS id, n AS visit_id, 'north' AS region, 1 AS amount, 'a' "
        "AS note, DATE '2024-01-01' + (n % 30)::INT AS day, TIMESTAMP '2024-01-02' + INTERVAL (n) "
        "MINUTE AS \"at\", n % 3 > 0 AS paid, 'c' || n % 4 AS clinic FROM range(900) t(n)",
        "doses": "SELECT n AS visit, n % 10 AS mg FROM range(800) t(n)",
        "clinics": "SELECT 'c' || n AS clinic, 'city ' || n // 2 AS city FROM range(4) t(n)",
    }
    with duckdb.connect() as db:
        for name, rows in tables.items():
            db.execute(f"CREATE TABLE {name} AS {rows}; COPY {name} TO '{tmp_path / name}.csv'")
        yield policy, db


def values(answer):
    ends = ("_low", "_high")
    return [v for row in answer["rows"] for name, v in row.items() if not name.endswith(ends)]


def test_answers_over_several_tables_are_those_of_duckdb(joined):
    policy, db = joined
    token, service = add(policy, "ann"), Direct(policy, Limits(2000, most_rows_each=2))
    for sql in OVER_TABLES:
        sql = sql.replace("(at)", '("at")')
        expected = [value for row in db.sql(sql).fetchall() for value in row]
        found = values(service.query(token, sql, epsilon=1e5, max_rows=4))
        assert found == pytest.approx(expected, abs=0.1)
        mocked = values(service.query(token, sql, epsilon=1e5, max_rows=20, mock=True))
        assert len(mocked) == len(expected)
        assert mocked[-1] > 1000  # so the simulated tables join


def test_the_json_is_that_of_the_command_line(cli, policy):
    token, service = add(policy, "ann"), Direct(policy)
    planned = service.get(token, Answers.plan, {"sql": SQL, "epsilon": 1}, "json")
    assert planned == json.loads(cli("plan", policy, SQL, "--epsilon", 1, "--format", "json")[1])
    answer = service.query(token, epsilon=1)
    assert answer == json.loads(cli("show", policy, answer["id"], "--format", "json")[1])


def test_asking_again_is_free_and_a_new_id_pays(policy):
    token, service = add(policy, "ann", 2), Direct(policy)
    first = service.query(token, epsilon=1)
    assert service.query(token, f" {SQL}\n", epsilon="1.0") == first
    assert service.query(token, epsilon=1, id=first["id"]) == first
    named = service.query(token, epsilon=1, id="a/b")
    assert (named["id"], service.query(token, epsilon=1, id="a/b")) == ("a/b", named)
    assert [entry["id"] for entry in service.get(token, Answers.releases)] == [first["id"], "a/b"]
    with pytest.raises(rt.QueryError, match="belongs to another request"):
        service.query(token, epsilon=0.5, id="a/b")


def test_nobody_sees_the_releases_or_the_limits_of_another(tmp_path):
    policy = write(tmp_path, more=COLUMNS.replace("limits.max_rows = 2", ""))
    ann, bob, service = add(policy, "ann"), add(policy, "bob"), Direct(policy)
    rt.open(policy).query(SQL, epsilon=100, id="own")
    ids = [service.query(ann, epsilon=100, id=id)["id"] for id in (None, "x")]
    for id in *ids, "ann/x", "own":
        assert service.reply(bob, Answers.release, id, None, "json").status == 404
    assert service.get(bob, Answers.releases) == []
    margins = [
        service.get(token, Answers.plan, {"sql": SQL, "epsilon": 100}, "json")["errors"]["n"]
        for token in (ann, bob)
    ]
    assert [each["margin"] is None for each in margins] == [False, True]
    service.query(bob, epsilon=100, id="x")
    assert service.get(bob, Answers.budget)["allowance"]["spent"]["epsilon"] == 100


@pytest.mark.parametrize("accounting", ["tiers", "individual"])
def test_a_mock_and_a_plan_are_free_and_read_no_private_row(tmp_path, monkeypatch, accounting):
    policy = write(tmp_path, f'budget = {{ epsilon = 1e7, accounting = "{accounting}" }}')
    token, service = add(policy, "ann"), Direct(policy)
    service.get(token, Answers.schema)
    Snapshot.drop(service.answers.served.runner.snapshot)
    answer = service.query(token, epsilon=1e5, mock=True)
    assert [row["mean"] for row in answer["rows"]] == pytest.approx([50, 50], abs=2)  # not 24.5
    assert (answer["receipt"]["mock"], "simulated" in answer["receipt"]["notes"][0]) == (True, True)
    assert service.seconds(token, SQL) > 0
    assert rt.open(policy).history() == []


def test_the_schema_has_the_public_facts_and_no_path(joined, tmp_path):
    policy, _ = joined
    schema = Direct(policy).get(add(policy, "ann"), Answers.schema)
    tables = schema["tables"]
    assert tables["visits"]["columns"]["region"] == {"type": "text", "keys": ["north", "south"]}
    assert tables["visits"]["columns"]["day"]["bounds"] == ["2024-01-01", "2024-01-31"]
    assert tables["clinics"]["columns"]["city"]["keys"] == ["city 0", "city 1"]
    assert tables["doses"]["through"] == {"table": "visits", "on": {"visit": "visit_id"}}
    assert not any(text in str(schema) for text in (".csv", ".ledger", str(tmp_path), "consent"))


@pytest.mark.parametrize(
    ("file", "damage", "told"),
    [
        ("visits.csv", '7,"north,1,a,x\n8,south,1,a,x\n', "visits.csv"),
        ("visits.csv", f"7,north,1,{'x' * 201},x\n", "--longest-text"),
        ("visits.csv", "7,north,1,a,x\n" * 1000, "--most-rows"),
        ("visits.toml", "oops", "TOML"),
    ],
)
def test_a_faulty_source_stops_every_query_alike(policy, caplog, file, damage, told):
    token, service, path = add(policy, "ann"), Direct(policy), policy.with_name(file)
    stored, whole = service.query(token, epsilon=1), path.read_text()
    path.write_text(whole + damage)
    with caplog.at_level(logging.WARNING):
        for sql in SQL, "SELECT SUM(amount) FROM visits", "nonsense":
            for job in Answers.prepare, Answers.plan:
                assert service.reply(token, job, {"sql": sql, "epsilon": 1}, "json") == (
                    replies.UNAVAILABLE
                )
    assert caplog.text.count("Unavailable") == 1
    assert told in caplog.text
    path.write_text(whole)
    assert service.query(token, epsilon=1) == stored
    assert len(rt.open(policy).history()) == 1


def test_a_new_version_of_the_source_is_served(policy):
    token, service, sql = add(policy, "ann"), Direct(policy), "SELECT COUNT(*) FROM visits"
    before = values(service.query(token, sql, epsilon=1e5))
    with policy.with_suffix(".csv").open("a") as file:
        file.write("999,north,1,a,x\n")
    assert (before, values(service.query(token, sql, epsilon=1e5, id="new"))) == ([1200], [1201])


def test_a_person_over_the_limit_is_found_through_a_foreign_key(joined):
    policy, _ = joined
    with policy.with_name("doses.csv").open("a") as file:
        file.write("0,1\n")
    with pytest.raises(OverLimit, match="over 2 rows in 'doses'"):
        Direct(policy, Limits(most_rows_each=2)).get(add(policy, "ann"), Answers.schema)


TEN = ", ".join(f"amount + {n}" for n in range(10))
WINDOWS = ", ".join(f"MAX(COUNT(*)) OVER (ROWS {n} PRECEDING) AS m{n}" for n in range(1, 21))
SELF_JOIN = "SELECT COUNT(*) FROM visits a JOIN visits b ON a.id = b.id AND a.amount < b.amount"


@pytest.mark.parametrize(
    ("sql", "remedy"),
    [
        (SELF_JOIN, "--most-rows-each"),
        (
            "SELECT COUNT(*) FROM visits a WHERE EXISTS (SELECT 1 FROM visits b WHERE a.id = b.id "
            "AND a.amount < b.amount)",
            "--most-rows-each",
        ),
        ("SELECT COUNT(*) FROM visits WHERE note LIKE '%a_%a%a%b'", "LIKE"),
        (
            "SELECT COUNT(*) FROM visits a WHERE amount < 1 OR EXISTS (SELECT 1 FROM visits b "
            "WHERE a.id = b.id AND FLOOR(a.amount / 50) = FLOOR(b.amount / 50))",
            "--most-rows-each",
        ),
        (f"SELECT COUNT(*) FROM visits WHERE TRY_CAST(note AS DOUBLE) IN ({TEN})", "functions"),
        (f"SELECT {WINDOWS} FROM visits GROUP BY CAST(amount * 10 AS INTEGER)", "windows"),
        ("SELECT COUNT(*) FROM visits WHERE note LIKE region", "LIKE"),
        (
            f"SELECT COUNT(*) FROM visits WHERE {'LOWER(' * 28}note || note{')' * 28} = 'a'",
            "functions",
        ),
    ],
)
def test_work_that_one_person_could_blow_up_is_refused_for_free(policy, sql, remedy):
    token, service = add(policy, "ann"), Direct(policy, Limits())
    for mock in False, True:
        with pytest.raises(rt.QueryError, match=remedy):
            service.query(token, sql, epsilon=1, mock=mock)
    assert rt.open(policy).history() == []


def test_a_limit_on_each_person_admits_a_self_join(policy):
    service = Direct(policy, Limits(most_rows_each=2))
    assert values(service.query(add(policy, "ann"), SELF_JOIN, epsilon=1e5)) == [600]


def test_an_id_may_look_like_the_ledgers_own(policy):
    token, service = add(policy, "ann"), Direct(policy)
    ids = [service.query(token, epsilon=at, id=id)["id"] for at, id in [(1, "x"), (2, "ann/x")]]
    assert ids == ["x", "ann/x"]


def test_a_deadline_follows_the_limits_and_not_the_rows(policy, monkeypatch):
    monkeypatch.setattr("reticent._server.snapshot.SnapshotRunner.dry_run", lambda *_: 0)
    token, service = add(policy, "ann"), Direct(policy, Limits())
    before = service.seconds(token, SQL)
    with policy.with_suffix(".csv").open("a") as file:
        file.write(f"999,north,1,{'x' * 200},x\n" * 5000)
    assert service.seconds(token, SQL) == before < 2
    assert Direct(policy, Limits(most_rows=2_000_000)).seconds(token, SQL) > 2 * before


@pytest.mark.parametrize("format", ["json", "view"])
def test_a_plan_is_refused_where_the_work_after_the_noise_would_be(tmp_path, format):
    policy = write(tmp_path)
    token, service = add(policy, "ann"), Direct(policy, Limits(most_rows=2000, longest_wait=5))
    windows = (
        f"SUM(COUNT(*)) OVER (ORDER BY FLOOR(amount * 100) ROWS {n} PRECEDING)"
        for n in range(1, 30)
    )
    sql = f"SELECT FLOOR(amount * 100) AS k, {', '.join(windows)} FROM visits GROUP BY k"
    for job in Answers.prepare, Answers.plan:
        with pytest.raises(rt.QueryError, match="Use fewer windows or groups"):
            service.reply(token, job, {"sql": sql, "epsilon": 1}, format)
