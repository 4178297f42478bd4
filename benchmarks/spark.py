"""Count, sum and average by region on local Spark. Target: 3 times as fast as Tumult Analytics.

Each run is a fresh process with the same Spark settings. The query is timed from the ready session
to the answer, with the start of Spark as well, and once more after Java has compiled its code.
"""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path

from common import best_seconds, rival_python, run_json, scratch, verdict

ROWS, ROUNDS = 10_000_000, int(os.environ.get("ROUNDS", "2"))
RHO = 0.0245  # about (1, 1e-6)
SETTINGS = {
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.driver.memory": "4g",
    "spark.log.level": "OFF",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.shuffle.partitions": str(2 * os.cpu_count()),
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def reticent(spark, source):
    from visits import SQL, policy

    import reticent as rt

    table = rt.open(policy(source, "ledger", epsilon=10))
    release = table.query(SQL, epsilon=1, delta=1e-6, noise="gaussian", engine="spark")
    return sum(row["count"] for row in release.rows)


def tumult(spark, source):
    """At its quickest: limits applied once in a cached view, and no third query for the average."""
    import tmlt.analytics as ta

    visits = spark.read.parquet(source).select("person_id", "region", "amount")
    session = ta.Session.from_dataframe(
        ta.RhoZCDPBudget(RHO), "visits", visits, protected_change=ta.AddRowsWithID("person_id")
    )
    limited = (
        ta.QueryBuilder("visits")
        .enforce(ta.MaxGroupsPerID("region", 4))
        .enforce(ta.MaxRowsPerGroupPerID("region", 4))
    )
    session.create_view(limited, "limited", cache=True)
    regions = ta.KeySet.from_dict({"region": [f"r{n:04}" for n in range(1000)]})
    grouped = ta.QueryBuilder("limited").groupby(regions)
    counts, _ = (
        session.evaluate(query, ta.RhoZCDPBudget(RHO / 2)).toPandas()
        for query in (grouped.count(), grouped.sum("amount", low=0, high=100))
    )
    return int(counts["count"].sum())


def plain(spark, source):
    """No privacy: what Spark itself needs to bring each person's rows together."""
    from visits import PLAIN

    spark.read.parquet(source).createOrReplaceTempView("visits")
    return sum(row[2] for row in spark.sql(PLAIN).collect())


SIDES = {
    "Reticent": (reticent, "reticent"),
    "Tumult Analytics 0.21": (tumult, "tmlt.analytics"),
    "Plain Spark": (plain, "visits"),
}


def measure(side, source):
    """Seconds with the start of Spark, without it, of processor and again; and the rows counted."""
    from pyspark.sql import SparkSession

    work, module = SIDES[side]
    import_module(module)
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with scratch() as folder:
        os.chdir(folder)
        start = time.perf_counter()
        spark = SparkSession.builder.master("local[*]").config(map=SETTINGS).getOrCreate()
        ready = time.perf_counter()
        counted = work(spark, source)
        end, processor = time.perf_counter(), processor_seconds(os.getpid())
        spark.catalog.clearCache()
        again = best_seconds(lambda: work(spark, source), repeats=1)
        return end - start, end - ready, processor, again, counted


def processor_seconds(process):
    """Of a process and all below it: Python, the JVM and its workers. Other load sways it least."""
    ticks = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:15]
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [child for file in lists for child in file.read_text().split()]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(processor_seconds, children))


def main():
    from visits import visits_file

    source, rival = visits_file(ROWS).resolve(), rival_python("tumult", "tmlt.analytics==0.21.*")
    runs = {side: [] for side in SIDES}
    for _ in range(ROUNDS):
        for side, (work, _) in SIDES.items():
            python = rival if work is tumult else sys.executable
            runs[side].append(run_json(python, __file__, side, source))
    ours = min(runs["Reticent"])
    print("| On Spark | With the start | Without | Processor | Again | Rows counted | Target |")
    print("|---" * 7 + "|")
    for side, found in runs.items():
        *times, counted = min(found)
        cells = (f"{t:.0f} s ({t / own:.1f})" for t, own in zip(times, ours, strict=False))
        result = verdict(times[0] >= 3 * ours[0]) if SIDES[side][0] is tumult else ""
        print(f"| {side} | {' | '.join(cells)} | {counted:,} | {result} |")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
