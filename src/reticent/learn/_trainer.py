"""One step of DP-SGD: sample, clip, add noise once, and hand the result to the optimiser."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reticent.learn._clipping import clipped_sum
from reticent.learn._data_check import survey
from reticent.learn._differentiator import Differentiator, Notices, Paths
from reticent.learn._dry_run import same_gradient, try_extremes, try_model, try_optimizer
from reticent.learn._examples import Examples
from reticent.learn._gaussian import add_noise
from reticent.learn._generators import Generators
from reticent.learn._layers import check_layers, trained_parameters
from reticent.learn._objective import Loss, Objective, Trained
from reticent.learn._padding import Padding
from reticent.learn._plan import Plan
from reticent.learn._precision import full_precision
from reticent.learn._request import whole
from reticent.learn._sampling import Population, Whole
from reticent.learn._state import stateful

_LEAST_BYTES, _MOST_BYTES = 48 * 2**20, 2**30  # for a piece
_MOST_ROWS = 2048


class Trainer:
    """Takes steps and counts none: the run that owns it does that."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_fn: Loss,
        dataset: Any,
        plan: Plan,
        options: Mapping[str, Any],
    ) -> None:
        self.model, self.optimizer, self._loss_fn, self._plan = model, optimizer, loss_fn, plan
        self._noise, self._objective = plan.noise, Objective(model, loss_fn)
        asked = options.get("piece_size")
        self._asked_size = None if asked is None else whole(asked, "piece_size")
        self._inspect()
        floats = next(iter(self.parameters.values())).dtype
        padding = Padding(self._objective, plan.request.batch_size)
        self._examples = Examples(dataset, self._objective, padding, floats)
        self._population = Population(plan, options, self._examples.count, self._examples.origins)
        self._notices = Notices()
        with self._isolated() as paths:
            paths.generators.seed_for_reading()
            same = partial(same_gradient, paths)
            self._survey = survey(self._examples, self._population.rows, same)
            self._population.arrange(self._survey.sizes)
            self._dry_run(paths)
            try_extremes(paths, self._examples, self._survey)

    def prepare(self) -> None:
        """Refuse a model that is unfit. Between steps, its mode and frozen layers may change."""
        self._inspect()
        if self._setup != self._tried:
            with self._isolated() as paths:
                self._dry_run(paths)

    def step(self) -> None:
        """Only noisy values ever reach the model, and the divisor is the public batch size."""
        totals = self.clipped_sum()
        add_noise(list(totals.values()), self._noise)
        self.optimizer.zero_grad()
        for name, parameter in self.parameters.items():
            mean = totals[name].div_(self._plan.request.batch_size).view(parameter.shape)
            parameter.grad = mean if parameter.is_contiguous() else _like(parameter, mean)
        self.optimizer.step()

    def clipped_sum(self) -> dict[str, Tensor]:
        pieces = self._population.sample(self._plan.rate, self._room)
        with self._isolated() as paths:
            gradients = Differentiator(self._examples, paths, self._found.fast, self._notices)
            totals = clipped_sum(self.parameters, gradients, pieces)
        gradients.check()
        return totals

    def _inspect(self) -> None:
        self.parameters = trained_parameters(self.model, self.optimizer)
        if isinstance(self._loss_fn, nn.Module):
            check_layers(self._loss_fn, "loss")
        self._watched = stateful(self.model, self._loss_fn)
        modes = [part.training for _, _, part in self._watched if isinstance(part, nn.Module)]
        self._setup = list(self.parameters), modes

    def _dry_run(self, paths: Paths) -> None:
        self._found = try_model(paths, self._examples, self._survey, self._notices)
        try_optimizer(self.optimizer, self.parameters)
        # Each group reads all the weights, so a larger model is given larger pieces.
        weights = sum(parameter.nbytes for parameter in self.model.parameters())
        self._memory = min(max(4 * weights, _LEAST_BYTES), _MOST_BYTES)
        self._tried = self._setup

    def _room(self, sizes: Whole) -> Whole:
        """How many examples of each size fit in a piece."""
        if self._asked_size:
            return np.full_like(sizes, self._asked_size)
        # Part of an example's memory does not shrink with it.
        needs = self._found.memory * np.maximum(sizes / max(self._found.size, 1), 0.5)
        return np.asarray(np.clip(self._memory // needs, 1, _MOST_ROWS), np.int64)

    @contextmanager
    def _isolated(self) -> Iterator[Paths]:
        """Full precision, and generators that the caller can neither set nor read."""
        trained = Trained(self._objective, self.parameters)
        generators = Generators(trained.device)
        with generators.borrowed(), full_precision(trained.device):
            yield Paths(trained, self._watched, generators)


def _like(parameter: Tensor, values: Tensor) -> Tensor:
    """Fused optimisers assume that a gradient is laid out as its parameter is."""
    return torch.empty_like(parameter).copy_(values)
