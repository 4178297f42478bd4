"""What the user asked for besides the SQL, read and checked."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from reticent._errors import QueryError, suggest
from reticent._policy import Policy
from reticent._tables.plan.frozen import FEW_ROWS
from reticent._tables.plan.measures import RowLimits, share_totals
from reticent._tables.plan.options import (
    Number,
    Options,
    Payment,
    Switch,
    TierOptions,
    declared,
    read_id,
)
from reticent._tables.relation.query import Query
from reticent._tables.relation.room import room_for_rows

__all__ = [
    "Number", "Options", "Payment", "Request", "TierOptions", "read_id", "read_person",
    "read_request", "row_limits",
]  # fmt: skip


@dataclass(frozen=True)
class Request:
    epsilon: Fraction | None = None
    delta: Fraction | None = None
    share: Fraction | None = None
    method: str = "auto"
    tiers: tuple[str, ...] | None = None
    noise: str = "auto"
    max_rows: int | Literal["auto"] | None = None
    max_rows_per_group: int | None = None
    rho: Fraction | None = None
    sample: Fraction | None = None
    check_limits: bool = False
    weighted: bool = True
    """Whether the policy's survey weights apply, if it has any."""
    engine: str | None = None
    """No part of what is asked: every engine gives the same totals."""

    def to_json(self) -> dict[str, Any]:
        """What was set. Defaults are left out, so a later option does not change old requests."""
        return {
            name: str(value)
            if isinstance(value, Fraction)
            else list(value)
            if name == "tiers"
            else value
            for name, value in vars(self).items()
            if value != getattr(Request, name) and name != "engine"
        }


def read_request(options: Payment, allowed: type = Options) -> tuple[Request, str | None]:
    """The request, and the id that it is to be stored under."""
    known = declared(allowed)
    for name in options.keys() - known.keys():
        raise QueryError(f"Unknown option {name!r}. {suggest(name, known)}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if not given.keys() & {"epsilon", "share", "rho"}:
        raise QueryError(
            "Say how much budget to spend: give epsilon, such as 0.5, or share, such as 10%."
        )
    for name, value in given.items():
        if not isinstance(option := known[name], Switch):
            given[name] = option.parse(value)
        elif not isinstance(value, bool):
            raise QueryError(f"{name} must be True or False.")
    id = given.pop("id", None)
    return Request(**given), id


def read_person(person: object) -> str:
    text = str(person)
    if not text.strip() or text != text.encode(errors="replace").decode():
        raise QueryError("Give the person's id as it stands in the source.")
    return text


def row_limits(policy: Policy, query: Query, request: Request) -> RowLimits | None:
    """The limits in force: the request's, or else the policy's. None leaves them to the release."""
    most, (measures, _) = request.max_rows or policy.limits.max_rows, share_totals(query.aggregates)
    if (policy.person is None and not query.joined) and (
        most not in {None, 1, "auto"} or (request.max_rows_per_group or 1) > 1
    ):
        raise QueryError("This table has one row a person, so there is nothing to limit.")
    stretch, units = max(m.stretch for m in measures), max(m.row_units for m in measures)
    if request.max_rows is None and not _is_about(policy, query, stretch, units):
        most = "auto"
    worth = query.most_rows * stretch  # in ordinary rows
    if worth <= (most if isinstance(most, int) else FEW_ROWS / units):  # nothing to choose
        rows = math.ceil(worth)
        per_group = min(request.max_rows_per_group or rows, rows) if query.groups else rows
        return RowLimits(rows, per_group, query.most_rows)
    if most is None or most == "auto":
        if request.max_rows_per_group or (most is None and policy.limits.max_rows_per_group):
            raise QueryError(
                "max_rows_per_group needs a max_rows beside it. Give both, or neither."
            )
        # People in one group count once, however many rows they have.
        counts_people = all(aggregate.kind == "people" for aggregate in query.aggregates)
        return RowLimits(1, 1) if counts_people and query.most_groups == units == 1 else None
    if (request.max_rows_per_group or 0) > most:
        raise QueryError(f"max_rows_per_group is above max_rows, which is {most}. Lower it.")
    per_group = request.max_rows_per_group or policy.limits.max_rows_per_group or most
    return RowLimits(most, min(per_group, most) if query.groups else most, query.most_rows)


def _is_about(policy: Policy, query: Query, stretch: float, row_units: int) -> bool:
    """Whether the policy's limit says how much a person has in this query."""
    if policy.person is None:  # it is about rows before any join
        return False
    if stretch > 1:  # a total on each of a person's rows, or its square, is worth more rows
        return query.most_rows == 1 and stretch <= 1.01 * room_for_rows(policy)
    # If it cannot bind, all that is left to limit is the survey weights.
    return row_units == 1 or query.most_rows > (policy.limits.max_rows or 0)
