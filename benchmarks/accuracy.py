"""Error at (1, 1e-6) beside other libraries: counts with no limits, private keys, and medians.

Targets: counts within 200; at least 650 of 1,000 keys; medians no worse than any rival's.
"""

import csv
import itertools
import json
import logging
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from common import best_seconds, rival_python, run_json, verdict

EPSILON, DELTA, ROWS = 1.0, 1e-6, 1_000_000
GUESS = 4, 4
DEMO = Path(__file__).parent.parent / "src/reticent/_demo"
MEDIANS = {"spending": (0, 2000), "age": (0, 64), "doctor_visits": (0, 15)}
YEARS, TRIALS = 5, 400


def rmse(counts, truth):
    return float(np.sqrt(np.mean([(counts.get(key, 0) - n) ** 2 for key, n in truth.items()])))


def our_visits(source, keys, sql):
    from visits import policy

    import reticent

    settings = policy(source, ":memory:", epsilon=EPSILON)
    del settings["limits"]
    if not keys:
        settings["columns"]["region"] = {"type": "text"}
    rows = reticent.open(settings).query(sql, epsilon=EPSILON, delta=DELTA).rows
    return {row["region"]: row["count"] for row in rows if row["region"] is not None}


def best_limits(source, truth):
    """The groups a person and rows a group that would serve the rivals best, known in hindsight."""
    import duckdb

    from reticent._accounting import exact, gaussian_mu

    db, mu = duckdb.connect(), float(gaussian_mu(exact(EPSILON, ""), exact(DELTA, "")))
    db.execute(
        "CREATE TABLE cells AS SELECT region, count(*) AS n, row_number() OVER (PARTITION BY "
        "person_id ORDER BY hash(person_id, region)) AS place FROM read_parquet(?) "
        "GROUP BY person_id, region",
        [str(source)],
    )

    def error(limits):
        groups, rows = limits
        kept = f"SELECT region, sum(least(n, {rows})) FROM cells WHERE place <= {groups} GROUP BY 1"
        return rmse(dict(db.sql(kept).fetchall()), truth) ** 2 + groups * rows**2 / mu**2

    return min(itertools.product([16, 32, 64, 128, 256], [4, 8, 12, 16, 24, 32]), key=error)


def opendp_visits(source, keys, groups, rows, sums=False):
    import opendp.prelude as dp
    import polars as pl

    dp.enable_features("contrib")
    frame = pl.scan_parquet(source)

    # Gaussian noise needs a zCDP budget. This rho is the most that OpenDP converts to the budget.
    def epsilon_of(rho):
        space = dp.atom_domain(T=int), dp.absolute_distance(T=int)
        curve = dp.c.make_zCDP_to_approxDP(dp.m.make_gaussian(*space, scale=(2 * rho) ** -0.5))
        return curve.map(1).epsilon(DELTA if keys else DELTA / 2)

    rho = dp.binary_search(lambda rho: epsilon_of(rho) <= EPSILON, bounds=(1e-4, 1.0))
    context = dp.Context.compositor(
        data=frame,
        privacy_unit=dp.unit_of(contributions=1, identifier="person_id"),
        privacy_loss=dp.loss_of(rho=rho) if keys else dp.loss_of(rho=rho, delta=DELTA / 2),
        split_evenly_over=1,
        margins=[
            dp.polars.Margin(max_length=20 * ROWS),
            dp.polars.Margin(["region"], max_groups=2000),
        ],
    )
    query = context.query().truncate_per_group(rows, by=["region"])
    # Its default, keep="sample", fails on a clash of field names in the Polars that it pins.
    query = query.truncate_num_groups(groups, by=["region"], keep="first").group_by("region")
    # An average follows from these two, so asking for it would only take their budget.
    query = query.agg(
        dp.len(signed=True), *[pl.col("amount").dp.sum((0, 100))] * (sums or not keys)
    )
    if keys:
        query = query.with_keys(pl.DataFrame({"region": [f"r{n:04}" for n in range(1000)]}))
    return dict(query.release().collect().select("region", "len").iter_rows())


def opendp_seconds(source):
    import opendp.prelude  # noqa: F401
    import polars  # noqa: F401

    return best_seconds(lambda: opendp_visits(source, True, *GUESS, sums=True), repeats=1)


def pipelinedp_visits(source, keys, groups, rows):
    import pipeline_dp as dp
    import pyarrow.parquet as pq

    table = pq.read_table(source, columns=["person_id", "region", "amount"]).to_pydict()
    accountant = (dp.NaiveBudgetAccountant if keys else dp.PLDBudgetAccountant)(EPSILON, DELTA)
    more = {"metrics": [dp.Metrics.COUNT]}
    if not keys:
        more = {
            "metrics": [dp.Metrics.COUNT, dp.Metrics.SUM],
            "min_value": 0,
            "max_value": 100,
            "partition_selection_strategy": dp.PartitionSelectionStrategy.GAUSSIAN_THRESHOLDING,
        }
    found = dp.DPEngine(accountant, dp.LocalBackend()).aggregate(
        zip(*table.values(), strict=True),
        dp.AggregateParams(
            noise_kind=dp.NoiseKind.GAUSSIAN,
            max_partitions_contributed=groups,
            max_contributions_per_partition=rows,
            **more,
        ),
        dp.DataExtractors(lambda row: row[0], lambda row: row[1], lambda row: row[2]),
        [f"r{number:04}" for number in range(1000)] if keys else None,
    )
    accountant.compute_budgets()
    return {region: metrics.count for region, metrics in found}


def demo_column(name):
    """The bundled table's values, clamped. Nobody in it has more than YEARS rows."""
    with (DEMO / "rand_hie.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if row[name]]
    assert max(Counter(row["person_id"] for row in rows).values()) <= YEARS
    values = np.clip([float(row[name]) for row in rows], *MEDIANS[name])
    return [row["person_id"] for row in rows], values


def our_medians(name, epsilon):
    """One release holds TRIALS copies of the table as groups, each with people of its own."""
    import pyarrow as pa

    import reticent

    people, values = demo_column(name)
    ids, trial = (
        np.unique(people, return_inverse=True)[1],
        np.repeat(np.arange(TRIALS), len(people)),
    )
    data = {"p": np.tile(ids, TRIALS) * TRIALS + trial, "x": np.tile(values, TRIALS), "k": trial}
    column = {"bounds": MEDIANS[name], "type": "number" if name == "spending" else "integer"}
    settings = {
        "name": "t",
        "person": "p",
        "ledger": ":memory:",
        "budget": {"epsilon": epsilon, "delta": DELTA},
        "limits": {"max_rows": YEARS},
        "columns": {"x": column, "k": {"keys": range(TRIALS)}},
    }
    table = reticent.open(settings, data=pa.table(data))
    release = table.query("SELECT MEDIAN(x) AS m FROM t GROUP BY k", epsilon=epsilon, delta=DELTA)
    return release.to_arrow()["m"].to_pylist()


def opendp_medians(name, epsilon):
    import opendp.prelude as dp

    dp.enable_features("contrib")
    low, high = MEDIANS[name]
    candidates = np.arange(low, high + 1e-9, 0.1 if name == "spending" else 1.0).tolist()
    space = dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.symmetric_distance()

    def median(scale):
        return dp.m.make_private_quantile(*space, dp.max_divergence(), candidates, 0.5, scale)

    release = median(dp.binary_search_param(median, YEARS, epsilon, bounds=(1e-3, 1e7)))
    values = demo_column(name)[1]
    return [release(values) for _ in range(TRIALS)]


def diffprivlib_medians(name, epsilon):
    from diffprivlib.tools import median

    values = demo_column(name)[1]  # it protects one row, so a person needs YEARS times less
    return [median(values, epsilon / YEARS, bounds=MEDIANS[name]) for _ in range(TRIALS)]


def main():
    import duckdb
    from visits import SQL, visits_file

    logging.disable()
    source = visits_file(ROWS)
    truth = dict(duckdb.read_parquet(str(source)).aggregate("region, count(*)").fetchall())
    rivals = {
        "opendp_visits": rival_python("opendp-polars", "opendp[polars]==0.16.0"),
        "pipelinedp_visits": rival_python(
            "pipelinedp", "pipeline-dp==0.3.1", "dp-accounting", "pyarrow"
        ),
    }
    print("| Counts by region | Groups x rows | Root mean squared error | Private keys released |")
    print("|---|---|---|---|")
    counts = "SELECT region, COUNT(*) FROM visits GROUP BY region"
    error = np.mean([rmse(our_visits(source, True, counts), truth) for _ in range(10)])
    keys = np.mean([len(our_visits(source, False, SQL)) for _ in range(10)])
    print(
        f"| Reticent | none given | {error:.0f} ({verdict(error <= 200)}) "
        f"| {keys:.0f} ({verdict(keys >= 650)}) |"
    )
    for (side, python), limits in itertools.product(
        rivals.items(), [GUESS, best_limits(source, truth)]
    ):
        found = [
            run_json(python, __file__, side, json.dumps([str(source), k, *limits])) for k in (1, 0)
        ]
        name = side.removesuffix("_visits")
        error, keys = rmse(found[0], truth), len(found[1])
        print(f"| {name} | {limits[0]} x {limits[1]} | {error:.0f} | {keys} |")

    rivals = {
        "opendp_medians": rival_python("opendp", "opendp==0.16.0", "numpy"),
        "diffprivlib_medians": rival_python(
            "diffprivlib", "diffprivlib==0.6.6", "scikit-learn<1.7"
        ),
    }
    print("\n| Median: mean absolute error | Epsilon | Reticent | OpenDP | diffprivlib | Ours |")
    print("|---|---|---|---|---|---|")
    for name, epsilon in itertools.product(MEDIANS, [EPSILON, 0.02]):
        found = [our_medians(name, epsilon)]
        found += [
            run_json(py, __file__, side, json.dumps([name, epsilon])) for side, py in rivals.items()
        ]
        errors = np.abs(np.array(found) - np.median(demo_column(name)[1]))
        means, spreads = errors.mean(axis=1), errors.std(axis=1) / np.sqrt(TRIALS)
        met = np.all(means[0] <= means[1:] + 2 * np.hypot(spreads[0], spreads[1:]))
        cells = " | ".join(f"{m:.3f} +/- {s:.3f}" for m, s in zip(means, spreads, strict=True))
        print(f"| {name} | {epsilon} | {cells} | {'no worse' if met else 'WORSE'} |")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2])))) if sys.argv[1:] else main()
