"""A release as one page of HTML that needs no network and no script."""

from collections.abc import Collection, Iterable, Iterator
from fractions import Fraction
from importlib.resources import files
from xml.etree.ElementTree import Element

from reticent._accounting.meaning import risk
from reticent._tables.plan.receipt import Receipt
from reticent._tables.render import wording
from reticent._tables.render.answer import Answer, Shown
from reticent._tables.render.cells import rows_grid
from reticent._tables.render.charts import charts, named
from reticent._tables.render.columns import estimates, headings, key_names, measured_names
from reticent._tables.render.markup import grid_table, html_text, note_list, number, tag, verbatim
from reticent._tables.render.svg import figure
from reticent._tables.render.widths import fitted

_MOST_ROWS = 5000  # over all tables; browsers slow down well before a release's limit
_OPEN_ROWS = 40  # a longer table starts folded, so that the receipt is not buried
_NOTHING_LOADS = "default-src 'none'; style-src 'unsafe-inline'"
_OPEN_SQL_LINES, _OPEN_SQL = 6, 400  # and so does longer SQL
_FEW = 3  # more estimates would bury the table under charts, and make too long a title
_MADE = "Made with Reticent, under differential privacy."
_STACKED = "Under each number is its 95% interval."
_NOISE = "Random noise was added to these results, to protect the people in the data."
_INTERVALS = (
    " A 95% interval, drawn as a whisker or a band, shows how far a number may be from the true "
    "answer: about 19 in 20 of them hold it. Values outside their declared bounds count as the "
    "nearest bound."
)


def page(shown: Shown) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_NOTHING_LOADS),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", _whole_title(shown)),
        verbatim("style", style_sheet()),
    )
    body = tag("body", content(shown))
    return f"<!DOCTYPE html>\n{html_text(tag('html', head, body, lang='en'))}\n"


def style_sheet() -> str:
    return files(__package__).joinpath("report.css").read_text("utf-8")


def content(shown: Shown) -> Element:
    several = len(shown.answers) > 1 or shown.title is not None
    intervals = any(estimates(answer.table) for answer in shown.answers)
    return tag(
        "main",
        tag("h1", _whole_title(shown)),
        tag("p", _NOISE + _INTERVALS if intervals else _NOISE),
        *_warnings(shown.receipt["notes"]),
        *(tag("section", *_answer(shown, answer, several)) for answer in shown.answers),
        tag("section", *_receipt(shown)),
        tag("footer", "Release ", tag("code", shown.id), f". {_MADE}", class_="quiet"),
    )


def _whole_title(shown: Shown) -> str:
    count = len(shown.answers)
    return shown.title or (f"Answers to {count} queries" if count > 1 else _title(shown.answers[0]))


def _title(answer: Answer) -> str:
    heading = headings(answer.table)
    what = [heading[name] for name in measured_names(answer.table)]
    return answer.title or named(answer.table, what if len(what) <= _FEW else ["Statistics"])


def _warnings(notes: Iterable[str]) -> Iterator[Element]:
    for note in filter(wording.is_warning, notes):
        word, _, rest = note.partition(":")
        yield tag("p", tag("strong", f"{word}:"), rest, class_="warning", role="note")


def _answer(shown: Shown, answer: Answer, several: bool) -> Iterator[Element]:
    table, notes = answer.table, shown.notes_of(answer)
    if several:
        yield tag("h2", _title(answer))
    yield from _warnings(notes)
    if answer.finding:
        yield tag("p", answer.finding, class_="finding")
    if not len(table):
        yield tag("p", wording.NO_ROWS, class_="finding")
    elif len(table) == 1 and not key_names(table):
        grid = rows_grid(answer)
        yield _tiles(grid)
        yield from _legend(grid.legend)
    else:
        yield from _charts_and_table(answer, max(_MOST_ROWS // len(shown.answers), _OPEN_ROWS))
    if sql := answer.asked.sql:
        short = len(sql) <= _OPEN_SQL and sql.count("\n") < _OPEN_SQL_LINES
        asked = tag("summary", "What was asked"), verbatim("pre", sql)
        yield tag("details", *asked, class_="asked", open="" if short else None)
    yield from note_list(notes)


def _charts_and_table(answer: Answer, most: int) -> Iterator[Element]:
    found, grid = charts(answer.table, answer.asked.kind), rows_grid(answer, most)
    table_first = len(found) > _FEW and len(answer.table) <= _OPEN_ROWS
    if table_first:
        yield from _table(grid, len(answer.table), _legend(grid.legend))
    told = [*grid.legend] if table_first else []  # each sign is explained where it first appears
    for chart in found:
        drawn = figure(chart)
        drawn.extend(_legend(chart.legend, told))
        told += chart.legend
        yield drawn
    if not table_first:
        yield from _table(grid, len(answer.table), _legend(grid.legend, told))


def _legend(lines: Iterable[str], told: Collection[str] = ()) -> list[Element]:
    return [tag("p", text, class_="signs") for text in lines if text not in told]


def _tiles(grid: wording.Grid) -> Element:
    """A result with no groups has nothing to compare, so its numbers stand alone."""
    tiles: list[Element] = []
    for at, (name, cell) in enumerate(zip(grid.header, grid.rows[0], strict=True)):
        if grid.is_interval(at):
            tiles[-1].append(tag("dd", f"{name}: {cell}", class_="quiet"))
        else:
            size = "big" if len(cell) <= 10 else "long"
            content = number(cell) if grid.align[at] == ">" else [cell]
            tiles.append(tag("div", tag("dt", name), tag("dd", *content, class_=size)))
    return tag("dl", *tiles, class_="tiles")


def _table(grid: wording.Grid, count: int, legend: list[Element]) -> Iterator[Element]:
    blocks, stacked = fitted(grid)
    parts = [tag("p", _STACKED, class_="signs")] if stacked else []
    for block in blocks:
        parts.append(tag("div", grid_table(block, stacked=stacked), class_="scroll", tabindex=0))
    if count <= _OPEN_ROWS:
        yield from parts + legend
        return
    which = f"the first {len(grid.rows):,} of" if count > len(grid.rows) else "all"
    # Below so many rows, the legend would not be found.
    yield tag("details", tag("summary", f"Table of {which} {count:,} rows"), *legend, *parts)
    if count > len(grid.rows):
        yield tag("p", "The release has every row in CSV, JSON and Parquet.", class_="quiet")


def _receipt(shown: Shown) -> Iterator[Element]:
    receipt, first = shown.receipt, shown.answers[0]
    if notes := note_list(note for note in receipt["notes"] if note != first.finding):
        yield tag("h2", "What to know about the numbers")
        yield from notes
    yield tag("h2", "What it cost in privacy")
    tiers = " A tier is the people who have the same budget." * (len(receipt["paid"]) > 1)
    left = "What each has left is private." if receipt["remaining"] is None else ""
    yield tag(
        "p",
        f"Each person has a lifetime privacy budget, and releases spend from it.{tiers} The table "
        f"shows how much a person counts in the answer, and what that cost them. {left}",
    )
    if first.asked.part is not None:
        yield tag("p", "This one charge paid for all the queries that were asked together.")
    yield tag("p", wording.cost_caption(receipt), class_="label")
    yield tag("div", grid_table(wording.cost_grid(receipt)), class_="scroll", tabindex=0)
    yield tag("h2", "What that means for a person in the data")
    yield from (tag("p", text) for text in _meaning(receipt))


def _meaning(receipt: Receipt) -> Iterator[str]:
    costs = receipt["paid"].values()
    epsilon, delta = (max(float(cost[part]) for cost in costs) for part in ("epsilon", "delta"))
    figures = risk(Fraction(str(epsilon)), Fraction(str(delta)))
    who = "Everyone paid" if all(c["epsilon"] == epsilon for c in costs) else "Nobody paid over"
    if receipt["remaining"] is None:  # only those whose rows entered the query paid
        who = "Nobody paid over"
    yield (
        "Epsilon limits what a release can reveal about any one person: less is more private. "
        f"{who} epsilon {epsilon:g} for this one. {wording.odds_text(figures)}"
    )
    yield wording.attacker_text(figures)
    if receipt.get("exact"):
        yield "The exact totals in this release have no noise, and none of this holds for them."
    if any("rho" in cost for cost in costs):
        yield (
            "This ledger adds costs up as rho (zero-concentrated differential privacy). The "
            "epsilon above is what this release's rho amounts to by itself."
        )
    yield (
        "These figures are for this release alone. Releases add up, which is why a ledger keeps "
        "each person within a lifetime budget. None of it stops what is learned about people in "
        "general from being applied to you."
    )
