"""Columns in which each cell has a type of its own, as in a workbook or in SQLite."""

import codecs
from collections.abc import Sequence
from datetime import date, datetime
from itertools import repeat
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reticent._sources.scans import unnamed

_type_of = np.frompyfunc(type, 1, 1)
# A character for each byte. Balances are stored under ids spelt so: another table would reset them.
_SIGNS = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))


def mixed_table(columns: Sequence[Sequence[Any]], lines: Any = None) -> pa.Table:
    """A batch of a `mixed` part."""
    texts, numeric = zip(*map(_as_text, columns), strict=True)
    return unnamed([*texts, *numeric, *([] if lines is None else [pa.array(lines, pa.int64())])])


def _as_text(cells: Sequence[Any]) -> tuple[Any, Any]:
    """Each cell as text, and whether it is a number. Those of a type are converted together."""
    values = np.fromiter(cells, object, len(cells))
    kinds = _type_of(values)
    texts, numeric = pa.nulls(len(values), pa.string()), np.zeros(len(values), bool)
    for kind in set(kinds) - {type(None)}:
        chosen = kinds == kind
        texts = pc.replace_with_mask(texts, pa.array(chosen), _written(values[chosen], kind))
        numeric |= chosen & (kind in {int, float})
    return pc.if_else(pc.equal(texts, ""), None, texts), pa.array(numeric)


def _written(values: Any, kind: type) -> Any:
    if kind is bytes:
        return _blobs_as_text(values)
    if kind in {str, bool, date, datetime}:
        return pa.array(values).cast(pa.string())
    if kind is float:
        # Whole numbers lose their ".0". Past 2^53 they keep an exponent, which no id may have.
        floats = values.astype(np.float64)
        whole = (np.abs(floats) < 2**53) & (floats == np.trunc(floats))
        integers = pa.array(np.where(whole, floats, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, integers, pa.array(floats).cast(pa.string()))
    return pa.array(map(str, values), pa.string())  # an integer may be beyond 64 bits


def _blobs_as_text(blobs: Any) -> Any:
    """As UTF-8, or else byte by byte, which keeps binary ids such as UUIDs apart."""
    texts = pa.array(map(methodcaller("decode", "utf-8", "replace"), blobs), pa.string())
    valid = pc.equal(texts.cast(pa.binary()), pa.array(blobs, pa.binary()))
    spelt = map(itemgetter(0), map(codecs.charmap_decode, blobs, repeat("strict"), repeat(_SIGNS)))
    return pc.if_else(valid, texts, pa.array(spelt, pa.string()))
