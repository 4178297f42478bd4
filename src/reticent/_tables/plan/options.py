"""The options of a release, each declared once: its name, type, parser and help.

Python's keywords, `read_request` and the flags of every command follow from these. The command
line imports this to print its help, so it loads no engine.
"""

import numbers
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Annotated, Any, TypedDict, get_type_hints

from reticent._accounting import parse_delta, parse_epsilon, parse_positive, parse_share
from reticent._errors import QueryError, suggest
from reticent.personal._planner import METHODS

NOISES = ("auto", "laplace", "gaussian")
ENGINES = ("duckdb", "spark")
Number = float | str | Fraction | Decimal


@dataclass(frozen=True)
class Option:
    """An option with a value. `parse` takes it as Python gives it, or as text."""

    metavar: str
    parse: Callable[[Any], object]
    help: str


@dataclass(frozen=True)
class Switch:
    """An option that is True or False. On the command line, `flag` sets it to `value`."""

    flag: str
    value: bool
    help: str


def read_id(id: object) -> str:
    if not isinstance(id, str) or not 0 < len(id) <= 200 or not id.isprintable():
        raise QueryError("An id must be text of 1 to 200 printable characters.")
    return id


def _one_of(name: str, known: Collection[str]) -> Callable[[object], object]:
    def parse(value: object) -> object:
        if value not in known:
            raise QueryError(f"Unknown {name} {value!r}. {suggest(str(value), known)}")
        return value

    return parse


def _rho(value: object) -> Fraction:
    return parse_positive(value, "rho")


def _max_rows(value: object) -> int | str:
    return "auto" if value == "auto" else _rows(value, "max_rows", ', or "auto"')


def _rows_per_group(value: object) -> int:
    return _rows(value, "max_rows_per_group")


def _rows(value: object, name: str, other: str = "") -> int:
    from reticent._policy.model import MOST_ROWS  # a policy loads DuckDB

    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        value = int(value)
    if (
        isinstance(value, numbers.Integral)
        and not isinstance(value, bool)
        and 1 <= int(value) <= MOST_ROWS
    ):
        return int(value)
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


class Payment(TypedDict, total=False):
    """The keywords of every release."""

    epsilon: Annotated[
        Number | None,
        Option("E", parse_epsilon, "The most that anyone pays. Less means more noise."),
    ]
    delta: Annotated[Number | None, Option("D", parse_delta, "Delta to offer, for Gaussian noise.")]
    share: Annotated[
        Number | None,
        Option("S", parse_share, "The part of each lifetime budget to offer: 0.1 or 10%."),
    ]
    rho: Annotated[Number | None, Option("R", _rho, "The most that anyone pays, in a zCDP ledger.")]
    noise: Annotated[str, Option("KIND", _one_of("noise", NOISES), "auto, laplace or gaussian.")]
    max_rows: Annotated[
        int | str | None,
        Option("N", _max_rows, "Rows that one person counts for in full, or auto."),
    ]
    id: Annotated[str | None, Option("NAME", read_id, "A name under which asking again is free.")]
    engine: Annotated[
        str | None,
        Option(
            "NAME", _one_of("engine", ENGINES), "What reads the rows: duckdb (default) or spark."
        ),
    ]


class TierOptions(Payment, total=False):
    """The keywords of a release that can leave tiers out."""

    tiers: Annotated[
        str | Iterable[str] | None,
        Option("A,B", _tiers, "Use these tiers only. A+ is A and all above."),
    ]


_Weighted = Annotated[bool, Switch("--unweighted", False, "Leave out the policy's survey weights.")]


class SynthOptions(TierOptions, total=False):
    """The keywords of `Table.synthesize`. docs/guides/synthetic.md describes each."""

    weighted: _Weighted


class Options(TierOptions, total=False):
    """The keywords of `Table.query` and `Table.plan`. docs/guides/queries.md describes each."""

    method: Annotated[
        str,
        Option(
            "M",
            _one_of("method", METHODS),
            "How tiers count: auto (default), uniform, threshold or affine.",
        ),
    ]
    max_rows_per_group: Annotated[
        int | None, Option("N", _rows_per_group, "The same as --max-rows, within a group.")
    ]
    sample: Annotated[
        Number | None, Option("RATE", _sample, "Take this part of the people, and pay less.")
    ]
    check_limits: Annotated[
        bool, Switch("--check-limits", True, "Spend a tenth on what limits and bounds cut off.")
    ]
    weighted: _Weighted


@cache
def declared(keywords: type) -> dict[str, Option | Switch]:
    """The declarations in one of the classes above, by name."""
    hints = get_type_hints(keywords, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items()}
