"""Arrow's types, and the columns that DuckDB would fail on or misread if they came as they are."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from reticent._errors import DataError

NOT_UTF8 = (
    "(private) A column is stored as text, but holds bytes that are not UTF-8. Save it again as "
    "UTF-8, or as bytes."
)
_PER_SECOND = {"s": 1, "ms": 1000}
_MOST_DIGITS = 38


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values, however they are packed."""
    packed = pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)
    return value_type(kind.value_type) if packed else kind


def zone_of(kind: pa.DataType | None) -> str | None:
    return getattr(kind and value_type(kind), "tz", None)


def read_as(kind: pa.DataType | None, seen: str) -> str:
    """The id of the DuckDB type to read a column as, when DuckDB has `seen` it as another."""
    if kind is None:
        return seen
    kind = value_type(kind)
    # These may arrive as integers, which count a unit that the cell does not name.
    if pa.types.is_duration(kind) or getattr(kind, "extension_name", "") == "pandas.period":
        return "interval"
    return "decimal" if pa.types.is_decimal(kind) else seen


def needs_converting(kind: pa.DataType) -> bool:
    """Whether a column of Parquet must come through `for_duckdb`."""
    kind = value_type(kind)
    too_long = pa.types.is_decimal(kind) and kind.precision > _MOST_DIGITS
    overflows = pa.types.is_timestamp(kind) and _may_overflow(kind)
    return bool(too_long or overflows or isinstance(kind, pa.JsonType))


def for_duckdb(columns: Sequence[Any]) -> pa.Table:
    """The columns as s0, s1, ..., in types for which DuckDB takes every value."""
    return pa.table({f"s{at}": _readable(column) for at, column in enumerate(columns)})


def check_values(column: Any) -> None:
    """Arrow takes text and times of day on trust, and DuckDB then fails on one that is neither."""
    kind = value_type(column.type)
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_time(kind) or kind in (pa.string(), pa.large_string(), pa.string_view()):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            no_time = "(private) A column holds a time of day that is beyond 24 hours. Correct it."
            raise DataError(no_time if pa.types.is_time(kind) else NOT_UTF8) from None


def _may_overflow(kind: pa.DataType) -> bool:
    """DuckDB turns these into microseconds."""
    return (pa.types.is_timestamp(kind) or pa.types.is_duration(kind)) and kind.unit in _PER_SECOND


def _is_odd_decimal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) and (kind.bit_width > 128 or kind.scale < 0))


def _readable(column: Any) -> Any:
    kind = value_type(column.type)
    if isinstance(kind, pa.JsonType):  # DuckDB would parse it
        return column.cast(kind.storage_type)
    if kind == pa.float16():
        return column.cast(pa.float32())
    if not _may_overflow(kind) and not _is_odd_decimal(kind):
        return column
    import pyarrow.compute as pc

    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    column = column.cast(kind)
    if _may_overflow(kind):
        most = 10**12 * _PER_SECOND[kind.unit]  # far beyond the year 9999
        ticks = column.cast(pa.int64())
        inside = pc.and_(pc.less(ticks, most), pc.greater(ticks, -most)).fill_null(False)
        # DuckDB also converts the number that lies under a NULL, so that becomes zero.
        return pc.if_else(inside, pc.if_else(inside, ticks, 0).cast(kind), None)
    # Every digit, as text. Arrow would write 700 as 7E+2 and zero as 0E-38.
    digits = column.cast(pa.decimal256(76, max(kind.scale, 0))).cast(pa.large_string())
    return pc.replace_substring_regex(digits, "^0E.*", "0")
