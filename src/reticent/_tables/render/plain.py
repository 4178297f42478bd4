"""JSON and CSV in which a user's text stays text. It loads no engine."""

import csv
import io
import json
from collections.abc import Iterable, Sequence

from reticent._tables.render.wording import printable


def json_text(value: object) -> str:
    return json.dumps(value, allow_nan=False) + "\n"


def csv_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """CSV in which text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        # Line breaks are safe inside quotes; other control characters could drive a terminal.
        cell = "\n".join(map(printable, cell.split("\n")))
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in (header, *rows))
    return text.getvalue()
