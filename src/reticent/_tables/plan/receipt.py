"""The shape of a receipt. It is plain JSON, stored as it is, and all of it is public."""

from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

Amounts = Mapping[str, float | str]
"""A cost: `epsilon` and `delta`, and in a zCDP ledger `rho` and `rho_delta`. Unlimited is "inf"."""


class Limits(TypedDict):
    max_rows: int | Literal["auto"]
    max_rows_per_group: int | None
    # The rest is for limits that the release chooses. A plan has chosen none yet.
    norm: NotRequired[str]
    chosen: NotRequired[dict[str, float] | None]
    widening: NotRequired[dict[str, float | None] | None]
    finer_groups: NotRequired[bool]
    """Set if the limits were chosen for another query's groups, which add up to this one's."""


class CutOff(TypedDict):
    """What scaling or clamping took off some aggregates, with its 95% interval."""

    aggregates: list[str]
    cause: str
    unit: str
    amount: float
    amount_low: float
    amount_high: float
    outweighs_noise: bool


class Bias(TypedDict):
    differ: bool
    misleads: bool
    shift: float
    shift_low: float
    shift_high: float


class ExpectedError(TypedDict, total=False):
    """A column's 95% margin. It is None while the row limit is unknown."""

    margin: float | None
    margin_per_row: float
    unit: str
    assumed_rows: int


class CensusLevel(TypedDict):
    areas: int
    share: float
    total_margin: float
    cell_margin: float | None


class Relationship(TypedDict):
    """A marginal that was measured. Distances are shares of the rows: total variation."""

    columns: list[str]
    cells: int
    strength: float
    """From the synthetic rows to what they would be if these columns were unrelated."""
    misfit: float
    """From the synthetic rows to the noisy counts."""
    noise: float
    """From the noisy counts to the real ones, on average."""
    distance_high: float
    """From the synthetic rows to the real ones, at most, with 95% confidence."""


class Synthetic(TypedDict, total=False):
    columns: list[str]
    rows: int | None
    """In a plan, None if the number is to be noisy."""
    population: float
    """The noisy number of real rows, or under survey weights their total weight."""
    measured: list[Relationship]
    unmeasured: list[list[str]]
    """The pairs of columns that were in no marginal together."""
    margin: float
    """In a plan: that of a cell of a typical marginal, at 95%, in rows."""


class Findings(TypedDict):
    """What an answer adds to the receipt of its plan."""

    notes: list[str]
    limits: NotRequired[Limits]
    """A release of several queries has none but its parts'."""
    cut_off: NotRequired[list[CutOff]]
    bias: NotRequired[Bias]


class Receipt(Findings):
    method: str
    noise: str
    paid: Mapping[str, Amounts]
    remaining: Mapping[str, Amounts] | None
    """None under individual accounting, where it is private."""
    weights: dict[str, float]
    parts: NotRequired[dict[str, "Receipt"]]
    # A census
    levels: NotRequired[dict[str, CensusLevel]]
    exact: NotRequired[list[str]]
    # A synthetic table
    synthetic: NotRequired[Synthetic]
    # A plan
    errors: NotRequired[dict[str, ExpectedError]]
    needs: NotRequired[Amounts]
    # An answer from simulated rows
    mock: NotRequired[bool]


def with_findings(receipt: Receipt, found: Findings) -> Receipt:
    """The answer's own notes come first."""
    return {**receipt, **found, "notes": found["notes"] + receipt["notes"]}
