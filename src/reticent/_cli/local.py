"""`local`: statistics from reports that are randomised on each device."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reticent._accounting import parse_epsilon, parse_positive
from reticent._cli import local_text, options
from reticent._cli.terminal import emit, say
from reticent._errors import QueryError
from reticent._tables.render.plain import json_text

if TYPE_CHECKING:
    from reticent.local import Protocol

app = typer.Typer(
    help="Collect statistics without ever holding the raw values.", no_args_is_help=True
)

ProtocolFile = Annotated[
    Path,
    typer.Argument(
        metavar="PROTOCOL", help="A file from `local new`, or RAPPOR's params.", show_default=False
    ),
]
ReportFiles = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[REPORTS]...", help="Files of reports.", show_default=False),
]
Tallies = Annotated[
    list[Path] | None,
    typer.Option("--tally", metavar="FILE", help="A file from `local tally`. Can be repeated."),
]
Output = Annotated[
    Path, typer.Option(metavar="FILE", help="The file to write.", show_default=False)
]
Google = Annotated[
    bool,
    typer.Option(
        "--google", help="RAPPOR: reports, tallies and candidates are Google's CSV files."
    ),
]
Values = Annotated[str | None, typer.Option(metavar="A,B", help="The possible answers.")]
Size = Annotated[int | None, typer.Option(metavar="K", help="Or: the answers are 0 to K - 1.")]
Bounds = Annotated[str | None, typer.Option(metavar="LOW,HIGH", help="Or: the answer is a number.")]


@app.command()
def plan(
    values: Values = None,
    size: Size = None,
    bounds: Bounds = None,
    epsilon: Annotated[str | None, typer.Option(metavar="E", help="Of one report.")] = None,
    error: Annotated[
        str | None,
        typer.Option(metavar="X", help="The root mean squared error wanted, of a share or mean."),
    ] = None,
    people: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10**15, help="Or: how many will report.")
    ] = None,
    levels: Annotated[
        str | None,
        typer.Option(metavar="E:N,E:N", help="Personal budgets: how many choose each epsilon."),
    ] = None,
    format: options.Formatted = options.Format.table,
) -> None:
    """Show how many people an error takes, beside the central model. Reads no data.

    With none of --values, --size and --bounds, the answer is any string.
    """
    from reticent import local
    from reticent.local import _planning

    domain, limits = _question(values, size, bounds)
    if levels is not None:
        if (epsilon, error, people) != (None, None, None):
            raise QueryError("--levels gives the epsilons and the people. Leave out the others.")
        sizes = _levels(levels)
        offered: Protocol[Any] = (
            local.protocol(domain=domain, epsilon=list(sizes))
            if limits is None
            else local.mean(bounds=limits, epsilon=list(sizes))
        )
        comparison = offered.compare([sizes[level] for level in sorted(sizes)])
        found = asdict(comparison) | {"ratio": comparison.ratio}
        emit(json_text(found) if format == "json" else local_text.comparison(comparison))
        return
    if (error is None) == (people is None):
        raise QueryError("Give either --error, such as 0.01, or --people, such as 10000.")
    target = None if error is None else parse_positive(error, "--error")
    found = _planning.plan(domain, limits, parse_epsilon(epsilon), error=target, people=people)
    emit(json_text(found) if format == "json" else local_text.plan(found, limits is not None))


@app.command()
def new(
    file: Annotated[Path, typer.Argument(help="The protocol file to write.", show_default=False)],
    epsilon: Annotated[
        str | None,
        typer.Option(metavar="E[,E]", help="Of one report, or the levels that people choose from."),
    ] = None,
    values: Values = None,
    size: Size = None,
    bounds: Bounds = None,
    protocol: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="auto, grr, oue, olh, hadamard, cms, hcms, mean, counter."
        ),
    ] = "auto",
    other: Annotated[
        str | None, typer.Option(metavar="A", help="The answer that unlisted ones count as.")
    ] = None,
    topic: Annotated[str, typer.Option(help="Keeps apart two questions that look alike.")] = "",
    max_bytes: Annotated[int | None, typer.Option(metavar="N", help="Of a report.")] = None,
    rows: Annotated[int | None, typer.Option(metavar="N", help="Of a sketch.")] = None,
    width: Annotated[int | None, typer.Option(metavar="N", help="Of a sketch.")] = None,
    flip: Annotated[str | None, typer.Option(metavar="P", help="A counter's daily noise.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="A counter's grid.")] = None,
) -> None:
    """Write the protocol file that the devices and the collector share."""
    from reticent import local

    domain, limits = _question(values, size, bounds)
    if protocol == "rappor":
        raise QueryError("RAPPOR's protocol file is its params: k,h,m,p,q,f and a row of numbers.")
    if (limits is None) == (protocol in ("mean", "counter")) and protocol != "auto":
        raise QueryError("--bounds goes with the protocols mean and counter, and they need it.")
    for_counts = {"other": other, "max_bytes": max_bytes, "rows": rows, "width": width}
    for_counter = {"flip": flip, "steps": steps}
    taken = for_counter if protocol == "counter" else for_counts if limits is None else {}
    given: dict[str, Any] = {
        name: value for name, value in (for_counts | for_counter).items() if value is not None
    }
    for name in given.keys() - taken.keys():
        raise QueryError(f"--{name.replace('_', '-')} does not fit this protocol. Leave it out.")
    given |= {"topic": topic, "epsilon": None if epsilon is None else epsilon.split(",")}
    made: Protocol[Any]
    if limits is None:
        made = local.protocol(protocol, domain=domain, **given)
    elif protocol == "counter":
        given.setdefault("flip", None)
        made = local.counter(bounds=limits, **given)
    else:
        made = local.mean(bounds=limits, **given)
    if os.path.exists(file):  # noqa: PTH110 (Path's own raises if the name is too long)
        raise QueryError(f"{file} exists, and reports may depend on it. Choose another name.")
    made.save(file)
    say(f"Wrote {file}: {local_text.protocol(made)}")


@app.command()
def encode(
    protocol: ProtocolFile,
    data: Annotated[
        Path, typer.Argument(help="CSV or Parquet, one row a person.", show_default=False)
    ],
    column: Annotated[
        str, typer.Option(metavar="NAME", help="The column of answers.", show_default=False)
    ],
    output: Output,
    epsilon: Annotated[
        str | None, typer.Option(metavar="E", help="With several levels: everyone's choice.")
    ] = None,
    epsilon_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Or: the column of each person's choice.")
    ] = None,
    google: Google = False,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's encoding, if it is not UTF-8.")
    ] = None,
) -> None:
    """Randomise each row's answer as a device would. No account is kept: each run spends anew."""
    from reticent import local
    from reticent._cli import local_files

    if epsilon is not None and epsilon_column is not None:
        raise QueryError("Give --epsilon or --epsilon-column, not both.")
    local_files.check_output(output, protocol, data)
    loaded = local.load(protocol)
    local_files.encode(loaded, data, column, epsilon, epsilon_column, output, google, encoding)


@app.command()
def tally(
    protocol: ProtocolFile,
    output: Output,
    reports: ReportFiles = None,
    tallies: Tallies = None,
    google: Google = False,
) -> None:
    """Reduce reports, and other tallies, to one small file that can be merged elsewhere."""
    from reticent import local
    from reticent._cli import local_files

    local_files.check_output(output, protocol, *reports or ())
    loaded = local.load(protocol)
    collector = local_files.collect(loaded, reports or [], tallies or [], google)
    if google:
        local_files.as_rappor(loaded).write_counts(collector, output)
    else:
        collector.save(output)
    say(f"Wrote {output}. {local_text.intake(collector)}")


@app.command()
def estimate(
    protocol: ProtocolFile,
    reports: ReportFiles = None,
    tallies: Tallies = None,
    candidates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Sketches and RAPPOR: strings to count, one a line."),
    ] = None,
    significant: Annotated[
        bool, typer.Option("--significant", help="Only values that stand out from noise, at 5%.")
    ] = False,
    google: Google = False,
    format: Annotated[
        options.RowFormat, typer.Option(help="How to print the result.")
    ] = options.RowFormat.table,
) -> None:
    """Estimate counts or a mean from reports and tallies. Bad reports are set aside."""
    from reticent import local
    from reticent._cli import local_files

    loaded = local.load(protocol)
    names = None if candidates is None else local_files.candidates(loaded, candidates, google)
    nothing = local.Collector(loaded).estimate(names)  # refuses bad candidates before a long read
    if significant and isinstance(nothing, local.Mean):
        raise QueryError("--significant is for counts. Leave it out for a mean.")
    found = local_files.collect(loaded, reports or [], tallies or [], google).estimate(names)
    local_text.send(found, format, significant)


@app.command("map")
def write_map(
    protocol: ProtocolFile,
    candidates: Annotated[Path, typer.Argument(help="Strings, one a line.", show_default=False)],
    output: Output,
) -> None:
    """Write Google's map file for RAPPOR candidates."""
    from reticent import local
    from reticent._cli import local_files

    local_files.check_output(output, protocol, candidates)
    loaded = local_files.as_rappor(local.load(protocol))
    names = local_files.candidates(loaded, candidates, google=False)
    loaded.write_map(names, output)
    say(f"Wrote {output}, with {len(names):,} candidates.")


def _question(
    values: str | None, size: int | None, bounds: str | None
) -> tuple[int | list[str] | None, tuple[float, float] | None]:
    if sum(given is not None for given in (values, size, bounds)) > 1:
        raise QueryError("Give only one of --values, --size and --bounds.")
    if bounds is None:
        return size if values is None else [value.strip() for value in values.split(",")], None
    try:
        low, high = map(float, bounds.split(","))
    except ValueError:
        raise QueryError(f"--bounds must be two numbers, such as 0,100, not {bounds!r}.") from None
    return None, (low, high)


def _levels(text: str) -> dict[Any, int]:
    sizes: dict[Any, int] = {}
    for part in text.split(","):
        epsilon, _, people = part.partition(":")
        if not people.strip().isdecimal() or len(people) > 15:
            raise QueryError(f"--levels must be like 0.5:700,2:300, not {text!r}.")
        level = parse_epsilon(epsilon)
        sizes[level] = sizes.get(level, 0) + int(people)
    return sizes
