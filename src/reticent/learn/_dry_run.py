"""Trials that find an unfit model, loss, example or optimiser before anything is charged.

Their gradients are thrown away, and the model is left as it was.
"""

import copy
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from reticent._errors import DataError, QueryError
from reticent.learn._data_check import Survey
from reticent.learn._differentiator import FATAL, Notices, Paths, brief
from reticent.learn._examples import Examples, Group
from reticent.learn._factors import Gradients, cheapest, finite, only, tensors

_TOLERANCE = 1e-3  # rows of one matrix product may be rounded differently
_PADDING_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Findings:
    fast: bool = True
    """Whether the fast path runs this model."""
    size: int = 1
    """The entries in the example that was tried."""
    memory: int = 1
    """The bytes that it needed."""


def try_model(paths: Paths, examples: Examples, survey: Survey, notices: Notices) -> Findings:
    """Refuse a model that fails, that keeps state, or whose loss has no gradient."""
    if survey.typical is None:
        return Findings()
    group = _alone(paths, examples, survey.typical)
    try:
        first = paths.slow(group.one(0), repeatable=True)
        activations = paths.forward(group.one(0))
        again = paths.slow(group.one(0), repeatable=True)
    except FATAL:
        raise
    except Exception as error:
        advice = "Check that the model and loss_fn work on a batch of one example."
        failure = _failure(paths, examples, survey, survey.typical, error)
        raise QueryError(f"{failure} {advice}") from error
    if not first:
        raise QueryError("The loss depends on no trained parameter. Check what is frozen.")
    if not _agree([first, again], [[1], [-1]], _TOLERANCE):
        raise QueryError(
            "One example got different gradients in two trials, so one example could change "
            "another's. Keep no state between calls of the model or loss_fn, and draw from no "
            "generator object of your own."
        )
    try:
        found = _try_fast(paths, group, first)
    except QueryError:
        raise
    except Exception as error:
        notices.slow(error, "This model runs its examples")
        return Findings(False, group.size, _bytes(first))
    return Findings(True, group.size, _bytes(found) // 2 + activations)


def try_extremes(paths: Paths, examples: Examples, survey: Survey) -> None:
    """Run the examples that are most likely to fail."""
    for row in survey.odd_shapes | survey.odd_values:
        group = _alone(paths, examples, row)
        try:
            paths.forward(group.one(0))
        except FATAL:
            raise
        except Exception as error:
            raise DataError(_failure(paths, examples, survey, row, error)) from error


def same_gradient(paths: Paths, one: list[Any], other: list[Any]) -> bool:
    """Whether two made-up examples have one gradient, with dropout off."""
    found = []
    for parts in one, other:
        placed = tree_map(lambda part: part.to(paths.trained.device, copy=True), parts)
        try:
            with paths.state.kept():
                paths.trained.without_dropout()
                found.append(paths.slow(placed, repeatable=True))
        except Exception:  # a fault of the model's own shows in the other trials
            return False
    sound = all(finite(factor).all() for each in found for factor in each.values())
    telling = sound and _squared_norm(found[0]) > 1e-12
    return telling and _agree(found, [[1], [-1]], _PADDING_TOLERANCE)


def _alone(paths: Paths, examples: Examples, row: int) -> Group:
    def failed(row: int, error: Exception) -> NoReturn:
        raise DataError(f"(private) Example {row} cannot be read: {brief(error)}.") from error

    paths.generators.seed_for_reading()
    return examples.groups(np.array([row]), paths.trained.device, failed, {})[0]


def _failure(paths: Paths, examples: Examples, survey: Survey, row: int, error: Exception) -> str:
    fields = examples.example(row).fields
    shapes = ", ".join(f"{name} {list(part.shape)}" for name, part in fields.items())
    advice = survey.odd_shapes.get(row, {})
    if re.search("index|idx|bounds|range", brief(error), re.IGNORECASE):
        advice = survey.odd_values.get(row, {}) | advice
    return (
        f"(private) Example {row}, with the shapes {shapes}, failed "
        f"{paths.trained.place_of(error)}: {brief(error)}. No budget was used."
    ) + "".join(f" {reason}: {fix}." for fix, reason in advice.items())


def _copies(paths: Paths, group: Group, count: int, randomness: str) -> Gradients:
    return paths.fast(group.only(np.zeros(count, np.int64)), randomness)


def _try_fast(paths: Paths, group: Group, slow: Gradients) -> Gradients:
    """With the same draws, a gradient must not depend on its place, its batch or its path."""
    copies = partial(_copies, paths, group)
    found = copies(2, "different")
    try:
        trials = [copies(2, "same"), copies(3, "same")]
    except RuntimeError as error:
        if "same randomness" not in str(error):
            raise
        return found  # vmap cannot share a draw whose odds depend on the example
    # The weights add up to zero, and no part of them does.
    if not _agree(trials, [[1, 0.6], [-0.3, -0.45, -0.85]], _TOLERANCE):
        raise RuntimeError("identical examples got different gradients")
    # The paths may use their draws in another order, so a gap counts only where draws do not.
    if not _agree([slow, trials[0]], [[1], [-1, 0]], _TOLERANCE) and _agree(
        [slow, paths.slow(group.one(0))], [[1], [-1]], _TOLERANCE
    ):
        raise RuntimeError("an example got another gradient than it has alone")
    return found


def _agree(trials: Sequence[Gradients], weights: Sequence[Sequence[float]], within: float) -> bool:
    """Whether the weighted sum of these gradients is nothing beside the first of them."""
    if any(trial.keys() != trials[0].keys() for trial in trials):
        return False
    gap, kept = 0.0, [_finite_only(trial) for trial in trials]
    for name, factor in kept[0].items():
        total = factor.values.new_zeros(factor.entries)
        for trial, each in zip(kept, weights, strict=True):
            trial[name].add_to(total, torch.tensor(each))
        gap += torch.linalg.vector_norm(total, dtype=torch.float64).item() ** 2
    return not gap > within**2 * _squared_norm(kept[0]) + 1e-12


def _finite_only(found: Gradients) -> Gradients:
    return {
        name: factor if (sound := finite(factor)).all() else only(factor, sound)
        for name, factor in found.items()
    }


def _squared_norm(found: Gradients) -> float:
    return sum(float(cheapest(factor).squares()[0]) for factor in found.values())


def _bytes(found: Gradients) -> int:
    forms = [form for factor in found.values() for form in (factor, cheapest(factor))]
    return sum({t.data_ptr(): t.nbytes for form in forms for t in tensors(form).values()}.values())


def try_optimizer(optimizer: torch.optim.Optimizer, parameters: Mapping[str, Tensor]) -> None:
    """Step a copy of the optimiser, on copies of the parameters."""
    # Not a deep copy of the whole, which drops a subclass's attributes. Hooks must not fire, and a
    # scheduler's wrapper of `step` would step the original.
    state: dict[str, object] = {
        name: OrderedDict() if name.endswith("_hooks") else value
        for name, value in vars(optimizer).items()
        if name != "step"
    }
    try:
        state, copies = copy.deepcopy((state, list(parameters.values())))
    except (TypeError, RuntimeError, copy.Error):
        return  # one that cannot be copied may still work
    twin = object.__new__(type(optimizer))
    vars(twin).update(state)
    try:
        twin.zero_grad()
        for parameter in copies:
            parameter.grad = torch.ones_like(parameter)
        twin.step()
    except Exception as error:
        raise QueryError(
            f"{type(optimizer).__name__} failed on a trial step: {error}\nIts step() must work "
            "on this device with no closure. Turn off differentiable, and capturable on a CPU."
        ) from error
