"""Each example's gradient, by the fast path where that can run, and otherwise by the slow one.

Both give the gradient that the example has alone. So which of them ran, and with which other
examples, changes only time and rounding.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten
from typing import Any

import numpy as np
import torch

from reticent._errors import DataError, QueryError
from reticent.learn._branches import Diverged, Unbatchable
from reticent.learn._clipping import Computed
from reticent.learn._examples import Examples, Group, Known, Rows
from reticent.learn._factors import Gradients
from reticent.learn._generators import Generators
from reticent.learn._gradients import group_gradients
from reticent.learn._objective import Trained
from reticent.learn._single import single_gradient, single_loss
from reticent.learn._state import Snapshot, Stateful

_log = logging.getLogger("reticent")

FATAL = QueryError, MemoryError, torch.OutOfMemoryError
"""Errors that are no fault of one example's."""

_MOST_WARNINGS = 5


class Paths:
    """The two ways to a gradient. Every call starts from the same state, with fresh draws."""

    def __init__(self, trained: Trained, watched: Stateful, generators: Generators) -> None:
        self.trained, self.generators, self.state = trained, generators, Snapshot(watched)

    def fast(self, group: Group, randomness: str = "different") -> Gradients:
        count = len(group.places)
        with self._call(repeatable=randomness == "same"):
            return group_gradients(self.trained, group.copied(np.arange(count)), count, randomness)

    def slow(self, parts: list[Any], repeatable: bool = False) -> Gradients:
        with self._call(repeatable):
            return single_gradient(self.trained, parts, self.state.describe)

    def forward(self, parts: list[Any]) -> int:
        """Only the loss. Returns the bytes that were kept for a backward pass."""
        with self._call(repeatable=False):
            return single_loss(self.trained, parts, self.state.describe)

    @contextmanager
    def _call(self, repeatable: bool) -> Iterator[None]:
        # Seeded after the reading, in case the data set sets a seed.
        self.generators.seed_for_model(repeatable)
        with self.state.kept(refuse=True):
            yield


class Notices:
    """What a run tells its owner about examples. It is private, and it is kept short."""

    def __init__(self) -> None:
        self._failed: set[int] = set()
        self._slow = False

    def slow(self, error: BaseException, who: str) -> None:
        if not self._slow:
            cause = str(error) if isinstance(error, Unbatchable) else f"under vmap, {brief(error)}"
            _log.warning(
                "%s one at a time, which is slower and gives the same result. The cause: %s.",
                who,
                cause,
            )
        self._slow = True

    def failed(self, row: int, error: Exception) -> None:
        if row not in self._failed and len(self._failed) < _MOST_WARNINGS:
            self._failed.add(row)
            last = " No more are reported." if len(self._failed) == _MOST_WARNINGS else ""
            _log.warning(
                "(private) Example %d failed, and counts as zero: %s.%s", row, brief(error), last
            )


class Differentiator:
    """The source of gradients for one step. An example that fails alone has none."""

    def __init__(self, examples: Examples, paths: Paths, fast: bool, notices: Notices) -> None:
        self._examples, self._paths, self._fast, self._notices = examples, paths, fast, notices
        self._read: list[Rows] = []
        self._known: Known = {}
        self._failures: dict[int, Exception] = {}

    def __call__(self, rows: Rows) -> Iterator[Computed]:
        self._read.append(rows)
        if not self._examples.plain:
            self._paths.generators.seed_for_reading()
        # A piece may run again because of what it held, so its rows keep their augmentation.
        if rows[0] not in self._known:
            self._known.clear()
        waiting = self._examples.groups(rows, self._paths.trained.device, self._failed, self._known)
        while waiting:
            group = waiting.pop()
            try:
                found = self._paths.fast(group) if self._fast else None
            except Diverged as split:
                sides = np.unique(split.sides)
                waiting += [group.only(np.flatnonzero(split.sides == side)) for side in sides]
            except QueryError:
                raise
            except Exception as error:
                cause = error.with_traceback(None)  # which would hold the group's memory
                failures = len(self._failures)
                yield from self._one_by_one(group, rows)
                if len(self._failures) == failures:
                    self._notices.slow(cause, "(private) Some examples run")
            else:
                if found is None:
                    yield from self._one_by_one(group, rows)
                else:
                    yield Computed(group.places, found, slow=False)

    def check(self) -> None:
        """Stop if most examples failed, as when a disk is gone, rather than train on noise."""
        if self._failures and 2 * len(self._failures) > len(np.unique(np.concatenate(self._read))):
            row, error = next(iter(self._failures.items()))
            raise DataError(
                f"(private) Most examples in this step failed, such as example {row}: "
                f"{brief(error)}. The step is used up, and the model is unchanged."
            ) from error

    def _one_by_one(self, group: Group, rows: Rows) -> Iterator[Computed]:
        for at, place in enumerate(group.places):
            try:
                found = self._paths.slow(group.one(at))
            except Exception as error:
                self._failed(int(rows[place]), error)
            else:
                yield Computed(group.places[at : at + 1], found, slow=True)

    def _failed(self, row: int, error: Exception) -> None:
        if isinstance(error, FATAL):
            raise error
        self._notices.failed(row, error)
        self._failures[row] = error.with_traceback(None) if self._failures else error


def brief(error: BaseException) -> str:
    """The start of an error's message, to go inside a sentence."""
    if isinstance(error, DataError):
        return f"it {error}"
    line = (str(error).strip().splitlines() or [""])[0]
    line = shorten(line.partition(" Please file an issue")[0], 300, placeholder=" ...")
    return f"{type(error).__name__}: {line.removesuffix('.')}"
