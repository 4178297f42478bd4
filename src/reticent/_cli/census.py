"""`census`."""

from typing import Annotated, Any

import typer

import reticent
from reticent._cli import options, results
from reticent._cli.release_text import receipt_text
from reticent._cli.terminal import emit, table_text
from reticent._errors import QueryError
from reticent._tables.plan.options import TierOptions
from reticent._tables.plan.receipt import Receipt
from reticent._tables.render.plain import json_text
from reticent._tables.render.wording import to_precision

app = typer.Typer()


@app.command()
@options.paying(TierOptions)
def census(
    policy: options.Policy,
    levels: Annotated[
        str, typer.Option(metavar="A,B", help="Columns of a public table, largest areas first.")
    ],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y", help="Attributes: columns or expressions with public keys."),
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Count only the rows that pass this.")
    ] = None,
    geography: Annotated[
        str | None, typer.Option(metavar="TABLE", help="The public table, if several would fit.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="A=2,B=1", help="Levels' parts of the budget. Default: 1.")
    ] = None,
    exact: Annotated[
        str | None,
        typer.Option(metavar="LEVEL", help="Publish this level's totals with NO privacy."),
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Show the cost and expected error, and spend nothing.")
    ] = False,
    *,
    max_rows: Annotated[
        str | None, typer.Option(metavar="N", help="Rows that one person counts for in full.")
    ] = None,
    format: options.RowsFormatted = None,
    output: options.Output = None,
    title: options.Title = None,
    **payment: Any,
) -> None:
    """Spend budget on counts in nested areas that are whole, non-negative and add up."""
    table = reticent.open(policy)
    asked: dict[str, Any] = {
        "by": by,
        "where": where,
        "geography": geography,
        "weights": _weights(weights),
        "exact": exact,
        "max_rows": max_rows,
        **payment,
    }
    if not plan:
        destination = results.Destination(policy, format, output, results.presentation(title))
        destination.send(reticent.census(table, levels, plan=False, **asked))
    elif output or format not in {None, "table", "json"}:
        raise QueryError("--plan prints a table or JSON. Drop --output, or use --format json.")
    else:
        planned = reticent.census(table, levels, plan=True, **asked)
        emit(json_text(planned) if format == "json" else _plan_text(planned))


def _weights(text: str | None) -> dict[str, str] | None:
    if text is None:
        return None
    pairs = [pair.rpartition("=") for pair in text.split(",")]
    weights = {level.strip(): weight.strip() for level, _, weight in pairs}
    if "" in weights or len(weights) < len(pairs):
        raise QueryError("Give --weights as LEVEL=NUMBER, each level once: tract=2,block=1")
    return weights


def _plan_text(plan: Receipt) -> str:
    def margin(size: float | None) -> str:
        return f"+/- {to_precision(size, size)}" if size else "" if size is None else "exact"

    header = ["level", "areas", "budget", "95% margin of a total", "of a cell"]
    rows = [
        [
            name,
            f"{level['areas']:,}",
            f"{level['share']:.0%}",
            margin(level["total_margin"]),
            margin(level["cell_margin"]),
        ]
        for name, level in plan["levels"].items()
    ]
    shown = len(header) - (not rows[0][-1])
    levels = table_text(header[:shown], (row[:shown] for row in rows), "<>>>>"[:shown])
    return f"{levels}\n{receipt_text(plan, planned=True)}\nNothing was spent.\n"
