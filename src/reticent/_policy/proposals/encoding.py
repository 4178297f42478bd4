"""A guess at the encoding of a file that is not UTF-8."""

import re
from functools import partial
from pathlib import Path

from reticent._sources.text import unzipped

# What tables are saved in. Among all the encodings there are, a short text fits some rare one best.
_USUAL = (
    "cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 cp932 cp949 cp950 gb18030 "
    "euc_jp koi8_r utf_16 utf_32 utf_16_le utf_16_be"
)
_BLOCK, _ENOUGH = 1 << 20, 1 << 16  # bytes


def guess_encoding(file: Path) -> tuple[str, str] | None:
    """The likeliest encoding, and a few words as it reads them, which are somebody's cells."""
    from charset_normalizer import from_bytes

    best = from_bytes(_telling_bytes(file), cp_isolation=_USUAL.split()).best()
    if best is None:
        return None
    name = "cp1252" if "cp1252" in best.could_be_from_charset else best.encoding
    words = dict.fromkeys(re.findall(r"\w{0,12}[^\0-\x7f][^\0-@]{0,12}", str(best)[:_ENOUGH]))
    return name.replace("_", "-"), ", ".join(map(repr, list(words)[:4]))


def _telling_bytes(file: Path) -> bytes:
    """The cells that are not ASCII, of which the first may be far down. Wide text goes whole."""
    found = b""
    with unzipped(file) as stream:
        if b"\0" in (start := stream.read(_ENOUGH))[:100]:
            return bytes(start)
        stream.seek(0)
        for block in iter(partial(stream.read, _BLOCK), b""):
            if not (block := block + stream.readline(_BLOCK)).isascii():
                cells = re.split(rb'[,;\t"\r\n]', block)
                found += b" ".join(cell for cell in cells if not cell.isascii()) + b" "
            if len(found) > _ENOUGH:
                break
    return found
