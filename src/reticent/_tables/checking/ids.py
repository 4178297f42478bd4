"""Ids that merge people or split them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from reticent._errors import DataError
from reticent._sources import Source
from reticent._sources.headers import name_key
from reticent._tables.checking.rows import Problem, Rows
from reticent._tables.checking.shapes import Form, Shapes, has_integer_ids

_FEWEST_ROUND = 3  # ids, as one in ten ends in a zero anyway
_PERSONAL = re.compile(
    r"(person|user|patient|customer|client|respondent|participant|subject|member|employee|student"
    r"|individual)(id|no|number|key|code)?$|^[pu]?id$|email|^ssn$|^(full)?name$"
)


def damaged_ids(rows: Rows, shapes: Shapes) -> Iterator[Problem]:
    """What a spreadsheet does to ids, and no one cell shows. Keys and foreign keys are ids too."""
    if "odd ids" in rows.reading.accept:
        return
    mixed = {Form.DIGITS, Form.CODE} <= set(shapes.forms.tolist())
    for alias in rows.ids.values():
        integers = has_integer_ids(rows, alias)
        if any(scan.delimiter for scan in rows.cells.scans):
            yield from _rounded(rows, alias, integers)
        if mixed if alias == "person" else not integers:
            yield from _twins(rows, alias)


def _rounded(rows: Rows, alias: str, integers: bool) -> Iterator[Problem]:
    text = f"CAST({alias} AS VARCHAR)"
    long = f"{alias} >= {10**15}" if integers else f"regexp_full_match({text}, '[0-9]{{16,}}')"
    least, most, exact = rows.one(
        f"SELECT min({alias}), max({alias}), bool_or(rtrim({text}[16:], '0') <> '') "
        f"FROM {rows.sql} WHERE {long}"
    )
    distinct = f"SELECT count(DISTINCT {alias}) FROM {rows.sql} WHERE {long}"
    if least != most and not exact and rows.one(distinct)[0] >= _FEWEST_ROUND:
        cause = "have only zeros after 15 digits, as Excel leaves them, which merges people"
        yield _refusal(rows, alias, "rounded_id", long, cause)


def _twins(rows: Rows, alias: str) -> Iterator[Problem]:
    pointed = rf"regexp_full_match({alias}, '[1-9]\d{{0,2}}\.\d{{3}}')"
    twin = f"{pointed} AND replace({alias}, '.', '') IN (SELECT {alias} FROM {rows.sql})"
    if rows.count(pointed) and rows.count(twin):
        other = "a person 1234 too, who" if alias == "person" else "an id 1234 too, which"
        cause = f"are like 1.234, and there is {other} may be the same"
        yield _refusal(rows, alias, "either_id", twin, cause)


def _refusal(rows: Rows, alias: str, kind: str, condition: str, cause: str) -> Problem:
    name, setting = rows.names[alias], rows.accepting("odd ids")
    message = (
        f"Ids in {name!r} {cause}. Export them again as plain text or, if they are right, set "
        f"{setting} in the policy's [read]."
    )
    examples = rows.commonest(alias, condition)
    return Problem(kind, name, message, *rows.where(condition), examples, [setting], refused=True)


def lookalike_ids(rows: Rows) -> Iterator[Problem]:
    likeness = r"regexp_replace(lower(CAST(person AS VARCHAR)), '[\s\p{Z},.\x27]', '', 'g')"
    count, places = rows.where(
        f"person IN (SELECT person FROM (SELECT DISTINCT person FROM {rows.sql}) "
        f"QUALIFY count(*) OVER (PARTITION BY {likeness}) > 1)"
    )
    if count:
        message = (
            f"{count:,} rows have ids that differ only in letter case, spaces or punctuation, "
            "and count as different people. If they are one person, write the id one way."
        )
        yield Problem("lookalike_ids", rows.names["person"], message, count, places)


def possible_ids(source: Source) -> dict[str, str]:
    """Under aliases, the columns that are named as if they identified people."""
    found = {}
    with suppress(DataError):  # JSON Lines with no record
        names = source.columns() if hasattr(source, "columns") else ()
        for at, name in enumerate(filter(lambda name: _PERSONAL.search(name_key(name)), names)):
            with suppress(DataError):  # two columns have the name
                source.check([name])
                found[f"id{at}"] = name
    return found


def repeated_ids(rows: Rows, suspects: Mapping[str, str]) -> Iterator[Problem]:
    for alias, name in suspects.items():
        count, places = rows.where(
            f"{alias} IN (SELECT {alias} FROM {rows.sql} GROUP BY 1 HAVING count(*) > 1)"
        )
        if count:
            message = (
                f"one_row_per_person looks false: {count:,} rows share their {name!r} with "
                "another. If that column identifies people, make it the policy's `person`."
            )
            yield Problem("repeated_id", name, message, count, places)
