"""What planning a file of queries as a whole gains, on two monthly dashboards of ten queries.

Each is released many times as a whole, and with every query measured apart at a tenth of the same
budget. The true answers are plain DuckDB's. Usage: dashboard.py [TRIALS [WORD ...]], where each
word must be in the name of a setting.
"""

import datetime
import itertools
import sys
from contextlib import ExitStack
from unittest.mock import patch

import duckdb
import numpy as np
import pandas as pd
from common import scratch
from real_tables import member

import reticent as rt
from reticent._tables.engines.duckdb.runs import read
from reticent._tables.engines.inputs import wanted_columns
from reticent._tables.measure import steps
from reticent._tables.plan.request import read_request
from reticent._tables.release import sharing
from reticent._tables.release.queries import Queries
from reticent._tables.release.questions import read_questions

NOISES = {"Laplace": {"noise": "laplace"}, "Gaussian": {"noise": "gaussian", "delta": 1e-6}}


def shop(people):
    """Simulated: a month's orders, of which a customer has 2.5 on average."""
    random = np.random.default_rng(7)
    customer = np.repeat(np.arange(people), np.minimum(random.geometric(0.4, people), 30))
    size, channels = len(customer), np.array(["web", "ios", "android", None])
    countries = random.choice(["US", "DE", "FR", "GB"], people, p=[0.5, 0.2, 0.15, 0.15])
    orders = {
        "customer": customer,
        "day": np.datetime64("2024-11-01") + random.integers(0, 30, size),
        "country": countries[customer],
        "channel": random.choice(channels, size, p=[0.45, 0.25, 0.2, 0.1]),
        "status": random.choice(["paid", "refunded", "cancelled"], size, p=[0.85, 0.1, 0.05]),
        "amount": np.minimum(random.lognormal(3.6, 0.7, size), 500).round(2),
    }
    columns = {
        "day": {"type": "date", "bounds": ["2024-11-01", "2024-11-30"]},
        "country": {"keys": ["US", "DE", "FR", "GB"]},
        "channel": {"keys": ["web", "ios", "android"]},
        "status": {"keys": ["paid", "refunded", "cancelled"]},
        "amount": {"bounds": [0, 500]},
    }
    paid = "status = 'paid'"
    queries = {
        "headline": select("", "COUNT(*), SUM(amount), AVG(amount)", paid),
        "customers": select("", "COUNT(DISTINCT customer)"),
        "orders": select("", "COUNT(*)"),
        "orders by status": select("status", "COUNT(*)"),
        "revenue by country": select("country", "SUM(amount)", paid),
        "sales by channel": select("channel", "COUNT(*), SUM(amount)", paid),
        "revenue by day": select("day", "SUM(amount)", paid),
        "orders by day": select("day", "COUNT(*)"),
        "average by country": select("country", "AVG(amount)", paid),
        "median order": select("", "MEDIAN(amount)", paid),
    }
    return with_dates(pd.DataFrame(orders)), columns, queries, 10


def cdnow():
    """Real: an online music shop's orders, with March 1997 as the month."""
    raw = pd.read_csv(member("Lifetimes", "lifetimes/datasets/CDNOW_master.txt"), sep=r"\s+")
    raw = raw[raw.date < 19970401]
    day = pd.to_datetime(raw.date.astype(str))
    orders = {
        "customer": raw.customer_id,
        "day": day,
        "month": day.dt.month,
        "weekend": day.dt.day_of_week >= 5,
        "basket": np.minimum(raw.number_of_cds, 4),
        "discs": np.minimum(raw.number_of_cds, 15),
        "amount": np.minimum(raw.dollar_value, 200),
    }
    columns = {
        "day": {"type": "date", "bounds": ["1997-01-01", "1997-03-31"]},
        "month": {"keys": [1, 2, 3]},
        "weekend": {"type": "boolean"},
        "basket": {"keys": [1, 2, 3, 4]},
        "discs": {"bounds": [0, 15]},
        "amount": {"bounds": [0, 200]},
    }
    march = f"day >= DATE '{datetime.date(1997, 3, 1)}'"
    queries = {
        "revenue": select("", "SUM(amount)", march),
        "orders": select("", "COUNT(*)", march),
        "customers": select("", "COUNT(DISTINCT customer)", march),
        "average order": select("", "AVG(amount)", march),
        "median order": select("", "MEDIAN(amount)", march),
        "discs sold": select("", "SUM(discs)", march),
        "revenue by day": select("day", "SUM(amount)", march),
        "orders by basket": select("basket", "COUNT(*)", march),
        "weekend sales": select("weekend", "COUNT(*), SUM(amount), AVG(amount)", march),
        "revenue by month": select("month", "SUM(amount)"),
    }
    return with_dates(pd.DataFrame(orders)), columns, queries, 5


def with_dates(orders):
    return orders.assign(day=orders.day.dt.date)


def select(key, aggregates, where="TRUE"):
    values = ", ".join(f"{each} AS v{at}" for at, each in enumerate(aggregates.split(", ")))
    if not key:
        return f"SELECT {values} FROM orders WHERE {where}"
    return f"SELECT {key} AS k, {values} FROM orders WHERE {where} GROUP BY {key}"


def measured_apart():
    stack = ExitStack()
    stack.enter_context(patch.object(sharing, "_families", lambda plans: []))
    stack.enter_context(patch.object(steps, "limit_pools", lambda plans: []))
    return stack


class RememberedRun:
    """The engine's exact answers, each asked for once, so that a trial costs only its draws."""

    def __init__(self, table, plan):
        self.plan, self.known = plan, {}
        self.sources = {name: table._runner.source(name) for name in wanted_columns([plan])}

    def asked(self, key, ask):
        if key not in self.known:
            with read([self.plan], self.sources) as start:
                self.known[key] = ask(start(None, "")[0])
        return self.known[key]

    def people_above(self, at, bounds):
        return self.asked((at, *bounds), lambda run: run.people_above(at, bounds))

    def totals(self, plan):
        def ask(run):
            picking = [at for at, measure in enumerate(plan.measures) if measure.candidates]
            return run.totals(plan), {at: run.histogram(at) for at in picking}

        totals, self.histograms = self.asked(("totals", *plan.bounds), ask)
        return totals

    def histogram(self, at):
        return self.histograms[at]


def errors(table, sql, truths, trials, options):
    """For each query and column: the error, and the interval's two ends less the true answer."""
    queries = Queries(read_questions(sql), read_request(options)[0], table._runner.published)
    accounts, found = table._ledger.accounts(), {}
    runs = [RememberedRun(table, plan) for plan in queries.planner(table._policy, accounts)]
    for _ in range(trials):
        for name, answer in zip(sql, queries.answer(runs, accounts)[0], strict=True):
            rows = {str(row.get("k")): row for row in answer.to_pylist()}
            for key, truth in truths[name].items():
                for column in sorted(truth.keys() - {"k"}):
                    ends = np.array([rows[key][column + end] for end in ("", "_low", "_high")])
                    found.setdefault((name, column), []).append(ends - float(truth[column]))
    return {column: np.array(each).T for column, each in found.items()}


def compare(dashboard, declared, options, trials):
    orders, columns, queries, max_rows = dashboard
    policy = {
        "name": "orders",
        "person": "customer",
        "ledger": ":memory:",
        "budget": {"epsilon": 1e9, "delta": 0.5},
        "limits": {"max_rows": max_rows} if declared else {},
        "columns": columns,
    }
    truths = {}
    for name, sql in queries.items():
        rows = duckdb.from_df(orders).query("orders", sql).to_arrow_table().to_pylist()
        # The group of NULL shows only when it is clearly there.
        truths[name] = {str(row.get("k")): row for row in rows if row.get("k", "") is not None}
    table = rt.open(policy, data=orders)
    together = errors(table, queries, truths, trials, options)
    with measured_apart():
        apart = errors(table, queries, truths, trials, options)
    print(
        f"{'':26}{'RMSE apart':>11}{'whole':>11}{'ratio':>7}{'of medians':>11}   covered     open"
    )
    ratios = []
    for (name, column), after in together.items():
        both = apart[name, column], after
        rmse = [np.sqrt(np.mean(each[0] ** 2)) for each in both]
        medians = [np.median(np.abs(each[0])) for each in both]
        ratios.append([rmse[1] / rmse[0], medians[1] / medians[0]])
        print(f"{name:22}{column:4}{rmse[0]:11.4g}{rmse[1]:11.4g}", end="")
        print(figures(ratios[-1], [both[0]], [both[1]]))
    means = np.exp(np.mean(np.log(ratios), axis=0))
    print(f"{'geometric mean':48}{figures(means, apart.values(), together.values())}\n", flush=True)


def figures(ratios, *sides):
    """With the part of each side's intervals that hold the true answer, and that are open."""
    covered = [np.mean([np.mean((e[1] <= 0) & (e[2] >= 0)) for e in side]) for side in sides]
    opened = [np.mean([np.mean(np.isinf(e[2] - e[1])) for e in side]) for side in sides]
    return f"{ratios[0]:7.2f}{ratios[1]:11.2f}" + "".join(f"{e:5.0%}" for e in covered + opened)


def main(trials=200, *words):
    dashboards = {"shop": lambda: shop(20_000), "small": lambda: shop(1_500), "CDNOW": cdnow}
    for name, declared, noise in itertools.product(dashboards, (True, False), NOISES):
        setting = f"{name}, limit {'declared' if declared else 'chosen'}, {noise} noise"
        if all(word in setting for word in words):
            print(setting, flush=True)
            compare(dashboards[name](), declared, {"epsilon": 1} | NOISES[noise], int(trials))


if __name__ == "__main__":
    with scratch():
        main(*sys.argv[1:])
