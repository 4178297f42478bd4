"""How well synthetic copies keep the means and upper quantiles of skewed columns of real tables.

Usage: python benchmarks/synth_amounts.py tuning|held-out [RUNS [EPSILON]]

The constants of the method were chosen on `tuning`, and never on `held_out`. Errors are parts of
the real figure, after clamping to the bounds. `pairs` is the mean total variation over all pairs
of columns, with amounts cut at their real deciles.
"""

import sys
from itertools import combinations

import numpy as np
import pandas as pd
from common import scratch
from real_tables import from_r

import reticent as rt

BUDGET = {"name": "t", "ledger": ":memory:", "budget": {"epsilon": 1e6, "delta": 0.1}}


def table(frame, keyed, person=None, max_rows=None, **bounds):
    """The rows, and their policy."""
    rows = frame[[*bounds]].astype(float)
    columns = {name: {"bounds": list(each)} for name, each in bounds.items()}
    for name in keyed.split():
        rows[name] = pd.factorize(frame[name], use_na_sentinel=False)[0]
        columns[name] = {"keys": [*range(rows[name].max() + 1)]}
    if person is None:
        return rows, {"columns": columns, "one_row_per_person": True}
    limits = {"limits": {"max_rows": max_rows}} if max_rows else {}
    return rows.assign(person=frame[person]), {"columns": columns, "person": "person"} | limits


def tuning():
    health, wages = from_r("sampleSelection/RandHIE"), from_r("stevedata/gss_wages")
    gems, crashes = from_r("ggplot2/diamonds"), from_r("DAAG/nassCDS")
    credit = from_r("modeldata/credit_data")
    rand = health, "site year female coins idp", "zper", 5
    return {
        "RAND": table(*rand, meddol=(0, 2000), mdvis=(0, 15), xage=(0, 65)),
        "RAND, loose bounds": table(*rand, meddol=(0, 1e5), mdvis=(0, 365), inpdol=(0, 1e5)),
        "GSS wages": table(wages, "gender educcat wrkstat", realrinc=(0, 1e6), age=(0, 120)),
        "Diamonds": table(gems, "cut color clarity", price=(0, 1e5), carat=(0, 10)),
        "Car crashes": table(crashes, "dvcat dead airbag seatbelt sex", weight=(0, 1e5)),
        "Credit": table(credit, "Status Home Job", Assets=(0, 1e6), Income=(0, 1e3), Debt=(0, 1e5)),
    }


def held_out():
    wages, health = from_r("AER/CPS1988"), from_r("COUNT/rwm5yr")
    savings, loans = from_r("wooldridge/k401ksubs"), from_r("openintro/loans_full_schema")
    food, elderly = from_r("Ecdat/BudgetFood"), from_r("AER/NMES1988")
    gifts, flights = from_r("wooldridge/charity"), from_r("nycflights13/flights")[::20]
    return {
        "CPS 1988": table(wages, "ethnicity smsa region parttime education", wage=(0, 20_000)),
        "German health": table(
            health, "year edlevel outwork female", "id", 5, docvis=(0, 365), hhninc=(0, 50)
        ),
        "401(k) savers": table(savings, "e401k marr pira", nettfa=(-1000, 2000), inc=(0, 500)),
        "Lending Club": table(
            loans,
            "homeownership verified_income grade term",
            annual_income=(0, 1e7),
            total_credit_utilized=(0, 1e6),
        ),
        "Spanish households": table(food, "town sex size", totexp=(0, 1e8), age=(0, 120)),
        "Medicare": table(elderly, "health region gender", visits=(0, 100), ovisits=(0, 365)),
        "Charity": table(gifts, "respond resplast", gift=(0, 500), avggift=(0, 10_000)),
        "Flights": table(flights, "origin month carrier", dep_delay=(-60, 1440)),
    }


def pairs(real, copy):
    both = pd.concat([real[[*copy]], copy])
    for name in (name for name in both if real[name].nunique() > 40):
        edges = real[name].quantile(np.arange(1, 10) / 10).unique()
        both[name] = np.where(both[name].isna(), -1, np.searchsorted(edges, both[name]))
    both = both.apply(lambda column: pd.factorize(column, use_na_sentinel=False)[0])
    shares = pd.Series([1 / len(real)] * len(real) + [-1 / len(copy)] * len(copy)).to_numpy()
    cells = (both[a] * (both[b].max() + 1) + both[b] for a, b in combinations(both, 2))
    return np.mean([np.abs(np.bincount(each, shares)).sum() / 2 for each in cells])


def figures(values):
    return np.array([values.mean(), *values.quantile([0.95, 0.99])])


def main(half, runs=10, epsilon=1):
    print("table, column, real mean, its bias, its RMSE, RMSE at 95%, at 99%, pairs")
    found = []
    for title, (real, policy) in {"tuning": tuning, "held-out": held_out}[half]().items():
        bounds = {name: c["bounds"] for name, c in policy["columns"].items() if "bounds" in c}
        real = real.assign(**{name: real[name].clip(*each) for name, each in bounds.items()})
        with scratch():
            opened = rt.open(BUDGET | policy, data=real)
            made = (opened.synthesize(epsilon=epsilon, delta=1e-6) for _ in range(int(runs)))
            copies = [each.to_pandas() for each in made]
        apart = np.mean([pairs(real, copy) for copy in copies])
        for name in bounds:
            true = figures(real[name])
            errors = np.array([figures(copy[name]) / true - 1 for copy in copies])
            found.append([errors[:, 0].mean(), *np.sqrt((errors**2).mean(axis=0)), apart])
            print(f"{title}, {name}, {true[0]:.4g}, {percentages(found[-1])}", flush=True)
    for summary in np.median, np.mean, np.max:
        print(f"{summary.__name__} size, , , {percentages(summary(np.abs(found), axis=0))}")


def percentages(parts):
    return ", ".join(f"{each:.2%}" for each in parts)


if __name__ == "__main__":
    main(*sys.argv[1:])
