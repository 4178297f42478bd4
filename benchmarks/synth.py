"""Synthetic tables beside AIM: distance from the real rows, a classifier's score, time and memory.

Usage: python benchmarks/synth.py accuracy national2019.csv [RUNS [RIVAL_RUNS]]
       python benchmarks/synth.py fit national2019.csv
       python benchmarks/synth.py scale [ROWS]

The file is NIST's excerpt of the American Community Survey, from usnistgov/SDNist. AIM takes about
a minute a run, so its copies are kept in benchmarks/.work/synth: delete that to make them anew.
"""

import json
import os
import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from common import WORK, rival_python, run_json, scratch, verdict
from synth_tables import acs, held_out, simulated, split

RIVAL, KEPT, DELTA = Path(__file__).with_name("synth_rival.py"), WORK / "synth", "1e-6"
BUDGET = 'one_row_per_person = true\nledger = ":memory:"\nbudget = { epsilon = 10, delta = 1e-5 }\n'


def counts(rows, sizes):
    return np.bincount(np.ravel_multi_index(rows, sizes), minlength=np.prod(sizes))


def distance(real, copy, ways):
    """The mean total variation over all marginals of so many columns. A NULL is always wrong."""
    sizes = real.max().to_numpy() + 2
    both = real.to_numpy().T, copy[list(real)].fillna(real.max() + 1).to_numpy(int).T
    gaps = []
    for some in map(list, combinations(range(len(sizes)), ways)):
        first, second = (counts(rows[some], sizes[some]) / rows.shape[1] for rows in both)
        gaps.append(np.abs(first - second).sum() / 2)
    return np.mean(gaps)


def command(policy, epsilon, output):
    """`reticent synth` in a process of its own, with its start and its output file."""
    words = "-m", "reticent", "synth", policy, "--epsilon", epsilon, "--delta", DELTA, "--output"
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, words), output], stderr=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    child.returncode = status
    assert not status
    wall, seconds = time.perf_counter() - start, used.ru_utime + used.ru_stime
    return {"seconds": seconds, "wall": wall, "mb": used.ru_maxrss / 1024}


def written(folder, real):
    real.to_csv(folder / "real.csv", index=False)
    keys = "".join(f"columns.{name}.keys = {[*range(real[name].max() + 1)]}\n" for name in real)
    (folder / "t.toml").write_text(f'source = "real.csv"\n{BUDGET}{keys}')
    return folder / "t.toml"


def rival_copy(python, source, name, epsilon, run):
    copy, cost = (KEPT / f"aim-{name}-{epsilon}-{run}.{kind}" for kind in ("csv", "json"))
    if not cost.exists():
        cost.write_text(json.dumps(run_json(python, RIVAL, "aim", source, epsilon, DELTA, copy)))
    return copy, json.loads(cost.read_text())


def accuracy(path, runs=5, rival_runs=5):
    python = rival_python("dpmm", "dpmm==0.1.9")
    KEPT.mkdir(exist_ok=True)
    tables = {"ACS": ("acs", acs(path), None)}
    tables |= {title: (target, *split(frame)) for title, (frame, target) in held_out().items()}
    print("table, epsilon, method, runs, 2-way, 3-way, AUC, CPU seconds, MB")
    for title, (name, real, test) in tables.items():
        with scratch() as folder:
            folder = Path(folder)
            policy, source = written(folder, real), folder / "real.csv"

            def area(files, name=name, test=test, folder=folder):
                if test is None:
                    return ""
                test.to_csv(folder / "test.csv", index=False)
                found = run_json(python, RIVAL, "classify", folder / "test.csv", name, *files)
                return f"{np.mean(found):.3f}"

            print(f"{title}, , real rows, , , , {area([source])}, , ")
            for epsilon in "0.3", "1", "3":
                files = [folder / f"{run}.csv" for run in range(int(runs))]
                ours = [(file, command(policy, epsilon, file)) for file in files]
                aim = [rival_copy(python, source, name, epsilon, r) for r in range(int(rival_runs))]
                scores = []
                for method, made in ("Reticent", ours), ("AIM", aim):
                    copies = [pd.read_csv(file) for file, _ in made]
                    two, three = (np.mean([distance(real, c, k) for c in copies]) for k in (2, 3))
                    cost = pd.DataFrame(cost for _, cost in made).mean()
                    scores.append(np.array([two, three]))
                    print(
                        f"{title}, {epsilon}, {method}, {len(made)}, {two:.4f}, {three:.4f}, "
                        f"{area([file for file, _ in made])}, {cost.seconds:.1f}, {cost.mb:.0f}"
                    )
                ratios = scores[0] / scores[1]
                print(f"  {ratios.round(2)} of AIM's: {verdict(max(ratios) <= 1)}", flush=True)


def fit(path, rows=500_000):
    """Our fit and mbi's, of the same simulated noisy marginals, in shapes that a release chose."""
    import reticent as rt
    from reticent._synth.fitting import Fitter
    from reticent._synth.release import STEPS
    from reticent._synth.stored import Marginal

    real, generator = acs(path), np.random.default_rng()
    sizes, names = real.max().to_numpy() + 1, np.array(real.columns)
    with scratch() as folder:
        release = rt.open(written(Path(folder), real)).synthesize(epsilon=1, delta=DELTA)
        marginals = []
        for each in release._generator.measurements.marginals:
            at, variance = list(each.columns), min(each.variances)
            noisy = generator.normal(counts(real.to_numpy().T[at], sizes[at]), variance**0.5)
            groups = tuple(tuple(range(size)) for size in sizes[at])
            marginals.append(Marginal(each.columns, groups, noisy.tolist(), [variance]))
        start = time.process_time()
        alone = [np.maximum(each.values, 1) for each in marginals[: len(sizes)]]
        model = Fitter([each / each.sum() for each in alone], {}).fit(marginals, STEPS)
        seconds = time.process_time() - start
        found = {
            "Reticent": (
                seconds,
                pd.DataFrame(dict(zip(real, model.draw(rows, generator), strict=True))),
            )
        }
        plain = [([*names[[*m.columns]]], m.values, m.variances[0] ** 0.5) for m in marginals]
        given, copy = Path(folder, "marginals.json"), Path(folder, "mbi.csv")
        given.write_text(json.dumps({"sizes": (real.max() + 1).to_dict(), "marginals": plain}))
        cost = run_json(rival_python("mbi", "mbi>=2,<3"), RIVAL, "mbi", given, rows, copy)
        found[f"mbi, in {cost['mb']:.0f} MB"] = cost["seconds"], pd.read_csv(copy)
    for method, (seconds, drawn) in found.items():
        two, three = (distance(real, drawn, ways) for ways in (2, 3))
        print(f"{method}: {seconds:.1f} CPU seconds, 2-way {two:.4f}, 3-way {three:.4f}")


def scale(rows=1_000_000):
    frame, columns = simulated(int(rows))
    with scratch() as folder:
        policy, copy = Path(folder, "t.toml"), Path(folder, "copy.csv")
        frame.to_parquet(Path(folder, "real.parquet"))
        policy.write_text(f'source = "real.parquet"\n{BUDGET}{columns}')
        cost, drawn = command(policy, 1, copy), pd.read_csv(copy)
    both = pd.concat([frame, drawn])
    for name in both:
        if both[name].nunique() > 60:
            both[name] = pd.qcut(both[name], 10, duplicates="drop")
    both = both.apply(lambda column: pd.factorize(column, use_na_sentinel=False)[0])
    real, apart = both[: len(frame)], both[: len(frame)].apply(np.random.default_rng(0).permutation)
    ours, shuffled = (distance(real, rows, 2) for rows in (both[len(frame) :], apart))
    print(f"{len(frame):,} simulated rows of {frame.shape[1]} columns")
    print(f"{cost['wall']:.0f} s, {cost['seconds']:.0f} CPU seconds and {cost['mb']:.0f} MB")
    print(f"2-way {ours:.4f}, and {shuffled:.4f} for shuffled columns")


if __name__ == "__main__":
    {"accuracy": accuracy, "fit": fit, "scale": scale}[sys.argv[1]](*sys.argv[2:])
