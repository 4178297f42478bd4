"""What a request may hold. The OpenAPI description comes from these types."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

Amount = int | float | str | None
_FRACTION = re.compile(r"[0-9]{1,60}/[1-9][0-9]{0,59}")  # as the history writes an amount


class Question(Struct, forbid_unknown_fields=True, omit_defaults=True):
    sql: Annotated[
        str | dict[str, Any],
        Meta(description="One SELECT, or several by name that are charged as one release."),
    ]
    epsilon: Annotated[Amount, Meta(description="The most that anyone pays.")] = None
    delta: Annotated[Amount, Meta(description="Delta to offer, for Gaussian noise.")] = None
    share: Annotated[Amount, Meta(description="The part of each lifetime budget to offer.")] = None
    rho: Annotated[Amount, Meta(description="The most that anyone pays, in zCDP.")] = None
    noise: Literal["auto", "laplace", "gaussian"] | None = None
    method: Literal["auto", "uniform", "threshold", "affine"] | None = None
    tiers: str | list[str] | None = None
    max_rows: int | str | None = None
    max_rows_per_group: int | None = None
    sample: Amount = None
    check_limits: bool | None = None
    weighted: bool | None = None
    id: Annotated[str | None, Meta(description="A name under which asking again is free.")] = None

    def options(self) -> dict[str, Any]:
        given = dict(msgspec.to_builtins(self))
        amounts = given.keys() & {"epsilon", "delta", "share", "rho", "sample", "margin"}
        return given | {
            n: Fraction(given[n]) for n in amounts if _FRACTION.fullmatch(str(given[n]))
        }


class Query(Question):
    mock: Annotated[bool, Meta(description="Answer for free, from simulated rows.")] = False


class Preview(Question):
    margin: Annotated[
        Amount | dict[str, Amount], Meta(description="Find the budget for this 95% margin.")
    ] = None


class Refusal(Struct):
    error: Annotated[str, Meta(description="The cause and the remedy.")]
    kind: str
