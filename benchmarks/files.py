"""A private query on a clean CSV of 10 million simulated rows.

Target: at most 1.5 times the sum of the same query on Parquet and DuckDB's own read of the CSV.
Then, or alone with `workbook`, the read of a sheet of 200,000 rows.
Target: at least 4 times as fast as openpyxl's.
"""

import json
import logging
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from common import run_json, scratch, verdict
from visits import SQL, policy, visits_file

ROWS, SHEET_ROWS, ROUNDS = 10_000_000, 200_000, 5
SIDES = {
    "parquet": "The query on Parquet",
    "read": "DuckDB's read of the CSV into a table",
    "csv": "The query on the CSV",
}
FIRST = {"parquet": "The first query on Parquet", "csv": "The first query on the CSV"}


def csv_file():
    import duckdb

    parquet = visits_file(ROWS)
    path = parquet.with_suffix(".csv")
    if not path.exists():
        draft = path.with_suffix(".draft")
        duckdb.read_parquet(str(parquet)).write_csv(str(draft))
        draft.rename(path)
    return path


def workbook_file():
    import openpyxl
    import pyarrow.parquet as pq

    parquet = visits_file(SHEET_ROWS)
    path = parquet.with_suffix(".xlsx")
    if not path.exists():
        book, visits = openpyxl.Workbook(write_only=True), pq.read_table(parquet)
        sheet = book.create_sheet()
        for row in visits.column_names, *(list(row.values()) for row in visits.to_pylist()):
            sheet.append(row)
        book.save(draft := path.with_suffix(".draft"))
        draft.rename(path)
    return path


def workbook():
    """Ours goes as far as Arrow columns, with its checks. openpyxl only gives its rows."""
    import openpyxl

    from reticent._sources import ReadOptions
    from reticent._sources.formats import open_part

    def ours():
        part = open_part(path, ReadOptions(names=("person_id",)))
        return sum(map(len, part.batches(range(len(part.schema)), True)))

    def theirs():
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            return sum(1 for _ in book.active.values) - 1

    path, seconds = workbook_file(), {ours: [], theirs: []}
    for read in [ours, theirs] * 3:
        start = time.process_time()
        assert read() == SHEET_ROWS
        seconds[read].append(time.process_time() - start)
    own, other = map(min, seconds.values())
    print("| | Processor seconds |\n|---|---|")
    print(f"| Reticent's read of the sheet | {own:.2f} |\n| openpyxl's | {other:.2f} |")
    print(f"| The second over the first | {other / own:.1f} |")
    print(f"\nTarget of 4: {verdict(other / own >= 4)}")


def measure(side):
    """Elapsed and processor seconds in this fresh process, without the imports: of a first run,
    which checks the source, and of a second."""
    import duckdb

    from reticent import open

    logging.disable()
    source = visits_file(ROWS) if side == "parquet" else csv_file()
    times = []
    with scratch() as folder:
        for _ in range(1 if side == "read" else 2):
            start = time.perf_counter(), time.process_time()
            if side == "read":  # only the columns that the query uses
                duckdb.read_csv(str(source)).select("person_id, region, amount").to_table("visits")
            else:
                open(policy(source, Path(folder) / "ledger", epsilon=10)).query(SQL, epsilon=1)
            times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    return times[0], times[-1]


def main():
    csv_file()
    runs = {side: [] for side in SIDES}
    for _ in range(ROUNDS):
        for side, found in runs.items():
            found.append(run_json(sys.executable, __file__, side))
    first, best = ({side: np.min(runs[side], axis=0)[at] for side in SIDES} for at in (0, 1))
    print("| | Seconds | Processor seconds |\n|---|---|---|")
    for side, (elapsed, processor) in best.items():
        print(f"| {SIDES[side]} | {elapsed:.2f} | {processor:.2f} |")
    ratios = [csv / (parquet + read) for parquet, read, csv in zip(*best.values(), strict=True)]
    print(f"| The last over the sum of the others | {ratios[0]:.2f} | {ratios[1]:.2f} |")
    for side, name in FIRST.items():
        print(f"| {name}, which checks it | {first[side][0]:.2f} | {first[side][1]:.2f} |")
    print(f"\nTarget of 1.5: {verdict(ratios[0] <= 1.5)}")


if __name__ == "__main__":
    if sys.argv[1:] == ["workbook"]:
        workbook()
    elif sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
        workbook()
