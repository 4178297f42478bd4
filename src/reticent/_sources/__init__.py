"""Tables from files and data frames, read so that no cell affects how another is read."""

from reticent._sources.cells import READERS, Reader, ValueType
from reticent._sources.columns import Declared, Tiers
from reticent._sources.connection import connect
from reticent._sources.files import FileSource
from reticent._sources.frames import FrameSource
from reticent._sources.primitives import Value, literal
from reticent._sources.scans import Source
from reticent._sources.selection import select
from reticent._sources.settings import ReadOptions

__all__ = [
    "READERS",
    "Declared",
    "FileSource",
    "FrameSource",
    "ReadOptions",
    "Reader",
    "Source",
    "Tiers",
    "Value",
    "ValueType",
    "connect",
    "literal",
    "select",
]
