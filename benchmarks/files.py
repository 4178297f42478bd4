"""A private query on a clean CSV of 10 million simulated rows.

Target: at most 1.5 times the sum of the same query on Parquet and DuckDB's own read of the CSV.
"""

import json
import logging
import sys
import time
from pathlib import Path

from common import run_json, scratch, verdict
from visits import SQL, policy, visits_file

ROWS, ROUNDS = 10_000_000, 5
SIDES = {
    "parquet": "The query on Parquet",
    "read": "DuckDB's read of the CSV into a table",
    "csv": "The query on the CSV",
}


def csv_file():
    import duckdb

    parquet = visits_file(ROWS)
    path = parquet.with_suffix(".csv")
    if not path.exists():
        draft = path.with_suffix(".draft")
        duckdb.read_parquet(str(parquet)).write_csv(str(draft))
        draft.rename(path)
    return path


def measure(side):
    """Elapsed and processor seconds of one run in this fresh process, without the imports."""
    import duckdb

    from reticent import open

    logging.disable()
    source = visits_file(ROWS) if side == "parquet" else csv_file()
    with scratch() as folder:
        start = time.perf_counter(), time.process_time()
        if side == "read":  # only the columns that the query uses
            duckdb.read_csv(str(source)).select("person_id, region, amount").to_table("visits")
        else:
            open(policy(source, Path(folder) / "ledger", epsilon=10)).query(SQL, epsilon=1)
        return time.perf_counter() - start[0], time.process_time() - start[1]


def main():
    csv_file()
    runs = {side: [] for side in SIDES}
    for _ in range(ROUNDS):
        for side, found in runs.items():
            found.append(run_json(sys.executable, __file__, side))
    best = {side: [min(each) for each in zip(*found, strict=True)] for side, found in runs.items()}
    print("| | Seconds | Processor seconds |\n|---|---|---|")
    for side, (elapsed, processor) in best.items():
        print(f"| {SIDES[side]} | {elapsed:.2f} | {processor:.2f} |")
    ratios = [csv / (parquet + read) for parquet, read, csv in zip(*best.values(), strict=True)]
    print(f"| The last over the sum of the others | {ratios[0]:.2f} | {ratios[1]:.2f} |")
    print(f"\nTarget of 1.5: {verdict(ratios[0] <= 1.5)}")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]))) if sys.argv[1:] else main()
