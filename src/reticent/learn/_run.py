"""A run: checked, then paid for in full, then held to its number of steps."""

import logging
import secrets
import threading
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import nn

from reticent._errors import PolicyError, QueryError
from reticent._files import discard_drafts
from reticent.learn._accounts import Allowance, charge, open_ledger, paid_plan, payable
from reticent.learn._base_weights import BaseWeights
from reticent.learn._checkpoint import Checkpoint, check_readable, checkpoint_path, read_checkpoint
from reticent.learn._layers import trained_parameters
from reticent.learn._objective import Loss
from reticent.learn._plan import Plan, calibrate
from reticent.learn._request import read_request
from reticent.learn._trainer import Trainer

_log = logging.getLogger("reticent")


class Run:
    """What `learn.start` returns."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_fn: Loss,
        dataset: Any,
        options: Mapping[str, Any],
        progress: bool,
    ) -> None:
        request = read_request(options)
        trained_parameters(model, optimizer)
        self._path = checkpoint_path(options["checkpoint"]) if "checkpoint" in options else None
        kept = request.policy.ledger if request.policy else options.get("ledger")
        if isinstance(kept, str | PathLike) and Path(kept).resolve() == self._path:
            raise QueryError("The checkpoint would overwrite the ledger. Give it another path.")
        saved = read_checkpoint(self._path) if self._path else None
        ledger = open_ledger(request, options)
        if self._path and not (ledger and ledger.path):
            raise QueryError(
                "A checkpoint needs a ledger file to count its steps, or a copy could repeat "
                "them. Give ledger and budget, or a policy."
            )
        entry = ledger.entry(saved.run) if ledger and saved else None
        if saved and saved.taken and not entry:
            raise PolicyError(
                f"The run in {self._path} was not paid for in this ledger. Use the ledger that it "
                "started with, or another checkpoint path to pay for a new run."
            )
        plan = paid_plan(entry, request) if entry else calibrate(request, payable(request, ledger))
        self._plan, self._lock = plan, threading.RLock()
        self._trainer = Trainer(model, optimizer, loss_fn, dataset, plan, options)
        self._id, self._taken = (saved.run, saved.taken) if saved and entry else (_new_id(), 0)
        held = saved.model if saved and entry else ()
        self._base = BaseWeights(model, held) if self._path else None
        if ledger and not entry:
            # Saved first: a bad path then costs nothing, and a crash cannot strand the charge.
            self._save()
            if self._path:
                check_readable(self._path)
            charge(ledger, plan, self._id)
        self._allowance = Allowance(plan.steps, ledger, self._id)
        if saved and entry:
            self._resume(saved)
        if self._path:
            discard_drafts(self._path)
        self._saved = self._taken
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        self._bar = Progress(*columns, console=Console(stderr=True), disable=not progress)
        self._task = self._bar.add_task("Training", total=plan.steps, completed=self._used)

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def taken(self) -> int:
        """The steps that have gone into this model."""
        return self._taken

    @property
    def remaining(self) -> int:
        """The steps that are paid for and not yet used."""
        return self._allowance.remaining

    @property
    def _used(self) -> int:
        return self._plan.steps - self.remaining

    def step(self) -> None:
        """Update the model from one Poisson sample. Raises `BudgetExceeded` beyond the plan.

        It returns nothing, since the loss and the size of the sample are private.
        """
        with self._lock:
            self._trainer.prepare()
            self._allowance.take()
            self._show(True)
            try:
                self._trainer.step()
            except BaseException:
                self._show(False)
                raise
            self._taken += 1
            self._show(bool(self.remaining))
            if not self._allowance.held:
                self._store()

    def close(self) -> None:
        """Save the checkpoint, if there is one, and leave the unused steps for a later resume."""
        with self._lock:
            self._show(False)
            self._store()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise QueryError("A copy of a run could repeat its steps. Use checkpoint= to keep one.")

    def _show(self, running: bool) -> None:
        if not self._bar.disable:
            self._bar.update(self._task, completed=self._used)
            if running != self._bar.live.is_started:
                (self._bar.start if running else self._bar.stop)()

    def _store(self) -> None:
        self._allowance.release()
        if self._saved != self._taken:
            self._save()
            self._saved = self._taken
            if not self.remaining:
                self._allowance.finish()

    def _save(self) -> None:
        if self._path and self._base:
            states = *self._base.split(), self._trainer.optimizer.state_dict()
            Checkpoint(self._id, self._taken, *states).write(self._path)

    def _resume(self, saved: Checkpoint) -> None:
        lost = self._used - saved.taken
        if lost < 0:
            raise PolicyError(
                f"The checkpoint {self._path} has taken more steps than the ledger knows of, so "
                "the ledger is an old copy. Restore the latest one."
            )
        saved.restore(self._trainer.model, self._trainer.optimizer)
        _log.warning(
            "Resumed %s at step %d, with %d left.%s",
            self._path,
            saved.taken,
            self.remaining,
            f" Another {lost} were used and not saved in it, and cannot be repeated." * bool(lost),
        )


def _new_id() -> str:
    return secrets.token_hex(6)
