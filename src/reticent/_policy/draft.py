"""A first policy. What is in force comes from the source's names and metadata alone."""

import json
import re
import textwrap
from collections.abc import Iterator
from datetime import date

import pyarrow as pa

from reticent._policy.proposals import Setting, Survey
from reticent._sources import ReadOptions, Value, ValueType

_PROPOSED = "# proposed: "
_PRIVATE = """#
# (private) What is marked `proposed` was worked out from the rows, and is not in force. Confirm
# what you know to be true of the file's format, by deleting its line up to the mark's colon.
# Delete the rest, and this paragraph, before anyone else sees the file.
"""
_WHO = """
# Who is protected? Keep one of these.
# person = "COLUMN"            # the column that identifies a person
# one_row_per_person = true    # only if nobody can have two rows
"""
_COLUMNS = """
# Only the columns below can be queried: delete those that should not be.
#
# To sum or average a column, give its bounds; to group by it, give its keys:
#     bounds = [0, 100]
#     keys = ["north", "south"]
# Take them from what you know (a codebook, the questionnaire), never from the rows, since this
# file is public. Or pay for them: `reticent bounds POLICY COLUMN` buys bounds, and GROUP BY on a
# column with no keys selects them privately, at a cost in delta.
"""
_UNTYPED = """#
# The file does not state types, so these start as text. Change `type` to number, integer, date,
# timestamp or boolean where that is what a column holds.
"""
_SETTINGS = {
    "decimal": '# decimal = ","          # 1.234,5; or "." for 1,234.5\n',
    "dates": '# dates = "day-first"    # 03/04/2025 is in April; or "month-first"\n',
}


def draft_policy(
    name: str,
    source: str,
    who: str | bool,
    found: Survey,
    reading: ReadOptions,
    epsilon: str | None,
) -> str:
    """The text of a policy. No privacy parameter is filled in that the custodian did not give.

    `who` is the person's column, which `found` leaves out, or else whether each row is a person.
    """
    unit = "one_row_per_person" if who is True else "person"
    text = (
        "# A policy is public. `reticent check` tests it against the rows, free.\n"
        + _PRIVATE * found.has_proposals
        + f"\nname = {_toml(name)}\nsource = {_toml(source)}\n"
        + (_WHO if who is False else f"{unit} = {_toml(who)}\n")
        + "\n[budget]\n# What each person can lose over the table's lifetime. `reticent explain "
        "--epsilon 1` says\n# what a value means.\n"
        + (f"epsilon = {epsilon}\n" if epsilon else "# epsilon = 1\n")
        + "# delta = 1e-6           # for Gaussian noise and private keys; well below 1 / people\n"
    )
    if isinstance(who, str):
        text += (
            "\n[limits]\n# The rows that one person counts for in full. More means more noise.\n"
            "# max_rows = 10\n"
        )
    return text + "".join([*_read(found, reading), *_columns(found)])


def _read(found: Survey, reading: ReadOptions) -> Iterator[str]:
    yield "\n[read]\n"
    for key in "sheet", "table", "header_line", "encoding":
        if value := getattr(reading, key):
            yield f"{key} = {_toml(value)}\n"
    if hints := [hint for key, hint in _SETTINGS.items() if key not in found.settings]:
        yield "# If the file writes numbers or dates that can be read in two ways, say which.\n"
        yield from hints
    for key, setting in found.settings.items():
        yield _proposal(key, setting)


def _proposal(key: str, setting: Setting) -> str:
    """Where the rows fit several values, confirming every proposal must not pick one."""
    lines = [f"{key} = {_toml(value)}" for value in setting.values]
    if lines[1:]:
        return f"\n# (private) The rows fit each of these. Keep the one meant. {setting.why}\n" + (
            "".join(f"# {line}\n" for line in lines)
        )
    why = textwrap.fill(setting.why, 100, initial_indent="# ", subsequent_indent="# ")
    return f"\n{why}\n{_PROPOSED}{lines[0]}\n"


def _columns(found: Survey) -> Iterator[str]:
    columns = {column: stored for column, stored in found.columns.items() if column}
    yield _COLUMNS + _UNTYPED * any(stored is None for stored in columns.values())
    for column, stored in columns.items():
        key = column if re.fullmatch(r"[A-Za-z0-9_-]+", column) else _toml(column)
        keys = found.keys.get(column, ())
        kind = "text" if stored is None else _type_of(stored)
        if kind is None or "\0" in column:
            yield f"\n# {key} cannot be queried: it holds no plain values.\n"
            continue
        proposed = f'  {_PROPOSED}type = "{found.types[column]}"' if column in found.types else ""
        yield f'\n[columns.{key}]\ntype = "{kind}"{proposed}\n'
        if keys:
            yield f"keys = {_toml(list(keys))}\n"


def _toml(value: Value | list[str] | list[Value]) -> str:
    """A TOML value with its control characters escaped, so that it stays within its line."""
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, date):
        return value.isoformat()
    return "".join(
        each if each.isprintable() else f"\\U{ord(each):08X}"
        for each in json.dumps(value, ensure_ascii=False)
    )


def _type_of(stored: pa.DataType) -> ValueType | None:
    if pa.types.is_dictionary(stored):
        return _type_of(stored.value_type)
    if pa.types.is_boolean(stored):
        return "boolean"
    if pa.types.is_integer(stored):
        return "integer"
    if pa.types.is_floating(stored) or pa.types.is_decimal(stored):
        return "number"
    if pa.types.is_timestamp(stored):
        return "timestamp"
    if pa.types.is_date(stored):
        return "date"
    return None if pa.types.is_nested(stored) else "text"
