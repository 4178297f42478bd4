"""The sites' rows, in order of site and person, and the gradients of a regression on them."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reticent._errors import DataError
from reticent.peers._losses import Loss
from reticent.peers._vectors import (
    INSIDE,
    MOST_DIMENSIONS,
    Floats,
    Indices,
    Whole,
    dots,
    polar,
    run_totals,
    within_l2,
)

_MOST_ROW = 64  # times the clip, for one of a person's rows
_ROW_UNITS = 2**24  # in the clip; 2^33 rows of one person then fit in int64


def numbers(values: Any, name: str) -> Floats:
    """Private values as floats, with NaN for a masked or null one. The error never quotes one."""
    try:
        if np.iscomplexobj(values):
            raise TypeError
        with np.errstate(over="ignore"):
            if isinstance(values, np.ma.MaskedArray):
                values = np.ma.filled(values.astype(np.float64), np.nan)
            elif hasattr(values, "isna"):  # pandas, whose NA would fail the whole frame
                values = np.where(values.isna(), np.nan, values)
            return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise DataError(
            f"{name} must be a rectangular array of real numbers. Use NaN for a missing one."
        ) from None


class Records:
    """The rows of some sites, site after site. A row with a non-finite number is left out.

    Without `person`, each row is a person. A person's rows are sorted by their own values, so no
    float that is worked out from them depends on the order in which they came.
    """

    def __init__(
        self,
        sites: Iterable[Any],
        loss: Loss,
        person: Any = None,
        offsets: Sequence[Floats] | None = None,
    ) -> None:
        self.loss, pairs = loss, _pairs(sites)
        self.sites, self.dimensions = len(pairs), pairs[0][0].shape[1]
        features = np.concatenate([x for x, _ in pairs])
        targets = np.concatenate([y for _, y in pairs])
        sizes = [len(y) for _, y in pairs]
        if offsets is not None and [each.shape for each in offsets] != [(n,) for n in sizes]:
            raise DataError("exposure must hold one list a site, with one number a row.")
        shifts = np.zeros(len(targets)) if offsets is None else np.concatenate(offsets)
        owners = np.repeat(np.arange(self.sites), sizes)
        finite = np.isfinite(features).all(axis=1) & np.isfinite(targets) & np.isfinite(shifts)
        kept = firsts = np.flatnonzero(finite)

        self._runs: Indices | None = None
        if person is not None:
            from reticent.peers._people import number_people  # DuckDB is slow to load

            people = number_people(person, sizes)
            kept = kept[people[kept] >= 0]
            kept = kept[np.lexsort([*features[kept].T, targets[kept], shifts[kept], people[kept]])]
            _, places, self._runs = np.unique(people[kept], return_index=True, return_counts=True)
            firsts = kept[places]

        self.rows = np.bincount(owners[kept], minlength=self.sites)
        self.people = np.bincount(owners[firsts], minlength=self.sites)
        self.features, self.offsets = np.asfortranarray(features[kept]), shifts[kept]
        self.targets = targets[kept].clip(*loss.range)

    def with_features(self, features: Floats) -> "Records":
        """The same people, with a new row in place of each."""
        changed = copy(self)
        changed.features = np.asfortranarray(features)
        vars(changed).pop("_polar", None)
        return changed

    def by_person(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a value or a vector a row, to their total for each person."""
        return values if self._runs is None else run_totals(values, self._runs)

    def most_by_person(self, values: Floats) -> Floats:
        if self._runs is None or not len(values):
            return values
        return np.maximum.reduceat(values, np.cumsum(self._runs) - self._runs, axis=0)

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each person's value, repeated for their rows."""
        return values if self._runs is None else np.repeat(values, self._runs, axis=0)

    @cached_property
    def rows_each(self) -> Floats:
        return self.by_person(np.ones(len(self.targets)))

    @cached_property
    def _polar(self) -> tuple[Floats, Floats]:
        directions, lengths = polar(self.features)
        return np.asfortranarray(directions), lengths

    def _slopes(self, points: Floats) -> Floats:
        """Each row's gradient at its site's point, as a multiple of the row's direction."""
        directions, lengths = self._polar
        margins = dots(directions, np.repeat(points.T, self.rows, axis=1).T) * lengths
        slopes = (self.loss.mean(margins + self.offsets) - self.targets) * lengths
        return np.where(np.isfinite(slopes), slopes, 0)

    def mean_gradients(self, points: Floats) -> Floats:
        """The gradient of each site's mean loss, with no bound on it."""
        with np.errstate(all="ignore"):
            totals = run_totals(self._polar[0] * self._slopes(points)[:, None], self.rows)
            return np.asarray(totals / np.maximum(self.rows, 1)[:, None])

    def clipped_totals(self, points: Floats, clip: float, units: Whole) -> Whole:
        """Each site's total gradient, on a grid of that site's `units` to `clip`.

        Guarantees that adding or removing one person moves a total by at most its `units` in L2
        norm. A person's part is made from their own rows alone, and rounded toward zero.
        """
        with np.errstate(all="ignore"):
            slopes = np.clip(self._slopes(points) / clip, -_MOST_ROW, _MOST_ROW)
            by_row = (self._polar[0] * (slopes * _ROW_UNITS)[:, None]).astype(np.int64)
        clipped = within_l2(self.by_person(by_row), _ROW_UNITS)
        factors = np.repeat(units / _ROW_UNITS * INSIDE, self.people)
        return run_totals((clipped * factors[:, None]).astype(np.int64), self.people)


def _pairs(sites: Iterable[Any]) -> list[tuple[Floats, Floats]]:
    try:
        given = [(x, y) for x, y in sites]
    except (TypeError, ValueError):
        given = []
    if not given:
        raise DataError("sites must be a list of (X, y) pairs, one a site, or come with features.")
    pairs: list[tuple[Floats, Floats]] = []
    for site, (raw_x, raw_y) in enumerate(given):
        x, y = numbers(raw_x, f"X of site {site}"), numbers(raw_y, f"y of site {site}")
        if x.ndim != 2 or y.shape != x.shape[:1] or not 1 <= x.shape[1] <= MOST_DIMENSIONS:
            raise DataError(
                f"At site {site}, X must be rows by features (at most {MOST_DIMENSIONS:,}) and y "
                "must be flat, with one value a row."
            )
        if pairs and x.shape[1] != pairs[0][0].shape[1]:
            raise DataError(
                f"Site {site} has {x.shape[1]} features and site 0 has {pairs[0][0].shape[1]}. "
                "Give every site the same columns."
            )
        pairs.append((x, y))
    return pairs
