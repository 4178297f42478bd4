"""A guess at the encoding of a file that is not UTF-8."""

import re
from functools import partial
from pathlib import Path

from reticent._sources.text import unzipped

# What tables are saved in. Among all the encodings there are, a short text fits some rare one best.
_USUAL = (
    "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874",
    "cp932", "cp949", "cp950", "gb18030", "euc_jp", "koi8_r",
)  # fmt: skip
_WIDE = ("utf_16", "utf_32", "utf_16_le", "utf_16_be")
_BLOCK, _ENOUGH = 1 << 20, 1 << 16  # bytes


def guess_encodings(file: Path) -> dict[str, list[str]]:
    """The likeliest encodings, best first, each with a few of the file's words as it reads them."""
    from charset_normalizer import from_bytes

    content = _telling_bytes(file)
    options = _WIDE if b"\0" in content else _USUAL
    found = list(from_bytes(content, cp_isolation=list(options), threshold=1))
    # A tie goes to the commonest encoding.
    tied = [m for m in found if (m.chaos, m.coherence) == (found[0].chaos, found[0].coherence)]
    found.sort(key=lambda match: match not in tied or "cp1252" not in match.could_be_from_charset)
    guesses = {}
    for match in found[:4]:
        name = "cp1252" if "cp1252" in match.could_be_from_charset else match.encoding
        words = re.findall(r"\w{0,12}[^\0-\x7f][^\0-@]{0,12}", str(match)[:_ENOUGH])
        guesses[name.replace("_", "-")] = list(dict.fromkeys(words))[:4]
    return guesses


def _telling_bytes(file: Path) -> bytes:
    """The cells that are not ASCII, of which the first may be far down. Wide text goes whole."""
    found = b""
    with unzipped(file) as stream:
        if b"\0" in (start := stream.read(_ENOUGH))[:100]:
            return bytes(start)
        stream.seek(0)
        for block in iter(partial(stream.read, _BLOCK), b""):
            if not (block := block + stream.readline(_BLOCK)).isascii():
                cells = re.split(rb'[\0,;\t"\r\n]', block)
                found += b" ".join(cell for cell in cells if not cell.isascii()) + b" "
            if len(found) > _ENOUGH:
                break
    return found
