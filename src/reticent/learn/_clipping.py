"""The sum of people's gradients, each clipped to its own norm over all the parameters at once."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reticent.learn._factors import Dense, Factor, Gradients, cheapest, finite, only, stacked
from reticent.learn._sampling import Piece, Whole


class Computed(NamedTuple):
    """The gradients of one group."""

    places: Whole
    """Where its rows are among those that were asked for."""
    gradients: Gradients
    slow: bool


Source = Callable[[Whole], Iterable[Computed]]

_MARGIN = 1 - 2.0**-20  # for rounding in a 32-bit norm, and in the product with its weight
_LARGEST = 1e18  # beyond this norm a weight could underflow


def clipped_sum(
    parameters: Mapping[str, Tensor], gradients: Source, pieces: Iterable[Piece]
) -> dict[str, Tensor]:
    """A flat total for each parameter, to which one person adds at most their clipping norm.

    Assumes that `gradients` computes each row's from that row alone, and gives it at most once. A
    person's gradient is the mean of their rows', where a row that is missing or not finite counts
    as zero (Abadi et al., 2016).
    """
    totals = _zeros(parameters)
    for piece in pieces:
        clips = torch.from_numpy(piece.clips)
        if len(piece.rows) == len(piece.counts):
            for places, group, _ in gradients(piece.rows):
                _add_clipped(totals, group, clips[places])
        elif (rows := _lined_up(gradients, piece)) is not None:
            _add_clipped(totals, _means(_cleaned(rows), piece.counts), clips)
        else:
            for own, clip in zip(np.split(piece.rows, piece.counts.cumsum()), clips, strict=False):
                _add_clipped(totals, _mean(parameters, gradients, own, piece.room), clip[None])
    return totals


def _add_clipped(totals: Mapping[str, Tensor], people: Gradients, clips: Tensor) -> None:
    if not people:
        return
    people = {name: cheapest(factor) for name, factor in people.items()}
    squares = [factor.squares() for factor in people.values()]
    norms = torch.stack([part.to(squares[0].device) for part in squares]).sum(0).sqrt()
    sound = norms < _LARGEST  # false for NaN
    weights = (clips.to(norms.device) * _MARGIN / norms).clamp(max=1).where(sound, 0)
    if not sound.all():
        people = {name: only(factor, sound) for name, factor in people.items()}
    for name, factor in people.items():
        factor.add_to(totals[name], weights)


def _lined_up(gradients: Source, piece: Piece) -> Gradients | None:
    """The gradients of all the rows, in order. None if they could be large, or are in unlike forms.

    The rows then run again, as they were read and with new draws in the model. So this choice must
    not depend on such a draw, and on the fast path no form does.
    """
    count = len(piece.rows)
    if count > piece.room:
        return None
    found: dict[str, tuple[list[Factor], list[Tensor]]] = {}
    for places, group, slow in gradients(piece.rows):
        if slow:
            return None
        for name, factor in group.items():
            factors, where = found.setdefault(name, ([], []))
            if factors and type(factors[0]) is not type(factor):
                return None
            factors.append(factor)
            where.append(torch.from_numpy(places))
    return {name: stacked(*each, count) for name, each in found.items()}


def _means(rows: Gradients, counts: Whole) -> Gradients:
    # Padding repeats a person's own last row with no weight, so nobody else's values come near.
    slots, sizes = np.arange(counts.max()), counts[:, None]
    places = torch.from_numpy(counts.cumsum()[:, None] - sizes + np.minimum(slots, sizes - 1))
    weights = torch.from_numpy((slots < sizes) / sizes)
    return {name: factor.merged(places, weights) for name, factor in rows.items()}


def _mean(parameters: Mapping[str, Tensor], gradients: Source, rows: Whole, room: int) -> Gradients:
    """One person's gradient, from at most `room` rows at a time."""
    mean = _zeros(parameters)
    for start in range(0, len(rows), room):
        for places, group, _ in gradients(rows[start : start + room]):
            weights = torch.full((len(places),), 1 / len(rows), dtype=torch.float64)
            for name, factor in _cleaned(group).items():
                factor.add_to(mean[name], weights)
    return {name: Dense(values[None]) for name, values in mean.items()}


def _cleaned(rows: Gradients) -> Gradients:
    if not rows:
        return rows
    sound = torch.stack([finite(factor).cpu() for factor in rows.values()]).all(0)
    return rows if sound.all() else {name: only(factor, sound) for name, factor in rows.items()}


def _zeros(parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.new_zeros(value.numel()) for name, value in parameters.items()}
