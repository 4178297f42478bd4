"""Training runs of a few steps, with two budgets. PyTorch is loaded only when they run."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from reticent import learn
from reticent._audit.findings import Check, Finding, claimed, sampled
from reticent._audit.replay import Replay, Tape

_BUDGETS = 0.5, 1
_BATCH = 25_000  # trials on each input in one run


def _fit(model: Any, inputs: Any, **options: Any) -> Any:
    """The loss is so steep that every gradient is clipped."""
    import torch

    if isinstance(inputs, list):
        data: Any = [(torch.from_numpy(sequence), 0.0) for sequence in inputs]
    else:
        data = torch.utils.data.TensorDataset(torch.from_numpy(inputs), torch.zeros(len(inputs)))
    for parameter in model.double().parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    settings: Any = {"delta": 0.02, "clip": 1, "steps": 2, "progress": False} | options
    return learn.fit(model, optimizer, lambda output, _: 1e3 * output.sum(), data, **settings)


def _sampled_steps(name: str, trials: int) -> Iterator[Finding]:
    """Each weight of an embedding is a trial: one example moves it, or none does."""
    import torch

    batches, runs = [], -(-trials // _BATCH)
    size = -(-trials // runs)
    for _ in range(runs):
        model = torch.nn.Embedding(3 * size, 1)
        plan = _fit(
            model,
            np.arange(size, 3 * size),
            epsilon=np.repeat(_BUDGETS, size),
            tiers=dict.fromkeys(_BUDGETS, size),
            batch_size=size // 2,
        )
        batches.append(model.weight.detach().numpy().reshape(3, size))
    without, *each = np.hstack(batches)
    for budget, outputs in zip(_BUDGETS, each, strict=True):
        yield sampled(f"{name}, budget {budget}", claimed(plan.spent[budget]), without, outputs)


def _adding_noise(tape: Tape, real: Any, totals: list[Any], sigma: float) -> None:
    exact = np.concatenate([total.numpy() for total in totals])
    real(totals, sigma)
    twin = tape.step((sigma, exact.shape), exact, [total.clone() for total in totals])
    tape.loss.mu_squared += Fraction(float(np.square(exact - twin.exact).sum()) / sigma**2)
    for total, noisy in zip(totals, twin.output, strict=True):
        total.copy_(noisy)


def _replayed_steps(name: str, trials: int) -> Iterator[Finding]:
    """Everyone is in every batch, since sampling's gain is over coins that a replay fixes."""
    import torch

    from reticent.learn import _trainer

    features = np.linspace(-1, 1, 24).reshape(8, 3)

    def release(added: tuple[Any, float]) -> Any:
        (rows, budget), model = added, torch.nn.Linear(3, 2)
        plan = _fit(
            model,
            np.vstack([features, rows]),
            epsilon=np.r_[np.repeat(_BUDGETS, 4), [budget] * len(rows)],
            person=np.r_[0:8, np.full(len(rows), 8)],
            tiers=dict.fromkeys(_BUDGETS, 4),
            batch_size=8,
        )
        return plan.spent, repr(plan), [each.tolist() for each in model.parameters()]

    replay = Replay(release, (features[:0], 1), [(_trainer, "add_noise", _adding_noise)])
    intruders = {
        "one more example": np.ones((1, 3)),
        "a person with many examples": np.full((40, 3), 1e3),
        "an example of NaN": np.full((1, 3), np.nan),
    }
    for budget in _BUDGETS:
        neighbours = {who: (rows, budget) for who, rows in intruders.items()}
        claim = claimed(replay.published[0][budget])
        yield replay.finding(f"{name}, budget {budget}", claim, neighbours)


def _any_length(name: str, trials: int) -> Iterator[Finding]:
    """The model has no mask, so any padding that another example causes moves its gradient."""
    import torch

    from reticent.learn import _trainer

    sequences = [np.arange(1, 3 + row % 3) for row in range(8)]

    def release(added: list[Any]) -> Any:
        model = torch.nn.Embedding(9, 1)
        people = np.r_[0:8, np.full(len(added), 8)]
        plan = _fit(model, sequences + added, epsilon=1, person=people, size=8, batch_size=8)
        return plan.spent, repr(plan), model.weight.tolist()

    replay = Replay(release, [], [(_trainer, "add_noise", _adding_noise)])
    intruders = {
        "the longest example": [np.full(40, 8)],
        "a person with examples of many lengths": [np.full(length, 8) for length in (1, 3, 9)],
    }
    yield replay.finding(name, claimed(replay.published[0]["everyone"]), intruders)


_RUNS = {"sampled": _sampled_steps, "full-batch": _replayed_steps, "any-length": _any_length}
CHECKS = [
    Check(f"learn/{name}", run, ("torch", "dp_accounting", "cryptography"))
    for name, run in _RUNS.items()
]
