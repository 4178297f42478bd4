"""The words and the rounding that the terminal, the page and the plot share."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from reticent._tables.plan.receipt import Amounts, ExpectedError, Receipt

NO_ROWS = (
    "No rows: no group passed the query's conditions, or had enough people to show through the "
    "noise. That does not mean that the data has none."
)

MARK = "?"
MARK_MEANING = "too uncertain to take at face value"
MARK_LEGEND = f"{MARK} marks a number that is {MARK_MEANING}. Read its interval instead."
HOLLOW_LEGEND = f"A hollow dot or dashed line ({MARK}) is a number {MARK_MEANING}."
ARROW_LEGEND = "An arrow shows that an interval goes on past the chart's edge."
NULL, ALL = "NULL", "All"
NO_MARGINS = (
    "No margin can be given for a mode, or for what is worked out from aggregates, as that turns "
    "on their values. Plan the counts, sums or averages by themselves to see theirs."
)
NO_VALUE = "undefined"
NULL_LEGEND = f"{NULL} stands for the rows whose group is missing, or is not among the listed keys."

_MOST_TIER_ROWS = 8
_METHODS = {
    "uniform": "everyone who counts, counts alike",
    "threshold": "those who can afford the cut-off count alike",
    "affine": "people count in proportion to what they pay",
    "mixed": "each query has its own",
    "by tier": "each is measured by itself",
}


@dataclass(frozen=True)
class Grid:
    """A table of finished text. `align` has "<" or ">" for each column."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    legend: Sequence[str] = ()
    """A line for each sign in the cells that needs explaining."""
    subtotals: Collection[int] = ()
    """The rows that sum others up."""
    keys: Collection[int] = ()
    """The columns that say which group a row is."""

    def is_interval(self, column: int) -> bool:
        """An interval is the text that follows a number."""
        return column > 0 and self.align[column - 1 : column + 1] == "><"


def printable(text: str) -> str:
    """The text with control and direction characters spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def one_line(label: str) -> str:
    """With plain spaces, as `printable` would spell out the no-break ones of a pasted label."""
    return " ".join(label.split())


def to_precision(value: float, margin: float) -> str:
    """The value with no more decimals than its margin of error supports."""
    if isinstance(value, int):
        return f"{value:,}"
    decimals = 1 - math.floor(math.log10(margin)) if margin > 0 else 6
    if decimals > 9 or abs(value) >= 1e15:
        return f"{value:z.9g}"
    return f"{value:z,.{max(decimals, 0)}f}"


def interval_text(low: str | None, high: str | None) -> str:
    """An open end is None."""
    if high is None:
        return "any value" if low is None else f"{low} or more"
    return f"{high} or less" if low is None else f"{low} to {high}"


def derived_legend(headings: Sequence[str]) -> str:
    return (
        f"No interval goes with {', '.join(headings)}. What is worked out from noisy numbers may "
        "be wrong, even by a lot, wherever those are uncertain."
    )


def key_text(key: object) -> str:
    if isinstance(key, float):
        return f"{key:.15g}"
    return str(key).lower() if isinstance(key, bool) else str(key)


def amount_text(cost: Amounts | None, *, with_delta: bool = True) -> str:
    """A cost from a receipt: its epsilon or rho, and its delta if it has one."""
    if cost is None:
        return "private"
    if cost["epsilon"] == "inf":
        return "unlimited"
    spent = cost.get("rho_delta", cost["delta"])
    delta = f" (delta {spent:.6g})" if with_delta and spent else ""
    return f"{cost.get('rho', cost['epsilon']):.9g}{delta}"


def cost_unit(cost: Amounts) -> str:
    return "rho" if "rho" in cost else "epsilon"


def cost_caption(receipt: Receipt) -> str:
    how = f"{receipt['noise'].capitalize()} noise"
    if len(receipt["paid"]) > 1:
        how += f"; {receipt['method']} method: {_METHODS[receipt['method']]}"
    return f"Privacy cost in {cost_unit(next(iter(receipt['paid'].values())))} ({how})"


def cost_grid(receipt: Receipt, *, planned: bool = False) -> Grid:
    """What each tier pays, and what it has left."""
    paid, left, weights = receipt["paid"], receipt["remaining"] or {}, receipt["weights"]
    with_delta = any(cost.get("rho_delta", cost["delta"]) for cost in paid.values())
    rows = [
        [
            name,
            f"{weights[name]:.0%}",
            amount_text(cost),
            amount_text(left.get(name), with_delta=with_delta),
        ]
        for name, cost in paid.items()
    ]
    if len(rows) > _MOST_TIER_ROWS:  # a ladder: those left out, those in part, and those in full
        runs = [
            list(run)
            for _, run in groupby(rows, lambda row: (weights[row[0]] > 0, weights[row[0]] == 1))
        ]
        rows = [[_span(*ends) for ends in zip(run[0], run[-1], strict=True)] for run in runs]
    return Grid(["tier", "counts", "would pay" if planned else "paid", "left"], rows, "<>>>")


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def errors_grid(plan: Receipt) -> Grid:
    rows = [[name, *_error_cells(error)] for name, error in plan["errors"].items()]
    return Grid(["column", "expected 95% margin", ""], rows, "<><")


def _error_cells(error: ExpectedError) -> tuple[str, str]:
    """The margin, and what it depends on."""

    def margin(size: float) -> str:
        return f"+/- {to_precision(size, size)} {error.get('unit', '')}".strip()

    group = [f"in a group of {error['assumed_rows']:,} rows"] if "assumed_rows" in error else []
    if error["margin"] is not None:
        return margin(error["margin"]), "".join(group)
    per_row = f"{margin(error['margin_per_row'])} for each row of the limit"
    return "unknown", ", ".join([per_row, *group])


def own_notes(receipt: Receipt, told: Collection[str] = ()) -> list[str]:
    return [note for note in receipt["notes"] if note not in told]


def is_warning(note: str) -> bool:
    return note.startswith("Warning:")


def chance_text(probability: float) -> str:
    """Never rounded to a certainty."""
    if not 0.001 <= probability <= 0.999:
        return "under 0.1%" if probability < 0.5 else "over 99.9%"
    return f"{probability:.1%}"


def odds_text(risk: Mapping[str, Any]) -> str:
    """`risk` is from `meaning.risk`, here and below."""
    odds = risk["odds_ratio"]
    times = "e^epsilon" if odds == "inf" else f"{odds:,.{7 if odds < 1.01 else 3}g}"
    slack = f", give or take a probability of {risk['delta']:g} (delta)" if risk["delta"] else ""
    return (
        f"At epsilon {risk['epsilon']:g}, any answer is at most {times} times as likely with you "
        f"in the data as without, and the reverse{slack}."
    )


def attacker_text(risk: Mapping[str, Any]) -> str:
    return (
        "Someone who knows everything else, and must guess at even odds whether you are in the "
        f"data, is right {chance_text(risk['attacker_accuracy'])} of the time at best. A coin "
        "gets 50%."
    )
