"""Keys from the rows, by weighted Gaussian selection (Gopi et al., 2020).

A key that others hold too is covered by the noise. A key that one person alone holds would give
them away, so the threshold leaves all such keys of theirs together at most `key_delta` to pass.
"""

import math
from fractions import Fraction
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from reticent._noise import Integers, add
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.relation.query import MOST_GROUPS_WITH_NULL

_MOST_KEYS_EACH = 100


def key_cap(plan: Plan) -> int:
    return 1 if plan.single_rows else _MOST_KEYS_EACH


def key_sigma(plan: Plan) -> Fraction:
    return plan.noise.scale(FULL_WEIGHT**2, plan.level, plan.shares.keys)


def key_threshold(plan: Plan) -> int:
    """The least noisy total that is released, for every number of keys up to the cap.

    A discrete Gaussian reaches m no more often than a continuous one reaches m - 1 (Canonne, Kamath
    and Steinke, 2020, Proposition 25). A person of less than full weight is further still from it.
    """
    sigma = key_sigma(plan)
    return max(
        math.isqrt(FULL_WEIGHT**2 // alone)
        + 1
        + math.ceil(sigma * Fraction(_tail(plan.key_delta / alone)))
        for alone in range(1, key_cap(plan) + 1)
    )


def _tail(chance: Fraction) -> float:
    return max(-NormalDist().inv_cdf(float(chance)), 0) * (1 + 1e-9)


def choose_keys(plan: Plan, candidates: pa.Table, totals: Integers) -> pa.Table:
    """Those of the candidates, in order, whose noisy total reaches the threshold."""
    noisy = add(totals, plan.noise.draw(key_sigma(plan), totals.size))
    passed = np.flatnonzero(noisy >= key_threshold(plan))
    room = max(MOST_GROUPS_WITH_NULL // plan.query.public_count - 1, 1)
    return candidates.take(np.sort(passed[np.argsort(-noisy[passed], kind="stable")[:room]]))
