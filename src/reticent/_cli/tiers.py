"""`bounds`, `sizes` and `bias`: paid questions that prepare for queries."""

from typing import Annotated, Unpack

import typer

import reticent
from reticent._cli import options
from reticent._cli.results import Destination
from reticent._tables.plan.options import Payment, TierOptions

app = typer.Typer()


@app.command()
@options.paying(TierOptions, without=["max_rows"])
def bounds(
    policy: options.Policy,
    column: Annotated[
        str, typer.Argument(help="A column of numbers with no bounds.", show_default=False)
    ],
    *,
    format: options.RowsFormatted = None,
    output: options.Output = None,
    **payment: Unpack[TierOptions],
) -> None:
    """Buy bounds for a column whose range is unknown. Later queries use them."""
    table, destination = reticent.open(policy), Destination(policy, format, output)
    destination.send(table.bounds(column, **payment))


@app.command()
@options.paying(Payment, without=["max_rows"])
def sizes(
    policy: options.Policy,
    *,
    format: options.RowsFormatted = None,
    output: options.Output = None,
    **payment: Unpack[Payment],
) -> None:
    """Buy an estimate of each tier's size. Later releases are planned with it."""
    table, destination = reticent.open(policy), Destination(policy, format, output)
    destination.send(table.sizes(**payment))


@app.command()
@options.paying(Payment)
def bias(
    policy: options.Policy,
    column: Annotated[str, typer.Argument(help="A column with bounds.", show_default=False)],
    cut_off: Annotated[
        str | None, typer.Option(metavar="TIER", help="Compare the tiers below this with the rest.")
    ] = None,
    *,
    format: options.RowsFormatted = None,
    output: options.Output = None,
    **payment: Unpack[Payment],
) -> None:
    """Pay to learn whether the tiers differ in a column, so that leaving one out would mislead."""
    table, destination = reticent.open(policy), Destination(policy, format, output)
    destination.send(table.bias(column, cut_off=cut_off, **payment))
