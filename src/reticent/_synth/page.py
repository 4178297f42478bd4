"""A page on what a synthetic table keeps. It shows noisy values and synthetic rows alone."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import combinations
from xml.etree.ElementTree import Element

import numpy as np
import pyarrow as pa

from reticent._synth.binning import is_ordered
from reticent._synth.grids import LEGEND, first_rows_grid, headings, relationships_grid
from reticent._synth.receipts import MARK
from reticent._synth.stored import Column, Measurements
from reticent._tables.plan.receipt import Synthetic
from reticent._tables.render import page as usual
from reticent._tables.render import wording
from reticent._tables.render.answer import Shown
from reticent._tables.render.markup import grid_table, html_text, note_list, tag, verbatim
from reticent._tables.render.metadata import KEY_LABELS, fact

_FIRST_ROWS, _MOST_BARS, _OPEN_ROWS = 8, 26, 15


def page(shown: Shown, measurements: Measurements) -> str:
    (answer,), synthetic = shown.answers, shown.receipt["synthetic"]
    table, title = (
        answer.table,
        answer.title or f"A synthetic copy of {measurements.conditions.table}",
    )
    sheets = files(usual.__package__) / "report.css", files(__package__) / "page.css"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=usual._NOTHING_LOADS),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        verbatim("style", "".join(sheet.read_text("utf-8") for sheet in sheets)),
    )
    notes = [note for note in shown.receipt["notes"] if note != MARK]
    about = Shown(shown.id, shown.answers, shown.receipt | {"notes": notes})
    main = tag(
        "main",
        tag("h1", title),
        tag("p", MARK, class_="finding"),
        *usual._warnings(notes),
        tag(
            "p",
            f"The model was fitted to noisy counts of the real rows, and {len(table):,} rows were "
            "drawn from it. Use them to explore, to teach and to write code. Check a finding that "
            "matters with a query, which has an interval. The first rows:",
        ),
        _scrolled(first_rows_grid(table, _FIRST_ROWS)),
        *([tag("section", *_relationships(synthetic, table))] if table.num_columns > 1 else []),
        tag("section", *_columns(synthetic, table, measurements)),
        tag("section", *usual._receipt(about)),
        tag("footer", "Release ", tag("code", shown.id), f". {usual._MADE}", class_="quiet"),
    )
    return f"<!DOCTYPE html>\n{html_text(tag('html', head, tag('body', main), lang='en'))}\n"


def notebook_summary(shown: Shown) -> str:
    table, receipt = shown.answers[0].table, shown.receipt
    warnings = (tag("p", tag("strong", n)) for n in receipt["notes"] if wording.is_warning(n))
    details = tag(
        "details",
        tag("summary", f"Receipt of release {shown.id}"),
        grid_table(wording.cost_grid(receipt), inline=True),
        *note_list(receipt["notes"][1:]),
    )
    rows = first_rows_grid(table, _FIRST_ROWS)
    count = tag("p", f"The first {len(rows.rows)} of {len(table):,} rows. .to_pandas() has all.")
    parts = tag("p", tag("strong", MARK)), *warnings, grid_table(rows, inline=True), count, details
    return html_text(tag("div", *parts, class_="tex2jax_ignore mathjax_ignore"))


def _scrolled(grid: wording.Grid) -> Element:
    return tag("div", grid_table(grid), class_="scroll", tabindex=0)


def _relationships(synthetic: Synthetic, table: pa.Table) -> Iterator[Element]:
    yield tag("h2", "Which relationships were measured")
    yield tag(
        "p",
        "A filled square is a pair of columns that was measured, alone or with a third. It shows "
        "the most that the copy is off by there, as a percentage of the rows. An empty square was "
        "not measured: that relationship is kept only as far as the others imply it, and may be "
        "lost.",
    )
    yield tag("div", _matrix(synthetic, headings(table)), class_="scroll", tabindex=0)
    yield tag("h2", "How well they are kept")
    yield tag("p", LEGEND, class_="signs")
    grid = relationships_grid(synthetic, table)
    yield _scrolled(wording.Grid(grid.header, grid.rows[:_OPEN_ROWS], grid.align))
    if rest := grid.rows[_OPEN_ROWS:]:
        weaker = _scrolled(wording.Grid(grid.header, rest, grid.align))
        yield tag("details", tag("summary", f"The {len(rest):,} weaker ones"), weaker)


def _matrix(synthetic: Synthetic, heading: dict[str, str]) -> Element:
    """A pair's own marginal says the most about it. Failing that, a triple's bound covers it."""
    order = sorted(synthetic["measured"], key=lambda e: (-len(e["columns"]), -e["distance_high"]))
    off = {pair: e["distance_high"] for e in order for pair in combinations(e["columns"], 2)}
    names = list(heading)

    def square(pair: tuple[str, str]) -> Element:
        about = " x ".join(heading[name] for name in pair)
        if pair not in off:
            return tag("td", class_="lost", title=f"{about}: not measured")
        text = str(int(np.ceil(100 * off[pair])))
        return tag("td", text, class_="kept", title=f"{about}: off by at most {off[pair]:.1%}")

    rows = [
        tag("tr", tag("th", heading[name], scope="row"), *(square((n, name)) for n in names[:at]))
        for at, name in enumerate(names)
        if at
    ]
    foot = (tag("th", tag("span", heading[name]), scope="col") for name in names[:-1])
    ends = tag("tfoot", tag("tr", tag("td"), *foot))
    return tag("table", tag("tbody", *rows), ends, class_="pairs")


def _columns(
    synthetic: Synthetic, table: pa.Table, measurements: Measurements
) -> Iterator[Element]:
    yield tag("h2", "The columns")
    yield tag(
        "p",
        "The share of the synthetic rows in each bin. Relationships are kept between bins: within "
        "one, values follow the column's own noisy counts, whatever the rest of the row.",
    )
    off = {
        e["columns"][0]: e["distance_high"] for e in synthetic["measured"] if not e["columns"][1:]
    }
    heading, figures = headings(table), []
    for column in measurements.columns:
        name = column.domain.name
        about = tag("span", f"off by at most {off[name]:.1%}")
        caption = tag("figcaption", tag("strong", heading[name]), about)
        figures.append(tag("figure", caption, _bars(column, table)))
    yield tag("div", *figures, class_="columns")


def _bars(column: Column, table: pa.Table) -> Element:
    domain, own = column.domain, np.array(column.bins)
    codes = domain.codes(table[domain.name].combine_chunks())
    bins = own[np.searchsorted(column.starts, codes, "right") - 1]
    shares = np.bincount(bins, minlength=column.size) / len(table)
    shown = np.sort(np.argsort(-shares, kind="stable")[:_MOST_BARS])
    labels, rows = fact(table.field(domain.name), KEY_LABELS) or {}, []
    for at in shown:
        bar = tag("i", style=f"width:{100 * shares[at] / shares.max():.1f}%")
        name = _bin_text(column, np.flatnonzero(own[:-1] == at), labels)
        cells = tag("td", bar), tag("td", f"{shares[at]:.1%}", class_="n")
        rows.append(tag("tr", tag("th", name, scope="row", title=name), *cells))
    if rest := column.size - len(shown):
        share = tag("td", f"{max(1 - shares[shown].sum(), 0):.1%}", class_="n")
        rows.append(tag("tr", tag("th", f"{rest:,} more", scope="row"), tag("td"), share))
    return tag("table", tag("tbody", *rows), class_="bars")


def _bin_text(column: Column, pieces: np.typing.NDArray[np.intp], labels: dict[str, str]) -> str:
    def text(code: int) -> str:
        value = wording.key_text(column.domain.values(np.array([code]))[0].as_py())
        return labels.get(value, value)

    if not pieces.size:
        return wording.NULL
    first, end = column.starts[pieces[0]], column.starts[pieces[-1] + 1]
    if end - first == 1:
        return text(first)
    if not is_ordered(column.domain):
        return f"{pieces.size:,} rare keys"
    fine = column.domain.digits > 0 or column.domain.type == "timestamp"
    if fine and end <= column.domain.last:
        return f"{text(first)} to under {text(end)}"
    return f"{text(first)} to {text(end - 1)}"
