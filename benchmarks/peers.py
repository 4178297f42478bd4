"""Measure `peers.minimize`: scaling, and the meeting-point errors.

python benchmarks/peers.py [--plots docs/img]
"""

import argparse
import math
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import best_seconds, verdict
from matplotlib.figure import Figure

from reticent import peers

SQUARE = {"graph": "ring", "bounds": [(-1, 1)] * 2, "gradient_bound": math.sqrt(32)}
SCHEDULE = {"step": 0.1, "step_decay": 0.5, "noise_decay": 0.7}
SIMULATED = np.random.default_rng(0)


def scaling():
    print("CPU seconds for 100 rounds of a meeting point")
    for graph in "ring", "changing":
        seconds = []
        for agents in 1_000, 10_000:
            costs = peers.meeting_point(SIMULATED.uniform(-1, 1, (agents, 2)))
            given = SQUARE | SCHEDULE | {"graph": graph, "epsilon": 10, "rounds": 100}
            run = partial(peers.minimize, costs, **given)
            seconds.append(best_seconds(run, clock=time.process_time))
        few, many = seconds
        print(
            f"  {graph}: 1,000 agents {few:.2f}, 10,000 agents {many:.2f}; "
            f"ratio {many / few:.1f}, at most 15: {verdict(many <= 15 * few)}"
        )


def addresses():
    """Ten simulated addresses whose mean is at a squared distance of 0.27 from the start."""
    scatter = np.random.default_rng(1).uniform(-0.5, 0.5, (10, 2))
    return scatter - scatter.mean(axis=0) + math.sqrt(0.27 / 2)


def meeting(runs):
    points = addresses()
    costs, best = peers.meeting_point(points), points.mean(axis=0)
    print(f"Ten agents on a ring, tuned: squared error over {runs} runs (not moving: 0.27)")
    for epsilon in 1, 10, 100:
        forecast = peers.plan(10, epsilon=epsilon, optimum=best, **SQUARE)
        given = SQUARE | {name: getattr(forecast, name) for name in [*SCHEDULE, "rounds"]}
        errors = [
            peers.minimize(costs, epsilon=epsilon, **given).errors(best)[-1] for _ in range(runs)
        ]
        print(
            f"  epsilon {epsilon}: {np.mean(errors):.3f} +- {np.std(errors) / runs**0.5:.3f}, "
            f"predicted {forecast.error:.3f}"
        )


def plots(folder, runs):
    points = addresses()
    costs, best = peers.meeting_point(points), points.mean(axis=0)
    result = peers.minimize(costs, **SQUARE | {"graph": "changing"}, epsilon=100)
    result.plot(folder / "peers-rounds.png", best)

    def mean_estimate(epsilon):
        given = SQUARE | SCHEDULE | {"epsilon": epsilon, "rounds": 30}
        return peers.minimize(costs, **given).estimates.mean(axis=0)

    epsilons, noiseless = np.geomspace(10, 1e4, 7), mean_estimate(1e15)
    means = np.array([[mean_estimate(epsilon) for _ in range(runs)] for epsilon in epsilons])
    noise, whole = (((means - to) ** 2).sum(axis=2).mean(axis=1) for to in (noiseless, best))
    slope = np.polyfit(np.log(epsilons), np.log(noise), 1)[0]
    print(f"The noise part of the error goes as epsilon^{slope:.2f} ({runs} runs a point)")
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.loglog(epsilons, whole, "s-", label="Whole error")
    axes.loglog(epsilons, noise, "o", label="Noise part")
    guide = np.exp(np.mean(np.log(noise * epsilons**2))) / epsilons**2
    axes.loglog(epsilons, guide, "k--", linewidth=1, label=r"$1/\epsilon^2$")
    axes.set(xlabel="Epsilon", ylabel="Squared error of the agents' mean")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(folder / "peers-noise.png", dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plots", type=Path, help="the folder to redraw the docs' plots in")
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    scaling()
    meeting(arguments.runs)
    if arguments.plots:
        plots(arguments.plots, arguments.runs)
