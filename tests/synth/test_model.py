"""The junction tree, the fit and the drawing, against tables of every cell."""

from itertools import combinations

import numpy as np
import pytest

from reticent._synth.fitting import Fitter
from reticent._synth.model import Propagation
from reticent._synth.stored import Marginal
from reticent._synth.tree import Graph


def random_model(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 5, size=random.integers(1, 8)).tolist()
    places = range(len(sizes))
    some = [each for k in (2, 3) for each in combinations(places, k) if random.random() < 0.3 / k]
    sets = [*((at,) for at in places), *some]
    potentials = {each: random.normal(size=np.prod([sizes[at] for at in each])) for each in sets}
    logs = sum(
        table.reshape([size if at in each else 1 for at, size in enumerate(sizes)])
        for each, table in potentials.items()
    )
    return sizes, potentials, np.exp(logs)


def marginal(joint, columns):
    return joint.sum(tuple(at for at in range(joint.ndim) if at not in columns)).ravel()


@pytest.mark.parametrize("seed", range(40))
def test_propagation_equals_summing_every_cell(seed):
    sizes, potentials, joint = random_model(seed)
    log_sum, tables, model = Propagation(sizes, list(potentials))(potentials)
    assert log_sum == pytest.approx(np.log(joint.sum()))
    for columns in potentials:
        assert tables[columns] == pytest.approx(marginal(joint, columns) / joint.sum())
    assert Graph.of(sizes, potentials).cells() == sum(each.size for each in model.chances)


@pytest.mark.parametrize("seed", range(8))
def test_drawn_rows_follow_the_model_more_closely_than_independent_ones(seed):
    sizes, potentials, joint = random_model(seed)
    random, joint = np.random.default_rng(seed), joint / joint.sum()
    drawn = Propagation(sizes, list(potentials))(potentials)[2].draw(20_000, random)
    counts = np.bincount(np.ravel_multi_index(drawn, sizes), minlength=joint.size)
    independent = np.sqrt(2 / np.pi * joint * (1 - joint) / 20_000).sum()
    assert np.abs(counts / 20_000 - joint.ravel()).sum() <= 0.8 * independent + 1e-12


def test_the_fit_finds_a_loop_of_relationships_from_fine_and_coarse_counts():
    random, sizes = np.random.default_rng(1), [3, 4, 3, 2]
    a, b, c, d = np.indices(sizes)
    joint = np.exp(random.normal(size=(3, 4))[a, b] + (b // 2 == c) + (c == d) - (a == d))
    joint *= 1e6 / joint.sum()
    whole = [tuple(range(size)) for size in sizes]
    sets = (0,), (1,), (2,), (3,), (0, 1), (2, 3), (0, 3)
    marginals = [
        Marginal(each, tuple(whole[at] for at in each), marginal(joint, each).tolist(), [1.0])
        for each in sets
    ]
    coarse = marginal(joint, (1, 2)).reshape(2, 2, 3).sum(1).ravel()
    marginals.append(Marginal((1, 2), ((0, 0, 1, 1), whole[2]), coarse.tolist(), [1.0]))
    model = Fitter([np.full(size, 1 / size) for size in sizes], {}).fit(marginals, 400)
    counts = np.bincount(np.ravel_multi_index(model.draw(200_000, random), sizes), minlength=72)
    assert counts / 200_000 == pytest.approx(joint.ravel() / 1e6, abs=2e-4)


def test_two_counts_of_one_marginal_are_weighed_by_their_precision():
    counts = [Marginal((0,), ((0, 1),), v, [s]) for v, s in [([6e3, 4e3], 1.0), ([2e3, 8e3], 3.0)]]
    (chances,) = Fitter([np.array([0.3, 0.7])], {}).fit(counts, 100).chances
    assert chances == pytest.approx([0.5, 0.5], abs=1e-3)
