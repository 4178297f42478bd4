"""One server for all of these tests, so they stay on one worker."""

from itertools import count
from pathlib import Path

import pytest
from postgres_kit import started, without_own_settings

_serial = count()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.xdist_group("postgres"))


@pytest.fixture(scope="session")
def server():
    with started() as first:
        yield first


@pytest.fixture(autouse=True)
def plain_libpq(monkeypatch, tmp_path):
    without_own_settings(monkeypatch, tmp_path)


@pytest.fixture
def clinic(server):
    """A database of the test's own. Its table `visits` has 3 rows, and x adds up to 60."""
    database = server.another(f"clinic{next(_serial)}")
    database.run(
        "CREATE TABLE visits (p int, x float8, g text);"
        "INSERT INTO visits VALUES (1, 10, 'a'), (1, 20, 'b'), (2, 30, 'a')"
    )
    yield database
    server.run(f"DROP DATABASE {database.name} (FORCE)")
