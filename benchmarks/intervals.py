"""Whether intervals hold the true count on real tables, with no limits given, and at what price.

    python benchmarks/intervals.py [tuning | held-out | untouched] [RELEASES] [gaussian]

The baseline is the fixed limit with the least error in hindsight, given the whole budget.
Targets: 93% of intervals hold the truth, and 90% in the largest tenth of groups; the median
release's error is at most 1.5 times the baseline's, and the median width at most 8 times; an end
is open only where people x epsilon is under 300. The last column is for a declared limit that cuts
off a third of the rows.
"""

import logging
import math
import sys
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import real_tables
from common import verdict

import reticent
from reticent._accounting import exact, gaussian_mu
from reticent._tables.engines.duckdb.runs import read
from reticent._tables.engines.inputs import wanted_columns
from reticent._tables.release.queries import Queries

EPSILONS, DELTA = (0.1, 0.3, 1), 1e-6
COUNT = "SELECT key, COUNT(*) AS n"
SQL = f"{COUNT}, SUM(value) AS s, AVG(value) AS a, VAR_POP(value) AS v"


def best_fixed_error(frame, epsilon, gaussian):
    cells = frame.groupby(["person", "key"]).size().rename("rows").reset_index()
    power = 2 if gaussian else 1
    norms = (cells.rows**power).groupby(cells.person).transform("sum").to_numpy() ** (1 / power)
    limits = 2 ** np.arange(0, 15, 1 / 16)
    deviation = math.sqrt(2) / epsilon
    if gaussian:
        deviation = 1 / float(gaussian_mu(exact(epsilon, ""), exact(DELTA, "")))

    def error(limit):
        bias = np.bincount(cells.key, cells.rows * np.maximum(1 - limit / norms, 0))
        return math.sqrt(np.mean(bias**2) + (limit * deviation) ** 2)

    return min(map(error, limits if gaussian else np.unique(limits.round())))


def limit_for_a_third(frame):
    """The `max_rows` that comes nearest to cutting off a third of the rows."""
    rows = frame.person.value_counts().to_numpy()
    kept = [np.minimum(rows, limit).sum() / rows.sum() for limit in range(1, rows.max() + 1)]
    return 1 + int(np.argmin(np.abs(np.array(kept) - 2 / 3)))


class RememberedRun:
    """Asks the engine for each exact answer only once, which is most of a release's time."""

    def __init__(self, table, run):
        self.table, self.run, self.plan, self.above, self.found = table, run, run.plan, {}, {}

    def people_above(self, at, bounds):
        if at not in self.above:
            self.above[at] = self.run.people_above(at, bounds)
        return self.above[at]

    def totals(self, plan):
        if plan.bounds not in self.found:
            sources = {name: self.table._runner.source(name) for name in wanted_columns([plan])}
            with read([self.plan], sources) as start:
                (run,) = start(None, "")
                self.found[plan.bounds] = run.totals(plan)
        return self.found[plan.bounds]


def releases(frame, bounds, sql, count, **options):
    """Each column of the result, with a row for each release. Each draws its own noise."""
    keys = range(frame.key.nunique())
    policy = {
        "name": "t",
        "person": "person",
        "ledger": ":memory:",
        "budget": {"epsilon": 1e6, "delta": 0.01},
        "columns": {"key": {"keys": keys}, "value": {"bounds": bounds}},
    }
    table = reticent.open(policy, data=pa.Table.from_pandas(frame))
    found, answer = [], Queries.answer

    def answer_often(queries, runs, accounts):
        run = RememberedRun(table, *runs)
        answers = [answer(queries, [run], accounts) for _ in range(count)]
        found.extend(tables[0][: len(keys)] for tables, _ in answers)
        return answers[0]

    with patch.object(Queries, "answer", answer_often):
        table.query(f"{sql} FROM t GROUP BY key", **options)
    return {name: np.array([each[name] for each in found], float) for name in found[0].column_names}


def holds(found, name, truth):
    return (found[f"{name}_low"] <= truth + 1e-9) & (truth - 1e-9 <= found[f"{name}_high"])


def measure(frame, bounds, epsilon, count, gaussian):
    options = {"epsilon": epsilon} | ({"delta": DELTA, "noise": "gaussian"} if gaussian else {})
    values = frame.groupby("key").value
    truth, best = values.size().to_numpy(), best_fixed_error(frame, epsilon, gaussian)
    largest = np.argsort(-truth)[: math.ceil(truth.size / 10)]
    found = releases(frame, bounds, COUNT, count, **options)
    held, widths = holds(found, "n", truth), found["n_high"] - found["n_low"]
    closed = np.isfinite(widths).all(axis=1)
    error = np.median(np.sqrt(np.mean((found["n"] - truth) ** 2, axis=1))) / best
    width = np.median(widths[closed]) / best if closed.mean() >= 0.5 else math.nan
    met = held.mean() >= 0.93 and held[:, largest].mean() >= 0.9 and error <= 1.5 and not width > 8
    met &= closed.all() or frame.person.nunique() * epsilon < 300

    found = releases(frame, bounds, SQL, count // 4, **options)
    truths = {"s": values.sum(), "a": values.mean(), "v": values.var(ddof=0)}
    others = " / ".join(f"{holds(found, n, t.to_numpy()).mean():.0%}" for n, t in truths.items())
    found = releases(frame, bounds, COUNT, count, max_rows=limit_for_a_third(frame), **options)
    return (
        f"{held.mean():.1%} | {held[:, largest].mean():.1%} | {error:.2f} | "
        f"{'' if math.isnan(width) else f'{width:.1f}'} | {1 - closed.mean():.1%} | {others} | "
        f"{verdict(met)} | {holds(found, 'n', truth).mean():.0%}"
    )


def main(which="held-out", count=400, noise="laplace"):
    logging.disable()
    tables = getattr(real_tables, which.replace("-", "_"))()
    print(
        "| Table | People | Groups | Epsilon | Hold the truth | In the largest tenth | Error "
        "| Width | Open | Sums / means / variances | Targets | Declared |\n" + "|---" * 12 + "|"
    )
    for name, (frame, bounds) in tables.items():
        for epsilon in EPSILONS:
            figures = measure(frame, bounds, epsilon, int(count), noise == "gaussian")
            sizes = f"{frame.person.nunique():,} | {frame.key.nunique():,}"
            print(f"| {name} | {sizes} | {epsilon} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
