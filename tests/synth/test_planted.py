"""Faults planted in choosing, measuring and summing, each of which the quick audit must catch.

A replay is exact. Where the statistics must catch a fault, it loses four times the claim.
"""

import pytest

from reticent._audit import suite
from reticent._synth import publish
from reticent._tables.engines import people
from reticent._tables.engines.sql_tree import raw
from reticent._tables.measure import marginals
from reticent._tables.measure.marginals import NoisyMarginals
from reticent._tables.plan import noises

DRAWS, REPLAY = "epsilon is at least", "the replay with"


def noise_quartered_in_the_sampler(real, scale, count):
    return real(scale / 4, count)


def people_not_scaled(real, factor, mass):
    return real(raw(str(2**30)).cast("BIGINT"), mass)


def scores_taken_to_move_one_way(real, rate):
    return real(2 * rate)


def worst_marginal_always_chosen(real, losses, *_):
    return losses.argmin(axis=1)


def choosing_and_measuring_each_paid_half(real, noisy, shares):
    """It leaves more for each later round."""
    return real(noisy, [share / 2 for share in shares])


def sum_given_the_noise_of_a_count(real, noisy, share, weight=1):
    return real(noisy, share)


def exact_sum_kept(real, noisy, axis, weights, share):
    """So it is caught only if the whole release that is replayed does measure a sum."""
    real(noisy, axis, weights, share)
    return float(noisy._sums([(axis,)])[0] @ weights) / noisy._unit


def rows_counted_exactly(real, outcome):
    exact = outcome.marginals._joint._batches[0](0, 1)[0].columns[-1].to_numpy().sum()
    return *real(outcome)[:2], float(exact) / 2**20


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "check", "evidence"),
    [
        (noises, "discrete_laplace", noise_quartered_in_the_sampler, "measuring", DRAWS),
        (people, "row_mass", people_not_scaled, "measuring-weighted", REPLAY),
        (marginals, "step_for", scores_taken_to_move_one_way, "choosing", REPLAY),
        (marginals, "choose", worst_marginal_always_chosen, "choosing", DRAWS),
        (NoisyMarginals, "_spend", choosing_and_measuring_each_paid_half, "release-limits", REPLAY),
        (NoisyMarginals, "_scale", sum_given_the_noise_of_a_count, "summing", REPLAY),
        (NoisyMarginals, "measure_sum", exact_sum_kept, "release-skewed", "the result differs"),
        (publish, "_counted", rows_counted_exactly, "release-limits", "the result differs"),
    ],
)
def test_the_fault_is_caught(monkeypatch, seeded, owner, name, stand_in, check, evidence):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: stand_in(real, *arguments))
    (chosen,) = (each for each in suite.CHECKS if each.name == f"synth/{check}")
    found = suite.run(chosen, suite.QUICK_TRIALS)
    assert [row["problem"] for row in found if row["verdict"] == "failed"] == []
    assert evidence in " ".join(row["problem"] for row in found if row["verdict"] == "violated")
