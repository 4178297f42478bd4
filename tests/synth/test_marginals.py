"""The only holder of exact values: its sums, its noise, its picks and its budget."""

from collections import Counter
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats
from synth.kit import HUGE, opened

from reticent._accounting import gaussian_mu
from reticent._synth.publish import Job
from reticent._synth.question import read_question
from reticent._tables.engines import joint
from reticent._tables.engines.joint import Axis
from reticent._tables.measure.marginals import Candidate
from reticent._tables.plan.options import SynthOptions
from reticent._tables.plan.request import read_request


def noisy_marginals(table, **options):
    request, _ = read_request(options, SynthOptions)
    outcome, _ = Job(table._runner, read_question(None, None, None), request, "id").paid()
    return closing(outcome.marginals)


def each_code(at, size):
    return Axis(at, np.arange(1, size), np.arange(size))


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
@pytest.mark.parametrize("room", [joint.ROOM, 500], ids=["in memory", "in parts on disk"])
def test_counts_equal_plain_python_with_people_scaled_and_weights(monkeypatch, noise, room):
    monkeypatch.setattr(joint, "ROOM", room)
    random = np.random.default_rng(3)
    rows = {
        "p": random.zipf(1.5, 400) % 50,
        "g": random.choice(["a", "b", "unlisted", None], 400, p=[0.5, 0.4, 0.05, 0.05]),
        "x": random.integers(-8, 14, 400),
        "w": random.integers(4, 12, 400),
    }
    columns = {"g": {"keys": ["a", "b"]}, "x": {"type": "integer", "bounds": [-5, 10]}}
    columns["w"] = {"bounds": [5, 10]}
    table = opened(rows, columns, person="p", weight="w", limits={"max_rows": 3})
    weights, sums, expected = np.clip(rows["w"], 5, 10), Counter(), np.zeros((3, 3))
    for person, weight in zip(rows["p"], weights, strict=True):
        sums[person] += weight
    for person, key, x, weight in zip(rows["p"], rows["g"], rows["x"], weights, strict=True):
        cell = {"a": 0, "b": 1}.get(key, 2), int(x >= -2) + int(x >= 10)
        expected[cell] += weight * min(1, 30 / sums[person])
    with noisy_marginals(table, **HUGE | {"epsilon": 1e9, "noise": noise}) as noisy:
        cut = Axis(1, np.array([-2, 10]), np.arange(3))
        (counts,) = noisy.measure([(each_code(0, 3), cut)], [noisy.left])
    assert counts == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("delta", [None, 1e-6])
def test_the_noise_has_the_scale_that_the_charge_allows(seeded, delta):
    """Six standard errors of the deviation are under 5%, so a false alarm is below 1e-6."""
    table = opened({"p": [1], "k": [0]}, {"k": {"keys": range(20_000)}}, person="p")
    with noisy_marginals(table, epsilon=1, delta=delta, max_rows=2) as noisy:
        share = noisy.left / 4
        (counts,), claimed = (
            noisy.measure([(each_code(0, 20_001),)], [share]),
            noisy.deviation(share),
        )
    mu = delta and float(gaussian_mu(Fraction(1), Fraction("1e-6")))
    expected = 2 / mu / float(share) ** 0.5 if delta else 2**0.5 * 2 / float(share)
    assert claimed == pytest.approx(expected, rel=1e-3)
    assert counts.std() == pytest.approx(expected, rel=0.05)


def test_a_sum_equals_plain_python_with_its_weights_clamped():
    rows = {"p": [0] * 8 + [1, 2, 3, 4], "k": [0] * 6 + [1] * 3 + [2, 2, None]}
    table = opened(rows, {"k": {"keys": [0, 1, 2]}}, person="p")
    with noisy_marginals(table, max_rows=2, **HUGE | {"epsilon": 1e9}) as noisy:
        found = noisy.measure_sum(each_code(0, 4), np.array([0.3, -7, np.inf, np.nan]), noisy.left)
    assert found == pytest.approx(0.3 * 6 / 4 - (2 / 4 + 1) + 2, abs=0.01)


@pytest.mark.parametrize("delta", [None, 1e-6])
def test_a_sum_has_the_noise_of_one_cell(seeded, delta):
    """Six standard errors of the deviation are under 25%, so a false alarm is below 1e-6."""
    table, tries = opened({"k": [0]}, {"k": {"keys": [0]}}), 1000
    with noisy_marginals(table, epsilon=1, delta=delta) as noisy:
        share, axis = noisy.left / tries, each_code(0, 2)
        sums = [noisy.measure_sum(axis, np.ones(2), share) for _ in range(tries)]
        assert np.std(sums) == pytest.approx(noisy.deviation(share), rel=0.25)


def test_picks_follow_the_exponential_mechanism(seeded):
    """A false alarm has a chance of 1e-6. A rate that is 30% off gives a p below 1e-12."""
    table, tries = opened({"k": [0] * 10}, {"k": {"keys": [0, 1]}}), 4000
    with noisy_marginals(table, epsilon=tries) as noisy:
        estimates = [10, 0, 0], [9, 1, 0], [10, 0, 5], [0, 10, 0]
        axis, share = (each_code(0, 3),), noisy.left / tries
        penalties = 0, 0, 1, 20
        pick = noisy.chooser([*map(Candidate, [axis] * 4, np.array(estimates, float), penalties)])
        found = np.bincount([pick([0, 1, 2, 3], share) for _ in range(tries)])
    odds = np.exp(np.array([0, 2, 4, 0]) * float(share * tries) / 2)
    assert stats.chisquare(found, tries * odds / odds.sum()).pvalue > 1e-6


def test_nothing_is_answered_past_the_share():
    axis = (each_code(0, 3),)
    with noisy_marginals(opened({"k": [0]}, {"k": {"keys": [0, 1]}}), epsilon=1) as noisy:
        whole, pick = noisy.left, noisy.chooser([Candidate(axis, np.zeros(3), 0)])
        with pytest.raises(AssertionError, match="more than their share"):
            noisy.measure([axis, axis], [whole * 2, -whole])
        noisy.measure([axis], [whole / 2])
        pick([0], whole / 2)
        for spend in (
            lambda s: noisy.measure([axis], [s]),
            lambda s: noisy.measure_sum(axis[0], np.ones(3), s),
            lambda s: pick([0], s),
        ):
            with pytest.raises(AssertionError, match="more than their share"):
                spend(Fraction(1, 10**12))
