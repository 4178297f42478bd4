import gc
import uuid
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from processes import use_state_folder

from reticent._cli import main
from reticent._noise.entropy import injected
from reticent._sources.connection import one_database

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """PyTorch and the other imports are millions of objects that no collection needs to visit."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def shared_state_folder(tmp_path_factory):
    """Keeps the ledgers of fixtures that outlive a test out of the real home folder."""
    with pytest.MonkeyPatch.context() as patch:
        use_state_folder(patch, tmp_path_factory.mktemp("state"))
        yield


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory):
    """Each test is a user with no past. The folder is made only if a ledger is charged."""
    folder = tmp_path_factory.getbasetemp() / "states" / uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:
        use_state_folder(patch, folder)
        yield folder


@pytest.fixture(autouse=True)
def quick_connections(request):
    """Starting DuckDB takes longer than a small query, so a test starts it once at most."""
    with nullcontext() if request.node.get_closest_marker("own_databases") else one_database():
        yield


@pytest.fixture
def unchecked(monkeypatch):
    """For tests of how cells are read, on tables with more bad cells than the check allows."""
    monkeypatch.setattr("reticent._tables.checking.before_charge.problems", lambda *_, **__: ())


@pytest.fixture
def seeded():
    """Repeatable noise. A test's stated false-alarm rate is over the choice of this seed."""
    with injected(np.random.default_rng(2026).bytes):
        yield


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Returns its exit status, its output and its messages."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
