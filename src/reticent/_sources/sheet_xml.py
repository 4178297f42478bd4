"""What calamine does not report, found by searching a workbook's XML before it is parsed.

It gives a blank for an error, for a formula with no result and for a merged cell of an ods file.
It takes a cell of any size, and allocates a sheet's whole rectangle, however empty.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LONGEST_CELL = 1 << 20  # bytes; Excel's own limit is 32,767 characters
MOST_EMPTY_CELLS = 30_000_000  # about 1 GB; above what columns A to Z can hold

Area = tuple[int, int, int, int]
"""The first line and column, then the last. Lines count from 1, and columns from 0."""

_WHOLE_SHEET = (1, 0, 1 << 31, 1 << 31)
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_ODS_MARK = re.compile(rb'-spanned=|-type="error"|:formula="[^"]*+"(?![^>]*-type=)[^>]*/>')


class OverLimitError(Exception):
    """Its text completes "The workbook has ..."."""


@dataclass
class Marks:
    """The cells of a sheet that are not the blanks they seem."""

    merged: list[Area] = field(default_factory=list)
    unsaved: list[Area] = field(default_factory=list)
    errors: list[Area] = field(default_factory=list)
    spellings: list[str] = field(default_factory=list)
    """How each of `errors` is shown, such as #REF!."""


def _blocks(archive: ZipFile, member: str) -> Iterator[bytes]:
    with archive.open(member) as stream:
        text = 0  # the bytes since the last tag began
        while block := stream.read(LONGEST_CELL):
            first = block.find(b"<")
            if text + (len(block) if first < 0 else first) > LONGEST_CELL:
                raise OverLimitError(f"a cell of over {LONGEST_CELL >> 20} MB. Shorten it.")
            text = text + len(block) if first < 0 else len(block) - block.rfind(b"<")
            yield block


def _pieces(archive: ZipFile, member: str, tag: bytes) -> Iterator[bytes]:
    """The XML, cut just before an element named `tag` wherever one is near."""
    carried = b""
    for block in _blocks(archive, member):
        xml = carried + block
        cut = max(xml.rfind(b"<%b " % tag), 0) or xml.rfind(b"<")
        yield xml[:cut]
        carried = xml[cut:]
    yield carried


class XlsxParts:
    """The parts of an xlsx file, in either of its two standards."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        (main,) = (path for _, kind, path in self._links("") if kind == "officeDocument")
        links = self._links(main)
        for _, kind, path in links:
            if kind == "sharedStrings" and path in self._members:
                all(_blocks(archive, self._members[path]))
        book, paths = self._parsed(main), {link: path for link, _, path in links}
        self._sheets = {
            sheet.get("name"): paths.get(link, "")
            for sheet in book.iterfind("{*}sheets/{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id")
        }
        settings = book.iterfind("{*}calcPr")
        self._stale = any(each.get("fullCalcOnLoad") in {"1", "true"} for each in settings)

    def _parsed(self, path: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(self._members[path]))

    def _links(self, path: str) -> list[tuple[str | None, str, str]]:
        """The id, kind and path of each part that one refers to."""
        folder, name = posixpath.split(path)
        return [
            (
                link.get("Id"),
                link.get("Type", "").rpartition("/")[2],
                posixpath.normpath(posixpath.join("/", folder, link.get("Target", "")))[1:].lower(),
            )
            for link in self._parsed(posixpath.join(folder, "_rels", f"{name}.rels"))
        ]

    def marks(self, title: str) -> Marks:
        member = self._members[self._sheets[title]]
        root = re.search(rb"<(\w+:|)worksheet", next(_blocks(self._archive, member)))
        search = _Search(root[1] if root else b"")
        for xml in _pieces(self._archive, member, search.prefix + b"c"):
            search.add(xml)
        # A filled cell takes some 30 bytes, so a sheet with fewer bytes than cells is near empty.
        size = self._archive.getinfo(member).file_size
        if search.last_line * search.width > max(MOST_EMPTY_CELLS, size):
            raise OverLimitError(
                f"a nearly empty sheet of over {MOST_EMPTY_CELLS:,} cells: {title!r} reaches row "
                f"{search.last_line} and column {search.widest.decode()}. Delete the cells that "
                "lie far from the table."
            )
        # XlsxWriter saves 0 for every formula, and asks Excel to work them out on opening.
        unsaved = search.unsaved + search.zeros * (self._stale and not search.has_results)
        errors = _areas(search.errors)
        placed = errors[:, 2] < _WHOLE_SHEET[2]
        spellings = np.array(search.spellings, bytes).astype(str)
        return Marks(
            [], _areas(unsaved).tolist(), errors[placed].tolist(), spellings[placed].tolist()
        )


class _Search:
    """Gathers the attributes of a sheet's odd cells, and how far its values reach."""

    def __init__(self, prefix: bytes) -> None:
        self.prefix = prefix
        self.unsaved: list[bytes] = []
        self.zeros: list[bytes] = []
        self.errors: list[bytes] = []
        self.spellings: list[bytes] = []
        self.has_results, self.last_line, self.widest = False, 0, b"Z"

    @property
    def width(self) -> int:
        return int(_columns(pa.array([self.widest.decode()]))[0]) + 1

    def _found(self, pattern: bytes, xml: bytes) -> list[Any]:
        """`~` stands for the prefix that some programs give each tag."""
        return re.findall(pattern.replace(b"~", self.prefix), xml)

    def add(self, xml: bytes) -> None:
        cell, formula = rb"<~c\b([^>]*+)>\s*+", rb"<~f\b[^>]*+>(?:[^<]*+</~f>)?\s*+"
        if b"<%bf" % self.prefix in xml:
            self._add_formulas(self._found(cell + formula + rb"(<~(?:v|is)\b[^>]*>)?([^<]*)", xml))
        if b"v>#" in xml or b"v>NaN" in xml:
            value = rb"(?:%b)?<~v>(#[A-Z0-9/_]+[!?]?|NaN)<" % formula
            if found := self._found(cell + value, xml):
                cells, spellings = zip(*found, strict=True)
                self.errors += cells
                self.spellings += spellings
        end = max(xml.rfind(b"</%b%b>" % (self.prefix, tag)) for tag in (b"v", b"is"))
        last = xml.rfind(b"<%bc " % self.prefix, 0, max(end, 0))
        if last >= 0 and (line := re.compile(rb'[^>]*?\sr="[A-Z]+(\d+)').match(xml, last)):
            self.last_line = max(self.last_line, int(line[1]))
        wide = self._found(rb' r="([A-Z]{2,3})\d+"[^>/]*+>(?!</)', xml)
        self.widest = max({self.widest, *wide}, key=lambda letters: (len(letters), letters))

    def _add_formulas(self, found: list[tuple[bytes, bytes, bytes]]) -> None:
        if not found:
            return
        cells, tags, results = (pa.array(each, pa.binary()) for each in zip(*found, strict=True))
        is_text = pc.and_(pc.match_substring_regex(cells, "t=.(str|inl)"), pc.not_equal(tags, b""))
        empty, zero = pc.equal(results, b""), pc.equal(results, b"0")
        self.unsaved += cells.filter(pc.and_not(empty, is_text)).to_pylist()
        self.zeros += cells.filter(zero).to_pylist()
        self.has_results |= not pc.all(pc.or_(empty, zero)).as_py()


def _areas(cells: Sequence[bytes]) -> Any:
    """From the attributes of cells. One that does not say where it is may be anywhere."""
    place = r"\sr=.(?P<letters>[A-Z]{1,3})(?P<line>\d{1,9})"
    found = pc.extract_regex(pa.array(cells, pa.string()), place)
    letters, lines = found.drop_null().flatten()
    areas = np.full((len(cells), 4), _WHOLE_SHEET)
    corners = np.column_stack([lines.cast(pa.int64()), _columns(letters)])
    areas[np.asarray(found.is_valid())] = np.tile(corners, 2)
    return areas


def _columns(letters: Any) -> Any:
    """A is 0 and AA is 26."""
    padded = np.asarray(pc.ascii_lpad(letters, 3, "@")).astype("S3")  # @ comes just before A
    return (padded.view(np.uint8).reshape(-1, 3).astype(int) - ord("@")) @ [26 * 26, 26, 1] - 1


def ods_marks(archive: ZipFile) -> dict[str, Marks]:
    """By sheet. Cells do not say where they are, so they are counted, as far as the last mark."""
    marks: dict[str, Marks] = defaultdict(Marks)
    pieces = enumerate(_pieces(archive, "content.xml", b"table:table-cell"), 1)
    needed = max((number for number, xml in pieces if _ODS_MARK.search(xml)), default=0)
    parser: Any = ElementTree.XMLPullParser(("start", "end"))
    sheet, line, column, lines = Marks(), 1, 0, 1
    for xml in islice(_pieces(archive, "content.xml", b"table:table-cell"), needed):
        parser.feed(xml)
        for event, element in parser.read_events():
            match event, element.tag.removeprefix(_TABLE):
                case "start", "table":
                    sheet, line = marks[element.get(f"{_TABLE}name")], 1
                case "start", "table-row":
                    column, lines = 0, _count(element, "rows-repeated")
                case "end", "table-row":
                    line += lines
                    element.clear()
                case "end", "table-cell" | "covered-table-cell":
                    columns = _count(element, "columns-repeated")
                    _mark(sheet, element, (line, column, line + lines - 1, column + columns - 1))
                    column += columns
    return marks


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _mark(sheet: Marks, cell: ElementTree.Element, area: Area) -> None:
    down, across = _count(cell, "rows-spanned") - 1, _count(cell, "columns-spanned") - 1
    if down or across:
        sheet.merged.append((*area[:2], area[2] + down, area[3] + across))
    if cell.get(f"{_CALC}value-type") == "error":
        sheet.errors.append(area)
        sheet.spellings.append(cell.findtext("{*}p") or "#VALUE!")
    elif cell.get(f"{_TABLE}formula") and not (len(cell) or cell.get(f"{_OFFICE}value-type")):
        sheet.unsaved.append(area)
