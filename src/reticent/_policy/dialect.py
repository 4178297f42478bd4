"""The [read] section: what a file's header cannot say about how to read it."""

import codecs
import io
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from reticent._errors import PolicyError, suggest
from reticent._policy.sections import ReadSection, section
from reticent._sources import ReadOptions
from reticent._sources.settings import COUNTED_DATES, USUAL_MISSING
from reticent._sources.zones import UTC, known_zone, offset_seconds, zone_names

_DATE_PARTS = ("d", "mbB", "yY")


def read_dialect(raw: object, names: Iterable[str | None], where: str = "[read]") -> ReadOptions:
    """`names` are the table's columns in the policy, with the person's first."""
    read = section(raw, ReadSection, where)
    if read.delimiter is not None and not re.fullmatch(r"[\x01\t!#-/:-@\[-`{-~]", read.delimiter):
        raise PolicyError(f'`delimiter` in {where} must be one mark, such as ";" or "\\t".')
    if read.decimal not in {None, ".", ","}:
        raise PolicyError(f'`decimal` in {where} must be "." for 1,234.5 or "," for 1.234,5.')
    named = {None, "day-first", "month-first", *COUNTED_DATES}
    if read.dates not in named and not _is_pattern(read.dates or ""):
        raise PolicyError(
            f'`dates` in {where} must be "day-first", "month-first", "unix", "unix-ms", "excel", '
            'or a pattern such as "%d/%m/%y" with a day (%d), a month (%m, %b or %B) and a year '
            "(%y or %Y)."
        )
    if read.percent not in {None, "fraction", "number"}:
        raise PolicyError(
            f'`percent` in {where} must be "fraction" if 20% is 0.2, or "number" if it is 20.'
        )
    missing = USUAL_MISSING if read.missing is None else tuple(map(str, read.missing))
    if not all(word.isprintable() for word in missing):
        raise PolicyError(f"`missing` in {where} has a control character. Remove it.")
    settings: dict[str, Any] = msgspec.structs.asdict(read) | {
        "encoding": read.encoding and text_encoding(read.encoding, f"`encoding` in {where}"),
        "missing": tuple(word.strip() for word in missing),
        "timezone": read.timezone and _zone(read.timezone, where),
    }
    return ReadOptions(**settings, names=tuple(dict.fromkeys(filter(None, names))))


def missing_numbers(reading: ReadOptions) -> tuple[float, ...]:
    """The `missing` spellings that are numbers, with either decimal mark."""
    numbers = []
    for word in reading.missing:
        with suppress(ValueError):
            numbers.append(float(word.replace(",", ".")))
    return tuple(number for number in numbers if not math.isnan(number))


def _zone(name: str, where: str) -> str:
    """No abbreviation: BST would be Bangladesh's time, and EST has no summer time."""
    zone = known_zone(name)
    if zone is None or ("/" not in zone and offset_seconds(zone) is None):
        places = [UTC, *(each for each in zone_names().values() if "/" in each)]
        raise PolicyError(
            f'`timezone` in {where} cannot be {name!r}. Use a name such as "Europe/Zurich", "UTC" '
            f'or "+05:30". {suggest(name, places)}'
        )
    return zone


def _is_pattern(pattern: str) -> bool:
    parts = re.findall("%(.?)", pattern)
    return (
        pattern.isprintable()
        and all(part and part in "dmbByYHIMSp" for part in parts)
        and all(sum(part in options for part in parts) == 1 for options in _DATE_PARTS)
    )


def text_encoding(name: str, setting: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), codecs.lookup(name).name)  # which refuses "hex" and the like
    except (LookupError, ValueError):
        raise PolicyError(
            f'{setting} cannot be {name!r}. Use one of Python\'s text encodings, such as "cp1250", '
            '"shift_jis" or "utf-16", or leave it out for UTF-8.'
        ) from None
    return name
