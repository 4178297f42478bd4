"""A release as a short table in a notebook, whose own style sheet dresses it."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from reticent._tables.render import wording
from reticent._tables.render.answer import Answer, Shown
from reticent._tables.render.cells import rows_grid
from reticent._tables.render.markup import grid_table, html_text, note_list, tag

_MOST_ROWS, _MOST_PARTS = 20, 10
_WARNING = "border-left:4px solid #d55e00;padding:4px 8px;font-weight:bold"
_NO_MATHS = "tex2jax_ignore mathjax_ignore"  # or a notebook would typeset what is between two $


def notebook_table(shown: Shown) -> str:
    parts = [tag("p", tag("strong", shown.title))] if shown.title else []
    parts += _warnings(shown.receipt["notes"])
    for answer in shown.answers[:_MOST_PARTS]:
        parts += _answer(answer, shown.notes_of(answer))
    if (count := len(shown.answers)) > _MOST_PARTS:
        parts.append(tag("p", f"The first {_MOST_PARTS} of {count:,} queries. .parts has all."))
    receipt = tag(
        "details",
        tag("summary", f"Receipt of release {shown.id}"),
        tag("p", wording.cost_caption(shown.receipt)),
        grid_table(wording.cost_grid(shown.receipt), inline=True),
        *note_list(shown.receipt["notes"]),
    )
    return html_text(tag("div", *parts, receipt, class_=_NO_MATHS))


def _answer(answer: Answer, notes: list[str]) -> Iterator[Element]:
    if answer.title:
        yield tag("p", tag("strong", answer.title))
    yield from _warnings(notes)
    grid = rows_grid(answer, _MOST_ROWS)
    yield grid_table(grid, inline=True)
    yield from (tag("p", text) for text in grid.legend)
    if (count := len(answer.table)) > _MOST_ROWS:
        yield tag("p", f"The first {_MOST_ROWS} of {count:,} rows. .to_pandas() has all.")
    elif not count:
        yield tag("p", wording.NO_ROWS)
    if answer.finding:
        yield tag("p", answer.finding)
    yield from note_list(notes)


def _warnings(notes: Iterable[str]) -> list[Element]:
    return [tag("p", note, style=_WARNING) for note in notes if wording.is_warning(note)]
