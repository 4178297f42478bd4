"""HTML built as a tree, so that no text can become markup."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, tostring

from reticent._tables.render.wording import MARK, MARK_MEANING, Grid, is_warning, printable

_SIDES = {"<": "left", ">": "right"}


def tag(name: str, /, *children: Element | str, **attributes: object) -> Element:
    """In an attribute's name, `_` stands for `-`, and a last one is dropped: `class_`."""
    element = Element(
        name,
        {
            key.rstrip("_").replace("_", "-"): printable(str(value))
            for key, value in attributes.items()
            if value is not None
        },
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def verbatim(name: str, text: str) -> Element:
    """An element whose text keeps its lines."""
    element = Element(name)
    lines = text.replace("\r\n", "\n").expandtabs(4).split("\n")
    element.text = "\n".join(map(printable, lines))
    return element


def html_text(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")


def note_list(notes: Iterable[str]) -> list[Element]:
    """The notes that are not warnings, if there are any."""
    items = [tag("li", note) for note in notes if not is_warning(note)]
    return [tag("ul", *items)] if items else []


def number(text: str) -> list[Element | str]:
    """A number's text. Its mark, if it has one, is given words for a screen reader."""
    if not text.endswith(MARK):
        return [text]
    # With no width it hangs in the margin, and the digits of a column stay in line.
    hung = "display:inline-block;width:0;font-weight:bold"
    mark = tag("span", MARK, role="img", aria_label=MARK_MEANING, title=MARK_MEANING, style=hung)
    return [text.removesuffix(MARK), mark]


def grid_table(grid: Grid, *, inline: bool = False) -> Element:
    """A notebook has a style sheet of its own, so there each cell is aligned `inline`."""

    def row(name: str, cells: Iterable[str]) -> Iterator[Element]:
        for at, (cell, side) in enumerate(zip(cells, grid.align, strict=True)):
            content = number(cell) if name == "td" and side == ">" else [cell]
            if inline:
                yield tag(name, *content, style=f"padding:3px 8px;text-align:{_SIDES[side]}")
            else:
                kind = "n" if side == ">" else "i" if grid.is_interval(at) else None
                yield tag(name, *content, class_=kind)

    body = (tag("tr", *row("td", cells)) for cells in grid.rows)
    return tag("table", tag("thead", tag("tr", *row("th", grid.header))), tag("tbody", *body))
