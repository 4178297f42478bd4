"""Released rows while a result is worked out from them, in the estimates and in every draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._tables.estimate.draws import Noisy
from reticent.personal._planner import Floats

Flags = NDArray[np.bool_]
Places = NDArray[np.intp]


@dataclass(frozen=True)
class Frame:
    """A row that a noisy test has dropped stays, unshown, as it may pass in some of the draws."""

    shown: Flags
    values: Mapping[str, pa.Array] = field(default_factory=dict)
    noisy: Mapping[str, Noisy] = field(default_factory=dict)
    present: Callable[[], Flags] | None = None
    """Whether each row is there in each draw. None if just those that are shown are."""

    def __len__(self) -> int:
        return len(self.shown)

    def take(self, rows: Places) -> "Frame":
        """A row of -1 is all NULL."""
        places, present = pa.array(rows, mask=rows < 0), self.present
        return Frame(
            np.append(self.shown, True)[rows],
            {name: each.take(places) for name, each in self.values.items()},
            {name: each.take(rows) for name, each in self.noisy.items()},
            present and (lambda: present()[rows]),
        )

    def only_shown(self) -> "Frame":
        frame = replace(self, present=None)
        return frame if self.shown.all() else frame.take(np.flatnonzero(self.shown))

    def with_column(self, name: str, values: pa.Array, noisy: Noisy | None = None) -> "Frame":
        more = {name: noisy} if noisy else {}
        return replace(self, values={**self.values, name: values}, noisy={**self.noisy, **more})

    def presence(self) -> Flags:
        """With a column for each draw, or one for all."""
        return self.present() if self.present else self.shown[:, None]


def floats(values: pa.Array) -> Floats:
    """NULL is NaN."""
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
