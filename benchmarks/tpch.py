"""The queries of TPC-H that touch customers' rows, as written, with the customer as the person.

Run from the repository root: .venv/bin/python benchmarks/tpch.py QUERIES.sql [--scale 1]
The file has each query after a line like `-- Q1`. Bounds and keys are those of the specification
(clause 4.2.3), and no row limit is declared, so each release pays to choose its own.
"""

import argparse
import logging
import math
import re
import statistics
import subprocess
from datetime import date
from pathlib import Path

import duckdb
from common import WORK, rival_python, scratch, verdict

import reticent as rt

PUBLIC_ONLY, ABOUT_ONE_CUSTOMER = {2, 11, 16}, {3, 10, 18}
PAYMENT = {"epsilon": 1, "delta": 1e-7}
UNSEEN_NOISE = {"epsilon": 1e15, "delta": 1e-7, "max_rows": 1000}
TEXT, WHOLE, NUMBER = ({"type": each} for each in ("text", "integer", "number"))
PUBLIC = {
    "part": {"p_partkey": WHOLE, "p_size": WHOLE}
    | dict.fromkeys(("p_name", "p_brand", "p_type", "p_container"), TEXT),
    "supplier": dict.fromkeys(("s_suppkey", "s_nationkey"), WHOLE)
    | dict.fromkeys(("s_name", "s_address", "s_phone"), TEXT),
    "partsupp": dict.fromkeys(("ps_partkey", "ps_suppkey", "ps_availqty"), WHOLE)
    | {"ps_supplycost": {"bounds": [1, 1000]}},
    "nation": {"n_nationkey": WHOLE, "n_regionkey": WHOLE, "n_name": TEXT},
    "region": {"r_regionkey": WHOLE, "r_name": TEXT},
}


def generated(scale):
    folder = WORK / f"tpch-{scale:g}"
    if not (folder / "complete").exists():
        program = rival_python("tpchgen", "tpchgen-cli==4.0.0").with_name("tpchgen-cli")
        subprocess.run([program, "parquet", "-s", str(scale), "--output-dir", folder], check=True)
        (folder / "complete").touch()
    return folder


def policy(folder, scale):
    def whole(low, high):
        return WHOLE | {"bounds": [low, round(high)]}

    def keys(text):
        return {"keys": text.split(",")}

    days, dearest = {"bounds": [date(1992, 1, 1), date(1998, 12, 31)]}, 50 * 2099
    orders = {
        "o_orderdate": {"bounds": [date(1992, 1, 1), date(1998, 8, 2)]},
        "o_orderstatus": keys("F,O,P"),
        "o_orderpriority": keys("1-URGENT,2-HIGH,3-MEDIUM,4-NOT SPECIFIED,5-LOW"),
        "o_shippriority": {"keys": [0]},
        "o_totalprice": {"bounds": [0, 7 * dearest * 1.08]},
        "o_comment": TEXT,
    }
    lineitem = dict.fromkeys(("l_shipdate", "l_commitdate", "l_receiptdate"), days) | {
        "l_partkey": whole(1, 200_000 * scale),
        "l_suppkey": whole(1, 10_000 * scale),
        "l_quantity": {"bounds": [1, 50]},
        "l_extendedprice": {"bounds": [900, dearest]},
        "l_discount": {"bounds": [0, 0.1]},
        "l_tax": {"bounds": [0, 0.08]},
        "l_returnflag": keys("A,N,R"),
        "l_linestatus": keys("F,O"),
        "l_shipmode": keys("AIR,FOB,MAIL,RAIL,REG AIR,SHIP,TRUCK"),
        "l_shipinstruct": keys("COLLECT COD,DELIVER IN PERSON,NONE,TAKE BACK RETURN"),
    }
    tables = {name: {"public": True, "columns": each} for name, each in PUBLIC.items()} | {
        "orders": {
            "through": {"table": "customer", "on": {"o_custkey": "c_custkey"}},
            "columns": orders,
        },
        "lineitem": {
            "through": {"table": "orders", "on": {"l_orderkey": "o_orderkey"}},
            "columns": lineitem,
        },
    }
    return {
        "name": "customer",
        "source": str(folder / "customer.parquet"),
        "person": "c_custkey",
        "ledger": ":memory:",
        "budget": {"epsilon": 1e30, "delta": 0.5},
        "columns": dict.fromkeys(("c_name", "c_address", "c_phone", "c_comment"), TEXT)
        | {
            "c_nationkey": whole(0, 24),
            "c_acctbal": {"bounds": [-999.99, 9999.99]},
            "c_mktsegment": keys("AUTOMOBILE,BUILDING,FURNITURE,HOUSEHOLD,MACHINERY"),
        },
        "tables": {
            n: each | {"source": str(folder / f"{n}.parquet")} for n, each in tables.items()
        },
    }


class Truth:
    """Plain DuckDB's answer, laid out like a release's. It keeps the rows past LIMIT too."""

    def __init__(self, db, sql, release):
        names = release.to_arrow().column_names
        self.numbers = [name for name in names if f"{name}_low" in names]
        names = [name for name in names if name.rpartition("_")[0] not in self.numbers]
        self._keys = [name for name in names if name not in self.numbers]
        shown, every = (
            [dict(zip(names, row, strict=True)) for row in db.sql(each).fetchall()]
            for each in (sql, re.sub(r"limit\s+\d+", "", sql))
        )
        self.shown, self.rows = shown, {self.key(row): row for row in every}

    def key(self, row):
        return tuple(row[name] for name in self._keys)

    def cells(self, release):
        """The true value, the estimate and its interval, in each group that truly has rows."""
        return [
            (float(true[name]), row[name], row[f"{name}_low"], row[f"{name}_high"])
            for row in release.rows
            if (true := self.rows.get(self.key(row)))
            for name in self.numbers
        ]

    def equals(self, release):
        """But for listed keys with no rows, and one customer's own key, which shows as NULL."""
        first = self.numbers[0]
        ours = sorted(row[first] for row in release.rows if self.key(row) in self.rows)
        theirs = sorted(float(row[first]) for row in self.shown)
        alone = theirs[: len(theirs) - len(ours)]
        pairs = [cell[:2] for cell in self.cells(release)]
        pairs += zip(theirs[len(alone) :], ours, strict=False)
        others = (abs(row[first]) for row in release.rows if self.key(row) not in self.rows)
        pairs.append((len(alone), math.fsum(others)))
        return set(alone) <= {1} and all(abs(b - a) <= 1e-6 * abs(a) + 0.01 for a, b in pairs)


def measured(table, db, sql, trials):
    exact = table.query(sql, **UNSEEN_NOISE)
    truth = Truth(db, sql, exact)
    releases = [table.query(sql, **PAYMENT) for _ in range(trials)]
    cells = [cell for release in releases for cell in truth.cells(release)]
    errors = [abs(found / true - 1) for true, found, _, _ in cells if true]
    covered = sum(low <= true <= high for true, _, low, high in cells)
    shown = {truth.key(row) for row in truth.shown}
    found = statistics.mean(len(shown & set(map(truth.key, each.rows))) for each in releases)
    error = f"{statistics.median(errors):.2%}" if errors else "no true row"
    return truth.equals(exact), f"{found:g} of {len(shown)} | {error} | {covered} of {len(cells)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--trials", type=int, default=5, help="releases of each query")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the queries to run")
    given = parser.parse_args()
    logging.getLogger("reticent").setLevel(logging.ERROR)
    folder, db = generated(given.scale), duckdb.connect()
    for path in folder.glob("*.parquet"):
        db.read_parquet(str(path)).create_view(path.stem)
    table, equal, refused = rt.open(policy(folder, given.scale)), set(), set()
    print("| Query | As DuckDB | True rows shown | Median error | Intervals that cover |")
    print("|---|---|---|---|---|")
    _, *parts = re.split(r"^-- Q(\d+)$", given.queries.read_text(), flags=re.MULTILINE)
    for number, sql in zip(map(int, parts[::2]), parts[1::2], strict=True):
        if number in PUBLIC_ONLY or (given.only and number not in given.only):
            continue
        try:
            same, figures = measured(table, db, sql, given.trials)
        except rt.QueryError as error:
            refused.add(number)
            print(f"| {number} | Refused: {str(error).partition('. ')[0]} | | | |", flush=True)
        else:
            equal |= {number} if same else set()
            print(f"| {number} | {'yes' if same else 'NO'} | {figures} |", flush=True)
    print(f"\n{len(equal)} of 19 give DuckDB's answer; at least 12: {verdict(len(equal) >= 12)}")
    print(f"Rows about one customer are refused: {verdict(refused >= ABOUT_ONE_CUSTOMER)}")


if __name__ == "__main__":
    with scratch():
        main()
