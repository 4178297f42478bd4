"""Redraw the results of Cyffers and Ziani (arXiv 2605.13503) from `reticent.personal`.

Writes the plots of docs/privacy/paper.md, and prints its table.
"""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from reticent import personal

IMAGES = Path(__file__).parents[1] / "docs/img"
TRIALS = 2000


def simulated_ratio(budgets, people):
    """The measured ratio and its 95% margin, on the worst-case data: a fair coin a person."""
    everyone, rng = np.repeat(budgets, people), np.random.default_rng()

    def squared_error(method):
        values = rng.integers(0, 2, everyone.size)
        return (personal.mean(values, everyone, bounds=(0, 1), method=method).value - 0.5) ** 2

    errors = np.array([[squared_error(m) for _ in range(TRIALS)] for m in ("threshold", "affine")])
    means = errors.mean(axis=1)
    ratio = means[0] / means[1]
    return ratio, 1.96 * ratio * math.hypot(*errors.std(axis=1) / means) / math.sqrt(TRIALS)


def draw(name, label, profile, curve, simulated, limits, scale="log"):
    """`profile` maps a point on the horizontal axis to (budgets, people)."""
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    ratios = np.array([personal.compare(*profile(x)).ratio for x in curve])
    axes.plot(curve, ratios, label="formula")
    measured, margins = np.array([simulated_ratio(*profile(x)) for x in simulated]).T
    axes.errorbar(simulated, measured, margins, fmt="o", capsize=3, label="simulated, 95% interval")
    for (text, limit), style in zip(limits.items(), ("--", ":"), strict=False):
        axes.plot(curve, [limit(x) for x in curve], style, color="grey", label=text)
    axes.set(xscale=scale, xlabel=label, ylabel="threshold MSE / affine MSE")
    axes.legend()
    figure.savefig(IMAGES / f"paper-{name}.png", dpi=100)

    peak = int(ratios.argmax())
    for x, ratio, margin in zip(simulated, measured, margins, strict=True):
        formula = personal.compare(*profile(x)).ratio
        print(f"| {name} | {x:g} | {formula:.3f} | {ratio:.2f} +/- {margin:.2f} |")
    near = np.asarray(curve)[ratios > 0.75 * ratios[peak]]
    band = f"over 3/4 of it from {near[0]:g} to {near[-1]:g}"
    print(f"{name}: peak {ratios[peak]:.4f} at {curve[peak]:g}; {band}")


def main():
    IMAGES.mkdir(exist_ok=True)
    print("| Plot | At | Formula | Simulated |\n|---|---|---|---|")
    draw(
        "public",
        "people with public data, beside 10,000 at epsilon 0.001",
        lambda public: ([0.001, math.inf], [10_000, public]),
        np.unique(np.geomspace(1, 10_000, 300).astype(int)),
        [1, 4, 12, 40, 200, 5000],
        {"proven limit, 2": lambda _: 2},
    )
    draw(
        "two-levels",
        "epsilon of 100 people, beside 10,000 at epsilon 0.0001",
        lambda epsilon: ([0.0001, epsilon], [10_000, 100]),
        np.geomspace(0.0001, 1, 401),
        [0.0003, 0.003, 0.01, 0.02, 0.2],
        {"proven limit, 4": lambda _: 4, "the limit with public data, 2": lambda _: 2},
    )
    draw(
        "many-levels",
        "m levels: 2^i people at epsilon 2^-i, for i < m",
        lambda m: (2.0 ** -np.arange(m), 2 ** np.arange(m)),
        np.arange(1, 17),
        [2, 4, 8, 12, 16],
        {"proven limit, m^2": lambda m: m**2},
        scale="linear",
    )


if __name__ == "__main__":
    main()
