"""Sampling and noise. Each statistical check has the false-alarm rate in checks.py."""

import os
from fractions import Fraction

import numpy as np
import pytest
import torch
from checks import assert_scale, fits, normal_cdf, rate_between
from learn.support import FULL, clipped_sum, dot, flat, marked, output, start
from scipy import stats
from torch import nn

from reticent import BudgetExceeded, learn
from reticent._noise.entropy import injected
from reticent.learn import _gaussian
from reticent.learn._gaussian import _box_muller, add_noise
from reticent.learn._sampling import _poisson

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (0, {}),
        (9, {"piece_size": 2}),
        (9, {"epsilon": [1, 3, 3] * 3, "tiers": {1: 5, 3: 5}}),
        (9, {"person": [0] * 9, "piece_size": 2}),
    ],
    ids=["empty", "pieces", "tiers", "person"],
)
def test_noise_is_added_once_a_step_at_the_planned_scale(rows, options):
    model = nn.Sequential(nn.Linear(101, 101), nn.Linear(101, 101))
    model.unused = nn.Parameter(torch.zeros(101, 101))
    data = (torch.ones(rows, 101),)
    run = start(model, lambda value: 0 * value.sum(), data, clip=0.3, batch_size=7, **options)
    before = [parameter.detach().clone() for parameter in model.parameters()]
    run.step()
    for old, new in zip(before, model.parameters(), strict=True):
        if new.ndim == 2:
            assert_scale(flat([new - old]), normal_cdf, run.plan.noise_multiplier * 0.3 / 7)
    assert (run.taken, run.remaining) == (1, 0)


def test_noise_is_normal_and_independent_across_pairs_chunks_and_calls():
    first, second = torch.zeros(2, 2**18, dtype=torch.float64)
    add_noise([first[:1001], first[1001:]], 2.0)
    add_noise([second], 2.0)
    assert_scale(torch.cat([first, second]), normal_cdf, 2.0)
    assert len(torch.cat([first, second]).unique()) == 2**19
    cosines, sines = second.view(-1, 2, 2**13).unbind(1)
    for one, other in ((cosines, sines), (first, second), (first[::2], first[1::2])):
        assert_scale((one + other).flatten(), normal_cdf, 8**0.5)
    assert rate_between(int((first.abs() > 6).sum()), 2**18, 2 * stats.norm.sf(3))


@pytest.mark.parametrize("zeros", [0, 1, 4, 40])
def test_the_tails_have_no_end(zeros):
    """Each word of zeros makes the uniform value 2^20 times smaller, and then comes 1/2."""
    words = iter([*[0] * zeros, -(2**62), 2**62])  # the last is a right angle
    noise = _box_muller(lambda count: np.array([float(next(words))]), 1, 3.0)
    radius = 3 * np.sqrt(2 * np.log(2) * (20 * zeros + 1))
    assert noise.tolist() == pytest.approx([0, radius], abs=1e-12)


def test_noise_keeps_its_law_when_values_are_drawn_afresh(monkeypatch):
    monkeypatch.setattr(_gaussian, "_RARE", 0.5)
    noise = torch.zeros(2**18, dtype=torch.float64)
    add_noise([noise], 2.0)
    assert_scale(noise, normal_cdf, 2.0)
    assert rate_between(int((noise.abs() > 6).sum()), 2**18, 2 * stats.norm.sf(3))


def test_extreme_words_give_finite_noise():
    words = iter([[2.0**63, -(2.0**63)] * 2, [2.0**63, -(2.0**63), 0, -1]])
    assert np.isfinite(_box_muller(lambda count: np.array(next(words)), 4, 1.0)).all()


def test_no_seed_repeats_the_noise_or_the_sample():
    def trained():
        torch.manual_seed(0)
        np.random.seed(0)  # noqa: NPY002
        noise = torch.zeros(8)
        add_noise([noise], 1.0)
        return noise, clipped_sum(marked(200, batch_size=5))

    with injected(os.urandom):
        assert not any(map(torch.equal, trained(), trained()))


@pytest.mark.parametrize("rate", ["1/3", "1/1000", "1/256", "999/1000", "1"])
def test_coins_have_the_exact_rate(rate):
    count, chance = 2_000_000, Fraction(rate)
    assert rate_between(len(_poisson(count, chance)), count, float(chance))


def test_people_are_sampled_whole_and_independently_at_the_public_rate():
    people = np.arange(90) % 30
    run = marked(90, person=people, size=1000, batch_size=300)
    population = run._trainer._population
    seen = np.zeros((2000, 90), dtype=int)
    for drawn in seen:
        for piece in population.sample(run.plan.rate, lambda sizes: np.full_like(sizes, 16)):
            drawn[piece.rows] += 1
    assert (seen[:, :30] == seen[:, 30:60]).all()
    assert seen.max() == 1
    assert all(rate_between(hits, 2000, 0.3) for hits in seen.sum(0))
    assert fits(seen[:, :30].sum(1), stats.binom(30, 0.3).cdf)  # no fixed batch size


def test_two_and_three_examples_without_gradient_look_alike():
    runs = [start(dot(20_000), output, (torch.zeros(n, 20_000),), batch_size=2) for n in (2, 3)]
    assert repr(runs[0].plan) == repr(runs[1].plan)
    for run in runs:
        run.step()
        assert_scale(flat([run._trainer.model.weight]), normal_cdf, run.plan.noise_multiplier / 2)


def test_an_update_is_the_clipped_sum_over_the_public_batch_size():
    def weights(length):
        with injected(np.random.default_rng(1).bytes):
            model = dot(3)
            start(model, output, (length * torch.eye(3),), rate=0.5, clip=2).step()
        return flat([model.weight])

    assert (weights(50) - weights(0)).tolist() == pytest.approx([-0.5 * 2 / 10] * 3, rel=1e-4)


def test_a_step_beyond_the_plan_is_refused_and_changes_nothing():
    model = dot(3)
    run = start(model, output, [], steps=3)
    for _ in range(3):
        run.step()
    weights = model.weight.clone()
    with pytest.raises(BudgetExceeded, match="All 3 steps"):
        run.step()
    assert torch.equal(model.weight, weights)


def test_gradients_left_on_the_model_are_never_applied():
    model = nn.Linear(3, 1)
    bias = model.bias.detach().clone()
    model.weight.grad, model.bias.grad = torch.full((1, 3), 1e9), torch.ones(1)
    model.bias.requires_grad_(False)
    run = start(model, output, (torch.ones(2, 3),), steps=2)
    run.step()
    assert model.weight.abs().max() < 1000
    assert torch.equal(model.bias, bias)
    model.bias.requires_grad_(True)
    run.step()
    assert not torch.equal(model.bias, bias)


@pytest.mark.parametrize("progress", [True, False])
def test_fit_learns_a_simulated_rule(capsys, progress):
    inputs = torch.randn(4000, 5)
    labels = (inputs[:, 0] > inputs[:, 1]).long()
    model = nn.Linear(5, 2)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    settings = FULL | {"size": 4000, "batch_size": 400, "steps": None, "epochs": 4}
    plan = learn.fit(
        model, optimizer, nn.CrossEntropyLoss(), (inputs, labels), progress=progress, **settings
    )
    assert (model(inputs).argmax(1) == labels).float().mean() > 0.9
    assert (plan.steps, plan.sample_rate) == (40, 0.1)
    assert plan.spent == {"everyone": {"epsilon": 1, "delta": 1e-5}}
    printed = capsys.readouterr()
    assert (printed.out, "40/40" in printed.err) == ("", progress)
