"""`audit`."""

import json
import math
import runpy
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from reticent._cli import options
from reticent._cli.terminal import emit, progress, say, table_text
from reticent._errors import QueryError, ReticentError, suggest
from reticent._tables.render.plain import json_text

app = typer.Typer()


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="A function of your own")


@app.command()
def audit(
    quick: Annotated[
        bool, typer.Option("--quick", help="Take 10,000 trials a claim, and not 200,000.")
    ] = False,
    trials: Annotated[
        int | None,
        typer.Option(metavar="N", help="Trials on each input. More give tighter bounds."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run the checks whose names start so, such as tables."),
    ] = None,
    function: Annotated[str | None, _option("FILE:NAME", "Audit this function instead.")] = None,
    first: Annotated[str | None, _option("JSON", "Its input.")] = None,
    second: Annotated[str | None, _option("JSON", "A neighbour of that input.")] = None,
    epsilon: Annotated[str | None, _option("E", "The epsilon that it claims.")] = None,
    delta: Annotated[str | None, _option("D", "The delta that it claims. Default: 0.")] = None,
    format: options.Formatted = options.Format.table,
) -> None:
    """Try to refute Reticent's privacy claims, or those of a function of your own."""
    from reticent._audit import functions, suite

    if quick and trials is not None:
        raise QueryError("--quick is a number of trials. Give it or --trials, and not both.")
    trials = suite.QUICK_TRIALS if quick else trials
    if function is None:
        if (first, second, epsilon, delta) != (None,) * 4:
            raise QueryError(
                "--first, --second, --epsilon and --delta go with --function. Give it."
            )
        rows, count = [], functions.read_trials(suite.FULL_TRIALS if trials is None else trials)
        with progress() as update:
            for check in suite.select(only or []):
                update(f"Auditing {check.name}")
                rows += suite.run(check, count)
    elif first is None or second is None or epsilon is None or only:
        raise QueryError("--function needs --first, --second and --epsilon, and takes no --only.")
    else:
        inputs = _input(first, "--first"), _input(second, "--second")
        settings: dict[str, Any] = {"epsilon": epsilon, "delta": delta or 0}
        settings |= {} if trials is None else {"trials": trials}
        with redirect_stdout(sys.stderr):  # what the function prints is no part of the result
            found = functions.audit(_load(function), *inputs, **settings)
        rows = [suite.as_row(found) | {"name": function}]
    emit(json_text(list(map(_strict, rows))) if format == "json" else _table(rows))
    _conclude(rows)


def _input(text: str, flag: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise QueryError(f"{flag} must be JSON, such as 3, '[1, 2]' or '\"yes\"'.") from None


def _load(place: str) -> Callable[[Any], Any]:
    """The user's function, with whatever it raises turned into a sentence."""
    file, _, name = place.rpartition(":")
    if not Path(file).is_file():
        raise QueryError(
            f"--function {place!r} names no file. Give a file and a function, as in mine.py:count."
        )

    def guarded(doing: str, action: Callable[[Any], Any], given: Any) -> Any:
        folder = str(Path(file).resolve().parent)
        sys.path.insert(0, folder)  # as when the file is run, so that it can import its siblings
        try:
            return action(given)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}".rstrip(".: ")
            raise ReticentError(f"{doing} raised {cause}. Correct the function.") from None
        finally:
            sys.path.remove(folder)

    names = guarded(f"Loading {file}", runpy.run_path, file)
    if not callable(names.get(name)):
        known = [each for each, value in names.items() if callable(value)]
        raise QueryError(f"{file} has no function {name!r}. {suggest(name, known)}")
    return lambda given: guarded(place, names[name], given)


def _strict(row: dict[str, Any]) -> dict[str, Any]:
    return {name: "inf" if value == math.inf else value for name, value in row.items()}


def _table(rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> list[str]:
        claim = ["" if row[part] is None else f"{row[part]:.4g}" for part in ("epsilon", "delta")]
        bound, replayed = row["lower_bound"], row["replayed"]
        alike = "alike" if row["replays"] and row["verdict"] == "passed" else ""
        return [
            row["name"],
            *claim,
            "" if bound is None else f"{math.floor(bound * 1000) / 1000:.3f}",
            alike if replayed is None else f"{replayed:.3f}",
            row["verdict"],
        ]

    header = ["check", "epsilon", "delta", "lower bound", "replayed", "verdict"]
    return table_text(header, map(cells, rows), "<>>>>")


def _conclude(rows: list[dict[str, Any]]) -> None:
    from reticent._audit.bounds import FALSE_ALARM

    for row in rows:
        if row["problem"]:
            say(f"{row['verdict'].capitalize()}: {row['name']}: {row['problem']}")
    verdicts = Counter(row["verdict"] for row in rows)
    chance = FALSE_ALARM * sum(row["lower_bound"] is not None for row in rows)
    say(
        f"{', '.join(f'{count} {verdict}' for verdict, count in verdicts.items())}. The chance of "
        f"a false alarm is at most {chance:.2g}. An audit can refute a claim, but not prove one."
    )
    if verdicts.keys() & {"violated", "failed"}:
        raise typer.Exit(1)
