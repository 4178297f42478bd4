"""Each round's noisy marginals, kept in the ledger until the release is stored whole.

The model is fitted between rounds, and a process that dies then must not take them with it.
"""

import logging
from collections.abc import Sequence
from itertools import count, takewhile
from typing import cast

import msgspec

from reticent._errors import PolicyError
from reticent._ledger import Ledger
from reticent._synth.stored import Marginal, Measurements, from_json
from reticent._tables.plan.receipt import Receipt

_log = logging.getLogger("reticent")


class Journal:
    """Its notes are of the kind `marginals:ROUND:ID`. Round 0 has the columns and the receipt."""

    def __init__(self, ledger: Ledger, id: str) -> None:
        self._ledger, self._id, self._rounds, self._broken = ledger, id, count(), False

    def begin(self, measurements: Measurements, receipt: Receipt) -> None:
        self._write(msgspec.to_builtins(measurements) | {"receipt": receipt})

    def add(self, marginals: Sequence[Marginal]) -> None:
        self._write({"marginals": msgspec.to_builtins(marginals)})

    def read(self) -> tuple[Measurements, Receipt] | None:
        with self._ledger.locked() as notes:
            found = (notes.latest(self._kind(at)) or {} for at in count())
            rounds = list(takewhile(bool, found))
        if not rounds:
            return None
        marginals = [marginal for each in rounds for marginal in each["marginals"]]
        measurements = from_json(rounds[0] | {"marginals": marginals}, self._id)
        return measurements, cast(Receipt, rounds[0]["receipt"])

    def _write(self, note: dict[str, object]) -> None:
        if self._broken:
            return
        try:
            with self._ledger.locked() as notes:
                notes.add(self._kind(next(self._rounds)), note)
        except PolicyError as error:  # it is paid for, so stopping would only lose the rest
            self._broken = True
            _log.warning("The marginals so far could not be stored. %s", error)

    def _kind(self, at: int) -> str:
        return f"marginals:{at}:{self._id}"
