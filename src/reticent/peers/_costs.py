"""The agents' cost functions for `minimize`: built-in ones, and callers' own gradients."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reticent._errors import DataError, QueryError
from reticent.peers._arguments import positive
from reticent.peers._losses import LINEAR, LOGISTIC
from reticent.peers._records import Records, numbers
from reticent.peers._vectors import Floats


@dataclass(frozen=True)
class Costs:
    """One cost function an agent, evaluated for all agents at once."""

    agents: int
    dimensions: int | None
    gradients: Callable[[Floats], Floats] = field(repr=False)

    def check(self, start: Floats, *, probe: bool) -> None:
        """Refuse costs of the wrong dimension. Shapes are public, so this can precede a charge.

        Only a call shows a function's dimension. With nothing to charge, round 1 is soon enough.
        """
        if self.dimensions is None and probe:
            self.gradients(np.tile(start, (self.agents, 1)))
        if self.dimensions not in (None, start.size):
            raise QueryError(
                f"The costs have {self.dimensions} dimensions and the bounds have {start.size}. "
                "Give one pair of bounds a dimension."
            )


def meeting_point(addresses: ArrayLike) -> Costs:
    """Costs for `minimize`: the squared distance to each agent's secret address, one a row.

    The curvature is 2, and gradients are at most twice the diameter of the bounds.
    """
    points = numbers(addresses, "addresses")
    if points.ndim != 2:
        raise DataError("addresses must have one row an agent, such as [[0, 1], [2, 3]].")

    def gradients(at: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return 2 * (at - points)

    return Costs(len(points), points.shape[1], gradients)


def least_squares(sites: Iterable[tuple[ArrayLike, ArrayLike]], *, ridge: float = 0) -> Costs:
    """Costs for `minimize`: half each site's mean squared error, plus ridge |w|^2 / 2."""
    return _regression(Records(sites, LINEAR), ridge)


def logistic(sites: Iterable[tuple[ArrayLike, ArrayLike]], *, ridge: float = 0) -> Costs:
    """Costs for `minimize`: each site's mean log-loss on labels 0 and 1, plus ridge |w|^2 / 2."""
    return _regression(Records(sites, LOGISTIC), ridge)


def _regression(records: Records, ridge: float) -> Costs:
    weight = 0.0 if np.array_equal(ridge, 0) else positive(ridge, "ridge")
    return Costs(
        records.sites, records.dimensions, lambda at: records.mean_gradients(at) + weight * at
    )


def parse_costs(given: Any) -> Costs:
    if isinstance(given, Costs):
        return given
    functions: list[Any] = list(given) if isinstance(given, Iterable) else [None]
    if not all(map(callable, functions)):
        raise QueryError(
            "gradients must be a list with one function an agent, from a point to a gradient, or "
            "a built-in cost such as peers.meeting_point(addresses)."
        )

    def gradients(at: Floats) -> Floats:
        values = np.empty_like(at)
        for agent, function in enumerate(functions):
            # The copy keeps a function that writes to its argument from reaching public state.
            value = numbers(function(at[agent].copy()), f"The gradient of agent {agent}")
            if np.atleast_1d(value).shape != at.shape[1:]:
                raise QueryError(
                    f"The gradient of agent {agent} has shape {value.shape} and the bounds have "
                    f"{at.shape[1]} dimensions. Return one number a dimension."
                )
            values[agent] = value
        return values

    return Costs(len(functions), None, gradients)
