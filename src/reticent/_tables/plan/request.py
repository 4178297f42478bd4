"""What the user asked for besides the SQL, read and checked."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal, TypedDict

from reticent._accounting import parse_delta, parse_epsilon, parse_positive, parse_share
from reticent._errors import QueryError, suggest
from reticent._policy import Policy
from reticent._policy.model import MOST_ROWS
from reticent._tables.plan.measures import RowLimits
from reticent._tables.relation.query import Query
from reticent.personal._planner import METHODS

NOISES = ("auto", "laplace", "gaussian")
ENGINES = ("duckdb", "spark")
_FEW_ROWS = 4
Number = float | str | Fraction | Decimal


class Payment(TypedDict, total=False):
    """The keywords of every release."""

    epsilon: Number | None
    delta: Number | None
    share: Number | None
    rho: Number | None
    noise: str
    max_rows: int | str | None
    id: str | None
    engine: str | None


class TierOptions(Payment, total=False):
    """The keywords of a release that can leave tiers out."""

    tiers: str | Iterable[str] | None


class Options(TierOptions, total=False):
    """The keywords of `Table.query` and `Table.plan`. docs/guides/queries.md describes each."""

    method: str
    max_rows_per_group: int | None
    sample: Number | None
    check_limits: bool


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
    for name in options.keys() - allowed.__annotations__.keys():
        raise QueryError(f"Unknown option {name!r}. {suggest(name, allowed.__annotations__)}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if not given.keys() & {"epsilon", "share", "rho"}:
        raise QueryError(
            "Say how much budget to spend: give epsilon, such as 0.5, or share, such as 10%."
        )
    for name, read in ("epsilon", parse_epsilon), ("delta", parse_delta), ("share", parse_share):
        if name in given:
            given[name] = read(given[name])
    if "rho" in given:
        given["rho"] = parse_positive(given["rho"], "rho")
    if "sample" in given:
        given["sample"] = _sample(given["sample"])
    if not isinstance(given.get("check_limits", False), bool):
        raise QueryError("check_limits must be True or False.")
    for name, known in ("method", METHODS), ("noise", NOISES), ("engine", ENGINES):
        if name in given and given[name] not in known:
            raise QueryError(f"Unknown {name} {given[name]!r}. {suggest(str(given[name]), known)}")
    for name in given.keys() & {"max_rows", "max_rows_per_group"}:
        given[name] = _rows(given[name], name)
    if "tiers" in given:
        given["tiers"] = _tiers(given["tiers"])
    id = given.pop("id", None)
    return Request(**given), None if id is None else read_id(id)


def read_id(id: object) -> str:
    if not isinstance(id, str) or not 0 < len(id) <= 200 or not id.isprintable():
        raise QueryError("An id must be text of 1 to 200 printable characters.")
    return id


def read_person(person: object) -> str:
    text = str(person)
    if not text.strip() or text != text.encode(errors="replace").decode():
        raise QueryError("Give the person's id as it stands in the source.")
    return text


def _rows(value: object, name: str) -> int | str:
    if value == "auto" and name == "max_rows":
        return "auto"
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        value = int(value)
    if (
        isinstance(value, numbers.Integral)
        and not isinstance(value, bool)
        and 1 <= int(value) <= MOST_ROWS
    ):
        return int(value)
    other = ', or "auto"' * (name == "max_rows")
    raise QueryError(
        f"{name} must be a whole number from 1 to {MOST_ROWS:,}{other}, not {value!r}."
    )


def _sample(value: object) -> Fraction | None:
    rate = parse_share(value, "sample")
    if rate < Fraction(1, 10**9):
        raise QueryError(f"A sample of {value} would hold nobody. Take at least 1e-9.")
    return rate if rate < 1 else None


def _tiers(value: object) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, Iterable) or not (tiers := {str(name).strip() for name in names}):
        raise QueryError("tiers must name at least one tier, as a list or as 'a,b'.")
    return tuple(sorted(tiers))


def row_limits(policy: Policy, query: Query, request: Request) -> RowLimits | None:
    """The limits in force: the request's, or else the policy's. None leaves them to the release."""
    most = request.max_rows or policy.limits.max_rows
    if policy.person is None and not query.joined:
        if most not in {None, 1, "auto"} or (request.max_rows_per_group or 1) > 1:
            raise QueryError("This table has one row a person, so there is nothing to limit.")
        return RowLimits(1, 1)
    if policy.person is None and request.max_rows is None:
        most = "auto"  # the policy's limit is about rows before any join
    if query.most_rows <= (most if isinstance(most, int) else _FEW_ROWS):  # too few for a choice
        rows = int(query.most_rows)
        return RowLimits(
            rows, min(request.max_rows_per_group or rows, rows) if query.groups else rows
        )
    if most is None or most == "auto":
        if request.max_rows_per_group or (most is None and policy.limits.max_rows_per_group):
            raise QueryError(
                "max_rows_per_group needs a max_rows beside it. Give both, or neither."
            )
        # People in one group count once, however many rows they have.
        counts_people = all(aggregate.kind == "people" for aggregate in query.aggregates)
        return RowLimits(1, 1) if counts_people and query.most_groups == 1 else None
    if (request.max_rows_per_group or 0) > most:
        raise QueryError(f"max_rows_per_group is above max_rows, which is {most}. Lower it.")
    per_group = request.max_rows_per_group or policy.limits.max_rows_per_group or most
    return RowLimits(most, min(per_group, most) if query.groups else most)
