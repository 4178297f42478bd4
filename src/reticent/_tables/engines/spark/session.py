"""The Spark session to work in: a private one, beside the user's own or one that we start."""

import atexit
import logging
import os
import re
import secrets
import shutil
import socket
import subprocess
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from reticent._errors import DataError, PolicyError, ReticentError
from reticent._extras import require
from reticent._sources.connection import temporary_folder
from reticent._tables.engines.spark import leftovers

Session = Any  # pyspark.sql.SparkSession
Frame = Any  # pyspark.sql.DataFrame

_OLDEST_JAVA = 17
_CONNECT_SECONDS = 10
_starting = threading.Lock()

# What our SQL means must not depend on a cluster's defaults.
_SETTINGS = {
    "spark.sql.adaptive.coalescePartitions.enabled": "false",  # see `SparkSpace._read_back`
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "-1",
    "spark.sql.ansi.enabled": "true",  # no row can overflow, and a fault of ours must not wrap
    "spark.sql.ansi.enforceReservedKeywords": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",  # a broadcast takes its rows to the driver
    "spark.sql.caseSensitive": "true",
    "spark.sql.decimalOperations.allowPrecisionLoss": "true",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.groupByOrdinal": "true",
    "spark.sql.optimizer.runtime.bloomFilter.enabled": "false",  # it takes ids to the driver
    "spark.sql.orderByOrdinal": "true",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.filterPushdown": "false",  # it tells -0.0 from 0.0, by whole row groups
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.writeLegacyFormat": "false",
    "spark.sql.session.timeZone": "UTC",
}


def find_session(master: str | None) -> Session:
    """The session that this process has, or else a new one on `master`, by default a local one."""
    require("pyspark")
    from pyspark.sql import SparkSession

    with _starting:
        try:
            session = SparkSession.active()
        except RuntimeError:
            return _start(master or "local[*]")
    check_classic(session)
    if master not in {None, running := session.sparkContext.master}:
        raise PolicyError(
            f"The policy names the Spark master {master}, but this process has a session on "
            f"{running}. Stop that session, or remove `master` from [spark]."
        )
    return session


def check_classic(session: Session) -> None:
    if ".connect." in type(session).__module__:
        raise DataError(
            "Spark Connect is not supported: it gives no way to keep and remove private files. "
            "Use a session that has a master."
        )


def is_local(master: str) -> bool:
    return re.fullmatch(r"local(\[.*\])?", master) is not None


def _start(master: str) -> Session:
    from pyspark.sql import SparkSession

    _check_java()
    _check_master(master)
    settings = {
        "spark.executor.syncLogLevel.enabled": "true",
        "spark.log.level": "OFF",  # its errors quote rows
        "spark.sql.warehouse.dir": str(private_folder() / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    defaults = {"SPARK_DRIVER_MEMORY": "4g", "SPARK_LOCAL_DIRS": str(private_folder())}
    if is_local(master):
        defaults["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = SparkSession.Builder().master(master).appName("Reticent").config(map=settings)
    try:
        with _environment(defaults), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # about pandas, which it is not given
            return builder.getOrCreate()
    except failures() as error:
        raise PolicyError(
            f"Spark could not start on {master}: {_cause(error)}. Check `master` in [spark], "
            "and Spark's own configuration."
        ) from None


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    found = f"JAVA_HOME is {home}, which has none" if home else "there is none on the PATH"
    if java:
        said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
        version = re.search(r'version "(?:1\.)?(\d+)', said.stderr)
        if version and int(version[1]) >= _OLDEST_JAVA:
            return
        found = f"{java} is Java {version[1]}" if version else f"{java} does not run"
    raise ReticentError(
        f"Spark needs Java {_OLDEST_JAVA} or later, and {found}. Install it (on Debian: apt "
        f"install openjdk-{_OLDEST_JAVA}-jre-headless), or point JAVA_HOME to it."
    )


def _check_master(master: str) -> None:
    """Spark itself would try for a minute, and then say little."""
    if not master.startswith("spark://"):
        return
    for address in master.removeprefix("spark://").split(","):
        host, _, port = address.rpartition(":")
        with suppress(OSError, ValueError, OverflowError):
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            return
    raise PolicyError(
        f"The Spark master {master} cannot be reached. Start it, or correct `master` in [spark]."
    )


@contextmanager
def _environment(defaults: Mapping[str, str]) -> Iterator[None]:
    """For the JVM to inherit. A variable that the user has set is kept."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


@cache
def private_folder() -> Path:
    """Readable by its owner alone, and removed when the process ends."""
    folder = temporary_folder()
    leftovers.note(folder.name)
    atexit.register(folder.cleanup)
    return Path(folder.name)


@lru_cache(maxsize=1)
def _private(context: Any) -> Session:
    """Same executors, but settings and views of its own. It is kept for the code it compiled."""
    from pyspark.sql import SparkSession

    session = SparkSession.active().newSession()
    for name in session.conf.getAll:
        if name.startswith("spark.sql.legacy.") and session.conf.isModifiable(name):
            session.conf.unset(name)
    for name, value in _SETTINGS.items():
        session.conf.set(name, value)
    return session


@contextmanager
def beside(users: Session, *, paid: bool) -> Iterator[Session]:
    """Our own session. Once it is `paid` for, Spark's errors may quote rows, so ours do not."""
    from pyspark.sql import SparkSession

    if users.sparkContext._jsc is None:
        raise DataError("The Spark session has been stopped. Make the DataFrame in a new one.")
    log, active = logging.getLogger("SQLQueryContextLogger"), SparkSession._activeSession
    was_quiet, log.disabled = log.disabled, True
    try:
        sessions = users._jvm.org.apache.spark.sql.classic.SparkSession
        in_thread = sessions.getActiveSession()
        try:
            yield _private(users.sparkContext)
        finally:  # handing a table to a session also makes it the active one
            SparkSession._activeSession = active
            sessions.setActiveSession(in_thread.get() if in_thread.isDefined() else None)
    except failures() as error:
        if paid:
            raise DataError(
                f"(private) Spark failed ({type(error).__name__}). Check the source for damage, "
                "and the cluster for lack of memory or disk space."
            ) from None
        raise DataError(
            f"Spark cannot run this: {_cause(error)}. Correct that, or use DuckDB."
        ) from None
    finally:
        log.disabled = was_quiet


def wait_for_executor(session: Session, seconds: float) -> None:
    """A master with no free worker takes jobs, and lets them wait for ever."""
    context, tag = session.sparkContext, f"reticent-{secrets.token_hex(8)}"
    done, late = threading.Event(), threading.Event()

    def give_up() -> None:
        while not done.wait(0.2 if late.is_set() else seconds):  # the job may not have begun yet
            late.set()
            context.cancelJobsWithTag(tag)

    context.addJobTag(tag)
    threading.Thread(target=give_up, daemon=True).start()
    try:
        session.range(1, numPartitions=1).collect()
    except failures():
        if not late.is_set():
            raise
        raise PolicyError(
            f"The Spark master {context.master} ran nothing in {seconds:g} seconds. Check that it "
            "has workers with free cores and memory."
        ) from None
    finally:
        done.set()
        context.removeJobTag(tag)


def failures() -> tuple[type[Exception], ...]:
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    return Py4JError, PySparkException, ConnectionError


def _cause(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if not line.startswith("An error occurred")]
    return (lines[0] if lines else type(error).__name__).strip(": .")[:300]
