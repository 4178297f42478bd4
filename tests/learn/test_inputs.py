"""What is refused before anything is charged, and how ids and budgets are read."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from learn.support import FULL, Custom, clipped_sum, dot, marked, output, start
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import ChainDataset, DataLoader, TensorDataset, WeightedRandomSampler

from reticent import DataError, QueryError, learn
from reticent._ledger import Ledger, Terms
from reticent._policy import read_policy
from reticent._policy.readers import tier_reader
from reticent._sources import FrameSource, connect, select
from reticent.learn._members import rank_tiers

DATA = (torch.ones(4, 3),)


def with_layer(forward, **buffers):
    model = Custom(forward, out=nn.Linear(3, 1))
    for name, value in buffers.items():
        model.register_buffer(name, value)
    return model


def rebinds(model, x):
    model.seen = x.mean(0)
    return model.out(x)


def overwrites_its_input(model, x):
    x = x + 1
    x += model.out(x)
    return x


def sets_itself_up_from_the_data(model, x):
    with torch.no_grad():
        model.out.bias.copy_(x.mean())
    return model.out(x)


def recomputes(model, x):
    return checkpoint(lambda x: model.out(x).tanh(), x.requires_grad_(), use_reentrant=True)


def normalises(model, x):
    return model.out(functional.batch_norm(x[:, None], model.mean, model.var, training=True))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Sequential(nn.BatchNorm1d(3)), r"'0' \(BatchNorm1d\).*GroupNorm\(1, 3\)"),
        (lambda: nn.BatchNorm1d(3, track_running_stats=False).eval(), "GroupNorm"),
        (lambda: nn.InstanceNorm1d(3, affine=True, track_running_stats=True), "stats=False"),
        (lambda: nn.Embedding(3, 3, max_norm=1), "max_norm=None"),
        (
            lambda: with_layer(lambda m, x: functional.embedding(x.long(), m.out.weight, None, 1)),
            r"rewrites 'out\.weight'",
        ),
        (lambda: nn.LazyLinear(2), "run the model once"),
        (lambda: nn.Linear(3, 1).bfloat16(), r"model\.float"),
        (lambda: nn.Linear(3, 1).requires_grad_(False), "frozen"),
        (lambda: nn.DataParallel(nn.Linear(3, 1)), r"\.module"),
        (lambda: nn.Sequential(nn.Linear(4, 1)), r"in '0' \(Linear\).*a batch of one"),
        (lambda: with_layer(lambda m, x: m.out(m.seen.add_(x[0])), seen=torch.ones(3)), "'seen'"),
        (lambda: with_layer(rebinds, seen=torch.ones(3)), "rewrites 'seen'"),
        (lambda: with_layer(lambda m, x: m.out(x) * m.n.add_(1), n=torch.ones(1)), "rewrites 'n'"),
        (lambda: with_layer(overwrites_its_input), "modified by an inplace"),
        (lambda: with_layer(sets_itself_up_from_the_data), r"rewrites 'out\.bias'"),
        (lambda: with_layer(normalises, mean=torch.ones(1), var=torch.ones(1)), "rewrites 'mean'"),
        (lambda: with_layer(lambda m, x: x), "no trained parameter"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2)), "weight_norm"),
        (lambda: with_layer(recomputes), "use_reentrant=False"),
    ],
)
def test_an_unfit_model_is_refused_with_its_fix_and_costs_nothing(tmp_path, build, message):
    path = tmp_path / "runs.ledger"
    with pytest.raises(QueryError, match=message):
        start(build(), output, DATA, ledger=path, budget=(1, 1e-5))
    assert not any(entry.paid for entry in Ledger(path, Terms("row", {})).history())


def test_batch_normalisation_is_refused_when_switched_on_later():
    model = nn.Sequential(nn.BatchNorm1d(3)).eval()
    run = start(model, output, DATA)
    model.train()
    with pytest.raises(QueryError, match="GroupNorm"):
        run.step()
    assert run.remaining == 1


def test_an_update_that_runs_only_in_training_mode_is_refused_when_that_begins():
    model = with_layer(lambda m, x: rebinds(m, x) if m.training else m.out(x), seen=torch.ones(3))
    run = start(model.eval(), output, DATA)
    model.train()
    for _ in range(2):
        with pytest.raises(QueryError, match="rewrites 'seen'"):
            run.step()
    assert model.seen.tolist() == [1, 1, 1]


def test_a_model_cannot_carry_an_example_into_the_next_piece():
    def remembers(model, x):
        last, model.last = getattr(model, "last", 0), x
        return model.out(x + last)

    model = Custom(remembers, out=dot(4))
    run = start(model, output, (torch.eye(4),), clip=9, piece_size=2)
    assert clipped_sum(run).tolist() == [1, 1, 1, 1]
    assert not hasattr(model, "last")


def test_unfit_optimisers_and_losses_are_refused():
    model = dot(3)
    for optimizer, loss_fn, message in (
        (torch.optim.LBFGS(model.parameters()), output, "SGD or Adam"),
        (torch.optim.SGD(dot(3).parameters()), output, "not the model's"),
        (None, output, "first two arguments"),
        (torch.optim.SGD(model.parameters()), lambda value: value.expand(2, 2), "reduction"),
        (torch.optim.SGD(model.parameters()), nn.MSELoss, "loss_fn"),
    ):
        with pytest.raises(QueryError, match=message):
            learn.start(model, optimizer, loss_fn, DATA, **FULL)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (DataLoader(TensorDataset(*DATA), 2, shuffle=True), "not Poisson"),
        (DataLoader(TensorDataset(*DATA), sampler=WeightedRandomSampler([1, 2], 2)), "not Poisson"),
        (ChainDataset([]), "map-style"),
        (iter([]), "map-style"),
        ((torch.ones(4, 3), torch.ones(3)), "differ in length"),
        ([("text", 1)], "only tensors"),
    ],
)
def test_data_that_cannot_be_sampled_is_refused(dataset, message):
    with pytest.raises(DataError, match=message):
        start(dot(3), output, dataset)


@pytest.mark.parametrize("ids", [[1, 2], "abcd", {1, 2, 3, 4}, np.ones((4, 1)), 4, [[1]] * 4])
def test_person_needs_one_id_an_example(ids):
    with pytest.raises(DataError, match="one value an example"):
        marked(4, person=ids)


@pytest.mark.parametrize(
    "ids",
    [
        [7, "007", None, 8.0],
        [7.0, " 7", "", "x"],
        np.array([7, 7, np.nan, 8]),
        torch.tensor([7, 7, math.nan, 8]),
        list(torch.tensor([7, 7, math.nan, 8])),
        pd.Series([7, 7, None, 8], dtype="Int64", index=[3, 2, 1, 0]),
        pd.Series(["a", "a", None, "b"], dtype="category"),
        pl.Series(["a", "a", None, "b"]),
        pa.array([7, 7, None, 8]),
    ],
)
def test_a_person_is_one_however_their_id_is_written(ids):
    expected = [0.5**0.5, 0.5**0.5, 0, 1]
    assert clipped_sum(marked(4, person=ids)).tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, pd.Series])
def test_a_budget_is_rounded_down_to_a_tier_or_left_out(form):
    budgets = form([0.7, 2.9, 3, math.inf, 0.69, math.nan, -1])
    run = marked(7, epsilon=budgets, tiers={0.7: 5, 3: 5})
    low, high = run.plan.clips.values()
    assert clipped_sum(run).tolist() == pytest.approx([low, low, high, high, 0, 0, 0], rel=1e-5)


def test_a_person_takes_their_lowest_budget_and_a_cut_off_leaves_them_out():
    people = {"person": [1, 1, 2, 2, 3], "epsilon": [1, 3, None, 3, 3], "tiers": {1: 5, 3: 5}}
    run = marked(5, **people)
    low, high = run.plan.clips.values()
    assert clipped_sum(run).tolist() == pytest.approx([low / 2**0.5] * 2 + [0, 0, high], rel=1e-5)
    cut = marked(5, cut_off=3, batch_size=5, **people)
    assert clipped_sum(cut).tolist() == pytest.approx([0, 0, 0, 0, 1], rel=1e-5)


@pytest.mark.parametrize(
    "tiers",
    [
        {"tiers": {"low": {"epsilon": 1}, "high": {"epsilon": 3}, "all": {"epsilon": "inf"}}},
        {"tiers": {"1": {"epsilon": 3}, "2": {"epsilon": 1}, "low": {"epsilon": 1}}},
        {"range": [0.7, 3]},
    ],
)
def test_tiers_are_read_as_a_table_reads_them(tiers):
    policy = {"name": "t", "ledger": ":memory:", "person": "id", "budget": {"column": "c", **tiers}}
    budget = read_policy(policy).budget
    for cells in (
        pa.array(
            [
                "low",
                " high ",
                "High",
                "all",
                "1",
                "02",
                "2.5",
                "inf",
                "nan",
                "",
                None,
                "2,5",
                "1,000",
                "2,0",
            ]
        ),
        pa.array([0.5, 0.7, 1, 2, 2.5, 3, 9, math.inf, math.nan, None], pa.float32()),
        pa.array([0, 1, 2, 3, None]),
    ):
        with connect() as db:
            wanted = {"rank": ("c", tier_reader(budget))}
            read = db.sql(select(db, FrameSource(pa.table({"c": cells})), wanted)).fetchnumpy()
        assert rank_tiers(cells, len(cells), budget.limits, "tier").tolist() == list(read["rank"])
