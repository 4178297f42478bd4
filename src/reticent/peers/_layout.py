"""Numbers and tables as text."""

import math
from collections.abc import Iterable, Sequence

CRITICAL = 1.959963984540054
"""Standard errors on each side of a 95% interval."""


def figure(value: float, width: float) -> str:
    """To two digits of its interval's width, or to three of its own if there is no interval."""
    if not math.isfinite(value):
        return str(value)
    size = width if 0 < width < math.inf else abs(value) / 10
    size = max(size, abs(value) * 1e-5) or 1
    decimals = max(1 - math.floor(math.log10(size)), 0)
    return f"{value:z.{decimals}f}" if decimals <= 7 and abs(value) < 1e9 else f"{value:.3g}"


def aligned(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column to the left and the rest to the right. Control characters are shown."""
    from rich.cells import cell_len

    lines = [
        ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in cell) for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    def padded(at: int, cell: str) -> str:
        gap = " " * (widths[at] - cell_len(cell))
        return gap + cell if at else cell + gap

    return "\n".join("   ".join(map(padded, range(len(row)), row)).rstrip() for row in lines)
