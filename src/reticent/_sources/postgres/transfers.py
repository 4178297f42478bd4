"""How a column of each type travels: exactly, and in a form that every value has."""

from dataclasses import dataclass, replace

import pyarrow as pa

from reticent._sources.postgres.catalogue import Column

_AS_STORED = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
}
# The first and last values that can be read. With a zone, they must be so in every zone.
_TIMES = {
    "date": (pa.date32(), "0001-01-01", "9999-12-31"),
    "timestamp": (pa.timestamp("us"), "0001-01-01", "9999-12-31 23:59:59.999999"),
    "timestamptz": (pa.timestamp("us", "UTC"), "0001-01-02", "9999-12-31"),
}
_TEXTS = {"text", "varchar", "bpchar", "name"}  # the cast drops the padding of char(n)
_MONEY = 38, 10  # it has 19 digits, of which the server's locale makes up to 10 decimals


@dataclass(frozen=True)
class Transfer:
    sent: str
    """PostgreSQL's SQL."""
    type: pa.DataType
    """As it arrives."""
    stated: pa.DataType
    """The nearest to the column's own."""
    cast: str | None = None
    """The DuckDB type to turn it into."""
    is_written_number: bool = False


def transfer(column: Column, *, is_id: bool = False) -> Transfer:
    cell, name = column.sql, column.type
    if name in _AS_STORED:
        return Transfer(f"{cell}::{name}", _AS_STORED[name], _AS_STORED[name])
    if name in _TIMES:  # infinity, and years BC, still compare with other dates as they should
        kind, first, last = _TIMES[name]
        sent = (
            f"CASE WHEN {cell} < '{first}'::{name} THEN '{first}' "
            f"WHEN {cell} > '{last}'::{name} THEN '{last}' ELSE {cell}::{name} END"
        )
        return Transfer(sent, kind, kind)
    if name == "money":
        return _decimal(f"{cell}::numeric", *_MONEY)
    if name == "numeric":
        digits, decimals = divmod(column.modifier - 4, 1 << 16)
        if 0 < digits <= 38 and decimals <= digits:
            return _decimal(cell, digits, decimals)
        sent = f"trim_scale(NULLIF({cell}, 'NaN'))::text"
        return Transfer(sent, pa.string(), pa.float64(), is_written_number=True)
    text = _text(column, is_id)
    return replace(text, stated=pa.list_(pa.string())) if name == "nested" else text


def _decimal(cell: str, digits: int, decimals: int) -> Transfer:
    """Through its text, as a float would round long ids. NaN becomes NULL."""
    if not decimals and digits <= 18:
        return Transfer(f"{cell}::text", pa.string(), pa.int64(), "BIGINT")
    stated = pa.decimal128(digits, decimals)
    return Transfer(f"{cell}::text", pa.string(), stated, f"DECIMAL({digits}, {decimals})")


def _text(column: Column, is_id: bool) -> Transfer:
    sent = f"{column.sql}::text"
    if column.type not in _TEXTS:  # concat prints any type, where a cast could be a user's function
        sent = f"CASE WHEN num_nulls({column.sql}) = 0 THEN concat({column.sql}) END"
    if column.type == "citext" and is_id:  # to the database, Ann and ANN are one person
        sent = f'lower({sent} COLLATE "default")'
    if column.unencoded:  # the server would fail on a cell that is not UTF-8
        return Transfer(f"convert_to({sent}, 'SQL_ASCII')", pa.binary(), pa.string())
    return Transfer(sent, pa.string(), pa.string())
