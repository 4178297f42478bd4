"""Small simulated problems, and the slow way to clip that the fast ways are held to."""

import pytest
import torch
from torch import nn

from reticent import DataError, QueryError, learn
from reticent._ledger import Ledger, Terms

# With a batch as large as the size, every step takes everyone.
FULL = {"epsilon": 1, "delta": 1e-5, "size": 10, "batch_size": 10, "steps": 1, "clip": 1.0}


class Custom(nn.Module):
    """A model from a function of itself and its inputs."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.compute = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs, **named):
        return self.compute(self, *inputs, **named)


def start(model, loss_fn, dataset, rate=1.0, **options):
    optimizer = torch.optim.SGD(model.parameters(), rate)
    return learn.start(model, optimizer, loss_fn, dataset, **FULL | options)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def clipped_sum(run):
    """A step's total before noise, which no public function shows."""
    return flat(run._trainer.clipped_sum().values())


def slow_gradients(model, loss_fn, data):
    """Plain autograd, one example at a time."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = []
    for row in range(len(data[0])):
        *inputs, target = (part[row : row + 1] for part in data)
        loss = loss_fn(model(*inputs), target)
        found = torch.autograd.grad(loss, trained, materialize_grads=True)
        gradients.append(flat(part.to_dense() for part in found))
    return torch.stack(gradients)


def slow_sum(gradients, people, clips):
    """Each person's mean gradient, cut to the lowest norm among their rows, and added up."""
    total = torch.zeros_like(gradients[0])
    for person in set(people):
        rows = [row for row, owner in enumerate(people) if owner == person]
        mean, clip = gradients[rows].mean(0), min(clips[row] for row in rows)
        total += mean * min(1, clip / max(mean.norm().item(), 1e-300))
    return total


def dot(width):
    """A model whose gradient under `output` is the example itself."""
    model = nn.Linear(width, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model


def output(value):
    return value.sum()


def marked(count, **options):
    """A run in which example i has a long gradient along axis i, so a sum shows who counted."""
    return start(dot(count), output, (100 * torch.eye(count),), **options)


def refused(tmp_path, message, model, loss_fn, dataset, optimizer=None):
    path = tmp_path / "runs.ledger"
    optimizer = optimizer or torch.optim.SGD(model.parameters())
    with pytest.raises((QueryError, DataError), match=message):
        learn.start(model, optimizer, loss_fn, dataset, ledger=path, budget=(1, 1e-5), **FULL)
    assert not any(entry.paid for entry in Ledger(path, Terms("row", {})).history())


class Read:
    """A data set from a function of the index."""

    def __init__(self, count, read):
        self.count, self.read = count, read

    def __len__(self):
        return self.count

    def __getitem__(self, place):
        return self.read(place)


def assert_same(found, expected, tolerance=3e-6):
    assert (found - expected).norm() <= tolerance * expected.norm()
