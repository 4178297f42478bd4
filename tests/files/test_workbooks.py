"""Workbooks, from LibreOffice, from openpyxl and written out as XML."""

import io
import random
import shutil
import tracemalloc
from datetime import date, datetime
from pathlib import Path
from unittest.mock import patch
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest
from files_kit import ANSWER, answer

from reticent import DataError
from reticent._sources import FileSource, ReadOptions, connect, sheet_xml, sheets
from reticent._sources.formats import open_part

SAVED = Path(__file__).parents[1] / "fixtures/workbooks"
MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
SHEET = "xl/worksheets/sheet1.xml"


def read(file, places=(0, 1), **settings):
    """Each row's line, and its cells as text."""
    part = open_part(file, ReadOptions(names=("p", "x"), **settings))
    rows = [list(row.values()) for batch in part.batches(places, True) for row in batch.to_pylist()]
    return [(row[-1], *row[: len(places)]) for row in rows]


def rewritten(source, path, edit):
    with ZipFile(source) as old, ZipFile(path, "w", ZIP_DEFLATED) as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, edit(name, content.decode()) if "xml" in name[-8:] else content)
    return path


def text(place, words):
    return f'<c r="{place}" t="inlineStr"><is><t>{words}</t></is></c>'


def xlsx(folder, *cells, after="", edit=lambda xml: xml):
    """Columns p and x, with person N in row N. `cells` finish x's `<c` tags. Style 1 is a date."""
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = date(2024, 1, 31)
    book.save(saved)
    rows = "".join(
        f'<row r="{at}"><c r="A{at}"><v>{at}</v></c><c r="B{at}"{cell}</c></row>'
        for at, cell in enumerate(cells, 2)
    )
    rows = f'<row r="1">{text("A1", "p")}{text("B1", "x")}</row>{rows}{after}'
    sheet = f'<worksheet xmlns="{MAIN}"><sheetData>{rows}</sheetData></worksheet>'
    return rewritten(saved, folder / "t.xlsx", lambda at, xml: edit(sheet if at == SHEET else xml))


def merged(folder, rows, *areas):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for area in areas:
        book.active.merge_cells(area)
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


@pytest.mark.parametrize("kind", ["xlsx", "xls", "ods"])
def test_what_libreoffice_saved(kind):
    file = SAVED / f"visits.{kind}"
    assert answer(file) == ANSWER
    assert [line for line, _ in read(file, [0], sheet="Data", header_line=3)] == [4, 5, 7, 8, 9]
    with pytest.raises(DataError, match=r"\(private\) Cells A8:A9 of sheet 'Merged'.*Unmerge"):
        read(file, sheet="Merged")
    assert [line for line, _ in read(file, [1], sheet="Merged")] == [5, 6, 7, 8, 9]
    errors = (None, None) if kind == "xls" else ("#DIV/0!", "#N/A")
    assert read(file, [1, 2], sheet="Formulas") == [
        (2, "2", None),
        (3, errors[0], "a"),
        (4, errors[1], "b"),
    ]


@pytest.mark.parametrize(("kind", "ending"), [("xlsx", "xls"), ("xls", "XLSX"), ("ods", "xlsx")])
def test_a_workbook_under_another_ending(tmp_path, kind, ending):
    assert answer(shutil.copy(SAVED / f"visits.{kind}", tmp_path / f"t.{ending}")) == ANSWER


@pytest.mark.parametrize("seed", range(8))
def test_each_cell_is_read_by_itself_on_its_own_line(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(sheets, "_BATCH", 40)
    monkeypatch.setattr(sheet_xml, "LONGEST_CELL", 300)  # so the XML is cut in many places
    forms = {
        None: None, " ": None, 7: "7", -2.5: "-2.5", "007": "007", "é<&": "é<&", "#REF!": "#REF!",
        True: "true", date(2024, 1, 31): "2024-01-31",
        datetime(2024, 1, 31, 23, 59, 59): "2024-01-31 23:59:59.000000",
    }  # fmt: skip
    rng = random.Random(seed)
    top, left = rng.randrange(3), rng.choice([0, 2, 30])
    rows = [rng.choices(list(forms), [9, 3] + [1] * 8, k=3) for _ in range(150)]
    table = [[None] * left + row for row in (["p", "x", "note"], *rows)]
    found = read(merged(tmp_path, [[]] * top + table), [left + 1, left])
    assert [(line, *((cell or "").strip() or None for cell in row)) for line, *row in found] == [
        (line, forms[row[1]], forms[row[0]])
        for line, row in enumerate(rows, top + 2)
        if any(map(forms.get, row))
    ]


def test_a_source_parses_its_sheet_once_until_it_changes(tmp_path):
    file = merged(tmp_path, [["p", "x"], [1, 2]])
    source = FileSource(tmp_path, file.name, ReadOptions(names=("p",)))
    with patch.object(sheets.Book, "sheet", autospec=True, side_effect=sheets.Book.sheet) as parse:
        source.check(["x"])
        with connect() as db:
            list(source.scans(db, ["x"])[0].steps)
        assert parse.call_count == 1
        merged(tmp_path, [["p", "another"]])
        assert list(source.columns()) == ["p", "another"]


def test_a_wide_row_adds_no_column_and_a_number_may_name_one(tmp_path):
    file = merged(tmp_path, [["p", "x", 2024], [1, 2, 3, None, "note"]])
    assert open_part(file, ReadOptions(names=("p",))).schema.names == ["p", "x", "2024"]


@pytest.mark.parametrize("area", ["A2:A3", "B2:B3", "A3:B3", "A1:A2"])
def test_merged_cells_never_become_missing_values(tmp_path, area):
    with pytest.raises(DataError, match=f"Cells {area} of"):
        read(merged(tmp_path, [["p", "x"], [1, 5], [2, 6]], area))


def test_merged_cells_that_hide_no_value_are_no_fault(tmp_path):
    rows = [["Title"], ["p", "x", None, "note"], [], [1, 5, None, "a"], [2, 6], [3, 7], []]
    file = merged(tmp_path, rows, "A1:D1", "A2:A3", "B2:C3", "B4:C4", "D4:D5", "A6:A7", "B6:B7")
    assert read(file) == [(4, "1", "5"), (5, "2", "6"), (6, "3", "7")]


def prefixed(xml):
    """As Microsoft's Open XML SDK writes a sheet."""
    if not xml.startswith("<worksheet"):
        return xml
    return xml.replace("<", "<x:").replace("<x:/", "</x:").replace("xmlns=", "xmlns:x=")


def strict(xml):
    old, new = "http://schemas.openxmlformats.org/", "http://purl.oclc.org/ooxml/"
    for part in "spreadsheetml/2006/main", "officeDocument/2006/relationships":
        xml = xml.replace(old + part, new + part.replace("2006/", ""))
    return xml


@pytest.mark.parametrize("edit", [str, prefixed, strict])
def test_odd_cells(tmp_path, edit):
    cells = {
        "><v>NaN</v>": "NaN",
        ' s="1"><v>NaN</v>': "NaN",
        ' t="inlineStr"><is><t>a_x000D_b_x005F_x000D_</t></is>': "a\rb_x000D_",
        ' t="d"><v>2024-01-31</v>': "2024-01-31",
        ' s="1"><v>45322</v>': "2024-01-31",
        ' t="e"><f>1/0</f><v>#DIV/0!</v>': "#DIV/0!",
        '><f t="shared" si="0"/><v>3</v>': "3",
        "><f>1-1</f><v>0</v>": "0",
        ' t="str"><f>""</f><v></v>': None,
    }
    assert [x for _, x in read(xlsx(tmp_path, *cells, edit=edit), [1])] == list(cells.values())


def test_strict_ooxml_with_shared_strings(tmp_path):
    def edit(_, xml):
        return strict(xml).replace("<workbook ", '<workbook conformance="strict" ')

    with ZipFile(file := rewritten(SAVED / "visits.xlsx", tmp_path / "t.xlsx", edit)) as archive:
        assert b"purl.oclc.org" in archive.read("xl/sharedStrings.xml")
    assert answer(file) == ANSWER


def test_dates_counted_from_1904(tmp_path):
    book = openpyxl.Workbook()
    book.epoch = datetime(1904, 1, 1)
    for row in ["p", "x"], [1, date(2024, 1, 31)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == [(2, "1", "2024-01-31")]


@pytest.mark.parametrize("edit", [str, prefixed])
@pytest.mark.parametrize(
    "cell",
    [
        "><f>A3*2</f><v />",
        "><f>A3*2</f><v></v>",
        ' t="str"><f>A3*2</f>',
        '><f t="shared" si="0"/>',
        "><f>A3*2</f><v>0</v>",  # XlsxWriter's
    ],
)
def test_a_formula_with_no_saved_result(tmp_path, cell, edit):
    file = xlsx(tmp_path, "><v>1</v>", cell, edit=edit)
    with pytest.raises(DataError, match=r"\(private\) Cell B3 of .* no saved result"):
        read(file)
    assert read(file, [0]) == [(2, "2"), (3, "3")]


def test_such_a_formula_in_a_cell_that_gives_no_place(tmp_path):
    file = xlsx(tmp_path, "><f>1+1</f>", edit=lambda xml: xml.replace(' r="B2"', ""))
    with pytest.raises(DataError, match=r"A cell of .* no saved result"):
        read(file)


def test_such_a_formula_in_an_ods_file(tmp_path):
    saved = ' office:value-type="float" office:value="2" calcext:value-type="float">'
    saved = f'"of:=1+1"{saved}<text:p>2</text:p></table:table-cell>'
    file = rewritten(
        SAVED / "visits.ods", tmp_path / "t.ods", lambda _, xml: xml.replace(saved, '"of:=1+1"/>')
    )
    with pytest.raises(DataError, match=r"Cell B2 of sheet 'Formulas'.* no saved result"):
        read(file, sheet="Formulas")


@pytest.mark.parametrize(
    ("kind", "member", "cell"),
    [
        ("xlsx", "xl/sharedStrings.xml", ">north<"),
        ("xlsx", SHEET, ">2500<"),
        ("ods", "content.xml", ">north<"),
    ],
)
def test_a_huge_cell_is_refused_without_being_unpacked(tmp_path, kind, member, cell):
    def edit(name, xml):
        return xml.replace(cell, f">{'1' * 30_000_000}<", 1) if name == member else xml

    file = rewritten(SAVED / f"visits.{kind}", tmp_path / f"t.{kind}", edit)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"\(private\).*a cell of over 1 MB"):
            read(file)
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


def test_the_longest_cell_that_excel_allows(tmp_path):
    cell = f' t="inlineStr"><is><t>{"a_x000D_" * 16_383}a</t></is>'
    assert [len(x) for _, x in read(xlsx(tmp_path, *[cell] * 20), [1])] == [32_767] * 20


@pytest.mark.parametrize("far", ["XFD1048576", "XFD5000", "BA1000000"])
def test_one_far_cell_allocates_no_rectangle(tmp_path, far):
    column = far.rstrip("0123456789")
    row = f'<row r="{far.removeprefix(column)}">{{}}</row>'
    with pytest.raises(DataError, match=f"nearly empty sheet.* and column {column}. Delete"):
        read(xlsx(tmp_path, "><v>1</v>", after=row.format(text(far, "x"))))
    formatted = row.format(f'<c r="{far}" s="1"/>')
    assert read(xlsx(tmp_path, "><v>1</v>", after=formatted)) == [(2, "2", "1")]


def test_calamine_has_a_limit_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet_xml, "MOST_EMPTY_CELLS", 1 << 40)
    far = f"<row>{text('XFD1048576', 'x')}</row>"
    with pytest.raises(DataError, match="spans over 100,000,000 cells"):
        read(xlsx(tmp_path, after=far))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (' s="1"><v>-4242e20</v>', r"\(private\) Row 3 of .* far out of range"),  # a panic
        (' t="n"><v>4242 secret</v>', "not a whole xlsx"),
        (' t="s"><v>4242</v>', "not a whole xlsx"),
    ],
)
def test_a_failure_of_the_library_quotes_no_cell(tmp_path, cell, cause):
    with pytest.raises(DataError, match=cause) as caught:
        read(xlsx(tmp_path, "><v>1</v>", cell))
    assert "4242" not in str(caught.value).replace(str(tmp_path), "")
    assert caught.value.__suppress_context__


@pytest.mark.parametrize("kind", ["xlsx", "xls", "ods"])
def test_a_cut_file_is_refused(tmp_path, kind):
    whole, file = (SAVED / f"visits.{kind}").read_bytes(), tmp_path / f"t.{kind}"
    for size in range(0, len(whole) - 600, 499):
        file.write_bytes(whole[:size])
        with pytest.raises(DataError, match=f"not a whole {kind} workbook"):
            read(file, sheet="Formulas")
