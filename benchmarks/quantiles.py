"""A median's error, and its interval's width and coverage, on real columns with one row a person.

Each group's histogram goes through the release's own pick many times, at the release's rate. The
baseline is the exponential mechanism with no interval, whose error is worked out exactly.

Targets: 93% of intervals hold the truth, and their mean width is at most 12 times the RMSE.
Usage: python benchmarks/quantiles.py [TRIALS]
"""

import sys
from fractions import Fraction

import numpy as np
from real_tables import from_r

from reticent._accounting import Cost
from reticent._tables.engines.histogram import Histogram
from reticent._tables.measure.quantiles import Target, pick_quantiles
from reticent._tables.plan.measures import Grid
from reticent._tables.plan.noises import Gaussian, Laplace

ROW, DELTA, EPSILONS = 2**20, Fraction(1, 10**6), ("0.1", "0.3", "1")


def columns():
    """None of these was used to choose the constants. Each is its groups, and a high bound."""
    wages, homes = from_r("AER/CPS1988"), from_r("modeldata/ames")

    def by(*keys):
        return [each.to_numpy() for _, each in wages.groupby(list(keys), observed=True).wage]

    return {
        "Wages": ([wages.wage.to_numpy()], 20_000),
        "Wages by region": (by("region"), 20_000),
        "Wages by region and city": (by("region", "smsa"), 20_000),
        "Wages by years of school": (by("education"), 20_000),
        "House prices": ([homes.Sale_Price.to_numpy()], 1_000_000),
    }


def plain_error(ticks, counts, grid, truth, rate):
    """The mean squared error of a tick picked with odds exp(-rate x its distance in rank)."""
    masses = np.bincount(ticks, counts, grid.ticks)
    above = np.cumsum(masses) - masses.sum() / 2
    odds = np.exp(-rate * np.maximum(np.maximum(-above, above - masses), 0))
    return np.average((np.arange(grid.ticks) / grid.fineness - truth) ** 2, weights=odds)


def trials_of(values, grid, rate, trials):
    """The baseline's mean squared error, then ours, the mean width and the coverage."""
    ticks, counts = np.unique(np.floor(values * grid.fineness + 0.5), return_counts=True)
    ticks, truth = ticks.astype(np.int64), np.median(values)
    groups = np.repeat(np.arange(trials), ticks.size)
    rows = Histogram(groups, np.tile(ticks, trials), np.tile(counts * ROW, trials))
    spare = np.zeros(trials, np.int64)
    picked = pick_quantiles(rows, grid.ticks, Target(Fraction(1, 2)), rate / ROW, spare)
    value, low, high = (picked + np.array([[0], [-0.5], [0.5]])) / grid.fineness
    return (
        plain_error(ticks, counts, grid, truth, float(rate)),
        np.mean((value - truth) ** 2),
        np.mean(high - low),
        np.mean((low <= truth) & (truth <= high)),
    )


def main(trials=1000):
    print("| Median of | Noise | Epsilon | Baseline | RMSE | Width | Width / RMSE | Coverage |")
    print("|---" * 8 + "|")
    for name, (groups, high) in columns().items():
        grid = Grid.decimal(0, high, whole=False)
        share = Fraction(24, 25) if len(groups) > 1 else Fraction(1)  # the rest counts the rows
        for noise in Laplace(), Gaussian():
            for epsilon in EPSILONS:
                rate = noise.rate(1, noise.level(Cost(Fraction(epsilon), DELTA)), share)
                found = np.array([trials_of(each, grid, rate, trials) for each in groups])
                plain, squared, width, _ = found.mean(axis=0)
                ratio = f"{width / squared**0.5:.1f}" if squared * grid.fineness**2 > 1 else "-"
                figures = " | ".join(f"{x:z,.2f}" for x in (plain**0.5, squared**0.5, width))
                print(
                    f"| {name} | {noise.name.title()} | {epsilon} | {figures} | {ratio} "
                    f"| {found[:, 3].min():.1%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
