"""Released rows while a result is worked out from them, in the estimates and in every draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._tables.estimate.draws import Noisy
from reticent.personal._planner import Floats

Flags = NDArray[np.bool_]
Places = NDArray[np.intp]


class RareKeys(IntEnum):
    """What became of the groups whose private keys were too rare to be chosen."""

    NONE = 0
    POOLED = 1
    """They are all in the rows of NULL, so a sum of every row has them."""
    LOST = 2


@dataclass(frozen=True)
class Frame:
    """A row that a noisy test has dropped stays, unshown, as it may pass in some of the draws."""

    shown: Flags
    values: Mapping[str, pa.Array] = field(default_factory=dict)
    noisy: Mapping[str, Noisy] = field(default_factory=dict)
    present: Callable[[], Flags] | None = None
    """Whether each row is there in each draw. None if just those that are shown are."""
    rare_keys: RareKeys = RareKeys.NONE

    def __len__(self) -> int:
        return len(self.shown)

    def take(self, rows: Places) -> "Frame":
        """A row of -1 is all NULL, and always there."""
        places = pa.array(rows, mask=rows < 0)
        return Frame(
            np.append(self.shown, True)[rows],
            {name: each.take(places) for name, each in self.values.items()},
            {name: each.take(rows) for name, each in self.noisy.items()},
            self.present and (lambda: self._with_null_row()[rows]),
            self.rare_keys,
        )

    def _with_null_row(self) -> Flags:
        present = self.presence()
        return np.vstack([present, np.ones((1, present.shape[1]), bool)])

    def only_shown(self) -> "Frame":
        frame = replace(self, present=None)
        return frame if self.shown.all() else frame.take(np.flatnonzero(self.shown))

    def in_part(self) -> "Frame":
        """Once rows may have been dropped, or repeated."""
        return replace(self, rare_keys=RareKeys.LOST) if self.rare_keys else self

    def with_column(self, name: str, values: pa.Array, noisy: Noisy | None = None) -> "Frame":
        more = {name: noisy} if noisy else {}
        return replace(self, values={**self.values, name: values}, noisy={**self.noisy, **more})

    def presence(self) -> Flags:
        """With a column for each draw, or one for all."""
        return self.present() if self.present else self.shown[:, None]


def floats(values: pa.Array) -> Floats:
    """NULL is NaN."""
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def any_by(places: Places, flags: Flags, size: int) -> Flags:
    """For each of `size` places, whether a row that goes there is flagged."""
    found = np.zeros((size, *flags.shape[1:]), bool)
    np.logical_or.at(found, places, flags)
    return found
