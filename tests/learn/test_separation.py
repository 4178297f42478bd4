"""One example cannot change another's gradient, or leave a trace outside the noisy sum."""

import copy
import random
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from learn.support import (
    FULL,
    Custom,
    Read,
    assert_same,
    clipped_sum,
    dot,
    output,
    refused,
    slow_gradients,
    slow_sum,
    start,
)
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from reticent import DataError, QueryError, learn
from reticent.learn import _gradients

LOSS = nn.CrossEntropyLoss()
ONES = (torch.ones(4, 3),)
GLOBAL_DRAWS = [random.random, np.random.rand]


def words():
    ids = torch.randint(9, (12, 6))
    ids[:, 2], ids[:, 3], ids[:, 4] = 0, 2, 8  # each of the padding ids below
    return ids, torch.randint(4, (12,))


def table(look_up):
    return Custom(lambda m, x: look_up(x, m.A.T).sum(1), A=nn.Parameter(torch.randn(4, 9)))


def summed(layer):
    return Custom(lambda m, x: m.layer(x).sum(1), layer=layer)


def padded(ids: torch.Tensor, weight: torch.Tensor):
    return functional.embedding(ids, weight, padding_idx=2)


def scripted(thing):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return torch.jit.script(thing)


EMBEDDINGS = {
    "transposed": lambda: table(padded),
    "padding from the end": lambda: table(partial(functional.embedding, padding_idx=-1)),
    "torch.embedding": lambda: table(lambda x, w: torch.embedding(w, x, 2)),
    "aten": lambda: table(lambda x, w: torch.ops.aten.embedding(w, x, padding_idx=0)),
    "aten overload": lambda: table(lambda x, w: torch.ops.aten.embedding.default(w, x)),
    "pruned": lambda: summed(prune.identity(nn.Embedding(9, 4, padding_idx=0), "weight")),
    "bag of sums": lambda: nn.EmbeddingBag(9, 4, mode="sum", padding_idx=2),
    "bag of means": lambda: nn.EmbeddingBag(9, 4, padding_idx=2),
    "bag of maxima": lambda: nn.EmbeddingBag(9, 4, mode="max", padding_idx=2),
}


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_an_embedding_of_a_derived_table_equals_the_slow_reference(name):
    model, data = EMBEDDINGS[name](), words()
    expected = slow_sum(slow_gradients(model, LOSS, data), range(12), [1] * 12)
    assert torch.allclose(clipped_sum(start(model, LOSS, data)), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["transposed", "torch.embedding", "bag of sums"])
@pytest.mark.parametrize("wrong", [9, -1])
def test_an_id_out_of_range_never_reaches_another_examples_table(name, wrong):
    model, (ids, labels) = EMBEDDINGS[name](), words()
    gradients, run = slow_gradients(model, LOSS, (ids, labels)), start(model, LOSS, (ids, labels))
    ids[5, 0], gradients[5] = wrong, 0  # after the check
    assert torch.allclose(clipped_sum(run), slow_sum(gradients, range(12), [1] * 12), atol=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: summed(nn.Embedding(9, 4, scale_grad_by_freq=True)), "freq=False"),
        (lambda: summed(scripted(nn.Embedding(9, 4))), "TorchScript"),
    ],
)
def test_an_embedding_that_cannot_be_kept_apart_is_refused(tmp_path, build, message):
    refused(tmp_path, message, build(), LOSS, words())


@pytest.mark.parametrize(
    ("look_up", "cause"),
    [
        (lambda: partial(functional.embedding, scale_grad_by_freq=True), "freq"),
        (lambda: lambda x, w: torch.embedding(w, x, -1, True), "freq"),
        (lambda: scripted(padded), "scripted"),
    ],
)
def test_an_embedding_that_would_mix_examples_runs_them_apart(look_up, cause, caplog):
    model, data = table(look_up()), words()
    expected = slow_sum(slow_gradients(model, LOSS, data), range(12), [1] * 12)
    assert torch.allclose(clipped_sum(start(model, LOSS, data)), expected, atol=1e-4)
    assert cause in caplog.text


def test_the_trial_finds_an_operation_that_treats_examples_unequally(monkeypatch, caplog):
    monkeypatch.setattr(_gradients, "LOOKUPS", ())
    monkeypatch.setattr(_gradients, "check_all_caught", lambda loss: None)
    model, data = table(partial(functional.embedding, padding_idx=0)), words()
    expected = slow_sum(slow_gradients(model, LOSS, data), range(12), [1] * 12)
    assert torch.allclose(clipped_sum(start(model, LOSS, data)), expected, atol=1e-4)
    assert "different gradients" in caplog.text


def test_a_draw_whose_odds_depend_on_the_example_is_allowed():
    model = Custom(lambda m, x: m.out(torch.bernoulli(x)), out=dot(3))
    assert clipped_sum(start(model, output, ONES, clip=9)).tolist() == [4, 4, 4]


def test_examples_are_fetched_one_at_a_time():
    class Centred(Read):
        def __getitems__(self, places):
            rows = torch.stack([self[place] for place in places])
            return list(rows - rows.mean(0))

    run = start(dot(3), output, Centred(3, lambda place: torch.eye(3)[place]), clip=9)
    assert clipped_sum(run).tolist() == [1, 1, 1]


@pytest.mark.parametrize("memory", [torch.zeros(3), np.zeros(3, np.float32)])
def test_a_data_set_may_reuse_its_memory(memory):
    def read(place):
        memory[:] = 0
        memory[place] = 1
        return ({"input": memory},)

    run = start(dot(3), lambda value: value.sum(), Read(3, read), clip=9)
    assert clipped_sum(run).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "examples",
    [
        [torch.ones(3, dtype=torch.uint8), torch.ones(3)],
        [({"x": torch.ones(3)},), ({"x": torch.ones(3), "mask": torch.ones(3)},)],
    ],
)
def test_one_example_cannot_set_the_dtype_or_the_keys_of_the_others(examples):
    model = Custom(lambda m, x, mask=1: m.out(x.float() * mask), out=dot(3))
    with pytest.raises(DataError, match="same fields, dtypes"):
        clipped_sum(start(model, output, examples))


def seed_everything():
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)


@pytest.mark.parametrize("draw", [*GLOBAL_DRAWS, lambda: torch.rand(()).item()])
def test_augmentation_ignores_the_callers_seed_and_leaves_no_trace_in_it(draw):
    seed_everything()
    first, sums, model = draw(), [], dot(6)
    for _ in range(2):
        seed_everything()
        data = Read(6, lambda place: draw() * torch.eye(6)[place])
        sums += clipped_sum(start(model, output, data, piece_size=2)).tolist()
        assert draw() == first
    assert len(set(sums)) >= 11  # of 12: two 24-bit draws may meet


def test_a_data_set_that_sets_a_seed_does_not_fix_the_dropout():
    def read(place):
        torch.manual_seed(place)
        return torch.ones(200)

    model = Custom(lambda m, x: m.out(functional.dropout(x)), out=dot(200))
    run = start(model, output, Read(2, read), clip=1000)
    assert not torch.equal(clipped_sum(run), clipped_sum(run))


@pytest.mark.parametrize("draw", GLOBAL_DRAWS)
def test_a_draw_that_a_piece_shares_is_secret_and_the_same_for_the_whole_step(draw):
    model = Custom(lambda m, x: m.out(x * draw()), out=dot(6).double())
    run = start(model, output, (torch.eye(6).double(),), clip=9, piece_size=2)
    sums = []
    for _ in range(2):
        seed_everything()
        sums.append(set(clipped_sum(run).tolist()))
    assert [len(each) for each in sums] == [1, 1]
    assert sums[0] != sums[1]


def test_a_model_with_a_generator_of_its_own_is_refused(tmp_path):
    own = np.random.default_rng(0)
    model = Custom(lambda m, x: m.out(x + own.random()), out=dot(3))
    refused(tmp_path, "generator object", model, output, ONES)


def test_a_draw_that_vmap_would_share_is_refused(tmp_path):
    draw = partial(torch.rand_like, torch.ones(3), generator=torch.default_generator)
    model = Custom(lambda m, x: m.out(x + draw()), out=dot(3))
    refused(tmp_path, "Leave out generator=", model, output, ONES)


def test_the_state_behind_dropout_comes_from_no_short_seed():
    states = []
    model = Custom(lambda m, x: states.append(torch.get_rng_state()) or m.out(x), out=dot(3))
    clipped_sum(start(model, output, ONES))
    words = states[-1].numpy().view(np.uint64)[3:627].tolist()
    # A seed gives each word from the one before.
    follow = [(1812433253 * (word ^ word >> 30) + at) % 2**32 for at, word in enumerate(words, 1)]
    assert sum(a == b for a, b in zip(follow, words[1:], strict=False)) < 3
    assert len(set(words)) > 600


class Centring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(1))

    def forward(self, value):
        loss = (value - self.centre).square().sum()
        self.centre = value.detach().mean(0)
        return loss


@pytest.mark.parametrize(
    "wrap",
    [lambda loss: loss, lambda loss: loss.forward, partial, lambda loss: lambda v: loss(v)],
    ids=["module", "method", "partial", "closure"],
)
def test_a_loss_that_updates_a_buffer_is_refused(tmp_path, wrap):
    loss = Centring()
    refused(tmp_path, "loss rewrites 'centre'", dot(3), wrap(loss), ONES)
    assert loss.centre.tolist() == [0]


@pytest.mark.parametrize("base", [nn.Module, object])
def test_what_a_loss_assigns_is_undone(base):
    class Counting(base):
        calls = 0

        def __call__(self, value):
            self.calls += 1
            return self.calls * value.sum()

    loss = Counting()
    run = start(dot(4), loss, (torch.eye(4),), clip=9, piece_size=2)
    assert (clipped_sum(run).tolist(), loss.calls) == ([1, 1, 1, 1], 0)


def test_a_loss_that_remembers_in_a_list_is_refused(tmp_path):
    bank = [0]

    def loss_fn(value):
        bank.append(value.detach())
        return (value - bank[-2]).square().sum()

    refused(tmp_path, "kept from another example", dot(3), loss_fn, ONES)


def test_a_loss_is_tried_again_when_its_mode_changes():
    loss = Custom(lambda m, v: m.inner(v) if m.training else v.sum(), inner=Centring()).eval()
    run = start(dot(3), loss, ONES)
    loss.train()
    with pytest.raises(QueryError, match=r"rewrites 'inner\.centre'"):
        run.step()
    assert run.remaining == 1


def counting(model, x):
    if model.on:
        model.n.data.add_(1)
    return model.out(x)


@pytest.mark.parametrize("kind", [nn.Buffer, partial(nn.Parameter, requires_grad=False), copy.copy])
def test_a_write_through_data_is_refused_and_undone(tmp_path, kind):
    model = Custom(counting, out=dot(3), n=kind(torch.zeros(1)), on=True)
    refused(tmp_path, "rewrites 'n'", model, output, ONES)
    assert model.n.item() == 0


def test_a_buffer_update_that_the_trial_missed_stops_the_step():
    model = Custom(counting, out=dot(3), n=nn.Buffer(torch.zeros(1)), on=False)
    run = start(model, output, ONES, piece_size=1)
    model.on = True
    with pytest.raises(QueryError, match="rewrites 'n'"):
        run.step()
    assert not any(value.any() for value in model.state_dict().values())


def test_buffers_that_are_sparse_or_nan_are_not_taken_for_changed():
    model = dot(3)
    model.graph, model.unset = nn.Buffer(torch.eye(3).to_sparse()), nn.Buffer(torch.ones(1) / 0 * 0)
    assert clipped_sum(start(model, output, ONES, clip=9)).tolist() == [4, 4, 4]


ROWS = TensorDataset(100 * torch.eye(3))
REPEATS = [
    Subset(ROWS, [0, 0, 1]),
    Subset(ROWS, [0, -3, 1]),
    Subset(Subset(ROWS, [0, 1, 0]), [0, 2, 1]),
    ConcatDataset([Subset(ROWS, [0]), Subset(ROWS, [0, 1])]),
    Subset(ROWS + ROWS, [0, 3, 4]),
]


@pytest.mark.parametrize("dataset", REPEATS)
def test_a_repeated_row_must_be_one_person(tmp_path, dataset):
    refused(tmp_path, "repeats a row", dot(3), output, dataset)
    with pytest.raises(DataError, match="repeats a row"):
        start(dot(3), output, dataset, person=[1, 2, 2])
    run = start(dot(3), output, dataset, person=[1, 1, 2])
    assert clipped_sum(run).tolist() == pytest.approx([1, 1, 0], rel=1e-5)


def test_the_same_place_in_two_data_sets_is_no_repeat():
    run = start(dot(3), output, ROWS + TensorDataset(100 * torch.eye(3)))
    assert clipped_sum(run).tolist() == pytest.approx([2, 2, 2], rel=1e-5)


@pytest.mark.parametrize(
    "build",
    [partial(torch.optim.Adam, capturable=True), partial(torch.optim.SGD, differentiable=True)],
)
def test_an_optimiser_that_cannot_step_costs_nothing(tmp_path, build):
    model = dot(3)
    refused(tmp_path, "trial step", model, output, ONES, build(model.parameters()))


def test_the_trial_step_leaves_the_optimiser_and_its_hooks_alone():
    class Own(torch.optim.Adam):
        def step(self):
            self.count += 1
            super().step()

    model, calls = dot(3), []
    optimizer = Own(model.parameters())
    optimizer.count, model.weight.grad = 0, torch.ones(1, 3)
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    learn.start(model, schedule.optimizer, output, ONES, **FULL)
    assert (optimizer.count, calls, dict(optimizer.state)) == (0, [], {})
    assert not model.weight.any()


USES_OF_AN_ID = {
    "embedding": lambda s, i: functional.embedding(i, s.T),
    "labels": functional.cross_entropy,
    "subscript": lambda s, i: s[:, i],
    "assignment": lambda s, i: s.T.index_put((i,), 2 * s[0, 0]),
    "gather": lambda s, i: s.gather(1, i[None]),
    "scatter": lambda s, i: s.scatter(1, i[None], 0.0),
    "select": lambda s, i: s.index_select(1, i),
    "add": lambda s, i: s.index_add(1, i, s[:, :1]),
    "copy": lambda s, i: s.index_copy(1, i, 2 * s[:, :1]),
    "fill": lambda s, i: s.index_fill(1, i, 0),
    "fill by function": lambda s, i: torch.index_fill(s, 1, i, 0),
    "fill in place": lambda s, i: s.clone().index_fill_(1, i, 0),
    "take": lambda s, i: s.take(i),
    "along": lambda s, i: s.take_along_dim(i[None], 1),
    "one-hot": lambda s, i: s * functional.one_hot(i, 3),
}


@pytest.mark.parametrize("use", USES_OF_AN_ID.values(), ids=USES_OF_AN_ID)
def test_any_id_gives_the_same_sum_on_both_paths(use):
    """vmap lays some operands end to end, where an id could reach another example's part."""
    model = Custom(lambda m, x, i: use(m.out(x), i).square().sum(), out=nn.Linear(2, 3))
    ids = torch.tensor([1, 1, 1])
    run = start(model, None, (torch.randn(3, 2), ids))
    found = run._trainer._found
    for ids[1] in -4, -1, 3:  # after the check
        run._trainer._found = found
        together = clipped_sum(run)
        run._trainer._found = replace(found, fast=False)
        assert_same(together, clipped_sum(run))
