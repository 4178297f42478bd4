"""Exact draws a second, against OpenDP's, in CPU time. Target: 50 times as many."""

import json
import sys
import time
from fractions import Fraction

from common import best_seconds, rival_python, run_json, verdict

SCALES = {"10": 10, "2^32": 2**32}  # a plain count's scale, and that of a total on our grid


def rate(draw, count):
    return count / best_seconds(lambda: draw(count), repeats=5, clock=time.process_time)


def ours(noise, scale):
    from reticent import _noise

    sample = getattr(_noise, f"discrete_{noise}")
    return rate(lambda count: sample(Fraction(scale), count), 1_000_000)


def opendp(noise, scale):
    import numpy as np
    import opendp.prelude as dp

    dp.enable_features("contrib")
    distance = dp.l1_distance if noise == "laplace" else dp.l2_distance
    space = dp.vector_domain(dp.atom_domain(T="i64")), distance(T="i64")
    mechanism = getattr(dp.m, f"make_{noise}")(*space, scale=float(scale))
    return rate(lambda count: mechanism(np.zeros(count, dtype=np.int64)), 30_000)


def main():
    python = rival_python("opendp", "opendp==0.16.0", "numpy")
    print("| Noise | Scale | Reticent | OpenDP | Ratio | Target of 50 |\n|---|---|---|---|---|---|")
    for noise in "laplace", "gaussian":
        for name, scale in SCALES.items():
            runs = [
                (ours(noise, scale), run_json(python, __file__, noise, scale)) for _ in range(3)
            ]
            mine, theirs = map(max, zip(*runs, strict=True))
            result = f"{mine / theirs:.0f} | {verdict(mine >= 50 * theirs)}"
            print(f"| {noise} | {name} | {mine:,.0f} | {theirs:,.0f} | {result} |")


if __name__ == "__main__":
    print(json.dumps(opendp(sys.argv[1], int(sys.argv[2])))) if sys.argv[1:] else main()
