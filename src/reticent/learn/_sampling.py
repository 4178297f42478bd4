"""The people of a run, and Poisson samples of them, cut into pieces that fit in memory."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reticent._errors import DataError, QueryError
from reticent._noise import bernoulli, random_bytes
from reticent._sources.lists import NOBODY
from reticent.learn._members import number_people, rank_tiers
from reticent.learn._plan import Plan
from reticent.learn._request import Request

Whole = NDArray[np.int64]


@dataclass(frozen=True)
class Piece:
    """Some whole people: their rows end to end, how many each has, and each one's clipping norm."""

    rows: Whole
    counts: Whole
    clips: NDArray[np.float64]
    room: int
    """How many such rows fit in memory at once."""


class Population:
    """Everyone who takes part. Without `person`, each example is a person. All of it is secret."""

    def __init__(
        self, plan: Plan, options: Mapping[str, Any], count: int, origins: Whole | None
    ) -> None:
        ranks, names = _ranks(plan.request, options, count)
        by_name = dict(zip(plan.request.tiers, plan.clips.values(), strict=True))
        clips = np.array([*(by_name.get(name, 0.0) for name in names), 0.0])  # LEFT_OUT is last
        people = np.arange(count)
        if "person" in options:
            people = number_people(options["person"], count, plan.request.policy)
        if origins is not None:
            _check_repeats(origins[people != NOBODY], people[people != NOBODY])
        rows = np.argsort(people, kind="stable")
        rows = rows[people[rows] != NOBODY]
        _, starts, counts = np.unique(people[rows], return_index=True, return_counts=True)
        own = clips[np.minimum.reduceat(ranks[rows], starts)]
        taking_part = own > 0
        self.rows = rows[np.repeat(taking_part, counts)]
        """The rows that may be read."""
        self._counts, self._clips = counts[taking_part], own[taking_part]
        self._starts = self._counts.cumsum() - self._counts
        self._sizes = np.ones_like(self._counts)

    def arrange(self, sizes: Whole) -> None:
        """Given the size of each of `rows`, put like people side by side, to share pieces."""
        largest = np.maximum.reduceat(sizes, self._starts)
        order = np.lexsort((largest, self._counts))
        self._starts, self._counts = self._starts[order], self._counts[order]
        self._clips, self._sizes = self._clips[order], largest[order]

    def sample(self, rate: Fraction, room: Callable[[Whole], Whole]) -> Iterator[Piece]:
        """Take each person independently, with probability exactly `rate`.

        `room` says how many rows of a size fit in a piece. Only a single person can have more, even
        when all in the piece are padded to the same number of rows.
        """
        chosen = _poisson(len(self._counts), rate)
        rooms = room(self._sizes[chosen])
        while len(chosen):
            counts, limits = self._counts[chosen[: rooms[0]]], rooms[: rooms[0]]
            limits = np.minimum.accumulate(limits)
            fit = max(int(np.sum(counts * np.arange(1, len(counts) + 1) <= limits)), 1)
            people, counts, chosen, rooms = chosen[:fit], counts[:fit], chosen[fit:], rooms[fit:]
            shifts = np.repeat(self._starts[people] - (counts.cumsum() - counts), counts)
            rows = self.rows[shifts + np.arange(len(shifts))]
            yield Piece(rows, counts, self._clips[people], int(limits[fit - 1]))


def _check_repeats(origins: Whole, people: Whole) -> None:
    """A row that counted as k people would lose about k times the budget."""
    _, first, row = np.unique(origins, return_index=True, return_inverse=True)
    if (people != people[first][row]).any():
        raise DataError(
            "(private) The data set repeats a row, and each copy would count as another person. "
            "Remove the repeats, or pass person= with one id for all the copies of a row."
        )


def _poisson(count: int, rate: Fraction) -> NDArray[np.intp]:
    """The places of the coins that fall below `rate`. One byte settles all but 1 in 256."""
    first, rest = divmod(256 * rate.numerator, rate.denominator)
    digits = np.frombuffer(random_bytes(count), np.uint8)
    places = np.flatnonzero(digits <= min(first, 255))
    kept = digits[places] < first
    kept[~kept] = bernoulli(np.full(np.count_nonzero(~kept), rest), rate.denominator)
    return np.compress(kept, places)


def _ranks(request: Request, options: Mapping[str, Any], count: int) -> tuple[Whole, list[str]]:
    """Each example's tier, as a place among the names that come with it."""
    policy = request.policy
    column = policy and policy.budget.column
    if ("tier" in options) != bool(column):
        raise QueryError(
            f"The policy has tiers. Pass tier=, with each example's value of {column!r}."
            if column
            else "tier is for a policy with tiers. Without one, give each example its epsilon."
        )
    if policy and ("person" in options) != bool(policy.person):
        raise QueryError(
            f"The policy protects people. Pass person=, with each example's {policy.person!r}."
            if policy.person
            else "The policy has one row a person, so its ledger counts rows. Leave out person."
        )
    if policy and column:
        limits, missing = policy.budget.limits, policy.budget.missing
        return rank_tiers(options["tier"], count, limits, "tier", missing), list(limits)
    if not policy and "tiers" in options:
        limits = {name: tier.offer for name, tier in request.tiers.items()}
        return rank_tiers(options.get("epsilon"), count, limits, "epsilon"), list(limits)
    return np.zeros(count, dtype=np.int64), list(request.tiers)
