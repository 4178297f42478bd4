"""The types and [read] settings under which a sample's cells can be read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from reticent._policy.proposals.sample import Mask, Sample
from reticent._sources import Source, ValueType, connect
from reticent._sources.settings import USUAL_MISSING

_Codes = Mapping[str | None, NDArray[np.int64]]
"""For each choice of a setting, what `Sample.read` gives. None is no setting."""

_MOST_CELLS = 0.95  # of a column must be of its type, so that a stray one does not decide
_FEWEST_PEOPLE = 5  # must have written a word, or to propose it would quote somebody
_MOST_WORDS = 3  # for "missing" in one column; more are its categories
_DATES = {
    r"\d\D+\d+\D+\d{4}": ("day-first", "month-first"),
    r"^\d\d?/\d\d?/\d\d$": ("%d/%m/%y", "%m/%d/%y"),
    r"^\d\d?-\d\d?-\d\d$": ("%d-%m-%y", "%m-%d-%y"),
    r"^\d\d?\.\d\d?\.\d\d$": ("%d.%m.%y",),
    r"^\d\d?-\pL{3}-\d\d$": ("%d-%b-%y",),
}
_COUNTED_DATES = {  # the counts from 1982 or so to 2035 or so
    "excel": r"^[34]\d{4}(\.\d+)?$",
    "unix": r"^([4-9]|1\d|20)\d{8}(\.\d+)?$",
    "unix-ms": r"^([4-9]|1\d|20)\d{11}$",
}
_NAMES_A_TIME = re.compile(r"(?i)date|datum|fecha|timestamp|(\b|_)(day|time|ts|at|on)$")


@dataclass(frozen=True)
class Setting:
    values: tuple[str | int | list[str], ...]
    """Several, if the rows cannot tell them apart."""
    why: str


@dataclass(frozen=True)
class Profile:
    types: dict[str, ValueType] = field(default_factory=dict)
    """For the columns that are not text."""
    settings: dict[str, Setting] = field(default_factory=dict)
    names_differ_from_cells: bool = False
    """Whether the names are unlike a row of the table under them."""


def profile(source: Source, names: Sequence[str]) -> Profile:
    with connect() as db:
        return _Profiler(Sample(db, source, names)).profile()


class _Profiler:
    """Tries the real readers on the cells, under each setting that could apply."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._digits = sample, sample.matching(r"\d")
        stored, written = sample.stored & sample.matching(r"^-?\d"), self._digits & ~sample.stored
        self._numbers: _Codes = {
            mark: stored + sample.read(written, "number", decimal=mark, percent="number")
            for mark in (None, ".", ",")
        }
        dated = sample.matching(r"\d\D+\d.*\d|\pL{3}.*\d{4}|^\d{8}$")
        orders = [order for form in _DATES if sample.matching(form).any() for order in _DATES[form]]
        self._dates: _Codes = {
            order: sample.read(dated, "date", dates=order) for order in (None, *orders)
        }
        self._truths = sample.read(~self._digits, "boolean") != 0
        self._missing = self._missing_words()

    def _missing_words(self) -> list[str]:
        """The few common words in columns that otherwise hold numbers or dates."""
        sample = self._sample
        common = (sample.people >= _FEWEST_PEOPLE) | (
            sample.matching(r"^[\pL*]$") & (sample.rows > 0)
        )
        words = sample.matching(r"^[^\d\pC]{1,20}$") & common
        values = _any(self._numbers) | _any(self._dates)
        count = sample.distinct(words)
        few = (count <= _MOST_WORDS) & (count < sample.distinct(values))
        found = words & (few & self._mostly(values, ~words))[sample.column]
        return sorted(set(sample.cells.filter(found).to_pylist()))[:20]

    def _mostly(self, chosen: Mask, among: Mask) -> Mask:
        """For each column, whether nearly all of these cells are chosen."""
        part = self._sample.total(chosen & among)
        return (part > 0) & (part >= _MOST_CELLS * self._sample.total(among))

    def profile(self) -> Profile:
        sample, column = self._sample, self._sample.column
        given = ~sample.among(self._missing)
        dates = self._mostly(_any(self._dates), given)
        # As numbers, codes would lose their first zeros or their last digits.
        codes = sample.total(sample.matching(r"^(0\d+|\d{16,})$")) > 0
        numbers = self._mostly(_any(self._numbers), given) & ~dates & ~codes
        booleans = self._mostly(self._truths, sample.rows > 0) & (sample.distinct(self._truths) > 1)
        settings = {
            "decimal": self._choose(self._numbers, numbers, ".", '"," reads 1.234,5; "." 1,234.5.'),
            "dates": self._choose(self._dates, dates, None, "The order of day, month and year."),
            "missing": self._missing_setting(~(dates | numbers)),
        }
        if sample.total(sample.matching("%") & numbers[column]).any():
            settings["percent"] = Setting(("number",), '20% is 20. With "fraction" it is 0.2.')
        times = sample.total(sample.matching(r"\d:\d\d") & ~sample.matching(r"\b00:00:00(\.0+)?$"))
        fractions = sample.total(_any(self._numbers) & ~sample.matching(r"^[-+]?\d+$"))
        kinds = np.select(
            [dates & (times > 0), dates, numbers & (fractions > 0), numbers, booleans],
            ["timestamp", "date", "number", "integer", "boolean"],
            "text",
        ).astype(object)
        if not settings["dates"]:
            settings["dates"], counted = self._counted_dates(numbers, given)
            exact = (fractions > 0) | (sample.total(sample.matching(r"^\d{9}")) > 0)
            kinds[counted] = np.where(exact, "timestamp", "date")[counted]
        return Profile(
            {name: kind for name, kind in zip(sample.names, kinds, strict=True) if kind != "text"},
            {key: setting for key, setting in settings.items() if setting},
            self._names_differ(dates | numbers, booleans),
        )

    def _choose(self, codes: _Codes, columns: Mask, usual: str | None, why: str) -> Setting | None:
        """The choices that read most cells, if a choice is needed."""
        sample = self._sample
        within = columns[sample.column] & (sample.rows > 0)
        read = {choice: found[within] for choice, found in codes.items()}
        scores = {c: sample.rows[within][read[c] != 0].sum() for c in read if c is not None}
        best = [choice for choice in scores if scores[choice] == max(scores.values())]
        if not best:
            return None
        first = read[best[0]]
        if rivals := [choice for choice in best if (read[choice] != first).any()]:
            return Setting((best[0], *rivals), why)
        unread = (first != read[None]).any()
        in_doubt = any(((other != first) & (other != 0)).any() for other in read.values())
        unusual = usual is not None and usual not in best
        return Setting((best[0],), why) if unread or in_doubt or unusual else None

    def _counted_dates(self, numbers: Mask, given: Mask) -> tuple[Setting | None, Mask]:
        """Only a column's name tells such dates from other numbers."""
        sample = self._sample
        named = numbers & [bool(_NAMES_A_TIME.search(name)) for name in sample.names]
        for choice, form in _COUNTED_DATES.items():
            if (columns := named & self._mostly(sample.matching(form), given)).any():
                return Setting((choice,), "Numbers in a column named like a date."), columns
        return None, np.zeros_like(numbers)

    def _missing_setting(self, others: Mask) -> Setting | None:
        if not self._missing:
            return None
        sample = self._sample
        why = "Words among numbers or dates, with the usual spellings. They apply to every column"
        shared = np.flatnonzero(others & (sample.total(sample.among(self._missing)) > 0))
        listed = ", ".join(repr(sample.names[at]) for at in shared[:5])
        why += f", and may be answers in {listed}." if listed else "."
        return Setting(([*self._missing, *USUAL_MISSING],), why)

    def _names_differ(self, valued: Mask, booleans: Mask) -> bool:
        """No name is like the cells under it, and some column is regular enough to show it."""
        sample, count = self._sample, len(self._sample.names)
        is_value = (_any(self._numbers) | _any(self._dates))[:count]
        is_year = sample.matching(r"^(19|20)\d\d$")[:count]
        if sample.repeats_a_name() or (valued & is_value & ~is_year).any():
            return False
        cells = sample.rows > 0
        categories = (sample.total(cells) >= 20) & (sample.total(sample.rows == 1) == 0)
        regular = (valued & ~is_value) | (booleans & ~self._truths[:count])
        regular |= categories & ~valued & ~booleans
        return bool((regular & ~sample.names_like_missing()).any())


def _any(codes: _Codes) -> Mask:
    return np.asarray(np.any(list(codes.values()), axis=0))
