"""A column of a Stata, SPSS or SAS file: its type, dates and value labels, from metadata alone."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Program = Literal["Stata", "SPSS", "SAS"]

_STORED = {"string": pa.string(), "float": pa.float32(), "double": pa.float64()}
_DATE, _MOMENT = pa.date32(), pa.timestamp("us")
_SECOND, _DAY = 10**6, 86_400 * 10**6  # microseconds
# Each program's first day; then the display formats of its dates, their types and their units.
_CALENDARS: dict[Program, tuple[str, list[tuple[str, pa.DataType, int]]]] = {
    "Stata": ("1960-01-01", [("%-?t?d.*", _DATE, _DAY), ("%-?t[cC].*", _MOMENT, 1000)]),
    "SPSS": (
        "1582-10-14",
        [("[AEJS]?DATE|QYR|MOYR|WKYR", _DATE, _SECOND), ("DATETIME|YMDHMS", _MOMENT, _SECOND)],
    ),
    "SAS": (
        "1960-01-01",
        [
            (
                "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|NLDATE.*"
                "|(WEEK|WORD)DAT[EX]|(B|E|IS)8601DA|EURDF(DD|DE|MY|WDX|WKX)",
                _DATE,
                _DAY,
            ),
            (
                "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX)|NLDATM.*|(B|E|IS)8601D[NTXZ]|EURDFDT",
                _MOMENT,
                _SECOND,
            ),
        ],
    ),
}
_FIRST, _END = np.array(["0001-01-01", "10000-01-01"], "M8[us]").astype(np.int64)
# The months that began after a leap second. Stata's %tC counts those seconds, and %tc does not.
_LEAPS = np.array(
    [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
    + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)],
    "M8[us]",
).astype(np.int64)
_NO_ANSWER = re.compile(r"-.*|9*[789]|9+[0-9]|7{2,}|8{2,}")
"""Codes that surveys keep for "refused", "don't know" and the like."""
_MANY_CODES = 8


def format_name(shown: str) -> str:
    """A display format of SPSS or SAS without its width: DATE for DATE9."""
    return shown.upper().rstrip(".0123456789")


class Variable:
    def __init__(
        self,
        program: Program,
        stored: str,
        shown: str,
        labels: Mapping[Any, str],
        missing: Sequence[tuple[Any, Any]],
    ) -> None:
        """`shown` is its display format, and `missing` its ranges of missing codes."""
        self._stored = self.type = _STORED.get(stored, pa.int64())
        first_day, formats = _CALENDARS[program]
        self._origin, self._unit = np.datetime64(first_day, "us").astype(np.int64), 0
        self._leaps = re.match("%-?tC", shown) is not None
        name = shown if program == "Stata" else format_name(shown)
        for pattern, kind, unit in formats:
            if stored != "string" and re.fullmatch(pattern, name):
                self.type, self._unit = kind, unit
        # The label of a special missing value, such as .a, comes under its letter.
        self._labels = {
            code: labels[code].strip()
            for code in sorted(
                code
                for code in labels
                if isinstance(code, str) == (stored == "string") and code == code  # not NaN
            )
            if labels[code].strip() and not any(low <= code <= high for low, high in missing)
        }
        self.keys = tuple(dict.fromkeys(self._labels.values())) if self._is_coded() else ()
        """Its labels, if they seem to name all of its values."""

    def _is_coded(self) -> bool:
        """1, 2, 9 are categories. An age labels only 99, and a scale only its ends, 1 and 7."""
        if self._stored == pa.string():
            return bool(self._labels)
        codes = [code for code in self._labels if not _NO_ANSWER.fullmatch(f"{code:.15g}")]
        if self._unit or len(codes) < 2:
            return False
        in_a_row = codes[0] <= 1 and codes[-1] - codes[0] == len(codes) - 1
        return in_a_row or len(codes) >= _MANY_CODES

    def values_of(self, cells: Sequence[object]) -> Any:
        """The cells as `type`. A date outside the years 1 to 9999 is NULL."""
        if not self._unit:
            return pa.array(cells, self._stored)
        ticks = np.array(cells, np.float64)
        known = np.abs(ticks) < 2**62 / self._unit
        fraction, whole = np.modf(np.where(known, ticks, 0))
        moments = whole.astype(np.int64) * self._unit + self._origin
        moments += np.round(fraction * self._unit).astype(np.int64)
        if self._leaps:
            starts = np.sort(_LEAPS) + np.arange(len(_LEAPS)) * _SECOND
            moments -= np.searchsorted(starts, moments, "right") * _SECOND
        unknown = ~(known & (moments >= _FIRST) & (moments < _END))
        if self.type == _DATE:
            return pa.array((moments // _DAY).astype(np.int32), _DATE, mask=unknown)
        return pa.array(moments, _MOMENT, mask=unknown)

    def labels_of(self, cells: Sequence[object]) -> Any:
        """Each cell's label. One with no label keeps its code, as text."""
        values = self.values_of(cells)
        if not self._labels or self._unit:
            return values
        wide = pa.string() if self._stored == pa.string() else pa.float64()
        codes, plain = pa.array(cells, wide), values.cast(pa.string())
        if wide != pa.string():
            codes = pc.add(codes, 0.0)  # -0 is 0
            whole = pc.and_(pc.equal(codes, pc.trunc(codes)), pc.less(pc.abs(codes), 1e18))
            digits = pc.if_else(whole, codes, 0).cast(pa.int64(), safe=False).cast(pa.string())
            plain = pc.if_else(whole, digits, plain)
        places = pc.index_in(codes, pa.array(self._labels, wide))
        return pc.coalesce(pa.array(self._labels.values(), pa.string()).take(places), plain)
