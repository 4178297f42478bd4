"""What the user asked to have copied, read and checked against the policy. No row is read."""

import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from reticent._errors import QueryError, suggest
from reticent._policy import Policy
from reticent._sources.headers import name_key
from reticent._synth.domains import keys_of
from reticent._tables.relation.keys import key_columns
from reticent._tables.sql.catalog import match

MOST_COLUMNS, MOST_KEYS, MOST_ROWS = 100, 100_000, 10**9
_MOST_TOGETHER = 3


@dataclass(frozen=True)
class Question:
    columns: tuple[str, ...]
    """Empty for all that can be copied."""
    focus: tuple[tuple[str, ...], ...]
    rows: int | None

    def to_json(self) -> dict[str, Any]:
        """The number of rows is left out, as the same release can give any number."""
        given = {"columns": list(self.columns), "focus": [list(each) for each in self.focus]}
        return {name: value for name, value in given.items() if value}


def read_question(columns: object, focus: object, rows: object) -> Question:
    entries = [focus] if isinstance(focus, str) else () if focus is None else focus
    if not isinstance(entries, Iterable):
        raise QueryError('focus must list columns or pairs, as in ["age", ("sex", "income")].')
    return Question(
        () if columns is None else _names(columns, "columns"),
        tuple(_names(each, "Each focus") for each in entries),
        None if rows is None else read_rows(rows),
    )


def read_rows(rows: object) -> int:
    if isinstance(rows, str) and rows.isascii() and rows.isdigit() and len(rows) < 20:
        rows = int(rows)
    whole = isinstance(rows, numbers.Integral) and not isinstance(rows, bool)
    if not (whole and 1 <= (count := int(rows)) <= MOST_ROWS):  # type: ignore[call-overload]
        raise QueryError(f"rows must be a whole number from 1 to {MOST_ROWS:,}, not {rows!r}.")
    return int(count)


def _names(given: object, what: str) -> tuple[str, ...]:
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
    listed = list(names) if isinstance(names, Iterable) else []
    if not listed or not all(isinstance(name, str) and name for name in listed):
        raise QueryError(f"{what} must name one or more columns, as a list or as 'a,b'.")
    return tuple(map(str, listed))


def chosen_columns(question: Question, policy: Policy, *, weighted: bool) -> list[str]:
    """By their names in the policy."""
    if question.columns:
        names = _known(question.columns, policy.columns, "is not under [columns] in the policy")
        for name in names:
            if reason := _withheld(name, policy, weighted) or _unknowable(name, policy):
                raise QueryError(f"{name!r} cannot be in a synthetic table: {reason}")
    else:
        names = [
            name
            for name in policy.columns
            if not (_withheld(name, policy, weighted) or _unknowable(name, policy))
        ]
    if not names:
        raise QueryError(
            "The policy has no column to copy. Declare some under [columns], with `keys` or "
            "`bounds`. The id and the tier never come out."
        )
    if len(names) > MOST_COLUMNS:
        raise QueryError(
            f"{len(names):,} columns are too wide a table: the most is {MOST_COLUMNS}. Name fewer "
            "with --columns."
        )
    return names


def left_out_notes(question: Question, policy: Policy, *, weighted: bool) -> Iterator[str]:
    for name in () if question.columns else policy.columns:
        if not _withheld(name, policy, weighted) and (reason := _unknowable(name, policy)):
            yield f"{name} is left out: {reason}"


def chosen_focus(question: Question, names: list[str]) -> list[tuple[int, ...]]:
    """By the columns' places, each set once."""
    if any(len(each) > _MOST_TOGETHER for each in question.focus):
        raise QueryError(
            f"A focus is a column, or up to {_MOST_TOGETHER} to keep together. Give --focus once "
            "for each."
        )
    found = (_known(each, names, "is not among the columns to copy") for each in question.focus)
    return list(dict.fromkeys(tuple(sorted(map(names.index, each))) for each in found))


def _known(given: Iterable[str], known: Iterable[str], otherwise: str) -> list[str]:
    names, options = list[str](), list(known)
    for each in given:
        if (name := match(each, options)) is None:
            raise QueryError(f"{each!r} {otherwise}. {suggest(each, options)}")
        if name in names:
            raise QueryError(f"{name!r} is named twice. Name it once.")
        names.append(name)
    return names


def _withheld(name: str, policy: Policy, weighted: bool) -> str | None:
    """Names are compared as a header's are, so no other spelling reaches the same column."""
    key = name_key(name)
    if key in map(name_key, key_columns(policy, policy.name)):
        return "it is an id, and ids never come out."
    if policy.budget.column is not None and key == name_key(policy.budget.column):
        return "it is the tier, which never comes out."
    if weighted and policy.weight is not None and key == name_key(policy.weight):
        return (
            "it is the survey weight, and the rows are already drawn in proportion to it. To copy "
            "the sample with its weights, add --unweighted."
        )
    return None


def _unknowable(name: str, policy: Policy) -> str | None:
    column = policy.columns[name]
    if len(keys := keys_of(column)) > MOST_KEYS:
        return f"it has over {MOST_KEYS:,} keys. Merge some."
    if keys or column.bounds:
        return None
    if column.type == "text":
        return "it has no public `keys`. Declare them in the policy."
    bought = ", or buy them with `reticent bounds`" * (column.type in {"number", "integer"})
    return f"it has no `bounds`. Declare them in the policy{bought}."
