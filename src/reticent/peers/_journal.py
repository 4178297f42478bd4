"""One site's record of one run: its charge, every message that it has made, and its result."""

from collections.abc import Mapping
from typing import Any

from reticent._accounting import EVERYONE, Cost, shortfall
from reticent._errors import BudgetExceeded, PolicyError, QueryError
from reticent._ledger import Ledger
from reticent.peers._accounts import KIND
from reticent.peers._wire import differences


def stored_format(ledger: Ledger, run: str, site: str) -> object:
    """That of the run's charge, if it has one: 1 for mixing with neighbours, and 2 for sums."""
    entry = ledger.entry(f"peers:{run}:{site}")
    return entry.request.get("format") if entry else None


class Journal:
    """Guarantees that one charge buys at most one message a round, however often a site restarts.

    Messages are kept in the ledger itself, as answers under ids derived from the charge's. A file
    of their own could be lost or rolled back while the charge remained, and a round would then be
    drawn twice for one payment. The ledger never replaces an answer, even in a race.
    """

    def __init__(
        self, ledger: Ledger, run: str, site: str, fingerprint: bytes, cost: Cost, format: int
    ) -> None:
        self._ledger, self._cost, self.id = ledger, cost, f"peers:{run}:{site}"
        self._request = {"format": format, "fingerprint": fingerprint.hex()}
        self.messages: list[bytes] = []
        self.gaps: list[float] = []
        """By round, the mean squared distance to the neighbours."""
        entry = ledger.entry(self.id)
        self.charged = entry is not None
        if entry is None:
            accounts = ledger.accounts()
            # Found out now, before this site's greeting lets its neighbours spend.
            if not accounts[EVERYONE].can_pay(cost):
                raise BudgetExceeded(
                    f"Not enough budget: {shortfall(accounts, {EVERYONE: cost})} Nothing was "
                    "charged. Lower this site's cost in the network file."
                )
            return
        if self.result() is None:
            ledger.record_answers()  # a crash may have come between the last message and this
            with ledger.locked() as notes:
                if notes.recovered_since(self.id):
                    raise PolicyError(
                        f"Run {run!r} cannot go on: the ledger was recovered since, and may lack "
                        "messages that were sent. Give the network file a new run name, which is "
                        "charged again."
                    )
        if entry.kind != KIND or entry.request.get("format") not in (1, 2):
            raise PolicyError(
                f"The ledger holds {self.id!r} in a format that this Reticent cannot read. Upgrade "
                "Reticent, or give the network file a new run name."
            )
        if changed := differences(bytes.fromhex(entry.request["fingerprint"]), fingerprint):
            raise PolicyError(
                f"Run {run!r} was charged for before a change to the {changed}. Undo the change to "
                "resume, or give the network file a new run name, which is charged again."
            )
        while stored := self._read(f"{self.id}:{len(self.messages) + 1}"):
            self._keep(*stored)

    def charge(self, settings: Mapping[str, Any]) -> None:
        self._ledger.charge(KIND, {**settings, **self._request}, {EVERYONE: self._cost}, self.id)
        self.charged = True

    def append(self, message: bytes, gap: float | None = None) -> None:
        """Store a message. It may be sent only once this has returned."""
        receipt = {"gap": gap}
        self._write(f"{self.id}:{len(self.messages) + 1}", receipt, message)
        self._keep(receipt, message)

    def finish(self, result: Mapping[str, Any]) -> None:
        self._write(self.id, result)

    def result(self) -> dict[str, Any] | None:
        stored = self._read(self.id)
        return stored[0] if stored else None

    def close(self) -> None:
        """Note that no neighbour needs this site any more."""
        self._write(f"{self.id}:closed", {})

    @property
    def closed(self) -> bool:
        return self._read(f"{self.id}:closed") is not None

    def _keep(self, receipt: Mapping[str, Any], message: bytes) -> None:
        self.messages.append(message)
        if receipt["gap"] is not None:
            self.gaps.append(receipt["gap"])

    def _read(self, id: str) -> tuple[dict[str, Any], bytes] | None:
        try:
            return self._ledger.answer(id)
        except QueryError:
            return None

    def _write(self, id: str, receipt: Mapping[str, Any], body: bytes = b"") -> None:
        try:
            self._ledger.store_answer(id, receipt, body)
        except PolicyError:
            if self._read(id) is None:
                raise
            raise PolicyError(
                "Another process is running this site on the same ledger. Leave one running."
            ) from None
        self._ledger.record_answers()
