"""`advise`: whether personal budgets are worth it for a population."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reticent._cli import options
from reticent._cli.terminal import emit, prose, table_text
from reticent._tables.render.plain import json_text

app = typer.Typer()


@app.command()
def advise(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A policy (.toml), or a file of budgets, one a person.", show_default=False
        ),
    ] = None,
    levels: Annotated[
        str | None, typer.Option(metavar="E:N,...", help="Budgets and their people: 0.1:700,1:300.")
    ] = None,
    column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The column of budgets, if the file has several."),
    ] = None,
    share: Annotated[
        str, typer.Option(metavar="S", help="The part of each budget that the mean may use.")
    ] = "100%",
    error: Annotated[
        str | None,
        typer.Option(
            metavar="R", help="Work back from this error, as a part of the range: 0.01 or 1%."
        ),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw error against cut-off: PNG, SVG or PDF.")
    ] = None,
    format: options.Formatted = options.Format.table,
) -> None:
    """Compare one budget, one cut-off and personal noise for a mean. Spends nothing."""
    from reticent._accounting import parse_share
    from reticent._cli.populations import read_population
    from reticent._errors import QueryError
    from reticent.personal import _advice, _plot

    target = None if error is None else float(parse_share(error, "--error"))
    if target is not None and target < 1e-12:
        raise QueryError("--error must be at least 1e-12.")
    crowd = read_population(file, levels, column, float(parse_share(share)))
    advice = _advice.advise(crowd, target)
    if plot is not None:
        _plot.plot_cut_offs(crowd, plot)
    emit(json_text(advice) if format == "json" else _text(advice))


def _number(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"


def _text(advice: dict[str, Any]) -> str:
    uniform, threshold, affine = advice["uniform"], advice["threshold"], advice["affine"]
    who = {
        "uniform": f"everyone, at epsilon {_number(uniform['epsilon'])}",
        "threshold": f"the {threshold['people']:,} with at least {_number(threshold['epsilon'])}; "
        f"{threshold['dropped']:,} are dropped",
        "affine": f"everyone, weighted by budget up to {_number(affine['tau'])}",
    }
    methods = [
        [m, f"{advice[m]['rmse'] * 100:.3g}%", f"{advice[m]['mse']:.4g}", who[m]] for m in who
    ]
    levels = [
        [
            " to ".join(dict.fromkeys(map(_number, (level["epsilon"], level["up_to"])))),
            f"{level['people']:,}",
            *(f"{_number(level['lost'][m])} ({_number(level['free'][m])})" for m in who),
        ]
        for level in advice["levels"]
    ]
    parts = [
        prose(f"The mean of one value from each of {advice['people']:,} people, at worst:")
        + table_text(["method", "error / range", "MSE", "who counts"], methods, "<>>"),
        prose("Epsilon that each level loses (and keeps for free):")
        + table_text(["budget", "people", *who], levels, "<>>>>"),
        prose(
            f"The best cut-off has {advice['ratio']:.4g} times the MSE of personal noise. For this "
            f"many levels and people, that ratio is proven to be at most {advice['bound']:.4g}."
        ),
        prose(f"Recommendation: {advice['recommendation']['reason']}"),
    ]
    if target := advice.get("target"):
        needs = [[m, f"{target[m]['people']:,}", _factor(target[m]["budget_factor"])] for m in who]
        parts.append(
            prose(f"For an error of {target['rmse'] * 100:.3g}% of the range, you need one of:")
            + table_text(["method", "people, in this mix", "or every budget times"], needs, "<>>")
        )
    return "\n".join(parts)


def _factor(factor: float | None) -> str:
    return "none is enough" if factor is None else _number(factor)
