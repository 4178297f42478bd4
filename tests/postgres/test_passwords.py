"""A password comes from libpq's places, and shows nowhere."""

import traceback

import pytest
from postgres_kit import PASSWORD
from postgres_tables import TOTALS, joined, opened, refusal
from tables_kit import HUGE, table, values

import reticent as rt

SPELLINGS = [
    "postgresql://guarded:{word}@{place}/postgres",
    "postgres://:{word}@{place}",
    "postgresql://guarded:a/b?c#d@{word}@{place}/postgres",
    "postgresql://guarded:12/{word}@{place}/postgres",
    "postgresql://guarded%3A{word}@{place}/postgres",
    "postgresql://{place}/postgres?password={word}",
    "postgresql://{place}/postgres?sslmode=disable&%70assword={word}",
    "postgresql://{place}/postgres?PassWord={word}",
    "postgresql://{place}/postgres;pwd={word}",
    "postgresql://{place}/postgres?sslpassword={word}",
    "postgresql://{place}/postgres?oauth_client_secret={word}",
    "postgresql://{place}/postgres?scram_client_key={word}",
    "postgresql://{place}/?dbname=password%3D{word}",
    " PostgreSQL://guarded:{word}@{place}/postgres",
    "postgresql+psycopg2://guarded:{word}@{place}/postgres",
    "postgresql:/guarded:{word}@{place}/postgres",
    "jdbc:postgresql://{place}/postgres?user=guarded&password={word}",
    "postgersql://guarded:{word}@{place}/postgres",
    "user=guarded password = '{word}'",
    "guarded:{word}@{place}/postgres",
    "guarded:a/b@{word}@{place}",
    ":{word}@{place}/postgres",
    "//guarded:{word}@{place}/postgres",
    "://guarded:{word}@{place}/postgres",
    "postgresql//guarded:{word}@{place}/postgres",
    "guarded%3A{word}@{place}/postgres",
    "guarded/{word}@{place}/postgres",
    "{place}/postgres?user=guarded&password={word}",
    "{place}:postgres:guarded:{word}",
    "PGPASSWORD={word} psql",
]
MALFORMED = [
    "postgresql://guarded:{word}%40{place}/postgres",
    "postgresql://{place}/postgres?{word}",
    "postgresql://{place}/postgres/guarded:{word}",
    "postgresql+psycopg2://{place}/{word}",
    "host={place} dbname={word}",
]


@pytest.mark.parametrize("spelling", SPELLINGS + MALFORMED)
def test_a_password_in_the_source_is_refused_and_not_shown(server, cli, spelling):
    address = spelling.format(word=PASSWORD, place=f"127.0.0.1:{server.port}")
    cause = "holds a password" if spelling in SPELLINGS else "not an address"
    for own, tables in (address, {}), ("visits.csv", joined(address, "bills", public=True)):
        with pytest.raises(rt.PolicyError, match=cause) as caught:
            opened(own, tables=tables)
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    status, output, message = cli("init", address, "--table", "visits", "--person", "p")
    assert (status, output) == (2, "")
    assert cause in message
    assert PASSWORD not in message


@pytest.mark.parametrize("start", ["", "postgresql://"])
def test_a_password_in_place_of_the_policy_is_not_shown(server, cli, start):
    address = f"{start}guarded:{PASSWORD}@127.0.0.1:{server.port}/postgres"
    for command in ["check"], ["query", "--epsilon", "1"], ["budget", "--recover"], ["history"]:
        status, output, message = cli(*command, address, *[TOTALS] * ("query" in command))
        assert (status, "holds a password" in message) == (2, True)
        assert PASSWORD not in output + message


@pytest.mark.parametrize(
    "source", ["at 10:30@clinic/a.csv", "at 10:30@clinic/*.csv", "host=a port=1"]
)
def test_a_file_that_looks_like_an_address_is_read(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    for folder in "at 10:30@clinic", "host=a port=1":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text("p,x\n1,5\n")
    assert values(table(source=source), TOTALS) == [(1, 5)]


@pytest.mark.parametrize("place", ["PGPASSWORD", "PGPASSFILE", "passfile", "service"])
def test_it_comes_from_libpqs_places_and_is_not_stored(clinic, monkeypatch, tmp_path, place):
    address, file = clinic.address("guarded"), tmp_path / "secrets"
    assert "no password supplied" in refusal(opened(address))
    file.touch(0o600)
    file.write_text(f"127.0.0.1:*:*:guarded:{PASSWORD}\n")
    if place == "service":
        file.write_text(f"[clinic]\npassword={PASSWORD}\n")
        monkeypatch.setenv("PGSERVICEFILE", str(file))
        address += "?service=clinic"
    elif place == "passfile":
        address += f"?passfile={file}&require_auth=scram-sha-256"
    else:
        monkeypatch.setenv(place, PASSWORD if place == "PGPASSWORD" else str(file))
    visits = opened(address, ledger=tmp_path / "t.ledger")
    assert values(visits, TOTALS) == [(3, 60)]
    assert PASSWORD not in str(visits.query(TOTALS, epsilon=HUGE).receipt)
    assert PASSWORD.encode() not in (tmp_path / "t.ledger").read_bytes()


def test_a_wrong_password_is_not_shown(clinic, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", f"{PASSWORD}!")
    with pytest.raises(rt.DataError, match="password authentication failed") as caught:
        opened(clinic.address("guarded")).query(TOTALS, epsilon=HUGE)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
