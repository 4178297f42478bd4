"""What a person adds to each total, written once for NumPy's arrays and for terms of SQL.

A person-group is all of one person's rows in one group, or a single row where `rows_stand_alone`.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from reticent._tables.engines.sql_tree import Term
from reticent._tables.plan.frozen import FULL_WEIGHT, WEIGHT_BITS, Plan
from reticent._tables.plan.measures import UNIT_BITS, Total

Number = TypeVar("Number", NDArray[np.int64], Term)


@dataclass(frozen=True)
class Sums(Generic[Number]):
    """Over a person-group's rows, for one measure. Each is a 64-bit integer, and none is NULL."""

    rows: Number
    """Their masses."""
    present: Number
    """The masses of the rows that have a value. A count of people takes the largest, and a
    distinct count one for each value."""
    value: Number
    square: Number
    """Of `squared` values."""


def weighed(value: Number, weight: Number) -> Number:
    """Times a survey weight on its grid, to the nearest integer. Assumes |value| <= 2^32.

    Guarantees that a smaller |value| never gives a larger size than a positive one does, so a
    row's value stays within its mass.
    """
    return value * weight + (1 << UNIT_BITS - 1) >> UNIT_BITS


def squared(value: Number, mass: Number | int) -> Number:
    """Assumes a positive mass."""
    return value * value // mass


def amount(total: Total, sums: Sums[Number]) -> Number:
    """Before scaling. Guarantees that a row adds at most its mass over a measure's totals."""
    match total:
        case "sum" | "above":
            return sums.value
        case "below":
            return sums.present - sums.value
        case "square":
            return sums.square
        case "cross":
            return (sums.value - sums.square) * 2
        case "complement":
            return sums.present - sums.value - (sums.value - sums.square)
        case "present" | "people" | "distinct":
            return sums.present
        case "missing":
            return sums.rows - sums.present


def scaled_in_halves(size: Number, factor: Number) -> Number:
    """size x factor / FULL_WEIGHT, rounded down, within 64 bits. Assumes 0 <= size <= 2^62."""
    low: Number = (size & (FULL_WEIGHT - 1)) * factor >> WEIGHT_BITS
    high: Number = (size >> WEIGHT_BITS) * factor
    return high + low


def rows_stand_alone(plan: Plan) -> bool:
    """Whether the costly totalling of each person in each group can be skipped.

    Amounts that are never negative have the same L1 norm however they are split up.
    """
    return plan.single_rows or (
        plan.noise.power == 1
        and not any(m.totals == ("people",) or m.distinct or m.signed for m in plan.measures)
    )


def clamped(plan: Plan) -> list[int]:
    """The measures for which the check of the limits asks what clamping took off."""
    return [at for at, measure in enumerate(plan.measures) if measure.grid and plan.shares.check]


def tier_weights(plan: Plan) -> list[int]:
    """For LEFT_OUT and then each tier."""
    return [0, *plan.weights.values()]


def tier_bands(plan: Plan) -> list[int]:
    """For LEFT_OUT and then each tier. One in no band has no weight, so band 0 will do."""
    band = {name: at for at, names in enumerate(plan.bands) for name in names}
    return [0, *(band.get(name, 0) for name in plan.weights)]
