"""The policy file's keys and their types, checked by msgspec."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from reticent._errors import PolicyError, suggest
from reticent._policy.model import LONGEST_LABEL, MOST_ROWS
from reticent._sources import ValueType

_Name = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
_Label = Annotated[str, Meta(min_length=1, max_length=LONGEST_LABEL)]
_Rows = Annotated[int, Meta(ge=1, le=MOST_ROWS)]
_People = Annotated[float, Meta(ge=0, le=1e15)]
_Pair = Annotated[list[Any], Meta(min_length=2, max_length=2)]


class Top(Struct):
    budget: Any
    format: int = 1
    name: _Name | None = None
    source: _Name | None = None
    person: _Name | None = None
    one_row_per_person: bool = False
    weight: _Name | None = None
    ledger: _Name | None = None
    read: Any = {}
    memory_gb: Annotated[float, Meta(ge=0.25, le=1e6)] | None = None
    limits: Any = {}
    columns: dict[_Name, Any] = {}
    tables: dict[_Name, Any] = {}
    spark: Any = {}
    census: Any = {}
    synth: Any = {}


class CensusSection(Struct):
    exact: list[_Name] = []
    complete: list[_Name] = []


class SynthSection(Struct):
    impossible: Annotated[list[_Name], Meta(max_length=200)] = []
    bins: dict[_Name, Annotated[list[Any], Meta(min_length=1, max_length=63)]] = {}


class SparkSection(Struct):
    master: _Name | None = None
    folder: _Name | None = None


class ThroughSection(Struct):
    table: _Name
    on: Annotated[dict[_Name, _Name], Meta(min_length=1)]


class TableSection(Struct):
    source: _Name | None = None
    person: _Name | None = None
    through: Any = None
    public: bool = False
    read: Any = {}
    columns: dict[_Name, Any] = {}


class BudgetSection(Struct):
    epsilon: Any = None
    delta: Any = 0
    people: _People | None = None
    column: _Name | None = None
    range: _Pair | None = None
    accounting: Literal["tiers", "individual"] = "tiers"
    composition: Literal["basic", "zcdp"] = "basic"
    tiers: dict[_Name, Any] = {}


class TierSection(Struct):
    epsilon: Any
    people: _People | None = None


class LimitsSection(Struct):
    max_rows: _Rows | None = None
    max_rows_per_group: _Rows | None = None


class ReadSection(Struct):
    sheet: _Name | None = None
    table: _Name | None = None
    header_line: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    delimiter: str | None = None
    quotes: bool = True
    encoding: _Name | None = None
    decimal: str | None = None
    dates: _Name | None = None
    percent: str | None = None
    timezone: _Name | None = None
    missing: Annotated[list[str | int], Meta(max_length=100)] | None = None
    warnings: bool = True
    accept: tuple[Literal["odd rows", "odd ids", "missing ids"], ...] = ()


class ColumnSection(Struct):
    type: ValueType | None = None
    bounds: _Pair | None = None
    keys: Annotated[list[Any], Meta(min_length=1)] | None = None
    label: _Label | None = None
    labels: dict[Any, Any] = {}


_Section = TypeVar("_Section", bound=Struct)


def section(raw: object, kind: type[_Section], where: str) -> _Section:
    """One table of the policy. `where` is its name in messages."""
    for key in raw if isinstance(raw, Mapping) else ():
        if key not in kind.__struct_fields__:
            hint = suggest(str(key), kind.__struct_fields__)
            if kind is not Top and key in Top.__struct_fields__:
                hint = "Move it to the top, above the first [section]."
            elif kind is not ReadSection and key in ReadSection.__struct_fields__:
                hint = "Move it under [read]."
            raise PolicyError(f"Unknown key {key!r} in {where}. {hint}")
    try:
        return msgspec.convert(raw, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem = re.sub(r" - at `\$\.", " for `", str(error)).replace(" | null", "")
        problem = problem.replace("Object missing required field", "Missing")
        raise PolicyError(
            f"In {where}: {problem[0].lower()}{problem[1:]}. See docs/reference/policy.md."
        ) from None
