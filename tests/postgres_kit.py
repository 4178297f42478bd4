"""A PostgreSQL server of our own: on loopback, on a free port and in a temporary folder."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PASSWORD = "s3cret-Horse"
"""Of the role `guarded`. The roles `admin` and `reader` need none."""
_ACCESS = """
host all guarded 127.0.0.1/32 scram-sha-256
host all all 127.0.0.1/32 trust
local all reader trust
"""


def _program(name):
    """Debian keeps the server's programs off the path."""
    folders = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), *os.get_exec_path()]  # noqa: PTH207
    found = shutil.which("initdb", path=os.pathsep.join(folders))
    assert found, "This needs PostgreSQL's server. On Debian, run: apt-get install postgresql"
    return Path(found).resolve().with_name(name)


def _run(name, *arguments, **options):
    done = subprocess.run(
        [_program(name), *arguments], capture_output=True, env=_plain_environment(), **options
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode()


def _plain_environment():
    """libpq's own variables could lead to another server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")}


def without_own_settings(monkeypatch, folder):
    """Keeps libpq from the variables and the password file of whoever runs the tests."""
    for name in os.environ.keys() - _plain_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("PGPASSFILE", str(folder / "pgpass"))


@dataclass(frozen=True)
class Database:
    port: int
    name: str = "postgres"

    def address(self, user="reader"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{self.name}"

    def run(self, sql):
        """As `admin`, through psql. Returns what it prints."""
        options = "-XqAt", "-vON_ERROR_STOP=1", f"{self.address('admin')}?client_encoding=UTF8"
        return _run("psql", *options, input=sql.encode()).strip()

    def another(self, name, options=""):
        """A new database, in which `reader` and `guarded` may read every new table."""
        made = Database(self.port, name)
        self.run(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        made.run(
            "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader, guarded;"
            "ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader, guarded"
        )
        return made


@contextmanager
def started():
    """Gives the server's first database."""
    # PostgreSQL refuses to run as root, and others cannot enter root's temporary folders.
    user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        if user:
            shutil.chown(folder, "nobody")
        where = {"cwd": folder, **user}
        _run("initdb", "-Ddata", "-Uadmin", "-EUTF8", "--no-locale", "--no-sync", **where)
        Path(folder, "data/pg_hba.conf").write_text(_ACCESS)
        with socket.create_server(("127.0.0.1", 0)) as free:
            first = Database(free.getsockname()[1])
        settings = (
            f"--port={first.port} --listen_addresses=127.0.0.1 --unix_socket_directories={folder} "
            "--fsync=off --autovacuum=off --wal_level=minimal --max_wal_senders=0"
        )
        log = Path(folder, "log")
        with log.open("wb") as written:
            server = subprocess.Popen(
                [_program("postgres"), "-Ddata", *settings.split()],
                stderr=written,
                env=_plain_environment(),
                **where,
            )
        try:
            while b"ready to accept" not in log.read_bytes():  # by its own word: the port is its
                assert server.poll() is None, log.read_text()
                time.sleep(0.02)
            first.run(f"CREATE USER reader; CREATE USER guarded PASSWORD '{PASSWORD}'")
            yield first
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()
