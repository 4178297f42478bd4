"""A real master with two worker processes on loopback, one of whose executors is killed."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
from spark_kit import QUICK_JVM, as_lists
from tables_kit import HUGE, plan_of, table, totals_of

import reticent as rt
from reticent._tables.engines.runs import Run
from reticent._tables.engines.spark import workspace
from reticent._tables.measure import steps

HOME = Path(pyspark.__file__).parent


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self._start("master", "master.Master", "--port", "0")
        self.url = self._wait("master", r"Starting Spark master at (spark://127\.0\.0\.1:\d+)")
        self._wait("master", "ALIVE")

    def add_workers(self):
        options = ["--cores", "1", "--memory", "1g", self.url]
        self.workers = [
            self._start(name, "worker.Worker", "--work-dir", self._folder / name, *options)
            for name in ("first", "second")
        ]

    def executors(self):
        """The workers' own children."""
        lists = (Path(f"/proc/{each.pid}/task").glob("*/children") for each in self.workers)
        return [int(id) for files in lists for file in files for id in file.read_text().split()]

    def _start(self, name, program, *options):
        command = [HOME / "bin/spark-class", f"org.apache.spark.deploy.{program}"]
        settings = f"{QUICK_JVM} -Dspark.master.rest.enabled=false"
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--webui-port", "0", *options],
            env=os.environ
            | {
                "SPARK_HOME": HOME,
                "SPARK_SCALA_VERSION": "2.13",
                "SPARK_DAEMON_JAVA_OPTS": settings,
            },
            stdout=self._stack.enter_context((self._folder / f"{name}.log").open("w")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._stack.callback(self._end, process)
        return process

    def _end(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _wait(self, name, pattern):
        log = self._folder / f"{name}.log"
        return until(lambda: re.findall(pattern, log.read_text()))[0]


def until(found):
    for _ in range(1800):
        if result := found():
            return result
        time.sleep(0.1)
    raise TimeoutError


def stop_spark():
    if pyspark.SparkContext._active_spark_context:
        pyspark.sql.SparkSession.active().stop()


@pytest.fixture
def cluster(jvm, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    stop_spark()
    system = pyspark.SparkContext._jvm.System
    with ExitStack() as stack:
        for name, value in {
            "spark.executor.extraJavaOptions": QUICK_JVM,
            "spark.sql.shuffle.partitions": "4",
            "spark.locality.wait": "0",
        }.items():
            system.setProperty(name, value)
            stack.callback(system.clearProperty, name)
        started = Cluster(tmp_path, stack)
        stack.callback(stop_spark)
        yield started


def test_losing_an_executor_changes_no_total_and_charges_once(cluster, tmp_path, monkeypatch):
    rng, count = np.random.default_rng(3), 20_000
    rows = pa.table(
        {
            "p": rng.integers(0, 3000, count),
            "x": rng.normal(50, 40, count),
            "g": rng.choice(["a", "b"], count),
        }
    )
    (data := tmp_path / "data").mkdir()
    for at in range(4):
        pq.write_table(rows[at::4], data / f"{at}.parquet")
    opened = table(
        source=data,
        ledger=tmp_path / "t.ledger",
        budget={"epsilon": 10 * HUGE, "accounting": "individual"},
        spark={"master": cluster.url},
    )
    sql = "SELECT g, COUNT(*), AVG(x) FROM t GROUP BY g"
    with monkeypatch.context() as patch:
        patch.setattr(workspace, "WORKER_SECONDS", 2)
        with pytest.raises(rt.PolicyError, match="Check that it has workers"):
            opened.query(sql, epsilon=HUGE, engine="spark")
    assert opened.history() == []

    cluster.add_workers()
    tracker = pyspark.SparkContext._active_spark_context._jsc.sc().statusTracker()
    until(lambda: len(tracker.getExecutorInfos()) == 3)  # with the driver
    totals, add_noise, seen = Run.totals, steps.add_noise, []

    def after_a_loss(run, plan):
        """People have been bounded and debited. What was cached of that goes, and the source."""
        if opened.history():
            holders = [each for each in tracker.getExecutorInfos() if each.cacheSize()]
            seen.append(len(holders))
            os.kill(cluster.executors()[0], signal.SIGKILL)
            pq.write_table(rows[:1], data / "0.parquet")
        return totals(run, plan)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "totals", after_a_loss)
        patch.setattr(steps, "add_noise", lambda *given: seen.append(given[1]) or add_noise(*given))
        opened.query(sql, epsilon=HUGE, engine="spark")
    holders, found = seen
    assert holders == 3
    assert as_lists(found) == totals_of(table(rows), plan_of(opened, sql, epsilon=HUGE))
    assert [entry["answered"] for entry in opened.history()] == [True]
    spending = opened._balances.read().table
    assert len(spending) == len(rows["p"].unique())
    assert spending["epsilon"].unique().to_pylist() == [int(HUGE) * 10**18]
    assert [each.name[:8] for each in (tmp_path / "t.ledger.spark").iterdir()] == ["balances"]
