"""Releases of simulated rows, and a reader for the HTML that shows them."""

import re
from functools import cache
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pyarrow as pa
import tables_kit

from reticent import Release
from reticent._cli.release_text import rows_text
from reticent._tables.render.charts import charts
from reticent._tables.render.metadata import RANGE, TOTAL, with_facts
from reticent._tables.render.page import page

ODD = ["<script>alert(1)</script>", "$\\bad{$", 'it\'s "q" &amp;', "a\x1b[0m\u202e", "_x"]
SPELLED = [*ODD[:3], "a\\x1b[0m\\u202e", "_x"]


def table(**changes):
    row = np.arange(600)
    data = {
        "p": row,
        "x": row % 100,
        "u": row,
        "g": [ODD[at % 5] for at in row],
        "k": np.sqrt(row).astype(int) * 7,
        "b": row % 3 == 0,
        "day": np.datetime64("2024-01-01") + row % 366,
        "consent": [["strict", "standard", "public"][at % 3] for at in row],
        "level": 0.1 + row / 100,
    }
    columns = {
        "x": {"bounds": [0, 100]},
        "u": {"type": "number"},
        "g": {"keys": ODD},
        "k": {"keys": list(range(6000))},
        "b": {"type": "boolean"},
        "day": {"type": "date", "bounds": ["2024-01-01", "2024-12-31"]},
    }
    return tables_kit.table(data, columns=columns, **changes)


def ask(sql, **options):
    return table().query(sql, **{"epsilon": 1} | options)


@cache
def _receipt():
    return ask("SELECT COUNT(*) FROM t").receipt


def by_hand(rows, possible=None, **keys):
    """A release of the estimate `n`, from each row's value, low end and high end."""
    keys = keys or {"g": [f"g{at}" for at in range(len(rows))]}
    value, low, high = map(pa.array, zip(*rows, strict=True))
    if pa.float64() in {low.type, high.type}:
        low, high = low.cast(pa.float64()), high.cast(pa.float64())
    made = pa.table({**keys, "n": value, "n_low": low, "n_high": high})
    return release_of(with_facts(made, "n", {RANGE: possible, TOTAL: not possible}))


def release_of(table):
    return Release("by-hand", [table], _receipt())


def chart_of(release):
    (chart,) = charts(release.to_arrow())
    return chart


def printed(release):
    """The terminal's table, with its header, and the lines of its legend."""
    table, _, legend = rows_text(release).partition("\n\n")
    return split(table.splitlines()), legend.splitlines()


def split(terminal_table):
    header, _, *rows = terminal_table
    return [re.split(r" {3,}", line.strip()) for line in (header, *rows)]


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def parsed(html):
    reader = _Reader()
    reader.feed(html)
    return reader.tree.close()


def page_of(release):
    return parsed(page(release._shown))


def text(element):
    return "".join(element.itertext())


def cells(element):
    """The rows of the first table, with its header."""
    return [[text(cell) for cell in row] for row in element.find(".//table").iter("tr")]
