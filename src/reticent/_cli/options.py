"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Collection
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from reticent._tables.plan.options import Option, Switch, declared

Command = Callable[..., None]


class Format(StrEnum):
    table = "table"
    json = "json"


class RowFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class ReleaseFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    html = "html"
    parquet = "parquet"


Policy = Annotated[Path, typer.Argument(help="The policy file.", show_default=False)]
Formatted = Annotated[Format, typer.Option("--format", help="How to print the result.")]
RowsFormatted = Annotated[
    ReleaseFormat | None,
    typer.Option("--format", help="Default: what --output's name ends in, or else table."),
]
Output = Annotated[
    Path | None, typer.Option(help="Write the result to a file: .html, .csv, .json or .parquet.")
]
Title = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A title for the page or the table.")
]
Labels = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN[:KEY]=TEXT", help="What to call a column, or one of its keys."),
]
Percent = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Show this column as a percentage.")
]


def paying(keywords: type, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command a flag for each of a release's `keywords`. Those used reach its `**payment`.

    A parameter of the command's own takes the place of the flag of that name.
    """

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        taken = {*without, *(each.name for each in own)}
        flags = {name: each for name, each in declared(keywords).items() if name not in taken}

        @wraps(command)
        def run(**given: Any) -> None:
            for name, option in flags.items():
                value = given.pop(name)
                if isinstance(option, Switch):
                    value = option.value if value else None
                given |= {} if value is None else {name: value}
            command(**given)

        # In --help, they come before the command's keyword-only parameters.
        parameters = sorted([*map(_flag, flags, flags.values()), *own], key=lambda each: each.kind)
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _flag(name: str, option: Option | Switch) -> inspect.Parameter:
    hint: object
    if isinstance(option, Switch):
        hint, default = Annotated[bool, typer.Option(option.flag, help=option.help)], False
    else:  # a value stays text, so that 0.1 is read as exactly one tenth
        flag = typer.Option(metavar=option.metavar, help=option.help)
        hint, default = Annotated[str | None, flag], None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint)
