"""The [columns] sections: each column's type, bounds and keys."""

import math
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from reticent._errors import PolicyError
from reticent._policy.model import LONGEST_LABEL, Column, Labels
from reticent._policy.sections import ColumnSection, section
from reticent._sources import Value, ValueType

MOST_KEYS = 10_000_000


def read_column(name: str, raw: object) -> Column:
    where = f"[columns.{name}]"
    if isinstance(raw, Mapping) and isinstance(raw.get("keys"), range):
        _check_count(raw["keys"], where)
        raw = {**raw, "keys": list(raw["keys"])}
    column = section(raw, ColumnSection, where)
    _check_count(column.keys or (), where)
    examples = column.bounds or column.keys or []
    kind = column.type or (_type_of(examples[0]) if examples else None)
    if kind is None:
        raise PolicyError(
            f"{where} needs `bounds` (to sum or average it), `keys` (to group by it) or a `type`: "
            "number, integer, text, date, timestamp or boolean."
        )
    if kind == "timestamp" and column.keys:
        raise PolicyError(
            f"{where} is a timestamp, which has no `keys`. Give it `bounds`, and group by its "
            "date or by a part of it."
        )
    bounds: Any = column.bounds and tuple(read_value(bound, kind, where) for bound in column.bounds)
    if bounds and kind in {"text", "boolean"}:
        raise PolicyError(f"{where} has `bounds` that are not numbers or dates. Use `keys`.")
    if bounds and not bounds[0] < bounds[1]:
        raise PolicyError(f"The bounds in {where} must be [low, high], with low below high.")
    keys = tuple(read_value(key, kind, where) for key in column.keys) if column.keys else None
    if keys and len(set(keys)) < len(keys):
        raise PolicyError(f"A key stands twice in {where}. List each once.")
    if kind in {"number", "integer"} and any(abs(key) > 2**53 for key in column.keys or ()):
        raise PolicyError(f"A key in {where} is too large to compare exactly. Quote the keys.")
    named = _key_labels(column.labels, kind, keys, where)
    labels = Labels(name, column.label, named) if column.label or named else None
    return Column(kind, bounds, keys, labels=labels)


def _key_labels(
    given: Mapping[Any, Any], kind: ValueType, keys: Sequence[Value] | None, where: str
) -> dict[Value, str]:
    if given and kind == "timestamp":
        raise PolicyError(f"{where} is a timestamp, which has no keys. Remove `labels`.")
    labels: dict[Value, str] = {}
    listed = set(keys) if given and keys else None
    for written, label in given.items():
        if not _is_label(label):
            raise PolicyError(
                f"In {where}, the label of {written!r} must be text of 1 to {LONGEST_LABEL} "
                'characters. A key with a dot needs quotes: labels = { "1.5" = "Half" }.'
            )
        key = read_value(_from_toml_key(written, kind), kind, f"the `labels` of {where}")
        if listed and key not in listed:
            raise PolicyError(
                f"{where} has a label for {written!r}, which is not among its `keys`. Correct it."
            )
        if key in labels:
            raise PolicyError(f"{where} has two labels for the key {written!r}. Keep one.")
        labels[key] = label
    return labels


def _is_label(text: object) -> bool:
    return isinstance(text, str) and bool(text.strip()) and len(text) <= LONGEST_LABEL


def _from_toml_key(key: object, kind: ValueType) -> object:
    """In TOML, what stands before the = is always text."""
    if isinstance(key, str) and kind == "boolean":
        return {"true": True, "false": False}.get(key, key)
    if isinstance(key, str) and kind in {"number", "integer"}:
        with suppress(ValueError):
            return float(key)
    return key


def _check_count(keys: Sequence[object], where: str) -> None:
    if keys[MOST_KEYS : MOST_KEYS + 1]:  # len() fails on a huge range
        raise PolicyError(f"{where} has over {MOST_KEYS:,} keys. List fewer, or merge some.")


def _type_of(value: object) -> ValueType | None:
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, str):
        return "text"
    if isinstance(value, date):
        return "timestamp" if isinstance(value, datetime) else "date"
    return "number" if isinstance(value, numbers.Real) else None


def _local_time(value: object, where: str) -> datetime:
    with suppress(ValueError):
        # A day alone is refused: as the upper bound, it could mean its start or its end.
        time = datetime.fromisoformat(value) if isinstance(value, str) and ":" in value else value
        if isinstance(time, datetime) and time.tzinfo is None:
            return datetime.combine(time.date(), time.time())  # not a subclass, such as pandas'
    raise PolicyError(
        f"{str(value)!r} in {where} is not a local date and time. Write it like "
        "2024-12-31T23:59:59, with no offset: `timezone` in [read] says whose time it is."
    )


def read_value(value: Any, kind: ValueType, where: str) -> Value:
    """A bound or key in the form that the engine compares."""
    if kind == "timestamp":
        return _local_time(value, where)
    found = _type_of(value)
    try:
        if found == "number" and kind in {"number", "integer"}:
            if math.isfinite(value) and (kind == "number" or value == int(value)):
                return float(value)
        elif found == "text" and kind in {"text", "date"}:
            return date.fromisoformat(value) if kind == "date" else str(value.encode().decode())
        elif found == kind:
            return value if isinstance(value, date) else bool(value)
    except (ValueError, OverflowError):
        pass
    raise PolicyError(
        f"{value!r} in {where} is not a valid {kind}. Bounds and keys must be finite, and all of "
        "the column's `type`."
    )
