"""Measure `peers.fit`: accuracy against one holder of all the rows, coverage, and real processes.

python benchmarks/peers_fit.py [accuracy] [coverage] [processes] [--acs acs_national2019.csv]
"""

import argparse
import logging
import resource
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from common import verdict
from scipy import special

from reticent import peers
from reticent.peers import _demo
from reticent.peers._setup import create_network
from reticent.peers._traffic import bytes_sent

BUDGET = {"epsilon": 1, "delta": 1e-6}
MEANS = {"linear": lambda margins: margins, "logistic": special.expit, "poisson": np.exp}
SIMULATED = np.random.default_rng(0)


def exact_fit(x, y, loss="logistic"):
    """Plain iteratively reweighted least squares."""
    weights = np.linalg.lstsq(x, np.log(y + 0.5) if loss == "poisson" else 0 * y)[0]
    for _ in range(25):
        means = MEANS[loss](x @ weights)
        slopes = {"linear": 1, "logistic": means * (1 - means), "poisson": means}[loss]
        weights += np.linalg.solve(x.T * slopes @ x, x.T @ (y - means))
    return weights


def dealt(count, *columns):
    return [tuple(column[site::count] for column in columns) for site in range(count)]


def rand_table():
    rows = pd.read_csv(files("reticent._demo") / "rand_hie.csv")
    plans = rows.share_paid.to_numpy()[:, None] == [25, 50, 95, 100]
    return rows, np.c_[np.ones(len(rows)), rows.age, rows.female, plans]


def acs_table(path):
    rows = pd.read_csv(path, na_values="N").dropna(subset=["PINCP", "EDU"])
    flags = rows[["SEX", "MSP", "RAC1P", "OWN_RENT", "DPHY"]] == 1
    return rows, np.c_[np.ones(len(rows)), rows.AGEP, rows.EDU, flags].astype(float)


def accuracy(name, x, y, runs, scalings=False):
    order = SIMULATED.permutation(len(y))
    x, y = x[order], y[order].astype(float)

    def excess(x, count, **options):
        def log_loss(weights):
            return -special.log_expit((2 * y - 1) * (x @ weights)).mean()

        given = {"loss": "logistic", "graph": "ring", "size": len(y) / count} | BUDGET | options
        losses = [log_loss(peers.fit(dealt(count, x, y), **given).weights) for _ in range(runs)]
        mean, error = np.mean(losses) - log_loss(exact_fit(x, y)), np.std(losses) / runs**0.5
        return mean, f"{mean:.6f} +- {error:.6f}"

    print(f"{name}: excess log-loss on all {len(y):,} rows, {runs} runs, columns in own units")
    alone, masked = excess(x, 1), excess(x, 100, colluding=10)
    ratio = masked[0] / alone[0]
    print(f"  one holder: {alone[1]}\n  100 sites on a ring, colluding=10: {masked[1]}")
    print(f"    ratio {ratio:.2f}, at most 1.5: {verdict(ratio <= 1.5)}")
    print(f"  100 sites on a ring, no colluding: {excess(x, 100)[1]}")
    if scalings:
        unit = x / x.max(axis=0)
        for how, scaled in ("[0, 1]", unit), ("[-1, 1]", 2 * unit - 1):
            print(f"  the same, columns in {how}: {excess(scaled / 8**0.5, 100)[1]}")


def simulated_study(loss, rows, skewed=False):
    age, level = SIMULATED.normal(50, 12, rows), SIMULATED.choice(3, rows, p=[0.5, 0.3, 0.2])
    x = np.c_[np.ones(rows), age, SIMULATED.random(rows) < 0.5, level == 1, level == 2]
    truth = np.array([-2, 0.03, 0.5, -0.4, 0.7])
    means = MEANS[loss](x @ truth)
    if loss == "logistic":
        y = SIMULATED.random(rows) < means
    elif loss == "poisson":
        y = SIMULATED.poisson(means * (SIMULATED.exponential(size=rows) if skewed else 1))
    else:
        draws = SIMULATED.normal(size=rows)
        y = means + (np.exp(draws) - np.exp(0.5) if skewed else draws)
    return x, y.astype(float), None, truth


def resampled(loss, x, y, ids, people):
    """Studies of people drawn from a real table, whose truth is the fit to all of it."""
    truth, rows = exact_fit(x, y, loss), pd.Series(np.arange(len(y))).groupby(ids).agg(list)

    def study():
        drawn = rows.iloc[SIMULATED.integers(len(rows), size=people)].reset_index(drop=True)
        drawn = drawn.explode()
        places = drawn.to_numpy(int)
        return x[places], y[places], drawn.index.to_numpy() if len(rows) < len(y) else None, truth

    return study


def coverage(name, loss, study, people, runs, **options):
    hits, given = [], {"loss": loss, "graph": "ring", "size": people / 5} | BUDGET | options
    for _ in range(runs):
        x, y, ids, truth = study()
        homes = (np.arange(len(y)) if ids is None else ids) % 5
        sites = [(x[homes == site], y[homes == site]) for site in range(5)]
        person = None if ids is None else [ids[homes == site] for site in range(5)]
        model = peers.fit(sites, person=person, **given)
        inside = (model.low <= truth) & (truth <= model.high)
        hits.append(np.where(np.isfinite(model.high - model.low), inside, np.nan))
    mean, worst = np.nanmean(hits), np.nanmean(hits, axis=0).min()
    print(
        f"  {name}: {mean:.1%} of finite intervals cover, worst term {worst:.1%}, "
        f"{np.isnan(hits).mean():.0%} open; at least 93%: {verdict(mean >= 0.93)}",
        flush=True,
    )


def coverages(acs, runs):
    print(f"95% intervals, 5 sites at (1, 1e-6), {runs} studies each")
    for loss, skewed in [(loss, False) for loss in MEANS] + [("linear", True), ("poisson", True)]:
        for people, colluding in (6_000, 1), (3_000, None):
            name = f"simulated {loss}{', skewed' * skewed}, {people:,}, colluding={colluding}"
            study = lambda: simulated_study(loss, people, skewed)  # noqa: B023, E731
            coverage(name, loss, study, people, runs, colluding=colluding)
    rows, x = rand_table()
    visits, ids = rows.doctor_visits.to_numpy(float), rows.person_id.to_numpy()
    real = [
        ("RAND, any visit", "logistic", x, 1.0 * (visits > 0), ids),
        ("RAND, visits", "poisson", x, visits, ids),
        ("RAND, spending up to 2,000", "linear", x, rows.spending.clip(0, 2000).to_numpy(), ids),
    ]
    if acs:
        rows, x = acs_table(acs)
        rich = (rows.PINCP > 50_000).to_numpy(float)
        real.append(("ACS, income above 50,000", "logistic", x, rich, np.arange(len(x))))
    for name, loss, *table in real:
        coverage(f"{name}, 6,000", loss, resampled(loss, *table, 6_000), 6_000, runs, colluding=1)


def processes(count=20):
    rows, names = rand_table()[0], [f"site{number}" for number in range(count)]
    sites = {
        name: {"address": f"127.0.0.1:{port}", "size": 300} | BUDGET
        for name, port in zip(names, _demo.free_ports(count), strict=True)
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        network = create_network(folder, _demo._PROBLEM, _demo._FEATURES, sites, "ring", (), 2)
        for at, name in enumerate(names):
            rows[pd.factorize(rows.person_id)[0] % count == at].to_csv(folder / f"{name}.csv")
        start = time.monotonic()
        results = [printed["result"] for printed in _demo.run_sites(folder, names)]
        seconds = time.monotonic() - start
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(
        f"{count} processes on a ring, colluding=2, 7 terms: {results.count(results[0])} agree, in "
        f"{seconds:.0f} s ({cpu:.0f} s of CPU); at most 60: {verdict(seconds <= 60)}\n"
        f"  a site sends at most {max(bytes_sent(network, at) for at in range(count)):,} bytes"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["accuracy", "coverage", "processes"])
    parser.add_argument("--acs", type=Path, help="NIST's excerpt of the 2019 ACS, as CSV")
    parser.add_argument("--runs", type=int, default=20, help="and ten times as many for coverage")
    arguments = parser.parse_args()
    logging.getLogger("reticent").setLevel(logging.ERROR)
    if "accuracy" in arguments.parts:
        if arguments.acs:
            rows, x = acs_table(arguments.acs)
            accuracy("ACS", x, (rows.PINCP > 50_000).to_numpy(), arguments.runs, scalings=True)
        rows, x = rand_table()
        accuracy("RAND", x, (rows.doctor_visits > 0).to_numpy(), arguments.runs)
    if "coverage" in arguments.parts:
        coverages(arguments.acs, 10 * arguments.runs)
    if "processes" in arguments.parts:
        processes()
