"""The descriptive table: what follows from a tabulation's noisy totals."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from reticent.peers._columns import Category, Number
from reticent.peers._layout import CRITICAL, aligned, figure
from reticent.peers._outcome import Outcome
from reticent.peers._tabulation import Tabulation
from reticent.peers._vectors import Floats

_SEEN = 3  # standard deviations of noise, below which a group may have nobody in it


@dataclass(frozen=True)
class Statistic:
    group: str | None
    """None for everyone together."""
    column: str | None
    level: str | None
    statistic: str
    estimate: float | None
    """None where the group is too small to see through the noise."""
    low: float
    high: float


@dataclass(frozen=True)
class Summary:
    """What `describe` returns. Intervals are 95%, and cover the privacy noise."""

    by: str | None
    colluding: int | None
    promise: str
    _statistics: list[Statistic]

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each count, mean, sd and share, ready for a data frame."""
        return [asdict(each) for each in self._statistics]

    def __str__(self) -> str:
        lines: dict[str, list[str]] = {}
        for each in self._statistics:
            if each.statistic != "count" or each.column is None:
                name = {
                    "count": "People",
                    "mean": f"{each.column}, mean",
                    "sd": f"{each.column}, SD",
                    "share": f"{each.column}: {each.level}",
                }[each.statistic]
                lines.setdefault(name, [name]).append(_cell(each))
        groups = dict.fromkeys(each.group for each in self._statistics)
        header = ["", *("All" if group is None else f"{self.by}: {group}" for group in groups)]
        return aligned(header, lines.values())


def _cell(each: Statistic) -> str:
    if each.estimate is None:
        return "?"
    scale, sign = (100, "%") if each.statistic == "share" else (1, "")
    numbers = [scale * each.estimate, scale * each.low, scale * each.high]
    width = numbers[2] - numbers[1]
    middle, low, high = (
        f"{number:,.0f}" if each.statistic == "count" else figure(number, width)
        for number in numbers
    )
    return f"{middle}{sign} ({low} to {high})"


def summarise(method: Tabulation, outcome: Outcome) -> Summary:
    # Each category's levels add up to the count. Making them do so also averages out noise.
    rules = [np.zeros(method.cells)]
    for name, place in method.places.items():
        if isinstance(method.features[name], Category):
            rules.append(np.zeros(method.cells))
            rules[-1][0], rules[-1][place] = -1, 1
    projection = np.eye(method.cells) - np.linalg.pinv(np.array(rules)) @ np.array(rules)
    totals, covariance = outcome.estimate @ projection, projection * method.total_noise**2

    statistics = [
        statistic
        for group, own in zip(method.groups, totals, strict=False)
        for statistic in _statistics(method, group, own, covariance)
    ]
    statistics += _statistics(method, None, totals.sum(axis=0), covariance * len(totals))
    return Summary(method.by, method.colluding, method.calibration.sites.promise, statistics)


def _statistics(
    method: Tabulation, group: str | None, totals: Floats, covariance: Floats
) -> Iterator[Statistic]:
    people = totals[0]
    seen = people > _SEEN * math.sqrt(covariance[0, 0])

    def count(at: int) -> list[float]:
        margin = CRITICAL * math.sqrt(covariance[at, at])
        return [max(float(totals[at] + side * margin), 0) for side in (0, -1, 1)]

    def ratio(weights: dict[int, float], least: float, most: float) -> Floats:
        """Of a weighted sum of totals to the count, with Fieller's interval."""
        if not seen:
            return np.array([np.nan, least, most])
        places, factors = list(weights), np.array(list(weights.values()))
        top, spread = factors @ totals[places], covariance * CRITICAL**2
        a = people**2 - spread[0, 0]
        b = top * people - factors @ spread[places, 0]
        c = top**2 - factors @ spread[np.ix_(places, places)] @ factors
        root = math.sqrt(max(b * b - a * c, 0))
        return np.array([top / people, (b - root) / a, (b + root) / a]).clip(least, most)

    def line(column: str | None, level: str | None, name: str, values: Any) -> Statistic:
        middle, low, high = map(float, values)
        return Statistic(
            group, column, level, name, None if math.isnan(middle) else middle, low, high
        )

    yield line(None, None, "count", count(0))
    for name, place in method.places.items():
        column, first = method.features[name], place.start
        if isinstance(column, Number):
            mean = ratio({first: 1}, -1, 1)
            yield line(name, None, "mean", column.middle + column.reach * mean)
            # The mean of (z - m)^2, from the totals of 1, z and z^2 - 1/2.
            square = ratio({0: 0.5 + mean[0] ** 2, first: -2 * mean[0], first + 1: 1}, 0, 1)
            square[2] = min(square[2] + np.nan_to_num((mean[2] - mean[1]) ** 2 / 4), 1)
            yield line(name, None, "sd", column.reach * np.sqrt(square))
        else:
            for at, level in enumerate(column.levels, first):
                yield line(name, level, "count", count(at))
                yield line(name, level, "share", ratio({at: 1}, 0, 1))
