"""A report: `version.id.payload`, in lower-case hex. See docs/reference/local-formats.md."""

import binascii
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import BinaryIO, overload

import numpy as np
from numpy.typing import NDArray

from reticent.local._coins import Bytes
from reticent.local._scheme import Scheme
from reticent.local._stored import Location, writing
from reticent.local._values import Indices

VERSION = 1
BLOCK = 1 << 22
"""About how many bytes of reports are in memory at once."""
_LONGEST = 1 << 15  # above the longest line that any protocol writes
_JUNK = b"?"
_HEX = b"0123456789abcdef"
_IS_HEX = np.isin(np.arange(256), list(_HEX))
_ANY_REPORT = re.compile(rb"\n([0-9]{1,4}\.[0-9a-f]{16}\.)[0-9a-f]+(?=\n)")


class Reports(Sequence[str]):
    """Randomised reports, in the order of their values. Each item is one line, ready to send."""

    def __init__(self, schemes: Sequence[Scheme], levels: Bytes, payloads: Bytes) -> None:
        self._schemes, self._levels, self._payloads = schemes, levels, payloads

    def __len__(self) -> int:
        return len(self._levels)

    def __repr__(self) -> str:
        return f"<{len(self):,} reports>"

    @overload
    def __getitem__(self, at: int) -> str: ...
    @overload
    def __getitem__(self, at: slice) -> "Reports": ...
    def __getitem__(self, at: int | slice) -> "str | Reports":
        if isinstance(at, slice):
            return Reports(self._schemes, self._levels[at], self._payloads[at])
        scheme = self._schemes[self._levels[at]]
        return line(scheme, self._payloads[at, : scheme.layout.size])

    def __iter__(self) -> Iterator[str]:
        for block in self._text():
            yield from block.decode().splitlines()

    def save(self, path: Location) -> None:
        """Write one report a line, replacing the file."""
        with writing(path) as file:
            file.writelines(self._text())

    def _by_level(self) -> Iterator[tuple[Scheme, Bytes]]:
        if len(self._schemes) == 1:
            yield self._schemes[0], self._payloads
            return
        for level, scheme in enumerate(self._schemes):
            yield scheme, self._payloads[self._levels == level, : scheme.layout.size]

    def _text(self) -> Iterator[bytes]:
        prefixes = np.array([list(_prefix(scheme)) for scheme in self._schemes], dtype=np.uint8)
        ends = np.array([prefixes.shape[1] + 2 * scheme.layout.size for scheme in self._schemes])
        step = BLOCK // int(ends.max())
        for start in range(0, len(self), step):
            levels = self._levels[start : start + step]
            digits = binascii.hexlify(self._payloads[start : start + step].tobytes())
            table = np.zeros((len(levels), ends.max() + 1), dtype=np.uint8)
            table[:, : prefixes.shape[1]] = prefixes[levels]
            table[:, prefixes.shape[1] : -1] = np.frombuffer(digits, np.uint8).reshape(
                len(levels), -1
            )
            table[np.arange(len(levels)), ends[levels]] = ord("\n")
            yield table[np.arange(table.shape[1]) <= ends[levels, None]].tobytes()


def line(scheme: Scheme, payload: Bytes) -> str:
    return _prefix(scheme).decode() + payload.tobytes().hex()


def _prefix(scheme: Scheme) -> bytes:
    return f"{VERSION}.{scheme.id}.".encode()


class Block:
    """Some lines, sorted through all at once."""

    def __init__(self, lines: bytes) -> None:
        self.text = (b"\n%b\n" % lines).replace(b"\r\n", b"\n")
        """Every line has a newline on both sides."""
        breaks = np.flatnonzero(np.frombuffer(self.text, dtype=np.uint8) == ord("\n"))
        self._starts, self._lengths = breaks[:-1] + 1, np.diff(breaks) - 1
        self.count = int(np.count_nonzero(self._lengths))
        """Of the lines that are not empty."""

    def payloads(self, scheme: Scheme) -> Bytes:
        """The payloads of the right length that carry the scheme's id."""
        prefix, size = _prefix(scheme), scheme.layout.size
        starts = self._starts[self._lengths == len(prefix) + 2 * size]
        starts = starts[self._cut(starts, len(prefix)) == prefix]
        digits = self._cut(starts + len(prefix), 2 * size).tobytes()
        if digits.translate(None, _HEX):
            table = np.frombuffer(digits, dtype=np.uint8).reshape(-1, 2 * size)
            digits = table[_IS_HEX[table].all(axis=1)].tobytes()
        return np.frombuffer(binascii.unhexlify(digits), dtype=np.uint8).reshape(-1, size)

    def foreign(self, schemes: Iterable[Scheme]) -> int:
        """How many lines look like reports, but of another version or with another id."""
        labels = Counter(_ANY_REPORT.findall(self.text))
        return labels.total() - sum(labels[_prefix(scheme)] for scheme in schemes)

    def _cut(self, starts: Indices, length: int) -> NDArray[np.bytes_]:
        """The `length` bytes at each start, from a view in which every byte starts a string."""
        count = max(len(self.text) - length + 1, 0)
        return np.ndarray(count, dtype=f"S{length}", buffer=self.text, strides=(1,))[starts]


def blocks_of_file(file: BinaryIO) -> Iterator[Block]:
    """Whole lines, a block at a time. An endless line is cut short, and so stays malformed."""
    rest = b""
    chunk = file.read(BLOCK).removeprefix(b"\xef\xbb\xbf")
    while chunk:
        lines, _, rest = (rest + chunk).rpartition(b"\n")
        yield Block(lines)
        if len(rest) > _LONGEST:
            rest = _JUNK * _LONGEST
        chunk = file.read(BLOCK)
    yield Block(rest)


def blocks_of_items(items: Iterable[object], longest: int) -> Iterator[Block]:
    """The same from one report an item, where no report is over `longest` bytes of payload."""
    lines = map(_one_line, items)
    while batch := list(islice(lines, min(BLOCK // (2 * longest + 20), 1 << 12))):
        yield Block(b"\n".join(batch))


def _one_line(item: object) -> bytes:
    """An item with several lines is malformed, or one sender could pass for thousands."""
    if not isinstance(item, str | bytes) or len(item) > _LONGEST:
        return _JUNK
    spelled = item.encode(errors="replace") if isinstance(item, str) else item
    spelled = spelled.removesuffix(b"\n")
    return _JUNK if b"\n" in spelled else spelled
