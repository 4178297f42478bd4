"""Round ends and labelled ticks for an axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# About how many characters fit along a chart.
_WIDE, _NARROW = 90, 38
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    apart: tuple[float, str] | None = None
    """A last tick that is no point of the scale, and is always labelled."""

    def part(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        return (value - self.low) / (self.high - self.low)

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def clip(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def fitting(self, *, narrow: bool = False, part: float = 1) -> list[tuple[float, str]]:
        """Evenly chosen ticks whose labels do not touch, if the axis has `part` of the width."""
        room = (_NARROW if narrow else _WIDE) * part
        need = (max((len(label) for _, label in self.ticks), default=0) + 2) / room
        kept: list[tuple[float, str]] = []
        spread = self.part(self.ticks[-1][0]) - self.part(self.ticks[0][0])
        stride = math.ceil(need * (len(self.ticks) - 1) / spread) if spread else 1
        first = next((at for at, (value, _) in enumerate(self.ticks) if value == 0), 0) % stride
        for tick in self.ticks[first::stride]:
            if not kept or self.part(tick[0]) - self.part(kept[-1][0]) > 0.85 * need:
                kept.append(tick)
        if self.apart is None:
            return kept
        at, label = self.apart
        clear = (need + len(label) / room) / 2
        return [*(tick for tick in kept if self.part(at) - self.part(tick[0]) > clear), self.apart]


def round_axis(low: float, high: float, *, whole: bool = False, percent: bool = False) -> Axis:
    """An axis that just holds both ends, with steps of 1, 2 or 5 times a power of ten."""
    size = max(abs(low), abs(high))
    if high - low <= size * 1e-13 or size < 1e-300:  # floats could not tell the ticks apart
        slack = size / 10 if size >= 1e-300 else 1
        low, high = low - slack, high + slack
    rough = max((high - low) / 7, float(whole))
    power = math.floor(math.log10(rough))
    step = next(m * 10.0**power for m in (1, 2, 5, 10) if m * 10.0**power >= rough)
    slack = (high - low) / 30
    low, high = low and low - slack, high and high + slack  # bars stand on the edge
    first, last = math.ceil(low / step), math.floor(high / step)
    if first >= last:  # one tick gives no scale
        first, last = math.floor(low / step), math.ceil(high / step)
    unit = "%" if percent else ""
    ticks = [(n * step, _label(n * step, step, size) + unit) for n in range(first, last + 1)]
    return Axis(min(low, first * step), max(high, last * step), ticks)


def _label(value: float, step: float, size: float) -> str:
    if value == 0:
        return "0"
    if size >= 1e15 or step < 1e-6:
        return f"{value:.14g}"
    for unit, suffix in _SUFFIXES:
        if size >= max(unit, 1e4) and step >= unit / 10:
            return f"{value / unit:,.6g}{suffix}"
    return f"{value:,.{max(-math.floor(math.log10(step) + 1e-9), 0)}f}"
