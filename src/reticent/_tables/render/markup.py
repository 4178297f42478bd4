"""HTML built as a tree, so that no text can become markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

from reticent._tables.render.widths import LONGEST_WORD, longest_word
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


def grid_table(grid: Grid, *, inline: bool = False, stacked: bool = False) -> Element:
    """A notebook has a style sheet of its own, so there each cell is aligned `inline`.

    If `stacked`, each interval stands under its number, and a phone shows each row as a list.
    """

    def cell(name: str, at: int, text: str, *, subtotal: bool) -> Element:
        side = grid.align[at]
        content = number(text) if name == "td" and side == ">" else [text]
        if inline:
            bold = ";font-weight:bold" if subtotal else ""
            return tag(name, *content, style=f"padding:3px 8px;text-align:{_SIDES[side]}{bold}")
        kinds = ["n"] if side == ">" else ["i"] if grid.is_interval(at) else []
        kinds += ["unbroken"] if longest_word(text) > LONGEST_WORD else []
        label = grid.header[at] if stacked and name == "td" and at not in grid.keys else None
        scope = "col" if name == "th" else None
        return tag(name, *content, class_=" ".join(kinds) or None, scope=scope, data_label=label)

    def row(name: str, texts: Sequence[str], *, subtotal: bool = False) -> Element:
        cells: list[Element] = []
        for at, text in enumerate(texts):
            if not (stacked and grid.is_interval(at)):
                cells.append(cell(name, at, text, subtotal=subtotal))
            elif name == "td":
                cells[-1].append(tag("span", " ", text, class_="i"))
        return tag("tr", *cells, class_="subtotal" if subtotal else None)

    head = tag("thead", row("th", grid.header))
    body = (row("td", texts, subtotal=at in grid.subtotals) for at, texts in enumerate(grid.rows))
    return tag("table", head, tag("tbody", *body), class_="stacked" if stacked else None)
