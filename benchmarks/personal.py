"""Personal budgets at scale.

Targets: `compare` on 10 million distinct budgets within 10 times NumPy's sort of them, and a query
on a million people under individual accounting within 2 times the same under tiers.
"""

import logging
from pathlib import Path

import numpy as np
from common import best_seconds, scratch, verdict
from visits import SQL, policy, visits_file

import reticent as rt


def row(work, seconds, baseline, baseline_seconds, target):
    ratio = seconds / baseline_seconds
    print(
        f"| {work} | {seconds:.2f} | {baseline} | {baseline_seconds:.2f} | {ratio:.2f} "
        f"| {target}: {verdict(ratio <= target)} |"
    )


def main():
    logging.disable()
    print("| Work | Seconds | Baseline | Seconds | Ratio | Target |\n|---|---|---|---|---|---|")
    budgets = np.random.default_rng(0).lognormal(-5, 2, 10_000_000)
    compare = best_seconds(lambda: rt.personal.compare(budgets), 5)
    row("`compare`", compare, "`numpy.sort`", best_seconds(lambda: np.sort(budgets), 5), 10)

    tiers = {"strict": {"epsilon": 10}, "standard": {"epsilon": 40}}
    times = {"tiers": [], "individual": []}
    for accounting, found in times.items():
        budget = {"column": "consent", "tiers": tiers, "accounting": accounting}
        with scratch() as folder:  # one each, as a second ledger for the same people is refused
            table = rt.open(policy(visits_file(10_000_000), Path(folder) / "ledger", **budget))
            for _ in range(4):
                found.append(best_seconds(lambda table=table: table.query(SQL, epsilon=1), 1))
    # The first round is left out: it checks the source, and has no balances to read.
    row("Individual accounting", min(times["individual"][1:]), "Tiers", min(times["tiers"][1:]), 2)


if __name__ == "__main__":
    main()
