"""A private query on 10 million simulated rows in PostgreSQL, on a server that this starts.

Target: at most 1.3 times the driver's bare read of the same columns, in bounded memory.
"""

import json
import logging
import re
import sys
import time
from pathlib import Path

from common import run_json, scratch, verdict
from visits import SQL, policy, visits_file

ROWS, ROUNDS, SMALL_GB = 10_000_000, 3, 0.25
SIDES = {
    "read": "The driver's bare read",
    "query": "The query",
    "small": f"The query with `memory_gb = {SMALL_GB}`",
}


def load(database):
    import pyarrow.parquet as pq
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(database.address("admin"), autocommit=True) as admin, admin.cursor() as own:
        own.adbc_ingest("visits", pq.read_table(visits_file(ROWS)))
    database.run("VACUUM (FREEZE, ANALYZE) visits")


def measure(side, address):
    """Elapsed and processor seconds of one run in this fresh process, without the imports, and
    its peak memory. The bare read drops each batch as it comes."""
    import duckdb
    import pyarrow
    from adbc_driver_postgresql import dbapi

    from reticent import open

    logging.disable()
    duckdb.sql("SELECT 1").to_arrow_table(), pyarrow.array([1])  # they load more when first used
    with scratch() as folder:
        start = time.perf_counter(), time.process_time()
        if side == "read":
            with dbapi.connect(address) as connection, connection.cursor() as cursor:
                cursor.execute("SELECT person_id, region, amount FROM visits")
                assert sum(map(len, cursor.fetch_record_batch())) == ROWS
        else:
            settings = policy(address, Path(folder) / "ledger", epsilon=10)
            settings |= {"read": {"table": "visits"}, "memory_gb": {"small": SMALL_GB}.get(side)}
            open(settings).query(SQL, epsilon=1)
        spent = time.perf_counter() - start[0], time.process_time() - start[1]
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return *spent, int(peak[1]) * 1024 / 1e9


def main():
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from postgres_kit import started

    runs = {side: [] for side in SIDES}
    with started() as server:
        load(database := server.another("bench"))
        for _ in range(ROUNDS):
            for side, found in runs.items():
                found.append(run_json(sys.executable, __file__, side, database.address()))
    best = {side: min(found) for side, found in runs.items()}
    print("| | Seconds | Over the bare read | The client's processor seconds | Peak GB |")
    print("|---|---|---|---|---|")
    for side, (elapsed, processor, _) in best.items():
        ratio, peak = elapsed / best["read"][0], max(run[2] for run in runs[side])
        print(f"| {SIDES[side]} | {elapsed:.2f} | {ratio:.2f} | {processor:.2f} | {peak:.2f} |")
    print(f"\nTarget of 1.3: {verdict(best['query'][0] <= 1.3 * best['read'][0])}")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
