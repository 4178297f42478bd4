"""What a person adds to each total, written once for NumPy's arrays and for terms of SQL.

A person-group is all of one person's rows in one group, or a single row where `rows_stand_alone`.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from reticent._tables.engines.sql_tree import Term
from reticent._tables.plan.frozen import FULL_WEIGHT, WEIGHT_BITS, Plan
from reticent._tables.plan.measures import Total

Number = TypeVar("Number", NDArray[np.int64], Term)


@dataclass(frozen=True)
class Sums(Generic[Number]):
    """Over a person-group's rows, for one measure. Each is a 64-bit integer, and none is NULL."""

    one: Number
    rows: Number
    present: Number
    """The rows that have a value."""
    value: Number
    square: Number
    """Of `squared` values."""


def squared(value: Number, unit: int) -> Number:
    return value * value // unit


def amount(total: Total, sums: Sums[Number], unit: int) -> Number:
    """Before scaling. Guarantees that a row adds at most `unit` over a measure's totals."""
    match total:
        case "people":
            return sums.one * unit
        case "sum" | "above":
            return sums.value
        case "below":
            return sums.present * unit - sums.value
        case "square":
            return sums.square
        case "cross":
            return (sums.value - sums.square) * 2
        case "complement":
            return sums.present * unit - sums.value - (sums.value - sums.square)
        case "present":
            return sums.present * unit
        case "missing":
            return (sums.rows - sums.present) * unit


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
        and not any("people" in measure.totals or measure.signed for measure in plan.measures)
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
