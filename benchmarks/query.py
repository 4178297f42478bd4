"""Count, sum and average by region, against plain DuckDB and OpenDP, and as the table grows.

Give one or more parts by name to run those alone: price, opendp, size, groups, tiny, shell.
"""

import json
import logging
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import best_seconds, rival_python, run_json, scratch, verdict
from visits import PLAIN, SQL, linked_files, linked_policy, policy, visits_file

ROWS, ROUNDS = 10_000_000, 5
MEDIANS = "SELECT region, MEDIAN(amount) FROM visits GROUP BY region"
PLAIN_MEDIANS = (
    "SELECT region, COUNT(DISTINCT person_id), MEDIAN(amount) FROM visits GROUP BY region"
)
BY_PERSON = """SELECT visits > 10, COUNT({}), SUM(spent) FROM (
    SELECT person_id, COUNT(*) AS visits, SUM(amount) AS spent FROM visits GROUP BY person_id
) GROUP BY 1"""
LINKED = """SELECT region, {} COUNT(*), SUM(amount)
FROM doses JOIN stays USING (stay) JOIN cases ON of = id GROUP BY region"""
# For each kind of work: its SQL, its noise, its baseline, and the most times that it may take.
WORK = {
    "laplace": (SQL, "laplace", "plain", 1.0),
    "gaussian": (SQL, "gaussian", "plain", 1.5),
    "private keys": (SQL, "gaussian", "plain", 1.5),
    "medians": (MEDIANS, "auto", "plain medians", 1.5),
    "a subquery by person": (BY_PERSON.format("*"), "laplace", "plain by person", 2.0),
    "two foreign keys": (LINKED.format(""), "laplace", "plain joins", 2.0),
}
BASELINES = {
    "plain": PLAIN,
    "plain medians": PLAIN_MEDIANS,
    "plain by person": BY_PERSON.format("DISTINCT person_id"),
    "plain joins": LINKED.format("COUNT(DISTINCT person_id),"),
}


def measure(side, rows=ROWS, memory_gb=None):
    """One run in this fresh process, from opening the table to the stored answer."""
    import duckdb
    import pyarrow

    from reticent import open

    logging.disable()
    source, linked = visits_file(rows), linked_files(ROWS)
    duckdb.sql("SELECT 1").to_arrow_table(), pyarrow.array([1])  # both sides load these lazily
    with scratch() as folder:
        tempfile.tempdir, ledger = folder, Path(folder) / "ledger"
        start = time.perf_counter()
        if side in BASELINES:
            for name, file in (linked if side == "plain joins" else {"visits": source}).items():
                duckdb.read_parquet(str(file)).create_view(name)
            duckdb.sql(BASELINES[side]).to_arrow_table()
        else:
            settings = policy(source, ledger, epsilon=10) | {"memory_gb": memory_gb}
            if side == "private keys":
                settings["columns"]["region"] = {"type": "text"}
            if side == "two foreign keys":
                settings = linked_policy(rows, ledger)
            sql, noise, *_ = WORK[side]
            open(settings).query(sql, epsilon=1, delta=1e-6, noise=noise)
        seconds = time.perf_counter() - start
        kept = {ledger.name, ".reticent-record", "reticent"}
        assert {file.name for file in Path(folder).iterdir()} <= kept, "a spill was left behind"
    # Unlike ru_maxrss, this peak does not include the parent's.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(peak[1]) * 1024 / 1e9


def fresh(*arguments):
    return run_json(sys.executable, __file__, "--measure", json.dumps(arguments))


def row(work, seconds, baseline, target, *, most=None, least=None, more=""):
    ratio = seconds / baseline if most else baseline / seconds
    result = verdict(ratio <= most if most else ratio >= least)
    print(f"| {work} | {seconds:.2f} | {baseline:.2f} | {ratio:.2f} | {target} | {result}{more} |")


def price():
    runs = {side: [] for side in (*BASELINES, *WORK)}
    for _ in range(ROUNDS):
        for side, found in runs.items():
            found.append(fresh(side))
    for side, (_, _, baseline, most) in WORK.items():
        peak = f"; {max(memory for _, memory in runs[side]):.1f} GB"
        target = f"at most {most} times plain DuckDB"
        row(
            f"10M rows, {side}",
            min(runs[side])[0],
            min(runs[baseline])[0],
            target,
            most=most,
            more=peak,
        )


def opendp():
    python = rival_python("opendp-polars", "opendp[polars]==0.16.0")
    script, asked = Path(__file__).with_name("accuracy.py"), json.dumps([str(visits_file(ROWS))])
    theirs = run_json(python, script, "opendp_seconds", asked)
    ours = min(fresh("gaussian")[0] for _ in range(3))
    row("10M rows, gaussian", ours, theirs, "at least 15 times as fast as OpenDP", least=15)


def size():
    visits_file(10 * ROWS)
    for side in "laplace", "gaussian":
        # In turn, and the best of each: the first reading of a file also waits for the disk.
        runs = [(fresh(side, ROWS, 4)[0], *fresh(side, 10 * ROWS, 4)) for _ in range(3)]
        small, large, peaks = zip(*runs, strict=True)
        small, large, peak = min(small), min(large), max(peaks)
        memory = f"; {peak:.1f} GB of 4, {verdict(peak <= 4)}"
        row(f"100M rows, {side}", large, small, "at most 13 times 10M", most=13, more=memory)


def groups():
    """The engine's part is all up to the exact totals, and the rest is all after."""
    import pyarrow.parquet as pq

    import reticent
    from reticent._tables.measure import steps

    visits = pq.read_table(visits_file(ROWS))
    places = (visits["amount"].to_numpy() * 1e9).astype("int64") % 1_000_000
    visits = visits.set_column(1, "region", [places])
    add_noise, marks = steps.add_noise, []
    steps.add_noise = lambda *given: marks.append(time.perf_counter()) or add_noise(*given)
    for side in "laplace", "gaussian":
        with scratch() as folder:
            settings = policy(None, Path(folder) / "ledger", epsilon=10)
            settings["columns"]["region"] = {"keys": range(1_000_000)}
            table = reticent.open(settings, data=visits)
            charge, times = table._ledger.charge, []
            table._ledger.charge = lambda *a, c=charge: marks.append(time.perf_counter()) or c(*a)
            for _ in range(3):
                table.query(SQL, epsilon=1, delta=1e-6, noise=side)
                times.append((time.perf_counter() - marks[-1], marks[-1] - marks[-2]))
        rest, engine = map(min, zip(*times, strict=True))
        row(
            f"A million groups, {side}: after the totals",
            rest,
            engine,
            "under the engine's part",
            most=1,
        )


def tiny():
    """A query of 100 rows on an open table, beside starting DuckDB and asking it the same."""
    import duckdb

    import reticent

    source = visits_file(100)

    def plain():
        with duckdb.connect() as db:
            db.read_parquet(str(source)).query("visits", PLAIN).to_arrow_table()

    with scratch() as folder:
        settings = policy(source, Path(folder) / "ledger", epsilon=1000)
        settings["columns"]["region"]["keys"] = settings["columns"]["region"]["keys"][:10]
        table, numbers = reticent.open(settings), iter(range(1000))
        asked = {
            "asked before": lambda: SQL,
            "new": lambda: SQL.replace("GROUP", f"WHERE amount < {200 + next(numbers)} GROUP"),
        }
        for kind, sql in asked.items():
            seconds = best_seconds(lambda sql=sql: table.query(sql(), epsilon=1), repeats=30)
            work = f"A tiny query, {kind}, in milliseconds"
            row(work, 1000 * seconds, 1000 * best_seconds(plain, 30), "at most 3 times", most=3)


def shell():
    import reticent

    command = Path(sys.executable).with_name("reticent")
    sql = "SELECT site, COUNT(*), SUM(spending), AVG(spending) FROM rand_hie GROUP BY site"
    with scratch() as folder:
        runs = {"import": [sys.executable, "-c", "import duckdb, numpy, pyarrow, sqlglot"]}
        for name, releases in ("empty", 0), ("full", 10_000):
            subprocess.run([command, "demo", Path(folder) / name], check=True, capture_output=True)
            path = Path(folder) / name / "rand_hie.toml"
            table = reticent.open(path)
            release = table.query(sql, epsilon=1e-6)
            entry, (receipt, body) = (
                table._ledger.entry(release.id),
                table._ledger.answer(release.id),
            )
            for _ in range(releases):
                id, _ = table._ledger.charge(entry.kind, entry.request, entry.paid)
                table._ledger.store_answer(id, receipt, body)
            runs[name] = [command, "query", path, sql, "--epsilon", "1e-3"]
        times = {name: [] for name in runs}
        for name, words in [*runs.items()] * 15:
            run = lambda w=words: subprocess.run(w, check=True, capture_output=True)  # noqa: E731
            times[name].append(best_seconds(run, repeats=1))
    work, full = "From the shell, after 10,000 releases", min(times["full"])
    row(work, full, min(times["import"]), "at most 2 times the imports", most=2)
    row(work, full, min(times["empty"]), "no slower than on an empty ledger, within 3%", most=1.03)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*json.loads(sys.argv[2]))))
    else:
        logging.disable()
        visits_file(ROWS)
        print("| Work | Seconds | Baseline | Ratio | Target | Result |\n|---|---|---|---|---|---|")
        for part in sys.argv[1:] or ["price", "opendp", "size", "groups", "tiny", "shell"]:
            globals()[part]()
