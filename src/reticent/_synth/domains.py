"""The values that a column can have, by the policy alone, and their integer codes."""

import math
from datetime import date, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, structs

from reticent._policy import Column
from reticent._sources import Value, ValueType
from reticent._tables.engines.joint import Int64s
from reticent._tables.plan.attributes import Attribute
from reticent._tables.plan.measures import Grid
from reticent._tables.relation.expressions import Expr, apply
from reticent._tables.relation.values import DAY, SECOND, position
from reticent._tables.render.wording import key_text, one_line

_EPOCH = datetime(1970, 1, 1)
_SECONDS_A_DAY = DAY // SECOND
_DIGITS, _LEAST_TICKS, _MOST_TICK = 6, 1e6, 1e15  # a float holds whole numbers up to the last


class Domain(Struct, frozen=True, omit_defaults=True):
    """Codes run from `first` to `last`. With keys they are places among those.

    Otherwise they count days or seconds from 1970, or units of the number's last digit.
    """

    name: str
    type: ValueType
    first: int
    last: int
    digits: int = 0
    keys: tuple[str | float | bool, ...] = ()
    """A date is ISO text."""
    label: str | None = None
    labels: dict[str, str] = {}

    @property
    def is_amount(self) -> bool:
        return self.type in {"number", "integer"} and not self.keys

    def place(self, value: Value) -> float:
        """Where a value lies among the codes of a column without keys."""
        if isinstance(value, date):
            since = position(value) * (1 if isinstance(value, datetime) else DAY) - position(_EPOCH)
            return since / (DAY if self.type == "date" else SECOND)
        place = float(value) * 10.0**self.digits
        # 0.07 x 100 is not 7, as floats have it.
        return round(place) if abs(place) < 2**53 and self._number(round(place)) == value else place

    def rounded(self, digits: int) -> "Domain":
        """Its numbers that have no more than these digits after the point."""
        step = 10 ** (self.digits - digits)
        first, last = -(-self.first // step), self.last // step
        return structs.replace(self, first=first, last=last, digits=digits)

    def values(self, codes: Int64s, null: Any = None) -> pa.Array:
        """`null` marks the rows that have no value."""
        if self.keys:
            return self._key_array().take(pa.array(codes, mask=null))
        if self.type == "date":
            return pa.array(codes.astype(np.int32), mask=null).cast(pa.date32())
        if self.type == "timestamp":
            return pa.array(codes * SECOND, mask=null).cast(pa.timestamp("us"))
        return pa.array(self._number(codes) if self.digits else codes, mask=null)

    def codes(self, values: pa.Array) -> Int64s:
        """The nearest to each value. NULL and what is no key have the code after the last."""
        if self.keys:
            found = pc.index_in(values, self._key_array().cast(values.type, safe=False))
        else:
            numbers, fineness = values, 10.0**self.digits
            if self.type in {"date", "timestamp"}:
                numbers = values.cast(pa.timestamp("us")).cast(pa.int64())
                fineness = 1 / (DAY if self.type == "date" else SECOND)
            ticks = pc.multiply(numbers.cast(pa.float64(), safe=False), fineness)
            ticks = pc.min_element_wise(pc.round(ticks), float(self.last), skip_nulls=False)
            found = pc.max_element_wise(ticks, float(self.first), skip_nulls=False)
        return np.asarray(found.cast(pa.int64()).fill_null(self.last + 1))

    def _number(self, codes: Any) -> Any:
        # Dividing by a power of ten gives the float that the decimal would be read as.
        return codes / 10.0**self.digits if self.digits > 0 else codes * 10.0**-self.digits

    def _key_array(self) -> pa.Array:
        keys = pa.array(self.keys)
        if self.type == "date":
            return keys.cast(pa.date32())
        whole = all(isinstance(key, float) and key.is_integer() for key in self.keys)
        return keys.cast(pa.int64()) if whole else keys


def keys_of(column: Column) -> tuple[Value, ...]:
    """Numbers and dates are put in order, so that neighbours can share a bin."""
    keys: Any = column.keys or ((False, True) if column.type == "boolean" else ())
    return tuple(keys if column.type == "text" else sorted(keys))


def domain_of(name: str, column: Column) -> Domain:
    """Assumes that the column has keys or bounds."""
    label, labels = None, {}
    if column.labels:
        label = column.labels.label and one_line(column.labels.label)
        labels = {key_text(key): one_line(text) for key, text in column.labels.keys.items()}
    if keys := keys_of(column):
        plain = tuple(key.isoformat() if isinstance(key, date) else key for key in keys)
        return Domain(name, column.type, 0, len(keys) - 1, 0, plain, label, labels)
    assert column.bounds
    domain = Domain(name, column.type, 0, 0, _digits(column), (), label, labels)
    low, high = map(domain.place, column.bounds)
    first = math.ceil(low)
    return structs.replace(domain, first=first, last=max(math.floor(high), first))


def _digits(column: Column) -> int:
    assert column.bounds
    low, high = column.bounds
    if isinstance(low, date) or isinstance(high, date):
        return 0
    most = math.floor(math.log10(_MOST_TICK) - math.log10(max(-low, high)))
    fine = math.ceil(math.log10(_LEAST_TICKS) - math.log10(min(high - low, 1e300)))
    return min(0 if column.type == "integer" else max(_DIGITS, fine), most, 300)


def attribute_of(domain: Domain, column: Column, expr: Expr) -> Attribute:
    """An engine's way to the same codes."""
    if domain.keys:
        return Attribute(expr, keys=keys_of(column))
    fineness = 10.0**domain.digits
    if domain.type in {"date", "timestamp"}:
        expr = apply("epoch", expr)
        fineness = 1 / _SECONDS_A_DAY if domain.type == "date" else 1.0
    return Attribute(
        expr, grid=Grid(domain.first / fineness, domain.last / fineness, 0.0, fineness)
    )
