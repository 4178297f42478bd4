"""The bytes of a message, as sent and as stored: a header, then doubles or 64-bit words."""

import struct

import numpy as np

from reticent._errors import PolicyError
from reticent.peers._vectors import Floats, Words

FORMAT_VERSION = 1
MOST_VALUES = 2**17
"""In one message, which is then a megabyte."""
PARTS = ("run", "problem", "sites", "graph or schedule")
"""What a fingerprint has a digest of."""
PART_BYTES = 16
HELD_BYTES = 4

_DOUBLES, _WORDS = b"RtPr", b"RtPw"
_HEADER = struct.Struct(f"<4sHI{len(PARTS) * PART_BYTES}s")  # magic, format, step, fingerprint
NOTHING = np.zeros(0)


class Rejected(Exception):
    """A message that cannot be used. The text says why."""


class Disagreement(PolicyError):
    """A neighbour is working on something else."""


def size(values: int) -> int:
    return _HEADER.size + 8 * values


def encode(fingerprint: bytes, step: int, values: Floats | Words = NOTHING) -> bytes:
    magic, kind = (_WORDS, "<u8") if values.dtype == np.uint64 else (_DOUBLES, "<f8")
    return _HEADER.pack(magic, FORMAT_VERSION, step, fingerprint) + values.astype(kind).tobytes()


def decode(message: bytes, fingerprint: bytes, sender: str) -> tuple[int, Floats | Words]:
    """The step and the values, which are finite. Nothing in a message is ever run or unpickled."""
    if len(message) < _HEADER.size or (len(message) - _HEADER.size) % 8:
        raise Rejected("it is malformed")
    magic, version, step, theirs = _HEADER.unpack_from(message)
    if magic not in (_DOUBLES, _WORDS):
        raise Rejected("it is malformed")
    if version != FORMAT_VERSION:
        raise Disagreement(
            f"{sender} uses message format {version}, and this site format {FORMAT_VERSION}. "
            "Install the same version of Reticent everywhere."
        )
    if theirs != fingerprint:
        raise Disagreement(
            f"{sender} disagrees about the {differences(theirs, fingerprint)}. Give every site the "
            "same network file and the same version of Reticent."
        )
    if magic == _WORDS:
        return step, np.frombuffer(message, dtype="<u8", offset=_HEADER.size).astype(np.uint64)
    values = np.frombuffer(message, dtype="<f8", offset=_HEADER.size).astype(np.float64)
    if not np.isfinite(values).all():
        raise Rejected("it holds a number that is not finite")
    return step, values


def differences(one: bytes, other: bytes) -> str:
    """The parts in which two fingerprints differ."""
    return " and the ".join(
        name
        for name, at in zip(PARTS, range(0, len(one), PART_BYTES), strict=False)
        if one[at : at + PART_BYTES] != other[at : at + PART_BYTES]
    )
