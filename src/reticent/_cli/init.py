"""`init`: draft a policy for a file."""

import os
import re
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from reticent._cli.terminal import say
from reticent._errors import PolicyError, QueryError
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
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="A text file's encoding, if it is not UTF-8.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="The new policy. Default: beside the file, as .toml.")
    ] = None,
) -> None:
    """Draft a policy for a file. What its rows suggest is written as comments, to confirm."""
    from reticent._accounting import as_text, parse_epsilon
    from reticent._policy.dialect import text_encoding
    from reticent._policy.draft import draft_policy
    from reticent._policy.proposals import survey
    from reticent._sources import FileSource, ReadOptions
    from reticent._sources.postgres import PostgresSource, check_address, is_address

    if person is not None and one_row_per_person:
        raise QueryError(
            "Say who is protected, in exactly one way: --person COL, or --one-row-per-person."
        )
    budget = None if epsilon is None else as_text(parse_epsilon(epsilon))
    encoding = encoding and text_encoding(encoding, "--encoding")
    names = () if person is None else (person,)
    reading = ReadOptions(sheet, table, header_line, encoding=encoding, names=names)
    check_address(file)
    source: FileSource | PostgresSource
    if is_address(file):  # the policy is named after the table, without its schema
        source = PostgresSource(file, reading)
        found = survey(source, partial(PostgresSource, file), str(table))
        table = stem = re.sub(r"\W+", "_", str(table).rpartition(".")[2]).strip("_") or "table"
        path, relative = output or Path(f"{stem}.toml"), file
    else:
        source = FileSource(Path(), file, reading)
        found = survey(source, partial(FileSource, Path(), file), file)
        stem, folder = _place(file)
        path = output or folder / f"{stem}.toml"
        relative = Path(os.path.relpath(_resolved(file), path.parent.resolve())).as_posix()
    name = _usable(re.sub(r"\W+", "_", table or stem).strip("_").lower())
    who = one_row_per_person if person is None else person
    text = draft_policy(name, relative, who, found, reading, budget)
    _write(path, text, private=found.has_proposals)

    for remark in found.remarks:
        say(f"(private) {remark}")
    say(f"Wrote {path}. In it:")
    if who is False:
        say("- Say who is protected: `person`, or `one_row_per_person`.")
    if budget is None:
        say("- Choose `epsilon`, each person's lifetime budget.")
    if person is not None:
        say("- Choose `max_rows`, the rows that one person counts for in full.")
    if found.has_proposals:
        types = [f"types for {len(found.types)} of its columns"] * bool(found.types)
        listed = ", ".join([*types, *(f"`{key}`" for key in found.settings)])
        say(f"- (private) Confirm or delete what the rows suggest, marked `proposed`: {listed}.")
    say("- Check each column's type, and give bounds or keys to those that you will ask about.")
    files = source.files() if isinstance(source, FileSource) else []
    if files and files[0].name.lower().removesuffix(".gz").endswith(("json", "jsonl")):
        say("- The columns are the first record's keys. Remove any that not every record has.")
    policy = shlex.quote(str(path))
    say(f"Then run: reticent check {policy}")
    say(f'And ask: reticent query {policy} "SELECT COUNT(*) FROM {name}" --share 0.1')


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
    from reticent._tables.sql.statement import select_statement

    try:
        read = select_statement(f"SELECT 1 FROM {name}", name).args["from_"].name
    except QueryError:
        read = None
    return name if read == name else f"t_{name}"


def _write(path: Path, text: str, private: bool) -> None:
    try:
        with drafted(path, replace=False, private=private) as draft:
            draft.write_text(text, encoding="utf-8")
    except FileExistsError:
        raise PolicyError(f"{path} exists, and was left as it is. Give another --output.") from None
    except OSError as error:
        raise PolicyError(
            f"{path} cannot be written: {error.strerror}. Give another --output."
        ) from None
