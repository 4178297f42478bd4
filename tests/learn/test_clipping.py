"""Clipped sums against one example at a time."""

import numpy as np
import pytest
import torch
from learn.support import (
    Custom,
    assert_same,
    clipped_sum,
    dot,
    flat,
    output,
    slow_gradients,
    slow_sum,
    start,
)
from torch import nn
from torch.nn import functional

from reticent.learn import _clipping
from reticent.learn._factors import Dense, Lookup, Outer

ROWS = 14
PEOPLE = [0, 1, 2, 1, 3, 3, 3, 4, 3, 3, 2, 5, 3, 2]
BUDGETS = [1, 3, 3, 3, 3, 3, 1, 2, 3, 3, 2, 3, 3, 3]
TIERS = {1: 3, 2: 3, 3: 4}
LOSS = nn.CrossEntropyLoss()


def headed(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))


def tied():
    model = Custom(
        lambda m, x: m.out(m.words(x).tanh()).mean(1),
        words=nn.Embedding(9, 4),
        out=nn.Linear(4, 9),
    )
    model.out.weight = model.words.weight
    return model


def reused():
    layer = nn.Linear(40, 40)
    return headed(layer, nn.Tanh(), layer)


def transformer():
    return Custom(
        lambda m, x: m.out(m.block(m.words(x) + m.places(torch.arange(5)) + m.shift)[:, 0]),
        words=nn.Embedding(9, 8),
        places=nn.Embedding(5, 8),
        shift=nn.Parameter(torch.randn(8)),
        block=nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True),
        out=nn.Linear(8, 3),
    )


def recurrent(kind, **settings):
    cell = kind(4, 5, batch_first=True, **settings)
    return Custom(lambda m, x: m.cell(x)[0][:, -1], cell=cell)


def from_opacus(name):
    from opacus import layers

    return recurrent(getattr(layers, name))


def stepping(model, x):
    state = None
    for step in x.unbind(1):
        state = model.cell(step, state)
    return state[0] * state[1] if isinstance(state, tuple) else state


def from_last_states(model, x):
    first = x[:, 0, :1].expand(4, -1, 3), x[:, 1, :1].expand(4, -1, 5)
    _, (hidden, memory) = model.cell(x.transpose(0, 1), first)
    return torch.cat([hidden, memory], 2).transpose(0, 1).flatten(1)


def frozen():
    model = headed(nn.Linear(6, 6), nn.BatchNorm1d(6).eval(), nn.Linear(6, 6))
    model[0].weight.requires_grad_(False)
    model[2].bias.requires_grad_(False)
    return model


WORDS = None
MODELS = {
    "mlp": (lambda: headed(nn.Linear(6, 8), nn.ReLU(inplace=True), nn.LayerNorm(8)), (6,)),
    "cnn": (
        lambda: headed(
            *(nn.Conv2d(2, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.ReLU(), nn.MaxPool2d(2)),
            nn.Conv2d(8, 64, (3, 2), stride=(2, 1), dilation=(1, 2)),
        ),
        (2, 8, 8),
    ),
    "embedding": (lambda: headed(nn.Embedding(9, 4, padding_idx=2), nn.Tanh()), WORDS),
    "sparse embedding": (lambda: headed(nn.Embedding(9, 4, sparse=True)), WORDS),
    "sequence": (lambda: headed(nn.Linear(60, 70), nn.ReLU(inplace=True)), (3, 60)),
    "odd convolutions": (
        lambda: headed(
            nn.Conv1d(4, 4, 3, padding=2, padding_mode="reflect", bias=False),
            nn.Conv1d(4, 4, 3, groups=2),
            nn.Conv1d(4, 4, 3, padding="same"),
            nn.ConvTranspose1d(4, 2, 2),
        ),
        (4, 6),
    ),
    "volumes": (lambda: headed(nn.Conv3d(1, 2, 2, (1, 2, 1), (0, 1, 2))), (1, 3, 4, 3)),
    "channels last": (
        lambda: nn.Sequential(nn.Conv2d(3, 4, 2), nn.Conv2d(4, 3, 3), nn.Flatten()).to(
            memory_format=torch.channels_last
        ),
        (3, 5, 5),
    ),
    "frames in the batch": (
        lambda: Custom(
            lambda m, x: m.conv(x.flatten(0, 1)).view(len(x), -1), conv=nn.Conv2d(1, 2, 2)
        ),
        (3, 1, 3, 3),
    ),
    "tied weights": (tied, WORDS),
    "a layer used twice": (reused, (40,)),
    "transformer": (transformer, WORDS),
    "DPLSTM": (lambda: from_opacus("DPLSTM"), (3, 4)),
    "LSTM": (lambda: recurrent(nn.LSTM), (3, 4)),
    "LSTM with every option": (
        lambda: Custom(from_last_states, cell=nn.LSTM(4, 5, 2, bidirectional=True, proj_size=3)),
        (3, 4),
    ),
    "GRU": (lambda: recurrent(nn.GRU, num_layers=2, bidirectional=True), (3, 4)),
    "RNN": (lambda: recurrent(nn.RNN, nonlinearity="relu", bias=False), (3, 4)),
    "LSTMCell": (lambda: Custom(stepping, cell=nn.LSTMCell(4, 5)), (3, 4)),
    "GRUCell": (lambda: Custom(stepping, cell=nn.GRUCell(4, 5)), (3, 4)),
    "a product": (
        lambda: Custom(lambda m, x: (x @ m.w).tanh() @ m.w.T, w=nn.Parameter(torch.randn(6, 4))),
        (6,),
    ),
    "frozen": (frozen, (6,)),
    "mixes the batch": (
        lambda: Custom(
            lambda m, x: m.out(x + x.mean(0)) * len(x), out=nn.Linear(6, 3), idle=nn.Linear(2, 2)
        ),
        (6,),
    ),
}


def problem(name, dtype=torch.float64):
    build, shape = MODELS[name]
    inputs = torch.randint(9, (ROWS, 5)) if shape is WORDS else torch.randn(ROWS, *shape).to(dtype)
    model = build().to(dtype)
    model(inputs)
    return model, (inputs, torch.randint(3, (ROWS,)))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("personal", "people", "piece_size"),
    [(False, None, None), (True, None, 5), (True, PEOPLE, None), (False, PEOPLE, 4)],
    ids=["rows", "tiers in pieces", "people in tiers", "a person in pieces"],
)
def test_sums_equal_the_slow_reference(name, personal, people, piece_size, caplog):
    model, data = problem(name)
    gradients = slow_gradients(model, LOSS, data)
    clip = 0.8 * gradients.norm(dim=1).median().item()  # so that some are cut and some are not
    tiers = {"epsilon": BUDGETS, "tiers": TIERS} if personal else {}
    run = start(model, LOSS, data, clip=clip, person=people, piece_size=piece_size, **tiers)
    clips = [run.plan.clips[budget] for budget in BUDGETS] if personal else [clip] * ROWS
    before = list(model.parameters())
    assert_same(clipped_sum(run), slow_sum(gradients, people or range(ROWS), clips))
    assert all(a is b for a, b in zip(before, model.parameters(), strict=True))
    assert "one at a time" not in caplog.text


@pytest.mark.parametrize("name", ["mlp", "cnn", "embedding"])
def test_sums_in_32_bits_equal_those_of_opacus(name):
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    model, (inputs, targets) = problem(name, torch.float32)
    if name == "mlp":
        model[1].inplace = False
    if name == "embedding":
        inputs[inputs == 2] = 0  # Opacus gives the padding row a gradient
    found = clipped_sum(start(model, LOSS, (inputs, targets), clip=0.5))
    optimizer = DPOptimizer(
        torch.optim.SGD(model.parameters(), 1),
        noise_multiplier=0,
        max_grad_norm=0.5,
        expected_batch_size=1,
    )
    with pytest.warns(UserWarning, match="backward hook"):
        LOSS(GradSampleModule(model)(inputs), targets).backward()
    optimizer.clip_and_accumulate()
    assert_same(found, flat(p.summed_grad for p in model.parameters()), 1e-5)


def test_each_layer_takes_its_cheapest_form(monkeypatch):
    forms, real = [], _clipping.cheapest
    monkeypatch.setattr(_clipping, "cheapest", lambda f: forms.append(real(f)) or forms[-1])
    for name in ("cnn", "embedding"):
        model, data = problem(name)
        clipped_sum(start(model, LOSS, data))
    weights = [type(forms[at]) for at in (0, 4, 6, 8)]
    assert weights == [Dense, Outer, Outer, Lookup]  # many positions, few, one, and a table


def test_class_weights_and_a_penalty_count_as_for_one_example():
    model, data = problem("mlp")
    weighted = nn.CrossEntropyLoss(torch.tensor([1.0, 2, 9]).double(), reduction="sum")

    def loss_fn(scores, target):
        return weighted(scores, target) + sum(p.square().sum() for p in model.parameters())

    expected = slow_sum(slow_gradients(model, loss_fn, data), range(ROWS), [9] * ROWS)
    assert_same(clipped_sum(start(model, loss_fn, data, clip=9)), expected)


def test_every_kind_of_data_set_gives_the_same_sum():
    model = Custom(lambda m, x, mask: m.out(x * mask), out=nn.Linear(4, 3))
    data = torch.randn(ROWS, 4), torch.rand(ROWS, 4), torch.randint(3, (ROWS,))
    expected = slow_sum(slow_gradients(model, LOSS, data), range(ROWS), [1] * ROWS)
    padded = torch.utils.data.TensorDataset(*(torch.cat([part[:3], part]) for part in data))
    subset = torch.utils.data.Subset
    for dataset in (
        tuple(part.numpy() for part in data),
        [(x, mask, int(y)) for x, mask, y in zip(*data, strict=True)],
        [({"mask": mask, "x": x}, y) for x, mask, y in zip(*data, strict=True)],
        subset(subset(padded, range(ROWS + 2, 0, -1)), range(ROWS)),
    ):
        assert_same(clipped_sum(start(model, LOSS, dataset)), expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["mlp", "cnn", "sequence"])
@pytest.mark.parametrize(("people", "piece_size"), [(None, None), (PEOPLE, None), (PEOPLE, 4)])
def test_an_example_that_is_not_finite_contributes_zero(name, bad, people, piece_size):
    model, data = problem(name)
    gradients = slow_gradients(model, LOSS, data)
    data[0][[0, 5]], gradients[[0, 5]] = bad, 0
    run = start(model, LOSS, data, person=people, piece_size=piece_size)
    assert_same(clipped_sum(run), slow_sum(gradients, people or range(ROWS), [1] * ROWS))


@pytest.mark.parametrize("size", [1e-30, 1e-22, 1e-5, 1, 1e9, 1e18, 1e30])
@pytest.mark.parametrize("slope", [1e-30, 1e-23, 1, 1e17, 1e30])
def test_no_magnitude_passes_the_norm(size, slope):
    data = (size * torch.randn(1, 50),)
    run = start(dot(50), lambda value: slope * value.sum(), data, clip=1e-6)
    assert clipped_sum(run).double().norm() <= 1e-6


@pytest.mark.parametrize("size", [1e2, 1e4, 1e6, 1e8])
def test_rows_that_nearly_cancel_do_not_pass_the_norm(size):
    model = nn.Linear(64, 64, bias=False)
    for _ in range(5):
        row, slope = size * torch.randn(64), torch.randn(64)
        data = torch.stack([row, torch.randn(64) - row]), slope.expand(2, 64)
        run = start(model, lambda value, target: (value * target).sum(), data, person=[7, 7])
        assert 0 < clipped_sum(run).double().norm() <= 1.001


def test_mixed_precision_around_a_step_does_not_reach_the_clipping():
    model, data = problem("mlp", torch.float32)
    run = start(model, LOSS, data)
    with torch.autocast("cpu"), torch.no_grad():
        found = clipped_sum(run)
    assert torch.equal(found, clipped_sum(run))


def test_dropout_differs_by_example_and_ignores_the_callers_seed():
    model = Custom(lambda m, x: m.out(functional.dropout(x)), out=dot(200))
    run = start(model, output, (torch.ones(2, 200),), clip=1000)
    sums = []
    for _ in range(2):
        state = torch.manual_seed(1).get_state()
        sums.append(clipped_sum(run))
        assert torch.equal(torch.get_rng_state(), state)
    assert 2 in sums[0]  # kept for one example and dropped for the other
    assert not torch.equal(*sums)


def test_a_large_batch_never_runs_more_than_a_piece_at_once(monkeypatch):
    people = np.repeat(np.arange(6), [1, 1, 2, 3, 9, 40])
    run = start(dot(3), output, (torch.ones(56, 3),), person=people, piece_size=8)
    sizes, real = [], run._trainer._examples.tensors
    monkeypatch.setattr(
        run._trainer._examples, "tensors", lambda r: sizes.append(len(r)) or real(r)
    )
    run.step()
    assert (max(sizes), sum(sizes)) == (8, 56)


def test_the_piece_shrinks_as_an_example_grows():
    def piece_size(positions):
        trainer = start(nn.Linear(64, 64), output, (torch.ones(1, positions, 64),))._trainer
        return trainer._room(trainer._survey.sizes)[0]

    assert piece_size(1) > 1000 > 20 > piece_size(10_000) >= 1
