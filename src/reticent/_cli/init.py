"""`init`: draft a policy for a file."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from reticent._cli.terminal import say
from reticent._errors import DataError, PolicyError, QueryError
from reticent._files import drafted

app = typer.Typer()

File = Annotated[
    str,
    typer.Argument(
        help="A file, a folder, a quoted glob or a postgresql:// address.", show_default=False
    ),
]


@app.command()
def init(
    file: File,
    person: Annotated[
        str | None, typer.Option(metavar="COL", help="The column that identifies a person.")
    ] = None,
    one_row_per_person: Annotated[
        bool, typer.Option("--one-row-per-person", help="Each row is a different person.")
    ] = False,
    epsilon: Annotated[
        str | None, typer.Option(metavar="E", help="Each person's lifetime budget, if chosen.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="A workbook's sheet.")] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="A database's table.")] = None,
    header_line: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10_000, help="Where the header is.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="The new policy. Default: beside the file, as .toml.")
    ] = None,
) -> None:
    """Draft a policy from a file's column names and types. It takes no value from the rows."""
    from reticent._accounting import as_text, parse_epsilon
    from reticent._policy.draft import draft_policy
    from reticent._sources import FileSource, Reading
    from reticent._sources.headers import positions
    from reticent._sources.postgres import PostgresSource, check_address, is_address

    if (person is not None) == one_row_per_person:
        raise QueryError(
            "Say who is protected, in exactly one way: --person COL, or --one-row-per-person."
        )
    budget = None if epsilon is None else as_text(parse_epsilon(epsilon))
    reading = Reading(sheet, table, header_line, names=() if person is None else (person,))
    check_address(file)
    on_server = is_address(file)
    source = PostgresSource(file, reading) if on_server else FileSource(Path(), file, reading)
    columns = source.columns()
    if person is not None:
        del columns[list(columns)[positions(list(columns), [person], file)[0]]]
    elif header_line is None and any(map(_looks_like_a_value, columns)):
        raise DataError(
            f"The first line of {file} looks like a row, which must not be copied into a policy. "
            "Add a header, or say where it is with --header-line."
        )
    elif header_line is None and source.names_are_cells():
        raise DataError(
            f"With no --person to find it by, the header of {file} cannot be told from a row or a "
            "title. Look at the file, and give the line that names the columns: --header-line 1, "
            "if it is the first."
        )
    if on_server:  # the policy is named after the table, without its schema
        table = re.sub(r"\W+", "_", str(table).rpartition(".")[2]).strip("_") or "table"
    stem, folder = (str(table), Path()) if on_server else _place(file)
    path = output or folder / f"{stem}.toml"
    relative = file
    if not on_server:
        relative = Path(os.path.relpath(_resolved(file), path.parent.resolve())).as_posix()
    name = re.sub(r"\W+", "_", table or stem).strip("_").lower()
    _write(path, draft_policy(_usable(name), relative, person, columns, reading, budget))

    say(f"Wrote {path}. In it:")
    if budget is None:
        say("- Choose `epsilon`, each person's lifetime budget.")
    if person is not None:
        say("- Choose `max_rows`, the rows that one person counts for in full.")
    say("- Check each column's type, and give bounds or keys to those that you will ask about.")
    files = source.files() if isinstance(source, FileSource) else []
    if files and files[0].name.lower().removesuffix(".gz").endswith(("json", "jsonl")):
        say("- The columns are the first record's keys. Remove any that not every record has.")
    say(f"Then run: reticent check {shlex.quote(str(path))}")


def _looks_like_a_value(name: str) -> bool:
    is_year = re.fullmatch(r"(19|20)\d\d", name)
    return not is_year and bool(re.fullmatch(r"[-+\d.,/: ]*\d[-+\d.,/: ]*|\S+@\S+", name))


def _resolved(file: str) -> Path:
    """The folder is resolved, as a policy's is. The name stays, as it may be a moving link."""
    return Path(file).parent.resolve() / Path(file).name


def _place(file: str) -> tuple[str, Path]:
    """A name for the table, and a folder for its policy that the source does not cover."""
    path = Path(file)
    while not path.exists():  # a glob
        path = path.parent
    path = path if path.name not in {"", ".."} else path.resolve()
    stem = path.name if path.is_dir() else Path(re.sub(r"(?i)\.gz$", "", path.name)).stem
    in_working_folder = path != Path(file) and path == Path.cwd()
    return stem, Path() if in_working_folder else path.parent


def _usable(name: str) -> str:
    """A name that SQL takes without quotes."""
    from reticent._tables.statement import select_statement

    try:
        select_statement(f"SELECT 1 FROM {name}", name)
    except QueryError:
        return f"t_{name}"
    return name


def _write(path: Path, text: str) -> None:
    try:
        with drafted(path, replace=False, private=False) as draft:
            draft.write_text(text, encoding="utf-8")
    except FileExistsError:
        raise PolicyError(f"{path} exists, and was left as it is. Give another --output.") from None
    except OSError as error:
        raise PolicyError(
            f"{path} cannot be written: {error.strerror}. Give another --output."
        ) from None
