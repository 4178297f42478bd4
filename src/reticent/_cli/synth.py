"""`synth` and `compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import reticent
from reticent._cli import options, results
from reticent._cli.release_text import receipt_text
from reticent._cli.terminal import emit, prose, say, table_text
from reticent._errors import QueryError
from reticent._tables.plan.options import SynthOptions, read_id
from reticent._tables.render.plain import json_text

app = typer.Typer()

_WORST = 10


@app.command()
@options.paying(SynthOptions)
def synth(
    policy: options.Policy,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Default: all with keys or bounds.")
    ] = None,
    focus: Annotated[
        list[str] | None,
        typer.Option(metavar="A[,B]", help="A column or a pair that matters most. Repeat it."),
    ] = None,
    rows: Annotated[
        str | None, typer.Option(metavar="N", help="Default: the noisy number of real rows.")
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Show the cost and expected error, and spend nothing.")
    ] = False,
    *,
    format: options.RowsFormatted = None,
    output: options.Output = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a page on its quality.")
    ] = None,
    title: options.Title = None,
    **payment: Any,
) -> None:
    """Spend budget once on a synthetic copy of the table. With --id alone, draw from one free."""
    table = reticent.open(policy)
    asked: dict[str, Any] = {"columns": columns, "focus": focus, "rows": rows, **payment}
    if plan:
        if output or report or format not in {None, "table", "json"}:
            raise QueryError("--plan prints a table or JSON. Drop --output and --report.")
        planned = table.synthesize(plan=True, **asked)
        names = prose(f"Columns: {', '.join(planned['synthetic']['columns'])}")
        text = f"{names}\n{receipt_text(planned, planned=True)}\nNothing was spent.\n"
        emit(json_text(planned) if format == "json" else text)
        return
    wanted = results.presentation(title)
    destination = results.Destination(policy, format, output, wanted)
    if report and report.suffix.lower() not in {".html", ".htm"}:
        raise QueryError(f"--report writes a page. End the name {report.name} in .html.")
    page = report and results.Destination(policy, None, report, wanted)
    release = table.synthesize(plan=False, **asked)
    destination.send(release)
    if page and page.output:
        page._write(page.output, release._presented(wanted))
        say(f"The page on its quality is {page.output}.")


@app.command()
def compare(
    policy: options.Policy,
    id: Annotated[str, typer.Argument(help="A synthetic table's id.", show_default=False)],
    format: options.Formatted = options.Format.table,
) -> None:
    """Compare a synthetic table with its source. Free and exact, so never publish the result."""
    from reticent._synth.compare import compare

    found = compare(reticent.open(policy)._runner, read_id(id))
    emit(json_text(found) if format == "json" else _comparison_text(found))


def _comparison_text(found: dict[str, Any]) -> str:
    def mean(value: float | None) -> str:
        return "" if value is None else f"{float(f'{value:.4g}'):,.12g}"

    columns = [
        [
            each["name"],
            f"{each['distance']:.1%}",
            *(f"{each[side]['null']:.1%}" for side in ("real", "synthetic")),
            *(mean(each[side]["mean"]) for side in ("real", "synthetic")),
        ]
        for each in found["columns"]
    ]
    header = ["column", "distance", "real NULL", "synthetic NULL", "real mean", "synthetic mean"]
    parts = [
        prose("(private) These figures are exact, and no budget covers them. Do not publish them."),
        prose(
            f"{found['rows']['real']:,} real rows, and {found['rows']['synthetic']:,} synthetic."
        ),
        table_text(header, columns, "<>>>>>"),
    ]
    if pairs := found["pairs"]:
        rows = [
            [
                " x ".join(each["columns"]),
                f"{each['distance']:.1%}",
                f"{each['strength']:.1%}",
                "yes" if each["measured"] else "no",
            ]
            for each in pairs[:_WORST]
        ]
        header = ["worst pairs", "distance", "real strength", "measured"]
        average = f"Over all {len(pairs):,} pairs, the mean distance is {found['mean']:.1%}."
        parts += [table_text(header, rows, "<>>"), prose(average)]
    legend = (
        "A distance is the share of rows that are in the wrong bin or cell. A strength is the "
        "distance that unrelated columns would have. Means are of values clamped to their bounds."
    )
    return "\n".join([*parts, prose(legend)])
