"""Printing in which a user's text stays text: no markup and no escape codes."""

import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from reticent._errors import ReticentError
from reticent._tables.render.wording import printable

_WIDEST_PROSE = 100
_PATIENCE, _TICK = 1.0, 0.2  # seconds before progress is first drawn, and between drawings


class _ProgressLine:
    """The last line of standard error, while it shows progress."""

    def __init__(self) -> None:
        self.lock, self._width = threading.RLock(), 0

    def draw(self, text: str) -> None:
        with self.lock:
            if text or self._width:
                sys.stderr.write(f"\r{' ' * self._width}\r{text}")
                sys.stderr.flush()
                self._width = len(text)


_line = _ProgressLine()


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that says what is being done. A terminal shows it once the work is long."""
    doing, done, start = ["Working"], threading.Event(), time.monotonic()

    def update(text: str) -> None:
        doing[0] = text

    def tick() -> None:
        wait = _PATIENCE
        while not done.wait(wait):
            text = f"{doing[0]} ({time.monotonic() - start:.0f} s)"
            plain = printable(text).encode("ascii", "replace").decode()  # one column a character
            _line.draw(plain[: shutil.get_terminal_size().columns - 1])
            wait = _TICK

    if not sys.stderr.isatty():
        yield update
        return
    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield update
    finally:
        done.set()
        ticker.join()
        _line.draw("")


def prose(text: str, stream: Any = None) -> str:
    """A safe line of text. Only a terminal gets it wrapped, so that logs can be searched."""
    text = printable(text)
    if (stream or sys.stdout).isatty():
        width = min(shutil.get_terminal_size().columns, _WIDEST_PROSE)
        indent = " " * (len(text) - len(text.lstrip("- ")))
        text = textwrap.fill(
            text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
    return text + "\n"


def say(text: str = "") -> None:
    """A message, on standard error."""
    emit(prose(text, sys.stderr), sys.stderr)


def show(text: str = "") -> None:
    """Prose that is part of a result, on standard output."""
    emit(prose(text))


def emit(text: str, stream: Any = None) -> None:
    """Write text that is already safe, spelling out what the stream's encoding lacks."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    with _line.lock:
        _line.draw("")
        try:
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
        except OSError as error:
            if stream is not sys.stdout or isinstance(error, BrokenPipeError):
                raise
            with suppress(OSError):  # or Python would try again as it exits
                stream.close()
            raise ReticentError(
                f"The result cannot be printed: {error.strerror}. Send it elsewhere. `reticent "
                "show` prints a stored release again, free."
            ) from None


def table_text(header: Sequence[str], rows: Iterable[Sequence[str]], align: str = "") -> str:
    """Aligned columns, never cut or wrapped. `align` has "<" (the default) or ">" for each."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    def padded(cell: str, width: int, side: str) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if side == ">" else cell + gap

    sides = align.ljust(len(widths), "<")
    return "".join("   ".join(map(padded, line, widths, sides)).rstrip() + "\n" for line in lines)
