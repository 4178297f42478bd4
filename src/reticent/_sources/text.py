"""A text file, decoded as the policy says and given as UTF-8. Its bytes have no say in how."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reticent._errors import DataError
from reticent._progress import report

BLOCK = 1 << 22  # characters, so at most the longest record in bytes

_HAS_ESCAPES = re.compile("iso2022|hz|utf-7|.*escape|idna|punycode")
# No text holds a lone surrogate, so one marks the place of bytes that do not decode.
_MARK_FAULTS = "reticent.mark"
codecs.register_error(_MARK_FAULTS, lambda error: ("\udcff", getattr(error, "end", 0)))


class EncodingError(DataError):
    """A file is not in the encoding that it was read in."""

    def __init__(self, file: Path, encoding: str | None, line: int) -> None:
        super().__init__(
            f"(private) Line {line} of {file} is not valid {encoding or 'UTF-8'} text. Save the "
            'file as UTF-8, or name its `encoding`, such as "cp1252" or "utf-16", in the policy\'s '
            "[read] (for `init` and `local encode`, with --encoding)."
        )
        self.file = file

    def __reduce__(self) -> tuple[Any, ...]:
        return DataError, self.args


@contextmanager
def unzipped(file: Path) -> Iterator[Any]:
    with file.open("rb") as stored:
        yield gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(b"\x1f\x8b") else stored


def blocks(file: Path, encoding: str | None, size: int) -> Iterator[bytes]:
    """The file's text, `size` characters at a time, without a byte order mark."""
    given, length = 0, max(file.stat().st_size, 1)
    with (
        unzipped(file) as stream,
        io.TextIOWrapper(stream, encoding or "utf-8", _MARK_FAULTS, newline="\n") as text,
    ):
        try:
            block = text.read(size).removeprefix("\N{BYTE ORDER MARK}") or text.read(size)
            while block:
                yield (encoded := block.encode())
                given += len(encoded)
                done = getattr(stream, "fileobj", stream).tell() / length
                report(f"Reading {file.name}: {min(done, 1):.0%}")
                block = text.read(size)
        except UnicodeError as error:  # a bare one is from "utf-16" on a file with no mark
            valid = block[: error.start] if isinstance(error, UnicodeEncodeError) else ""
            line = line_at(file, encoding, given, size, valid.encode())
            raise EncodingError(file, encoding, line) from None


def refuse_shared_state(file: Path, encoding: str | None) -> None:
    """Where escapes switch alphabets or write line breaks, one row could reach into the next."""
    if encoding is None or not _HAS_ESCAPES.match(codecs.lookup(encoding).name):
        return
    decoder, plain = codecs.getincrementaldecoder(encoding)("replace"), "a~\\,"
    probe = plain.encode(encoding)
    with unzipped(file) as stream:
        for number, line in enumerate(stream, 1):
            kept = decoder.decode(probe) == plain or codecs.decode(probe, encoding) != plain
            if not kept or _breaks(decoder.decode(line).encode(errors="replace")) != _breaks(line):
                raise DataError(
                    f"(private) Near line {number} of {file}, an escape of {encoding} reaches "
                    "beyond its row. Save the file as UTF-8, and remove `encoding`."
                )


def head(file: Path, encoding: str | None, size: int) -> bytes:
    """The first block. UTF-16 with no mark can be valid UTF-8, but no table starts with NULs."""
    block = next(blocks(file, encoding, size), b"")
    if block[:4].count(0) > 1:
        raise EncodingError(file, encoding, 1)
    return block


def line_at(file: Path, encoding: str | None, offset: int, size: int, more: bytes = b"") -> int:
    """The line reached by `offset` bytes of `blocks` and then `more`.

    Lines are costly to count, so the file is read again once there is a fault to point to.
    """
    line, last, again = 1, b"", blocks(file, encoding, size)
    while offset > 0 and (block := next(again, b"")[:offset]):
        line += _breaks(last + block) - _breaks(last)
        offset, last = offset - len(block), block[-1:]
    return line + _breaks(last + more) - _breaks(last)


def _breaks(text: bytes) -> int:
    returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + returns
