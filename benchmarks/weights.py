"""Weighted answers at epsilon 1 on the demo's simulated survey: a chosen limit against the bound.

Usage: python benchmarks/weights.py [RELEASES]
"""

import io
import sys

import numpy as np
from pyarrow import csv

import reticent as rt
from reticent._demo.survey import survey_csv

ROWS = csv.read_csv(io.BytesIO(survey_csv()))
AREAS, MOST_INCOME = range(1, 7), 200_000


def median(values, weights):
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    return values[order][np.searchsorted(running, running[-1] / 2)]


TRUTHS = {
    "COUNT(*)": lambda values, weights: weights.sum(),
    "SUM(income)": np.dot,
    "AVG(income)": lambda values, weights: np.average(values, weights=weights),
    "MEDIAN(income)": median,
}


def measured(aggregate, bound, releases, **options):
    """The RMSE, the median margin and the coverage, over the areas."""
    columns = {"area": {"keys": AREAS}, "income": {"bounds": [0, MOST_INCOME]}}
    policy = {"name": "t", "one_row_per_person": True, "weight": "weight", "ledger": ":memory:"}
    policy |= {"budget": {"epsilon": 1e6}, "read": {"warnings": False}}
    table = rt.open(policy | {"columns": columns | {"weight": {"bounds": [0, bound]}}}, data=ROWS)
    area, income, weight = (ROWS[name].to_numpy() for name in ("area", "income", "weight"))
    income, weight = np.minimum(income, MOST_INCOME), np.minimum(weight, bound)
    truth = [TRUTHS[aggregate](income[area == each], weight[area == each]) for each in AREAS]
    sql = f"SELECT {aggregate} FROM t GROUP BY area"
    found = [table.query(sql, epsilon=1, **options).to_arrow()[:6].columns for _ in range(releases)]
    value, low, high = np.array(found, float).transpose(1, 0, 2)
    held = np.mean((low <= truth) & (truth <= high))
    return np.sqrt(np.mean((value - truth) ** 2)), np.median(high - low) / 2, held


def main(releases=40):
    print(f"{'bound':>6} {'aggregate':15} {'RMSE':>6} {'margin':>7} {'coverage':>9}")
    for bound in 1000, 10_000:
        for aggregate in TRUTHS:
            error, margin, held = measured(aggregate, bound, releases)
            fixed = measured(aggregate, bound, releases, max_rows=1)
            ratios = f"{error / fixed[0]:6.2f} {margin / fixed[1]:7.2f}"
            print(f"{bound:6} {aggregate:15} {ratios} {held:9.1%}", flush=True)
    print("RMSE and margin are ratios to those with --max-rows 1.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
