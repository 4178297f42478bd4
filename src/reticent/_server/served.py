"""The policy and tables that are being served, kept up to date with their files."""

import logging
import math
import time
from dataclasses import replace
from pathlib import Path

from reticent._errors import ReticentError
from reticent._ledger import MEMORY
from reticent._policy import Policy, read_policy
from reticent._server.limits import Limits
from reticent._server.simulated import simulate
from reticent._server.slots import rounded_up
from reticent._server.snapshot import OverLimit, Snapshot, SnapshotRunner, fill, version
from reticent._sources.postgres import one_snapshot

_log = logging.getLogger("reticent")
_RETRY_SECONDS = 60


class Served:
    def __init__(self, policy: Policy, limits: Limits) -> None:
        self.limits, self.runner = limits, SnapshotRunner(policy)
        self.fault: ReticentError | None = None
        """Why no query can be answered. It is private."""
        self._version: object = None
        self._loaded = -math.inf
        self._simulated: Snapshot | None = None

    def is_stale(self) -> bool:
        is_due = self.fault is not None and time.monotonic() > self._loaded + _RETRY_SECONDS
        return is_due or version(self.runner.policy) != self._version

    @rounded_up(0.5)  # as how long it takes depends on the rows
    def load(self) -> None:
        policy, before = self.runner.policy, self.fault
        for snapshot in filter(None, (self.runner.snapshot, self._simulated)):
            snapshot.drop()
        self._simulated, self._version, self.fault = None, version(policy), None
        try:
            if isinstance(policy.file, Path):
                policy = read_policy(policy.file)
            self.runner = SnapshotRunner(policy)
            self.runner.ledger.accounts()
            with one_snapshot():
                fill(self.runner.snapshot, policy, self.limits)
                self.runner.ledger.ask_servers()  # now, so that no charge waits on one
            if self.runner.balances:
                self.runner.balances.read()
        except ReticentError as error:
            self.fault = error
        is_first = math.isinf(self._loaded)
        if is_first and isinstance(self.fault, OverLimit):
            raise self.fault
        if str(self.fault) != str(before):
            _log.warning(
                "Unavailable: %s" if self.fault else "Available again.%s", self.fault or ""
            )
        self._loaded = time.monotonic()

    def mock(self) -> SnapshotRunner:
        """Over simulated rows, with a fresh ledger that is kept nowhere."""
        policy = self.runner.known_policy()
        if self._simulated is None:
            self._simulated = simulate(self.runner.snapshot, policy)
        runner = SnapshotRunner(replace(policy, ledger=MEMORY))
        runner.snapshot = self._simulated
        return runner
