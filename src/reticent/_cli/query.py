"""`query` and `plan`."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Unpack

import typer

import reticent
from reticent._cli import options, results
from reticent._cli.release_text import plan_text
from reticent._cli.terminal import emit
from reticent._errors import QueryError
from reticent._tables.plan.options import Options
from reticent._tables.render.plain import json_text

app = typer.Typer()

Sql = Annotated[str | None, typer.Argument(help="One SELECT of aggregates.", show_default=False)]
File = Annotated[
    Path | None, typer.Option(help="In place of SQL, a TOML file of queries to charge as one.")
]


@app.command()
@options.paying(Options)
def query(
    policy: options.Policy,
    sql: Sql = None,
    file: File = None,
    *,
    format: options.RowsFormatted = None,
    output: options.Output = None,
    title: options.Title = None,
    label: options.Labels = None,
    percent: options.Percent = None,
    **payment: Unpack[Options],
) -> None:
    """Spend budget on a question, and print an answer that can be published."""
    (asked, own_title), table = _questions(sql, file), reticent.open(policy)
    wanted = results.presentation(own_title if title is None else title, label, percent)
    destination = results.Destination(policy, format, output, wanted, several=file is not None)
    if label or percent:
        wanted.check(_result_columns(table, asked))
    destination.send(table.query(asked, **payment))


@app.command()
@options.paying(Options)
def plan(
    policy: options.Policy,
    sql: Sql = None,
    file: File = None,
    *,
    margin: Annotated[
        list[str] | None,
        typer.Option(metavar="[COLUMN=]MARGIN", help="Find the budget for this 95% margin."),
    ] = None,
    format: options.Formatted = options.Format.table,
    **payment: Unpack[Options],
) -> None:
    """Show a query's cost, method and expected error. Reads no rows and spends nothing."""
    planned = reticent.open(policy).plan(
        _questions(sql, file)[0], margin=_target(margin), **payment
    )
    emit(json_text(planned) if format == "json" else plan_text(planned))


def _questions(sql: str | None, file: Path | None) -> tuple[str | dict[str, Any], object]:
    """What is asked, and the title that the file gives it."""
    if (sql is None) == (file is None):
        raise QueryError("Give one of: a SELECT in quotes, or --file with a file of queries.")
    if file is None:
        return sql or "", None
    try:
        read = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise QueryError(f"{file} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise QueryError(f"{file} is not valid TOML in UTF-8: {error}. Correct it.") from None
    if read.pop("format", 1) != 1:
        raise QueryError(f"{file} has a newer format than this Reticent reads. Upgrade Reticent.")
    title = read.pop("title", None)
    if read.keys() != {"queries"} or not isinstance(read["queries"], dict):
        raise QueryError(f'{file} must hold only sections like [queries.NAME], with sql = "...".')
    return read["queries"], title


def _result_columns(table: "reticent.Table", asked: str | dict[str, Any]) -> list[str]:
    """The names in the answer's tables, from the SQL alone."""
    from reticent._tables.release.questions import read_questions
    from reticent._tables.release.results.answers import column_names

    runner = table._runner
    queries = read_questions(asked).parsed(runner.known_policy(), runner.published)
    return [name for query in queries for name in column_names(query)]


def _target(margins: list[str] | None) -> str | dict[str, str] | None:
    if not margins or (len(margins) == 1 and "=" not in margins[0]):
        return margins[0] if margins else None
    if not all("=" in each for each in margins):
        raise QueryError("Give one --margin for all columns, or --margin COLUMN=MARGIN for each.")
    return dict(each.rsplit("=", 1) for each in margins)
