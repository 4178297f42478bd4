"""Branches on the fast path, the slow path, and examples that fail."""

import numpy as np
import pytest
import torch
from learn.support import (
    Custom,
    Read,
    assert_same,
    clipped_sum,
    dot,
    flat,
    output,
    refused,
    slow_sum,
    start,
)
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

from reticent import DataError, QueryError
from reticent.learn._precision import full_precision

LOSS = nn.CrossEntropyLoss()
PEOPLE = [0, 1, 2, 1, 3, 3, 3, 4]


def ragged(count=8):
    """Sequences of ids, each with a label."""
    return [(torch.randint(9, (2 + row % 3,)), torch.tensor(row % 2)) for row in range(count)]


def reader(forward, **parts):
    return Custom(forward, words=nn.Embedding(9, 4), out=nn.Linear(4, 2), **parts).double()


def plain(model, x):
    return model.out(model.words(x).mean(1))


def check(model, examples, people=None):
    losses = (LOSS(model(x[None].clone()), y[None]) for x, y in examples)
    trained = list(model.parameters())
    rows = torch.stack(
        [flat(torch.autograd.grad(loss, trained, materialize_grads=True)) for loss in losses]
    )
    clip = 0.9 * rows.norm(dim=1).median().item()
    run = start(model, LOSS, examples, clip=clip, person=people)
    assert_same(clipped_sum(run), slow_sum(rows, people or range(len(rows)), [clip] * len(rows)))


def catches_errors(model, x):
    try:
        scale = x[0, 0].item()
    except Exception:
        scale = 100
    return scale * plain(model, x)


def rewrites_its_input(model, x):
    first = x[0, 0] > 4
    x.add_(1).remainder_(9)
    return plain(model, x) * (2 if first else 1)


FAST = {
    "if": lambda: reader(lambda m, x: plain(m, x) if (x > 2).all() else m.out(m.words(x[:, 0]))),
    "item": lambda: reader(lambda m, x: plain(m, x[:, : 1 + int(x.argmax())])),
    "in": lambda: reader(lambda m, x: plain(m, x) * (3 if 4 in x else 1)),
    "a branch that skips a layer": lambda: reader(
        lambda m, x: plain(m, x) if x[0, 0] % 2 else m.words(x)[:, 0, :2]
    ),
    "catches errors": lambda: reader(catches_errors),
    "rewrites its input": lambda: reader(rewrites_its_input),
    "asks what is trained": lambda: reader(
        lambda m, x: plain(m, x) * (1 + sum(p.mean() for p in m.parameters() if p.requires_grad))
    ),
    "LSTM": lambda: reader(
        lambda m, x: m.out(m.cell(m.words(x))[0][:, -1]), cell=nn.LSTM(4, 4, batch_first=True)
    ),
}


def packed(model, x):
    steps = pack_padded_sequence(model.words(x), [x.shape[1]], batch_first=True)
    return model.out(model.cell(steps)[1][0])


def keeps_a_reference():
    kept = []
    model = reader(lambda m, x: plain(m, x) * kept[0].sum())
    kept.append(model.out.weight)
    return model


def slow_for_some(model, x):
    scores = plain(model, x)
    return scores * (2 if scores.sum() > 0 else 1) if x.shape[1] == 4 else scores


def hides_a_failure(model, x):
    try:
        scale = model.words(x).sum().item()
    except Exception:
        scale = 100
    return scale * plain(model, x)


def reverses_a_gradient(model, x):
    hidden = model.words(x).mean(1)
    if hidden.requires_grad:
        hidden.register_hook(torch.neg)
    return model.out(hidden)


def with_a_backward_hook(register):
    model = reader(lambda m, x: plain(m, x) + m.squash(plain(m, x)), squash=nn.Tanh())
    register(model.squash, lambda module, inputs, outputs: (-inputs[0],))
    return model


SLOW = {
    "acts otherwise under vmap": lambda: reader(
        lambda m, x: plain(m, x) * (1 if torch.func.debug_unwrap(x) is x else 2)
    ),
    "a tensor's hook": lambda: reader(reverses_a_gradient),
    "a layer's hook": lambda: with_a_backward_hook(nn.Module.register_full_backward_hook),
    "a node's hook": lambda: with_a_backward_hook(nn.Module.register_backward_hook),
    "if on floats": lambda: reader(lambda m, x: y if (y := plain(m, x)).sum() > 0 else -y),
    "a mask as an index": lambda: reader(lambda m, x: m.out(m.words(x)[x >= x[0, 0]].sum(0))[None]),
    "NumPy": lambda: reader(lambda m, x: plain(m, x) * float(np.median(x.numpy()))),
    "packed": lambda: reader(packed, cell=nn.GRU(4, 4)),
    "recomputes": lambda: reader(lambda m, x: checkpoint(plain, m, x, use_reentrant=False)),
    "keeps a reference": keeps_a_reference,
    "for some examples": lambda: reader(slow_for_some),
    "hides a failure": lambda: reader(hides_a_failure),
}


@pytest.mark.parametrize("people", [None, PEOPLE], ids=["rows", "people"])
@pytest.mark.parametrize("name", FAST | SLOW)
@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
def test_either_path_gives_each_example_its_own_gradient(name, people, caplog):
    check((FAST | SLOW)[name](), ragged(), people)
    assert caplog.text.count("one at a time") == (name in SLOW)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: torch.rand(()) < 0.5,
        lambda x: torch.randint(2, ()),
        lambda x: torch.randint_like(x, 2)[0, 0],
        lambda x: x.clone().random_(2)[0, 0],
        lambda x: x.clone().bernoulli_()[0, 0],
    ],
)
def test_a_branch_on_a_draw_is_never_retried(draw, caplog):
    """Otherwise the attempts that are kept would be those in which the examples agree."""
    start(reader(lambda m, x: plain(m, x) * (2 if draw(x) else 1)), LOSS, ragged())
    assert "This model runs its examples one at a time" in caplog.text


@pytest.mark.parametrize("fails", [False, True])
def test_a_piece_that_runs_again_is_not_read_again(fails):
    """Otherwise whether one person's augmentation is kept would depend on who else is there."""
    reads, broken = [], set()

    def read(place):
        reads.append(place)
        return 1 / 0 if place in broken else torch.eye(4)[place]

    model = Custom(lambda m, x: m.out(x) * x.max().item(), out=dot(4))
    run = start(model, output, Read(4, read), clip=9, person=[0, 0, 1, 2])
    reads.clear()
    broken |= {1} if fails else set()
    assert clipped_sum(run).tolist() == [0.5, 0 if fails else 0.5, 1, 1]
    assert sorted(reads) == [0, 1, 2, 3]


@pytest.mark.parametrize("memory", [list, dict, lambda: np.zeros(1)], ids=["list", "dict", "array"])
def test_what_the_slow_path_could_remember_in_an_attribute_is_undone(memory):
    def remembers(model, x):
        seen = sum(model.seen)
        if isinstance(model.seen, list):
            model.seen.append(x.sum().item())
        elif isinstance(model.seen, dict):
            model.seen[x.sum().item()] = True
        else:
            model.seen += x.sum().item()
        return model.out(x * (1 + seen))

    model = Custom(remembers, out=dot(3), seen=memory())
    assert clipped_sum(start(model, output, (torch.eye(3),), clip=9)).tolist() == [1, 1, 1]
    assert sum(model.seen) == 0


def test_a_number_that_is_kept_out_of_reach_is_found_by_the_trial(tmp_path):
    total = [0]

    def remembers(model, x):
        total[0] += x.sum().item()
        return model.out(x * total[0])

    refused(tmp_path, "different gradients", Custom(remembers, out=dot(3)), output, (torch.eye(3),))


def test_a_tensor_that_is_cached_and_comes_from_no_example_is_allowed():
    cache = {}

    def scaled(model, x):
        return model.out(x * cache.setdefault("scale", 2 * torch.ones(3)) * x.max().item())

    run = start(Custom(scaled, out=dot(3)), output, (torch.eye(3),), clip=9)
    assert clipped_sum(run).tolist() == [2, 2, 2]


def test_a_write_that_only_one_example_makes_stops_the_step():
    def writes(model, x):
        if x[0, 0] > 0:
            model.out.weight.data += x
        return model.out(x)

    model = Custom(writes, out=dot(3))
    with pytest.raises(QueryError, match=r"rewrites 'out\.weight'"):
        start(model, output, (torch.eye(3),)).step()
    assert not model.out.weight.any()


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: "text", lambda: torch.ones(2)])
@pytest.mark.parametrize("people", [None, [0, 0, 1, 2]])
def test_an_example_that_fails_after_the_check_counts_as_zero(fault, people, caplog):
    broken = set()
    data = Read(4, lambda place: fault() if place in broken else torch.eye(4)[place])
    run = start(dot(4), output, data, clip=9, person=people)
    broken.add(1)
    for _ in range(2):
        assert clipped_sum(run).tolist() == [0.5 if people else 1, 0, 1, 1]
    assert caplog.text.count("(private) Example 1 failed") == 1
    assert "one at a time" not in caplog.text
    broken |= {2, 3}
    with pytest.raises(DataError, match="Most examples"):
        run.step()


def test_an_example_that_cannot_be_read_is_refused_before_the_charge(tmp_path):
    data = Read(4, lambda place: torch.ones(3) * (1 / (place - 3)))
    refused(tmp_path, "Example 3 cannot be read: ZeroDivisionError", dot(3), output, data)


@pytest.mark.parametrize("width", [2, 4])
def test_an_example_of_another_shape_is_refused_before_the_charge(tmp_path, width):
    data = [torch.ones(3)] * 5 + [torch.ones(width)]
    refused(tmp_path, rf"Example 5, with the shapes part 0 \[{width}\]", dot(3), output, data)


@pytest.mark.parametrize("label", [2, -1])
def test_a_label_out_of_range_in_a_tensor_is_refused_before_the_charge(tmp_path, label):
    labels = torch.tensor([0, 1, -100, 1, 0, label])
    message = f"Example 5,.* in loss_fn.* holds {label}"
    refused(tmp_path, message, nn.Linear(3, 2), LOSS, (torch.ones(6, 3), labels))


def test_reduced_precision_is_off_within_a_step_and_on_again_afterwards():
    seen, setting = set(), torch.backends.mkldnn.matmul
    model = Custom(lambda m, x: seen.add(setting.fp32_precision) or m.out(x), out=nn.Linear(64, 64))
    run = start(model, LOSS, (torch.randn(64, 64), torch.randint(64, (64,))))
    expected, before = clipped_sum(run), setting.fp32_precision
    seen.clear()
    try:
        setting.fp32_precision = "bf16"
        assert torch.equal(clipped_sum(run), expected)
        assert (seen, setting.fp32_precision) == ({"ieee"}, "bf16")
    finally:
        setting.fp32_precision = before


def test_the_tf32_that_cudnn_has_by_default_is_off_too():
    with full_precision(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_autocast_inside_the_model_takes_the_slow_path(caplog):
    def shortened(model, x):
        with torch.autocast("cpu"):
            return functional.relu(model.out(x) + 1)

    run = start(Custom(shortened, out=dot(3)), output, (100 * torch.eye(3),))
    assert clipped_sum(run).tolist() == pytest.approx([1, 1, 1], rel=1e-5)
    assert "16 bits" in caplog.text


@pytest.mark.parametrize("progress", [True, False])
def test_start_takes_what_fit_does(capsys, progress):
    with start(dot(3), output, (torch.eye(3),), steps=4, progress=progress) as run:
        run.step()
    assert ("1/4" in capsys.readouterr().err) == progress
